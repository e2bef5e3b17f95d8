//! Readers and writers of a log that is restored, promoted or has gaps, on a paused clock.

use std::time::Duration;

use leat_domain::cluster::Role;
use leat_domain::*;
use tokio::time::{sleep, timeout};

use super::*;
use crate::ports::StoreError;
use crate::testing::*;
use crate::{Error, Stage};

const NOW: u64 = 1_000_000;

/// A node, and a log of three commits of one event each.
async fn start() -> (Database, TestNode) {
    let database = Database::default();
    database.disk().now = Timestamp(NOW as i64);
    let node = database.node().await;
    for _ in 0..3 {
        fill(&node, "s", 1).await;
    }
    (database, node)
}

async fn subscribe(node: &TestNode, source: &str, from: u64) -> Result<Subscription, Error> {
    node.subscribe(ANYONE, Source::named(source).unwrap(), Start::At(Offset(from)), false).await
}

/// The offsets of all that arrives before a long silence.
async fn arrivals(subscription: &mut Subscription) -> Result<Vec<u64>, Error> {
    let mut offsets = Vec::new();
    while let Ok(update) = timeout(Duration::from_secs(5), subscription.next()).await {
        if let Update::Page(page) = update? {
            offsets.extend(page.entries.iter().map(|entry| entry.offset.0));
        }
    }
    Ok(offsets)
}

async fn next_position(node: &TestNode) -> Result<u64, Error> {
    Ok(node.write(ANYONE, appending("s", Expected::Any, 1)).await?.position.0)
}

#[tokio::test(start_paused = true)]
async fn nodes_that_see_one_rewind_jump_once() {
    let (database, first) = start().await;
    let second = database.node().await;
    database.disk().commits.pop();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(database.disk().jumps().0, [Jump { from: Position(2), to: Position(NOW) }]);
    assert_eq!((next_position(&first).await, next_position(&second).await), (Ok(NOW + 1), Ok(NOW + 2)));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_to_a_rewound_log_until_it_has_jumped() {
    let (database, node) = start().await;
    database.disk().commits.pop();
    database.inject("jump", [Fault::Unavailable, Fault::Refused, Fault::LosesAnswer]);
    assert!(next_position(&node).await.is_err());
    assert_eq!(database.disk().events().count(), 2);
    sleep(Duration::from_secs(5)).await;
    assert_eq!((next_position(&node).await, database.disk().jumps().0.len()), (Ok(NOW + 1), 1));
}

#[tokio::test(start_paused = true)]
async fn a_promotion_that_loses_nothing_ends_no_subscription_and_takes_readers_to_the_head() {
    let (database, node) = start().await;
    let mut all = subscribe(&node, "$all", 4).await.unwrap();
    assert_eq!(arrivals(&mut all).await, Ok(vec![]));
    database.disk().is_relocated = true;
    assert_eq!((arrivals(&mut all).await, all.offset()), (Ok(vec![]), Offset(NOW + 1)));
    fill(&node, "s", 1).await;
    assert_eq!(arrivals(&mut all).await, Ok(vec![NOW + 1]));
}

#[tokio::test(start_paused = true)]
async fn a_stream_subscription_ends_if_it_read_a_lost_event_before_its_nodes_next_poll() {
    let (database, writer) = start().await;
    let other = database.node().await;
    fill(&writer, "s", 1).await;
    let mut subscription = subscribe(&other, "s", 4).await.unwrap();
    database.disk().commits.pop();
    assert_eq!(arrivals(&mut subscription).await, Err(Error::Rewound));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_just_started_refuses_a_lost_revision() {
    let (database, old) = start().await;
    database.kill(&old.cluster);
    database.disk().is_relocated = true;
    let node = database.node().await;
    assert!(matches!(subscribe(&node, "s", 4).await, Err(Error::LostCheckpoint(_))));
    assert!(subscribe(&node, "s", 3).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn only_a_role_that_stands_gives_numbers_and_its_state_is_in_the_same_commit() {
    let (database, writer) = start().await;
    let other = database.node().await;
    let guard = other.cluster.try_claim(Stage::Serving, &Role::Follower(7)).await.unwrap();
    let state = vec![StateChange { role: Role::Follower(7), key: "at".into(), value: Some("here".into()) }];
    let given = |position: u64| {
        let model = Event::clone(database.disk().events().next().unwrap());
        let event =
            Event { position: Position(position), revision: Revision(position), ordinals: None, ..model };
        Write::append_given(vec![event], Position(position + 5)).unwrap()
    };
    assert_eq!(writer.write(ANYONE, given(100)).await, Err(InvalidWrite::NeedsRole.into()));

    let written = other.appender.write_under(&guard, given(100).with_state(state.clone()).unwrap()).await;
    assert_eq!(written.unwrap().position, Position(105));
    assert_eq!(database.disk().commits.last().unwrap().state, state);
    assert_eq!(next_position(&writer).await, Ok(106));
    assert_eq!(writer.feed.backlog(ANYONE, &Source::Log(None), Offset(3)).await.unwrap().events, 3);

    guard.release().await.unwrap();
    let fenced = other.appender.write_under(&guard, given(200).with_state(state).unwrap()).await;
    assert_eq!((fenced, database.disk().head().position), (Err(StoreError::Fenced.into()), Position(106)));
}
