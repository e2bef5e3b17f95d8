//! Any node takes any call.

use futures_util::future::join_all;
use kurrentdb::{Client, StreamState};
use leat_wire::event_store::client::Empty;
use leat_wire::event_store::client::gossip::gossip_client::GossipClient;
use leat_wire::event_store::client::gossip::member_info::VNodeState;
use serde_json::json;

use super::*;
use crate::harness::client::*;
use crate::harness::{Store, eventually, leat, raw, run};
use crate::postgres_faults::live_subscription;
use crate::xmtp::client as xmtp;
use crate::{groups, indexes};

#[test]
fn every_node_appends_and_reads_what_the_others_acknowledged() {
    run(async {
        let store = Store::postgres().await;
        let nodes: [Server; 3] = nodes(&store.url(), &[]).await;
        let clients = nodes.each_ref().map(Server::client);
        let subscribers = nodes.each_ref().map(Server::client);
        let subscriptions = join_all(subscribers.iter().map(live_subscription)).await;
        for revision in 0..9 {
            let expected =
                u64::checked_sub(revision, 1).map_or(StreamState::NoStream, StreamState::StreamRevision);
            let race = join_all(
                clients.iter().map(|client| append_expecting(client, "order-1", expected, events(1))),
            );
            assert_eq!(race.await.iter().flatten().count(), 1, "one winner for each revision");
            let reader = &clients[revision as usize % 3];
            assert_eq!(revisions(&read_index(reader, "$idx-ce-order").await), Vec::from_iter(0..=revision));
        }
        for mut subscription in subscriptions {
            assert_eq!(revisions(&take(&mut subscription, 9).await), Vec::from_iter(0..9));
        }
        for (kept, writer) in [3, 2, 1].into_iter().zip(&clients) {
            set_metadata(writer, "order-1", json!({ "$maxCount": kept })).await;
            for reader in &clients {
                assert_eq!(read_stream(reader, "order-1").await.len(), kept);
            }
        }
    });
}

#[test]
fn a_group_is_managed_through_any_node_and_shared_by_the_consumers_of_all() {
    run(async {
        let store = Store::postgres().await;
        let nodes: [Server; 3] = nodes(&store.url(), &[]).await;
        let clients = nodes.each_ref().map(Server::client);
        groups::create(&clients[0], "order-1", groups::from_start()).await;
        let mut consumers = join_all(clients.iter().map(|client| groups::join(client, "order-1", 2))).await;
        append(&clients[1], "order-1", 6).await;
        let mut handled =
            join_all(consumers.iter_mut().map(|consumer| groups::handle(consumer, 2))).await.concat();
        handled.sort();
        assert_eq!(handled, groups::labels_of("order-1", 0..6));
        groups::until_saved(&clients[2], "order-1").await;

        for (client, revision) in clients.iter().zip(6..) {
            consumers.clear();
            groups::until_consumers(client, "order-1", 0).await;
            consumers.push(groups::join(client, "order-1", 1).await);
            append(client, "order-1", 1).await;
            groups::park(&mut consumers[0], 1).await;
            groups::until_saved(client, "order-1").await;
            client.replay_parked_messages("order-1", "workers", &Default::default()).await.unwrap();
            assert_eq!(groups::handle(&mut consumers[0], 1).await, [format!("{revision}@order-1")]);
            let is_done = async || groups::info(client, "order-1").await.stats.parked_message_count == 0;
            eventually("the ack has arrived", is_done).await;
        }
        clients[1].delete_persistent_subscription("order-1", "workers", &Default::default()).await.unwrap();
        consumers[0].next().await.unwrap_err();
        assert!(clients[2].list_all_persistent_subscriptions(&Default::default()).await.unwrap().is_empty());
    });
}

#[test]
fn groups_spread_over_the_nodes_also_over_one_that_comes_later() {
    run(async {
        let (store, streams) =
            (Store::postgres().await, Vec::from_iter((0..40).map(|n| format!("order-{n}"))));
        let first = Server::start(&store).await;
        let (client, mut consumers) = (first.client(), Vec::new());
        for stream in &streams {
            groups::create(&client, stream, groups::from_start()).await;
            consumers.push(groups::join(&client, stream, 1).await);
        }
        let nodes = [first, Server::start(&store).await];
        let has_both = async || {
            let owners = owners(&store.url(), "group ", &nodes).await;
            owners.len() == streams.len() && owners.contains(&0) && owners.contains(&1)
        };
        eventually("both nodes have groups", has_both).await;
        for (stream, consumer) in streams.iter().zip(&mut consumers) {
            append(&client, stream, 1).await;
            assert_eq!(groups::handle(consumer, 1).await, [format!("0@{stream}")]);
        }
    });
}

