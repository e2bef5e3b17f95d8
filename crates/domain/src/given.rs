//! Appends of events that already have their positions, revisions, ordinals and times.

use serde::{Deserialize, Serialize};

use crate::{
    Append, Event, InvalidWrite, NewEvent, Ordinal, Ordinals, Position, Revision, StreamName, Timestamp,
    Write,
};

/// What the ledger would otherwise choose for the events of an append.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Given {
    /// One for each event, in log order.
    pub numbers: Vec<GivenNumbers>,
    /// The head after the append.
    pub through: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GivenNumbers {
    pub position: Position,
    pub revision: Revision,
    pub created: Timestamp,
    pub ordinals: Option<GivenOrdinals>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GivenOrdinal {
    Exactly(Ordinal),
    /// The next free one, unless that is lower.
    AtLeast(Ordinal),
}

impl GivenOrdinal {
    pub const NEXT: Self = Self::AtLeast(Ordinal::ZERO);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GivenOrdinals {
    pub in_category: GivenOrdinal,
    pub in_type: GivenOrdinal,
}

/// An event whose ordinals may be known only in part. Those in `event` do not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GivenEvent {
    pub event: Event,
    pub ordinals: Option<GivenOrdinals>,
}

impl From<Event> for GivenEvent {
    fn from(event: Event) -> Self {
        let ordinals = event.ordinals.map(|Ordinals { in_category, in_type }| GivenOrdinals {
            in_category: GivenOrdinal::Exactly(in_category),
            in_type: GivenOrdinal::Exactly(in_type),
        });
        Self { event, ordinals }
    }
}

/// Why an append with given numbers does not fit the log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Misfit {
    #[error("position {position} is not above {last}, which comes before it")]
    Position { position: Position, last: Position },
    #[error("the append ends at position {through}, and must end from {least} to below 2^53")]
    End { through: Position, least: Position },
    #[error("revision {revision} of stream '{stream}' is not from {next} to {}", Revision::MAX)]
    Revision { stream: StreamName, revision: Revision, next: Revision },
    #[error("stream '{0}' is deleted for good")]
    Tombstoned(StreamName),
    #[error("the event at position {0} has the revision of a tombstone, and is no tombstone")]
    NoTombstone(Position),
    #[error("the event at position {position} has the ordinal {ordinal}, where the next free one is {next}")]
    Ordinal { position: Position, ordinal: Ordinal, next: Ordinal },
    #[error("the event at position {0} has ordinals, but is in no category or type")]
    NeedlessOrdinals(Position),
}

impl Write {
    /// Appends the events as they are, and moves the head to `through`, which may lie beyond the last of them.
    ///
    /// Each kind of number must ascend, and may have gaps. An event without ordinals gets the next ones, unless
    /// it is a system event. The ledger checks no expected state, recognises no retry, and adds no event of its own.
    pub fn append_given(events: Vec<Event>, through: Position) -> Result<Self, InvalidWrite> {
        Self::append_imported(events.into_iter().map(GivenEvent::from).collect(), through)
    }

    /// As [`Self::append_given`].
    pub fn append_imported(events: Vec<GivenEvent>, through: Position) -> Result<Self, InvalidWrite> {
        let mut numbers = Vec::with_capacity(events.len());
        let mut new_events = Vec::with_capacity(events.len());
        for GivenEvent { event, ordinals } in events {
            let Event { position, revision, created, .. } = event;
            numbers.push(GivenNumbers { position, revision, created, ordinals });
            let Event { stream, id, event_type, content_type, data, metadata, origin, .. } = event;
            new_events.push((stream, NewEvent { id, event_type, content_type, data, metadata, origin }));
        }
        let mut append = Append::across(Vec::new(), new_events)?;
        append.given = Some(Given { numbers, through });
        Ok(Self::Append(append))
    }
}

impl Given {
    /// The append's events in log order, each with its stream and its numbers.
    pub fn events<'a>(
        &'a self,
        append: &'a Append,
    ) -> impl Iterator<Item = (&'a StreamName, &'a NewEvent, GivenNumbers)> {
        append
            .events()
            .zip(&self.numbers)
            .map(|((part, event), &numbers)| (&append.parts[part].stream, event, numbers))
    }
}
