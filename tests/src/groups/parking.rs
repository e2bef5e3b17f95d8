//! The parked stream: parking, replaying and discarding, also across kills.

use std::collections::BTreeSet;

use kurrentdb::{ReadStreamOptions, ReplayParkedMessagesOptions};
use leat_wire::event_store::client::persistent_subscriptions::{TruncateParkedReq, truncate_parked_req};

use super::*;
use crate::harness::client::*;
use crate::harness::{Store, on_both_stores};

on_both_stores!(
    an_event_that_keeps_failing_is_parked_once_with_its_reason,
    parked_events_are_replayed_and_discarded_up_to_a_revision,
    an_event_that_crashes_its_consumer_is_parked_alone,
    kills_during_parking_and_replay_lose_nothing_and_park_nothing_twice,
    deleting_a_group_deletes_its_parked_events,
    a_group_with_the_longest_names_can_park_and_replay,
    an_ordered_stream_is_held_until_its_parked_event_is_replayed_or_discarded,
    an_ordered_group_can_opt_out_of_holding,
    a_replay_keeps_the_link_to_an_expired_event,
    stopping_consumers_newest_first_parks_nothing,
);

const SOURCE: &str = "order-1";
const PARKED: &str = "$persistentsubscription-order-1::workers-parked";

async fn parked(client: &Client) -> Vec<ResolvedEvent> {
    match collect(client.read_stream(PARKED, &ReadStreamOptions::default().resolve_link_tos()).await).await {
        Err(kurrentdb::Error::ResourceNotFound) => Vec::new(),
        read => read.unwrap(),
    }
}

async fn until_parked(client: &Client, expected: &[String]) {
    eventually(&format!("{expected:?} are parked"), async || labels(&parked(client).await) == expected).await;
    eventually("info counts them", async || {
        info(client, SOURCE).await.stats.parked_message_count == expected.len()
    })
    .await;
}

async fn replay(client: &Client) {
    client.replay_parked_messages(SOURCE, GROUP, &Default::default()).await.unwrap();
}

async fn discard(server: &Server, stop_at: i64) -> Result<(), Status> {
    use truncate_parked_req::options::{StopAtOption, StreamOption};
    let options = truncate_parked_req::Options {
        group_name: GROUP.into(),
        stream_option: Some(StreamOption::StreamIdentifier(identifier(SOURCE))),
        stop_at_option: Some(StopAtOption::StopAt(stop_at)),
    };
    raw(server).truncate_parked(TruncateParkedReq { options: Some(options) }).await.map(drop)
}

fn reason(link: &ResolvedEvent) -> String {
    let metadata: serde_json::Value =
        serde_json::from_slice(&link.get_original_event().custom_metadata).unwrap();
    metadata["reason"].as_str().unwrap().to_owned()
}

async fn update_from_info(client: &Client) {
    let settings = info(client, SOURCE).await.settings.unwrap();
    let update = PersistentSubscriptionOptions::default().settings(settings).max_retry_count(3);
    client.update_persistent_subscription(SOURCE, GROUP, &update).await.unwrap();
}

async fn an_ordered_stream_is_held_until_its_parked_event_is_replayed_or_discarded(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, SOURCE, 3).await;
    create_ordered(&server, SOURCE).await;
    update_from_info(&client).await;
    let mut consumer = join(&client, SOURCE, 10).await;
    let assert_held_by = async |revision| {
        until_parked(&client, &labels_of(SOURCE, revision..revision + 1)).await;
        let info = info(&client, SOURCE).await;
        assert_eq!(info.stats.total_in_flight_messages, 0);
        assert!(info.status.ends_with("held behind a parked event: 1"), "{}", info.status);
    };
    park(&mut consumer, 1).await;
    assert_held_by(0).await;
    replay(&client).await;
    assert_eq!(handle(&mut consumer, 1).await, ["0@order-1"]);

    park(&mut consumer, 1).await;
    assert_held_by(1).await;
    discard(&server, 2).await.unwrap();
    assert_eq!(handle(&mut consumer, 1).await, ["2@order-1"]);
}

async fn an_ordered_group_can_opt_out_of_holding(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, SOURCE, 2).await;
    create_raw(&server, SOURCE, GROUP, |settings| settings.consumer_strategy = "OrderedWithoutHold".into())
        .await
        .unwrap();
    update_from_info(&client).await;
    let mut consumer = join(&client, SOURCE, 10).await;
    park(&mut consumer, 1).await;
    assert_eq!(handle(&mut consumer, 1).await, ["1@order-1"]);
}

