//! The two ends of an import.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use leat_domain::group::{Definition, GroupId, ParkingNote};
use leat_domain::import::{Difference, Hash, Mark, Notes, Page};
use leat_domain::index::{IndexDefinition, IndexState, UserIndexName};
use leat_domain::{EventRef, Head, Jumps, Offset, Position, StreamName};

use super::{GroupRow, StoreError};

/// Why an import has ended before its work was done. What it has copied stays, and the next run goes on from there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    #[error("the source is unavailable: {0}")]
    SourceUnavailable(String),
    #[error("cannot use the target: {0}")]
    Target(#[from] StoreError),
    #[error("something else has written to the target; if that is another import, let only one run")]
    Overtaken,
    /// The text names the cause and the fix.
    #[error("{0}")]
    Refused(String),
    #[error("the source holds something that would change its meaning in Leat")]
    Stopped(Notes),
    #[error(
        "the check of the target failed: {0}. Either the source has changed since that was copied, or --skip or \
         --renumber-links was given to only some runs; import again, into an empty target"
    )]
    Differs(#[from] Difference),
    #[error(
        "the check of the target failed: a read of its stream, category or type would miss the event at position {0}; \
         import again, into an empty target that nothing else changes"
    )]
    Misfiled(Position),
}

impl ImportError {
    /// For an error of a source that is a database.
    pub fn of_source(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(cause) => Self::SourceUnavailable(cause),
            error => Self::Refused(format!("cannot read the source: {error}")),
        }
    }
}

/// A log that is copied. It is only read, and every call ends in bounded time.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait ImportSource: Send {
    /// Tells this source from others. It holds no secret.
    fn location(&self) -> String;

    /// Looks at the source anew, connecting again if need be. Later calls see at least what this one saw.
    async fn refresh(&mut self) -> Result<SourceEnd, ImportError>;

    /// The next page after `after`, up to `through` at most. Both are zero, or come from a page or an end. The page
    /// gets beyond `after` unless it says what it waits for.
    async fn read(&mut self, after: Position, through: Position) -> Result<Page, ImportError>;

    /// Some more of the marks that are in no page, or none once all were given since the last refresh.
    async fn marks(&mut self) -> Result<Vec<Mark>, ImportError> {
        Ok(Vec::new())
    }

    /// Call this after reading the whole log.
    async fn definitions(&mut self) -> Result<Definitions, ImportError> {
        Ok(Definitions::default())
    }

    /// The key that signs XMTP envelopes.
    async fn signing_key(&mut self) -> Result<Option<[u8; 32]>, ImportError> {
        Ok(None)
    }

    /// A measure of the work of copying up to this position, for showing progress.
    fn distance(&self, position: Position) -> u64 {
        position.0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceEnd {
    /// No event can still appear at or below this.
    pub position: Position,
    /// Set if there may be events beyond `position` that cannot be copied yet. It says why.
    pub waits_for: Option<String>,
    /// About the source as a whole.
    pub notes: Notes,
}

/// What a source holds besides its log.
#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub groups: Vec<ImportedGroup>,
    pub indexes: Vec<(UserIndexName, IndexDefinition, IndexState)>,
    pub jumps: Jumps,
    /// The source is a restored log that has yet to jump, so clients may hold positions beyond its end.
    pub is_restored: bool,
    pub notes: Notes,
}

#[derive(Clone, Debug)]
pub enum ImportedGroup {
    /// As Leat stores it.
    Stored(GroupRow),
    Foreign {
        id: GroupId,
        definition: Box<Definition>,
        /// It replaces the start in `definition`, unless that is the end.
        start: Option<ForeignOffset>,
        /// Everything up to here is finished.
        checkpoint: Option<ForeignOffset>,
        /// The parked events whose links are not in the source's log.
        parked: Vec<(EventRef, ParkingNote)>,
    },
}

/// A revision, or a position as KurrentDB has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForeignOffset {
    Revision(Offset),
    Position { commit: Position, prepare: u64 },
}

/// What only an import asks of a store. Each write is atomic, and durable once it returns.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait ImportStore: Send + Sync + 'static {
    /// No counter goes down, so this can be repeated. [`Mark::NoState`] acts before the other marks of the call.
    async fn raise_marks(&self, marks: &[Mark]) -> Result<(), StoreError>;

    /// The first of these events that is stored under the number of another stream, category or type than its own. A
    /// read of the log shows such an event as it should be, and other reads miss it.
    async fn first_misfiled(&self, range: RangeInclusive<Position>) -> Result<Option<Position>, StoreError>;

    /// Adds the groups and the jumps, and marks an unfinished import as finished. False, and no change, unless
    /// `head` is the head and there are no groups. With `is_restored`, the log then counts as relocated.
    async fn finish_import(
        &self,
        head: Head,
        groups: &[GroupRow],
        jumps: &Jumps,
        is_restored: bool,
    ) -> Result<bool, StoreError>;
}

/// The stream and the hash of each event.
pub type EventHashes<'a> = BoxStream<'a, Result<(String, Hash), StoreError>>;

/// Brings the hashes of each stream's events together, in memory that does not grow with their number.
#[async_trait]
pub trait HashSorter: Send {
    async fn clear(&mut self) -> Result<(), StoreError>;

    async fn add(&mut self, events: Vec<(StreamName, Hash)>) -> Result<(), StoreError>;

    /// By the streams' names, as bytes, and then in the order in which they were added.
    fn sorted(&mut self) -> EventHashes<'_>;
}
