use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use leat_app::ports::{EnvelopeStore, Frontier, Payloads, StoreError};
use leat_domain::envelope::{EnvelopeHash, Place};
use leat_domain::{Event, Position, StreamName};
use leat_sql::{Columns, frontier_rows, key_row, place_row, sequence_row};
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
    SELECT sequence, position, j.key FROM json_each(?2) j
    CROSS JOIN streams s ON s.name = j.value ->> 0
    CROSS JOIN log INDEXED BY log_by_topic
    WHERE stream_id = s.id AND originator = ?1 AND sequence > j.value ->> 1
      AND sequence <= coalesce((SELECT min(sequence) FROM log INDEXED BY log_by_topic
                                WHERE stream_id = s.id AND originator = ?1 AND sequence > ?3), ?3)";

const FIRST_OF: &str = "
    SELECT sequence, position FROM log INDEXED BY log_by_originator
    WHERE originator = ? AND sequence BETWEEN ? AND ? ORDER BY sequence LIMIT ?";

const NEWEST: &str = "
    SELECT (SELECT iif(originator IS NULL, NULL, position) FROM log INDEXED BY log_by_stream
            WHERE stream_id = (SELECT id FROM streams WHERE name = j.value) ORDER BY revision DESC LIMIT 1)
    FROM json_each(?) j ORDER BY j.key";

const COPIES: &str = "
    SELECT (SELECT position FROM log INDEXED BY log_by_envelope_id
            WHERE originator IS NOT NULL AND log.id BETWEEN unhex(j.value ->> 0, '-') AND unhex(j.value ->> 1, '-'))
    FROM json_each(?) j ORDER BY j.key";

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
    ) -> Result<Vec<(usize, Place)>, StoreError> {
        let streams = json_list(streams.iter().map(|(stream, bound)| json!([stream.as_str(), bound])));
        let query = sqlx::query(SEQUENCES).bind(originator).bind(streams).bind(through.cast_signed());
        query.fetch_all(&self.readers).await.map_err(classify)?.iter().map(sequence_row).collect()
    }

    async fn first_of(
        &self,
        originator: u32,
        sequences: RangeInclusive<u64>,
        count: u32,
    ) -> Result<Vec<Place>, StoreError> {
        let query = sqlx::query(FIRST_OF)
            .bind(originator)
            .bind(sequences.start().cast_signed())
            .bind(sequences.end().cast_signed())
            .bind(count);
        query.fetch_all(&self.readers).await.map_err(classify)?.iter().map(place_row).collect()
    }

    async fn newest(&self, streams: &[StreamName]) -> Result<Vec<Option<Position>>, StoreError> {
        let query = sqlx::query(NEWEST).bind(json_list(streams.iter().map(StreamName::as_str)));
        let rows = query.fetch_all(&self.readers).await.map_err(classify)?;
        rows.iter().map(|row| row.optional_number(0)).collect()
    }

    async fn copies(&self, hashes: &[EnvelopeHash]) -> Result<Vec<Option<Position>>, StoreError> {
        let ranges = hashes.iter().map(|hash| hash.event_ids()).map(|ids| json!([ids.start(), ids.end()]));
        let rows =
            sqlx::query(COPIES).bind(json_list(ranges)).fetch_all(&self.lookups).await.map_err(classify)?;
        rows.iter().map(|row| row.optional_number(0)).collect()
    }

    async fn envelopes(&self, positions: &[Position], bytes_max: u32) -> Result<Vec<Arc<Event>>, StoreError> {
        let picks = "SELECT position, position AS rank FROM json_each(?2) j
                     CROSS JOIN log NOT INDEXED ON position = j.value WHERE originator IS NOT NULL";
        let wanted = json_list(positions.iter().map(|position| position.signed()));
        let rows = self.load(loading(picks, Payloads::UpTo(bytes_max)).bind(wanted)).await?;
        Ok(rows.into_iter().map(|row| row.event).collect())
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
