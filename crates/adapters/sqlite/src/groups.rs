use async_trait::async_trait;
use leat_app::ports::{GroupRow, GroupStore, StoreError};
use leat_domain::cluster::Fence;
use leat_domain::group::GroupId;
use leat_sql::group_row;
use sqlx::Sqlite;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;

use crate::{SqliteStore, classify};

/// Binds the row as `?1` to `?6`.
fn with_row<'q>(sql: &'static str, row: &'q GroupRow) -> Query<'q, Sqlite, SqliteArguments> {
    let query = sqlx::query(sql).bind(row.id.address()).bind(row.id.name());
    query.bind(row.version).bind(&row.definition).bind(&row.progress).bind(row.deleted)
}

#[async_trait]
impl GroupStore for SqliteStore {
    async fn create_group(&self, fence: &Fence, row: &GroupRow) -> Result<bool, StoreError> {
        let create =
            with_row("INSERT INTO groups VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING", row);
        Ok(self.write_fenced(fence, create).await? == 1)
    }

    async fn group(&self, id: &GroupId) -> Result<Option<GroupRow>, StoreError> {
        let find = "SELECT address, name, version, definition, progress, deleted FROM groups
                    WHERE address = ? AND name = ?";
        let query = sqlx::query(find).bind(id.address()).bind(id.name());
        query.fetch_optional(&self.lookups).await.map_err(classify)?.as_ref().map(group_row).transpose()
    }

    async fn groups(&self, address: Option<String>) -> Result<Vec<GroupRow>, StoreError> {
        let list = "SELECT address, name, version, definition, progress, deleted FROM groups
                    WHERE ?1 IS NULL OR address = ?1";
        let rows = sqlx::query(list).bind(address).fetch_all(&self.readers).await.map_err(classify)?;
        rows.iter().map(group_row).collect()
    }

    async fn save_group(&self, fence: &Fence, row: &GroupRow) -> Result<bool, StoreError> {
        let save = "UPDATE groups SET version = ?3, definition = ?4, progress = ?5, deleted = ?6
                    WHERE address = ?1 AND name = ?2 AND version < ?3";
        Ok(self.write_fenced(fence, with_row(save, row)).await? == 1)
    }

    async fn purge_group(&self, fence: &Fence, id: &GroupId) -> Result<(), StoreError> {
        let purge = sqlx::query("DELETE FROM groups WHERE address = ? AND name = ? AND deleted");
        self.write_fenced(fence, purge.bind(id.address()).bind(id.name())).await.map(drop)
    }
}
