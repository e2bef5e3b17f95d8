//! `/metrics`, and a span for each call.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, StatusCode};
use leat_app::ports::MetricsPage;
use leat_app::{Caller, TraceContext};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Status};
use tower_http::trace::TraceLayer;
use tracing::field::Empty;
use tracing::{Span, debug_span};

use crate::routes::Routes;

/// Longer than any path that is served. A client can send any path, so a span records only this much of it.
const PATH_BYTES_MAX: usize = 300;

/// gRPC's status codes, in the order of their numbers.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// Each method that Leat's protobuf files declare, as `PACKAGE.SERVICE/METHOD`.
static METHODS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(leat_wire::FILE_DESCRIPTOR_SET).expect("they are generated").file;
    let mut methods = HashSet::new();
    for file in &files {
        for service in &file.service {
            let service_name = format!("{}.{}", file.package(), service.name());
            methods.extend(service.method.iter().map(|method| format!("{service_name}/{}", method.name())));
        }
    }
    methods
});

pub fn add_routes(routes: &mut Routes, page: Arc<dyn MetricsPage>) {
    routes.http(Router::new().route("/metrics", get(metrics)).with_state(page));
}

async fn metrics(State(page): State<Arc<dyn MetricsPage>>, Extension(caller): Extension<Caller>) -> Response {
    match page.render(caller).await {
        Ok(text) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, cause).into_response(),
    }
}

/// A span lasts until its response has ended.
pub fn traced(routes: Router) -> Router {
    routes.layer(
        TraceLayer::new_for_grpc()
            .make_span_with(span)
            .on_request(())
            .on_body_chunk(())
            .on_failure(())
            .on_response(|response: &Response, _: Duration, span: &Span| {
                span.record("http.response.status_code", i64::from(response.status().as_u16()));
                if response.status().is_server_error() {
                    span.record("otel.status_code", "error");
                    span.record("error.type", response.status().as_str());
                }
                record_status(span, Some(response.headers()));
            })
            .on_eos(|trailers: Option<&HeaderMap>, _: Duration, span: &Span| record_status(span, trailers)),
    )
}

fn span(request: &Request<Body>) -> Span {
    let path = request.uri().path();
    // Health probes and scrapes are not traced, since their spans would swamp those of real calls.
    if ["/health/", "/grpc.health.", "/metrics"].iter().any(|prefix| path.starts_with(prefix)) {
        return Span::none();
    }
    let path = &path[..path.floor_char_boundary(PATH_BYTES_MAX)];
    let header = |name: &str| request.headers().get(name)?.to_str().ok();
    let span = if header("content-type").is_some_and(|kind| kind.starts_with("application/grpc")) {
        rpc_span(path.trim_start_matches('/'))
    } else {
        debug_span!(
            "call",
            otel.name = request.method().as_str(),
            otel.kind = "server",
            otel.status_code = Empty,
            http.request.method = request.method().as_str(),
            url.path = path,
            http.response.status_code = Empty,
            "error.type" = Empty,
        )
    };
    if span.is_disabled() { span } else { TraceContext::from_headers(header).adopt(span) }
}

/// By OpenTelemetry's conventions for gRPC. They keep unknown methods out of span names, which must be few.
fn rpc_span(method: &str) -> Span {
    let is_known = || METHODS.contains(method);
    debug_span!(
        "call",
        otel.name = if is_known() { method } else { "grpc" },
        otel.kind = "server",
        otel.status_code = Empty,
        rpc.system.name = "grpc",
        rpc.method = if is_known() { method } else { "_OTHER" },
        rpc.method_original = (!is_known()).then_some(method),
        rpc.response.status_code = Empty,
        "error.type" = Empty,
    )
}

fn record_status(span: &Span, headers: Option<&HeaderMap>) {
    let Some(code) = headers.and_then(|headers| headers.get(Status::GRPC_STATUS)) else { return };
    let code = Code::from_bytes(code.as_bytes());
    let name = CODE_NAMES[code as usize];
    span.record("rpc.response.status_code", name);
    // OpenTelemetry's conventions count the other codes as the client's fault.
    use Code::*;
    if matches!(code, Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss) {
        span.record("otel.status_code", "error");
        span.record("error.type", name);
    }
}
