//! Keeps other sites' pages out.
//!
//! Any page can make a browser send a request to loopback, a form's POST included. The browser then adds headers that
//! say where the request came from, which other clients do not. Only the console's own requests pass.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN, REFERER};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Uri, Version};

const FETCH_SITE: &str = "sec-fetch-site";
const OTHER_ORIGIN: &str =
    "this route cannot be called from another origin's web page: send no Origin or Referer header";
const OTHER_HOST: &str = "a web page could be behind this host name: use localhost or an IP address, or give the name to --advertise";

/// The host names of a server without TLS, besides addresses and `localhost`.
#[derive(Clone)]
pub struct OwnHosts {
    pub names: Vec<String>,
    /// Whether every HTTP/1 request must use one of them. Otherwise only those that a page sent must.
    pub is_local: bool,
}

/// `hosts` is absent with TLS. The error is the cause to give.
pub fn check(head: &Parts, hosts: Option<&OwnHosts>) -> Result<(), &'static str> {
    let scheme = if hosts.is_some() { "http" } else { "https" };
    let mut sources = [ORIGIN, REFERER].into_iter().filter_map(|name| head.headers.get(name));
    let is_own = match head.headers.get(FETCH_SITE) {
        // The browser's own verdict also holds behind a proxy that changes the scheme or the host.
        Some(site) if site == "same-origin" => true,
        Some(site) if site != "none" => false,
        // Browsers leave that header out over plain HTTP, except on loopback.
        _ => sources.all(|source| is_at(source, scheme, head)),
    };
    if is_own { check_host(head, hosts) } else { Err(OTHER_ORIGIN) }
}

/// Stops DNS rebinding. A page whose host name resolves to this server is of the same origin as far as the browser
/// can tell, so only the Host header gives it away. Browsers speak no HTTP/2 without TLS.
pub fn check_host(head: &Parts, hosts: Option<&OwnHosts>) -> Result<(), &'static str> {
    let (Some(hosts), Some(host)) = (hosts, head.headers.get(HOST)) else { return Ok(()) };
    let is_from_page = head.headers.contains_key(ORIGIN)
        || head.headers.contains_key(REFERER)
        || head.headers.get(FETCH_SITE).is_some_and(|site| site != "none");
    let is_checked = head.version < Version::HTTP_2 && (hosts.is_local || is_from_page);
    if is_checked && !is_own_host(host, &hosts.names) { Err(OTHER_HOST) } else { Ok(()) }
}

/// Whether the URL in `source` has this scheme, and the host and port that the request was sent to.
fn is_at(source: &HeaderValue, scheme: &str, head: &Parts) -> bool {
    let host = head.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let dialled = head.uri.authority().or(host.as_ref());
    Uri::try_from(source.as_bytes())
        .is_ok_and(|source| source.scheme_str() == Some(scheme) && source.authority() == dialled)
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
