//! The sessions of `leat.v1`, which hold any mix of sources and groups.
//!
//! Each subscription has a cursor and a task of its own, on the feed or in its group, so it can fail or fall
//! behind without the others. Its events go straight to the transport, and so never delay a request or a Pong.

mod delivery;
mod output;
mod subscription;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use leat_domain::group::{Delivery, GroupId, Verdict};
use leat_domain::session::{Frame, Keepalive, Limits};
use leat_domain::{Entry, EventId, FilterField, Offset, Pattern, Source, Start};
use tokio::sync::{mpsc, oneshot};

use self::delivery::{GoLive, TaskDelivery};
use self::output::{Output, Responses};
use self::subscription::Shared;
use crate::log::PAGE_ROWS;
use crate::{Caller, Client, ConsumerOptions, Error, Groups, Input, Payload, Sessions};

const ADDS_PER_MUTATE_MAX: usize = 10_000;
const SUBSCRIPTIONS_MAX: usize = 50_000;
const WAVES_MAX: usize = 64;

/// Chosen by the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SubscriptionId(pub u64);

pub type Request = Input<SubscriptionId, Settle>;

pub struct Settle {
    pub subscription: SubscriptionId,
    pub ids: Vec<EventId>,
    pub verdict: Verdict,
}

pub struct Add {
    pub id: SubscriptionId,
    /// An invalid add ends at once with its error, like any other that cannot be served.
    pub spec: Result<SubscriptionSpec, Error>,
}

pub enum SubscriptionSpec {
    Follow { source: SourceSpec, start: Start, resolve_links: bool },
    Consume { group: GroupId, options: ConsumerOptions },
}

/// A source whose filter is not yet compiled. Compiling all the filters of a Mutate at once could take minutes.
pub enum SourceSpec {
    Named(Source),
    Filtered(FilterField, Pattern),
}

impl SourceSpec {
    pub fn compile(self) -> Result<Source, Error> {
        match self {
            Self::Named(source) => Ok(source),
            Self::Filtered(field, pattern) => Ok(Source::filtered(field, pattern)?),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Response {
    Started {
        keepalive: Duration,
    },
    Page {
        subscription: u64,
        entries: Vec<Entry>,
        next: Offset,
    },
    Deliveries {
        subscription: u64,
        deliveries: Vec<Delivery>,
    },
    /// A page or a delivery of one large event, whose payload is taken out of its entry. A delivery has no `next`.
    Large {
        subscription: u64,
        entry: Entry,
        payload: Payload,
        retry_count: u32,
        next: Option<Offset>,
    },
    CaughtUp {
        mutate_id: u64,
    },
    Ended {
        subscription: u64,
        error: Error,
    },
    Ping(u64),
    Pong(u64),
}

/// The history of one Mutate's adds, which a transport may send apart from the other responses.
pub struct Wave {
    pub mutate_id: u64,
    history: Responses,
    delivered: oneshot::Sender<()>,
}

impl Wave {
    /// The next response of the history, or `None` at its end. If the session ends first, this never resolves, so a
    /// history that was cut short cannot look whole.
    pub async fn next(&mut self) -> Option<Response> {
        match poll_fn(|context| self.history.poll_next(context)).await {
            None if self.delivered.is_closed() => std::future::pending().await,
            response => response,
        }
    }

    /// Says that nothing sent from now on can overtake the history. Its `CaughtUp` and live events follow.
    pub fn delivered(self) {
        _ = self.delivered.send(());
    }
}

pub struct Session<E> {
    /// Everything but history. It ends without an error only after a half-close. Dropping it ends the session.
    pub responses: BoxStream<'static, Result<Response, E>>,
    pub waves: BoxStream<'static, Wave>,
}

impl Sessions {
    /// The end of `requests` is the half-close, and an error among them ends the session. Each subscription
    /// counts as one of the client's calls.
    pub fn open_v1<E: From<Error> + Send + 'static>(
        &self,
        groups: &Groups,
        caller: &Caller,
        client: &Client,
        requests: impl Stream<Item = Result<Request, E>> + Send + 'static,
    ) -> Result<Session<E>, Error> {
        let (live_output, mut live) = Output::new(PAGE_ROWS);
        let shared = Shared {
            feed: self.feed.clone(),
            groups: groups.clone(),
            caller: caller.clone(),
            client: client.clone(),
            live: live_output,
        };
        // `WAVES_MAX` bounds this channel.
        let (wave_sender, mut waves) = mpsc::unbounded_channel();
        let limits = Limits {
            adds_per_mutate: ADDS_PER_MUTATE_MAX,
            subscriptions: SUBSCRIPTIONS_MAX,
            waves: WAVES_MAX,
            ..self.settings.each
        };
        let delivery = TaskDelivery::new(shared, wave_sender);
        let mut frames = self.start(delivery, limits, Keepalive::Presence, requests.boxed())?;
        Ok(Session {
            responses: stream::poll_fn(move |context| poll_response(&mut frames, &mut live, context)).boxed(),
            waves: stream::poll_fn(move |context| waves.poll_recv(context)).boxed(),
        })
    }
}

/// Control frames take priority over live events. Only the end of the control frames ends the session.
fn poll_response<E>(
    frames: &mut BoxStream<'static, Result<Frame<GoLive>, E>>,
    live: &mut Responses,
    context: &mut Context<'_>,
) -> Poll<Option<Result<Response, E>>> {
    while let Poll::Ready(frame) = frames.poll_next_unpin(context)? {
        let response = match frame {
            None => return Poll::Ready(None),
            Some(Frame::Started { keepalive }) => Response::Started { keepalive },
            Some(Frame::CatchupComplete { mutate_id: 0 } | Frame::Heartbeat) => continue,
            Some(Frame::CatchupComplete { mutate_id }) => Response::CaughtUp { mutate_id },
            Some(Frame::Ping(nonce)) => Response::Ping(nonce),
            Some(Frame::Pong(nonce)) => Response::Pong(nonce),
            Some(Frame::Data(go_live)) => {
                go_live.signal();
                continue;
            }
        };
        return Poll::Ready(Some(Ok(response)));
    }
    match live.poll_next(context) {
        Poll::Ready(Some(response)) => Poll::Ready(Some(Ok(response))),
        Poll::Ready(None) | Poll::Pending => Poll::Pending,
    }
}
