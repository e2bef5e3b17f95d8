//! The one task that writes. It gathers whatever is waiting, has the ledger plan it, and commits it
//! with one compare-and-swap.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::{
    Commit, Direction, Event, Head, Ledger, Plan, Position, RECENT_IDS_MAX, Refusal, Write, Written,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::tail::Tail;
use super::{Health, retry_pauses};
use crate::Error;
use crate::ports::{Clock, Lane, Lineage, LogStore, Payloads, Scan, StoreError, Swap};
use crate::telemetry::instruments::{AppendTimer, record_commit};

/// Past this, callers wait. A larger write waits until it can have the queue to itself.
const QUEUE_BYTES_MAX: u32 = 64 << 20;
const QUEUE_WAIT_MAX: Duration = Duration::from_secs(30);
/// A batch takes no further write once it is this heavy: a larger one would add latency and no speed.
const BATCH_BYTES_MAX: usize = 2 << 20;
/// How long a batch goes on repeating an unanswered swap, or planning again after conflicts.
const PERSISTENCE: Duration = Duration::from_secs(3);

type Outcome = Result<Written, Error>;

pub(super) struct Writer {
    room: Arc<Semaphore>,
    /// Bounded by `room`.
    queue: mpsc::UnboundedSender<(Write, Receipt)>,
}

struct Receipt {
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
    pub fn new(
        store: Arc<dyn LogStore>,
        clock: Arc<dyn Clock>,
        tail: Arc<Tail>,
        health: watch::Receiver<Health>,
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, inbox) = mpsc::unbounded_channel();
        let task = Task { store, clock, tail, health, ledger: None, is_current: false };
        (Self { room: Arc::new(Semaphore::new(QUEUE_BYTES_MAX as usize)), queue }, task.run(inbox))
    }

    pub async fn submit(&self, write: Write) -> Result<PendingWrite, Error> {
        let timer = AppendTimer::start();
        let weight = u32::try_from(write.weight()).unwrap_or(u32::MAX).min(QUEUE_BYTES_MAX);
        let Ok(Ok(room)) = timeout(QUEUE_WAIT_MAX, self.room.clone().acquire_many_owned(weight)).await else {
            return Err(Error::Overloaded);
        };
        let (reply, outcome) = oneshot::channel();
        self.queue.send((write, Receipt { reply, room })).map_err(|_| Error::ShuttingDown)?;
        Ok(PendingWrite { outcome, timer, enforcer: None })
    }
}

struct Task {
    store: Arc<dyn LogStore>,
    clock: Arc<dyn Clock>,
    tail: Arc<Tail>,
    health: watch::Receiver<Health>,
    ledger: Option<Ledger>,
    /// False once the ledger is suspected of being behind the log.
    is_current: bool,
}

