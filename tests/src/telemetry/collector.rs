//! An OTLP receiver on loopback, for both gRPC and HTTP.

use std::fs;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::routing::post;
use bytes::Bytes;
use http::HeaderMap;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest as Metrics, ExportMetricsServiceResponse as MetricsTaken,
};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest as Traces, ExportTraceServiceResponse as TracesTaken,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server as Transport, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::harness::{Server, Store, eventually};
use crate::security::Authority;

#[derive(Clone)]
pub struct Collector {
    url: String,
    received: Arc<Mutex<Received>>,
}

#[derive(Default)]
pub struct Received {
    pub spans: Vec<Span>,
    /// These three are of the latest export that had any.
    pub metrics: Vec<Metric>,
    pub resource: Vec<KeyValue>,
    pub headers: HeaderMap,
}

impl Collector {
    pub fn start() -> Self {
        Self::start_on(Transport::builder(), "http")
    }

    pub fn start_with_tls(authority: &Authority) -> Self {
        authority.issue("127.0.0.1", authority.path("").as_ref());
        let [certificate, key] = ["tls.crt", "tls.key"].map(|file| fs::read(authority.path(file)).unwrap());
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
        Self::start_on(Transport::builder().tls_config(tls).unwrap(), "https")
    }

    fn start_on(transport: Transport, scheme: &str) -> Self {
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let collector =
            Self { url: format!("{scheme}://{}", incoming.local_addr().unwrap()), received: Arc::default() };
        let traces = async |State(to): State<Self>, headers, body: Bytes| {
            to.take_traces(headers, Traces::decode(body).unwrap());
        };
        let metrics =
            async |State(to): State<Self>, body: Bytes| to.take_metrics(Metrics::decode(body).unwrap());
        let http = axum::Router::new().route("/v1/traces", post(traces)).route("/v1/metrics", post(metrics));
        let routes = Routes::from(http.with_state(collector.clone()))
            .add_service(TraceServiceServer::new(collector.clone()))
            .add_service(MetricsServiceServer::new(collector.clone()));
        tokio::spawn(transport.accept_http1(true).add_routes(routes).serve_with_incoming(incoming));
        collector
    }

    /// A server that exports here often, unless `variables` say otherwise.
    pub async fn server(&self, store: &Store, variables: &[(&str, &str)]) -> Server {
        let defaults = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", self.url.as_str()),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "200"),
        ];
        Server::start_in(&store.url(), &[], &[&defaults, variables].concat()).await
    }

    pub fn received(&self) -> MutexGuard<'_, Received> {
        self.received.lock().unwrap()
    }

    /// Waits for the first span whose parent has this id.
    pub async fn child_of(&self, parent: &[u8]) -> Span {
        let find = || self.received().spans.iter().find(|span| span.parent_span_id == parent).cloned();
        eventually("the span is exported", async || find().is_some()).await;
        find().unwrap()
    }

    fn take_traces(&self, headers: HeaderMap, traces: Traces) {
        let mut received = self.received();
        received.headers = headers;
        for of_process in traces.resource_spans {
            received.resource = of_process.resource.unwrap().attributes;
            received.spans.extend(of_process.scope_spans.into_iter().flat_map(|scope| scope.spans));
        }
    }

    fn take_metrics(&self, metrics: Metrics) {
        let scopes = metrics.resource_metrics.into_iter().flat_map(|of_process| of_process.scope_metrics);
        self.received().metrics = scopes.flat_map(|scope| scope.metrics).collect();
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(&self, request: Request<Traces>) -> Result<Response<TracesTaken>, Status> {
        self.take_traces(request.metadata().clone().into_headers(), request.into_inner());
        Ok(Response::new(TracesTaken::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(&self, request: Request<Metrics>) -> Result<Response<MetricsTaken>, Status> {
        self.take_metrics(request.into_inner());
        Ok(Response::new(MetricsTaken::default()))
    }
}

pub fn attribute(attributes: &[KeyValue], key: &str) -> Option<String> {
    match attributes.iter().find(|attribute| attribute.key == key)?.value.clone()?.value? {
        Value::StringValue(text) => Some(text),
        Value::IntValue(number) => Some(number.to_string()),
        other => panic!("{key} is {other:?}"),
    }
}
