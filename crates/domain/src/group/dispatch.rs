//! Which event goes to which consumer.
//!
//! An event that may be delivered is *offered*, to one consumer or to all. Under a strategy that
//! keeps an order, events wait in the queue of their key, and only the first of a queue is ever offered.
//! So dispatching never looks at an event that it cannot deliver.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::consumers::Consumer;
use super::key::{Key, stable_hash};
use super::progress::{Attempts, Slot};
use super::{ConsumerId, Group, Strategy};
use crate::access::LoginName;
use crate::{Entry, Offset};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// A replayed event comes resolved, with its link in the parked stream.
    pub entry: Entry,
    /// How many earlier deliveries ended in a nack, a timeout or a disconnect.
    pub retry_count: u32,
    /// The size of the payload that was taken out of the resolved event, to save memory. Unless it is zero, the event
    /// must be read again before it is sent.
    pub shed_bytes: usize,
}

#[derive(Debug)]
pub struct ConsumerBatch {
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
    /// Waiting to be retried at this time.
    BackingOff(Instant),
    /// Waiting for another event with the same id to be finished.
    WaitingForId,
}

#[derive(Debug)]
pub(super) struct Item {
    pub entry: Entry,
    pub key: Option<Key>,
    pub cost: usize,
    pub shed_bytes: usize,
    pub attempts: Attempts,
    /// When it was last delivered.
    pub delivered: Option<Instant>,
    /// The users that were found to have no right to its link's target.
    pub unreadable_to: Vec<Option<LoginName>>,
    pub state: State,
}

impl Item {
    pub fn is_in_flight_at(&self, id: ConsumerId) -> bool {
        matches!(self.state, State::InFlight { consumer, .. } if consumer == id)
    }

    pub fn may_go_to(&self, consumer: &Consumer) -> bool {
        !self.unreadable_to.contains(&consumer.user)
    }

    pub fn retry_count(&self) -> u32 {
        self.attempts.retry_count()
    }
}

/// The events of one key.
#[derive(Debug, Default)]
pub(super) struct KeyQueue {
    /// Its events in memory that are not in flight, and their cost.
    pub waiting: BTreeSet<Slot>,
    pub cost: usize,
    offered: Option<Slot>,
    pub in_flight: usize,
    /// The consumer that has this key's events in flight.
    consumer: Option<ConsumerId>,
    /// How many parked events block this key.
    pub holds: usize,
}

impl Group {
    pub(super) fn item(&mut self, slot: Slot) -> &mut Item {
        self.items.get_mut(&slot).expect("a slot is removed everywhere together with its item")
    }

    pub(super) fn queue_of(&mut self, key: Key) -> &mut KeyQueue {
        self.queues.entry(key).or_default()
    }

    pub(super) fn insert(&mut self, slot: Slot, entry: Entry, key: Option<Key>, cost: usize) {
        let attempts = self.earlier_attempts.remove(&slot).unwrap_or_default();
        let item = Item {
            entry,
            key,
            cost,
            shed_bytes: 0,
            attempts,
            delivered: None,
            unreadable_to: Vec::new(),
            state: State::Queued,
        };
        self.items.insert(slot, item);
        *self.cost_of(slot) += cost;
        if let Some(key) = key {
            self.queue_of(key).enqueue(slot, cost);
        }
        self.consider(slot, key);
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        self.detach(slot);
        let Item { entry, key, cost, .. } = self.items.remove(&slot).expect("it was just detached");
        *self.cost_of(slot) -= cost;
        if let Some(key) = key {
            self.queue_of(key).dequeue(slot, cost);
            self.update_offer(key);
        }
        let id = entry.event.id;
        if self.id_owners.get(&id) == Some(&slot) {
            self.id_owners.remove(&id);
            let waiting = self.waiting_for_id.range((id, Slot::Parked(Offset::ZERO))..).next();
            if let Some(&(_, successor)) = waiting.filter(|(other, _)| *other == id) {
                self.id_owners.insert(id, successor);
                self.requeue(successor, State::Queued);
            }
        }
    }

    fn cost_of(&mut self, slot: Slot) -> &mut usize {
        match slot {
            Slot::Source(_) => &mut self.source_cost,
            Slot::Parked(_) => &mut self.replay_cost,
        }
    }

