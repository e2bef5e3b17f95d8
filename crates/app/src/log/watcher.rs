//! Asks the database for the head, on request and on a timer. That one query tells whether the
//! database is up, whether the log was restored or rewound, and whether the tail lacks anything.
//!
//! A restored or rewound log is made to jump before its head is told to anyone. Any node may do that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leat_domain::{Head, Jump, Jumps, Position};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior};
use uuid::Uuid;

use super::tail::Tail;
use super::{Health, read_page};
use crate::Error;
use crate::ports::{Clock, Lineage, LogEnd, LogStore, StoreError};
use crate::runtime::Cluster;

/// The longest that live readers wait for an event whose commit this node was not told of.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Behind a proxy, one outage can give another cause at each probe.
const CAUSE_LOG_PAUSE: Duration = Duration::from_secs(5);
const QUESTIONS_MAX: usize = 4_096;

type Question = oneshot::Sender<Result<Position, StoreError>>;

#[derive(Clone)]
pub(super) struct Watcher {
    questions: mpsc::Sender<Question>,
    health: watch::Receiver<Health>,
    jumps: watch::Receiver<Arc<Jumps>>,
    /// As of the latest look at the head.
    pub is_importing: Arc<AtomicBool>,
}

impl Watcher {
    pub fn new(
        store: Arc<dyn LogStore>,
        clock: Arc<dyn Clock>,
        tail: Arc<Tail>,
        cluster: Cluster,
    ) -> (Self, impl Future<Output = ()>) {
        let (questions, inbox) = mpsc::channel(QUESTIONS_MAX);
        let task = Task {
            store,
            clock,
            tail,
            cluster,
            health: watch::Sender::new(Ok(())),
            jumps: watch::Sender::default(),
            is_importing: Arc::default(),
        };
        let is_importing = task.is_importing.clone();
        (
            Self { questions, health: task.health.subscribe(), jumps: task.jumps.subscribe(), is_importing },
            task.run(inbox),
        )
    }

    /// Reads the head from the database. Concurrent callers share a query, but only one that starts after they asked.
    pub async fn true_head(&self) -> Result<Position, Error> {
        self.check_health()?;
        let (question, answer) = oneshot::channel();
        self.questions.send(question).await.map_err(|_| Error::ShuttingDown)?;
        Ok(answer.await.map_err(|_| Error::ShuttingDown)??)
    }

    pub fn jumps(&self) -> Arc<Jumps> {
        self.jumps.borrow().clone()
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.clone()
    }

    pub fn check_health(&self) -> Health {
        self.health.borrow().clone()
    }
}

struct Task {
    store: Arc<dyn LogStore>,
    clock: Arc<dyn Clock>,
    tail: Arc<Tail>,
    cluster: Cluster,
    health: watch::Sender<Health>,
    jumps: watch::Sender<Arc<Jumps>>,
    is_importing: Arc<AtomicBool>,
}

impl Task {
    async fn run(self, mut inbox: mpsc::Receiver<Question>) {
        let mut polls = tokio::time::interval_at(Instant::now() + POLL_INTERVAL, POLL_INTERVAL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut logged = None;
        loop {
            let mut questions = Vec::new();
            tokio::select! {
                count = inbox.recv_many(&mut questions, QUESTIONS_MAX) => if count == 0 { return },
                _ = polls.tick() => {}
            }
            let head = self.probe().await;
            self.report(head.clone().map(drop), &mut logged);
            questions.into_iter().for_each(|question| _ = question.send(head.clone()));
            let Ok(head) = head else { continue };
            match self.fill_tail(head).await {
                Ok(()) if self.tail.through() < head => polls.reset_immediately(),
                Ok(()) => {}
                Err(error) => tracing::warn!(%error, "could not read the end of the log"),
            }
        }
    }

    async fn probe(&self) -> Result<Position, StoreError> {
        let known = self.tail.commit();
        let mut end = self.read_end(known).await?;
        // The jump comes first. If it fails, the tail still has the lost commit, so the next probe tries again.
        if end.is_relocated || (end.lineage == Lineage::Rewound && !self.has_jumped_over(known)) {
            end = self.jump(known, end).await?;
        }
        // A lost commit that is below every remembered commit looks pruned to the store. A jump over it
        // shows that it was lost.
        let is_lost = end.lineage == Lineage::Forgotten && self.has_jumped_over(known);
        if end.lineage == Lineage::Rewound || is_lost {
            tracing::error!(was = %known.position, "the log was rewound: acknowledged events are gone");
            self.cluster.lose_roles(Error::Rewound);
            self.tail.rewind(end.head);
        }
        self.tail.note_commit(end.head);
        Ok(end.head.position)
    }

    /// Also brings the list of jumps up to date.
    async fn read_end(&self, known: Head) -> Result<LogEnd, StoreError> {
        let end = self.store.head(Some(known)).await?;
        self.is_importing.store(end.is_importing, Ordering::Relaxed);
        if end.last_jump != self.jumps.borrow().last() {
            let jumps = self.store.jumps().await?;
            self.jumps.send_replace(Arc::new(jumps));
        }
        Ok(end)
    }

    fn has_jumped_over(&self, commit: Head) -> bool {
        self.jumps.borrow().over(commit.position).is_some()
    }

    /// Returns the end of the log after the jump, whether this node made it or another was first.
    async fn jump(&self, known: Head, before: LogEnd) -> Result<LogEnd, StoreError> {
        let token = Uuid::new_v4();
        let (_, random) = token.as_u64_pair();
        let target = Jump::target(known.position.max(before.head.position), self.clock.now(), random);
        self.store.jump(before.last_jump, target, token).await?;
        let after = self.read_end(known).await?;
        if after.is_relocated || after.last_jump == before.last_jump {
            return Err(StoreError::Unavailable("the log was restored, and has yet to jump ahead".into()));
        }
        if let Some(Jump { from, to }) = self.jumps.borrow().0.last() {
            tracing::warn!(
                %from, %to,
                "the database was restored, promoted or moved, so positions jump ahead; checkpoints in between are refused"
            );
        }
        Ok(after)
    }

    /// An outage can change its cause, as when a server that was down returns with another password. `logged` is the
    /// cause that was last logged in this outage, and when.
    fn report(&self, health: Health, logged: &mut Option<(StoreError, Instant)>) {
        if *self.health.borrow() != health {
            _ = self.health.send_replace(health.clone());
        }
        match (&health, &*logged) {
            (Ok(()), Some(_)) => tracing::info!("the database answers again"),
            (Err(error), None) => tracing::error!(%error, "calls will fail until the database answers"),
            (Err(error), Some((cause, at))) if error != cause && at.elapsed() >= CAUSE_LOG_PAUSE => {
                tracing::warn!(%error, "the database now fails for another reason");
            }
            _ => return,
        }
        *logged = health.err().map(|error| (error, Instant::now()));
    }

    /// Reads one page into the tail. No more, so that requests for the head are not kept waiting.
    async fn fill_tail(&self, head: Position) -> Result<(), StoreError> {
        let after = self.tail.skip_if_unwatched(head);
        if after >= head {
            return Ok(());
        }
        let (events, through) = read_page(self.store.as_ref(), after.next(), head).await?;
        self.tail.publish(after, through, &events);
        Ok(())
    }
}
