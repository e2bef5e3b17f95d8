//! Events as they are proposed, stored and delivered.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{EventType, Offset, Ordinal, Position, Revision, StreamName, Timestamp};

/// Roughly what an event costs in memory besides its payload and names.
pub const EVENT_OVERHEAD_BYTES: usize = 256;

/// Chosen by the client that appends the event. Ids are used to recognise retries; they need not be unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventId(pub Uuid);

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ContentType {
    Json,
    Binary,
}

impl ContentType {
    /// Every spelling of JSON counts, such as `Application/JSON; charset=utf-8` or `application/ld+json`.
    pub fn from_media_type(media_type: &str) -> Self {
        let name = media_type.split(';').next().unwrap_or_default().trim();
        let has_json_suffix =
            name.rsplit_once('+').is_some_and(|(_, suffix)| suffix.eq_ignore_ascii_case("json"));
        if name.eq_ignore_ascii_case(Self::Json.media_type()) || has_json_suffix {
            Self::Json
        } else {
            Self::Binary
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Binary => "application/octet-stream",
        }
    }
}

/// Where an envelope came from. An originator's sequences ascend with log positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub originator: u32,
    /// At most `i64::MAX`.
    pub sequence: u64,
    /// The time from which a scavenge may remove the envelope.
    pub expires: Option<Timestamp>,
}

/// An event as a client supplies it, before it has a place in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewEvent {
    pub id: EventId,
    pub event_type: EventType,
    pub content_type: ContentType,
    pub data: Bytes,
    pub metadata: Bytes,
    pub origin: Option<Origin>,
}

impl NewEvent {
    /// The size that limits apply to, reckoned as KurrentDB does.
    pub fn size(&self) -> usize {
        self.data.len() + self.metadata.len() + 2 * self.event_type.as_str().len()
    }

    /// Whether it gets ordinals, and so is in a category, a type and the indexes.
    pub(crate) fn is_indexed_in(&self, stream: &StreamName) -> bool {
        !stream.is_system() && !self.event_type.is_system()
    }

    /// The event as it is stored at this place.
    pub fn stored(
        self,
        position: Position,
        stream: StreamName,
        revision: Revision,
        created: Timestamp,
        ordinals: Option<Ordinals>,
    ) -> Event {
        let Self { id, event_type, content_type, data, metadata, origin } = self;
        Event {
            position,
            stream,
            revision,
            created,
            ordinals,
            id,
            event_type,
            content_type,
            data,
            metadata,
            origin,
        }
    }

    pub fn link(id: EventId, target: &EventRef, metadata: Bytes) -> Self {
        Self {
            id,
            event_type: EventType::link(),
            content_type: ContentType::Binary,
            data: target.to_string().into(),
            metadata,
            origin: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ordinals {
    pub in_category: Ordinal,
    pub in_type: Ordinal,
}

/// One row of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub position: Position,
    pub stream: StreamName,
    pub revision: Revision,
    /// By the database's clock. It goes back along the log where that clock was set back.
    pub created: Timestamp,
    /// Present for exactly those events that indexes cover: neither stream nor type starts with `$`.
    pub ordinals: Option<Ordinals>,
    pub id: EventId,
    pub event_type: EventType,
    pub content_type: ContentType,
    pub data: Bytes,
    pub metadata: Bytes,
    pub origin: Option<Origin>,
}

impl Event {
    /// What holding this event costs, for queues that are bounded in bytes.
    pub fn weight(&self) -> usize {
        let names = self.stream.as_str().len() + self.event_type.as_str().len();
        EVENT_OVERHEAD_BYTES + names + self.payload_bytes()
    }

    pub fn payload_bytes(&self) -> usize {
        self.data.len() + self.metadata.len()
    }

    pub fn reference(&self) -> EventRef {
        EventRef { stream: self.stream.clone(), revision: self.revision }
    }

    pub fn is_link(&self) -> bool {
        self.event_type.as_str() == EventType::LINK
    }

    pub fn is_tombstone(&self) -> bool {
        self.revision == Revision::MAX
    }

    /// What this event links to, if it is a well-formed link.
    pub fn link_target(&self) -> Option<EventRef> {
        self.is_link().then(|| EventRef::from_link(&self.data))?
    }
}

/// Names an event by its stream and revision, as a link does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EventRef {
    pub stream: StreamName,
    pub revision: Revision,
}

impl EventRef {
    /// From a link's data, which is `REVISION@STREAM`.
    pub fn from_link(data: &[u8]) -> Option<Self> {
        let (revision, stream) = str::from_utf8(crate::json::without_bom(data)).ok()?.split_once('@')?;
        let revision = Revision::try_from(revision.parse::<i64>().ok()?).ok()?;
        Some(Self { stream: StreamName::new(stream).ok()?, revision })
    }
}

impl fmt::Display for EventRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.revision, self.stream)
    }
}

