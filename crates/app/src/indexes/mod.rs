//! User-defined indexes. A call changes only an index's stored row. The catalog, the indexer and the
//! clean-up after a deletion all act on what the rows say, so the same code recovers from a restart, a lost
//! answer and a caller who leaves midway.

mod indexer;
mod mirror;
mod pass;
mod saver;
#[cfg(test)]
mod tests;
mod trial;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use leat_domain::access::Action;
use leat_domain::cluster::Role;
use leat_domain::index::{
    INDEXES_MAX, IndexDefinition, IndexError, IndexInput, IndexState, Recreation, ScriptFailure, UserIndex,
    UserIndexName,
};
use leat_domain::{Direction, Position};
use tokio::sync::{Mutex, MutexGuard, Notify, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use self::indexer::Indexer;
use self::mirror::AwaitEntries;
use crate::catalog::Catalog;
use crate::gate::Gate;
use crate::ports::{EntryScan, IndexStore, ScriptBatch, ScriptEngine, ScriptError};
use crate::runtime::{Cluster, RoleGuard, Stage};
use crate::{Caller, Error, Feed, Groups, Log};

/// How often the rows are read, to notice halts, changes by other nodes, and deletions that were cut short.
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_STEP_KEYS: u32 = 2_000;
/// Each check or trial of a definition takes a process.
const CHECKS_MAX: usize = 4;
/// The longest that a call waits for other calls.
const TURN_WAIT_MAX: Duration = Duration::from_secs(30);
/// A call gives up after losing this many races against other nodes.
const TRIES_MAX: usize = 8;

/// What must be deleted together with an index: its groups.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait IndexDependents: Send + Sync + 'static {
    /// Removes, durably, all that reads the index or one of its field values. It can be repeated.
    async fn remove(&self, index: &UserIndexName) -> Result<(), Error>;
}

#[async_trait]
impl IndexDependents for Groups {
    async fn remove(&self, index: &UserIndexName) -> Result<(), Error> {
        self.delete_on_index(&Caller::Internal, index.as_str()).await
    }
}

#[derive(Clone)]
pub struct Indexes(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    feed: Feed,
    gate: Gate,
    catalog: Catalog,
    store: Arc<dyn IndexStore>,
    engine: Arc<dyn ScriptEngine>,
    dependents: Arc<dyn IndexDependents>,
    /// Serialises this node's changes, so that they race only with those of other nodes.
    turn: Mutex<()>,
    checks: Semaphore,
    deleted: Notify,
}

impl Indexes {
    /// Deletions that were under way when the server last stopped carry on.
    pub(crate) fn start(
        store: Arc<dyn IndexStore>,
        engine: Arc<dyn ScriptEngine>,
        cluster: &Cluster,
        feed: Feed,
        gate: Gate,
        catalog: Catalog,
        dependents: Arc<dyn IndexDependents>,
    ) -> Self {
        cluster.serve::<AwaitEntries>(catalog.clone());
        let indexer = Indexer {
            cluster: cluster.clone(),
            feed: feed.clone(),
            catalog: catalog.clone(),
            store: store.clone(),
            engine: engine.clone(),
        };
        cluster.spawn_role(Stage::Serving, Role::Indexer, indexer);
        let indexes = Self(Arc::new(Shared {
            cluster: cluster.clone(),
            feed,
            gate,
            catalog,
            store,
            engine,
            dependents,
            turn: Mutex::new(()),
            checks: Semaphore::new(CHECKS_MAX),
            deleted: Notify::new(),
        }));
        cluster.tasks().spawn(Stage::Serving, "index review", indexes.clone().keep_reviewing());
        indexes
    }

