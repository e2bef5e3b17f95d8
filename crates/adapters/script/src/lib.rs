//! Runs the JavaScript of user-defined indexes in QuickJS. Internal: nothing here is a stable interface.
//!
//! This crate knows no store and no transport, and does not decide which events belong in an index. Scripts see the
//! language's built-ins and one record: there is no module loader and no I/O.
//!
//! Each index's scripts run in a *worker*, a child process of the server. A thread would not do: QuickJS can be
//! interrupted only at jumps, at calls and in regular expressions, and not in the middle of a string search, a
//! sort or a BigInt operation. A process can always be killed.

mod engine;
mod protocol;
mod record;
mod sandbox;
#[cfg(test)]
mod tests;
mod worker;

use std::time::Duration;

use leat_app::ports::ScriptError;
use serde::{Deserialize, Serialize};

pub use crate::engine::QuickJs;
pub use crate::worker::run_worker;

/// What an index's scripts may use together on one event. No limit depends on how busy the machine is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Limits {
    /// A step is a jump or a call, in a script or in a regular expression.
    steps: u64,
    /// Catches the work inside built-in functions, which QuickJS does not count in steps.
    processor_time: Duration,
    /// The size of the heap, which must hold an event's parsed data.
    memory_bytes: usize,
}

const LIMITS: Limits =
    Limits { steps: 500_000_000, processor_time: Duration::from_secs(20), memory_bytes: 256 << 20 };
const STACK_BYTES: usize = 1 << 20;

fn engine_error(cause: impl ToString) -> ScriptError {
    ScriptError::Engine(cause.to_string())
}
