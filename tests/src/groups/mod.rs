//! Consumer groups, through KurrentDB's official client where it can say what a test needs.

mod delivery;
mod listing;
mod management;
mod parking;
mod sources;

use kurrentdb::{
    Client, NakAction, PersistentSubscription, PersistentSubscriptionEvent, PersistentSubscriptionInfo,
    PersistentSubscriptionOptions, ResolvedEvent, StreamPosition, SubscribeToPersistentSubscriptionOptions,
};
use leat_wire::event_store::client::StreamIdentifier;
use leat_wire::event_store::client::persistent_subscriptions::persistent_subscriptions_client::PersistentSubscriptionsClient;
use leat_wire::event_store::client::persistent_subscriptions::{CreateReq, create_req};
use tonic::Status;
use tonic::transport::Channel;

use crate::harness::client::labels;
use crate::harness::{Server, eventually};

/// The name of the group wherever a test needs only one.
pub const GROUP: &str = "workers";

pub fn from_start() -> PersistentSubscriptionOptions {
    PersistentSubscriptionOptions::default().start_from(StreamPosition::Start)
}

pub async fn create(client: &Client, source: &str, options: PersistentSubscriptionOptions) {
    client.create_persistent_subscription(source, GROUP, &options).await.unwrap();
}

fn raw(server: &Server) -> PersistentSubscriptionsClient<Channel> {
    PersistentSubscriptionsClient::new(server.channel())
}

fn identifier(stream: &str) -> StreamIdentifier {
    StreamIdentifier { stream_name: stream.to_owned().into() }
}

/// Creates a group from the start, as old clients do, with settings that the Rust client cannot send.
pub async fn create_raw(
    server: &Server,
    source: &str,
    group: &str,
    change: impl FnOnce(&mut create_req::Settings),
) -> Result<(), Status> {
    let mut settings = create_req::Settings {
        message_timeout: Some(create_req::settings::MessageTimeout::MessageTimeoutTicks(600_000_000)),
        max_retry_count: 10,
        read_batch_size: 20,
        history_buffer_size: 500,
        ..Default::default()
    };
    change(&mut settings);
    let options = create_req::Options {
        stream_identifier: Some(identifier(source)),
        group_name: group.into(),
        settings: Some(settings),
        stream_option: None,
    };
    raw(server).create(CreateReq { options: Some(options) }).await.map(drop)
}

pub async fn create_ordered(server: &Server, source: &str) {
    create_raw(server, source, GROUP, |settings| settings.consumer_strategy = "Ordered".into())
        .await
        .unwrap();
}

async fn try_join(client: &Client, source: &str, window: usize) -> kurrentdb::Result<PersistentSubscription> {
    let options = SubscribeToPersistentSubscriptionOptions::default().buffer_size(window);
    let mut consumer = match source {
        "$all" => client.subscribe_to_persistent_subscription_to_all(GROUP, &options).await?,
        _ => client.subscribe_to_persistent_subscription(source, GROUP, &options).await?,
    };
    let confirmation = consumer.next_subscription_event().await?;
    assert!(
        matches!(confirmation, PersistentSubscriptionEvent::Confirmed(id) if id == format!("{source}::{GROUP}"))
    );
    Ok(consumer)
}

pub async fn join(client: &Client, source: &str, window: usize) -> PersistentSubscription {
    try_join(client, source, window).await.unwrap()
}

async fn next_with_retries(consumer: &mut PersistentSubscription) -> (ResolvedEvent, usize) {
    match consumer.next_subscription_event().await.unwrap() {
        PersistentSubscriptionEvent::EventAppeared { event, retry_count } => (event, retry_count),
        PersistentSubscriptionEvent::Confirmed(_) => panic!("a second confirmation"),
    }
}

/// The next events, unanswered.
pub async fn receive(consumer: &mut PersistentSubscription, count: usize) -> Vec<ResolvedEvent> {
    let mut events = Vec::new();
    while events.len() < count {
        events.push(consumer.next().await.unwrap());
    }
    events
}

/// Acks the next events, and returns their labels.
pub async fn handle(consumer: &mut PersistentSubscription, count: usize) -> Vec<String> {
    let mut events = Vec::new();
    while events.len() < count {
        let event = consumer.next().await.unwrap();
        consumer.ack(&event).await.unwrap();
        events.push(event);
    }
    labels(&events)
}

pub async fn park(consumer: &mut PersistentSubscription, count: usize) {
    for _ in 0..count {
        let event = consumer.next().await.unwrap();
        consumer.nack(&event, NakAction::Park, "poison").await.unwrap();
    }
}

fn label(event: &ResolvedEvent) -> String {
    labels(std::slice::from_ref(event)).remove(0)
}

pub fn labels_of(stream: &str, revisions: std::ops::Range<u64>) -> Vec<String> {
    revisions.map(|revision| format!("{revision}@{stream}")).collect()
}

pub async fn info(client: &Client, source: &str) -> PersistentSubscriptionInfo<u64> {
    client.get_persistent_subscription_info(source, GROUP, &Default::default()).await.unwrap()
}

/// Waits until the saved checkpoint is at the source's last event.
pub async fn until_saved(client: &Client, source: &str) {
    eventually("all progress is saved", async || match source {
        "$all" => {
            let info = client.get_persistent_subscription_info_to_all(GROUP, &Default::default()).await;
            let stats = info.unwrap().stats;
            stats.last_checkpointed_position == stats.last_known_position
        }
        _ => {
            let stats = info(client, source).await.stats;
            stats.last_checkpointed_event_revision == stats.last_known_event_revision
        }
    })
    .await;
}

pub async fn until_consumers(client: &Client, source: &str, count: usize) {
    eventually("the consumers have come or gone", async || {
        info(client, source).await.connections.len() == count
    })
    .await;
}
