use async_trait::async_trait;
use leat_domain::{Position, StreamName};

use super::StoreError;

/// Removes rows as a [`ScavengeStore`](super::ScavengeStore) does. It needs no fence, since a tombstone is final.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait EraseStore: Send + Sync + 'static {
    /// Removes up to `limit` rows of `stream`, and counts them. It removes nothing unless the stream is tombstoned,
    /// or is the metadata stream of one that is. The tombstone stays, and from the first call on
    /// [`StagingStore::erased`](super::StagingStore::erased) names the stream.
    async fn remove_tombstoned(&self, stream: &StreamName, limit: u32) -> Result<u64, StoreError>;

    /// Whether a committed transaction has staged events for `stream` that are not yet moved into the log.
    async fn has_staged(&self, stream: &StreamName) -> Result<bool, StoreError>;

    /// Removes the rows of `stream` that are at these positions.
    async fn remove_rows(&self, stream: &StreamName, positions: &[Position]) -> Result<(), StoreError>;

    /// Clears the store's files of the rows that were removed, as far as the store can. It may take as long as
    /// copying them does, and hold up writes meanwhile.
    async fn clear_files(&self) -> Result<(), StoreError>;
}
