//! A group's consumers: who has room, whose turn it is, and who owns a key.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::intake::EVENT_COST_MIN;
use super::key::{Key, stable_hash};
use super::progress::Slot;

/// With this many points each on the ring, consumers' shares differ by about a tenth.
const RING_POINTS: u64 = 100;

/// Ascends in the order of joining.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConsumerId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerLoad {
    /// The most events that it wants in flight.
    pub window: usize,
    pub in_flight: usize,
    pub delivered: u64,
}

#[derive(Debug, Default)]
pub(super) struct Consumer {
    pub load: ConsumerLoad,
    /// Events that only this consumer may get.
    pub offered: BTreeSet<Slot>,
    /// The cost of what was delivered and still waits for the transport. Without a limit on it,
    /// each timeout would queue more events for a consumer that has stopped reading.
    pub untaken: usize,
    suspects: usize,
    /// The least company that the suspects in flight allow.
    company: Option<usize>,
}

impl Consumer {
    /// Whether it can take an event that allows `company`.
    pub fn has_room(&self, company: Option<usize>) -> bool {
        let limit = [company, self.company].into_iter().flatten().fold(self.load.window, usize::min);
        self.load.in_flight < limit && self.untaken < self.load.window.saturating_mul(EVENT_COST_MIN)
    }

    /// Its own offers go first, or a suspect among them would never find it idle enough.
    pub fn is_open(&self) -> bool {
        self.offered.is_empty() && self.has_room(None)
    }

    pub fn lend(&mut self, cost: usize, company: Option<usize>) {
        self.load.in_flight += 1;
        self.load.delivered += 1;
        self.untaken += cost;
        if let Some(company) = company {
            self.suspects += 1;
            self.company = Some(self.company.map_or(company, |least| least.min(company)));
        }
    }

    pub fn take_back(&mut self, company: Option<usize>) {
        self.load.in_flight -= 1;
        self.suspects -= usize::from(company.is_some());
        if self.suspects == 0 {
            self.company = None;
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
    pub fn add(&mut self, id: ConsumerId, window: usize) {
        let load = ConsumerLoad { window, ..ConsumerLoad::default() };
        self.members.insert(id, Consumer { load, ..Consumer::default() });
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

    pub fn owner(&self, key: Key) -> Option<ConsumerId> {
        self.ring.range(key.0..).chain(&self.ring).next().map(|(_, &owner)| owner)
    }

    pub fn newest(&self) -> Option<ConsumerId> {
        self.members.last_key_value().map(|(&id, _)| id)
    }

    /// Those that can take an event meant for anyone, starting with the one whose turn it is.
    pub fn open_in_turn(&self) -> impl Iterator<Item = ConsumerId> {
        let turn = self.turn.unwrap_or(ConsumerId(0));
        let members = self.members.range(turn..).chain(self.members.range(..turn));
        members.filter(|(_, consumer)| consumer.is_open()).map(|(&id, _)| id)
    }
}
