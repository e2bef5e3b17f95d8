//! Short forms of everyday calls through KurrentDB's official client. They panic on any error.

use kurrentdb::{
    AppendToStreamOptions, Client, EventData, Position, ReadAllOptions, ReadStream, ResolvedEvent,
    StreamState, Subscription, SubscriptionEvent, SubscriptionFilter, WriteResult,
};
use serde_json::{Value, json};
use uuid::Uuid;

/// A small JSON event with an id of its own, so that sending a clone is a retry.
pub fn event(event_type: &str) -> EventData {
    EventData::json(event_type, &json!({})).unwrap().id(Uuid::new_v4())
}

pub fn events(count: usize) -> Vec<EventData> {
    (0..count).map(|_| event("Happened")).collect()
}

/// A link to the event that `target` names, such as `0@order-1`.
pub fn link(target: &str) -> EventData {
    EventData::binary("$>", target.to_owned().into())
}

/// Appends `count` new events of the type `Happened`.
pub async fn append(client: &Client, stream: &str, count: usize) -> WriteResult {
    append_events(client, stream, events(count)).await
}

pub async fn append_events(client: &Client, stream: &str, events: Vec<EventData>) -> WriteResult {
    client.append_to_stream(stream, &Default::default(), events).await.unwrap()
}

/// Unlike the others, returns a refusal.
pub async fn append_expecting(
    client: &Client,
    stream: &str,
    expected: StreamState,
    events: Vec<EventData>,
) -> kurrentdb::Result<WriteResult> {
    client.append_to_stream(stream, &AppendToStreamOptions::default().stream_state(expected), events).await
}

pub async fn delete(client: &Client, stream: &str) {
    client.delete_stream(stream, &Default::default()).await.unwrap();
}

pub async fn tombstone(client: &Client, stream: &str) {
    client.tombstone_stream(stream, &Default::default()).await.unwrap();
}

/// Takes raw JSON, because the client's own builder writes `$maxAge` in milliseconds, not seconds.
pub async fn set_metadata(client: &Client, stream: &str, metadata: Value) {
    append_events(client, &format!("$${stream}"), vec![EventData::json("$metadata", &metadata).unwrap()])
        .await;
}

pub async fn read_stream(client: &Client, stream: &str) -> Vec<ResolvedEvent> {
    collect(client.read_stream(stream, &Default::default()).await).await.unwrap()
}

pub async fn read_all(client: &Client) -> Vec<ResolvedEvent> {
    collect(client.read_all(&Default::default()).await).await.unwrap()
}

pub async fn read_index(client: &Client, name: &str) -> Vec<ResolvedEvent> {
    collect(client.read_all(&ReadAllOptions::default().filter(index(name))).await).await.unwrap()
}

/// The filter by which `$all` stands for an index.
pub fn index(name: &str) -> SubscriptionFilter {
    SubscriptionFilter::on_stream_name().add_prefix(name)
}

pub fn position(number: u64) -> Position {
    Position { commit: number, prepare: number }
}

/// Every event of a read, or the error that ended it.
pub async fn collect(read: kurrentdb::Result<ReadStream>) -> kurrentdb::Result<Vec<ResolvedEvent>> {
    let (mut read, mut events) = (read?, Vec::new());
    while let Some(event) = read.next().await? {
        events.push(event);
    }
    Ok(events)
}

/// The next `count` events of a subscription.
pub async fn take(subscription: &mut Subscription, count: usize) -> Vec<ResolvedEvent> {
    let mut events = Vec::new();
    while events.len() < count {
        events.push(subscription.next().await.unwrap());
    }
    events
}

/// The events that come before a subscription says that it is live.
pub async fn history(subscription: &mut Subscription) -> Vec<ResolvedEvent> {
    let mut events = Vec::new();
    loop {
        match subscription.next_subscription_event().await.unwrap() {
            SubscriptionEvent::EventAppeared(event) => events.push(event),
            SubscriptionEvent::CaughtUp(_) => return events,
            _ => {}
        }
    }
}

/// Names each event as `revision@stream`: the target of a resolved link, or the link if the target is gone.
pub fn labels(events: &[ResolvedEvent]) -> Vec<String> {
    let shown =
        events.iter().map(|resolved| resolved.event.as_ref().unwrap_or(resolved.get_original_event()));
    shown.map(|event| format!("{}@{}", event.revision, event.stream_id())).collect()
}

/// Of a link, these are the link's own.
pub fn revisions(events: &[ResolvedEvent]) -> Vec<u64> {
    events.iter().map(|event| event.get_original_event().revision).collect()
}

pub fn positions(events: &[ResolvedEvent]) -> Vec<u64> {
    events.iter().map(|event| event.get_original_event().position.commit).collect()
}

/// For comparing with `labels` that should be none.
pub const NOTHING: [&str; 0] = [];
