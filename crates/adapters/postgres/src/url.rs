//! The URL in `--db`, which can hold secrets.

use leat_sql::OpenError;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tracing::Dispatch;
use url::Url;

const ROOT_PARAMETERS: [&str; 3] = ["sslrootcert", "ssl-root-cert", "ssl-ca"];
/// The others that sqlx acts on.
const PARAMETERS: [&str; 15] = [
    "sslmode",
    "ssl-mode",
    "sslcert",
    "ssl-cert",
    "sslkey",
    "ssl-key",
    "statement-cache-capacity",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

pub fn options(url: &str) -> Result<PgConnectOptions, OpenError> {
    let url = Url::parse(url).map_err(invalid)?;
    // sqlx would log the value of a parameter that it does not know, and a malformed line of .pgpass.
    let options = tracing::dispatcher::with_default(&Dispatch::none(), || PgConnectOptions::from_url(&url))
        .map_err(invalid)?;
    let mut has_root = std::env::var_os("PGSSLROOTCERT").is_some();
    for (key, _) in url.query_pairs() {
        let name = key.split('[').next().unwrap_or_default();
        if ROOT_PARAMETERS.contains(&name) {
            has_root = true;
        } else if !PARAMETERS.contains(&name) {
            // What follows an unescaped ? in a password ends up here, with the @ after it.
            tracing::warn!(
                parameter = (!key.contains('@')).then_some(name),
                "a parameter of --db is ignored"
            );
        }
    }
    // As in libpq: whoever names an authority means it to be checked.
    Ok(match options.get_ssl_mode() {
        PgSslMode::Require if has_root => options.ssl_mode(PgSslMode::VerifyCa),
        _ => options,
    })
}

fn invalid(error: impl std::fmt::Display) -> OpenError {
    OpenError::Unusable {
        problem: format!("the PostgreSQL URL is invalid ({error})"),
        advice: "write it as postgres://user:password@host:port/database",
    }
}
