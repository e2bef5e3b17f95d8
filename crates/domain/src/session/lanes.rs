//! Which read comes next, what its events become, and the seam between a wave and the live lane.

use std::sync::Arc;

use super::{Add, Delivery, Frame, Phase, Session, Topic, WaveKey};
use crate::{Event, Position};

/// Waves take turns, a page at a time. With the live lane's read, this bounds what the outbox can hold.
const WAVE_READS_MAX: usize = 4;

/// A stretch of the log, with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub first: Position,
    pub last: Position,
}

impl Span {
    fn joined(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        })
    }

    fn above(self, position: Position) -> Option<Self> {
        (self.last > position).then(|| Self { first: self.first.max(position.next()), last: self.last })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Live,
    Wave(WaveKey),
}

/// Each read must be answered exactly once, also if its wave is abandoned meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// A page of the wave's history. Answer with [`Session::replayed`] or [`Session::replay_ended`].
    History(WaveKey),
    /// A page of the unfiltered log from the start of the span. Answer with [`Session::scanned`].
    Log(Lane, Span),
}

#[derive(Debug, Default)]
pub(super) struct LiveLane {
    passed: Position,
    /// Holds every announced event above `passed`.
    due: Option<Span>,
    is_reading: bool,
}

impl LiveLane {
    pub fn horizon(&self) -> Position {
        self.due.map_or(self.passed, |due| due.last)
    }

    pub fn has_passed(&self, position: Position) -> bool {
        self.passed >= position
    }
}

#[derive(Debug)]
pub(super) struct Wave<T: Topic> {
    pub mutate_id: u64,
    /// How many of `adds` have not been removed since.
    pub topics: usize,
    /// The phase of exactly those topics.
    phase: Phase,
    adds: Arc<[Add<T>]>,
    /// Once history is replayed: the position up to which the wave has delivered everything.
    covered: Option<Position>,
    /// Where the live lane passed over events of this wave's topics.
    missed: Option<Span>,
}

impl<T: Topic> Wave<T> {
    pub fn new(mutate_id: u64, phase: Phase, adds: Arc<[Add<T>]>) -> Self {
        Self { mutate_id, topics: adds.len(), phase, adds, covered: None, missed: None }
    }

    fn left_to_chase(&self) -> Option<Span> {
        self.missed?.above(self.covered?)
    }
}

impl<T: Topic> Session<T> {
    /// Tells of new events that may belong to subscribed topics. Spans must come in log order.
    pub fn announce(&mut self, span: Span) {
        self.live.due = span.joined(self.live.due).above(self.live.passed);
    }

    pub fn next_read(&mut self) -> Option<Read> {
        if !self.outbox.has_room() {
            return None;
        }
        if let Some(due) = self.live.due
            && !self.live.is_reading
        {
            self.live.is_reading = true;
            return Some(Read::Log(Lane::Live, due));
        }
        if self.wave_reads == WAVE_READS_MAX {
            return None;
        }
        let key = self.turns.pop_front()?;
        self.wave_reads += 1;
        Some(match self.waves[&key].left_to_chase() {
            // Aiming past the live lane lets a wave with a busy topic catch it.
            Some(missed) => Read::Log(Lane::Wave(key), Span { last: self.live.horizon(), ..missed }),
            None => Read::History(key),
        })
    }

    pub fn is_running(&self, key: WaveKey) -> bool {
        self.waves.contains_key(&key)
    }

    /// Takes a page of history. All pages together hold each of the wave's events up to its ceiling once.
    pub fn replayed(&mut self, key: WaveKey, events: &[Arc<Event>]) {
        self.deliver_in_wave(key, events);
        self.continue_wave(key);
    }

