use std::sync::Arc;
use std::time::{Duration, Instant};

use super::topics::TopicState;
use super::*;
use crate::envelope::{EnvelopeTopic, VectorCursor};
use crate::{Event, Origin, Position, StreamName};

pub(super) const K: Duration = Duration::from_secs(30);

pub(super) fn topic(number: u8) -> EnvelopeTopic {
    EnvelopeTopic::new(&[0, number])
}

pub(super) fn envelope(number: u8, originator: u32, sequence: u64, position: u64) -> Arc<Event> {
    let stream: StreamName = topic(number).stream().unwrap();
    let origin = Some(Origin { originator, sequence, expires: None });
    Arc::new(Event { origin, ..Event::sample(stream.as_str(), 0, position) })
}

/// An envelope of originator 100 whose sequence is its position.
fn event(number: u8, position: u64) -> Arc<Event> {
    envelope(number, 100, position, position)
}

fn add(number: u8, seen: u64) -> Add<EnvelopeTopic> {
    Add { topic: topic(number), cursor: Some(Arc::new(VectorCursor::from_iter([(100, seen)]))) }
}

fn mutate(id: u64, adds: &[(u8, u64)], removes: &[u8]) -> Mutate<EnvelopeTopic> {
    let adds = adds.iter().map(|&(number, seen)| add(number, seen)).collect();
    Mutate { id, adds, removes: removes.iter().copied().map(topic).collect(), history_only: false }
}

fn history_only(mutate: Mutate<EnvelopeTopic>) -> Mutate<EnvelopeTopic> {
    Mutate { history_only: true, ..mutate }
}

struct Rig {
    control: Control<EnvelopeTopic>,
    delivery: TopicDelivery,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        Self::with(Limits::default(), Keepalive::PingPong)
    }

    fn with(limits: Limits, keepalive: Keepalive) -> Self {
        let now = Instant::now();
        let mut control = Control::new(limits, keepalive, K, now);
        assert_eq!(control.take_frame(now), Some(Frame::Started { keepalive: K }));
        Self { control, delivery: TopicDelivery::default(), now }
    }

    fn request(&mut self, request: Request<EnvelopeTopic>) -> Result<Option<WaveKey>, Ending> {
        let mutate = self.control.request(request, self.now, |_| Ok(()))?;
        let wave = mutate.and_then(|mutate| self.delivery.apply(&mut self.control, mutate));
        Ok(wave.map(|wave| wave.key))
    }

    fn next_read(&mut self) -> Option<Read> {
        self.delivery.next_read(&self.control)
    }

    fn replayed(&mut self, key: WaveKey, events: &[Arc<Event>]) {
        self.delivery.replayed(&mut self.control, key, events);
    }

    fn half_close(&mut self) {
        self.control.half_close(self.now);
        self.delivery.start_draining();
    }

    fn is_finished(&self) -> bool {
        self.control.is_finished() && self.delivery.is_drained()
    }

    fn apply(&mut self, mutate: Mutate<EnvelopeTopic>) -> Option<WaveKey> {
        self.request(Request::Mutate(mutate)).unwrap()
    }

    /// The refusal, which must have left the session as it was.
    fn refusal(&mut self, mutate: Mutate<EnvelopeTopic>) -> Ending {
        let state =
            |control: &Control<EnvelopeTopic>| format!("{:?}", (&control.subscriptions, &control.outbox));
        let before = state(&self.control);
        let ending = self.request(Request::Mutate(mutate)).unwrap_err();
        assert_eq!(state(&self.control), before);
        ending
    }

    fn history_read(&mut self) -> WaveKey {
        match self.next_read() {
            Some(Read::History(key)) => key,
            other => panic!("expected a read of history, got {other:?}"),
        }
    }

    /// Runs the only wave's replay to its end.
    fn replay(&mut self, events: &[Arc<Event>], ceiling: u64) {
        let key = self.history_read();
        self.replayed(key, events);
        let key = self.history_read();
        self.delivery.replay_ended(&mut self.control, key, Position(ceiling), |_| false);
    }

    fn subscribe(&mut self, number: u8) {
        self.apply(mutate(99, &[(number, 0)], &[]));
        self.replay(&[], 0);
        self.frames();
    }

    fn announce(&mut self, first: u64, last: u64) {
        self.delivery.announce(Span { first: Position(first), last: Position(last) });
    }

    fn commit(&mut self, events: &[Arc<Event>]) {
        let (first, last) = (events[0].position, events[events.len() - 1].position);
        self.announce(first.0, last.0);
        assert_eq!(self.next_read(), Some(Read::Log(Reader::Live, Span { first, last })));
        self.delivery.scanned(&mut self.control, Reader::Live, events, last);
    }

    fn wait(&mut self, duration: Duration) -> Result<(), Ending> {
        self.now += duration;
        self.control.tick(self.now)
    }

    fn frames(&mut self) -> Vec<String> {
        let describe = |frame: Frame<TopicData<EnvelopeTopic>>| match frame {
            Frame::Data(TopicData::Events { mutate_id, events }) => {
                format!("{mutate_id}: {:?}", Vec::from_iter(events.iter().map(|event| event.position.0)))
            }
            Frame::Data(TopicData::TopicsLive(topics)) => {
                format!("live {:?}", Vec::from_iter(topics.iter().map(|t| t.as_bytes()[1])))
            }
            Frame::CatchupComplete { mutate_id } => format!("complete {mutate_id}"),
            other => format!("{other:?}"),
        };
        std::iter::from_fn(|| self.control.take_frame(self.now)).map(describe).collect()
    }
}

