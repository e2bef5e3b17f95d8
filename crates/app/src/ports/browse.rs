use async_trait::async_trait;
use leat_domain::{EventRef, Position, Revision, StreamName, Timestamp};

use super::StoreError;

/// Lists what the store holds. Names are in the order of their bytes, and no call's cost depends on the log's size.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait BrowseStore: Send + Sync + 'static {
    /// The names from `from` on, inclusive, of streams that have ever had an event or metadata.
    async fn stream_names(&self, from: &str, limit: u32) -> Result<Vec<StreamName>, StoreError>;

    /// For each stream, in order, the ends of what is stored. A tombstone does not count.
    async fn stream_ends(&self, from: &[EventRef]) -> Result<Vec<StreamEnds>, StoreError>;

    /// The categories or the types from `from` on, inclusive, that have ever had an event with ordinals.
    async fn name_counts(&self, kind: NameKind, from: &str, limit: u32)
    -> Result<Vec<NameCount>, StoreError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    Category,
    Type,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameCount {
    pub name: String,
    /// How many events it has ever had.
    pub events: u64,
    /// The time of the newest that is stored.
    pub last_created: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamEnds {
    pub oldest: Option<Revision>,
    /// The first event at or after the revision that was asked for.
    pub first: Option<EventMark>,
    pub newest: Option<EventMark>,
}

/// Where and when an event was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventMark {
    pub revision: Revision,
    pub position: Position,
    pub created: Timestamp,
}
