//! A real node on a mock store, which keeps what it is given and fails when a test says so.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use leat_domain::cluster::{Fence, Role};
use leat_domain::*;
use uuid::Uuid;

use crate::ports::{
    Frontier, Lineage, LogEnd, MockClock, MockLogStore, Payloads, Row, Scan, StoreError, Subset, Swap,
};
use crate::{Caller, Error, Holder};

mod cluster;
mod node;
mod seek;
mod state;

pub use self::cluster::*;
pub use self::node::*;

pub const ANYONE: &Caller = &Caller::Anonymous;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call gets no answer, and has no effect.
    Unavailable,
    /// The call takes effect, and gets no answer.
    LosesAnswer,
    /// The database refuses the call.
    Refused,
}

/// The faults that are due, and the calls made so far, by the name of the port's method.
#[derive(Default)]
pub struct Faults {
    pub due: HashMap<&'static str, VecDeque<Fault>>,
    pub calls: HashMap<&'static str, usize>,
    pub is_down: bool,
    /// It goes down after this many more calls, not counting looks at the head or calls about roles.
    pub calls_left: Option<usize>,
}

pub fn outage() -> StoreError {
    StoreError::Unavailable("injected".into())
}

#[derive(Default)]
pub struct Disk {
    pub commits: Vec<Commit>,
    /// The receipts up to here are pruned.
    pub receipts_pruned: Position,
    pub is_relocated: bool,
    pub is_importing: bool,
    pub now: Timestamp,
    pub faults: Faults,
    pub nodes: Nodes,
    state: state::RoleStates,
}