    /// History is complete up to `ceiling`, which is at least the head of the log at the Mutate.
    ///
    /// A cursor `is_spent` if it has seen nothing above the ceiling. It is then dropped to save memory.
    pub fn replay_ended(&mut self, key: WaveKey, ceiling: Position, is_spent: impl Fn(&T::Cursor) -> bool) {
        if let Some(wave) = self.waves.get_mut(&key) {
            wave.covered = Some(ceiling);
            for add in wave.adds.iter().filter(|add| add.cursor.as_deref().is_some_and(&is_spent)) {
                if let Some(slot) = self.topics.get_mut(&add.topic).filter(|slot| slot.phase == wave.phase) {
                    self.cursor_entries -= slot.cursor_entries();
                    slot.cursor = None;
                }
            }
        }
        self.continue_wave(key);
    }

    /// The peer has all the history of a wave whose topics keep their own cursors.
    pub fn wave_delivered(&mut self, key: WaveKey) {
        self.complete_wave(key, Position::ZERO);
    }

    /// Takes all events from the start of the lane's span up to `through`, which may lie beyond it.
    pub fn scanned(&mut self, lane: Lane, events: &[Arc<Event>], through: Position) {
        match lane {
            Lane::Live => {
                assert!(through >= self.live.passed, "the live lane moved backwards");
                self.deliver_live(events);
                let due = self.live.due.and_then(|due| due.above(through));
                self.live = LiveLane { passed: through, due, is_reading: false };
            }
            Lane::Wave(key) => {
                self.deliver_in_wave(key, events);
                if let Some(wave) = self.waves.get_mut(&key) {
                    wave.covered = Some(through);
                }
                self.continue_wave(key);
            }
        }
    }

    fn deliver_live(&mut self, events: &[Arc<Event>]) {
        let mut deliveries = Vec::new();
        for event in events {
            for topic in T::of(event) {
                match self.topics.get(&topic).filter(|slot| slot.wants(event)).map(|slot| slot.phase) {
                    Some(Phase::Live { floor }) if event.position > floor => {
                        deliveries.push(Delivery { topic, event: event.clone() });
                    }
                    Some(Phase::Gated(key)) => {
                        let wave = self.waves.get_mut(&key).expect("a gated topic has a running wave");
                        let here = Span { first: event.position, last: event.position };
                        wave.missed = Some(here.joined(wave.missed));
                    }
                    Some(Phase::Live { .. } | Phase::Visiting(_)) | None => {}
                }
            }
        }
        self.outbox.push_events(0, deliveries);
    }

    fn deliver_in_wave(&mut self, key: WaveKey, events: &[Arc<Event>]) {
        let Some(wave) = self.waves.get(&key) else { return };
        let mut deliveries = Vec::new();
        for event in events {
            for topic in T::of(event) {
                if self.topics.get(&topic).is_some_and(|slot| slot.phase == wave.phase && slot.wants(event)) {
                    deliveries.push(Delivery { topic, event: event.clone() });
                }
            }
        }
        self.outbox.push_events(wave.mutate_id, deliveries);
    }

    fn continue_wave(&mut self, key: WaveKey) {
        self.wave_reads -= 1;
        let Some(wave) = self.waves.get(&key) else { return };
        match wave.covered {
            Some(floor) if wave.left_to_chase().is_none() => self.complete_wave(key, floor),
            _ => self.turns.push_back(key),
        }
    }

    fn complete_wave(&mut self, key: WaveKey, floor: Position) {
        let Some(wave) = self.waves.remove(&key) else { return };
        let mut topics = Vec::with_capacity(wave.topics);
        for Add { topic, .. } in wave.adds.iter() {
            if let Some(slot) = self.topics.get_mut(topic).filter(|slot| slot.phase == wave.phase) {
                slot.phase = Phase::Live { floor };
                topics.push(topic.clone());
            }
        }
        if let Phase::Visiting(_) = wave.phase {
            topics.iter().for_each(|topic| self.forget(topic));
            self.visiting -= topics.len();
            self.release_spare_memory();
        }
        self.outbox.push(Frame::TopicsLive(topics));
        self.outbox.push(Frame::CatchupComplete { mutate_id: wave.mutate_id });
    }
}