#[test]
fn a_wave_covers_what_the_live_reader_passed_before_it_completes() {
    let mut rig = Rig::new();
    rig.subscribe(1);
    rig.apply(mutate(7, &[(2, 1)], &[]));
    let key = rig.history_read();
    rig.commit(&[event(2, 3), event(1, 4)]);
    rig.replayed(key, &[event(2, 1), event(2, 2)]);
    rig.replay(&[], 2);
    let missed = Span { first: Position(3), last: Position(4) };
    assert_eq!(rig.next_read(), Some(Read::Log(Reader::Wave(key), missed)));
    rig.delivery.scanned(
        &mut rig.control,
        Reader::Wave(key),
        &[event(2, 3), event(1, 4), event(2, 5)],
        Position(5),
    );
    rig.commit(&[event(2, 5), event(2, 6)]);
    assert_eq!(rig.frames(), ["0: [4]", "7: [2]", "7: [3, 5]", "live [2]", "complete 7", "0: [6]"]);
}

#[test]
fn the_first_of_duplicate_adds_counts() {
    let mut rig = Rig::new();
    rig.apply(mutate(1, &[(1, 1), (1, 0), (1, u64::MAX)], &[]));
    rig.replay(&[event(1, 1), event(1, 2)], 2);
    assert_eq!(rig.frames(), ["1: [2]", "live [1]", "complete 1"]);
}

#[test]
fn adding_a_subscribed_topic_replays_nothing() {
    let mut rig = Rig::new();
    rig.subscribe(1);
    rig.apply(mutate(1, &[(2, 5)], &[]));
    assert!(rig.apply(mutate(2, &[(1, 0), (2, 0)], &[])).is_none());
    assert_eq!(rig.frames(), ["complete 2"]);
}

#[test]
fn a_cursor_ahead_of_the_log_still_holds_when_live() {
    let mut rig = Rig::new();
    rig.apply(mutate(1, &[(1, 2), (2, 1)], &[]));
    let key = rig.history_read();
    rig.delivery.replay_ended(&mut rig.control, key, Position(1), |cursor| cursor.seen(100) <= 1);
    assert_eq!(rig.control.load(), Load { subscriptions: 2, cursor_entries: 1, waves: 0 });
    rig.commit(&[event(1, 2), event(1, 3)]);
    assert_eq!(rig.frames(), ["live [1, 2]", "complete 1", "0: [3]"]);
}

