//! What a web page can make a browser send to a server that only loopback protects.

use super::*;
use crate::harness::run;

#[test]
fn a_web_page_can_neither_read_nor_change_anything() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start_with(&store.url(), &["--advertise", "leat.test:2113"]).await;
        assert_eq!(server.http("POST", "/v2/indexes/a", r#"{"filter": "r => true"}"#).await.0, 200);
        let send = async |request: &str, headers: &str| {
            // An empty gRPC message, which tonic would take under any content type.
            exchange(TcpStream::connect(server.address()).await.unwrap(), request, headers, "\0\0\0\0\0")
                .await
                .0
        };

        for page in [
            "host: localhost\r\norigin: https://page.example\r\ncontent-type: text/plain",
            "host: localhost\r\norigin: null\r\ncontent-type: application/x-www-form-urlencoded",
            "host: localhost\r\norigin: http://localhost:3000",
            "host: localhost\r\nreferer: https://page.example/",
            "host: localhost\r\nsec-fetch-site: cross-site",
            "host: localhost\r\norigin: https://localhost",
            "host: localhost:2113\r\norigin: http://localhost:3000\r\nsec-fetch-site: same-site",
            "host: rebound.example\r\norigin: http://rebound.example",
            "host: rebound.example:2113",
            "host: 127.0.0.1.rebound.example",
            "host: localhost.rebound.example",
        ] {
            for request in [
                "GET /v2/indexes",
                "GET /metrics",
                "POST /leat.v1.LeatService/ListGroups",
                "POST /logout",
                "POST /v2/indexes/a/stop",
                "POST /event_store.client.operations.Operations/StartScavenge",
            ] {
                assert_eq!(send(request, page).await, 403, "{request}\n{page}");
            }
        }
        assert!(server.http("GET", "/v2/indexes/a", "").await.1.contains("INDEX_STATE_STARTED"));

        for own in
            ["LOCALHOST:2113", "127.0.0.1", "[::1]:2113", "leat.test", "localhost\r\nsec-fetch-site: none"]
        {
            assert_eq!(send("GET /v2/indexes", &format!("host: {own}")).await, 200, "{own}");
        }
    });
}

#[test]
fn an_insecure_server_checks_the_host_if_it_is_advertised_on_loopback() {
    run(async {
        for (advertised, status) in [("--advertise=localhost", 403), ("--advertise=leat.test", 200)] {
            let store = Store::sqlite();
            let server = Server::start_with(&store.url(), &["--insecure", advertised]).await;
            let connection = TcpStream::connect(server.address()).await.unwrap();
            assert_eq!(exchange(connection, "GET /v2/indexes", "host: rebound.example", "").await.0, status);
        }
    });
}

#[test]
fn only_the_consoles_own_page_may_call_even_an_insecure_server() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start_with(&store.url(), &["--insecure", "--advertise=leat.test"]).await;
        let send = async |request: &str, headers: &str| {
            let headers = format!("{headers}\r\ncontent-type: application/json");
            exchange(TcpStream::connect(server.address()).await.unwrap(), request, &headers, "").await
        };
        for (headers, status) in [
            ("host: leat.test:2113\r\norigin: http://leat.test:2113\r\nreferer: http://leat.test:2113/", 200),
            ("host: 127.0.0.1\r\norigin: https://proxy.test\r\nsec-fetch-site: same-origin", 200),
            ("host: leat.test:2113\r\norigin: http://leat.test:3000", 403),
            ("host: rebound.example\r\norigin: http://rebound.example", 403),
        ] {
            assert_eq!(send("POST /leat.v1.LeatService/ListGroups", headers).await.0, status, "{headers}");
        }

        let link = "host: leat.test\r\nreferer: https://chat.example/\r\nsec-fetch-site: cross-site";
        let (status, page) = send("GET /", link).await;
        assert_eq!(status, 200);
        for guard in ["default-src 'none'", "frame-ancestors 'none'", "x-frame-options: DENY", "nosniff"] {
            assert!(page.contains(guard), "{page}");
        }
    });
}
