//! The ledger turns writes into commits, using its cached state of the log.
//!
//! For each batch the writer loads the counters that are [missing](Ledger::missing), then the
//! [receipts](Ledger::receipts_needed) and the [evidence](Ledger::evidence_needed) that are needed, and has the
//! batch [planned](Ledger::plan). It must then [confirm](Ledger::confirm) the commit, or
//! [retract](Ledger::retract) it and [resume](Ledger::resume) at the true head. Most batches need no loading, since
//! their missing counters can be [assumed](Ledger::plan_assuming).

mod assumed;
mod attempt;
mod batch;
mod counters;
mod decision;
mod evidence;
mod given;
mod receipts;
mod recent;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use uuid::Uuid;

pub use self::assumed::{Assumed, AssumedStream};
pub use self::attempt::{Attempt, EarlierTries};
use self::batch::CommitBuilder;
use self::counters::Cache;
pub use self::counters::{CounterNames, Counters};
pub use self::evidence::{Evidence, EvidenceNeeded, ReceiptLookup};
pub use self::receipts::{FoundReceipts, RETRY_WINDOW, Receipt, ReceiptExpiry, ReceiptKey};
pub use self::recent::RECENT_IDS_MAX;
use self::recent::RecentIds;
use crate::{
    Event, Position, Refusal, Retention, Revision, StateChange, StreamName, Timestamp, Write, Written,
};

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
    /// In position order. There may be gaps between them, and after the last. There may be none.
    pub events: Vec<Arc<Event>>,
    /// At most one for each stream.
    pub rules: Vec<RuleChange>,
    pub receipts: Vec<Receipt>,
    /// At most one for each role and key.
    pub state: Vec<StateChange>,
    /// The numbers of the staged events that it moves. If one is gone, the store treats the mover as fenced off.
    pub staged: Vec<u64>,
    /// The events' numbers are true only once these counters are added to them.
    pub assumed: Assumed,
}

/// New values for the stored part of a [`StreamState`](crate::StreamState).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleChange {
    pub stream: StreamName,
    pub last_metadata: Option<Revision>,
    pub retention: Retention,
}

#[derive(Debug)]
pub struct Plan {
    /// `None` if no write adds anything.
    pub commit: Option<Commit>,
    /// One for each write. They are valid only once the commit is stored or, if there is none, once the head is
    /// confirmed to be unchanged.
    pub outcomes: Vec<Result<Written, Refusal>>,
}

#[derive(Debug, Default)]
pub struct Ledger {
    head: Head,
    cache: Cache,
    recent: RecentIds,
}

impl Ledger {
    /// One that caches this many counters of each kind.
    pub fn caching(size: usize) -> Self {
        Self { cache: Cache::new(size), ..Self::default() }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    /// Moves to `head`, forgetting all counters. `newest` are events that the ledger has not seen, oldest first.
    pub fn resume<'a>(&mut self, head: Head, newest: impl IntoIterator<Item = &'a Event>) {
        self.head = head;
        self.cache.clear();
        newest.into_iter().for_each(|event| self.recent.remember(event));
    }

    /// Call this once the newest plan's commit is stored.
    pub fn confirm(&mut self, commit: &Commit) {
        commit.events.iter().for_each(|event| self.recent.remember(event));
    }

    /// Takes back the newest plan, whose commit is not known to be in the log.
    pub fn retract(&mut self, commit: &Commit) {
        self.resume(commit.after, []);
    }

    pub fn missing(&self, writes: &[&Write]) -> CounterNames {
        self.cache.missing(writes)
    }

    /// `counters` answers `names`, entry for entry.
    pub fn learn(&mut self, names: CounterNames, counters: Counters) {
        self.cache.learn(names, counters);
    }

    /// Decides the writes in order, each seeing those before it. `token` is fresh and random.
    pub fn plan(
        &mut self,
        attempts: &[Attempt<'_>],
        evidence: Evidence,
        token: Uuid,
        now: Timestamp,
    ) -> Plan {
        let after = self.head;
        let created = now.smoothed_after(after.created);
        let mut batch = CommitBuilder::new(self, evidence, Head { position: after.position, token, created });
        let outcomes = attempts.iter().map(|&attempt| batch.apply(attempt)).collect();
        let commit = batch.finish(after);
        self.cache.trim();
        if let Some(commit) = &commit {
            self.head = commit.head;
        }
        Plan { commit, outcomes }
    }
}
