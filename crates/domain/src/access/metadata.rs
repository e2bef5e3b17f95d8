//! What a user may change by writing a stream's metadata.
//!
//! A user who is granted `$mw` may change all of it. Where neither the stream's ACL nor `$settings` has a `$mw`,
//! each change takes the rights that it affects, and none may give anybody a new right.
//!
//! The answer depends on the metadata that the write replaces. Only the ledger knows that for certain, so the
//! write carries its [`Author`] there.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::acl::{Acl, Defaults, Permission};
use super::subject::Subject;
use super::{ADMINS, AccessError, EVERYONE, LoginName};
use crate::{Event, NewEvent, Retention, StreamName, StreamState};

/// Every permission but `$mw`.
const STREAM_RIGHTS: [Permission; 4] =
    [Permission::Read, Permission::Write, Permission::Delete, Permission::ReadMetadata];

/// A user who writes metadata, with all that the check needs from the policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub(super) name: LoginName,
    pub(super) groups: Vec<String>,
    pub(super) defaults: Arc<Defaults>,
}

/// The parts of a stream's metadata that Leat acts on.
struct Rules {
    acl: Option<Acl>,
    retention: Retention,
}

impl Author {
    /// Checks each of `events` against the metadata before it. `newest` is the metadata that `stream` has now.
    pub(crate) fn check(
        &self,
        stream: &StreamName,
        state: &StreamState,
        newest: Option<&Event>,
        events: &[NewEvent],
    ) -> Result<(), AccessError> {
        let acl = match newest {
            Some(metadata) => Acl::stored(&metadata.data),
            // Metadata that cannot be found may have held any ACL.
            None => state.last_metadata.map(|_| Acl::admins_only()),
        };
        let mut old = Rules { acl, retention: state.retention };
        for event in events {
            let retention = Retention::from_metadata(event.content_type, &event.data);
            let new = Rules { acl: Acl::stored(&event.data), retention };
            self.check_change(stream.as_str(), &old, &new)?;
            old = new;
        }
        Ok(())
    }

    fn check_change(&self, stream: &str, old: &Rules, new: &Rules) -> Result<(), AccessError> {
        let user = Subject { name: &self.name, groups: &self.groups };
        let before = |permission| self.defaults.roles(stream, old.acl.as_ref(), permission);
        let after = |permission| self.defaults.roles(stream, new.acl.as_ref(), permission);
        let has = |permission| user.is_among(before(permission));

        let may_write = may_write_metadata(user, before);
        user.require(may_write, || format!("{} '{stream}'", Permission::WriteMetadata.verb()))?;
        if before(Permission::WriteMetadata).is_some() {
            return Ok(());
        }
        if new.retention != old.retention {
            user.require(has(Permission::Delete), || {
                format!("change the retention of '{stream}': that takes the right to delete it, or $mw")
            })?;
        }
        if new.acl == old.acl {
            return Ok(());
        }
        for permission in STREAM_RIGHTS {
            user.require(self.adds_nobody(before(permission), after(permission)), || {
                let verb = permission.verb();
                format!(
                    "let more users {verb} '{stream}': that takes $mw, so keep the stream's $acl as it is"
                )
            })?;
        }
        user.require(STREAM_RIGHTS.into_iter().all(has), || {
            format!("change the ACL of '{stream}': that takes $mw, or every other right to the stream")
        })?;
        // Whoever gets `$mw` can hand out every right later.
        let grants_mw =
            after(Permission::WriteMetadata).unwrap_or_default().iter().any(|role| role != ADMINS);
        let is_open = STREAM_RIGHTS.into_iter().all(|permission| admits_everyone(before(permission)));
        user.require(is_open || !grants_mw, || {
            format!("grant $mw on '{stream}', since the stream is restricted: ask an admin")
        })
    }

    /// Whether `after` admits nobody that `before` did not. The author's own name does not count, since changing an ACL
    /// requires every right already.
    fn adds_nobody(&self, before: Option<&[String]>, after: Option<&[String]>) -> bool {
        if admits_everyone(before) {
            return true;
        }
        let mut known: HashSet<&str> = before.unwrap_or_default().iter().map(String::as_str).collect();
        known.extend([ADMINS, self.name.as_str()]);
        after.is_some_and(|roles| roles.iter().all(|role| known.contains(role.as_str())))
    }
}

/// Whether the user may write any metadata at all on a stream whose permissions have these `roles`.
pub(super) fn may_write_metadata<'a>(
    user: Subject<'_>,
    roles: impl Fn(Permission) -> Option<&'a [String]>,
) -> bool {
    match roles(Permission::WriteMetadata) {
        Some(granted) => user.is_among(Some(granted)),
        None => user.is_among(roles(Permission::Write)) || user.is_among(roles(Permission::Delete)),
    }
}

fn admits_everyone(roles: Option<&[String]>) -> bool {
    roles.is_none_or(|roles| roles.iter().any(|role| role == EVERYONE))
}