impl Disk {
    pub fn head(&self) -> Head {
        self.commits.last().map(|commit| commit.head).unwrap_or_default()
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Arc<Event>> {
        self.commits.iter().flat_map(|commit| &commit.events)
    }

    pub fn frontier(&self) -> Frontier {
        let origins = self.events().filter_map(|event| event.origin);
        let newest = origins.map(|origin| (origin.originator, origin.sequence)).collect();
        Frontier { head: self.head().position, newest }
    }

    pub fn row(&self, event: &Arc<Event>) -> Row {
        let retention = self.rules(&event.stream).map(|rules| rules.retention).unwrap_or_default();
        let stream_last = retention.max_count.and_then(|_| self.state(&event.stream).last);
        Row { event: event.clone(), retention, stream_last }
    }

    fn rules(&self, stream: &StreamName) -> Option<&RuleChange> {
        self.commits.iter().rev().flat_map(|commit| &commit.rules).find(|change| change.stream == *stream)
    }

    fn newest(&self, subset: Subset) -> Option<&Arc<Event>> {
        self.events().rfind(|event| subset.contains(event))
    }

    fn state(&self, stream: &StreamName) -> StreamState {
        StreamState {
            last: self.newest(Subset::Stream(stream.clone())).map(|event| event.revision),
            last_metadata: self.rules(stream).and_then(|rules| rules.last_metadata),
            retention: self.rules(stream).map(|rules| rules.retention).unwrap_or_default(),
        }
    }

    fn holds(&self, head: Head) -> bool {
        head == Head::default() || self.commits.iter().any(|commit| commit.head == head)
    }

    /// The mock takes every commit without events for a jump.
    pub fn jumps(&self) -> Jumps {
        let jumps = self.commits.iter().filter(|commit| commit.events.is_empty());
        Jumps(jumps.map(|commit| Jump { from: commit.after.position, to: commit.head.position }).collect())
    }

    fn end(&self, known: Option<Head>) -> LogEnd {
        let lineage =
            if known.is_none_or(|known| self.holds(known)) { Lineage::Continued } else { Lineage::Rewound };
        LogEnd {
            head: self.head(),
            lineage,
            is_relocated: self.is_relocated,
            last_jump: self.jumps().last(),
            is_importing: self.is_importing,
        }
    }

    fn jump(&mut self, last_jump: Position, to: Position, token: Uuid) {
        let after = self.head();
        if last_jump == self.jumps().last() && after.position < to {
            let head = Head { position: to, token, ..after };
            self.commits.push(Commit {
                after,
                head,
                receipts: Vec::new(),
                events: Vec::new(),
                rules: Vec::new(),
                state: Vec::new(),
                staged: Vec::new(),
                assumed: Assumed::default(),
            });
            self.is_relocated = false;
        }
    }

    fn count_through(&self, positions: &[Position]) -> Vec<u64> {
        let count = |&through| self.events().filter(|event| event.position <= through).count() as u64;
        positions.iter().map(count).collect()
    }

    fn swap(&mut self, commit: &Commit, fences: &[Fence]) -> Swap {
        if let Some(fallen) = fences.iter().position(|fence| !self.nodes.stands(fence)) {
            return if self.holds(commit.head) { Swap::Committed } else { Swap::Fenced(fallen) };
        }
        if commit.after == self.head() {
            if commit.receipts.iter().any(|new| new.is_assumed_new && self.receipt(new.key).is_some()) {
                return Swap::WrongAssumption;
            }
            let (counters, mut shifted) = (self.counters(&commit.assumed.names()), commit.clone());
            if !shifted.shift(&counters) {
                return Swap::WrongAssumption;
            }
            let moved = |number| self.commits.iter().any(|earlier| earlier.staged.contains(number));
            if commit.staged.iter().any(moved) {
                return Swap::Fenced(fences.iter().position(|fence| fence.role == Role::Mover).unwrap());
            }
            self.commits.push(shifted);
            self.state.apply(&commit.state);
            if !commit.assumed.is_empty() {
                return Swap::CommittedOn(counters);
            }
        }
        if self.holds(commit.head) { Swap::Committed } else { Swap::Conflict }
    }

    fn receipt(&self, key: ReceiptKey) -> Option<Position> {
        let receipt =
            self.commits.iter().flat_map(|commit| &commit.receipts).rfind(|receipt| receipt.key == key)?;
        (receipt.position > self.receipts_pruned).then_some(receipt.position)
    }

    fn counters(&self, names: &CounterNames) -> Counters {
        let ordinals = |subset| self.newest(subset)?.ordinals;
        let sequence =
            |&id| self.events().filter_map(|e| e.origin).rfind(|o| o.originator == id).map(|o| o.sequence);
        Counters {
            streams: names.streams.iter().map(|stream| self.state(stream)).collect(),
            categories: names
                .categories
                .iter()
                .map(|c| Some(ordinals(Subset::Category(c.clone()))?.in_category))
                .collect(),
            types: names.types.iter().map(|t| Some(ordinals(Subset::Type(t.clone()))?.in_type)).collect(),
            originators: names.originators.iter().map(sequence).collect(),
        }
    }

    fn scan(&self, scan: &Scan) -> Vec<Row> {
        let is_wanted =
            |e: &&Arc<Event>| scan.subset.contains(e) && scan.range.contains(&scan.subset.offset_of(e));
        let mut events: Vec<_> = self.events().filter(is_wanted).collect();
        if scan.direction == Direction::Backwards {
            events.reverse();
        }
        self.rows(events.into_iter().take(scan.rows_max as usize), scan.payloads)
    }

    fn next_step_back(&self, after: Position, time: Timestamp) -> Option<Position> {
        let mut steps = self.commits.iter().flat_map(Commit::steps_back);
        steps.find(|step| step.position > after && step.crosses(time)).map(|step| step.position)
    }

    fn fetch(&self, wanted: &[EventRef], payloads: Payloads) -> Vec<Row> {
        self.rows(
            wanted.iter().filter_map(|at| self.events().find(|event| event.reference() == *at)),
            payloads,
        )
    }

    fn rows<'a>(&self, events: impl Iterator<Item = &'a Arc<Event>>, payloads: Payloads) -> Vec<Row> {
        let mut bytes = 0;
        let mut rows = Vec::new();
        for row in events.map(|event| self.row(event)) {
            if payloads.is_reached_by(bytes) {
                break;
            }
            bytes += row.payload_bytes();
            rows.push(row);
        }
        rows
    }
}

#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<Disk>>);

