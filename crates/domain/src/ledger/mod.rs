//! Turns writes into commits, against what it remembers of the log.
//!
//! For each batch the writer asks what is [missing](Ledger::missing), loads it, asks what
//! [evidence](Ledger::evidence_needed) is needed, loads that, and has the batch [planned](Ledger::plan).
//! The ledger then assumes that the commit went in: if it did not, the writer must
//! [resume](Ledger::resume) it at the true head.

mod batch;
mod counters;
mod recent;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::HashSet;
use std::sync::Arc;

use uuid::Uuid;

use self::batch::Batch;
use self::counters::Cache;
pub use self::counters::{CounterNames, Counters};
pub use self::recent::RECENT_IDS_MAX;
use self::recent::RecentIds;
use crate::{Event, EventRef, Position, Refusal, Retention, Revision, StreamName, Timestamp, Write, Written};

/// The end of the log: its newest commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub position: Position,
    /// Random, so that it tells this commit from any other that ever ended at this position.
    pub token: Uuid,
    pub created: Timestamp,
}

/// What one compare-and-swap adds to the log, provided that `after` is still its head.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub after: Head,
    pub head: Head,
    /// Never empty, and in position order.
    pub events: Vec<Arc<Event>>,
    /// At most one for each stream.
    pub rules: Vec<RuleChange>,
}

/// New values for the stored part of a [`StreamState`](crate::StreamState).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleChange {
    pub stream: StreamName,
    pub last_metadata: Option<Revision>,
    pub retention: Retention,
}

/// Stored events that deciding a batch depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EvidenceNeeded {
    /// Their ids tell a retry from a conflict. Payloads are not needed.
    pub ids: Vec<EventRef>,
    /// The metadata of streams that are deleted or re-created, some of which is carried over.
    pub metadata: Vec<EventRef>,
}

#[derive(Debug)]
pub struct Plan {
    /// `None` if no write adds anything.
    pub commit: Option<Commit>,
    /// One for each write. They hold only once the commit is in or, without one, the head is seen unchanged.
    pub outcomes: Vec<Result<Written, Refusal>>,
}

#[derive(Debug, Default)]
pub struct Ledger {
    head: Head,
    cache: Cache,
    recent: RecentIds,
}

impl Ledger {
    pub fn head(&self) -> Head {
        self.head
    }

    /// Moves to `head`, forgetting all counters. `newest` are events that the ledger has not seen, oldest first.
    pub fn resume<'a>(&mut self, head: Head, newest: impl IntoIterator<Item = &'a Event>) {
        self.head = head;
        self.cache = Cache::default();
        newest.into_iter().for_each(|event| self.recent.remember(event));
        self.recent.trim();
    }

    /// Takes back the newest plan, whose commit is not known to be in the log.
    pub fn retract(&mut self, commit: &Commit) {
        self.recent.forget_after(commit.after.position);
        self.resume(commit.after, []);
    }

    pub fn missing(&self, writes: &[&Write]) -> CounterNames {
        self.cache.missing(writes)
    }

    /// `counters` answers `names`, entry for entry.
    pub fn learn(&mut self, names: CounterNames, counters: Counters) {
        self.cache.learn(names, counters);
    }

    pub fn evidence_needed(&self, writes: &[&Write]) -> EvidenceNeeded {
        let (mut ids, mut metadata) = (HashSet::new(), HashSet::new());
        for part in writes.iter().copied().flat_map(Write::parts) {
            let state = self.cache.stream(&part.stream);
            for first in verdict::retry_revisions(part.expected, &state) {
                let stored = (first.0..state.next_revision().0).take(part.events.len());
                ids.extend(
                    stored.map(|revision| EventRef {
                        stream: part.stream.clone(),
                        revision: Revision(revision),
                    }),
                );
            }
        }
        for write in writes {
            for stream in write.streams() {
                let state = self.cache.stream(stream);
                if (state.is_soft_deleted() || matches!(write, Write::Delete { .. }))
                    && let (Some(stream), Some(revision)) = (stream.metadata_stream(), state.last_metadata)
                {
                    metadata.insert(EventRef { stream, revision });
                }
            }
        }
        EvidenceNeeded { ids: ids.into_iter().collect(), metadata: metadata.into_iter().collect() }
    }

    /// Decides the writes in order, each seeing those before it. `evidence` is what was found of
    /// [`Self::evidence_needed`], ids before metadata, and `token` is fresh and random.
    pub fn plan(
        &mut self,
        writes: &[&Write],
        evidence: Vec<Arc<Event>>,
        token: Uuid,
        now: Timestamp,
    ) -> Plan {
        self.recent.trim();
        let after = self.head;
        let created = now.smoothed_after(after.created);
        let mut batch = Batch::new(self, evidence, Head { position: after.position, token, created });
        let outcomes = writes.iter().map(|write| batch.apply(write)).collect();
        let commit = batch.finish(after);
        self.cache.trim();
        if let Some(commit) = &commit {
            self.head = commit.head;
        }
        Plan { commit, outcomes }
    }
}
