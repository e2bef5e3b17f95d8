//! `/metrics`.

use std::net::Ipv4Addr;

use kurrentdb::{
    NakAction, PersistentSubscriptionToAllOptions, StreamPosition, StreamState, SubscriptionFilter,
};
use leat_testkit::Cluster;

use super::{create_failing_index, of_group, scrape, until_scraped};
use crate::groups::{create, from_start, join, receive};
use crate::harness::client::*;
use crate::harness::{Proxy, Server, Store, eventually, on_both_stores, run};
use crate::xmtp::client as xmtp;

on_both_stores!(
    appends_are_counted_by_outcome_and_name_no_stream,
    a_group_shows_its_lag_and_what_became_of_its_events,
    a_group_that_nobody_has_used_since_the_start_shows_its_lag,
    a_consumed_group_has_no_lag_from_the_events_of_others,
    an_index_shows_its_script_errors_and_fails_its_groups_when_stopped,
);

async fn appends_are_counted_by_outcome_and_name_no_stream(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 3).await;
    append(&client, "order-2", 20).await;
    append_expecting(&client, "order-1", StreamState::NoStream, events(1)).await.unwrap_err();

    let expected = [
        (r#"leat_append_duration_seconds_count{outcome="accepted"}"#, 2),
        (r#"leat_append_duration_seconds_count{outcome="refused"}"#, 1),
        ("leat_commit_duration_seconds_count", 2),
        (r#"leat_commit_events_bucket{le="4"}"#, 1),
        ("leat_commit_events_sum", 23),
        ("leat_log_position", 23),
        ("leat_ready", 1),
    ];
    let scraped = until_scraped(&server, &expected).await;
    assert!(scraped["leat_commit_duration_seconds_sum"] > 0.0);
    assert!(!scraped.keys().any(|series| series.contains("order")), "{scraped:?}");
}

async fn a_group_shows_its_lag_and_what_became_of_its_events(store: &Store) {
    let server = Server::start(store).await;
    let (client, series) = (server.client(), |name| of_group(name, "order-1"));
    append(&client, "order-1", 10).await;
    create(&client, "order-1", from_start()).await;
    let mut consumer = join(&client, "order-1", 3).await;
    let first = receive(&mut consumer, 3).await;
    consumer.ack(&first[0]).await.unwrap();
    consumer.nack(&first[1], NakAction::Park, "poison").await.unwrap();
    consumer.nack(&first[2], NakAction::Retry, "later").await.unwrap();

    let expected: [(&str, _); _] = [
        (&series("lag_events"), 8),
        (&series("position"), 2),
        (&series("in_flight_events"), 3),
        (&series("parked_events"), 1),
        (&series("deliveries_total"), 6),
        (&series("retries_total"), 1),
        (&series("consumers"), 1),
        (&series("paused"), 0),
        (&series("failing"), 0),
        ("leat_groups_unmeasured", 0),
    ];
    let age = until_scraped(&server, &expected).await[&series("lag_seconds")];
    eventually("the lag has aged", async || scrape(&server).await[&series("lag_seconds")] > age).await;

    for _ in 0..8 {
        let event = consumer.next().await.unwrap();
        consumer.ack(&event).await.unwrap();
    }
    until_scraped(&server, &[(&series("lag_events"), 0), (&series("lag_seconds"), 0)]).await;
    client.delete_persistent_subscription("order-1", "workers", &Default::default()).await.unwrap();
    let is_gone = async || !scrape(&server).await.keys().any(|series| series.contains("workers"));
    eventually("the deleted group has no series", is_gone).await;
}

async fn a_group_that_nobody_has_used_since_the_start_shows_its_lag(store: &Store) {
    let mut server = Server::start(store).await;
    let hostile = "a\"b\\c\nleat_ready 0";
    create(&server.client(), hostile, from_start()).await;
    append(&server.client(), hostile, 4).await;
    server.restart().await;

    let lag = of_group("lag_events", r#"a\"b\\c\nleat_ready 0"#);
    until_scraped(&server, &[(&lag, 4), ("leat_ready", 1)]).await;
}

/// Otherwise a busy log would make every quiet group look stalled.
async fn a_consumed_group_has_no_lag_from_the_events_of_others(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let filtered = PersistentSubscriptionToAllOptions::default()
        .start_from(StreamPosition::Start)
        .filter(SubscriptionFilter::on_stream_name().add_prefix("order"));
    client.create_persistent_subscription_to_all("workers", &filtered).await.unwrap();
    create(&client, "$idx-ce-order", from_start()).await;
    let _consumers = (join(&client, "$all", 1).await, join(&client, "$idx-ce-order", 1).await);
    append(&client, "invoice-1", 5).await;

    let (all, category) = (of_group("lag_events", "$all"), of_group("lag_events", "$idx-ce-order"));
    until_scraped(&server, &[("leat_log_position", 5), (&all, 0), (&category, 0)]).await;
}

async fn an_index_shows_its_script_errors_and_fails_its_groups_when_stopped(store: &Store) {
    let server = Server::start(store).await;
    append(&server.client(), "order-1", 3).await;
    create_failing_index(&server).await;
    create(&server.client(), "$idx-user-fragile", from_start()).await;
    let failing = of_group("failing", "$idx-user-fragile");
    let expected = [
        (r#"leat_index_script_errors_total{index="fragile"}"#, 3),
        (r#"leat_index_lag_events{index="fragile"}"#, 0),
        (&failing, 0),
    ];
    until_scraped(&server, &expected).await;

    assert_eq!(server.http("POST", "/v2/indexes/fragile/stop", "").await.0, 200);
    until_scraped(&server, &[(&failing, 1)]).await;
    // One scrape can look at the index before the stop, and at the group after it.
    let is_gone = async || !scrape(&server).await.keys().any(|series| series.starts_with("leat_index_"));
    eventually("the stopped index has no series", is_gone).await;
}

#[test]
fn sessions_and_their_topics_are_counted() {
    run(async {
        let store = Store::sqlite();
        let server = xmtp::node(&store, 100, &[]).await;
        let mut stream = xmtp::Stream::open(&server).await;
        stream.apply(xmtp::mutate(1, vec![xmtp::from(1, &[]), xmtp::from(2, &[])], &[])).await;
        until_scraped(&server, &[("leat_sessions", 1), ("leat_session_topics", 2)]).await;
        drop(stream);
        until_scraped(&server, &[("leat_sessions", 0), ("leat_session_topics", 0)]).await;
    });
}

#[test]
fn a_silent_database_shows_in_the_metrics_and_does_not_hold_them_up() {
    run(async {
        let cluster = Cluster::create(&[]).unwrap();
        let proxy = Proxy::to((Ipv4Addr::LOCALHOST, cluster.port()).into()).await;
        let db = format!("postgres://postgres@{}/postgres", proxy.address());
        let (server, lag) = (Server::start_with(&db, &[]).await, of_group("lag_events", "order-1"));
        create(&server.client(), "order-1", from_start()).await;
        let commits = (r#"leat_pool_connections_max{work="commit"}"#, 1);
        until_scraped(&server, &[("leat_ready", 1), (&lag, 0), commits]).await;

        proxy.go_silent();
        let probing = (r#"leat_pool_connections_used{work="probe"}"#, 1);
        until_scraped(&server, &[("leat_ready", 0), probing]).await;
        eventually("no figures are made up", async || !scrape(&server).await.contains_key(&lag)).await;
        proxy.cut();
        proxy.restore();
        until_scraped(&server, &[("leat_ready", 1), (&lag, 0)]).await;
    });
}

#[test]
fn between_them_the_nodes_report_one_writer_and_each_group_once() {
    run(async {
        let store = Store::postgres().await;
        let nodes = [Server::start(&store).await, Server::start(&store).await];
        for number in 0..12 {
            create(&nodes[0].client(), &format!("order-{number}"), from_start()).await;
        }
        eventually("each is counted once", async || {
            let pages = [scrape(&nodes[0]).await, scrape(&nodes[1]).await];
            let sum = |series: &str| pages.iter().map(|page| page[series]).sum::<f64>();
            let groups =
                pages.iter().flat_map(|page| page.keys()).filter(|key| key.starts_with("leat_group_paused"));
            let held = [r#"leat_roles_held{role="writer"}"#, r#"leat_roles_held{role="group"}"#].map(sum);
            (groups.count(), held) == (12, [1.0, 12.0])
        })
        .await;
    });
}
