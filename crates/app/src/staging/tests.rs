//! The mover on a mock store, whose staged events are gone once a commit names them.

use std::sync::Mutex;
use std::time::Duration;

use leat_domain::{EventId, EventRef, Expected, NewEvent, Revision, StreamName};
use tokio::time::sleep;

use super::*;
use crate::ports::{MockStagingStore, StoreError};
use crate::testing::{ANYONE, Database, Fault, TestNode, outage};

/// Each event is a transaction, and a page has two. The first `failing_reads` reads fail.
async fn start(database: &Database, streams: &[&str], failing_reads: usize) -> TestNode {
    let staged: Vec<_> = (1..)
        .zip(streams)
        .map(|(number, stream)| StagedEvent {
            number,
            stream: StreamName::new(stream).unwrap(),
            event: new_event(),
        })
        .collect();
    let waiting = {
        let database = database.clone();
        move || -> Vec<StagedEvent> {
            let moved: Vec<u64> =
                database.disk().commits.iter().flat_map(|commit| commit.staged.clone()).collect();
            staged.iter().filter(|event| !moved.contains(&event.number)).cloned().collect()
        }
    };
    let mut store = MockStagingStore::new();
    let found = waiting.clone();
    store.expect_find_staged().returning(move |_| {
        let numbers: Vec<u64> = found().iter().map(|event| event.number).collect();
        let mark = StagingMark { snapshot: None, last: numbers.last().copied().unwrap_or_default() };
        Ok(Committed { first: numbers.first().copied(), mark })
    });
    let failures = Mutex::new(0..failing_reads);
    store.expect_read_staged().returning(move |numbers| {
        failures.lock().unwrap().next().map_or(Ok(()), |_| Err(outage()))?;
        let mut events: Vec<_> =
            waiting().into_iter().filter(|event| numbers.contains(&event.number)).collect();
        let next = events.get(2).map(|event| event.number);
        events.truncate(2);
        Ok(StagedPage { events, next })
    });
    store.expect_erased().returning(|_| Ok(Vec::new()));
    let node = database.node().await;
    super::start(Arc::new(Idling(store)), &node.cluster, node.appender.clone());
    node
}

/// A mock's call cannot wait.
struct Idling(MockStagingStore);

#[async_trait::async_trait]
impl StagingStore for Idling {
    async fn find_staged(&self, moved: &StagingMark) -> Result<Committed, StoreError> {
        self.0.find_staged(moved).await
    }

    async fn await_staged(&self, _: &StagingMark) {
        std::future::pending().await
    }

    async fn read_staged(&self, numbers: RangeInclusive<u64>) -> Result<StagedPage, StoreError> {
        self.0.read_staged(numbers).await
    }

    async fn erased(&self, streams: &[StreamName]) -> Result<Vec<StreamName>, StoreError> {
        self.0.erased(streams).await
    }
}

async fn streams_in_the_end(database: &Database) -> Vec<String> {
    sleep(Duration::from_secs(60)).await;
    database.disk().events().map(|event| event.stream.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_event_is_stored_once_and_in_order_whatever_fails() {
    let streams = ["a", "b", "a", "a", "c"];
    for fault in [Fault::Unavailable, Fault::LosesAnswer, Fault::Refused] {
        for times in [1, 3, 15] {
            let database = Database::default();
            database.disk().faults.due.insert("swap", vec![fault; times].into());
            let _node = start(&database, &streams, 2).await;
            assert_eq!(streams_in_the_end(&database).await, streams, "{fault:?} {times} times");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_event_for_a_tombstoned_stream_holds_up_nothing() {
    let database = Database::default();
    let tombstone = Write::Tombstone { stream: StreamName::new("gone").unwrap(), expected: Expected::Any };
    let first = database.node().await;
    first.write(ANYONE, tombstone).await.unwrap();
    database.kill(&first.cluster);
    let _node = start(&database, &["gone", "a", "b", "gone"], 0).await;
    assert_eq!(streams_in_the_end(&database).await, ["gone", REFUSED_STREAM, "a", "b", REFUSED_STREAM]);
}

/// All have one id, which must not make any pass for a retry.
fn new_event() -> NewEvent {
    let target = EventRef { stream: StreamName::new("target").unwrap(), revision: Revision::ZERO };
    NewEvent::link(EventId(uuid::Uuid::from_u128(1)), &target, Default::default())
}
