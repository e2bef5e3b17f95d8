//! A write that is planned while the commit before it is under way, on the guess that it will come next, alone.
//! Whether the guess holds changes nothing but the time of its events, by [`DRAFT_LIFE`] at most.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::{Commit, CounterNames, Counters, Ledger, Plan};
use crate::{Timestamp, Write};

/// A draft's events have their time already, and `$maxAge` counts from it.
pub const DRAFT_LIFE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) struct Draft {
    write: Arc<Write>,
    made: Timestamp,
    plan: Plan,
    /// The counters that the plan may have changed, as they were before it.
    saved: (CounterNames, Counters),
}

impl Ledger {
    /// The store does not show that commit yet, so no counter that it changes may have to be loaded.
    pub fn can_draft_after(&self, under_way: &Commit) -> bool {
        under_way.events.iter().all(|event| self.cache.counts(event))
    }

    /// Plans `write`, whose counters are loaded, to follow `under_way`. It leaves alone a write that needs
    /// evidence, which the store may not show yet, and one whose ids would displace known ones.
    pub fn draft(&mut self, under_way: &Commit, write: Arc<Write>, token: Uuid, now: Timestamp) {
        let repeats_an_id = write
            .parts()
            .iter()
            .any(|part| part.events.iter().any(|event| self.recent.find(&part.stream, event.id).is_some()));
        if repeats_an_id || self.evidence_needed(&[&write]) != Default::default() {
            return;
        }
        self.recent.trim(under_way.events.len());
        let saved = self.cache.save(&write);
        let plan = self.decide(&[&write], Vec::new(), token, now);
        self.draft = Some(Draft { write, made: now, plan, saved });
    }

    pub fn has_draft(&self) -> bool {
        self.draft.is_some()
    }

    /// The plan for this batch, if that is the drafted write itself and comes in time. Any other draft is undone.
    pub fn take_draft(&mut self, writes: &[&Write], now: Timestamp) -> Option<Plan> {
        let fitting = self.draft.take_if(|draft| {
            matches!(writes, &[only] if std::ptr::eq(only, &*draft.write))
                && now.since(draft.made) <= DRAFT_LIFE
        });
        self.undo_draft();
        Some(self.assume(fitting?.plan))
    }

    pub fn undo_draft(&mut self) {
        if let Some(Draft { saved: (names, counters), .. }) = self.draft.take() {
            self.recent.forget_after(self.head.position);
            self.cache.learn(names, counters);
        }
    }
}
