//! Which event goes to which consumer.
//!
//! An event that may be delivered is *offered*, to one consumer or to all. Under a strategy that
//! keeps an order, events queue in the lane of their key, and only a lane's first is ever offered.
//! So dispatching never looks at an event that it cannot deliver.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::key::Key;
use super::progress::{Attempts, Slot};
use super::{ConsumerId, Group, Strategy};
use crate::{Entry, Offset};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// A replayed event comes resolved, with its link in the parked stream.
    pub entry: Entry,
    /// How many earlier deliveries ended in a nack, a timeout or a disconnect.
    pub retry_count: u32,
}

#[derive(Debug)]
pub struct Batch {
    pub consumer: ConsumerId,
    pub deliveries: Vec<Delivery>,
    /// To be passed to [`Group::taken`].
    pub cost: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Queued,
    /// To one consumer, or to any.
    Offered(Option<ConsumerId>),
    InFlight {
        consumer: ConsumerId,
        deadline: Instant,
    },
    /// Backing off until then.
    Cooling(Instant),
    /// Waiting for another event with the same id to be finished.
    Shadowed,
}

#[derive(Debug)]
pub(super) struct Item {
    pub entry: Entry,
    pub key: Option<Key>,
    pub cost: usize,
    pub attempts: Attempts,
    pub delivered: bool,
    pub state: State,
}

impl Item {
    pub fn retry_count(&self) -> u32 {
        self.attempts.failures.saturating_add(self.attempts.disconnects)
    }
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    /// Its events in memory that are not in flight, and their cost.
    queue: BTreeSet<Slot>,
    pub cost: usize,
    offered: Option<Slot>,
    in_flight: usize,
    /// Who has those in flight.
    holder: Option<ConsumerId>,
    /// How many parked events hold it up.
    pub holds: usize,
}

impl Group {
    pub(super) fn item(&mut self, slot: Slot) -> &mut Item {
        self.items.get_mut(&slot).expect("a slot is forgotten with its item")
    }

    pub(super) fn lane(&mut self, key: Key) -> &mut Lane {
        self.lanes.entry(key).or_default()
    }

    pub(super) fn insert(&mut self, slot: Slot, entry: Entry, key: Option<Key>, cost: usize) {
        let attempts = self.earlier_attempts.remove(&slot).unwrap_or_default();
        self.items.insert(slot, Item { entry, key, cost, attempts, delivered: false, state: State::Queued });
        *self.cost_of(slot) += cost;
        if let Some(key) = key {
            self.lane(key).enqueue(slot, cost);
        }
        self.consider(slot, key);
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        self.detach(slot);
        let Item { entry, key, cost, .. } = self.items.remove(&slot).expect("it was just detached");
        *self.cost_of(slot) -= cost;
        if let Some(key) = key {
            self.lane(key).dequeue(slot, cost);
            self.review(key);
        }
        let id = entry.event.id;
        if self.claims.get(&id) == Some(&slot) {
            self.claims.remove(&id);
            let waiting = self.shadowed.range((id, Slot::Parked(Offset::ZERO))..).next();
            if let Some(&(_, heir)) = waiting.filter(|(other, _)| *other == id) {
                self.claims.insert(id, heir);
                self.requeue(heir, State::Queued);
            }
        }
    }

    fn cost_of(&mut self, slot: Slot) -> &mut usize {
        match slot {
            Slot::Source(_) => &mut self.source_cost,
            Slot::Parked(_) => &mut self.replay_cost,
        }
    }

    /// Undoes all that the event's state implies, and leaves it queued.
    pub(super) fn detach(&mut self, slot: Slot) {
        let item = self.item(slot);
        let (key, cost, company, id) = (item.key, item.cost, item.attempts.company, item.entry.event.id);
        match std::mem::replace(&mut item.state, State::Queued) {
            State::Queued => {}
            State::Offered(to) => {
                self.offers_to(to).remove(&slot);
                if let Some(key) = key {
                    self.lane(key).offered = None;
                }
            }
            State::InFlight { consumer, deadline } => {
                self.timers.remove(&(deadline, slot));
                self.consumers.get(consumer).take_back(company);
                self.in_flight_cost -= cost;
                if let Some(key) = key {
                    let lane = self.lane(key);
                    lane.in_flight -= 1;
                    lane.enqueue(slot, cost);
                }
            }
            State::Cooling(until) => _ = self.timers.remove(&(until, slot)),
            State::Shadowed => _ = self.shadowed.remove(&(id, slot)),
        }
    }

    /// Puts the event among the waiting: queued, cooling or shadowed.
    pub(super) fn requeue(&mut self, slot: Slot, state: State) {
        self.detach(slot);
        let item = self.item(slot);
        item.state = state;
        let (key, id) = (item.key, item.entry.event.id);
        match state {
            State::Cooling(until) => _ = self.timers.insert((until, slot)),
            State::Shadowed => _ = self.shadowed.insert((id, slot)),
            _ => {}
        }
        self.consider(slot, key);
    }

    fn consider(&mut self, slot: Slot, key: Option<Key>) {
        match key {
            Some(key) => self.review(key),
            None if self.items[&slot].state == State::Queued => self.offer(slot, None),
            None => {}
        }
    }

