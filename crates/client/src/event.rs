//! Events as the server delivers them.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use uuid::Uuid;

use crate::error::required;
use crate::{Error, NewEvent, Result, pb};

/// How an event's data is to be understood. Leat does not check it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ContentType {
    /// `application/json`.
    Json,
    /// `application/octet-stream`.
    Binary,
}

/// One event of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Its place in the log. Positions ascend from 1, and can have holes.
    pub position: u64,
    /// The name of its stream.
    pub stream: String,
    /// Its place in its stream, from 0.
    pub revision: u64,
    /// Chosen by its writer.
    pub id: Uuid,
    /// Chosen by its writer.
    pub event_type: String,
    /// The format of `data`.
    pub content_type: ContentType,
    /// The payload. It shares memory with the rest of its page, so copy it if you keep a few events for a long time.
    pub data: Bytes,
    /// Bytes stored beside the data. They may be empty.
    pub metadata: Bytes,
    /// When it was stored, by the database's clock. That clock can be set back, so order events by position.
    pub created: SystemTime,
}

/// An event as a source delivers it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its place in the source: a revision in a stream, a position in `$all` or an index. To go on after
    /// this entry, start at `offset + 1`.
    pub offset: u64,
    /// For a resolved link, its target. A link whose target is gone comes as itself.
    pub event: Event,
    /// The link, if `event` was reached through one.
    pub link: Option<Box<Event>>,
}

impl Event {
    /// For the tests of a handler: the event as a server would store it first in its stream and in the log. Its fields
    /// can be changed.
    pub fn new(event: NewEvent) -> Self {
        let pb::NewEvent { stream, r#type, id, content_type, data, metadata } = event.into_wire();
        let created = Some(SystemTime::now().into());
        let event =
            pb::Event { position: 1, revision: 0, stream, r#type, id, content_type, data, metadata, created };
        Self::from_wire(event).expect("its id and its time are valid")
    }

    fn from_wire(event: pb::Event) -> Result<Self> {
        let is_json = event.content_type() == pb::ContentType::Json;
        Ok(Self {
            position: event.position,
            stream: event.stream,
            revision: event.revision,
            id: Uuid::from_slice(&event.id).map_err(Error::malformed)?,
            event_type: event.r#type,
            content_type: if is_json { ContentType::Json } else { ContentType::Binary },
            data: event.data,
            metadata: event.metadata,
            created: time(event.created)?,
        })
    }
}

/// For the tests of a handler: the event as `$all` delivers it.
impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        Self { offset: event.position, event, link: None }
    }
}

impl Entry {
    pub(crate) fn from_wire(entry: pb::Entry) -> Result<Self> {
        Ok(Self {
            offset: entry.offset,
            event: Event::from_wire(required(entry.event, "event")?)?,
            link: entry.link.map(|link| Event::from_wire(*link).map(Box::new)).transpose()?,
        })
    }
}

pub(crate) fn time(time: Option<prost_types::Timestamp>) -> Result<SystemTime> {
    required(time, "time")?.try_into().map_err(Error::malformed)
}

pub(crate) fn optional_time(time: Option<prost_types::Timestamp>) -> Result<Option<SystemTime>> {
    time.map(SystemTime::try_from).transpose().map_err(Error::malformed)
}

pub(crate) fn duration(duration: Option<prost_types::Duration>) -> Duration {
    duration.and_then(leat_wire::duration).unwrap_or_default()
}

/// A duration that is too long for protobuf becomes the maximum, which the server then refuses or caps.
pub(crate) fn wire_duration(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}
