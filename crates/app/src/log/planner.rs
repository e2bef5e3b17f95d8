//! Brings the ledger what it needs from the store.

use std::sync::Arc;

use leat_domain::{Commit, Direction, Event, Ledger, Plan, Position, RECENT_IDS_MAX, Write};
use uuid::Uuid;

use crate::ports::{Clock, Lane, Lineage, LogStore, Payloads, Scan, StoreError};

/// Where other writers keep coming between, every draft would be wasted work.
const DRAFTS_SKIPPED_AFTER_A_MISS: u8 = 4;

pub(super) struct Planner {
    store: Arc<dyn LogStore>,
    clock: Arc<dyn Clock>,
    pub ledger: Ledger,
    drafts_to_skip: u8,
}

impl Planner {
    pub fn new(store: Arc<dyn LogStore>, clock: Arc<dyn Clock>) -> Self {
        Self { store, clock, ledger: Ledger::default(), drafts_to_skip: 0 }
    }

    /// Brings the ledger to the true head, with the ids written since it was last current.
    pub async fn resume(&mut self) -> Result<(), StoreError> {
        let known = Some(self.ledger.head()).filter(|head| head.position > Position::ZERO);
        let (head, lineage) = self.store.head(known).await?;
        if lineage != Lineage::Continued {
            self.ledger = Ledger::default();
        }
        let seen = self.ledger.head().position;
        let scan = Scan {
            lane: Lane::Log,
            range: seen.next().into()..=head.position.into(),
            direction: Direction::Backwards,
            rows_max: RECENT_IDS_MAX as u32,
            payloads: Payloads::Omit,
        };
        let rows = if seen < head.position { self.store.scan(&scan).await? } else { Vec::new() };
        self.ledger.resume(head, rows.iter().rev().map(|row| -> &Event { &row.event }));
        Ok(())
    }

    pub async fn plan(&mut self, writes: &[&Write]) -> Result<Plan, StoreError> {
        if self.ledger.has_draft() {
            match self.ledger.take_draft(writes, self.clock.now()) {
                Some(plan) => return Ok(plan),
                None => self.drafts_to_skip = DRAFTS_SKIPPED_AFTER_A_MISS,
            }
        }
        self.load_counters(writes).await?;
        let needed = self.ledger.evidence_needed(writes);
        let mut evidence = Vec::new();
        for (events, payloads) in [(needed.ids, Payloads::Omit), (needed.metadata, Payloads::UpTo(u32::MAX))]
        {
            if !events.is_empty() {
                evidence.extend(self.store.fetch(&events, payloads).await?.into_iter().map(|row| row.event));
            }
        }
        Ok(self.ledger.plan(writes, evidence, Uuid::new_v4(), self.clock.now()))
    }

    /// If this fails, the write is planned in its turn, and meets the failure then.
    pub async fn draft(&mut self, under_way: &Commit, write: Arc<Write>) {
        if self.drafts_to_skip > 0 {
            self.drafts_to_skip -= 1;
        } else if self.ledger.can_draft_after(under_way) && self.load_counters(&[&write]).await.is_ok() {
            self.ledger.draft(under_way, write, Uuid::new_v4(), self.clock.now());
        }
    }

    async fn load_counters(&mut self, writes: &[&Write]) -> Result<(), StoreError> {
        let names = self.ledger.missing(writes);
        if !names.is_empty() {
            let counters = self.store.counters(&names).await?;
            self.ledger.learn(names, counters);
        }
        Ok(())
    }
}
