//! Random Mutates, commits from several originators, late announcements, slow pages and a slow client.
//!
//! The checker keeps its own model of what the client asked for, and judges each frame by it. Frames that
//! were queued before a remove still go out, so each is judged when it is queued.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::tests::{K, envelope, topic};
use super::*;
use crate::envelope::{EnvelopeTopic, VectorCursor};
use crate::{Event, Position};

const TOPICS: u8 = 6;
const ORIGINATORS: [u32; 3] = [0, 100, 200];

fn number_of(event: &Event) -> u8 {
    EnvelopeTopic::from_stream(&event.stream).unwrap().as_bytes()[1]
}

fn origin_of(event: &Event) -> (u32, u64) {
    event.origin.map(|origin| (origin.originator, origin.sequence)).unwrap()
}

/// One subscription to a topic, from its add to its remove.
struct Subscribed {
    cursor: BTreeMap<u32, u64>,
    /// The `mutate_id` that its events must carry now.
    tag: u64,
    history_only: bool,
    received: BTreeSet<Position>,
}

impl Subscribed {
    fn is_owed(&self, event: &Event) -> bool {
        let (originator, sequence) = origin_of(event);
        sequence > self.cursor.get(&originator).copied().unwrap_or(0)
    }

    fn assert_whole(&self, number: u8, log: &[Arc<Event>]) {
        for event in log.iter().filter(|event| number_of(event) == number && self.is_owed(event)) {
            assert!(self.received.contains(&event.position), "topic {number} lacks {}", event.position);
        }
    }
}

struct Pending {
    /// In add order, without those removed since.
    topics: Vec<u8>,
    /// The length of the log at the Mutate, and when the wave's first read fixed its ceiling.
    at_mutate: usize,
    at_ceiling: Option<usize>,
    is_listed: bool,
}

#[derive(Default)]
struct Checker {
    subscribed: BTreeMap<u8, Subscribed>,
    unanswered: BTreeMap<u64, Pending>,
    /// By tag and originator.
    last_sequences: BTreeMap<(u64, u32), u64>,
    deliveries: usize,
}

impl Checker {
    fn is_history_only(&self, number: u8) -> bool {
        self.subscribed.get(&number).is_some_and(|subscription| subscription.history_only)
    }

    fn mutate(&mut self, mutate: &Mutate<EnvelopeTopic>, log_length: usize) {
        for number in mutate.removes.iter().map(|topic| topic.as_bytes()[1]) {
            if !self.is_history_only(number) {
                self.subscribed.remove(&number);
                self.unanswered.values_mut().for_each(|wave| wave.topics.retain(|&kept| kept != number));
            }
        }
        let mut topics = Vec::new();
        for add in &mutate.adds {
            let number = add.topic.as_bytes()[1];
            self.subscribed.entry(number).or_insert_with(|| {
                topics.push(number);
                let cursor = add.cursor.iter().flat_map(|cursor| cursor.iter()).collect();
                Subscribed {
                    cursor,
                    tag: mutate.id,
                    history_only: mutate.history_only,
                    received: BTreeSet::new(),
                }
            });
        }
        let pending = Pending { topics, at_mutate: log_length, at_ceiling: None, is_listed: false };
        self.unanswered.insert(mutate.id, pending);
    }

    fn frame(&mut self, frame: &Frame<TopicData<EnvelopeTopic>>, log: &[Arc<Event>]) {
        match frame {
            Frame::Data(TopicData::Events { mutate_id, events }) => {
                assert!(!events.is_empty(), "an empty frame");
                for queued in events {
                    let event = log.iter().find(|event| event.position == queued.position).unwrap();
                    self.delivery(*mutate_id, event, log);
                }
            }
            Frame::Data(TopicData::TopicsLive(topics)) => {
                let numbers = Vec::from_iter(topics.iter().map(|topic| topic.as_bytes()[1]));
                let wave =
                    self.unanswered.get_mut(&self.subscribed[&numbers[0]].tag).expect("a running wave");
                assert_eq!(numbers, wave.topics);
                assert!(!std::mem::replace(&mut wave.is_listed, true), "a second TopicsLive");
            }
            Frame::CatchupComplete { mutate_id } => {
                let wave = self.unanswered.remove(mutate_id).expect("one CatchupComplete for each Mutate");
                assert_eq!(wave.is_listed, !wave.topics.is_empty());
                self.last_sequences.retain(|&(tag, _), _| tag != *mutate_id);
                for number in wave.topics {
                    let subscription = self.subscribed.get_mut(&number).unwrap();
                    subscription.assert_whole(number, &log[..wave.at_mutate]);
                    subscription.tag = 0;
                    if subscription.history_only {
                        self.subscribed.remove(&number);
                    }
                }
            }
            other => assert!(matches!(other, Frame::Started { .. }), "{other:?}"),
        }
    }

