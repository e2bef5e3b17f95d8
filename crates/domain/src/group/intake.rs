//! What a group reads, and how its memory stays bounded whatever the backlog.
//!
//! When a slow or held key would crowd out the others, its further events are *deferred*: passed
//! over, and read again from the source as its lane drains.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::key::{Key, Keying};
use super::machine::SAVE_PASSAGE_WITHIN;
use super::progress::{Deferral, Slot};
use super::{Group, Stall};
use crate::{Entry, Offset, Resolution};

/// What a group may hold of its source, give or take a page. Tests get a small one, to reach it often.
pub(super) const BUFFER_BYTES_MAX: usize = if cfg!(test) { 128 << 10 } else { 32 << 20 };
/// No event counts as less, which bounds the number of events too, and so the size of saved progress.
pub(super) const EVENT_COST_MIN: usize = 2 << 10;
/// With this much waiting, more is read only for a consumer that has room and gets nothing.
const READ_AHEAD_BYTES: usize = BUFFER_BYTES_MAX / 8;
/// From here on, a key that has events waiting gets no more into memory.
const CROWDED_BYTES: usize = BUFFER_BYTES_MAX / 2;
/// What the deferred keys share between them.
const DEFERRED_BYTES: usize = BUFFER_BYTES_MAX / 4;
/// Replay has room of its own, since a buffer full of held events can be freed by nothing else.
const REPLAY_BYTES_MAX: usize = BUFFER_BYTES_MAX / 4;
/// Reading ahead stops at this many deferred keys, or this many held ones.
pub(super) const BLOCKED_KEYS_MAX: usize = if cfg!(test) { 8 } else { 4_096 };
/// Delivery stops while this many links are unwritten.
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

/// All that is visible within `offsets`, in order.
#[derive(Clone, Debug)]
pub struct Span {
    pub offsets: Range<Offset>,
    pub entries: Vec<Entry>,
}

