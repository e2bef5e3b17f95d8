//! Delivery for topics that share one position in the log, which makes a million of them cheap.
//!
//! One *live reader* goes through the log for all of a session's topics. A wave first replays its topics'
//! history up to a *ceiling*, a position fixed after its Mutate. Meanwhile the live reader sends none of
//! their events, and only notes the span in which it skipped some. The wave then reads that span again, and
//! hands its topics over to the live reader. No event waits in a buffer, so there is none to overflow.
//!
//! [`TopicDelivery::next_read`] asks for every read, and asks for none while the client is behind.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::hash::Hash;
use std::mem;
use std::sync::Arc;

use super::dense_map::DenseMap;
use super::{Control, FRAME_BYTES_MAX, Mutate, Subscription, SubscriptionKey, WaveKey};
use crate::{Event, Origin, Position};

/// Waves take turns, a page at a time. With the live reader's one read, this bounds what the outbox can hold.
const WAVE_READS_MAX: usize = 4;

/// The most that a cursor takes for each of its entries, which is when it has only one.
const CURSOR_ENTRY_BYTES: usize = 48;
/// What a wave takes for each topic besides its add: its place in the search for history, and in `TopicsLive`.
const WAVE_TOPIC_BYTES: usize = 64;

/// Something to subscribe to. A session keeps one for each subscription, so it should be small.
pub trait Topic: Clone + Debug + Eq + Hash + Send + Sync + 'static {
    type Cursor: Cursor;

    /// The topic that `event` belongs to.
    fn of(event: &Event) -> Option<Self>;

    /// The error says why a Mutate may not name this topic.
    fn check(&self) -> Result<(), String>;

    /// What it holds besides its own size.
    fn boxed_bytes(&self) -> usize {
        0
    }
}

/// What a subscriber has seen of a topic. It may be ahead of the log.
pub trait Cursor: Debug + Send + Sync {
    fn has_seen(&self, event: &Event) -> bool;

    /// Its size, for the limits.
    fn entries(&self) -> usize;

    /// The error says why a Mutate may not carry this cursor.
    fn check(&self) -> Result<(), String>;
}

#[derive(Debug)]
pub struct Add<T: Topic> {
    pub topic: T,
    /// Without one, the topic starts at its beginning.
    pub cursor: Option<Arc<T::Cursor>>,
}

/// A wave's adds. Making an `Arc<[_]>` of them would take a copy.
pub type Adds<T> = Arc<Vec<Add<T>>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopicData<T, E = Vec<QueuedEvent>> {
    /// Never empty. `mutate_id` is the wave's, or 0 for live events.
    Events { mutate_id: u64, events: E },
    /// The topics that a wave still had at its end, in the order they were added.
    TopicsLive(Vec<T>),
}

/// Stands for an event in a frame that waits for the client. The event itself can be dropped meanwhile, and read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuedEvent {
    pub position: Position,
    pub origin: Option<Origin>,
    pub data_bytes: usize,
}

impl From<&Event> for QueuedEvent {
    fn from(event: &Event) -> Self {
        Self { position: event.position, origin: event.origin, data_bytes: event.data.len() }
    }
}

#[derive(Debug)]
pub struct TopicState<C> {
    cursor: Option<Arc<C>>,
    /// How far the topic's wave had read when it completed. The live reader sends only the events above this.
    live_after: Position,
}

impl<C: Cursor> TopicState<C> {
    fn wants(&self, event: &Event) -> bool {
        !self.cursor.as_ref().is_some_and(|cursor| cursor.has_seen(event))
    }
}

pub struct WaveProgress<T: Topic> {
    /// Includes topics that have been removed since.
    adds: Adds<T>,
    /// The memory that the wave takes until it completes.
    bytes: usize,
    /// The wave has sent every event up to here. `None` until its history is replayed.
    sent_through: Option<Position>,
    /// Where the live reader has skipped events of this wave's topics.
    skipped: Option<Span>,
}

impl<T: Topic> WaveProgress<T> {
    fn left_to_reread(&self) -> Option<Span> {
        self.skipped?.above(self.sent_through?)
    }
}

impl<T: Topic> SubscriptionKey for T {
    type Add = Add<T>;
    type State = TopicState<T::Cursor>;
    type WaveState = WaveProgress<T>;
    type Data = TopicData<T>;

    fn key_of(add: &Add<T>) -> &T {
        &add.topic
    }

    fn heap_bytes(&self) -> usize {
        self.boxed_bytes()
    }

    fn check_key(&self) -> Result<(), String> {
        self.check()
    }

    fn check_add(add: &Add<T>) -> Result<(), String> {
        add.cursor.as_deref().map_or(Ok(()), Cursor::check)
    }

    fn cursor_entries_added(add: &Add<T>) -> usize {
        add.cursor.as_deref().map_or(0, Cursor::entries)
    }

    fn cursor_entries_held(state: &Self::State) -> usize {
        state.cursor.as_deref().map_or(0, Cursor::entries)
    }
}

/// A range of the log, with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: Position,
    pub last: Position,
}