    fn delivery(&mut self, tag: u64, event: &Event, log: &[Arc<Event>]) {
        let (number, (originator, sequence)) = (number_of(event), origin_of(event));
        let subscription =
            self.subscribed.get_mut(&number).expect("an event of a topic that nobody asked for");
        assert_eq!(tag, subscription.tag, "topic {number} has the wrong mutate_id");
        assert!(subscription.is_owed(event), "an event at or below the cursor");
        let gap = log.iter().take_while(|earlier| earlier.position < event.position).find(|earlier| {
            (number_of(earlier), origin_of(earlier).0) == (number, originator)
                && subscription.is_owed(earlier)
                && !subscription.received.contains(&earlier.position)
        });
        assert_eq!(gap, None, "a gap before {}", event.position);
        assert!(subscription.received.insert(event.position), "{} came twice", event.position);
        let last = self.last_sequences.insert((tag, originator), sequence);
        assert!(last < Some(sequence), "tag {tag} went from {last:?} to {sequence}");
        if let Some(wave) = self.unanswered.get(&tag) {
            assert!(!wave.is_listed, "replay after TopicsLive");
            assert!(
                !subscription.history_only || event.position <= log[wave.at_ceiling.unwrap() - 1].position
            );
        }
        self.deliveries += 1;
    }
}

struct Replay {
    mutate_id: u64,
    adds: Adds<EnvelopeTopic>,
    /// Fixed by the first read: the ceiling, the newest sequences there, and the events still to come.
    snapshot: Option<(Position, VectorCursor, Vec<Arc<Event>>)>,
}

