//! The URL in `--db`, which can hold secrets, and the `PG…` variables that fill in what it leaves out.
//!
//! sqlx ignores whatever it does not understand. So each of libpq's parameters is checked here first, and Leat refuses
//! to start if one asks for a protection that it cannot give.

use std::collections::HashMap;
use std::env;
use std::time::Duration;

use leat_sql::OpenError;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tracing::Dispatch;
use url::Url;

use self::Support::{Full, Ignored, Only, Parsed};
use crate::hosts::{self, Host};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For a `connect_timeout` that is longer, or that asks to wait for ever.
const CONNECT_TIMEOUT_MAX: Duration = Duration::from_secs(120);
/// Stands in for the URL's hosts, of which the `url` crate takes only one.
const PLACEHOLDER_HOST: &str = "localhost";

#[derive(Clone, Copy)]
enum Support {
    Full,
    /// Validated here, since sqlx would use the default for a variable that it cannot parse. The text says what is
    /// valid.
    Parsed(fn(&str) -> bool, &'static str),
    /// Only these values are accepted. They describe what Leat does anyway.
    Only(&'static [&'static str]),
    /// Ignored with a warning, since the parameter has no bearing on security.
    Ignored,
}

const UNSUPPORTED: Support = Only(&[]);
const SSL_MODE: Support = Parsed(
    |value| value.parse::<PgSslMode>().is_ok(),
    "use disable, allow, prefer, require, verify-ca or verify-full",
);
const SECONDS: Support = Parsed(|value| value.parse::<i32>().is_ok(), "give a whole number of seconds");
const SESSION_KIND: Support = Parsed(
    |value| ["any", "primary", "read-write"].contains(&value),
    "Leat needs the primary, so use any, primary or read-write",
);
/// Without a cache, sqlx prepares a statement in one round trip and runs it in the next, under no name.
const CACHE_CAPACITY: Support = Parsed(
    |value| value.parse::<usize>().is_ok_and(|capacity| capacity > 0),
    "remove it, since without the cache a pooler can run one statement in place of another",
);

/// Each parameter, with its variable if it has one.
const PARAMETERS: &[(&str, Option<&str>, Support)] = &[
    ("host", Some("PGHOST"), Full),
    ("hostaddr", Some("PGHOSTADDR"), Full),
    ("port", Some("PGPORT"), Full),
    ("dbname", Some("PGDATABASE"), Full),
    ("user", Some("PGUSER"), Full),
    ("password", Some("PGPASSWORD"), Full),
    ("application_name", Some("PGAPPNAME"), Full),
    ("options", Some("PGOPTIONS"), Full),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), SECONDS),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS"), SESSION_KIND),
    ("statement-cache-capacity", None, CACHE_CAPACITY),
    ("sslmode", Some("PGSSLMODE"), SSL_MODE),
    ("sslrootcert", Some("PGSSLROOTCERT"), Full),
    ("sslcert", Some("PGSSLCERT"), Full),
    ("sslkey", Some("PGSSLKEY"), Full),
    ("channel_binding", Some("PGCHANNELBINDING"), Only(&["disable", "prefer"])),
    ("gssencmode", Some("PGGSSENCMODE"), Only(&["disable", "prefer"])),
    ("gssdelegation", Some("PGGSSDELEGATION"), Only(&["0"])),
    ("requiressl", Some("PGREQUIRESSL"), Only(&["0"])),
    ("sslcertmode", Some("PGSSLCERTMODE"), Only(&["allow"])),
    ("sslcompression", Some("PGSSLCOMPRESSION"), Only(&["0"])),
    ("sslnegotiation", Some("PGSSLNEGOTIATION"), Only(&["postgres"])),
    ("sslsni", Some("PGSSLSNI"), Only(&["1"])),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), Only(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), Only(&["TLSv1.3"])),
    ("require_auth", Some("PGREQUIREAUTH"), UNSUPPORTED),
    ("requirepeer", Some("PGREQUIREPEER"), UNSUPPORTED),
    ("sslcrl", Some("PGSSLCRL"), UNSUPPORTED),
    ("sslcrldir", Some("PGSSLCRLDIR"), UNSUPPORTED),
    ("sslpassword", None, UNSUPPORTED),
    // sqlx reads PGPASSFILE itself.
    ("passfile", None, UNSUPPORTED),
    // A service's entry can set any of the others.
    ("service", Some("PGSERVICE"), UNSUPPORTED),
    ("client_encoding", Some("PGCLIENTENCODING"), Ignored),
    ("fallback_application_name", None, Ignored),
    ("gsslib", Some("PGGSSLIB"), Ignored),
    ("keepalives", None, Ignored),
    ("keepalives_count", None, Ignored),
    ("keepalives_idle", None, Ignored),
    ("keepalives_interval", None, Ignored),
    ("krbsrvname", Some("PGKRBSRVNAME"), Ignored),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), Ignored),
    ("tcp_user_timeout", None, Ignored),
];

