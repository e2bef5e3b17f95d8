//! The open connections that no call is using, and the calls that wait for one because the server has no room for more.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use leat_app::ports::StoreError;
use sqlx::{Connection as _, PgConnection};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::connector::Connector;
use crate::errors::within;

/// A connection idle for longer is tested before use: the server or a firewall may have dropped it.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// After the server has had no room for a connection, none is tried for this long.
const FULL_PAUSE: Duration = Duration::from_secs(1);
/// How often a server without room is logged.
const FULL_LOG_INTERVAL: Duration = Duration::from_secs(60);

pub struct Connections {
    connector: Connector,
    state: Mutex<State>,
    /// Each open connection has a clone, which counts them however they are dropped.
    open: Arc<()>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    idle: Vec<Connection>,
    /// The next connection that is given back goes to the first of these.
    waiting: VecDeque<oneshot::Sender<Connection>>,
    /// When the server last had no room, and what it said.
    full: Option<(Instant, String)>,
    full_logged: Option<Instant>,
}

pub struct Connection {
    pub inner: PgConnection,
    idle_since: Instant,
    has_read_a_page: bool,
    _open: Arc<()>,
}

/// What a call needs a connection for.
#[derive(Clone, Copy)]
pub struct Need {
    pub reads_a_page: bool,
    /// If calls must wait for each other's connections, this one goes first.
    pub is_urgent: bool,
    /// When to stop waiting for another call's connection.
    pub deadline: Instant,
}

impl Connections {
    pub fn new(connector: Connector, open: impl IntoIterator<Item = PgConnection>) -> Self {
        let connections = Self { connector, state: Mutex::default(), open: Arc::default() };
        for connection in open {
            connections.give_back(connections.counted(connection), false);
        }
        connections
    }

    /// An idle connection, or else a new one. If the server has no room for that, it waits for one that is in use.
    pub async fn take(&self, need: Need) -> Result<Connection, StoreError> {
        loop {
            let (idle, wait) = {
                let mut state = self.state();
                match state.take_idle(need) {
                    Some(idle) => (Some(idle), None),
                    None if self.has_open() => (None, state.wait_if_full(need)?),
                    None => (None, None),
                }
            };
            if let Some(mut idle) = idle {
                if idle.idle_since.elapsed() < TRUSTED_IDLE
                    || within(PING_TIMEOUT, idle.inner.ping()).await.is_ok()
                {
                    return Ok(idle);
                }
                self.close_idle();
            }
            if let Some(mut wait) = wait {
                if let Ok(Ok(connection)) = timeout_at(Instant::now() + FULL_PAUSE, &mut wait).await {
                    return Ok(connection);
                }
                // A connection that is handed over just now must not be lost.
                wait.close();
                if let Ok(connection) = wait.try_recv() {
                    return Ok(connection);
                }
                continue;
            }
            match self.connector.connect().await {
                Ok(connection) => return Ok(self.counted(connection)),
                Err(error) if error.is_full && self.has_open() => self.state().note_full(error.cause),
                Err(error) => return Err(StoreError::Unavailable(error.cause)),
            }
        }
    }

    pub fn give_back(&self, connection: Connection, has_read_a_page: bool) {
        let mut connection = Connection { idle_since: Instant::now(), has_read_a_page, ..connection };
        let mut state = self.state();
        while let Some(waiter) = state.waiting.pop_front() {
            match waiter.send(connection) {
                Ok(()) => return,
                Err(unwanted) => connection = unwanted,
            }
        }
        state.idle.push(connection);
    }

    pub fn close_idle(&self) {
        self.state().idle.clear();
    }

    fn counted(&self, inner: PgConnection) -> Connection {
        Connection { inner, idle_since: Instant::now(), has_read_a_page: false, _open: self.open.clone() }
    }

    fn has_open(&self) -> bool {
        Arc::strong_count(&self.open) > 1
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the connections")
    }
}

impl State {
    /// Prefers a connection whose last call was of the same kind. A backend takes a page fault for each shared buffer
    /// that it has not yet touched, so pages of events are read on as few backends as possible.
    fn take_idle(&mut self, need: Need) -> Option<Connection> {
        match self.idle.iter().rposition(|idle| idle.has_read_a_page == need.reads_a_page) {
            Some(alike) => Some(self.idle.remove(alike)),
            None => self.idle.pop(),
        }
    }

    /// Joins the waiting calls, unless it is time to try for a new connection.
    fn wait_if_full(&mut self, need: Need) -> Result<Option<oneshot::Receiver<Connection>>, StoreError> {
        let Some((_, cause)) = self.full.as_ref().filter(|(since, _)| since.elapsed() < FULL_PAUSE) else {
            return Ok(None);
        };
        if Instant::now() >= need.deadline {
            return Err(StoreError::Unavailable(format!("no connection became free, and Leat {cause}")));
        }
        self.waiting.retain(|waiter| !waiter.is_closed());
        let (waiter, wait) = oneshot::channel();
        if need.is_urgent {
            self.waiting.push_front(waiter);
        } else {
            self.waiting.push_back(waiter);
        }
        Ok(Some(wait))
    }

    fn note_full(&mut self, cause: String) {
        if self.full_logged.is_none_or(|logged| logged.elapsed() > FULL_LOG_INTERVAL) {
            tracing::warn!(
                cause,
                "PostgreSQL has no room for more connections, so calls wait for those that this node has; \
                 raise max_connections"
            );
            self.full_logged = Some(Instant::now());
        }
        self.full = Some((Instant::now(), cause));
    }
}
