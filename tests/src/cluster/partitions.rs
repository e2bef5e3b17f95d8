//! Nodes that reach the database, but not each other.

use leat_client::Client;
use tonic_health::pb::health_check_response::ServingStatus;

use super::*;
use crate::discovery::grpc_health;
use crate::groups;
use crate::harness::client::*;
use crate::harness::{Store, eventually, run};
use crate::postgres_faults::{append_patiently, until_readiness_is};
use crate::telemetry::until_scraped;

#[test]
fn a_node_that_cannot_be_reached_gives_up_its_roles_says_why_and_returns() {
    run(async {
        let store = Store::postgres().await;
        let (hidden, proxy) = Server::start_behind_proxy(&store.url(), &[]).await;
        let client = hidden.client();
        append(&client, "order-1", 1).await;
        groups::create(&client, "order-1", groups::from_start()).await;
        // An event in flight keeps the group on this node.
        let mut stuck = groups::join(&client, "order-1", 1).await;
        groups::receive(&mut stuck, 1).await;
        proxy.go_silent();

        let other = Server::start(&store).await;
        let lister = Client::builder(&format!("http://{}", other.address())).build().unwrap();
        let listed = lister.groups(None).await.unwrap().remove(0);
        assert!(listed.unreachable && listed.lag.unwrap().events == 1, "{listed:?}");

        until_readiness_is(&hidden, 503).await;
        let (_, cause) = hidden.http("GET", "/health/ready", "").await;
        let expected = format!("{} cannot reach this node at {}", other.address(), proxy.address());
        assert!(cause.contains(&expected) && hidden.log().contains(&expected), "{cause}");
        eventually("gRPC health is red", async || grpc_health(&hidden).await == ServingStatus::NotServing)
            .await;
        until_scraped(&hidden, &[("leat_ready", 0), (r#"leat_roles_held{role="writer"}"#, 0)]).await;
        let is_listed = async || {
            let nodes = lister.nodes().await.unwrap();
            nodes.len() == 2 && nodes.iter().all(|node| node.withdrawn != node.answering)
        };
        eventually("the other node lists it as withdrawn", is_listed).await;
        drop(stuck);

        let client = other.client();
        append_patiently(&client, "order-1").await;
        let mut consumer = groups::join(&client, "order-1", 2).await;
        groups::until_consumers(&client, "order-1", 1).await;
        let mut handled = groups::handle(&mut consumer, 2).await;
        handled.sort();
        assert_eq!(handled, ["0@order-1", "1@order-1"]);
        assert!(!lister.groups(None).await.unwrap()[0].unreachable);
        assert_eq!(other.http("GET", "/health/ready", "").await.0, 204);
        assert_eq!(other.log().matches("cannot be reached on UDP").count(), 1, "{}", other.log());

        proxy.restore();
        until_readiness_is(&hidden, 204).await;
    });
}
