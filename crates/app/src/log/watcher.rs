//! Asks the database for the head, on request and on a timer. That one query tells whether the
//! database is up, whether the log was rewound, and whether the tail lacks anything.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::{Direction, Position};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior};

use super::tail::Tail;
use super::{Health, PAGE_PAYLOADS, PAGE_ROWS};
use crate::Error;
use crate::ports::{Lane, Lineage, LogStore, Scan, StoreError};
use crate::runtime::Cluster;

/// The longest that an event which this node did not announce waits for its live readers.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
const QUESTIONS_MAX: usize = 4_096;

type Question = oneshot::Sender<Result<Position, StoreError>>;

#[derive(Clone)]
pub(super) struct Watcher {
    questions: mpsc::Sender<Question>,
    health: watch::Receiver<Health>,
}

impl Watcher {
    pub fn new(
        store: Arc<dyn LogStore>,
        tail: Arc<Tail>,
        cluster: Cluster,
    ) -> (Self, impl Future<Output = ()>) {
        let (questions, inbox) = mpsc::channel(QUESTIONS_MAX);
        let (reporter, health) = watch::channel(Ok(()));
        (Self { questions, health }, Task { store, tail, cluster, health: reporter }.run(inbox))
    }

    /// Callers share a query, but only one that begins after they asked.
    pub async fn true_head(&self) -> Result<Position, Error> {
        self.check_health()?;
        let (question, answer) = oneshot::channel();
        self.questions.send(question).await.map_err(|_| Error::ShuttingDown)?;
        Ok(answer.await.map_err(|_| Error::ShuttingDown)??)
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
    tail: Arc<Tail>,
    cluster: Cluster,
    health: watch::Sender<Health>,
}

impl Task {
    async fn run(self, mut inbox: mpsc::Receiver<Question>) {
        let mut polls = tokio::time::interval_at(Instant::now() + POLL_INTERVAL, POLL_INTERVAL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut questions = Vec::new();
            tokio::select! {
                count = inbox.recv_many(&mut questions, QUESTIONS_MAX) => if count == 0 { return },
                _ = polls.tick() => {}
            }
            let head = self.probe().await;
            self.report(head.clone().map(drop));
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
        let (head, lineage) = self.store.head(Some(known)).await?;
        if lineage == Lineage::Rewound {
            tracing::error!(was = %known.position, now = %head.position, "the log was rewound: acknowledged events are gone");
            self.cluster.lose_roles(Error::Rewound);
            self.tail.rewind(head);
        }
        self.tail.note_commit(head);
        Ok(head.position)
    }

    fn report(&self, health: Health) {
        match (self.health.borrow().is_ok(), &health) {
            (true, Err(error)) => tracing::error!(%error, "calls will fail until the database answers"),
            (false, Ok(())) => tracing::info!("the database answers again"),
            _ => return,
        }
        self.health.send_modify(|reported| *reported = health);
    }

    /// One page at a time, so that questions are not kept waiting.
    async fn fill_tail(&self, head: Position) -> Result<(), StoreError> {
        let after = self.tail.skip_if_unwatched(head);
        if after >= head {
            return Ok(());
        }
        let scan = Scan {
            lane: Lane::Log,
            range: after.next().into()..=head.into(),
            direction: Direction::Forwards,
            rows_max: PAGE_ROWS,
            payloads: PAGE_PAYLOADS,
        };
        let rows = self.store.scan(&scan).await?;
        let through = rows.last().filter(|_| scan.is_cut_short(&rows)).map_or(head, |row| row.event.position);
        self.tail.publish(after, through, &rows.into_iter().map(|row| row.event).collect::<Vec<_>>());
        Ok(())
    }
}
