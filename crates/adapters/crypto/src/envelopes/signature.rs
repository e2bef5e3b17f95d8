//! Recoverable ECDSA on secp256k1 over Keccak-256, in Ethereum's layout: R, S, then a recovery id.

use std::str::FromStr;

use bytes::Bytes;
use leat_domain::envelope::{EnvelopeError, Payer};
use leat_wire::xmtp::xmtpv4::envelopes::PayerEnvelope;
use secp256k1::ecdsa::{RecoverableSignature, RecoveryId};
use secp256k1::{Message, PublicKey, SecretKey};
use sha3::{Digest, Keccak256};

use super::malformed;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("a key is 64 hexadecimal digits, with or without 0x")]
    NotHex,
    #[error("the key is zero, or too large for secp256k1")]
    OutOfRange,
    #[error("the system gave no random bytes for a key: {0}")]
    NoRandomness(getrandom::Error),
}

/// A node's secret. It has no `Debug` form, so that it cannot end up in a log.
pub struct SigningKey(SecretKey);

impl SigningKey {
    pub fn generate() -> Result<Self, KeyError> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(KeyError::NoRandomness)?;
        Self::from_bytes(bytes)
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Result<Self, KeyError> {
        SecretKey::from_secret_bytes(bytes).map(Self).map_err(|_| KeyError::OutOfRange)
    }

    pub fn to_bytes(&self) -> [u8; 32] {
        self.0.to_secret_bytes()
    }

    /// The Ethereum address that this key's signatures recover to.
    pub fn address(&self) -> String {
        format!("0x{}", hex::encode(address_of(&self.0.public_key())))
    }

    pub(crate) fn sign_as_originator(&self, unsigned_envelope: &[u8]) -> Bytes {
        self.sign(digest(&[b"originator|", unsigned_envelope]))
    }

    pub(crate) fn sign(&self, digest: Message) -> Bytes {
        let (id, compact) = RecoverableSignature::sign_ecdsa_recoverable(digest, &self.0).serialize_compact();
        [&compact[..], &[id.to_u8()]].concat().into()
    }
}

impl FromStr for SigningKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (text, mut bytes) = (text.trim_start_matches('\u{feff}').trim(), [0; 32]);
        hex::decode_to_slice(text.strip_prefix("0x").unwrap_or(text), &mut bytes)
            .map_err(|_| KeyError::NotHex)?;
        Self::from_bytes(bytes)
    }
}

pub(crate) fn payer_of(envelope: &PayerEnvelope) -> Result<Payer, EnvelopeError> {
    let signature =
        envelope.payer_signature.as_ref().ok_or_else(|| malformed("it has no payer signature"))?;
    signer_of(payer_digest(envelope), &signature.bytes)
        .map(Payer)
        .ok_or_else(|| malformed("its payer signature is not 65 bytes from which a key can be recovered"))
}

pub(crate) fn payer_digest(envelope: &PayerEnvelope) -> Message {
    let target = envelope.target_originator.to_be_bytes();
    digest(&[b"target|", &target, b"payer|", &envelope.unsigned_client_envelope])
}

fn signer_of(digest: Message, signature: &[u8]) -> Option<[u8; 20]> {
    let (&id, compact) = signature.split_last()?;
    let id = RecoveryId::try_from(i32::from(id)).ok()?;
    let key = RecoverableSignature::from_compact(compact, id).ok()?.recover_ecdsa(digest).ok()?;
    Some(address_of(&key))
}

fn address_of(key: &PublicKey) -> [u8; 20] {
    let hash = Keccak256::digest(&key.serialize_uncompressed()[1..]);
    std::array::from_fn(|index| hash[12 + index])
}

fn digest(parts: &[&[u8]]) -> Message {
    Message::from_digest(parts.iter().fold(Keccak256::new(), Digest::chain_update).finalize().into())
}
