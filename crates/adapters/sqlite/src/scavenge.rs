use async_trait::async_trait;
use leat_app::ports::{Hidden, Interruption, Scavenge, ScavengeStore, StoreError};
use leat_domain::cluster::Fence;
use leat_domain::{Revision, StreamName, Timestamp};
use leat_sql::{Columns, scavenge_row};

use crate::{SqliteStore, classify};

#[async_trait]
impl ScavengeStore for SqliteStore {
    async fn ruled_streams(
        &self,
        after: Option<StreamName>,
        limit: u32,
    ) -> Result<Vec<StreamName>, StoreError> {
        let ruled = "SELECT name FROM streams INDEXED BY streams_ruled
                     WHERE name > ? AND (truncate_before > 0 OR max_count IS NOT NULL OR max_age IS NOT NULL)
                       AND NOT has_unconfirmed_rules
                     ORDER BY name LIMIT ?";
        let query = sqlx::query(ruled).bind(after.as_ref().map_or("", StreamName::as_str)).bind(limit);
        let rows = query.fetch_all(&self.readers).await.map_err(classify)?;
        rows.iter().map(|row| Ok(StreamName::new(row.text(0)?)?)).collect()
    }

    async fn remove_hidden(&self, fence: &Fence, hidden: &Hidden, limit: u32) -> Result<u64, StoreError> {
        let remove = "DELETE FROM log WHERE position IN (
                          SELECT position FROM log INDEXED BY log_by_stream
                          WHERE stream_id = (SELECT id FROM streams WHERE name = ? AND last_metadata IS ?)
                            AND revision >= ? AND revision < ?
                          ORDER BY revision LIMIT ?)";
        let query = sqlx::query(remove)
            .bind(hidden.stream.as_str())
            .bind(hidden.last_metadata.map(Revision::signed))
            .bind(hidden.revisions.start.signed())
            .bind(hidden.revisions.end.signed())
            .bind(limit);
        self.write_fenced(fence, query).await
    }

    async fn remove_expired(&self, fence: &Fence, now: Timestamp, limit: u32) -> Result<u64, StoreError> {
        let remove = "DELETE FROM log WHERE position IN (
                          SELECT position FROM log INDEXED BY log_by_expiry WHERE expires < ? ORDER BY expires LIMIT ?)";
        self.write_fenced(fence, sqlx::query(remove).bind(now.0).bind(limit)).await
    }

    async fn load_scavenge(&self) -> Result<Option<Scavenge>, StoreError> {
        let query = sqlx::query("SELECT id, done_through, removed, ended, interruption FROM scavenge");
        query.fetch_optional(&self.lookups).await.map_err(classify)?.as_ref().map(scavenge_row).transpose()
    }

    async fn save_scavenge(&self, fence: &Fence, scavenge: &Scavenge) -> Result<(), StoreError> {
        let query = sqlx::query("REPLACE INTO scavenge VALUES (1, ?, ?, ?, ?, ?)")
            .bind(scavenge.id)
            .bind(scavenge.done_through.as_ref().map(StreamName::as_str))
            .bind(scavenge.removed.cast_signed())
            .bind(scavenge.ended.map(|ended| ended.0))
            .bind(scavenge.interruption.map(Interruption::as_str));
        self.write_fenced(fence, query).await.map(drop)
    }
}
