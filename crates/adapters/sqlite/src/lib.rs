//! The SQLite store, for one node. Internal: nothing here is a stable interface.
//!
//! It stores and fetches, and decides nothing.

mod browse;
mod commit;
mod envelopes;
mod erase;
mod groups;
mod hashes;
mod import;
mod indexes;
mod log;
mod platform;
mod restores;
mod roles;
mod scavenge;
mod schema;
mod seek;
mod source;

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::Retryable;
use leat_app::ports::{Clock, Priority, StoreError};
use leat_app::{TAKEOVER_TRIES, report_refused_write};
use leat_domain::Timestamp;
use leat_sql::{OpenError, Users, host_time};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Sqlite, SqlitePool, Transaction};

pub use self::hashes::SqliteHashSorter;
use self::roles::Roles;
pub use self::source::open_source;

const TURN_TIMEOUT: Duration = Duration::from_secs(60);
const READERS: u32 = 4;
/// The write-ahead log grows with the largest append; this is what it shrinks back to.
const JOURNAL_BYTES_KEPT: u32 = 64 << 20;

pub struct SqliteStore {
    /// One connection, so that writers queue here and not on SQLite's lock.
    writer: SqlitePool,
    readers: SqlitePool,
    /// For the head and for counters, which must not wait behind pages of events.
    lookups: SqlitePool,
    /// For what the writer and the watcher read, a connection each.
    reserved: SqlitePool,
    roles: Mutex<Roles>,
    /// The lock file, which also records the newest commit: see [`restores`].
    lock: Arc<File>,
    fingerprint: String,
}

impl SqliteStore {
    /// Creates the file and its folder if need be, and brings the schema up to date.
    pub async fn open(path: &Path) -> Result<Self, OpenError> {
        Self::open_with(path, Users::Allowed).await
    }

    pub async fn open_with(path: &Path, users: Users) -> Result<Self, OpenError> {
        let lock = lock(path).await?;
        let options = SqliteConnectOptions::new()
            .filename(path)
            .synchronous(SqliteSynchronous::Full)
            // Without this, macOS leaves synced data in the drive's cache.
            .pragma("fullfsync", "on")
            .pragma("journal_size_limit", JOURNAL_BYTES_KEPT.to_string())
            .disable_statement_logging();
        schema::migrate(&options, users).await?;
        let pool = |connections: u32| {
            let pool = SqlitePoolOptions::new().max_connections(connections).acquire_timeout(TURN_TIMEOUT);
            // Under a flood, sqlx would log a line for each call that waits.
            let pool = pool.acquire_slow_threshold(TURN_TIMEOUT);
            pool.test_before_acquire(false).connect_lazy_with(options.clone())
        };
        let unusable = |error: &dyn std::fmt::Display| OpenError::Unusable {
            problem: format!("cannot tell whether {} was restored ({error})", path.display()),
            advice: "check the disk, and that this user can write to the file and its folder",
        };
        let store = Self {
            writer: pool(1),
            readers: pool(READERS),
            lookups: pool(2),
            reserved: pool(2),
            roles: Mutex::default(),
            lock: Arc::new(lock),
            fingerprint: restores::fingerprint(path).map_err(|error| unusable(&error))?,
        };
        store.check_location().await.map_err(|error| unusable(&error))?;
        Ok(store)
    }

    /// Checkpoints the write-ahead log into the database file, which is then complete by itself.
    pub async fn close(&self) {
        for pool in [&self.readers, &self.lookups, &self.reserved, &self.writer] {
            pool.close().await;
        }
        // Closing the file would not do: a child process that is just starting shares the lock.
        _ = self.lock.unlock();
    }

    /// The pool for a read that the writer or the watcher may be making.
    fn reserved_or<'a>(&'a self, usual: &'a SqlitePool) -> &'a SqlitePool {
        if Priority::of_caller().is_some() { &self.reserved } else { usual }
    }

    async fn begin_write(&self) -> Result<Transaction<'static, Sqlite>, StoreError> {
        self.writer.begin_with("BEGIN IMMEDIATE").await.map_err(classify)
    }
}

/// SQLite runs in this process, so its clock is the host's.
impl Clock for SqliteStore {
    fn now(&self) -> Timestamp {
        host_time()
    }

    fn host_now(&self) -> Timestamp {
        host_time()
    }
}

/// The lock is on a file beside the database, found through any symbolic link. The system frees it
/// however the process ends.
async fn lock(path: &Path) -> Result<File, OpenError> {
    let open = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        // The file will hold every event, and the password hashes. SQLite gives its journal the same mode.
        platform::private_file().append(true).create(true).open(path)?;
        let beside = fs::canonicalize(path)?.with_added_extension("lock");
        File::options().read(true).write(true).create(true).truncate(false).open(beside)
    };
    let take = async || open().map_err(TryLockError::Error).and_then(|file| file.try_lock().map(|()| file));
    let taken = take
        .retry(TAKEOVER_TRIES)
        .when(|error| matches!(error, TryLockError::WouldBlock))
        .notify(|_, _| tracing::debug!("waiting for the database's lock"));
    match taken.await {
        Ok(file) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OpenError::Unusable {
            problem: format!("another Leat server is using {}", path.display()),
            advice: "stop it, or give this one another file with --db",
        }),
        Err(TryLockError::Error(error)) => Err(OpenError::Unusable {
            problem: format!("cannot open {} ({error})", path.display()),
            advice: "give --db a file in a folder that this user can write to",
        }),
    }
}

fn classify(error: sqlx::Error) -> StoreError {
    const BUSY: i32 = 5;
    const LOCKED: i32 = 6;
    const READ_ONLY: i32 = 8;
    const IO: i32 = 10;
    const FULL: i32 = 13;
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<i32>().ok());
    // The low byte of an extended result code is the primary one.
    match code.map(|code| code & 0xff) {
        None | Some(BUSY | LOCKED | IO) => StoreError::Unavailable(error.to_string()),
        Some(FULL) => report_refused_write(
            "SQLite's disk is full, or that of TMPDIR; free some of it, or enlarge it".into(),
        ),
        Some(READ_ONLY) => report_refused_write("SQLite's file is read-only, or has been moved".into()),
        Some(_) => StoreError::Failed(error.to_string()),
    }
}

/// A list as one parameter, for `json_each`.
fn json_list<T: Into<serde_json::Value>>(items: impl IntoIterator<Item = T>) -> String {
    serde_json::Value::from_iter(items).to_string()
}
