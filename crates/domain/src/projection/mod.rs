//! Projections: scripts that fold events into states, and may emit events of their own.
//!
//! All that a projection has is state of the projector's role. So its output, its states and its position are stored
//! in one commit, and whoever loads them goes on exactly where that commit ended.

mod cache;
mod definition;
mod erasing;
mod hiding;
mod keys;
mod output;
mod run;
mod script;
mod selection;
#[cfg(test)]
mod simulation;
mod system;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::definition::*;
pub use self::keys::*;
pub use self::output::*;
pub use self::run::*;
pub use self::script::*;
pub use self::selection::*;
pub use self::system::*;

/// Not counting the system projections.
pub const PROJECTIONS_MAX: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ProjectionError {
    #[error("projection '{0}' does not exist")]
    NotFound(String),
    #[error("projection '{0}' exists already")]
    Exists(String),
    #[error("{0}")]
    Invalid(String),
    #[error("a projection cannot track its emitted streams unless it may emit")]
    TracksWithoutEmit,
    #[error("the server has {PROJECTIONS_MAX} projections, which is the limit: delete some")]
    TooMany,
    #[error("projection '{0}' is running: disable it before you delete it")]
    Running(String),
    #[error("projection '{0}' is a system projection, and cannot be deleted")]
    System(String),
    #[error("projection '{0}' is being deleted")]
    Deleting(String),
}
