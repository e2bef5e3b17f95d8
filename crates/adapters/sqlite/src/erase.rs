use async_trait::async_trait;
use leat_app::ports::{EraseStore, StoreError};
use leat_domain::{Position, Revision, StreamName};
use leat_sql::Columns;

use crate::{SqliteStore, classify, json_list};

#[async_trait]
impl EraseStore for SqliteStore {
    async fn remove_tombstoned(&self, stream: &StreamName, limit: u32) -> Result<u64, StoreError> {
        let remove = "DELETE FROM log WHERE position IN (
                          SELECT position FROM log INDEXED BY log_by_stream
                          WHERE stream_id = (SELECT id FROM streams WHERE name = ?1) AND revision < ?3
                          ORDER BY revision LIMIT ?4)
                      AND EXISTS (SELECT 1 FROM log
                                  WHERE stream_id = (SELECT id FROM streams WHERE name = ?2) AND revision = ?3)";
        let query = sqlx::query(remove)
            .bind(stream.as_str())
            .bind(stream.subject().to_string())
            .bind(Revision::MAX.signed())
            .bind(limit);
        Ok(query.execute(&self.writer).await.map_err(classify)?.rows_affected())
    }

    async fn remove_rows(&self, stream: &StreamName, positions: &[Position]) -> Result<(), StoreError> {
        // The plus keeps SQLite from walking the whole stream.
        let remove = "DELETE FROM log WHERE position IN (SELECT value FROM json_each(?))
                      AND +stream_id = (SELECT id FROM streams WHERE name = ?)";
        let positions = json_list(positions.iter().map(|position| position.signed()));
        let query = sqlx::query(remove).bind(positions).bind(stream.as_str());
        query.execute(&self.writer).await.map(drop).map_err(classify)
    }

    /// Rewrites the whole file. `secure_delete` would not do: it misses the copies that a row left behind
    /// whenever it moved to another page.
    async fn clear_files(&self) -> Result<(), StoreError> {
        let mut connection = self.writer.acquire().await.map_err(classify)?;
        sqlx::query("VACUUM").execute(&mut *connection).await.map_err(classify)?;
        let checkpoint = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)");
        if checkpoint.fetch_one(&mut *connection).await.map_err(classify)?.flag(0)? {
            let cause = "its write-ahead log cannot be emptied while another program is reading the file";
            return Err(StoreError::Unavailable(cause.into()));
        }
        Ok(())
    }
}
