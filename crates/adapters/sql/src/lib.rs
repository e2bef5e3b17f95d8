//! What the PostgreSQL and SQLite stores share: the shapes of the rows that their queries return.
//! Internal: nothing here is a stable interface.

mod columns;
mod envelopes;
mod groups;
mod indexes;
mod rows;

pub use columns::{Columns, damaged};
pub use envelopes::*;
pub use groups::*;
pub use indexes::*;
pub use rows::*;

/// Why a store could not be opened. Each message is one line, and says what to do.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the database has schema version {found}, and this Leat knows only up to {known}: run a newer Leat"
    )]
    NewerSchema { found: usize, known: usize },
    #[error("{problem}: {advice}")]
    Unusable { problem: String, advice: &'static str },
}

/// The migrations that a database at version `applied` lacks, each with the version it leads to.
pub fn pending_migrations(
    all: &'static [&'static str],
    applied: usize,
) -> Result<impl Iterator<Item = (usize, &'static str)>, OpenError> {
    let pending = all.get(applied..).ok_or(OpenError::NewerSchema { found: applied, known: all.len() })?;
    Ok((applied + 1..).zip(pending.iter().copied()))
}
