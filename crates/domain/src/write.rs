//! Requests to change the log, what makes one invalid, and how one can end.

use std::borrow::Cow;
use std::fmt;

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};

use crate::access::{AccessError, Author};
use crate::{
    EVENT_OVERHEAD_BYTES, EventId, EventType, Given, IndexName, MetadataError, Misfit, NewEvent, Position,
    Retention, Revision, Source, StateChange, StreamName,
};

pub const EVENT_BYTES_MAX: usize = 16 << 20;
pub const APPEND_BYTES_MAX: usize = 256 << 20;
/// Also the most streams that one append can name.
pub const APPEND_EVENTS_MAX: usize = 100_000;
/// The writer parses metadata, and holds it for each stream of a batch that it re-creates.
pub const STREAM_METADATA_BYTES_MAX: usize = 256 << 10;

/// The state that a stream must be in for a write to go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expected {
    Any,
    /// Never written, or soft-deleted.
    NoStream,
    /// It has events or metadata, and is not deleted.
    Exists,
    Revision(Revision),
    SoftDeleted,
    Tombstoned,
}

impl Expected {
    /// Whether it says nothing of the revision at which an append's events will be.
    pub(crate) fn names_no_revision(self) -> bool {
        matches!(self, Self::Any | Self::Exists)
    }
}

/// The state that a stream was found in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actual {
    NoStream,
    Revision(Revision),
    SoftDeleted { last: Option<Revision> },
    Tombstoned,
}

/// Streams that one of Leat's own services writes, and nobody else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReservedStreams {
    Envelopes,
    Users,
    /// Those of the system projections that store links.
    SystemLinks,
}

impl ReservedStreams {
    fn contains(self, stream: &StreamName) -> bool {
        match self {
            Self::Envelopes => stream.holds_envelopes(),
            Self::Users => stream.holds_users(),
            Self::SystemLinks => stream.subject().holds_system_links(),
        }
    }
}

