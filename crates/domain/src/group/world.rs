//! A group with a source, a parked stream and a clock around it, for tests.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::*;
use crate::access::LoginName;
use crate::{Entry, Event, EventId, NewEvent, Resolution, Revision, Source, Start};

pub const PAGE: usize = 8;

pub struct World {
    pub group: Group,
    pub now: Instant,
    /// The event at index `n` has the offset and the id `n`, unless a test changes that.
    pub source: Vec<Entry>,
    pub parked: Vec<Entry>,
    pub reads: Reads,
    /// How many events [`Self::run`] has read from the source.
    pub events_read: usize,
    consumers: u64,
}

/// What a consumer got: its id, the source offset of the event, and the retry count.
pub type Got = (u64, u64, u32);

pub fn id(offset: u64) -> EventId {
    EventId(Uuid::from_u128(offset.into()))
}

pub fn source_offset(entry: &Entry) -> u64 {
    entry.resolved().position.0
}

pub fn span(entries: &[Entry], wanted: Range<Offset>) -> Span {
    let inside = entries.iter().filter(|entry| wanted.contains(&entry.offset));
    let entries: Vec<Entry> = inside.take(PAGE).cloned().collect();
    let end = if entries.len() == PAGE { entries[PAGE - 1].offset.next() } else { wanted.end };
    Span { offsets: wanted.start..end, entries }
}

impl World {
    pub fn new(settings: Settings) -> Self {
        Self {
            group: Group::new(settings, false, Progress::starting_at(Offset::ZERO)),
            now: Instant::now(),
            source: Vec::new(),
            parked: Vec::new(),
            reads: Reads::default(),
            events_read: 0,
            consumers: 0,
        }
    }

    pub fn end(&self) -> Offset {
        self.source.last().map_or(Offset::ZERO, |entry| entry.offset.next())
    }

    pub fn append(&mut self, stream: &str) -> &mut Event {
        let offset = self.end();
        let event = Arc::new(Event::sample(stream, offset.0, offset.0));
        self.source.push(Entry { offset, event, resolution: Resolution::Plain });
        Arc::get_mut(&mut self.source.last_mut().unwrap().event).unwrap()
    }

    /// Appends a resolved link to a new event of `stream`.
    pub fn link_to(&mut self, stream: &str) {
        let offset = self.end();
        let target = Event::sample(stream, offset.0, offset.0);
        let link = NewEvent::link(id(offset.0), &target.reference(), Default::default());
        let event = self.append("links");
        event.event_type = link.event_type;
        event.data = link.data;
        self.source.last_mut().unwrap().resolution = Resolution::Target(Arc::new(target));
    }

    /// Leaves the links to this stream's events without their targets.
    pub fn delete(&mut self, stream: &str) {
        for entry in self.source.iter_mut().chain(&mut self.parked) {
            if entry.event.link_target().is_some_and(|target| target.stream.as_str() == stream) {
                entry.resolution = Resolution::Dangling;
            }
        }
    }

    /// One event for each character, in the stream of that name.
    pub fn write(&mut self, streams: &str) {
        streams.chars().for_each(|stream| _ = self.append(&stream.to_string()));
    }

    pub fn join(&mut self, window: usize) -> ConsumerId {
        self.join_as("ann", window)
    }

    pub fn leave(&mut self, consumer: ConsumerId) {
        self.group.leave(consumer, self.now);
    }

    pub fn join_as(&mut self, user: &str, window: usize) -> ConsumerId {
        self.consumers += 1;
        self.group.join(ConsumerId(self.consumers), window, Some(LoginName::new(user).unwrap())).unwrap();
        ConsumerId(self.consumers)
    }

    pub fn say(&mut self, offsets: impl IntoIterator<Item = u64>, verdict: Verdict) {
        self.group.settle(&offsets.into_iter().map(id).collect::<Vec<_>>(), &verdict, self.now);
    }

    pub fn restart_from(&mut self, saved: &str) {
        self.group = Group::new(self.group.settings, false, Progress::decode(saved).unwrap());
    }

    pub fn restart(&mut self) {
        self.restart_from(&self.group.progress().encode());
    }

    /// Writes the links that the parked stream lacks, and returns where each stands.
    pub fn write_links(&mut self, parked: &Parked) -> Vec<Offset> {
        let mut pending = PendingLinks::new(parked, Uuid::nil(), "");
        pending.look_in(&self.parked[parked.end().0 as usize..]);
        for NewEvent { id, event_type, data, metadata, .. } in pending.unwritten() {
            let event = Event { id, event_type, data, metadata, ..Event::sample("p", 0, 0) };
            let target = event.link_target().unwrap();
            let target = self.source.iter().map(Entry::resolved).find(|event| event.reference() == target);
            let resolution = target.cloned().map_or(Resolution::Dangling, Resolution::Target);
            let offset = Offset(self.parked.len() as u64);
            self.parked.push(Entry { offset, event: Arc::new(event), resolution });
        }
        pending.appended(Revision(self.parked.len().saturating_sub(1) as u64));
        pending.revisions()
    }

    pub fn status(&self) -> GroupStatus {
        let definition = Definition {
            incarnation: Uuid::nil(),
            source: Source::Log(None),
            start: Start::BEGINNING,
            settings: self.group.settings,
            paused: false,
        };
        GroupStatus::new(definition, &self.group)
    }

    pub fn poll(&mut self) -> Vec<ConsumerBatch> {
        let work = self.group.poll(self.now);
        self.reads = work.reads;
        work.batches
    }

    /// Does all that the group asks for, until it asks for nothing more.
    pub fn run(&mut self) -> Vec<Got> {
        let mut got = Vec::new();
        loop {
            let batches = self.poll();
            for ConsumerBatch { consumer, deliveries, cost } in &batches {
                self.group.taken(*consumer, *cost);
                got.extend(deliveries.iter().map(|d| (consumer.0, source_offset(&d.entry), d.retry_count)));
            }
            let parked = self.group.parked().clone();
            let revisions = self.write_links(&parked);
            self.group.linked(&revisions);
            match self.reads.clone() {
                Reads { parked: Some(wanted), .. } => self.group.read_parked(span(&self.parked, wanted)),
                Reads { again: Some(wanted), .. } => {
                    let span = self.read_source(wanted);
                    self.group.read_again(span);
                }
                Reads { ahead: Some(from), .. } if from < self.end() => {
                    let span = self.read_source(from..self.end());
                    self.group.read_ahead(span);
                }
                _ if batches.is_empty() => return got,
                _ => {}
            }
        }
    }

    fn read_source(&mut self, wanted: Range<Offset>) -> Span {
        let span = span(&self.source, wanted);
        self.events_read += span.entries.len();
        span
    }

    pub fn offsets(&mut self) -> Vec<u64> {
        self.run().into_iter().map(|(_, offset, _)| offset).collect()
    }

    pub fn wait(&mut self, seconds: u64) -> Vec<Got> {
        self.now += Duration::from_secs(seconds);
        self.run()
    }

    pub fn parked_offsets(&self) -> Vec<u64> {
        self.parked.iter().map(source_offset).collect()
    }
}
