//! What readers see of the indexes: which there are, and how far each is built.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::Duration;

use leat_domain::index::{
    IndexDefinition, IndexEntry, IndexError, IndexId, IndexProgress, IndexState, Lookup, UserIndex,
    UserIndexName,
};
use leat_domain::{Position, SourceError, UserIndexRef};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::ports::IndexStore;
use crate::{Error, Log};

/// At under 100 bytes a key. A live reader that needs older entries goes back to storage.
const RECENT_KEYS_MAX: usize = 8_192;
/// For all indexes together.
const ALL_RECENT_KEYS_MAX: usize = 131_072;

/// The indexes that are running or stopped.
#[derive(Clone)]
pub(crate) struct Catalog(Arc<Shared>);

struct Shared {
    log: Log,
    store: Arc<dyn IndexStore>,
    open: RwLock<HashMap<UserIndexName, Arc<OpenIndex>>>,
    /// Held while the stored rows are read and applied, so that an older read never undoes a newer one.
    following: tokio::sync::Mutex<()>,
    /// Marked when an index starts, ends, halts or goes on after a halt.
    changes: watch::Sender<()>,
    /// Marked when any index is built further.
    progress: watch::Sender<()>,
}

impl Catalog {
    pub fn new(log: Log, store: Arc<dyn IndexStore>) -> Self {
        Self(Arc::new(Shared {
            log,
            store,
            open: RwLock::default(),
            following: tokio::sync::Mutex::default(),
            changes: watch::Sender::new(()),
            progress: watch::Sender::new(()),
        }))
    }

    /// The running index that `reference` names, and what its constraints ask for. It asks the store,
    /// since another node may have changed the index a moment ago.
    pub async fn open(&self, reference: &UserIndexRef) -> Result<(Arc<OpenIndex>, Lookup), Error> {
        let unknown = || SourceError::UnknownIndex(reference.to_string());
        let name = UserIndexName::new(&reference.index).map_err(|_| unknown())?;
        self.0.log.check_health()?;
        let stored = self.0.store.index(&name).await?.filter(|stored| stored.state.exists());
        let is_current = match (self.get(&name), stored) {
            (Some(open), Some(stored)) => {
                open.stands_for(&stored) && open.halted_at() == stored.progress.halted_at
            }
            (open, stored) => open.is_none() && stored.is_none(),
        };
        if !is_current {
            self.follow_rows().await?;
        }
        let index = self.get(&name).ok_or_else(unknown)?;
        let lookup = Lookup::parse(&index.definition, reference.constraints.as_deref())
            .map_err(|cause| IndexError::Constraints { name: reference.to_string(), cause })?;
        index.check_running(reference)?;
        Ok((index, lookup))
    }

    /// Starts and ends indexes and their readers as the stored rows say, and returns the rows.
    pub async fn follow_rows(&self) -> Result<Vec<UserIndex>, Error> {
        let _turn = self.0.following.lock().await;
        let stored = self.0.store.indexes().await?;
        self.update(&stored);
        Ok(stored)
    }

    /// As `follow_rows`, but it returns the running indexes, each with its stored progress.
    pub async fn reread_running(&self) -> Result<Vec<(Arc<OpenIndex>, IndexProgress)>, Error> {
        self.follow_rows().await?;
        let with_progress = |index: Arc<OpenIndex>| {
            let progress = index.stored.borrow().clone();
            (index, progress)
        };
        Ok(self.running().into_values().map(with_progress).collect())
    }

    pub fn running(&self) -> HashMap<IndexId, Arc<OpenIndex>> {
        self.read()
            .values()
            .filter(|index| index.is_running())
            .map(|index| (index.id, index.clone()))
            .collect()
    }

    /// Drops the keys that are held for live readers, who then go to storage.
    pub fn forget_recent(&self) {
        for index in self.read().values() {
            let mut recent = index.recent();
            *recent = Recent { index_count: recent.index_count, ..Recent::empty_at(recent.watermark) };
        }
    }

