//! The PostgreSQL store. Internal: nothing here is a stable interface.
//!
//! It stores and fetches, and decides nothing. No call relies on the state of a connection.

mod batch;
mod clock;
mod envelopes;
mod groups;
mod indexes;
mod load;
mod log;
mod names;
mod pool;
mod roles;
mod scavenge;
mod schema;
mod tls;
mod url;
mod warnings;

use std::sync::{Mutex, MutexGuard};

use leat_app::ports::PoolUse;
use leat_sql::OpenError;
use sqlx::{ConnectOptions, Connection};

use self::clock::DatabaseClock;
use self::names::KnownIds;
use self::pool::Pool;

pub struct PostgresStore {
    pool: Pool,
    clock: DatabaseClock,
    known_ids: Mutex<KnownIds>,
}

impl PostgresStore {
    /// Connects, and brings the schema `leat` up to date.
    pub async fn open(url: &str) -> Result<Self, OpenError> {
        let options = url::options(url)?;
        let name = options.get_application_name().unwrap_or("leat").to_owned();
        // PgBouncer refuses the start-up parameter extra_float_digits.
        let options = options.application_name(&name).extra_float_digits(None).disable_statement_logging();
        let place = format!("{}:{}", options.get_host(), options.get_port());
        let pool = Pool::new(options);
        let mut connection = pool.connect().await.map_err(|error| OpenError::Unusable {
            problem: format!("cannot connect to PostgreSQL at {place} ({error})"),
            advice: "check that it is running, and the host, port, database, user, password and sslmode in --db",
        })?;
        schema::migrate(&mut connection).await?;
        let clock = DatabaseClock::start(&mut connection).await.map_err(schema::failed)?;
        _ = connection.close().await;
        Ok(Self { pool, clock, known_ids: Mutex::default() })
    }

    pub fn pool_use(&self) -> Vec<PoolUse> {
        self.pool.usage()
    }

    fn known_ids(&self) -> MutexGuard<'_, KnownIds> {
        self.known_ids.lock().expect("nothing panics while it holds the known ids")
    }
}
