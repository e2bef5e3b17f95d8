//! The state of a running group, and what consumers and the clock do to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::consumers::Consumers;
use super::dispatch::{Item, Lane, State};
use super::key::Key;
use super::progress::{Attempts, Deferral, Slot};
use super::{Batch, ConsumerId, ConsumerLoad, GroupError, Parked, Progress, Reads, Settings};
use crate::{EventId, Offset};

/// Leaves the store most of the second within which an ack is promised to be saved.
const SAVE_VERDICT_WITHIN: Duration = Duration::from_millis(250);
/// Passing over events that a filter rejects is cheap to do again.
pub(super) const SAVE_PASSAGE_WITHIN: Duration = Duration::from_secs(5);
/// One disconnect is a deploy. From the second, an event is a suspect.
const DISCONNECTS_TO_SUSPECT: u32 = 2;
/// Each further disconnect divides a suspect's company by this, until it travels alone. Isolating
/// a whole window at once would cost a round trip for each innocent event.
const COMPANY_DIVISOR: usize = 8;
/// However few retries the settings allow, a few restarts in a row park nothing.
const CRASHES_FORGIVEN_MIN: u32 = 4;

/// What a consumer says about events that it was given.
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
    /// It is leaving in good order, and has not begun any that it still holds. See [`Group::resign`].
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

/// What the driver is to do now.
#[derive(Debug)]
pub struct Work {
    pub batches: Vec<Batch>,
    pub reads: Reads,
    /// Set if progress has changed since the last poll.
    pub save_within: Option<Duration>,
    /// When to poll again if nothing else happens.
    pub wake: Option<Instant>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    pub in_flight: usize,
    /// In memory and not in flight.
    pub waiting: usize,
    /// Those of the waiting that were delivered before.
    pub retrying: usize,
    pub consumers: Vec<(ConsumerId, ConsumerLoad)>,
    pub stall: Option<Stall>,
}

#[derive(Debug)]
pub struct Group {
    pub(super) settings: Settings,
    pub(super) paused: bool,
    pub(super) consumers: Consumers,
    pub(super) parked: Parked,
    origin: Offset,
    /// Where reading ahead goes on.
    pub(super) next: Offset,
    pub(super) save_within: Option<Duration>,

    /// Unfinished events in memory, and what those of the source and the replayed ones cost.
    pub(super) items: BTreeMap<Slot, Item>,
    pub(super) source_cost: usize,
    pub(super) replay_cost: usize,
    pub(super) in_flight_cost: usize,
    /// Unfinished events that are not in memory: left from before a restart, deferred, or yet to be replayed.
    pub(super) missing: BTreeSet<Offset>,
    pub(super) deferred: BTreeMap<Key, Deferral>,
    pub(super) replay_unread: RangeSet<Offset>,
    pub(super) earlier_attempts: BTreeMap<Slot, Attempts>,
    /// The deferred keys that are running out of events, by where their reading resumes.
    pub(super) hungry: BTreeSet<(Offset, Key)>,

    pub(super) lanes: HashMap<Key, Lane>,
    /// Events that any consumer may get.
    pub(super) offered: BTreeSet<Slot>,
    pub(super) timers: BTreeSet<(Instant, Slot)>,
    /// The one event that a verdict on an id is about, and the others that wait for that id.
    pub(super) claims: HashMap<EventId, Slot>,
    pub(super) shadowed: BTreeSet<(EventId, Slot)>,
}

impl Group {
    pub fn new(settings: Settings, paused: bool, progress: Progress) -> Self {
        let mut lanes: HashMap<Key, Lane> = HashMap::new();
        progress.parked.held().for_each(|key| lanes.entry(key).or_default().holds += 1);
        let mut group = Self {
            settings,
            paused,
            consumers: Consumers::default(),
            replay_unread: progress.parked.replaying.clone(),
            parked: progress.parked,
            origin: progress.origin,
            next: progress.next,
            save_within: None,
            items: BTreeMap::new(),
            source_cost: 0,
            replay_cost: 0,
            in_flight_cost: 0,
            missing: progress.unfinished,
            deferred: progress.deferred,
            earlier_attempts: progress.attempts.into_iter().collect(),
            hungry: BTreeSet::new(),
            lanes,
            offered: BTreeSet::new(),
            timers: BTreeSet::new(),
            claims: HashMap::new(),
            shadowed: BTreeSet::new(),
        };
        group.review_appetites();
        group
    }

