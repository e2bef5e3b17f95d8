//! Reads events from the store within the memory budget.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use leat_domain::{Event, EventRef, Position};
use tokio::sync::Semaphore;

use super::{Log, PAGE_BYTES, PAGE_ROWS, events_through, log_scan};
use crate::Error;
use crate::ports::{Payloads, Row, Scan, StoreError};
use crate::runtime::{Backoff, Holder, Memory};

const PAGE_BYTES_MIN: usize = 32 << 10;
/// A page takes no more than one part in this many of the memory that is free for readers.
const PAGES_IN_ROOM: usize = 32;
/// The budget that each read under way calls for. A page's last event can overshoot its lease by 16 MiB, and the
/// database's driver holds a copy or two meanwhile.
const BUDGET_PER_READ: usize = 128 << 20;
/// No store has more connections for pages.
const READS_MAX: usize = 6;
/// The targets of links may overdraw the budget by one part in this many. Past that, each read of them first pauses
/// for long enough that idle readers have given theirs back.
const OVERDRAFTS_IN_BUDGET: usize = 16;
const OVERDRAFT_PAUSE: Duration = Duration::from_secs(1);

/// The limits of one page.
#[derive(Clone, Copy)]
pub(crate) struct PageSize {
    pub rows: u32,
    pub payloads: Payloads,
}

pub(super) fn read_turns(memory: &Memory) -> Semaphore {
    Semaphore::new((memory.budget() / BUDGET_PER_READ).clamp(2, READS_MAX))
}

impl Log {
    /// The size for the next page, which is smaller when little memory is free.
    pub(crate) fn page_size(&self) -> PageSize {
        let bytes = self.page_bytes();
        PageSize { rows: PAGE_ROWS.min(bytes >> 10), payloads: Payloads::UpTo(bytes) }
    }

    pub(crate) fn page_bytes(&self) -> u32 {
        (self.memory().room(Holder::Pages) / PAGES_IN_ROOM).clamp(PAGE_BYTES_MIN, PAGE_BYTES as usize) as u32
    }

    /// As [`super::read_page`], within the budget.
    pub(crate) async fn load_page(
        &self,
        first: Position,
        last: Position,
    ) -> Result<(Vec<Arc<Event>>, Position), Error> {
        let PageSize { rows, payloads } = self.page_size();
        let scan = Scan { rows_max: rows, payloads, ..log_scan(first, last) };
        Ok(events_through(&scan, self.load_scan(scan.clone()).await?, last))
    }

    /// [`Self::load`] for a plain scan.
    pub(crate) async fn load_scan(&self, scan: Scan) -> Result<Vec<Row>, Error> {
        let log = self.clone();
        self.load(scan.payloads, async move { log.store()?.scan(&scan).await }).await
    }

    /// Waits until there is memory for `payloads`, runs `read`, and counts the events that it returns.
    pub(crate) async fn load(
        &self,
        payloads: Payloads,
        read: impl Future<Output = Result<Vec<Row>, StoreError>> + Send + 'static,
    ) -> Result<Vec<Row>, Error> {
        let bytes = match payloads {
            Payloads::Omit => 0,
            Payloads::UpTo(bytes) => bytes,
        };
        let log = self.clone();
        self.within_budget(bytes, async move { Ok(log.admitted(read.await?)) }).await
    }

    /// Runs `read` once it has a turn and this much memory. It must count the events that it keeps.
    pub(crate) async fn within_budget<T: Send + 'static>(
        &self,
        bytes: u32,
        read: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<T, Error> {
        let (log, bytes) = (self.clone(), (bytes as usize).min(self.memory().limit(Holder::Pages)));
        // A task of its own, since a caller whose client has stalled may not be polled again, and would keep its turn.
        let task = self.tasks().spawn_for_call("page", async move {
            let _turn = log.0.read_turns.acquire().await;
            let _room = log.memory().lease(Holder::Pages, bytes).await?;
            Ok(read.await?)
        });
        task.await.map_err(|_| Error::ShuttingDown)?
    }

    /// As [`Self::load`], for the targets of links. It does not wait in line for memory: its caller holds the page with
    /// the links, and enough such callers would wait for each other for ever.
    pub(crate) async fn load_targets(
        &self,
        read: impl Future<Output = Result<Vec<Row>, StoreError>> + Send + 'static,
    ) -> Result<Vec<Row>, Error> {
        let log = self.clone();
        let task = self.tasks().spawn_for_call("targets", async move {
            let _turn = log.0.target_turns.acquire().await;
            if log.memory().readers_overdraft() > log.memory().budget() / OVERDRAFTS_IN_BUDGET {
                tokio::time::sleep(OVERDRAFT_PAUSE).await;
            }
            Ok(log.admitted(read.await?))
        });
        task.await.map_err(|_| Error::ShuttingDown)?
    }

    fn admitted(&self, mut rows: Vec<Row>) -> Vec<Row> {
        rows.iter_mut().for_each(|row| self.resident().admit(&mut row.event, Holder::Pages));
        rows
    }

    /// The whole of events whose payloads, of `bytes` in all, were given back. Those that a scavenge has removed since
    /// are left out. It rides out a database outage.
    pub(crate) async fn reload(&self, events: &[&Event], bytes: usize) -> Result<Vec<Arc<Event>>, Error> {
        let (mut found, mut missing) = (Vec::new(), Vec::<EventRef>::new());
        for event in events {
            match self.resident().find(event) {
                Some(whole) => found.push(whole),
                None => missing.push(event.reference()),
            }
        }
        if missing.is_empty() {
            return Ok(found);
        }
        // One byte more than they have, so that the answer is not cut short.
        let payloads = Payloads::UpTo(u32::try_from(bytes + 1).unwrap_or(u32::MAX));
        let fetch = || {
            let (log, missing) = (self.clone(), missing.clone());
            self.load(payloads, async move { log.store()?.fetch(&missing, payloads).await })
        };
        let rows = self.through_outages(fetch).await?;
        found.extend(rows.into_iter().map(|row| row.event));
        Ok(found)
    }

    /// Repeats `read` while the database is down, until the node closes.
    pub(crate) async fn through_outages<T, F: Future<Output = Result<T, Error>>>(
        &self,
        read: impl FnMut() -> F,
    ) -> Result<T, Error> {
        tokio::select! {
            outcome = read.retry(Backoff::default()).when(Error::is_transient) => outcome,
            () = self.closing() => Err(Error::ShuttingDown),
        }
    }
}
