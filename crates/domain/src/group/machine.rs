//! The state of a running group, and what consumers and the clock do to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::consumers::Consumers;
use super::dispatch::{Item, KeyQueue, State};
use super::key::Key;
use super::progress::{Attempts, Deferral, Slot};
use super::{
    ConsumerBatch, ConsumerId, ConsumerLoad, GroupError, Parked, ParkingNote, Progress, Reads, Settings,
};
use crate::access::LoginName;
use crate::{Entry, EventId, Offset};

/// An ack is promised to be saved within a second. This leaves the store most of that.
pub(super) const SAVE_VERDICT_WITHIN: Duration = Duration::from_millis(250);
/// For progress that involves no consumer, such as skipping events that a filter rejects. It is cheap to redo.
pub(super) const SAVE_READING_WITHIN: Duration = Duration::from_secs(5);
/// One disconnect is normal in a deploy. From the second, an event is suspected of crashing its consumers.
const DISCONNECTS_TO_SUSPECT: u32 = 2;
/// After each further disconnect, a suspect is sent with this many times fewer other events, until it is sent
/// alone. Sending a whole window one by one at once would cost a round trip for each healthy event.
const SUSPECT_BATCH_DIVISOR: usize = 8;
/// An event is parked only after more crashes than this, however few retries the settings allow.
const CRASHES_ALLOWED_MIN: u32 = 4;
/// The wait after a crash. When all consumers are stopped together, most are gone before it ends.
const CRASH_PAUSE: Duration = Duration::from_secs(1);
/// Put before the reason of a parked event that a replay could not read.
const UNREPLAYABLE: &str = "not replayed, as the event is deleted or expired; parked for: ";

/// A consumer's response to events that were delivered to it: an ack, a nack or the like.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Handled, or to be skipped.
    Ack,
    Retry {
        reason: String,
    },
    Park {
        reason: String,
    },
    /// Still working: the deadline is now this far away.
    Extend(Duration),
    /// The consumer is closing, and has not begun the events that it still has. See [`Group::resign`].
    Resign,
}

/// Why a group that has consumers takes on no new events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Stall {
    #[error("the group is paused")]
    Paused,
    #[error("the group's buffer is full of unfinished events")]
    BufferFull,
    #[error("too many streams wait for a slow consumer or behind a parked event")]
    TooManyBlocked,
    #[error("parked events are waiting to be written")]
    Parking,
}

/// What the task that runs the group must do now.
#[derive(Debug)]
pub struct Work {
    pub batches: Vec<ConsumerBatch>,
    pub reads: Reads,
    /// Set if progress has changed since the last poll.
    pub save_within: Option<Duration>,
    /// When to poll again if nothing else happens.
    pub wake: Option<Instant>,
}

#[derive(Debug)]
pub struct Group {
    pub(super) settings: Settings,
    pub(super) paused: bool,
    pub(super) is_short_of_memory: bool,
    pub(super) consumers: Consumers,
    pub(super) parked: Parked,
    origin: Offset,
    /// The offset of the next event to read from the source.
    pub(super) next: Offset,
    pub(super) save_within: Option<Duration>,
    /// Events finished since `max_checkpoint_count` last forced a save.
    finished: u32,

    /// Unfinished events in memory, and the memory that those from the source, the replayed ones and those
    /// in flight take.
    pub(super) items: BTreeMap<Slot, Item>,
    pub(super) source_cost: usize,
    pub(super) replay_cost: usize,
    pub(super) in_flight_cost: usize,
    /// Unfinished events that are not in memory: left from before a restart, deferred, or yet to be replayed.
    pub(super) to_reload: BTreeSet<Offset>,
    pub(super) deferred: BTreeMap<Key, Deferral>,
    pub(super) replay_unread: RangeSet<Offset>,
    pub(super) earlier_attempts: BTreeMap<Slot, Attempts>,
    /// Why the last deliveries of the oldest events failed. They are not stored.
    pub(super) reasons: BTreeMap<Slot, String>,
    /// The deferred keys that are running out of events, by where their reading resumes.
    pub(super) needs_refill: BTreeSet<(Offset, Key)>,

    pub(super) queues: HashMap<Key, KeyQueue>,
    /// Events that any consumer may get.
    pub(super) offered: BTreeSet<Slot>,
    pub(super) timers: BTreeSet<(Instant, Slot)>,
    /// Verdicts name events by id, and ids can repeat. So one event owns an id, and the others wait for it.
    pub(super) id_owners: HashMap<EventId, Slot>,
    pub(super) waiting_for_id: BTreeSet<(EventId, Slot)>,
}

