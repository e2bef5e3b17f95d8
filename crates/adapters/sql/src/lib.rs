//! What the PostgreSQL and SQLite stores share: the shapes of the rows that their queries return.
//! Internal: nothing here is a stable interface.

mod browse;
mod columns;
mod envelopes;
mod groups;
mod import;
mod indexes;
mod rows;
mod source;
mod upgrade;

use std::time::SystemTime;

pub use browse::*;
pub use columns::{Columns, damaged};
pub use envelopes::*;
pub use groups::*;
pub use import::*;
pub use indexes::*;
pub use rows::*;
pub use source::*;
pub use upgrade::{has_users, restore_voided_rules};

/// Why a store could not be opened. Each message is one line, and says what to do.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the database has schema version {found}, and this Leat knows only up to {known}: run a newer Leat"
    )]
    NewerSchema { found: usize, known: usize },
    #[error("the database has users")]
    HasUsers,
    #[error("{problem}: {advice}")]
    Unusable { problem: String, advice: &'static str },
}

/// Whether a database that has users may be opened. If not, it is left as it is, and so is not migrated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Users {
    Allowed,
    Refused,
}

/// The migrations that a database at version `applied` lacks, each with the version it leads to.
pub fn pending_migrations(
    all: &'static [&'static str],
    applied: usize,
) -> Result<impl Iterator<Item = (usize, &'static str)>, OpenError> {
    let pending = all.get(applied..).ok_or(OpenError::NewerSchema { found: applied, known: all.len() })?;
    Ok((applied + 1..).zip(pending.iter().copied()))
}

/// The time of day by this host's own clock.
pub fn host_time() -> leat_domain::Timestamp {
    leat_domain::Timestamp(0).plus(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
