//! A running group's part in the memory budget. Its events count by themselves, as any reader's do.

use tokio::sync::mpsc;

use crate::runtime::{GiveBack, Holder, Lease, Memory, Reclaimable};

/// Roughly what the state machine keeps for each unfinished event, besides its payload.
const BYTES_PER_EVENT: usize = 512;

pub(super) struct Footprint {
    lease: Lease,
    /// Stands in for the state machine, which only the group's task may touch.
    proxy: Reclaimable<ShedRequest>,
    requests: mpsc::Receiver<()>,
}

struct ShedRequest(mpsc::Sender<()>);

impl GiveBack for ShedRequest {
    fn give_back(&mut self) {
        // If the channel is full, the group has been asked already.
        _ = self.0.try_send(());
    }

    /// The eraser tells each group which stream to forget.
    fn forget(&mut self) {}
}

impl Footprint {
    pub fn new(memory: &Memory) -> Self {
        let (sender, requests) = mpsc::channel(1);
        Self {
            lease: memory.charge(Holder::Groups, 0),
            proxy: Reclaimable::new(memory, ShedRequest(sender)),
            requests,
        }
    }

    pub fn update(&mut self, events: usize, has_delivered: bool) {
        self.lease.set(events * BYTES_PER_EVENT);
        if has_delivered {
            self.proxy.with(|_| ());
        }
    }

    /// Resolves when the group should shed its events' payloads. Cancel-safe.
    pub async fn reclaimed(&mut self) {
        self.requests.recv().await;
    }
}
