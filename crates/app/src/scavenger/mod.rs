//! Removes hidden and expired events, in steps small enough to run beside live traffic.

mod sweeper;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use leat_domain::access::Action;
use leat_domain::cluster::Role;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use uuid::Uuid;

use self::sweeper::Sweeper;
pub(crate) use self::sweeper::{STEP_ROWS, remove_all};
use crate::gate::Gate;
use crate::ports::{Interruption, Scavenge, ScavengeStore};
use crate::runtime::{
    self, Backoff, Call, Candidate, Cluster, Holder, Inbox, Queue, RoleError, RoleGuard, RoleTask, Stage,
};
use crate::{Caller, Error, Log};

/// The task takes one command at a time.
const BATCH_BYTES: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScavengeStart {
    Started(Uuid),
    AlreadyRunning(Uuid),
}

/// The answer is the id of a scavenge that was running: the one that kept another from beginning, or the one
/// that was stopped.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Command {
    Begin(Uuid),
    Stop(Option<Uuid>),
}

impl Call for Command {
    const NAME: &'static str = "scavenge";
    type Service = Queue<Self, Option<Uuid>>;
    type Reply = Option<Uuid>;

    fn role(&self) -> Role {
        Role::Scavenger
    }

    async fn answer(self, commands: &Self::Service) -> Result<Option<Uuid>, Error> {
        commands.ask(self, size_of::<Self>()).await
    }
}

#[derive(Clone)]
pub struct Scavenger {
    store: Arc<dyn ScavengeStore>,
    cluster: Cluster,
    log: Log,
    gate: Gate,
    commands: Queue<Command, Option<Uuid>>,
}

impl Scavenger {
    /// A scavenge that was running when its node stopped carries on.
    pub(crate) fn start(
        store: Arc<dyn ScavengeStore>,
        cluster: &Cluster,
        log: Log,
        gate: Gate,
        every: Option<Duration>,
    ) -> Self {
        let (commands, inbox) = runtime::queue(cluster.memory(), Holder::Requests, BATCH_BYTES);
        cluster.spawn_role(
            Stage::Serving,
            Role::Scavenger,
            ScavengerRole { sweeper: Sweeper::new(store.clone(), log.clone()), every, inbox },
        );
        cluster.serve::<Command>(commands.clone());
        Self { store, cluster: cluster.clone(), log, gate, commands }
    }

    pub async fn begin(&self, caller: &Caller) -> Result<ScavengeStart, Error> {
        let id = Uuid::new_v4();
        let running = self.ask(caller, Command::Begin(id)).await?;
        Ok(running.map_or(ScavengeStart::Started(id), ScavengeStart::AlreadyRunning))
    }

    /// Stops the scavenge with this id, or without one whichever is running. `None` if there is no such scavenge.
    pub async fn stop(&self, caller: &Caller, id: Option<Uuid>) -> Result<Option<Uuid>, Error> {
        self.ask(caller, Command::Stop(id)).await
    }

    /// The newest scavenge, as last saved. It does not ask the task, since a command cancels the step under way.
    pub async fn latest(&self, caller: &Caller) -> Result<Option<Scavenge>, Error> {
        self.gate.authorize(caller, Action::Operate)?;
        self.log.check_health()?;
        Ok(self.store.load_scavenge().await?)
    }

    async fn ask(&self, caller: &Caller, command: Command) -> Result<Option<Uuid>, Error> {
        self.gate.authorize(caller, Action::Operate)?;
        self.log.check_ready()?;
        self.cluster.call(&self.commands, command).await
    }
}

struct ScavengerRole {
    sweeper: Sweeper,
    every: Option<Duration>,
    inbox: Inbox<Command, Option<Uuid>>,
}

impl RoleTask for ScavengerRole {
    async fn acquire(&mut self, candidate: &Candidate) -> Option<RoleGuard> {
        Some(candidate.wait(self.inbox.send_away()).await)
    }

    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        Ok(Task::serve(self.sweeper.clone(), guard.clone(), self.every, &mut self.inbox).await?)
    }
}

struct Task {
    sweeper: Sweeper,
    guard: RoleGuard,
    every: Option<Duration>,
    latest: Option<Scavenge>,
}

