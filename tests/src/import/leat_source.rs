//! From Leat to Leat. `formats` has the test that groups, users, indexes and envelopes all go on working.

use serde_json::json;

use super::{Following, import, refused};
use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores};
use crate::scavenge::scavenge;

on_both_stores!(a_live_log_moves_to_the_other_store_with_its_numbers, a_wrong_source_or_target_is_refused);

async fn other_kind(store: &Store) -> Store {
    if matches!(store, Store::Sqlite(_)) { Store::postgres().await } else { Store::sqlite() }
}

async fn a_live_log_moves_to_the_other_store_with_its_numbers(store: &Store) {
    let (mut old, target) = (Server::start(store).await, other_kind(store).await);
    let kept = append(&old.client(), "order-1", 3).await.position.commit;
    // The log jumps, as after a restore.
    old.kill().await;
    store.query("UPDATE leat.location SET fingerprint = 'restored'").await;
    old.start_again().await;
    let client = old.client();
    let mut following = Following::start(&store.url(), &target);
    following.reaches(append(&client, "order-1", 2_500).await.position.commit).await;
    following.kill().await;

    set_metadata(&client, "order-1", json!({"$maxCount": 2})).await;
    append(&client, "order-2", 2).await;
    delete(&client, "order-2").await;
    tombstone(&client, "order-3").await;
    scavenge(&old).await;
    import(&store.url(), &target, &[]).await;

    let new = Server::start(&target).await;
    scavenge(&new).await;
    let mut logs = Vec::new();
    for client in [client, new.client()] {
        append(&client, "order-2", 1).await;
        let (all, links) = (read_all(&client).await, read_stream(&client, "$ce-order").await);
        let lost = kurrentdb::ReadAllOptions::default()
            .position(kurrentdb::StreamPosition::Position(position(kept + 10)));
        assert!(
            collect(client.read_all(&lost).await).await.is_err(),
            "a checkpoint within the jump is refused"
        );
        logs.push((
            labels(&all),
            positions(&all),
            revisions(&links),
            revisions(&read_stream(&client, "$et-Happened").await),
        ));
    }
    assert_eq!(logs[0], logs[1]);
    assert_eq!(logs[1].2, [2_501, 2_502, 2_505]);
}

async fn a_wrong_source_or_target_is_refused(store: &Store) {
    let target = other_kind(store).await;
    let missing = if matches!(store, Store::Sqlite(_)) { "cannot read" } else { "has neither" };
    refused(&store.url(), &target, &[], missing).await;
    refused("mysql://db", &target, &[], "SOURCE must start with").await;
    for store in [store, &target] {
        append(&Server::start(store).await.client(), "order-1", 1).await;
    }
    refused(&store.url(), &target, &[], "the target is not empty").await;
    refused(&store.url(), &target, &["--skip", "order"], "remove --skip").await;
    store.query("CREATE TABLE leat.notes (text text); INSERT INTO leat.notes VALUES ('mine')").await;
    refused(&store.url(), &target, &["--dry-run"], "cannot copy").await;
}
