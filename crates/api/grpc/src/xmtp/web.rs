//! Calls from web pages: which pages may make them, CORS and gRPC-Web.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use http::header::ORIGIN;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method};
use tonic::Status;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::request::is_grpc;
use crate::{is_loopback, status, web};

const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(86_400);

/// Web pages that may call XMTP's routes. Those from localhost always may.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WebOrigin {
    Any,
    /// As a browser sends it: in lower case, and without the scheme's usual port.
    Exact(String),
}

impl FromStr for WebOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "*" {
            return Ok(Self::Any);
        }
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        let usual_port = match parts_of(&text) {
            Some(("http", _)) => ":80",
            Some(("https", _)) => ":443",
            Some(_) => "",
            None => return Err("an origin is SCHEME://HOST or SCHEME://HOST:PORT, or * alone for any"),
        };
        Ok(Self::Exact(text.strip_suffix(usual_port).unwrap_or(&text).to_owned()))
    }
}

fn parts_of(origin: &str) -> Option<(&str, Authority)> {
    let (scheme, host) = origin.split_once("://").filter(|(_, host)| !host.contains(['@', '*']))?;
    Some((scheme, host.parse().ok()?))
}

fn is_allowed(origin: &HeaderValue, listed: &[WebOrigin]) -> bool {
    let origin = origin.to_str().unwrap_or_default();
    // Browsers resolve every name under localhost to loopback.
    let is_local =
        parts_of(origin).is_some_and(|(_, host)| is_loopback(&host) || host.host().ends_with(".localhost"));
    is_local
        || listed.iter().any(|allowed| match allowed {
            WebOrigin::Any => true,
            WebOrigin::Exact(exact) => exact == origin,
        })
}

/// Lets the allowed pages call these routes.
pub fn open_to_pages(router: Router, listed: &[WebOrigin]) -> Router {
    let cors = CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods([Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(
            ["grpc-status", "grpc-message", "grpc-status-details-bin"].map(HeaderName::from_static),
        )
        .max_age(PREFLIGHT_LIFETIME);
    router
        .route_layer(from_fn(translate))
        .route_layer(cors)
        .route_layer(from_fn_with_state(Arc::<[WebOrigin]>::from(listed), refuse_other_pages))
}

/// CORS alone would not do: a page whose host name is made to resolve to this server needs no preflight. A browser
/// sends `Origin` with every POST.
async fn refuse_other_pages(
    State(listed): State<Arc<[WebOrigin]>>,
    request: Request,
    next: Next,
) -> Response {
    if request.headers().get_all(ORIGIN).iter().all(|origin| is_allowed(origin, &listed)) {
        return next.run(request).await;
    }
    status::json(&Status::permission_denied(
        "this web page may not call XMTP's routes: list it with --xmtp-web-origin",
    ))
}

/// tonic would take a body of any type. A page can send one without a preflight, and the browser adds any password that
/// it remembers for this server.
async fn translate(request: Request, next: Next) -> Response {
    if is_grpc(request.headers()) {
        next.run(request).await
    } else if web::is_grpc_web(request.headers()) {
        Box::pin(web::grpc_web(request, next)).await
    } else {
        status::json(&Status::failed_precondition(
            "this route takes gRPC or gRPC-Web, and the request's content-type is neither",
        ))
    }
}