/// An event as a source delivers it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub offset: Offset,
    /// The event at `offset`: for a resolved link, the link itself. Its id is the one that consumers ack.
    pub event: Arc<Event>,
    pub resolution: Resolution,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resolution {
    /// The event is not a link, or the reader did not ask for links to be resolved.
    Plain,
    Target(Arc<Event>),
    /// The link is malformed, or its target is hidden or gone.
    Dangling,
}

impl Entry {
    /// The link's target if it was resolved, and otherwise the event itself.
    pub fn resolved(&self) -> &Arc<Event> {
        match &self.resolution {
            Resolution::Target(target) => target,
            Resolution::Plain | Resolution::Dangling => &self.event,
        }
    }

    pub fn resolved_mut(&mut self) -> &mut Arc<Event> {
        match &mut self.resolution {
            Resolution::Target(target) => target,
            Resolution::Plain | Resolution::Dangling => &mut self.event,
        }
    }

    /// Empties the data and metadata of the resolved event, and returns that event as it was. A link is left whole: its
    /// payload says what it stands for, and the links of `$ce-` and `$et-` streams cannot be read back by name.
    pub fn take_payload(&mut self) -> Option<Arc<Event>> {
        let event = self.resolved_mut();
        if event.is_link() {
            return None;
        }
        let outline = Event { data: Bytes::new(), metadata: Bytes::new(), ..Event::clone(event) };
        Some(std::mem::replace(event, Arc::new(outline)))
    }

    pub fn weight(&self) -> usize {
        match &self.resolution {
            Resolution::Target(target) => self.event.weight() + target.weight(),
            Resolution::Plain | Resolution::Dangling => self.event.weight(),
        }
    }
}

#[cfg(test)]
impl NewEvent {
    pub(crate) fn sample(id: u128) -> Self {
        let Event { event_type, content_type, data, metadata, origin, .. } = Event::sample("s", 0, 1);
        Self { id: EventId(Uuid::from_u128(id)), event_type, content_type, data, metadata, origin }
    }
}

#[cfg(test)]
impl Event {
    /// An event of type `Tested` with an empty JSON object, whose id is its position.
    pub(crate) fn sample(stream: &str, revision: u64, position: u64) -> Self {
        Self {
            position: Position(position),
            stream: StreamName::new(stream).unwrap(),
            revision: Revision(revision),
            created: Timestamp(0),
            ordinals: Some(Ordinals { in_category: Ordinal(revision), in_type: Ordinal(revision) }),
            id: EventId(Uuid::from_u128(position.into())),
            event_type: EventType::new("Tested").unwrap(),
            content_type: ContentType::Json,
            data: Bytes::from_static(b"{}"),
            metadata: Bytes::new(),
            origin: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target_of(data: &'static str) -> Option<String> {
        let link = Event { event_type: EventType::link(), data: data.into(), ..Event::sample("links", 0, 1) };
        link.link_target().map(|target| format!("{} {}", target.stream, target.revision))
    }

    #[test]
    fn a_link_splits_at_its_first_at_sign() {
        assert_eq!(target_of("3@user-a@example").as_deref(), Some("user-a@example 3"));
    }

    #[test]
    fn a_malformed_link_has_no_target() {
        for data in ["", "3", "@s", "3@", "-1@s", "x@s", "99999999999999999999@s"] {
            assert_eq!(target_of(data), None, "{data}");
        }
    }
}