    /// Idempotent: creating the index again succeeds while its definition and state still match.
    pub async fn create(
        &self,
        caller: &Caller,
        name: &UserIndexName,
        definition: IndexDefinition,
        start: bool,
    ) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.log().check_no_import().await?;
        let definition = Arc::new(definition);
        let state = if start { IndexState::Running } else { IndexState::Stopped };
        self.check_scripts(definition.clone()).await?;
        let _turn = self.turn().await?;
        for _ in 0..TRIES_MAX {
            if let Some(earlier) = self.store().index(name).await? {
                match earlier.recreate(&definition, state)? {
                    Recreation::Repeat => {
                        self.log().store()?.await_durable().await?;
                        return self.follow_rows().await.map(drop);
                    }
                    Recreation::AfterDeletion => self.remove_dependents(&earlier).await?,
                    Recreation::NameIsFree => {}
                }
            }
            if self.store().indexes().await?.iter().filter(|index| index.state.exists()).count()
                >= INDEXES_MAX
            {
                return Err(IndexError::TooMany.into());
            }
            if self.store().create_index(name, &definition, state, self.log().head().await?).await? {
                tracing::info!(index = %name, "index created");
                return self.follow_rows().await.map(drop);
            }
        }
        Err(Error::Overloaded)
    }

    /// Goes on from where the index was stopped.
    pub async fn resume(&self, caller: &Caller, name: &UserIndexName) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        let _turn = self.turn().await?;
        self.command(name, IndexInput::Start).await.map(drop)
    }

    /// Ends the index's readers and pauses its groups. Its entries and their progress are kept.
    pub async fn stop(&self, caller: &Caller, name: &UserIndexName) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        let _turn = self.turn().await?;
        self.command(name, IndexInput::Stop).await.map(drop)
    }

    /// Returns once the index's groups are gone. Its entries are removed in the background.
    pub async fn delete(&self, caller: &Caller, name: &UserIndexName) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        let _turn = self.turn().await?;
        let index = self.command(name, IndexInput::Delete).await?;
        if index.state == IndexState::Deleting {
            self.remove_dependents(&index).await?;
        }
        Ok(())
    }

    /// Goes on without the event that halts the index. The caller names that event, so that a repeated call
    /// cannot skip another.
    pub async fn skip(&self, caller: &Caller, name: &UserIndexName, position: Position) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        let _turn = self.turn().await?;
        let index = self.get(caller, name).await?;
        if !self.store().skip_event(index.id, position).await? {
            return Err(IndexError::NotHalted { name: name.clone(), position }.into());
        }
        tracing::info!(index = %name, %position, "index skipped an event");
        self.follow_rows().await.map(drop)
    }

    /// Those of the index's latest failures that the caller may see, newest first.
    pub async fn failures(&self, caller: &Caller, index: &UserIndex) -> Result<Vec<ScriptFailure>, Error> {
        self.0.gate.authorize(caller, Action::Inspect)?;
        if index.progress.failures == 0 {
            return Ok(Vec::new());
        }
        let mut failures = self.store().index_failures(index.id).await?;
        // Leave out failures recorded after `index` was read, so that the list agrees with its count.
        failures.retain(|failure| failure.number <= index.progress.failures);
        failures.retain(|failure| {
            failure.is_visible(&index.name, |action| self.0.gate.authorize(caller, action).is_ok())
        });
        Ok(failures)
    }

    /// The index with its last saved progress, which is at most a second old.
    pub async fn get(&self, caller: &Caller, name: &UserIndexName) -> Result<UserIndex, Error> {
        self.0.gate.authorize(caller, Action::Monitor(&name.source()))?;
        self.log().check_ready()?;
        let index = self.store().index(name).await?.filter(|index| index.state.exists());
        Ok(index.ok_or_else(|| IndexError::NotFound(name.clone()))?)
    }

    /// The indexes that the caller may see, sorted by name.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<UserIndex>, Error> {
        self.0.gate.authorize(caller, Action::Inspect)?;
        let _turn = self.log().memory().turn_for_list(caller).await?;
        self.log().check_ready()?;
        let may_see =
            |name: &UserIndexName| self.0.gate.authorize(caller, Action::Monitor(&name.source())).is_ok();
        let mut indexes = self.store().indexes().await?;
        indexes.retain(|index| index.state.exists() && may_see(&index.name));
        Ok(indexes)
    }

    async fn check_scripts(&self, definition: Arc<IndexDefinition>) -> Result<(), Error> {
        let check = async {
            let _permit = self.0.checks.acquire().await;
            self.0.engine.runner().evaluate(&ScriptBatch::alone(definition, Vec::new())).await
        };
        timeout(TURN_WAIT_MAX, check).await.map_err(|_| Error::Overloaded)?.map(drop).map_err(failed_check)
    }

    /// Stores the state that `input` leads to, and puts it into effect.
    async fn command(&self, name: &UserIndexName, input: IndexInput) -> Result<UserIndex, Error> {
        for _ in 0..TRIES_MAX {
            let index = self.store().index(name).await?.ok_or_else(|| IndexError::NotFound(name.clone()))?;
            if self.step(&index, input, self.log().head().await?).await? {
                self.follow_rows().await?;
                return Ok(UserIndex { state: index.step(input)?, ..index });
            }
        }
        Err(Error::Overloaded)
    }

    /// False if the stored state is no longer that of `index`.
    async fn step(&self, index: &UserIndex, input: IndexInput, target: Position) -> Result<bool, Error> {
        let state = index.step(input)?;
        if state == index.state {
            self.log().store()?.await_durable().await?;
            return Ok(true);
        }
        let is_changed = self.store().change_index(index.id, index.state, state, target).await?;
        if is_changed {
            tracing::info!(index = %index.name, state = state.as_str(), "index changed");
        }
        Ok(is_changed)
    }

    async fn remove_dependents(&self, index: &UserIndex) -> Result<(), Error> {
        self.0.dependents.remove(&index.name).await?;
        self.step(index, IndexInput::GroupsRemoved, index.target).await?;
        self.0.deleted.notify_one();
        Ok(())
    }

    async fn keep_reviewing(self) {
        loop {
            match self.review().await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) if error.is_transient() || error == Error::ShuttingDown => {}
                Err(error) => tracing::error!(%error, "could not bring the indexes up to date"),
            }
            _ = timeout(REVIEW_INTERVAL, self.0.deleted.notified()).await;
        }
    }

    /// Brings the catalog in line with the stored rows, and continues unfinished deletions. True if
    /// there is more to do.
    async fn review(&self) -> Result<bool, Error> {
        let turn = self.turn().await?;
        let stored = self.follow_rows().await?;
        for index in stored.iter().filter(|index| index.state == IndexState::Deleting) {
            self.remove_dependents(index).await?;
        }
        drop(turn);

        let Some(index) = stored.iter().find(|index| index.state == IndexState::Clearing) else {
            return Ok(false);
        };
        match self.0.cluster.try_claim(Stage::Serving, &Role::IndexCleaner).await {
            Ok(guard) => self.clear(&guard, index).await.map(|()| true),
            Err(Error::NoOwner(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Removes a deleted index's entries, until the next review is due.
    async fn clear(&self, guard: &RoleGuard, index: &UserIndex) -> Result<(), Error> {
        let limit = CLEAR_STEP_KEYS / index.definition.fields().len().max(1) as u32;
        let (began, mut from) = (Instant::now(), Position::ZERO);
        while began.elapsed() < REVIEW_INTERVAL {
            let step_began = Instant::now();
            let (range, direction) = (from..=Position::MAX, Direction::Forwards);
            let scan = EntryScan { index: index.id, key: None, range, direction, limit };
            let positions = self.store().scan_entries(&scan).await?;
            let Some(last) = positions.last() else {
                return self.step(index, IndexInput::EntriesRemoved, index.target).await.map(drop);
            };
            self.store().remove_entries(guard.fence(), index.id, &positions).await?;
            from = last.next();
            // Pausing as long as the step took leaves the database to other work half of the time.
            sleep(step_began.elapsed()).await;
        }
        Ok(())
    }

    async fn follow_rows(&self) -> Result<Vec<UserIndex>, Error> {
        self.0.catalog.follow_rows().await
    }

    async fn turn(&self) -> Result<MutexGuard<'_, ()>, Error> {
        let turn = timeout(TURN_WAIT_MAX, self.0.turn.lock()).await.map_err(|_| Error::Overloaded)?;
        self.log().check_ready().map(|()| turn)
    }

    fn log(&self) -> &Log {
        self.0.feed.log()
    }

    fn store(&self) -> &dyn IndexStore {
        self.0.store.as_ref()
    }
}

fn failed_check(error: ScriptError) -> Error {
    match error {
        ScriptError::Refused(refusal) => refusal.into(),
        ScriptError::Engine(_) => {
            tracing::error!(%error, "could not check an index's scripts");
            Error::Overloaded
        }
    }
}
