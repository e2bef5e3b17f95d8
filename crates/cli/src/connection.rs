//! Which server to talk to, and as whom.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use leat_client::{Client, ClientBuilder};

use crate::failure::{Exit, Failure, Result};
use crate::password::Password;
use crate::values::positive_duration;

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

pub struct Login {
    pub user: String,
    pub password: String,
}

impl Connection {
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub async fn open(&self) -> Result<Client> {
        self.log_in().await.map(|(client, _)| client)
    }

    pub async fn log_in(&self) -> Result<(Client, Option<Login>)> {
        let (builder, login) = self.builder()?;
        Ok((connect(builder).await?, login))
    }

    /// For a command that wants many connections.
    pub fn builder(&self) -> Result<(ClientBuilder, Option<Login>)> {
        self.settings().map_err(|error| Failure::new(Exit::Usage, format!("{error:#}")))
    }

    fn settings(&self) -> anyhow::Result<(ClientBuilder, Option<Login>)> {
        let mut builder =
            Client::builder(&self.url).timeout(self.timeout).keepalive(KEEPALIVE.min(self.timeout));
        if let Some(path) = &self.tls_ca {
            let unreadable = || format!("cannot read --tls-ca (LEAT_TLS_CA) {}", path.display());
            builder = builder.root_certificates(fs::read(path).with_context(unreadable)?);
        }
        let Some(user) = self.user.clone() else {
            ensure!(self.password_file.is_none(), "--password-file (LEAT_PASSWORD_FILE) needs --user");
            return Ok((builder, None));
        };
        let password = Password::Current.read(self.password_file.as_deref(), &user)?;
        Ok((builder.credentials(&user, &password), Some(Login { user, password })))
    }
}

pub async fn connect(builder: ClientBuilder) -> Result<Client> {
    builder.connect().await.map_err(|error| match error.kind() {
        leat_client::ErrorKind::InvalidArgument => Failure::new(Exit::Usage, error)
            .note("the connection is set by --url, --user and --tls-ca, or by their LEAT_ variables"),
        _ if error.is_retryable() => {
            Failure::from(error).note("is `leat serve` running there? --url (LEAT_URL) names the server")
        }
        _ => error.into(),
    })
}
