use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, stream};
use leat_domain::envelope::{EnvelopeTopic, Sealed, VectorCursor};
use leat_domain::session::{Add, Adds, Ending, Frame, Keepalive, Mutate, Request, TopicData};
use leat_domain::{EventId, Expected, Origin, Position, Write};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::quota::Totals;
use super::*;
use crate::Error;
use crate::log::HeldEvents;
use crate::ports::StoreError;
use crate::testing::{Database, Fault, TestNode};

const K: Duration = Duration::from_secs(30);

type Step = Result<Replayed<VectorCursor>, Error>;

/// Each wave's history is whatever the test sends, when it sends it.
struct Scripted(mpsc::UnboundedSender<mpsc::UnboundedSender<Step>>);

impl HistorySource<EnvelopeTopic> for Scripted {
    fn replay(&self, _: Adds<EnvelopeTopic>) -> Box<dyn Replay<VectorCursor>> {
        let (script, steps) = mpsc::unbounded_channel();
        _ = self.0.send(script);
        Box::new(steps)
    }
}

#[async_trait]
impl Replay<VectorCursor> for mpsc::UnboundedReceiver<Step> {
    async fn next(&mut self) -> Step {
        match self.recv().await {
            Some(step) => step,
            None => std::future::pending().await,
        }
    }
}

fn end() -> Step {
    Ok(Replayed::End { ceiling: Position::ZERO, is_passed: Box::new(|_| true) })
}

fn topic(number: u32) -> EnvelopeTopic {
    EnvelopeTopic::new(&[&[0], &number.to_be_bytes()[..]].concat())
}

struct Client {
    requests: mpsc::UnboundedSender<Request<EnvelopeTopic>>,
    frames: Frames<EnvelopeTopic>,
    waves: mpsc::UnboundedReceiver<mpsc::UnboundedSender<Step>>,
}

impl Client {
    async fn open(sessions: &Sessions) -> Result<Self, Error> {
        let (requests, mut inbox) = mpsc::unbounded_channel();
        let (history, waves) = mpsc::unbounded_channel();
        let inbox = stream::poll_fn(move |context| inbox.poll_recv(context)).map(Ok);
        let mut client = Self {
            requests,
            frames: sessions.open_topics(
                Scripted(history),
                HeldEvents::new(sessions.log().memory()),
                Keepalive::PingPong,
                inbox,
            )?,
            waves,
        };
        assert_eq!(client.next().await, Ok(Frame::Started { keepalive: sessions.keepalive() }));
        Ok(client)
    }

    fn add(&self, id: u64, topics: impl IntoIterator<Item = u32>) {
        let adds = topics.into_iter().map(|number| Add { topic: topic(number), cursor: None }).collect();
        self.requests
            .send(Request::Mutate(Mutate { id, adds, removes: Vec::new(), history_only: false }))
            .unwrap();
    }

    async fn subscribe(&mut self, id: u64, topics: impl IntoIterator<Item = u32>) {
        self.add(id, topics);
        self.waves.recv().await.unwrap().send(end()).unwrap();
        self.completes(id).await;
    }

    async fn completes(&mut self, mutate_id: u64) {
        assert!(matches!(self.next().await, Ok(Frame::Data(TopicData::TopicsLive(_)))));
        assert_eq!(self.next().await, Ok(Frame::CatchupComplete { mutate_id }));
    }

    async fn next(&mut self) -> Result<Frame<TopicData<EnvelopeTopic>>, Error> {
        self.frames.next().await.expect("the session ended well")
    }

    async fn positions(&mut self, count: usize) -> Vec<u64> {
        let mut positions = Vec::new();
        while positions.len() < count {
            let Ok(Frame::Data(TopicData::Events { events, .. })) = self.next().await else {
                panic!("expected events")
            };
            positions.extend(events.iter().map(|event| event.position.0));
        }
        positions
    }
}

async fn start(settings: SessionSettings) -> (Sessions, TestNode) {
    let node = Database::default().node().await;
    (Sessions::new(node.feed.clone(), settings), node)
}

async fn commit(node: &TestNode, number: u32, bytes: usize) {
    let sequence = node.log.head().await.unwrap().0 + 1;
    let origin = Origin { originator: 100, sequence, expires: None };
    let event = Sealed { topic: topic(number), origin, bytes: vec![0; bytes].into() }
        .event(EventId(uuid::Uuid::new_v4()));
    let write = Write::append(topic(number).stream().unwrap(), Expected::Any, vec![event]);
    node.reserved(leat_domain::ReservedStreams::Envelopes).write(None, write).await.unwrap();
}

