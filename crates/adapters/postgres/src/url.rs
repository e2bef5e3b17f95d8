//! The URL in `--db`, which can hold secrets, and the `PG…` variables that fill in what it leaves out.
//!
//! sqlx ignores whatever it does not understand. So each of libpq's parameters is checked here first, and Leat refuses
//! to start if one asks for a protection that it cannot give.

use std::collections::HashMap;
use std::env;
use std::net::IpAddr;

use leat_sql::OpenError;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tracing::Dispatch;
use url::Url;

use self::Support::{Full, Ignored, Only, Parsed};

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

/// Each parameter, with its variable if it has one.
const PARAMETERS: &[(&str, Option<&str>, Support)] = &[
    ("host", Some("PGHOST"), Full),
    ("hostaddr", Some("PGHOSTADDR"), Parsed(|value| value.parse::<IpAddr>().is_ok(), "give one IP address")),
    ("port", Some("PGPORT"), Parsed(|value| value.parse::<u16>().is_ok(), "give one port number")),
    ("dbname", Some("PGDATABASE"), Full),
    ("user", Some("PGUSER"), Full),
    ("password", Some("PGPASSWORD"), Full),
    ("application_name", Some("PGAPPNAME"), Full),
    ("options", Some("PGOPTIONS"), Full),
    ("statement-cache-capacity", None, Full),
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
    ("connect_timeout", Some("PGCONNECT_TIMEOUT"), Ignored),
    ("fallback_application_name", None, Ignored),
    ("gsslib", Some("PGGSSLIB"), Ignored),
    ("keepalives", None, Ignored),
    ("keepalives_count", None, Ignored),
    ("keepalives_idle", None, Ignored),
    ("keepalives_interval", None, Ignored),
    ("krbsrvname", Some("PGKRBSRVNAME"), Ignored),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS"), Ignored),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS"), Ignored),
    ("tcp_user_timeout", None, Ignored),
];

/// An unknown variable with one of these prefixes is misspelt, or newer than our list, and is refused. Other unknown
/// variables may belong to other programs.
const SECURITY_VARIABLE_PREFIXES: [&str; 4] = ["PGSSL", "PGGSS", "PGREQUIRE", "PGCHANNEL"];

/// The value of each parameter that is set, by its name in libpq.
pub type Parameters = HashMap<&'static str, String>;

pub fn options(url: &str) -> Result<PgConnectOptions, OpenError> {
    let url = Url::parse(url).map_err(invalid)?;
    if url.fragment().is_some() {
        return Err(invalid("all that follows a # would be dropped, so write it as %23"));
    }
    let mut parameters = from_query(&url)?;
    add_variables(&mut parameters)?;
    // sqlx would log the value of a parameter that it does not know, and a malformed line of .pgpass.
    let options = tracing::dispatcher::with_default(&Dispatch::none(), || PgConnectOptions::from_url(&url))
        .map_err(invalid)?;
    crate::tls::configure(options, &parameters)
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

fn invalid(error: impl std::fmt::Display) -> OpenError {
    OpenError::Unusable {
        problem: format!("the PostgreSQL URL is invalid ({error})"),
        advice: "write it as postgres://user:password@host:port/database",
    }
}
