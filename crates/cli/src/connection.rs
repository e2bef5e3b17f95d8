//! Which server to talk to, and as whom.

use std::env::{self, VarError};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use console::Term;
use leat_client::{Client, ClientBuilder};

use crate::failure::{Exit, Failure, Result};
use crate::output::printable;
use crate::values::{only_line, positive_duration};

/// It has no flag, since other users of a machine can see a command line.
const PASSWORD_VARIABLE: &str = "LEAT_PASSWORD";
/// How long one address gets to answer, unless the timeout is shorter.
const KEEPALIVE: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// quic://, http:// or https://, then HOST:PORT; several with commas between them
    #[arg(long, global = true, env = "LEAT_URL", hide_env_values = true)]
    #[arg(default_value = "quic://127.0.0.1:2113")]
    url: String,

    /// Log in as this user, with the password in LEAT_PASSWORD, in --password-file, or typed when asked
    #[arg(long, global = true, env = "LEAT_USER", value_name = "NAME")]
    user: Option<String>,

    /// A file with the user's password
    #[arg(long, global = true, env = "LEAT_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, global = true, env = "LEAT_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// How long a call may go without progress, retries included
    #[arg(long, global = true, env = "LEAT_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "30s", value_parser = positive_duration)]
    timeout: Duration,
}

impl Connection {
    pub async fn open(&self) -> Result<Client> {
        let builder = self.builder().map_err(|error| Failure::new(Exit::Usage, format!("{error:#}")))?;
        builder.connect().await.map_err(|error| match error.kind() {
            leat_client::ErrorKind::InvalidArgument => Failure::new(Exit::Usage, error)
                .note("the connection is set by --url, --user and --tls-ca, or by their LEAT_ variables"),
            _ if error.is_retryable() => {
                Failure::from(error).note("is `leat serve` running there? --url (LEAT_URL) names the server")
            }
            _ => error.into(),
        })
    }

    fn builder(&self) -> anyhow::Result<ClientBuilder> {
        let mut builder =
            Client::builder(&self.url).timeout(self.timeout).keepalive(KEEPALIVE.min(self.timeout));
        if let Some(path) = &self.tls_ca {
            let unreadable = || format!("cannot read --tls-ca (LEAT_TLS_CA) {}", path.display());
            builder = builder.root_certificates(fs::read(path).with_context(unreadable)?);
        }
        Ok(match &self.user {
            Some(user) => builder.credentials(user, self.password(user)?),
            None => builder,
        })
    }

    fn password(&self, user: &str) -> anyhow::Result<String> {
        let terminal = Term::stderr();
        match (&self.password_file, env::var(PASSWORD_VARIABLE)) {
            (Some(path), _) => {
                let read = || anyhow::Ok(only_line(&fs::read_to_string(path)?)?.to_owned());
                read().with_context(|| {
                    format!("cannot use --password-file (LEAT_PASSWORD_FILE) {}", path.display())
                })
            }
            (None, Ok(text)) => Ok(only_line(&text).context("cannot use LEAT_PASSWORD")?.to_owned()),
            (None, Err(VarError::NotUnicode(_))) => bail!("LEAT_PASSWORD is not UTF-8"),
            (None, Err(VarError::NotPresent)) if terminal.is_term() => {
                terminal.write_str(&format!("Password of {}: ", printable(user)))?;
                terminal.read_secure_line().context("cannot read the password")
            }
            (None, Err(VarError::NotPresent)) => {
                bail!("--user (LEAT_USER) needs a password: set LEAT_PASSWORD, or give --password-file")
            }
        }
    }
}
