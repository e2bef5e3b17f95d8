//! What the services tell of themselves. Where it goes is for the binary to say.
//!
//! Events are counted as they happen, through OpenTelemetry's facade, as logs go through that of
//! `tracing`.

pub(crate) mod instruments;
mod trace;

pub use self::trace::TraceContext;
