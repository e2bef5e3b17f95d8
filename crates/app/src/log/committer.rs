//! The task that holds the writer's role. It gathers the batches of all nodes, has the ledger plan them,
//! and commits them with one compare-and-swap.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::{Fence, Role};
use leat_domain::{Commit, Head, Plan, Position, RECENT_IDS_MAX, Write};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, interval_at, sleep};

use super::planner::Planner;
use super::retry_pauses;
use super::tail::Tail;
use super::watcher::Watcher;
use super::writer::{BATCH_BYTES_MAX, Outcome};
use crate::cluster::{Cluster, Tenure};
use crate::ports::{Clock, LogStore, StoreError, Swap};
use crate::telemetry::instruments::record_commit;
use crate::{Error, TraceContext};

/// How long a batch goes on repeating an unanswered swap, or planning again after conflicts.
const PERSISTENCE: Duration = Duration::from_secs(3);
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);
/// Half a minute of commits at the highest rate: ample for a lost answer to be settled.
const COMMITS_KEPT: u32 = 65_536;

/// A write on its way to the committer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub(super) write: Arc<Write>,
    /// Of the role that it is made under, if any.
    pub(super) fence: Option<Fence>,
    /// Set if an earlier try went unanswered. Were that in the log, it would be above this position.
    pub(super) tried_after: Option<Position>,
    /// A batch holds the writes of many calls, so each carries its own.
    pub(super) trace: TraceContext,
}

#[derive(Clone)]
pub(super) struct Committer {
    /// Each node has one batch under way at a time, which bounds this.
    jobs: mpsc::UnboundedSender<Job>,
}

struct Job {
    orders: Vec<Order>,
    reply: oneshot::Sender<Result<Vec<Outcome>, Error>>,
}

impl Committer {
    pub fn new(
        store: Arc<dyn LogStore>,
        clock: Arc<dyn Clock>,
        tail: Arc<Tail>,
        watcher: Watcher,
        cluster: Cluster,
    ) -> (Self, impl Future<Output = ()>) {
        let (jobs, inbox) = mpsc::unbounded_channel();
        let planner = Planner::new(store.clone(), clock);
        let task = Task { store, tail, watcher, cluster, planner, is_current: false };
        (Self { jobs }, task.run(inbox))
    }

    /// Fails with [`Error::NoOwner`] unless this node is the writer.
    pub async fn commit(&self, orders: Vec<Order>) -> Result<Vec<Outcome>, Error> {
        let (reply, outcomes) = oneshot::channel();
        self.jobs.send(Job { orders, reply }).map_err(|_| Error::ShuttingDown)?;
        outcomes.await.unwrap_or_else(|_| Err(Error::OutcomeUnknown("the writer stopped".into())))
    }
}

struct Task {
    store: Arc<dyn LogStore>,
    tail: Arc<Tail>,
    watcher: Watcher,
    cluster: Cluster,
    planner: Planner,
    /// False once the ledger is suspected of being behind the log.
    is_current: bool,
}

