//! A consumer's end of a group. It follows the group from node to node.

use std::fmt;
use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture};
use leat_domain::access::LoginName;
use leat_domain::group::{Delivery, GroupId, Verdict};
use leat_domain::{EventId, Resolution};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use uuid::Uuid;

use super::Groups;
use super::mailbox::Signal;
use super::seat::{Batch, Membership, Seat};
use crate::Error;
use crate::gate::Pass;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerOptions {
    /// The most events that it wants in flight.
    pub window: usize,
    /// Shown in the group's info.
    pub name: Option<String>,
}

/// All that it takes to join a group again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub(super) id: GroupId,
    pub(super) options: ConsumerOptions,
    pub(super) user: Option<LoginName>,
    /// Of the group that it was in, so that it never slips into a new one of that name.
    pub(super) incarnation: Option<Uuid>,
}

/// It leaves the group when it and all its [`Settler`]s are dropped, so that no verdict is overtaken.
pub struct Consumer {
    groups: Groups,
    application: Application,
    seat: Seat,
    /// Kept here so that cancelling `next` does not start it over. The lock only makes the type `Sync`.
    rejoining: Option<tokio::sync::Mutex<BoxFuture<'static, Result<Seat, Error>>>>,
    settler: Settler,
}

#[derive(Clone, Debug)]
pub struct Settler {
    membership: watch::Sender<Arc<Membership>>,
    /// `None` on a server without logins.
    pass: Option<Pass>,
}

impl Consumer {
    pub(super) fn new(groups: Groups, application: Application, seat: Seat, pass: Option<Pass>) -> Self {
        let settler = Settler { membership: watch::Sender::new(seat.membership.clone()), pass };
        Self { groups, application, seat, rejoining: None, settler }
    }

    /// The next events, never none. An error is final, and says why the consumer was dropped. Cancel-safe.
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

    /// The next batch, less the links whose targets this consumer may not read. Those go back to the group.
    async fn next_readable(&mut self) -> Result<Vec<Delivery>, Error> {
        let pass = self.settler.pass.clone();
        let (mut deliveries, cost) = tokio::select! {
            batch = self.receive() => batch?,
            Some(error) = OptionFuture::from(pass.as_ref().map(Pass::revocation)) => return Err(error),
        };
        pass.map_or(Ok(()), |pass| pass.screen(deliveries.iter_mut().map(|delivery| &mut delivery.entry)))?;
        // The group sends no link without its target, so a missing one was removed just now.
        let withheld =
            deliveries.extract_if(.., |delivery| delivery.entry.resolution == Resolution::Dangling);
        let ids: Vec<EventId> = withheld.map(|delivery| delivery.entry.event.id).collect();
        if !ids.is_empty() {
            self.seat.membership.signal(Signal::Withheld { ids });
        }
        self.seat.membership.signal(Signal::Taken { cost });
        Ok(deliveries)
    }

    pub fn settler(&self) -> Settler {
        self.settler.clone()
    }

    async fn receive(&mut self) -> Result<Batch, Error> {
        loop {
            if let Some(rejoining) = &mut self.rejoining {
                let seat = rejoining.get_mut().await;
                self.rejoining = None;
                self.seat = seat?;
                self.settler.membership.send_replace(self.seat.membership.clone());
            }
            match self.seat.next().await {
                Err(Error::NoOwner(_)) => {
                    let (groups, application) = (self.groups.clone(), self.application.clone());
                    let rejoining = async move { Ok(groups.take_seat(&application).await?.0) };
                    self.rejoining = Some(tokio::sync::Mutex::new(Box::pin(rejoining)));
                }
                batch => return batch,
            }
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.application).finish()
    }
}

impl Settler {
    /// There is no answer: a verdict that is lost has the effect that its events come again.
    pub async fn settle(&self, ids: Vec<EventId>, verdict: Verdict) {
        // A consumer that has stopped reading does not learn that it was revoked.
        if self.pass.as_ref().is_some_and(|pass| pass.check().is_err()) {
            return;
        }
        let membership = self.membership.borrow().clone();
        membership.settle(ids, verdict).await;
    }
}
