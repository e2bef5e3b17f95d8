//! The events that a group has yet to finish.

use std::time::SystemTime;

use crate::event::{optional_time, time};
use crate::{Result, pb};

/// What an unfinished event is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnfinishedState {
    /// For a consumer, or for its turn.
    Waiting,
    /// For the verdict of the consumer that holds it.
    InFlight,
    /// For the pause before a retry to end.
    BackingOff,
    /// For a parked event of its stream to be replayed or discarded.
    Held,
}

/// An event that a group has yet to finish. For a resolved link it is the target.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnfinishedEvent {
    /// Its place in the log, which [`Group::skip`](crate::Group::skip) and [`Group::park`](crate::Group::park) take.
    pub position: u64,
    /// Its place in the group's source.
    pub offset: u64,
    /// Absent if this user may not read the event, as are `revision`, `event_type` and `last_reason`.
    pub stream: Option<String>,
    /// Its place in its stream.
    pub revision: Option<u64>,
    /// Its type.
    pub event_type: Option<String>,
    /// When it was stored.
    pub created: SystemTime,
    /// What it waits for.
    pub state: UnfinishedState,
    /// While it is in flight: the name of the consumer that holds it, which can be empty.
    pub consumer: Option<String>,
    /// While it is in flight: when that consumer got it.
    pub since: Option<SystemTime>,
    /// When its ack timeout or its backoff ends.
    pub due: Option<SystemTime>,
    /// How many of its deliveries ended in a retry, a timeout or a lost consumer.
    pub retry_count: u32,
    /// Why the last of those failed. The server forgets it when the group restarts or moves to another node.
    pub last_reason: Option<String>,
    /// It was parked, and is being replayed.
    pub replayed: bool,
}

impl UnfinishedEvent {
    pub(super) fn from_wire(event: pb::UnfinishedEvent) -> Result<Self> {
        let state = match event.state() {
            pb::UnfinishedState::InFlight => UnfinishedState::InFlight,
            pb::UnfinishedState::BackingOff => UnfinishedState::BackingOff,
            pb::UnfinishedState::Held => UnfinishedState::Held,
            pb::UnfinishedState::Waiting | pb::UnfinishedState::Unspecified => UnfinishedState::Waiting,
        };
        let is_named = !event.stream.is_empty();
        Ok(Self {
            position: event.position,
            offset: event.offset,
            stream: is_named.then_some(event.stream),
            revision: is_named.then_some(event.revision),
            event_type: is_named.then_some(event.r#type),
            created: time(event.created)?,
            state,
            consumer: event.consumer,
            since: optional_time(event.since)?,
            due: optional_time(event.due)?,
            retry_count: event.retry_count,
            last_reason: event.last_reason,
            replayed: event.replayed,
        })
    }
}