#[test]
fn a_topic_restarted_mid_wave_is_replayed_by_the_new_wave_alone() {
    let mut rig = Rig::new();
    rig.apply(mutate(1, &[(1, 0), (2, 0)], &[]));
    let old = rig.history_read();
    rig.apply(mutate(2, &[(1, 0)], &[1]));
    let new = rig.history_read();
    rig.replayed(old, &[event(1, 1), event(2, 2)]);
    rig.replay(&[], 2);
    rig.replayed(new, &[event(1, 1)]);
    rig.replay(&[], 2);
    assert_eq!(rig.frames(), ["1: [2]", "live [2]", "complete 1", "2: [1]", "live [1]", "complete 2"]);
}

#[test]
fn a_wave_that_loses_every_topic_completes_without_reading_on() {
    let mut rig = Rig::new();
    let key = rig.apply(mutate(1, &[(1, 0)], &[])).unwrap();
    rig.apply(mutate(0, &[], &[1, 1, 9]));
    assert!(rig.control.wave(key).is_none());
    assert_eq!(rig.next_read(), None);
    assert_eq!(rig.frames(), ["complete 1", "complete 0"]);
    assert_eq!(rig.control.load(), Load::default());
}

#[test]
fn history_only_lists_its_topics_ignores_removes_and_subscribes_nothing() {
    let mut rig = Rig::new();
    rig.subscribe(1);
    rig.apply(history_only(mutate(1, &[(1, 0)], &[1])));
    rig.apply(mutate(2, &[], &[1]));
    rig.replay(&[event(1, 1)], 1);
    rig.commit(&[event(1, 2)]);
    assert_eq!(rig.frames(), ["complete 2", "1: [1]", "live [1]", "complete 1"]);
    assert_eq!(rig.control.load(), Load::default());
}

#[test]
fn a_checked_mutate_holds_only_what_changes_the_set() {
    let mut rig = Rig::new();
    rig.subscribe(1);
    rig.subscribe(2);
    rig.apply(history_only(mutate(1, &[(3, 0)], &[])));
    let request = Request::Mutate(mutate(2, &[(2, 0), (1, 0), (4, 0), (4, 0)], &[9, 1, 1, 3]));
    let checked = rig.control.request(request, rig.now, |_| Ok(())).unwrap().unwrap();
    assert_eq!(checked.removes, [topic(1)]);
    assert_eq!(Vec::from_iter(checked.adds.into_iter().map(|add| add.topic)), [topic(1), topic(4)]);
}

#[test]
fn removing_most_topics_gives_their_memory_back() {
    let mut rig = Rig::new();
    rig.apply(mutate(1, &Vec::from_iter((0..=200).map(|number| (number, 0))), &[]));
    rig.replay(&[], 0);
    rig.apply(mutate(2, &[], &Vec::from_iter(1..=200)));
    assert!(rig.control.subscriptions.capacity() < 10);
}

#[test]
fn an_invalid_mutate_applies_none_of_its_parts() {
    let mut rig = Rig::new();
    rig.subscribe(1);
    rig.subscribe(2);
    rig.apply(history_only(mutate(5, &[(3, 0)], &[])));
    let bad = |bytes: &[u8]| EnvelopeTopic::new(bytes);
    let far = Some(Arc::new(VectorCursor::from_iter([(1 << 31, 0)])));
    let cases = [
        (mutate(0, &[(4, 0)], &[1]), "other than 0"),
        (mutate(5, &[], &[1]), "mutate_id 5 is in use"),
        (Mutate { removes: vec![topic(1), bad(&[0])], ..mutate(6, &[], &[]) }, "remove 1"),
        (Mutate { adds: vec![Add { topic: bad(&[6, 1]), cursor: None }], ..mutate(6, &[], &[1]) }, "kind 6"),
        (history_only(mutate(6, &[(4, 0), (2, 0)], &[1])), "add 1: history_only cannot"),
        (mutate(6, &[(3, 0)], &[1, 3]), "in a history_only wave"),
        (mutate(6, &[(4, 1 << 63)], &[1]), "sequence 9223372036854775808"),
        (Mutate { adds: vec![Add { topic: topic(4), cursor: far }], ..mutate(6, &[], &[1]) }, "originator"),
    ];
    for (mutate, cause) in cases {
        let ending = rig.refusal(mutate);
        assert!(matches!(&ending, Ending::Invalid(text) if text.contains(cause)), "{ending}, not {cause}");
    }
}

