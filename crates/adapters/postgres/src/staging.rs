//! Finds and reads the events that `leat.append` has staged.

use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use leat_app::ports::{Committed, StagedPage, StagingMark, StagingStore, StoreError};
use leat_domain::{ContentType, EventId, EventType, NewEvent, StagedEvent, StreamName};
use leat_sql::{Columns, damaged};
use sqlx::Row as _;
use sqlx::postgres::PgRow;
use tokio::sync::oneshot;

use crate::PostgresStore;
use crate::pool::Work;

const PAGE_EVENTS: i64 = 1_000;
const PAGE_BYTES: i64 = 1 << 20;
/// Under load the head is read thousands of times a second, and only some of those reads look for staged events.
const LOOK_PAUSE: Duration = Duration::from_millis(20);

/// Lets the queries for the head look for staged events, so that waiting for those costs no query.
#[derive(Default)]
pub struct StagingWatch(Mutex<Option<Waiter>>);

struct Waiter {
    moved: StagingMark,
    next_look: Instant,
    found: oneshot::Sender<()>,
}

impl StagingWatch {
    /// The mark from which the next query should look, if it should.
    pub fn due(&self) -> Option<StagingMark> {
        let now = Instant::now();
        let mut waiter = self.lock();
        let waiter = waiter.as_mut().filter(|waiter| now >= waiter.next_look && !waiter.found.is_closed())?;
        waiter.next_look = now + LOOK_PAUSE;
        Some(waiter.moved.clone())
    }

    pub fn found(&self) {
        if let Some(waiter) = self.lock().take() {
            _ = waiter.found.send(());
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Waiter>> {
        self.0.lock().expect("nothing panics while it holds the waiter")
    }
}

#[async_trait]
impl StagingStore for PostgresStore {
    async fn find_staged(&self, moved: &StagingMark) -> Result<Committed, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.find_staged($1::pg_snapshot, $2)");
        let row = self.one(Work::Bulk, query.bind(&moved.snapshot).bind(moved.last.cast_signed())).await?;
        let mark = StagingMark { snapshot: Some(row.text(0)?.into()), last: row.number(2)? };
        Ok(Committed { first: row.optional_number(1)?, mark })
    }

    async fn await_staged(&self, moved: &StagingMark) {
        let (found, answer) = oneshot::channel();
        *self.staging.lock() = Some(Waiter { moved: moved.clone(), next_look: Instant::now(), found });
        _ = answer.await;
    }

    async fn read_staged(&self, numbers: RangeInclusive<u64>) -> Result<StagedPage, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.read_staged($1, $2, $3, $4)")
            .bind(numbers.start().cast_signed())
            .bind(numbers.end().cast_signed())
            .bind(PAGE_EVENTS)
            .bind(PAGE_BYTES);
        let mut rows = self.all(Work::Bulk, query).await?;
        let next = rows.pop().map(|end| end.optional_number(0)).transpose()?.flatten();
        Ok(StagedPage { events: rows.into_iter().map(staged_row).collect::<Result<_, _>>()?, next })
    }

    async fn erased(&self, streams: &[StreamName]) -> Result<Vec<StreamName>, StoreError> {
        let query = sqlx::query("SELECT name FROM leat.streams WHERE name = ANY ($1) AND is_erased")
            .bind(Vec::from_iter(streams.iter().map(StreamName::as_str)));
        self.all(Work::Bulk, query).await?.iter().map(|row| Ok(StreamName::new(row.text(0)?)?)).collect()
    }
}

fn staged_row(row: PgRow) -> Result<StagedEvent, StoreError> {
    let bytes = |column: usize| row.try_get::<Vec<u8>, _>(column).map(Bytes::from).map_err(damaged);
    let event = NewEvent {
        event_type: EventType::new(row.text(2)?)?,
        id: EventId(row.try_get(3).map_err(damaged)?),
        content_type: if row.flag(4)? { ContentType::Json } else { ContentType::Binary },
        data: bytes(5)?,
        metadata: bytes(6)?,
        origin: None,
    };
    Ok(StagedEvent { number: row.number(0)?, stream: StreamName::new(row.text(1)?)?, event })
}
