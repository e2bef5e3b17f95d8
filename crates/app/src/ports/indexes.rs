use std::ops::RangeInclusive;

use async_trait::async_trait;
use leat_domain::cluster::Fence;
use leat_domain::index::{
    IndexAdditions, IndexDefinition, IndexId, IndexKey, IndexProgress, IndexState, ScriptFailure, UserIndex,
    UserIndexName,
};
use leat_domain::{Direction, Position};

use super::{Payloads, Row, StoreError};

/// User-defined indexes and their entries. Every change is atomic and durable, and can be repeated.
///
/// When a scavenge removes an event, its entries and failures go in the same step. Only the entries of an index
/// that is `Clearing` are left, for `remove_entries`.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait IndexStore: Send + Sync + 'static {
    /// All that are not yet `Deleted`, in the order of their names.
    async fn indexes(&self) -> Result<Vec<UserIndex>, StoreError>;

    /// The newest index of that name, in whatever state.
    async fn index(&self, name: &UserIndexName) -> Result<Option<UserIndex>, StoreError>;

    /// False, and no change, while an index that is running, stopped or deleting has the name.
    async fn create_index(
        &self,
        name: &UserIndexName,
        definition: &IndexDefinition,
        state: IndexState,
        target: Position,
    ) -> Result<bool, StoreError>;

    /// False, and no change, unless the state is `from`. A change to `Clearing` removes the index's failures.
    async fn change_index(
        &self,
        id: IndexId,
        from: IndexState,
        to: IndexState,
        target: Position,
    ) -> Result<bool, StoreError>;

    /// Stores each index's additions together with the progress that covers them, and removes the failures that are
    /// no longer kept. An update is left out unless its index is running, is not halted, and has the watermark `after`.
    /// Returns the indexes that were updated.
    async fn update_indexes(
        &self,
        fence: &Fence,
        updates: &[IndexUpdate],
    ) -> Result<Vec<IndexId>, StoreError>;

    /// Ends the halt and moves the watermark to `position`. False, and no change, unless the index is halted there.
    async fn skip_event(&self, id: IndexId, position: Position) -> Result<bool, StoreError>;

    /// The failures that are kept, newest first.
    async fn index_failures(&self, id: IndexId) -> Result<Vec<ScriptFailure>, StoreError>;

    /// Removes the entries at `positions`.
    async fn remove_entries(
        &self,
        fence: &Fence,
        id: IndexId,
        positions: &[Position],
    ) -> Result<(), StoreError>;

    /// Positions in the order of the scan. Its cost does not depend on entries that lack the key.
    async fn scan_entries(&self, scan: &EntryScan) -> Result<Vec<Position>, StoreError>;

    /// Those of `positions` whose entry has `key`, in the order given, at the cost of one lookup each.
    async fn probe_entries(
        &self,
        id: IndexId,
        key: &IndexKey,
        positions: &[Position],
    ) -> Result<Vec<Position>, StoreError>;

    /// The rows of the log that exist at `positions`, in the order asked for.
    async fn indexed_rows(&self, positions: &[Position], payloads: Payloads) -> Result<Vec<Row>, StoreError>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexUpdate {
    pub id: IndexId,
    pub after: Position,
    pub progress: IndexProgress,
    pub additions: IndexAdditions,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EntryScan {
    pub index: IndexId,
    /// `None` scans every entry.
    pub key: Option<IndexKey>,
    pub range: RangeInclusive<Position>,
    pub direction: Direction,
    pub limit: u32,
}
