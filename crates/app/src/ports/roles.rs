use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use leat_domain::cluster::{Fence, NodeId, Role};
use leat_domain::reach::Reach;

use super::StoreError;

/// The nodes that share the store, and their roles. Leases are timed by the store's clock.
///
/// A write that takes a [`Fence`] goes in only while that claim stands, and is otherwise
/// [`StoreError::Fenced`]. A node's heartbeats never wait behind its other calls.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait RoleStore: Send + Sync + 'static {
    /// Lists the node, if it is not listed, and renews its lease.
    async fn enrol(&self, member: &Member, lease: Duration) -> Result<(), StoreError>;

    /// Renews the lease, also one that has lapsed. False if the node is not listed.
    ///
    /// It also stores the node's report and, if that says it has withdrawn, frees all its roles.
    async fn renew(&self, node: NodeId, lease: Duration, reach: &Reach) -> Result<bool, StoreError>;

    /// Every listed node, and whether its lease has lapsed.
    async fn members(&self) -> Result<Vec<(Member, bool)>, StoreError>;

    /// Takes the node off the list, and frees all its roles.
    async fn evict(&self, node: NodeId, when: Eviction) -> Result<(), StoreError>;

    /// Gives the role to `node`, unless another has it or `node` is not listed. Returns who has it now.
    /// Once this has succeeded, no write under an earlier fence can still go in.
    async fn claim(&self, fence: &Fence, node: NodeId) -> Result<Option<NodeId>, StoreError>;

    /// Frees the role, if this claim still stands.
    async fn release(&self, fence: &Fence) -> Result<(), StoreError>;

    async fn owner(&self, role: &Role) -> Result<Option<NodeId>, StoreError>;

    /// The name of each role that has an owner, with that owner.
    async fn owners(&self) -> Result<Vec<(String, NodeId)>, StoreError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    IfLapsed,
    Now,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    /// `HOST:PORT`, for clients and for other nodes.
    pub address: String,
    /// What another node needs to recognise this one, and to be let in by it. Only [`Peers`](super::Peers) reads it.
    pub credentials: Bytes,
    /// From its last [renewal](RoleStore::renew).
    pub reach: Reach,
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("id", &self.id).field("address", &self.address).finish_non_exhaustive()
    }
}
