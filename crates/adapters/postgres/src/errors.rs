//! What the errors of PostgreSQL, poolers and sqlx mean, and what to do about them.

use std::time::Duration;

use leat_app::ports::StoreError;
use sqlx::postgres::{PgDatabaseError, PgSeverity};
use tokio::time::timeout;

/// The SQLSTATE that `leat.begin_fenced_write` raises.
const FENCED: &str = "LE001";
const DISK_FULL: &str = "53100";
const READ_ONLY: &str = "25006";

/// Advice for failures of TLS, by a word in rustls's message. sqlx takes no other verifier of certificates, so these
/// fail although libpq would accept them.
const TLS_ADVICE: [(&str, &str); 3] = [
    (
        "CaUsedAsEndEntity",
        "Leat cannot verify a self-signed server certificate that is marked as an authority; \
         make it again with openssl's -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:HOST",
    ),
    (
        "UnsupportedCertVersion",
        "Leat cannot use an X.509 version 1 certificate; make it again with an extension such as subjectAltName",
    ),
    ("not valid for name", "the host must be in the certificate's subjectAltName, since its CN is not used"),
];

pub async fn within<T>(limit: Duration, call: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let silence = || std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    timeout(limit, call).await.unwrap_or_else(|_| Err(silence().into()))
}

/// Whether the server sent an error whose SQLSTATE starts with one of these.
pub fn has_state(error: &sqlx::Error, classes: &[&str]) -> bool {
    let state = error.as_database_error().and_then(|error| error.code());
    state.is_some_and(|state| classes.iter().any(|class| state.starts_with(class)))
}

/// No answer, a connection exception, a shutdown, or a session that is read-only. A session can stay read-only after
/// the database has stopped being so, or the primary may be at another host by now.
pub fn is_lost(error: &sqlx::Error) -> bool {
    error.as_database_error().is_none() || has_state(error, &["08", "57P", READ_ONLY])
}

/// The server, the database or the role is at its limit of connections. PgBouncer has no SQLSTATE for that.
pub fn is_full(error: &sqlx::Error) -> bool {
    has_state(error, &["53300"]) || error.to_string().contains("no more connections allowed")
}

/// The statement failed for want of disk, and its session goes on.
pub fn is_disk_full(error: &sqlx::Error) -> bool {
    has_state(error, &[DISK_FULL]) && is_rolled_back(error)
}

pub fn is_wal_full(error: &sqlx::Error) -> bool {
    has_state(error, &[DISK_FULL]) && !is_rolled_back(error)
}

/// A prepared statement is there twice, or is missing. So one connection's statements go to several sessions.
pub fn mixes_up_statements(error: &sqlx::Error) -> bool {
    has_state(error, &["42P05", "26000"])
}

/// The cause, and the fix if one is known.
pub fn describe(error: &sqlx::Error) -> String {
    let cause = match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        _ => error.to_string(),
    };
    let advice = if mixes_up_statements(error) {
        Some(
            "a pooler in front of PostgreSQL does not keep prepared statements; use its session mode, \
             or PgBouncer 1.21 or newer with max_prepared_statements",
        )
    } else if has_state(error, &[DISK_FULL]) {
        Some("free some of PostgreSQL's disk, or enlarge it")
    } else {
        TLS_ADVICE.iter().find(|(word, _)| cause.contains(word)).map(|&(_, advice)| advice)
    };
    match advice {
        Some(advice) => format!("{cause}; {advice}"),
        None => cause,
    }
}

pub fn classify(error: &sqlx::Error) -> StoreError {
    // Login, missing database, rollback, resources, locks, cancellation, system and internal errors: all can be
    // transient, and some can be reported after the commit succeeded.
    let may_pass = has_state(error, &["28", "3D", "40", "53", "55", "57", "58", "XX"]);
    match error {
        sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) | sqlx::Error::RowNotFound => {
            StoreError::Damaged(error.to_string())
        }
        _ if has_state(error, &[FENCED]) => StoreError::Fenced,
        _ if has_state(error, &[DISK_FULL, READ_ONLY]) && is_rolled_back(error) => {
            StoreError::Unwritable(describe(error))
        }
        _ if may_pass || is_lost(error) => StoreError::Unavailable(describe(error)),
        _ => StoreError::Failed(describe(error)),
    }
}

/// If the disk of the WAL fills up, the server panics instead, and a commit that was under way may be stored.
fn is_rolled_back(error: &sqlx::Error) -> bool {
    let error = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    error.is_some_and(|error| error.severity() == PgSeverity::Error)
}
