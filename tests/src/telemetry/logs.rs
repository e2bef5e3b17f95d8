//! The log on stderr.

use serde_json::Value;

use super::create_failing_index;
use crate::groups::{create, from_start, join};
use crate::harness::client::{append, tombstone};
use crate::harness::{Server, Store, eventually, leat, run};

fn objects(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn on_request_every_line_is_json() {
    run(async {
        let store = Store::sqlite();
        let mut server = Server::start_with(&store.url(), &["--log-format", "json"]).await;
        create_failing_index(&server).await;
        server.terminate().await;

        let lines = objects(&server.log());
        let created = lines.iter().find(|line| line["message"] == "index created").unwrap();
        assert_eq!((&created["level"], &created["index"]), (&"INFO".into(), &"fragile".into()));
        assert!(created["timestamp"].is_string());
    });
}

#[test]
fn so_is_the_reason_for_not_starting() {
    run(async {
        let arguments = ["serve", "--db", "mysql:leat", "--log-format", "json"];
        let output = leat().args(arguments).output().await.unwrap();
        let [line] = &objects(&String::from_utf8(output.stderr).unwrap())[..] else { panic!("not one line") };
        assert!(line["level"] == "ERROR" && line["message"].as_str().unwrap().contains("--db"), "{line}");
        assert!(!output.status.success());
    });
}

#[test]
fn a_name_cannot_forge_a_line_of_text() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        let (client, stream) = (server.client(), "order\nERROR \x1b[2Jforged");
        append(&client, stream, 1).await;
        create(&client, stream, from_start()).await;
        tombstone(&client, stream).await;
        let _consumer = join(&client, stream, 1).await;

        eventually("the group is in the log", async || server.log().contains("forged")).await;
        assert!(server.log().contains(r"group=order\nERROR \u{1b}[2Jforged::workers"), "{}", server.log());
    });
}

crate::harness::on_both_stores!(a_clean_stop_logs_no_error);

/// A collector that does not answer keeps the process alive for a second after its store has closed.
async fn a_clean_stop_logs_no_error(store: &Store) {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let mut server = Server::start_in(&store.url(), &[], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)]).await;
    crate::harness::client::append(&server.client(), "order-1", 1).await;
    assert!(server.terminate().await.success());
    assert!(!server.log().contains("ERROR"), "{}", server.log());
}
