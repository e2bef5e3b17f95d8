use async_trait::async_trait;
use leat_app::ports::{GroupRow, GroupStore, StoreError};
use leat_domain::cluster::Fence;
use leat_domain::group::GroupId;
use leat_sql::{Columns, group_row};
use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

use crate::PostgresStore;
use crate::pool::Work;
use crate::roles::fenced;

/// Binds the fence, and the row as `$3` to `$8`.
fn with_row(sql: &'static str, fence: &Fence, row: &GroupRow) -> Query<'static, Postgres, PgArguments> {
    let query = fenced(sql, fence).bind(row.id.address()).bind(row.id.name());
    query.bind(row.version).bind(&row.definition).bind(&row.progress).bind(row.deleted)
}

#[async_trait]
impl GroupStore for PostgresStore {
    async fn create_group(&self, fence: &Fence, row: &GroupRow) -> Result<bool, StoreError> {
        let create = with_row("CALL leat.create_group($1, $2, ($3, $4, $5, $6, $7, $8), NULL)", fence, row);
        self.one(Work::Bulk, create).await?.flag(0)
    }

    async fn group(&self, id: &GroupId) -> Result<Option<GroupRow>, StoreError> {
        let find = "SELECT address, name, version, definition, progress, deleted FROM leat.groups
                    WHERE address = $1 AND name = $2";
        let query = sqlx::query(find).bind(id.address()).bind(id.name());
        self.all(Work::Lookup, query).await?.first().map(group_row).transpose()
    }

    async fn groups(&self, address: Option<String>) -> Result<Vec<GroupRow>, StoreError> {
        let list = "SELECT address, name, version, definition, progress, deleted FROM leat.groups
                    WHERE $1 IS NULL OR address = $1";
        self.all(Work::Bulk, sqlx::query(list).bind(address)).await?.iter().map(group_row).collect()
    }

    /// A save waits for the disk, so it stays off the connections that appends need for their lookups.
    async fn save_group(&self, fence: &Fence, row: &GroupRow) -> Result<bool, StoreError> {
        let save = with_row("CALL leat.save_group($1, $2, ($3, $4, $5, $6, $7, $8), NULL)", fence, row);
        self.one(Work::Bulk, save).await?.flag(0)
    }

    async fn purge_group(&self, fence: &Fence, id: &GroupId) -> Result<(), StoreError> {
        let purge = fenced("CALL leat.purge_group($1, $2, $3, $4)", fence);
        self.all(Work::Bulk, purge.bind(id.address()).bind(id.name())).await.map(drop)
    }
}