impl Span {
    fn joined(self, other: Option<Self>) -> Self {
        let Some(other) = other else { return self };
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    fn above(self, position: Position) -> Option<Self> {
        (self.last > position).then(|| Self { first: self.first.max(position.next()), last: self.last })
    }
}

/// Who a read of the log is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Live,
    Wave(WaveKey),
}

/// Each read must be answered exactly once, even if its wave has completed meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// A page of the wave's history. Answer with [`TopicDelivery::replayed`] or
    /// [`TopicDelivery::replay_ended`].
    History(WaveKey),
    /// A page of the unfiltered log from the start of the span. Answer with [`TopicDelivery::scanned`].
    Log(Reader, Span),
}

pub struct NewWave<T: Topic> {
    pub key: WaveKey,
    pub adds: Adds<T>,
}

#[derive(Debug, Default)]
pub struct TopicDelivery {
    /// The live reader has dealt with every event up to here.
    live_through: Position,
    /// Holds every announced event above `live_through`.
    live_unread: Option<Span>,
    is_reading_live: bool,
    /// The waves that wait for their turn to read.
    waiting_waves: VecDeque<WaveKey>,
    wave_reads: usize,
    /// How far the live reader must get before a half-closed session may end.
    drain_through: Position,
}

impl TopicDelivery {
    /// The memory that the session's topics and waves take once it has these adds too.
    pub fn bytes<T: Topic>(control: &Control<T>, adds: &[Add<T>]) -> usize {
        let load = control.load();
        let entry_bytes = DenseMap::<T, Subscription<TopicState<T::Cursor>>>::ENTRY_BYTES;
        let topics =
            load.subscriptions * entry_bytes + control.key_bytes + load.cursor_entries * CURSOR_ENTRY_BYTES;
        let waves: usize = control.waves.values().map(|wave| wave.state.bytes).sum();
        let added = adds.iter().map(|add| {
            entry_bytes + add.topic.boxed_bytes() + T::cursor_entries_added(add) * CURSOR_ENTRY_BYTES
        });
        topics + waves + added.sum::<usize>() + wave_bytes(adds)
    }

    /// Applies a Mutate that `control` has checked. Unless it is `history_only`, the caller must be
    /// announcing the new wave's topics before it fixes the wave's ceiling.
    pub fn apply<T: Topic>(&mut self, control: &mut Control<T>, mutate: Mutate<T>) -> Option<NewWave<T>> {
        for topic in mutate.removes {
            if let Some(removed) = control.remove(&topic)
                && control.wave(removed.wave).is_some_and(|wave| wave.subscriptions == 0)
            {
                control.complete_wave(removed.wave);
                self.waiting_waves.retain(|&waiting| waiting != removed.wave);
            }
        }
        let adds: Adds<T> = mutate.adds.into();
        let progress =
            WaveProgress { adds: adds.clone(), bytes: wave_bytes(&adds), sent_through: None, skipped: None };
        let topics = adds.iter().map(|add| {
            (add.topic.clone(), TopicState { cursor: add.cursor.clone(), live_after: Position::ZERO })
        });
        let key = control.start_wave(mutate.id, mutate.history_only, progress, topics)?;
        self.waiting_waves.push_back(key);
        Some(NewWave { key, adds })
    }

    /// Tells of new events that may belong to subscribed topics. Spans must come in log order.
    pub fn announce(&mut self, span: Span) {
        self.live_unread = span.joined(self.live_unread).above(self.live_through);
    }

    /// The client has half-closed. It still gets the live events announced so far.
    pub fn start_draining(&mut self) {
        self.drain_through = self.announced_through();
    }

    pub fn is_drained(&self) -> bool {
        self.live_through >= self.drain_through
    }

    pub fn next_read<T: Topic>(&mut self, control: &Control<T>) -> Option<Read> {
        if !control.has_room() {
            return None;
        }
        if let Some(unread) = self.live_unread
            && !self.is_reading_live
        {
            self.is_reading_live = true;
            return Some(Read::Log(Reader::Live, unread));
        }
        if self.wave_reads == WAVE_READS_MAX {
            return None;
        }
        let key = self.waiting_waves.pop_front()?;
        self.wave_reads += 1;
        let wave = control.wave(key).expect("only running waves wait");
        Some(match wave.state.left_to_reread() {
            // Reading past the live reader lets the wave finish even while its topics keep getting events.
            Some(skipped) => Read::Log(Reader::Wave(key), Span { last: self.announced_through(), ..skipped }),
            None => Read::History(key),
        })
    }

    /// Takes a page of history. All pages together hold each of the wave's events up to its ceiling once.
    ///
    /// Returns the events that it has queued for the client.
    pub fn replayed<T: Topic>(
        &mut self,
        control: &mut Control<T>,
        key: WaveKey,
        events: &[Arc<Event>],
    ) -> Vec<Arc<Event>> {
        let queued = send_in_wave(control, key, events);
        self.continue_wave(control, key);
        queued
    }

