//! Tokens, which stand in for a password for some hours, so that a browser need not keep the password.
//!
//! A token is `NAME.EPOCH.EXPIRY.SIGNATURE`. The signature's key is the user's password hash, with its random salt.
//! Every node has that and no client does, so any node can check a token and nothing is stored.

use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use leat_domain::Revision;
use leat_domain::access::{AccessError, Directory, Login, LoginName};
use sha2::Sha256;
use tokio::time::timeout;

use super::logins::WAIT_MAX;
use super::{Access, Client};
use crate::{Caller, Error};

pub const TOKEN_LIFETIME: Duration = Duration::from_hours(12);

impl Access {
    /// For a caller who has just given a password.
    pub fn issue_token(&self, caller: &Caller, now: SystemTime) -> Result<String, Error> {
        self.logins()?;
        let login = caller.login().ok_or(AccessError::LoginNeeded)?;
        let claim = Claim { login: login.clone(), expiry: unix_seconds(now + TOKEN_LIFETIME) };
        let signature = self.gate.read(|policy| claim.signature(&policy.users))?;
        let signature = signature.ok_or_else(|| AccessError::Revoked(login.name.clone()))?;
        Ok(format!("{}.{}", claim.text(), hex::encode(signature.finalize().into_bytes())))
    }

    /// As [`Access::log_in`], with a token in place of the name and the password.
    pub async fn log_in_with_token(
        &self,
        client: &Client,
        token: &str,
        now: SystemTime,
    ) -> Result<Caller, Error> {
        if !self.needs_logins() {
            return Ok(Caller::Anonymous);
        }
        let current = parse(token).filter(|(claim, _)| unix_seconds(now) < claim.expiry);
        let (claim, signature) = current.ok_or(AccessError::BadToken)?;
        if claim.login.epoch >= self.gate.read(|policy| policy.users.next_revision())? {
            // Another node may have set this password a moment ago. Forged tokens wait in turn to ask the database.
            let _turn = timeout(WAIT_MAX, client.login_turn().lock()).await.map_err(|_| AccessError::Busy)?;
            self.gate.catch_up().await?;
        }
        let expected =
            self.gate.read(|policy| claim.signature(&policy.users))?.ok_or(AccessError::BadToken)?;
        expected.verify_slice(&signature).map_err(|_| AccessError::BadToken)?;
        Ok(Caller::User(claim.login))
    }
}

struct Claim {
    login: Login,
    /// In seconds since 1970.
    expiry: u64,
}

impl Claim {
    fn text(&self) -> String {
        format!("{}.{}.{}", hex::encode(self.login.name.as_str()), self.login.epoch.0, self.expiry)
    }

    /// `None` if the user is gone, or its logins have ended since this one.
    fn signature(&self, users: &Directory) -> Option<Hmac<Sha256>> {
        let account = users.account(&self.login.name)?;
        if account.disabled || account.epoch != self.login.epoch {
            return None;
        }
        let keyed = Hmac::<Sha256>::new_from_slice(account.password.0.as_bytes());
        Some(keyed.expect("HMAC takes a key of any length").chain_update(self.text()))
    }
}

fn parse(token: &str) -> Option<(Claim, Vec<u8>)> {
    let mut parts = token.splitn(4, '.');
    let name = LoginName::new(str::from_utf8(&hex::decode(parts.next()?).ok()?).ok()?).ok()?;
    let login = Login { name, epoch: Revision(parts.next()?.parse().ok()?) };
    let claim = Claim { login, expiry: parts.next()?.parse().ok()? };
    Some((claim, hex::decode(parts.next()?).ok()?))
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}
