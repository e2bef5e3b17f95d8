//! The task that holds the writer's role. It gathers the batches of all nodes, has the ledger plan them,
//! and commits them with one compare-and-swap.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::{Fence, Role};
use leat_domain::{
    Attempt, Commit, EarlierTries, Head, Plan, Position, ReceiptExpiry, ReceiptLookup, Refusal, Write,
    Written,
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, interval_at, sleep};
use tracing::Span;

use super::planner::Planner;
use super::{BATCH_BYTES, Outcome};
use crate::ports::{Clock, LogStore, Priority, StoreError, Swap};
use crate::runtime::{
    self, Backoff, Call, Candidate, Cluster, Holder, Inbox, Queue, RoleError, RoleGuard, RoleTask, Stage,
    Tasks,
};
use crate::telemetry::instruments::record_commit;
use crate::{Error, Log, TraceContext};

/// How long a batch goes on repeating an unanswered swap, or planning again after conflicts.
const RETRY_TIME_MAX: Duration = Duration::from_secs(3);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
/// Half a minute of commits at the highest rate. A repeated swap can find its first try only among the commits kept.
const COMMITS_KEPT: u32 = 65_536;

/// A write on its way to the writer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteRequest {
    pub(super) write: Arc<Write>,
    /// The fence of the role that makes this write, if a role does.
    pub(super) fence: Option<Fence>,
    pub(super) earlier: EarlierTries,
    /// A batch holds the writes of many calls, so each write carries its own trace context.
    pub(super) trace: TraceContext,
}

#[derive(Clone)]
pub(super) struct Writer {
    batches: Queue<Vec<WriteRequest>, Vec<Outcome>>,
}

/// One node's batch. The answer has an outcome for each write.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CommitBatch(pub Vec<WriteRequest>);

impl Call for CommitBatch {
    const NAME: &'static str = "commit batch";
    type Service = Writer;
    type Reply = Vec<Outcome>;

    fn role(&self) -> Role {
        Role::Writer
    }

    async fn answer(self, writer: &Writer) -> Result<Vec<Outcome>, Error> {
        let bytes = self.0.iter().map(|request| request.write.weight()).sum();
        // Each node sends one batch at a time, which bounds this queue.
        writer.batches.reserve_at_once(bytes).await?.send(self.0)?.answer().await
    }

    fn forwarded_spans(&self) -> Vec<Span> {
        self.0.iter().map(|request| request.trace.forwarded()).collect()
    }
}

impl Writer {
    pub fn start(store: Arc<dyn LogStore>, clock: Arc<dyn Clock>, cluster: &Cluster, log: Log) -> Self {
        let (batches, inbox) = runtime::queue(cluster.memory(), Holder::Writes, BATCH_BYTES);
        let planner = Planner::new(store.clone(), clock);
        let tasks = cluster.tasks().clone();
        let task = Task { store, log, tasks, inbox, planner, is_current: false };
        cluster.spawn_role(Stage::Writing, Role::Writer, task);
        let writer = Self { batches };
        cluster.serve::<CommitBatch>(writer.clone());
        writer
    }
}

/// How far this writer has pruned.
#[derive(Default)]
struct Pruning {
    /// The head when commits were last pruned.
    commits_at: Position,
    receipts: ReceiptExpiry,
}

struct Task {
    store: Arc<dyn LogStore>,
    log: Log,
    tasks: Tasks,
    inbox: Inbox<Vec<WriteRequest>, Vec<Outcome>>,
    planner: Planner,
    /// The ledger is at the head of the log, as far as this writer knows, and that head is durable.
    is_current: bool,
}

impl RoleTask for Task {
    async fn acquire(&mut self, candidate: &Candidate) -> Option<RoleGuard> {
        Some(candidate.wait(self.inbox.send_away()).await)
    }

    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        self.is_current = false;
        let mut prunes = interval_at(Instant::now() + PRUNE_INTERVAL, PRUNE_INTERVAL);
        let mut pruning = Pruning::default();
        let mut ended = pin!(guard.ended());
        loop {
            let jobs = tokio::select! {
                biased;
                _ = &mut ended => return Ok(()),
                _ = prunes.tick() => {
                    self.prune(guard, &mut pruning);
                    continue;
                }
                jobs = self.inbox.next_batch() => jobs,
            };
            let requests: Vec<&WriteRequest> = jobs.iter().flat_map(|job| &job.request).collect();
            let outcomes = Priority::Writer.scope(self.decide(guard, &requests)).await;
            let has_lost_role = matches!(outcomes, Err(Error::NoOwner(_)));
            runtime::share_answers(jobs, outcomes);
            if has_lost_role {
                return Ok(());
            }
        }
    }
}

