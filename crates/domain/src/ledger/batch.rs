//! Builds one commit, write by write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use uuid::Uuid;

use super::decision::{self, Decision, Original, Originals, StoredAt};
use super::{
    Assumed, Attempt, Commit, EarlierTries, Evidence, FoundReceipts, Head, Ledger, Receipt, ReceiptKey,
    RuleChange,
};
use crate::cluster::Role;
use crate::retention::{metadata_deleted, metadata_truncated};
use crate::write::Part;
use crate::{
    Append, Conflict, ContentType, Event, EventId, EventRef, EventType, Expected, NewEvent, Refusal,
    Retention, Revision, StateChange, StreamName, StreamState, Timestamp, Write, Written,
};

pub(super) struct CommitBuilder<'a> {
    pub ledger: &'a mut Ledger,
    pub head: Head,
    /// The `created` time of the batch's events, unless their append supplies one.
    now: Timestamp,
    events: Vec<Arc<Event>>,
    receipts: Vec<Receipt>,
    known: Known,
    found_receipts: FoundReceipts,
    /// Streams whose metadata or retention has changed in this batch.
    pub ruled: BTreeSet<StreamName>,
    /// The newest value for each role and key.
    state: HashMap<(Role, Bytes), Option<Bytes>>,
    staged: Vec<u64>,
}

/// The events that were fetched as evidence, and those planned so far.
#[derive(Default)]
struct Known {
    events: HashMap<EventRef, Arc<Event>>,
    /// The highest revision with each id.
    revisions: HashMap<(StreamName, EventId), Revision>,
}

impl Known {
    fn add(&mut self, event: Arc<Event>) {
        let revision = self.revisions.entry((event.stream.clone(), event.id)).or_default();
        *revision = event.revision.max(*revision);
        self.events.insert(event.reference(), event);
    }

    fn at(&self, stream: &StreamName, revision: Revision) -> Option<&Arc<Event>> {
        self.events.get(&EventRef { stream: stream.clone(), revision })
    }
}

impl<'a> CommitBuilder<'a> {
    pub fn new(ledger: &'a mut Ledger, evidence: Evidence, head: Head) -> Self {
        let mut known = Known::default();
        evidence.events.into_iter().for_each(|event| known.add(event));
        Self {
            ledger,
            head,
            now: head.created,
            events: Vec::new(),
            receipts: Vec::new(),
            known,
            found_receipts: evidence.receipts,
            ruled: BTreeSet::new(),
            state: HashMap::default(),
            staged: Vec::new(),
        }
    }

    pub fn apply(&mut self, attempt: Attempt<'_>) -> Result<Written, Refusal> {
        let write = attempt.write;
        let before = self.head.position;
        let outcome = match write {
            Write::Append(append @ Append { given: Some(given), .. }) => self.append_given(append, given),
            Write::Append(append) => self.append(append, attempt.earlier),
            Write::Delete { stream, expected } => self.delete(stream, *expected),
            Write::Tombstone { stream, expected } => self.tombstone(stream, *expected),
        };
        if self.head.position > before {
            for StateChange { role, key, value } in write.state().iter().cloned() {
                self.state.insert((role, key), value);
            }
        }
        outcome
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
        let state =
            self.state.into_iter().map(|((role, key), value)| StateChange { role, key, value }).collect();
        let created = self.events.last().map_or(after.created, |last| last.created);
        let commit = Commit {
            after,
            head: Head { created, ..self.head },
            events: self.events,
            rules,
            receipts: self.receipts,
            state,
            staged: self.staged,
            assumed: Assumed::default(),
        };
        (commit.head.position > after.position).then_some(commit)
    }

    fn append(&mut self, append: &Append, earlier: EarlierTries) -> Result<Written, Refusal> {
        let key = ReceiptKey::of(append);
        if let Some(replay) = self.check(append, key, earlier)? {
            return Ok(replay);
        }
        self.claim_sequences(append)?;
        self.staged.extend(&append.staged);

        let written = || append.parts.iter().filter(|part| append.writes(part));
        let recreated: BTreeMap<StreamName, Revision> = written()
            .map(|part| part.stream.subject())
            .map(|subject| (self.ledger.cache.stream(&subject), subject))
            .filter(|(state, _)| state.is_soft_deleted())
            .map(|(state, subject)| (subject, state.next_revision()))
            .collect();
        let events_before = self.events.len();
        let position_before = self.head.position;
        for (part, event) in append.events() {
            self.push(&append.parts[part].stream, event.clone());
        }
        if let Some(key) = key {
            let is_assumed_new = !self.found_receipts.contains_key(&key);
            self.receipts.push(Receipt {
                key,
                position: self.events[events_before].position,
                is_assumed_new,
            });
        }
        let revisions =
            written().map(|part| (part.stream.clone(), self.ledger.cache.stream(&part.stream).last));
        let outcome = Written { position: self.head.position, revisions: revisions.collect() };
        for (stream, first) in recreated {
            let current = self.newest_metadata(&stream);
            let id = match &current {
                Some(current) if current.position > position_before => id_of_rewrite(current.id),
                _ => self.system_id(),
            };
            self.push_metadata(&stream, id, metadata_truncated(current.as_deref(), first));
        }
        Ok(outcome)
    }

