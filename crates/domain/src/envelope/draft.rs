//! An envelope that is accepted and not yet numbered, and how a repeat of it is recognised.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use super::{Contents, EnvelopeTopic, IdentityUpdate};
use crate::{EventId, Timestamp};

pub(super) const RETENTION_FOREVER: u32 = u32::MAX;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draft {
    pub payer_envelope: Bytes,
    pub hash: EnvelopeHash,
    pub topic: EnvelopeTopic,
    pub identity_update: Option<IdentityUpdate>,
    retention_days: u32,
}

impl Draft {
    pub fn new(payer_envelope: Bytes, contents: Contents, retention_days: u32) -> Self {
        let Contents { topic, identity_update, .. } = contents;
        Self {
            hash: EnvelopeHash::of(&payer_envelope),
            payer_envelope,
            topic,
            identity_update,
            retention_days,
        }
    }

    pub fn creates_inbox(&self) -> bool {
        self.identity_update.as_ref().is_some_and(IdentityUpdate::creates_inbox)
    }

    /// In whole seconds, as the signed envelope states it.
    pub fn expiry(&self, signed: Timestamp) -> Option<Timestamp> {
        let second = Timestamp(signed.0 - signed.0.rem_euclid(1_000_000));
        (self.retention_days != RETENTION_FOREVER).then(|| second.plus(DAY * self.retention_days))
    }
}

/// The start of a payer envelope's SHA-256. The id of its event begins with this, so an index on those ids finds a
/// stored copy. It is stored, so it must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EnvelopeHash([u8; 12]);

impl EnvelopeHash {
    pub fn of(payer_envelope: &[u8]) -> Self {
        let digest = Sha256::digest(payer_envelope);
        Self(std::array::from_fn(|index| digest[index]))
    }

    /// The end of the id is random. The ledger would otherwise take an envelope that is numbered anew for a retry of
    /// the earlier append, and confirm a sequence that it has not stored.
    pub fn event_id(self, random: Uuid) -> EventId {
        let mut bytes = random.into_bytes();
        bytes[..self.0.len()].copy_from_slice(&self.0);
        EventId(Builder::from_custom_bytes(bytes).into_uuid())
    }

    /// Every id that [`Self::event_id`] can give.
    pub fn event_ids(self) -> RangeInclusive<Uuid> {
        self.event_id(Uuid::nil()).0..=self.event_id(Uuid::max()).0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_ids_begin_with_a_hash_that_never_changes() {
        let hash = EnvelopeHash::of(b"abc");
        let id = hash.event_id(Uuid::from_u128(7)).0;
        assert_eq!(id.to_string(), "ba7816bf-8f01-8fea-8141-40de00000007");
        assert!(hash.event_ids().contains(&id) && !EnvelopeHash::of(b"abd").event_ids().contains(&id));
    }
}
