//! Builds one index behind the log and keeps it up to date or, if another node does, follows its progress.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::index::{IndexAdditions, IndexProgress, IndexState};
use leat_domain::{Position, Source, Start};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::mirror::mirror;
use crate::catalog::OpenIndex;
use crate::ports::{IndexScript, ScriptEngine, ScriptError};
use crate::runtime::{Backoff, Candidate, Cluster, RoleError, RoleGuard, RoleTask};
use crate::{Caller, Error, Feed, Log, Update};

/// How long progress that added no entry may stay unsaved. Saving it at once would cost every index a write for every
/// commit to the log; losing it costs only evaluating those events again.
const SAVE_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Indexer {
    pub cluster: Cluster,
    pub log: Log,
    pub feed: Feed,
    pub engine: Arc<dyn ScriptEngine>,
    pub index: Arc<OpenIndex>,
}

/// The evaluations of at most one page of the log.
struct EvaluatedPage {
    progress: IndexProgress,
    additions: IndexAdditions,
}

/// Why an indexer must read its row and start again.
#[derive(Debug, thiserror::Error)]
enum Restart {
    #[error("the stored index has changed")]
    RowChanged,
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error(transparent)]
    Other(#[from] Error),
}

impl From<Restart> for RoleError {
    fn from(restart: Restart) -> Self {
        match restart {
            Restart::RowChanged => Self::Transient(restart.to_string()),
            Restart::Script(_) => Self::Fault(restart.to_string()),
            Restart::Other(error) => error.into(),
        }
    }
}

impl RoleTask for Indexer {
    async fn acquire(&mut self, candidate: &Candidate) -> Option<RoleGuard> {
        tokio::select! {
            biased;
            () = self.index.ended() => None,
            guard = candidate.wait(self.keep_mirroring()) => Some(guard),
        }
    }

    /// Any step can be cut short: entries and their watermark are stored together or not at all.
    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        let building = async { self.build(guard, self.resume().await?).await };
        tokio::select! {
            biased;
            () = self.index.ended() => Ok(()),
            _ = guard.ended() => Ok(()),
            Err(restart) = building => Err(restart.into()),
        }
    }
}

impl Indexer {
    /// Brings this node's readers to the stored progress, and returns that.
    async fn resume(&self) -> Result<IndexProgress, Restart> {
        self.log.check_ready()?;
        let stored = self.index.store.index(&self.index.name).await.map_err(Error::from)?;
        let stored =
            stored.filter(|stored| stored.id == self.index.id && stored.state == IndexState::Running);
        let progress = stored.ok_or(Restart::RowChanged)?.progress;
        self.index.resume_at(&self.log, progress.watermark);
        Ok(progress)
    }

    /// Follows the node that builds the index. While that node is unreachable, each retry reads its
    /// progress from the store.
    async fn keep_mirroring(&self) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let generation = self.cluster.generation();
            let mirroring = async {
                self.resume().await?;
                Ok::<_, Restart>(mirror(&self.cluster, &self.log, &self.index).await?)
            };
            let restart = tokio::select! {
                biased;
                cause = generation.ended() => cause.into(),
                Err(restart) = mirroring => restart,
            };
            tracing::debug!(index = %self.index.name, %restart, "following an index starts again");
            backoff.pause().await;
        }
    }

    async fn build(&self, guard: &RoleGuard, progress: IndexProgress) -> Result<Infallible, Restart> {
        if let Some(halt) = progress.halted_at {
            self.index.skipped(halt).await;
            return Err(Restart::RowChanged);
        }
        let script = self.engine.compile(self.index.definition.clone()).await?;
        // One batch is evaluated while the previous one is being saved.
        let (evaluated, unsaved) = mpsc::channel(1);
        tokio::select! {
            restart = self.evaluate(script, progress.clone(), evaluated) => restart,
            restart = self.save(guard, progress, unsaved) => restart,
        }
    }

    /// Reads the whole log rather than `$idx-all`: events that retention hides today can come back.
    async fn evaluate(
        &self,
        mut script: Box<dyn IndexScript>,
        mut progress: IndexProgress,
        evaluated: mpsc::Sender<EvaluatedPage>,
    ) -> Result<Infallible, Restart> {
        let start = Start::At(progress.watermark.next().into());
        let mut feed = self.feed.subscribe(&Caller::Internal, Source::Log(None), start, false).await?;
        loop {
            let Update::Page(page) = feed.next().await? else { continue };
            let events = page.entries.into_iter().map(|entry| entry.event);
            let mut events: Vec<_> = events.filter(|event| event.ordinals.is_some()).collect();
            loop {
                let evaluations =
                    if events.is_empty() { Vec::new() } else { script.evaluate(events.clone()).await? };
                let mut additions = IndexAdditions::default();
                for (event, evaluation) in events.drain(..evaluations.len()).zip(evaluations) {
                    progress.record(&event, evaluation, &mut additions);
                }
                let is_halted = progress.halted_at.is_some();
                if events.is_empty() && !is_halted {
                    progress.watermark = Position(page.next.0.saturating_sub(1));
                }
                let batch = EvaluatedPage { progress: progress.clone(), additions };
                evaluated.send(batch).await.map_err(|_| Error::ShuttingDown)?;
                if is_halted {
                    // `save` ends the build once it has stored the halt.
                    return std::future::pending().await;
                }
                if events.is_empty() {
                    break;
                }
            }
        }
    }

    async fn save(
        &self,
        guard: &RoleGuard,
        mut saved: IndexProgress,
        mut evaluated: mpsc::Receiver<EvaluatedPage>,
    ) -> Result<Infallible, Restart> {
        let mut latest = saved.clone();
        let mut due = Instant::now();
        loop {
            let additions = tokio::select! {
                Some(batch) = evaluated.recv() => {
                    latest = batch.progress;
                    batch.additions
                }
                () = sleep_until(due), if latest != saved => IndexAdditions::default(),
            };
            if additions != IndexAdditions::default() || Instant::now() >= due {
                self.log.confirm(guard).await?;
                let stored = self
                    .index
                    .store
                    .add_entries(guard.fence(), self.index.id, saved.watermark, &latest, &additions)
                    .await;
                if !stored.map_err(Error::from)? {
                    return Err(Restart::RowChanged);
                }
                self.log_failures(&saved, &latest);
                saved = latest.clone();
                due = Instant::now() + SAVE_DELAY;
            }
            self.index.advance(&self.log, latest.watermark, additions.entries);
            if saved.halted_at.is_some() {
                return Err(Restart::RowChanged);
            }
        }
    }

    /// A failure's message and stream are not logged, since whoever reads the server's logs may have no
    /// right to the event.
    fn log_failures(&self, before: &IndexProgress, now: &IndexProgress) {
        let index = &self.index.name;
        if let Some(position) = now.halted_at {
            tracing::error!(%index, %position, "an index is halted by a script that passed a limit: see `leat index info`");
        } else if before.failures == 0 && now.failures > 0 {
            tracing::warn!(%index, "a script failed: `leat index info` shows this and further failures");
        }
    }
}
