//! The newest events, held once in memory for all live readers, and who to wake for which.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};

use leat_domain::access::Policy;
use leat_domain::index::{IndexEntry, IndexId, IndexKey};
use leat_domain::{Event, Head, Position, StreamName};
use tokio::sync::{Notify, watch};

use super::resident::ResidentEvents;
use super::waking::{ReaderWaker, WakeQueue};
use crate::Error;
use crate::ports::Subset;
use crate::runtime::Holder;

/// The tail takes one part in this many of the memory budget. A reader that is further behind goes back to storage.
const TAILS_IN_BUDGET: usize = 32;
/// Bounds how long one reader holds the lock, and how much it takes away.
const TAKE_EVENTS_MAX: usize = 1_000;
const TAKE_BYTES_MAX: usize = 1 << 20;
/// Past this many subsets, a listener watches the whole log instead of adding more. Few listeners can be this large, so
/// waking them for every commit costs little, while a million subsets would take some 50 MiB.
pub(super) const SUBSETS_MAX: usize = 50_000;
/// A listener with more subsets than this is unregistered on a blocking thread.
const INLINE_DROP_SUBSETS_MAX: usize = 1_000;

/// The hash of a subset. Two subsets that share one cause a needless wake-up and nothing worse.
type Key = u64;
type ListenerId = u64;
/// The first and the last new position in each subset.
type Spans = HashMap<Key, (Position, Position)>;
type Held = (Vec<Arc<Event>>, Position);

pub(crate) struct Tail {
    hasher: RandomState,
    resident: Arc<ResidentEvents>,
    state: Mutex<State>,
    /// Both are signalled under the lock: `progress` when `through` rises, and `interest` when the
    /// first subset is watched.
    progress: watch::Sender<()>,
    interest: Notify,
    wake_queue: WakeQueue,
    /// Also updated under the lock.
    policy_changes: watch::Sender<PolicyPositions>,
    erasures: watch::Sender<()>,
}

/// A position in the log for each part of the policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PolicyPositions {
    pub users: Position,
    pub acls: Position,
}

impl PolicyPositions {
    pub const fn at(position: Position) -> Self {
        Self { users: position, acls: position }
    }
}

#[derive(Default)]
struct State {
    /// The newest commit seen. It is ahead of `through` while another node's events are being read.
    commit: Head,
    /// `events` holds every event above `evicted`, up to `through`.
    evicted: Position,
    through: Position,
    /// The last value of `through` that is known to be the end of a commit.
    whole_through: Position,
    events: VecDeque<Arc<Event>>,
    bytes: usize,
    /// For each stream, the newest event held that changed its retention.
    rule_changes: HashMap<StreamName, Position>,
    rewinds: u64,
    interests: BTreeSet<(Key, ListenerId)>,
    listeners: HashMap<ListenerId, ListenerState>,
    last_listener: ListenerId,
}

struct ListenerState {
    /// From the first to the last position that may concern the listener and is not yet taken.
    pending: Option<(Position, Position)>,
    waker: Arc<ReaderWaker>,
}

impl Tail {
    pub(super) fn new(head: Head, wake_queue: WakeQueue, resident: Arc<ResidentEvents>) -> Self {
        let state =
            State { commit: head, evicted: head.position, through: head.position, ..State::default() };
        Self {
            hasher: RandomState::new(),
            resident,
            state: Mutex::new(state),
            progress: watch::Sender::default(),
            interest: Notify::new(),
            wake_queue,
            policy_changes: watch::Sender::new(PolicyPositions::at(head.position)),
            erasures: watch::Sender::default(),
        }
    }

    /// Marked when the tail sees the record of an erasure, or skips events that may include one.
    pub fn erasures(&self) -> watch::Receiver<()> {
        self.erasures.subscribe()
    }

    /// Where users and ACLs last changed, up to the tail's end. Events that the tail skipped count as changes.
    pub fn policy_changes(&self) -> watch::Receiver<PolicyPositions> {
        self.policy_changes.subscribe()
    }

    /// As [`Self::policy_changes`], once the tail has seen all of the commit that holds `position`. That must not
    /// be above [`Self::commit`].
    pub async fn policy_changes_through(&self, position: Position) -> PolicyPositions {
        let unseen_end = {
            let state = self.lock();
            (position > state.whole_through).then_some(state.commit.position)
        };
        if let Some(end) = unseen_end {
            self.reached(end).await;
        }
        *self.policy_changes.borrow()
    }

    fn note_policy_changes(&self, events: &[Arc<Event>]) {
        self.policy_changes.send_if_modified(|changes| {
            let before = *changes;
            for event in events.iter().filter(|event| event.stream.is_system()) {
                if event.stream.holds_users() {
                    changes.users = event.position;
                } else if Policy::depends_on(&event.stream) {
                    changes.acls = event.position;
                }
            }
            *changes != before
        });
    }

