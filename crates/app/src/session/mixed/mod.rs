//! A session of any mix of sources and groups.
//!
//! The session machine keeps the set, the waves, the limits and the keepalive. Each subscription has a
//! cursor and a task of its own, on the feed or in its group, so one can fail or trail the log alone.

mod driver;
mod member;
#[cfg(test)]
mod tests;

use std::task::Poll;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use leat_domain::group::{Delivery, GroupId, Verdict};
use leat_domain::{Entry, EventId, FilterField, Offset, Pattern, Source, Start};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use self::driver::Driver;
use self::member::Context;
use crate::{Caller, Client, ConsumerOptions, Error, Groups, Sessions};

pub const ADDS_PER_MUTATE_MAX: usize = 10_000;
const SUBSCRIPTIONS_MAX: usize = 50_000;
const WAVES_MAX: usize = 64;

pub enum Request {
    Mutate(Mutate),
    Settle { subscription: u64, ids: Vec<EventId>, verdict: Verdict },
    Ping(u64),
    Pong(u64),
    Unknown,
}

pub struct Mutate {
    pub id: u64,
    /// An add that made no sense ends at once, like any other that cannot be served.
    pub adds: Vec<(u64, Result<Wish, Error>)>,
    pub removes: Vec<u64>,
}

pub enum Wish {
    Follow { source: Wanted, start: Start, resolve_links: bool },
    Consume { group: GroupId, options: ConsumerOptions },
}

/// A source whose filter is not yet compiled. For a whole Mutate, that could take minutes.
pub enum Wanted {
    Named(Source),
    Filtered(FilterField, Pattern),
}

impl Wanted {
    pub fn compile(self) -> Result<Source, Error> {
        match self {
            Self::Named(source) => Ok(source),
            Self::Filtered(field, pattern) => Ok(Source::filtered(field, pattern)?),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Notice {
    Started { keepalive: Duration },
    Page { subscription: u64, entries: Vec<Entry>, next: Offset },
    Deliveries { subscription: u64, deliveries: Vec<Delivery> },
    CaughtUp { mutate_id: u64 },
    Ended { subscription: u64, error: Error },
    Ping(u64),
    Pong(u64),
}

/// The history of one Mutate's adds.
pub struct Wave {
    pub mutate_id: u64,
    history: mpsc::Receiver<Notice>,
    delivered: oneshot::Sender<()>,
}

impl Wave {
    /// If the session ends first, this never resolves, so a history that was cut short cannot look whole.
    pub async fn next(&mut self) -> Option<Notice> {
        match self.history.recv().await {
            None if self.delivered.is_closed() => std::future::pending().await,
            notice => notice,
        }
    }

    /// Says that nothing sent from now on can overtake the history. Its `CaughtUp` and live events follow.
    pub fn delivered(self) {
        _ = self.delivered.send(());
    }
}

pub struct Session<E> {
    /// All but history. It ends without an error only after a half-close. Dropping it ends the session.
    pub notices: BoxStream<'static, Result<Notice, E>>,
    pub waves: BoxStream<'static, Wave>,
}

impl Sessions {
    /// The end of `requests` is the half-close, and an error among them ends the session. Each subscription
    /// counts as one of the client's calls.
    pub fn open_mixed<E: From<Error> + Send + 'static>(
        &self,
        groups: &Groups,
        caller: &Caller,
        client: &Client,
        requests: impl Stream<Item = Result<Request, E>> + Send + 'static,
    ) -> Result<Session<E>, Error> {
        self.log.check_ready()?;
        let (control_sender, mut control) = mpsc::channel(1);
        let (live_sender, mut live) = mpsc::channel(1);
        // The machine bounds the waves.
        let (wave_sender, mut waves) = mpsc::unbounded_channel();
        let context = Context::new(&self.feed, groups, caller, client, live_sender);
        let driver = Driver::new(self, context, wave_sender)?;
        let task = AbortOnDropHandle::new(tokio::spawn(driver.run(requests.boxed(), control_sender)));

        let running = stream::poll_fn(move |context| match control.poll_recv(context) {
            Poll::Ready(control) => Poll::Ready(control.map(driver::Control::release)),
            Poll::Pending => live.poll_recv(context),
        });
        let started = stream::iter([Notice::Started { keepalive: self.settings.keepalive }]);
        let ending = async { task.await.unwrap_or_else(|_| Err(Error::ShuttingDown.into())).err().map(Err) };
        Ok(Session {
            notices: started
                .chain(running)
                .map(Ok)
                .chain(stream::once(ending).flat_map(stream::iter))
                .boxed(),
            waves: stream::poll_fn(move |context| waves.poll_recv(context)).boxed(),
        })
    }
}