    /// Returns the original answer if the append is a retry, and `None` if it is new and may be stored.
    fn check(
        &self,
        append: &Append,
        key: Option<ReceiptKey>,
        earlier: EarlierTries,
    ) -> Result<Option<Written>, Refusal> {
        let lookup = key.and_then(|key| self.found_receipts.get(&key));
        let has_receipt = matches!(lookup, Some(Some(_)));
        let evidence_for = |part| PartEvidence::new(self, part, earlier, has_receipt);
        let decisions: Vec<Decision> =
            append.parts.iter().map(|part| evidence_for(part).decide(append)).collect();
        if let Some(replay) = replay(append, &decisions) {
            return Ok(Some(replay));
        }
        self.check_author(append)?;
        if decisions.iter().all(|&decision| decision == Decision::Accept) {
            return Ok(None);
        }
        // Appends are atomic, so one stream that certainly lacks its events proves that no earlier try was stored.
        let is_searched = key.is_none() || lookup.is_some();
        let rules_out_earlier_tries = is_searched
            && append.parts.iter().zip(&decisions).any(|(part, decision)| {
                let is_replay = matches!(decision, Decision::Replay(_));
                !part.events.is_empty() && !is_replay && !evidence_for(part).may_hide_original()
            });
        // A replay of some streams beside new events for others is a conflict too.
        let failed =
            append.parts.iter().enumerate().filter(|&(check, _)| decisions[check] != Decision::Accept);
        let conflicts = failed.map(|(check, part)| Conflict {
            rules_out_earlier_tries,
            ..self.conflict(check, &part.stream, part.expected)
        });
        Err(Refusal::Conflict(conflicts.collect()))
    }

    fn check_author(&self, append: &Append) -> Result<(), Refusal> {
        let Some(author) = &append.author else { return Ok(()) };
        for part in append.parts.iter().filter(|part| part.sets_metadata()) {
            let stream = part.stream.subject();
            let state = self.ledger.cache.stream(&stream);
            // A tombstoned stream refuses the write anyway, and its metadata may be scavenged.
            if !state.is_tombstoned() {
                let newest = self.newest_metadata(&stream);
                author.check(&stream, &state, newest.as_deref(), &part.events).map_err(Refusal::Denied)?;
            }
        }
        Ok(())
    }

    fn delete(&mut self, stream: &StreamName, expected: Expected) -> Result<Written, Refusal> {
        let state = self.ledger.cache.stream(stream);
        if !decision::allows_change(expected, &state) || state.last.or(state.last_metadata).is_none() {
            return Err(Refusal::Conflict(vec![self.conflict(0, stream, expected)]));
        }
        self.push_metadata(
            stream,
            self.system_id(),
            metadata_deleted(self.newest_metadata(stream).as_deref()),
        );
        Ok(Written { position: self.head.position, revisions: Vec::new() })
    }

    fn tombstone(&mut self, stream: &StreamName, expected: Expected) -> Result<Written, Refusal> {
        if !decision::allows_change(expected, &self.ledger.cache.stream(stream)) {
            return Err(Refusal::Conflict(vec![self.conflict(0, stream, expected)]));
        }
        let state = self.ledger.cache.stream_mut(stream);
        state.last = Some(Revision::MAX);
        state.retention = Retention::DELETED;
        self.ruled.insert(stream.clone());
        let tombstone =
            system_event(self.system_id(), EventType::tombstone(), ContentType::Binary, Bytes::new());
        self.record(stream, Revision::MAX, tombstone);
        Ok(Written { position: self.head.position, revisions: Vec::new() })
    }

    fn conflict(&self, check: usize, stream: &StreamName, expected: Expected) -> Conflict {
        let actual = decision::actual(&self.ledger.cache.stream(stream));
        Conflict { check, stream: stream.clone(), expected, actual, rules_out_earlier_tries: false }
    }

    /// Records the append's envelope sequences. Fails, and changes nothing, unless each originator's sequences ascend.
    pub fn claim_sequences(&mut self, append: &Append) -> Result<(), Refusal> {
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
        self.known.at(&stream.metadata_stream()?, revision).cloned()
    }

