//! A server without TLS, on a database that has users.

use std::os::unix::fs::PermissionsExt;

use kurrentdb::SubscribeToStreamOptions;

use super::*;
use crate::groups::{create, from_start, join};
use crate::harness::client::{append, history, read_stream};
use crate::harness::{on_both_stores, run};

on_both_stores!(it_starts_only_with_its_own_flag);

async fn it_starts_only_with_its_own_flag(store: &Store) {
    let mut leat = Secured::start(store, &[]).await;
    append(&leat.client("admin"), "s", 1).await;
    leat.server.terminate().await;

    let mut with_tls = leat.authority.flags().to_vec();
    with_tls.push("--ignore-users".into());
    for flags in [vec![], vec!["--insecure".into()], with_tls] {
        let message = refusal(&store.url(), &flags, &[]).await;
        assert!(message.contains("--ignore-users"), "{message}");
    }
    let open = Server::start_with(&store.url(), &["--ignore-users"]).await;
    assert_eq!(read_stream(&open.client(), "s").await.len(), 1);
}

#[test]
fn it_stops_when_users_appear_and_delivers_nothing_written_after_them() {
    run(async {
        let store = Store::postgres().await;
        // The first is the writer. The second sleeps through it all, and finds the users and the event at once.
        let mut open = [Server::start(&store).await, Server::start(&store).await];
        let mut readers = Vec::new();
        create(&open[0].client(), "s", from_start()).await;
        for server in &open {
            let client = server.client();
            let mut subscription =
                client.subscribe_to_stream("s", &SubscribeToStreamOptions::default()).await;
            assert!(history(&mut subscription).await.is_empty());
            readers.push((subscription, join(&client, "s", 1).await));
        }

        open[1].signal("STOP").await;
        let leat = Secured::start(&store, &[]).await;
        append(&leat.client("admin"), "s", 2).await;
        open[1].signal("CONT").await;

        for (server, (mut subscription, mut consumer)) in open.iter_mut().zip(readers) {
            assert!(subscription.next().await.is_err() && consumer.next().await.is_err());
            assert!(!server.exit().await.success());
            assert!(server.log().contains("--ignore-users"));
        }
    });
}

#[test]
fn a_new_sqlite_database_is_closed_to_other_users_of_the_machine() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        append(&server.client(), "s", 1).await;
        for suffix in ["", "-wal"] {
            let path = format!("{}{suffix}", store.url().trim_start_matches("sqlite://"));
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{suffix}");
        }
    });
}
