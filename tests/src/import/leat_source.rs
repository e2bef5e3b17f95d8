//! From Leat to Leat. `formats` has the test that groups, users, indexes and envelopes all go on working.

use futures_util::StreamExt;
use leat_client::{Client, Consume, NewGroup};
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::{Following, import, named, refused};
use crate::harness::client::*;
use crate::harness::{Server, Store, eventually, on_both_stores, run};
use crate::scavenge::scavenge;
use crate::xmtp::{client as xmtp, gateway};

on_both_stores!(
    a_live_log_moves_to_the_other_store_with_its_numbers,
    a_wrong_source_or_target_is_refused,
    what_is_erased_after_it_was_copied_is_erased_in_the_target,
    the_gateway_goes_on_with_its_addresses_and_without_stale_state,
    a_backup_gives_out_no_position_twice,
);

fn native(server: &Server) -> Client {
    Client::builder(&format!("http://{}", server.address())).build().unwrap()
}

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

async fn what_is_erased_after_it_was_copied_is_erased_in_the_target(store: &Store) {
    const SECRET: &str = "ada@example.com";
    let (mut old, target) = (Server::start(store).await, other_kind(store).await);
    let (client, kurrent) = (native(&old), old.client());
    append_events(&kurrent, "customer-1", vec![kurrentdb::EventData::json("Joined", &SECRET).unwrap()]).await;
    append(&kurrent, "customer-1", 2).await;
    let group = client.group("customer-1", "mail");
    group.create(NewGroup::new()).await.unwrap();
    let mut consumer = client.consume(Consume::new("customer-1", "mail"));
    consumer.next().await.unwrap().unwrap().park(&format!("cannot mail {SECRET}"));
    eventually("it is parked", async || group.parked().count().await == 1).await;
    let mut staging = None;
    if let Store::Postgres(database) = store {
        let sql = staging.insert(PgConnection::connect(database.url()).await.unwrap());
        sqlx::raw_sql("BEGIN; SELECT leat.append('customer-1', 'Late', '1')").execute(sql).await.unwrap();
    }
    tombstone(&kurrent, "customer-1").await;
    if let Some(sql) = &mut staging {
        sqlx::raw_sql("COMMIT").execute(sql).await.unwrap();
        let refused = "SELECT stream FROM leat.log WHERE stream = '$leat-refused'";
        eventually("the late event is refused", async || !store.query(refused).await.is_empty()).await;
    }
    let mut following = Following::start(&store.url(), &target);
    following.reaches(append(&kurrent, "order-1", 1).await.position.commit).await;
    following.kill().await;

    client.erase_stream("customer-1").await.unwrap();
    // The group would go on to truncate its parked stream, which is a write.
    old.kill().await;
    import(&store.url(), &target, &[]).await;
    if let Store::Sqlite(folder) = &target {
        for file in folder.path().read_dir().unwrap() {
            let bytes = std::fs::read(file.unwrap().path()).unwrap();
            assert!(!bytes.windows(SECRET.len()).any(|part| part == SECRET.as_bytes()));
        }
    }
    let rows = "SELECT CAST(position AS text) FROM leat.log ORDER BY position";
    assert_eq!(target.query(rows).await, store.query(rows).await);
    let new = Server::start(&target).await;
    assert_eq!(
        labels(&read_index(&new.client(), "$idx-deleted").await),
        [format!("{}@customer-1", i64::MAX)]
    );
}

async fn the_gateway_goes_on_with_its_addresses_and_without_stale_state(store: &Store) {
    let start = async |store: &Store| xmtp::node(store, 100, &["--xmtp-gateway"]).await;
    let (old, target) = (start(store).await, other_kind(store).await);
    let sent =
        [gateway::create(1, "0xaa"), gateway::create(2, "0xbb"), gateway::commit(1), gateway::message(1)];
    let sealed = gateway::send(&old, &sent).await;
    // More state than a page holds.
    store
        .query(
            "WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 2100)
             INSERT INTO leat.role_state
             SELECT 'follower ' || i, key, value FROM n, (SELECT key, value FROM leat.role_state LIMIT 1) one",
        )
        .await;
    let mut following = Following::start(&store.url(), &target);
    following.reaches(4).await;
    following.kill().await;
    // As a last run leaves it that was killed before the source removed this key.
    target.query("INSERT INTO leat.role_state SELECT 'sequencer 1', key, value FROM leat.role_state").await;
    import(&store.url(), &target, &[]).await;
    let roles = "SELECT role FROM leat.role_state WHERE role <> 'importer' ORDER BY role";
    assert_eq!(target.query(roles).await, store.query(roles).await);

    let new = start(&target).await;
    assert_eq!(gateway::inboxes(&new, &["0xaa", "0xbb"]).await.unwrap(), [Some(1), Some(2)]);
    assert_eq!(gateway::send(&new, &sent).await, sealed);
    assert_eq!(
        xmtp::show(&gateway::send(&new, &[gateway::commit(2), gateway::message(2)]).await),
        "0:2 100:2"
    );
}

async fn a_backup_gives_out_no_position_twice(store: &Store) {
    let (old, backup, restored) =
        (Server::start(store).await, other_kind(store).await, store.another().await);
    append(&old.client(), "order-1", 1).await;
    let report = import(&store.url(), &backup, &["--snapshot"]).await;
    assert_eq!(named(&report, "changed", "jump ahead").len(), 1);
    let lost = append(&old.client(), "order-1", 2).await.position;
    import(&backup.url(), &restored, &[]).await;
    for copy in [backup, restored] {
        let server = Server::start(&copy).await;
        assert!(append(&server.client(), "order-1", 1).await.position > lost);
    }
}

#[test]
fn events_from_sql_that_no_node_has_moved_are_waited_for() {
    run(async {
        let (source, target) = (Store::postgres().await, Store::sqlite());
        let mut old = Server::start(&source).await;
        old.terminate().await;
        source.query("SELECT leat.append('order-1', 'Placed', '{}')::text").await;
        let mut following = Following::start(&source.url(), &target);
        following
            .until(|line| line["waits_for"].as_str().is_some_and(|cause| cause.contains("leat.append")))
            .await;
        following.kill().await;
        let url = source.url();
        let (report, ()) = tokio::join!(import(&url, &target, &[]), old.start_again());
        assert_eq!(report["events"], 1);
    });
}

#[test]
fn an_unfinished_import_refuses_sql_appends_and_keeps_those_that_came_before_it() {
    run(async {
        let (source, target) = (Store::sqlite(), Store::postgres().await);
        append(&Server::start(&source).await.client(), "order-1", 1).await;
        Server::start(&target).await.terminate().await;
        let mut session = crate::sql::Session::open(&target.url()).await;
        session.append(&["before"]).await;
        let mut following = Following::start(&source.url(), &target);
        following.reaches(1).await;
        following.kill().await;

        session
            .refused("SELECT leat.append('s', 'T', '1')", "an import into this database is unfinished")
            .await;
        let new = Server::start(&target).await;
        import(&source.url(), &target, &[]).await;
        session.append(&["after"]).await;
        assert_eq!(crate::sql::moved(&target, &new).await, ["0@order-1", "0@before", "0@after"]);
    });
}
