//! A group's oldest unfinished events, and settling one of them at an operator's request.
//!
//! A group holds events in memory only while it has consumers, and not all of them even then. The others are
//! *unloaded*: the caller reads them from the source, where [`Progress::next_unloaded`] says.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::dispatch::State;
use super::intake::is_target_gone;
use super::key::{Key, Keying, subject};
use super::machine::SAVE_VERDICT_WITHIN;
use super::parked::abridged;
use super::progress::Slot;
use super::{ConsumerId, Group, GroupError, GroupStatus, ParkingNote, Progress, Settings, Span};
use crate::{Entry, EventRef, EventType, Offset, Position, Revision, StreamName, Timestamp};

/// How many unfinished events a group's info names.
pub const OLDEST_SHOWN: usize = 10;
/// Only this many of the oldest events keep the reason of their last failure.
const REASONS_KEPT: usize = 100;

/// What an unfinished event waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    /// A consumer, or its turn.
    Turn,
    /// `consumer` is the name of the one that holds it.
    Verdict {
        consumer: Option<String>,
        since: Timestamp,
        due: Timestamp,
    },
    Backoff {
        due: Timestamp,
    },
    /// A parked event of its stream.
    Parked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfinished {
    /// In the group's source.
    pub offset: Offset,
    pub position: Position,
    pub created: Timestamp,
    pub wait: Wait,
    pub retry_count: u32,
    pub is_replayed: bool,
    /// Whether the source has only a link to it. Reading the source then gives no right to it.
    pub is_linked: bool,
    /// `None` for a caller who may not read the event.
    pub details: Option<Details>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    pub stream: StreamName,
    pub revision: Revision,
    pub event_type: EventType,
    pub last_reason: Option<String>,
}

/// What a running group knows of its oldest unfinished events.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Oldest {
    loaded: Vec<Unfinished>,
    /// The last failures of the oldest events.
    reasons: Vec<(Offset, String)>,
}

/// What an operator does with an unfinished event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    Skip,
    Park { reason: String },
}

impl Unfinished {
    fn new(entry: &Entry, offset: Offset, wait: Wait, retry_count: u32, reason: Option<&String>) -> Self {
        let EventRef { stream, revision } = subject(entry);
        let event = entry.resolved();
        let event_type = event.event_type.clone();
        Self {
            offset,
            position: event.position,
            created: event.created,
            wait,
            retry_count,
            is_replayed: false,
            is_linked: entry.event.is_link(),
            details: Some(Details { stream, revision, event_type, last_reason: reason.cloned() }),
        }
    }
}

impl Progress {
    /// The first offset from `from` on at which a read is likely to find an unfinished event.
    pub fn next_unloaded(&self, from: Offset) -> Offset {
        let deferred = self.deferred.values().map(|deferral| deferral.from).filter(|&first| first >= from);
        let single = self.unfinished.range(from..).next().copied();
        deferred.chain(single).min().unwrap_or(self.next.max(from))
    }

    pub fn is_unfinished(&self, settings: &Settings, entry: &Entry) -> bool {
        let deferral = Keying::of(settings).key(entry).and_then(|key| self.deferred.get(&key));
        let is_deferred =
            deferral.is_some_and(|deferral| (deferral.from..=deferral.last).contains(&entry.offset));
        !is_target_gone(entry)
            && (entry.offset >= self.next || self.unfinished.contains(&entry.offset) || is_deferred)
    }
}

impl GroupStatus {
    /// Whether the source must be read to name the oldest unfinished events.
    pub fn has_unloaded_among_oldest(&self) -> bool {
        let loaded = &self.oldest.loaded;
        let mut from = Offset::ZERO;
        for event in loaded.iter().filter(|event| !event.is_replayed) {
            if self.progress.next_unloaded(from) < event.offset {
                return true;
            }
            from = event.offset.next();
        }
        loaded.len() < OLDEST_SHOWN && self.lag_events.is_some_and(|lag| lag > 0)
    }

