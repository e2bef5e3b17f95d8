//! Runs queries on `leat.load` and sorts their rows. A query's last parameter is the byte budget, which is bound here.

use std::collections::HashMap;
use std::hash::Hash;

use leat_app::ports::{Payloads, Row, StoreError};
use leat_domain::{Direction, Event};
use leat_sql::{event_row, payload_budget};
use sqlx::Postgres;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;

use crate::PostgresStore;
use crate::pool::Work;

impl PostgresStore {
    /// Loads a scan's rows, sorted by position. Revisions and sequences ascend with positions, so that order suits a
    /// scan of any subset of the log.
    pub(crate) async fn load_along(
        &self,
        query: Query<'_, Postgres, PgArguments>,
        direction: Direction,
        payloads: Payloads,
    ) -> Result<Vec<Row>, StoreError> {
        let mut rows = self.load(query, payloads).await?;
        rows.sort_by_key(|row| row.event.position);
        if direction == Direction::Backwards {
            rows.reverse();
        }
        Ok(rows)
    }

    /// Loads rows in the order of `keys`. A key may be repeated, or have no row.
    pub(crate) async fn load_listed<Key: Hash + Eq>(
        &self,
        query: Query<'_, Postgres, PgArguments>,
        keys: &[Key],
        key_of: impl Fn(&Event) -> Key,
        payloads: Payloads,
    ) -> Result<Vec<Row>, StoreError> {
        let found = self.load(query, payloads).await?;
        let found: HashMap<Key, Row> = found.into_iter().map(|row| (key_of(&row.event), row)).collect();
        let (mut rows, mut bytes) = (Vec::with_capacity(found.len()), 0);
        for row in keys.iter().filter_map(|key| found.get(key)) {
            bytes += row.payload_bytes();
            rows.push(row.clone());
            if payloads.is_reached_by(bytes) {
                break;
            }
        }
        Ok(rows)
    }

    async fn load(
        &self,
        query: Query<'_, Postgres, PgArguments>,
        payloads: Payloads,
    ) -> Result<Vec<Row>, StoreError> {
        let work = if payloads == Payloads::Omit { Work::Lookup } else { Work::Page };
        // Each row is decoded while the database sends the next.
        let query = query.bind(payload_budget(payloads)).map(|row| event_row(&row));
        self.pool.run(work, async |connection| query.fetch_all(connection).await).await?.into_iter().collect()
    }
}
