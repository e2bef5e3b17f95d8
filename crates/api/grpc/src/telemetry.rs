//! `/metrics`, and a span for each call.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use leat_app::ports::MetricsPage;
use leat_app::{Caller, TraceContext};
use prost::Message;
use prost_types::FileDescriptorSet;
use tonic::{Code, Status};
use tower_http::trace::TraceLayer;
use tracing::field::Empty;
use tracing::{Span, debug_span};

use crate::request::{Dialled, is_grpc};
use crate::routes::Routes;
use crate::web::is_grpc_web;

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
    routes.layer(from_fn(record_outcome)).layer(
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
            })
            .on_eos(()),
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
    let span = if is_rpc(request.headers()) {
        rpc_span(path.trim_start_matches('/'), request.extensions().get())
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
fn rpc_span(method: &str, dialled: Option<&Dialled>) -> Span {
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
        server.address = dialled.map(|Dialled(at)| &at.host()[..at.host().len().min(PATH_BYTES_MAX)]),
        server.port = dialled.and_then(|Dialled(at)| at.port_u16()).map(i64::from),
        "error.type" = Empty,
    )
}

fn is_rpc(headers: &HeaderMap) -> bool {
    is_grpc(headers) || is_grpc_web(headers)
}

/// Gives a call's span its status when the last clone is dropped. A call that has none by then was cancelled.
#[derive(Clone)]
pub struct Outcome(Arc<SpanStatus>);

struct SpanStatus {
    span: Span,
    code: OnceLock<Code>,
}

impl Outcome {
    /// Takes the status from the response's headers or its trailers. For gRPC-Web, call this before they are encoded.
    pub fn watch(self, response: Response) -> Response {
        // The body stays as it is, since it must be known to be empty.
        if response.headers().contains_key(Status::GRPC_STATUS) {
            self.note(response.headers());
            return response;
        }
        response.map(|body| {
            Body::new(body.map_frame(move |frame| {
                frame.trailers_ref().inspect(|trailers| self.note(trailers));
                frame
            }))
        })
    }

    fn note(&self, headers: &HeaderMap) {
        if let Some(code) = headers.get(Status::GRPC_STATUS) {
            _ = self.0.code.set(Code::from_bytes(code.as_bytes()));
        }
    }
}

impl Drop for SpanStatus {
    fn drop(&mut self) {
        record_status(&self.span, self.code.get().copied().unwrap_or(Code::Cancelled));
    }
}

async fn record_outcome(mut request: Request<Body>, next: Next) -> Response {
    let span = Span::current();
    if span.is_disabled() || !is_rpc(request.headers()) {
        return next.run(request).await;
    }
    let outcome = Outcome(Arc::new(SpanStatus { span, code: OnceLock::new() }));
    if is_grpc_web(request.headers()) {
        request.extensions_mut().insert(outcome.clone());
    }
    outcome.watch(next.run(request).await)
}

fn record_status(span: &Span, code: Code) {
    let name = CODE_NAMES[code as usize];
    span.record("rpc.response.status_code", name);
    // OpenTelemetry's conventions count the other codes as the client's fault.
    use Code::*;
    if matches!(code, Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss) {
        span.record("otel.status_code", "error");
        span.record("error.type", name);
    }
}
