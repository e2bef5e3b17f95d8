//! The table of addresses and their inboxes. It is the state of the role that numbers identity updates, so it changes
//! in the commit that stores them.

use std::collections::{BTreeMap, BTreeSet};

use leat_domain::StateChange;
use leat_domain::cluster::Role;
use leat_domain::envelope::{Address, IDENTITY_ORIGINATOR, IdentityUpdate, Inboxes};

use crate::{Error, Log};

const OWNER: Role = Role::Sequencer(IDENTITY_ORIGINATOR);

pub(super) async fn inboxes(log: &Log, addresses: &[Address]) -> Result<Vec<Inboxes>, Error> {
    if addresses.is_empty() {
        return Ok(Vec::new());
    }
    // An import copies the table last, and until then every address would seem to be unknown.
    log.check_no_import().await?;
    let keys = Vec::from_iter(addresses.iter().map(Address::key));
    Ok(log.store()?.role_state(&OWNER, &keys).await?.into_iter().map(Inboxes::from_stored).collect())
}

/// What storing these updates, in this order, does to the table.
pub(super) async fn changes(log: &Log, updates: &[&IdentityUpdate]) -> Result<Vec<StateChange>, Error> {
    let addresses: BTreeSet<&Address> = updates.iter().flat_map(|update| update.addresses()).collect();
    let addresses = Vec::from_iter(addresses.into_iter().cloned());
    let stored = inboxes(log, &addresses).await?;
    let mut table: BTreeMap<Address, Inboxes> = addresses.into_iter().zip(stored).collect();
    for update in updates {
        update.apply(&mut table);
    }
    let change = |(address, inboxes): (Address, Inboxes)| StateChange {
        role: OWNER,
        key: address.key(),
        value: inboxes.to_stored(),
    };
    Ok(table.into_iter().map(change).collect())
}
