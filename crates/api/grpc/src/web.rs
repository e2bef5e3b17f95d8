//! `leat.v1` for callers that cannot speak gRPC: gRPC-Web for browsers, and JSON for `curl`.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use leat_app::Services;
use tonic::Status;
use tonic::body::Body;
use tonic_web::GrpcWebLayer;
use tower::{Layer, ServiceExt, service_fn};

use crate::request::is_grpc;
use crate::telemetry::Outcome;
use crate::{deadline, json};

pub fn layers(router: Router, services: &Services) -> Router {
    router.route_layer(from_fn_with_state(Arc::new(services.clone()), translate))
}

pub fn is_grpc_web(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc-web"))
}

/// An answer that has only a status is the same in gRPC and gRPC-Web, except for its content type.
pub fn refusal(request: &HeaderMap, status: Status) -> http::Response<Body> {
    let mut response = status.into_http();
    if let Some(kind) = request.get(CONTENT_TYPE).filter(|_| is_grpc_web(request)) {
        response.headers_mut().insert(CONTENT_TYPE, kind.clone());
    }
    response
}

async fn translate(State(services): State<Arc<Services>>, request: Request, next: Next) -> Response {
    if is_grpc(request.headers()) {
        next.run(request).await
    } else if is_grpc_web(request.headers()) {
        Box::pin(grpc_web(request, next)).await
    } else {
        Box::pin(json::call(Services::clone(&services), request)).await
    }
}

/// The call gets its deadline and its span's status here, inside the layer that turns trailers into a message.
pub async fn grpc_web(request: Request, next: Next) -> Response {
    let grpc = service_fn(move |request: http::Request<Body>| {
        let next = next.clone();
        let serve = |request| async { next.run(request).await.map(Body::new) };
        let mut request = request.map(axum::body::Body::new);
        let outcome = request.extensions_mut().remove::<Outcome>();
        async {
            let response = deadline::enforce(request, serve).await.map(axum::body::Body::new);
            Ok::<_, Infallible>(match outcome {
                Some(outcome) => outcome.watch(response),
                None => response,
            })
        }
    });
    let Ok(response) = GrpcWebLayer::new().layer(grpc).oneshot(request).await;
    response.map(axum::body::Body::new)
}
