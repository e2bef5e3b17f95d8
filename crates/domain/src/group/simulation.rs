//! Seeded runs of one group under churn, failures, late reads and crashes. A failure prints its seed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::dispatch::State;
use super::intake::{BUFFER_BYTES_MAX, EVENT_COST_MIN};
use super::progress::Slot;
use super::world::{PAGE, World, id, source_offset, span};
use super::*;
use crate::Entry;

const SEEDS: u64 = 48;
const STEPS: usize = 1_500;

struct Simulation {
    rng: Rng,
    world: World,
    settings: Settings,
    streams: u64,
    /// What each connected consumer has received and not answered.
    inboxes: BTreeMap<ConsumerId, Vec<Entry>>,
    unsent: Vec<(ConsumerId, usize)>,
    /// Reads that were made and have not come back: ahead, again, parked.
    reading: [Option<Span>; 3],
    /// Source offsets of the events that a consumer ever acked.
    acked: BTreeSet<u64>,
    /// The same since the saved state, which a restart goes back to.
    acked_as_of_now: BTreeSet<u64>,
    discarded: BTreeSet<u64>,
    saved: (String, BTreeSet<u64>),
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let strategy = [Strategy::ALL.as_slice(), &[Strategy::Ordered]].concat()[seed as usize % 6];
        let settings = Settings {
            strategy,
            hold_on_park: seed % 6 == 5,
            max_retries: rng.u32(0..4),
            backoff: rng
                .bool()
                .then_some(Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(9) }),
            ..Settings::default()
        };
        let world = World::new(settings);
        Self {
            streams: rng.choice([2, 5, 30]).unwrap(),
            saved: (world.group.progress().encode(), BTreeSet::new()),
            rng,
            world,
            settings,
            inboxes: BTreeMap::new(),
            unsent: Vec::new(),
            reading: [None, None, None],
            acked: BTreeSet::new(),
            acked_as_of_now: BTreeSet::new(),
            discarded: BTreeSet::new(),
        }
    }

    fn step(&mut self) {
        match self.rng.u32(0..200) {
            0..10 => (0..self.rng.u32(1..12)).for_each(|_| self.append()),
            10..16 if self.inboxes.len() < 4 => {
                _ = self.inboxes.insert(self.world.join(self.rng.usize(1..12)), vec![])
            }
            16..19 => {
                if let Some(&consumer) = self.rng.choice(self.inboxes.keys()) {
                    self.inboxes.remove(&consumer);
                    self.world.leave(consumer);
                }
            }
            19..23 => self.world.now += Duration::from_secs(self.rng.u64(1..20)),
            23..33 => self.save(),
            33 => self.crash(),
            34..37 => self.manage_parked(),
            37..100 => self.read(),
            100..140 => {
                self.unsent.drain(..).for_each(|(consumer, cost)| self.world.group.taken(consumer, cost))
            }
            _ => self.answer(),
        }
        self.deliver();
        self.check();
    }

    fn append(&mut self) {
        // Half of the events are in one stream, and a few share an id.
        let stream = if self.rng.bool() { 0 } else { self.rng.u64(..self.streams) };
        let event = self.world.append(&format!("s{stream}"));
        if self.rng.u32(..15) == 0 {
            event.id = id(event.position.0.saturating_sub(self.rng.u64(1..6)));
        }
    }

    fn read(&mut self) {
        let (world, kind) = (&mut self.world, self.rng.usize(..3));
        match (kind, self.reading[kind].take()) {
            (0, Some(span)) => {
                let early_read = world.group.wants_more_than(&span).then_some(span.offsets.end);
                world.group.read_ahead(span);
                assert!(early_read.is_none() || early_read == world.group.reads().ahead);
            }
            (1, Some(span)) => world.group.read_again(span),
            (_, Some(span)) => world.group.read_parked(span),
            (0, None) => {
                self.reading[0] = world.reads.ahead.map(|from| span(&world.source, from..world.end()))
            }
            (1, None) => {
                self.reading[1] = world.reads.again.clone().map(|wanted| span(&world.source, wanted))
            }
            (_, None) => {
                self.reading[2] = world.reads.parked.clone().map(|wanted| span(&world.parked, wanted))
            }
        }
    }

    fn answer(&mut self) {
        let Some(inbox) = self.rng.choice(self.inboxes.values_mut()).filter(|inbox| !inbox.is_empty()) else {
            return;
        };
        let entry = inbox.swap_remove(self.rng.usize(..inbox.len()));
        let verdict = match self.rng.u32(..20) {
            0 => Verdict::Park { reason: String::new() },
            1..4 => Verdict::Retry { reason: String::new() },
            4 => Verdict::Extend(Duration::from_secs(40)),
            _ => Verdict::Ack,
        };
        // An id names no delivery, so a verdict that comes after its event was finished would be taken
        // for one on the next event with that id. The protocol cannot prevent that; leave it out.
        let owner = self.world.group.id_owners.get(&entry.event.id).map(|slot| &self.world.group.items[slot]);
        if owner.is_some_and(|item| item.entry != entry) {
            return;
        }
        if verdict == Verdict::Ack && owner.is_some_and(|item| item.delivered.is_some()) {
            self.acked.insert(source_offset(&entry));
            self.acked_as_of_now.insert(source_offset(&entry));
        }
        self.world.group.settle(&[entry.event.id], &verdict, self.world.now);
    }

    /// Saves, then writes the links, and may crash after either.
    fn save(&mut self) {
        let progress = self.world.group.progress();
        self.saved = (progress.encode(), self.acked_as_of_now.clone());
        if self.rng.u32(..30) == 0 {
            return self.crash();
        }
        let revisions = self.world.write_links(&progress.parked);
        if self.rng.u32(..30) == 0 { self.crash() } else { self.world.group.linked(&revisions) }
    }

    fn crash(&mut self) {
        self.world.restart_from(&self.saved.0);
        self.acked_as_of_now = self.saved.1.clone();
        self.inboxes.clear();
        self.reading = [None, None, None];
    }

    fn manage_parked(&mut self) {
        let (parked, at) =
            (self.world.group.parked(), Offset(self.rng.u64(..=self.world.parked.len() as u64)));
        let entries =
            if self.rng.bool() { parked.only(at).unwrap_or(at..at) } else { parked.before(Some(at)) };
        if self.rng.u32(..4) == 0 {
            let given_up = self.world.parked.iter().filter(|entry| entries.contains(&entry.offset));
            self.discarded.extend(given_up.map(source_offset));
            self.world.group.discard(entries);
        } else {
            self.world.group.replay(entries);
        }
        self.saved = (self.world.group.progress().encode(), self.acked_as_of_now.clone());
    }

    fn deliver(&mut self) {
        for ConsumerBatch { consumer, deliveries, cost } in self.world.poll() {
            self.unsent.push((consumer, cost));
            for Delivery { entry, .. } in deliveries {
                assert!(!self.acked_as_of_now.contains(&source_offset(&entry)), "an acked event came again");
                if self.settings.strategy.pins() || self.settings.strategy == Strategy::Ordered {
                    self.check_order(&entry);
                }
                self.inboxes.get_mut(&consumer).unwrap().push(entry);
            }
        }
    }

    /// The source offsets of the events that are parked or about to be, by the records alone.
    fn ever_parked(&self) -> BTreeSet<u64> {
        let outbox = self.world.group.parked().outbox().iter();
        let outbox = outbox.map(|parking| parking.link(uuid::Uuid::nil(), "").data);
        let outbox =
            outbox.map(|link| str::from_utf8(&link).unwrap().split('@').next().unwrap().parse().unwrap());
        outbox.chain(self.world.parked_offsets()).collect()
    }

    fn check_order(&self, entry: &Entry) {
        if entry.event.is_link() {
            return;
        }
        let parked = self.ever_parked();
        let earlier = self.world.source[..entry.offset.0 as usize].iter();
        for offset in earlier.filter(|other| other.event.stream == entry.event.stream).map(source_offset) {
            let state = self.world.group.items.get(&Slot::Source(Offset(offset))).map(|item| item.state);
            let is_ahead = self.settings.strategy.pins() && matches!(state, Some(State::InFlight { .. }));
            let is_released =
                if self.settings.hold_on_park { &self.discarded } else { &parked }.contains(&offset);
            assert!(
                is_ahead || is_released || self.acked.contains(&offset),
                "{} overtook {offset}",
                entry.offset
            );
        }
    }

    fn check(&self) {
        let (group, parked) = (&self.world.group, self.ever_parked());
        let is_finished = |offset: &u64| self.acked_as_of_now.contains(offset) || parked.contains(offset);
        let progress = group.progress();
        let unfinished: Vec<u64> = (0..progress.next().0).filter(|offset| !is_finished(offset)).collect();
        assert!(
            unfinished.iter().all(|&offset| progress.floor().0 <= offset),
            "the floor passed an unfinished event"
        );
        assert_eq!(progress.outstanding(), unfinished.len() as u64);
        assert!(group.items.len() <= 2 * BUFFER_BYTES_MAX / EVENT_COST_MIN + PAGE, "memory is unbounded");

        let (mut ids, mut holders) = (BTreeSet::new(), BTreeMap::new());
        for item in group.items.values() {
            let State::InFlight { consumer, .. } = item.state else { continue };
            assert!(ids.insert(item.entry.event.id), "one id is in flight twice");
            match (holders.insert(&item.entry.resolved().stream, consumer), self.settings.strategy) {
                (Some(_), Strategy::Ordered) => panic!("two events of a stream are in flight"),
                (Some(other), strategy) if strategy.pins() => {
                    assert_eq!(other, consumer, "a stream is at two consumers")
                }
                _ => {}
            }
        }
        assert!(group.consumer_loads().all(|(_, load)| load.in_flight <= load.window));
    }

    /// With the faults over, every event ends up acked unless it was discarded.
    fn drain(&mut self) {
        self.world.group.drop_consumers();
        self.world.join(7);
        loop {
            let got = self.world.run();
            let ids: Vec<_> = self.world.group.id_owners.keys().copied().collect();
            self.world.group.settle(&ids, &Verdict::Ack, self.world.now);
            self.acked.extend(got.iter().map(|&(_, offset, _)| offset));
            let parked = self.world.group.parked().clone();
            if got.is_empty() && parked.floor() == parked.end() {
                break;
            }
            assert!(!got.is_empty() || !parked.is_replaying(), "the replay is stuck");
            self.world.group.replay(parked.before(None));
        }
        assert_eq!(self.world.group.progress().floor(), self.world.end());
        assert!(
            (0..self.world.end().0)
                .all(|offset| self.acked.contains(&offset) || self.discarded.contains(&offset))
        );
        let links: BTreeSet<_> = self.world.parked.iter().map(|entry| entry.event.id).collect();
        assert_eq!(links.len(), self.world.parked.len(), "a link was written twice");

        let group = &self.world.group;
        assert!(
            group.items.is_empty()
                && group.queues.is_empty()
                && group.id_owners.is_empty()
                && group.timers.is_empty()
        );
        assert!(group.earlier_attempts.is_empty() && group.needs_refill.is_empty() && group.source_cost == 0);
    }
}

#[test]
fn every_promise_holds_at_every_step_and_the_group_drains() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        (0..STEPS).for_each(|_| simulation.step());
        simulation.drain();
    }
}