/// The clock is paused, so this returns once every task has done all it can.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_database_delays_no_ping_pong_or_live_event_and_drops_nobody() {
    let (sessions, node) = start(SessionSettings::default()).await;
    let mut client = Client::open(&sessions).await.unwrap();
    client.subscribe(1, [1]).await;
    client.add(2, [2]);
    let stuck = client.waves.recv().await.unwrap();
    for nonce in 1..=5 {
        let quiet_since = Instant::now();
        assert_eq!(client.next().await, Ok(Frame::Ping(nonce)));
        client.requests.send(Request::Pong(nonce)).unwrap();
        client.requests.send(Request::Ping(70)).unwrap();
        assert_eq!(client.next().await, Ok(Frame::Pong(70)));
        assert_eq!(quiet_since.elapsed(), K);
    }
    commit(&node, 2, 1).await;
    commit(&node, 1, 1).await;
    assert_eq!(client.positions(1).await, [2]);
    client.subscribe(3, [3]).await;
    stuck.send(end()).unwrap();
    assert_eq!(client.positions(1).await, [1]);
    client.completes(2).await;
}

/// Has one wave running, which is all that its limit allows, and has sent two large Mutates and a Ping.
async fn saturated_client(keepalive: Duration) -> Client {
    let each = Limits { replaying_subscriptions: 1, ..Limits::default() };
    let (sessions, _) = start(SessionSettings { each, keepalive, ..SessionSettings::default() }).await;
    let client = Client::open(&sessions).await.unwrap();
    client.add(1, [0]);
    client.add(2, 1..1_002);
    client.add(3, 2_000..3_001);
    client.requests.send(Request::Ping(7)).unwrap();
    client
}

#[tokio::test(start_paused = true)]
async fn large_waves_run_one_after_the_other() {
    let (mut client, began) = (saturated_client(K).await, Instant::now());
    for id in 1..=2 {
        let wave = client.waves.recv().await.unwrap();
        settle().await;
        assert!(client.waves.is_empty(), "wave {id} does not run alone");
        wave.send(end()).unwrap();
        client.completes(id).await;
    }
    assert_eq!(client.next().await, Ok(Frame::Pong(7)));
    assert!(began.elapsed() < pacing::WAIT_MAX);
}

#[tokio::test(start_paused = true)]
async fn a_stuck_wave_holds_requests_back_once_and_never_while_a_pong_is_due() {
    let (mut client, began) = (saturated_client(K).await, Instant::now());
    assert_eq!((client.next().await, began.elapsed()), (Ok(Frame::Pong(7)), pacing::WAIT_MAX));

    let keepalive = pacing::WAIT_MAX / 5;
    let (mut client, began) = (saturated_client(keepalive).await, Instant::now());
    assert_eq!(client.next().await, Ok(Frame::Ping(1)));
    assert_eq!((client.next().await, began.elapsed()), (Ok(Frame::Pong(7)), keepalive));
}

#[tokio::test(start_paused = true)]
async fn a_wave_rides_out_an_outage_and_ends_the_session_on_a_lasting_failure() {
    let (sessions, _) = start(SessionSettings::default()).await;
    let mut client = Client::open(&sessions).await.unwrap();
    client.add(1, [1]);
    let wave = client.waves.recv().await.unwrap();
    (0..20).for_each(|_| wave.send(Err(StoreError::Unavailable("down".into()).into())).unwrap());
    wave.send(end()).unwrap();
    client.completes(1).await;

    let failure = Error::from(StoreError::Failed("no such table".into()));
    client.add(2, [2]);
    client.waves.recv().await.unwrap().send(Err(failure.clone())).unwrap();
    assert_eq!(client.next().await, Err(failure));
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_falls_behind_the_tail_gets_everything_from_the_log() {
    let database = Database::default();
    let node = database.node().await;
    let sessions = Sessions::new(node.feed.clone(), SessionSettings::default());
    let mut client = Client::open(&sessions).await.unwrap();
    client.subscribe(1, [1]).await;
    for _ in 0..40 {
        commit(&node, 1, 1 << 20).await;
    }
    // Long enough for them to leave the tail.
    sleep(Duration::from_secs(11)).await;
    database.inject("scan", [Fault::Unavailable; 3]);
    assert_eq!(client.positions(40).await, Vec::from_iter(1..=40));
    assert!(database.disk().faults.due["scan"].is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_reading_is_dropped_and_frees_everything() {
    let (sessions, node) = start(SessionSettings::default()).await;
    let mut client = Client::open(&sessions).await.unwrap();
    client.subscribe(1, 0..1_000).await;
    client.add(2, [1_000]);
    let wave = client.waves.recv().await.unwrap();
    for _ in 0..3 {
        commit(&node, 1, 1 << 20).await;
    }
    sleep(2 * K + K / 10).await;
    assert_eq!(*sessions.quota.totals(), Totals::default());
    assert!(wave.is_closed());
    assert_eq!(client.positions(1).await, [1]);
    assert_eq!(client.next().await, Err(Ending::PongLate(K).into()));
}

#[tokio::test(start_paused = true)]
async fn ending_a_stream_stops_its_history_reads_at_once() {
    let (sessions, _) = start(SessionSettings::default()).await;
    let mut client = Client::open(&sessions).await.unwrap();
    client.add(1, [1]);
    let wave = client.waves.recv().await.unwrap();
    drop(client.frames);
    settle().await;
    assert!(wave.is_closed());
    assert_eq!(sessions.history_reads.available_permits(), HISTORY_READS_MAX);
}

#[tokio::test(start_paused = true)]
async fn a_mutate_that_races_teardown_leaves_nothing_behind() {
    let (sessions, _) = start(SessionSettings::default()).await;
    for round in 0..20 {
        let client = Client::open(&sessions).await.unwrap();
        client.add(1, 0..if round % 2 == 0 { 5 } else { 5_000 });
        for _ in 0..round / 2 {
            tokio::task::yield_now().await;
        }
    }
    settle().await;
    assert_eq!(*sessions.quota.totals(), Totals::default());
}

/// With the only blocking thread held, work that was put there visibly waits, and the rest goes on.
#[test]
fn dropping_a_huge_set_of_topics_stalls_no_other_stream() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let (sessions, _) = start(SessionSettings::default()).await;
        let mut gateway = Client::open(&sessions).await.unwrap();
        gateway.subscribe(1, 0..5_000).await;
        let (release, held) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || held.recv());

        let removes = (0..5_000).map(topic).collect();
        let mutate = Mutate { id: 2, adds: Vec::new(), removes, history_only: false };
        gateway.requests.send(Request::Mutate(mutate)).unwrap();
        Client::open(&sessions).await.unwrap().subscribe(1, [1]).await;
        assert_eq!(gateway.frames.next().now_or_never(), None, "the removal ran on the async thread");
        drop(release);
        assert_eq!(gateway.next().await, Ok(Frame::CatchupComplete { mutate_id: 2 }));
    });
}

