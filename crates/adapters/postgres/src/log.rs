use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use leat_app::ports::{LogEnd, LogStore, Payloads, Row, Scan, StoreError, Subset, Swap};
use leat_domain::cluster::{Fence, Role};
use leat_domain::{
    Commit, CounterNames, Counters, Direction, Event, EventRef, Head, Jumps, Position, ReceiptKey, Timestamp,
};
use leat_sql::{Columns, counter_rows, damaged, head_row, jump_rows, state_row};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{Postgres, Row as _};
use uuid::Uuid;

use crate::PostgresStore;
use crate::batch::{column, swap_call};
use crate::pool::Work;
use crate::roles::fenced;

/// The most receipts that one statement deletes, so that it ends well within its deadline.
const RECEIPTS_PRUNED_MAX: i64 = 250_000;

impl PostgresStore {
    pub(crate) async fn all(
        &self,
        work: Work,
        query: Query<'_, Postgres, PgArguments>,
    ) -> Result<Vec<PgRow>, StoreError> {
        self.pool.run(work, async |connection| query.fetch_all(connection).await).await
    }

    pub(crate) async fn one(
        &self,
        work: Work,
        query: Query<'_, Postgres, PgArguments>,
    ) -> Result<PgRow, StoreError> {
        self.all(work, query).await?.pop().ok_or_else(|| StoreError::Damaged("a query gave no row".into()))
    }
}

#[async_trait]
impl LogStore for PostgresStore {
    async fn head(&self, known: Option<Head>) -> Result<LogEnd, StoreError> {
        let query = sqlx::query("SELECT *, leat.clock() FROM leat.log_end($1, $2)")
            .bind(known.map(|head| head.position.signed()))
            .bind(known.map(|head| head.token));
        let asked = Instant::now();
        let row = self.one(Work::Probe, query).await?;
        self.clock.follow(Timestamp(row.try_get("clock").map_err(damaged)?), asked);
        head_row(&row, known)
    }

    async fn jump(&self, last_jump: Position, to: Position, token: Uuid) -> Result<(), StoreError> {
        let call =
            sqlx::query("CALL leat.jump($1, $2, $3)").bind(last_jump.signed()).bind(to.signed()).bind(token);
        self.all(Work::Lookup, call).await.map(drop)
    }

    async fn jumps(&self) -> Result<Jumps, StoreError> {
        let query = sqlx::query("SELECT from_position, to_position FROM leat.jumps ORDER BY to_position");
        jump_rows(&self.all(Work::Probe, query).await?)
    }

    async fn count_through(&self, positions: &[Position]) -> Result<Vec<u64>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.count_through($1)")
            .bind(column(positions, |position| position.signed()));
        self.all(Work::Lookup, query).await?.iter().map(|row| row.number(0)).collect()
    }

    async fn role_state(&self, role: &Role, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.read_role_state($1, $2)")
            .bind(role.to_string())
            .bind(column(keys, |key| &key[..]));
        self.all(Work::Bulk, query).await?.iter().map(state_row).collect()
    }

    async fn swap(&self, commit: &Commit, fences: &[Fence]) -> Result<Swap, StoreError> {
        let event_bytes = commit.events.iter().map(|event| event.weight());
        let bytes = event_bytes.chain(commit.state.iter().map(|change| change.weight())).sum();
        let (call, names) = swap_call(commit, fences, &mut self.known_ids());
        let answer = self.one(Work::Commit(bytes), call).await?;
        Ok(match answer.text(0)? {
            "committed" => {
                let found: Option<Vec<i64>> = answer.try_get(2).map_err(damaged)?;
                self.known_ids().learn(commit, &names, found.unwrap_or_default());
                Swap::Committed
            }
            "possible retry" => Swap::PossibleRetry,
            "forgotten" => Swap::Forgotten,
            "fenced" => Swap::Fenced(answer.number(1)?),
            _ => Swap::Conflict,
        })
    }

    async fn await_durable(&self) -> Result<(), StoreError> {
        self.all(Work::Bulk, sqlx::query("CALL leat.await_durable()")).await.map(drop)
    }

    async fn receipts(&self, keys: &[ReceiptKey]) -> Result<Vec<Option<Position>>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.find_receipts($1)").bind(column(keys, |key| key.0));
        self.all(Work::Lookup, query).await?.iter().map(|row| row.optional_number(0)).collect()
    }

    async fn prune_receipts(&self, fence: &Fence, through: Position) -> Result<(), StoreError> {
        loop {
            let prune = fenced("CALL leat.prune_receipts($1, $2, $3, $4, NULL)", fence)
                .bind(through.signed())
                .bind(RECEIPTS_PRUNED_MAX);
            if self.one(Work::Bulk, prune).await?.integer(0)? < RECEIPTS_PRUNED_MAX {
                return Ok(());
            }
        }
    }

    async fn prune_commits(&self, fence: &Fence, keep: u32) -> Result<(), StoreError> {
        let prune = fenced("CALL leat.prune_commits($1, $2, $3)", fence).bind(i64::from(keep));
        self.all(Work::Bulk, prune).await.map(drop)
    }

    async fn counters(&self, names: &CounterNames) -> Result<Counters, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.counters($1, $2, $3, $4)")
            .bind(column(&names.streams, |stream| stream.as_str()))
            .bind(column(&names.categories, |category| category.as_str()))
            .bind(column(&names.types, |event_type| event_type.as_str()))
            .bind(column(&names.originators, |&originator| i64::from(originator)));
        counter_rows(&self.all(Work::Lookup, query).await?)
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Row>, StoreError> {
        let (subset, name) = match &scan.subset {
            Subset::Log => ("log", ""),
            Subset::Stream(stream) => ("stream", stream.as_str()),
            Subset::Category(category) => ("category", category.as_str()),
            Subset::Type(event_type) => ("type", event_type.as_str()),
        };
        let query = sqlx::query("SELECT * FROM leat.load(leat.scan($1, $2, $3, $4, $5, $6), $7)")
            .bind(subset)
            .bind(name)
            .bind(scan.range.start().signed())
            .bind(scan.range.end().signed())
            .bind(scan.direction == Direction::Forwards)
            .bind(i64::from(scan.rows_max));
        self.load_along(query, scan.direction, scan.payloads).await
    }

    async fn fetch(&self, events: &[EventRef], payloads: Payloads) -> Result<Vec<Row>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.load(leat.locate($1, $2), $3)")
            .bind(column(events, |event| event.stream.as_str()))
            .bind(column(events, |event| event.revision.signed()));
        let name = |event: &Event| EventRef { stream: event.stream.clone(), revision: event.revision };
        self.load_listed(query, events, name, payloads).await
    }

    async fn next_step_back(&self, after: Position, time: Timestamp) -> Result<Option<Position>, StoreError> {
        let step = "SELECT min(position) FROM leat.steps_back WHERE position > $1 AND to_time < $2 AND $2 <= from_time";
        self.one(Work::Lookup, sqlx::query(step).bind(after.signed()).bind(time.0)).await?.optional_number(0)
    }
}