impl Group {
    pub fn new(settings: Settings, paused: bool, progress: Progress) -> Self {
        let mut queues: HashMap<Key, KeyQueue> = HashMap::new();
        progress.parked.held().for_each(|key| queues.entry(key).or_default().holds += 1);
        let mut group = Self {
            settings,
            paused,
            is_short_of_memory: false,
            consumers: Consumers::default(),
            replay_unread: progress.parked.replaying.clone(),
            parked: progress.parked,
            origin: progress.origin,
            next: progress.next,
            save_within: None,
            finished: 0,
            items: BTreeMap::new(),
            source_cost: 0,
            replay_cost: 0,
            in_flight_cost: 0,
            to_reload: progress.unfinished,
            deferred: progress.deferred,
            earlier_attempts: progress.attempts.into_iter().collect(),
            reasons: BTreeMap::new(),
            needs_refill: BTreeSet::new(),
            queues,
            offered: BTreeSet::new(),
            timers: BTreeSet::new(),
            id_owners: HashMap::new(),
            waiting_for_id: BTreeSet::new(),
        };
        group.update_all_refills();
        group
    }

    pub fn progress(&self) -> Progress {
        let loaded = self.items.keys().filter_map(|slot| slot.source_offset());
        let attempts =
            self.items.iter().map(|(slot, item)| (slot, &item.attempts)).chain(&self.earlier_attempts);
        Progress {
            origin: self.origin,
            next: self.next,
            unfinished: loaded.chain(self.to_reload.iter().copied()).collect(),
            deferred: self.deferred.clone(),
            attempts: attempts.map(|(&s, &a)| (s, a)).filter(|(_, a)| *a != Attempts::default()).collect(),
            parked: self.parked.clone(),
        }
    }

    pub fn parked(&self) -> &Parked {
        &self.parked
    }

    /// Whether progress has changed since the last poll.
    pub fn has_changed(&self) -> bool {
        self.save_within.is_some()
    }

    pub fn in_flight(&self) -> usize {
        self.consumers.members.values().map(|consumer| consumer.load.in_flight).sum()
    }

    /// In the order of joining.
    pub fn consumer_loads(&self) -> impl Iterator<Item = (ConsumerId, ConsumerLoad)> {
        self.consumers.members.iter().map(|(&id, consumer)| (id, consumer.load))
    }

    /// Call this after every other change to the group, and at the time given in the last [`Work::wake`].
    pub fn poll(&mut self, now: Instant) -> Work {
        while let Some(&(_, slot)) = self.timers.first().filter(|(due, _)| *due <= now) {
            match self.items[&slot].state {
                State::InFlight { .. } => self.fail(slot, "no ack came in time", now),
                _ => self.requeue(slot, State::Queued),
            }
        }
        Work {
            batches: self.dispatch(now),
            reads: self.reads(),
            save_within: self.save_within.take(),
            wake: self.timers.first().map(|&(due, _)| due),
        }
    }

    /// `id` must be above that of every consumer before it.
    pub fn join(&mut self, id: ConsumerId, window: usize, user: Option<LoginName>) -> Result<(), GroupError> {
        let limit = self.settings.consumer_limit();
        if window == 0 {
            return Err(GroupError::Invalid("a consumer's buffer size must be at least 1".into()));
        } else if self.consumers.members.len() >= limit {
            return Err(GroupError::Full { limit });
        }
        self.consumers.add(id, window, user);
        self.reroute();
        Ok(())
    }

    /// The consumer disconnected without resigning, perhaps because one of its events crashed it.
    pub fn leave(&mut self, id: ConsumerId, now: Instant) {
        let in_flight = self.in_flight_at(id);
        for &slot in &in_flight {
            self.count_disconnect(slot, in_flight.len(), now);
        }
        self.remove_consumer(id);
    }

    /// The consumer closed on purpose, so no failure is counted against its events in flight.
    pub fn resign(&mut self, id: ConsumerId) {
        for slot in self.in_flight_at(id) {
            self.requeue(slot, State::Queued);
        }
        self.remove_consumer(id);
    }

    fn in_flight_at(&self, id: ConsumerId) -> Vec<Slot> {
        self.items.iter().filter(|(_, item)| item.is_in_flight_at(id)).map(|(&slot, _)| slot).collect()
    }

