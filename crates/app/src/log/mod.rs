//! The log: one committer among all nodes and, on each, a queue of writes, a watcher of the head and a tail.
//! Reading is in [`crate::feed`].

mod committer;
mod planner;
mod relay;
mod series;
mod tail;
#[cfg(test)]
mod tests;
mod waking;
mod watcher;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use leat_domain::access::{Action, Policy};
use leat_domain::{Position, Timestamp, Write, Written};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Span;

use self::committer::Committer;
pub(crate) use self::committer::Order;
pub(crate) use self::relay::LONG_POLL;
pub(crate) use self::tail::Tail;
pub use self::tail::{Listener, Taken};
use self::waking::Ringer;
use self::watcher::Watcher;
pub use self::writer::PendingWrite;
use self::writer::Writer;
use crate::access::Gate;
use crate::cluster::{Cluster, Tenure};
use crate::indexes::Catalog;
use crate::ports::{Clock, LogStore, StoreError};
use crate::{Answer, Caller, Error, Reply};

/// Whether the database answered the latest probe.
pub type Health = Result<(), StoreError>;

/// A handle on the log. Its tasks end when the last clone is dropped.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    store: Arc<dyn LogStore>,
    clock: Arc<dyn Clock>,
    tail: Arc<Tail>,
    indexes: Catalog,
    gate: Gate,
    cluster: Cluster,
    watcher: Watcher,
    writer: Writer,
    committer: Committer,
    closing: CancellationToken,
    _ends_tasks: DropGuard,
}

impl Log {
    pub async fn start(
        store: Arc<dyn LogStore>,
        clock: Arc<dyn Clock>,
        cluster: Cluster,
    ) -> Result<Self, Error> {
        let (head, _) = store.head(None).await?;
        let (ringer, ringing) = Ringer::new();
        let tail = Arc::new(Tail::new(head, ringer));
        let (closing, dropped) = (CancellationToken::new(), CancellationToken::new());
        let (watcher, watching) = Watcher::new(store.clone(), tail.clone(), cluster.clone());
        let (committer, committing) =
            Committer::new(store.clone(), clock.clone(), tail.clone(), watcher.clone(), cluster.clone());
        let (writer, writing) = Writer::new(cluster.clone(), committer.clone(), tail.clone());
        let listening = relay::listen(cluster.clone(), tail.clone(), watcher.clone());
        spawn_vital(ringing, &closing);
        spawn_vital(watching, &closing);
        spawn_vital(committing, &closing);
        spawn_vital(writing, &closing);
        spawn_vital(dropped.clone().run_until_cancelled_owned(listening), &closing);
        let (indexes, gate, _ends_tasks) = (Catalog::default(), Gate::default(), dropped.drop_guard());
        let shared = Shared {
            store,
            clock,
            tail,
            indexes,
            gate,
            cluster,
            watcher,
            writer,
            committer,
            closing,
            _ends_tasks,
        };
        Ok(Self(Arc::new(shared)))
    }

    pub async fn write(&self, caller: &Caller, write: Write) -> Result<Written, Error> {
        self.submit(caller, write).await?.outcome().await
    }

    /// Queues a write without waiting for its commit. Writes are decided in the order they were queued.
    pub async fn submit(&self, caller: &Caller, write: impl Into<Arc<Write>>) -> Result<PendingWrite, Error> {
        let write = write.into();
        self.admit(caller, &write)?;
        self.0.watcher.check_health()?;
        let sets_acls = write.streams().any(Policy::depends_on) && self.gate().is_enforced();
        let mut pending = self.0.writer.submit(write, None).await?;
        pending.enforcer = sets_acls.then(|| self.clone());
        Ok(pending)
    }

    fn admit(&self, caller: &Caller, write: &Write) -> Result<(), Error> {
        self.authorize(caller, Action::Write(write))?;
        Ok(write.validate(caller.may_touch_envelopes())?)
    }

    /// Stores the write only if the role is still this node's.
    pub(crate) async fn write_under(&self, tenure: &Tenure, write: Write) -> Result<Written, Error> {
        write.validate(Caller::Internal.may_touch_envelopes())?;
        self.0.watcher.check_health()?;
        self.0.writer.submit(write.into(), Some(tenure.fence().clone())).await?.outcome().await
    }

    /// Commits another node's batch, and never passes it on.
    pub(crate) async fn commit_for_peer(&self, orders: Vec<Order>) -> Answer {
        let _spans: Vec<Span> = orders.iter().map(|order| order.trace.forwarded()).collect();
        self.0.committer.commit(orders).await.map(Reply::Written)
    }

    /// Waits until every write that is queued now has its answer.
    pub(crate) async fn flush(&self) {
        self.0.writer.flush().await;
    }

    /// Comes before a role saves progress. A database that was rewound may still hold the role's fence, and
    /// progress from before would skip the events that now take those positions.
    pub(crate) async fn confirm(&self, tenure: &Tenure) -> Result<(), Error> {
        self.head().await?;
        tenure.check()
    }

    /// The end of the log, no older than this call.
    pub async fn head(&self) -> Result<Position, Error> {
        self.0.watcher.true_head().await
    }

    /// A listener on no lane yet.
    pub fn listener(&self) -> Listener {
        Listener::new(self.0.tail.clone())
    }

    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.0.watcher.health()
    }

    /// Fails at once if a call would find the server closing or the database down.
    pub fn check_ready(&self) -> Result<(), Error> {
        if self.0.closing.is_cancelled() {
            Err(Error::ShuttingDown)
        } else {
            Ok(self.0.watcher.check_health()?)
        }
    }

    /// Ends all subscriptions. Reads and writes still work, so that other services can wind up.
    pub fn close(&self) {
        self.0.closing.cancel();
    }

    pub async fn closing(&self) {
        self.0.closing.cancelled().await;
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    pub(crate) fn tail(&self) -> &Tail {
        &self.0.tail
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.0.gate
    }

    pub(crate) fn indexes(&self) -> &Catalog {
        &self.0.indexes
    }

    /// The store, unless it is known to be down: waiting for it then would only delay the error.
    pub(crate) fn store(&self) -> Result<&dyn LogStore, StoreError> {
        self.0.watcher.check_health().map(|()| self.0.store.as_ref())
    }
}

/// If the task dies of a broken invariant, the log closes: a server without it would only look healthy.
fn spawn_vital(task: impl Future + Send + 'static, closing: &CancellationToken) {
    let guard = closing.clone().drop_guard();
    tokio::spawn(async move {
        let _guard = guard;
        task.await;
    });
}

/// The pauses between tries of background work that must outlast an outage. It never runs out.
pub(crate) fn retry_pauses() -> impl Iterator<Item = Duration> + Send + Sync + Unpin {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_millis(500))
        .with_jitter()
        .without_max_times()
        .build()
}

/// The pause after this many failures in a row, for work that counts them itself.
pub(crate) fn pause_after(failures: u32) -> Duration {
    // The pauses have stopped growing well before the eighth.
    retry_pauses().take(failures.min(8) as usize).last().unwrap_or_default()
}