    /// Takes the event out of the offers, timers and counts that its state put it in, and leaves it queued.
    pub(super) fn detach(&mut self, slot: Slot) {
        let item = self.item(slot);
        let Item { key, cost, attempts, .. } = *item;
        let id = item.entry.event.id;
        match std::mem::replace(&mut item.state, State::Queued) {
            State::Queued => {}
            State::Offered(to) => {
                self.offers_to(to).remove(&slot);
                if let Some(key) = key {
                    self.queue_of(key).offered = None;
                }
            }
            State::InFlight { consumer, deadline, .. } => {
                self.timers.remove(&(deadline, slot));
                self.consumers.get(consumer).remove_in_flight(attempts.max_in_flight);
                self.in_flight_cost -= cost;
                if let Some(key) = key {
                    let queue = self.queue_of(key);
                    queue.in_flight -= 1;
                    queue.enqueue(slot, cost);
                }
            }
            State::BackingOff(until) => _ = self.timers.remove(&(until, slot)),
            State::WaitingForId => _ = self.waiting_for_id.remove(&(id, slot)),
        }
    }

    /// `state` is one in which the event is neither offered nor in flight.
    pub(super) fn requeue(&mut self, slot: Slot, state: State) {
        self.detach(slot);
        let item = self.item(slot);
        item.state = state;
        let key = item.key;
        let id = item.entry.event.id;
        match state {
            State::BackingOff(until) => _ = self.timers.insert((until, slot)),
            State::WaitingForId => _ = self.waiting_for_id.insert((id, slot)),
            _ => {}
        }
        self.consider(slot, key);
    }

    fn consider(&mut self, slot: Slot, key: Option<Key>) {
        match key {
            Some(key) => self.update_offer(key),
            None if self.items[&slot].state == State::Queued => self.offer(slot, self.recipient(slot)),
            None => {}
        }
    }

    /// Offers the queue's first event if its strategy lets it go, and no other.
    pub(super) fn update_offer(&mut self, key: Key) {
        self.update_refill(key);
        let Some(queue) = self.queues.get(&key) else { return };
        if queue.waiting.is_empty() {
            if queue.in_flight == 0 && queue.holds == 0 {
                self.queues.remove(&key);
            }
            return;
        }
        let next = self.next_of(queue);
        if next.map(|(slot, _)| slot) != queue.offered {
            if let Some(stale) = queue.offered {
                self.detach(stale);
            }
            if let Some((slot, recipient)) = next {
                self.offer(slot, recipient);
                self.queue_of(key).offered = Some(slot);
            }
        }
    }

    /// The event of this queue that may be delivered now, and its recipient.
    fn next_of(&self, queue: &KeyQueue) -> Option<(Slot, Option<ConsumerId>)> {
        // A group on the whole log also reads its own parked links, so a replayed link can wait for the id of
        // a later event in the same queue. It must let that event pass.
        let lets_pass =
            |slot: &Slot| matches!(slot, Slot::Parked(_)) && self.items[slot].state == State::WaitingForId;
        let slot = queue.waiting.iter().copied().find(|slot| !lets_pass(slot))?;
        let is_held = queue.holds > 0 && matches!(slot, Slot::Source(_));
        if is_held || !matches!(self.items[&slot].state, State::Queued | State::Offered(_)) {
            return None;
        }
        let recipient = self.recipient(slot);
        let follows_others =
            self.settings.strategy.pins() && recipient.is_some() && recipient == queue.consumer;
        (queue.in_flight == 0 || follows_others).then_some((slot, recipient))
    }

    /// The one consumer that is to get this event, or `None` if any may.
    fn recipient(&self, slot: Slot) -> Option<ConsumerId> {
        let item = &self.items[&slot];
        let eligible = |consumer: &Consumer| item.may_go_to(consumer);
        if item.attempts.max_in_flight.is_some() {
            // A suspect goes to the newest and the oldest consumer alternately. If a deploy is stopping
            // consumers in either order, it soon reaches the one that stops last. An event that really
            // crashes consumers crashes both.
            let mut by_age = self.consumers.members.iter().filter(|(_, consumer)| eligible(consumer));
            let chosen =
                if item.attempts.disconnects.is_multiple_of(2) { by_age.next_back() } else { by_age.next() };
            return chosen.map(|(&id, _)| id);
        }
        match item.key {
            Some(key) if self.settings.strategy.pins() => self.consumers.owner(key, eligible),
            _ if item.unreadable_to.is_empty() => None,
            // The hash only spreads such events over the consumers that may read them.
            _ => self.consumers.owner(Key(stable_hash(item.entry.event.id.0.as_bytes())), eligible),
        }
    }

