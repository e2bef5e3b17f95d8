use std::time::Duration;

use async_trait::async_trait;
use leat_app::ports::{Eviction, Member, RoleStore, StoreError};
use leat_domain::cluster::{Fence, NodeId, Role};
use leat_sql::Columns;
use sqlx::Postgres;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;

use crate::PostgresStore;
use crate::pool::Work;

/// Binds the fence as `$1` and `$2`.
pub fn fenced(sql: &'static str, fence: &Fence) -> Query<'static, Postgres, PgArguments> {
    sqlx::query(sql).bind(fence.role.to_string()).bind(fence.epoch)
}

fn milliseconds(lease: Duration) -> Result<i64, StoreError> {
    Ok(lease.as_millis().try_into()?)
}

fn member_row(row: &PgRow) -> Result<(Member, bool), StoreError> {
    let (id, address, credentials) =
        (NodeId(row.uuid(0)?), row.text(1)?.into(), row.bytes(2)?.to_vec().into());
    Ok((Member { id, address, credentials }, row.flag(3)?))
}

#[async_trait]
impl RoleStore for PostgresStore {
    async fn enrol(&self, member: &Member, lease: Duration) -> Result<(), StoreError> {
        let query = sqlx::query("CALL leat.add_node($1, $2, $3, $4)")
            .bind(member.id.0)
            .bind(&member.address)
            .bind(&member.credentials[..])
            .bind(milliseconds(lease)?);
        self.all(Work::Heartbeat, query).await.map(drop)
    }

    async fn renew(&self, node: NodeId, lease: Duration) -> Result<bool, StoreError> {
        let query = sqlx::query("CALL leat.renew($1, $2, NULL)").bind(node.0).bind(milliseconds(lease)?);
        self.one(Work::Heartbeat, query).await?.flag(0)
    }

    async fn members(&self) -> Result<Vec<(Member, bool)>, StoreError> {
        let query =
            sqlx::query("SELECT id, address, credentials, lease_until < clock_timestamp() FROM leat.nodes");
        self.all(Work::Heartbeat, query).await?.iter().map(member_row).collect()
    }

    async fn evict(&self, node: NodeId, when: Eviction) -> Result<(), StoreError> {
        let query = sqlx::query("CALL leat.evict($1, $2)").bind(node.0).bind(when == Eviction::IfLapsed);
        self.all(Work::Heartbeat, query).await.map(drop)
    }

    async fn claim(&self, fence: &Fence, node: NodeId) -> Result<Option<NodeId>, StoreError> {
        let claim = fenced("CALL leat.claim($1, $2, $3, NULL)", fence).bind(node.0);
        Ok(self.one(Work::Claim, claim).await?.optional_uuid(0)?.map(NodeId))
    }

    async fn release(&self, fence: &Fence) -> Result<(), StoreError> {
        self.all(Work::Claim, fenced("CALL leat.release($1, $2)", fence)).await.map(drop)
    }

    async fn owner(&self, role: &Role) -> Result<Option<NodeId>, StoreError> {
        let query = sqlx::query("SELECT owner FROM leat.roles WHERE name = $1").bind(role.to_string());
        self.all(Work::Lookup, query).await?.first().map(|row| row.uuid(0).map(NodeId)).transpose()
    }
}
