use std::sync::Arc;

use async_trait::async_trait;
use leat_app::ports::{EnvelopeStore, Frontier, Payloads, Pick, StoreError};
use leat_domain::{Event, StreamName};
use leat_sql::{frontier_rows, key_row, origin_row, sequence_row};
use serde_json::json;

use crate::log::loading;
use crate::{SqliteStore, classify, json_list};

/// The originators are found by skipping along their index.
const FRONTIER: &str = "
    WITH RECURSIVE stored(id) AS (
        SELECT -1
        UNION ALL
        SELECT (SELECT min(originator) FROM log INDEXED BY log_by_originator WHERE originator > stored.id)
        FROM stored WHERE id IS NOT NULL)
    SELECT id, (SELECT max(sequence) FROM log INDEXED BY log_by_originator WHERE originator = stored.id)
    FROM stored WHERE id >= 0
    UNION ALL SELECT id, scavenged FROM originators
    UNION ALL SELECT NULL, (SELECT last_position FROM commits ORDER BY first_position DESC LIMIT 1)";

/// Each stream is read up to its first sequence beyond `?3`, if it has one.
const SEQUENCES: &str = "
    SELECT j.key, sequence FROM json_each(?2) j
    CROSS JOIN streams s ON s.name = j.value ->> 0
    CROSS JOIN log INDEXED BY log_by_topic
    WHERE stream_id = s.id AND originator = ?1 AND sequence > j.value ->> 1
      AND sequence <= coalesce((SELECT min(sequence) FROM log INDEXED BY log_by_topic
                                WHERE stream_id = s.id AND originator = ?1 AND sequence > ?3), ?3)";

const NEWEST: &str = "
    SELECT originator, sequence FROM json_each(?) j
    LEFT JOIN log ON position = (SELECT position FROM log INDEXED BY log_by_stream
                                 WHERE stream_id = (SELECT id FROM streams WHERE name = j.value)
                                 ORDER BY revision DESC LIMIT 1)
    ORDER BY j.key";

#[async_trait]
impl EnvelopeStore for SqliteStore {
    async fn frontier(&self) -> Result<Frontier, StoreError> {
        frontier_rows(&sqlx::query(FRONTIER).fetch_all(&self.lookups).await.map_err(classify)?)
    }

    async fn sequences(
        &self,
        originator: u32,
        streams: &[(StreamName, u64)],
        through: u64,
    ) -> Result<Vec<(usize, u64)>, StoreError> {
        let streams = json_list(streams.iter().map(|(stream, bound)| json!([stream.as_str(), bound])));
        let query = sqlx::query(SEQUENCES).bind(originator).bind(streams).bind(through.cast_signed());
        query.fetch_all(&self.readers).await.map_err(classify)?.iter().map(sequence_row).collect()
    }

    async fn envelopes(
        &self,
        originator: u32,
        pick: &Pick,
        bytes_max: u32,
    ) -> Result<Vec<Arc<Event>>, StoreError> {
        let picking = |picks: &str| loading(picks, Payloads::UpTo(bytes_max)).bind(originator);
        let query = match pick {
            Pick::First { count, within } => picking(
                "SELECT position, sequence AS rank FROM log INDEXED BY log_by_originator
                 WHERE originator = ?2 AND sequence BETWEEN ?3 AND ?4 ORDER BY sequence LIMIT ?5",
            )
            .bind(within.start().cast_signed())
            .bind(within.end().cast_signed())
            .bind(count),
            Pick::Listed(sequences) => picking(
                "SELECT position, sequence AS rank FROM json_each(?3) j
                 CROSS JOIN log INDEXED BY log_by_originator ON originator = ?2 AND sequence = j.value",
            )
            .bind(json_list(sequences.iter().copied())),
        };
        Ok(self.load(query).await?.into_iter().map(|row| row.event).collect())
    }

    async fn newest(&self, streams: &[StreamName]) -> Result<Vec<Option<(u32, u64)>>, StoreError> {
        let query = sqlx::query(NEWEST).bind(json_list(streams.iter().map(StreamName::as_str)));
        query.fetch_all(&self.readers).await.map_err(classify)?.iter().map(origin_row).collect()
    }

    async fn signing_key(&self, candidate: [u8; 32]) -> Result<[u8; 32], StoreError> {
        let claim = "INSERT INTO signing_key VALUES (1, ?) ON CONFLICT DO UPDATE SET secret = secret RETURNING secret";
        let mut transaction = self.begin_write().await?;
        let row =
            sqlx::query(claim).bind(&candidate[..]).fetch_one(&mut *transaction).await.map_err(classify)?;
        transaction.commit().await.map_err(classify)?;
        key_row(&row)
    }
}
