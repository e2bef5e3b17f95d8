//! The state of the services, which is looked at only when somebody asks for it.

mod sampler;
mod snapshot;

pub use self::snapshot::{Identity, IndexMetrics, MetricsCollector, MetricsSnapshot};
