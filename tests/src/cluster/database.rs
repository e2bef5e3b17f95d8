//! The database fails over, or is of the kind that one rents.

use std::net::{Ipv4Addr, SocketAddr};

use leat_testkit::{Cluster, Pooler};

use super::*;
use crate::harness::client::*;
use crate::harness::{Proxy, eventually, run};
use crate::postgres_faults::{append_patiently, live_subscription, until_readiness_is};
use crate::{groups, indexes};

fn address(cluster: &Cluster) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, cluster.port()).into()
}

/// The proxy stands for the name that always leads to the primary.
async fn replicated(settings: &[&str]) -> (Cluster, Cluster, Proxy, [Server; 2]) {
    let primary = Cluster::create(settings).unwrap();
    let (standby, proxy) = (primary.standby().unwrap(), Proxy::to(address(&primary)).await);
    let nodes = nodes(&format!("postgres://postgres@{}/postgres", proxy.address()), &[]).await;
    (primary, standby, proxy, nodes)
}

#[test]
fn failover_to_a_synchronous_standby_loses_nothing_and_ends_no_subscription() {
    run(async {
        let (mut primary, standby, proxy, nodes) = replicated(&["synchronous_standby_names = '*'"]).await;
        let (client, subscriber, worker) = (nodes[0].client(), nodes[1].client(), nodes[1].client());
        let mut subscription = live_subscription(&subscriber).await;
        groups::create(&client, "order-1", groups::from_start()).await;
        let mut consumer = groups::join(&worker, "order-1", 10).await;
        append(&client, "order-1", 2).await;
        groups::handle(&mut consumer, 2).await;
        groups::until_saved(&client, "order-1").await;

        primary.crash().unwrap();
        proxy.redirect(address(&standby));
        until_readiness_is(&nodes[0], 503).await;
        standby.psql("ALTER SYSTEM SET synchronous_standby_names = ''").unwrap();
        standby.psql("SELECT pg_reload_conf(), pg_promote()").unwrap();
        for node in &nodes {
            append_patiently(&node.client(), "order-1").await;
        }
        assert_eq!(revisions(&take(&mut subscription, 4).await), [0, 1, 2, 3]);
        assert_eq!(groups::handle(&mut consumer, 2).await, ["2@order-1", "3@order-1"]);
        assert!(!nodes.iter().any(|node| node.log().contains("rewound")));
    });
}

#[test]
fn failover_to_a_standby_that_lags_is_announced_and_skips_no_new_event() {
    run(async {
        let (mut primary, mut standby, proxy, nodes) = replicated(&[]).await;
        let (client, name) = (nodes[0].client(), "$idx-user-orders:country=NZ");
        indexes::create(&nodes[0], indexes::by_country("orders")).await;
        groups::create(&client, name, groups::from_start()).await;
        let mut consumer = groups::join(&client, name, 10).await;
        indexes::append_orders(&client, "kept-1", &["FR"]).await;
        let has_it =
            async || standby.psql("SELECT count(*) FROM leat.events").is_ok_and(|count| count == "1");
        eventually("the standby has the first event", has_it).await;
        standby.stop().unwrap();
        indexes::append_orders(&client, "lost-1", &["NZ"; 3]).await;
        groups::handle(&mut consumer, 3).await;
        let subscribers = nodes.each_ref().map(Server::client);
        let subscriptions = join_all(subscribers.iter().map(live_subscription)).await;

        primary.crash().unwrap();
        standby.start().unwrap();
        standby.psql("SELECT pg_promote()").unwrap();
        proxy.redirect(address(&standby));
        for (mut subscription, node) in subscriptions.into_iter().zip(&nodes) {
            assert!(subscription.next().await.unwrap_err().to_string().contains("rewound"));
            assert!(node.log().contains("the log was rewound"));
            until_readiness_is(node, 204).await;
        }
        drop(consumer);
        let client = nodes[1].client();
        indexes::append_orders(&client, "new-1", &["NZ", "FR", "NZ", "NZ"]).await;
        let expected = ["0@new-1", "2@new-1", "3@new-1"];
        for node in &nodes {
            assert_eq!(indexes::found(&node.client(), name).await, expected);
        }
        eventually("the old consumer has left", async || {
            groups::info(&client, name).await.connections.is_empty()
        })
        .await;
        assert_eq!(groups::handle(&mut groups::join(&client, name, 10).await, 3).await, expected);
    });
}

#[test]
fn a_user_that_owns_only_the_schema_is_enough_also_behind_pgbouncer() {
    run(async {
        let cluster = Cluster::create(&[]).unwrap();
        let rights = "CREATE USER tenant; CREATE SCHEMA leat AUTHORIZATION tenant;
                      REVOKE ALL ON DATABASE postgres FROM PUBLIC; GRANT CONNECT ON DATABASE postgres TO tenant";
        cluster.psql(rights).unwrap();
        let pooler = Pooler::before(&cluster, "tenant").unwrap();
        let mut nodes: [Server; 2] = nodes(&pooler.url(), &[]).await;
        owner_first(&cluster.url(), "writer", &mut nodes).await;
        let (client, name) = (nodes[1].client(), "$idx-user-orders:country=NZ");
        indexes::create(&nodes[0], indexes::by_country("orders")).await;
        groups::create(&client, name, groups::from_start()).await;
        let mut consumer = groups::join(&client, name, 10).await;
        indexes::append_orders(&client, "order-1", &["NZ", "FR"]).await;
        assert_eq!(groups::handle(&mut consumer, 1).await, ["0@order-1"]);
        groups::until_saved(&client, name).await;

        nodes[0].kill().await;
        indexes::append_orders(&client, "order-1", &["NZ"]).await;
        assert_eq!(groups::handle(&mut consumer, 1).await, ["2@order-1"]);
    });
}