/// An unknown variable with one of these prefixes is misspelt, or newer than our list, and is refused. Other unknown
/// variables may belong to other programs.
const SECURITY_VARIABLE_PREFIXES: [&str; 4] = ["PGSSL", "PGGSS", "PGREQUIRE", "PGCHANNEL"];

/// The value of each parameter that is set, by its name in libpq.
pub type Parameters = HashMap<&'static str, String>;

pub struct DatabaseUrl {
    pub hosts: Vec<Host>,
    /// For each host.
    pub connect_timeout: Duration,
    /// Whether a primary that is read-only is refused, as a standby always is.
    pub needs_read_write: bool,
    /// The URL without its hosts, addresses and ports.
    common: Url,
    parameters: Parameters,
}

impl DatabaseUrl {
    pub fn parse(text: &str) -> Result<Self, OpenError> {
        let (before, listed_hosts, after) = split_at_hosts(text.trim());
        let mut common = Url::parse(&format!("{before}{PLACEHOLDER_HOST}{after}")).map_err(invalid)?;
        if common.fragment().is_some() {
            return Err(invalid("all that follows a # would be dropped, so write it as %23"));
        }
        let mut parameters = from_query(&common)?;
        hosts::add_parameters(listed_hosts, &mut parameters)?;
        add_variables(&mut parameters)?;

        let mut query: Vec<(String, String)> = common.query_pairs().into_owned().collect();
        query.retain(|(key, _)| !["host", "hostaddr", "port"].contains(&key.as_str()));
        common.query_pairs_mut().clear().extend_pairs(query);
        let connect_timeout = match parameters.get("connect_timeout").map(|seconds| seconds.parse()) {
            None => CONNECT_TIMEOUT,
            Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds).min(CONNECT_TIMEOUT_MAX),
            Some(_) => CONNECT_TIMEOUT_MAX,
        };
        let url = Self {
            hosts: hosts::from_parameters(&parameters)?,
            connect_timeout,
            needs_read_write: parameters.get("target_session_attrs").is_some_and(|kind| kind == "read-write"),
            common,
            parameters,
        };
        for host in &url.hosts {
            url.options(host)?;
        }
        Ok(url)
    }

    /// Reads the password file and the authorities' certificates, so it blocks.
    pub fn options(&self, host: &Host) -> Result<PgConnectOptions, OpenError> {
        let address = host.address.map(|address| address.to_string());
        let local = || PgConnectOptions::new_without_pgpass().get_host().to_owned();
        let name = host.name.clone().or_else(|| address.clone()).unwrap_or_else(local);
        // These go in the URL, since sqlx looks the password up as it parses that.
        let mut url = self.common.clone();
        url.query_pairs_mut()
            .append_pair("host", &name)
            .append_pair("port", &host.port.to_string())
            .extend_pairs(address.map(|address| ("hostaddr", address)));
        // sqlx would log the value of a parameter that it does not know, and a malformed line of .pgpass.
        let options =
            tracing::dispatcher::with_default(&Dispatch::none(), || PgConnectOptions::from_url(&url))
                .map_err(invalid)?;
        let application = options.get_application_name().unwrap_or("leat").to_owned();
        // PgBouncer refuses the start-up parameter extra_float_digits.
        let options = options.application_name(&application).extra_float_digits(None);
        crate::tls::configure(options.disable_statement_logging(), &self.parameters)
    }

    /// Whether the user has chosen a `statement_timeout` for Leat itself, in `options` or `PGOPTIONS`.
    pub fn sets_statement_timeout(&self) -> bool {
        let names_it = |text: &str| text.replace('-', "_").contains("statement_timeout");
        self.common
            .query_pairs()
            .any(|(key, value)| key.starts_with("options") && (names_it(&key) || names_it(&value)))
            || env::var("PGOPTIONS").is_ok_and(|options| names_it(&options))
    }
}