impl Task {
    /// Returns when the role ends.
    async fn serve(
        sweeper: Sweeper,
        guard: RoleGuard,
        every: Option<Duration>,
        inbox: &mut Inbox<Command, Option<Uuid>>,
    ) -> Result<(), Error> {
        let mut task = Self { latest: sweeper.store.load_scavenge().await?, sweeper, guard, every };
        loop {
            let running = task.running().cloned();
            let sweeper = &task.sweeper;
            // A command cancels the step under way. That is safe, as a step can be repeated.
            let step = async {
                let Some(running) = &running else { return None };
                let may_pass = |error: &Error| error.is_transient() && !error.is_fenced();
                let attempt = || sweeper.step(task.guard.fence(), running.clone());
                Some(attempt.retry(Backoff::default()).when(may_pass).await)
            };
            let pause = task.pause();
            tokio::select! {
                _ = task.guard.ended() => return Ok(()),
                jobs = inbox.next_batch() => {
                    for job in jobs {
                        let answer = task.obey(job.request).await;
                        let is_fenced = answer.as_ref().is_err_and(Error::is_fenced);
                        job.answer(answer);
                        if is_fenced {
                            return Ok(());
                        }
                    }
                }
                Some(outcome) = step => task.record(outcome).await?,
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {
                    if !task.sweeper.log.is_importing() {
                        task.begin(Uuid::new_v4()).await?;
                    }
                }
            }
        }
    }

    async fn obey(&mut self, command: Command) -> Result<Option<Uuid>, Error> {
        // The step that the command has cancelled may have saved the scavenge's end, and the caller may have seen that.
        if self.running().is_some() {
            self.latest = self.sweeper.store.load_scavenge().await?;
        }
        match command {
            Command::Begin(id) => self.begin(id).await,
            Command::Stop(id) => self.stop(id).await,
        }
    }

    fn running(&self) -> Option<&Scavenge> {
        self.latest.as_ref().filter(|scavenge| scavenge.ended.is_none())
    }

    /// The time until the next scheduled scavenge. It counts from the end of the last one, so restarts
    /// do not put it off.
    fn pause(&self) -> Option<Duration> {
        let every = self.every?;
        if self.sweeper.log.is_importing() {
            return Some(every);
        }
        let Some(latest) = &self.latest else { return Some(Duration::ZERO) };
        let ended = latest.ended?;
        let now = self.sweeper.log.now();
        // An end that is far in the future was timed by a fast clock, and would put scavenges off until then.
        if ended.since(now) > every {
            return Some(Duration::ZERO);
        }
        Some(every.saturating_sub(now.since(ended)))
    }

    async fn begin(&mut self, id: Uuid) -> Result<Option<Uuid>, Error> {
        if let Some(running) = self.running() {
            return Ok(Some(running.id));
        }
        // It would remove events that the import is still to compare with its source.
        self.sweeper.log.check_no_import().await?;
        self.save(Scavenge { id, done_through: None, removed: 0, ended: None, interruption: None }).await?;
        tracing::info!(%id, "scavenge started");
        Ok(None)
    }

    async fn stop(&mut self, id: Option<Uuid>) -> Result<Option<Uuid>, Error> {
        let Some(running) = self.running().filter(|running| id.is_none_or(|id| id == running.id)).cloned()
        else {
            return Ok(None);
        };
        let id = running.id;
        self.interrupt(running, Interruption::Stopped).await?;
        tracing::info!(%id, "scavenge stopped");
        Ok(Some(id))
    }

    async fn interrupt(&mut self, running: Scavenge, why: Interruption) -> Result<(), Error> {
        self.save(Scavenge { ended: Some(self.sweeper.log.now()), interruption: Some(why), ..running }).await
    }

    async fn save(&mut self, scavenge: Scavenge) -> Result<(), Error> {
        self.sweeper.log.check_ready()?;
        self.sweeper.store.save_scavenge(self.guard.fence(), &scavenge).await?;
        self.latest = Some(scavenge);
        Ok(())
    }

    async fn record(&mut self, outcome: Result<Scavenge, Error>) -> Result<(), Error> {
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
                let failed = failed.clone();
                self.interrupt(failed, Interruption::Failed).await?;
            }
            (Err(_), None) => unreachable!("only a running scavenge takes steps"),
        }
        Ok(())
    }
}
