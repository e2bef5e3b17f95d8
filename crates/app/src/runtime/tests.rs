//! Several nodes on the mock database, with a paused clock.

use std::time::Duration;

use leat_domain::cluster::{HEARTBEAT_INTERVAL, LEASE, NodeId, Role};
use leat_domain::{Expected, Position, Source, Start, Write};
use tokio::time::{Instant, sleep};

use super::*;
use crate::ports::StoreError;
use crate::testing::*;
use crate::{Error, Subscription, Update};

/// The first is the writer.
async fn nodes() -> (Database, TestNode, TestNode) {
    let database = Database::default();
    let (first, second) = (database.node().await, database.node().await);
    assert_eq!(writer(&database), Some(first.cluster.id()));
    (database, first, second)
}

fn writer(database: &Database) -> Option<NodeId> {
    database.disk().nodes.owner(&Role::Writer)
}

fn stored(database: &Database) -> usize {
    database.disk().events().count()
}

async fn live(node: &TestNode) -> Subscription {
    let mut subscription = node.subscribe(ANYONE, Source::Log(None), Start::End, false).await.unwrap();
    while subscription.next().await != Ok(Update::CaughtUp) {}
    subscription
}

#[tokio::test(start_paused = true)]
async fn a_commit_reaches_another_nodes_reader_without_waiting_for_the_poll() {
    let (_database, first, second) = nodes().await;
    let mut subscription = live(&second).await;
    for writing in [&first, &second, &first] {
        sleep(Duration::from_millis(1_234)).await;
        let sent = Instant::now();
        fill(writing, "s", 1).await;
        assert!(matches!(subscription.next().await, Ok(Update::Page(page)) if page.entries.len() == 1));
        assert_eq!(sent.elapsed(), Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_without_live_readers_reads_no_events() {
    let (database, first, _second) = nodes().await;
    fill(&first, "s", 5).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(database.calls("scan"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_append_is_withdrawn_when_its_deadline_passes() {
    let (database, _first, second) = nodes().await;
    let deadline = std::time::Duration::from_millis(100);
    database.disk().nodes.delay = 2 * deadline;
    let hasty = tokio::time::timeout(deadline, second.write(ANYONE, appending("s", Expected::Any, 2)));
    assert!(hasty.await.is_err());
    let written = second.write(ANYONE, appending("s", Expected::Any, 1)).await.unwrap();
    assert_eq!((written.position, stored(&database)), (Position(1), 1));
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_append_whose_answer_is_lost_is_stored_once() {
    for expected in [Expected::Any, Expected::NoStream] {
        let (database, _first, second) = nodes().await;
        database.disk().nodes.answers_to_lose = 2;
        let written = second.write(ANYONE, appending("s", expected, 2)).await.unwrap();
        assert_eq!((written.position, stored(&database)), (Position(2), 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_could_not_be_told_from_its_first_try_is_not_repeated() {
    let (database, first, second) = nodes().await;
    fill(&first, "s", 1).await;
    let delete = Write::Delete { stream: stream("s"), expected: Expected::Any };
    database.disk().nodes.answers_to_lose = 1;
    assert!(matches!(second.write(ANYONE, delete).await, Err(Error::OutcomeUnknown(_))));
    assert_eq!(stored(&database), 2);
}

#[tokio::test(start_paused = true)]
async fn a_forwarded_append_whose_answer_is_lost_is_stored_once_though_its_batch_hid_it() {
    let (database, first, second) = nodes().await;
    set_metadata(&first, "s", r#"{"$maxCount":1}"#).await;
    database.disk().nodes.answers_to_lose = 1;
    tokio::join!(fill(&second, "s", 1), fill(&second, "s", 1));
    assert_eq!(stored(&database), 3);
}

#[tokio::test(start_paused = true)]
async fn a_silent_writer_is_replaced_within_its_lease_and_can_then_damage_nothing() {
    let (database, first, second) = nodes().await;
    fill(&first, "s", 1).await;
    let silent_since = Instant::now();
    database.disk().nodes.cut_off.insert(first.cluster.id());
    fill(&second, "s", 1).await;
    assert!((LEASE..=LEASE + 2 * HEARTBEAT_INTERVAL).contains(&silent_since.elapsed()));

    // It still takes itself for the writer.
    assert!(first.cluster.holds(&Role::Writer) && first.cluster.roles().is_empty());
    assert!(first.write(ANYONE, appending("s", Expected::Any, 1)).await.unwrap_err().is_transient());
    assert_eq!(stored(&database), 2);

    database.disk().nodes.cut_off.clear();
    fill(&first, "s", 1).await;
    sleep(LEASE).await;
    assert_eq!((stored(&database), writer(&database)), (3, Some(second.cluster.id())));
    assert_eq!(second.cluster.others().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leaves_is_replaced_at_once() {
    let (_database, first, second) = nodes().await;
    fill(&second, "s", 1).await;
    let left = Instant::now();
    first.cluster.leave().await;
    fill(&second, "s", 1).await;
    assert!(left.elapsed() < HEARTBEAT_INTERVAL / 5, "{:?}", left.elapsed());
    assert_eq!(first.write(ANYONE, appending("s", Expected::Any, 1)).await, Err(Error::ShuttingDown));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_database_moves_no_role() {
    let (database, first, second) = nodes().await;
    database.disk().faults.is_down = true;
    sleep(10 * LEASE).await;
    // One comes back well before the other.
    database.disk().nodes.cut_off.insert(first.cluster.id());
    database.disk().faults.is_down = false;
    sleep(LEASE / 2).await;
    database.disk().nodes.cut_off.clear();
    sleep(10 * LEASE).await;
    fill(&second, "s", 1).await;
    assert_eq!(writer(&database), Some(first.cluster.id()));
}

#[tokio::test(start_paused = true)]
async fn a_write_under_a_lost_role_fails_alone() {
    let (database, first, second) = nodes().await;
    let guard = second.cluster.try_claim(Stage::Serving, &Role::Follower(7)).await.unwrap();
    second.appender.write_under(&guard, appending("s", Expected::Any, 1)).await.unwrap();
    guard.release().await.unwrap();
    let (fenced, plain) = tokio::join!(
        first.appender.write_under(&guard, appending("s", Expected::Any, 1)),
        first.write(ANYONE, appending("s", Expected::Any, 2)),
    );
    assert_eq!((fenced, plain.unwrap().position), (Err(StoreError::Fenced.into()), Position(3)));
    assert_eq!(stored(&database), 3);
}

#[tokio::test(start_paused = true)]
async fn after_a_rewind_every_nodes_readers_are_told_before_a_position_is_used_again() {
    let (database, first, second) = nodes().await;
    fill(&first, "s", 1).await;
    fill(&first, "s", 1).await;
    let subscriptions = [live(&first).await, live(&second).await];
    database.disk().commits.pop();
    fill(&second, "t", 3).await;
    for mut subscription in subscriptions {
        assert_eq!(subscription.next().await, Err(Error::Rewound));
    }
}

/// A role that reports each time that it is run, and then ends as told.
struct Scripted {
    runs: tokio::sync::mpsc::UnboundedSender<Instant>,
    endings: std::vec::IntoIter<RoleError>,
}

impl RoleTask for Scripted {
    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        self.runs.send(Instant::now()).unwrap();
        match self.endings.next() {
            Some(error) => Err(error),
            None => {
                guard.ended().await;
                Ok(())
            }
        }
    }
}

fn spawn_scripted(node: &TestNode, endings: Vec<RoleError>) -> tokio::sync::mpsc::UnboundedReceiver<Instant> {
    let (runs, started) = tokio::sync::mpsc::unbounded_channel();
    node.cluster.spawn_role(
        Stage::Serving,
        Role::Follower(7),
        Scripted { runs, endings: endings.into_iter() },
    );
    started
}

#[tokio::test(start_paused = true)]
async fn a_role_that_fails_is_run_again_after_a_pause_that_fits_the_failure() {
    let (_database, first, _second) = nodes().await;
    let mut runs = spawn_scripted(&first, vec![Error::moved().into(), RoleError::Fault("broken".into())]);
    let began = runs.recv().await.unwrap();
    let after_a_passing_failure = runs.recv().await.unwrap();
    let after_a_fault = runs.recv().await.unwrap();
    assert!((50..=100).contains(&(after_a_passing_failure - began).as_millis()));
    assert_eq!(after_a_fault - after_a_passing_failure, Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_role_runs_on_one_node_and_moves_when_that_stops_serving() {
    let (_database, first, second) = nodes().await;
    let mut on_first = spawn_scripted(&first, Vec::new());
    on_first.recv().await.unwrap();
    let mut on_second = spawn_scripted(&second, Vec::new());
    sleep(10 * LEASE).await;
    assert!(on_second.is_empty());
    assert!(first.stop_serving().await);
    assert!(on_second.recv().await.is_some());
    assert_eq!(on_first.recv().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_reached_gives_up_its_roles_until_it_can() {
    let (database, first, second) = nodes().await;
    database.disk().nodes.unreachable.insert(first.cluster.id());
    fill(&second, "s", 1).await;
    assert_eq!(writer(&database), Some(second.cluster.id()));
    let cause = first.cluster.withdrawal().borrow().clone().unwrap();
    assert!(cause.contains("cannot reach this node"), "{cause}");
    assert!(second.cluster.others().is_empty() && second.cluster.check_not_withdrawn().is_ok());
    fill(&first, "s", 1).await;

    database.disk().nodes.unreachable.clear();
    first.cluster.withdrawal().wait_for(Option::is_none).await.unwrap();
    second.cluster.leave().await;
    fill(&first, "s", 1).await;
    assert_eq!((writer(&database), stored(&database)), (Some(first.cluster.id()), 3));
}
