use std::sync::Arc;

use async_trait::async_trait;
use leat_app::ports::{EnvelopeStore, Frontier, Payloads, Pick, StoreError};
use leat_domain::{Direction, Event, StreamName};
use leat_sql::{frontier_rows, key_row, origin_row, sequence_row};

use crate::PostgresStore;
use crate::batch::column;
use crate::pool::Work;

#[async_trait]
impl EnvelopeStore for PostgresStore {
    async fn frontier(&self) -> Result<Frontier, StoreError> {
        frontier_rows(&self.all(Work::Lookup, sqlx::query("SELECT * FROM leat.frontier()")).await?)
    }

    async fn sequences(
        &self,
        originator: u32,
        streams: &[(StreamName, u64)],
        through: u64,
    ) -> Result<Vec<(usize, u64)>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.topic_sequences($1, $2, $3, $4)")
            .bind(i64::from(originator))
            .bind(column(streams, |(stream, _)| stream.as_str()))
            .bind(column(streams, |(_, bound)| bound.cast_signed()))
            .bind(through.cast_signed());
        self.all(Work::Bulk, query).await?.iter().map(sequence_row).collect()
    }

    async fn envelopes(
        &self,
        originator: u32,
        pick: &Pick,
        bytes_max: u32,
    ) -> Result<Vec<Arc<Event>>, StoreError> {
        let query = match pick {
            Pick::First { count, within } => {
                sqlx::query("SELECT * FROM leat.load(leat.scan_envelopes($1, $2, $3, $4), $5)")
                    .bind(i64::from(originator))
                    .bind(within.start().cast_signed())
                    .bind(within.end().cast_signed())
                    .bind(i64::from(*count))
            }
            Pick::Listed(sequences) => {
                sqlx::query("SELECT * FROM leat.load(leat.locate_envelopes($1, $2), $3)")
                    .bind(i64::from(originator))
                    .bind(column(sequences, |sequence| sequence.cast_signed()))
            }
        };
        let rows = self.load_along(query, Direction::Forwards, Payloads::UpTo(bytes_max)).await?;
        Ok(rows.into_iter().map(|row| row.event).collect())
    }

    async fn newest(&self, streams: &[StreamName]) -> Result<Vec<Option<(u32, u64)>>, StoreError> {
        let query =
            sqlx::query("SELECT * FROM leat.newest_envelopes($1)").bind(column(streams, StreamName::as_str));
        self.all(Work::Bulk, query).await?.iter().map(origin_row).collect()
    }

    async fn signing_key(&self, candidate: [u8; 32]) -> Result<[u8; 32], StoreError> {
        key_row(
            &self.one(Work::Lookup, sqlx::query("CALL leat.claim_signing_key($1)").bind(candidate)).await?,
        )
    }
}