    pub fn commit(&self) -> Head {
        self.lock().commit
    }

    pub fn through(&self) -> Position {
        self.lock().through
    }

    pub async fn reached(&self, position: Position) {
        let mut progress = self.progress.subscribe();
        while self.through() < position {
            _ = progress.changed().await;
        }
    }

    pub fn is_watched(&self) -> bool {
        !self.lock().interests.is_empty()
    }

    /// Resolves once some subset is watched. Only one task may wait for this.
    pub async fn interested(&self) {
        while !self.is_watched() {
            self.interest.notified().await;
        }
    }

    /// If there are no listeners, skips to `head` without reading the events. Returns the tail's end.
    pub fn skip_if_unwatched(&self, head: Position) -> Position {
        let mut state = self.lock();
        if state.interests.is_empty() && state.through < head {
            state.move_to(head);
            state.evict_all();
            self.policy_changes.send_replace(PolicyPositions::at(head));
            self.erasures.send_replace(());
            self.progress.send_replace(());
        }
        state.through
    }

    pub fn note_commit(&self, head: Head) {
        let mut state = self.lock();
        if head.position > state.commit.position {
            state.commit = head;
        }
    }

    /// Adds `events`, which are all there are above `after` up to `through`. What is here already is
    /// passed over, and so is a batch that would leave a gap: the watcher reads that from storage.
    pub fn publish(&self, after: Position, through: Position, events: &[Arc<Event>]) {
        let mut state = self.lock();
        if after > state.through || through <= state.through {
            return;
        }
        let fresh = &events[events.partition_point(|event| event.position <= state.through)..];
        state.move_to(through);
        self.note_policy_changes(fresh);
        let has_erasure = fresh.iter().any(|event| event.records_erasure());
        if has_erasure {
            self.erasures.send_replace(());
        }
        self.progress.send_replace(());
        if state.interests.is_empty() {
            state.evict_all();
            return;
        }
        let mut spans = Spans::new();
        let bytes_max = self.resident.memory().budget() / TAILS_IN_BUDGET;
        for event in fresh {
            for key in self.keys_of(event) {
                spans.entry(key).or_insert((event.position, event.position)).1 = event.position;
            }
            let mut event = Arc::clone(event);
            self.resident.admit(&mut event, Holder::Tail);
            state.hold(event);
            // The newest event stays whatever its size, or each of its readers would fetch it from storage.
            state.evict_while(|state| state.bytes > bytes_max && state.events.len() > 1);
        }
        if has_erasure {
            state.evict_all();
        }
        // Readers of the whole log must reach the head even if no event is there, as after a jump.
        spans.entry(self.key(SubsetName::Log)).or_insert((through, through)).1 = through;
        state.wake(spans, &self.wake_queue);
    }

    pub(super) fn evict_through(&self, position: Position) {
        let mut state = self.lock();
        state.evict_while(|state| state.events.front().is_some_and(|oldest| oldest.position <= position));
        let held = state.events.len();
        state.events.shrink_to(2 * held);
    }

    /// Tells the readers of a user-defined index that it has these entries now.
    pub fn announce_entries(&self, index: IndexId, entries: &[IndexEntry]) {
        let mut spans = Spans::new();
        for IndexEntry { position, keys } in entries {
            for key in keys.iter().map(Some).chain([None]) {
                spans.entry(self.key(SubsetName::Entries(index, key))).or_insert((*position, *position)).1 =
                    *position;
            }
        }
        self.lock().wake(spans, &self.wake_queue);
    }

    /// Tells all readers of the index that it may have entries from `first` to `last`, with any keys.
    pub fn announce_unseen_entries(&self, index: IndexId, first: Position, last: Position) {
        self.lock()
            .wake([(self.key(SubsetName::UnseenEntries(index)), (first, last))].into(), &self.wake_queue);
    }

    /// Starts again from `head`, and fails every listener: its reader may have had events that are lost.
    pub fn rewind(&self, head: Head) {
        let mut state = self.lock();
        state.commit = head;
        state.move_to(head.position);
        state.evict_all();
        self.policy_changes.send_replace(PolicyPositions::at(head.position));
        state.rewinds += 1;
        state.listeners.values().for_each(|listener| self.wake_queue.push(&listener.waker));
    }

    fn keys_of(&self, event: &Event) -> impl Iterator<Item = Key> {
        let indexed = event.ordinals.map(|_| {
            [
                self.key(SubsetName::Category(event.stream.category())),
                self.key(SubsetName::Type(event.event_type.as_str())),
            ]
        });
        [self.key(SubsetName::Log), self.key(SubsetName::Stream(event.stream.as_str()))]
            .into_iter()
            .chain(indexed.into_iter().flatten())
    }

