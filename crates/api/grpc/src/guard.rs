//! The checks that come before any route: that no web page sent the request, its client's limits, and the login.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN, REFERER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use leat_app::{Access, Caller, Client, Error, Memory, Reservation, Resource};
use leat_domain::access::AccessError;
use tonic::Status;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use crate::connection::Remote;
use crate::metering::MeteredResponse;
use crate::request::is_grpc;
use crate::{kurrent, native, status};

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
const PUBLIC_PATHS: &[&str] = &["/info", "/ping", "/gossip"];

pub struct RequestGuard {
    pub routes: Routes,
    pub access: Access,
    pub memory: Memory,
    pub hosts: Option<Vec<String>>,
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
        let Ok(response) = self.routes.clone().oneshot(Request::from_parts(head, body)).await;
        response.map(|body| Body::new(MeteredResponse::new(body, self.memory.clone(), call)))
    }

    async fn admit(&self, head: &Parts, client: &Client) -> Result<(Caller, Reservation), Refusal> {
        let path = head.uri.path();
        // These routes have their own rule for web pages.
        let is_for_xmtp = self.serves_xmtp && (path.starts_with(XMTP_ROUTES) || path == HEALTH_CHECK);
        if !is_for_xmtp {
            self.refuse_web_pages(head)?;
        }
        let call = client.reserve(Resource::Calls, 1)?;
        let authorization = head.headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
        // A scraper may log in to see names. Any other kind of token is meant for its other targets, and is ignored.
        let has_optional_login = path == "/metrics" && authorization.is_some_and(is_basic);
        let is_public = PUBLIC_PATHS.contains(&path) || PUBLIC.iter().any(|public| path.starts_with(public));
        if is_public && !has_optional_login {
            return Ok((Caller::Anonymous, call));
        }
        Ok((leat_native::log_in(&self.access, client, authorization).await?, call))
    }

    /// Any page can make a browser send a request to loopback, a form's POST included. The browser then adds headers
    /// that say where the request came from, which other clients do not. Leat has no pages of its own.
    fn refuse_web_pages(&self, head: &Parts) -> Result<(), Refusal> {
        let headers = &head.headers;
        let is_embedded = headers.get("sec-fetch-site").is_some_and(|site| site != "none");
        if is_embedded || headers.contains_key(ORIGIN) || headers.contains_key(REFERER) {
            return Err(Refusal::WebPage(
                "only XMTP's routes can be called from a web page: send no Origin or Referer header",
            ));
        }
        // DNS rebinding: a page whose host name resolves to loopback sends no Origin with a GET, so only the
        // Host header gives it away. Browsers speak no HTTP/2 without TLS.
        match (&self.hosts, headers.get(HOST)) {
            (Some(names), Some(host)) if head.version < Version::HTTP_2 && !is_own_host(host, names) => {
                Err(Refusal::WebPage(
                    "a web page could be behind this host name: use localhost or an IP address, or give the name to --advertise",
                ))
            }
            _ => Ok(()),
        }
    }
}

fn is_basic(authorization: &[u8]) -> bool {
    authorization.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"basic "))
}

fn is_own_host(header: &HeaderValue, names: &[String]) -> bool {
    Authority::try_from(header.as_bytes()).is_ok_and(|authority| {
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|name| name.eq_ignore_ascii_case(host))
    })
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
    let needs_login =
        matches!(refusal, Refusal::Service(Error::Access(AccessError::LoginNeeded | AccessError::BadLogin)));
    let status = match refusal {
        Refusal::WebPage(cause) => Status::permission_denied(cause),
        Refusal::Service(error) if head.uri.path().starts_with(leat_wire::native::PATH_PREFIX) => {
            native::status(error.into())
        }
        Refusal::Service(error) => kurrent::refusal(head.uri.path(), &error),
    };
    if is_grpc(&head.headers) {
        return status.into_http();
    }
    let mut response = status::json(&status).map(Body::new);
    if needs_login {
        *response.status_mut() = StatusCode::UNAUTHORIZED;
        response
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Leat\", charset=\"UTF-8\""));
    }
    response
}
