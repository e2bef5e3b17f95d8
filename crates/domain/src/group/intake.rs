//! What a group reads, and how its memory stays bounded whatever the backlog.
//!
//! When a slow or held key would crowd out the others, its further events are *deferred*: passed
//! over, and read again from the source as its queue drains.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::key::{Key, Keying};
use super::machine::SAVE_READING_WITHIN;
use super::progress::{Deferral, Slot};
use super::{Group, Stall};
use crate::{Entry, Offset, Resolution};

/// The memory that a group may use for its source's events, give or take a page. Tests use a small
/// limit, to reach it often.
pub(super) const BUFFER_BYTES_MAX: usize = if cfg!(test) { 128 << 10 } else { 32 << 20 };
/// The minimum cost of an event. It bounds the number of events in memory, and so the size of saved progress.
pub(super) const EVENT_COST_MIN: usize = 2 << 10;
/// With this much waiting, more is read only for a consumer that has room and gets nothing.
const READ_AHEAD_BYTES: usize = BUFFER_BYTES_MAX / 8;
/// Once this much is in memory, further events of a key that already has some waiting are deferred.
const CROWDED_BYTES: usize = BUFFER_BYTES_MAX / 2;
/// The memory that the deferred keys share equally when they are read again.
const DEFERRED_BYTES: usize = BUFFER_BYTES_MAX / 4;
/// Replayed events have a separate budget, because a replay may be the only way to free a buffer full of held events.
const REPLAY_BYTES_MAX: usize = BUFFER_BYTES_MAX / 4;
/// Reading ahead stops at this many deferred keys, or this many held ones.
pub(super) const BLOCKED_KEYS_MAX: usize = if cfg!(test) { 8 } else { 4_096 };
/// Delivery stops while this many parked events wait for their links to be written.
const OUTBOX_MAX: usize = 1_000;

/// The reads that would be useful now. Each may be answered at any later time, in part, or never.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// The source from here on, for [`Group::read_ahead`].
    pub ahead: Option<Offset>,
    /// A stretch of the source that was read before, for [`Group::read_again`].
    pub again: Option<Range<Offset>>,
    /// A stretch of the parked stream, with links resolved, for [`Group::read_parked`].
    pub parked: Option<Range<Offset>>,
}

/// A page that was read: every visible entry within `offsets`, in order.
#[derive(Clone, Debug)]
pub struct Span {
    pub offsets: Range<Offset>,
    pub entries: Vec<Entry>,
}

fn cost(entry: &Entry) -> usize {
    entry.weight().max(EVENT_COST_MIN)
}

/// Whether the entry is a link whose target is deleted or expired.
pub(super) fn is_target_gone(entry: &Entry) -> bool {
    entry.resolution == Resolution::Dangling && entry.event.link_target().is_some()
}

impl Group {
    pub(super) fn outbox_is_full(&self) -> bool {
        self.parked.outbox().len() >= OUTBOX_MAX
    }

    pub(super) fn stall(&self) -> Option<Stall> {
        if self.paused {
            Some(Stall::Paused)
        } else if self.outbox_is_full() {
            Some(Stall::Parking)
        } else if self.source_cost >= BUFFER_BYTES_MAX {
            Some(Stall::BufferFull)
        } else if self.deferred.len().max(self.parked.hold_count()) >= BLOCKED_KEYS_MAX {
            Some(Stall::TooManyBlocked)
        } else {
            None
        }
    }

    pub(super) fn reads(&self) -> Reads {
        if self.consumers.members.is_empty() || self.paused {
            return Reads::default();
        }
        let can_replay = self.replay_cost < REPLAY_BYTES_MAX && !self.outbox_is_full();
        let parked = if can_replay { self.replay_unread.first().cloned() } else { None };
        // Events left unfinished by a restart are the oldest of their keys, so they must be read first.
        if let (Some(&first), Some(&last)) = (self.to_reload.first(), self.to_reload.last()) {
            return Reads { ahead: None, again: Some(first..last.next()), parked };
        }
        let refill = self.needs_refill.first().filter(|_| self.source_cost < BUFFER_BYTES_MAX);
        let is_wanted = self.may_stock_up(0) || self.consumers.available_in_turn().next().is_some();
        Reads {
            ahead: (is_wanted && self.stall().is_none()).then_some(self.next),
            again: refill.map(|&(from, _)| from..self.next),
            parked,
        }
    }

