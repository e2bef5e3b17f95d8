use async_trait::async_trait;
use leat_app::ports::{GroupRow, GroupStore, StoreError, Version};
use leat_domain::group::GroupId;
use leat_sql::{Columns, group_row};
use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

use crate::PostgresStore;
use crate::pool::Work;

/// Binds the row as `$1` to `$7`.
fn with_row<'q>(sql: &'static str, row: &'q GroupRow) -> Query<'q, Postgres, PgArguments> {
    let query = sqlx::query(sql).bind(row.id.address()).bind(row.id.name());
    query
        .bind(row.version.number)
        .bind(row.version.writer)
        .bind(&row.definition)
        .bind(&row.progress)
        .bind(row.deleted)
}

#[async_trait]
impl GroupStore for PostgresStore {
    async fn create_group(&self, row: &GroupRow) -> Result<bool, StoreError> {
        let create = with_row("CALL leat.create_group(($1, $2, $3, $4, $5, $6, $7), NULL)", row);
        self.one(Work::Bulk, create).await?.flag(0)
    }

    async fn group(&self, id: &GroupId) -> Result<Option<GroupRow>, StoreError> {
        let find = "SELECT address, name, version, writer, definition, progress, deleted FROM leat.groups
                    WHERE address = $1 AND name = $2";
        let query = sqlx::query(find).bind(id.address()).bind(id.name());
        self.all(Work::Lookup, query).await?.first().map(group_row).transpose()
    }

    async fn groups(&self, address: Option<String>) -> Result<Vec<GroupRow>, StoreError> {
        let list = "SELECT address, name, version, writer, definition, progress, deleted FROM leat.groups
                    WHERE $1 IS NULL OR address = $1";
        self.all(Work::Bulk, sqlx::query(list).bind(address)).await?.iter().map(group_row).collect()
    }

    /// A save waits for the disk, so it stays off the connections that appends need for their lookups.
    async fn save_group(&self, row: &GroupRow, seen: Version) -> Result<bool, StoreError> {
        let save = with_row("CALL leat.save_group(($1, $2, $3, $4, $5, $6, $7), $8, $9, NULL)", row);
        self.one(Work::Bulk, save.bind(seen.number).bind(seen.writer)).await?.flag(0)
    }

    /// If a crash undoes this, the mark is still there, and the purge is repeated.
    async fn purge_group(&self, id: &GroupId) -> Result<(), StoreError> {
        let purge = sqlx::query("DELETE FROM leat.groups WHERE address = $1 AND name = $2 AND deleted");
        self.all(Work::Bulk, purge.bind(id.address()).bind(id.name())).await.map(drop)
    }
}
