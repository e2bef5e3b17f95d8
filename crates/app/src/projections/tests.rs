//! Projections on a mock store and a mock script, either of which can fail.

use std::sync::atomic::{AtomicUsize, Ordering};

use leat_domain::projection::{Declaration, Outcome, Output, Partitioning, Task};

use super::*;
use crate::ports::{MockScriptEngine, MockScriptRunner, ScriptError};
use crate::testing::{ANYONE, Database, Fault, TestNode, fill, stream};

const STREAMS: [&str; 7] = ["a-1", "a-2", "a-1", "a-1", "a-2", "a-3", "a-1"];
const TALLY: [&str; 7] = ["1", "1", "2", "3", "2", "1", "4"];
const FAULTS: [Fault; 3] = [Fault::Unavailable, Fault::LosesAnswer, Fault::Refused];

/// Counts each stream's events and emits the count, for two events in a job. Its query is the padding of its states.
fn tally(job: &Job) -> Outcome {
    let sources = vec!["$ce-a".to_owned()];
    let declaration = Declaration { sources, partitioning: Partitioning::ByStream, ..Declaration::default() };
    let mut outcome = Outcome { declaration: Some(declaration), ..Outcome::default() };
    for (index, input) in job.inputs.iter().take(2).enumerate() {
        let name = input.partition.clone().unwrap();
        let old = outcome.partitions.get(&name).or(job.partitions.get(&name));
        let data = (old.map_or(0, |old| old.state.trim().parse::<u64>().unwrap()) + 1).to_string();
        outcome.partitions.insert(name, Partition { state: format!("{data}{}", job.query), result: None });
        let output =
            Output::Event { stream: "tally".into(), event_type: "Counted".into(), data, metadata: None };
        outcome.outputs.push((index, output));
        outcome.count += 1;
    }
    outcome
}

/// `before` is called with the number of each job that has events. The engine fails if it returns false.
fn start(node: &TestNode, before: impl Fn(usize) -> bool + Send + Sync + 'static) -> Projections {
    let (before, jobs) = (Arc::new(before), Arc::new(AtomicUsize::new(0)));
    let mut engine = MockScriptEngine::new();
    engine.expect_runner().returning(move || {
        let (before, jobs, mut runner) = (before.clone(), jobs.clone(), MockScriptRunner::new());
        runner.expect_project().returning(move |job| {
            if job.task == Task::Handle && !(*before)(jobs.fetch_add(1, Ordering::Relaxed)) {
                return Err(ScriptError::Engine("injected".into()));
            }
            Ok(tally(job))
        });
        Box::new(runner)
    });
    let (feed, gate, appender) = (node.feed.clone(), node.gate.clone(), node.appender.clone());
    Projections::start(Arc::new(engine), &node.cluster, feed, gate, appender)
}

async fn node_with_events(database: &Database) -> TestNode {
    let node = database.node().await;
    for name in STREAMS {
        fill(&node, name, 1).await;
    }
    node
}

/// Returns once it has had time to do all that it will.
async fn create(projections: &Projections, padding: usize) {
    let new = NewProjection {
        name: "p".into(),
        query: " ".repeat(padding),
        mode: Mode::Continuous,
        may_emit: true,
        tracks_streams: false,
        is_enabled: true,
    };
    projections.create(ANYONE, new).await.unwrap();
    settle().await;
}

async fn settle() {
    sleep(Duration::from_secs(60)).await;
}

/// Hidden events too.
fn emitted(database: &Database) -> Vec<String> {
    let disk = database.disk();
    let events = disk.events().filter(|event| event.stream.as_str() == "tally");
    events.map(|event| String::from_utf8_lossy(&event.data).into_owned()).collect()
}

/// Of a projection that must be running, and have counted its partitions right.
async fn states(projections: &Projections) -> Vec<String> {
    let projection = projections.open(ANYONE, "p").await.unwrap();
    let all = projections.partitions(ANYONE, "p", None, 100).await.unwrap();
    assert_eq!((projection.status(), projection.progress.partitions), (Status::Running, all.len() as u64));
    all.iter().map(|(name, partition)| format!("{name}={}", partition.state)).collect()
}

