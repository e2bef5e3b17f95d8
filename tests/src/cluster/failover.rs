//! A node dies, freezes or stops. How soon the others take over is measured by the benchmarks.

use futures_util::future::join_all;
use kurrentdb::StreamState;
use tonic::Code;

use super::*;
use crate::harness::client::*;
use crate::harness::{Store, raw, run};
use crate::postgres_faults::{append_patiently, live_subscription};
use crate::{groups, indexes};

#[test]
fn appends_under_way_when_the_writer_dies_or_freezes_succeed_and_are_stored_once() {
    for signal in ["KILL", "STOP", "TERM"] {
        run(async {
            let store = Store::postgres().await;
            let mut nodes: [Server; 3] = nodes(&store.url(), &[]).await;
            owner_first(&store.url(), "writer", &mut nodes).await;
            let subscriber = nodes[2].client();
            let mut subscription = live_subscription(&subscriber).await;
            let writers = join_all((0..8).map(|n| (nodes[1 + n % 2].client(), format!("order-{n}"))).map(
                async |(client, stream)| {
                    for revision in 0..25 {
                        assert_eq!(
                            append(&client, &stream, 1).await.next_expected_version,
                            revision,
                            "{signal}"
                        );
                    }
                },
            ));
            let (_, seen) = tokio::join!(writers, async {
                let mut seen = take(&mut subscription, 40).await;
                nodes[0].signal(signal).await;
                seen.extend(take(&mut subscription, 160).await);
                seen
            });
            assert_eq!(labels(&seen), labels(&read_all(&nodes[1].client()).await), "{signal}");
        });
    }
}

#[test]
fn a_consumer_stays_connected_while_its_group_and_its_index_lose_their_nodes() {
    for role in ["group ", "indexer"] {
        run(async {
            let (store, name) = (Store::postgres().await, "$idx-user-orders");
            let mut nodes: [Server; 2] = nodes(&store.url(), &[]).await;
            indexes::create(&nodes[0], indexes::by_country("orders")).await;
            groups::create(&nodes[0].client(), name, groups::from_start()).await;
            groups::info(&nodes[0].client(), name).await;
            owner_first(&store.url(), role, &mut nodes).await;
            let client = nodes[1].client();
            let mut consumer = groups::join(&client, name, 10).await;
            indexes::append_orders(&client, "order-1", &["NZ"]).await;
            groups::handle(&mut consumer, 1).await;
            groups::until_saved(&client, name).await;

            nodes[0].kill().await;
            indexes::append_orders(&client, "order-1", &["NZ"; 2]).await;
            assert_eq!(groups::handle(&mut consumer, 2).await, ["1@order-1", "2@order-1"], "{role}");
        });
    }
}

#[test]
fn a_node_that_wakes_from_a_freeze_undoes_nothing_and_serves_again() {
    run(async {
        let store = Store::postgres().await;
        // Alone, it takes every role.
        let sleeper = Server::start(&store).await;
        let stale = sleeper.client();
        append(&stale, "order-1", 2).await;
        groups::create(&stale, "order-1", groups::from_start()).await;
        let mut stranded = groups::join(&stale, "order-1", 2).await;
        let held = groups::receive(&mut stranded, 2).await;
        sleeper.signal("STOP").await;
        stranded.ack(&held[0]).await.unwrap();
        drop(stranded);

        let other = Server::start(&store).await;
        let client = other.client();
        append(&client, "order-1", 3).await;
        let mut consumer = groups::join(&client, "order-1", 10).await;
        assert_eq!(groups::handle(&mut consumer, 5).await, groups::labels_of("order-1", 0..5));
        groups::until_saved(&client, "order-1").await;

        let outdated = append_expecting(&stale, "order-1", StreamState::StreamRevision(1), events(1));
        let (refusal, ()) = tokio::join!(outdated, sleeper.signal("CONT"));
        refusal.unwrap_err();
        append_patiently(&stale, "order-1").await;
        assert_eq!(groups::handle(&mut consumer, 1).await, ["5@order-1"]);
        groups::until_saved(&stale, "order-1").await;
        assert_eq!(revisions(&read_stream(&stale, "order-1").await), Vec::from_iter(0..6));
    });
}

#[test]
fn a_node_that_is_told_to_stop_saves_its_groups_frees_its_roles_and_sends_its_clients_on() {
    run(async {
        let store = Store::postgres().await;
        let mut nodes: [Server; 2] = nodes(&store.url(), &[]).await;
        groups::create(&nodes[0].client(), "order-1", groups::from_start()).await;
        append(&nodes[0].client(), "order-1", 2).await;
        groups::info(&nodes[0].client(), "order-1").await;
        owner_first(&store.url(), "group ", &mut nodes).await;
        let client = nodes[1].client();
        let mut consumer = groups::join(&client, "order-1", 1).await;
        groups::handle(&mut consumer, 1).await;
        // With a window of one, this shows that the ack has arrived.
        groups::receive(&mut consumer, 1).await;
        let mut subscription = raw::open(&nodes[0], raw::subscription(raw::all())).await.unwrap();

        assert_eq!(nodes[0].terminate().await.code(), Some(0));
        assert!(!owners(&store.url(), "", &nodes).await.contains(&0));
        let ending = loop {
            if let Err(status) = subscription.message().await.map(Option::unwrap) {
                break status;
            }
        };
        assert_eq!(ending.code(), Code::Unavailable);
        assert_eq!(groups::handle(&mut consumer, 1).await, ["1@order-1"]);
        assert!(!nodes[1].log().contains("gone silent"));
    });
}
