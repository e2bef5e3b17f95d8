//! `leat.v1` in JSON, as `curl` calls it.

use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::harness::{Server, Store, run};
use crate::security::exchange;

/// The status, and each line of the answer that holds JSON.
async fn call(server: &Server, method: &str, request: &str) -> (u16, Vec<Value>) {
    let (status, answer) = server.http("POST", &format!("/leat.v1.LeatService/{method}"), request).await;
    let lines = answer.lines().filter(|line| line.starts_with('{'));
    (status, lines.map(|line| serde_json::from_str(line).expect(line)).collect())
}

#[test]
fn calls_take_and_give_json() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        let append = json!({"batch": {
            "events": [{"stream": "order-1", "type": "Placed", "content_type": "CONTENT_TYPE_JSON", "data": "e30="}],
            "checks": [{"stream": "order-1", "expected": {"noStream": {}}}],
        }});
        let (status, answer) = call(&server, "Append", &format!("\u{feff}{append:#}\r\n\r\n")).await;
        assert_eq!(status, 200, "{answer:?}");
        assert_eq!(answer[0]["appended"]["revisions"], json!([{"stream": "order-1", "revision": "0"}]));

        let (status, answer) = call(&server, "Append", &append.to_string()).await;
        assert_eq!((status, &answer[0]["code"]), (409, &json!("ERROR_CODE_CONFLICT")));
        assert_eq!(answer[0]["conflict"]["actual"], json!({"revision": "0"}));

        let (_, pages) = call(&server, "Read", r#"{"source": {"name": "order-1"}}"#).await;
        assert_eq!(pages.last().unwrap()["entries"][0]["event"]["data"], "e30=");

        let metadata = r#"{"stream": "order-1", "metadata": {"maxCount": "9007199254740993"}}"#;
        assert_eq!(call(&server, "SetStreamMetadata", metadata).await.0, 200);
        let (_, answer) = call(&server, "GetStreamMetadata", r#"{"stream": "order-1"}"#).await;
        assert_eq!(answer[0]["metadata"]["maxCount"], "9007199254740993");

        assert_eq!(call(&server, "ListGroups", "").await, (200, vec![json!({"groups": []})]));
    });
}

#[test]
fn a_wrong_request_is_refused_with_its_cause() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        let (long, deep) = (" ".repeat((1 << 20) + 1), format!(r#"{{"batch": {}"#, "[".repeat(100_000)));
        for (method, request, status, cause) in [
            ("ListGroups", r#"{"sauce": "x"}"#, 400, "sauce"),
            ("ListGroups", "{} {}", 400, "trailing characters"),
            ("Append", &deep, 400, "not a leat.v1.AppendRequest"),
            ("Append", &long, 429, "1048576 bytes"),
            ("GetIndex", r#"{"name": "none"}"#, 404, "none"),
            ("Subscribe", "{}", 501, "gRPC or QUIC"),
            ("Unheard", "{}", 501, "no method Unheard"),
        ] {
            let (answered, answer) = call(&server, method, request).await;
            assert_eq!(answered, status, "{answer:?}");
            assert!(answer[0]["message"].as_str().unwrap().contains(cause), "{answer:?}");
        }

        let connection = TcpStream::connect(server.address()).await.unwrap();
        let form = "host: localhost\r\ncontent-type: application/x-www-form-urlencoded";
        let (status, answer) = exchange(connection, "POST /leat.v1.LeatService/ListGroups", form, "{}").await;
        assert!(status == 400 && answer.contains("content-type: application/json`"), "{answer}");
    });
}
