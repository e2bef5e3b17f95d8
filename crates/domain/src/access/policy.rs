//! The one place that says whether a user may do something.

use std::collections::HashMap;

use super::acl::{Acl, Defaults, Permission};
use super::{
    ADMINS, AccessError, Account, Directory, EVERYONE, Login, LoginName, OPERATORS, SETTINGS_STREAM, invalid,
};
use crate::{ContentType, Event, IndexName, NewEvent, Retention, Source, StreamName, UserIndexRef, Write};

/// Every ACL is held in memory, so that no call waits for one. Past this, no further one is accepted.
pub const ACL_BYTES_MAX: usize = 512 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// Read it, subscribe to it, or consume a group on it.
    Read(&'a Source),
    Write(&'a Write),
    /// See which groups and indexes there are, and how they are doing.
    Inspect,
    /// Manage groups, indexes and scavenges.
    Operate,
    ManageUsers,
    /// See this user, or change its password by giving the current one.
    UseAccount(&'a LoginName),
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub users: Directory,
    defaults: Defaults,
    acls: HashMap<Box<str>, Acl>,
    acl_bytes: usize,
}

/// A user whose login is good.
struct Subject<'a> {
    name: &'a LoginName,
    account: &'a Account,
}

impl Subject<'_> {
    fn has(&self, role: &str) -> bool {
        role == EVERYONE
            || role == self.name.as_str()
            || self.account.is_in(role)
            || self.account.is_in(ADMINS)
    }

    fn require(&self, is_allowed: bool, action: impl FnOnce() -> String) -> Result<(), AccessError> {
        if is_allowed {
            Ok(())
        } else {
            Err(AccessError::Denied { user: self.name.clone(), action: action() })
        }
    }
}

impl Policy {
    /// Whether events of this stream can change an ACL.
    pub fn depends_on(stream: &StreamName) -> bool {
        stream.is_metadata() || stream.as_str() == SETTINGS_STREAM
    }

    /// Takes the newest event of a stream that it depends on, and says whether any ACL changed.
    pub fn apply(&mut self, event: &Event) -> bool {
        if event.stream.as_str() == SETTINGS_STREAM {
            let defaults = match event.is_tombstone() {
                true => Defaults::default(),
                false => Defaults::parse(&event.data).unwrap_or_else(|_| Defaults::admins_only()),
            };
            return std::mem::replace(&mut self.defaults, defaults) != self.defaults;
        }
        let subject = event.stream.subject();
        let (name, new) =
            (subject.as_str(), Acl::from_metadata(&event.data).unwrap_or_else(|_| Some(Acl::admins_only())));
        if !event.stream.is_metadata() || self.acls.get(name) == new.as_ref() {
            return false;
        }
        self.acl_bytes = self.acl_bytes + weight(name, new.as_ref()) - weight(name, self.acls.get(name));
        match new {
            Some(acl) => self.acls.insert(name.into(), acl),
            None => self.acls.remove(name),
        };
        true
    }

    pub fn check(&self, login: Option<&Login>, action: Action<'_>) -> Result<(), AccessError> {
        let Login { name, epoch } = login.ok_or(AccessError::LoginNeeded)?;
        let account = self.users.account(name).filter(|account| !account.disabled && account.epoch == *epoch);
        let subject = Subject { name, account: account.ok_or_else(|| AccessError::Revoked(name.clone()))? };
        match action {
            Action::Read(Source::Stream(stream)) => self.check_stream(&subject, stream, Permission::Read),
            // One ACL governs an index, whatever values a reader asks for.
            Action::Read(Source::Index(IndexName::User(UserIndexRef { index, .. }))) => {
                let whole = UserIndexRef { index: index.clone(), constraints: None };
                self.check_name(&subject, &whole.to_string(), Permission::Read)
            }
            Action::Read(view) => self.check_name(&subject, &view.to_string(), Permission::Read),
            Action::Write(write) => self.check_write(&subject, write),
            Action::Inspect => Ok(()),
            Action::Operate => subject.require(subject.has(OPERATORS), || {
                format!("manage groups, indexes or scavenges: that takes {OPERATORS} or {ADMINS}")
            }),
            Action::UseAccount(own) if own == name => Ok(()),
            Action::ManageUsers | Action::UseAccount(_) => {
                subject.require(subject.has(ADMINS), || format!("manage users: that takes {ADMINS}"))
            }
        }
    }

