//! A backup and its restore, as `docs/operations.md` gives them.

use kurrentdb::{NakAction, ResolvedEvent, StreamState};
use leat_testkit::Cluster;

use crate::groups::{create, from_start, handle, info, join, receive};
use crate::harness::client::*;
use crate::harness::{Server, eventually, run};

const SOURCE: &str = "$idx-user-everything";

#[test]
fn a_half_consumed_group_carries_on_in_a_new_cluster() {
    run(async {
        let (old, new) = (Cluster::create(&[]).unwrap(), Cluster::create(&[]).unwrap());
        let original = Server::start_with(&old.url(), &[]).await;
        let client = original.client();
        assert_eq!(
            original.http("POST", "/v2/indexes/everything", r#"{"filter": "r => true"}"#).await.0,
            200
        );
        append(&client, "order-1", 8).await;
        create(&client, SOURCE, from_start()).await;
        let mut consumer = join(&client, SOURCE, 6).await;
        let taken = receive(&mut consumer, 6).await;
        consumer.nack(&taken[2], NakAction::Park, "poison").await.unwrap();
        for finished in [5, 4, 0, 1] {
            consumer.ack(&taken[finished]).await.unwrap();
        }
        // The ack of 1 came last, so the save that covers it has the others too.
        let position = |event: &ResolvedEvent| Some(event.get_original_event().position.commit);
        eventually("the acks are saved", async || {
            info(&client, SOURCE).await.stats.last_checkpointed_event_revision == position(&taken[2])
        })
        .await;

        let dump = tempfile::NamedTempFile::new().unwrap();
        old.dump(dump.path()).unwrap();
        new.restore(dump.path()).unwrap();
        let restored = Server::start_with(&new.url(), &[]).await;
        let copy = restored.client();

        append_expecting(&copy, "order-1", StreamState::StreamRevision(7), events(1)).await.unwrap();
        let mut consumer = join(&copy, SOURCE, 6).await;
        assert_eq!(handle(&mut consumer, 4).await, ["3@order-1", "6@order-1", "7@order-1", "8@order-1"]);
        copy.replay_parked_messages(SOURCE, "workers", &Default::default()).await.unwrap();
        assert_eq!(handle(&mut consumer, 1).await, ["2@order-1"]);

        // The dump names the original's nodes, which still run.
        assert_eq!(read_stream(&client, "order-1").await.len(), 8, "the copy wrote to the original");
        assert_eq!(info(&client, SOURCE).await.connections.len(), 1);
    });
}
