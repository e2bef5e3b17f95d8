//! The rules of copying another log into an empty one, with its positions, revisions, ordinals and times.

mod comparison;
mod hashes;
mod notes;
mod transaction;

use bytes::Bytes;

pub use self::comparison::{Comparison, Difference, check_rules};
pub use self::hashes::{Hash, StreamHash, StreamHasher, event_hash};
pub use self::notes::{Effect, Mentions, Notes, Topic};
pub use self::transaction::Transaction;
use crate::{
    ContentType, EVENT_BYTES_MAX, Event, EventId, EventType, GivenEvent, Position, Revision, Source,
    StateChange, StreamName, Timestamp,
};

/// The importer's state has this key from an import's first commit until its end, and the log takes no other
/// writes meanwhile. The stores' SQL repeats both keys.
pub const UNFINISHED_KEY: Bytes = Bytes::from_static(b"unfinished");
/// Replaces [`UNFINISHED_KEY`]. The value of both says where the source is.
pub const FINISHED_KEY: Bytes = Bytes::from_static(b"finished");

const SKIPPED: Topic = Topic::left_behind("events of streams that --skip names");
const BAD_NAME: Topic = Topic::stops(
    "events whose stream name or type is empty, has a NUL character or is over 2,000 bytes long; \
     leave their streams behind with --skip",
);
const RESERVED_NAME: Topic =
    Topic::stops("events of streams whose names Leat reserves for itself; leave them behind with --skip");
const TOO_LARGE: Topic = Topic::stops("events of over 16 MiB; leave their streams behind with --skip");

/// The user's decisions on what Leat cannot take over as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choices {
    /// Streams whose names start with one of these are left behind, with their metadata.
    pub skipped_prefixes: Vec<String>,
    /// The revisions of `$ce-` and `$et-` streams are counted anew.
    pub renumbers_links: bool,
    /// The user vouches that the source holds no explicit transaction.
    pub has_no_transactions: bool,
}

/// An event of another system, whose names are not checked yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignEvent {
    pub position: Position,
    pub stream: String,
    pub revision: Revision,
    pub created: Timestamp,
    pub id: EventId,
    pub event_type: String,
    pub content_type: ContentType,
    pub data: Bytes,
    pub metadata: Bytes,
}

impl Choices {
    /// Whether the stream is left behind, which is then noted.
    pub fn skips(&self, stream: &str, notes: &mut Notes) -> bool {
        let subject = stream.strip_prefix("$$").unwrap_or(stream);
        let is_skipped = self.skipped_prefixes.iter().any(|prefix| subject.starts_with(prefix));
        if is_skipped {
            notes.add(SKIPPED, stream);
        }
        is_skipped
    }
}

impl ForeignEvent {
    /// The event as Leat would hold it, or `None` with a note that stops the import.
    pub fn admit(self, notes: &mut Notes) -> Option<Event> {
        let Self { position, stream: name, revision, created, id, event_type, content_type, data, metadata } =
            self;
        let (Ok(stream), Ok(event_type)) = (StreamName::new(&name), EventType::new(&event_type)) else {
            notes.add(BAD_NAME, &name);
            return None;
        };
        if is_reserved(&stream) {
            notes.add(RESERVED_NAME, &name);
            return None;
        }
        if data.len() + metadata.len() > EVENT_BYTES_MAX {
            notes.add(TOO_LARGE, &name);
            return None;
        }
        let (ordinals, origin) = (None, None);
        Some(Event {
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
        })
    }
}

/// A view of the log can have metadata, for its ACL, but no events.
fn is_reserved(stream: &StreamName) -> bool {
    let subject = stream.subject();
    let is_view = || !matches!(Source::named(stream.as_str()), Ok(Source::Stream(_)));
    subject.holds_envelopes()
        || subject.holds_users()
        || subject.is_metadata()
        || (stream.is_system() && !stream.is_metadata() && is_view())
}

/// A stretch of the source's log, as the target is to hold it.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub events: Vec<GivenEvent>,
    /// The page covers the source up to here. That can be beyond its last event, since some are left behind.
    pub through: Position,
    pub state: Vec<StateChange>,
    pub marks: Vec<Mark>,
    pub notes: Notes,
    /// Why the source cannot give the next event yet.
    pub waits_for: Option<String>,
}

/// What the source remembers besides its events. A number is the highest that the source has given out, so that the
/// target continues above it even if that event is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    Stream(String, u64),
    Category(String, u64),
    Type(String, u64),
    Originator(u32, u64),
    /// The stream's rules came into force through an upgrade, so no scavenge may act on them yet.
    UnconfirmedRules(String),
    /// Comes before the source's state, and removes what an earlier run has copied of it. The importer's own stays.
    NoState,
    State {
        role: String,
        key: Bytes,
        value: Bytes,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops(stream: &str, event_type: &str) -> bool {
        let Event { position, revision, created, id, content_type, data, metadata, .. } =
            Event::sample("s", 0, 1);
        let (stream, event_type) = (stream.to_owned(), event_type.to_owned());
        let event = ForeignEvent {
            position,
            stream,
            revision,
            created,
            id,
            event_type,
            content_type,
            data,
            metadata,
        };
        let mut notes = Notes::default();
        let is_refused = event.admit(&mut notes).is_none();
        assert_eq!(is_refused, notes.stops_import());
        is_refused
    }

    #[test]
    fn a_name_that_leat_cannot_hold_stops_the_import() {
        let long = "s".repeat(2_001);
        for stream in ["xmtp.a", "$$xmtp.a", "$leat-users", "$idx-all", "$$$$a", "a\0", "", &long] {
            assert!(stops(stream, "Tested"), "{stream}");
        }
        assert!(stops("order-1", ""));
        for stream in ["order-1", "$$order-1", "$settings", "$$$all", "$$$ce-order", "$mine"] {
            assert!(!stops(stream, "Tested"), "{stream}");
        }
    }

    #[test]
    fn a_skipped_stream_takes_its_metadata_along() {
        let choices = Choices { skipped_prefixes: vec!["xmtp.".into()], ..Choices::default() };
        let mut notes = Notes::default();
        assert_eq!(
            ["xmtp.a", "$$xmtp.a", "xmtp"].map(|name| choices.skips(name, &mut notes)),
            [true, true, false]
        );
        assert_eq!(notes.iter().map(|(_, mentions)| mentions.count).sum::<u64>(), 2);
    }
}
