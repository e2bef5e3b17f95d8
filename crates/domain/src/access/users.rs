//! Users. Each event of the users' stream holds the complete new state of one user.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ADMINS, AccessError, USERS_STREAM, invalid};
use crate::{
    ContentType, Event, EventId, EventType, Expected, NewEvent, Revision, StreamName, Timestamp, Write,
};

/// For a login name, a full name and the name of a group.
pub const USER_TEXT_BYTES_MAX: usize = 256;
pub const PASSWORD_BYTES_MAX: usize = 1_024;
pub const USER_GROUPS_MAX: usize = 100;
pub const USERS_MAX: usize = 100_000;

const EVENT_TYPE: &str = "$user";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LoginName(Arc<str>);

impl LoginName {
    /// A name is also a role in ACLs, so one that began with `$` could pass for `$admins`.
    pub fn new(name: &str) -> Result<Self, AccessError> {
        check_text("login name", name)?;
        if name.is_empty() || name.starts_with('$') || name.contains(':') {
            return invalid("a login name cannot be empty, start with $ or contain a colon");
        }
        Ok(Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for LoginName {
    type Error = AccessError;

    fn try_from(name: String) -> Result<Self, AccessError> {
        Self::new(&name)
    }
}

impl fmt::Display for LoginName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn check_text(what: &str, text: &str) -> Result<(), AccessError> {
    if text.len() > USER_TEXT_BYTES_MAX || text.contains(char::is_control) {
        return invalid(format!("a {what} can have {USER_TEXT_BYTES_MAX} bytes, and no control character"));
    }
    Ok(())
}

/// A clear-text password. It cannot be printed or serialised, so that it does not leak.
#[derive(Clone)]
pub struct Password(String);

impl Password {
    pub fn new(text: &str) -> Result<Self, AccessError> {
        match text.len() {
            1..=PASSWORD_BYTES_MAX => Ok(Self(text.to_owned())),
            _ => invalid(format!("a password must have 1 to {PASSWORD_BYTES_MAX} bytes")),
        }
    }

    pub fn expose(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(…)")
    }
}

/// In the PHC string format, which names the algorithm, its costs and the salt.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash(pub String);

impl PasswordHash {
    /// Begins a hash that was imported from KurrentDB. Its salt and its digest follow, in base64, with a `$` between.
    pub const IMPORTED_PREFIX: &str = "$pbkdf2-sha1$i=1000$";

    /// Such a hash is weak, and is replaced at its first use.
    pub fn is_imported(&self) -> bool {
        self.0.starts_with(Self::IMPORTED_PREFIX)
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash(…)")
    }
}

/// The fact that a user gave the right password. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub name: LoginName,
    /// The login is valid while this equals its user's [`Account::epoch`].
    pub epoch: Revision,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub full_name: String,
    pub groups: Vec<String>,
}

impl Profile {
    fn check(&self) -> Result<(), AccessError> {
        if self.groups.len() > USER_GROUPS_MAX || self.groups.iter().any(String::is_empty) {
            return invalid(format!("a user can be in {USER_GROUPS_MAX} groups, and each must have a name"));
        }
        self.groups.iter().try_for_each(|group| check_text("group's name", group))?;
        check_text("full name", &self.full_name)
    }
}

/// What may be shown of a user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: LoginName,
    pub profile: Profile,
    pub disabled: bool,
    pub updated: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub profile: Profile,
    pub disabled: bool,
    pub password: PasswordHash,
    /// The revision of the last change that ended the user's logins.
    pub epoch: Revision,
}

impl Account {
    pub(super) fn is_in(&self, group: &str) -> bool {
        self.profile.groups.iter().any(|own| own == group)
    }