    /// The oldest unfinished events, given the unfinished entries that were `read` from the source.
    pub fn oldest_with<'a>(&self, read: impl IntoIterator<Item = &'a Entry>) -> Vec<Unfinished> {
        let Oldest { loaded, reasons } = &self.oldest;
        let keying = Keying::of(&self.definition.settings);
        let mut oldest = BTreeMap::new();
        for entry in read {
            let is_held =
                keying.key(entry).is_some_and(|key| self.progress.parked.held().any(|held| held == key));
            let attempts =
                self.progress.attempts.iter().find(|(slot, _)| *slot == Slot::Source(entry.offset));
            let retries = attempts.map_or(0, |(_, attempts)| attempts.retry_count());
            let reason = reasons.iter().find(|(offset, _)| *offset == entry.offset).map(|(_, reason)| reason);
            let wait = if is_held { Wait::Parked } else { Wait::Turn };
            oldest.insert((entry.offset, false), Unfinished::new(entry, entry.offset, wait, retries, reason));
        }
        oldest.extend(loaded.iter().map(|event| ((event.offset, event.is_replayed), event.clone())));
        oldest.into_values().take(OLDEST_SHOWN).collect()
    }
}

impl Group {
    /// `time` is the time of day at `now`.
    pub fn oldest(
        &self,
        now: Instant,
        time: Timestamp,
        name: impl Fn(ConsumerId) -> Option<String>,
    ) -> Oldest {
        let time_at = |instant: Instant| {
            time.plus(instant.saturating_duration_since(now)).minus(now.saturating_duration_since(instant))
        };
        let loaded = self.items.iter().take(OLDEST_SHOWN).map(|(slot, item)| {
            let is_held = item.key.and_then(|key| self.queues.get(&key)).is_some_and(|queue| queue.holds > 0);
            let is_replayed = matches!(slot, Slot::Parked(_));
            let wait = match item.state {
                State::InFlight { consumer, deadline } => Wait::Verdict {
                    consumer: name(consumer),
                    since: time_at(item.delivered.unwrap_or(now)),
                    due: time_at(deadline),
                },
                State::BackingOff(until) => Wait::Backoff { due: time_at(until) },
                _ if is_held && !is_replayed => Wait::Parked,
                _ => Wait::Turn,
            };
            let offset = slot.source_offset().unwrap_or_else(|| ParkingNote::of(&item.entry.event).offset);
            let event =
                Unfinished::new(&item.entry, offset, wait, item.retry_count(), self.reasons.get(slot));
            Unfinished { is_replayed, ..event }
        });
        let reasons = self.reasons.iter().filter(|(slot, _)| self.earlier_attempts.contains_key(slot));
        let reasons = reasons.filter_map(|(slot, reason)| Some((slot.source_offset()?, reason.clone())));
        Oldest { loaded: loaded.collect(), reasons: reasons.take(OLDEST_SHOWN).collect() }
    }

    pub(super) fn note_reason(&mut self, slot: Slot, reason: &str) {
        // An event that was deleted while it was unloaded has left its reason behind.
        while let Some((first, _)) = self.reasons.first_key_value()
            && !self.items.contains_key(first)
            && !self.earlier_attempts.contains_key(first)
        {
            self.reasons.pop_first();
        }
        self.reasons.insert(slot, abridged(reason));
        if self.reasons.len() > REASONS_KEPT {
            self.reasons.pop_last();
        }
    }

    pub fn has_loaded(&self, position: Position) -> bool {
        self.slot_at(position).is_some()
    }

    fn slot_at(&self, position: Position) -> Option<Slot> {
        self.items.iter().find(|(_, item)| item.entry.resolved().position == position).map(|(&slot, _)| slot)
    }

    /// Settles the unfinished event at `position`. Unless that is loaded, `spans` must be what the source holds at
    /// [`Progress::next_unloaded`] and onwards, in order, with only the unfinished entries.
    pub fn settle_one(
        &mut self,
        position: Position,
        settlement: &Settlement,
        spans: &[Span],
    ) -> Result<(), GroupError> {
        let slot = match self.slot_at(position) {
            Some(slot) => {
                if let Slot::Source(offset) = slot {
                    self.check_turn(position, offset, self.items[&slot].key, &[])?;
                }
                slot
            }
            None => self.load_one(position, spans)?,
        };
        match settlement {
            Settlement::Skip => self.finish(slot),
            Settlement::Park { reason } => self.park(slot, reason),
        }
        self.changed(Duration::ZERO);
        Ok(())
    }

    /// Where parking holds up a stream, its events are settled in order. A held stream's remaining events are kept as
    /// one range, so one that was skipped from among them would come again.
    fn check_turn(
        &self,
        position: Position,
        offset: Offset,
        key: Option<Key>,
        earlier: &[&Entry],
    ) -> Result<(), GroupError> {
        if !self.settings.hold_on_park || key.is_none() {
            return Ok(());
        }
        let keying = Keying::of(&self.settings);
        let mut loaded = self.items.range(Slot::Source(Offset::ZERO)..Slot::Source(offset));
        if loaded.any(|(_, item)| item.key == key) || earlier.iter().any(|entry| keying.key(entry) == key) {
            return Err(GroupError::OutOfTurn(position));
        }
        Ok(())
    }

