//! Loads what the ledger needs from the store, and has it plan a batch.

use std::sync::Arc;

use leat_domain::{
    Attempt, Direction, Event, Evidence, FoundReceipts, Ledger, Offset, Plan, Position, RECENT_IDS_MAX,
    ReceiptLookup, Write,
};
use uuid::Uuid;

use crate::ports::{Clock, Lineage, LogEnd, LogStore, Payloads, Scan, StoreError, Subset};

pub(super) struct Planner {
    store: Arc<dyn LogStore>,
    clock: Arc<dyn Clock>,
    pub ledger: Ledger,
}

impl Planner {
    pub fn new(store: Arc<dyn LogStore>, clock: Arc<dyn Clock>) -> Self {
        Self { store, clock, ledger: Ledger::default() }
    }

    /// Brings the ledger to the true head, with the ids written since it was last current.
    pub async fn resume(&mut self) -> Result<(), StoreError> {
        let known = Some(self.ledger.head()).filter(|head| head.position > Position::ZERO);
        let LogEnd { head, lineage, .. } = self.store.head(known).await?;
        if lineage != Lineage::Continued {
            self.ledger = Ledger::default();
        }
        let seen = self.ledger.head().position;
        let scan = Scan {
            subset: Subset::Log,
            range: seen.next().into()..=head.position.into(),
            direction: Direction::Backwards,
            rows_max: RECENT_IDS_MAX as u32,
            payloads: Payloads::Omit,
        };
        let rows = if seen < head.position { self.store.scan(&scan).await? } else { Vec::new() };
        self.ledger.resume(head, rows.iter().rev().map(|row| -> &Event { &row.event }));
        Ok(())
    }

    /// With [`ReceiptLookup::All`], the plan assumes nothing.
    pub async fn plan(
        &mut self,
        attempts: &[Attempt<'_>],
        lookup: ReceiptLookup,
    ) -> Result<Plan, StoreError> {
        let writes: Vec<&Write> = attempts.iter().map(|attempt| attempt.write).collect();
        if lookup == ReceiptLookup::WhereNeeded {
            let missing = self.ledger.missing(&writes);
            if !missing.is_empty()
                && let Some(plan) =
                    self.ledger.plan_assuming(attempts, &missing, Uuid::new_v4(), self.clock.now())
            {
                return Ok(plan);
            }
        }
        self.load_counters(&writes).await?;
        let receipts = self.load_receipts(attempts, lookup).await?;
        let evidence = self.load_evidence(&writes, receipts).await?;
        Ok(self.ledger.plan(attempts, evidence, Uuid::new_v4(), self.clock.now()))
    }

    async fn load_receipts(
        &self,
        attempts: &[Attempt<'_>],
        lookup: ReceiptLookup,
    ) -> Result<FoundReceipts, StoreError> {
        let keys = self.ledger.receipts_needed(attempts, lookup);
        if keys.is_empty() {
            return Ok(FoundReceipts::new());
        }
        let positions = self.store.receipts(&keys).await?;
        Ok(keys.into_iter().zip(positions).collect())
    }

    async fn load_evidence(
        &self,
        writes: &[&Write],
        receipts: FoundReceipts,
    ) -> Result<Evidence, StoreError> {
        let needed = self.ledger.evidence_needed(writes, &receipts);
        let mut rows = Vec::new();
        for (first, rows_max) in needed.runs {
            let range = first.into()..=Offset::MAX;
            let scan = Scan {
                subset: Subset::Log,
                range,
                direction: Direction::Forwards,
                rows_max,
                payloads: Payloads::Omit,
            };
            rows.extend(self.store.scan(&scan).await?);
        }
        for (events, payloads) in [(needed.ids, Payloads::Omit), (needed.metadata, Payloads::UpTo(u32::MAX))]
        {
            if !events.is_empty() {
                rows.extend(self.store.fetch(&events, payloads).await?);
            }
        }
        Ok(Evidence { receipts, events: rows.into_iter().map(|row| row.event).collect() })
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
