//! Leat's services, and the ports through which they reach the world. Internal: nothing here is a
//! stable interface.
//!
//! This crate knows no SQL and no wire format. It decides little: the rules are in `leat-domain`.

mod access;
mod caller;
mod cluster;
mod envelopes;
mod error;
mod feed;
mod groups;
mod indexes;
mod log;
pub mod ports;
mod scavenger;
mod services;
mod session;
mod telemetry;
#[cfg(test)]
mod testing;

pub use access::*;
pub use caller::*;
pub use cluster::*;
pub use envelopes::*;
pub use error::*;
pub use feed::*;
pub use groups::*;
pub use indexes::*;
pub use log::*;
pub use scavenger::*;
pub use services::*;
pub use session::*;
pub use telemetry::*;

/// Comes before work that is to overlap with a task that was just spawned or woken. Tokio keeps that task for
/// this thread, so it would begin only after the work.
async fn let_woken_task_start() {
    tokio::task::yield_now().await;
}
