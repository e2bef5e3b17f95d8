//! One commit in the making.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use uuid::Uuid;

use super::recent::Place;
use super::verdict::{self, Ids, Verdict};
use super::{Commit, Head, Ledger, RuleChange};
use crate::retention::{metadata_deleted, metadata_truncated};
use crate::write::Part;
use crate::{
    Append, Conflict, ContentType, Event, EventId, EventRef, EventType, Expected, NewEvent, Refusal,
    Retention, Revision, StreamName, Write, Written,
};

pub(super) struct Batch<'a> {
    ledger: &'a mut Ledger,
    head: Head,
    events: Vec<Arc<Event>>,
    /// The evidence, and the events planned so far.
    known: HashMap<EventRef, Arc<Event>>,
    /// Streams whose rules have changed.
    ruled: BTreeSet<StreamName>,
}

impl<'a> Batch<'a> {
    pub fn new(ledger: &'a mut Ledger, evidence: Vec<Arc<Event>>, head: Head) -> Self {
        let known = evidence.into_iter().map(|event| (event.reference(), event)).collect();
        Self { ledger, head, events: Vec::new(), known, ruled: BTreeSet::new() }
    }

    pub fn apply(&mut self, write: &Write) -> Result<Written, Refusal> {
        match write {
            Write::Append(append) => self.append(append),
            Write::Delete { stream, expected } => self.delete(stream, *expected),
            Write::Tombstone { stream, expected } => self.tombstone(stream, *expected),
        }
    }

    pub fn finish(self, after: Head) -> Option<Commit> {
        let change = |stream: &StreamName| {
            let state = self.ledger.cache.stream(stream);
            RuleChange {
                stream: stream.clone(),
                last_metadata: state.last_metadata,
                retention: state.retention,
            }
        };
        let rules = self.ruled.iter().map(change).collect();
        (!self.events.is_empty()).then_some(Commit { after, head: self.head, events: self.events, rules })
    }

    fn append(&mut self, append: &Append) -> Result<Written, Refusal> {
        let verdicts: Vec<Verdict> = append.parts.iter().map(|part| self.judge(append, part)).collect();
        if let Some(replay) = replay(append, &verdicts) {
            return Ok(replay);
        }
        // A replay of some streams beside new events for others is a conflict too.
        let failed = append.parts.iter().enumerate().filter(|&(check, _)| verdicts[check] != Verdict::Accept);
        let conflicts: Vec<_> =
            failed.map(|(check, part)| self.conflict(check, &part.stream, part.expected)).collect();
        if !conflicts.is_empty() {
            return Err(Refusal::Conflict(conflicts));
        }
        self.claim_sequences(append)?;

        let written = || append.parts.iter().filter(|part| append.writes(part));
        let recreated: BTreeMap<StreamName, Revision> = written()
            .map(|part| part.stream.subject())
            .map(|subject| (self.ledger.cache.stream(&subject), subject))
            .filter(|(state, _)| state.is_soft_deleted())
            .map(|(state, subject)| (subject, state.next_revision()))
            .collect();
        for (part, event) in append.events() {
            self.push(&append.parts[part].stream, event.clone());
        }
        let revisions =
            written().map(|part| (part.stream.clone(), self.ledger.cache.stream(&part.stream).last));
        let outcome = Written { position: self.head.position, revisions: revisions.collect() };
        for (stream, first) in recreated {
            let current = self.newest_metadata(&stream);
            self.push_metadata(&stream, metadata_truncated(current.as_deref(), first));
        }
        Ok(outcome)
    }

    fn delete(&mut self, stream: &StreamName, expected: Expected) -> Result<Written, Refusal> {
        let state = self.ledger.cache.stream(stream);
        if !verdict::allows_change(expected, &state) || state.last.or(state.last_metadata).is_none() {
            return Err(Refusal::Conflict(vec![self.conflict(0, stream, expected)]));
        }
        self.push_metadata(stream, metadata_deleted(self.newest_metadata(stream).as_deref()));
        Ok(Written { position: self.head.position, revisions: Vec::new() })
    }

    fn tombstone(&mut self, stream: &StreamName, expected: Expected) -> Result<Written, Refusal> {
        if !verdict::allows_change(expected, &self.ledger.cache.stream(stream)) {
            return Err(Refusal::Conflict(vec![self.conflict(0, stream, expected)]));
        }
        let state = self.ledger.cache.stream_mut(stream);
        state.last = Some(Revision::MAX);
        state.retention = Retention::DELETED;
        self.ruled.insert(stream.clone());
        let tombstone = self.system_event(EventType::tombstone(), ContentType::Binary, Bytes::new());
        self.record(stream, Revision::MAX, tombstone);
        Ok(Written { position: self.head.position, revisions: Vec::new() })
    }

