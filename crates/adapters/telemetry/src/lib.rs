//! Where logs, traces and metrics go. Internal: nothing here is a stable interface.
//!
//! One set of OpenTelemetry instruments feeds both `/metrics` and OTLP. This crate knows no transport
//! and no store.

mod gauges;
mod logs;
mod otlp;
mod page;
mod snapshots;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use leat_app::Services;
use leat_app::ports::{MetricsPage, PoolUse};
use opentelemetry::global;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Stream};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use prometheus::Registry;
use tokio::sync::oneshot;
use tracing::Metadata;
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, registry};

pub use self::logs::LogFormat;
use self::otlp::Exporters;
use self::page::Page;
use self::snapshots::SnapshotCache;

/// The most series in one metric, and so the most groups that a node can report.
const SERIES_MAX: usize = 10_000;
/// A collector that is down must not hold up a shutdown.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: SdkMeterProvider,
    registry: Registry,
}

impl Telemetry {
    /// Call this once in a process, on its runtime, after a TLS provider is installed and before any service starts.
    pub fn start(format: LogFormat) -> Result<Self> {
        // A temporary subscriber: the real one needs the exporters, which warn of bad settings as they are built.
        let early = tracing::subscriber::set_default(registry().with(logs::layer(format)));
        let (exporters, resource) = (Exporters::from_env()?, otlp::resource());
        let traces = exporters.spans.map(|exporter| {
            global::set_text_map_propagator(TraceContextPropagator::new());
            SdkTracerProvider::builder().with_resource(resource.clone()).with_batch_exporter(exporter).build()
        });
        drop(early);
        let spans = traces.as_ref().map(|provider| {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("leat"));
            let plain = layer.with_location(false).with_threads(false).with_tracked_inactivity(false);
            plain.with_filter(filter_fn(is_traced).with_max_level_hint(LevelFilter::DEBUG))
        });
        registry().with(logs::layer(format)).with(spans).try_init()?;

        let registry = Registry::new();
        let scraped =
            opentelemetry_prometheus::exporter().with_registry(registry.clone()).scope_info_enabled(false);
        let mut metrics = SdkMeterProvider::builder()
            .with_resource(resource)
            .with_reader(scraped.build()?)
            .with_view(|instrument| {
                let roomy = || Stream::builder().with_cardinality_limit(SERIES_MAX).build().ok();
                instrument.name().starts_with("leat.group.").then(roomy)?
            });
        if let Some(exporter) = exporters.metrics {
            metrics = metrics.with_periodic_exporter(exporter);
        }
        let metrics = metrics.build();
        global::set_meter_provider(metrics.clone());
        Ok(Self { traces, metrics, registry })
    }

    /// Adds the state of the services to the metrics.
    pub fn observe(&self, services: Services) -> Arc<dyn MetricsPage> {
        let access = services.access.clone();
        gauges::of_memory(&self.metrics.meter("leat"), services.memory.clone());
        let snapshots = SnapshotCache::start(services);
        gauges::of_services(&self.metrics.meter("leat"), snapshots.clone());
        Arc::new(Page::new(self.registry.clone(), snapshots, access))
    }

    pub fn observe_pools(&self, pools: impl Fn() -> Vec<PoolUse> + Send + Sync + 'static) {
        gauges::of_pools(&self.metrics.meter("leat"), Arc::new(pools));
    }

    /// Exports what is still waiting.
    pub async fn close(self) {
        let Self { traces, metrics, .. } = self;
        let traces = on_own_thread(move || _ = traces.map(|traces| traces.shutdown()));
        let metrics = on_own_thread(move || _ = metrics.shutdown());
        _ = tokio::time::timeout(FLUSH_TIMEOUT, async { tokio::join!(traces, metrics) }).await;
    }
}

/// Only Leat's own spans and warnings are traced. Libraries' spans would trace the export of traces itself.
fn is_traced(metadata: &Metadata<'_>) -> bool {
    metadata.target().starts_with("leat") && (metadata.is_span() || *metadata.level() <= LevelFilter::WARN)
}

/// Not `spawn_blocking`: the runtime would wait for that task before it let the process end.
fn on_own_thread(work: impl FnOnce() + Send + 'static) -> oneshot::Receiver<()> {
    let (done, ended) = oneshot::channel();
    std::thread::spawn(move || {
        work();
        _ = done.send(());
    });
    ended
}
