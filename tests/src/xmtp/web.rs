//! What a browser does: gRPC-Web over HTTP/1.1, after a preflight.

use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::client::*;
use crate::harness::{Server, Store, on_both_stores};

on_both_stores!(a_web_page_can_call_the_xmtp_routes_and_no_others);

const QUERY: &str = "/xmtp.xmtpv4.message_api.ReplicationApi/QueryEnvelopes";
const PREFLIGHT: &str =
    "access-control-request-method: POST\r\naccess-control-request-headers: x-libxmtp-version";

async fn from_a_page(server: &Server, method: &str, path: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "{method} {path} HTTP/1.1\r\nhost: {}\r\norigin: https://app.example\r\nconnection: close\r\n\
         content-length: {}\r\n{headers}\r\n\r\n",
        server.address(),
        body.len(),
    );
    let (mut connection, mut answer) = (TcpStream::connect(server.address()).await.unwrap(), Vec::new());
    connection.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    connection.read_to_end(&mut answer).await.unwrap();
    answer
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
    for part in ["HTTP/1.1 20", "allow-origin: *", "allow-headers: x-libxmtp-version", "max-age: 86400"] {
        assert!(contains(&preflight, part), "{part}: {}", String::from_utf8_lossy(&preflight));
    }

    let request = framed(&QueryEnvelopesRequest { query: Some(by_topics(&[1], &[])), limit: 0 });
    let answer =
        from_a_page(&server, "POST", QUERY, "content-type: application/grpc-web+proto", &request).await;
    assert!(contains(&answer, framed(&QueryEnvelopesResponse { envelopes })));
    for part in ["allow-origin: *", "expose-headers: grpc-status,grpc-message", "grpc-status:0"] {
        assert!(contains(&answer, part), "{part}: {}", String::from_utf8_lossy(&answer));
    }

    let subscribe = framed(&SubscribeEnvelopesRequest { query: Some(by_topics(&[1], &[])) });
    let headers = "content-type: application/grpc-web+proto\r\ngrpc-timeout: 100m";
    let late = from_a_page(&server, "POST", &QUERY.replace("Query", "Subscribe"), headers, &subscribe).await;
    assert!(contains(&late, "allow-origin: *"), "{}", String::from_utf8_lossy(&late));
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
