//! Removes hidden and expired events, in steps small enough to run beside live traffic.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use leat_domain::access::Action;
use leat_domain::cluster::Role;
use leat_domain::{Offset, Revision, StreamName};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::cluster::{Place, Tenure};
use crate::log::retry_pauses;
use crate::ports::{Hidden, Lane, Scavenge, ScavengeStore};
use crate::{Answer, Caller, Error, Log, Reply, Request};

const STEP_ROWS: u32 = 500;
const STEP_STREAMS: u32 = 100;
const FAULT_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScavengeStart {
    Started(Uuid),
    AlreadyRunning(Uuid),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ScavengeCommand {
    Begin,
    Stop(Option<Uuid>),
}

type Errand = (ScavengeCommand, oneshot::Sender<Answer>);

#[derive(Clone)]
pub struct Scavenger {
    log: Log,
    /// Each has a call waiting for it, and calls are limited.
    errands: mpsc::UnboundedSender<Errand>,
}

impl Scavenger {
    /// A scavenge that was running when its node stopped carries on.
    pub fn start(store: Arc<dyn ScavengeStore>, log: Log, every: Option<Duration>) -> Self {
        let (errands, mut inbox) = mpsc::unbounded_channel();
        let scavenger = Self { log: log.clone(), errands };
        tokio::spawn(async move {
            let keep_serving = async {
                let refuse = |(_, reply): Errand, error: Error| _ = reply.send(Err(error));
                while let Some(tenure) = log.cluster().stand_by(&Role::Scavenger, &mut inbox, refuse).await {
                    let sweeper = Sweeper { store: store.clone(), log: log.clone(), tenure };
                    if let Err(error) = Task::serve(sweeper, every, &mut inbox).await {
                        tracing::warn!(%error, "the scavenger starts again");
                        sleep(FAULT_PAUSE).await;
                    }
                }
            };
            tokio::select! {
                () = log.closing() => {}
                () = keep_serving => {}
            }
        });
        scavenger
    }

    pub async fn begin(&self, caller: &Caller) -> Result<ScavengeStart, Error> {
        match self.ask(caller, ScavengeCommand::Begin).await? {
            Reply::ScavengeBegun(start) => Ok(start),
            _ => Err(Error::misanswered()),
        }
    }

    /// Stops the scavenge with this id, or without one whichever is running. `None` if there is no such scavenge.
    pub async fn stop(&self, caller: &Caller, id: Option<Uuid>) -> Result<Option<Uuid>, Error> {
        match self.ask(caller, ScavengeCommand::Stop(id)).await? {
            Reply::ScavengeStopped(id) => Ok(id),
            _ => Err(Error::misanswered()),
        }
    }

    async fn ask(&self, caller: &Caller, command: ScavengeCommand) -> Answer {
        self.log.authorize(caller, Action::Operate)?;
        let mut search = self.log.cluster().search(Role::Scavenger);
        loop {
            self.log.check_ready()?;
            let answer = match search.next().await? {
                Place::Here => self.ask_here(command).await,
                Place::There(peer) => peer.ask(Request::Scavenge(command)).await,
            };
            if !search.has_missed(&answer) {
                return answer;
            }
        }
    }

    pub(crate) async fn ask_here(&self, command: ScavengeCommand) -> Answer {
        let (reply, answer) = oneshot::channel();
        self.errands.send((command, reply)).map_err(|_| Error::ShuttingDown)?;
        answer.await.map_err(|_| Error::ShuttingDown)?
    }
}

struct Task {
    sweeper: Sweeper,
    every: Option<Duration>,
    latest: Option<Scavenge>,
}

impl Task {
    /// Returns when the role is lost, or no more commands can come.
    async fn serve(
        sweeper: Sweeper,
        every: Option<Duration>,
        inbox: &mut mpsc::UnboundedReceiver<Errand>,
    ) -> Result<(), Error> {
        let mut task = Self { latest: sweeper.store.load_scavenge().await?, sweeper, every };
        loop {
            let running = task.running().cloned();
            let sweeper = &task.sweeper;
            // A command cancels the step under way. That is safe, as a step can be repeated.
            let step = async {
                let Some(running) = &running else { return None };
                let may_pass = |error: &Error| error.is_transient() && !error.is_fenced();
                Some((|| sweeper.step(running.clone())).retry(retry_pauses()).when(may_pass).await)
            };
            let pause = task.pause();
            tokio::select! {
                _ = sweeper.tenure.lost() => return Ok(()),
                errand = inbox.recv() => {
                    let Some((command, reply)) = errand else { return Ok(()) };
                    let answer = task.obey(command).await;
                    let is_fenced = answer.as_ref().is_err_and(Error::is_fenced);
                    _ = reply.send(answer);
                    if is_fenced {
                        return Ok(());
                    }
                }
                Some(outcome) = step => task.record(outcome)?,
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => task.begin().await.map(drop)?,
            }
        }
    }

    async fn obey(&mut self, command: ScavengeCommand) -> Answer {
        match command {
            ScavengeCommand::Begin => self.begin().await.map(Reply::ScavengeBegun),
            ScavengeCommand::Stop(id) => self.stop(id).await.map(Reply::ScavengeStopped),
        }
    }

    fn running(&self) -> Option<&Scavenge> {
        self.latest.as_ref().filter(|scavenge| scavenge.ended.is_none())
    }

    /// Until the next scheduled scavenge. It counts from the end of the last, so restarts do not put it off.
    fn pause(&self) -> Option<Duration> {
        let every = self.every?;
        let Some(latest) = &self.latest else { return Some(Duration::ZERO) };
        Some(every.saturating_sub(self.sweeper.log.now().since(latest.ended?)))
    }

    async fn begin(&mut self) -> Result<ScavengeStart, Error> {
        if let Some(running) = self.running() {
            return Ok(ScavengeStart::AlreadyRunning(running.id));
        }
        let id = Uuid::new_v4();
        self.save(Scavenge { id, done_through: None, removed: 0, ended: None }).await?;
        tracing::info!(%id, "scavenge started");
        Ok(ScavengeStart::Started(id))
    }

    async fn stop(&mut self, id: Option<Uuid>) -> Result<Option<Uuid>, Error> {
        let Some(running) = self.running().filter(|running| id.is_none_or(|id| id == running.id)).cloned()
        else {
            return Ok(None);
        };
        let id = running.id;
        self.save(Scavenge { ended: Some(self.sweeper.log.now()), ..running }).await?;
        tracing::info!(%id, "scavenge stopped");
        Ok(Some(id))
    }

    async fn save(&mut self, scavenge: Scavenge) -> Result<(), Error> {
        self.sweeper.log.check_ready()?;
        self.sweeper.store.save_scavenge(self.sweeper.tenure.fence(), &scavenge).await?;
        self.latest = Some(scavenge);
        Ok(())
    }

    fn record(&mut self, outcome: Result<Scavenge, Error>) -> Result<(), Error> {
        match (outcome, &mut self.latest) {
            (Err(error), _) if error.is_fenced() => return Err(error),
            (Ok(scavenge), latest) => {
                if scavenge.ended.is_some() {
                    tracing::info!(id = %scavenge.id, removed = scavenge.removed, "scavenge complete");
                }
                *latest = Some(scavenge);
            }
            (Err(error), Some(failed)) => {
                tracing::error!(id = %failed.id, %error, "scavenge failed");
                failed.ended = Some(self.sweeper.log.now());
            }
            (Err(_), None) => unreachable!("only a running scavenge takes steps"),
        }
        Ok(())
    }
}

struct Sweeper {
    store: Arc<dyn ScavengeStore>,
    log: Log,
    tenure: Tenure,
}

impl Sweeper {
    /// Sweeps the next few streams or, after the last, the expired envelopes, and saves the progress.
    async fn step(&self, mut scavenge: Scavenge) -> Result<Scavenge, Error> {
        let fence = self.tenure.fence();
        let streams = self.store.ruled_streams(scavenge.done_through.clone(), STEP_STREAMS).await?;
        for stream in &streams {
            let hidden = self.hidden(stream).await?;
            scavenge.removed += drain(|| self.store.remove_hidden(fence, &hidden, STEP_ROWS)).await?;
        }
        if let Some(last) = streams.last() {
            scavenge.done_through = Some(last.clone());
        } else {
            let now = self.log.now();
            scavenge.removed += drain(|| self.store.remove_expired(fence, now, STEP_ROWS)).await?;
            scavenge.ended = Some(self.log.now());
        }
        self.store.save_scavenge(fence, &scavenge).await?;
        Ok(scavenge)
    }

    async fn hidden(&self, stream: &StreamName) -> Result<Hidden, Error> {
        let state = self.log.stream_state(stream).await?;
        let last = state.last.unwrap_or_default();
        // Never past the end: what is appended from now on has not been judged.
        let mut before = Offset::from(state.retention.first_kept(last).min(state.next_revision()));
        if let Some(oldest) = state.retention.oldest_kept(self.log.now()) {
            let lane = Lane::Stream(stream.clone());
            before = self.log.seek(&lane, before..=last.into(), |event| event.created >= oldest).await?;
        }
        Ok(Hidden { stream: stream.clone(), before: Revision(before.0), last_metadata: state.last_metadata })
    }
}

/// Repeats a removal until it runs dry, resting as long as it works so that live traffic keeps half the database.
async fn drain<F, E>(remove: impl Fn() -> F) -> Result<u64, E>
where
    F: Future<Output = Result<u64, E>>,
{
    let mut total = 0;
    loop {
        let began = Instant::now();
        let removed = remove().await?;
        total += removed;
        if removed < STEP_ROWS.into() {
            return Ok(total);
        }
        sleep_until(Instant::now() + began.elapsed()).await;
    }
}