#[test]
fn each_cap_admits_its_limit_and_refuses_one_more() {
    let limits = Limits {
        adds_per_mutate: 3,
        cursor_entries_per_mutate: 2,
        subscriptions: 2,
        waves: 3,
        ..Limits::default()
    };
    let mut rig = Rig::with(limits, Keepalive::PingPong);
    let too_many = |what: &'static str, limit: usize| Ending::TooMany { what, limit };
    assert_eq!(rig.refusal(mutate(1, &[(1, u64::MAX); 4], &[])), too_many("adds in one Mutate", 3));
    assert_eq!(rig.refusal(mutate(1, &[(1, 0); 3], &[])), too_many("cursor entries in one Mutate", 2));
    rig.apply(mutate(1, &[(1, 0), (2, 0)], &[]));
    assert_eq!(rig.refusal(mutate(2, &[(3, 0)], &[9])), too_many("topics on one stream", 2));
    rig.apply(history_only(mutate(2, &[(4, 0)], &[])));
    rig.apply(mutate(3, &[(3, 0)], &[1]));
    assert_eq!(rig.refusal(mutate(4, &[(3, 0)], &[3])), too_many("waves at once on one stream", 3));
    rig.apply(mutate(4, &[(3, 0)], &[]));
}

#[test]
fn repeated_restarts_of_a_topic_are_metered() {
    let limits = Limits { adds: Rate { burst: 3, per_second: 1 }, ..Limits::default() };
    let mut rig = Rig::with(limits, Keepalive::PingPong);
    for id in 1..=3 {
        rig.apply(mutate(id, &[(1, 0)], &[1]));
    }
    assert!(matches!(rig.refusal(mutate(4, &[(1, 0)], &[1])), Ending::TooFast { what: "added topics", .. }));
    rig.now += Duration::from_secs(1);
    rig.apply(mutate(4, &[(1, 0)], &[1]));
}

#[test]
fn floods_of_any_request_are_refused() {
    let limits = Limits::default();
    type Flood = fn() -> Request<EnvelopeTopic>;
    let floods: [(Flood, Rate); 4] = [
        (|| Request::Ping(1), limits.pings),
        (|| Request::Pong(1), limits.pings),
        (|| Request::Unknown, limits.pings),
        (|| Request::Mutate(mutate(0, &[], &[])), limits.mutates),
    ];
    for (request, rate) in floods {
        let mut rig = Rig::new();
        for _ in 0..rate.burst {
            rig.request(request()).unwrap();
        }
        assert!(matches!(rig.request(request()), Err(Ending::TooFast { .. })));
    }
}

#[test]
fn answers_cannot_pile_up_for_a_client_that_does_not_read() {
    let mut rig = Rig::with(Limits { unread_frames: 2, ..Limits::default() }, Keepalive::PingPong);
    let answers = Vec::from_iter((0..3).map(|nonce| rig.request(Request::Ping(nonce)).err()));
    assert_eq!(answers, [None, None, Some(Ending::TooMany { what: "unread frames", limit: 2 })]);
}

#[test]
fn frames_are_bounded_in_bytes_and_reading_stops_until_they_are_taken() {
    let sized = |position: u64, bytes: usize| {
        Arc::new(Event { data: vec![0; bytes].into(), ..Event::clone(&event(1, position)) })
    };
    let third = FRAME_BYTES_MAX / 3;
    let mut rig = Rig::new();
    rig.subscribe(1);
    rig.commit(&[sized(1, third), sized(2, third), sized(3, third), sized(4, 4 * third), sized(5, 1)]);
    rig.announce(6, 1_000_000);
    rig.apply(mutate(1, &[(2, 0)], &[]));
    assert_eq!(rig.next_read(), None);
    assert_eq!(rig.frames(), ["0: [1, 2]", "0: [3]", "0: [4]", "0: [5]"]);
    assert!(matches!(rig.next_read(), Some(Read::Log(Reader::Live, Span { first: Position(6), .. }))));
}

