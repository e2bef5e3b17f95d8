//! A client's settings.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::connection::{Address, Connector, Settings, Trust};
use crate::{Client, Error, Result};

/// Keeps deadlines within what a clock can hold.
pub(crate) const WAIT_MAX: Duration = Duration::from_secs(365 * 86_400);

/// Made by [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    urls: String,
    credentials: Option<(String, String)>,
    roots: Option<Vec<u8>>,
    timeout: Duration,
    keepalive: Duration,
}

impl ClientBuilder {
    pub(crate) fn new(urls: &str) -> Self {
        let (timeout, keepalive) = (Duration::from_secs(30), Duration::from_secs(5));
        Self { urls: urls.to_owned(), credentials: None, roots: None, timeout, keepalive }
    }

    /// Logs in with each call. A password goes only to a server whose certificate is verified.
    pub fn credentials(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { credentials: Some((user.into(), password.into())), ..self }
    }

    /// Trusts these certificates, in PEM form, in place of the system's.
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { roots: Some(pem.into()), ..self }
    }

    /// How long a call may go without progress, retries included. By default 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(WAIT_MAX), ..self }
    }

    /// A connection that is quiet for this long is pinged, and given up after as long again. It is also the time
    /// that one address gets to accept a connection. By default 5 seconds, and at least 100 ms.
    pub fn keepalive(self, keepalive: Duration) -> Self {
        Self { keepalive: keepalive.clamp(Duration::from_millis(100), WAIT_MAX), ..self }
    }

    /// Checks the settings. The first call connects.
    pub fn build(self) -> Result<Client> {
        let addresses = Address::parse_list(&self.urls)?;
        if let Some((user, _)) = &self.credentials {
            if let Some(plain) = addresses.iter().find(|address| !address.is_encrypted()) {
                return Err(Error::invalid(format!(
                    "{plain} would carry the password in the clear: use https:// or quic://"
                )));
            } else if user.contains(':') {
                return Err(Error::invalid("a user's name cannot contain a colon"));
            }
        }
        let authorization = self.credentials.map(|(user, password)| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
        });
        let trust = Trust::new(self.roots.as_deref(), authorization.is_some())?;
        let connector = Connector::new(addresses, Settings { trust, keepalive: self.keepalive });
        Ok(Client::new(connector, authorization, self.timeout))
    }

    /// Connects now, and fails if none of the addresses answers at the first try.
    pub async fn connect(self) -> Result<Client> {
        let client = self.build()?;
        client.connector.get().await?;
        Ok(client)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}
