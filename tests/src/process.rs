//! The server as a process: starting, failing to start, stopping and being killed.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::process::Stdio;

use kurrentdb::StreamState;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;

use crate::harness::client::*;
use crate::harness::{Server, Store, eventually, leat, on_both_stores, run};

on_both_stores!(
    acknowledged_appends_survive_a_kill_and_none_is_torn,
    sigterm_ends_it_cleanly_despite_an_open_subscription,
);

async fn acknowledged_appends_survive_a_kill_and_none_is_torn(store: &Store) {
    let mut server = Server::start(store).await;
    let (progress, mut acknowledged) = mpsc::unbounded_channel();
    let writers = [0, 1, 2, 3].map(|writer| {
        let (client, progress) = (server.client(), progress.clone());
        tokio::spawn(async move {
            let (stream, mut appends) = (format!("order-{writer}"), 0);
            while client.append_to_stream(stream.as_str(), &Default::default(), events(3)).await.is_ok() {
                appends += 1;
                progress.send(writer).unwrap();
            }
            (stream, appends)
        })
    });
    let mut counts = [0; 4];
    while counts.iter().any(|&count| count < 20) {
        counts[acknowledged.recv().await.unwrap()] += 1;
    }
    server.kill().await;
    let outcomes = futures_util::future::try_join_all(writers).await.unwrap();
    server.start_again().await;

    let client = server.client();
    for (stream, appends) in outcomes {
        let stored = read_stream(&client, &stream).await.len() as u64;
        // The append that was under way may have landed without its answer.
        assert!([appends * 3, appends * 3 + 3].contains(&stored), "{stored} events after {appends} appends");
        append_expecting(&client, &stream, StreamState::StreamRevision(stored - 1), events(1)).await.unwrap();
    }
}

async fn sigterm_ends_it_cleanly_despite_an_open_subscription(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 1).await;
    let mut subscription = client.subscribe_to_all(&Default::default()).await;
    history(&mut subscription).await;

    assert!(server.terminate().await.success());
    assert!(subscription.next().await.is_err());
    server.start_again().await;
    assert_eq!(labels(&read_all(&server.client()).await), ["0@order-1"]);
}

/// The one line with which `leat serve` gives up.
async fn refusal(db: &str, listen: &str) -> String {
    let output = leat().args(["serve", "--db", db, "--listen", listen]).output().await.unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{message}");
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

#[test]
fn a_taken_port_is_explained() {
    run(async {
        let rival = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, store) = (rival.local_addr().unwrap().to_string(), Store::sqlite());
        let message = refusal(&store.url(), &address).await;
        assert!(message.contains(&address) && message.contains("--listen"), "{message}");
    });
}

#[test]
fn an_unreachable_database_is_explained_without_its_password() {
    run(async {
        // Bound but not listening: the port refuses connections, and nothing else can take it.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = closed.local_addr().unwrap().to_string();
        let message = refusal(&format!("postgres://leat:hunter2@{address}/leat"), "127.0.0.1:0").await;
        assert!(message.contains("--db") && !message.contains("hunter2"), "{message}");
    });
}

#[test]
fn an_unknown_kind_of_database_is_explained() {
    run(async {
        let message = refusal("mysql:leat", "127.0.0.1:0").await;
        assert!(message.contains("sqlite://") && message.contains("postgres://"), "{message}");
    });
}

#[test]
fn a_second_server_on_one_sqlite_file_is_refused() {
    run(async {
        let store = Store::sqlite();
        let first = Server::start(&store).await;
        let message = refusal(&store.url(), "127.0.0.1:0").await;
        assert!(message.contains("leat.db") && message.contains("another"), "{message}");
        assert_eq!(append(&first.client(), "order-1", 1).await.next_expected_version, 0);
    });
}

#[test]
fn a_port_and_a_file_that_are_freed_a_moment_later_are_taken_over() {
    run(async {
        let (store, address) = (Store::sqlite(), format!("127.0.0.1:{}", leat_testkit::free_port().unwrap()));
        let port = UdpSocket::bind(&address).unwrap();
        let lock = File::create(format!("{}.lock", store.url().strip_prefix("sqlite://").unwrap())).unwrap();
        lock.lock().unwrap();
        let mut command = leat();
        command.args(["serve", "--db", &store.url(), "--listen", &address]).env("LEAT_LOG", "debug");
        let mut server = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();

        let mut log = BufReader::new(server.stderr.take().unwrap()).lines();
        while !log.next_line().await.unwrap().unwrap().contains("waiting for the port") {}
        drop(port);
        while !log.next_line().await.unwrap().unwrap().contains("waiting for the database's lock") {}
        lock.unlock().unwrap();
        tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
        let said = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap();
        assert_eq!(said, Some(format!("Leat is listening on {address}")));
    });
}

#[test]
fn by_default_it_stores_in_sqlite_under_the_current_directory() {
    run(async {
        let directory = tempfile::tempdir().unwrap();
        let mut command = leat();
        command.args(["serve", "--listen", "127.0.0.1:0"]).current_dir(&directory);
        let _server = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let file = directory.path().join("leat-data/leat.db");
        eventually("the database file exists", async || file.exists()).await;
    });
}
