use std::time::Duration;

use async_trait::async_trait;
use leat_app::ports::{EraseStore, StoreError};
use leat_domain::{Position, Revision, StreamName};
use leat_sql::Columns;
use tokio::time::{Instant, sleep};

use crate::{SqliteStore, classify, json_list};

const READER_WAIT_MAX: Duration = Duration::from_secs(2);
const READER_POLL: Duration = Duration::from_millis(20);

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

    /// Only PostgreSQL has `leat.append`.
    async fn has_staged(&self, _: &StreamName) -> Result<bool, StoreError> {
        Ok(false)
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
        self.await_old_readers().await?;
        sqlx::query("VACUUM").execute(&self.writer).await.map_err(classify)?;
        self.await_old_readers().await?;
        let checkpoint = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)");
        if checkpoint.fetch_one(&self.writer).await.map_err(classify)?.flag(0)? {
            return Err(is_being_read());
        }
        Ok(())
    }
}

impl SqliteStore {
    /// Waits until no reader needs an older state than the present one. A checkpoint that empties the log would wait
    /// for them too, but it holds up every write meanwhile.
    async fn await_old_readers(&self) -> Result<(), StoreError> {
        let (deadline, mut needed) = (Instant::now() + READER_WAIT_MAX, None);
        loop {
            let checkpoint = sqlx::query("PRAGMA wal_checkpoint(PASSIVE)");
            let row = checkpoint.fetch_one(&self.writer).await.map_err(classify)?;
            if !row.flag(0)? {
                let (frames, copied): (u64, u64) = (row.number(1)?, row.number(2)?);
                let needed = *needed.get_or_insert(frames);
                // The log starts over only once all of it is copied.
                if copied >= needed || frames < needed {
                    return Ok(());
                }
            }
            if Instant::now() >= deadline {
                return Err(is_being_read());
            }
            sleep(READER_POLL).await;
        }
    }
}

fn is_being_read() -> StoreError {
    StoreError::Unavailable(
        "its write-ahead log cannot be emptied while another program is reading the file".into(),
    )
}
