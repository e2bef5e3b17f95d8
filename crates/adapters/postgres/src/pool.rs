//! Connections, with a deadline on every wait.
//!
//! sqlx's pool is not used. It pings a connection on each return, with no deadline, so one that went silent holds its
//! slot for ever. It also retries a refused connection until it times out, and then hides the cause.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use leat_app::ports::{PoolUse, StoreError};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::warnings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TURN_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection idle for longer is tested before use: the server or a firewall may have dropped it.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// The SQLSTATE that `leat.begin_fenced_write` raises.
const FENCED: &str = "LE001";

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
}

pub struct Pool {
    options: PgConnectOptions,
    /// Oldest first.
    idle: Mutex<Vec<Idle>>,
    probes: Turns,
    heartbeats: Turns,
    claims: Turns,
    commits: Turns,
    lookups: Turns,
    bulk: Turns,
}

struct Idle {
    connection: PgConnection,
    since: Instant,
    has_read_a_page: bool,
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
    pub fn new(options: PgConnectOptions) -> Self {
        Self {
            options,
            idle: Mutex::default(),
            probes: Turns::new("probe", 2),
            heartbeats: Turns::new("heartbeat", 2),
            claims: Turns::new("claim", 2),
            commits: Turns::new("commit", 1),
            lookups: Turns::new("lookup", 4),
            bulk: Turns::new("bulk", 6),
        }
    }

    /// A connection returns to the pool only after a call that succeeded. Otherwise it is closed, which also ends any
    /// transaction that was left open on it.
    ///
    /// If PostgreSQL sends a warning, the call's outcome counts as unknown: see [`warnings`]. The warning's text is not
    /// checked, since the server may translate it.
    pub async fn run<T>(
        &self,
        work: Work,
        call: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> Result<T, StoreError> {
        let turns = match work {
            Work::Probe => &self.probes,
            Work::Heartbeat => &self.heartbeats,
            Work::Claim => &self.claims,
            Work::Commit(_) => &self.commits,
            Work::Lookup => &self.lookups,
            Work::Bulk | Work::Page => &self.bulk,
        };
        let Ok(Ok(_turn)) = timeout(TURN_TIMEOUT, turns.free.acquire()).await else {
            return Err(StoreError::Unavailable(format!("no connection was free for {TURN_TIMEOUT:?}")));
        };
        let outcome = within(work.deadline(), async {
            let is_page = matches!(work, Work::Page);
            let mut connection = self.take(is_page).await?;
            let (value, warning) = warnings::catch(call(&mut connection)).await;
            let value = value?;
            self.idle().push(Idle { connection, since: Instant::now(), has_read_a_page: is_page });
            Ok((value, warning))
        });
        let (value, warning) = outcome.await.map_err(|error| {
            // Whatever broke this connection has probably broken the idle ones too.
            if is_lost(&error) {
                self.idle().clear();
            }
            classify(&error)
        })?;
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

    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        within(CONNECT_TIMEOUT, PgConnection::connect_with(&self.options)).await
    }

    /// Prefers a connection whose last call was of the same kind. A backend takes a page fault for each shared buffer
    /// that it has not yet touched, so pages of events are read on as few backends as possible.
    async fn take(&self, is_page: bool) -> sqlx::Result<PgConnection> {
        let newest = {
            let mut idle = self.idle();
            let alike = idle.iter().rposition(|idle| idle.has_read_a_page == is_page);
            alike.map(|place| idle.remove(place)).or_else(|| idle.pop())
        };
        if let Some(Idle { mut connection, since, .. }) = newest {
            if since.elapsed() < TRUSTED_IDLE || within(PING_TIMEOUT, connection.ping()).await.is_ok() {
                return Ok(connection);
            }
            self.idle().clear();
        }
        self.connect().await
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Idle>> {
        self.idle.lock().expect("nothing panics while it holds the idle list")
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let silence = || std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    timeout(limit, call).await.unwrap_or_else(|_| Err(silence().into()))
}

fn has_state(error: &sqlx::Error, classes: &[&str]) -> Option<bool> {
    let state = error.as_database_error()?.code()?;
    Some(classes.iter().any(|class| state.starts_with(class)))
}

/// No answer, a connection exception, a shutdown, or a primary that has become a standby.
fn is_lost(error: &sqlx::Error) -> bool {
    has_state(error, &["08", "57P", "25006"]).unwrap_or(true)
}

fn classify(error: &sqlx::Error) -> StoreError {
    // Login, missing database, rollback, resources, locks, cancellation, system and internal errors: all can be
    // transient, and some can be reported after the commit succeeded.
    let may_pass = has_state(error, &["28", "3D", "40", "53", "55", "57", "58", "XX"]) == Some(true);
    match error {
        sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) | sqlx::Error::RowNotFound => {
            StoreError::Damaged(error.to_string())
        }
        _ if has_state(error, &[FENCED]) == Some(true) => StoreError::Fenced,
        _ if may_pass || is_lost(error) => StoreError::Unavailable(error.to_string()),
        _ => StoreError::Failed(error.to_string()),
    }
}