impl Task {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Job>) {
        let refuse = |job: Job, error: Error| _ = job.reply.send(Err(error));
        while let Some(tenure) = self.cluster.stand_by(&Role::Writer, &mut inbox, refuse).await {
            self.is_current = false;
            self.serve(&tenure, &mut inbox).await;
            if inbox.is_closed() {
                return;
            }
        }
    }

    /// Returns when the role is lost or no longer wanted.
    async fn serve(&mut self, tenure: &Tenure, inbox: &mut mpsc::UnboundedReceiver<Job>) {
        let mut prunes = interval_at(Instant::now() + PRUNE_INTERVAL, PRUNE_INTERVAL);
        let mut pruned_at = Position::ZERO;
        loop {
            let first = tokio::select! {
                biased;
                _ = tenure.lost() => return,
                () = self.cluster.leaving() => return,
                _ = prunes.tick() => {
                    self.prune(tenure, &mut pruned_at);
                    continue;
                }
                job = inbox.recv() => if let Some(job) = job { job } else { return },
            };
            let jobs = gather(first, inbox);
            let orders: Vec<&Order> = jobs.iter().flat_map(|job| &job.orders).collect();
            let mut outcomes = self.decide(tenure, &orders).await.map(Vec::into_iter);
            for Job { orders, reply } in jobs {
                let share = outcomes.as_mut().map(|outcomes| outcomes.take(orders.len()).collect());
                _ = reply.send(share.map_err(|error| error.clone()));
            }
            if matches!(outcomes, Err(Error::NoOwner(_))) {
                return;
            }
        }
    }

    /// No outcome leaves here, not even a refusal, until the store has confirmed what it was planned on.
    async fn decide(&mut self, tenure: &Tenure, orders: &[&Order]) -> Result<Vec<Outcome>, Error> {
        self.watcher.check_health()?;
        let mut barred: Vec<Option<Error>> = vec![None; orders.len()];
        let mut deadline = None;
        loop {
            let head = self.planned_head(tenure).await?;
            bar_forgotten_tries(orders, head.position, &mut barred);
            let open = || orders.iter().zip(&barred).filter(|(_, bar)| bar.is_none()).map(|(order, _)| order);
            let writes: Vec<&Write> = open().map(|order| &*order.write).collect();
            let mut fences = vec![tenure.fence().clone()];
            fences.extend(open().filter_map(|order| order.fence.clone()));

            let Plan { commit, outcomes } = self.planner.plan(&writes).await?;
            let swap = match &commit {
                Some(commit) => self.commit(commit, &fences).await?,
                None if self.store.head(None).await?.0 == head => Swap::Committed,
                None => Swap::Conflict,
            };
            self.is_current = swap == Swap::Committed;
            match swap {
                Swap::Committed => {
                    let mut planned = outcomes.into_iter().map(|outcome| outcome.map_err(Error::from));
                    return Ok(barred
                        .into_iter()
                        .filter_map(|bar| bar.map(Err).or_else(|| planned.next()))
                        .collect());
                }
                Swap::Fenced(0) => return Err(Error::moved()),
                Swap::Fenced(fallen) => {
                    for (order, bar) in orders.iter().zip(&mut barred) {
                        if order.fence.as_ref() == fences.get(fallen) {
                            *bar = Some(StoreError::Fenced.into());
                        }
                    }
                }
                Swap::Conflict | Swap::Forgotten => {}
            }
            if Instant::now() > *deadline.get_or_insert(Instant::now() + PERSISTENCE) {
                return Err(Error::Overloaded);
            }
        }
    }

    async fn planned_head(&mut self, tenure: &Tenure) -> Result<Head, Error> {
        if !self.is_current {
            // If the log was rewound, readers must learn of it before its positions are given out again.
            self.watcher.true_head().await?;
            tenure.check().map_err(|_| Error::moved())?;
            self.planner.resume().await?;
        }
        Ok(self.planner.ledger.head())
    }

    async fn commit(&mut self, commit: &Commit, fences: &[Fence]) -> Result<Swap, Error> {
        let began = Instant::now();
        let settled = settle(self.store.as_ref(), &self.watcher, commit, fences).await;
        if settled == Ok(Swap::Committed) {
            record_commit(commit, began.elapsed());
            self.tail.note_commit(commit.head);
            self.tail.publish(commit.after.position, commit.head.position, &commit.events);
        } else {
            // If an unsettled swap lands after all, the next one conflicts with it, and the ledger learns of it then.
            self.planner.ledger.retract(commit);
            self.is_current = false;
        }
        settled
    }

    fn prune(&self, tenure: &Tenure, pruned_at: &mut Position) {
        let head = self.tail.commit().position;
        if std::mem::replace(pruned_at, head) != head {
            let (store, fence) = (self.store.clone(), tenure.fence().clone());
            tokio::spawn(async move {
                if let Err(error) = store.prune_commits(&fence, COMMITS_KEPT).await {
                    tracing::warn!(%error, "could not prune old commits");
                }
            });
        }
    }
}

/// A swap that got no answer may have gone in, so its writes must not be planned again. Only the
/// same swap, repeated, can tell.
async fn settle(
    store: &dyn LogStore,
    watcher: &Watcher,
    commit: &Commit,
    fences: &[Fence],
) -> Result<Swap, Error> {
    let mut cause = match store.swap(commit, fences).await {
        Err(StoreError::Unavailable(cause)) => cause,
        answer => return Ok(answer?),
    };
    let deadline = Instant::now() + PERSISTENCE;
    for pause in retry_pauses().take_while(|_| Instant::now() < deadline && watcher.check_health().is_ok()) {
        sleep(pause).await;
        match store.swap(commit, fences).await {
            Ok(Swap::Forgotten) => break,
            // The first try may still be under way. The successor's claim ends it, so the successor can tell.
            Ok(Swap::Fenced(_)) => return Err(Error::Unanswered(cause)),
            Ok(swap) => return Ok(swap),
            Err(error) => cause = error.to_string(),
        }
    }
    Err(Error::OutcomeUnknown(cause))
}

fn gather(first: Job, inbox: &mut mpsc::UnboundedReceiver<Job>) -> Vec<Job> {
    let (mut jobs, mut bytes) = (Vec::new(), 0);
    let mut next = Some(first);
    while let Some(job) = next {
        if !job.reply.is_closed() {
            bytes += job.orders.iter().map(|order| order.write.weight()).sum::<usize>();
            jobs.push(job);
        }
        next = if bytes < BATCH_BYTES_MAX { inbox.try_recv().ok() } else { None };
    }
    jobs
}

/// Bars each second try whose first the ledger may no longer recognise, by the time that it comes to it.
fn bar_forgotten_tries(orders: &[&Order], head: Position, barred: &mut [Option<Error>]) {
    let mut end = head.0;
    for (order, bar) in orders.iter().zip(barred) {
        if order.tried_after.is_some_and(|tried| end.saturating_sub(tried.0) > RECENT_IDS_MAX as u64) {
            *bar = Some(Error::OutcomeUnknown(
                "too much was written since its first try went unanswered".into(),
            ));
        }
        end += order.write.event_count() as u64;
    }
}
