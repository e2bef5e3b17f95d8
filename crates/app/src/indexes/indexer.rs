//! Builds one index behind the log and keeps it up to date or, if another node does, follows its progress.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::Role;
use leat_domain::index::{IndexEntry, IndexProgress, IndexState};
use leat_domain::{Position, Source, Start};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::catalog::OpenIndex;
use crate::cluster::{Place, Tenure};
use crate::log::retry_pauses;
use crate::ports::{IndexScript, ScriptEngine, ScriptError};
use crate::{Caller, Error, Log, Reply, Request, Update};

/// How long progress that brought no entry may stay unsaved. Saving it at once would cost every
/// index a write for every commit to the log; losing it costs only judging those events again.
const SAVE_DELAY: Duration = Duration::from_secs(1);
/// The pause after a failure that is not likely to pass by itself.
const FAULT_PAUSE: Duration = Duration::from_secs(5);
/// How long entries from another node wait for their events to reach the tail, where live readers get them.
const TAIL_WAIT_MAX: Duration = Duration::from_millis(200);

pub(super) struct Indexer {
    pub log: Log,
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

impl Indexer {
    pub fn start(self) {
        tokio::spawn(self.run());
    }

    async fn run(self) {
        let keep_building = async {
            let mut pauses = retry_pauses();
            loop {
                let before = self.index.watermark();
                let Err(setback) = self.keep_up().await;
                if self.index.watermark() > before {
                    pauses = retry_pauses();
                }
                let is_passing = match &setback {
                    Setback::Overtaken | Setback::Other(Error::Rewound | Error::ShuttingDown) => true,
                    Setback::Other(error) => error.is_transient(),
                    Setback::Script(_) => false,
                };
                if is_passing {
                    tracing::debug!(index = %self.index.name, %setback, "indexing starts again");
                    sleep(pauses.next().unwrap_or_default()).await;
                } else {
                    tracing::error!(index = %self.index.name, %setback, "indexing failed, and will be tried again");
                    sleep(FAULT_PAUSE).await;
                }
            }
        };
        // Any step can be cut short: entries and their watermark are stored together or not at all.
        tokio::select! {
            biased;
            () = self.log.closing() => {}
            () = self.index.ended() => {}
            () = keep_building => {}
        }
    }

    async fn keep_up(&self) -> Result<Infallible, Setback> {
        self.log.check_ready()?;
        let (term, role) = (self.log.cluster().term(), Role::Indexer(self.index.id));
        let tenure = self.log.cluster().claim_if_free(&role).await?;
        let stored = self.index.store.index(&self.index.name).await.map_err(Error::from)?;
        let stored =
            stored.filter(|stored| stored.id == self.index.id && stored.state == IndexState::Running);
        let progress = stored.ok_or(Setback::Overtaken)?.progress;
        self.index.resume_at(&self.log, progress.watermark);
        let work = async {
            match &tenure {
                Some(tenure) => self.build(tenure, progress).await,
                None => Ok(self.mirror(role).await?),
            }
        };
        tokio::select! {
            biased;
            cause = term.ended() => Err(cause.into()),
            setback = work => setback,
        }
    }

    /// Passes the owner's entries on to this node's readers. While that fails, each new start finds those
    /// that are stored.
    async fn mirror(&self, role: Role) -> Result<Infallible, Error> {
        let mut search = self.log.cluster().search(role);
        let Some(Place::There(peer)) = search.look().await? else { return Err(Error::moved()) };
        loop {
            let after = self.index.watermark();
            let answer = peer.ask(Request::Entries { index: self.index.id, after }).await;
            search.should_repeat(&answer);
            let Reply::Built { watermark, entries } = answer? else { return Err(Error::misanswered()) };
            match entries {
                _ if watermark <= after => {}
                Some(entries) => {
                    if let Some(last) = entries.last().filter(|_| self.log.tail().is_watched()) {
                        _ = timeout(TAIL_WAIT_MAX, self.log.tail().reached(last.position)).await;
                    }
                    self.index.advance(&self.log, watermark, entries);
                }
                None => self.index.resume_at(&self.log, watermark),
            }
        }
    }

    async fn build(&self, tenure: &Tenure, progress: IndexProgress) -> Result<Infallible, Setback> {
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
        let mut feed = self.log.subscribe(&Caller::Internal, Source::Log(None), start, false).await?;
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
        tenure: &Tenure,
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
