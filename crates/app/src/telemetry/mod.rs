//! What the services tell of themselves. Where it goes is for the binary to say.
//!
//! Events are counted as they happen, through OpenTelemetry's facade, as logs go through that of
//! `tracing`. State is looked at only when somebody asks, by a [`Surveyor`].

pub(crate) mod instruments;
mod rota;
mod survey;
mod trace;

pub use self::survey::{IndexVitals, Survey, Surveyor};
pub use self::trace::TraceContext;
