//! A real log on a mock store that remembers its commits.

use std::sync::{Arc, Mutex};

use leat_domain::envelope::VectorCursor;
use leat_domain::{Counters, Direction, Event, Head, Retention, StreamState, Timestamp};

use crate::Log;
use crate::ports::{Frontier, Lineage, MockClock, MockLogStore, Row, StoreError, Swap};

#[derive(Default)]
struct Stored {
    head: Head,
    events: Vec<Arc<Event>>,
    scans_to_fail: usize,
    swaps_to_fail: usize,
}

impl Stored {
    fn frontier(&self) -> Frontier {
        let origins = self.events.iter().filter_map(|event| event.origin);
        let newest: VectorCursor = origins.map(|origin| (origin.originator, origin.sequence)).collect();
        Frontier { head: self.head.position, newest }
    }
}

fn fails(count: &mut usize) -> bool {
    std::mem::replace(count, count.saturating_sub(1)) > 0
}

#[derive(Clone)]
pub struct Fixture {
    pub log: Log,
    stored: Arc<Mutex<Stored>>,
}

impl Fixture {
    pub async fn new() -> Self {
        let stored: Arc<Mutex<Stored>> = Arc::default();
        let (mut store, mut clock) = (MockLogStore::new(), MockClock::new());
        clock.expect_now().return_const(Timestamp(0));
        store.expect_prune_commits().returning(|_| Ok(()));
        let shared = stored.clone();
        store.expect_head().returning(move |_| Ok((shared.lock().unwrap().head, Lineage::Continued)));
        let shared = stored.clone();
        store.expect_counters().returning(move |names| {
            let newest = shared.lock().unwrap().frontier().newest;
            Ok(Counters {
                streams: vec![StreamState::default(); names.streams.len()],
                categories: vec![None; names.categories.len()],
                types: vec![None; names.types.len()],
                originators: names.originators.iter().map(|&id| newest.get(id)).collect(),
            })
        });
        let shared = stored.clone();
        store.expect_swap().returning(move |commit| {
            let mut stored = shared.lock().unwrap();
            if fails(&mut stored.swaps_to_fail) {
                return Err(StoreError::Failed("the disk is full".into()));
            }
            stored.head = commit.head;
            stored.events.extend(commit.events.iter().cloned());
            Ok(Swap::Committed)
        });
        let shared = stored.clone();
        store.expect_scan().returning(move |scan| {
            let mut stored = shared.lock().unwrap();
            if scan.direction == Direction::Forwards && fails(&mut stored.scans_to_fail) {
                return Err(StoreError::Unavailable("down".into()));
            }
            let mut rows = Vec::new();
            for event in stored.events.iter().filter(|event| scan.range.contains(&event.position.into())) {
                if !scan.is_cut_short(&rows) {
                    rows.push(Row {
                        event: event.clone(),
                        retention: Retention::default(),
                        stream_last: None,
                    });
                }
            }
            Ok(rows)
        });
        Self { log: Log::start(Arc::new(store), Arc::new(clock)).await.unwrap(), stored }
    }

    pub fn frontier(&self) -> Frontier {
        self.stored.lock().unwrap().frontier()
    }

    pub fn events(&self) -> Vec<Arc<Event>> {
        self.stored.lock().unwrap().events.clone()
    }

    pub fn fail_scans(&self, count: usize) {
        self.stored.lock().unwrap().scans_to_fail = count;
    }

    pub fn scans_to_fail(&self) -> usize {
        self.stored.lock().unwrap().scans_to_fail
    }

    pub fn fail_swaps(&self, count: usize) {
        self.stored.lock().unwrap().swaps_to_fail = count;
    }
}
