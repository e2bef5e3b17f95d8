//! The role that runs all projections, each in a task of its own, and carries out the commands that change them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use leat_domain::StreamName;
use leat_domain::cluster::Role;
use leat_domain::projection::{Command, PROJECTIONS_MAX, Projection, ProjectionError};
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::task::AbortOnDropHandle;

use super::runner::Runner;
use super::saver::Saver;
use super::workers::Workers;
use super::{erasing, stored};
use crate::gate::Gate;
use crate::runtime::{Call, Candidate, Inbox, Queue, RoleError, RoleGuard, RoleTask};
use crate::{Appender, Error, Feed};

/// How often it looks for projections that an import has brought, and ends idle workers.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// A projection's progress is not serialised with it.
    Create(Box<Projection>, leat_domain::projection::Progress),
    Change(String, Box<Command>),
    /// Has every projection go on from its last commit.
    Restart,
    /// The same, with what they have of this stream erased first. Its events must be gone from the store.
    Erase(StreamName),
}

impl Call for Request {
    const NAME: &'static str = "change projection";
    type Service = Queue<Self, ()>;
    type Reply = ();

    fn role(&self) -> Role {
        Role::Projector
    }

    async fn answer(self, requests: &Self::Service) -> Result<(), Error> {
        let query = match &self {
            Self::Create(projection, _) => projection.query.text.len(),
            Self::Change(_, command) => match &**command {
                Command::Update { query, .. } => query.text.len(),
                _ => 0,
            },
            Self::Restart | Self::Erase(_) => 0,
        };
        requests.ask(self, size_of::<Projection>() + query).await
    }
}

pub(super) struct Projector {
    pub feed: Feed,
    pub gate: Gate,
    pub appender: Appender,
    pub workers: Arc<Workers>,
    pub inbox: Inbox<Request, ()>,
}

struct Running {
    saver: Saver,
    task: AbortOnDropHandle<Result<(), Error>>,
}

/// The projections that run under one claim of the role.
struct Supervisor {
    feed: Feed,
    gate: Gate,
    appender: Appender,
    workers: Arc<Workers>,
    guard: RoleGuard,
    /// For the commands.
    saver: Saver,
    running: HashMap<String, Running>,
}

impl RoleTask for Projector {
    async fn acquire(&mut self, candidate: &Candidate) -> Option<RoleGuard> {
        Some(candidate.wait(self.inbox.send_away()).await)
    }

    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        let supervisor = Supervisor {
            feed: self.feed.clone(),
            gate: self.gate.clone(),
            appender: self.appender.clone(),
            workers: self.workers.clone(),
            guard: guard.clone(),
            saver: Saver::new(self.feed.log(), &self.appender, guard),
            running: HashMap::new(),
        };
        let outcome = supervisor.serve(&mut self.inbox).await;
        self.workers.release();
        Ok(outcome?)
    }
}

impl Supervisor {
    async fn serve(mut self, inbox: &mut Inbox<Request, ()>) -> Result<(), Error> {
        let guard = self.guard.clone();
        let mut reviews = interval(REVIEW_INTERVAL);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = guard.ended() => return Ok(()),
                Some((name, outcome)) = Self::first_to_end(&mut self.running) => {
                    self.running.remove(&name);
                    outcome?;
                }
                _ = reviews.tick() => {
                    self.workers.release();
                    // An outage alone is no reason to give up the role.
                    if let Err(error) = self.start_all().await && !error.is_transient() {
                        return Err(error);
                    }
                }
                jobs = inbox.next_batch() => {
                    for job in jobs {
                        let answer = self.obey(job.request.clone()).await;
                        // After any other failure, a projection may be stopped or a commit in doubt.
                        let failure = answer.clone().err().filter(|error| !matches!(error, Error::Projection(_)));
                        job.answer(answer);
                        failure.map_or(Ok(()), Err)?;
                    }
                }
            }
        }
    }

    async fn first_to_end(running: &mut HashMap<String, Running>) -> Option<(String, Result<(), Error>)> {
        let mut ends = FuturesUnordered::new();
        for (name, Running { task, .. }) in running {
            ends.push(async move { (name.clone(), task.await.unwrap_or(Err(Error::ShuttingDown))) });
        }
        ends.next().await
    }

    async fn obey(&mut self, request: Request) -> Result<(), Error> {
        let log = self.feed.log().clone();
        let changed = match request {
            Request::Restart => {
                self.stop_all().await?;
                return self.start_all().await;
            }
            Request::Erase(stream) => {
                // Any of them may hold its events, through links too.
                self.stop_all().await?;
                for projection in stored::projections(&log).await? {
                    erasing::erase(&log, &self.saver, &projection, &stream).await?;
                }
                return self.start_all().await;
            }
            Request::Create(new, progress) => {
                let all = stored::projections(&log).await?;
                if all.iter().any(|other| other.name == new.name) {
                    return Err(ProjectionError::Exists(new.name).into());
                } else if all.iter().filter(|other| other.system().is_none()).count() >= PROJECTIONS_MAX {
                    return Err(ProjectionError::TooMany.into());
                }
                Projection { progress, ..*new }
            }
            Request::Change(name, command) => {
                let head = log.head().await?;
                // With its commits held back, what is stored is what the command changes.
                let paused = match self.running.get(&name) {
                    Some(running) => Some(running.saver.pause().await?),
                    None => None,
                };
                let before = stored::projection(&log, &name)
                    .await?
                    .ok_or_else(|| ProjectionError::NotFound(name.clone()))?;
                let after = before.obey(*command, head)?;
                if after == before {
                    return Ok(());
                }
                if let Some(running) = self.running.remove(&name) {
                    running.end().await;
                }
                drop(paused);
                after
            }
        };
        self.saver.save_state(&changed.stored()).await?;
        tracing::info!(projection = changed.name, status = ?changed.status(), "projection changed");
        // A deleted projection of this name may have a task that is about to end.
        self.stop(&changed.name).await?;
        self.start(&changed);
        Ok(())
    }

    async fn stop(&mut self, name: &str) -> Result<(), Error> {
        if let Some(running) = self.running.remove(name) {
            let _paused = running.saver.pause().await?;
            running.end().await;
        }
        Ok(())
    }

    async fn stop_all(&mut self) -> Result<(), Error> {
        for name in Vec::from_iter(self.running.keys().cloned()) {
            self.stop(&name).await?;
        }
        Ok(())
    }

    async fn start_all(&mut self) -> Result<(), Error> {
        let all = stored::projections(self.feed.log()).await?;
        all.iter().for_each(|projection| self.start(projection));
        Ok(())
    }

    fn start(&mut self, projection: &Projection) {
        if !projection.has_work() || self.running.contains_key(&projection.name) {
            return;
        }
        let saver = Saver::new(self.feed.log(), &self.appender, &self.guard);
        let runner = Runner {
            name: projection.name.clone(),
            feed: self.feed.clone(),
            gate: self.gate.clone(),
            workers: self.workers.clone(),
            saver: saver.clone(),
        };
        let task = self.feed.log().tasks().spawn_for_call("projection", runner.run());
        self.running.insert(projection.name.clone(), Running { saver, task });
    }
}

impl Running {
    /// Its saver must be paused.
    async fn end(self) {
        self.task.abort();
        _ = self.task.await;
    }
}