struct World {
    rng: Rng,
    now: Instant,
    control: Control<EnvelopeTopic>,
    delivery: TopicDelivery,
    checker: Checker,
    log: Vec<Arc<Event>>,
    sequences: BTreeMap<u32, u64>,
    /// How much of the log the node has heard of.
    announced: usize,
    listening: BTreeSet<u8>,
    replays: HashMap<WaveKey, Replay>,
    reads: Vec<Read>,
    /// How many frames at the front of the outbox have been judged.
    judged: usize,
    rereads: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let now = Instant::now();
        Self {
            rng: Rng::with_seed(seed),
            now,
            control: Control::new(Limits::default(), Keepalive::PingPong, K, now),
            delivery: TopicDelivery::default(),
            checker: Checker::default(),
            log: Vec::new(),
            sequences: BTreeMap::new(),
            announced: 0,
            listening: BTreeSet::new(),
            replays: HashMap::new(),
            reads: Vec::new(),
            judged: 0,
            rereads: 0,
        }
    }

    fn head(&self) -> Position {
        self.log.last().map_or(Position::ZERO, |event| event.position)
    }

    fn commit(&mut self) {
        let originator = ORIGINATORS[self.rng.usize(..ORIGINATORS.len())];
        let position = self.head().0 + self.rng.u64(1..3);
        let sequence = self.sequences.entry(originator).or_default();
        *sequence += self.rng.u64(1..3);
        let mut event = envelope(self.rng.u8(..TOPICS), originator, *sequence, position);
        if self.rng.u8(..8) == 0 {
            static LARGE: [u8; FRAME_BYTES_MAX] = [0; FRAME_BYTES_MAX];
            Arc::make_mut(&mut event).data = LARGE.as_slice().into();
        }
        self.log.push(event);
    }

    fn announce(&mut self) {
        let until = self.rng.usize(self.announced..=self.log.len());
        let fresh = &self.log[self.announced..until];
        if fresh.iter().any(|event| self.listening.contains(&number_of(event))) {
            self.delivery.announce(Span { first: fresh[0].position, last: fresh[fresh.len() - 1].position });
        }
        self.announced = until;
    }

    fn mutate(&mut self) {
        let Some(id) = (1..12).find(|id| !self.checker.unanswered.contains_key(id)) else { return };
        let history_only = self.rng.u8(..5) == 0;
        let removes = Vec::from_iter((0..self.rng.u8(..3)).map(|_| self.rng.u8(..TOPICS)));
        let mut adds = Vec::new();
        for _ in 0..self.rng.u8(..5) {
            let number = self.rng.u8(..TOPICS);
            let is_kept = self.checker.subscribed.contains_key(&number) && !removes.contains(&number);
            if !(self.checker.is_history_only(number) || history_only && is_kept) {
                let seen = self.sequences.iter().map(|(&from, &newest)| (from, self.rng.u64(..newest + 5)));
                let cursor = Arc::new(seen.collect());
                adds.push(Add { topic: topic(number), cursor: self.rng.bool().then_some(cursor) });
            }
        }
        let mutate = Mutate { id, adds, removes: removes.into_iter().map(topic).collect(), history_only };
        self.checker.mutate(&mutate, self.log.len());
        let mutate = self.control.request(Request::Mutate(mutate), self.now, |_| Ok(())).unwrap().unwrap();
        for topic in &mutate.removes {
            assert!(self.listening.remove(&topic.as_bytes()[1]));
        }
        if let Some(NewWave { key, adds }) = self.delivery.apply(&mut self.control, mutate) {
            if !history_only {
                self.listening.extend(adds.iter().map(|add| add.topic.as_bytes()[1]));
            }
            self.replays.insert(key, Replay { mutate_id: id, adds, snapshot: None });
        }
    }

    fn answer_a_read(&mut self) {
        if self.reads.is_empty() {
            return;
        }
        let page = self.rng.usize(1..6);
        match self.reads.swap_remove(self.rng.usize(..self.reads.len())) {
            Read::History(key) => self.replay(key, page),
            Read::Log(reader, span) => {
                let from = self.log.partition_point(|event| event.position < span.first);
                let events = &self.log[from..self.log.len().min(from + page)];
                self.rereads += usize::from(reader != Reader::Live);
                self.delivery.scanned(&mut self.control, reader, events, events[events.len() - 1].position);
            }
        }
    }

    fn replay(&mut self, key: WaveKey, page: usize) {
        let head = self.head();
        let Replay { mutate_id, adds, snapshot } = self.replays.get_mut(&key).unwrap();
        let (ceiling, newest, rest) = snapshot.get_or_insert_with(|| {
            if self.control.wave(key).is_some() {
                self.checker.unanswered.get_mut(mutate_id).unwrap().at_ceiling = Some(self.log.len());
            }
            let is_added = |event: &&Arc<Event>| adds.iter().any(|add| add.topic == topic(number_of(event)));
            let mut events = Vec::from_iter(self.log.iter().filter(is_added).cloned());
            events.sort_by_key(|event| origin_of(event));
            (head, self.sequences.clone().into_iter().collect(), events)
        });
        if rest.is_empty() {
            self.delivery.replay_ended(&mut self.control, key, *ceiling, |cursor| cursor.is_within(newest));
        } else {
            self.delivery.replayed(
                &mut self.control,
                key,
                &Vec::from_iter(rest.drain(..page.min(rest.len()))),
            );
        }
    }

    fn send(&mut self) {
        self.judged -= usize::from(self.control.take_frame(self.now).is_some());
    }

    fn step(&mut self, actions: &[fn(&mut Self)]) {
        for frame in self.control.outbox.frames().skip(self.judged) {
            self.checker.frame(frame, &self.log);
            self.judged += 1;
        }
        for (id, wave) in &self.checker.unanswered {
            assert!(!wave.topics.is_empty(), "Mutate {id} has nothing to do and no answer");
        }
        self.reads.extend(std::iter::from_fn(|| self.delivery.next_read(&self.control)));
        actions[self.rng.usize(..actions.len())](self);
    }

    fn is_finished(&self) -> bool {
        self.control.is_finished() && self.delivery.is_drained()
    }

    fn run(&mut self) {
        // Each seed has its own balance, so some starve the reads and others the client.
        let kinds: [fn(&mut Self); 4] = [Self::commit, Self::announce, Self::answer_a_read, Self::send];
        let mut actions: Vec<fn(&mut Self)> = vec![Self::mutate];
        for action in kinds {
            actions.extend(std::iter::repeat_n(action, self.rng.usize(1..12)));
        }
        (0..400).for_each(|_| self.step(&actions));
        while self.announced < self.log.len() {
            self.step(&[Self::announce]);
        }
        self.control.half_close(self.now);
        self.delivery.start_draining();
        for _ in 0..100_000 {
            if self.is_finished() {
                break;
            }
            self.step(&[Self::answer_a_read, Self::send]);
        }
        assert!(self.is_finished() && self.checker.unanswered.is_empty(), "the session is stuck");
        self.checker
            .subscribed
            .iter()
            .for_each(|(&number, subscription)| subscription.assert_whole(number, &self.log));
        assert_eq!(self.control.load().subscriptions, self.checker.subscribed.len());
    }
}

#[test]
fn every_frame_keeps_the_rules_under_random_schedules() {
    let (mut deliveries, mut rereads) = (0, 0);
    for seed in 0..300 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        world.run();
        deliveries += world.checker.deliveries;
        rereads += world.rereads;
    }
    assert!(deliveries > 10_000 && rereads > 500, "too tame: {deliveries} deliveries, {rereads} rereads");
}