#[test]
fn a_quiet_stream_is_pinged_and_only_the_matching_pong_counts() {
    let mut rig = Rig::new();
    for nonce in 1..=2 {
        assert_eq!(rig.control.next_deadline(), Some(rig.now + K));
        rig.wait(K).unwrap();
        assert_eq!(rig.frames(), [format!("Ping({nonce})")]);
        rig.request(Request::Pong(1)).unwrap();
    }
    assert_eq!(rig.wait(K), Err(Ending::PongLate(K)));
}

#[test]
fn outgoing_frames_never_extend_the_pong_deadline() {
    let mut rig = Rig::new();
    rig.subscribe(1);
    rig.wait(K).unwrap();
    rig.wait(K / 2).unwrap();
    rig.commit(&[event(1, 1)]);
    assert_eq!(rig.frames(), ["Ping(1)", "0: [1]"]);
    assert_eq!(rig.wait(K / 2), Err(Ending::PongLate(K)));
}

#[test]
fn a_pong_for_a_ping_that_was_never_read_saves_nobody() {
    let mut rig = Rig::new();
    rig.wait(K).unwrap();
    rig.request(Request::Pong(1)).unwrap();
    assert_eq!(rig.wait(K), Err(Ending::PongLate(K)));
}

#[test]
fn any_request_shows_presence_and_no_outgoing_frame_does() {
    let mut rig = Rig::with(Limits::default(), Keepalive::Presence);
    rig.subscribe(1);
    for _ in 0..5 {
        rig.wait(K / 2).unwrap();
        rig.control.heard(rig.now);
    }
    rig.wait(K / 2).unwrap();
    rig.commit(&[event(1, 1)]);
    assert_eq!(rig.frames(), ["0: [1]"]);
    rig.wait(K / 2).unwrap();
    // The Ping has not been read, and this answers nothing.
    rig.request(Request::Pong(99)).unwrap();
    rig.wait(K).unwrap();
    assert_eq!(rig.frames(), ["Ping(1)", "Ping(2)"]);
    assert_eq!(rig.wait(K), Err(Ending::PongLate(K)));
}

#[test]
fn a_half_closed_stream_is_neither_pinged_nor_timed_out_while_its_wave_runs() {
    let mut rig = Rig::new();
    rig.apply(mutate(1, &[(1, 0)], &[]));
    rig.wait(K).unwrap();
    rig.half_close();
    (0..10).for_each(|_| rig.wait(K).unwrap());
    rig.replay(&[], 0);
    rig.wait(K).unwrap();
    assert!(!rig.is_finished());
    assert_eq!(rig.frames(), ["live [1]", "complete 1"]);
    assert!(rig.is_finished());
}

#[test]
fn live_events_announced_before_a_half_close_precede_the_end() {
    let mut rig = Rig::new();
    rig.subscribe(1);
    rig.announce(1, 1);
    rig.half_close();
    assert!(!rig.is_finished());
    rig.commit(&[event(1, 1)]);
    rig.announce(2, 2);
    assert_eq!(rig.frames(), ["0: [1]"]);
    assert!(rig.is_finished());
}

#[test]
fn a_stream_whose_last_frames_are_not_taken_never_ends_well() {
    let mut rig = Rig::new();
    rig.apply(mutate(0, &[], &[]));
    rig.half_close();
    assert_eq!(rig.wait(2 * K), Err(Ending::Stalled(2 * K)));
    assert!(!rig.is_finished());
}

#[test]
fn heartbeats_need_no_answer_and_do_not_pile_up() {
    let mut rig = Rig::with(Limits::default(), Keepalive::Heartbeat);
    (0..5).for_each(|_| rig.wait(K).unwrap());
    assert_eq!(rig.frames(), ["Heartbeat"]);
}

#[test]
fn a_subscription_to_a_group_topic_takes_48_bytes_of_the_table() {
    assert_eq!(size_of::<(EnvelopeTopic, Subscription<TopicState<VectorCursor>>)>(), 48);
}
