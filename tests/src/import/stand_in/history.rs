//! A KurrentDB's log, and what its server, its system projections and its scavenges do to it.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use serde_json::{Value, json};
use uuid::Uuid;

pub const MAX: u64 = i64::MAX as u64;
/// What a record takes besides its names and payloads.
const PREPARE_BYTES: u64 = 90;
const COMMIT_BYTES: u64 = 58;
const TICKS_PER_SECOND: i64 = 10_000_000;

#[derive(Clone, Debug)]
pub struct Record {
    pub commit: u64,
    pub prepare: u64,
    pub stream: String,
    pub revision: u64,
    pub id: Uuid,
    pub event_type: String,
    pub is_json: bool,
    pub ticks: i64,
    pub data: Bytes,
    pub metadata: Bytes,
}

impl Record {
    pub fn place(&self) -> (u64, u64) {
        (self.commit, self.prepare)
    }
}

pub struct History {
    pub version: &'static str,
    pub log: Vec<Record>,
    /// Every position that an event has ever had, and so that a client can have saved.
    pub places: Vec<(u64, u64)>,
    /// The last revision of each stream.
    pub lasts: BTreeMap<String, u64>,
    rules: HashMap<String, Value>,
    /// The byte offset of the next record.
    offset: u64,
    pub ticks: i64,
    /// The system projections have dealt with the events up to here.
    projected: (u64, u64),
}

impl History {
    /// Like a new server's, it begins with an epoch record and statistics.
    pub fn new() -> Self {
        let mut history = Self {
            version: "25.1.0",
            log: Vec::new(),
            places: Vec::new(),
            lasts: BTreeMap::new(),
            rules: HashMap::new(),
            offset: 167,
            ticks: 1_600_000_000 * TICKS_PER_SECOND,
            projected: (0, 0),
        };
        history.set_metadata("$stats-127.0.0.1:2113", json!({"$maxAge": 864_000}));
        history.append("$stats-127.0.0.1:2113", "$statsCollected", json!({}));
        history
    }

    /// Takes room in the log, and no revision yet.
    fn prepare(
        &mut self,
        stream: &str,
        event_type: &str,
        is_json: bool,
        data: String,
        metadata: String,
    ) -> Record {
        let prepare = self.offset;
        self.offset += PREPARE_BYTES + (stream.len() + event_type.len() + data.len() + metadata.len()) as u64;
        self.ticks += 12_347;
        Record {
            commit: prepare,
            prepare,
            stream: stream.into(),
            revision: 0,
            id: Uuid::new_v4(),
            event_type: event_type.into(),
            is_json,
            ticks: self.ticks,
            data: data.into(),
            metadata: metadata.into(),
        }
    }

    fn commit(&mut self, mut record: Record) -> Record {
        let next = self.lasts.get(&record.stream).map_or(0, |last| last + 1);
        record.revision = if record.event_type == "$streamDeleted" { MAX } else { next };
        self.lasts.insert(record.stream.clone(), record.revision);
        self.places.push(record.place());
        self.log.push(record.clone());
        record
    }

    pub fn write(
        &mut self,
        stream: &str,
        event_type: &str,
        is_json: bool,
        data: String,
        metadata: String,
    ) -> Record {
        let record = self.prepare(stream, event_type, is_json, data, metadata);
        let record = self.commit(record);
        self.revive(stream, record.revision);
        record
    }