fn cost(entry: &Entry) -> usize {
    entry.weight().max(EVENT_COST_MIN)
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
        let parked = self.replay_unread.first().filter(|_| self.replay_cost < REPLAY_BYTES_MAX).cloned();
        // What a restart left unfinished is older than all else of its key, and so must come first.
        if let (Some(&first), Some(&last)) = (self.missing.first(), self.missing.last()) {
            return Reads { ahead: None, again: Some(first..last.next()), parked };
        }
        let hungry = self.hungry.first().filter(|_| self.source_cost < BUFFER_BYTES_MAX);
        let is_wanted =
            self.waiting_cost() < READ_AHEAD_BYTES || self.consumers.open_in_turn().next().is_some();
        Reads {
            ahead: (is_wanted && self.stall().is_none()).then_some(self.next),
            again: hungry.map(|&(from, _)| from..self.next),
            parked,
        }
    }

    fn waiting_cost(&self) -> usize {
        self.source_cost + self.replay_cost - self.in_flight_cost
    }

    /// True only if it will still want to read ahead once it has taken `span`, so that read can begin now.
    pub fn wants_more_than(&self, span: &Span) -> bool {
        let added: usize = span.entries.iter().map(cost).sum();
        let may_defer = self.source_cost + added >= CROWDED_BYTES || !self.deferred.is_empty();
        self.reads().ahead == Some(span.offsets.start)
            && self.waiting_cost() + added < READ_AHEAD_BYTES
            && !may_defer
            && self.parked.hold_count() == 0
    }

    /// Takes new events. A span that does not continue from the last is ignored.
    pub fn read_ahead(&mut self, span: Span) {
        if self.consumers.members.is_empty() || !self.missing.is_empty() || span.offsets.start != self.next {
            return;
        }
        let keying = Keying::of(&self.settings);
        for entry in span.entries {
            match keying.key(&entry) {
                Some(key) if self.must_defer(key) => self.defer(key, entry.offset),
                key => self.admit(Slot::Source(entry.offset), entry, key),
            }
        }
        if span.offsets.end > self.next {
            self.next = span.offsets.end;
            self.changed(SAVE_PASSAGE_WITHIN);
        }
    }

    /// Takes the unfinished events of a stretch that was read before. Those that no longer show are finished.
    pub fn read_again(&mut self, span: Span) {
        match self.missing.first() {
            _ if self.consumers.members.is_empty() => {}
            Some(first) if span.offsets.contains(first) => self.recover(span),
            Some(_) => {}
            None => self.resume_deferred(span),
        }
    }

    /// Takes entries to replay. Those that no longer show, or whose event does not, are finished.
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
            if wanted.contains(&entry.offset) && entry.resolution != Resolution::Dangling {
                self.discard(gone_from..entry.offset);
                gone_from = entry.offset.next();
                let key = keying.key(&entry);
                self.admit(Slot::Parked(entry.offset), entry, key);
            }
        }
        self.discard(gone_from..wanted.end);
    }

    fn admit(&mut self, slot: Slot, entry: Entry, key: Option<Key>) {
        let cost = cost(&entry);
        self.insert(slot, entry, key, cost);
    }

    fn must_defer(&self, key: Key) -> bool {
        let is_crowded = self.source_cost >= CROWDED_BYTES;
        self.deferred.contains_key(&key)
            || self.lanes.get(&key).is_some_and(|lane| lane.holds > 0 || (is_crowded && lane.cost > 0))
    }

    fn defer(&mut self, key: Key, offset: Offset) {
        let deferral = self.deferred.entry(key).or_insert(Deferral { from: offset, last: offset, count: 0 });
        deferral.last = offset;
        deferral.count += 1;
        self.review_appetite(key);
    }

    fn recover(&mut self, span: Span) {
        let later = self.missing.split_off(&span.offsets.end);
        let mut covered = std::mem::replace(&mut self.missing, later);
        let keying = Keying::of(&self.settings);
        for entry in span.entries {
            if covered.remove(&entry.offset) {
                let key = keying.key(&entry);
                self.admit(Slot::Source(entry.offset), entry, key);
            }
        }
        for gone in covered {
            self.earlier_attempts.remove(&Slot::Source(gone));
            self.changed(SAVE_PASSAGE_WITHIN);
        }
    }

    /// One span serves every key that resumes within it, so keys that lag together share their reads.
    fn resume_deferred(&mut self, span: Span) {
        let resuming = self.deferred.iter().filter(|(_, deferral)| span.offsets.contains(&deferral.from));
        let mut resuming: HashMap<Key, Deferral> =
            resuming.map(|(&key, &deferral)| (key, deferral)).collect();
        let mut sated: BTreeSet<Key> = BTreeSet::new();
        let keying = Keying::of(&self.settings);
        for entry in span.entries {
            let Some(key) = keying.key(&entry).filter(|key| !sated.contains(key)) else { continue };
            let Some(deferral) = resuming.get_mut(&key).filter(|d| (d.from..=d.last).contains(&entry.offset))
            else {
                continue;
            };
            if self.can_take(key, self.share()) {
                deferral.count = deferral.count.saturating_sub(1);
                self.admit(Slot::Source(entry.offset), entry, Some(key));
            } else {
                deferral.from = entry.offset;
                sated.insert(key);
            }
        }
        for (key, deferral) in resuming {
            let from = if sated.contains(&key) { deferral.from } else { span.offsets.end };
            if from > deferral.last {
                self.deferred.remove(&key);
            } else {
                self.deferred.insert(key, Deferral { from, ..deferral });
            }
            self.changed(SAVE_PASSAGE_WITHIN);
        }
        self.review_appetites();
    }

    fn share(&self) -> usize {
        DEFERRED_BYTES / self.deferred.len().max(1)
    }

    fn can_take(&self, key: Key, up_to: usize) -> bool {
        self.lanes.get(&key).is_none_or(|lane| lane.holds == 0 && lane.cost <= up_to)
    }

    pub(super) fn review_appetite(&mut self, key: Key) {
        let Some(&Deferral { from, .. }) = self.deferred.get(&key) else { return };
        if self.can_take(key, self.share() / 2) {
            self.hungry.insert((from, key));
        } else {
            self.hungry.remove(&(from, key));
        }
    }

    pub(super) fn review_appetites(&mut self) {
        let hungry = self.deferred.iter().filter(|&(&key, _)| self.can_take(key, self.share() / 2));
        self.hungry = hungry.map(|(&key, deferral)| (deferral.from, key)).collect();
    }
}
