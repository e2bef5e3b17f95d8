//! A node whose database a newer release has migrated.

use super::*;
use crate::harness::client::*;
use crate::harness::{Store, eventually, run};
use crate::postgres_faults::until_readiness_is;
use crate::security::refusal;

#[test]
fn a_node_that_is_migrated_past_goes_unready_and_cannot_join_again() {
    run(async {
        let store = Store::postgres().await;
        let server = Server::start(&store).await;
        append(&server.client(), "order-1", 1).await;

        // What every migration does.
        let routines = include_str!("../../../crates/adapters/postgres/routines/roles.sql");
        let version = "INSERT INTO leat.migrations SELECT max(version) + 1 FROM leat.migrations";
        store.query(&format!("{version}; {routines}")).await;

        until_readiness_is(&server, 503).await;
        let cause = "a newer Leat has migrated the database: replace this node";
        assert!(server.http("GET", "/health/ready", "").await.1.contains(cause));
        let failed_to_join = |line: &str| line.contains("a heartbeat failed") && line.contains(cause);
        eventually("it has tried to join", async || server.log().lines().any(failed_to_join)).await;
        assert_eq!(
            store.query("SELECT address FROM leat.nodes UNION SELECT name FROM leat.roles").await,
            [""; 0]
        );
        append_expecting(&server.client(), "order-1", kurrentdb::StreamState::Any, events(1))
            .await
            .unwrap_err();
        assert_eq!(store.query("SELECT stream FROM leat.events").await, ["order-1"]);
        let probe_of_format_2 = "SELECT * FROM leat.log_end(NULL, NULL)";
        crate::sql::Session::open(&store.url()).await.refused(probe_of_format_2, cause).await;
        assert!(refusal(&store.url(), &[], &[]).await.contains("this Leat knows only up to"));
    });
}
