//! The two channels between a consumer and the task that runs its group at present.

use std::sync::Arc;

use leat_domain::EventId;
use leat_domain::group::{ConsumerId, Delivery, Verdict};
use tokio::sync::{Semaphore, mpsc};

use super::mailbox::{Message, Signal};
use crate::Error;
use crate::runtime::{GiveBack, Memory, Reclaimable};

/// A consumer whose unprocessed verdicts weigh this much waits before it can send more.
const VERDICT_BYTES_MAX: u32 = 256 << 10;

/// Events, and their cost, which goes back in [`Signal::Taken`].
pub(super) type Deliveries = (Vec<Delivery>, usize);
/// The same, while they wait for a consumer that may have stalled.
pub(super) type Batch = (Reclaimable<Vec<Delivery>>, usize);
/// Unbounded, because the group sends a consumer nothing more while too many of its batches are not yet taken.
pub(super) type BatchSender = mpsc::UnboundedSender<Result<Batch, Error>>;

pub(super) fn batch(memory: &Memory, (deliveries, cost): Deliveries) -> Batch {
    (Reclaimable::new(memory, deliveries), cost)
}

impl GiveBack for Vec<Delivery> {
    fn give_back(&mut self) {
        self.iter_mut().for_each(Delivery::shed_payload);
    }

    fn forget(&mut self) {
        self.iter_mut().for_each(Delivery::shed_any_payload);
    }
}

#[derive(Debug)]
pub(crate) struct ConsumerHandle {
    batches: mpsc::UnboundedReceiver<Result<Batch, Error>>,
    pub(super) signals_out: Arc<SignalSender>,
}

/// The consumer leaves when this is dropped.
#[derive(Debug)]
pub(super) struct SignalSender {
    id: ConsumerId,
    mailbox: mpsc::UnboundedSender<Message>,
    permits_left: Arc<Semaphore>,
}

impl ConsumerHandle {
    pub(super) fn new(id: ConsumerId, mailbox: mpsc::UnboundedSender<Message>) -> (Self, BatchSender) {
        let (batches_out, batches) = mpsc::unbounded_channel();
        let permits_left = Arc::new(Semaphore::new(VERDICT_BYTES_MAX as usize));
        (Self { batches, signals_out: Arc::new(SignalSender { id, mailbox, permits_left }) }, batches_out)
    }

    /// An error is final. Cancel-safe.
    pub async fn next(&mut self) -> Result<Batch, Error> {
        self.batches.recv().await.ok_or(Error::ShuttingDown)?
    }
}

impl SignalSender {
    pub async fn settle(&self, ids: Vec<EventId>, verdict: Verdict) {
        let reason = match &verdict {
            Verdict::Retry { reason } | Verdict::Park { reason } => reason.len(),
            Verdict::Ack | Verdict::Extend(_) | Verdict::Resign => 0,
        };
        let bytes = size_of::<Message>() + size_of_val(ids.as_slice()) + reason;
        let permits = u32::try_from(bytes).unwrap_or(u32::MAX).min(VERDICT_BYTES_MAX);
        let permit = self.permits_left.clone().acquire_many_owned(permits).await.expect("it is never closed");
        _ = self.mailbox.send(Message::From(self.id, Signal::Settle { ids, verdict }, Some(permit)));
    }

    pub fn signal(&self, signal: Signal) {
        // If the task has ended, it has dropped this consumer, which learns that from `next`.
        _ = self.mailbox.send(Message::From(self.id, signal, None));
    }
}

impl Drop for SignalSender {
    fn drop(&mut self) {
        self.signal(Signal::Left);
    }
}
