//! Appending. Each node queues its writes and forwards them, in batches, to the one writer, which commits them.

mod forwarder;
mod planner;
mod series;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use leat_domain::access::{Action, Policy};
use leat_domain::cluster::Fence;
use leat_domain::{EarlierTries, Refusal, ReservedStreams, Write, Written};

use self::writer::{WriteRequest, Writer};
use crate::gate::Gate;
use crate::ports::{Clock, LogStore};
use crate::runtime::{Cluster, Pending, Queue, RoleGuard};
use crate::telemetry::instruments::AppendTimer;
use crate::{Caller, Error, Log};

/// For a node's queue, and for the writer's. A larger batch would add latency and no speed.
const BATCH_BYTES: usize = 2 << 20;

type Outcome = Result<Written, Error>;

#[derive(Clone)]
pub struct Appender {
    log: Log,
    gate: Gate,
    queue: Queue<WriteRequest, Written>,
}

impl Appender {
    pub(crate) fn start(
        store: Arc<dyn LogStore>,
        clock: Arc<dyn Clock>,
        cluster: &Cluster,
        log: Log,
        gate: Gate,
    ) -> Self {
        let writer = Writer::start(store, clock, cluster, log.clone());
        let queue = forwarder::start(cluster, log.clone(), writer);
        Self { log, gate, queue }
    }

    pub async fn write(&self, caller: &Caller, write: Write) -> Result<Written, Error> {
        self.submit(caller, write).await?.outcome().await
    }

    /// Queues a write without waiting for its commit. Writes are decided in the order they were queued.
    pub async fn submit(&self, caller: &Caller, mut write: Write) -> Result<PendingWrite, Error> {
        if write.sets_metadata()
            && let Some(author) = self.gate.author(caller).await?
        {
            write.set_author(author);
        }
        self.gate.authorize(caller, Action::Write(&write))?;
        write.validate(None)?;
        let sets_acls = write.streams().any(Policy::depends_on) && self.gate.is_enforced();
        let mut pending = self.enqueue(write, None).await?;
        pending.gate = sets_acls.then(|| self.gate.clone());
        Ok(pending)
    }

    /// For a role's own writes, which no ACL applies to. It stores the write only if the role is still this node's.
    pub(crate) async fn write_under(&self, guard: &RoleGuard, write: Write) -> Result<Written, Error> {
        write.validate(None)?;
        self.enqueue(write, Some(guard.fence().clone())).await?.outcome().await
    }

    /// For [`Write::move_staged`]. It is not validated: its events were checked when they were staged, and one that has
    /// grown past a limit by being refused must be stored all the same.
    pub(crate) async fn move_staged(&self, guard: &RoleGuard, write: Write) -> Result<Written, Error> {
        self.enqueue(write, Some(guard.fence().clone())).await?.outcome().await
    }

    /// Waits until every write that is queued now has its answer.
    pub(crate) async fn flush(&self) {
        self.queue.flush().await;
    }

    async fn enqueue(&self, write: Write, fence: Option<Fence>) -> Result<PendingWrite, Error> {
        write.check_role(fence.as_ref().map(|fence| &fence.role))?;
        self.log.check_health()?;
        let timer = AppendTimer::start();
        let room = self.queue.reserve(write.weight()).await?;
        let pending = room.send(WriteRequest {
            write: Arc::new(write),
            fence,
            earlier: EarlierTries::default(),
            trace: timer.trace(),
        })?;
        Ok(PendingWrite { pending, timer, gate: None })
    }
}

/// The right to write one family of reserved streams, and nothing else. No other write can reach them.
#[derive(Clone)]
pub(crate) struct ReservedAppender {
    appender: Appender,
    streams: ReservedStreams,
}

impl ReservedAppender {
    pub fn new(appender: &Appender, streams: ReservedStreams) -> Self {
        Self { appender: appender.clone(), streams }
    }

    /// With a guard, it stores the write only if that role is still this node's.
    pub async fn write(&self, guard: Option<&RoleGuard>, write: Write) -> Result<Written, Error> {
        write.validate(Some(self.streams))?;
        let fence = guard.map(|guard| guard.fence().clone());
        self.appender.enqueue(write, fence).await?.outcome().await
    }
}

/// A write in the queue. Dropping this withdraws the write unless its batch has begun.
pub struct PendingWrite {
    pending: Pending<Written>,
    timer: AppendTimer,
    /// Set for a write that may change an ACL. The change must be in force before the caller gets the answer.
    gate: Option<Gate>,
}

impl PendingWrite {
    pub async fn outcome(self) -> Result<Written, Error> {
        let outcome = self.pending.answer().await;
        self.timer.stop(outcome.as_ref());
        let written = match outcome {
            Err(Error::Refused(Refusal::Denied(denial))) => return Err(denial.into()),
            outcome => outcome?,
        };
        if let Some(gate) = self.gate {
            // The write is stored, so a failure here must not pass for a refusal.
            _ = gate.await_policy(written.position).await;
        }
        Ok(written)
    }
}