    /// Brings one unloaded event into memory. If it fails, nothing has changed.
    fn load_one(&mut self, position: Position, spans: &[Span]) -> Result<Slot, GroupError> {
        let entries: Vec<&Entry> = spans.iter().flat_map(|span| &span.entries).collect();
        let unknown = GroupError::NotUnfinished(position);
        let Some(index) = entries.iter().position(|entry| entry.resolved().position == position) else {
            return Err(unknown);
        };
        let (entry, earlier) = (entries[index], &entries[..index]);
        let (offset, keying) = (entry.offset, Keying::of(&self.settings));
        let key = keying.key(entry);
        self.check_turn(position, offset, key, earlier)?;
        // Only if one span reaches from there to the event is every event in between known.
        let is_read_from = |start: Offset| {
            spans.iter().any(|span| span.offsets.contains(&start) && span.offsets.contains(&offset))
        };
        let deferral = key.and_then(|key| Some((key, *self.deferred.get(&key)?)));

        if self.to_reload.remove(&offset) {
            // It was a single unfinished event.
        } else if let Some((key, mut deferral)) = deferral {
            let is_behind =
                earlier.iter().any(|other| other.offset >= deferral.from && keying.key(other) == Some(key));
            if offset > deferral.last || is_behind || !is_read_from(deferral.from) {
                return Err(GroupError::OutOfTurn(position));
            }
            (deferral.from, deferral.count) = (offset.next(), deferral.count.saturating_sub(1));
            if deferral.from > deferral.last {
                self.deferred.remove(&key);
            } else {
                self.deferred.insert(key, deferral);
            }
            self.update_all_refills();
        } else if is_read_from(self.next) {
            let next = self.next;
            for passed in earlier.iter().filter(|entry| entry.offset >= next) {
                match keying.key(passed).filter(|key| self.deferred.contains_key(key)) {
                    Some(key) => self.defer(key, passed.offset),
                    None => _ = self.to_reload.insert(passed.offset),
                }
            }
            self.next = offset.next();
        } else {
            return Err(unknown);
        }
        self.admit(Slot::Source(offset), entry.clone(), key);
        Ok(Slot::Source(offset))
    }

    /// Finishes the loaded events of a stream that is erased, and drops the reasons that could quote its events.
    pub fn forget(&mut self, stream: &StreamName) {
        let erased = self.items.iter().filter(|(_, item)| item.entry.is_erased_with(stream));
        let erased: Vec<Slot> = erased.map(|(&slot, _)| slot).collect();
        for slot in erased {
            self.finish(slot);
            self.changed(SAVE_VERDICT_WITHIN);
        }
        self.reasons.retain(|slot, _| self.items.contains_key(slot));
    }
}

#[cfg(test)]
mod tests {
    use super::super::world::{World, span};
    use super::super::{Strategy, Verdict};
    use super::*;

    fn world(strategy: Strategy, streams: &str) -> World {
        let hold_on_park = strategy == Strategy::Ordered;
        let mut world = World::new(Settings { strategy, hold_on_park, ..Settings::default() });
        world.write(streams);
        world
    }

    fn spans(world: &World) -> Vec<Span> {
        let (progress, mut spans) = (world.group.progress(), Vec::new());
        let mut from = progress.next_unloaded(Offset::ZERO);
        while from < world.end() {
            let mut span = span(&world.source, from..world.end());
            span.entries.retain(|entry| progress.is_unfinished(&world.group.settings, entry));
            from = progress.next_unloaded(span.offsets.end);
            spans.push(span);
        }
        spans
    }

    fn settle_one(world: &mut World, position: u64, settlement: Settlement) -> Result<(), GroupError> {
        let spans = spans(world);
        world.group.settle_one(Position(position), &settlement, &spans)
    }

    fn park() -> Settlement {
        Settlement::Park { reason: "poison".into() }
    }

    fn oldest(world: &World) -> Vec<Unfinished> {
        let oldest = world.group.oldest(world.now, Timestamp(9_000_000), |id| Some(format!("c{}", id.0)));
        GroupStatus { oldest, ..world.status() }
            .oldest_with(spans(world).iter().flat_map(|span| &span.entries))
    }

