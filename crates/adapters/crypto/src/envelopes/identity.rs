//! Reads the addresses that an identity update adds and revokes.

use bytes::Bytes;
use leat_domain::envelope::{
    Address, AddressChange, EnvelopeError, IDENTITY_UPDATE_BYTES_MAX, IdentityUpdate,
};
use leat_wire::xmtp::identity::associations::identity_action::Kind as Action;
use leat_wire::xmtp::identity::associations::member_identifier::Kind as Member;
use leat_wire::xmtp::identity::associations::{self as wire, MemberIdentifier};

use super::{decode, malformed};

pub(super) fn open(encoded: &Bytes) -> Result<IdentityUpdate, EnvelopeError> {
    if encoded.len() > IDENTITY_UPDATE_BYTES_MAX {
        return Err(malformed(&format!("its identity update is over {IDENTITY_UPDATE_BYTES_MAX} bytes")));
    }
    let update: wire::IdentityUpdate = decode("identity update", encoded)?;
    let mut changes = Vec::new();
    for action in update.actions.into_iter().filter_map(|action| action.kind) {
        changes.extend(match action {
            Action::CreateInbox(create) => Some(AddressChange::Create(address(&create.initial_identifier)?)),
            Action::Add(add) => address_of(add.new_member_identifier)?.map(AddressChange::Add),
            Action::Revoke(revoke) => address_of(revoke.member_to_revoke)?.map(AddressChange::Revoke),
        });
    }
    IdentityUpdate::new(&update.inbox_id, changes)
}

/// `None` for an installation.
fn address_of(member: Option<MemberIdentifier>) -> Result<Option<Address>, EnvelopeError> {
    match member.and_then(|member| member.kind) {
        Some(Member::EthereumAddress(text)) => address(&text).map(Some),
        Some(Member::Passkey(passkey)) => address(&hex::encode(passkey.key)).map(Some),
        None => Ok(None),
    }
}

fn address(text: &str) -> Result<Address, EnvelopeError> {
    Address::new(text).map_err(EnvelopeError::Malformed)
}