#[test]
fn an_index_that_is_changed_on_one_node_is_at_once_so_on_the_others() {
    run(async {
        let store = Store::postgres().await;
        let nodes: [Server; 3] = nodes(&store.url(), &[]).await;
        let clients = nodes.each_ref().map(Server::client);
        let name = "$idx-user-orders:country=NZ";
        indexes::append_orders(&clients[0], "order-1", &["NZ", "FR"]).await;
        indexes::create(&nodes[1], indexes::by_country("orders")).await;
        groups::create(&clients[2], name, groups::from_start()).await;
        let mut consumer = groups::join(&clients[0], name, 10).await;
        assert_eq!(groups::handle(&mut consumer, 1).await, ["0@order-1"]);
        for (round, client) in clients.iter().enumerate() {
            indexes::append_orders(client, "order-2", &["NZ"]).await;
            assert_eq!(groups::handle(&mut consumer, 1).await, [format!("{round}@order-2")]);
            for reader in &clients {
                assert_eq!(indexes::found(reader, name).await.len(), round + 2);
            }
        }

        indexes::manage(&nodes[2], "orders", "delete").await;
        consumer.next().await.unwrap_err();
        for client in &clients {
            let read = client.read_all(&kurrentdb::ReadAllOptions::default().filter(index(name))).await;
            assert!(matches!(collect(read).await, Err(kurrentdb::Error::ResourceNotFound)));
            assert!(client.list_all_persistent_subscriptions(&Default::default()).await.unwrap().is_empty());
        }
    });
}

#[test]
fn envelopes_published_through_any_node_are_numbered_in_one_order_and_followed_once() {
    run(async {
        let (store, elsewhere) = (Store::postgres().await, Store::sqlite());
        let source = xmtp::node(&elsewhere, 200, &[]).await;
        let follow = format!("200=http://{}", source.address());
        let mut nodes: [Server; 3] =
            nodes(&store.url(), &["--xmtp-originator", "100", "--xmtp-follow", &follow]).await;
        owner_first(&store.url(), "follower", &mut nodes).await;
        let mut stream = xmtp::Stream::open(&nodes[1]).await;
        stream.apply(xmtp::mutate(1, vec![xmtp::from(1, &[])], &[])).await;
        let publish = async |node: &Server| {
            for _ in 0..10 {
                xmtp::publish(node.channel(), 100, &[1, 1]).await;
            }
        };
        join_all(nodes.iter().map(publish)).await;
        assert_eq!(xmtp::sequences(&stream.live(60).await), Vec::from_iter(1..=60));

        xmtp::publish(source.channel(), 200, &[1]).await;
        assert_eq!(xmtp::show(&stream.live(1).await), "200:1");
        nodes[0].kill().await;
        xmtp::publish(source.channel(), 200, &[1]).await;
        assert_eq!(xmtp::show(&stream.live(1).await), "200:2");
    });
}

#[test]
fn a_scavenge_starts_through_any_node() {
    run(async {
        let store = Store::postgres().await;
        let mut nodes: [Server; 2] = nodes(&store.url(), &[]).await;
        owner_first(&store.url(), "scavenger", &mut nodes).await;
        let client = nodes[1].client();
        append(&client, "order-1", 3).await;
        set_metadata(&client, "order-1", json!({ "$tb": 2 })).await;
        kurrentdb::operations::Client::from(client.clone())
            .start_scavenge(1, 0, &Default::default())
            .await
            .unwrap();
        eventually("the hidden events are gone", async || read_all(&client).await.len() == 2).await;
    });
}

#[test]
fn gossip_lists_the_live_nodes_and_a_client_can_prefer_any_kind() {
    run(async {
        let store = Store::postgres().await;
        let mut nodes: [Server; 3] = nodes(&store.url(), &[]).await;
        let members = async |node: &Server| {
            let members =
                GossipClient::new(node.channel()).read(Empty {}).await.unwrap().into_inner().members;
            Vec::from_iter(
                members.iter().map(|it| (it.state(), it.http_end_point.as_ref().unwrap().port as u16)),
            )
        };
        for node in &nodes {
            eventually("it knows the others", async || members(node).await.len() == 3).await;
        }
        let seeds = nodes.each_ref().map(|node| node.address().to_string()).join(",");
        for preference in ["leader", "follower", "random"] {
            let url = format!("kurrentdb://{seeds}?tls=false&nodePreference={preference}");
            let client = Client::new(url.parse().unwrap()).unwrap();
            groups::create(&client, preference, groups::from_start()).await;
            append(&client, preference, 1).await;
            assert_eq!(groups::handle(&mut groups::join(&client, preference, 1).await, 1).await.len(), 1);
        }
        nodes[2].kill().await;
        let left = [
            (VNodeState::Leader, nodes[0].address().port()),
            (VNodeState::Follower, nodes[1].address().port()),
        ];
        eventually("the dead node is not listed", async || members(&nodes[0]).await == left).await;
    });
}

#[test]
fn a_call_that_requires_the_leader_is_served_by_any_node() {
    run(async {
        let store = Store::postgres().await;
        for node in &nodes::<2>(&store.url(), &[]).await {
            let parts = raw::append_requests("order-1", vec![raw::proposed("Placed", "")]);
            let mut request = tonic::Request::new(tokio_stream::iter(parts));
            request.metadata_mut().insert("requires-leader", "true".parse().unwrap());
            raw::streams(node).append(request).await.unwrap();
        }
    });
}

#[test]
fn an_address_that_nobody_could_reach_is_refused() {
    run(async {
        let store = Store::postgres().await;
        for address in ["0.0.0.0:2113", "[::]", "127.0.0.1:0", "127.0.0.1:99999"] {
            let serve = leat().args(["serve", "--db", &store.url(), "--advertise", address]).output().await;
            assert_eq!(serve.unwrap().status.code(), Some(2), "{address}");
        }
    });
}