    /// History is complete up to `ceiling`, which is at least the head of the log at the Mutate.
    ///
    /// `is_passed` says whether a cursor has seen nothing above the ceiling. Such a cursor is dropped to save memory.
    pub fn replay_ended<T: Topic>(
        &mut self,
        control: &mut Control<T>,
        key: WaveKey,
        ceiling: Position,
        is_passed: impl Fn(&T::Cursor) -> bool,
    ) {
        if let Some(wave) = control.wave_mut(key) {
            wave.state.sent_through = Some(ceiling);
            let adds = wave.state.adds.clone();
            for add in adds.iter().filter(|add| add.cursor.as_deref().is_some_and(&is_passed)) {
                control.update(&add.topic, key, |state| state.cursor = None);
            }
        }
        self.continue_wave(control, key);
    }

    /// Takes all events from the start of the read's span up to `through`, which may lie beyond the span.
    ///
    /// Returns those that it has queued for the client.
    pub fn scanned<T: Topic>(
        &mut self,
        control: &mut Control<T>,
        reader: Reader,
        events: &[Arc<Event>],
        through: Position,
    ) -> Vec<Arc<Event>> {
        match reader {
            Reader::Live => {
                assert!(through >= self.live_through, "the live reader moved backwards");
                self.live_through = through;
                self.live_unread = self.live_unread.and_then(|unread| unread.above(through));
                self.is_reading_live = false;
                send_live(control, events)
            }
            Reader::Wave(key) => {
                let queued = send_in_wave(control, key, events);
                if let Some(wave) = control.wave_mut(key) {
                    wave.state.sent_through = Some(through);
                }
                self.continue_wave(control, key);
                queued
            }
        }
    }

    fn announced_through(&self) -> Position {
        self.live_unread.map_or(self.live_through, |unread| unread.last)
    }

    fn continue_wave<T: Topic>(&mut self, control: &mut Control<T>, key: WaveKey) {
        self.wave_reads -= 1;
        let Some(wave) = control.wave(key) else { return };
        match wave.state.sent_through {
            Some(through) if wave.state.left_to_reread().is_none() => finish_wave(control, key, through),
            _ => self.waiting_waves.push_back(key),
        }
    }
}

/// A wave keeps its adds, even those that are removed meanwhile.
fn wave_bytes<T: Topic>(adds: &[Add<T>]) -> usize {
    let bytes = |add: &Add<T>| {
        size_of_val(add)
            + WAVE_TOPIC_BYTES
            + add.topic.boxed_bytes()
            + T::cursor_entries_added(add) * CURSOR_ENTRY_BYTES
    };
    adds.iter().map(bytes).sum()
}

fn finish_wave<T: Topic>(control: &mut Control<T>, key: WaveKey, sent_through: Position) {
    let Some(wave) = control.wave(key) else { return };
    let history_only = wave.history_only;
    let mut topics = Vec::with_capacity(wave.subscriptions);
    for Add { topic, .. } in wave.state.adds.clone().iter() {
        if control.update(topic, key, |state| state.live_after = sent_through) {
            topics.push(topic.clone());
            if history_only {
                control.remove(topic);
            }
        }
    }
    let bytes = size_of_val(topics.as_slice());
    control.send(TopicData::TopicsLive(topics), bytes);
    control.complete_wave(key);
}

fn send_live<T: Topic>(control: &mut Control<T>, events: &[Arc<Event>]) -> Vec<Arc<Event>> {
    let mut wanted = Vec::new();
    for event in events {
        let Some(subscription) = T::of(event).and_then(|topic| control.get(&topic)) else { continue };
        if !subscription.state.wants(event) || event.position <= subscription.state.live_after {
            continue;
        }
        match control.wave_mut(subscription.wave) {
            Some(wave) if wave.history_only => {}
            Some(wave) => {
                let here = Span { first: event.position, last: event.position };
                wave.state.skipped = Some(here.joined(wave.state.skipped));
            }
            None => wanted.push(event.clone()),
        }
    }
    send_events(control, 0, &wanted);
    wanted
}

fn send_in_wave<T: Topic>(control: &mut Control<T>, key: WaveKey, events: &[Arc<Event>]) -> Vec<Arc<Event>> {
    let Some(wave) = control.wave(key) else { return Vec::new() };
    let is_wanted = |event: &&Arc<Event>| {
        let subscription = T::of(event).and_then(|topic| control.get(&topic));
        subscription.is_some_and(|subscription| subscription.wave == key && subscription.state.wants(event))
    };
    let wanted = Vec::from_iter(events.iter().filter(is_wanted).cloned());
    send_events(control, wave.mutate_id, &wanted);
    wanted
}

/// Splits the events into frames.
fn send_events<T: Topic>(control: &mut Control<T>, mutate_id: u64, events: &[Arc<Event>]) {
    let mut frame = Vec::new();
    let mut bytes = 0;
    for event in events {
        let weight = event.weight();
        if !frame.is_empty() && bytes + weight > FRAME_BYTES_MAX {
            control.send(TopicData::Events { mutate_id, events: mem::take(&mut frame) }, bytes);
            bytes = 0;
        }
        frame.push(event.as_ref().into());
        bytes += weight;
    }
    if !frame.is_empty() {
        control.send(TopicData::Events { mutate_id, events: frame }, bytes);
    }
}
