//! The gateway: the calls that let XMTP's clients use this cluster as a whole network.
//!
//! It validates no identity, so whoever may publish through it can spoil any inbox.

use bytes::Bytes;
use leat_domain::access::{AccessError, Action};
use leat_domain::envelope::{Address, InboxId};
use leat_domain::{ENVELOPE_STREAM_PREFIX, Expected, StreamName, Write};
use sha2::{Digest, Sha256};

use super::queries::at_most;
use super::{Envelopes, addresses};
use crate::{Caller, Error};

const TOKEN_CHARACTERS_MIN: usize = 16;
const ADDRESSES_PER_REQUEST_MAX: usize = 1_000;

/// Who may publish through the gateway. On a server with logins, so may users who can write ordinary streams.
#[derive(Clone)]
pub enum GatewayAccess {
    /// Anyone, unless the server has logins.
    WithoutToken,
    Token(GatewayToken),
}

/// Held and compared as a hash, so that the time a comparison takes tells nothing of the token.
#[derive(Clone, PartialEq, Eq)]
pub struct GatewayToken([u8; 32]);

impl GatewayToken {
    pub fn new(text: &str) -> Result<Self, AccessError> {
        if text.len() < TOKEN_CHARACTERS_MIN || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(AccessError::Invalid(format!(
                "a token has at least {TOKEN_CHARACTERS_MIN} ASCII characters and no space; `openssl rand -hex 32` makes one"
            )));
        }
        Ok(Self(Sha256::digest(text).into()))
    }
}

#[derive(Clone)]
pub struct Gateway {
    envelopes: Envelopes,
    access: GatewayAccess,
}

impl Envelopes {
    /// `None` unless this node is a gateway.
    pub fn gateway(&self) -> Option<Gateway> {
        Some(Gateway { envelopes: self.clone(), access: self.gateway.clone()? })
    }
}

impl Gateway {
    pub fn originator(&self) -> u32 {
        self.envelopes.originator
    }

    /// Stores client envelopes, and returns them sealed, in the same order, once they are readable.
    pub async fn publish(
        &self,
        caller: &Caller,
        token: Option<&str>,
        envelopes: Vec<Bytes>,
    ) -> Result<Vec<Bytes>, Error> {
        self.authorize(caller, token)?;
        self.envelopes.pay_and_publish(envelopes).await
    }

    /// For each address, the inbox that added it last, among those that have not revoked it.
    pub async fn inbox_ids(&self, _caller: &Caller, texts: &[&str]) -> Result<Vec<Option<InboxId>>, Error> {
        at_most(ADDRESSES_PER_REQUEST_MAX, texts.len(), "addresses")?;
        self.envelopes.log.memory().admit_reader()?;
        let wanted: Result<Vec<_>, _> = texts.iter().map(|text| Address::new(text)).collect();
        let stored = addresses::inboxes(&self.envelopes.log, &wanted.map_err(Error::InvalidRequest)?).await?;
        Ok(stored.iter().map(|inboxes| inboxes.newest()).collect())
    }

    fn authorize(&self, caller: &Caller, token: Option<&str>) -> Result<(), Error> {
        let gate = &self.envelopes.gate;
        if caller.login().is_some() {
            // Envelope streams have no ACLs of their own, so any one of them stands for all.
            let stream = StreamName::new(&format!("{ENVELOPE_STREAM_PREFIX}*")).expect("a valid name");
            return gate.authorize(caller, Action::Write(&Write::append(stream, Expected::Any, Vec::new())));
        }
        let given = token.and_then(|text| GatewayToken::new(text).ok());
        let needed = match (&self.access, gate.is_enforced()) {
            (GatewayAccess::WithoutToken, false) => return Ok(()),
            (GatewayAccess::Token(own), _) if Some(own) == given.as_ref() => return Ok(()),
            (GatewayAccess::WithoutToken, true) => "a login, as `Basic …`,",
            (GatewayAccess::Token(_), false) => "the server's token, as `Bearer …`,",
            (GatewayAccess::Token(_), true) => "a login or the server's token, as `Basic …` or `Bearer …`,",
        };
        Err(AccessError::GatewayClosed(needed.into()).into())
    }
}
