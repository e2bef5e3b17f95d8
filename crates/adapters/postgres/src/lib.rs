//! The PostgreSQL store. Internal: nothing here is a stable interface.
//!
//! It stores and fetches, and decides nothing. No call relies on the state of a connection.

mod batch;
mod browse;
mod clock;
mod connections;
mod connector;
mod envelopes;
mod erase;
mod errors;
mod groups;
mod hosts;
mod import;
mod indexes;
mod load;
mod log;
mod names;
mod pool;
mod roles;
mod scavenge;
mod schema;
mod server;
mod source;
mod staging;
mod tls;
mod url;
mod warnings;

use std::sync::{Mutex, MutexGuard};

use leat_app::ports::PoolUse;
use leat_sql::{OpenError, Users};

use self::clock::DatabaseClock;
use self::connections::Connections;
use self::connector::Connector;
use self::names::KnownIds;
use self::pool::Pool;
pub use self::source::{SourceSchema, open_source};
use self::staging::StagingWatch;
use self::url::DatabaseUrl;

pub struct PostgresStore {
    pool: Pool,
    clock: DatabaseClock,
    known_ids: Mutex<KnownIds>,
    description: String,
    staging: StagingWatch,
}

impl PostgresStore {
    /// Connects, and brings the schema `leat` up to date.
    pub async fn open(url: &str) -> Result<Self, OpenError> {
        Self::open_with(url, Users::Allowed).await
    }

    pub async fn open_with(url: &str, users: Users) -> Result<Self, OpenError> {
        let connector = Connector::new(DatabaseUrl::parse(url)?);
        let mut connection = connector.connect().await.map_err(|error| OpenError::Unusable {
            problem: error.cause,
            advice: "check that it is running, and the host, port, database, user, password and sslmode in --db",
        })?;
        let description = server::check(&mut connection, connector.host()).await?;
        let second = server::check_prepared_statements(&connector).await?;
        schema::migrate(&mut connection, users).await?;
        let clock = DatabaseClock::start(&mut connection).await.map_err(schema::failed)?;
        // The connections are kept, since the server may have no room for new ones.
        let pool = Pool::new(Connections::new(connector, second.into_iter().chain([connection])));
        Ok(Self { pool, clock, known_ids: Mutex::default(), description, staging: StagingWatch::default() })
    }

    /// Names the database and its server, as they were when the store was opened. It holds no secret.
    pub fn description(&self) -> &str {
        &self.description
    }

    pub fn pool_use(&self) -> Vec<PoolUse> {
        self.pool.usage()
    }

    fn known_ids(&self) -> MutexGuard<'_, KnownIds> {
        self.known_ids.lock().expect("nothing panics while it holds the known ids")
    }
}
