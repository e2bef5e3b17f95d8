//! A group's consumers: who has room, whose turn it is, and who owns a key.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::intake::EVENT_COST_MIN;
use super::key::{Key, stable_hash};
use super::progress::Slot;
use crate::access::LoginName;

/// With this many points each on the ring, consumers' shares differ by about a tenth.
const RING_POINTS: u64 = 100;
/// KurrentDB keeps as many.
const HANDLING_TIMES_MAX: usize = 1_000;

/// Ids ascend in the order that consumers join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerLoad {
    /// The most events that the consumer wants in flight.
    pub window: usize,
    pub in_flight: usize,
    pub delivered: u64,
}

#[derive(Debug, Default)]
pub(super) struct Consumer {
    pub load: ConsumerLoad,
    /// `None` on a server without logins.
    pub user: Option<LoginName>,
    /// Events that only this consumer may get.
    pub offered: BTreeSet<Slot>,
    /// The cost of what was delivered and still waits for the transport. Without a limit on it,
    /// each timeout would queue more events for a consumer that has stopped reading.
    pub unsent: usize,
    /// Oldest first. Empty unless the group has `extra_statistics`.
    pub handling_millis: VecDeque<u32>,
    /// How many of its events in flight are *suspects*: events that may be crashing their consumers.
    suspects: usize,
    /// The lowest `max_in_flight` among those suspects.
    max_in_flight: Option<usize>,
}

impl Consumer {
    /// Whether it can take one more event. `max_in_flight` is that event's own limit, if it is a suspect.
    pub fn has_room(&self, max_in_flight: Option<usize>) -> bool {
        let limit =
            [max_in_flight, self.max_in_flight].into_iter().flatten().fold(self.load.window, usize::min);
        self.load.in_flight < limit && self.unsent < self.load.window.saturating_mul(EVENT_COST_MIN)
    }

    /// Whether it can take an event that is offered to any consumer. Events offered to it alone go first: otherwise it
    /// might never have few enough in flight to take a suspect.
    pub fn takes_shared_offers(&self) -> bool {
        self.offered.is_empty() && self.has_room(None)
    }

    pub fn add_in_flight(&mut self, cost: usize, max_in_flight: Option<usize>) {
        self.load.in_flight += 1;
        self.load.delivered += 1;
        self.unsent += cost;
        if let Some(max_in_flight) = max_in_flight {
            self.suspects += 1;
            self.max_in_flight =
                Some(self.max_in_flight.map_or(max_in_flight, |least| least.min(max_in_flight)));
        }
    }

    pub fn note_handling(&mut self, time: Duration) {
        if self.handling_millis.len() == HANDLING_TIMES_MAX {
            self.handling_millis.pop_front();
        }
        self.handling_millis.push_back(time.as_millis().try_into().unwrap_or(u32::MAX));
    }

    pub fn remove_in_flight(&mut self, max_in_flight: Option<usize>) {
        self.load.in_flight -= 1;
        self.suspects -= usize::from(max_in_flight.is_some());
        if self.suspects == 0 {
            self.max_in_flight = None;
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Consumers {
    pub members: BTreeMap<ConsumerId, Consumer>,
    /// Consistent hashing: a join or a leave moves only that consumer's share of the keys.
    ring: BTreeMap<u64, ConsumerId>,
    /// Where the search for the next consumer with room begins.
    pub turn: Option<ConsumerId>,
}

impl Consumers {
    pub fn add(&mut self, id: ConsumerId, window: usize, user: Option<LoginName>) {
        let load = ConsumerLoad { window, ..ConsumerLoad::default() };
        self.members.insert(id, Consumer { load, user, ..Consumer::default() });
        let point = |n: u64| stable_hash([id.0.to_be_bytes(), n.to_be_bytes()].as_flattened());
        self.ring.extend((0..RING_POINTS).map(|n| (point(n), id)));
    }

    pub fn remove(&mut self, id: ConsumerId) {
        self.members.remove(&id);
        self.ring.retain(|_, owner| *owner != id);
    }

    pub fn get(&mut self, id: ConsumerId) -> &mut Consumer {
        self.members.get_mut(&id).expect("events are taken back before their consumer is removed")
    }

    /// The first consumer on the ring from `key` on that is `eligible`.
    pub fn owner(&self, key: Key, eligible: impl Fn(&Consumer) -> bool) -> Option<ConsumerId> {
        let mut clockwise = self.ring.range(key.0..).chain(&self.ring).map(|(_, &id)| id);
        clockwise.find(|id| eligible(&self.members[id]))
    }

    /// The consumers that can take an event offered to anyone, starting with the one whose turn it is.
    pub fn available_in_turn(&self) -> impl Iterator<Item = ConsumerId> {
        let turn = self.turn.unwrap_or(ConsumerId(0));
        let members = self.members.range(turn..).chain(self.members.range(..turn));
        members.filter(|(_, consumer)| consumer.takes_shared_offers()).map(|(&id, _)| id)
    }
}
