//! The log: one writer, one watcher of the head, and the tail that both feed. Reading is in [`crate::feed`].

mod tail;
#[cfg(test)]
mod tests;
mod watcher;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use leat_domain::access::{Action, Policy};
use leat_domain::{Position, Timestamp, Write, Written};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::tail::Tail;
pub use self::tail::{Listener, Taken};
use self::watcher::Watcher;
pub use self::writer::PendingWrite;
use self::writer::Writer;
use crate::access::Gate;
use crate::indexes::Catalog;
use crate::ports::{Clock, LogStore, StoreError};
use crate::{Caller, Error};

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
    watcher: Watcher,
    writer: Writer,
    closing: CancellationToken,
}

impl Log {
    pub async fn start(store: Arc<dyn LogStore>, clock: Arc<dyn Clock>) -> Result<Self, Error> {
        let (head, _) = store.head(None).await?;
        let tail = Arc::new(Tail::new(head));
        let closing = CancellationToken::new();
        let (watcher, watching) = Watcher::new(store.clone(), tail.clone());
        let (writer, writing) = Writer::new(store.clone(), clock.clone(), tail.clone(), watcher.health());
        spawn_vital(watching, &closing);
        spawn_vital(writing, &closing);
        Ok(Self(Arc::new(Shared {
            store,
            clock,
            tail,
            indexes: Catalog::default(),
            gate: Gate::default(),
            watcher,
            writer,
            closing,
        })))
    }

    pub async fn write(&self, caller: &Caller, write: Write) -> Result<Written, Error> {
        self.submit(caller, write).await?.outcome().await
    }

    /// Queues a write without waiting for its commit. Writes are decided in the order they were queued.
    pub async fn submit(&self, caller: &Caller, write: Write) -> Result<PendingWrite, Error> {
        self.authorize(caller, Action::Write(&write))?;
        write.validate(caller.may_touch_envelopes())?;
        self.0.watcher.check_health()?;
        let sets_acls = write.streams().any(Policy::depends_on) && self.gate().is_enforced();
        let mut pending = self.0.writer.submit(write).await?;
        pending.enforcer = sets_acls.then(|| self.clone());
        Ok(pending)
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
fn spawn_vital(task: impl Future<Output = ()> + Send + 'static, closing: &CancellationToken) {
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
