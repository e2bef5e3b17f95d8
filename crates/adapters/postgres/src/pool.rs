//! Connections, with a deadline on every wait.
//!
//! sqlx's pool is not used. It pings a connection on each return, with no deadline, so one that went silent holds its
//! slot for ever. It also retries a refused connection until it times out, and then hides the cause.

use std::time::Duration;

use leat_app::ports::{PoolUse, Priority, StoreError};
use leat_app::report_refused_write;
use sqlx::PgConnection;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::connections::{Connections, Need};
use crate::errors::{classify, describe, is_disk_full, is_lost, is_wal_full, within};
use crate::warnings;

const TURN_TIMEOUT: Duration = Duration::from_secs(30);

/// Kinds of work, which do not wait for each other's connections.
#[derive(Clone, Copy)]
pub enum Work {
    /// Reading the head of the log, which is also the health probe.
    Probe,
    /// Reading or updating the list of nodes.
    Heartbeat,
    /// Taking or freeing a role.
    Claim,
    /// A swap with this many bytes.
    Commit(usize),
    /// A few rows, found by key.
    Lookup,
    /// A list, or a step of background work.
    Bulk,
    /// Bulk work that loads events.
    Page,
}

impl Work {
    fn deadline(self) -> Duration {
        match self {
            Self::Heartbeat => Duration::from_secs(2),
            Self::Probe => Duration::from_secs(3),
            Self::Commit(bytes) => Duration::from_secs(10 + (bytes >> 21) as u64),
            Self::Claim | Self::Lookup => Duration::from_secs(10),
            Self::Bulk | Self::Page => Duration::from_secs(30),
        }
    }

    /// Whether the node's health, its lease or every append waits for it.
    fn is_urgent(self) -> bool {
        matches!(self, Self::Probe | Self::Heartbeat | Self::Commit(_))
    }
}

pub struct Pool {
    connections: Connections,
    probes: Turns,
    heartbeats: Turns,
    claims: Turns,
    commits: Turns,
    lookups: Turns,
    bulk: Turns,
}

/// Limits how many connections one kind of work uses at once.
struct Turns {
    work: &'static str,
    max: usize,
    free: Semaphore,
}

impl Turns {
    fn new(work: &'static str, max: usize) -> Self {
        Self { work, max, free: Semaphore::new(max) }
    }
}

impl Pool {
    /// Opens 17 connections at most.
    pub fn new(connections: Connections) -> Self {
        Self {
            connections,
            probes: Turns::new("probe", 2),
            heartbeats: Turns::new("heartbeat", 2),
            claims: Turns::new("claim", 2),
            commits: Turns::new("commit", 1),
            lookups: Turns::new("lookup", 4),
            bulk: Turns::new("bulk", 6),
        }
    }

    /// A connection returns to the pool only after a call that succeeded, or found the disk full. Otherwise it is
    /// closed, which also ends any transaction that was left open on it.
    ///
    /// If PostgreSQL sends a warning, the call's outcome counts as unknown: see [`warnings`]. The warning's text is not
    /// checked, since the server may translate it.
    pub async fn run<T>(
        &self,
        work: Work,
        call: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> Result<T, StoreError> {
        let turns = match work {
            // Each of these two makes one call at a time, so its own connection is free for whatever else it needs.
            Work::Lookup | Work::Bulk | Work::Page if let Some(priority) = Priority::of_caller() => {
                match priority {
                    Priority::Writer => &self.commits,
                    Priority::Watcher => &self.probes,
                }
            }
            Work::Probe => &self.probes,
            Work::Heartbeat => &self.heartbeats,
            Work::Claim => &self.claims,
            Work::Commit(_) => &self.commits,
            Work::Lookup => &self.lookups,
            Work::Bulk | Work::Page => &self.bulk,
        };
        let deadline = Instant::now() + TURN_TIMEOUT;
        let Ok(Ok(_turn)) = timeout_at(deadline, turns.free.acquire()).await else {
            return Err(StoreError::Unavailable(format!("no connection was free for {TURN_TIMEOUT:?}")));
        };
        let need = Need { reads_a_page: matches!(work, Work::Page), is_urgent: work.is_urgent(), deadline };
        let mut connection = self.connections.take(need).await?;
        let (outcome, warning) = warnings::catch(within(work.deadline(), call(&mut connection.inner))).await;
        // On a full disk PostgreSQL may be unable to start a session, and reads need the ones that there are.
        if outcome.as_ref().err().is_none_or(is_disk_full) {
            self.connections.give_back(connection, need.reads_a_page);
        }
        let value = outcome.map_err(|error| self.failure(work, &error))?;
        match warning {
            None => Ok(value),
            Some(warning) => Err(StoreError::Unavailable(format!(
                "PostgreSQL warned {warning}, so a change may not have reached the synchronous standby; \
                 check that one is connected"
            ))),
        }
    }

    pub fn usage(&self) -> Vec<PoolUse> {
        let usage = |Turns { work, max, free }: &Turns| PoolUse {
            work,
            used: max - free.available_permits(),
            max: *max,
        };
        [&self.probes, &self.heartbeats, &self.claims, &self.commits, &self.lookups, &self.bulk]
            .map(usage)
            .into()
    }

    fn failure(&self, work: Work, error: &sqlx::Error) -> StoreError {
        // Whatever broke this connection has probably broken the idle ones too.
        if is_lost(error) {
            self.connections.close_idle();
        }
        // PostgreSQL is stopping, and later errors will not say why.
        if is_wal_full(error) {
            report_refused_write(describe(error));
        }
        match (classify(error), work) {
            // The probe writes nothing. It fails in this way on a standby, which Leat cannot use at all.
            (StoreError::Unwritable(cause), Work::Probe) => StoreError::Unavailable(cause),
            (StoreError::Unwritable(cause), _) => report_refused_write(cause),
            (error, _) => error,
        }
    }
}