    fn is_enabled_admin(&self) -> bool {
        !self.disabled && self.is_in(ADMINS)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UserChange {
    Create(Profile, PasswordHash),
    /// A field that is `None` is left unchanged.
    Update {
        full_name: Option<String>,
        groups: Option<Vec<String>>,
    },
    SetDisabled(bool),
    /// If an epoch is given, the change is refused unless the user still has that epoch.
    SetPassword(PasswordHash, Option<Revision>),
    /// Another hash of the same password, so logins go on. It is refused unless the user still has that epoch.
    Rehash(PasswordHash, Revision),
    /// Makes the user an enabled admin with this password, whether or not it exists.
    Reinstate(PasswordHash),
    Delete,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    name: LoginName,
    /// Absent once the user is deleted.
    account: Option<Account>,
}

#[derive(Clone, Debug, Default)]
pub struct Directory {
    accounts: BTreeMap<LoginName, (Account, Timestamp)>,
    last: Option<Revision>,
}

impl Directory {
    pub fn stream() -> StreamName {
        StreamName::new(USERS_STREAM).expect("a valid name")
    }

    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    /// The revision of the next event of the users' stream.
    pub fn next_revision(&self) -> Revision {
        self.last.map_or(Revision::ZERO, Revision::next)
    }

    pub fn account(&self, name: &LoginName) -> Option<&Account> {
        self.accounts.get(name).map(|(account, _)| account)
    }

    pub fn user(&self, name: &LoginName) -> Result<User, AccessError> {
        let (account, updated) =
            self.accounts.get(name).ok_or_else(|| AccessError::UserNotFound(name.clone()))?;
        Ok(User {
            name: name.clone(),
            profile: account.profile.clone(),
            disabled: account.disabled,
            updated: *updated,
        })
    }

    /// All users, sorted by name.
    pub fn users(&self) -> Vec<User> {
        self.accounts.keys().flat_map(|name| self.user(name)).collect()
    }

    /// Applies the next event of the users' stream. The error leaves out the event's data, which holds a password hash.
    pub fn apply(&mut self, event: &Event) -> Result<(), AccessError> {
        let Ok(Stored { name, account }) = serde_json::from_slice(&event.data) else {
            return invalid(format!("event {} is no user", event.reference()));
        };
        match account {
            Some(account) => self.accounts.insert(name, (account, event.created)),
            None => self.accounts.remove(&name),
        };
        self.last = Some(event.revision);
        Ok(())
    }

    /// The event that gives the user this account, or removes the user.
    pub fn event(name: &LoginName, account: Option<Account>, id: EventId) -> Result<NewEvent, AccessError> {
        account.as_ref().map_or(Ok(()), |account| account.profile.check())?;
        Ok(NewEvent {
            id,
            event_type: EventType::new(EVENT_TYPE).expect("a valid name"),
            content_type: ContentType::Json,
            data: serde_json::to_vec(&Stored { name: name.clone(), account })
                .expect("it is plain data")
                .into(),
            metadata: Default::default(),
            origin: None,
        })
    }

    /// Whether this event of the users' stream removes its user.
    pub fn is_removal(event: &Event) -> bool {
        matches!(serde_json::from_slice(&event.data), Ok(Stored { account: None, .. }))
    }

    /// The write that makes the change. The log refuses it if any user has changed meanwhile.
    pub fn plan(&self, name: &LoginName, change: UserChange, id: EventId) -> Result<Write, AccessError> {
        let account = self.changed(name, change)?;
        let steps_down = self.account(name).is_some_and(Account::is_enabled_admin)
            && !account.as_ref().is_some_and(Account::is_enabled_admin);
        if steps_down && self.accounts.values().filter(|(other, _)| other.is_enabled_admin()).count() == 1 {
            return Err(AccessError::LastAdmin(name.clone()));
        }
        let event = Self::event(name, account, id)?;
        Ok(Write::append(
            Self::stream(),
            self.last.map_or(Expected::NoStream, Expected::Revision),
            vec![event],
        ))
    }

    fn changed(&self, name: &LoginName, change: UserChange) -> Result<Option<Account>, AccessError> {
        let epoch = self.next_revision();
        Ok(Some(match (self.account(name).cloned(), change) {
            (Some(_), UserChange::Create(..)) => return Err(AccessError::UserExists(name.clone())),
            (None, UserChange::Create(..)) if self.accounts.len() >= USERS_MAX => {
                return invalid(format!("the server has {USERS_MAX} users, which is the limit"));
            }
            (None, UserChange::Create(profile, password)) => {
                Account { profile, disabled: false, password, epoch }
            }
            (old, UserChange::Reinstate(password)) => {
                let mut profile = old.map(|old| old.profile).unwrap_or_default();
                profile.groups.retain(|group| group != ADMINS);
                profile.groups.push(ADMINS.to_owned());
                Account { profile, disabled: false, password, epoch }
            }
            (None, _) => return Err(AccessError::UserNotFound(name.clone())),
            (Some(_), UserChange::Delete) => return Ok(None),
            (Some(old), UserChange::Update { full_name, groups }) => {
                let full_name = full_name.unwrap_or(old.profile.full_name);
                Account {
                    profile: Profile { full_name, groups: groups.unwrap_or(old.profile.groups) },
                    ..old
                }
            }
            (Some(old), UserChange::SetDisabled(true)) => Account { disabled: true, epoch, ..old },
            (Some(old), UserChange::SetDisabled(false)) => Account { disabled: false, ..old },
            (Some(old), UserChange::SetPassword(_, Some(seen)) | UserChange::Rehash(_, seen))
                if seen != old.epoch =>
            {
                return Err(AccessError::WrongPassword);
            }
            (Some(old), UserChange::Rehash(password, _)) => Account { password, ..old },
            (Some(old), UserChange::SetPassword(password, _)) => Account { password, epoch, ..old },
        }))
    }
}