    pub async fn any_running(&self) {
        _ = self.changes().wait_for(|()| self.read().values().any(|index| index.is_running())).await;
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    /// Checks `condition` whenever an index is built further, until it holds.
    pub async fn await_progress(&self, condition: impl Fn() -> bool) {
        // Not `wait_for`, which would hold the channel's lock while `condition` takes the locks of indexes.
        let mut progress = self.0.progress.subscribe();
        while !condition() && progress.changed().await.is_ok() {}
    }

    /// Brings the catalog into line with `stored`.
    fn update(&self, stored: &[UserIndex]) {
        let mut catalog = self.0.open.write().expect("nothing panics while it holds the catalog");
        let mut before = std::mem::take(&mut *catalog);
        let mut is_changed = false;
        for index in stored.iter().filter(|index| index.state.exists()) {
            let open = match before.remove(&index.name) {
                Some(open) if open.stands_for(index) => open,
                outdated => {
                    if let Some(outdated) = outdated {
                        outdated.end(if outdated.id == index.id {
                            IndexState::Stopped
                        } else {
                            IndexState::Deleted
                        });
                    }
                    is_changed = true;
                    Arc::new(OpenIndex::new(index, &self.0))
                }
            };
            is_changed |= open.halted_at() != index.progress.halted_at;
            open.stored.send_if_modified(|known| std::mem::replace(known, index.progress.clone()) != *known);
            catalog.insert(index.name.clone(), open);
        }
        catalog.values().for_each(|index| index.recent().index_count = catalog.len());
        drop(catalog);
        is_changed |= !before.is_empty();
        before.into_values().for_each(|gone| gone.end(IndexState::Deleted));
        if is_changed {
            self.0.changes.send_replace(());
        }
    }

    fn get(&self, name: &UserIndexName) -> Option<Arc<OpenIndex>> {
        self.read().get(name).cloned()
    }

    fn read(&self) -> std::sync::RwLockReadGuard<'_, HashMap<UserIndexName, Arc<OpenIndex>>> {
        self.0.open.read().expect("nothing panics while it holds the catalog")
    }
}

/// One index, from a start to the next stop. Once it has ended it never runs again.
pub(crate) struct OpenIndex {
    pub id: IndexId,
    pub name: UserIndexName,
    pub definition: Arc<IndexDefinition>,
    pub store: Arc<dyn IndexStore>,
    state: watch::Sender<IndexState>,
    /// A copy of the watermark in `recent`, for tasks that wait for it to move.
    built: watch::Sender<Position>,
    /// The catalog's, for tasks that wait for any index.
    progress: watch::Sender<()>,
    /// The progress in the index's row when it was last read. Every node learns of a halt and a skip from this.
    stored: watch::Sender<IndexProgress>,
    recent: Mutex<Recent>,
}

/// The newest entries, for live readers. Their events are in the log's tail.
#[derive(Default)]
pub(crate) struct Recent {
    /// `entries` holds every entry above `evicted`, up to `watermark`.
    evicted: Position,
    pub watermark: Position,
    entries: VecDeque<IndexEntry>,
    keys: usize,
    /// How many indexes share [`ALL_RECENT_KEYS_MAX`].
    index_count: usize,
}

impl Recent {
    fn empty_at(watermark: Position) -> Self {
        Self { evicted: watermark, watermark, ..Self::default() }
    }

    /// Whether the event at `position` has a matching entry, or `None` if only storage can tell.
    pub fn matches(&self, lookup: &Lookup, position: Position) -> Option<bool> {
        let found = self.entries.binary_search_by_key(&position, |entry| entry.position);
        (position > self.evicted).then(|| found.is_ok_and(|at| lookup.matches(&self.entries[at])))
    }

    /// The entries above `position`, or `None` if only storage has them all.
    pub fn entries_after(&self, position: Position) -> Option<Vec<IndexEntry>> {
        let first = self.entries.partition_point(|entry| entry.position <= position);
        (position >= self.evicted).then(|| self.entries.range(first..).cloned().collect())
    }

    fn hold(&mut self, entry: IndexEntry) {
        self.keys += 1 + entry.keys.len();
        self.entries.push_back(entry);
        while self.keys > RECENT_KEYS_MAX.min(ALL_RECENT_KEYS_MAX / self.index_count.max(1))
            && let Some(oldest) = self.entries.pop_front()
        {
            self.keys -= 1 + oldest.keys.len();
            self.evicted = oldest.position;
        }
    }
}

