use std::ops::Range;

use async_trait::async_trait;
use leat_domain::cluster::Fence;
use leat_domain::{Revision, StreamName, Timestamp};
use uuid::Uuid;

use super::StoreError;

/// Removes rows. Each removal is atomic, and leaves [`LogStore::counters`](super::LogStore::counters) as they were.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait ScavengeStore: Send + Sync + 'static {
    /// The streams after `after` that have a retention rule, sorted by name. A stream whose rules came into force
    /// through an upgrade is left out until its rules are next written, since nobody has yet seen what they hide.
    async fn ruled_streams(
        &self,
        after: Option<StreamName>,
        limit: u32,
    ) -> Result<Vec<StreamName>, StoreError>;

    /// Removes up to `limit` of the oldest rows that `hidden` describes, and counts them.
    async fn remove_hidden(&self, fence: &Fence, hidden: &Hidden, limit: u32) -> Result<u64, StoreError>;

    /// Removes up to `limit` envelopes that expired before `now`, and counts them.
    async fn remove_expired(&self, fence: &Fence, now: Timestamp, limit: u32) -> Result<u64, StoreError>;

    async fn load_scavenge(&self) -> Result<Option<Scavenge>, StoreError>;

    /// Replaces the one that is stored.
    async fn save_scavenge(&self, fence: &Fence, scavenge: &Scavenge) -> Result<(), StoreError>;
}

/// Rows of a stream that its rules hide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hidden {
    pub stream: StreamName,
    pub revisions: Range<Revision>,
    /// The revision of the metadata that hides the rows. If the stream has newer metadata, they may be visible again,
    /// so nothing is removed.
    pub last_metadata: Option<Revision>,
}

/// The newest scavenge, running or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scavenge {
    pub id: Uuid,
    /// Streams up to this one are done.
    pub done_through: Option<StreamName>,
    pub removed: u64,
    pub ended: Option<Timestamp>,
    /// Set if it ended before it was complete.
    pub interruption: Option<Interruption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Stopped,
    Failed,
}

impl Interruption {
    /// The stored form.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        }
    }

    pub fn parse(stored: &str) -> Option<Self> {
        [Self::Stopped, Self::Failed].into_iter().find(|kind| kind.as_str() == stored)
    }
}
