//! Runs subscriptions whose topics change in place, for any kind of topic. The rules are in
//! [`leat_domain::session`].

mod census;
mod driver;
pub mod mixed;
mod pacing;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use leat_domain::session::{Add, Frame, Keepalive, Limits, Load, Request, Topic};
use leat_domain::{Event, Position};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use self::census::Census;
use self::driver::Driver;
use crate::ports::Lane;
use crate::{Error, Feed, Log};

/// Replays share this many reads of the database, so that they leave connections for everything else.
const HISTORY_READS_MAX: usize = 4;

/// A topic that the log can be watched for.
pub trait Watchable: Topic<Cursor: Send + Sync> + Send + Sync + 'static {
    /// A lane that holds all of its events. It is asked only of a topic that passed its check.
    fn lane(&self) -> Lane;
}

/// Where the waves of a session get their history.
pub trait Archive<T: Topic>: Send + 'static {
    fn replay(&self, adds: Arc<[Add<T>]>) -> Box<dyn Replay<T::Cursor>>;
}

/// One wave's history. Its ceiling is the end of the log at some moment after the first call began.
#[async_trait]
pub trait Replay<C>: Send {
    /// Does a bounded amount of work. After an error, the same step can be tried again.
    async fn next(&mut self) -> Result<Replayed<C>, Error>;
}

pub enum Replayed<C> {
    /// May be empty.
    Page(Vec<Arc<Event>>),
    End {
        ceiling: Position,
        /// Whether a cursor has seen nothing above the ceiling.
        is_spent: Box<dyn Fn(&C) -> bool + Send>,
    },
}

/// Ends without an error only after a half-close. Dropping it ends the session.
pub type Frames<T> = BoxStream<'static, Result<Frame<T>, Error>>;

#[derive(Clone, Copy, Debug)]
pub struct SessionSettings {
    pub keepalive: Duration,
    pub each: Limits,
    pub sessions_max: usize,
    /// For all sessions together.
    pub load_max: Load,
}

impl Default for SessionSettings {
    fn default() -> Self {
        Self {
            keepalive: Duration::from_secs(30),
            each: Limits::default(),
            sessions_max: 50_000,
            load_max: Load { topics: 8_000_000, cursor_entries: 32_000_000, waves: 50_000 },
        }
    }
}

#[derive(Clone)]
pub struct Sessions {
    log: Log,
    feed: Feed,
    settings: SessionSettings,
    census: Arc<Census>,
    history_reads: Arc<Semaphore>,
}

impl Sessions {
    pub fn new(feed: Feed, settings: SessionSettings) -> Self {
        let census = Arc::new(Census::new(settings.sessions_max, settings.load_max));
        Self {
            log: feed.log().clone(),
            feed,
            settings,
            census,
            history_reads: Arc::new(Semaphore::new(HISTORY_READS_MAX)),
        }
    }

    pub(crate) fn log(&self) -> &Log {
        &self.log
    }

    pub fn keepalive(&self) -> Duration {
        self.settings.keepalive
    }

    /// How many sessions are open, and how many topics they hold.
    pub(crate) fn count(&self) -> (usize, usize) {
        let totals = self.census.totals();
        (totals.sessions, totals.load.topics)
    }

    /// The end of `requests` is the half-close, and an error among them ends the session.
    ///
    /// The session has a task of its own, so its deadlines pass also while nobody asks for a frame.
    pub(crate) fn open<T: Watchable>(
        &self,
        archive: impl Archive<T>,
        keepalive: Keepalive,
        requests: impl Stream<Item = Result<Request<T>, Error>> + Send + 'static,
    ) -> Result<Frames<T>, Error> {
        self.log.check_ready()?;
        let driver = Driver::new(self.clone(), self.census.enter()?, Box::new(archive), keepalive);
        let (sender, mut frames) = mpsc::channel(1);
        let task = AbortOnDropHandle::new(tokio::spawn(driver.run(requests.boxed(), sender)));
        let ending = async { task.await.unwrap_or(Err(Error::ShuttingDown)).err().map(Err) };
        let frames = stream::poll_fn(move |context| frames.poll_recv(context)).map(Ok);
        Ok(frames.chain(stream::once(ending).flat_map(stream::iter)).boxed())
    }
}
