//! Stream ACLs through the official client.

use kurrentdb::{
    EventData, PersistentSubscriptionToAllOptions, ReadAllOptions, ReadStreamOptions, StreamPosition,
    SubscribeToStreamOptions,
};
use serde_json::json;

use super::*;
use crate::groups::{GROUP, create, from_start, handle, info, join};
use crate::harness::client::*;
use crate::harness::on_both_stores;

on_both_stores!(
    acls_hold_at_once_and_after_a_scavenge_and_a_restart,
    a_deleted_stream_keeps_its_acl,
    an_index_is_granted_without_the_rest_of_the_log,
    a_link_does_not_reveal_its_target,
);

async fn try_read(client: &Client, stream: &str) -> kurrentdb::Result<Vec<String>> {
    let options = ReadStreamOptions::default().resolve_link_tos();
    Ok(labels(&collect(client.read_stream(stream, &options).await).await?))
}

async fn acls_hold_at_once_and_after_a_scavenge_and_a_restart(store: &Store) {
    let mut leat = Secured::start(store, &[]).await;
    let (admin, bob) = (leat.client("admin"), leat.add_user("bob", &[]).await);
    leat.add_user("ann", &["sales"]).await;
    append(&bob, "order-1", 1).await;
    let options = SubscribeToStreamOptions::default().start_from(StreamPosition::Start);
    let mut subscription = bob.subscribe_to_stream("order-1", &options).await;
    take(&mut subscription, 1).await;
    for _ in 0..20 {
        set_metadata(&admin, "order-1", json!({})).await;
        try_read(&bob, "order-1").await.unwrap();
        set_metadata(&admin, "order-1", json!({"$acl": {"$r": "sales", "$w": ["ann"]}})).await;
        assert_denied(try_read(&bob, "order-1").await);
    }
    append(&admin, "order-1", 1).await;
    assert_denied(subscription.next().await);

    let defaults =
        EventData::json("settings", &json!({"$userStreamAcl": {"$w": "$admins", "$mw": "$admins"}}));
    append_events(&admin, "$settings", vec![defaults.unwrap()]).await;
    let misspelt = EventData::json("$metadata", &json!({"$acl": {"r": "ann"}})).unwrap();
    let refusal = admin.append_to_stream("$$order-1", &Default::default(), misspelt).await.unwrap_err();
    assert!(refusal.to_string().contains("takes only $r"), "{refusal}");
    leat.users("admin").start_scavenge(1, 0, &Default::default()).await.unwrap();
    crate::harness::eventually("old metadata is gone", async || read_all(&admin).await.len() == 4).await;

    leat.server.restart().await;
    let (ann, bob) = (leat.client("ann"), leat.client("bob"));
    append(&ann, "order-1", 1).await;
    assert_eq!(try_read(&ann, "order-1").await.unwrap().len(), 3);
    assert_denied(try_read(&bob, "order-1").await);
    for stream in ["order-1", "$$order-1", "order-2", "$settings"] {
        assert_denied(bob.append_to_stream(stream, &Default::default(), events(1)).await);
    }
}

async fn a_deleted_stream_keeps_its_acl(store: &Store) {
    let mut leat = Secured::start(store, &[]).await;
    let ann = leat.add_user("ann", &[]).await;
    leat.add_user("bob", &[]).await;
    append(&ann, "diary", 1).await;
    set_metadata(&ann, "diary", json!({"$acl": {"$r": "ann", "$mw": "ann"}})).await;
    leat.server.restart().await;
    let (ann, bob) = (leat.client("ann"), leat.client("bob"));
    delete(&ann, "diary").await;
    assert_denied(bob.append_to_stream("$$diary", &Default::default(), events(1)).await);
    append(&ann, "diary", 1).await;
    assert_denied(try_read(&bob, "diary").await);
}

async fn an_index_is_granted_without_the_rest_of_the_log(store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let (admin, ann) = (leat.client("admin"), leat.add_user("ann", &["billing"]).await);
    for stream in ["order-1", "salary-1"] {
        append(&admin, stream, 1).await;
    }
    assert_denied(try_read(&ann, "$idx-ce-order").await);
    set_metadata(&admin, "$idx-ce-order", json!({"$acl": {"$r": "billing"}})).await;
    assert_eq!(labels(&read_index(&ann, "$idx-ce-order").await), ["0@order-1"]);
    for prefix in ["$idx-ce-salary", "$idx-all", "order"] {
        assert_denied(collect(ann.read_all(&ReadAllOptions::default().filter(index(prefix))).await).await);
    }

    // Both groups have the address $all, and only what they read tells them apart.
    for (group, prefix) in [("workers", "$idx-ce-order"), ("others", "salary")] {
        let options = PersistentSubscriptionToAllOptions::default()
            .start_from(StreamPosition::Start)
            .filter(index(prefix));
        admin.create_persistent_subscription_to_all(group, &options).await.unwrap();
    }
    assert_eq!(labels(&[join(&ann, "$all", 1).await.next().await.unwrap()]), ["0@order-1"]);
    assert_denied(ann.subscribe_to_persistent_subscription_to_all("others", &Default::default()).await);
}

async fn a_link_does_not_reveal_its_target(store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let (admin, ann) = (leat.client("admin"), leat.add_user("ann", &[]).await);
    for stream in ["pay-open", "pay-closed", "$system"] {
        append(&admin, stream, 1).await;
    }
    set_metadata(&admin, "pay-closed", json!({"$acl": {"$r": []}})).await;
    set_metadata(&admin, "$ce-pay", json!({"$acl": {"$r": "ann"}})).await;
    append_events(
        &ann,
        "mine",
        ["0@pay-open", "0@pay-closed", "0@$system", "0@$leat-users"].map(link).into(),
    )
    .await;

    assert_eq!(
        try_read(&admin, "mine").await.unwrap(),
        ["0@pay-open", "0@pay-closed", "0@$system", "3@mine"]
    );
    assert!(try_read(&admin, "$leat-users").await.is_err());
    for (source, shown) in [
        ("mine", &["0@pay-open", "1@mine", "2@mine", "3@mine"][..]),
        ("$ce-pay", &["0@pay-open", "1@$ce-pay"]),
    ] {
        assert_eq!(try_read(&ann, source).await.unwrap(), shown);
        let options =
            SubscribeToStreamOptions::default().start_from(StreamPosition::Start).resolve_link_tos();
        assert_eq!(labels(&history(&mut ann.subscribe_to_stream(source, &options).await).await), shown);
        create(&admin, source, from_start().resolve_link_tos(true)).await;
        let mut consumer = join(&ann, source, 10).await;
        assert_eq!(handle(&mut consumer, 1).await, ["0@pay-open"]);
        let unreadable = if source == "mine" { 2 } else { 1 };
        crate::harness::eventually("what ann may not read is parked", async || {
            info(&admin, source).await.stats.parked_message_count == unreadable
        })
        .await;

        // With both connected, what ann may not read goes to the admin.
        let mut privileged = join(&admin, source, 1).await;
        admin.replay_parked_messages(source, GROUP, &Default::default()).await.unwrap();
        let mut replayed = handle(&mut privileged, unreadable).await;
        replayed.sort();
        assert_eq!(replayed, ["0@$system", "0@pay-closed"][2 - unreadable..]);
        let users = info(&admin, source).await.connections.into_iter().map(|connection| connection.username);
        assert_eq!(Vec::from_iter(users), ["ann", "admin"]);
    }
}