impl Task {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<(Write, Receipt)>) {
        while let Some(first) = inbox.recv().await {
            let (writes, receipts) = gather(first, &mut inbox);
            if writes.is_empty() {
                continue;
            }
            let replies = receipts.into_iter().map(|receipt| receipt.reply);
            match self.decide(&writes).await {
                Ok(outcomes) => {
                    replies.zip(outcomes).for_each(|(to, outcome)| _ = to.send(outcome.map_err(Error::from)))
                }
                Err(error) => replies.for_each(|to| _ = to.send(Err(error.clone()))),
            }
        }
    }

    /// No outcome leaves here, not even a refusal, until the store has confirmed what it was planned on.
    async fn decide(&mut self, writes: &[Write]) -> Result<Vec<Result<Written, Refusal>>, Error> {
        self.health.borrow().clone()?;
        let mut deadline = None;
        loop {
            let (planned_on, Plan { commit, outcomes }) = self.plan(writes).await?;
            self.is_current = match &commit {
                Some(commit) => self.commit(commit).await?,
                None => self.store.head(None).await?.0 == planned_on,
            };
            if self.is_current {
                return Ok(outcomes);
            }
            if Instant::now() > *deadline.get_or_insert(Instant::now() + PERSISTENCE) {
                return Err(Error::Overloaded);
            }
        }
    }

    async fn plan(&mut self, writes: &[Write]) -> Result<(Head, Plan), StoreError> {
        let store = self.store.as_ref();
        let ledger = match &mut self.ledger {
            Some(ledger) if self.is_current => ledger,
            stale => resume(store, stale).await?,
        };
        let names = ledger.missing(writes);
        if !names.is_empty() {
            let counters = store.counters(&names).await?;
            ledger.learn(names, counters);
        }
        let needed = ledger.evidence_needed(writes);
        let mut evidence = Vec::new();
        for (events, payloads) in [(needed.ids, Payloads::Omit), (needed.metadata, Payloads::UpTo(u32::MAX))]
        {
            if !events.is_empty() {
                evidence.extend(store.fetch(&events, payloads).await?.into_iter().map(|row| row.event));
            }
        }
        Ok((ledger.head(), ledger.plan(writes, evidence, Uuid::new_v4(), self.clock.now())))
    }

    /// False if another commit took this one's place.
    async fn commit(&mut self, commit: &Commit) -> Result<bool, Error> {
        let began = Instant::now();
        let settled = self.settle(commit).await;
        if settled == Ok(true) {
            record_commit(commit, began.elapsed());
            self.tail.note_commit(commit.head);
            self.tail.publish(commit.after.position, commit.head.position, &commit.events);
        } else if let Some(ledger) = &mut self.ledger {
            // If an unsettled swap lands after all, the next one conflicts with it, and the ledger learns of it then.
            ledger.retract(commit);
            self.is_current = false;
        }
        settled
    }

    /// A swap that got no answer may have gone in, so its writes must not be planned again. Only the
    /// same swap, repeated, can tell.
    async fn settle(&self, commit: &Commit) -> Result<bool, Error> {
        let mut cause = match self.store.swap(commit).await {
            Ok(swap) => return Ok(swap == Swap::Committed),
            Err(StoreError::Unavailable(cause)) => cause,
            Err(refusal) => return Err(refusal.into()),
        };
        let deadline = Instant::now() + PERSISTENCE;
        for pause in retry_pauses().take_while(|_| Instant::now() < deadline && self.health.borrow().is_ok())
        {
            sleep(pause).await;
            match self.store.swap(commit).await {
                Ok(Swap::Forgotten) => break,
                Ok(swap) => return Ok(swap == Swap::Committed),
                Err(error) => cause = error.to_string(),
            }
        }
        Err(Error::OutcomeUnknown(cause))
    }
}

fn gather(
    first: (Write, Receipt),
    inbox: &mut mpsc::UnboundedReceiver<(Write, Receipt)>,
) -> (Vec<Write>, Vec<Receipt>) {
    let (mut writes, mut receipts, mut bytes) = (Vec::new(), Vec::new(), 0);
    let mut next = Some(first);
    while let Some((write, receipt)) = next {
        if !receipt.reply.is_closed() {
            bytes += receipt.room.num_permits();
            writes.push(write);
            receipts.push(receipt);
        }
        next = if bytes < BATCH_BYTES_MAX { inbox.try_recv().ok() } else { None };
    }
    (writes, receipts)
}

/// Brings the ledger to the true head, with the ids written since it was last current.
async fn resume<'a>(
    store: &dyn LogStore,
    ledger: &'a mut Option<Ledger>,
) -> Result<&'a mut Ledger, StoreError> {
    let (head, lineage) = store.head(ledger.as_ref().map(Ledger::head)).await?;
    if lineage != Lineage::Continued {
        *ledger = None;
    }
    let seen = ledger.as_ref().map_or(Position::ZERO, |ledger| ledger.head().position);
    let scan = Scan {
        lane: Lane::Log,
        range: seen.next().into()..=head.position.into(),
        direction: Direction::Backwards,
        rows_max: RECENT_IDS_MAX as u32,
        payloads: Payloads::Omit,
    };
    let rows = if seen < head.position { store.scan(&scan).await? } else { Vec::new() };
    let ledger = ledger.get_or_insert_default();
    ledger.resume(head, rows.iter().rev().map(|row| -> &Event { &row.event }));
    Ok(ledger)
}