    fn remove_consumer(&mut self, id: ConsumerId) {
        if !self.consumers.members.contains_key(&id) {
            return;
        }
        self.withdraw_offers();
        self.consumers.remove(id);
        if self.consumers.members.is_empty() { self.drop_consumers() } else { self.reroute() }
    }

    /// Drops every consumer, without counting a disconnect against any event. Events leave memory too, so that the next
    /// consumer gets none that was deleted meanwhile.
    pub fn drop_consumers(&mut self) {
        let reasons = std::mem::take(&mut self.reasons);
        *self = Self {
            save_within: self.save_within,
            reasons,
            ..Self::new(self.settings, self.paused, self.progress())
        };
    }

    /// The transport has taken a batch of this cost.
    pub fn taken(&mut self, id: ConsumerId, cost: usize) {
        if let Some(consumer) = self.consumers.members.get_mut(&id) {
            consumer.unsent -= cost;
        }
    }

    /// These links were kept from the consumer, because its user may not read their targets. Each goes to a
    /// consumer of another user, or is parked if none is left to try.
    pub fn withheld(&mut self, id: ConsumerId, links: &[EventId]) {
        for link in links {
            let Some(&slot) = self.id_owners.get(link) else { continue };
            if !self.items[&slot].is_in_flight_at(id) {
                continue;
            }
            let user = self.consumers.get(id).user.clone();
            self.item(slot).unreadable_to.push(user);
            let item = &self.items[&slot];
            if self.consumers.members.values().any(|consumer| item.may_go_to(consumer)) {
                self.requeue(slot, State::Queued);
            } else {
                self.park(slot, "no connected consumer may read the event's stream");
            }
        }
    }

    /// Any consumer may settle any delivered event, even after its deadline. Other ids are ignored.
    pub fn settle(&mut self, ids: &[EventId], verdict: &Verdict, now: Instant) {
        for id in ids {
            let Some(&slot) = self.id_owners.get(id).filter(|slot| self.items[slot].delivered.is_some())
            else {
                continue;
            };
            if self.settings.tuning.extra_statistics
                && matches!(verdict, Verdict::Ack | Verdict::Retry { .. } | Verdict::Park { .. })
                && let State::InFlight { consumer, .. } = self.items[&slot].state
                && let Some(since) = self.items[&slot].delivered
            {
                self.consumers.get(consumer).note_handling(now.saturating_duration_since(since));
            }
            match (verdict, self.items[&slot].state) {
                (Verdict::Ack, _) => self.finish(slot),
                (Verdict::Park { reason }, _) => self.park(slot, reason),
                (Verdict::Retry { reason }, State::InFlight { .. }) => self.fail(slot, reason, now),
                (Verdict::Extend(by), State::InFlight { consumer, deadline: old }) => {
                    let deadline = now + Settings::DURATION_MAX.min(*by);
                    self.timers.remove(&(old, slot));
                    self.timers.insert((deadline, slot));
                    self.item(slot).state = State::InFlight { consumer, deadline };
                }
                (Verdict::Retry { .. } | Verdict::Extend(_) | Verdict::Resign, _) => {}
            }
        }
    }

    /// For the consumer's latest events, the time from delivery to verdict. Empty without `extra_statistics`.
    pub fn handling_millis(&self, id: ConsumerId) -> Vec<u32> {
        self.consumers
            .members
            .get(&id)
            .map(|consumer| consumer.handling_millis.clone().into())
            .unwrap_or_default()
    }

    /// While paused, nothing is delivered. Events in flight can still be settled, and still time out.
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    pub fn replay(&mut self, entries: Range<Offset>) {
        self.replay_unread.extend(self.parked.replay(entries));
    }

    /// Discards these entries of the parked stream, including those that are being replayed.
    pub fn discard(&mut self, entries: Range<Offset>) {
        if entries.is_empty() {
            return;
        }
        let slots = Slot::Parked(entries.start)..Slot::Parked(entries.end);
        let loaded: Vec<Slot> = self.items.range(slots.clone()).map(|(&slot, _)| slot).collect();
        loaded.into_iter().for_each(|slot| self.finish(slot));
        self.earlier_attempts.extract_if(slots, |_, _| true).for_each(drop);
        self.replay_unread.remove(entries.clone());
        self.finish_parked(entries);
    }

    /// The links of the first parkings in the outbox were written at these revisions.
    pub fn linked(&mut self, revisions: &[Offset]) {
        self.parked.linked(revisions);
        self.changed(SAVE_VERDICT_WITHIN);
    }

