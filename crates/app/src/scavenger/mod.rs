//! Removes hidden and expired events, in steps small enough to run beside live traffic.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use leat_domain::access::Action;
use leat_domain::{Offset, Revision, StreamName};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::log::retry_pauses;
use crate::ports::{Hidden, Lane, Scavenge, ScavengeStore};
use crate::{Caller, Error, Log};

const STEP_ROWS: u32 = 500;
const STEP_STREAMS: u32 = 100;
const COMMANDS_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScavengeStart {
    Started(Uuid),
    AlreadyRunning(Uuid),
}

enum Command {
    Start(oneshot::Sender<Result<ScavengeStart, Error>>),
    Stop(Option<Uuid>, oneshot::Sender<Result<Option<Uuid>, Error>>),
}

#[derive(Clone)]
pub struct Scavenger {
    log: Log,
    commands: mpsc::Sender<Command>,
}

impl Scavenger {
    /// A scavenge that was running when the server last stopped carries on.
    pub async fn start(
        store: Arc<dyn ScavengeStore>,
        log: Log,
        every: Option<Duration>,
    ) -> Result<Self, Error> {
        let (commands, inbox) = mpsc::channel(COMMANDS_MAX);
        let latest = store.load_scavenge().await?;
        tokio::spawn(Task { sweeper: Sweeper { store, log: log.clone() }, every, latest }.run(inbox));
        Ok(Self { log, commands })
    }

    pub async fn begin(&self, caller: &Caller) -> Result<ScavengeStart, Error> {
        self.log.authorize(caller, Action::Operate)?;
        self.ask(Command::Start).await
    }

    /// Stops the scavenge with this id, or without one whichever is running. `None` if there is no such scavenge.
    pub async fn stop(&self, caller: &Caller, id: Option<Uuid>) -> Result<Option<Uuid>, Error> {
        self.log.authorize(caller, Action::Operate)?;
        self.ask(|reply| Command::Stop(id, reply)).await
    }

    async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<Result<T, Error>>) -> Command,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.commands.send(command(reply)).await.map_err(|_| Error::ShuttingDown)?;
        answer.await.map_err(|_| Error::ShuttingDown)?
    }
}

struct Task {
    sweeper: Sweeper,
    every: Option<Duration>,
    latest: Option<Scavenge>,
}

impl Task {
    async fn run(mut self, mut inbox: mpsc::Receiver<Command>) {
        let log = self.sweeper.log.clone();
        loop {
            let running = self.running().cloned();
            let sweeper = &self.sweeper;
            // A command cancels the step under way. That is safe, as a step can be repeated.
            let step = async {
                let Some(running) = &running else { return None };
                Some((|| sweeper.step(running.clone())).retry(retry_pauses()).when(Error::is_transient).await)
            };
            let pause = self.pause();
            tokio::select! {
                () = log.closing() => return,
                command = inbox.recv() => match command {
                    Some(Command::Start(reply)) => _ = reply.send(self.begin().await),
                    Some(Command::Stop(id, reply)) => _ = reply.send(self.stop(id).await),
                    None => return,
                },
                Some(outcome) = step => self.record(outcome),
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => if let Err(error) = self.begin().await {
                    tracing::warn!(%error, "could not start the scheduled scavenge");
                    sleep(Duration::from_secs(1)).await;
                },
            }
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
        self.sweeper.store.save_scavenge(&scavenge).await?;
        self.latest = Some(scavenge);
        Ok(())
    }

    fn record(&mut self, outcome: Result<Scavenge, Error>) {
        match (outcome, &mut self.latest) {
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
    }
}

struct Sweeper {
    store: Arc<dyn ScavengeStore>,
    log: Log,
}

impl Sweeper {
    /// Sweeps the next few streams or, after the last, the expired envelopes, and saves the progress.
    async fn step(&self, mut scavenge: Scavenge) -> Result<Scavenge, Error> {
        let streams = self.store.ruled_streams(scavenge.done_through.clone(), STEP_STREAMS).await?;
        for stream in &streams {
            let hidden = self.hidden(stream).await?;
            scavenge.removed += drain(|| self.store.remove_hidden(&hidden, STEP_ROWS)).await?;
        }
        if let Some(last) = streams.last() {
            scavenge.done_through = Some(last.clone());
        } else {
            let now = self.log.now();
            scavenge.removed += drain(|| self.store.remove_expired(now, STEP_ROWS)).await?;
            scavenge.ended = Some(self.log.now());
        }
        self.store.save_scavenge(&scavenge).await?;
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
