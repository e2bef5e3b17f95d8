//! This node's view of the log: its head, its newest events, and whether the database answers.
//!
//! It checks no rights. Callers append through the appender and read through the feed, which do.

mod held;
mod loading;
mod lookups;
mod payload;
mod relay;
mod resident;
mod stream_reads;
mod tail;
#[cfg(test)]
mod tests;
mod times;
mod waking;
mod watcher;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use leat_domain::{Direction, Event, Jumps, Position, Timestamp};
use tokio::sync::{Semaphore, watch};

pub(crate) use self::held::HeldEvents;
pub(crate) use self::loading::PageSize;
pub(crate) use self::lookups::{imported_position, stream_state, stream_states};
pub use self::payload::Payload;
use self::resident::ResidentEvents;
pub use self::tail::{Listener, Taken};
pub(crate) use self::tail::{PolicyPositions, Tail};
use self::waking::WakeQueue;
use self::watcher::Watcher;
use crate::Error;
use crate::ports::{Clock, LogEnd, LogStore, Payloads, Priority, Row, Scan, StoreError, StreamRead, Subset};
use crate::runtime::{self, Cluster, Holder, Memory, Queue, RoleGuard, Stage, Tasks};

/// A page, the most that is read from the store at once, ends at this many rows or this much payload.
pub(crate) const PAGE_ROWS: u32 = 1_000;
const PAGE_BYTES: u32 = 1 << 20;
pub(crate) const PAGE_PAYLOADS: Payloads = Payloads::UpTo(PAGE_BYTES);
/// An event leaves the tail after one to two of these, so that its memory returns when the writing stops.
const TAIL_TIME: Duration = Duration::from_secs(5);

/// Whether the database answered the latest probe.
pub type Health = Result<(), StoreError>;

#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    store: Arc<dyn LogStore>,
    clock: Arc<dyn Clock>,
    tail: Arc<Tail>,
    watcher: Watcher,
    stream_reads: Queue<StreamRead, stream_reads::Reply>,
    tasks: Tasks,
    resident: Arc<ResidentEvents>,
    read_turns: Semaphore,
    target_turns: Semaphore,
}

impl Log {
    pub(crate) async fn start(
        store: Arc<dyn LogStore>,
        clock: Arc<dyn Clock>,
        cluster: &Cluster,
    ) -> Result<Self, Error> {
        let LogEnd { head, is_importing, .. } = store.head(None).await?;
        let (wake_queue, waking) = WakeQueue::new();
        let resident = Arc::new(ResidentEvents::new(cluster.memory().clone()));
        let tail = Arc::new(Tail::new(head, wake_queue, resident.clone()));
        let (watcher, watching) = Watcher::new(store.clone(), clock.clone(), tail.clone(), cluster.clone());
        watcher.is_importing.store(is_importing, Ordering::Relaxed);
        let tasks = cluster.tasks();
        tasks.spawn(Stage::Process, "waker", waking);
        tasks.spawn(Stage::Process, "watcher", Priority::Watcher.scope(watching));
        tasks.spawn(Stage::Process, "reclaimer", cluster.memory().clone().reclaim());
        tasks.spawn(Stage::Process, "tail", age_tail(tail.clone(), resident.clone()));
        let read_turns = loading::read_turns(cluster.memory());
        let (stream_reads, inbox) =
            runtime::queue(cluster.memory(), Holder::Requests, stream_reads::BATCH_BYTES);
        let log = Self(Arc::new(Shared {
            store,
            clock,
            tail,
            watcher,
            stream_reads,
            tasks: tasks.clone(),
            resident,
            read_turns,
            target_turns: loading::read_turns(cluster.memory()),
        }));
        tasks.spawn(Stage::Process, "stream reads", log.clone().serve_stream_reads(inbox));
        relay::start(cluster, &log);
        Ok(log)
    }

    /// The head of the log, read from the database no earlier than this call.
    pub async fn head(&self) -> Result<Position, Error> {
        self.0.watcher.true_head().await
    }

    /// The log's jumps, at least as fresh as the last answer of [`Self::head`].
    pub(crate) fn jumps(&self) -> Arc<Jumps> {
        self.0.watcher.jumps()
    }

    /// Call this before a role saves progress. A database that was rewound may still hold the role's fence, and
    /// progress from before the rewind would skip events.
    pub(crate) async fn confirm(&self, guard: &RoleGuard) -> Result<(), Error> {
        self.head().await?;
        guard.check()
    }

    /// A new listener, which watches no subset yet.
    pub fn listener(&self) -> Listener {
        Listener::new(self.0.tail.clone())
    }

    /// The time by the database's clock.
    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    pub(crate) fn host_now(&self) -> Timestamp {
        self.0.clock.host_now()
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.0.watcher.health()
    }

    pub(crate) fn check_health(&self) -> Health {
        self.0.watcher.check_health()
    }

    /// Fails at once if a call would find the server closing or the database down.
    pub fn check_ready(&self) -> Result<(), Error> {
        if self.0.tasks.is_stopping(Stage::Serving) {
            return Err(Error::ShuttingDown);
        }
        Ok(self.check_health()?)
    }

    /// Whether an import was filling the log at the latest look at the head.
    pub(crate) fn is_importing(&self) -> bool {
        self.0.watcher.is_importing.load(Ordering::Relaxed)
    }

    /// Fails while an import fills the log. It may not know of one that began after the last [`Self::head`].
    pub(crate) async fn check_no_import(&self) -> Result<(), Error> {
        // An import that has just finished must not refuse the first write.
        if self.is_importing() {
            self.head().await?;
        }
        if self.is_importing() { Err(Error::Importing) } else { Ok(()) }
    }

    /// Resolves when subscriptions must end. Reads and writes still work, so that services can wind up.
    pub async fn closing(&self) {
        self.0.tasks.stopping(Stage::Serving).await;
    }

    pub fn memory(&self) -> &Memory {
        self.0.resident.memory()
    }

    pub(crate) fn resident(&self) -> &ResidentEvents {
        &self.0.resident
    }

    pub(crate) fn tasks(&self) -> &Tasks {
        &self.0.tasks
    }

    pub(crate) fn tail(&self) -> &Tail {
        &self.0.tail
    }

    /// The store, unless it is known to be down: waiting for it then would only delay the error.
    pub(crate) fn store(&self) -> Result<&dyn LogStore, StoreError> {
        self.check_health()?;
        Ok(self.0.store.as_ref())
    }
}

async fn age_tail(tail: Arc<Tail>, resident: Arc<ResidentEvents>) {
    loop {
        let old = tail.through();
        tokio::time::sleep(TAIL_TIME).await;
        tail.evict_through(old);
        resident.tidy();
    }
}

/// The first page of the log from `first` to `last`, and the position that the page reaches.
async fn read_page(
    store: &dyn LogStore,
    first: Position,
    last: Position,
) -> Result<(Vec<Arc<Event>>, Position), StoreError> {
    let scan = log_scan(first, last);
    Ok(events_through(&scan, store.scan(&scan).await?, last))
}

fn log_scan(first: Position, last: Position) -> Scan {
    Scan {
        subset: Subset::Log,
        range: first.into()..=last.into(),
        direction: Direction::Forwards,
        rows_max: PAGE_ROWS,
        payloads: PAGE_PAYLOADS,
    }
}

fn events_through(scan: &Scan, rows: Vec<Row>, last: Position) -> (Vec<Arc<Event>>, Position) {
    let through = match rows.last() {
        Some(row) if scan.is_cut_short(&rows) => row.event.position,
        _ => last,
    };
    (rows.into_iter().map(|row| row.event).collect(), through)
}