async fn a_replay_keeps_the_link_to_an_expired_event(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, SOURCE, 2).await;
    create(&client, SOURCE, from_start()).await;
    let mut consumer = join(&client, SOURCE, 10).await;
    park(&mut consumer, 2).await;
    until_parked(&client, &labels_of(SOURCE, 0..2)).await;
    set_metadata(&client, SOURCE, serde_json::json!({ "$maxCount": 1 })).await;

    replay(&client).await;
    assert_eq!(handle(&mut consumer, 1).await, ["1@order-1"]);
    until_parked(&client, &labels_of(PARKED, 2..3)).await;
    let link = parked(&client).await.remove(0);
    assert_eq!(link.get_original_event().data, "0@order-1");
    assert_eq!(reason(&link), "not replayed, as the event is deleted or expired; parked for: poison");
    discard(&server, 3).await.unwrap();
    until_parked(&client, &[]).await;
}

async fn stopping_consumers_newest_first_parks_nothing(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let options = from_start().max_retry_count(0).message_timeout(std::time::Duration::from_secs(3_600));
    create(&client, SOURCE, options).await;
    let mut consumers = Vec::new();
    for _ in 0..16 {
        consumers.push(join(&client, SOURCE, 1).await);
    }
    // Each takes one event in turn, and the newest alone keeps its event unanswered.
    append(&client, SOURCE, 16).await;
    for consumer in &mut consumers[..15] {
        handle(consumer, 1).await;
    }
    while consumers.len() > 1 {
        eventually("the last event alone is in flight", async || {
            let info = info(&client, SOURCE).await;
            (info.connections.len(), info.stats.total_in_flight_messages) == (consumers.len(), 1)
        })
        .await;
        consumers.pop();
    }
    assert_eq!(handle(&mut consumers[0], 1).await, ["15@order-1"]);
    assert_eq!(info(&client, SOURCE).await.stats.parked_message_count, 0);
}

async fn an_event_that_keeps_failing_is_parked_once_with_its_reason(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, SOURCE, 1).await;
    create(&client, SOURCE, from_start().max_retry_count(2)).await;
    let mut consumer = join(&client, SOURCE, 1).await;
    for expected in 0..=2 {
        let (event, retries) = next_with_retries(&mut consumer).await;
        assert_eq!(retries, expected);
        consumer.nack(&event, NakAction::Retry, "no stock").await.unwrap();
        if retries == 2 {
            consumer.nack(&event, NakAction::Park, "again").await.unwrap();
        }
    }
    until_parked(&client, &labels_of(SOURCE, 0..1)).await;
    let link = parked(&client).await.remove(0).link.unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&link.custom_metadata).unwrap();
    assert_eq!(metadata["reason"], "failed after 2 retries: no stock");
    assert_eq!(metadata["subscriptionEventNumber"], 0);

    for _ in 0..3 {
        replay(&client).await;
        let (event, retries) = next_with_retries(&mut consumer).await;
        assert_eq!(
            (label(&event).as_str(), event.get_original_stream_id(), retries),
            ("0@order-1", PARKED, 0)
        );
        consumer.nack(&event, NakAction::Park, "still").await.unwrap();
        let revision = event.get_original_event().revision;
        eventually("it is parked anew", async || revisions(&parked(&client).await) == [revision + 1]).await;
    }
    assert_eq!(info(&client, SOURCE).await.stats.last_checkpointed_event_revision, Some(0));
}

async fn parked_events_are_replayed_and_discarded_up_to_a_revision(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, SOURCE, 6).await;
    create(&client, SOURCE, from_start()).await;
    let mut consumer = join(&client, SOURCE, 10).await;
    park(&mut consumer, 6).await;
    until_parked(&client, &labels_of(SOURCE, 0..6)).await;

    client
        .replay_parked_messages(SOURCE, GROUP, &ReplayParkedMessagesOptions::default().stop_at(2))
        .await
        .unwrap();
    let replayed = receive(&mut consumer, 2).await;
    assert_eq!(parked(&client).await.len(), 6, "entries must stay until they are finished");
    consumer
        .ack_ids(replayed.iter().map(|event| event.get_original_event().id).collect::<Vec<_>>())
        .await
        .unwrap();
    until_parked(&client, &labels_of(SOURCE, 2..6)).await;

    let truncate = async |stop_at| discard(&server, stop_at).await;
    for stop_at in [4, 1] {
        truncate(stop_at).await.unwrap();
        assert_eq!(labels(&parked(&client).await), labels_of(SOURCE, 4..6));
    }
    assert!(truncate(-1).await.unwrap_err().message().contains("negative"));

    let refusal = server.client().tombstone_stream(PARKED, &Default::default()).await.unwrap_err();
    assert!(refusal.to_string().contains("use a soft delete"), "{refusal}");
    client.delete_stream(PARKED, &Default::default()).await.unwrap();
    until_parked(&client, &[]).await;
    append(&client, SOURCE, 1).await;
    park(&mut consumer, 1).await;
    until_parked(&client, &labels_of(SOURCE, 6..7)).await;
    replay(&client).await;
    assert_eq!(handle(&mut consumer, 1).await, ["6@order-1"]);
    until_parked(&client, &[]).await;
}

