use std::time::Duration;

use async_trait::async_trait;
use leat_app::ports::{Eviction, Member, RoleStore, StoreError};
use leat_domain::cluster::{Fence, NodeId, Role};
use leat_domain::reach::Reach;
use leat_sql::{Columns, damaged};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{Postgres, Row as _};
use uuid::Uuid;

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
    let unreached: Vec<Uuid> = row.try_get(4).map_err(damaged)?;
    let reach = Reach { unreached: unreached.into_iter().map(NodeId).collect(), is_withdrawn: row.flag(5)? };
    Ok((Member { id, address, credentials, reach }, row.flag(3)?))
}

#[async_trait]
impl RoleStore for PostgresStore {
    async fn enrol(&self, member: &Member, lease: Duration) -> Result<(), StoreError> {
        let query = sqlx::query("CALL leat.add_node($1, $2, $3, $4, $5)")
            .bind(member.id.0)
            .bind(&member.address)
            .bind(&member.credentials[..])
            .bind(milliseconds(lease)?)
            .bind(crate::schema::VERSION as i64);
        self.all(Work::Heartbeat, query).await.map(drop)
    }

    async fn renew(&self, node: NodeId, lease: Duration, reach: &Reach) -> Result<bool, StoreError> {
        let query = sqlx::query("CALL leat.renew($1, $2, $3, $4, NULL)")
            .bind(node.0)
            .bind(milliseconds(lease)?)
            .bind(Vec::from_iter(reach.unreached.iter().map(|other| other.0)))
            .bind(reach.is_withdrawn);
        self.one(Work::Heartbeat, query).await?.flag(0)
    }

    async fn members(&self) -> Result<Vec<(Member, bool)>, StoreError> {
        let query = sqlx::query(
            "SELECT id, address, credentials, lease_until < clock_timestamp(), unreached, is_withdrawn FROM leat.nodes",
        );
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

    async fn owners(&self) -> Result<Vec<(String, NodeId)>, StoreError> {
        let rows = self.all(Work::Bulk, sqlx::query("SELECT name, owner FROM leat.roles")).await?;
        rows.iter().map(|row| Ok((row.text(0)?.to_owned(), NodeId(row.uuid(1)?)))).collect()
    }
}
