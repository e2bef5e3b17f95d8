//! What writing metadata can change, and when an ACL takes hold.

use futures_util::{StreamExt, TryStreamExt};
use kurrentdb::{EventData, StreamState};
use leat_client::{
    Batch, Consume, ErrorKind, Expected, Follow, GroupOptions, NewEvent, NewGroup, Read, StreamMetadata,
    Update,
};
use serde_json::{Value, json};

use super::*;
use crate::harness::client::{append, delete, read_stream, set_metadata};
use crate::harness::{eventually, on_both_stores};
use crate::native::{event, kind};

on_both_stores!(
    nobody_gains_a_right_through_metadata_on_any_api,
    retention_takes_the_right_to_delete,
    a_write_that_races_with_a_new_acl_does_not_replace_it,
    no_event_is_delivered_ahead_of_its_acl,
);

fn metadata(stream: &str, json: &Value) -> NewEvent {
    NewEvent::json(format!("$${stream}"), "$metadata", json.to_string())
}

async fn try_set(client: &Client, stream: &str, json: Value) -> kurrentdb::Result<()> {
    let event = EventData::json("$metadata", &json).unwrap();
    client.append_to_stream(format!("$${stream}"), &Default::default(), event).await.map(drop)
}

async fn nobody_gains_a_right_through_metadata_on_any_api(store: &Store) {
    let mut leat = Secured::start(store, &[]).await;
    let ann = leat.add_user("ann", &[]).await;
    leat.add_user("bob", &[]).await;
    let private = json!({"$acl": {"$r": "ann"}});
    append(&ann, "diary", 1).await;
    set_metadata(&ann, "diary", private.clone()).await;
    leat.server.restart().await;

    let (ann, bob) = (leat.client("ann"), leat.client("bob"));
    for grab in [json!({}), json!({"$acl": {"$r": "bob"}}), json!({"$acl": {"$r": "ann", "$mw": "bob"}})] {
        assert_denied(try_set(&bob, "diary", grab.clone()).await);
        // This client ends the call after a refusal.
        let batches = bob.batch_append(&Default::default()).await.unwrap();
        let events = vec![EventData::json("$metadata", &grab).unwrap()];
        let refusal = batches.append_to_stream("$$diary", StreamState::Any, events).await.unwrap_err();
        assert!(format!("{refusal:?}").contains("PermissionDenied"), "{refusal:?}");

        for scheme in ["quic", "https"] {
            let bob = leat.native(scheme, "bob");
            let mut replacement = StreamMetadata::default();
            replacement.custom_json = grab.to_string();
            let outcome = bob.set_stream_metadata("diary", replacement, Expected::Any).await;
            assert_eq!(kind(outcome), ErrorKind::PermissionDenied);
            for events in [
                [event("other"), metadata("diary", &grab)],
                [metadata("diary", &private), metadata("diary", &grab)],
                [metadata("diary", &grab), metadata("diary", &private)],
            ] {
                assert_eq!(kind(bob.append(Batch::from_iter(events)).await), ErrorKind::PermissionDenied);
            }
        }
    }
    let admin = leat.native("quic", "admin");
    assert_eq!(admin.stream_metadata("diary").await.unwrap().1, Some(0));
    assert_eq!(kind(admin.read(Read::new("other")).try_next().await), ErrorKind::StreamNotFound);

    set_metadata(&ann, "diary", json!({"$acl": {"$r": "ann"}, "$maxCount": 5, "colour": "red"})).await;
    assert_denied(try_set(&ann, "diary", json!({"$acl": {"$r": ["ann", "bob"]}})).await);
    set_metadata(&leat.client("admin"), "diary", json!({"$acl": {"$r": "ann", "$mw": "ann"}})).await;
    set_metadata(&ann, "diary", json!({})).await;
    assert_eq!(read_stream(&bob, "diary").await.len(), 1);
}

