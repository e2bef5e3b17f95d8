use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use leat_domain::cluster::{Fence, Role};
use leat_domain::{
    Category, Commit, CounterNames, Counters, Direction, Event, EventRef, EventType, Head, Jumps, Offset,
    Ordinal, Position, ReceiptKey, Retention, Revision, StateChange, StreamName, Timestamp,
};
use uuid::Uuid;

use super::StoreError;

/// The log. Each call sees one snapshot, which holds every commit acknowledged before the call.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait LogStore: Send + Sync + 'static {
    /// The newest commit, and how it relates to `known`, a head seen earlier. This doubles as the
    /// health probe, so it must not queue behind other calls.
    async fn head(&self, known: Option<Head>) -> Result<LogEnd, StoreError>;

    /// Adds a commit without events that ends at `to`, records it as a jump, and takes this database as the log's
    /// own. It does nothing if the newest jump is no longer `last_jump`, or if the head is not below `to`. It
    /// needs no fence, and does not compete with swaps: it follows whatever the head is by then.
    async fn jump(&self, last_jump: Position, to: Position, token: Uuid) -> Result<(), StoreError>;

    async fn jumps(&self) -> Result<Jumps, StoreError>;

    /// For each position up to the head, how many events were ever written at or below it, scavenged ones too.
    async fn count_through(&self, positions: &[Position]) -> Result<Vec<u64>, StoreError>;

    /// The value that commits have left under each of the role's keys.
    async fn role_state(&self, role: &Role, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>, StoreError>;

    /// The role's first keys in this range, in the order of their bytes, each with its value.
    async fn scan_role_state(
        &self,
        role: &Role,
        keys: Range<Bytes>,
        rows_max: u32,
    ) -> Result<Vec<(Bytes, Bytes)>, StoreError>;

    /// Changes the state of the fence's role, durably and whole, without a commit to the log. Each key occurs once.
    async fn save_role_state(&self, fence: &Fence, changes: &[StateChange]) -> Result<(), StoreError>;

    /// Removes up to `rows_max` of the keys that the fence's role has in this range, and says how many.
    async fn remove_role_state(
        &self,
        fence: &Fence,
        keys: Range<Bytes>,
        rows_max: u32,
    ) -> Result<u64, StoreError>;

    /// Stores the commit, durably and whole, if `commit.after` is the head and all the fences stand; else
    /// changes nothing. It stores the events as [`Commit::shift`] numbers them.
    /// Repeating a swap is harmless, and tells whether an earlier try went in.
    async fn swap(&self, commit: &Commit, fences: &[Fence]) -> Result<Swap, StoreError>;

    /// Returns once all that earlier calls have read is as durable as a swap makes it. A change can be readable
    /// before that, if its wait for a standby was cut short. So this must come before any acknowledgement that
    /// rests on finding a change already made.
    async fn await_durable(&self) -> Result<(), StoreError>;

    /// For each key, the highest position among its receipts.
    async fn receipts(&self, keys: &[ReceiptKey]) -> Result<Vec<Option<Position>>, StoreError>;

    /// Removes the receipts at or below this position.
    async fn prune_receipts(&self, fence: &Fence, through: Position) -> Result<(), StoreError>;

    /// Forgets all but the newest `keep` commits, oldest first. Their events stay.
    async fn prune_commits(&self, fence: &Fence, keep: u32) -> Result<(), StoreError>;

    /// Counters never go back, whatever has been scavenged.
    async fn counters(&self, names: &CounterNames) -> Result<Counters, StoreError>;

    /// Rows in the order of the scan. Its cost does not depend on what lies outside the subset.
    async fn scan(&self, scan: &Scan) -> Result<Vec<Row>, StoreError>;

    /// As `scan`, without the rows that retention hides. The last row of the scan counts as visible, which tells how
    /// far it got.
    async fn scan_visible(&self, scan: &Scan, visible: VisibleRows) -> Result<Vec<Row>, StoreError>;

    /// As `scan_visible`, for the rows at `positions`, which are in the order of `direction`.
    async fn fetch_visible(
        &self,
        positions: &[Position],
        direction: Direction,
        visible: VisibleRows,
        payloads: Payloads,
    ) -> Result<Vec<Row>, StoreError>;

    /// For each read, the state of its stream and its first events, from one snapshot and in one round trip. The
    /// payloads of each page come to `bytes_max` at most.
    async fn read_streams(
        &self,
        reads: &[StreamRead],
        bytes_max: u32,
        now: Timestamp,
    ) -> Result<Vec<StreamPage>, StoreError>;

    /// Where an ordinal lies in a category or a type. No other subset has ordinals.
    async fn find_ordinal(&self, subset: &Subset, ordinal: Ordinal) -> Result<FoundOrdinal, StoreError>;

    /// The rows that exist, in the order asked for.
    async fn fetch(&self, events: &[EventRef], payloads: Payloads) -> Result<Vec<Row>, StoreError>;

    /// The position of the first [step back](Commit::steps_back) above `after` that
    /// [crosses](leat_domain::StepBack::crosses) `time`. Steps outlast their events.
    async fn next_step_back(&self, after: Position, time: Timestamp) -> Result<Option<Position>, StoreError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEnd {
    pub head: Head,
    pub lineage: Lineage,
    /// The log is in another database than when it was created or last jumped: it was restored, promoted or moved.
    pub is_relocated: bool,
    /// Where the newest jump ended, or zero.
    pub last_jump: Position,
    /// An import has begun and not finished, so nothing else may write.
    pub is_importing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lineage {
    /// The known commit is in the log, or none was given.
    Continued,
    /// The known commit is older than any that the store remembers.
    Forgotten,
    /// The known commit should be in the log, and is not.
    Rewound,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    /// The commit was stored by an earlier try or, if it assumes no counter, by this call.
    Committed,
    /// This call stored a commit that assumes counters. They had these values before it.
    CommittedOn(Counters),
    /// The commit is not in the log and never will be.
    Conflict,
    /// A stream is not as the commit assumes, or a receipt that it assumes to be new has a key that is stored.
    /// Nothing was changed.
    WrongAssumption,
    /// The commits around that place are pruned, so an earlier try may or may not have gone in.
    Forgotten,
    /// The fence at this index no longer stands. An earlier try is not in the log, but may still be under way.
    Fenced(usize),
}

/// The whole log, or a part of it that the store can scan without looking at the rest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subset {
    Log,
    /// Scanned by revision. All the other subsets are scanned by position.
    Stream(StreamName),
    Category(Category),
    Type(EventType),
}

impl Subset {
    pub fn offset_of(&self, event: &Event) -> Offset {
        match self {
            Self::Stream(_) => event.revision.into(),
            Self::Log | Self::Category(_) | Self::Type(_) => event.position.into(),
        }
    }

    pub fn contains(&self, event: &Event) -> bool {
        match self {
            Self::Log => true,
            Self::Stream(stream) => event.stream == *stream,
            Self::Category(category) => {
                event.ordinals.is_some() && event.stream.category() == category.as_str()
            }
            Self::Type(event_type) => event.ordinals.is_some() && event.event_type == *event_type,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scan {
    pub subset: Subset,
    pub range: RangeInclusive<Offset>,
    pub direction: Direction,
    pub rows_max: u32,
    pub payloads: Payloads,
}

impl Scan {
    /// Whether the range may hold more than `rows`, the answer to this scan.
    pub fn is_cut_short(&self, rows: &[Row]) -> bool {
        rows.len() >= self.rows_max as usize || self.payloads.is_spent(rows)
    }
}

/// The first `rows_max` rows that are visible at the time `now`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VisibleRows {
    pub rows_max: u32,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamRead {
    pub stream: StreamName,
    /// The lowest revision to read forwards, or the highest to read backwards.
    pub start: Revision,
    pub direction: Direction,
    pub rows_max: u32,
}

/// The default is the page of a stream that was never written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StreamPage {
    /// The highest revision ever given out.
    pub last: Option<Revision>,
    pub retention: Retention,
    /// In the order of the read, without those that truncation or the count hides. Expired events are left out too,
    /// unless the range is long. There are no more to read, unless there are `rows_max` or one was too large.
    pub events: Vec<Arc<Event>>,
    /// The revision of the next event, if the page ends because of its size.
    pub too_large: Option<Revision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FoundOrdinal {
    /// The highest ordinal ever given out.
    pub last: Option<Ordinal>,
    pub head: Position,
    /// The events below this position are those with lower ordinals. It is at most one past the head.
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payloads {
    /// Data and metadata come back empty.
    Omit,
    /// The answer ends with the row that brings data and metadata up to this many bytes.
    UpTo(u32),
}

impl Payloads {
    pub fn is_spent(self, rows: &[Row]) -> bool {
        self.is_reached_by(rows.iter().map(Row::payload_bytes).sum())
    }

    pub fn is_reached_by(self, bytes: usize) -> bool {
        matches!(self, Self::UpTo(budget) if bytes >= budget as usize)
    }
}

/// An event, with what is needed to decide whether retention hides it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub event: Arc<Event>,
    pub retention: Retention,
    /// The last revision of the event's stream. Given only when `retention` has a maximum count.
    pub stream_last: Option<Revision>,
}

impl Row {
    pub fn is_visible(&self, now: Timestamp) -> bool {
        self.retention.shows(&self.event, self.stream_last.unwrap_or_default(), now)
    }

    pub fn payload_bytes(&self) -> usize {
        self.event.payload_bytes()
    }
}
