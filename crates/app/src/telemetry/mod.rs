//! The services' metrics and traces. The binary decides where they are exported.
//!
//! Events are counted as they happen, through OpenTelemetry's facade, as logs go through that of
//! `tracing`.

pub(crate) mod instruments;
pub(crate) mod refused_writes;
mod trace;

pub use self::refused_writes::report_refused_write;
pub use self::trace::TraceContext;
