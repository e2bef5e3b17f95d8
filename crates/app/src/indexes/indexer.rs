//! Builds one index behind the log and keeps it up to date or, if another node does, follows its progress.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::index::{IndexEntry, IndexProgress, IndexState};
use leat_domain::{Position, Source, Start};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::mirror::mirror;
use crate::catalog::OpenIndex;
use crate::ports::{IndexScript, ScriptEngine, ScriptError};
use crate::runtime::{Backoff, Candidate, Cluster, RoleError, RoleGuard, RoleTask};
use crate::{Caller, Error, Feed, Log, Update};

/// How long progress that brought no entry may stay unsaved. Saving it at once would cost every
/// index a write for every commit to the log; losing it costs only judging those events again.
const SAVE_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Indexer {
    pub cluster: Cluster,
    pub log: Log,
    pub feed: Feed,
    pub engine: Arc<dyn ScriptEngine>,
    pub index: Arc<OpenIndex>,
}

/// The verdicts on at most one page of the log.
struct Batch {
    progress: IndexProgress,
    entries: Vec<IndexEntry>,
}

/// Why an indexer starts again from what is stored.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error("the stored index has changed")]
    Overtaken,
    #[error(transparent)]
    Script(#[from] ScriptError),
    #[error(transparent)]
    Other(#[from] Error),
}

impl From<Setback> for RoleError {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Overtaken => Self::Transient(setback.to_string()),
            Setback::Script(_) => Self::Fault(setback.to_string()),
            Setback::Other(error) => error.into(),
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
            Err(setback) = building => Err(setback.into()),
        }
    }
}

impl Indexer {
    /// Brings this node's readers to the stored progress, and returns that.
    async fn resume(&self) -> Result<IndexProgress, Setback> {
        self.log.check_ready()?;
        let stored = self.index.store.index(&self.index.name).await.map_err(Error::from)?;
        let stored =
            stored.filter(|stored| stored.id == self.index.id && stored.state == IndexState::Running);
        let progress = stored.ok_or(Setback::Overtaken)?.progress;
        self.index.resume_at(&self.log, progress.watermark);
        Ok(progress)
    }

    /// While the owner cannot be reached, each new try finds the entries that it has stored.
    async fn keep_mirroring(&self) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            let generation = self.cluster.generation();
            let mirroring = async {
                self.resume().await?;
                Ok::<_, Setback>(mirror(&self.cluster, &self.log, &self.index).await?)
            };
            let setback = tokio::select! {
                biased;
                cause = generation.ended() => cause.into(),
                Err(setback) = mirroring => setback,
            };
            tracing::debug!(index = %self.index.name, %setback, "following an index starts again");
            backoff.pause().await;
        }
    }

    async fn build(&self, tenure: &RoleGuard, progress: IndexProgress) -> Result<Infallible, Setback> {
        let script = self.engine.compile(self.index.definition.clone()).await?;
        // One batch is judged while the last is being saved.
        let (judged, unsaved) = mpsc::channel(1);
        tokio::select! {
            setback = self.judge(script.as_ref(), progress.clone(), judged) => setback,
            setback = self.save(tenure, progress, unsaved) => setback,
        }
    }

    /// Reads the whole log rather than `$idx-all`: events that retention hides today can come back.
    async fn judge(
        &self,
        script: &dyn IndexScript,
        mut progress: IndexProgress,
        judged: mpsc::Sender<Batch>,
    ) -> Result<Infallible, Setback> {
        let start = Start::At(progress.watermark.next().into());
        let mut feed = self.feed.subscribe(&Caller::Internal, Source::Log(None), start, false).await?;
        loop {
            let Update::Page(page) = feed.next().await? else { continue };
            let events = page.entries.into_iter().map(|entry| entry.event);
            let mut events: Vec<_> = events.filter(|event| event.ordinals.is_some()).collect();
            loop {
                let verdicts =
                    if events.is_empty() { Vec::new() } else { script.judge(events.clone()).await? };
                let verdicts = events.drain(..verdicts.len()).zip(verdicts);
                let entries = verdicts
                    .filter_map(|(event, verdict)| progress.record(event.position, verdict))
                    .collect();
                if events.is_empty() {
                    progress.watermark = Position(page.next.0.saturating_sub(1));
                }
                judged
                    .send(Batch { progress: progress.clone(), entries })
                    .await
                    .map_err(|_| Error::ShuttingDown)?;
                if events.is_empty() {
                    break;
                }
            }
        }
    }

    async fn save(
        &self,
        tenure: &RoleGuard,
        mut saved: IndexProgress,
        mut judged: mpsc::Receiver<Batch>,
    ) -> Result<Infallible, Setback> {
        let mut latest = saved.clone();
        let mut due = Instant::now();
        loop {
            let entries = tokio::select! {
                Some(batch) = judged.recv() => {
                    latest = batch.progress;
                    batch.entries
                }
                () = sleep_until(due), if latest != saved => Vec::new(),
            };
            if !entries.is_empty() || latest.failures > saved.failures || Instant::now() >= due {
                self.log.confirm(tenure).await?;
                let stored = self
                    .index
                    .store
                    .add_entries(tenure.fence(), self.index.id, saved.watermark, &latest, &entries)
                    .await;
                if !stored.map_err(Error::from)? {
                    return Err(Setback::Overtaken);
                }
                if let Some(failure) = latest.last_failure.as_ref().filter(|_| saved.failures == 0) {
                    tracing::warn!(
                        index = %self.index.name, position = %failure.position, cause = %failure.message,
                        "a script failed, and its event is left out; further failures are only counted",
                    );
                }
                (saved, due) = (latest.clone(), Instant::now() + SAVE_DELAY);
            }
            self.index.advance(&self.log, latest.watermark, entries);
        }
    }
}