impl Task {
    /// Plans and commits a batch. No outcome is returned, not even a refusal, until the store has confirmed the head
    /// that it was planned on.
    async fn decide(&mut self, guard: &RoleGuard, requests: &[&WriteRequest]) -> Result<Vec<Outcome>, Error> {
        self.log.check_health()?;
        // Set for each request whose own role was lost. The rest of the batch is planned again without it.
        let mut failed: Vec<Option<Error>> = vec![None; requests.len()];
        let mut lookup = ReceiptLookup::WhereNeeded;
        let mut deadline = None;
        loop {
            let head = self.planned_head(guard).await?;
            let remaining = || {
                requests
                    .iter()
                    .zip(&failed)
                    .filter(|(_, failure)| failure.is_none())
                    .map(|(request, _)| request)
            };
            let attempts: Vec<Attempt<'_>> = remaining()
                .map(|request| Attempt { write: &request.write, earlier: request.earlier })
                .collect();
            let mut fences = vec![guard.fence().clone()];
            fences.extend(remaining().filter_map(|request| request.fence.clone()));

            let Plan { commit, mut outcomes } = self.planner.plan(&attempts, lookup).await?;
            let swap = match commit {
                Some(commit) => self.commit(commit, &mut outcomes, &fences).await?,
                None => self.confirm_head(head).await?,
            };
            if swap != Swap::WrongAssumption {
                self.is_current = swap == Swap::Committed;
            }
            match swap {
                Swap::Committed | Swap::CommittedOn(_) => {
                    let mut planned = outcomes.into_iter().map(|outcome| outcome.map_err(Error::from));
                    return Ok(failed
                        .into_iter()
                        .filter_map(|failure| failure.map(Err).or_else(|| planned.next()))
                        .collect());
                }
                Swap::Fenced(0) => return Err(Error::moved()),
                Swap::Fenced(lost) => {
                    for (request, failure) in requests.iter().zip(&mut failed) {
                        if request.fence.as_ref() == fences.get(lost) {
                            *failure = Some(StoreError::Fenced.into());
                        }
                    }
                }
                Swap::WrongAssumption => {
                    self.planner.ledger.discard(head, &attempts);
                    lookup = ReceiptLookup::All;
                }
                Swap::Conflict | Swap::Forgotten => {}
            }
            if Instant::now() > *deadline.get_or_insert(Instant::now() + RETRY_TIME_MAX) {
                return Err(Error::Overloaded);
            }
        }
    }

    async fn planned_head(&mut self, guard: &RoleGuard) -> Result<Head, Error> {
        if !self.is_current {
            self.planner.resume().await?;
            // If the ledger resumed on a restored log, this makes the log jump, so that no swap can
            // build on the old head.
            self.log.head().await?;
            // An import begins with a commit, so a swap that was planned before it conflicts, and leads here.
            self.log.check_no_import().await?;
            guard.check().map_err(|_| Error::moved())?;
        }
        Ok(self.planner.ledger.head())
    }

    /// Stands in for the swap of a batch that holds only refusals and retries.
    async fn confirm_head(&self, head: Head) -> Result<Swap, Error> {
        if !self.is_current {
            // The log ends in a commit that this writer has not seen acknowledged, and a standby may lack it.
            self.store.await_durable().await?;
        }
        Ok(if self.store.head(None).await?.head == head { Swap::Committed } else { Swap::Conflict })
    }

    /// Corrects `outcomes` for the counters that the store reports, and then returns a plain `Committed`.
    async fn commit(
        &mut self,
        mut commit: Commit,
        outcomes: &mut [Result<Written, Refusal>],
        fences: &[Fence],
    ) -> Result<Swap, Error> {
        let began = Instant::now();
        let mut settled = settle(self.store.as_ref(), &self.log, &commit, fences).await;
        if let Ok(Swap::CommittedOn(counters)) = &settled {
            settled = if self.planner.ledger.correct(&mut commit, outcomes, counters) {
                Ok(Swap::Committed)
            } else {
                Err(Error::OutcomeUnknown("the database stored a commit that it should have refused".into()))
            };
        } else if settled == Ok(Swap::Committed) && !commit.assumed.is_empty() {
            // An earlier try stored it, and the counters were lost with that answer. The writes are sent again, and
            // get their numbers as retries.
            settled = Err(Error::Unanswered("the database's answer was lost".into()));
        }
        let commit = &commit;
        if settled == Ok(Swap::Committed) {
            self.planner.ledger.confirm(commit);
            record_commit(commit, began.elapsed());
            self.log.tail().note_commit(commit.head);
            self.log.tail().publish(commit.after.position, commit.head.position, &commit.events);
        } else if settled != Ok(Swap::WrongAssumption) {
            // If an unsettled swap lands after all, the next one conflicts with it, and the ledger learns of it then.
            self.planner.ledger.retract(commit);
            self.is_current = false;
        }
        settled
    }

    fn prune(&self, guard: &RoleGuard, pruning: &mut Pruning) {
        let head = self.log.tail().commit().position;
        let has_grown = std::mem::replace(&mut pruning.commits_at, head) != head;
        let expired = pruning.receipts.advance(head, Instant::now().into_std());
        let store = self.store.clone();
        let fence = guard.fence().clone();
        self.tasks.spawn(Stage::Writing, "prune", async move {
            if has_grown && let Err(error) = store.prune_commits(&fence, COMMITS_KEPT).await {
                tracing::warn!(%error, "could not prune old commits");
            }
            if let Some(through) = expired
                && let Err(error) = store.prune_receipts(&fence, through).await
            {
                tracing::warn!(%error, "could not prune old receipts");
            }
        });
    }
}

/// A swap that got no answer may have gone in, so its writes must not be planned again. Only the
/// same swap, repeated, can tell.
async fn settle(store: &dyn LogStore, log: &Log, commit: &Commit, fences: &[Fence]) -> Result<Swap, Error> {
    let mut cause = match store.swap(commit, fences).await {
        Err(StoreError::Unavailable(cause)) => cause,
        answer => return Ok(answer?),
    };
    let deadline = Instant::now() + RETRY_TIME_MAX;
    for pause in Backoff::default().take_while(|_| Instant::now() < deadline && log.check_health().is_ok()) {
        sleep(pause).await;
        match store.swap(commit, fences).await {
            Ok(Swap::Forgotten) => break,
            // The first try may still be running. The next writer's claim fences it off, so only that writer can tell
            // whether it was stored.
            Ok(Swap::Fenced(_)) => return Err(Error::Unanswered(cause)),
            Ok(swap) => return Ok(swap),
            Err(error) => cause = error.to_string(),
        }
    }
    Err(Error::OutcomeUnknown(cause))
}
