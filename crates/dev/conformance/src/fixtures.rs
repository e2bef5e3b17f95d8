//! Fresh stores, and events to put in them.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use leat_app::ports::{LogStore, Member, Payloads, RoleStore, Row, Scan, Subset, Swap};
use leat_domain::cluster::{Fence, LEASE, NodeId, Role};
use leat_domain::*;
use leat_postgres::PostgresStore;
use leat_sqlite::SqliteStore;
use leat_testkit::Database;
use tempfile::TempDir;
use uuid::Uuid;

/// More than 32 bits between one event and the next.
pub const SPARSE: u64 = 10_000_000_019;

thread_local! {
    /// The distance between the positions of this test's events.
    pub static SPACING: Cell<u64> = const { Cell::new(1) };
}

/// Cases number their events from 1. This is the position that such a number stands for.
pub fn position(number: u64) -> Position {
    Position(number * SPACING.get())
}

/// The reverse of [`position`].
pub fn number(position: Position) -> u64 {
    assert!(position.0.is_multiple_of(SPACING.get()), "no event was put at position {position}");
    position.0 / SPACING.get()
}

pub async fn sqlite() -> (Arc<SqliteStore>, TempDir) {
    let folder = TempDir::new().unwrap();
    (Arc::new(SqliteStore::open(&folder.path().join("leat.db")).await.unwrap()), folder)
}

pub async fn postgres() -> (Arc<PostgresStore>, Database) {
    let database = Database::create().await;
    (Arc::new(PostgresStore::open(database.url()).await.unwrap()), database)
}

pub fn member() -> Member {
    Member {
        id: NodeId(Uuid::new_v4()),
        address: "node:2113".into(),
        credentials: Bytes::from_static(b"\0\xff"),
        reach: Default::default(),
    }
}

/// The fence of a new node's claim.
pub async fn claimed(store: &impl RoleStore, role: Role) -> Fence {
    let (node, fence) = (member(), Fence { role, epoch: Uuid::new_v4() });
    store.enrol(&node, LEASE).await.unwrap();
    assert_eq!(store.claim(&fence, node.id).await, Ok(Some(node.id)));
    fence
}

/// For a test in which it does not matter whose.
pub async fn any_fence(store: &impl RoleStore) -> Fence {
    claimed(store, Role::Follower(fastrand::u32(..))).await
}

pub fn stream(name: &str) -> StreamName {
    StreamName::new(name).unwrap()
}

/// Of type `Tested`, with its number as both ordinals and as its time.
pub fn event(name: &str, revision: u64, number: u64) -> Event {
    Event {
        position: position(number),
        stream: stream(name),
        revision: Revision(revision),
        created: Timestamp(number as i64),
        ordinals: Some(Ordinals { in_category: Ordinal(number), in_type: Ordinal(number) }),
        id: EventId(Uuid::new_v4()),
        event_type: EventType::new("Tested").unwrap(),
        content_type: ContentType::Json,
        data: Bytes::from_static(b"{}"),
        metadata: Bytes::new(),
        origin: None,
    }
}

pub fn commit_after(after: Head, events: Vec<Event>) -> Commit {
    let last = events.last().unwrap();
    let head = Head { position: last.position, token: Uuid::new_v4(), created: last.created };
    Commit {
        after,
        head,
        events: events.into_iter().map(Arc::new).collect(),
        rules: Vec::new(),
        receipts: Vec::new(),
        state: Vec::new(),
        staged: Vec::new(),
        assumed: Assumed::default(),
    }
}

pub async fn head(store: &impl LogStore) -> Head {
    store.head(None).await.unwrap().head
}

pub async fn put(store: &impl LogStore, events: Vec<Event>) -> Commit {
    put_with_rules(store, events, Vec::new()).await
}

pub async fn put_with_rules(store: &impl LogStore, events: Vec<Event>, rules: Vec<RuleChange>) -> Commit {
    let commit = Commit { rules, ..commit_after(head(store).await, events) };
    assert_eq!(store.swap(&commit, &[]).await, Ok(Swap::Committed));
    commit
}

/// All of a subset, forwards.
pub fn scan_of(subset: Subset) -> Scan {
    let (range, payloads) = (Offset::ZERO..=Offset::MAX, Payloads::UpTo(u32::MAX));
    Scan { subset, range, direction: Direction::Forwards, rows_max: 10_000, payloads }
}

pub fn positions(rows: &[Row]) -> Vec<u64> {
    rows.iter().map(|row| number(row.event.position)).collect()
}

pub async fn scanned(store: &impl LogStore, scan: Scan) -> Vec<u64> {
    positions(&store.scan(&scan).await.unwrap())
}
