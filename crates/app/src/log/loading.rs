//! Reads events from the store within the memory budget.

use std::sync::Arc;

use backon::Retryable;
use leat_domain::{Event, EventRef};
use tokio::sync::Semaphore;

use super::{Log, PAGE_BYTES, PAGE_ROWS};
use crate::Error;
use crate::ports::{Payloads, Row, StoreError};
use crate::runtime::{Backoff, Holder, Memory};

const PAGE_BYTES_MIN: usize = 32 << 10;
/// A page takes no more than one part in this many of the memory that is free for readers.
const PAGES_IN_ROOM: usize = 32;
/// The budget that each read under way calls for. A page's last event can overshoot its lease by 16 MiB, and the
/// database's driver holds a copy or two meanwhile.
const BUDGET_PER_READ: usize = 128 << 20;
/// No store has more connections for pages.
const READS_MAX: usize = 6;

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

    pub(super) fn page_bytes(&self) -> u32 {
        (self.memory().room(Holder::Pages) / PAGES_IN_ROOM).clamp(PAGE_BYTES_MIN, PAGE_BYTES as usize) as u32
    }

    /// Waits until there is memory for `payloads`, runs `read`, and counts the events that it returns.
    pub(crate) async fn load(
        &self,
        payloads: Payloads,
        read: impl Future<Output = Result<Vec<Row>, StoreError>> + Send + 'static,
    ) -> Result<Vec<Row>, Error> {
        let bytes = match payloads {
            Payloads::Omit => 0,
            Payloads::UpTo(bytes) => (bytes as usize).min(self.memory().limit(Holder::Pages)),
        };
        let log = self.clone();
        // A task of its own, since a caller whose client has stalled may not be polled again, and would keep its turn.
        let task = self.tasks().spawn_for_call("page", async move {
            let _turn = log.0.read_turns.acquire().await;
            let _room = log.memory().lease(Holder::Pages, bytes).await?;
            let mut rows = read.await?;
            rows.iter_mut().for_each(|row| log.resident().admit(&mut row.event, Holder::Pages));
            Ok(rows)
        });
        task.await.map_err(|_| Error::ShuttingDown)?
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
        let rows = tokio::select! {
            rows = fetch.retry(Backoff::default()).when(Error::is_transient) => rows?,
            () = self.closing() => return Err(Error::ShuttingDown),
        };
        found.extend(rows.into_iter().map(|row| row.event));
        Ok(found)
    }
}
