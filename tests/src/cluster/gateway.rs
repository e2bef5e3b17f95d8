//! XMTP's gateway on several nodes.

use super::*;
use crate::harness::{Store, run};
use crate::xmtp::client::{by_originators, query, sequences, show};
use crate::xmtp::gateway::{commit, create, inboxes, message, send, try_send};

#[test]
fn envelopes_sent_to_every_node_are_stored_once_although_the_sequencers_node_is_killed() {
    run(async {
        let store = Store::postgres().await;
        let mut nodes: [Server; 3] = nodes(&store.url(), &["--xmtp-originator=100", "--xmtp-gateway"]).await;
        send(&nodes[0], &[create(0, "0x0")]).await;
        owner_first(&store.url(), "sequencer 0", &mut nodes).await;
        let [owner, survivors @ ..] = &mut nodes;
        let batches =
            Vec::from_iter((1..=20).map(|n| vec![create(n, &format!("0x{n}")), commit(1), message(1)]));

        let (halfway, is_halfway) = tokio::sync::watch::channel(false);
        let send_all = async |node: &Server| {
            let mut answers = Vec::new();
            for batch in &batches {
                // A call fails if the writer's node dies under it. Clients then repeat it.
                let mut answer = None;
                let is_answered = async || {
                    answer = try_send(node.channel(), None, batch.clone()).await.ok();
                    answer.is_some()
                };
                crate::harness::eventually("the batch is stored", is_answered).await;
                answers.extend(answer.unwrap());
                if answers.len() == 30 {
                    halfway.send_replace(true);
                }
            }
            answers
        };
        let kill = async {
            is_halfway.clone().wait_for(|&is| is).await.unwrap();
            owner.kill().await;
        };
        let (first, second, ()) = tokio::join!(send_all(&survivors[0]), send_all(&survivors[1]), kill);
        assert_eq!(first, second, "{} and {}", show(&first), show(&second));

        for node in survivors.iter() {
            for (originator, count) in [(0, 20), (1, 21), (100, 20)] {
                let stored = query(node, by_originators(&[originator], &[])).await;
                assert_eq!(sequences(&stored), Vec::from_iter(1..=count), "originator {originator}");
            }
            assert_eq!(inboxes(node, &["0x0", "0x1", "0x20"]).await.unwrap(), [Some(0), Some(1), Some(20)]);
        }
    });
}
