//! Which event goes where.

use std::ops::Range;

use leat_client::{NewEvent, Uuid};

use super::Tally;

pub const CATEGORIES: u64 = 10;
/// How many values the field `region` has.
pub const REGIONS: u64 = 100;
/// Events in one append of a bulk load.
pub const BATCH: u64 = 1_000;
pub const EVENT_TYPE: &str = "Measured";
const EVENT_BYTES: usize = 256;

/// Events, numbered from 0. They are assigned to streams round-robin, and so are the streams to categories.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// A random part of every stream name, so that no two workloads share a stream.
    id: u32,
    pub events: u64,
    pub streams: u64,
}

impl Workload {
    pub fn new(events: u64, streams: u64) -> Self {
        Self { id: Uuid::new_v4().as_fields().0, events, streams }
    }

    /// What the names of its streams start with.
    pub fn prefix(self) -> String {
        format!("bench_{:08x}_", self.id)
    }

    pub fn category(self, category: u64) -> String {
        format!("{}{category}", self.prefix())
    }

    pub fn index(self, category: u64) -> String {
        format!("$idx-ce-{}", self.category(category))
    }

    pub fn category_of(self, event: u64) -> u64 {
        event % self.streams % CATEGORIES
    }

    pub fn stream_of(self, event: u64) -> String {
        format!("bench_{:08x}_{}-{}", self.id, self.category_of(event), event % self.streams)
    }

    /// The revision that the event's stream has before it.
    pub fn revision_before(self, event: u64) -> Option<u64> {
        (event / self.streams).checked_sub(1)
    }

    /// Formatted as PostgreSQL prints `jsonb`, so that a store which keeps it as `jsonb` returns the same bytes.
    pub fn data(event: u64) -> String {
        let end = format!(r#"", "total": 19.95, "number": {event}, "region": "r{}"}}"#, event % REGIONS);
        let start = r#"{"note": ""#;
        [start, &"x".repeat(EVENT_BYTES - start.len() - end.len()), &end].concat()
    }

    pub fn event(self, event: u64) -> NewEvent {
        NewEvent::json(self.stream_of(event), EVENT_TYPE, Self::data(event))
    }

    pub fn batches(self, size: u64) -> impl Iterator<Item = Range<u64>> {
        (0..self.events).step_by(size as usize).map(move |first| first..self.events.min(first + size))
    }

    pub fn tally(self) -> Tally {
        (0..self.events).map(Self::data).collect()
    }

    pub fn tally_of(self, category: u64) -> Tally {
        (0..self.events).filter(|&event| self.category_of(event) == category).map(Self::data).collect()
    }
}