    pub fn progress(&self) -> Progress {
        let loaded = self.items.keys().filter_map(|slot| match slot {
            Slot::Source(offset) => Some(offset),
            Slot::Parked(_) => None,
        });
        let attempts =
            self.items.iter().map(|(slot, item)| (slot, &item.attempts)).chain(&self.earlier_attempts);
        Progress {
            origin: self.origin,
            next: self.next,
            unfinished: loaded.chain(&self.missing).copied().collect(),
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

    pub fn census(&self) -> Census {
        let waiting = || self.items.values().filter(|item| !matches!(item.state, State::InFlight { .. }));
        Census {
            in_flight: self.items.len() - waiting().count(),
            waiting: waiting().count(),
            retrying: waiting().filter(|item| item.retry_count() > 0).count(),
            consumers: self.consumers.members.iter().map(|(&id, consumer)| (id, consumer.load)).collect(),
            stall: self.stall(),
        }
    }

    /// Call this after any other change, and at the time that it last asked for.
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
    pub fn join(&mut self, id: ConsumerId, window: usize) -> Result<(), GroupError> {
        let limit = self.settings.consumer_limit();
        if window == 0 {
            return Err(GroupError::Invalid("a consumer's buffer size must be at least 1".into()));
        } else if self.consumers.members.len() >= limit {
            return Err(GroupError::Full { limit });
        }
        self.consumers.add(id, window);
        self.reroute();
        Ok(())
    }

    /// The consumer went away by itself, perhaps because of an event that it had.
    pub fn leave(&mut self, id: ConsumerId) {
        self.part_with(id, Self::abandon);
    }

    /// The consumer left in good order, so the events that it had been sent ahead count no failure.
    pub fn resign(&mut self, id: ConsumerId) {
        self.part_with(id, |group, slot, _| group.requeue(slot, State::Queued));
    }

    /// `take_back` gets each event that the consumer had, and how many those were.
    fn part_with(&mut self, id: ConsumerId, take_back: fn(&mut Self, Slot, usize)) {
        if !self.consumers.members.contains_key(&id) {
            return;
        }
        let has = |item: &Item| matches!(item.state, State::InFlight { consumer, .. } if consumer == id);
        let abandoned: Vec<Slot> =
            self.items.iter().filter(|(_, item)| has(item)).map(|(&slot, _)| slot).collect();
        for &slot in &abandoned {
            take_back(self, slot, abandoned.len());
        }
        self.withdraw_offers();
        self.consumers.remove(id);
        if self.consumers.members.is_empty() { self.dismiss_all() } else { self.reroute() }
    }

    /// Drops every consumer and blames no event. Events leave memory too, so that the next consumer
    /// gets none that was deleted meanwhile.
    pub fn dismiss_all(&mut self) {
        *self =
            Self { save_within: self.save_within, ..Self::new(self.settings, self.paused, self.progress()) };
    }

    /// The transport has taken a batch of this cost.
    pub fn taken(&mut self, id: ConsumerId, cost: usize) {
        if let Some(consumer) = self.consumers.members.get_mut(&id) {
            consumer.untaken -= cost;
        }
    }

    /// Any consumer may speak for any delivered event, even after its deadline. Other ids are ignored.
    pub fn settle(&mut self, ids: &[EventId], verdict: &Verdict, now: Instant) {
        for id in ids {
            let Some(&slot) = self.claims.get(id).filter(|slot| self.items[slot].delivered) else { continue };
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

    /// While paused, nothing is delivered. Events in flight can still be settled, and still time out.
    pub fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    pub fn replay(&mut self, entries: Range<Offset>) {
        self.replay_unread.extend(self.parked.replay(entries));
    }

    /// Gives up these entries of the parked stream, also those that are being replayed.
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
        self.changed(SAVE_PASSAGE_WITHIN);
    }

    pub(super) fn changed(&mut self, within: Duration) {
        self.save_within = Some(self.save_within.map_or(within, |sooner| sooner.min(within)));
    }

    fn finish(&mut self, slot: Slot) {
        self.remove(slot);
        match slot {
            Slot::Parked(offset) => self.finish_parked(offset..offset.next()),
            Slot::Source(_) => self.changed(SAVE_VERDICT_WITHIN),
        }
    }

    fn finish_parked(&mut self, entries: Range<Offset>) {
        for key in self.parked.finish(entries) {
            self.lane(key).holds -= 1;
            self.review(key);
        }
        self.changed(SAVE_VERDICT_WITHIN);
    }

    fn park(&mut self, slot: Slot, reason: &str) {
        let item = &self.items[&slot];
        let holds = item.key.filter(|_| self.settings.hold_on_park);
        self.parked.park(&item.entry, reason, holds);
        if let Some(key) = holds {
            self.lane(key).holds += 1;
        }
        self.finish(slot);
        self.changed(Duration::ZERO);
    }

    fn fail(&mut self, slot: Slot, reason: &str, now: Instant) {
        let failures = self.items[&slot].attempts.failures;
        if failures >= self.settings.max_retries {
            return self.park(slot, &format!("failed after {failures} retries: {reason}"));
        }
        self.detach(slot);
        let attempts = &mut self.item(slot).attempts;
        attempts.failures += 1;
        // Its consumer outlived it.
        attempts.company = None;
        let cooling = self.settings.backoff.map(|backoff| State::Cooling(now + backoff.after(failures)));
        self.requeue(slot, cooling.unwrap_or(State::Queued));
        self.changed(SAVE_VERDICT_WITHIN);
    }

    /// The event was one of `among` that a consumer had when it left.
    fn abandon(&mut self, slot: Slot, among: usize) {
        let forgiven = self.settings.max_retries.max(CRASHES_FORGIVEN_MIN);
        self.detach(slot);
        let attempts = &mut self.item(slot).attempts;
        attempts.disconnects = attempts.disconnects.saturating_add(1);
        attempts.crashes = attempts.crashes.saturating_add(u32::from(attempts.company == Some(1)));
        if attempts.disconnects >= DISCONNECTS_TO_SUSPECT {
            attempts.company = Some(among.div_ceil(COMPANY_DIVISOR));
        }
        match attempts.crashes {
            crashes if crashes > forgiven => {
                self.park(slot, &format!("{crashes} consumers disconnected while they had only this event"));
            }
            _ => self.requeue(slot, State::Queued),
        }
        self.changed(SAVE_VERDICT_WITHIN);
    }
}
