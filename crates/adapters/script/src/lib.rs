//! Runs the JavaScript of user-defined indexes and projections in QuickJS. Internal: nothing here is a stable interface.
//!
//! This crate knows no store and no transport, and does not decide which events belong in an index. Scripts see the
//! language's built-ins and one record: there is no module loader and no I/O.
//!
//! Scripts run in a *worker*, a child process of the server. A thread would not do: QuickJS can be interrupted only at
//! jumps, at calls and in regular expressions, and not in the middle of a string search, a sort or a BigInt operation.
//! A process can always be killed.

mod batch;
mod budget;
mod engine;
mod limits;
mod projection;
#[cfg(test)]
mod projection_tests;
mod protocol;
mod record;
mod sandbox;
#[cfg(test)]
mod tests;
mod worker;

use leat_app::ports::ScriptError;

pub use crate::engine::QuickJs;
pub use crate::worker::run_worker;

fn engine_error(cause: impl ToString) -> ScriptError {
    ScriptError::Engine(cause.to_string())
}
