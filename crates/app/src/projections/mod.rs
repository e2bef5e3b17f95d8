//! Projections. One role runs them all and takes the commands. What is stored can be read on any node.

mod clearing;
mod erasing;
mod projector;
mod reader;
mod rights;
mod runner;
mod saver;
mod stored;
#[cfg(test)]
mod tests;
mod trial;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use leat_domain::access::Action;
use leat_domain::cluster::Role;
use leat_domain::projection::{
    Command, Job, Mode, Partition, Projection, ProjectionError, Query, ROOT, SHARED, Status,
    SystemProjection, check_query,
};
use leat_domain::{Direction, Position};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use self::projector::{Projector, Request};
use self::rights::Rights;
pub use self::trial::Trial;
use self::workers::Workers;
use crate::gate::Gate;
use crate::ports::{ScriptEngine, Subset};
use crate::runtime::{self, Cluster, Holder, Queue, Stage};
use crate::{Appender, Caller, Error, Feed, Log};

/// The role takes one command at a time.
const BATCH_BYTES: usize = 1;
/// For a call's own scripts, with the wait for a worker.
const SCRIPT_WAIT_MAX: Duration = Duration::from_secs(60);
/// A reset or a deletion that takes longer goes on after its call has been answered.
const CLEARING_WAIT_MAX: Duration = Duration::from_secs(2);
const CLEARING_POLL: Duration = Duration::from_millis(10);
const TRIAL_EVENTS_MAX: u32 = 10_000;
const PARTITIONS_IN_PAGE_MAX: u32 = 1_000;
const PARTITION_PAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Projections {
    cluster: Cluster,
    feed: Feed,
    gate: Gate,
    /// Apart from the role's, so that busy projections hold up no call.
    workers: Arc<Workers>,
    requests: Queue<Request, ()>,
}

#[derive(Clone, Debug)]
pub struct NewProjection {
    pub name: String,
    pub query: String,
    pub mode: Mode,
    pub may_emit: bool,
    pub tracks_streams: bool,
    pub is_enabled: bool,
}

/// A projection as of its last commit.
#[derive(Clone, Debug)]
pub struct ProjectionInfo {
    pub projection: Projection,
    /// The events of the log that it has yet to look at, whether or not it will handle them.
    pub lag_events: u64,
    /// The age of the oldest of those.
    pub lag: Duration,
    /// All the events that it is to look at.
    pub events_total: u64,
    /// Whether the caller may see its query, its states and its log.
    pub is_open: bool,
}

impl Projections {
    pub(crate) fn start(
        engine: Arc<dyn ScriptEngine>,
        cluster: &Cluster,
        feed: Feed,
        gate: Gate,
        appender: Appender,
    ) -> Self {
        let (requests, inbox) = runtime::queue(cluster.memory(), Holder::Requests, BATCH_BYTES);
        let workers = || Arc::new(Workers::new(engine.clone()));
        let projector =
            Projector { feed: feed.clone(), gate: gate.clone(), appender, workers: workers(), inbox };
        cluster.spawn_role(Stage::Serving, Role::Projector, projector);
        cluster.serve::<Request>(requests.clone());
        Self { cluster: cluster.clone(), feed, gate, workers: workers(), requests }
    }

    /// The caller is its author. A script that does not compile makes a faulted projection.
    pub async fn create(&self, caller: &Caller, new: NewProjection) -> Result<(), Error> {
        self.gate.authorize(caller, Action::Operate)?;
        if new.tracks_streams && !new.may_emit {
            return Err(ProjectionError::TracksWithoutEmit.into());
        } else if new.may_emit && new.mode != Mode::Continuous {
            return Err(ProjectionError::Invalid("only a continuous projection may emit".into()).into());
        }
        let mut projection = self.define(caller, &new.name, new.mode, new.query).await?;
        (projection.may_emit, projection.tracks_streams) = (new.may_emit, new.tracks_streams);
        if !new.is_enabled {
            projection.switch = leat_domain::projection::Switch::Disabled;
        }
        let progress = projection.progress;
        self.ask(Request::Create(Box::new(projection), progress)).await
    }

    /// The caller becomes its author. The new query gets the old states, so the caller must be allowed to see them.
    pub async fn update(
        &self,
        caller: &Caller,
        name: &str,
        text: String,
        may_emit: Option<bool>,
    ) -> Result<(), Error> {
        self.gate.authorize(caller, Action::Operate)?;
        let query = match SystemProjection::named(name) {
            Some(system) => system.query(&text)?,
            None => {
                self.open(caller, name).await?;
                self.declare(caller, text).await?
            }
        };
        self.change(caller, name, Command::Update { query, may_emit }).await
    }

    pub async fn enable(&self, caller: &Caller, name: &str) -> Result<(), Error> {
        self.change(caller, name, Command::Enable).await
    }

