//! A consumer's end of a group. It follows the group from node to node.

use std::fmt;
use std::sync::Arc;

use backon::Retryable;
use futures_util::future::{BoxFuture, OptionFuture};
use leat_domain::access::LoginName;
use leat_domain::group::{Delivery, GroupId, Verdict};
use leat_domain::{EventId, Resolution};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

use super::Groups;
use super::handle::{Batch, ConsumerHandle, SignalSender};
use super::mailbox::Signal;
use crate::gate::{ReadPermit, newest_position};
use crate::runtime::{Backoff, Reclaimable};
use crate::{Error, Log};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerOptions {
    /// The most events that the consumer wants in flight.
    pub window: usize,
    /// Shown in the group's info.
    pub name: Option<String>,
}

/// A request to join a group. The consumer keeps it, to join again when the group moves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub(super) id: GroupId,
    pub(super) options: ConsumerOptions,
    pub(super) user: Option<LoginName>,
    /// Set when joining again, so that a consumer never joins a newer group of the same name.
    pub(super) incarnation: Option<Uuid>,
}

/// A member of a group. It leaves once it and all its [`Settler`]s are dropped, so its last verdicts
/// arrive before it leaves.
pub struct Consumer {
    groups: Groups,
    request: JoinRequest,
    handle: ConsumerHandle,
    /// Kept here so that cancelling `next` does not start it over. The lock only makes the type `Sync`.
    rejoining: Option<tokio::sync::Mutex<BoxFuture<'static, Result<ConsumerHandle, Error>>>>,
    /// The piece of a batch that is being made ready. Kept here so that cancelling `next` does not lose it.
    piece: Vec<Delivery>,
    rest_of_batch: Option<Reclaimable<Vec<Delivery>>>,
    settler: Settler,
}

/// Sends a consumer's verdicts, also while the consumer itself waits for events.
#[derive(Clone, Debug)]
pub struct Settler {
    signals_out: watch::Sender<Arc<SignalSender>>,
    /// `None` on a server without logins.
    permit: Option<ReadPermit>,
}

impl Groups {
    /// The log whose events the groups deliver.
    pub fn log(&self) -> &Log {
        &self.0.log
    }
}

impl Consumer {
    pub(super) fn new(
        groups: Groups,
        request: JoinRequest,
        handle: ConsumerHandle,
        permit: Option<ReadPermit>,
    ) -> Self {
        let settler = Settler { signals_out: watch::Sender::new(handle.signals_out.clone()), permit };
        Self { groups, request, handle, rejoining: None, piece: Vec::new(), rest_of_batch: None, settler }
    }

    /// The next events: at least one, and no more than a transport should take at once.
    ///
    /// An error is final, and says why the consumer was dropped. Cancel-safe.
    ///
    /// When the group moves to another node, the events whose acks were not yet saved come again.
    pub async fn next(&mut self) -> Result<Vec<Delivery>, Error> {
        loop {
            let deliveries = self.next_readable().await?;
            if !deliveries.is_empty() {
                return Ok(deliveries);
            }
        }
    }

    /// The next piece, less the links whose targets this consumer may not read. Those go back to the group.
    async fn next_readable(&mut self) -> Result<Vec<Delivery>, Error> {
        let permit = self.settler.permit.clone();
        let mut deliveries = tokio::select! {
            piece = self.next_piece() => piece?,
            Some(error) = OptionFuture::from(permit.as_ref().map(ReadPermit::revocation)) => return Err(error),
        };
        permit.map_or(Ok(()), |permit| {
            permit.screen(deliveries.iter_mut().map(|delivery| &mut delivery.entry))
        })?;
        // The group never sends a dangling link, so these are the links whose targets `screen` has just removed.
        let withheld =
            deliveries.extract_if(.., |delivery| delivery.entry.resolution == Resolution::Dangling);
        let ids: Vec<EventId> = withheld.map(|delivery| delivery.entry.event.id).collect();
        if !ids.is_empty() {
            self.handle.signals_out.signal(Signal::Withheld { ids });
        }
        Ok(deliveries)
    }

