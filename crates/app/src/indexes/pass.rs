//! Runs one pass: reads the page that the schedule asks for, and has its indexes evaluate it.

use std::convert::Infallible;
use std::time::Duration;

use leat_domain::index::{Evaluated, IndexAdditions, IndexProgress, LogRange, MemberId, Pass, Schedule};
use leat_domain::{Position, Source, Start};
use tokio::sync::{mpsc, watch};

use super::indexer::Indexer;
use crate::ports::{ScriptBatch, ScriptRunner};
use crate::runtime::Backoff;
use crate::{Caller, Error, Feed, Subscription, Update};

const ENGINE_PAUSE_MIN: Duration = Duration::from_millis(100);
const ENGINE_PAUSE_MAX: Duration = Duration::from_secs(5);

/// What one turn has added to each of its indexes.
pub(super) type TurnResults = Vec<(MemberId, IndexProgress, IndexAdditions)>;

pub(super) struct PassRunner<'a> {
    pass: Pass,
    indexer: &'a Indexer,
    schedule: &'a watch::Sender<Schedule>,
    saver: mpsc::Sender<TurnResults>,
    backoff: Backoff,
}

impl<'a> PassRunner<'a> {
    pub fn new(
        pass: Pass,
        indexer: &'a Indexer,
        schedule: &'a watch::Sender<Schedule>,
        saver: mpsc::Sender<TurnResults>,
    ) -> Self {
        Self { pass, indexer, schedule, saver, backoff: Backoff::between(ENGINE_PAUSE_MIN, ENGINE_PAUSE_MAX) }
    }

    pub async fn run(mut self) -> Result<Infallible, Error> {
        loop {
            self.until(|schedule| schedule.start(self.pass).is_some()).await;
            // Both are dropped when the pass has no index left, which frees the scripts' process.
            let mut reader = Reader { feed: self.indexer.feed.clone(), subscription: None, last: None };
            let mut scripts = self.indexer.engine.runner();
            let mut head = self.head().await?;
            while let Some(start) = self.promote(head) {
                // Read before the turn and used after it, since a busy log is always a little ahead.
                head = self.head().await?;
                if head.is_some_and(|head| start > head) {
                    continue;
                }
                let range = tokio::select! {
                    biased;
                    () = self.until(|schedule| schedule.start(self.pass) != Some(start)) => continue,
                    range = reader.read(start) => range?,
                };
                if !self.take_turn(scripts.as_mut(), &range).await? {
                    reader.last = Some(range);
                }
            }
        }
    }

    /// `None` in the live pass, which promotes nobody and can spare the query.
    async fn head(&self) -> Result<Option<Position>, Error> {
        match self.pass {
            Pass::Live => Ok(None),
            Pass::Build | Pass::Slow => self.indexer.feed.log().head().await.map(Some),
        }
    }

    /// Moves the indexes that have reached `head` to the live pass, and returns where the next turn starts.
    fn promote(&self, head: Option<Position>) -> Option<Position> {
        if let Some(head) = head {
            self.schedule.send_if_modified(|schedule| schedule.promote(self.pass, head));
        }
        self.schedule.borrow().start(self.pass)
    }

    /// False if some index has not finished `range`.
    async fn take_turn(&mut self, scripts: &mut dyn ScriptRunner, range: &LogRange) -> Result<bool, Error> {
        let (members, indexes): (Vec<_>, Vec<_>) =
            self.schedule.borrow().turn(self.pass, &range.positions).into_iter().unzip();
        let batch = ScriptBatch { indexes, events: range.events.clone(), is_alone: self.pass == Pass::Slow };
        let outcome = if batch.events.is_empty() {
            Ok(vec![Evaluated::default(); members.len()])
        } else {
            tokio::select! {
                biased;
                () = self.until(|schedule| !members.iter().any(|&id| schedule.contains(id))) => return Ok(true),
                outcome = scripts.evaluate(&batch) => outcome,
            }
        };
        let answers = match outcome {
            Ok(answers) => {
                self.backoff.reset();
                answers
            }
            Err(error) => {
                tracing::error!(%error, "the scripts of some indexes could not run, and will be tried again");
                self.backoff.pause().await;
                // One of the scripts may be the cause, so each goes on alone.
                vec![Evaluated { is_slow: true, ..Evaluated::default() }; members.len()]
            }
        };
        let is_finished = answers.iter().all(|answer| answer.count == range.events.len());

        // The results must be queued before another pass can take their indexes on.
        let permit = self.saver.reserve().await.map_err(|_| Error::ShuttingDown)?;
        self.schedule.send_modify(|schedule| {
            let results = members.into_iter().zip(answers).filter_map(|(id, answer)| {
                let (progress, additions) = schedule.record(id, range, answer)?;
                Some((id, progress, additions))
            });
            permit.send(results.collect());
        });
        Ok(is_finished)
    }

    async fn until(&self, condition: impl FnMut(&Schedule) -> bool) {
        _ = self.schedule.subscribe().wait_for(condition).await;
    }
}

/// Reads the whole log rather than `$idx-all`: events that retention hides today can come back. Those of a
/// tombstoned stream cannot, and an entry that is stored while they are being erased would outlast them.
struct Reader {
    feed: Feed,
    subscription: Option<Subscription>,
    /// The last range, if a turn has left a part of it.
    last: Option<LogRange>,
}

impl Reader {
    /// Waits for a range that begins at `start`.
    async fn read(&mut self, start: Position) -> Result<LogRange, Error> {
        if let Some(mut last) = self.last.take().filter(|last| last.positions.contains(&start)) {
            last.positions.start = start;
            last.events.retain(|event| event.position >= start);
            return Ok(last);
        }
        let subscription = match self.subscription.take().filter(|kept| kept.offset() == start.into()) {
            Some(kept) => kept,
            None => self
                .feed
                .subscribe(&Caller::Internal, Source::Log(None), Start::At(start.into()), false)
                .await?
                .omit_tombstoned(),
        };
        let subscription = self.subscription.insert(subscription);
        loop {
            if let Update::Page(page) = subscription.next().await? {
                let events = page.entries.into_iter().map(|entry| entry.event);
                let events = events.filter(|event| event.ordinals.is_some()).collect();
                return Ok(LogRange { positions: start..Position(page.next.0), events });
            }
        }
    }
}
