//! Planning without loading the counters that the cache lacks, which saves a round trip.
//!
//! The ledger assumes that such a stream is as its append expects, and counts from zero where nothing is expected. The
//! store checks that in the commit, adds the true counters to the events' numbers, and reports them.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::counters::Cache;
use super::{Attempt, Commit, CounterNames, Counters, Evidence, EvidenceNeeded, FoundReceipts, Head};
use super::{Ledger, Plan, ReceiptLookup};
use crate::write::Part;
use crate::{
    Category, EventType, Expected, Ordinal, Refusal, Revision, StreamName, StreamState, Timestamp, Write,
    Written,
};

/// No stream gets this far. A higher expectation is looked up, so that adding to it cannot overflow.
const ASSUMED_REVISION_MAX: Revision = Revision(1 << 62);

/// The counters that a commit was planned without. Each has an event in the commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assumed {
    pub streams: Vec<AssumedStream>,
    /// Their events' ordinals count from zero.
    pub categories: Vec<Category>,
    pub types: Vec<EventType>,
}

/// A stream that is assumed not to be deleted. Its other rules cannot change what becomes of a new append.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssumedStream {
    pub name: StreamName,
    /// The revision that its first event in the commit was given.
    pub next: Revision,
    /// If not, the stream may be longer than that.
    pub is_exact: bool,
}

impl AssumedStream {
    fn of(part: &Part) -> Option<Self> {
        let (next, is_exact) = match part.expected {
            Expected::Any => (Revision::ZERO, false),
            Expected::Exists => (Revision(1), false),
            Expected::NoStream => (Revision::ZERO, true),
            Expected::Revision(last) if last < ASSUMED_REVISION_MAX => (last.next(), true),
            Expected::Revision(_) | Expected::SoftDeleted | Expected::Tombstoned => return None,
        };
        let is_plain_append = !part.events.is_empty() && !part.stream.is_metadata();
        is_plain_append.then(|| Self { name: part.stream.clone(), next, is_exact })
    }

    /// What must be added to its events' revisions, or `None` if the assumption is wrong.
    pub fn shift(&self, state: &StreamState) -> Option<u64> {
        let shift = state.next_revision().0.checked_sub(self.next.0)?;
        let is_deleted = state.is_soft_deleted() || state.is_tombstoned();
        (!is_deleted && (shift == 0 || !self.is_exact)).then_some(shift)
    }
}

impl Assumed {
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty() && self.categories.is_empty() && self.types.is_empty()
    }

    pub fn names(&self) -> CounterNames {
        CounterNames {
            streams: self.streams.iter().map(|stream| stream.name.clone()).collect(),
            categories: self.categories.clone(),
            types: self.types.clone(),
            originators: Vec::new(),
        }
    }

    /// `None` if an assumption is wrong.
    fn stream_shifts(&self, counters: &Counters) -> Option<HashMap<StreamName, u64>> {
        let streams = self.streams.iter().zip(&counters.streams);
        streams.map(|(stream, state)| Some((stream.name.clone(), stream.shift(state)?))).collect()
    }
}

fn next_ordinal(last: &Option<Ordinal>) -> u64 {
    last.map_or(0, |last| last.next().0)
}

impl Commit {
    /// Gives the events their true numbers, after which nothing is assumed. `counters` answers [`Assumed::names`].
    /// Returns false, and changes nothing, if an assumption is wrong.
    #[must_use]
    pub fn shift(&mut self, counters: &Counters) -> bool {
        let Some(streams) = self.assumed.stream_shifts(counters) else { return false };
        let assumed = std::mem::take(&mut self.assumed);
        let categories: HashMap<&str, u64> = assumed
            .categories
            .iter()
            .map(Category::as_str)
            .zip(counters.categories.iter().map(next_ordinal))
            .collect();
        let types: HashMap<&EventType, u64> =
            assumed.types.iter().zip(counters.types.iter().map(next_ordinal)).collect();
        for event in &mut self.events {
            let event = Arc::make_mut(event);
            event.revision.0 += streams.get(&event.stream).unwrap_or(&0);
            if let Some(ordinals) = &mut event.ordinals {
                ordinals.in_category.0 += categories.get(event.stream.category()).unwrap_or(&0);
                ordinals.in_type.0 += types.get(&event.event_type).unwrap_or(&0);
            }
        }
        true
    }
}