    /// Offers the lane's first event if its strategy lets it go, and no other.
    pub(super) fn review(&mut self, key: Key) {
        self.review_appetite(key);
        let Some(lane) = self.lanes.get(&key) else { return };
        if lane.queue.is_empty() {
            if lane.in_flight == 0 && lane.holds == 0 {
                self.lanes.remove(&key);
            }
            return;
        }
        // A group on the whole log meets its own parked links. A replayed one that waits for its
        // twin must not block the lane in which the twin waits.
        let steps_aside =
            |slot: &Slot| matches!(slot, Slot::Parked(_)) && self.items[slot].state == State::Shadowed;
        let owner = self.settings.strategy.pins().then(|| self.consumers.owner(key)).flatten();
        let is_free = lane.in_flight == 0 || (owner.is_some() && owner == lane.holder);
        let first = lane.queue.iter().copied().find(|slot| !steps_aside(slot)).filter(|slot| {
            let is_held = lane.holds > 0 && matches!(slot, Slot::Source(_));
            is_free && !is_held && matches!(self.items[slot].state, State::Queued | State::Offered(_))
        });
        if first != lane.offered {
            if let Some(stale) = lane.offered {
                self.detach(stale);
            }
            if let Some(slot) = first {
                self.offer(slot, owner);
            }
            self.lane(key).offered = first;
        }
    }

    fn offer(&mut self, slot: Slot, owner: Option<ConsumerId>) {
        // In a rolling deploy, the newest consumer is the least likely to be stopped next.
        let to = owner.or_else(|| self.items[&slot].attempts.company.and_then(|_| self.consumers.newest()));
        self.item(slot).state = State::Offered(to);
        self.offers_to(to).insert(slot);
    }

    fn offers_to(&mut self, to: Option<ConsumerId>) -> &mut BTreeSet<Slot> {
        match to {
            Some(consumer) => &mut self.consumers.get(consumer).offered,
            None => &mut self.offered,
        }
    }

    /// Takes back the offers made to single consumers, which depend on who is there.
    pub(super) fn withdraw_offers(&mut self) {
        let members = self.consumers.members.values();
        let offered: Vec<Slot> = members.flat_map(|consumer| consumer.offered.iter().copied()).collect();
        offered.into_iter().for_each(|slot| self.detach(slot));
    }

    pub(super) fn reroute(&mut self) {
        self.withdraw_offers();
        let queued = self.items.iter().filter(|(_, item)| item.state == State::Queued);
        let queued: Vec<(Slot, Option<Key>)> = queued.map(|(&slot, item)| (slot, item.key)).collect();
        queued.into_iter().for_each(|(slot, key)| self.consider(slot, key));
    }

    pub(super) fn dispatch(&mut self, now: Instant) -> Vec<Batch> {
        let mut batches: BTreeMap<ConsumerId, Batch> = BTreeMap::new();
        if self.paused || self.outbox_is_full() {
            return Vec::new();
        }
        let deadline = now + self.settings.lease();
        let members = self.consumers.members.iter();
        let with_offers: Vec<ConsumerId> =
            members.filter(|(_, c)| !c.offered.is_empty()).map(|(&id, _)| id).collect();
        for id in with_offers {
            while let Some(&slot) = self.consumers.members[&id].offered.first()
                && self.consumers.members[&id].has_room(self.items[&slot].attempts.company)
            {
                self.deliver(slot, id, deadline, &mut batches);
            }
        }
        let mut open: VecDeque<ConsumerId> = self.consumers.open_in_turn().collect();
        while let (Some(&slot), Some(&id)) = (self.offered.first(), open.front()) {
            self.deliver(slot, id, deadline, &mut batches);
            let stays = self.settings.strategy == Strategy::DispatchToSingle;
            self.consumers.turn = Some(if stays { id } else { ConsumerId(id.0 + 1) });
            if !self.consumers.members[&id].is_open() {
                open.pop_front();
            } else if !stays {
                open.rotate_left(1);
            }
        }
        batches.into_values().collect()
    }

    fn deliver(
        &mut self,
        slot: Slot,
        consumer: ConsumerId,
        deadline: Instant,
        out: &mut BTreeMap<ConsumerId, Batch>,
    ) {
        if *self.claims.entry(self.items[&slot].entry.event.id).or_insert(slot) != slot {
            return self.requeue(slot, State::Shadowed);
        }
        self.detach(slot);
        let item = self.item(slot);
        item.state = State::InFlight { consumer, deadline };
        item.delivered = true;
        let (key, cost, company) = (item.key, item.cost, item.attempts.company);
        let batch =
            out.entry(consumer).or_insert_with(|| Batch { consumer, deliveries: Vec::new(), cost: 0 });
        batch.deliveries.push(Delivery { entry: item.entry.clone(), retry_count: item.retry_count() });
        batch.cost += cost;
        self.in_flight_cost += cost;
        self.timers.insert((deadline, slot));
        self.consumers.get(consumer).lend(cost, company);
        if let Some(key) = key {
            let lane = self.lane(key);
            lane.dequeue(slot, cost);
            lane.in_flight += 1;
            lane.holder = Some(consumer);
            self.review(key);
        }
    }
}

impl Lane {
    fn enqueue(&mut self, slot: Slot, cost: usize) {
        self.queue.insert(slot);
        self.cost += cost;
    }

    fn dequeue(&mut self, slot: Slot, cost: usize) {
        self.queue.remove(&slot);
        self.cost -= cost;
    }
}