async fn an_event_that_crashes_its_consumer_is_parked_alone(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, SOURCE, 20).await;
    create(&client, SOURCE, from_start().max_retry_count(0)).await;
    let (mut handled, mut crashes) = (BTreeSet::new(), 0);
    let mut consumer = join(&client, SOURCE, 20).await;
    while handled.len() < 19 {
        let event = consumer.next().await.unwrap();
        if label(&event) == "7@order-1" {
            crashes += 1;
            assert!(crashes <= 10, "it is never parked");
            drop(consumer);
            until_consumers(&client, SOURCE, 0).await;
            consumer = join(&client, SOURCE, 20).await;
        } else {
            consumer.ack(&event).await.unwrap();
            handled.insert(label(&event));
        }
    }
    until_parked(&client, &labels_of(SOURCE, 7..8)).await;
}

/// Where each kill falls is left to chance here. The service's own tests stop it at every step.
async fn kills_during_parking_and_replay_lose_nothing_and_park_nothing_twice(store: &Store) {
    const EVENTS: u64 = 600;
    let mut server = Server::start(store).await;
    append(&server.client(), SOURCE, EVENTS as usize).await;
    create(&server.client(), SOURCE, from_start()).await;
    for count in [60, 90, 120] {
        park(&mut join(&server.client(), SOURCE, 20).await, count).await;
        server.restart().await;
    }
    let (client, all) = (server.client(), labels_of(SOURCE, 0..EVENTS));
    let mut consumer = join(&client, SOURCE, 20).await;
    tokio::select! {
        () = park(&mut consumer, usize::MAX) => {}
        () = until_parked(&client, &all) => {}
    }

    replay(&client).await;
    let mut replayed = BTreeSet::from_iter(handle(&mut consumer, 100).await);
    for count in [150, 200] {
        server.restart().await;
        replayed.extend(handle(&mut join(&server.client(), SOURCE, 20).await, count).await);
    }
    server.restart().await;
    let client = server.client();
    let mut consumer = join(&client, SOURCE, 20).await;
    while replayed.len() < all.len() {
        replayed.extend(handle(&mut consumer, 1).await);
    }
    until_parked(&client, &[]).await;
}

async fn deleting_a_group_deletes_its_parked_events(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, SOURCE, 2).await;
    for count in [2, 1] {
        create(&client, SOURCE, from_start()).await;
        let mut consumer = join(&client, SOURCE, 1).await;
        park(&mut consumer, count).await;
        until_parked(&client, &labels_of(SOURCE, 0..count as u64)).await;
        client.delete_persistent_subscription(SOURCE, GROUP, &Default::default()).await.unwrap();
        assert!(parked(&client).await.is_empty());
    }
}

async fn a_group_with_the_longest_names_can_park_and_replay(store: &Store) {
    let mut server = Server::start(store).await;
    let (client, source) = (server.client(), "s".repeat(1_967 - GROUP.len()));
    create_raw(&server, &format!("{source}s"), GROUP, |_| ()).await.unwrap_err();
    append(&client, &source, 1).await;
    create(&client, &source, from_start()).await;
    let until_count = async |count: usize| {
        eventually("info counts them", async || {
            info(&client, &source).await.stats.parked_message_count == count
        })
        .await;
    };
    let mut consumer = join(&client, &source, 1).await;
    park(&mut consumer, 1).await;
    until_count(1).await;
    client.replay_parked_messages(&source, GROUP, &Default::default()).await.unwrap();
    handle(&mut consumer, 1).await;
    until_count(0).await;
    let is_truncated =
        async || read_all(&client).await.iter().any(|e| e.get_original_stream_id().starts_with("$$"));
    eventually("the parked stream is truncated", is_truncated).await;

    server.restart().await;
    server.client().delete_persistent_subscription(source, GROUP, &Default::default()).await.unwrap();
}
