//! Clocks that are wrong, and then right again.

use std::time::{Duration, SystemTime};

use kurrentdb::StreamPosition::End;
use kurrentdb::{Client, ReadStreamOptions};
use serde_json::json;

use crate::harness::client::*;
use crate::harness::{Server, Store, eventually, on_both_stores, run};
use crate::scavenge::scavenge;

on_both_stores!(
    a_log_written_under_a_fast_clock_returns_to_true_time,
    a_node_that_starts_under_a_fast_clock_scavenges_nothing_fresh,
);

const DAY_SECONDS: i64 = 86_400;

/// Makes the log what a clock that was this many days fast would have written.
async fn shift_log(store: &Store, days: i64) {
    for table in ["log", "commits"] {
        let micros = days * DAY_SECONDS * 1_000_000;
        store.query(&format!("UPDATE leat.{table} SET created = created + {micros} WHERE created > 0")).await;
    }
}

/// For each event that `$all` has of the stream, by how many days its time is ahead of this host's.
async fn days_ahead(client: &Client, stream: &str) -> Vec<i64> {
    let now = i64::try_from(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()).unwrap();
    let events = read_all(client).await;
    let events =
        events.iter().map(|event| event.get_original_event()).filter(|event| event.stream_id() == stream);
    events.map(|event| (event.created.timestamp() - now + DAY_SECONDS / 2).div_euclid(DAY_SECONDS)).collect()
}

async fn a_log_written_under_a_fast_clock_returns_to_true_time(store: &Store) {
    let mut server = Server::start(store).await;
    append(&server.client(), "order-1", 1).await;
    server.terminate().await;
    shift_log(store, 365).await;
    server.start_again().await;

    let client = server.client();
    append(&client, "order-1", 2).await;
    assert_eq!(days_ahead(&client, "order-1").await, [365, 0, 0]);

    // The later events expire, though an event before them does not.
    set_metadata(&client, "order-1", json!({ "$maxAge": 1 })).await;
    eventually("they expire", async || revisions(&read_stream(&client, "order-1").await) == [0]).await;
    let last_one = ReadStreamOptions::default().position(End).backwards().max_count(1);
    assert_eq!(revisions(&collect(client.read_stream("order-1", &last_one).await).await.unwrap()), [0]);
    scavenge(&server).await;
    assert_eq!(days_ahead(&client, "order-1").await, [365]);
    assert_eq!(append(&client, "order-1", 1).await.next_expected_version, 3);
}

async fn a_node_that_starts_under_a_fast_clock_scavenges_nothing_fresh(store: &Store) {
    let mut server = Server::start(store).await;
    append(&server.client(), "order-1", 10).await;
    set_metadata(&server.client(), "order-1", json!({ "$maxAge": 30 * DAY_SECONDS, "$tb": 1 })).await;
    server.terminate().await;
    // To the node, that is the same as a clock that has been set 40 days ahead.
    shift_log(store, -40).await;
    server.start_again().await;

    append(&server.client(), "cart-1", 1).await;
    scavenge(&server).await;
    assert_eq!(days_ahead(&server.client(), "order-1").await, [-40; 9]);
    assert!(server.log().contains("in case the database's clock is fast"));
}

/// A database whose clock a test can set: a function of the same name hides PostgreSQL's own.
async fn database_with_clock(days_ahead: i64) -> Store {
    let store = Store::postgres().await;
    for sql in [
        &format!("CREATE TABLE public.clock AS SELECT {days_ahead} AS days_ahead"),
        "CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql
         RETURN pg_catalog.clock_timestamp() + (SELECT days_ahead FROM public.clock) * interval '24 hours'",
        "DO $$ BEGIN
             EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database());
         END $$",
    ] {
        store.query(sql).await;
    }
    store
}

async fn set_clock(store: &Store, server: &Server, days_ahead: i64) {
    let jumps = || server.log().matches("the database's clock has jumped").count();
    let before = jumps();
    store.query(&format!("UPDATE public.clock SET days_ahead = {days_ahead}")).await;
    eventually("the node follows the clock", async || jumps() > before).await;
}

#[test]
fn a_node_that_is_ahead_of_the_database_goes_by_the_databases_time() {
    run(async {
        let store = database_with_clock(-40).await;
        let server = Server::start(&store).await;
        let client = server.client();
        append(&client, "order-1", 10).await;
        set_metadata(&client, "order-1", json!({ "$maxAge": 30 * DAY_SECONDS })).await;
        scavenge(&server).await;

        assert_eq!(days_ahead(&client, "order-1").await, [-40; 10]);
        assert_eq!(read_stream(&client, "order-1").await.len(), 10);
        assert!(server.log().contains("this host's clock differs from the database's"));
    });
}

#[test]
fn a_wrong_step_of_the_databases_clock_loses_nothing_and_is_undone() {
    run(async {
        let store = database_with_clock(0).await;
        let server = Server::start(&store).await;
        let client = server.client();
        set_metadata(&client, "order-1", json!({ "$maxAge": 30 * DAY_SECONDS })).await;
        append(&client, "order-1", 2).await;

        set_clock(&store, &server, 365).await;
        append(&client, "order-1", 1).await;
        scavenge(&server).await;
        set_clock(&store, &server, 0).await;
        append(&client, "order-1", 4).await;
        assert_eq!(days_ahead(&client, "order-1").await, [0, 0, 365, 0, 0, 0, 0]);
        assert_eq!(read_stream(&client, "order-1").await.len(), 7);

        let native = leat_client::Client::builder(&format!("http://{}", server.address())).build().unwrap();
        let group = native.group("order-1", "workers");
        group.create(leat_client::NewGroup::new()).await.unwrap();
        group.seek_to_time(SystemTime::now() + Duration::from_secs(3_600)).await.unwrap();
        let mut consumer = crate::groups::join(&client, "order-1", 1).await;
        assert_eq!(labels(&crate::groups::receive(&mut consumer, 1).await), ["2@order-1"]);
    });
}
