//! The service, its indexers and their readers, on mock ports and a paused clock.

use std::collections::BTreeMap;
use std::sync::Mutex;

use leat_domain::index::{
    Assignment, Evaluated, Evaluation, FailureCause, FieldType, FieldValue, IndexField, IndexId, IndexKey,
};
use leat_domain::*;

use super::*;
use crate::ports::{IndexUpdate, MockIndexStore, MockScriptEngine, MockScriptRunner, Row, StoreError};
use crate::testing::{ANYONE, Database, NodeOptions, TestNode};
use crate::{Backlog, Read, Subscription, Update};

/// What the mocks hold, which of their calls are to fail, and how often each was made.
#[derive(Default)]
struct World {
    database: Database,
    indexes: Vec<UserIndex>,
    entries: BTreeMap<Position, Vec<IndexKey>>,
    failing: Vec<&'static str>,
    calls: BTreeMap<&'static str, usize>,
}

impl World {
    fn call(&mut self, name: &'static str) -> Result<(), StoreError> {
        *self.calls.entry(name).or_default() += 1;
        if self.failing.contains(&name) { Err(StoreError::Unavailable(name.into())) } else { Ok(()) }
    }

    fn row(&self, position: u64) -> Option<Row> {
        let disk = self.database.disk();
        disk.events().nth(usize::try_from(position.checked_sub(1)?).ok()?).map(|event| disk.row(event))
    }
}

#[derive(Clone, Default)]
struct Rig(Arc<Mutex<World>>);