/// Applied whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    Append(Append),
    /// Hides the stream's events. A later append re-creates it, and its revisions carry on.
    Delete {
        stream: StreamName,
        expected: Expected,
    },
    /// Ends the stream for good.
    Tombstone {
        stream: StreamName,
        expected: Expected,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Append {
    /// One for each stream named.
    pub(crate) parts: Vec<Part>,
    /// For each event, in log order, the index of its part.
    order: Vec<usize>,
    /// Set if the ledger must check what the append changes in metadata.
    pub(crate) author: Option<Box<Author>>,
    pub(crate) given: Option<Given>,
    pub(crate) state: Vec<StateChange>,
    /// See [`Write::move_staged`].
    pub(crate) staged: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub stream: StreamName,
    pub expected: Expected,
    pub events: Vec<NewEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum InvalidWrite {
    #[error("event {id} is {bytes} bytes, and the limit is {limit}")]
    EventTooLarge { id: EventId, bytes: usize, limit: usize },
    #[error("the append is over the limit of {APPEND_BYTES_MAX} bytes; split it")]
    AppendTooLarge { bytes: usize },
    #[error("the append is over the limit of {APPEND_EVENTS_MAX} events or streams; split it")]
    TooManyEvents,
    #[error("an event id is the nil UUID; give each event an id of its own")]
    NilId,
    #[error("the append has no events")]
    NoEvents,
    #[error("stream '{0}' is named twice in one append")]
    RepeatedStream(StreamName),
    #[error("stream '{stream}' cannot be changed: {reason}")]
    Reserved { stream: StreamName, reason: Cow<'static, str> },
    #[error(transparent)]
    Metadata(#[from] MetadataError),
    #[error("only a role may give events their numbers or change state, and only its own state")]
    NeedsRole,
    #[error("a key or a value of the role's state is too large")]
    StateTooLarge,
}

/// Checks events one by one, so that a transport can refuse an append before it has all of it.
#[derive(Debug, Default)]
pub struct AppendBudget {
    events: usize,
    bytes: usize,
}

impl AppendBudget {
    pub fn spend(&mut self, stream: &StreamName, event: &NewEvent) -> Result<(), InvalidWrite> {
        let bytes = event.size();
        let limit = if stream.is_metadata() { STREAM_METADATA_BYTES_MAX } else { EVENT_BYTES_MAX };
        self.events += 1;
        self.bytes += bytes;
        if event.id.0.is_nil() {
            Err(InvalidWrite::NilId)
        } else if bytes > limit {
            Err(InvalidWrite::EventTooLarge { id: event.id, bytes, limit })
        } else if self.bytes > APPEND_BYTES_MAX {
            Err(InvalidWrite::AppendTooLarge { bytes: self.bytes })
        } else if self.events > APPEND_EVENTS_MAX {
            Err(InvalidWrite::TooManyEvents)
        } else {
            Ok(())
        }
    }
}

impl Write {
    /// With no events, this only checks the stream, and re-creates it if it is soft-deleted.
    pub fn append(stream: StreamName, expected: Expected, events: Vec<NewEvent>) -> Self {
        let order = vec![0; events.len()];
        Self::Append(Append { order, parts: vec![Part { stream, expected, events }], ..Append::default() })
    }

    /// Appends to several streams, in the order given. A check may name a stream that gets no event,
    /// and a stream without a check expects `Any`.
    pub fn append_across(
        checks: Vec<(StreamName, Expected)>,
        events: Vec<(StreamName, NewEvent)>,
    ) -> Result<Self, InvalidWrite> {
        if events.is_empty() {
            return Err(InvalidWrite::NoEvents);
        }
        Append::across(checks, events).map(Self::Append)
    }

    pub fn sets_metadata(&self) -> bool {
        self.parts().iter().any(Part::sets_metadata)
    }

    /// Has the ledger refuse the write if it changes metadata in a way that `author` may not.
    pub fn set_author(&mut self, author: Author) {
        if let Self::Append(append) = self {
            append.author = Some(Box::new(author));
        }
    }

    /// Every stream that this changes or checks.
    pub fn streams(&self) -> impl Iterator<Item = &StreamName> {
        let only = match self {
            Self::Append(_) => None,
            Self::Delete { stream, .. } | Self::Tombstone { stream, .. } => Some(stream),
        };
        self.parts().iter().map(|part| &part.stream).chain(only)
    }

    pub(crate) fn parts(&self) -> &[Part] {
        match self {
            Self::Append(append) => &append.parts,
            Self::Delete { .. } | Self::Tombstone { .. } => &[],
        }
    }

    pub fn event_count(&self) -> usize {
        self.parts().iter().map(|part| part.events.len()).sum()
    }

    /// What holding this write costs, for queues that are bounded in bytes.
    pub fn weight(&self) -> usize {
        let names: usize = self.streams().map(|stream| EVENT_OVERHEAD_BYTES + stream.as_str().len()).sum();
        let events = self.parts().iter().flat_map(|part| &part.events);
        let state: usize = self.state().iter().map(StateChange::weight).sum();
        names + state + events.map(|event| EVENT_OVERHEAD_BYTES + event.size()).sum::<usize>()
    }

    /// Makes every check that needs no knowledge of the log. With a `grant`, the write may name only
    /// those reserved streams.
    pub fn validate(&self, grant: Option<ReservedStreams>) -> Result<(), InvalidWrite> {
        if self.parts().len() > APPEND_EVENTS_MAX {
            return Err(InvalidWrite::TooManyEvents);
        }
        let events = self.parts().iter().map(|part| part.events.as_slice()).chain([&[][..]]);
        for (stream, events) in self.streams().zip(events) {
            if let Some(reason) = self.reservation(stream, events, grant) {
                return Err(InvalidWrite::Reserved { stream: stream.clone(), reason: reason.into() });
            }
        }
        let mut budget = AppendBudget::default();
        for part in self.parts() {
            for event in &part.events {
                budget.spend(&part.stream, event)?;
                if part.stream.is_metadata() {
                    Retention::check_metadata(event.content_type, &event.data)?;
                }
            }
        }
        Ok(())
    }

    fn reservation(
        &self,
        stream: &StreamName,
        events: &[NewEvent],
        grant: Option<ReservedStreams>,
    ) -> Option<&'static str> {
        let subject = stream.subject();
        if let Some(grant) = grant {
            (!grant.contains(stream)).then_some("it is not among the streams that this service may write")
        } else if subject.holds_envelopes() {
            Some("only the XMTP API writes streams named xmtp.…")
        } else if stream.is_metadata() && !matches!(self, Self::Append(_)) {
            Some("a metadata stream is deleted with its stream")
        } else if stream.holds_parked_events() && matches!(self, Self::Tombstone { .. }) {
            Some("no group of that name could ever park an event again; use a soft delete to clear it")
        } else if stream.as_str() == crate::ERASURES_STREAM && matches!(self, Self::Tombstone { .. }) {
            Some("no stream could ever be erased again; use a soft delete to clear it")
        } else if stream.as_str() == crate::REFUSED_STREAM && matches!(self, Self::Tombstone { .. }) {
            Some(
                "it must stay able to take the events that SQL appends too late; use a soft delete to clear it",
            )
        } else if events.iter().any(|event| event.event_type.as_str() == EventType::TOMBSTONE) {
            Some(
                "readers take an event of type $streamDeleted for a tombstone; to write one, tombstone the stream",
            )
        } else if subject.is_metadata() {
            Some("a metadata stream has no metadata of its own")
        } else if subject.holds_users() {
            Some("users are changed with `leat user` or the Users service")
        } else if matches!(self, Self::Append(_)) && POLICY_STREAMS.contains(&stream.as_str()) {
            Some("Leat has no stream policies, so this would protect nothing; use ACLs and $settings")
        } else if stream.holds_system_links() {
            Some("only a system projection writes it")
        } else if subject.is_system() {
            const VIEW: &str = "its name is reserved for a read-only view of the log";
            match Source::named(subject.as_str()) {
                Ok(Source::Stream(_)) => None,
                Ok(Source::Index(IndexName::User(user))) if user.constraints.is_some() => Some(VIEW),
                Ok(_) if stream.is_metadata() => events
                    .iter()
                    .any(sets_retention)
                    .then_some("a read-only view of the log can have an ACL, but no retention"),
                _ => Some(VIEW),
            }
        } else {
            None
        }
    }
}

/// Where KurrentDB keeps access rules that Leat does not apply.
const POLICY_STREAMS: [&str; 2] = ["$policies", "$authorization-policy-settings"];

fn sets_retention(metadata: &NewEvent) -> bool {
    Retention::from_metadata(metadata.content_type, &metadata.data) != Retention::default()
}

impl Part {
    pub fn sets_metadata(&self) -> bool {
        self.stream.is_metadata() && !self.events.is_empty()
    }
}

impl Append {
    pub(crate) fn across(
        checks: Vec<(StreamName, Expected)>,
        events: Vec<(StreamName, NewEvent)>,
    ) -> Result<Self, InvalidWrite> {
        let mut parts = Vec::new();
        let mut part_of = HashMap::with_capacity(events.len());
        for (stream, expected) in checks {
            if part_of.insert(stream.clone(), parts.len()).is_some() {
                return Err(InvalidWrite::RepeatedStream(stream));
            }
            parts.push(Part { stream, expected, events: Vec::new() });
        }
        let mut order = Vec::with_capacity(events.len());
        for (stream, event) in events {
            let part = *part_of.entry(stream).or_insert_with_key(|stream| {
                parts.push(Part { stream: stream.clone(), expected: Expected::Any, events: Vec::new() });
                parts.len() - 1
            });
            parts[part].events.push(event);
            order.push(part);
        }
        Ok(Self { parts, order, ..Self::default() })
    }

    /// The events in log order, each with the index of its part.
    pub(crate) fn events(&self) -> impl Iterator<Item = (usize, &NewEvent)> {
        let mut taken = vec![0; self.parts.len()];
        self.order.iter().map(move |&part| {
            taken[part] += 1;
            (part, &self.parts[part].events[taken[part] - 1])
        })
    }

    pub(crate) fn first_event(&self) -> Option<(&StreamName, &NewEvent)> {
        let part = &self.parts[*self.order.first()?];
        Some((&part.stream, part.events.first()?))
    }

    /// Whether the append writes to this part's stream, as opposed to only checking it.
    pub(crate) fn writes(&self, part: &Part) -> bool {
        !part.events.is_empty() || self.order.is_empty()
    }
}

/// A write that is in the log, whether it went in now or on an earlier try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    /// The position of the write's last event, or the head if it has no events.
    pub position: Position,
    /// For each stream appended to, the revision of the append's last event there. Checked streams come
    /// first, in the order of their checks.
    pub revisions: Vec<(StreamName, Option<Revision>)>,
}

/// Why a valid write was not applied. Nothing was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    /// Never empty, and in the order of the checks.
    #[error("{}; this write changed nothing", .0[0])]
    Conflict(Vec<Conflict>),
    #[error(
        "sequence {sequence} of originator {originator} is not above its last, {last}; this write changed nothing"
    )]
    StaleSequence { originator: u32, sequence: u64, last: u64 },
    /// The write's author may not make this change to the stream's current metadata.
    #[error(transparent)]
    Denied(AccessError),
    #[error("{0}; this write changed nothing")]
    Misfit(#[from] Misfit),
}