async fn retention_takes_the_right_to_delete(store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let (ann, bob) = (leat.add_user("ann", &[]).await, leat.add_user("bob", &[]).await);
    let defaults = EventData::json("settings", &json!({"$userStreamAcl": {"$d": "ann"}})).unwrap();
    leat.client("admin").append_to_stream("$settings", &Default::default(), defaults).await.unwrap();
    append(&bob, "ledger", 3).await;

    for rule in ["$tb", "$maxCount", "$maxAge"] {
        assert_denied(try_set(&bob, "ledger", json!({rule: 1})).await);
    }
    set_metadata(&ann, "ledger", json!({"$tb": 1})).await;
    for change in [json!({}), json!({"$tb": 2})] {
        assert_denied(try_set(&bob, "ledger", change).await);
    }
    set_metadata(&bob, "ledger", json!({"$tb": 1, "colour": "red"})).await;
    assert_eq!(read_stream(&bob, "ledger").await.len(), 2);

    delete(&ann, "ledger").await;
    assert_denied(try_set(&bob, "ledger", json!({})).await);
    append(&bob, "ledger", 1).await;
    assert_denied(try_set(&bob, "ledger", json!({})).await);
    assert_eq!(read_stream(&bob, "ledger").await.len(), 1);
}

async fn a_write_that_races_with_a_new_acl_does_not_replace_it(store: &Store) {
    let leat = Secured::start(store, &[]).await;
    leat.add_user("bob", &[]).await;
    let second = Secured::second_node(store).await;
    let (admin, bob) = (leat.native("quic", "admin"), second.as_ref().unwrap_or(&leat).native("quic", "bob"));
    for round in 0..20 {
        let stream = format!("race-{round}");
        let closing = admin.append(metadata(&stream, &json!({"$acl": {"$r": []}})));
        let (closed, _) = tokio::join!(closing, bob.append(metadata(&stream, &json!({}))));
        closed.unwrap();
        assert!(admin.stream_metadata(&stream).await.unwrap().0.custom_json.contains("$acl"), "{stream}");
    }
}

/// On PostgreSQL the reader is on another node than the writer, and the groups run on either.
async fn no_event_is_delivered_ahead_of_its_acl(store: &Store) {
    let leat = Secured::start(store, &[]).await;
    leat.add_user("bob", &[]).await;
    let second = Secured::second_node(store).await;
    let (admin, bob) = (leat.native("quic", "admin"), second.as_ref().unwrap_or(&leat).native("quic", "bob"));
    for round in 0..10 {
        let (secret, links) = (format!("secret-{round}"), format!("links-{round}"));
        let resolving = NewGroup::new().options(GroupOptions::new().resolve_links(true));
        admin.group(&secret, "g").create(NewGroup::new()).await.unwrap();
        admin.group(&links, "g").create(resolving).await.unwrap();
        let mut session = bob.session();
        session.add(Follow::new(&secret));
        session.add(Consume::new(&secret, "g"));
        session.add(Follow::new(&links).resolve_links());
        session.add(Consume::new(&links, "g"));
        for _ in 0..4 {
            assert!(matches!(session.next().await, Some(Ok(Update::CaughtUp(_)))));
        }

        // The ACL comes last, and in every other round a page after the event.
        let mut batch =
            Batch::from_iter([event(&secret), NewEvent::binary(&links, "$>", format!("0@{secret}"))]);
        for _ in 0..round % 2 * 1_100 {
            batch.push(NewEvent::json("filler", "Filler", "{}"));
        }
        batch.push(metadata(&secret, &json!({"$acl": {"$r": []}})));
        let read_until_denied = async {
            loop {
                let outcome = kind(bob.read(Read::new(&secret)).try_next().await);
                if outcome != ErrorKind::StreamNotFound {
                    return outcome;
                }
            }
        };
        let (appended, outcome) = tokio::join!(admin.append(batch), read_until_denied);
        appended.unwrap();
        assert_eq!(outcome, ErrorKind::PermissionDenied);

        let mut denials = 0;
        for _ in 0..3 {
            match session.next().await.unwrap().unwrap() {
                Update::Ended(_, error) => {
                    denials += usize::from(error.kind() == ErrorKind::PermissionDenied)
                }
                link => assert!(!format!("{link:?}").contains("Tested"), "{link:?}"),
            }
        }
        assert_eq!(denials, 2);
        let group = admin.group(&links, "g");
        eventually("the link is parked, and not delivered", async || group.parked().count().await == 1).await;
    }
}
