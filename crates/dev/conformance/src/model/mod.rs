//! Random operations, on the real services over a real store and on a reference model, must agree.
//!
//! With an odd seed the log is sparse: it also jumps, and gets events whose numbers are given.

mod reference;
mod sparse;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use leat_app::ports::{Clock, Member, PeerStream, Peers, Store, Unreachable};
use leat_app::{
    Caller, Cluster, Error, Feed, Read, ScavengeStart, Scavenger, Services, Settings, Stage, Update,
};
use leat_domain::*;
use serde_json::json;
use uuid::Uuid;

use self::reference::{Failure, Reference, Rules, Seen};
use crate::fixtures::{self, stream};

const ANYONE: &Caller = &Caller::Anonymous;
const STEPS: usize = 250;
const STREAMS: [&str; 5] = ["a-1", "a-2", "b-1", "b", "$own-1"];
const VIEWS: [&str; 9] =
    ["$all", "$idx-all", "$idx-ce-a", "$idx-et-X", "$ce-a", "$ce-b", "$et-Y", "$$a-1", "$$b"];

#[tokio::test]
async fn sqlite_agrees_with_the_model() {
    for seed in 0..12 {
        let (store, _folder) = fixtures::sqlite().await;
        run(store, seed).await;
    }
}

#[tokio::test]
async fn postgres_agrees_with_the_model() {
    for seed in 100..104 {
        let (store, _database) = fixtures::postgres().await;
        run(store, seed).await;
    }
}

#[derive(Default)]
struct Seconds(AtomicI64);

impl Clock for Seconds {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Relaxed) * 1_000_000)
    }

    fn host_now(&self) -> Timestamp {
        self.now()
    }
}

struct Alone;

#[async_trait::async_trait]
impl Peers for Alone {
    async fn open(&self, node: &Member) -> Result<PeerStream, Unreachable> {
        panic!("there is no other node, such as {node:?}")
    }

    async fn check(&self, node: &Member) -> Result<(), Unreachable> {
        self.open(node).await.map(drop)
    }
}

async fn start(store: &Arc<impl Store>, clock: &Arc<Seconds>) -> Services {
    let cluster = Cluster::join(fixtures::member(), store.clone(), Arc::new(Alone)).await.unwrap();
    // The model defines no index, so no worker is ever started.
    let scripts = Arc::new(leat_script::QuickJs::new(&[], leat_app::Memory::default()));
    Services::start(store.clone(), cluster, clock.clone(), scripts, Settings::default()).await.unwrap()
}