impl Ledger {
    /// Plans a batch without loading the `missing` counters. Returns `None` unless the batch needs nothing else from
    /// the store, and every append to such a stream is accepted. A refusal or a replay must rest on facts.
    pub fn plan_assuming(
        &mut self,
        attempts: &[Attempt<'_>],
        missing: &CounterNames,
        token: Uuid,
        now: Timestamp,
    ) -> Option<Plan> {
        if !missing.originators.is_empty()
            || !attempts.iter().all(is_first_try_of_plain_append)
            || !self.receipts_needed(attempts, ReceiptLookup::WhereNeeded).is_empty()
        {
            return None;
        }
        let writes: Vec<&Write> = attempts.iter().map(|attempt| attempt.write).collect();
        let streams = assume_streams(&writes, &missing.streams)?;
        let state =
            |stream: &AssumedStream| StreamState { last: stream.next.previous(), ..StreamState::default() };
        let counters = Counters {
            streams: streams.iter().map(state).collect(),
            categories: vec![None; missing.categories.len()],
            types: vec![None; missing.types.len()],
            originators: Vec::new(),
        };
        self.cache.learn(missing.clone(), counters);
        if self.evidence_needed(&writes, &FoundReceipts::new()) != EvidenceNeeded::default() {
            self.cache.forget(missing);
            return None;
        }

        let after = self.head;
        let mut plan = self.plan(attempts, Evidence::default(), token, now);
        match &mut plan.commit {
            Some(commit) if writes_to_all(commit, &streams) => {
                commit.assumed = Assumed { streams, ..self.assume_ordinals(commit, missing) };
                Some(plan)
            }
            _ => {
                self.discard(after, attempts);
                None
            }
        }
    }

    /// Those of the `missing` categories and types from which the commit takes ordinals. The store reports no others,
    /// so they leave the cache.
    fn assume_ordinals(&mut self, commit: &Commit, missing: &CounterNames) -> Assumed {
        let indexed = || commit.events.iter().filter(|event| event.ordinals.is_some());
        let (mut assumed, mut unused) = (Assumed::default(), CounterNames::default());
        if !missing.categories.is_empty() {
            let used: HashSet<&str> = indexed().map(|event| event.stream.category()).collect();
            (assumed.categories, unused.categories) =
                missing.categories.iter().cloned().partition(|category| used.contains(category.as_str()));
        }
        if !missing.types.is_empty() {
            let used: HashSet<&EventType> = indexed().map(|event| &event.event_type).collect();
            (assumed.types, unused.types) =
                missing.types.iter().cloned().partition(|name| used.contains(name));
        }
        self.cache.forget(&unused);
        assumed
    }

    /// Call this once the store has stored a commit with assumptions on top of `counters`. It gives the commit, the
    /// outcomes and the cache their true numbers. Returns false if the store should have refused the commit.
    #[must_use]
    pub fn correct(
        &mut self,
        commit: &mut Commit,
        outcomes: &mut [Result<Written, Refusal>],
        counters: &Counters,
    ) -> bool {
        let Some(shifts) = commit.assumed.stream_shifts(counters) else { return false };
        for (stream, revision) in outcomes.iter_mut().flatten().flat_map(|written| &mut written.revisions) {
            if let Some((revision, shift)) = revision.as_mut().zip(shifts.get(stream)) {
                revision.0 += shift;
            }
        }
        for (stream, found) in commit.assumed.streams.iter().zip(&counters.streams) {
            self.cache.correct_stream(&stream.name, found, shifts[&stream.name]);
        }
        for (category, last) in commit.assumed.categories.iter().zip(&counters.categories) {
            self.cache.shift_category(category, next_ordinal(last));
        }
        for (event_type, last) in commit.assumed.types.iter().zip(&counters.types) {
            self.cache.shift_type(event_type, next_ordinal(last));
        }
        commit.shift(counters)
    }

    /// Takes back the newest plan, which was made at `after` and is known not to be in the log. Unlike
    /// [`Self::retract`], it forgets only the counters that the batch can have changed.
    pub fn discard(&mut self, after: Head, attempts: &[Attempt<'_>]) {
        let writes: Vec<&Write> = attempts.iter().map(|attempt| attempt.write).collect();
        self.head = after;
        self.cache.forget(&Cache::default().missing(&writes));
    }
}

/// If the store's answer is lost, so are the counters, and the writes must be sent again to learn their numbers. Only
/// a write with events can be.
fn is_first_try_of_plain_append(attempt: &Attempt<'_>) -> bool {
    let is_plain = matches!(attempt.write, Write::Append(append) if append.given.is_none());
    is_plain && attempt.write.event_count() > 0 && !attempt.earlier.exist()
}

fn writes_to_all(commit: &Commit, streams: &[AssumedStream]) -> bool {
    let written: HashSet<&StreamName> = commit.events.iter().map(|event| &event.stream).collect();
    streams.iter().all(|stream| written.contains(&stream.name))
}

/// In the order of `missing`. `None` if one is named twice, since its rules could then decide the second write.
fn assume_streams(writes: &[&Write], missing: &[StreamName]) -> Option<Vec<AssumedStream>> {
    let mut parts: HashMap<StreamName, Option<&Part>> =
        missing.iter().map(|stream| (stream.clone(), None)).collect();
    for part in writes.iter().flat_map(|write| write.parts()) {
        if let Some(found) = parts.get_mut(&part.stream.subject())
            && found.replace(part).is_some()
        {
            return None;
        }
    }
    missing.iter().map(|stream| AssumedStream::of(parts[stream]?)).collect()
}