    /// The parked stream's `$tb` was written.
    pub fn truncated(&mut self, before: Offset) {
        self.parked.truncated(before);
        self.changed(SAVE_READING_WITHIN);
    }

    pub(super) fn changed(&mut self, within: Duration) {
        self.save_within = Some(self.save_within.map_or(within, |sooner| sooner.min(within)));
    }

    pub(super) fn finish(&mut self, slot: Slot) {
        self.reasons.remove(&slot);
        self.remove(slot);
        match slot {
            Slot::Parked(offset) => self.finish_parked(offset..offset.next()),
            Slot::Source(_) => {
                self.finished = self.finished.saturating_add(1);
                let within = self.settings.tuning.save_within(self.finished, SAVE_VERDICT_WITHIN);
                if within.is_zero() {
                    self.finished = 0;
                }
                self.changed(within);
            }
        }
    }

    fn finish_parked(&mut self, entries: Range<Offset>) {
        for key in self.parked.finish(entries) {
            self.queue_of(key).holds -= 1;
            self.update_offer(key);
        }
        self.changed(SAVE_VERDICT_WITHIN);
    }

    pub(super) fn park(&mut self, slot: Slot, reason: &str) {
        let item = &self.items[&slot];
        let holds = item.key.filter(|_| self.settings.hold_on_park);
        let offset = slot.source_offset().unwrap_or_else(|| ParkingNote::of(&item.entry.event).offset);
        self.parked.park(&item.entry, offset, reason, holds);
        if let Some(key) = holds {
            self.queue_of(key).holds += 1;
        }
        self.finish(slot);
        if let Some(key) = holds {
            self.defer_waiting(key);
        }
        self.changed(Duration::ZERO);
    }

    /// A replay found that the event of this parked link is gone. Parking it anew keeps it in the list, and its
    /// stream held, while the parked stream can still be truncated past the entries that were replayed.
    pub(super) fn park_again(&mut self, link: &Entry) {
        let note = ParkingNote::of(&link.event);
        let reason = note.reason.strip_prefix(UNREPLAYABLE).unwrap_or(&note.reason);
        let holds = self.parked.key_held_by(link.offset);
        self.parked.park(link, note.offset, &format!("{UNREPLAYABLE}{reason}"), holds);
        if let Some(key) = holds {
            self.queue_of(key).holds += 1;
        }
        self.discard(link.offset..link.offset.next());
        self.changed(Duration::ZERO);
    }

    fn fail(&mut self, slot: Slot, reason: &str, now: Instant) {
        let failures = self.items[&slot].attempts.failures;
        if failures >= self.settings.max_retries {
            return self.park(slot, &format!("failed after {failures} retries: {reason}"));
        }
        self.note_reason(slot, reason);
        self.detach(slot);
        let attempts = &mut self.item(slot).attempts;
        attempts.failures += 1;
        // The consumer survived this event, so the event is no longer a suspect.
        attempts.max_in_flight = None;
        let backing_off =
            self.settings.backoff.map(|backoff| State::BackingOff(now + backoff.after(failures)));
        self.requeue(slot, backing_off.unwrap_or(State::Queued));
        self.changed(SAVE_VERDICT_WITHIN);
    }

    /// The event was one of `among` that a consumer had in flight when it disconnected.
    fn count_disconnect(&mut self, slot: Slot, among: usize, now: Instant) {
        let crashes_allowed = self.settings.max_retries.max(CRASHES_ALLOWED_MIN);
        // A nack says more about the event than a disconnect does.
        if !self.reasons.contains_key(&slot) {
            self.note_reason(slot, "its consumer disconnected");
        }
        self.detach(slot);
        let attempts = &mut self.item(slot).attempts;
        attempts.disconnects = attempts.disconnects.saturating_add(1);
        let is_crash = attempts.max_in_flight == Some(1);
        attempts.crashes = attempts.crashes.saturating_add(u32::from(is_crash));
        if attempts.disconnects >= DISCONNECTS_TO_SUSPECT {
            attempts.max_in_flight = Some(among.div_ceil(SUSPECT_BATCH_DIVISOR));
        }
        match attempts.crashes {
            crashes if crashes > crashes_allowed => {
                self.park(slot, &format!("{crashes} consumers disconnected while they had only this event"));
            }
            _ if is_crash => self.requeue(slot, State::BackingOff(now + CRASH_PAUSE)),
            _ => self.requeue(slot, State::Queued),
        }
        self.changed(SAVE_VERDICT_WITHIN);
    }
}
