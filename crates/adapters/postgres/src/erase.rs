use async_trait::async_trait;
use leat_app::ports::{EraseStore, StoreError};
use leat_domain::{Position, StreamName};
use leat_sql::Columns;

use crate::PostgresStore;
use crate::pool::Work;

#[async_trait]
impl EraseStore for PostgresStore {
    async fn remove_tombstoned(&self, stream: &StreamName, limit: u32) -> Result<u64, StoreError> {
        let query = sqlx::query("CALL leat.remove_tombstoned($1, $2, $3, NULL)")
            .bind(stream.as_str())
            .bind(stream.subject().to_string())
            .bind(i64::from(limit));
        self.one(Work::Bulk, query).await?.number(0)
    }

    async fn has_staged(&self, stream: &StreamName) -> Result<bool, StoreError> {
        let query = sqlx::query("SELECT EXISTS (SELECT FROM leat.staged WHERE stream = $1)");
        self.one(Work::Bulk, query.bind(stream.as_str())).await?.flag(0)
    }

    async fn remove_rows(&self, stream: &StreamName, positions: &[Position]) -> Result<(), StoreError> {
        let positions: Vec<i64> = positions.iter().map(|position| position.signed()).collect();
        let query = sqlx::query("CALL leat.remove_rows($1, $2)").bind(stream.as_str()).bind(positions);
        self.all(Work::Bulk, query).await.map(drop)
    }

    /// Only the database's operator can: its write-ahead log, standbys and backups have the rows too.
    async fn clear_files(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