    fn offer(&mut self, slot: Slot, to: Option<ConsumerId>) {
        self.item(slot).state = State::Offered(to);
        self.offers_to(to).insert(slot);
    }

    fn offers_to(&mut self, to: Option<ConsumerId>) -> &mut BTreeSet<Slot> {
        match to {
            Some(consumer) => &mut self.consumers.get(consumer).offered,
            None => &mut self.offered,
        }
    }

    /// Takes back the offers made to single consumers, since they depend on which consumers are connected.
    pub(super) fn withdraw_offers(&mut self) {
        let members = self.consumers.members.values();
        let offered: Vec<Slot> = members.flat_map(|consumer| consumer.offered.iter().copied()).collect();
        offered.into_iter().for_each(|slot| self.detach(slot));
    }

    /// Offers every waiting event anew, after a consumer has joined or left.
    pub(super) fn reroute(&mut self) {
        self.withdraw_offers();
        let queued = self.items.iter().filter(|(_, item)| item.state == State::Queued);
        let queued: Vec<(Slot, Option<Key>)> = queued.map(|(&slot, item)| (slot, item.key)).collect();
        queued.into_iter().for_each(|(slot, key)| self.consider(slot, key));
    }

    pub(super) fn dispatch(&mut self, now: Instant) -> Vec<ConsumerBatch> {
        let mut batches: BTreeMap<ConsumerId, ConsumerBatch> = BTreeMap::new();
        if self.paused || self.outbox_is_full() {
            return Vec::new();
        }
        let members = self.consumers.members.iter();
        let with_offers: Vec<ConsumerId> =
            members.filter(|(_, c)| !c.offered.is_empty()).map(|(&id, _)| id).collect();
        for id in with_offers {
            while let Some(&slot) = self.consumers.members[&id].offered.first()
                && self.consumers.members[&id].has_room(self.items[&slot].attempts.max_in_flight)
            {
                self.deliver(slot, id, now, &mut batches);
            }
        }
        let mut open: VecDeque<ConsumerId> = self.consumers.available_in_turn().collect();
        while let (Some(&slot), Some(&id)) = (self.offered.first(), open.front()) {
            self.deliver(slot, id, now, &mut batches);
            let stays = self.settings.strategy == Strategy::DispatchToSingle;
            self.consumers.turn = Some(if stays { id } else { ConsumerId(id.0 + 1) });
            if !self.consumers.members[&id].takes_shared_offers() {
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
        now: Instant,
        out: &mut BTreeMap<ConsumerId, ConsumerBatch>,
    ) {
        if *self.id_owners.entry(self.items[&slot].entry.event.id).or_insert(slot) != slot {
            return self.requeue(slot, State::WaitingForId);
        }
        self.detach(slot);
        let deadline = now + self.settings.effective_ack_timeout();
        let item = self.item(slot);
        item.state = State::InFlight { consumer, deadline };
        item.delivered = Some(now);
        let Item { key, cost, attempts, .. } = *item;
        let batch = out.entry(consumer).or_insert_with(|| ConsumerBatch {
            consumer,
            deliveries: Vec::new(),
            cost: 0,
        });
        batch.deliveries.push(Delivery {
            entry: item.entry.clone(),
            retry_count: item.retry_count(),
            shed_bytes: item.shed_bytes,
        });
        batch.cost += cost;
        self.in_flight_cost += cost;
        self.timers.insert((deadline, slot));
        self.consumers.get(consumer).add_in_flight(cost, attempts.max_in_flight);
        if let Some(key) = key {
            let queue = self.queue_of(key);
            queue.dequeue(slot, cost);
            queue.in_flight += 1;
            queue.consumer = Some(consumer);
            self.update_offer(key);
        }
    }
}

impl KeyQueue {
    fn enqueue(&mut self, slot: Slot, cost: usize) {
        self.waiting.insert(slot);
        self.cost += cost;
    }

    fn dequeue(&mut self, slot: Slot, cost: usize) {
        self.waiting.remove(&slot);
        self.cost -= cost;
    }
}
