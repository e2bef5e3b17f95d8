//! Which inbox an address belongs to, according to the identity updates. Their signatures are not checked.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{EnvelopeError, EnvelopeTopic};

/// The largest identity update. Real ones are far smaller.
pub const IDENTITY_UPDATE_BYTES_MAX: usize = 256 << 10;
const ADDRESS_BYTES_MAX: usize = 512;
const CHANGES_PER_UPDATE_MAX: usize = 32;
/// An address that joins one more inbox forgets its oldest.
const INBOXES_PER_ADDRESS_MAX: usize = 64;
const INBOX_ID_BYTES: usize = 32;

/// An Ethereum address, or a passkey in hex. It is held in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address(String);

impl Address {
    pub fn new(text: &str) -> Result<Self, String> {
        match text.len() {
            1..=ADDRESS_BYTES_MAX => Ok(Self(text.to_ascii_lowercase())),
            bytes => Err(format!("an address has {bytes} bytes, and must have 1 to {ADDRESS_BYTES_MAX}")),
        }
    }

    /// The key under which its [`Inboxes`] are stored.
    pub fn key(&self) -> Bytes {
        format!("inboxes {}", self.0).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InboxId([u8; INBOX_ID_BYTES]);

impl std::fmt::Display for InboxId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AddressChange {
    /// Makes the inbox, and adds its first address.
    Create(Address),
    Add(Address),
    Revoke(Address),
}

impl AddressChange {
    pub fn address(&self) -> &Address {
        match self {
            Self::Create(address) | Self::Add(address) | Self::Revoke(address) => address,
        }
    }
}

/// What an identity update does to the addresses of its inbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdentityUpdate {
    inbox: InboxId,
    changes: Vec<AddressChange>,
}

impl IdentityUpdate {
    pub fn new(inbox: &str, changes: Vec<AddressChange>) -> Result<Self, EnvelopeError> {
        let Ok(inbox) = hex::FromHex::from_hex(inbox) else {
            return Err(EnvelopeError::Malformed("its inbox id is not 64 hexadecimal digits".into()));
        };
        if changes.len() > CHANGES_PER_UPDATE_MAX {
            let cause = format!("it adds or revokes more than {CHANGES_PER_UPDATE_MAX} addresses");
            return Err(EnvelopeError::Malformed(cause));
        }
        Ok(Self { inbox: InboxId(inbox), changes })
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.changes.iter().map(AddressChange::address)
    }

    pub(super) fn creates_inbox(&self) -> bool {
        self.changes.iter().any(|change| matches!(change, AddressChange::Create(_)))
    }

    pub(super) fn belongs_on(&self, topic: &EnvelopeTopic) -> bool {
        topic.as_bytes().get(1..) == Some(&self.inbox.0[..])
    }

    /// `table` must hold what is stored for each of [`Self::addresses`].
    pub fn apply(&self, table: &mut BTreeMap<Address, Inboxes>) {
        for change in &self.changes {
            let Inboxes(inboxes) = table.entry(change.address().clone()).or_default();
            inboxes.retain(|&inbox| inbox != self.inbox);
            if let AddressChange::Create(_) | AddressChange::Add(_) = change {
                inboxes.insert(0, self.inbox);
                inboxes.truncate(INBOXES_PER_ADDRESS_MAX);
            }
        }
    }
}

/// The inboxes that have added an address and not revoked it, the newest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inboxes(Vec<InboxId>);

impl Inboxes {
    pub fn from_stored(value: Option<Bytes>) -> Self {
        Self(value.unwrap_or_default().as_chunks().0.iter().copied().map(InboxId).collect())
    }

    /// The ids one after another, or `None` if there are none.
    pub fn to_stored(&self) -> Option<Bytes> {
        (!self.0.is_empty()).then(|| self.0.iter().flat_map(|inbox| inbox.0).collect())
    }

    pub fn newest(&self) -> Option<InboxId> {
        self.0.first().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::AddressChange::{Add, Create, Revoke};
    use super::*;

    fn address(text: &str) -> Address {
        Address::new(text).unwrap()
    }

    fn update(inbox: u8, changes: Vec<AddressChange>) -> IdentityUpdate {
        IdentityUpdate::new(&hex::encode([inbox; 32]), changes).unwrap()
    }

    #[test]
    fn an_address_leads_to_its_newest_inbox_that_has_not_revoked_it() {
        let mut table = BTreeMap::new();
        for (inbox, change, newest) in [
            (1, Create(address("0xAB")), Some(1)),
            (2, Add(address("0xab")), Some(2)),
            (3, Revoke(address("0xab")), Some(2)),
            (1, Add(address("0xab")), Some(1)),
            (1, Revoke(address("0xaB")), Some(2)),
            (2, Revoke(address("0xab")), None),
        ] {
            update(inbox, vec![change]).apply(&mut table);
            let stored = table[&address("0xab")].to_stored();
            assert_eq!(stored.is_some(), newest.is_some());
            assert_eq!(Inboxes::from_stored(stored).newest(), newest.map(|byte| InboxId([byte; 32])));
        }
    }

    #[test]
    fn updates_and_addresses_are_bounded() {
        assert!(Address::new("").is_err() && Address::new(&"a".repeat(513)).is_err());
        assert!(IdentityUpdate::new("01", Vec::new()).is_err());
        assert!(IdentityUpdate::new(&"01".repeat(32), vec![Add(address("a")); 33]).is_err());
        let mut table = BTreeMap::new();
        (0..100).for_each(|inbox| update(inbox, vec![Add(address("a"))]).apply(&mut table));
        let inboxes = &table[&address("a")];
        assert_eq!((inboxes.0.len(), inboxes.newest()), (64, Some(InboxId([99; 32]))));
    }
}
