//! Makes new connections, to whichever of the URL's hosts is the primary.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, Row};

use crate::errors::{self, has_state, within};
use crate::hosts::Host;
use crate::url::DatabaseUrl;

pub struct Connector {
    url: Arc<DatabaseUrl>,
    /// The host that last took a connection. It is tried first, so that a dead host delays only one connection.
    current: AtomicUsize,
    /// Set once a pooler has refused the start-up option that turns `statement_timeout` off.
    refuses_options: AtomicBool,
}

/// Why no host took a connection.
pub struct ConnectError {
    /// The reason of each host.
    pub cause: String,
    /// A host has no room for another connection.
    pub is_full: bool,
}

impl Connector {
    pub fn new(url: DatabaseUrl) -> Self {
        Self { url: Arc::new(url), current: AtomicUsize::new(0), refuses_options: AtomicBool::new(false) }
    }

    pub fn host(&self) -> &Host {
        &self.url.hosts[self.current.load(Relaxed)]
    }

    /// Takes at most `connect_timeout` for each host.
    pub async fn connect(&self) -> Result<PgConnection, ConnectError> {
        let (hosts, first) = (&self.url.hosts, self.current.load(Relaxed));
        let (mut causes, mut is_full) = (Vec::new(), false);
        for index in (first..hosts.len()).chain(0..first) {
            match within(self.url.connect_timeout, self.connect_to(index)).await {
                Ok(connection) => {
                    if self.current.swap(index, Relaxed) != index {
                        tracing::info!(host = %hosts[index], "the primary is at another of the hosts in --db");
                    }
                    return Ok(connection);
                }
                Err(error) => {
                    is_full |= errors::is_full(&error);
                    causes.push(format!("{} ({})", hosts[index], errors::describe(&error)));
                }
            }
        }
        Err(ConnectError {
            cause: format!("cannot connect to PostgreSQL at {}", causes.join(" or ")),
            is_full,
        })
    }

    async fn connect_to(&self, index: usize) -> sqlx::Result<PgConnection> {
        // The options are made anew for each connection, so that it uses the current certificates and password file.
        let url = self.url.clone();
        let reading = tokio::task::spawn_blocking(move || url.options(&url.hosts[index]));
        let options = reading.await.map_err(refusal)?.map_err(refusal)?;
        let mut connection = self.without_statement_timeout(&options).await?;
        if self.url.hosts.len() > 1 || self.url.needs_read_write {
            let facts = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean";
            let facts = sqlx::raw_sql(facts).fetch_one(&mut connection).await?;
            if facts.try_get(0)? {
                return Err(refusal("it is a standby"));
            }
            if self.url.needs_read_write && facts.try_get(1)? {
                return Err(refusal("it is read-only, and target_session_attrs is read-write"));
            }
        }
        Ok(connection)
    }

    /// Leat gives each call a deadline that suits its size, so a role's or a database's timeout would only stop large
    /// appends. A statement cannot lift its own timeout, and behind a pooler `SET` would change other programs'
    /// sessions. That leaves a start-up option, which most poolers refuse.
    async fn without_statement_timeout(&self, options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
        if self.url.sets_statement_timeout() || self.refuses_options.load(Relaxed) {
            return PgConnection::connect_with(options).await;
        }
        match PgConnection::connect_with(&options.clone().options([("statement_timeout", "0")])).await {
            // A protocol violation, or a feature that is not supported.
            Err(error) if has_state(&error, &["08P01", "0A000"]) && !errors::is_full(&error) => {
                let connection = PgConnection::connect_with(options).await?;
                self.refuses_options.store(true, Relaxed);
                Ok(connection)
            }
            outcome => outcome,
        }
    }
}

fn refusal(cause: impl ToString) -> sqlx::Error {
    std::io::Error::other(cause.to_string()).into()
}