impl Database {
    pub fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap()
    }

    /// The next calls of `method` meet these faults, in order.
    pub fn inject(&self, method: &'static str, faults: impl IntoIterator<Item = Fault>) {
        self.disk().faults.due.entry(method).or_default().extend(faults);
    }

    pub fn calls(&self, method: &str) -> usize {
        self.disk().faults.calls.get(method).copied().unwrap_or_default()
    }

    /// Stands for one call of a port's method: counts it, and applies the fault that is due.
    pub fn call<T>(
        &self,
        method: &'static str,
        effect: impl FnOnce(&mut Disk) -> T,
    ) -> Result<T, StoreError> {
        let mut disk = self.disk();
        *disk.faults.calls.entry(method).or_default() += 1;
        if let Some(left) = disk.faults.calls_left.filter(|_| method != "head") {
            disk.faults.is_down = left == 0;
            disk.faults.calls_left = Some(left.saturating_sub(1));
        }
        let is_down = disk.faults.is_down.then_some(Fault::Unavailable);
        match is_down.or_else(|| disk.faults.due.get_mut(method)?.pop_front()) {
            None => Ok(effect(&mut disk)),
            Some(Fault::Unavailable) => Err(outage()),
            Some(Fault::LosesAnswer) => Ok(effect(&mut disk)).and(Err(outage())),
            Some(Fault::Refused) => Err(StoreError::Failed("injected".into())),
        }
    }

    /// As [`Self::call`], for a write that has a fence.
    pub fn fenced<T>(
        &self,
        method: &'static str,
        fence: &Fence,
        effect: impl FnOnce() -> T,
    ) -> Result<T, StoreError> {
        self.call(method, |disk| disk.nodes.stands(fence).then(effect))?.ok_or(StoreError::Fenced)
    }

    /// One more node on this database.
    pub async fn node(&self) -> TestNode {
        self.node_with(NodeOptions::default()).await
    }

    pub async fn node_with(&self, options: NodeOptions) -> TestNode {
        let (mut store, mut clock) = (MockLogStore::new(), MockClock::new());
        let [a, b, c, d, e, f, g] = std::array::from_fn(|_| self.clone());
        clock.expect_now().returning(move || a.disk().now);
        let database = self.clone();
        clock.expect_host_now().returning(move || database.disk().now);
        let database = self.clone();
        store.expect_next_step_back().returning(move |after, time| {
            database.call("next_step_back", |disk| disk.next_step_back(after, time))
        });
        store.expect_head().returning(move |known| b.call("head", |disk| disk.end(known)));
        let database = self.clone();
        store
            .expect_jump()
            .returning(move |last, to, token| database.call("jump", |disk| disk.jump(last, to, token)));
        let database = self.clone();
        store.expect_jumps().returning(move || database.call("jumps", |disk| disk.jumps()));
        let database = self.clone();
        store
            .expect_count_through()
            .returning(move |positions| database.call("count_through", |disk| disk.count_through(positions)));
        store.expect_swap().returning(move |commit, fences| c.call("swap", |disk| disk.swap(commit, fences)));
        store.expect_counters().returning(move |names| d.call("counters", |disk| disk.counters(names)));
        store.expect_scan().returning(move |scan| e.call("scan", |disk| disk.scan(scan)));
        store
            .expect_fetch()
            .returning(move |wanted, payloads| f.call("fetch", |disk| disk.fetch(wanted, payloads)));
        let database = self.clone();
        store.expect_await_durable().returning(move || database.call("await_durable", |_| ()));
        let database = self.clone();
        store.expect_receipts().returning(move |keys| {
            database.call("receipts", |disk| keys.iter().map(|&key| disk.receipt(key)).collect())
        });
        let database = self.clone();
        store.expect_prune_receipts().returning(move |_, through| {
            database.call("prune_receipts", |disk| disk.receipts_pruned = through)
        });
        store.expect_prune_commits().returning(move |fence, _| g.fenced("prune_commits", fence, || ()));
        self.expect_seeks(&mut store);
        self.expect_role_state(&mut store);
        let node = TestNode::start(Arc::new(store), Arc::new(clock), self.cluster().await, options).await;
        // Its tasks get their turn, so that the first node is the writer.
        tokio::task::yield_now().await;
        node
    }
}

pub fn stream(name: &str) -> StreamName {
    StreamName::new(name).unwrap()
}

pub fn new_event(data: impl Into<bytes::Bytes>) -> NewEvent {
    NewEvent {
        id: EventId(Uuid::new_v4()),
        event_type: EventType::new("Tested").unwrap(),
        content_type: ContentType::Json,
        data: data.into(),
        metadata: bytes::Bytes::new(),
        origin: None,
    }
}

pub fn appending(name: &str, expected: Expected, count: usize) -> Write {
    Write::append(stream(name), expected, (0..count).map(|_| new_event("{}")).collect())
}

pub async fn append(node: &TestNode, name: &str, events: Vec<NewEvent>) -> Result<Written, Error> {
    node.write(ANYONE, Write::append(stream(name), Expected::Any, events)).await
}

pub async fn fill(node: &TestNode, name: &str, count: usize) {
    node.write(ANYONE, appending(name, Expected::Any, count)).await.unwrap();
}

/// Takes back all that can be, and checks that no page is left.
pub async fn squeeze(node: &TestNode) {
    let memory = node.log.memory();
    let _pressure = memory.charge(Holder::Groups, memory.limit(Holder::Groups));
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(memory.used(Holder::Pages), 0);
}

pub async fn set_metadata(node: &TestNode, name: &str, json: &str) {
    append(node, &format!("$${name}"), vec![new_event(json.to_owned())]).await.unwrap();
}
