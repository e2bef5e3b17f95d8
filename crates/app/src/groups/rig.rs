//! The service on mock stores that keep what they are given, and fail when a test says so.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::MutexGuard;

use bytes::Bytes;
use leat_domain::group::Verdict;
use leat_domain::*;

use super::*;
use crate::ports::*;

pub const SOURCE: &str = "order-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call fails, and has no effect.
    Fails,
    /// The call takes effect, and fails all the same.
    LosesAnswer,
}

#[derive(Default)]
pub struct Disk {
    head: Head,
    events: Vec<Arc<Event>>,
    streams: HashMap<StreamName, StreamState>,
    pub rows: BTreeMap<GroupId, GroupRow>,
    /// For the next calls of the group store, and the next scans of the log.
    pub faults: VecDeque<Fault>,
    pub failing_scans: usize,
    /// The server's power fails after this many more writes, of either kind.
    pub writes_left: Option<usize>,
    /// All but the looks at the log's head.
    pub calls: usize,
}

#[derive(Clone, Default)]
pub struct Storage(Arc<Mutex<Disk>>);

fn outage() -> StoreError {
    StoreError::Unavailable("injected".into())
}

impl Disk {
    fn spend_write(&mut self) -> Result<(), StoreError> {
        self.writes_left = self.writes_left.map(|left| left.checked_sub(1).ok_or_else(outage)).transpose()?;
        Ok(())
    }

    fn row(&self, event: &Arc<Event>) -> Row {
        let subject = self.streams.get(&event.stream.subject()).copied().unwrap_or_default();
        let state = if event.stream.is_metadata() { subject.of_metadata_stream() } else { subject };
        Row { event: event.clone(), retention: state.retention, stream_last: state.last }
    }

    fn swap(&mut self, commit: &Commit) -> Result<Swap, StoreError> {
        self.spend_write()?;
        for event in commit.events.iter().filter(|event| !event.stream.is_metadata()) {
            self.streams.entry(event.stream.clone()).or_default().last = Some(event.revision);
        }
        for rule in &commit.rules {
            let state = self.streams.entry(rule.stream.clone()).or_default();
            (state.last_metadata, state.retention) = (rule.last_metadata, rule.retention);
        }
        self.events.extend(commit.events.iter().cloned());
        self.head = commit.head;
        Ok(Swap::Committed)
    }

    fn scan(&mut self, scan: &Scan) -> Result<Vec<Row>, StoreError> {
        if self.failing_scans > 0 {
            self.failing_scans -= 1;
            return Err(StoreError::Failed("injected".into()));
        }
        let wanted = |event: &&Arc<Event>| {
            scan.lane.contains(event) && scan.range.contains(&scan.lane.offset_of(event))
        };
        let mut rows: Vec<Row> = self.events.iter().filter(wanted).map(|event| self.row(event)).collect();
        if scan.direction == Direction::Backwards {
            rows.reverse();
        }
        rows.truncate(scan.rows_max as usize);
        Ok(rows)
    }

    fn on_rows<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T, StoreError>) -> Result<T, StoreError> {
        match self.faults.pop_front() {
            None => call(self),
            Some(Fault::Fails) => Err(outage()),
            Some(Fault::LosesAnswer) => call(self).and(Err(outage())),
        }
    }

    fn save(&mut self, row: &GroupRow, seen: Version) -> Result<bool, StoreError> {
        self.spend_write()?;
        let stored = self.rows.get_mut(&row.id);
        let stored = stored.filter(|old| old.version == seen || old.version.writer == row.version.writer);
        Ok(stored.map(|stored| *stored = row.clone()).is_some())
    }
}

