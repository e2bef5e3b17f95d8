//! User-defined indexes: their definitions, lookups and life cycle.

use serde::{Deserialize, Serialize};

mod definition;
mod failure;
mod inclusion;
mod lifecycle;
mod lookup;
mod progress;
mod schedule;
mod value;

pub use definition::*;
pub use failure::*;
pub use inclusion::*;
pub use lifecycle::*;
pub use lookup::*;
pub use progress::*;
pub use schedule::*;
pub use value::*;

/// More indexes than this are refused: each runs its scripts on every event.
pub const INDEXES_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum IndexError {
    #[error(transparent)]
    Definition(#[from] DefinitionError),
    /// `script` is "the filter", or names a selector.
    #[error("{script} must be a JavaScript function of exactly one parameter: {cause}")]
    Script { script: String, cause: String },
    #[error("Invalid field constraints for index '{name}': {cause}")]
    Constraints { name: String, cause: ConstraintError },
    #[error("Index '{0}' does not exist")]
    NotFound(UserIndexName),
    #[error("Index '{0}' already exists")]
    Exists(UserIndexName),
    #[error("there are {INDEXES_MAX} indexes already, which is the limit: delete one first")]
    TooMany,
    #[error(
        "index '{name}' is built up to position {built}, and this read needs it up to {needed}: try again later"
    )]
    Behind { name: UserIndexName, built: crate::Position, needed: crate::Position },
    /// Any user can see this, so it says nothing about the event or the cause.
    #[error(
        "index '{name}' is halted at position {position}, where its scripts passed a limit: \
         `leat index info {name}` shows why, and `leat index skip {name}` goes on without that event"
    )]
    Halted { name: UserIndexName, position: crate::Position },
    #[error("index '{name}' is not halted at position {position}, so nothing was skipped")]
    NotHalted { name: UserIndexName, position: crate::Position },
}
