//! Consumer groups.
//!
//! Each group that is in use has one task, on one node, which alone writes its row and runs its state machine.
//! Calls are messages to that task, so changes to one group are serial and those to different groups share
//! nothing. The store is the only list of groups.

mod authorization;
mod consumer;
mod footprint;
mod handle;
mod listing;
mod lookups;
mod mailbox;
mod measure;
mod monitoring;
mod oldest;
mod parked;
mod reading;
mod routing;
mod running;
mod task;
mod writer;

#[cfg(test)]
mod moving_tests;
#[cfg(test)]
pub(crate) mod rig;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::Retryable;
use futures_util::{StreamExt, TryStreamExt, stream};
use leat_domain::access::Action;
pub use leat_domain::group::GroupStatus;
use leat_domain::group::{Definition, GroupError, GroupId, Patch, Progress, Settings};
use leat_domain::{IndexName, Offset, Position, Source, Start, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use uuid::Uuid;

use self::consumer::JoinRequest;
pub use self::consumer::{Consumer, ConsumerOptions, Settler};
use self::listing::InspectLoaded;
use self::lookups::Lookups;
use self::mailbox::{Change, Command, Message};
use self::routing::{Inspect, RunCommand};
use crate::gate::Gate;
use crate::ports::{GroupRow, GroupStore, StoreError};
use crate::runtime::{Backoff, Cluster, Stage};
use crate::{Appender, Caller, Error, Feed, Log};

/// For one step against the store or the log.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// For a call, which may have several steps and wait behind others.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How many groups a call on all of them works on at once.
const FAN_OUT: usize = 4;

#[derive(Clone, Debug)]
pub struct NewGroup {
    pub source: Source,
    pub start: Start,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seek {
    To(Start),
    /// The first event created at or after this time.
    Time(Timestamp),
}

/// Entries of a group's parked stream, by revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    All,
    Before(Offset),
    Only(Offset),
}

#[derive(Clone)]
pub struct Groups(Arc<Shared>);

struct Shared {
    store: Arc<dyn GroupStore>,
    cluster: Cluster,
    log: Log,
    feed: Feed,
    appender: Appender,
    gate: Gate,
    tasks: Mutex<HashMap<GroupId, mpsc::UnboundedSender<Message>>>,
}

impl Groups {
    /// When the node stops serving, every consumer is dropped and every group's progress is saved.
    pub(crate) fn start(
        store: Arc<dyn GroupStore>,
        cluster: &Cluster,
        feed: Feed,
        appender: Appender,
        gate: Gate,
    ) -> Self {
        let log = feed.log().clone();
        let shared =
            Shared { store, cluster: cluster.clone(), log, feed, appender, gate, tasks: Mutex::default() };
        let groups = Self(Arc::new(shared));
        cluster.serve::<RunCommand>(groups.clone());
        cluster.serve::<Inspect>(groups.clone());
        cluster.serve::<InspectLoaded>(groups.clone());
        cluster.serve_stream::<JoinRequest>(groups.clone());
        cluster.tasks().spawn(Stage::Serving, "group recovery", groups.clone().keep_resuming());
        groups
    }

    /// A node that has stopped, including this node's previous run, may have left deletions and parked events half
    /// written. This finishes them at the start, and whenever a node comes or goes.
    async fn keep_resuming(self) {
        let mut member_changes = self.0.cluster.member_changes();
        loop {
            let resumed =
                (|| self.resume_interrupted()).retry(Backoff::default()).when(Error::is_transient).await;
            if let Some(error) = resumed.err().filter(|error| *error != Error::ShuttingDown) {
                tracing::warn!(%error, "a group's interrupted work waits for its next use");
            }
            _ = member_changes.changed().await;
        }
    }

    async fn resume_interrupted(&self) -> Result<(), Error> {
        let has_writes_due =
            |row: &GroupRow| Progress::decode(&row.progress).is_ok_and(|saved| saved.parked.has_writes_due());
        let mut rows = self.rows(None).await?;
        rows.retain(|row| row.deleted || has_writes_due(row));
        self.call_each(rows, &Command::Load).await
    }

    /// The id's address is the source's name, or `$all` for an index that was named by a filter.
    pub async fn create(&self, caller: &Caller, id: &GroupId, group: NewGroup) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.0.log.check_no_import().await?;
        let NewGroup { source, start, settings } = group;
        settings.check().map_err(|error| refused(id, error))?;
        // Only to refuse an invalid regex.
        self.0.feed.compile(source.clone()).await?;
        let definition = Definition { incarnation: Uuid::new_v4(), source, start, settings, paused: false };
        self.call(id, Command::Create(definition)).await
    }

    /// See [`Log::imported_position`].
    pub async fn imported_position(&self, commit: Position, prepare: u64) -> Result<Position, Error> {
        self.0.log.imported_position(commit, prepare).await
    }

    /// The definition, for an operator who is about to change it.
    pub async fn definition(&self, caller: &Caller, id: &GroupId) -> Result<Definition, Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        Ok(self.inspect(id).await?.definition)
    }

    /// Drops the consumers. [`Progress::change_start`] says when a new `start` applies.
    pub async fn update(
        &self,
        caller: &Caller,
        id: &GroupId,
        start: Option<Start>,
        patch: Patch,
    ) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.change(id, Change::Update(start, patch)).await
    }

    pub async fn set_paused(&self, caller: &Caller, id: &GroupId, paused: bool) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.change(id, Change::Pause(paused)).await
    }

    /// Drops the consumers and forgets all progress. Parked events stay parked.
    pub async fn seek(&self, caller: &Caller, id: &GroupId, to: Seek) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.change(id, Change::Seek(to)).await
    }

    /// Returns once the replay is stored. It then goes on as consumers take the events, across restarts.
    pub async fn replay_parked(
        &self,
        caller: &Caller,
        id: &GroupId,
        entries: Selection,
    ) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.change(id, Change::Replay(entries)).await
    }

    pub async fn discard_parked(
        &self,
        caller: &Caller,
        id: &GroupId,
        entries: Selection,
    ) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.change(id, Change::Discard(entries)).await
    }

    /// Drops the consumers, and removes the group with its progress and parked events.
    pub async fn delete(&self, caller: &Caller, id: &GroupId) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.call(id, Command::Delete { only_on: None }).await
    }

    /// Deletes every group on the user index of exactly this name, which must already be unknown to the log.
    pub async fn delete_on_index(&self, caller: &Caller, index: &str) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        let mut rows = self.rows(None).await?;
        rows.retain(|row| is_on_index(row, index));
        self.call_each(rows, &Command::Delete { only_on: Some(index.into()) }).await
    }

    /// Drops every consumer, and has each group start again from its row, after saving it.
    pub async fn restart(&self, caller: &Caller) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.call_each(self.rows(None).await?, &Command::Restart).await
    }

    pub async fn join(
        &self,
        caller: &Caller,
        id: &GroupId,
        options: ConsumerOptions,
    ) -> Result<Consumer, Error> {
        self.0.feed.admit_reader(caller)?;
        let user = caller.login().map(|login| login.name.clone());
        let request = JoinRequest { id: id.clone(), options, user, incarnation: None };
        let ((handle, incarnation), permit) = self.as_reader(caller, id, self.connect(&request)).await?;
        Ok(Consumer::new(
            self.clone(),
            JoinRequest { incarnation: Some(incarnation), ..request },
            handle,
            permit,
        ))
    }

    pub async fn status(&self, caller: &Caller, id: &GroupId) -> Result<GroupStatus, Error> {
        let inspect = async {
            match self.inspect(id).await {
                Err(error @ Error::Store(StoreError::Unwritable(_))) => {
                    self.status_without_loading(id, &error).await
                }
                outcome => outcome,
            }
        };
        let state = self.as_monitor(caller, id, inspect).await?;
        within_step(measure::complete(&Lookups::new(&self.0.feed), id, state)).await
    }

    async fn rows(&self, address: Option<&str>) -> Result<Vec<GroupRow>, Error> {
        self.check_running()?;
        within_step(self.0.store.groups(address.map(str::to_owned))).await
    }

    async fn change(&self, id: &GroupId, change: Change) -> Result<(), Error> {
        self.call(id, Command::Change(change)).await
    }

    /// The part of its status that the group's task knows without asking the database.
    async fn inspect(&self, id: &GroupId) -> Result<GroupStatus, Error> {
        self.check_running()?;
        self.0.cluster.call(self, Inspect(id.clone())).await
    }

    async fn call(&self, id: &GroupId, command: Command) -> Result<(), Error> {
        self.check_running()?;
        self.0.cluster.call(self, RunCommand(id.clone(), command)).await
    }

    /// Runs the command on each group, skipping those that are deleted meanwhile or too damaged to load.
    async fn call_each(&self, rows: Vec<GroupRow>, call: &Command) -> Result<(), Error> {
        let call = |row: GroupRow| async move {
            match self.call(&row.id, call.clone()).await {
                Ok(())
                | Err(Error::Group { error: GroupError::NotFound | GroupError::Damaged { .. }, .. }) => {
                    Ok(())
                }
                Err(error) => Err(error),
            }
        };
        stream::iter(rows).map(call).buffer_unordered(FAN_OUT).try_collect().await
    }

    fn check_running(&self) -> Result<(), Error> {
        if self.0.cluster.tasks().is_stopping(Stage::Serving) { Err(Error::ShuttingDown) } else { Ok(()) }
    }
}

impl Shared {
    fn tasks(&self) -> std::sync::MutexGuard<'_, HashMap<GroupId, mpsc::UnboundedSender<Message>>> {
        self.tasks.lock().expect("nothing panics under this lock")
    }
}

/// If the definition is damaged, the address is all that there is to go by.
fn is_on_index(row: &GroupRow, index: &str) -> bool {
    let source = Definition::decode(&row.definition).map(|definition| definition.source);
    let source = source.or_else(|_| Source::named(row.id.address()));
    matches!(source, Ok(Source::Index(IndexName::User(user))) if *user.index == *index)
}

fn refused(id: &GroupId, error: GroupError) -> Error {
    Error::Group { id: id.clone(), error }
}

fn timed_out() -> Error {
    unavailable("it did not answer in time")
}

fn unavailable(why: &str) -> Error {
    StoreError::Unavailable(why.into()).into()
}

async fn within_step<T, E: Into<Error>>(step: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
    tokio::time::timeout(STEP_TIMEOUT, step).await.map_err(|_| timed_out())?.map_err(Into::into)
}
