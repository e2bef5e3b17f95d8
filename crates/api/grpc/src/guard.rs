//! The checks that come before any route: that no other site's page sent the request, its client's limits, and the login.

use std::time::SystemTime;

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use leat_app::{Access, Caller, Client, Error, Memory, Reservation, Resource};
use leat_domain::access::AccessError;
use leat_native::Failure;
use leat_native::pb::ErrorCode;
use leat_wire::native::PATH_PREFIX;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use crate::connection::Remote;
use crate::metering::MeteredResponse;
use crate::origin::{self, OwnHosts};
use crate::request::is_grpc;
use crate::{console, json, kurrent, login, native, status, web};

const XMTP_ROUTES: &str = "/xmtp.xmtpv4.";
const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";

/// Routes that need no login, by how their paths start. Any other, a new one included, needs a login.
const PUBLIC: &[&str] = &[
    "/health/",
    "/grpc.health.",
    "/metrics",
    "/grpc.reflection.",
    "/event_store.client.gossip.",
    "/event_store.client.server_features.",
    XMTP_ROUTES,
];

/// Routes that need no login, by their whole paths.
const PUBLIC_PATHS: &[&str] = &["/info", "/ping", "/gossip", "/logout"];

pub struct RequestGuard {
    pub routes: Routes,
    pub access: Access,
    pub memory: Memory,
    pub hosts: Option<OwnHosts>,
    pub serves_xmtp: bool,
}

impl RequestGuard {
    pub async fn serve(&self, remote: Remote, request: Request<Body>) -> Response<Body> {
        let (mut head, body) = crate::request::prepare(request).into_parts();
        let Remote { client, addresses } = remote;
        let (caller, call) = match self.admit(&head, &client).await {
            Ok(admitted) => admitted,
            Err(refusal) => return refuse(&head, refusal),
        };
        head.extensions.insert(caller);
        head.extensions.insert(addresses);
        head.extensions.insert(client.clone());
        let is_grpc = is_grpc(&head.headers);
        let Ok(response) = self.routes.clone().oneshot(Request::from_parts(head, body)).await;
        response.map(|body| Body::new(MeteredResponse::new(body, self.memory.clone(), is_grpc, call)))
    }

    async fn admit(&self, head: &Parts, client: &Client) -> Result<(Caller, Reservation), Refusal> {
        let path = head.uri.path();
        // These routes have their own rule for web pages.
        let is_for_xmtp = self.serves_xmtp && (path.starts_with(XMTP_ROUTES) || path == HEALTH_CHECK);
        // The console's files hold no data, and a link to them may come from anywhere.
        let is_console = console::has_path(path);
        if is_console {
            origin::check_host(head, self.hosts.as_ref()).map_err(Refusal::WebPage)?;
        } else if !is_for_xmtp {
            origin::check(head, self.hosts.as_ref()).map_err(Refusal::WebPage)?;
        }
        let call = client.reserve(Resource::Calls, 1)?;
        let authorization = head.headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
        // A scraper may log in to see names. Any other kind of token is meant for its other targets, and is ignored.
        let has_optional_login = path == "/metrics" && authorization.is_some_and(is_basic);
        let is_public = is_console
            || PUBLIC_PATHS.contains(&path)
            || PUBLIC.iter().any(|public| path.starts_with(public));
        if is_public && !has_optional_login {
            return Ok((Caller::Anonymous, call));
        }
        // The cookie opens `leat.v1` alone. In particular, it cannot be exchanged for a newer one.
        if authorization.is_none()
            && path.starts_with(PATH_PREFIX)
            && let Some(token) = login::token(&head.headers)
        {
            return Ok((self.access.log_in_with_token(client, token, SystemTime::now()).await?, call));
        }
        Ok((leat_native::log_in(&self.access, client, authorization).await?, call))
    }
}

fn is_basic(authorization: &[u8]) -> bool {
    authorization.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"basic "))
}

enum Refusal {
    WebPage(&'static str),
    Service(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Service(error)
    }
}

fn refuse(head: &Parts, refusal: Refusal) -> Response<Body> {
    let path = head.uri.path();
    let needs_login =
        matches!(refusal, Refusal::Service(Error::Access(AccessError::LoginNeeded | AccessError::BadLogin)));
    let mut response = if path.starts_with(PATH_PREFIX) {
        let failure = match refusal {
            Refusal::WebPage(cause) => Failure::new(ErrorCode::PermissionDenied, cause),
            Refusal::Service(error) => error.into(),
        };
        if is_grpc(&head.headers) || web::is_grpc_web(&head.headers) {
            return web::refusal(&head.headers, native::status(failure));
        }
        json::refusal(failure).map(Body::new)
    } else {
        let status = match refusal {
            Refusal::WebPage(cause) => Status::permission_denied(cause),
            Refusal::Service(error) => kurrent::refusal(path, &error),
        };
        if is_grpc(&head.headers) {
            return status.into_http();
        }
        status::json(&status).map(Body::new)
    };
    if needs_login {
        *response.status_mut() = StatusCode::UNAUTHORIZED;
        // A browser would answer the challenge with a dialog of its own, on top of the console's form.
        if path != login::LOG_IN_PATH {
            let challenge = HeaderValue::from_static("Basic realm=\"Leat\", charset=\"UTF-8\"");
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
    }
    response
}