impl OpenIndex {
    fn new(index: &UserIndex, catalog: &Shared) -> Self {
        Self {
            id: index.id,
            name: index.name.clone(),
            definition: index.definition.clone(),
            store: catalog.store.clone(),
            progress: catalog.progress.clone(),
            state: watch::Sender::new(index.state),
            built: watch::Sender::new(index.progress.watermark),
            stored: watch::Sender::new(index.progress.clone()),
            recent: Mutex::new(Recent::empty_at(index.progress.watermark)),
        }
    }

    /// A database that was rewound can give an id out again, so the definition counts too.
    fn stands_for(&self, stored: &UserIndex) -> bool {
        self.id == stored.id && *self.state.borrow() == stored.state && self.definition == stored.definition
    }

    /// Listeners are told of entries under this lock, so every entry up to the watermark has been
    /// announced, and none above it. Take it before the tail's lock, never after.
    pub fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().expect("nothing panics while it holds the recent entries")
    }

    /// Storage holds every entry up to here.
    pub fn watermark(&self) -> Position {
        self.recent().watermark
    }

    /// Publishes `entries` to readers. They must be stored already, and be all the new entries up to `watermark`.
    pub fn advance(&self, log: &Log, watermark: Position, entries: Vec<IndexEntry>) {
        let mut recent = self.recent();
        log.tail().announce_entries(self.id, &entries);
        entries.into_iter().for_each(|entry| recent.hold(entry));
        recent.watermark = watermark;
        self.built.send_replace(watermark);
        self.progress.send_replace(());
    }

    /// Goes on from the stored watermark. Entries up to it may have been stored and never announced:
    /// by another node, or by a write whose answer was lost.
    pub fn resume_at(&self, log: &Log, watermark: Position) {
        let mut recent = self.recent();
        if watermark > recent.watermark {
            log.tail().announce_unseen_entries(self.id, recent.watermark.next(), watermark);
        }
        *recent = Recent { index_count: recent.index_count, ..Recent::empty_at(watermark) };
        self.built.send_replace(watermark);
        self.progress.send_replace(());
    }

    fn end(&self, state: IndexState) {
        self.state.send_replace(state);
    }

    pub fn is_running(&self) -> bool {
        *self.state.borrow() == IndexState::Running
    }

    pub async fn ended(&self) {
        _ = self.state.subscribe().wait_for(|&state| state != IndexState::Running).await;
    }

    pub fn check_running(&self, reference: &UserIndexRef) -> Result<(), Error> {
        match *self.state.borrow() {
            IndexState::Running => Ok(()),
            IndexState::Stopped => Err(Error::IndexStopped(reference.to_string())),
            _ => Err(SourceError::UnknownIndex(reference.to_string()).into()),
        }
    }

    pub fn halted_at(&self) -> Option<Position> {
        self.stored.borrow().halted_at
    }

    /// Resolves once the index is halted at `position` or before it, to the position of the halt.
    pub async fn halted_by(&self, position: Position) -> Position {
        let mut stored = self.stored.subscribe();
        loop {
            if let Some(halt) = stored.borrow_and_update().halted_at.filter(|&halt| halt <= position) {
                return halt;
            }
            stored.changed().await.expect("the index owns the sender");
        }
    }

    /// The watermark, once it is at `needed` or beyond.
    async fn built_to(&self, needed: Position) -> Position {
        *self.built.subscribe().wait_for(|&built| built >= needed).await.expect("the index owns the sender")
    }

    /// As `built_to`, but it fails if a halt is in the way, or after `wait_max`.
    pub async fn reach(&self, needed: Position, wait_max: Duration) -> Result<Position, IndexError> {
        let name = || self.name.clone();
        tokio::select! {
            biased;
            built = self.built_to(needed) => Ok(built),
            position = self.halted_by(needed) => Err(IndexError::Halted { name: name(), position }),
            () = sleep(wait_max) => Err(IndexError::Behind { name: name(), built: self.watermark(), needed }),
        }
    }
}
