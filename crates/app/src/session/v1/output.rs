//! The way from a session's subscriptions to its transport.
//!
//! A stalled client takes nothing, so a response is reclaimable until the transport comes for it. If its events were
//! given back by then, its subscription is told, and reads them again.

use std::mem::replace;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use leat_domain::Offset;
use leat_domain::group::Delivery;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::Response;
use crate::runtime::{GiveBack, Memory, Reclaimable};

/// How many subscriptions of one output may read, or hold a page, at once.
const TURNS: usize = 4;

/// Where subscriptions send their responses. Each wave has one for its history, and live events share another.
#[derive(Clone)]
pub(super) struct Output {
    offers: mpsc::Sender<Offer>,
    pub turns: Arc<Semaphore>,
    pub page_rows: u32,
}

/// The transport's end of an [`Output`].
pub(super) struct Responses(mpsc::Receiver<Offer>);

/// What is left of a response whose events were given back.
pub(super) enum GivenBack {
    /// The offset of the page's first entry.
    Page(Offset),
    /// Some have lost their payloads.
    Deliveries(Vec<Delivery>),
}

struct Offer {
    waiting: Reclaimable<Waiting>,
    outcome: oneshot::Sender<Option<GivenBack>>,
}

enum Waiting {
    Whole(Response),
    GivenBack(GivenBack),
    Taken,
}

impl Output {
    pub fn new(page_rows: u32) -> (Self, Responses) {
        let (offers, receiver) = mpsc::channel(TURNS);
        (Self { offers, turns: Arc::new(Semaphore::new(TURNS)), page_rows }, Responses(receiver))
    }

    /// Waits until the transport comes for the response, and returns `None` if it got it. If the transport is gone,
    /// the session is ending, so this waits for the task to be aborted.
    pub async fn send(&self, memory: &Memory, response: Response) -> Option<GivenBack> {
        let (outcome, answer) = oneshot::channel();
        let waiting = Reclaimable::new(memory, Waiting::Whole(response));
        _ = self.offers.send(Offer { waiting, outcome }).await;
        match answer.await {
            Ok(outcome) => outcome,
            Err(_) => std::future::pending().await,
        }
    }
}

impl Responses {
    /// `None` once every clone of the output is dropped.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Response>> {
        while let Some(Offer { waiting, outcome }) = ready!(self.0.poll_recv(context)) {
            match waiting.with(|waiting| replace(waiting, Waiting::Taken)) {
                // If the subscription was removed meanwhile, its client has no use for the response.
                Waiting::Whole(response) if outcome.is_closed() => drop(response),
                Waiting::Whole(response) => {
                    _ = outcome.send(None);
                    return Poll::Ready(Some(response));
                }
                Waiting::GivenBack(rest) => _ = outcome.send(Some(rest)),
                Waiting::Taken => {}
            }
        }
        Poll::Ready(None)
    }
}

impl Waiting {
    fn drop_events(&mut self, shed: fn(&mut Vec<Delivery>)) {
        *self = match replace(self, Self::Taken) {
            Self::Whole(Response::Page { entries, .. }) if !entries.is_empty() => {
                Self::GivenBack(GivenBack::Page(entries[0].offset))
            }
            Self::Whole(Response::Deliveries { mut deliveries, .. })
            | Self::GivenBack(GivenBack::Deliveries(mut deliveries)) => {
                shed(&mut deliveries);
                Self::GivenBack(GivenBack::Deliveries(deliveries))
            }
            // The payload of a large event is reclaimable by itself.
            other => other,
        };
    }
}

impl GiveBack for Waiting {
    fn give_back(&mut self) {
        self.drop_events(GiveBack::give_back);
    }

    fn forget(&mut self) {
        self.drop_events(GiveBack::forget);
    }
}
