//! What a browser does: gRPC-Web over HTTP/1.1, after a preflight.

use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::client::*;
use super::gateway::{PublishClientEnvelopesRequest, message};
use crate::harness::{Server, Store, on_both_stores, run};

on_both_stores!(a_web_page_can_call_the_xmtp_routes_and_no_others);

const QUERY: &str = "/xmtp.xmtpv4.message_api.ReplicationApi/QueryEnvelopes";
const PREFLIGHT: &str =
    "access-control-request-method: POST\r\naccess-control-request-headers: x-libxmtp-version";

const HEALTH: &str = "/grpc.health.v1.Health/Check";
const GRPC_WEB: &str = "content-type: application/grpc-web+proto";

async fn from_a_page(server: &Server, method: &str, path: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    from_origin("http://localhost:3000", server, method, path, headers, body).await
}

async fn from_origin(
    origin: &str,
    server: &Server,
    method: &str,
    path: &str,
    headers: &str,
    body: &[u8],
) -> Vec<u8> {
    let mut answer = Vec::new();
    send(origin, server, method, path, headers, body).await.read_to_end(&mut answer).await.unwrap();
    answer
}

async fn send(
    origin: &str,
    server: &Server,
    method: &str,
    path: &str,
    headers: &str,
    body: &[u8],
) -> TcpStream {
    let head = format!(
        "{method} {path} HTTP/1.1\r\nhost: {}\r\norigin: {origin}\r\nconnection: close\r\n\
         content-length: {}\r\n{headers}\r\n\r\n",
        server.address(),
        body.len(),
    );
    let mut connection = TcpStream::connect(server.address()).await.unwrap();
    connection.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    connection
}

