//! A workload, the drivers that put it on any store, and the measurements of Leat through `leat-client`.
//!
//! Each measurement checks the count and a checksum of the events, so a fast wrong answer fails.

mod appending;
mod commands;
mod draining;
mod live;
mod tally;
mod workload;

use std::time::Duration;

pub use self::appending::{Appender, append, append_singly, bulk, read, verify};
pub use self::commands::{Loader, Operation, run_operations};
pub use self::draining::{CONSUMERS, Drain, WINDOW, drain, drained_group};
pub use self::live::{Delays, FAN_OUT_BATCH, LatencyProbe, fan_out};
pub use self::tally::Tally;
pub use self::workload::{BATCH, CATEGORIES, EVENT_TYPE, REGIONS, Workload};

/// Events a second.
pub fn rate(events: u64, took: Duration) -> f64 {
    events as f64 / took.as_secs_f64()
}
