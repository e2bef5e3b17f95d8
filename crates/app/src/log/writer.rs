//! This node's queue of writes. It takes whatever is waiting, as one batch, to the committer, wherever
//! that is. The next batch waits for the answer, so writes are decided in the order they were queued.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::{Fence, Role};
use leat_domain::{Position, Write, Written};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::timeout;

use super::committer::{Committer, Order};
use super::tail::Tail;
use crate::cluster::{Cluster, Place};
use crate::telemetry::instruments::AppendTimer;
use crate::{Error, Reply, Request};

/// Past this, callers wait. A larger write waits until it can have the queue to itself.
const QUEUE_BYTES_MAX: u32 = 64 << 20;
const QUEUE_WAIT_MAX: Duration = Duration::from_secs(30);
/// A batch takes no further write once it is this heavy: a larger one would add latency and no speed.
pub(super) const BATCH_BYTES_MAX: usize = 2 << 20;

pub(super) type Outcome = Result<Written, Error>;

pub(super) struct Writer {
    room: Arc<Semaphore>,
    /// Bounded by `room`.
    queue: mpsc::UnboundedSender<Queued>,
}

struct Queued {
    order: Order,
    reply: oneshot::Sender<Outcome>,
    room: OwnedSemaphorePermit,
}

/// A write in the queue. Dropping this withdraws the write unless its batch has begun.
pub struct PendingWrite {
    outcome: oneshot::Receiver<Outcome>,
    timer: AppendTimer,
    /// Set for a write that may change an ACL, whose caller must find that in force once it has its answer.
    pub(super) enforcer: Option<super::Log>,
}

impl PendingWrite {
    pub async fn outcome(self) -> Outcome {
        let outcome =
            self.outcome.await.unwrap_or_else(|_| Err(Error::OutcomeUnknown("the writer stopped".into())));
        self.timer.stop(outcome.as_ref());
        let written = outcome?;
        if let Some(log) = self.enforcer {
            // The write is stored, so a failure here must not pass for a refusal.
            _ = log.await_acls(written.position).await;
        }
        Ok(written)
    }
}

impl Writer {
    pub fn new(cluster: Cluster, committer: Committer, tail: Arc<Tail>) -> (Self, impl Future<Output = ()>) {
        let (queue, inbox) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(QUEUE_BYTES_MAX as usize));
        (Self { room, queue }, Task { cluster, committer, tail }.run(inbox))
    }

    pub async fn submit(&self, write: Arc<Write>, fence: Option<Fence>) -> Result<PendingWrite, Error> {
        let timer = AppendTimer::start();
        let weight = u32::try_from(write.weight()).unwrap_or(u32::MAX).min(QUEUE_BYTES_MAX);
        let Ok(Ok(room)) = timeout(QUEUE_WAIT_MAX, self.room.clone().acquire_many_owned(weight)).await else {
            return Err(Error::Overloaded);
        };
        let (reply, outcome) = oneshot::channel();
        let order = Order { write, fence, tried_after: None, trace: timer.trace() };
        self.queue.send(Queued { order, reply, room }).map_err(|_| Error::ShuttingDown)?;
        Ok(PendingWrite { outcome, timer, enforcer: None })
    }

    /// Waits until every write that is queued now has its answer.
    pub async fn flush(&self) {
        _ = self.room.acquire_many(QUEUE_BYTES_MAX).await;
    }
}

struct Task {
    cluster: Cluster,
    committer: Committer,
    tail: Arc<Tail>,
}

impl Task {
    async fn run(self, mut inbox: mpsc::UnboundedReceiver<Queued>) {
        while let Some(first) = inbox.recv().await {
            let (mut bytes, mut batch) = (first.room.num_permits(), vec![first]);
            while bytes < BATCH_BYTES_MAX
                && let Ok(next) = inbox.try_recv()
            {
                bytes += next.room.num_permits();
                batch.push(next);
            }
            match self.deliver(&mut batch).await {
                Ok(outcomes) => {
                    batch.into_iter().zip(outcomes).for_each(|(queued, outcome)| queued.answer(outcome))
                }
                Err(error) => batch.into_iter().for_each(|queued| queued.answer(Err(error.clone()))),
            }
        }
    }

    /// The outcomes of the writes that it leaves in the batch.
    async fn deliver(&self, batch: &mut Vec<Queued>) -> Result<Vec<Outcome>, Error> {
        let mut search = self.cluster.search(Role::Writer);
        loop {
            let place = search.next().await?;
            batch.retain(|queued| !queued.reply.is_closed());
            if batch.is_empty() {
                return Ok(Vec::new());
            }
            let head = self.tail.commit().position;
            let orders = batch.iter().map(|queued| queued.order.clone()).collect();
            let outcomes = match place {
                Place::Here => self.committer.commit(orders).await,
                Place::There(peer) => tokio::select! {
                    biased;
                    answer = peer.ask(Request::Write(orders)) => answer.and_then(|reply| match reply {
                        Reply::Written(outcomes) => Ok(outcomes),
                        _ => Err(Error::misanswered()),
                    }),
                    () = abandoned(batch) => return Ok(Vec::new()),
                },
            };
            if !search.should_repeat(&outcomes) {
                return outcomes;
            } else if let Err(Error::Unanswered(cause)) = outcomes {
                prepare_second_tries(batch, head, &cause);
            }
        }
    }
}

/// Completes once every caller has given up.
async fn abandoned(batch: &mut [Queued]) {
    for queued in batch {
        queued.reply.closed().await;
    }
}

/// Only an append's ids can show whether it went in, so any other write ends here.
fn prepare_second_tries(batch: &mut Vec<Queued>, head: Position, cause: &str) {
    for queued in batch.extract_if(.., |queued| !queued.order.write.is_repeatable()) {
        queued.answer(Err(Error::OutcomeUnknown(cause.to_owned())));
    }
    batch.iter_mut().for_each(|queued| _ = queued.order.tried_after.get_or_insert(head));
}

impl Queued {
    /// That a second try has failed seldom says that the first has.
    fn answer(self, outcome: Outcome) {
        _ = self.reply.send(outcome.map_err(|error| match error {
            Error::Refused(refusal) if refusal.rules_out_earlier_tries() => refusal.into(),
            Error::OutcomeUnknown(_) => error,
            _ if self.order.tried_after.is_none() => error,
            _ => Error::OutcomeUnknown("the node that was writing it failed".into()),
        }));
    }
}
