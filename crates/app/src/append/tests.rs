//! Appending, on a store that fails and a paused clock.

use std::iter::repeat_n;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{Stream, StreamExt, TryStreamExt};
use leat_domain::{
    Actual, Expected, InvalidWrite, RECENT_IDS_MAX, RETRY_WINDOW, Refusal, Revision, Timestamp,
};

use super::*;
use crate::ports::StoreError;
use crate::testing::*;

async fn start() -> (Database, TestNode) {
    let database = Database::default();
    let node = database.node().await;
    (database, node)
}

async fn position(node: &TestNode, write: &Write) -> Result<u64, Error> {
    node.write(ANYONE, write.clone()).await.map(|written| written.position.0)
}

fn stored(database: &Database) -> usize {
    database.disk().events().count()
}

#[tokio::test(start_paused = true)]
async fn waiting_appends_share_a_commit_and_a_bad_one_fails_alone() {
    let (database, node) = start().await;
    let writes = [
        appending("a", Expected::NoStream, 1),
        appending("a", Expected::NoStream, 1),
        appending("$idx-all", Expected::Any, 1),
        appending("b", Expected::Any, 2),
    ];
    let outcomes = join_all(writes.iter().map(|write| position(&node, write))).await;
    assert!(matches!(
        outcomes[..],
        [Ok(1), Err(Error::Refused(_)), Err(Error::InvalidWrite(InvalidWrite::Reserved { .. })), Ok(3)]
    ));
    assert_eq!(database.calls("swap"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_append_takes_one_call_whether_its_stream_is_new_uncached_or_cached() {
    let (database, node) = start().await;
    for name in ["a-1", "b-1", "c-1"] {
        fill(&node, name, 2).await;
    }
    set_metadata(&node, "c-1", r#"{"$maxCount": 1}"#).await;
    database.kill(&node.cluster);
    let node = database.node().await;
    fill(&node, "first", 1).await;
    database.disk().faults.calls.clear();
    let at = |revision| Expected::Revision(Revision(revision));
    for (name, expected, revision) in [
        ("a-2", Expected::NoStream, 0),
        ("d-1", Expected::Any, 0),
        ("a-1", at(1), 2),
        ("b-1", Expected::Any, 2),
        ("c-1", Expected::Exists, 2),
        ("c-1", at(2), 3),
    ] {
        let written = node.write(ANYONE, appending(name, expected, 1)).await.unwrap();
        assert_eq!(written.revisions, [(stream(name), Some(Revision(revision)))]);
    }
    assert_eq!(database.disk().faults.calls, [("swap", 6)].into());
}

#[tokio::test(start_paused = true)]
async fn a_wrong_assumption_fails_alone_and_keeps_the_cache() {
    let (database, node) = start().await;
    fill(&node, "cached", 1).await;
    let writes = [appending("a", Expected::Revision(Revision(4)), 1), appending("b", Expected::NoStream, 1)];
    database.disk().faults.calls.clear();
    let outcomes = join_all(writes.iter().map(|write| position(&node, write))).await;
    assert!(matches!(outcomes[..], [Err(Error::Refused(Refusal::Conflict(_))), Ok(2)]), "{outcomes:?}");
    assert_eq!(database.disk().faults.calls, [("swap", 2), ("counters", 1)].into());
    position(&node, &appending("cached", Expected::Revision(Revision(7)), 1)).await.unwrap_err();
    assert_eq!((database.calls("swap"), database.calls("counters")), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn an_append_gets_its_true_revision_though_the_answer_with_the_counters_is_lost() {
    let (database, node) = start().await;
    fill(&node, "s", 3).await;
    database.kill(&node.cluster);
    let node = database.node().await;
    database.inject("swap", [Fault::LosesAnswer]);
    let written = node.write(ANYONE, appending("s", Expected::Any, 1)).await.unwrap();
    assert_eq!((written.revisions, stored(&database)), (vec![(stream("s"), Some(Revision(3)))], 4));
}

#[tokio::test(start_paused = true)]
async fn a_swap_without_an_answer_is_repeated_and_stored_once() {
    for fault in [Fault::LosesAnswer, Fault::Unavailable] {
        let (database, node) = start().await;
        database.inject("swap", [fault, Fault::Unavailable, Fault::Refused]);
        assert_eq!(position(&node, &appending("s", Expected::NoStream, 2)).await, Ok(2));
        assert_eq!(stored(&database), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsettled_append_is_called_unknown_and_its_retry_is_stored_once() {
    for fault in [Fault::LosesAnswer, Fault::Unavailable] {
        let (database, node) = start().await;
        let write = appending("s", Expected::Any, 2);
        database.inject("swap", [fault].into_iter().chain(repeat_n(Fault::Unavailable, 100)));
        assert!(matches!(position(&node, &write).await, Err(Error::OutcomeUnknown(_))));
        database.disk().faults.due.clear();
        assert_eq!(position(&node, &write).await, Ok(2));
        assert_eq!(stored(&database), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_is_reported_and_leaves_nothing_behind() {
    for method in ["counters", "swap"] {
        let (database, node) = start().await;
        // Metadata is never planned on an assumption, so it needs both calls.
        let write = appending("$$s", Expected::Any, 1);
        database.inject(method, [Fault::Refused]);
        assert!(matches!(position(&node, &write).await, Err(Error::Store(StoreError::Failed(_)))));
        assert_eq!((position(&node, &write).await, stored(&database)), (Ok(1), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_cache_gives_no_answer() {
    let (database, node) = start().await;
    fill(&node, "s", 1).await;
    // Stands for a swap that was given up on, and lands behind the writer's back.
    let land_late = async |write: &Write| {
        let copy = Database::default();
        copy.disk().commits = database.disk().commits.clone();
        position(&copy.node().await, write).await.unwrap();
        let commits = copy.disk().commits.clone();
        database.disk().commits = commits;
    };

    // By its cache, the writer would refuse this.
    land_late(&appending("s", Expected::Any, 1)).await;
    assert_eq!(position(&node, &appending("s", Expected::Revision(Revision(1)), 1)).await, Ok(3));

    // It would accept this.
    land_late(&appending("s", Expected::Any, 1)).await;
    let Err(Error::Refused(Refusal::Conflict(conflicts))) =
        position(&node, &appending("s", Expected::Revision(Revision(2)), 1)).await
    else {
        panic!("two appends won one revision");
    };
    assert_eq!(conflicts[0].actual, Actual::Revision(Revision(3)));

    // And it would store this again.
    let write = appending("s", Expected::Any, 1);
    land_late(&write).await;
    assert_eq!((position(&node, &write).await, stored(&database)), (Ok(5), 5));
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_recognised_after_a_restart_but_not_after_a_rewind() {
    let (database, node) = start().await;
    let write = appending("s", Expected::Any, 1);
    position(&node, &write).await.unwrap();
    database.kill(&node.cluster);
    let restarted = database.node().await;
    assert_eq!((position(&restarted, &write).await, stored(&database)), (Ok(1), 1));
    database.disk().commits.clear();
    database.disk().now = leat_domain::Timestamp(1_000);
    assert_eq!((position(&restarted, &write).await, stored(&database)), (Ok(1_001), 1));
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_recognised_for_five_minutes_whatever_is_written_and_whatever_the_clock_says() {
    let (database, node) = start().await;
    let write = appending("s", Expected::Any, 2);
    position(&node, &write).await.unwrap();
    database.disk().now = Timestamp(1 << 50);
    fill(&node, "other", RECENT_IDS_MAX).await;
    tokio::time::sleep(RETRY_WINDOW).await;
    assert_eq!(position(&node, &write).await, Ok(2));

    tokio::time::sleep(RETRY_WINDOW).await;
    assert_eq!(database.calls("prune_receipts"), 1);
    assert_eq!(position(&node, &write).await, Ok(RECENT_IDS_MAX as u64 + 4));
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_acknowledged_only_once_its_original_is_known_to_be_durable() {
    let (database, node) = start().await;
    let write = appending("s", Expected::NoStream, 1);
    position(&node, &write).await.unwrap();
    assert_eq!((position(&node, &write).await, database.calls("await_durable")), (Ok(1), 0));

    database.kill(&node.cluster);
    let restarted = database.node().await;
    database.inject("await_durable", [Fault::Unavailable; 2]);
    for _ in 0..2 {
        assert_eq!(position(&restarted, &write).await, Err(outage().into()));
    }
    assert_eq!(position(&restarted, &write).await, Ok(1));
}

fn series(node: &TestNode, writes: [Write; 2]) -> impl Stream<Item = Result<u64, Error>> + Unpin + use<> {
    let written =
        node.appender.clone().write_series(Caller::Anonymous, futures_util::stream::iter(writes).map(Ok));
    Box::pin(written.map_ok(|written| written.position.0))
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_ends_its_series_and_the_next_is_not_stored() {
    let (database, node) = start().await;
    let second = appending("b", Expected::Any, 2);
    database.inject("swap", repeat_n(Fault::Unavailable, 100));
    let outcomes: Vec<_> = series(&node, [appending("a", Expected::Any, 1), second.clone()]).collect().await;
    assert!(matches!(outcomes[..], [Err(Error::OutcomeUnknown(_))]));
    assert_eq!(stored(&database), 0);
    database.disk().faults.due.clear();
    assert_eq!((position(&node, &second).await, stored(&database)), (Ok(2), 2));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_write_of_a_series_is_refused_in_its_turn() {
    let (database, node) = start().await;
    let writes = [appending("a", Expected::Any, 1), appending("$idx-all", Expected::Any, 1)];
    database.inject("swap", [Fault::Unavailable]);
    let outcomes: Vec<_> = series(&node, writes).collect().await;
    assert!(matches!(outcomes[..], [Ok(1), Err(Error::InvalidWrite(_))]));
    assert_eq!(stored(&database), 1);
}

#[tokio::test(start_paused = true)]
async fn while_the_database_is_down_calls_fail_without_trying_it() {
    let (database, node) = start().await;
    let (mut health, write) = (node.log.health(), appending("s", Expected::Any, 1));
    database.disk().faults.is_down = true;
    health.wait_for(Result::is_err).await.unwrap();
    assert_eq!(position(&node, &write).await, Err(outage().into()));
    assert_eq!(node.log.check_ready(), Err(outage().into()));
    assert_eq!(database.calls("counters") + database.calls("swap"), 0);
    database.disk().faults.is_down = false;
    health.wait_for(Result::is_ok).await.unwrap();
    assert_eq!(position(&node, &write).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn old_commits_are_pruned_only_while_the_log_grows() {
    let (database, node) = start().await;
    fill(&node, "s", 1).await;
    tokio::time::sleep(Duration::from_secs(600)).await;
    assert_eq!(database.calls("prune_commits"), 1);
}

#[tokio::test(start_paused = true)]
async fn the_log_closes_if_its_writer_dies() {
    let (database, node) = start().await;
    fill(&node, "s", 1).await;
    // The next call of the mock, from any task, panics on this poisoned lock.
    _ = std::panic::catch_unwind(|| {
        let _held = database.disk();
        panic!("poisoning the store");
    });
    assert!(matches!(
        position(&node, &appending("s", Expected::Any, 1)).await,
        Err(Error::OutcomeUnknown(_))
    ));
    assert_eq!(node.log.check_ready(), Err(Error::ShuttingDown));
}