impl Refusal {
    /// Whether it shows that no earlier try of the write is in the log.
    pub fn rules_out_earlier_tries(&self) -> bool {
        matches!(self, Self::Conflict(conflicts) if conflicts.iter().all(|conflict| conflict.rules_out_earlier_tries))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    /// The index of the check that failed. Streams without a check are numbered after the last check.
    pub check: usize,
    pub stream: StreamName,
    pub expected: Expected,
    pub actual: Actual,
    /// No earlier try of this write is in the log. It is false where deletion or retention could be hiding one.
    pub rules_out_earlier_tries: bool,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream '{}' ", self.stream)?;
        match self.actual {
            Actual::NoStream => f.write_str("does not exist")?,
            Actual::Revision(revision) => write!(f, "is at revision {revision}")?,
            Actual::SoftDeleted { .. } => f.write_str("is soft-deleted")?,
            Actual::Tombstoned => return f.write_str("is deleted for good"),
        }
        match (self.expected, self.actual) {
            (Expected::Any | Expected::Exists, Actual::Revision(_)) => {
                f.write_str(", and the write repeats only part of an earlier one")
            }
            (Expected::Any, _) => Ok(()),
            (Expected::Exists, _) => f.write_str(", but was expected to exist"),
            (Expected::NoStream, _) => f.write_str(", but was expected not to exist"),
            (Expected::Revision(revision), _) => write!(f, ", but was expected at revision {revision}"),
            (Expected::SoftDeleted, _) => f.write_str(", but was expected to be soft-deleted"),
            (Expected::Tombstoned, _) => f.write_str(", but was expected to be tombstoned"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(name: &str) -> StreamName {
        StreamName::new(name).unwrap()
    }

    fn validate(name: &str, events: Vec<NewEvent>) -> Result<(), InvalidWrite> {
        Write::append(stream(name), Expected::Any, events).validate(None)
    }

    fn of_size(bytes: usize) -> NewEvent {
        NewEvent { data: vec![0; bytes - 2 * "Tested".len()].into(), ..NewEvent::sample(1) }
    }

    #[test]
    fn views_and_envelope_streams_take_no_writes() {
        for name in [
            "$all",
            "$idx-all",
            "$idx-x",
            "$ce-a",
            "$et-a",
            "$et-",
            "$streams",
            "$policies",
            "$authorization-policy-settings",
            "xmtp.a",
            "$$xmtp.a",
            "$$$idx-user-a:x=1",
            "$leat-users",
            "$$$leat-users",
        ] {
            assert!(matches!(validate(name, vec![]), Err(InvalidWrite::Reserved { .. })), "{name}");
        }
        for name in ["$settings", "$$$settings", "xmtp-1", "$persistentsubscription-a::b-parked"] {
            assert_eq!(validate(name, vec![]), Ok(()), "{name}");
        }
    }

    #[test]
    fn a_grant_opens_its_own_streams_and_no_others() {
        let names = ["xmtp.a", "$leat-users", "$$xmtp.a", "$$$leat-users", "$settings", "order-1"];
        for (grant, own) in [(ReservedStreams::Envelopes, "xmtp.a"), (ReservedStreams::Users, "$leat-users")]
        {
            for name in names {
                let write = Write::append(stream(name), Expected::Any, vec![]);
                assert_eq!(write.validate(Some(grant)).is_ok(), name == own, "{grant:?} {name}");
            }
        }
    }

    #[test]
    fn a_view_takes_an_acl_and_no_retention() {
        let metadata = |json: &'static str| vec![NewEvent { data: json.into(), ..NewEvent::sample(1) }];
        for name in ["$$$all", "$$$ce-a", "$$$idx-user-a"] {
            assert_eq!(validate(name, metadata(r#"{"$acl":{"$r":"ann"}}"#)), Ok(()));
            assert!(matches!(validate(name, metadata(r#"{"$tb":1}"#)), Err(InvalidWrite::Reserved { .. })));
        }
    }

    #[test]
    fn a_metadata_stream_is_not_deleted_alone() {
        let delete = Write::Delete { stream: stream("$$a"), expected: Expected::Any };
        assert!(matches!(delete.validate(None), Err(InvalidWrite::Reserved { .. })));
    }

    #[test]
    fn no_append_passes_for_a_tombstone() {
        let lookalike = NewEvent { event_type: EventType::tombstone(), ..NewEvent::sample(2) };
        assert!(matches!(
            validate("a", vec![NewEvent::sample(1), lookalike]),
            Err(InvalidWrite::Reserved { .. })
        ));
    }

    #[test]
    fn limits_hold_to_the_byte() {
        assert_eq!(validate("a", vec![of_size(EVENT_BYTES_MAX); 16]), Ok(()));
        let too_large = validate("a", vec![of_size(EVENT_BYTES_MAX + 1)]);
        assert!(matches!(too_large, Err(InvalidWrite::EventTooLarge { .. })));
        let too_much = validate("a", vec![of_size(EVENT_BYTES_MAX); 17]);
        assert!(matches!(too_much, Err(InvalidWrite::AppendTooLarge { .. })));
        assert_eq!(validate("a", vec![of_size(12); APPEND_EVENTS_MAX + 1]), Err(InvalidWrite::TooManyEvents));
        assert_eq!(validate("a", vec![NewEvent::sample(0)]), Err(InvalidWrite::NilId));
    }
}