    pub fn append(&mut self, stream: &str, event_type: &str, data: Value) -> Record {
        self.write(stream, event_type, true, data.to_string(), r#"{"by": "a test"}"#.into())
    }

    pub fn link(&mut self, stream: &str, target: &Record, metadata: Value) {
        self.write(
            stream,
            "$>",
            false,
            format!("{}@{}", target.revision, target.stream),
            metadata.to_string(),
        );
    }

    fn revive(&mut self, stream: &str, first: u64) {
        if self.is_soft_deleted(stream) {
            self.set_metadata(stream, json!({"$tb": first}));
        }
    }

    /// `between` runs after the events are prepared, and before they are committed.
    pub fn transaction(&mut self, stream: &str, events: Vec<(&str, Value)>, between: impl FnOnce(&mut Self)) {
        self.offset += PREPARE_BYTES;
        let prepare = |(event_type, data): (&str, Value)| {
            self.prepare(stream, event_type, true, data.to_string(), String::new())
        };
        let prepared: Vec<Record> = events.into_iter().map(prepare).collect();
        between(self);
        let commit = self.offset + PREPARE_BYTES;
        self.offset = commit + COMMIT_BYTES;
        let committed: Vec<Record> =
            prepared.into_iter().map(|record| self.commit(Record { commit, ..record })).collect();
        self.revive(stream, committed[0].revision);
    }

    pub fn set_metadata(&mut self, stream: &str, rules: Value) {
        self.append(&format!("$${stream}"), "$metadata", rules.clone());
        self.rules.insert(stream.into(), rules);
    }

    pub fn delete(&mut self, stream: &str) {
        self.set_metadata(stream, json!({"$tb": MAX}));
    }

    pub fn tombstone(&mut self, stream: &str) {
        let record = self.prepare(stream, "$streamDeleted", false, String::new(), String::new());
        self.commit(record);
    }

    pub fn is_soft_deleted(&self, stream: &str) -> bool {
        self.rules.get(stream).is_some_and(|rules| rules["$tb"] == MAX)
    }

    pub fn is_tombstoned(&self, stream: &str) -> bool {
        self.lasts.get(stream) == Some(&MAX)
    }

    pub fn is_visible(&self, record: &Record) -> bool {
        let last = self.lasts[&record.stream];
        let rule = |key: &str| self.rules.get(&record.stream).and_then(|rules| rules[key].as_u64());
        let count = if record.stream.starts_with("$$") { Some(1) } else { rule("$maxCount") };
        let first = rule("$tb").unwrap_or(0).max(count.map_or(0, |count| (last + 1).saturating_sub(count)));
        last != MAX && record.revision >= first
    }

    /// It keeps each stream's last event.
    pub fn scavenge(&mut self) {
        let is_kept =
            |record: &&Record| self.is_visible(record) || self.lasts[&record.stream] == record.revision;
        self.log = self.log.iter().filter(is_kept).cloned().collect();
    }

    pub fn define_projection(&mut self, name: &str, handler: &str, query: &str, enabled: bool) {
        let mut definition =
            json!({"name": name, "handlerType": handler, "query": query, "mode": "Continuous"});
        if enabled {
            definition["enabled"] = true.into();
        }
        self.append(&format!("$projections-{name}"), "$ProjectionUpdated", definition);
    }

    pub fn enable_system_projections(&mut self, enabled: bool) {
        self.define_projection("$by_category", "native:CategorizeEventsByStreamPath", "first\r\n-", enabled);
        self.define_projection("$by_event_type", "native:IndexEventsByEventType", "", enabled);
    }

    /// Lets `$by_category` and `$by_event_type` catch up.
    pub fn project(&mut self) {
        let from = self.log.partition_point(|record| record.place() <= self.projected);
        let pending = self.log[from..].to_vec();
        for record in pending {
            self.projected = record.place();
            let subject = record.stream.strip_prefix("$$").unwrap_or(&record.stream);
            let is_soft_delete = subject != record.stream && record.data == json!({"$tb": MAX}).to_string();
            if subject.starts_with('$') || (subject != record.stream && !is_soft_delete) {
                continue;
            }
            let mut tag = json!({"$v": "3:-1:1:4", "$c": record.commit, "$p": record.prepare});
            let is_deletion = is_soft_delete || record.revision == MAX;
            if is_deletion {
                tag["$deleted"] = (-1).into();
            }
            if let Some((category, _)) = subject.split_once('-') {
                self.link(&format!("$ce-{category}"), &record, tag.clone());
            }
            if record.event_type != "$>" {
                self.link(
                    &format!("$et-{}", if is_deletion { "$deleted" } else { &record.event_type }),
                    &record,
                    tag,
                );
            }
        }
    }

    /// The links so far are hidden, and revisions go on.
    pub fn reset_projections(&mut self) {
        for (stream, last) in self.lasts.clone() {
            if stream.starts_with("$ce-") || stream.starts_with("$et-") {
                self.set_metadata(&stream, json!({"$tb": last + 1}));
            }
        }
        self.projected = (0, 0);
    }

    pub fn step_clock_back(&mut self, seconds: i64) {
        self.ticks -= seconds * TICKS_PER_SECOND;
    }
}
