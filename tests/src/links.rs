//! Link events, and the `$ce-` and `$et-` streams that are made of them.

use kurrentdb::StreamPosition::{End, Position as At};
use kurrentdb::{
    Client, Error, ReadAllOptions, ReadStreamOptions, ResolvedEvent, SubscribeToStreamOptions,
    SubscriptionFilter,
};
use serde_json::json;

use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores};

on_both_stores!(
    a_link_resolves_one_hop_if_asked,
    a_link_to_nothing_comes_alone,
    link_streams_are_dense_current_and_stable,
    a_link_stream_subscription_resumes_from_a_revision,
    a_deletion_leaves_the_revisions_of_a_link_stream_alone,
);

async fn resolved(client: &Client, stream: &str) -> Vec<ResolvedEvent> {
    collect(client.read_stream(stream, &ReadStreamOptions::default().resolve_link_tos()).await).await.unwrap()
}

async fn a_link_resolves_one_hop_if_asked(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "user-a@b", 2).await;
    let last =
        append_events(&client, "picks", vec![link("1@user-a@b"), event("Plain"), link("0@picks")]).await;

    assert_eq!(labels(&read_stream(&client, "picks").await), ["0@picks", "1@picks", "2@picks"]);
    let read = resolved(&client, "picks").await;
    assert_eq!(labels(&read), ["1@user-a@b", "1@picks", "0@picks"]);
    assert_eq!(Vec::from_iter(read.iter().map(ResolvedEvent::is_resolved)), [true, false, true]);
    assert_eq!(read[2].commit_position, Some(last.position.commit));

    // A filter looks at the link, not at its target.
    let picks = ReadAllOptions::default()
        .resolve_link_tos()
        .filter(SubscriptionFilter::on_stream_name().add_prefix("picks"));
    assert_eq!(labels(&collect(client.read_all(&picks).await).await.unwrap()), labels(&read));
}

async fn a_link_to_nothing_comes_alone(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for stream in ["deleted", "tombstoned", "truncated"] {
        append(&client, stream, 2).await;
    }
    delete(&client, "deleted").await;
    tombstone(&client, "tombstoned").await;
    set_metadata(&client, "truncated", json!({ "$tb": 1 })).await;
    let dead = [
        "0@deleted",
        "0@tombstoned",
        "0@truncated",
        "9@truncated",
        "0@missing",
        "x@y",
        "0@",
        "0@a\0b",
        "",
        "18446744073709551615@truncated",
    ];
    append_events(&client, "picks", dead.into_iter().chain(["1@truncated"]).map(link).collect()).await;

    let read = resolved(&client, "picks").await;
    for (entry, target) in read.iter().zip(dead) {
        assert!(!entry.is_resolved() && entry.get_original_event().data == target, "{entry:?}");
    }
    assert_eq!(labels(&read[dead.len()..]), ["1@truncated"]);
}

async fn link_streams_are_dense_current_and_stable(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    for (stream, event_type) in [("order-1", "A"), ("cart-1", "A"), ("order-2", "B"), ("order-1", "A")] {
        append_events(&client, stream, vec![event(event_type)]).await;
    }

    let (category, by_type) = (resolved(&client, "$ce-order").await, resolved(&client, "$et-A").await);
    assert_eq!(labels(&category), ["0@order-1", "0@order-2", "1@order-1"]);
    assert_eq!(labels(&by_type), ["0@order-1", "0@cart-1", "1@order-1"]);
    assert_eq!([revisions(&category), revisions(&by_type)], [[0, 1, 2]; 2]);
    let newest = ReadStreamOptions::default().position(End).backwards().max_count(1);
    let newest = collect(client.read_stream("$ce-order", &newest).await).await.unwrap();
    let link = newest[0].get_original_event();
    assert_eq!((link.stream_id(), link.revision, link.event_type.as_str()), ("$ce-order", 2, "$>"));
    assert_eq!(link.data, "1@order-1");
    let unused = collect(client.read_stream("$ce-unused", &Default::default()).await).await;
    assert!(matches!(unused, Err(Error::ResourceNotFound)));
    assert_eq!(read_all(&client).await.len(), 4, "links are not stored");

    server.restart().await;
    let ids = |links: &[ResolvedEvent]| Vec::from_iter(links.iter().map(|link| link.get_original_event().id));
    assert_eq!(ids(&read_stream(&server.client(), "$ce-order").await), ids(&category));
    assert_ne!(ids(&category)[0], ids(&by_type)[0]);
}

async fn a_link_stream_subscription_resumes_from_a_revision(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "cart-1", 5).await;
    append(&client, "order-1", 3).await;
    let options = SubscribeToStreamOptions::default().start_from(At(1)).resolve_link_tos();
    let mut subscription = client.subscribe_to_stream("$ce-order", &options).await;
    assert_eq!(labels(&history(&mut subscription).await), ["2@order-1"]);

    append(&client, "cart-1", 1).await;
    append(&client, "order-2", 1).await;
    let live = take(&mut subscription, 1).await;
    assert_eq!((labels(&live), revisions(&live)), (vec!["0@order-2".to_owned()], vec![3]));
}

async fn a_deletion_leaves_the_revisions_of_a_link_stream_alone(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for stream in ["order-1", "order-2", "order-3"] {
        append(&client, stream, 1).await;
    }
    delete(&client, "order-2").await;

    let mut read = resolved(&client, "$ce-order").await;
    assert_eq!(revisions(&read), [0, 1, 2]);
    read.retain(ResolvedEvent::is_resolved);
    assert_eq!(labels(&read), ["0@order-1", "0@order-3"]);
    assert_eq!(revisions(&read), [0, 2]);
}