    /// Makes what `next` has just returned its next answer too. Payloads that were shed since are read again.
    pub(crate) fn put_back(&mut self, deliveries: Vec<Delivery>) {
        self.piece = deliveries;
    }

    pub fn settler(&self) -> Settler {
        self.settler.clone()
    }

    async fn next_piece(&mut self) -> Result<Vec<Delivery>, Error> {
        if self.piece.is_empty() {
            self.cut_piece().await?;
        }
        // These are boxed, to keep an idle consumer small.
        if self.piece.iter().any(|delivery| delivery.shed_bytes > 0) {
            Box::pin(self.restore_payloads()).await?;
        }
        // The group may run on a node that is ahead of this one's users and ACLs.
        let newest = newest_position(self.piece.iter().map(|delivery| &delivery.entry));
        let gate = &self.groups.0.gate;
        Box::pin((|| gate.await_policy(newest)).retry(Backoff::default()).when(Error::is_transient)).await?;
        Ok(std::mem::take(&mut self.piece))
    }

    async fn cut_piece(&mut self) -> Result<(), Error> {
        let batch = match self.rest_of_batch.take() {
            Some(rest) => rest,
            None => {
                let (batch, cost) = self.receive().await?;
                self.handle.signals_out.signal(Signal::Taken { cost });
                batch
            }
        };
        let has_more = batch.with(|deliveries| {
            let weights = deliveries.iter().map(|delivery| delivery.entry.weight() + delivery.shed_bytes);
            let count = self.groups.0.log.memory().piece_len(weights);
            self.piece = deliveries.drain(..count).collect();
            !deliveries.is_empty()
        });
        self.rest_of_batch = has_more.then_some(batch);
        Ok(())
    }

    /// Reads the payloads that were shed. An event that a scavenge has removed since then is finished, as it would be if
    /// the group had found it gone.
    async fn restore_payloads(&mut self) -> Result<(), Error> {
        let shed = self.piece.iter().filter(|delivery| delivery.shed_bytes > 0);
        let bytes = shed.clone().map(|delivery| delivery.shed_bytes).sum();
        let outlines: Vec<_> = shed.map(|delivery| delivery.entry.resolved().as_ref()).collect();
        let found = self.groups.0.log.reload(&outlines, bytes).await?;
        let mut gone = Vec::new();
        self.piece.retain_mut(|Delivery { entry, shed_bytes, .. }| {
            if std::mem::take(shed_bytes) == 0 {
                return true;
            }
            let Some(whole) = found.iter().find(|whole| whole.position == entry.resolved().position) else {
                gone.push(entry.event.id);
                return false;
            };
            *entry.resolved_mut() = whole.clone();
            true
        });
        if !gone.is_empty() {
            self.handle.signals_out.signal(Signal::Settle { ids: gone, verdict: Verdict::Ack });
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<Batch, Error> {
        loop {
            if let Some(rejoining) = &mut self.rejoining {
                let handle = rejoining.get_mut().await;
                self.rejoining = None;
                self.handle = handle?;
                self.settler.signals_out.send_replace(self.handle.signals_out.clone());
            }
            match self.handle.next().await {
                Err(Error::NoOwner(_)) => {
                    let (groups, request) = (self.groups.clone(), self.request.clone());
                    let rejoining = async move { Ok(groups.connect(&request).await?.0) };
                    self.rejoining = Some(tokio::sync::Mutex::new(Box::pin(rejoining)));
                }
                batch => return batch,
            }
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.request).finish()
    }
}

impl Settler {
    /// Sends the verdict without waiting for a reply. If it is lost, its events are delivered again.
    pub async fn settle(&self, ids: Vec<EventId>, verdict: Verdict) {
        // Checked here too, since a consumer that has stopped reading would not learn that its access was revoked.
        if self.permit.as_ref().is_some_and(|permit| permit.check().is_err()) {
            return;
        }
        let signals_out = self.signals_out.borrow().clone();
        signals_out.settle(ids, verdict).await;
    }
}
