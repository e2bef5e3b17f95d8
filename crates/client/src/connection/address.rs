//! The URLs of servers.

use std::fmt;

use url::Url;

use crate::{Error, Result};

const DEFAULT_PORT: u16 = 2113;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Quic,
    Http,
    Https,
}

const SCHEMES: [(Scheme, &str); 3] =
    [(Scheme::Quic, "quic"), (Scheme::Http, "http"), (Scheme::Https, "https")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(super) scheme: Scheme,
    /// An IPv6 address has its brackets.
    host: String,
    pub(super) port: u16,
}

impl Address {
    /// The list is never empty. No error quotes the text, which may hold a password.
    pub fn parse_list(urls: &str) -> Result<Vec<Self>> {
        let parse = |(index, url): (usize, &str)| {
            Self::parse(url.trim()).map_err(|cause| {
                let which = if urls.contains(',') { format!("URL {}", index + 1) } else { "the URL".into() };
                Error::invalid(format!("{which} {cause}; write it like quic://127.0.0.1:{DEFAULT_PORT}"))
            })
        };
        urls.split(',').enumerate().map(parse).collect()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let known = SCHEMES.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(scheme));
        let (scheme, _) = known.ok_or("does not start with quic://, http:// or https://")?;
        // Parsed with a dummy scheme, since `Url` drops port 80 from an http URL and 443 from an https one.
        let url = Url::parse(&format!("leat://{rest}")).map_err(|error| format!("is malformed ({error})"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("holds a login, which must be given apart".into());
        } else if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
            return Err("has more than a host and a port".into());
        }
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or("has no host")?;
        Ok(Self { scheme, host: host.to_owned(), port: url.port().unwrap_or(DEFAULT_PORT) })
    }

    pub fn is_encrypted(&self) -> bool {
        self.scheme != Scheme::Http
    }

    /// The host without IPv6 brackets, as a resolver or a certificate needs it.
    pub(super) fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", SCHEMES[self.scheme as usize].1, self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(urls: &str) -> Result<String> {
        Ok(Address::parse_list(urls)?.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }

    #[test]
    fn a_port_is_2113_only_if_it_is_left_out() {
        let urls = "quic://a, HTTP://b:80/ ,https://[::1]:443,https://c";
        assert_eq!(spelled(urls).unwrap(), "quic://a:2113,http://b:80,https://[::1]:443,https://c:2113");
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
        for (urls, cause) in [
            ("", "the URL does not start with"),
            ("localhost:2113", "does not start with"),
            ("kurrentdb://a", "does not start with"),
            ("quic://a,", "URL 2 does not start with"),
            ("quic://", "has no host"),
            ("quic://a:70000", "invalid port"),
            ("quic://a/b", "more than a host"),
            ("quic://me:secret@a", "holds a login"),
        ] {
            let error = spelled(urls).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("secret"), "{urls}: {error}");
        }
    }

    #[test]
    fn whatever_is_accepted_reads_back_the_same() {
        let parts = [
            "quic://", "https://", "a", "1", ".", ":", ":9", "/", "[::1]", "[", "@", "%", "é", " ", ",", "?",
        ];
        let mut accepted = 0;
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let rest = String::from_iter((0..rng.usize(..5)).map(|_| parts[rng.usize(..parts.len())]));
            if let Ok(once) = spelled(&format!("quic://{rest}")) {
                assert_eq!(spelled(&once).unwrap(), once, "seed {seed}");
                accepted += 1;
            }
        }
        assert!(accepted > 1_000, "only {accepted} were accepted");
    }
}
