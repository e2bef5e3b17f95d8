//! What a request passes before any route sees it: the guard against web pages, its client's limits, and the login.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{AUTHORIZATION, HOST, ORIGIN, REFERER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use leat_app::{Access, Caller, Claim, Client, Error, Resource};
use leat_domain::access::AccessError;
use tonic::Status;
use tonic::body::Body;
use tower::{Service, ServiceExt};

use crate::connection::Peer;
use crate::metering::{Intake, Metered};
use crate::{kurrent, native, status};

const XMTP_ROUTES: &str = "/xmtp.xmtpv4.message_api.";

/// Routes that ignore credentials, by how their paths start. Any other, a new one included, needs a login.
const PUBLIC: &[&str] = &[
    "/health/",
    "/grpc.health.",
    "/metrics",
    "/info",
    "/grpc.reflection.",
    "/event_store.client.gossip.",
    "/event_store.client.server_features.",
    XMTP_ROUTES,
];

pub struct Door {
    pub access: Access,
    pub hosts: Option<Vec<String>>,
}

impl Door {
    pub async fn serve<S>(
        self: Arc<Self>,
        routes: S,
        request: Request<Body>,
    ) -> Result<Response<Body>, S::Error>
    where
        S: Service<Request<Body>, Response = Response<Body>>,
    {
        let (mut head, body) = crate::request::prepare(request).into_parts();
        let Peer { client, addresses } = head.extensions.remove().expect("tonic adds each connection's peer");
        let (caller, call) = match self.admit(&head, &client).await {
            Ok(admitted) => admitted,
            Err(refusal) => return Ok(refuse(&head, refusal)),
        };
        head.extensions.insert(caller);
        head.extensions.insert(addresses);
        head.extensions.insert(client.clone());
        let (intake, body) = Intake::meter(&client, is_grpc(&head.headers), body);
        let response = routes.oneshot(Request::from_parts(head, body)).await?;
        intake.answered();
        let is_grpc = is_grpc(response.headers());
        Ok(response.map(|body| Body::new(Metered::new(body, client, call, is_grpc))))
    }

    async fn admit(&self, head: &Parts, client: &Client) -> Result<(Caller, Claim), Refusal> {
        let path = head.uri.path();
        if !path.starts_with(XMTP_ROUTES) {
            self.keep_out_pages(head)?;
        }
        let call = client.claim(Resource::Calls, 1)?;
        if PUBLIC.iter().any(|public| path.starts_with(public)) {
            return Ok((Caller::Anonymous, call));
        }
        let authorization = head.headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
        Ok((leat_native::log_in(&self.access, client, authorization).await?, call))
    }

    /// Any page can make a browser send a request to loopback, a form's POST included. The browser then
    /// says where it came from, which other clients do not. Leat has no pages of its own.
    fn keep_out_pages(&self, head: &Parts) -> Result<(), Refusal> {
        let headers = &head.headers;
        let is_embedded = headers.get("sec-fetch-site").is_some_and(|site| site != "none");
        if is_embedded || headers.contains_key(ORIGIN) || headers.contains_key(REFERER) {
            return Err(Refusal::Page(
                "only XMTP's routes can be called from a web page: send no Origin or Referer header",
            ));
        }
        // A page whose name is made to resolve to loopback is its own origin, and its GET shows only in
        // the host. Browsers speak no HTTP/2 without TLS.
        match (&self.hosts, headers.get(HOST)) {
            (Some(names), Some(host)) if head.version < Version::HTTP_2 && !is_own_host(host, names) => {
                Err(Refusal::Page(
                    "a web page could be behind this host name: use localhost or an IP address, or give the name to --advertise",
                ))
            }
            _ => Ok(()),
        }
    }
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

/// gRPC-Web is left out, since it has other framing and no trailers.
fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(http::header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    matches!(kind.and_then(|kind| kind.strip_prefix(b"application/grpc")), Some([] | [b'+', ..]))
}

enum Refusal {
    Page(&'static str),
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
        Refusal::Page(cause) => Status::permission_denied(cause),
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
