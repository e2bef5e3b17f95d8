//! Leat's services, and the ports through which they reach the world. Internal: nothing here is a
//! stable interface.
//!
//! This crate knows no SQL and no client's protocol. It decides little: the rules are in `leat-domain`.

mod access;
mod append;
mod caller;
mod catalog;
mod envelopes;
mod error;
mod feed;
mod gate;
mod groups;
mod indexes;
mod log;
mod metrics;
pub mod ports;
mod runtime;
mod scavenger;
mod services;
mod session;
mod telemetry;
#[cfg(test)]
mod testing;

pub use access::*;
pub use append::*;
pub use caller::*;
pub use envelopes::*;
pub use error::*;
pub use feed::*;
pub use groups::*;
pub use indexes::*;
pub use log::*;
pub use metrics::*;
pub use runtime::*;
pub use scavenger::*;
pub use services::*;
pub use session::*;
pub use telemetry::*;