    /// Whether to read events that no consumer can take yet, once `added` more bytes are waiting.
    fn may_stock_up(&self, added: usize) -> bool {
        let waiting = self.source_cost + self.replay_cost - self.in_flight_cost;
        !self.is_short_of_memory && waiting + added < READ_AHEAD_BYTES
    }

    /// True only if the group will still want to read ahead after taking `span`, so that the next read can start early.
    pub fn wants_more_than(&self, span: &Span) -> bool {
        let added: usize = span.entries.iter().map(cost).sum();
        let may_defer = self.source_cost + added >= CROWDED_BYTES || !self.deferred.is_empty();
        self.reads().ahead == Some(span.offsets.start)
            && self.may_stock_up(added)
            && !may_defer
            && self.parked.hold_count() == 0
    }

    /// Takes new events. Links whose targets are gone are finished here, as no consumer could handle them.
    /// A span that does not continue from the last is ignored.
    pub fn read_ahead(&mut self, span: Span) {
        if self.consumers.members.is_empty() || !self.to_reload.is_empty() || span.offsets.start != self.next
        {
            return;
        }
        let keying = Keying::of(&self.settings);
        for entry in span.entries {
            match keying.key(&entry) {
                _ if is_target_gone(&entry) => {}
                Some(key) if self.must_defer(key) => self.defer(key, entry.offset),
                key => self.admit(Slot::Source(entry.offset), entry, key),
            }
        }
        if span.offsets.end > self.next {
            self.next = span.offsets.end;
            self.changed(SAVE_READING_WITHIN);
        }
    }

    /// Takes the unfinished events from a range that was read again. Those that are no longer visible
    /// count as finished.
    pub fn read_again(&mut self, mut span: Span) {
        span.entries.retain(|entry| !is_target_gone(entry));
        match self.to_reload.first() {
            _ if self.consumers.members.is_empty() => {}
            Some(first) if span.offsets.contains(first) => self.reload(span),
            Some(_) => {}
            None => self.resume_deferred(span),
        }
    }

    /// Takes entries to replay. A link that was removed from the parked stream is discarded.
    pub fn read_parked(&mut self, span: Span) {
        let Some(wanted) = self.replay_unread.first().filter(|wanted| span.offsets.contains(&wanted.start))
        else {
            return;
        };
        if self.consumers.members.is_empty() {
            return;
        }
        let wanted = wanted.start..wanted.end.min(span.offsets.end);
        self.replay_unread.remove(wanted.clone());
        let keying = Keying::of(&self.settings);
        let mut gone_from = wanted.start;
        for entry in span.entries {
            if wanted.contains(&entry.offset) {
                self.discard(gone_from..entry.offset);
                gone_from = entry.offset.next();
                if is_target_gone(&entry) {
                    self.park_again(&entry);
                } else {
                    let key = keying.key(&entry);
                    self.admit(Slot::Parked(entry.offset), entry, key);
                }
            }
        }
        self.discard(gone_from..wanted.end);
    }

    pub(super) fn admit(&mut self, slot: Slot, mut entry: Entry, key: Option<Key>) {
        // A malformed link never had a target. It goes out as an ordinary event, which every client can ack.
        if entry.resolution == Resolution::Dangling {
            entry.resolution = Resolution::Plain;
        }
        let cost = cost(&entry);
        self.insert(slot, entry, key, cost);
    }

    fn must_defer(&self, key: Key) -> bool {
        let is_crowded = self.source_cost >= CROWDED_BYTES;
        self.deferred.contains_key(&key)
            || self.queues.get(&key).is_some_and(|queue| queue.holds > 0 || (is_crowded && queue.cost > 0))
    }

