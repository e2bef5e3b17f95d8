//! Roles, kept in memory: the file lock admits only one process, and no role outlives that process.

use std::collections::HashMap;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use leat_app::ports::{Eviction, Member, RoleStore, StoreError};
use leat_domain::cluster::{Fence, NodeId, Role};
use leat_domain::reach::Reach;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{Sqlite, Transaction};

use crate::{SqliteStore, classify};

#[derive(Default)]
pub struct Roles {
    /// Each node, with the end of its lease.
    nodes: HashMap<NodeId, (Member, Instant)>,
    claims: HashMap<Role, (Fence, NodeId)>,
}

impl Roles {
    pub fn stands(&self, fence: &Fence) -> bool {
        self.claims.get(&fence.role).is_some_and(|(claim, _)| claim == fence)
    }

    fn owner(&self, role: &Role) -> Option<NodeId> {
        self.claims.get(role).map(|&(_, owner)| owner)
    }
}

impl SqliteStore {
    pub(crate) fn roles(&self) -> MutexGuard<'_, Roles> {
        self.roles.lock().expect("nothing panics while it holds the roles")
    }

    pub(crate) async fn begin_fenced_write(
        &self,
        fence: &Fence,
    ) -> Result<Transaction<'static, Sqlite>, StoreError> {
        let transaction = self.begin_write().await?;
        if self.roles().stands(fence) { Ok(transaction) } else { Err(StoreError::Fenced) }
    }

    /// Returns how many rows the statement changed.
    pub(crate) async fn write_fenced(
        &self,
        fence: &Fence,
        statement: Query<'_, Sqlite, SqliteArguments>,
    ) -> Result<u64, StoreError> {
        let mut transaction = self.begin_fenced_write(fence).await?;
        let changed = statement.execute(&mut *transaction).await.map_err(classify)?.rows_affected();
        transaction.commit().await.map_err(classify)?;
        Ok(changed)
    }
}

#[async_trait]
impl RoleStore for SqliteStore {
    async fn enrol(&self, member: &Member, lease: Duration) -> Result<(), StoreError> {
        self.roles().nodes.insert(member.id, (member.clone(), Instant::now() + lease));
        Ok(())
    }

    async fn renew(&self, node: NodeId, lease: Duration, reach: &Reach) -> Result<bool, StoreError> {
        let mut roles = self.roles();
        let Some((member, until)) = roles.nodes.get_mut(&node) else { return Ok(false) };
        member.reach = reach.clone();
        *until = Instant::now() + lease;
        if reach.is_withdrawn {
            roles.claims.retain(|_, (_, owner)| *owner != node);
        }
        Ok(true)
    }

    async fn members(&self) -> Result<Vec<(Member, bool)>, StoreError> {
        Ok(self
            .roles()
            .nodes
            .values()
            .map(|(member, until)| (member.clone(), *until < Instant::now()))
            .collect())
    }

    async fn evict(&self, node: NodeId, when: Eviction) -> Result<(), StoreError> {
        let mut roles = self.roles();
        if when == Eviction::Now || roles.nodes.get(&node).is_some_and(|(_, until)| *until < Instant::now()) {
            roles.nodes.remove(&node);
            roles.claims.retain(|_, (_, owner)| *owner != node);
        }
        Ok(())
    }

    async fn claim(&self, fence: &Fence, node: NodeId) -> Result<Option<NodeId>, StoreError> {
        // While we hold the only write connection, no write can be between its fence check and its commit.
        let _turn = self.writer.acquire().await.map_err(classify)?;
        let mut roles = self.roles();
        if roles.nodes.contains_key(&node) && roles.owner(&fence.role).is_none_or(|owner| owner == node) {
            roles.claims.insert(fence.role.clone(), (fence.clone(), node));
        }
        Ok(roles.owner(&fence.role))
    }

    async fn release(&self, fence: &Fence) -> Result<(), StoreError> {
        let mut roles = self.roles();
        if roles.stands(fence) {
            roles.claims.remove(&fence.role);
        }
        Ok(())
    }

    async fn owner(&self, role: &Role) -> Result<Option<NodeId>, StoreError> {
        Ok(self.roles().owner(role))
    }

    async fn owners(&self) -> Result<Vec<(String, NodeId)>, StoreError> {
        Ok(self.roles().claims.iter().map(|(role, &(_, owner))| (role.to_string(), owner)).collect())
    }
}
