//! A halted index on several nodes.

use futures_util::TryStreamExt;
use leat_client::IndexState;

use super::*;
use crate::harness::{Store, run};
use crate::indexes::failures::{HALTING_FILTER, native};
use crate::indexes::{append_orders, create, definition, found};

#[test]
fn a_halt_shows_on_every_node_survives_failover_and_is_skipped_from_any() {
    run(async {
        let store = Store::postgres().await;
        let mut nodes = nodes::<2>(&store.url(), &[]).await;
        create(&nodes[0], definition("orders", HALTING_FILTER, vec![])).await;
        append_orders(&nodes[0].client(), "order-1", &["nl", "deep", "nl", "deep", "nl"]).await;
        owner_first(&store.url(), "indexer", &mut nodes).await;
        let client = native(&nodes[1]);
        let assert_halted_at = async |position: u64| {
            let error = client.read("$idx-user-orders").try_collect::<Vec<_>>().await.unwrap_err();
            assert!(error.to_string().contains(&format!("halted at position {position},")), "{error}");
            assert_eq!(client.index("orders").info().await.unwrap().state, IndexState::Halted);
        };
        assert_halted_at(2).await;
        client.index("orders").skip(2).await.unwrap();
        assert_halted_at(4).await;

        nodes[0].kill().await;
        let has_moved = async || owners(&store.url(), "indexer", &nodes).await == [1];
        crate::harness::eventually("the other node has the index", has_moved).await;
        assert_halted_at(4).await;
        client.index("orders").skip(4).await.unwrap();
        assert_eq!(
            found(&nodes[1].client(), "$idx-user-orders").await,
            ["0@order-1", "2@order-1", "4@order-1"]
        );
    });
}