impl Rig {
    fn world(&self) -> std::sync::MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    fn fail(&self, calls: &[&'static str]) {
        self.world().failing = calls.into();
    }

    fn calls(&self, name: &str) -> usize {
        self.world().calls.get(name).copied().unwrap_or_default()
    }

    /// Each event's type is its two field values, as in `a,b`. The type `halt` passes a limit, and any other is left out.
    fn append(&self, types: &[&str]) {
        let database = self.world().database.clone();
        let mut disk = database.disk();
        let after = disk.head();
        let event = |(number, event_type): (u64, &&str)| {
            Arc::new(Event {
                position: Position(number + 1),
                stream: StreamName::new("s").unwrap(),
                revision: Revision(number),
                created: Timestamp(10 * (number as i64 + 1)),
                ordinals: Some(Ordinals { in_category: Ordinal(number), in_type: Ordinal(number) }),
                id: EventId(uuid::Uuid::new_v4()),
                event_type: EventType::new(event_type).unwrap(),
                content_type: ContentType::Json,
                data: Default::default(),
                metadata: Default::default(),
                origin: None,
            })
        };
        let events = (after.position.0..).zip(types).map(event).collect();
        let head = Head { position: Position(after.position.0 + types.len() as u64), ..after };
        disk.commits.push(Commit {
            after,
            head,
            events,
            rules: Vec::new(),
            receipts: Vec::new(),
            state: Vec::new(),
            staged: Vec::new(),
            assumed: leat_domain::Assumed::default(),
        });
    }

    async fn start(&self) -> (TestNode, Indexes) {
        let database = self.world().database.clone();
        let store = Arc::new(self.index_store());
        let node = database.node_with(NodeOptions { indexes: store.clone(), has_logins: false }).await;
        let (mut dependents, rig) = (MockIndexDependents::new(), self.clone());
        dependents.expect_remove().returning(move |_| Ok(rig.world().call("remove groups")?));
        let indexes = Indexes::start(
            store,
            Arc::new(self.engine()),
            &node.cluster,
            node.feed.clone(),
            node.gate.clone(),
            node.catalog.clone(),
            Arc::new(dependents),
        );
        (node, indexes)
    }

    async fn start_with_index(&self) -> (TestNode, Indexes) {
        let (node, indexes) = self.start().await;
        create(&indexes).await.unwrap();
        (node, indexes)
    }

    fn engine(&self) -> MockScriptEngine {
        let (mut engine, rig) = (MockScriptEngine::new(), self.clone());
        engine.expect_runner().returning(move || {
            let (mut runner, rig) = (MockScriptRunner::new(), rig.clone());
            runner.expect_evaluate().returning(move |batch| {
                if !batch.events.is_empty() {
                    rig.world().call("evaluate").map_err(|error| ScriptError::Engine(error.to_string()))?;
                }
                Ok(batch.indexes.iter().map(|index| evaluate(batch, index)).collect())
            });
            Box::new(runner)
        });
        engine
    }

    fn index_store(&self) -> MockIndexStore {
        let mut store = MockIndexStore::new();
        macro_rules! answer {
            ($expect:ident, $name:literal, |$world:ident $(, $argument:pat_param)*| $body:expr) => {
                let rig = self.clone();
                store.$expect().returning(move |$($argument),*| {
                    let $world = &mut *rig.world();
                    $world.call($name)?;
                    Ok($body)
                });
            };
        }
        answer!(expect_indexes, "list", |world| {
            world.indexes.iter().filter(|index| index.state != IndexState::Deleted).cloned().collect()
        });
        answer!(expect_index, "get", |world, name| world
            .indexes
            .iter()
            .rfind(|index| index.name == *name)
            .cloned());
        answer!(expect_create_index, "create", |world, name, definition, state, target| {
            let (id, name) = (IndexId(world.indexes.len() as i64), name.clone());
            let (definition, progress) = (Arc::new(definition.clone()), Default::default());
            world.indexes.push(UserIndex { id, name, definition, state, target, progress });
            true
        });
        answer!(expect_change_index, "change", |world, id, from, to, _| {
            assert_eq!(std::mem::replace(&mut world.indexes[id.0 as usize].state, to), from);
            world.call("answer change").map(|()| true)?
        });
        answer!(expect_update_indexes, "add", |world, _, updates| {
            let mut updated = Vec::new();
            for IndexUpdate { id, after, progress, additions } in updates {
                let index = &mut world.indexes[id.0 as usize];
                if index.state == IndexState::Running && index.progress.watermark == *after {
                    index.progress = progress.clone();
                    world
                        .entries
                        .extend(additions.entries.iter().map(|entry| (entry.position, entry.keys.clone())));
                    updated.push(*id);
                }
            }
            world.call("answer add").map(|()| updated)?
        });
        answer!(expect_skip_event, "skip", |world, id, position| {
            let progress = &mut world.indexes[id.0 as usize].progress;
            let skipped = progress.halted_at.take_if(|halt| *halt == position);
            progress.watermark = skipped.unwrap_or(progress.watermark);
            world.call("answer skip").map(|()| skipped.is_some())?
        });
        answer!(expect_remove_entries, "remove", |world, _, _, positions| {
            world.entries.retain(|position, _| !positions.contains(position))
        });
        answer!(expect_scan_entries, "scan", |world, scan| {
            let has_key = |keys: &Vec<IndexKey>| scan.key.as_ref().is_none_or(|key| keys.contains(key));
            let found =
                world.entries.range(scan.range.clone()).filter(|(_, keys)| has_key(keys)).map(|(&at, _)| at);
            match scan.direction {
                Direction::Forwards => found.take(scan.limit as usize).collect(),
                Direction::Backwards => found.rev().take(scan.limit as usize).collect(),
            }
        });
        answer!(expect_probe_entries, "probe", |world, _, key, positions| {
            positions.iter().copied().filter(|position| world.entries[position].contains(key)).collect()
        });
        answer!(expect_indexed_rows, "rows", |world, positions, _| {
            positions.iter().filter_map(|position| world.row(position.0)).collect()
        });
        store
    }
}

fn evaluate(batch: &ScriptBatch, index: &Assignment) -> Evaluated {
    let key = |field: usize, value: &str| IndexKey::new(field, FieldValue::Text(value));
    let mut evaluated = Evaluated::default();
    for (place, event) in batch.events.iter().enumerate().take(700) {
        let event_type = if event.position > index.after { event.event_type.as_str() } else { "seen" };
        if let Some((a, b)) = event_type.split_once(',') {
            evaluated.results.push((place, Evaluation::included(vec![key(0, a), key(1, b)])));
        } else if event_type == "halt" {
            let halt = Evaluation::Halt(FailureCause::new(None, "limit"));
            evaluated.results.extend(batch.is_alone.then_some((place, halt)));
            return Evaluated { is_slow: true, ..evaluated };
        }
        evaluated.count += 1;
    }
    evaluated
}

fn foo() -> UserIndexName {
    UserIndexName::new("foo").unwrap()
}

fn source(constraints: &str) -> Source {
    Source::named(&format!("$idx-user-foo{constraints}")).unwrap()
}

async fn create(indexes: &Indexes) -> Result<(), Error> {
    let fields = ["a", "b"].map(|name| IndexField::new(name, "mocked", FieldType::String));
    indexes.create(ANYONE, &foo(), IndexDefinition::new("", fields.into()).unwrap(), true).await
}

async fn read(node: &TestNode, constraints: &str, direction: Direction) -> Result<Vec<u64>, Error> {
    let start = if direction == Direction::Forwards { Start::BEGINNING } else { Start::End };
    let read = Read { source: source(constraints), start, direction, count: u64::MAX, resolve_links: false };
    let (mut reading, mut offsets) = (node.read(ANYONE, read).await?, Vec::new());
    while let Some(entries) = reading.next().await? {
        offsets.extend(entries.iter().map(|entry| entry.offset.0));
    }
    Ok(offsets)
}

async fn subscribe(node: &TestNode, constraints: &str) -> Subscription {
    node.subscribe(ANYONE, source(constraints), Start::BEGINNING, false).await.unwrap()
}

/// All that a subscription delivers until it has been quiet for a while.
async fn delivered(subscription: &mut Subscription) -> Vec<u64> {
    let mut offsets = Vec::new();
    while let Ok(update) = timeout(Duration::from_secs(25), subscription.next()).await {
        if let Update::Page(page) = update.unwrap() {
            offsets.extend(page.entries.iter().map(|entry| entry.offset.0));
        }
    }
    offsets
}

fn is_unknown<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Source(SourceError::UnknownIndex(_))))
}