#[tokio::test(start_paused = true)]
async fn output_is_stored_once_whichever_call_to_the_store_fails() {
    for method in ["swap", "role_state", "save_role_state"] {
        for (fault, times) in FAULTS.into_iter().flat_map(|fault| [(fault, 1), (fault, 12)]) {
            let database = Database::default();
            let (node, failing) = (node_with_events(&database).await, database.clone());
            let projections = start(&node, move |job| {
                if job == 1 {
                    failing.inject(method, vec![fault; times]);
                }
                true
            });
            create(&projections, 0).await;
            let case = format!("{method}: {fault:?} {times} times");
            let left = database.disk().faults.due.remove(method).unwrap().len();
            assert!(left < times, "{case}");
            settle().await;
            assert_eq!(emitted(&database), TALLY, "{case}");
            assert_eq!(states(&projections).await, ["a-1=4", "a-2=2", "a-3=1"], "{case}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_engine_is_no_fault_of_the_script() {
    let database = Database::default();
    let projections = start(&node_with_events(&database).await, |job| job == 1 || job > 5);
    create(&projections, 0).await;
    assert_eq!(emitted(&database), TALLY);
    assert_eq!(states(&projections).await, ["a-1=4", "a-2=2", "a-3=1"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_loses_the_role_in_a_job_stores_nothing_of_it() {
    let database = Database::default();
    let first = node_with_events(&database).await;
    let (killing, cluster) = (database.clone(), first.cluster.clone());
    let projections = start(&first, move |job| {
        if job == 1 {
            killing.kill(&cluster);
        }
        true
    });
    create(&projections, 0).await;
    assert_eq!(emitted(&database), TALLY[..2]);

    let projections = start(&database.node().await, |_| true);
    settle().await;
    assert_eq!(emitted(&database), TALLY);
    assert_eq!(states(&projections).await, ["a-1=4", "a-2=2", "a-3=1"]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_rebuilds_once_whichever_call_to_the_store_fails() {
    for method in ["swap", "remove_role_state", "scan_role_state", "scan"] {
        for fault in FAULTS {
            let database = Database::default();
            let projections = start(&node_with_events(&database).await, |_| true);
            create(&projections, 0).await;
            database.inject(method, [fault; 2]);
            projections.reset(ANYONE, "p").await.unwrap();
            settle().await;
            assert_eq!(emitted(&database), [TALLY, TALLY].concat(), "{method}: {fault:?}");
            assert_eq!(states(&projections).await, ["a-1=4", "a-2=2", "a-3=1"], "{method}: {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_erasure_that_failed_can_be_repeated() {
    for fault in FAULTS {
        let database = Database::default();
        let node = node_with_events(&database).await;
        let projections = start(&node, |_| true);
        create(&projections, 0).await;
        database.inject("save_role_state", [fault]);
        assert!(projections.forget(&stream("a-2")).await.is_err());
        settle().await;
        projections.forget(&stream("a-2")).await.unwrap();
        fill(&node, "a-3", 1).await;
        settle().await;
        assert_eq!(states(&projections).await, ["a-1=4", "a-3=2"], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_large_states_of_one_page_stay_within_the_budget() {
    let database = Database::default();
    let node = database.node().await;
    for number in 0..40 {
        fill(&node, &format!("a-{number}"), 1).await;
    }
    let (memory, most) = (node.cluster.memory().clone(), Arc::new(AtomicUsize::new(0)));
    memory.set_budget(32 << 20);
    let noted = most.clone();
    let projections = start(&node, move |_| {
        noted.fetch_max(memory.used(Holder::Projections), Ordering::Relaxed);
        true
    });
    create(&projections, 200 << 10).await;
    assert_eq!(emitted(&database).len(), 40);
    let most = most.load(Ordering::Relaxed);
    assert!((1 << 20..3 << 20).contains(&most), "{most}");
}