    /// An abort differs only in the status that it leaves, since there is never output without its checkpoint.
    pub async fn disable(&self, caller: &Caller, name: &str, is_abort: bool) -> Result<(), Error> {
        self.change(caller, name, if is_abort { Command::Abort } else { Command::Disable }).await
    }

    pub async fn reset(&self, caller: &Caller, name: &str) -> Result<(), Error> {
        self.change(caller, name, Command::Reset).await?;
        self.await_clearing(name).await;
        Ok(())
    }

    pub async fn delete(&self, caller: &Caller, name: &str, emitted_streams: bool) -> Result<(), Error> {
        self.change(caller, name, Command::Delete { emitted_streams }).await?;
        self.await_clearing(name).await;
        Ok(())
    }

    pub async fn restart(&self, caller: &Caller) -> Result<(), Error> {
        self.gate.authorize(caller, Action::Operate)?;
        self.ask(Request::Restart).await
    }

    pub async fn get(&self, caller: &Caller, name: &str) -> Result<ProjectionInfo, Error> {
        let projection = self.find(caller, name, Action::Monitor(&Projection::guard(name))).await?;
        Ok(self.measure(caller, vec![projection]).await?.remove(0))
    }

    /// Those that the caller may see, sorted by name.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<ProjectionInfo>, Error> {
        self.gate.authorize(caller, Action::Inspect)?;
        let _turn = self.log().memory().turn_for_list(caller).await?;
        self.log().check_ready()?;
        let mut all = stored::projections(self.log()).await?;
        all.retain(|one| {
            self.admit(caller, Some(one), Action::Monitor(&Projection::guard(&one.name))).is_ok()
        });
        self.measure(caller, all).await
    }

    /// The projection, if the caller may see its query, its states and its log.
    pub async fn open(&self, caller: &Caller, name: &str) -> Result<Projection, Error> {
        self.find(caller, name, Action::Read(&Projection::guard(name))).await
    }

    /// With its result filled in. The root of a partitioned projection is its shared state.
    pub async fn partition(
        &self,
        caller: &Caller,
        name: &str,
        partition: &str,
    ) -> Result<Option<Partition>, Error> {
        let projection = self.open(caller, name).await?;
        let _turn = self.log().memory().turn_for_list(caller).await?;
        if projection.clearing.is_some() {
            return Ok(None);
        }
        let names = if partition == ROOT { vec![ROOT.into(), SHARED.into()] } else { vec![partition.into()] };
        let found = stored::partitions(self.log(), &projection, &names).await?.into_iter().flatten().next();
        Ok(found.map(|partition| with_result(&projection, partition)))
    }

    /// Some of the partitions after `after`, in the order of their names' bytes. Empty at the end.
    pub async fn partitions(
        &self,
        caller: &Caller,
        name: &str,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<(String, Partition)>, Error> {
        let projection = self.open(caller, name).await?;
        let _turn = self.log().memory().turn_for_list(caller).await?;
        if projection.clearing.is_some() {
            return Ok(Vec::new());
        }
        let (keys, mut range) = (projection.keys(), projection.keys().partitions());
        if let Some(after) = after {
            range.start = stored::key_after(&keys.partition(after));
        }
        // One of them may be the shared state, which is left out.
        let fitting = (PARTITION_PAGE_BYTES / projection.progress.state_bytes_max.max(1)).max(1) as u32;
        let limit = limit.min(PARTITIONS_IN_PAGE_MAX).min(fitting);
        let entries = stored::entries(self.log(), range, limit + 1).await?.into_iter();
        let named = entries.map(|(key, value)| {
            (keys.partition_of(&key), with_result(&projection, Partition::decode(&value)))
        });
        Ok(named.filter(|(name, _)| name != SHARED).take(limit as usize).collect())
    }

    /// The last lines that its script has logged.
    pub async fn log_lines(&self, caller: &Caller, name: &str) -> Result<Vec<String>, Error> {
        stored::log_lines(self.log(), &self.open(caller, name).await?).await
    }

    /// Runs the script on up to `events` events after `after`, from empty states, and stores nothing.
    pub async fn try_query(
        &self,
        caller: &Caller,
        text: String,
        after: Position,
        events: u32,
    ) -> Result<Trial, Error> {
        self.gate.authorize(caller, Action::Operate)?;
        if events > TRIAL_EVENTS_MAX {
            return Err(Error::InvalidRequest(format!("a dry run takes {TRIAL_EVENTS_MAX} events at most")));
        }
        let mut projection = self.define(caller, "trial", Mode::OneTime, text).await?;
        (projection.may_emit, projection.progress.position) = (true, after);
        let rights = Rights::of(&projection, &self.gate);
        let running = trial::run(&self.feed, &self.workers, rights, projection.clone(), events as usize);
        let trial = timeout(SCRIPT_WAIT_MAX, running).await;
        self.workers.release();
        let mut trial = trial.map_err(|_| Error::Overloaded)??;
        for (_, partition) in &mut trial.partitions {
            *partition = with_result(&projection, std::mem::take(partition));
        }
        Ok(trial)
    }

    async fn define(
        &self,
        caller: &Caller,
        name: &str,
        mode: Mode,
        text: String,
    ) -> Result<Projection, Error> {
        self.log().check_ready()?;
        let query = self.declare(caller, text).await?;
        // Small enough for any JSON reader.
        let id = Uuid::new_v4().as_u64_pair().1 % Position::LIMIT.0;
        Ok(Projection::new(name, id, mode, query, self.log().head().await?)?)
    }

    async fn declare(&self, caller: &Caller, text: String) -> Result<Query, Error> {
        check_query(&text)?;
        let outcome = timeout(SCRIPT_WAIT_MAX, self.workers.run(&Job::declare(&text))).await;
        self.workers.release();
        let declared = outcome.map_err(|_| Error::Overloaded)??.declared();
        Ok(Query { text, declared, author: caller.login().map(|login| login.name.clone()) })
    }

    async fn change(&self, caller: &Caller, name: &str, command: Command) -> Result<(), Error> {
        self.gate.authorize(caller, Action::Operate)?;
        self.ask(Request::Change(name.to_owned(), Box::new(command))).await
    }

    async fn ask(&self, request: Request) -> Result<(), Error> {
        self.log().check_ready()?;
        self.log().check_no_import().await?;
        self.cluster.call(&self.requests, request).await
    }

    async fn await_clearing(&self, name: &str) {
        let began = Instant::now();
        while let Ok(Some(Projection { clearing: Some(_), .. })) = stored::projection(self.log(), name).await
            && began.elapsed() < CLEARING_WAIT_MAX
        {
            sleep(CLEARING_POLL).await;
        }
    }

    /// Only a caller who would be admitted learns that there is no such projection.
    async fn find(&self, caller: &Caller, name: &str, action: Action<'_>) -> Result<Projection, Error> {
        self.gate.authorize(caller, Action::Inspect)?;
        self.log().check_ready()?;
        let projection = stored::projection(self.log(), name).await?;
        if projection.is_some() || self.gate.authorize(caller, Action::Operate).is_err() {
            self.admit(caller, projection.as_ref(), action)?;
        }
        Ok(projection.ok_or_else(|| ProjectionError::NotFound(name.to_owned()))?)
    }

    /// Its author needs no further right.
    fn admit(
        &self,
        caller: &Caller,
        projection: Option<&Projection>,
        action: Action<'_>,
    ) -> Result<(), Error> {
        let author = projection.and_then(|projection| projection.query.author.as_ref());
        let is_author = caller.login().is_some_and(|login| Some(&login.name) == author);
        if is_author { Ok(()) } else { self.gate.authorize(caller, action) }
    }

    async fn measure(
        &self,
        caller: &Caller,
        projections: Vec<Projection>,
    ) -> Result<Vec<ProjectionInfo>, Error> {
        let log = self.log();
        let head = log.head().await?;
        let span = |projection: &Projection| {
            let end = projection.progress.end.unwrap_or(head).min(head);
            [if projection.is_computed() { end } else { projection.progress.position.min(end) }, end]
        };
        let counts = log.count_through(&Vec::from_iter(projections.iter().flat_map(span))).await?;
        let mut infos = Vec::new();
        for (mut projection, &[seen, events_total]) in projections.into_iter().zip(counts.as_chunks::<2>().0)
        {
            let [position, end] = span(&projection);
            projection.progress.position = position;
            let unseen = position.next().into()..=end.into();
            let oldest = match projection.status() {
                Status::Running | Status::Faulted => {
                    log.peek(&Subset::Log, unseen, Direction::Forwards).await?
                }
                _ => None,
            };
            let guard = Projection::guard(&projection.name);
            infos.push(ProjectionInfo {
                lag_events: events_total.saturating_sub(seen),
                lag: oldest.map_or(Duration::ZERO, |event| log.now().since(event.created)),
                events_total,
                is_open: self.admit(caller, Some(&projection), Action::Read(&guard)).is_ok(),
                projection,
            });
        }
        Ok(infos)
    }

    fn log(&self) -> &Log {
        self.feed.log()
    }
}

fn with_result(projection: &Projection, partition: Partition) -> Partition {
    let transforms = projection.query.declared.as_ref().is_ok_and(|declared| declared.transforms);
    let result = if transforms { partition.result } else { Some(partition.state.clone()) };
    Partition { state: partition.state, result }
}