/// Splits a URL into what comes before its list of hosts, that list, and the rest.
fn split_at_hosts(url: &str) -> (&str, &str, &str) {
    let authority = url.find("://").map_or(0, |scheme| scheme + "://".len());
    let end = url[authority..].find(['/', '?', '#']).map_or(url.len(), |length| authority + length);
    let start = url[..end].rfind('@').map_or(authority, |at| at + 1);
    (&url[..start], &url[start..end], &url[end..])
}

fn from_query(url: &Url) -> Result<Parameters, OpenError> {
    let mut parameters = Parameters::new();
    for (key, value) in url.query_pairs() {
        let Some(&(name, _, support)) = PARAMETERS.iter().find(|(name, ..)| *name == libpq_name(&key)) else {
            // What follows an unescaped ? in a password ends up in the query, with the @ after it.
            if url.query().is_some_and(|query| query.contains('@')) {
                return Err(invalid("it has an unknown parameter, or a ? in its password that must be %3F"));
            }
            return Err(unknown(format!("the parameter {key:?} in --db")));
        };
        check(&format!("{name} in --db"), &value, support)?;
        parameters.insert(name, value.into_owned());
    }
    Ok(parameters)
}

/// Maps sqlx's alternative spellings of a parameter to libpq's name.
fn libpq_name(key: &str) -> &str {
    match key {
        "ssl-mode" => "sslmode",
        "ssl-root-cert" | "ssl-ca" => "sslrootcert",
        "ssl-cert" => "sslcert",
        "ssl-key" => "sslkey",
        _ if key.starts_with("options[") && key.ends_with(']') => "options",
        _ => key,
    }
}

/// As in libpq, a parameter in the URL wins over its variable.
fn add_variables(parameters: &mut Parameters) -> Result<(), OpenError> {
    for (variable, value) in env::vars_os() {
        let variable = variable.to_string_lossy();
        match PARAMETERS.iter().find(|(_, known, _)| *known == Some(&*variable)) {
            Some((name, ..)) if parameters.contains_key(name) => {}
            Some(&(name, _, support)) => {
                let value = value.into_string().map_err(|_| OpenError::Unusable {
                    problem: format!("{variable} is not UTF-8"),
                    advice: "correct it, or unset it",
                })?;
                // An empty variable counts as unset. But an empty PGSSLMODE was probably meant to have a value.
                if !value.is_empty() || name == "sslmode" {
                    check(&variable, &value, support)?;
                    parameters.insert(name, value);
                }
            }
            None if SECURITY_VARIABLE_PREFIXES.iter().any(|prefix| variable.starts_with(prefix)) => {
                return Err(unknown(format!("the variable {variable}")));
            }
            None => {}
        }
    }
    Ok(())
}

/// The error quotes no value that could be a secret.
fn check(setting: &str, value: &str, support: Support) -> Result<(), OpenError> {
    let problem = match support {
        Parsed(is_valid, advice) if !is_valid(value) => {
            return Err(OpenError::Unusable { problem: format!("{setting} cannot be {value:?}"), advice });
        }
        Only([]) => format!("Leat does not support {setting}"),
        Only(values) if !values.iter().any(|known| known.eq_ignore_ascii_case(value)) => {
            format!("Leat supports {setting} only as {}", values.join(" or "))
        }
        Ignored => {
            tracing::warn!(setting, "a setting for PostgreSQL is ignored");
            return Ok(());
        }
        Full | Parsed(..) | Only(_) => return Ok(()),
    };
    Err(OpenError::Unusable {
        problem,
        advice: "remove it, and use sslmode=verify-full to authenticate the server",
    })
}

fn unknown(setting: String) -> OpenError {
    OpenError::Unusable {
        problem: format!("Leat does not know {setting}"),
        advice: "correct its name, or remove it",
    }
}

pub fn invalid(error: impl std::fmt::Display) -> OpenError {
    OpenError::Unusable {
        problem: format!("the PostgreSQL URL is invalid ({error})"),
        advice: "write it as postgres://user:password@host:port/database",
    }
}
