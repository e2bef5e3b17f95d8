//! Brings the ledger what it needs from the store.

use std::sync::Arc;

use leat_domain::{Direction, Event, Ledger, Plan, Position, RECENT_IDS_MAX, Write};
use uuid::Uuid;

use crate::ports::{Clock, Lane, Lineage, LogStore, Payloads, Scan, StoreError};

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

    async fn load_counters(&mut self, writes: &[&Write]) -> Result<(), StoreError> {
        let names = self.ledger.missing(writes);
        if !names.is_empty() {
            let counters = self.store.counters(&names).await?;
            self.ledger.learn(names, counters);
        }
        Ok(())
    }
}
