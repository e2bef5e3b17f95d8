//! The answer to a route that Leat does not serve: what is missing, and what to use instead.

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tonic::Status;

const ATOM_PUB: &str = "Leat has no AtomPub API: use a gRPC client, or query the events view with SQL";

/// Path prefixes, each with its explanation.
const MISSING: &[(&str, &str)] = &[
    ("/streams", ATOM_PUB),
    ("/subscriptions", ATOM_PUB),
    ("/event_store.client.users.", "this server has no users, since it runs without --tls-cert"),
];

pub async fn unsupported(request: Request) -> Response {
    let known = MISSING.iter().find(|(start, _)| request.uri().path().starts_with(start));
    let (code, message) = match known {
        Some((_, message)) => (StatusCode::NOT_IMPLEMENTED, *message),
        None => (StatusCode::NOT_FOUND, "Leat does not serve this route"),
    };
    if request
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
    {
        Status::unimplemented(message).into_http()
    } else {
        (code, format!("{message}\n")).into_response()
    }
}
