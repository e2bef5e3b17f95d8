//! Metrics that describe the services' current state. They are collected only on request.

mod sampler;
mod snapshot;

pub use self::snapshot::{Identity, IndexMetrics, MetricsCollector, MetricsSnapshot, ProjectionMetrics};
