//! Which certificates a connection to PostgreSQL trusts and presents, by libpq's rules.

use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leat_sql::OpenError;
use rustls::RootCertStore;
use sqlx::postgres::PgConnectOptions;
use sqlx::postgres::PgSslMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};

use crate::url::Parameters;

// sqlx trusts this list besides the authorities that it is given. The workspace replaces it by an empty one.
const _: () = assert!(webpki_roots::TLS_SERVER_ROOTS.is_empty());

pub fn configure(options: PgConnectOptions, parameters: &Parameters) -> Result<PgConnectOptions, OpenError> {
    let parameter = |name| parameters.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let named_root = parameter("sslrootcert");
    let mode = match parameter("sslmode") {
        None if named_root == Some("system") => VerifyFull,
        _ => options.get_ssl_mode(),
    };
    if named_root == Some("system") && !matches!(mode, VerifyFull) {
        return Err(OpenError::Unusable {
            problem: "sslrootcert=system would admit a certificate that anyone can get".into(),
            advice: "use it with sslmode=verify-full",
        });
    }
    // PostgreSQL speaks no TLS on a Unix socket.
    if matches!(mode, Disable) || options.get_socket().is_some() || options.get_host().starts_with('/') {
        return Ok(options.ssl_mode(Disable));
    }

    let options = add_client_certificate(options, parameter("sslcert"), parameter("sslkey"));
    let authorities = match (named_root, default_file("root.crt"), mode) {
        (Some("system"), ..) | (None, None, VerifyFull) => system_authorities(),
        // sqlx lets PGSSLROOTCERT hold the certificates themselves, in place of a path.
        (Some(pem), ..) if pem.trim_start().starts_with("-----BEGIN") => pem.into(),
        (Some(file), ..) => read_authorities(Path::new(file))?,
        // sqlx would never try TLS for `allow`.
        (None, _, Allow | Prefer | Disable) => return Ok(options.ssl_mode(Prefer)),
        (None, Some(file), _) => read_authorities(&file)?,
        (None, None, Require) => return Ok(options),
        (None, None, VerifyCa) => {
            return Err(OpenError::Unusable {
                problem: "sslmode=verify-ca has no authority to check against".into(),
                advice: "name its certificate with sslrootcert, or use verify-full for the system's authorities",
            });
        }
    };
    if named_root != Some("system")
        && let Some(list) = default_file("root.crl")
    {
        return Err(OpenError::Unusable {
            problem: format!("Leat cannot check the revocation list {}", list.display()),
            advice: "move it away, or run Leat with another HOME",
        });
    }
    // Given an authority, Leat always verifies the server. Under `prefer`, libpq would fall back to plaintext if
    // verification failed.
    let mode = if matches!(mode, VerifyFull) { VerifyFull } else { VerifyCa };
    Ok(options.ssl_mode(mode).ssl_root_cert_from_pem(authorities))
}

/// Uses the files in `~/.postgresql` for a certificate or key that the parameters do not name.
fn add_client_certificate(
    mut options: PgConnectOptions,
    named_certificate: Option<&str>,
    named_key: Option<&str>,
) -> PgConnectOptions {
    if named_certificate.is_none() {
        let Some(certificate) = default_file("postgresql.crt") else { return options };
        options = options.ssl_client_cert(certificate);
    }
    if named_key.is_none()
        && let Some(key) = default_file("postgresql.key")
    {
        options = options.ssl_client_key(key);
    }
    options
}

/// A file that libpq uses without being told to, if it exists.
fn default_file(name: &str) -> Option<PathBuf> {
    let path = env::home_dir()?.join(".postgresql").join(name);
    path.exists().then_some(path)
}

fn read_authorities(file: &Path) -> Result<Vec<u8>, OpenError> {
    fs::read(file).map_err(|error| OpenError::Unusable {
        problem: format!("cannot read sslrootcert {} ({error})", file.display()),
        advice: "give it a file with the authority's certificate in PEM form",
    })
}

/// The system's root certificates in PEM form, the only form that sqlx takes.
fn system_authorities() -> Vec<u8> {
    let mut pem = String::new();
    for certificate in rustls_native_certs::load_native_certs().certs {
        // Skip a certificate that cannot be parsed, or sqlx would refuse the whole list.
        if RootCertStore::empty().add(certificate.clone()).is_ok() {
            let encoded = BASE64_STANDARD.encode(certificate);
            pem += &format!("-----BEGIN CERTIFICATE-----\n{encoded}\n-----END CERTIFICATE-----\n");
        }
    }
    pem.into_bytes()
}
