//! The flags of `leat serve` for TLS, the first admin and the limits on clients, and what they start.

use std::env::{self, VarError};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use leat_app::ports::PasswordHasher;
use leat_app::{Access, ClientLimits};
use leat_cli::only_line;
use leat_crypto::{Argon2Hasher, Certificate};
use leat_domain::access::Password;
use leat_sql::Users;
use rustls::server::ResolvesServerCert;

/// The password has no flag, since other users of a machine can see a command line.
const ADMIN_PASSWORD_VARIABLE: &str = "LEAT_ADMIN_PASSWORD";
pub const USERS_NEED_TLS: &str = "the database has users, and a server without TLS would check none of their ACLs: \
    give --tls-cert and --tls-key, or pass --ignore-users to let everyone who can connect read and change everything";
/// File descriptors that clients cannot use up, for the database, the certificate and telemetry.
const OWN_FILES: usize = 128;

#[derive(Args)]
#[command(next_help_heading = "Security")]
pub struct Security {
    /// Serve TLS with this certificate chain in PEM form, and require logins; it is read again when it changes
    #[arg(long, env = "LEAT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM form
    #[arg(long, env = "LEAT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// A file with the password that the user admin gets at the first start, in place of LEAT_ADMIN_PASSWORD
    #[arg(long, env = "LEAT_ADMIN_PASSWORD_FILE", value_name = "FILE")]
    admin_password_file: Option<PathBuf>,

    /// Give admin that password again, and make it an enabled member of $admins
    #[arg(long, env = "LEAT_RESET_ADMIN", requires = "tls_cert", value_parser = clap::builder::BoolishValueParser::new())]
    reset_admin: bool,

    /// Without TLS, serve a database that has users, although none of its logins and ACLs are then checked
    #[arg(long, env = "LEAT_IGNORE_USERS", value_parser = clap::builder::BoolishValueParser::new())]
    pub ignore_users: bool,

    /// The most connections from one address
    #[arg(long, env = "LEAT_MAX_CLIENT_CONNECTIONS", value_name = "N", default_value = "4096")]
    max_client_connections: NonZeroU32,

    /// The most calls that one address may have open
    #[arg(long, env = "LEAT_MAX_CLIENT_CALLS", value_name = "N", default_value = "32768")]
    max_client_calls: NonZeroU32,

    /// The most MiB of unanswered requests from one address
    #[arg(long, env = "LEAT_MAX_CLIENT_MIB", value_name = "N", default_value = "2048")]
    max_client_mib: NonZeroU32,
}

impl Security {
    pub fn has_tls(&self) -> bool {
        self.tls_cert.is_some()
    }

    pub fn certificate(&self) -> Result<Option<Arc<dyn ResolvesServerCert>>> {
        let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else { return Ok(None) };
        Ok(Some(Certificate::watch(chain, key)?))
    }

    /// With a certificate there are logins, and without one there are none: a password would travel in the clear.
    pub fn hasher(&self) -> Option<Arc<dyn PasswordHasher>> {
        self.has_tls().then(|| Arc::new(Argon2Hasher) as _)
    }

    /// Also lets the process open as many files as the system allows. No client gets over half of them.
    pub fn client_limits(&self) -> ClientLimits {
        let files = raise_open_files_limit();
        let spare = files.map_or(usize::MAX, |files| files.saturating_sub(OWN_FILES).max(files / 2));
        let connections_in_all = spare.min(ClientLimits::default().connections_in_all);
        ClientLimits {
            connections_in_all,
            connections: (self.max_client_connections.get() as usize).min(connections_in_all / 2),
            calls: self.max_client_calls.get() as usize,
            bytes: (self.max_client_mib.get() as usize).saturating_mul(1 << 20),
        }
    }

    /// Whether this node may serve a database that has users.
    pub fn users(&self) -> Result<Users> {
        ensure!(
            !(self.has_tls() && self.ignore_users),
            "--ignore-users (LEAT_IGNORE_USERS) is for a server without TLS: remove it, or remove --tls-cert"
        );
        Ok(if self.has_tls() || self.ignore_users { Users::Allowed } else { Users::Refused })
    }

    /// Fails if the flags do not suit the users that the database has. Makes the first admin if one is due.
    pub async fn prepare_users(&self, access: &Access) -> Result<()> {
        if !self.has_tls() {
            ensure!(!access.has_users(), USERS_NEED_TLS);
            if self.admin_password_file.is_some() || env::var_os(ADMIN_PASSWORD_VARIABLE).is_some() {
                tracing::warn!("the admin's password is ignored: without --tls-cert there are no logins");
            }
        } else if self.reset_admin || !access.has_users() {
            access.set_up_admin(self.admin_password()?, self.reset_admin).await?;
            tracing::info!("the user admin is set up");
        }
        Ok(())
    }

    fn admin_password(&self) -> Result<Password> {
        match (env::var(ADMIN_PASSWORD_VARIABLE), &self.admin_password_file) {
            (Ok(text), None) => typed_password(&text).context("cannot use LEAT_ADMIN_PASSWORD"),
            (Err(VarError::NotPresent), Some(path)) => {
                let read = || typed_password(&std::fs::read_to_string(path)?);
                read().with_context(|| {
                    format!("cannot use --admin-password-file (LEAT_ADMIN_PASSWORD_FILE) {}", path.display())
                })
            }
            (Err(VarError::NotPresent), None) => {
                bail!(
                    "the user admin needs a password, and there is no default: set LEAT_ADMIN_PASSWORD or LEAT_ADMIN_PASSWORD_FILE"
                )
            }
            (Err(VarError::NotUnicode(_)), None) => bail!("LEAT_ADMIN_PASSWORD is not UTF-8"),
            (_, Some(_)) => bail!("set LEAT_ADMIN_PASSWORD or LEAT_ADMIN_PASSWORD_FILE, and not both"),
        }
    }
}

/// Returns the limit, if there is one.
#[cfg(unix)]
fn raise_open_files_limit() -> Option<usize> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files).ok())
}

#[cfg(windows)]
fn raise_open_files_limit() -> Option<usize> {
    None
}

/// sqlx uses the process's default provider, and rustls picks none in a build that has two.
#[allow(deprecated, reason = "ring is Leat's one provider, although it has no post-quantum key exchange")]
pub fn choose_tls_provider() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

fn typed_password(text: &str) -> Result<Password> {
    Ok(Password::new(only_line(text)?)?)
}
