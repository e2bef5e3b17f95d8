//! Stores one row for each consumer group.

use async_trait::async_trait;
use leat_domain::cluster::Fence;
use leat_domain::group::GroupId;

use super::StoreError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRow {
    pub id: GroupId,
    /// Increases with each write, so that a delayed write cannot overwrite a later one.
    pub version: i64,
    /// The store does not parse `definition` or `progress`, so that damage fails one group and not the whole list.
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
    async fn create_group(&self, fence: &Fence, row: &GroupRow) -> Result<bool, StoreError>;

    async fn group(&self, id: &GroupId) -> Result<Option<GroupRow>, StoreError>;

    /// The groups at one address, or all, in any order.
    async fn groups(&self, address: Option<String>) -> Result<Vec<GroupRow>, StoreError>;

    /// Replaces the row if it is at a lower version. Otherwise, or if there is none, returns false.
    async fn save_group(&self, fence: &Fence, row: &GroupRow) -> Result<bool, StoreError>;

    /// Removes the row if it is marked deleted.
    async fn purge_group(&self, fence: &Fence, id: &GroupId) -> Result<(), StoreError>;
}