    fn push_metadata(&mut self, stream: &StreamName, id: EventId, data: Bytes) {
        let metadata_stream = stream.metadata_stream().expect("a valid write deletes no metadata stream");
        self.push(&metadata_stream, system_event(id, EventType::metadata(), ContentType::Json, data));
    }

    fn system_id(&self) -> EventId {
        EventId(Uuid::new_v5(&self.head.token, &self.head.position.0.to_be_bytes()))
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
        let is_indexed = new.is_indexed_in(stream);
        self.head.position = self.head.position.next();
        let ordinals = is_indexed.then(|| self.ledger.cache.take_ordinals(stream, &new.event_type));
        self.add(new.stored(self.head.position, stream.clone(), revision, self.now, ordinals));
    }

    pub fn add(&mut self, event: Event) {
        let event = Arc::new(event);
        self.known.add(Arc::clone(&event));
        self.events.push(event);
    }
}

fn system_event(id: EventId, event_type: EventType, content_type: ContentType, data: Bytes) -> NewEvent {
    NewEvent { id, event_type, content_type, data, metadata: Bytes::new(), origin: None }
}

/// Metadata that re-creates its stream is followed at once by a copy with `$tb` set, which hides it. The copy's id
/// shows that it stands for the original, whose retry would otherwise undo that `$tb`.
fn id_of_rewrite(original: EventId) -> EventId {
    EventId(Uuid::new_v5(&original.0, b"rewrite"))
}

/// The original answer, if the append is a retry on every stream that it writes. Its checks of other streams are
/// ignored, since they passed the first time.
fn replay(append: &Append, decisions: &[Decision]) -> Option<Written> {
    let written = append.parts.iter().zip(decisions).filter(|(part, _)| append.writes(part));
    let places: Vec<(&Part, StoredAt)> = written
        .map(
            |(part, decision)| {
                if let Decision::Replay(place) = decision { Some((part, *place)) } else { None }
            },
        )
        .collect::<Option<_>>()?;
    Some(Written {
        position: places.iter().map(|(_, place)| place.position).max()?,
        revisions: places.iter().map(|(part, place)| (part.stream.clone(), Some(place.revision))).collect(),
    })
}

/// What the batch knows about one stream of an append.
struct PartEvidence<'a> {
    batch: &'a CommitBuilder<'a>,
    part: &'a Part,
    state: StreamState,
    earlier: EarlierTries,
    has_receipt: bool,
}

impl<'a> PartEvidence<'a> {
    fn new(batch: &'a CommitBuilder<'a>, part: &'a Part, earlier: EarlierTries, has_receipt: bool) -> Self {
        Self { batch, part, state: batch.ledger.cache.stream(&part.stream), earlier, has_receipt }
    }

    fn decide(&self, append: &Append) -> Decision {
        if !append.staged.is_empty() {
            if self.state.is_tombstoned() { Decision::Conflict } else { Decision::Accept }
        } else if append.writes(self.part) {
            decision::of_append(self.part.expected, &self.state, &self.part.events, self)
        } else if decision::holds(self.part.expected, &self.state) {
            Decision::Accept
        } else {
            Decision::Conflict
        }
    }

    fn may_hide_original(&self) -> bool {
        decision::may_hide_original(self.part.expected, &self.state, &self.part.events, self)
    }

    /// Whether a hidden event counts as an original all the same, since storing it again could only do harm.
    fn counts_though_hidden(&self, event: &Event) -> bool {
        let state = &self.state;
        let end_of_copy = state.next_revision().0.saturating_add(self.part.events.len() as u64);
        let would_hide_copy = !state.is_soft_deleted() && end_of_copy <= state.retention.truncate_before.0;
        let newest = state.last.and_then(|last| self.batch.known.at(&event.stream, last));
        let is_rewritten =
            event.stream.is_metadata() && newest.is_some_and(|newest| newest.id == id_of_rewrite(event.id));
        // If an earlier try of this same call stored the event, the caller must get the answer that was lost.
        would_hide_copy || is_rewritten || self.earlier.may_have_written(event.position)
    }
}

impl Originals for PartEvidence<'_> {
    fn at(&self, revision: Revision) -> Option<Original> {
        let event = self.batch.known.at(&self.part.stream, revision)?;
        let is_shown = self.state.retention.shows(event, self.state.last?, self.batch.now);
        Some(Original {
            id: event.id,
            place: StoredAt { revision, position: event.position },
            is_hidden: !is_shown && !self.counts_though_hidden(event),
        })
    }

    fn newest_with(&self, id: EventId) -> Option<Original> {
        self.at(*self.batch.known.revisions.get(&(self.part.stream.clone(), id))?)
    }

    fn has_receipt(&self) -> bool {
        self.has_receipt
    }
}