    fn key(&self, subset: SubsetName<'_>) -> Key {
        self.hasher.hash_one(subset)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the tail")
    }
}

/// A subset that borrows its name, so that hashing an event's subsets allocates nothing.
#[derive(Hash)]
enum SubsetName<'a> {
    Log,
    Stream(&'a str),
    Category(&'a str),
    Type(&'a str),
    /// A user-defined index, or those of its entries that have a key. Its indexer announces them.
    Entries(IndexId, Option<&'a IndexKey>),
    UnseenEntries(IndexId),
}

impl<'a> From<&'a Subset> for SubsetName<'a> {
    fn from(subset: &'a Subset) -> Self {
        match subset {
            Subset::Log => Self::Log,
            Subset::Stream(stream) => Self::Stream(stream.as_str()),
            Subset::Category(category) => Self::Category(category.as_str()),
            Subset::Type(event_type) => Self::Type(event_type.as_str()),
        }
    }
}

impl State {
    fn move_to(&mut self, through: Position) {
        self.through = through;
        if through == self.commit.position {
            self.whole_through = through;
        }
    }

    fn wake(&mut self, spans: Spans, wake_queue: &WakeQueue) {
        let State { interests, listeners, .. } = self;
        for (key, (first, last)) in spans {
            for (_, id) in interests.range((key, ListenerId::MIN)..=(key, ListenerId::MAX)) {
                // A listener that is being dropped is removed from `listeners` before its interests are.
                let Some(listener) = listeners.get_mut(id) else { continue };
                listener.pending = Some(
                    listener.pending.map_or((first, last), |(from, to)| (from.min(first), to.max(last))),
                );
                wake_queue.push(&listener.waker);
            }
        }
    }

    fn hold(&mut self, event: Arc<Event>) {
        if changes_rules(&event) {
            self.rule_changes.insert(event.stream.subject(), event.position);
        }
        self.bytes += event.weight();
        self.events.push_back(event);
    }

    fn evict_while(&mut self, is_due: impl Fn(&Self) -> bool) {
        while is_due(self)
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= oldest.weight();
            self.evicted = oldest.position;
            if changes_rules(&oldest)
                && self.rule_changes.get(&oldest.stream.subject()) == Some(&oldest.position)
            {
                self.rule_changes.remove(&oldest.stream.subject());
            }
        }
    }

    fn evict_all(&mut self) {
        self.events.clear();
        self.rule_changes.clear();
        self.bytes = 0;
        self.evicted = self.through;
    }

    fn pending(&mut self, listener: ListenerId) -> &mut Option<(Position, Position)> {
        &mut self.listeners.get_mut(&listener).expect("a listener is registered until it is dropped").pending
    }
}

fn changes_rules(event: &Event) -> bool {
    event.stream.is_metadata() || event.is_tombstone()
}

/// One reader's registration with the tail. It costs a few words for each subset, however far behind the reader is.
pub struct Listener {
    tail: Arc<Tail>,
    id: ListenerId,
    rewinds: u64,
    waker: Arc<ReaderWaker>,
    /// How many of its subsets have each key.
    keys: BTreeMap<Key, u32>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Taken {
    Events {
        events: Vec<Arc<Event>>,
        /// Nothing at or below this is still to come on the listener's subsets.
        through: Position,
        /// Whether a later commit changed the retention of one of these events' streams.
        may_be_hidden: bool,
    },
    /// The first event that is due has left the tail. Read storage from `first` on, after [`Listener::rearm`].
    Evicted { first: Position },
}

impl Listener {
    pub(super) fn new(tail: Arc<Tail>) -> Self {
        let waker = Arc::<ReaderWaker>::default();
        let mut state = tail.lock();
        state.last_listener += 1;
        let (id, rewinds) = (state.last_listener, state.rewinds);
        state.listeners.insert(id, ListenerState { pending: None, waker: waker.clone() });
        drop(state);
        Self { tail, id, rewinds, waker, keys: BTreeMap::new() }
    }

    /// Every event of the subset above the returned position will be offered. Each call needs its own `unwatch`.
    pub fn watch(&mut self, subset: &Subset) -> Position {
        self.watch_name(if self.keys.len() < SUBSETS_MAX { subset.into() } else { SubsetName::Log })
    }

    /// The event of every entry that is announced from now on, and has `key`, will be offered.
    pub(crate) fn watch_entries(&mut self, index: IndexId, key: Option<&IndexKey>) {
        self.watch_name(SubsetName::Entries(index, key));
        self.watch_name(SubsetName::UnseenEntries(index));
    }

    fn watch_name(&mut self, subset: SubsetName<'_>) -> Position {
        let key = self.tail.key(subset);
        *self.keys.entry(key).or_default() += 1;
        let mut state = self.tail.lock();
        if state.interests.is_empty() {
            self.tail.interest.notify_one();
        }
        state.interests.insert((key, self.id));
        state.through
    }

    pub fn unwatch(&mut self, subset: &Subset) {
        let own = Some(self.tail.key(subset.into())).filter(|key| self.keys.contains_key(key));
        let key = own.unwrap_or_else(|| self.tail.key(SubsetName::Log));
        match self.keys.get_mut(&key) {
            Some(count @ 2..) => *count -= 1,
            _ => {
                self.keys.remove(&key);
                self.tail.lock().interests.remove(&(key, self.id));
            }
        }
    }

    /// Clears the pending range. The caller must read storage up to the returned position, and is
    /// offered every event above it.
    pub fn rearm(&mut self) -> Result<Position, Error> {
        let mut state = self.lock()?;
        *state.pending(self.id) = None;
        Ok(state.through)
    }

    /// Whether the tail still holds every pending event. Like every call here, it fails after a rewind.
    pub fn can_resume(&self) -> Result<bool, Error> {
        let mut state = self.lock()?;
        let evicted = state.evicted;
        Ok(state.pending(self.id).is_none_or(|(first, _)| first > evicted))
    }

    /// Resolves when there is something to take. It can be cancelled and called again.
    pub async fn ready(&self) {
        while self.lock().is_ok_and(|mut state| state.pending(self.id).is_none()) {
            self.waker.woken().await;
        }
    }

    /// Takes the next pending events that are `wanted`, if any. `wanted` runs under the tail's lock, so it must be
    /// quick, and it sees events of other subsets too.
    pub fn take(&mut self, mut wanted: impl FnMut(&Event) -> bool) -> Result<Taken, Error> {
        let mut state = self.lock()?;
        let Some((first, last)) = *state.pending(self.id) else {
            return Ok(Taken::Events { events: Vec::new(), through: state.through, may_be_hidden: false });
        };
        // An indexer can announce events that it read from storage before they reach the tail.
        if first <= state.evicted || last > state.through {
            return Ok(Taken::Evicted { first });
        }
        let start = state.events.partition_point(|event| event.position < first);
        let (mut events, mut bytes, mut rest) = (Vec::new(), 0, None);
        for (seen, event) in
            state.events.range(start..).take_while(|event| event.position <= last).enumerate()
        {
            if seen == TAKE_EVENTS_MAX || bytes >= TAKE_BYTES_MAX {
                rest = Some((event.position, last));
                break;
            }
            if wanted(event) {
                bytes += event.weight();
                events.push(Arc::clone(event));
            }
        }
        let is_overtaken = |event: &Arc<Event>| state.rule_changes.get(&event.stream) > Some(&event.position);
        let may_be_hidden = events.iter().any(is_overtaken);
        *state.pending(self.id) = rest;
        let through = rest.and_then(|(next, _)| next.previous()).unwrap_or(state.through);
        Ok(Taken::Events { events, through, may_be_hidden })
    }

    /// Returns the pending range and clears it, for a reader that tracks the range itself.
    pub fn claim(&mut self) -> Result<Option<(Position, Position)>, Error> {
        Ok(self.lock()?.pending(self.id).take())
    }

    /// A page of the whole log from `first` towards `last`, and the position that it reaches. `None` if the
    /// tail no longer holds it.
    pub fn held(&self, first: Position, last: Position) -> Result<Option<Held>, Error> {
        let state = self.lock()?;
        if first <= state.evicted || last > state.through {
            return Ok(None);
        }
        let start = state.events.partition_point(|event| event.position < first);
        let (mut events, mut bytes) = (Vec::new(), 0);
        for event in state.events.range(start..).take_while(|event| event.position <= last) {
            bytes += event.weight();
            events.push(Arc::clone(event));
            if events.len() == TAKE_EVENTS_MAX || bytes >= TAKE_BYTES_MAX {
                return Ok(Some((events, event.position)));
            }
        }
        Ok(Some((events, last)))
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>, Error> {
        Some(self.tail.lock()).filter(|state| state.rewinds == self.rewinds).ok_or(Error::Rewound)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let (tail, id, keys) = (self.tail.clone(), self.id, std::mem::take(&mut self.keys));
        tail.lock().listeners.remove(&id);
        let is_large = keys.len() > INLINE_DROP_SUBSETS_MAX;
        // The lock is taken for each key, so that commits get their turn.
        let forget = move || keys.into_keys().for_each(|key| _ = tail.lock().interests.remove(&(key, id)));
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if is_large => drop(runtime.spawn_blocking(forget)),
            _ => forget(),
        }
    }
}