#[tokio::test(start_paused = true)]
async fn entries_whose_answer_was_lost_reach_a_live_reader_once() {
    let rig = Rig::default();
    let (node, _indexes) = rig.start_with_index().await;
    let mut subscription = subscribe(&node, ":a=x").await;
    assert_eq!(delivered(&mut subscription).await, [0; 0]);
    rig.fail(&["answer add"]);
    rig.append(&["x,1", "y,1", "x,2"]);
    assert_eq!(delivered(&mut subscription).await, [1, 3]);
    rig.fail(&[]);
    rig.append(&["x,3"]);
    assert_eq!(delivered(&mut subscription).await, [4]);
    assert_eq!(rig.world().indexes[0].progress.included, 4);
}

#[tokio::test(start_paused = true)]
async fn another_node_follows_the_indexer_without_a_query_and_then_succeeds_it() {
    let rig = Rig::default();
    let (owner, _its_indexes) = rig.start_with_index().await;
    sleep(Duration::from_secs(1)).await;
    let (node, _indexes) = rig.start().await;
    let mut subscription = subscribe(&node, "").await;
    assert_eq!(delivered(&mut subscription).await, [0; 0]);
    for position in 1..=6 {
        if position == 4 {
            assert_eq!((rig.calls("evaluate"), rig.calls("scan") + rig.calls("rows")), (3, 0));
            owner.stop_serving().await;
            rig.world().database.kill(&owner.cluster);
        }
        rig.append(&["x,1"]);
        assert_eq!(delivered(&mut subscription).await, [position]);
    }
    assert_eq!(rig.world().indexes[0].progress.included, 6);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_build_fails_reads_keeps_subscribers_and_loses_nothing() {
    for broken in ["add", "evaluate"] {
        let rig = Rig::default();
        rig.append(&["x,1"]);
        let (node, _indexes) = rig.start_with_index().await;
        let mut subscription = subscribe(&node, "").await;
        assert_eq!(delivered(&mut subscription).await, [1]);
        rig.fail(&[broken]);
        rig.append(&["x,2"]);
        let behind = IndexError::Behind { name: foo(), built: Position(1), needed: Position(2) };
        for direction in [Direction::Forwards, Direction::Backwards] {
            assert_eq!(read(&node, "", direction).await, Err(behind.clone().into()), "{broken}");
        }
        let mut newcomer = subscribe(&node, "").await;
        assert_eq!(delivered(&mut newcomer).await, [1]);
        assert!(rig.calls(broken) < 250, "{broken} was tried {} times", rig.calls(broken));
        rig.fail(&[]);
        assert_eq!((delivered(&mut subscription).await, delivered(&mut newcomer).await), (vec![2], vec![2]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_halt_ends_readers_on_every_node_after_all_that_precedes_it_and_costs_nothing_until_the_skip() {
    let rig = Rig::default();
    let (owner, _its_indexes) = rig.start_with_index().await;
    sleep(Duration::from_secs(1)).await;
    let (other, indexes) = rig.start().await;
    let mut live = [subscribe(&owner, "").await, subscribe(&other, ":a=x").await];
    for subscription in &mut live {
        assert_eq!(delivered(subscription).await, [0; 0]);
    }
    rig.fail(&["answer add"]);
    rig.append(&["x,1", "other", "halt", "x,2"]);
    let halted = Error::from(IndexError::Halted { name: foo(), position: Position(3) });
    for mut subscription in live.into_iter().chain([subscribe(&other, "").await]) {
        let mut offsets = Vec::new();
        let error = loop {
            match subscription.next().await {
                Ok(Update::Page(page)) => offsets.extend(page.entries.iter().map(|entry| entry.offset.0)),
                Ok(Update::CaughtUp) => {}
                Err(error) => break error,
            }
        };
        assert_eq!((offsets, error), (vec![1], halted.clone()));
    }
    for direction in [Direction::Forwards, Direction::Backwards] {
        assert_eq!(read(&other, "", direction).await, Err(halted.clone()));
    }
    let calls = || (rig.calls("evaluate"), rig.calls("add"));
    let when_halted = calls();
    sleep(Duration::from_secs(60)).await;
    assert_eq!(calls(), when_halted);

    rig.fail(&["answer skip"]);
    assert!(indexes.skip(ANYONE, &foo(), Position(3)).await.unwrap_err().is_transient());
    for node in [&other, &owner] {
        assert_eq!(read(node, "", Direction::Forwards).await, Ok(vec![1, 4]));
    }
}

#[tokio::test(start_paused = true)]
async fn live_readers_cost_no_query_and_a_slow_one_catches_up_from_storage() {
    let rig = Rig::default();
    let (node, _indexes) = rig.start_with_index().await;
    let (mut busy, mut idle) = (subscribe(&node, ":b=1;a=x").await, subscribe(&node, ":a=z").await);
    assert_eq!((delivered(&mut busy).await, delivered(&mut idle).await), (vec![], vec![]));
    rig.append(&["x,1", "x,2", "other", "y,1", "x,1"]);
    assert_eq!(delivered(&mut busy).await, [1, 5]);
    assert!(timeout(Duration::from_secs(5), idle.next()).await.is_err(), "it was woken");
    assert_eq!(rig.calls("scan") + rig.calls("rows"), 0);

    rig.append(&["x,1"; 4_000]);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(delivered(&mut busy).await, Vec::from_iter(6..4_006));
    assert!(rig.calls("rows") > 0);
}

#[tokio::test(start_paused = true)]
async fn progress_without_entries_is_readable_at_once_and_saved_seldom() {
    let rig = Rig::default();
    rig.append(&["other"]);
    rig.fail(&["evaluate"]);
    let (node, indexes) = rig.start_with_index().await;
    assert_eq!(indexes.get(ANYONE, &foo()).await.unwrap().phase(), index::IndexPhase::Building);
    rig.fail(&[]);
    for _ in 0..50 {
        rig.append(&["other"]);
        assert_eq!(read(&node, "", Direction::Backwards).await, Ok(vec![]));
    }
    sleep(Duration::from_secs(2)).await;
    let index = indexes.get(ANYONE, &foo()).await.unwrap();
    assert_eq!((index.phase(), index.progress.watermark), (index::IndexPhase::Live, Position(51)));
    assert_eq!(rig.calls("add"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_common_value_beside_a_rare_one_costs_one_page() {
    let rig = Rig::default();
    for rare in ["x,rare", "rare,x", "x,rare"] {
        rig.append(&["x,x"; 2_999]);
        rig.append(&[rare]);
    }
    let (node, _indexes) = rig.start_with_index().await;
    assert_eq!(read(&node, ":a=x;b=rare", Direction::Backwards).await, Ok(vec![9_000, 3_000]));
    assert_eq!(read(&node, ":a=rare;b=x", Direction::Forwards).await, Ok(vec![6_000]));
    assert_eq!((rig.calls("scan"), rig.calls("probe")), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn the_backlog_counts_matches_and_what_is_not_built_yet() {
    let rig = Rig::default();
    rig.append(&["x,1", "y,1"].repeat(15_000));
    rig.append(&["z,1", "other"]);
    let (node, _indexes) = rig.start_with_index().await;
    read(&node, ":a=z", Direction::Backwards).await.unwrap();
    let backlog = async |constraints: &str, from: u64| {
        node.feed.backlog(ANYONE, &source(constraints), Offset(from)).await.unwrap()
    };
    assert_eq!(backlog(":a=x", 29_996).await, Backlog { events: 2, oldest: Some(Timestamp(299_970)) });
    assert_eq!(backlog(":a=x", 30_000).await, Backlog::default());
    assert!((15_000..15_010).contains(&backlog(":a=x", 0).await.events));
    assert_eq!(node.feed.newest(ANYONE, &source(":a=y;b=1")).await, Ok(Some(Offset(30_000))));
    assert_eq!(node.feed.end(ANYONE, &source("")).await, Ok(Offset(30_003)));
    assert_eq!(node.feed.offset_at(ANYONE, &source(":a=x"), Timestamp(45)).await, Ok(Offset(5)));

    rig.fail(&["evaluate"]);
    rig.append(&["other"; 3]);
    assert_eq!(backlog(":a=x", 30_000).await, Backlog { events: 3, oldest: Some(Timestamp(300_030)) });
}

#[tokio::test(start_paused = true)]
async fn nobody_is_told_done_for_what_was_not_stored() {
    let rig = Rig::default();
    let (node, indexes) = rig.start().await;
    rig.fail(&["create"]);
    assert!(create(&indexes).await.unwrap_err().is_transient());
    assert!(is_unknown(read(&node, "", Direction::Forwards).await));
    rig.fail(&["change"]);
    create(&indexes).await.unwrap();
    assert!(indexes.stop(ANYONE, &foo()).await.unwrap_err().is_transient());
    assert!(indexes.delete(ANYONE, &foo()).await.unwrap_err().is_transient());
    assert_eq!((read(&node, "", Direction::Forwards).await, rig.calls("remove groups")), (Ok(vec![]), 0));

    node.stop_serving().await;
    assert_eq!(indexes.stop(ANYONE, &foo()).await, Err(Error::ShuttingDown));
    assert_eq!(indexes.list(ANYONE).await, Err(Error::ShuttingDown));
}

#[tokio::test(start_paused = true)]
async fn a_stop_whose_answer_was_lost_still_takes_effect() {
    let rig = Rig::default();
    let (node, indexes) = rig.start_with_index().await;
    let mut subscription = subscribe(&node, ":a=x").await;
    delivered(&mut subscription).await;
    rig.fail(&["answer change"]);
    indexes.stop(ANYONE, &foo()).await.unwrap_err();
    let stopped = Error::IndexStopped("$idx-user-foo:a=x".into());
    assert_eq!(subscription.next().await, Err(stopped.clone()));
    assert_eq!(read(&node, ":a=x", Direction::Forwards).await, Err(stopped));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_holds_the_name_until_its_groups_are_gone_and_ends_after_a_restart() {
    let rig = Rig::default();
    rig.append(&["x,1"; 2_500]);
    let (node, indexes) = rig.start_with_index().await;
    read(&node, "", Direction::Backwards).await.unwrap();
    let (start, direction) = (Start::BEGINNING, Direction::Forwards);
    let halfway = Read { source: source(""), start, direction, count: u64::MAX, resolve_links: false };
    let mut halfway = node.read(ANYONE, halfway).await.unwrap();
    halfway.next().await.unwrap();

    rig.fail(&["remove groups"]);
    indexes.delete(ANYONE, &foo()).await.unwrap_err();
    assert!(is_unknown(halfway.next().await) && is_unknown(read(&node, "", direction).await));
    create(&indexes).await.unwrap_err();
    node.stop_serving().await;
    assert_eq!(
        rig.world().indexes.iter().map(|index| index.state).collect::<Vec<_>>(),
        [IndexState::Deleting]
    );

    rig.fail(&[]);
    let _restarted = rig.start().await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!((rig.calls("remove"), rig.world().entries.len()), (3, 0));
    assert_eq!(rig.world().indexes[0].state, IndexState::Deleted);
}

#[tokio::test(start_paused = true)]
async fn live_indexes_share_each_evaluation_and_each_write() {
    let rig = Rig::default();
    let (_node, indexes) = rig.start().await;
    for number in 0..200 {
        let name = UserIndexName::new(&format!("index-{number}")).unwrap();
        indexes.create(ANYONE, &name, IndexDefinition::new("mocked", vec![]).unwrap(), true).await.unwrap();
    }
    for _ in 0..5 {
        sleep(Duration::from_secs(3)).await;
        rig.append(&["x,1"]);
    }
    sleep(Duration::from_secs(3)).await;
    assert_eq!((rig.calls("evaluate"), rig.calls("add")), (5, 5));
    assert!(rig.world().indexes.iter().all(|index| index.progress.included == 5));
}

#[tokio::test(start_paused = true)]
async fn an_index_that_another_node_creates_is_built_at_once() {
    let rig = Rig::default();
    rig.append(&["x,1"]);
    let (_owner, its_indexes) = rig.start().await;
    let (first, definition) = (UserIndexName::new("first").unwrap(), IndexDefinition::new("mocked", vec![]));
    its_indexes.create(ANYONE, &first, definition.unwrap(), true).await.unwrap();
    sleep(Duration::from_millis(50)).await;
    let (other, indexes) = rig.start().await;
    let began = Instant::now();
    create(&indexes).await.unwrap();
    assert_eq!(read(&other, "", Direction::Backwards).await, Ok(vec![1]));
    assert!(began.elapsed() < REVIEW_INTERVAL / 2, "the owner waited for its next review");
}
