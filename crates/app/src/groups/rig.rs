//! The service on a mock group store, which shares the faults of the log's mock database.

use std::collections::BTreeMap;
use std::sync::MutexGuard;

use leat_domain::group::Verdict;

use super::*;
use crate::ports::MockGroupStore;
use crate::testing::{ANYONE, Database, TestNode, fill};

pub const SOURCE: &str = "order-1";

#[derive(Clone, Default)]
pub struct Storage {
    pub database: Database,
    rows: Arc<Mutex<BTreeMap<GroupId, GroupRow>>>,
}

impl Storage {
    pub fn rows(&self) -> MutexGuard<'_, BTreeMap<GroupId, GroupRow>> {
        self.rows.lock().unwrap()
    }

    pub fn saved(&self) -> Progress {
        Progress::decode(&self.rows()[&group()].progress).unwrap()
    }

    /// The visible entries of the group's parked stream.
    pub fn parked(&self) -> Vec<String> {
        let disk = self.database.disk();
        let links = disk.events().filter(|event| event.stream == *group().parked_stream());
        let visible = links.filter(|link| disk.row(link).is_visible(disk.now));
        visible.map(|link| link.link_target().unwrap().to_string()).collect()
    }

    fn save(&self, row: &GroupRow) -> bool {
        self.rows()
            .get_mut(&row.id)
            .filter(|old| old.version < row.version)
            .map(|old| *old = row.clone())
            .is_some()
    }

    pub fn group_store(&self) -> MockGroupStore {
        let [a, b, c, d, e] = std::array::from_fn(|_| self.clone());
        let mut store = MockGroupStore::new();
        store.expect_create_group().returning(move |fence, row| {
            a.database.fenced("create_group", fence, || {
                a.rows().entry(row.id.clone()).or_insert(row.clone()) == row
            })
        });
        store.expect_group().returning(move |id| b.database.call("group", |_| b.rows().get(id).cloned()));
        store
            .expect_groups()
            .returning(move |_| c.database.call("groups", |_| c.rows().values().cloned().collect()));
        store
            .expect_save_group()
            .returning(move |fence, row| d.database.fenced("save_group", fence, || d.save(row)));
        store.expect_purge_group().returning(move |fence, id| {
            e.database.fenced("purge_group", fence, || e.rows().retain(|key, row| key != id || !row.deleted))
        });
        store
    }
}

pub fn group() -> GroupId {
    GroupId::new(SOURCE, "workers").unwrap()
}

pub fn new_group(source: &str) -> NewGroup {
    NewGroup {
        source: Source::named(source).unwrap(),
        start: Start::BEGINNING,
        settings: Settings::default(),
    }
}

pub fn start_groups(node: &TestNode, store: impl GroupStore) -> Groups {
    Groups::start(Arc::new(store), &node.cluster, node.feed.clone(), node.appender.clone(), node.gate.clone())
}

pub struct Rig {
    pub storage: Storage,
    pub node: TestNode,
    pub groups: Groups,
}

impl Rig {
    pub async fn on(storage: &Storage) -> Self {
        let node = storage.database.node().await;
        let groups = start_groups(&node, storage.group_store());
        Self { storage: storage.clone(), node, groups }
    }

    /// A new store with this many events, and a group on them.
    pub async fn with(events: usize) -> Self {
        let rig = Self::on(&Storage::default()).await;
        rig.append(events).await;
        rig.groups.create(ANYONE, &group(), new_group(SOURCE)).await.unwrap();
        rig
    }

    pub async fn append(&self, count: usize) {
        fill(&self.node, SOURCE, count).await;
    }

    pub async fn join(&self) -> Consumer {
        self.groups.join(ANYONE, &group(), ConsumerOptions { window: 10, name: None }).await.unwrap()
    }

    pub async fn status(&self) -> GroupStatus {
        self.groups.status(ANYONE, &group()).await.unwrap()
    }
}

/// Gives `verdict` on all that comes until nothing has for a while, and returns the events' revisions.
pub async fn answer_all(consumer: &mut Consumer, verdict: Verdict) -> Vec<u64> {
    let mut revisions = Vec::new();
    while let Ok(batch) = tokio::time::timeout(Duration::from_secs(10), consumer.next()).await {
        let batch = batch.unwrap();
        revisions.extend(batch.iter().map(|delivery| delivery.entry.resolved().revision.0));
        let ids = batch.iter().map(|delivery| delivery.entry.event.id).collect();
        consumer.settler().settle(ids, verdict.clone()).await;
    }
    revisions
}