impl Storage {
    pub fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap()
    }

    fn call(&self) -> MutexGuard<'_, Disk> {
        let mut disk = self.disk();
        disk.calls += 1;
        disk
    }

    pub fn saved(&self) -> Progress {
        Progress::decode(&self.disk().rows[&group()].progress).unwrap()
    }

    /// The visible entries of the group's parked stream.
    pub fn parked(&self) -> Vec<String> {
        let disk = self.disk();
        let links = disk.events.iter().filter(|event| event.stream == *group().parked_stream());
        let visible = links.filter(|link| disk.row(link).is_visible(Timestamp(0)));
        visible.map(|link| link.link_target().unwrap().to_string()).collect()
    }

    pub async fn log(&self) -> Log {
        let [a, b, c, d, e] = [(); 5].map(|()| self.clone());
        let mut store = MockLogStore::new();
        store.expect_head().returning(move |_| Ok((a.disk().head, Lineage::Continued)));
        store.expect_prune_commits().returning(|_| Ok(()));
        store.expect_swap().returning(move |commit| b.call().swap(commit));
        store.expect_scan().returning(move |scan| c.call().scan(scan));
        store.expect_counters().returning(move |names| {
            let disk = d.call();
            Ok(Counters {
                streams: names
                    .streams
                    .iter()
                    .map(|name| disk.streams.get(name).copied().unwrap_or_default())
                    .collect(),
                categories: vec![None; names.categories.len()],
                types: vec![None; names.types.len()],
                originators: Vec::new(),
            })
        });
        store.expect_fetch().returning(move |wanted, _| {
            let disk = e.call();
            let found = wanted
                .iter()
                .filter_map(|wanted| disk.events.iter().find(|event| event.reference() == *wanted));
            Ok(found.map(|event| disk.row(event)).collect())
        });
        let (mut clock, start) = (MockClock::new(), tokio::time::Instant::now());
        clock.expect_now().returning(move || Timestamp(0).plus(start.elapsed()));
        Log::start(Arc::new(store), Arc::new(clock)).await.unwrap()
    }

    pub fn group_store(&self) -> MockGroupStore {
        let [a, b, c, d, e] = [(); 5].map(|()| self.clone());
        let mut store = MockGroupStore::new();
        store.expect_create_group().returning(move |row| {
            a.call().on_rows(|disk| Ok(disk.rows.entry(row.id.clone()).or_insert_with(|| row.clone()) == row))
        });
        store.expect_group().returning(move |id| b.call().on_rows(|disk| Ok(disk.rows.get(id).cloned())));
        store
            .expect_groups()
            .returning(move |_| c.call().on_rows(|disk| Ok(disk.rows.values().cloned().collect())));
        store.expect_save_group().returning(move |row, seen| d.call().on_rows(|disk| disk.save(row, seen)));
        store.expect_purge_group().returning(move |id| {
            e.call().on_rows(|disk| {
                disk.spend_write().map(|()| disk.rows.retain(|key, row| key != id || !row.deleted))
            })
        });
        store
    }
}

pub fn group() -> GroupId {
    GroupId::new(SOURCE, "workers").unwrap()
}

pub fn new_group(settings: Settings) -> NewGroup {
    NewGroup { source: Source::named(SOURCE).unwrap(), start: Start::BEGINNING, settings }
}

pub struct Rig {
    pub storage: Storage,
    pub log: Log,
    pub groups: Groups,
}

impl Rig {
    pub async fn on(storage: &Storage) -> Self {
        let log = storage.log().await;
        let groups = Groups::start(log.clone(), Arc::new(storage.group_store())).await.unwrap();
        Self { storage: storage.clone(), log, groups }
    }

    /// A new store with this many events, and a group on them.
    pub async fn with(events: usize) -> Self {
        let rig = Self::on(&Storage::default()).await;
        rig.append(events).await;
        rig.groups.create(&Caller::Anonymous, &group(), new_group(Settings::default())).await.unwrap();
        rig
    }

    pub async fn append(&self, count: usize) {
        let event = |_| NewEvent {
            id: EventId(Uuid::new_v4()),
            event_type: EventType::new("Happened").unwrap(),
            content_type: ContentType::Binary,
            data: Bytes::new(),
            metadata: Bytes::new(),
            origin: None,
        };
        let write =
            Write::append(StreamName::new(SOURCE).unwrap(), Expected::Any, (0..count).map(event).collect());
        self.log.write(&Caller::Anonymous, write).await.unwrap();
    }

    pub async fn join(&self) -> Consumer {
        self.groups
            .join(&Caller::Anonymous, &group(), ConsumerOptions { window: 10, name: None })
            .await
            .unwrap()
    }

    pub async fn state(&self) -> GroupState {
        self.groups.info(&Caller::Anonymous, &group()).await.unwrap().state
    }
}

/// Gives `verdict` on all that comes until nothing has for a while, and returns the events' revisions.
pub async fn answer_all(consumer: &mut Consumer, verdict: Verdict) -> Vec<u64> {
    let mut revisions = Vec::new();
    while let Ok(batch) = tokio::time::timeout(Duration::from_secs(10), consumer.next()).await {
        let batch = batch.unwrap();
        revisions.extend(batch.iter().map(|delivery| delivery.entry.resolved().revision.0));
        consumer
            .settler()
            .settle(batch.iter().map(|delivery| delivery.entry.event.id).collect(), verdict.clone())
            .await;
    }
    revisions
}