    fn check_write(&self, subject: &Subject<'_>, write: &Write) -> Result<(), AccessError> {
        match write {
            Write::Delete { stream, .. } | Write::Tombstone { stream, .. } => {
                self.check_stream(subject, stream, Permission::Delete)?;
                if stream.as_str() == SETTINGS_STREAM { keep_settings() } else { Ok(()) }
            }
            Write::Append(append) => {
                let mut acl_bytes = self.acl_bytes;
                append.parts.iter().try_for_each(|part| {
                    // A check tells where a stream stands, as a read does.
                    let permission = if append.writes(part) { Permission::Write } else { Permission::Read };
                    self.check_stream(subject, &part.stream, permission)?;
                    let mut rules = part.events.iter().take_while(|_| Self::depends_on(&part.stream));
                    rules.try_for_each(|event| self.vet(&part.stream, event, &mut acl_bytes))
                })
            }
        }
    }

    /// Refuses an ACL that would not do what its author meant, or for which there is no room.
    fn vet(&self, stream: &StreamName, event: &NewEvent, acl_bytes: &mut usize) -> Result<(), AccessError> {
        if !stream.is_metadata() {
            return Defaults::parse(&event.data).map(drop);
        }
        let subject = stream.subject();
        let name = subject.as_str();
        if name == SETTINGS_STREAM
            && Retention::from_metadata(ContentType::Json, &event.data) != Retention::default()
        {
            return keep_settings();
        }
        let growth = weight(name, Acl::from_metadata(&event.data)?.as_ref())
            .saturating_sub(weight(name, self.acls.get(name)));
        *acl_bytes += growth;
        if growth > 0 && *acl_bytes > ACL_BYTES_MAX {
            return invalid(format!(
                "all ACLs together are at their limit of {ACL_BYTES_MAX} bytes: remove some"
            ));
        }
        Ok(())
    }

    fn check_stream(
        &self,
        subject: &Subject<'_>,
        stream: &StreamName,
        permission: Permission,
    ) -> Result<(), AccessError> {
        match (stream.is_metadata(), permission) {
            (false, _) => self.check_name(subject, stream.as_str(), permission),
            (true, Permission::Read) => {
                self.check_name(subject, stream.subject().as_str(), Permission::ReadMetadata)
            }
            (true, _) => self.check_name(subject, stream.subject().as_str(), Permission::WriteMetadata),
        }
    }

    fn check_name(
        &self,
        subject: &Subject<'_>,
        name: &str,
        permission: Permission,
    ) -> Result<(), AccessError> {
        let own = self.acls.get(name);
        let (default, built_in) = match name.starts_with('$') || own.is_some_and(|acl| acl.is_system) {
            true => (&self.defaults.system, ADMINS),
            false => (&self.defaults.user, EVERYONE),
        };
        let is_allowed = match own.and_then(|acl| acl.roles(permission)).or(default.roles(permission)) {
            Some(roles) => subject.has(ADMINS) || roles.iter().any(|role| subject.has(role)),
            None => subject.has(built_in),
        };
        subject.require(is_allowed, || format!("{} '{name}'", permission.verb()))
    }
}

fn weight(name: &str, acl: Option<&Acl>) -> usize {
    acl.map_or(0, |acl| name.len() + acl.weight())
}

/// A scavenge would take its newest event, and open every stream at the next start.
fn keep_settings() -> Result<(), AccessError> {
    invalid("$settings cannot be deleted, truncated or given an age: append {} to it to restore the defaults")
}