#[tokio::test(start_paused = true)]
async fn sending_frames_and_ending_leaves_no_task_or_timer_behind() {
    let (sessions, node) = start(SessionSettings::default()).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let mut client = Client::open(&sessions).await.unwrap();
    client.subscribe(1, [1]).await;
    for position in 1..=50 {
        sleep(K / 10).await;
        commit(&node, 1, 1).await;
        assert_eq!(client.positions(1).await, [position]);
    }
    assert_eq!(tasks(), before + 1);
    sleep(K - K / 100).await;
    assert_eq!(client.frames.next().now_or_never(), None, "an earlier frame's timer fired");
    drop(client);
    settle().await;
    assert_eq!(tasks(), before);
}

#[tokio::test(start_paused = true)]
async fn streams_topics_and_waves_are_capped_for_the_whole_server() {
    let load_max = Load { subscriptions: 4, cursor_entries: 0, waves: 1 };
    let (sessions, _) = start(SessionSettings { sessions_max: 2, load_max, ..Default::default() }).await;
    let too_many = |what: &'static str, limit: usize| Some(Error::from(Ending::TooMany { what, limit }));
    let mut first = Client::open(&sessions).await.unwrap();
    first.subscribe(1, 0..2).await;

    let mut second = Client::open(&sessions).await.unwrap();
    assert_eq!(Client::open(&sessions).await.err(), too_many("streams on this server", 2));
    second.add(1, 0..3);
    assert_eq!(second.next().await.err(), too_many("topics on this server", 4));

    first.add(2, [2]);
    let wave = first.waves.recv().await.unwrap();
    let mut third = Client::open(&sessions).await.unwrap();
    third.add(1, [0]);
    assert_eq!(third.next().await.err(), too_many("waves at once on this server", 1));
    wave.send(end()).unwrap();
    first.completes(2).await;
    Client::open(&sessions).await.unwrap().subscribe(1, [0]).await;
}

#[tokio::test(start_paused = true)]
async fn a_half_close_delivers_what_was_committed_before_it_and_then_ends_well() {
    let (sessions, node) = start(SessionSettings::default()).await;
    let mut client = Client::open(&sessions).await.unwrap();
    client.subscribe(1, [1]).await;
    for _ in 0..5 {
        commit(&node, 1, 1 << 20).await;
    }
    client.requests = mpsc::unbounded_channel().0;
    assert_eq!(client.positions(5).await, [1, 2, 3, 4, 5]);
    assert_eq!(client.frames.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_a_session_with_an_error() {
    let (sessions, node) = start(SessionSettings::default()).await;
    let mut client = Client::open(&sessions).await.unwrap();
    node.stop_serving().await;
    assert_eq!(client.next().await, Err(Error::ShuttingDown));
}