    fn judge(&self, append: &Append, part: &Part) -> Verdict {
        let state = self.ledger.cache.stream(&part.stream);
        if append.writes(part) {
            verdict::of_append(
                part.expected,
                &state,
                &part.events,
                &StreamIds { batch: self, stream: &part.stream },
            )
        } else if verdict::holds(part.expected, &state) {
            Verdict::Accept
        } else {
            Verdict::Conflict
        }
    }

    fn conflict(&self, check: usize, stream: &StreamName, expected: Expected) -> Conflict {
        let actual = verdict::actual(&self.ledger.cache.stream(stream));
        Conflict { check, stream: stream.clone(), expected, actual }
    }

    /// Changes nothing unless every sequence is above the one before it.
    fn claim_sequences(&mut self, append: &Append) -> Result<(), Refusal> {
        let mut claimed = BTreeMap::new();
        for origin in append.events().filter_map(|(_, event)| event.origin) {
            let (originator, sequence) = (origin.originator, origin.sequence);
            let last = claimed.insert(originator, sequence).or(*self.ledger.cache.last_sequence(originator));
            if let Some(last) = last.filter(|&last| last >= sequence) {
                return Err(Refusal::StaleSequence { originator, sequence, last });
            }
        }
        for (originator, sequence) in claimed {
            *self.ledger.cache.last_sequence(originator) = Some(sequence);
        }
        Ok(())
    }

    fn newest_metadata(&self, stream: &StreamName) -> Option<Arc<Event>> {
        let revision = self.ledger.cache.stream(stream).last_metadata?;
        self.known.get(&EventRef { stream: stream.metadata_stream()?, revision }).cloned()
    }

    fn push_metadata(&mut self, stream: &StreamName, data: Bytes) {
        let metadata_stream = stream.metadata_stream().expect("a valid write deletes no metadata stream");
        self.push(&metadata_stream, self.system_event(EventType::metadata(), ContentType::Json, data));
    }

    fn system_event(&self, event_type: EventType, content_type: ContentType, data: Bytes) -> NewEvent {
        let id = EventId(Uuid::new_v5(&self.head.token, &self.head.position.0.to_be_bytes()));
        NewEvent { id, event_type, content_type, data, metadata: Bytes::new(), origin: None }
    }

    /// Adds an event at the end of its stream.
    fn push(&mut self, stream: &StreamName, event: NewEvent) {
        let subject = stream.subject();
        let state = self.ledger.cache.stream_mut(&subject);
        let revision = if stream.is_metadata() {
            state.retention = Retention::from_metadata(event.content_type, &event.data);
            self.ruled.extend([subject, stream.clone()]);
            *state.last_metadata.insert(state.of_metadata_stream().next_revision())
        } else {
            *state.last.insert(state.next_revision())
        };
        self.record(stream, revision, event);
    }

    fn record(&mut self, stream: &StreamName, revision: Revision, new: NewEvent) {
        let is_indexed = !stream.is_system() && !new.event_type.is_system();
        self.head.position = self.head.position.next();
        let event = Arc::new(Event {
            position: self.head.position,
            stream: stream.clone(),
            revision,
            created: self.head.created,
            ordinals: is_indexed.then(|| self.ledger.cache.take_ordinals(stream, &new.event_type)),
            id: new.id,
            event_type: new.event_type,
            content_type: new.content_type,
            data: new.data,
            metadata: new.metadata,
            origin: new.origin,
        });
        self.ledger.recent.remember(&event);
        self.known.insert(event.reference(), Arc::clone(&event));
        self.events.push(event);
    }
}

/// The answer to an append whose every written stream is a replay. Its other checks held the first time.
fn replay(append: &Append, verdicts: &[Verdict]) -> Option<Written> {
    let written = append.parts.iter().zip(verdicts).filter(|(part, _)| append.writes(part));
    let places: Vec<(&Part, Place)> = written
        .map(|(part, verdict)| if let Verdict::Replay(place) = verdict { Some((part, *place)) } else { None })
        .collect::<Option<_>>()?;
    Some(Written {
        position: places.iter().map(|(_, place)| place.position).max()?,
        revisions: places.iter().map(|(part, place)| (part.stream.clone(), Some(place.revision))).collect(),
    })
}

struct StreamIds<'a> {
    batch: &'a Batch<'a>,
    stream: &'a StreamName,
}

impl Ids for StreamIds<'_> {
    fn at(&self, revision: Revision) -> Option<(EventId, Place)> {
        let event = self.batch.known.get(&EventRef { stream: self.stream.clone(), revision })?;
        Some((event.id, event.as_ref().into()))
    }

    fn recent(&self, id: EventId) -> Option<Place> {
        self.batch.ledger.recent.find(self.stream, id)
    }
}
