use async_trait::async_trait;
use leat_app::ports::{Hidden, Interruption, Scavenge, ScavengeStore, StoreError};
use leat_domain::cluster::Fence;
use leat_domain::{Revision, StreamName, Timestamp};
use leat_sql::{Columns, scavenge_row};

use crate::PostgresStore;
use crate::pool::Work;
use crate::roles::fenced;

#[async_trait]
impl ScavengeStore for PostgresStore {
    async fn ruled_streams(
        &self,
        after: Option<StreamName>,
        limit: u32,
    ) -> Result<Vec<StreamName>, StoreError> {
        let ruled = "SELECT name FROM leat.streams
                     WHERE name > $1 AND (truncate_before > 0 OR max_count IS NOT NULL OR max_age IS NOT NULL)
                       AND NOT has_unconfirmed_rules
                     ORDER BY name LIMIT $2";
        let query =
            sqlx::query(ruled).bind(after.as_ref().map_or("", StreamName::as_str)).bind(i64::from(limit));
        self.all(Work::Bulk, query).await?.iter().map(|row| Ok(StreamName::new(row.text(0)?)?)).collect()
    }

    async fn remove_hidden(&self, fence: &Fence, hidden: &Hidden, limit: u32) -> Result<u64, StoreError> {
        let query = fenced("CALL leat.remove_hidden($1, $2, $3, $4, $5, $6, $7, NULL)", fence)
            .bind(hidden.stream.as_str())
            .bind(hidden.revisions.start.signed())
            .bind(hidden.revisions.end.signed())
            .bind(hidden.last_metadata.map(Revision::signed))
            .bind(i64::from(limit));
        self.one(Work::Bulk, query).await?.number(0)
    }

    async fn remove_expired(&self, fence: &Fence, now: Timestamp, limit: u32) -> Result<u64, StoreError> {
        let remove = fenced("CALL leat.remove_expired($1, $2, $3, $4, NULL)", fence);
        self.one(Work::Bulk, remove.bind(now.0).bind(i64::from(limit))).await?.number(0)
    }

    async fn load_scavenge(&self) -> Result<Option<Scavenge>, StoreError> {
        let query = sqlx::query("SELECT id, done_through, removed, ended, interruption FROM leat.scavenge");
        self.all(Work::Lookup, query).await?.first().map(scavenge_row).transpose()
    }

    async fn save_scavenge(&self, fence: &Fence, scavenge: &Scavenge) -> Result<(), StoreError> {
        let query = fenced("CALL leat.save_scavenge($1, $2, (true, $3, $4, $5, $6, $7))", fence)
            .bind(scavenge.id)
            .bind(scavenge.done_through.as_ref().map(StreamName::as_str))
            .bind(scavenge.removed.cast_signed())
            .bind(scavenge.ended.map(|ended| ended.0))
            .bind(scavenge.interruption.map(Interruption::as_str));
        self.all(Work::Bulk, query).await.map(drop)
    }
}
