use std::ops::Range;
use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use leat_app::ports::{
    FoundOrdinal, LogEnd, LogStore, Payloads, Row, Scan, StoreError, StreamPage, StreamRead, Subset, Swap,
    VisibleRows,
};
use leat_domain::cluster::{Fence, Role};
use leat_domain::{
    Commit, CounterNames, Counters, Direction, Event, EventRef, Head, Jumps, Ordinal, Position, ReceiptKey,
    StateChange, Timestamp,
};
use leat_sql::{
    Columns, EXPIRED_ROWS_MAX, add_stream_row, counter_rows, damaged, head_row, jump_rows, ordinal_row,
    state_entry_row, state_row,
};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{Postgres, Row as _};
use uuid::Uuid;

use crate::PostgresStore;
use crate::batch::{column, found_counters, swap_call};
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
        let look = self.staging.due();
        let query = sqlx::query(
            "SELECT *, leat.is_importing(), leat.clock(),
                    CASE WHEN $4 IS NOT NULL THEN (leat.find_staged($3::pg_snapshot, $4)).first END AS staged
             FROM leat.log_end($1, $2, $5)",
        )
        .bind(known.map(|head| head.position.signed()))
        .bind(known.map(|head| head.token))
        .bind(look.as_ref().and_then(|mark| mark.snapshot.as_deref()))
        .bind(look.as_ref().map(|mark| mark.last.cast_signed()))
        .bind(crate::schema::VERSION as i64);
        let asked = Instant::now();
        let row = self.one(Work::Probe, query).await?;
        self.clock.follow(Timestamp(row.try_get("clock").map_err(damaged)?), asked);
        if row.try_get::<Option<i64>, _>("staged").map_err(damaged)?.is_some() {
            self.staging.found();
        }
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

    async fn scan_role_state(
        &self,
        role: &Role,
        keys: Range<Bytes>,
        rows_max: u32,
    ) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.scan_role_state($1, $2, $3, $4)").bind(role.to_string());
        let query = query.bind(&keys.start[..]).bind(&keys.end[..]).bind(i64::from(rows_max));
        self.all(Work::Bulk, query).await?.iter().map(state_entry_row).collect()
    }

    async fn save_role_state(&self, fence: &Fence, changes: &[StateChange]) -> Result<(), StoreError> {
        let save = fenced("CALL leat.save_role_state($1, $2, $3, $4)", fence)
            .bind(column(changes, |change| &change.key[..]))
            .bind(column(changes, |change| change.value.as_deref()));
        self.all(Work::Bulk, save).await.map(drop)
    }

    async fn remove_role_state(
        &self,
        fence: &Fence,
        keys: Range<Bytes>,
        rows_max: u32,
    ) -> Result<u64, StoreError> {
        let remove = fenced("CALL leat.remove_role_state($1, $2, $3, $4, $5, NULL)", fence);
        let remove = remove.bind(&keys.start[..]).bind(&keys.end[..]).bind(i64::from(rows_max));
        Ok(self.one(Work::Bulk, remove).await?.integer(0)?.try_into()?)
    }

    async fn swap(&self, commit: &Commit, fences: &[Fence]) -> Result<Swap, StoreError> {
        let event_bytes = commit.events.iter().map(|event| event.weight());
        let bytes = event_bytes.chain(commit.state.iter().map(|change| change.weight())).sum();
        let (call, names) = swap_call(commit, fences, &mut self.known_ids());
        let answer = self.one(Work::Commit(bytes), call).await?;
        Ok(match answer.text(0)? {
            outcome @ ("committed" | "committed earlier") => {
                let found: Option<Vec<i64>> = answer.try_get(2).map_err(damaged)?;
                self.known_ids().learn(commit, &names, found.unwrap_or_default());
                if outcome == "committed" && !commit.assumed.is_empty() {
                    let counters: Vec<Option<i64>> = answer.try_get(3).map_err(damaged)?;
                    Swap::CommittedOn(found_counters(&commit.assumed, &counters)?)
                } else {
                    Swap::Committed
                }
            }
            "wrong assumption" => Swap::WrongAssumption,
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
        let query = scanning("SELECT * FROM leat.load(leat.scan($1, $2, $3, $4, $5, $6), $7)", scan);
        self.load_along(query, scan.direction, scan.payloads).await
    }

    async fn scan_visible(&self, scan: &Scan, visible: VisibleRows) -> Result<Vec<Row>, StoreError> {
        let load =
            "SELECT * FROM leat.load(leat.drop_hidden(leat.scan($1, $2, $3, $4, $5, $6), $5, $7, $8), $9)";
        let query = scanning(load, scan).bind(i64::from(visible.rows_max)).bind(visible.now.0);
        self.load_along(query, scan.direction, scan.payloads).await
    }

    async fn fetch_visible(
        &self,
        positions: &[Position],
        direction: Direction,
        visible: VisibleRows,
        payloads: Payloads,
    ) -> Result<Vec<Row>, StoreError> {
        let query =
            sqlx::query("SELECT * FROM leat.load(leat.drop_hidden(leat.locate_sorted($1), $2, $3, $4), $5)")
                .bind(column(positions, |position| position.signed()))
                .bind(direction == Direction::Forwards)
                .bind(i64::from(visible.rows_max))
                .bind(visible.now.0);
        self.load_along(query, direction, payloads).await
    }

    async fn read_streams(
        &self,
        reads: &[StreamRead],
        bytes_max: u32,
        now: Timestamp,
    ) -> Result<Vec<StreamPage>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.read_streams($1, $2, $3, $4, $5, $6, $7)")
            .bind(column(reads, |read| read.stream.as_str()))
            .bind(column(reads, |read| read.start.signed()))
            .bind(column(reads, |read| read.direction == Direction::Forwards))
            .bind(column(reads, |read| i64::from(read.rows_max)))
            .bind(i64::from(bytes_max))
            .bind(EXPIRED_ROWS_MAX)
            .bind(now.0);
        let mut pages = vec![StreamPage::default(); reads.len()];
        for row in self.all(Work::Page, query).await? {
            let index = row.number::<usize>(1)?.wrapping_sub(1);
            let Some((page, read)) = pages.get_mut(index).zip(reads.get(index)) else {
                return Err(StoreError::Damaged("a row belongs to no read".into()));
            };
            add_stream_row(page, &read.stream, &row)?;
        }
        Ok(pages)
    }

    async fn find_ordinal(&self, subset: &Subset, ordinal: Ordinal) -> Result<FoundOrdinal, StoreError> {
        let (kind, name) = kind_and_name(subset);
        let query = sqlx::query("SELECT * FROM leat.find_ordinal($1, $2, $3)")
            .bind(kind == "category")
            .bind(name)
            .bind(ordinal.signed());
        ordinal_row(&self.one(Work::Lookup, query).await?)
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

fn kind_and_name(subset: &Subset) -> (&'static str, &str) {
    match subset {
        Subset::Log => ("log", ""),
        Subset::Stream(stream) => ("stream", stream.as_str()),
        Subset::Category(category) => ("category", category.as_str()),
        Subset::Type(event_type) => ("type", event_type.as_str()),
    }
}

/// Binds the six arguments of `leat.scan`.
fn scanning(sql: &'static str, scan: &Scan) -> Query<'static, Postgres, PgArguments> {
    let (kind, name) = kind_and_name(&scan.subset);
    sqlx::query(sql)
        .bind(kind)
        .bind(name)
        .bind(scan.range.start().signed())
        .bind(scan.range.end().signed())
        .bind(scan.direction == Direction::Forwards)
        .bind(i64::from(scan.rows_max))
}