async fn run(store: Arc<impl Store>, seed: u64) {
    let (mut random, mut model, clock) =
        (Rng::with_seed(seed), Reference::default(), Arc::<Seconds>::default());
    let mut services = start(&store, &clock).await;
    for step in 0..STEPS {
        let at = format!("seed {seed}, step {step}");
        if seed % 2 == 1 && random.u8(..6) == 0 {
            sparse::make_gap(&*store, &mut random, &mut model).await;
        }
        match random.u8(..40) {
            0 => {
                services.close().await;
                assert!(services.cluster.tasks().stop(Stage::Process, Duration::from_secs(60)).await);
                services = start(&store, &clock).await;
            }
            1 | 2 => {
                scavenge(&store, &services.scavenger).await;
                model.scavenge();
            }
            3..6 => {
                model.second += pick(&mut random, &[1, 1, 1, 1, 4, -1, -4]);
                clock.0.store(model.second, Ordering::Relaxed);
            }
            6..22 => {
                let (write, expected) = random_write(&mut random, &mut model);
                let actual =
                    services.appender.write(ANYONE, write.clone()).await.map(|written| written.position.0);
                assert_eq!(actual.map_err(failure), expected, "{at}: {write:?}");
            }
            kind => {
                let source = pick(&mut random, &[&STREAMS[..], &VIEWS].concat());
                let from = random_start(&mut random, &model);
                let backlog = services.feed.backlog(ANYONE, &Source::Log(None), Offset(from)).await;
                assert_eq!(backlog.unwrap().events, model.backlog(from), "{at}: the backlog from {from}");
                if kind < 26 {
                    let expected = model.read(source, from, Direction::Forwards, usize::MAX);
                    let expected = if expected == Err(Failure::NotFound) { Ok(Vec::new()) } else { expected };
                    assert_eq!(
                        catch_up(&services.feed, source, from).await.map_err(failure),
                        expected,
                        "{at}: {source} from {from}"
                    );
                } else {
                    let direction = pick(&mut random, &[Direction::Forwards, Direction::Backwards]);
                    let count = pick(&mut random, &[0, 1, 3, 999]);
                    let (start, source_named) = (Start::At(Offset(from)), Source::named(source).unwrap());
                    let request = Read {
                        source: source_named,
                        start,
                        direction,
                        count: count as u64,
                        resolve_links: true,
                    };
                    let actual = read(&services.feed, request.clone()).await.map_err(failure);
                    assert_eq!(actual, model.read(source, from, direction, count), "{at}: {request:?}");
                }
            }
        }
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// A small number, or one near an event's position or the head.
fn random_start(random: &mut Rng, model: &Reference) -> u64 {
    let near = match random.u8(..8) {
        0..4 => return random.u64(..=6),
        4 => model.head,
        _ => random.choice(&model.log).map_or(0, |record| record.position),
    };
    (near + random.u64(..5)).saturating_sub(2)
}

/// A write, and what the model makes of it.
fn random_write(random: &mut Rng, model: &mut Reference) -> (Write, Result<u64, Failure>) {
    let name = pick(random, &STREAMS);
    let [last, other] =
        [model.last(name).unwrap_or(0), random.u64(..3)].map(|n| Expected::Revision(Revision(n)));
    let expected = pick(
        random,
        &[Expected::Any, Expected::Any, Expected::NoStream, Expected::Exists, last, last, other],
    );
    match random.u8(..60) {
        0 => (Write::Tombstone { stream: stream(name), expected }, model.tombstone(name, expected)),
        1..7 => (Write::Delete { stream: stream(name), expected }, model.delete(name, expected)),
        7..17 => {
            let rules = Rules {
                truncate_before: pick(random, &[0, 0, 2, 5]),
                max_count: pick(random, &[None, None, Some(1), Some(4)]),
                max_age: pick(random, &[None, None, Some(1), Some(3)]),
            };
            let metadata =
                json!({"$tb": rules.truncate_before, "$maxCount": rules.max_count, "$maxAge": rules.max_age});
            let event = new_event("$metadata", metadata.to_string());
            (
                Write::append(stream(&format!("$${name}")), Expected::Any, vec![event]),
                model.set_rules(name, rules),
            )
        }
        _ => {
            let mut event = |_| match pick(random, &["X", "X", "Y", "$Z", "$>"]) {
                "$>" => ("$>", Some((pick(random, &STREAMS).to_owned(), random.u64(..6)))),
                event_type => (event_type, None),
            };
            let events: Vec<_> = (0..1 + model.log.len() % 3).map(&mut event).collect();
            let data = |target: &Option<(String, u64)>| {
                target.as_ref().map_or("{}".into(), |(s, n)| format!("{n}@{s}"))
            };
            let proposed =
                events.iter().map(|(event_type, target)| new_event(event_type, data(target))).collect();
            (Write::append(stream(name), expected, proposed), model.append(name, expected, &events))
        }
    }
}

fn new_event(event_type: &str, data: String) -> NewEvent {
    let (id, event_type) = (EventId(Uuid::new_v4()), EventType::new(event_type).unwrap());
    NewEvent {
        id,
        event_type,
        content_type: ContentType::Json,
        data: data.into(),
        metadata: Default::default(),
        origin: None,
    }
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Refused(_) => Failure::Refused,
        Error::StreamNotFound(_) => Failure::NotFound,
        Error::StreamTombstoned(_) => Failure::Tombstoned,
        Error::BeyondHead { .. } => Failure::BeyondHead,
        Error::LostCheckpoint(_) => Failure::LostCheckpoint,
        other => panic!("{other}"),
    }
}

fn seen(entry: Entry) -> Seen {
    (entry.offset.0, (entry.resolution != Resolution::Dangling).then(|| entry.resolved().position.0))
}

async fn read(feed: &Feed, request: Read) -> Result<Vec<Seen>, Error> {
    let (mut reading, mut entries) = (feed.read(ANYONE, request).await?, Vec::new());
    while let Some(page) = reading.next().await? {
        entries.extend(page.into_iter().map(seen));
    }
    Ok(entries)
}

async fn catch_up(feed: &Feed, source: &str, from: u64) -> Result<Vec<Seen>, Error> {
    let mut subscription =
        feed.subscribe(ANYONE, Source::named(source)?, Start::At(Offset(from)), true).await?;
    let mut entries = Vec::new();
    while let Update::Page(page) = subscription.next().await? {
        entries.extend(page.entries.into_iter().map(seen));
    }
    Ok(entries)
}

async fn scavenge(store: &Arc<impl Store>, scavenger: &Scavenger) {
    let start = scavenger.begin(ANYONE).await.unwrap();
    assert!(matches!(start, ScavengeStart::Started(_)), "{start:?}");
    let ended = async {
        let mut polls = tokio::time::interval(Duration::from_millis(2));
        while store.load_scavenge().await.unwrap().unwrap().ended.is_none() {
            polls.tick().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), ended).await.unwrap();
}