    pub(super) fn defer(&mut self, key: Key, offset: Offset) {
        let deferral = self.deferred.entry(key).or_insert(Deferral { from: offset, last: offset, count: 0 });
        deferral.last = offset;
        deferral.count += 1;
        self.update_refill(key);
    }

    /// Drops the waiting events of a held key from memory, where they could crowd out other keys for days.
    pub(super) fn defer_waiting(&mut self, key: Key) {
        let queue = &self.queues[&key];
        // A deferral must not span an event that is in flight or about to be reloaded: it would be read twice.
        if queue.in_flight > 0 || !self.to_reload.is_empty() {
            return;
        }
        let offsets: Vec<Offset> = queue.waiting.iter().filter_map(|slot| slot.source_offset()).collect();
        let (Some(&from), Some(&last)) = (offsets.first(), offsets.last()) else { return };
        for &offset in &offsets {
            self.remove(Slot::Source(offset));
        }
        let deferral = self.deferred.entry(key).or_insert(Deferral { from, last, count: 0 });
        deferral.from = from;
        deferral.count += offsets.len() as u64;
    }

    fn reload(&mut self, span: Span) {
        let later = self.to_reload.split_off(&span.offsets.end);
        let mut covered = std::mem::replace(&mut self.to_reload, later);
        let keying = Keying::of(&self.settings);
        for entry in span.entries {
            if covered.remove(&entry.offset) {
                let key = keying.key(&entry);
                self.admit(Slot::Source(entry.offset), entry, key);
            }
        }
        for gone in covered {
            self.earlier_attempts.remove(&Slot::Source(gone));
            self.changed(SAVE_READING_WITHIN);
        }
    }

    /// One span serves every key that resumes within it, so keys that lag together share their reads.
    fn resume_deferred(&mut self, span: Span) {
        let resuming = self.deferred.iter().filter(|(_, deferral)| span.offsets.contains(&deferral.from));
        let mut resuming: HashMap<Key, Deferral> =
            resuming.map(|(&key, &deferral)| (key, deferral)).collect();
        let mut full: BTreeSet<Key> = BTreeSet::new();
        let keying = Keying::of(&self.settings);
        for entry in span.entries {
            let Some(key) = keying.key(&entry).filter(|key| !full.contains(key)) else { continue };
            let Some(deferral) = resuming.get_mut(&key).filter(|d| (d.from..=d.last).contains(&entry.offset))
            else {
                continue;
            };
            if self.can_take(key, self.share()) {
                deferral.count = deferral.count.saturating_sub(1);
                self.admit(Slot::Source(entry.offset), entry, Some(key));
            } else {
                deferral.from = entry.offset;
                full.insert(key);
            }
        }
        for (key, deferral) in resuming {
            let from = if full.contains(&key) { deferral.from } else { span.offsets.end };
            if from > deferral.last {
                self.deferred.remove(&key);
            } else {
                self.deferred.insert(key, Deferral { from, ..deferral });
            }
            self.changed(SAVE_READING_WITHIN);
        }
        self.update_all_refills();
    }

    fn share(&self) -> usize {
        DEFERRED_BYTES / self.deferred.len().max(1)
    }

    fn can_take(&self, key: Key, up_to: usize) -> bool {
        self.queues.get(&key).is_none_or(|queue| queue.holds == 0 && queue.cost <= up_to)
    }

    /// A deferred key is read again once its queue has shrunk to half of its share.
    pub(super) fn update_refill(&mut self, key: Key) {
        let Some(&Deferral { from, .. }) = self.deferred.get(&key) else { return };
        if self.can_take(key, self.share() / 2) {
            self.needs_refill.insert((from, key));
        } else {
            self.needs_refill.remove(&(from, key));
        }
    }

    pub(super) fn update_all_refills(&mut self) {
        let needs_refill = self.deferred.iter().filter(|&(&key, _)| self.can_take(key, self.share() / 2));
        self.needs_refill = needs_refill.map(|(&key, deferral)| (deferral.from, key)).collect();
    }
}
