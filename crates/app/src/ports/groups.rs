//! Stores one row for each consumer group.

use async_trait::async_trait;
use leat_domain::group::GroupId;
use uuid::Uuid;

use super::StoreError;

/// Which write a row holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// Ascends with each write, though not always by one.
    pub number: i64,
    /// Drawn anew each time that a server loads the group.
    pub writer: Uuid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRow {
    pub id: GroupId,
    pub version: Version,
    /// The store does not look into these two, so that damage fails one group and not the list.
    pub definition: String,
    pub progress: String,
    /// The group is deleted, but its parked stream may not be yet.
    pub deleted: bool,
}

/// Each write is atomic, and durable once it returns. One that fails or is cancelled may have taken effect.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait GroupStore: Send + Sync + 'static {
    /// Returns false, and changes nothing, if a group has the same `{address}::{name}`.
    async fn create_group(&self, row: &GroupRow) -> Result<bool, StoreError>;

    async fn group(&self, id: &GroupId) -> Result<Option<GroupRow>, StoreError>;

    /// The groups at one address, or all, in any order.
    async fn groups(&self, address: Option<String>) -> Result<Vec<GroupRow>, StoreError>;

    /// Replaces the row if it is at the version `seen`, or holds an earlier write of the same writer,
    /// whose answer was lost. Otherwise returns false: another server has changed or removed it.
    async fn save_group(&self, row: &GroupRow, seen: Version) -> Result<bool, StoreError>;

    /// Removes the row if it is marked deleted.
    async fn purge_group(&self, id: &GroupId) -> Result<(), StoreError>;
}