    #[test]
    fn the_oldest_event_names_its_consumer_and_its_last_failure_which_outlasts_the_consumer() {
        let mut world = world(Strategy::RoundRobin, "ab");
        let consumer = world.join(1);
        world.run();
        world.say([0], Verdict::Retry { reason: "no such account".into() });
        world.run();
        world.wait(2);
        let [first, second] = &oldest(&world)[..] else { panic!("there are two") };
        let (since, due) = (Timestamp(7_000_000), Timestamp(37_000_000));
        assert_eq!(first.wait, Wait::Verdict { consumer: Some("c1".into()), since, due });
        assert_eq!((second.position, &second.wait), (Position(1), &Wait::Turn));

        world.group.resign(consumer);
        let first = oldest(&world).remove(0);
        assert_eq!((first.wait, first.retry_count), (Wait::Turn, 1));
        assert_eq!(first.details.unwrap().last_reason.as_deref(), Some("no such account"));
    }

    #[test]
    fn skipping_an_event_in_flight_frees_its_place_and_redelivers_nothing() {
        let mut world = world(Strategy::RoundRobin, "abc");
        world.join(2);
        assert_eq!(world.offsets(), [0, 1]);
        assert_eq!(settle_one(&mut world, 0, Settlement::Skip), Ok(()));
        assert_eq!(world.offsets(), [2]);
        assert_eq!(settle_one(&mut world, 0, Settlement::Skip), Err(GroupError::NotUnfinished(Position(0))));
    }

    #[test]
    fn a_group_without_consumers_settles_an_unread_event_and_keeps_those_before_it() {
        let mut world = world(Strategy::RoundRobin, "abcd");
        assert_eq!(settle_one(&mut world, 2, Settlement::Skip), Ok(()));
        assert_eq!(settle_one(&mut world, 0, park()), Ok(()));
        world.restart();
        world.join(9);
        assert_eq!(world.offsets(), [1, 3]);
        assert_eq!(world.parked_offsets(), [0]);
    }

    #[test]
    fn the_events_of_a_held_stream_are_settled_in_their_order() {
        let mut world = world(Strategy::Ordered, "aaaa");
        world.join(9);
        world.run();
        assert_eq!(settle_one(&mut world, 2, Settlement::Skip), Err(GroupError::OutOfTurn(Position(2))));
        assert_eq!(settle_one(&mut world, 0, park()), Ok(()));
        assert_eq!(world.offsets(), [0; 0]);
        assert_eq!(oldest(&world)[0].wait, Wait::Parked);
        assert_eq!(settle_one(&mut world, 2, Settlement::Skip), Err(GroupError::OutOfTurn(Position(2))));
        assert_eq!(settle_one(&mut world, 1, Settlement::Skip), Ok(()));
        world.group.discard(Offset(0)..Offset(1));
        assert_eq!(world.offsets(), [2]);
    }

    #[test]
    fn whatever_is_skipped_every_other_event_comes_exactly_once() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let strategy = [Strategy::RoundRobin, Strategy::Pinned, Strategy::Ordered][random.usize(..3)];
            let streams: String = (0..120).map(|_| random.char('a'..='c')).collect();
            let mut world = world(strategy, &streams);
            let (mut finished, mut held, mut consumer) = (Vec::new(), Vec::new(), None);
            while finished.len() < streams.len() {
                match random.u8(..8) {
                    0 => {
                        held.clear();
                        match consumer.take() {
                            Some(id) => world.group.resign(id),
                            None => consumer = Some(world.join(random.usize(1..4))),
                        }
                    }
                    1..=3 => {
                        let oldest = oldest(&world);
                        let position = oldest[random.usize(..oldest.len())].position.0;
                        if settle_one(&mut world, position, Settlement::Skip).is_ok() {
                            held.retain(|&other| other != position);
                            finished.push(position);
                        }
                    }
                    _ => {
                        let acked = held.pop();
                        world.say(acked, Verdict::Ack);
                        finished.extend(acked);
                    }
                }
                held.extend(world.offsets());
            }
            finished.sort_unstable();
            assert_eq!(finished, Vec::from_iter(0..120), "seed {seed}");
            assert_eq!(world.group.progress().floor(), world.end(), "seed {seed}");
        }
    }

    #[test]
    fn an_erased_stream_leaves_memory_and_the_others_stay_in_flight() {
        let mut world = world(Strategy::RoundRobin, "aba");
        world.join(2);
        world.run();
        world.group.forget(&StreamName::new("a").unwrap());
        assert_eq!(world.offsets(), [0; 0]);
        assert_eq!((world.group.items.len(), world.group.in_flight()), (1, 1));
    }
}
