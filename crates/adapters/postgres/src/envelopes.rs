use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use leat_app::ports::{EnvelopeStore, Frontier, Payloads, StoreError};
use leat_domain::envelope::{EnvelopeHash, Place};
use leat_domain::{Direction, Event, Position, StreamName};
use leat_sql::{Columns, frontier_rows, key_row, place_row, sequence_row};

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
    ) -> Result<Vec<(usize, Place)>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.topic_sequences($1, $2, $3, $4)")
            .bind(i64::from(originator))
            .bind(column(streams, |(stream, _)| stream.as_str()))
            .bind(column(streams, |(_, bound)| bound.cast_signed()))
            .bind(through.cast_signed());
        self.all(Work::Bulk, query).await?.iter().map(sequence_row).collect()
    }

    async fn first_of(
        &self,
        originator: u32,
        sequences: RangeInclusive<u64>,
        count: u32,
    ) -> Result<Vec<Place>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.scan_envelopes($1, $2, $3, $4)")
            .bind(i64::from(originator))
            .bind(sequences.start().cast_signed())
            .bind(sequences.end().cast_signed())
            .bind(i64::from(count));
        self.all(Work::Bulk, query).await?.iter().map(place_row).collect()
    }

    async fn newest(&self, streams: &[StreamName]) -> Result<Vec<Option<Position>>, StoreError> {
        let query =
            sqlx::query("SELECT * FROM leat.newest_envelopes($1)").bind(column(streams, StreamName::as_str));
        self.all(Work::Bulk, query).await?.iter().map(|row| row.optional_number(0)).collect()
    }

    async fn copies(&self, hashes: &[EnvelopeHash]) -> Result<Vec<Option<Position>>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.envelope_copies($1, $2)")
            .bind(column(hashes, |hash| *hash.event_ids().start()))
            .bind(column(hashes, |hash| *hash.event_ids().end()));
        self.all(Work::Lookup, query).await?.iter().map(|row| row.optional_number(0)).collect()
    }

    async fn envelopes(&self, positions: &[Position], bytes_max: u32) -> Result<Vec<Arc<Event>>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.load(leat.locate_envelopes($1), $2)")
            .bind(column(positions, |position| position.signed()));
        let rows = self.load_along(query, Direction::Forwards, Payloads::UpTo(bytes_max)).await?;
        Ok(rows.into_iter().map(|row| row.event).collect())
    }

    async fn signing_key(&self, candidate: [u8; 32]) -> Result<[u8; 32], StoreError> {
        key_row(
            &self.one(Work::Lookup, sqlx::query("CALL leat.claim_signing_key($1)").bind(candidate)).await?,
        )
    }
}
