//! A consumer's end of a group.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use leat_domain::EventId;
use leat_domain::group::{Batch, ConsumerId, Delivery, Verdict};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};

use super::mailbox::{Message, Signal};
use crate::Error;
use crate::access::Pass;

/// A consumer whose unprocessed verdicts weigh this much waits before it can send more.
const VERDICT_BYTES_MAX: u32 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerOptions {
    /// The most events that it wants in flight.
    pub window: usize,
    /// Shown in the group's info.
    pub name: Option<String>,
}

/// It leaves the group when it and all its [`Settler`]s are dropped, so that no verdict is overtaken.
#[derive(Debug)]
pub struct Consumer {
    batches: mpsc::UnboundedReceiver<Result<Batch, Error>>,
    settler: Settler,
}

#[derive(Clone, Debug)]
pub struct Settler {
    membership: Arc<Membership>,
    /// `None` on a server without logins.
    pass: Option<Pass>,
}

#[derive(Debug)]
struct Membership {
    id: ConsumerId,
    mailbox: mpsc::UnboundedSender<Message>,
    allowance: Arc<Semaphore>,
}

/// The group's end. The machine bounds what it sends, by the batches that are not yet taken.
pub(super) type Outlet = mpsc::UnboundedSender<Result<Batch, Error>>;

impl Consumer {
    pub(super) fn new(id: ConsumerId, mailbox: mpsc::UnboundedSender<Message>) -> (Self, Outlet) {
        let (outlet, batches) = mpsc::unbounded_channel();
        let allowance = Arc::new(Semaphore::new(VERDICT_BYTES_MAX as usize));
        let settler = Settler { membership: Arc::new(Membership { id, mailbox, allowance }), pass: None };
        (Self { batches, settler }, outlet)
    }

    /// The next events, never none. An error is final, and says why the consumer was dropped. Cancel-safe.
    pub async fn next(&mut self) -> Result<Vec<Delivery>, Error> {
        let pass = self.settler.pass.as_ref();
        let Batch { mut deliveries, cost, .. } = tokio::select! {
            batch = self.batches.recv() => batch.ok_or(Error::ShuttingDown)??,
            Some(error) = OptionFuture::from(pass.map(Pass::revocation)) => return Err(error),
        };
        pass.map_or(Ok(()), |pass| pass.screen(deliveries.iter_mut().map(|delivery| &mut delivery.entry)))?;
        self.settler.membership.signal(Signal::Taken { cost });
        Ok(deliveries)
    }

    pub(super) fn screened(self, pass: Option<Pass>) -> Self {
        Self { settler: Settler { pass, ..self.settler }, ..self }
    }

    pub fn settler(&self) -> Settler {
        self.settler.clone()
    }
}

impl Settler {
    /// There is no answer: a verdict that is lost has the effect that its events come again.
    pub async fn settle(&self, ids: Vec<EventId>, verdict: Verdict) {
        // A consumer that has stopped reading does not learn that it was revoked.
        if self.pass.as_ref().is_some_and(|pass| pass.check().is_err()) {
            return;
        }
        let reason = match &verdict {
            Verdict::Retry { reason } | Verdict::Park { reason } => reason.len(),
            Verdict::Ack | Verdict::Extend(_) | Verdict::Resign => 0,
        };
        let bytes = size_of::<Message>() + size_of_val(ids.as_slice()) + reason;
        let permits = u32::try_from(bytes).unwrap_or(u32::MAX).min(VERDICT_BYTES_MAX);
        let permit =
            self.membership.allowance.clone().acquire_many_owned(permits).await.expect("it is never closed");
        self.membership.signal(Signal::Settle { ids, verdict, _permit: permit });
    }
}

impl Membership {
    fn signal(&self, signal: Signal) {
        // If the task has ended, it has dropped this consumer, which learns so from `next`.
        _ = self.mailbox.send(Message::From(self.id, signal));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.signal(Signal::Left);
    }
}