fn contains(answer: &[u8], part: impl AsRef<[u8]>) -> bool {
    answer.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

fn framed(message: &impl Message) -> Vec<u8> {
    [&[0], &(message.encoded_len() as u32).to_be_bytes()[..], &message.encode_to_vec()].concat()
}

async fn a_web_page_can_call_the_xmtp_routes_and_no_others(store: &Store) {
    let server = node(store, 100, &[]).await;
    let envelopes = publish(server.channel(), 100, &[1]).await;
    let preflight = from_a_page(&server, "OPTIONS", QUERY, PREFLIGHT, &[]).await;
    for part in [
        "HTTP/1.1 20",
        "allow-origin: http://localhost:3000",
        "allow-headers: x-libxmtp-version",
        "max-age: 86400",
    ] {
        assert!(contains(&preflight, part), "{part}: {}", String::from_utf8_lossy(&preflight));
    }

    let request = framed(&QueryEnvelopesRequest { query: Some(by_topics(&[1], &[])), limit: 0 });
    let answer =
        from_a_page(&server, "POST", QUERY, "content-type: application/grpc-web+proto", &request).await;
    assert!(contains(&answer, framed(&QueryEnvelopesResponse { envelopes: envelopes.clone() })));
    for part in
        ["allow-origin: http://localhost:3000", "expose-headers: grpc-status,grpc-message", "grpc-status:0"]
    {
        assert!(contains(&answer, part), "{part}: {}", String::from_utf8_lossy(&answer));
    }

    let subscribe = framed(&SubscribeEnvelopesRequest { query: Some(by_topics(&[1], &[])) });
    let subscription = QUERY.replace("Query", "Subscribe");
    let mut page = send("http://localhost:3000", &server, "POST", &subscription, GRPC_WEB, &subscribe).await;
    let (history, mut streamed) = (framed(&SubscribeEnvelopesResponse { envelopes }), Vec::new());
    while !contains(&streamed, &history) {
        assert_ne!(page.read_buf(&mut streamed).await.unwrap(), 0, "{}", String::from_utf8_lossy(&streamed));
    }
    let headers = "content-type: application/grpc-web+proto\r\ngrpc-timeout: 100m";
    let late = from_a_page(&server, "POST", &subscription, headers, &subscribe).await;
    assert!(contains(&late, "allow-origin: http://localhost:3000"), "{}", String::from_utf8_lossy(&late));
    assert!(
        contains(&late, "grpc-status:4") || contains(&late, "grpc-status: 4"),
        "{}",
        String::from_utf8_lossy(&late)
    );

    for path in ["/event_store.client.streams.Streams/Read", "/health/ready", "/nothing"] {
        assert!(
            !contains(&from_a_page(&server, "OPTIONS", path, PREFLIGHT, &[]).await, "access-control"),
            "{path}"
        );
    }
}

#[test]
fn only_pages_from_localhost_and_listed_origins_may_call() {
    let local = ["http://127.0.0.1:8080", "https://app.localhost", "http://[::1]:5173"];
    let others = ["https://app.example", "http://app.example", "http://localhost.example", "null"];
    run(async {
        for (flags, others_allowed) in [
            (&[][..], 0),
            (&["--xmtp-web-origin=tauri://a,HTTPS://App.Example:443/"], 1),
            (&["--xmtp-web-origin=*"], 4),
        ] {
            let store = Store::sqlite();
            let server = node(&store, 100, flags).await;
            let query = framed(&QueryEnvelopesRequest { query: Some(by_topics(&[1], &[])), limit: 0 });
            for (index, origin) in local.iter().chain(&others).enumerate() {
                let is_allowed = index < local.len() + others_allowed;
                for (path, request) in [(QUERY, &query), (HEALTH, &framed(&()))] {
                    let preflight = from_origin(origin, &server, "OPTIONS", path, PREFLIGHT, &[]).await;
                    assert_eq!(contains(&preflight, "allow-origin"), is_allowed, "{flags:?} {origin} {path}");
                    let answer = from_origin(origin, &server, "POST", path, GRPC_WEB, request).await;
                    let expected = if is_allowed { "grpc-status:0" } else { "--xmtp-web-origin" };
                    assert!(
                        contains(&answer, expected),
                        "{flags:?} {origin}: {}",
                        String::from_utf8_lossy(&answer)
                    );
                }
            }
        }
    });
}

#[test]
fn a_page_finds_the_node_and_its_health_only_where_xmtp_is_served() {
    run(async {
        let (store, other_store) = (Store::sqlite(), Store::sqlite());
        let server = node(&store, 100, &["--xmtp-gateway"]).await;
        let get_nodes = "/xmtp.xmtpv4.payer_api.PayerApi/GetNodes";
        let nodes = from_a_page(&server, "POST", get_nodes, GRPC_WEB, &framed(&())).await;
        assert!(
            contains(&nodes, format!("http://{}", server.address())),
            "{}",
            String::from_utf8_lossy(&nodes)
        );
        const SERVING: [u8; 7] = [0, 0, 0, 0, 2, 8, 1];
        assert!(contains(&from_a_page(&server, "POST", HEALTH, GRPC_WEB, &framed(&())).await, SERVING));

        let plain = Server::start(&other_store).await;
        assert!(contains(&from_a_page(&plain, "POST", HEALTH, GRPC_WEB, &framed(&())).await, "HTTP/1.1 403"));
    });
}

#[test]
fn a_body_that_a_page_can_send_without_a_preflight_is_refused() {
    run(async {
        let store = Store::sqlite();
        let server = node(&store, 100, &["--xmtp-gateway", "--xmtp-web-origin=*"]).await;
        let body = framed(&PublishClientEnvelopesRequest { envelopes: vec![message(1)] });
        let url =
            format!("http://{}/xmtp.xmtpv4.payer_api.PayerApi/PublishClientEnvelopes", server.address());
        // Over HTTP/2, as a browser sends it with TLS.
        let request =
            http::Request::post(url).version(http::Version::HTTP_2).header("content-type", "text/plain");
        let request = request.body(tonic::body::Body::new(axum::body::Body::from(body))).unwrap();
        assert_eq!(server.channel().oneshot(request).await.unwrap().status(), 400);
        assert_eq!(query(&server, by_topics(&[1], &[])).await, []);
    });
}
