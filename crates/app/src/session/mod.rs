//! Runs sessions: calls on which a client adds and removes subscriptions. The rules and the terms are in
//! [`leat_domain::session`].
//!
//! One driver runs every session. It is given a delivery: `topics` for XMTP, or `v1` for `leat.v1`.

mod driver;
mod pacing;
mod quota;
#[cfg(test)]
mod tests;
mod topics;
pub mod v1;

use std::sync::Arc;
use std::time::Duration;

use leat_domain::session::{Limits, Load};
use tokio::sync::Semaphore;

pub use self::driver::Input;
use self::quota::SessionQuota;
pub use self::topics::{Frames, HistorySource, Replay, Replayed, Watchable};
use crate::{Feed, Log};

/// The waves of all topic sessions share this many reads of the database, to leave connections for other work.
const HISTORY_READS_MAX: usize = 4;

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
            load_max: Load { subscriptions: 8_000_000, cursor_entries: 32_000_000, waves: 50_000 },
        }
    }
}

#[derive(Clone)]
pub struct Sessions {
    feed: Feed,
    settings: SessionSettings,
    quota: Arc<SessionQuota>,
    history_reads: Arc<Semaphore>,
}

impl Sessions {
    pub fn new(feed: Feed, settings: SessionSettings) -> Self {
        let quota = Arc::new(SessionQuota::new(settings.sessions_max, settings.load_max));
        Self { feed, settings, quota, history_reads: Arc::new(Semaphore::new(HISTORY_READS_MAX)) }
    }

    pub(crate) fn log(&self) -> &Log {
        self.feed.log()
    }

    pub fn keepalive(&self) -> Duration {
        self.settings.keepalive
    }

    /// How many sessions are open, and how many subscriptions they hold.
    pub(crate) fn count(&self) -> (usize, usize) {
        let totals = self.quota.totals();
        (totals.sessions, totals.load.subscriptions)
    }
}
