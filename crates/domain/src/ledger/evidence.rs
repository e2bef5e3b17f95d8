//! What must be fetched from the store to tell retries from new appends.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Attempt, FoundReceipts, Ledger, ReceiptKey, decision};
use crate::write::Part;
use crate::{
    Append, Event, EventRef, Expected, Position, Retention, Revision, StreamName, StreamState, Write,
};

/// Stored events that deciding a batch depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EvidenceNeeded {
    /// Events whose ids tell a retry from a conflict. Their payloads are not needed.
    pub ids: Vec<EventRef>,
    /// Like `ids`, for the appends that receipts point to: a position in the log, and how many events to fetch from it.
    pub runs: Vec<(Position, u32)>,
    /// The metadata of streams that are deleted or re-created, some of which is carried over, and the metadata
    /// that a user wants to replace.
    pub metadata: Vec<EventRef>,
}

/// What was found in the store for a batch.
#[derive(Debug, Default)]
pub struct Evidence {
    pub receipts: FoundReceipts,
    /// Those of [`EvidenceNeeded::metadata`] come last, so that their payloads are kept.
    pub events: Vec<Arc<Event>>,
}

/// Which appends of a batch have their receipts looked up before it is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiptLookup {
    /// Only appends that look like retries, or that might be refused. The store checks the others when it commits.
    WhereNeeded,
    /// Every append. Used once the store has refused a commit for a wrong assumption.
    All,
}

impl Ledger {
    pub fn receipts_needed(&self, attempts: &[Attempt<'_>], lookup: ReceiptLookup) -> Vec<ReceiptKey> {
        let mut keys = Vec::new();
        for attempt in attempts {
            if let Write::Append(append) = attempt.write
                && (lookup == ReceiptLookup::All || attempt.earlier.exist() || !self.looks_new(append))
            {
                keys.extend(ReceiptKey::of(append));
            }
        }
        keys
    }

    /// A retry must succeed even if a check of another stream now fails. A refusal leaves no receipt for the
    /// commit to check, so an append with such checks is never assumed to be new.
    fn looks_new(&self, append: &Append) -> bool {
        let has_checks =
            append.parts.len() > 1 && append.parts.iter().any(|part| part.expected != Expected::Any);
        !has_checks && !append.parts.iter().any(|part| self.repeats_recent_ids(part))
    }

    /// Checks both the first id and the last, since the first may have been forgotten while the last is still known.
    fn repeats_recent_ids(&self, part: &Part) -> bool {
        let mut events = part.events.iter();
        let mut ends = [events.next(), events.next_back()].into_iter().flatten();
        part.expected.names_no_revision()
            && ends.any(|event| self.recent.find(&part.stream, event.id).is_some())
    }

    /// `receipts` answers [`Self::receipts_needed`].
    pub fn evidence_needed(&self, writes: &[&Write], receipts: &FoundReceipts) -> EvidenceNeeded {
        let mut ids = HashSet::new();
        let mut runs = HashSet::new();
        let mut metadata = HashSet::new();
        let mut new_rules: HashMap<StreamName, Vec<Retention>> = HashMap::new();
        for write in writes {
            if let Write::Append(append) = write {
                let run = self.run_of_original(append, receipts);
                for part in &append.parts {
                    let rules = new_rules.get(&part.stream).map_or(&[][..], Vec::as_slice);
                    let mut revisions = self.possible_originals(part, rules);
                    // Metadata that re-creates its stream is rewritten at once, and the rewrite stands for it.
                    if part.stream.is_metadata() && (run.is_some() || !revisions.is_empty()) {
                        revisions.extend(self.cache.stream(&part.stream).last);
                    }
                    if let Some(newest) = part.events.last()
                        && part.stream.is_metadata()
                    {
                        let rules = Retention::from_metadata(newest.content_type, &newest.data);
                        new_rules.entry(part.stream.subject()).or_default().push(rules);
                    }
                    if append.author.is_some()
                        && part.sets_metadata()
                        && let Some(revision) = self.cache.stream(&part.stream).last
                    {
                        metadata.insert(EventRef { stream: part.stream.clone(), revision });
                    }
                    ids.extend(
                        revisions
                            .into_iter()
                            .map(|revision| EventRef { stream: part.stream.clone(), revision }),
                    );
                }
                runs.extend(run);
            }
            for stream in write.streams() {
                let state = self.cache.stream(stream);
                if (state.is_soft_deleted() || matches!(write, Write::Delete { .. }))
                    && let (Some(stream), Some(revision)) = (stream.metadata_stream(), state.last_metadata)
                {
                    metadata.insert(EventRef { stream, revision });
                }
            }
        }
        EvidenceNeeded {
            ids: Vec::from_iter(ids),
            runs: Vec::from_iter(runs),
            metadata: Vec::from_iter(metadata),
        }
    }

    /// Where the append's receipt says that its original is: the first position and the number of events. `None` if it
    /// has no receipt, or if the recent ids cover the original, since those are fetched for all writes in one call.
    fn run_of_original(&self, append: &Append, receipts: &FoundReceipts) -> Option<(Position, u32)> {
        if receipts.is_empty() {
            return None;
        }
        let position = (*receipts.get(&ReceiptKey::of(append)?)?)?;
        let (stream, first) = append.first_event()?;
        if self.recent.find(stream, first.id).is_some() {
            return None;
        }
        Some((position, u32::try_from(append.events().count()).unwrap_or(u32::MAX)))
    }

    /// `new_rules` are those that earlier writes of the batch may give the stream. Its `$tb` is one of the places
    /// where an original is looked for.
    fn possible_originals(&self, part: &Part, new_rules: &[Retention]) -> Vec<Revision> {
        if self.repeats_recent_ids(part) {
            return part.events.iter().filter_map(|event| self.recent.find(&part.stream, event.id)).collect();
        }
        let state = self.cache.stream(&part.stream);
        let mut firsts: Vec<Revision> = decision::retry_revisions(part.expected, &state).collect();
        for &retention in new_rules {
            firsts.extend(decision::retry_revisions(part.expected, &StreamState { retention, ..state }));
        }
        firsts.sort();
        firsts.dedup();
        let from = |first: Revision| (first.0..state.next_revision().0).take(part.events.len());
        firsts.into_iter().flat_map(from).map(Revision).collect()
    }
}
