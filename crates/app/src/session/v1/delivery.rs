//! Starts and stops the tasks of a session's subscriptions, and completes each wave once it is delivered.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use leat_domain::group::Verdict;
use leat_domain::session::{Control, Mutate, SubscriptionKey, WaveKey};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::output::Output;
use super::subscription::{Shared, SubscriptionHandle};
use super::{Add, Settle, SubscriptionId, Wave};
use crate::Error;
use crate::log::PAGE_ROWS;
use crate::session::driver::Delivery;

/// A live event waits behind a page of history at each step of its way to the client. So a wave reads short
/// pages if the session has other subscriptions, although that is slower.
pub(super) const SHORT_PAGE_ROWS: u32 = 64;

/// Lets a wave's subscriptions send live events. It is queued behind the wave's `CaughtUp`, and signalled when
/// the transport takes it, so that no live event overtakes the `CaughtUp`.
#[derive(Clone, Default)]
pub struct GoLive(CancellationToken);

impl GoLive {
    pub(super) fn signal(&self) {
        self.0.cancel();
    }

    pub(super) async fn signalled(&self) {
        self.0.cancelled().await;
    }
}

impl SubscriptionKey for SubscriptionId {
    type Add = Add;
    type State = SubscriptionHandle;
    type WaveState = GoLive;
    type Data = GoLive;

    fn key_of(add: &Add) -> &Self {
        &add.id
    }
}

pub(super) struct TaskDelivery {
    shared: Arc<Shared>,
    new_waves: mpsc::UnboundedSender<Wave>,
    /// Each resolves when the transport has delivered its wave's history. It resolves to `None` if the
    /// transport drops the wave, which it does only when it gives up the whole session.
    delivered: FuturesUnordered<BoxFuture<'static, Option<WaveKey>>>,
}

impl TaskDelivery {
    pub fn new(shared: Shared, new_waves: mpsc::UnboundedSender<Wave>) -> Self {
        Self { shared: Arc::new(shared), new_waves, delivered: FuturesUnordered::new() }
    }
}

impl Delivery for TaskDelivery {
    type Key = SubscriptionId;
    type Request = Settle;

    async fn apply(&mut self, control: &mut Control<SubscriptionId>, mutate: Mutate<SubscriptionId>) {
        for id in mutate.removes {
            if let Some(removed) = control.remove(&id) {
                removed.state.settle(Vec::new(), Verdict::Resign).await;
            }
        }
        // The history ends when every task has dropped its clone of the output.
        let is_alone = control.load().subscriptions == 0;
        let (output, history) = Output::new(if is_alone { PAGE_ROWS } else { SHORT_PAGE_ROWS });
        let go_live = GoLive::default();
        let tasks = mutate.adds.into_iter().map(|add| {
            (add.id, SubscriptionHandle::start(self.shared.clone(), add, output.clone(), go_live.clone()))
        });
        if let Some(key) = control.start_wave(mutate.id, false, go_live.clone(), tasks) {
            let (delivered, receipt) = oneshot::channel();
            self.delivered.push(receipt.map(move |receipt| receipt.ok().map(|()| key)).boxed());
            _ = self.new_waves.send(Wave { mutate_id: mutate.id, history, delivered });
        }
    }

    async fn handle(&mut self, control: &mut Control<SubscriptionId>, settle: Settle) {
        if let Some(subscription) = control.get(&settle.subscription) {
            subscription.state.settle(settle.ids, settle.verdict).await;
        }
    }

    async fn finish_work(&mut self, control: &mut Control<SubscriptionId>) -> Result<(), Error> {
        let Some(delivered) = self.delivered.next().await else { return std::future::pending().await };
        if let Some(key) = delivered
            && let Some(go_live) = control.complete_wave(key)
        {
            control.send(go_live, 0);
        }
        Ok(())
    }
}
