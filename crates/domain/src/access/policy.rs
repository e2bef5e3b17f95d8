//! Whether a user may do something.

use std::collections::HashMap;
use std::sync::Arc;

use super::acl::{Acl, Defaults, Permission};
use super::metadata::may_write_metadata;
use super::subject::Subject;
use super::{ADMINS, AccessError, Author, Directory, Login, LoginName, OPERATORS, SETTINGS_STREAM, invalid};
use crate::{ContentType, Event, IndexName, NewEvent, Retention, Source, StreamName, UserIndexRef, Write};

/// Every ACL is held in memory, so that no call waits for one. Past this total, new or larger ACLs are refused.
pub const ACL_BYTES_MAX: usize = 512 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// Read the source, subscribe to it, or consume a group on it.
    Read(&'a Source),
    /// A write to metadata is checked once more when it is planned, against its [`Author`].
    Write(&'a Write),
    /// Ask for a list of groups or indexes. It shows only those that the user may [`Action::Monitor`].
    Inspect,
    /// See the name and the state of this index, or of a group on this source.
    Monitor(&'a Source),
    /// Manage groups, indexes and scavenges.
    Operate,
    ManageUsers,
    /// See this user, or change its password by giving the current one.
    UseAccount(&'a LoginName),
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub users: Directory,
    defaults: Arc<Defaults>,
    acls: HashMap<Box<str>, Acl>,
    acl_bytes: usize,
}

impl Policy {
    /// Whether events of this stream can change an ACL.
    pub fn depends_on(stream: &StreamName) -> bool {
        stream.is_metadata() || stream.as_str() == SETTINGS_STREAM
    }

    /// Whether the event holds an ACL that cannot be parsed, and so admits only admins.
    pub fn cannot_parse(event: &Event) -> bool {
        if event.stream.as_str() == SETTINGS_STREAM {
            return !event.is_tombstone() && Defaults::parse(&event.data).is_err();
        }
        event.stream.is_metadata() && Acl::from_metadata(&event.data).is_err()
    }

    /// Applies the newest event of a stream that the policy [depends on](Self::depends_on). Returns
    /// whether any ACL changed.
    pub fn apply(&mut self, event: &Event) -> bool {
        if event.stream.as_str() == SETTINGS_STREAM {
            let defaults = if event.is_tombstone() {
                Defaults::default()
            } else {
                Defaults::parse(&event.data).unwrap_or_else(|_| Defaults::admins_only())
            };
            let has_changed = defaults != *self.defaults;
            self.defaults = Arc::new(defaults);
            return has_changed;
        }
        let subject = event.stream.subject();
        let name = subject.as_str();
        let new = Acl::stored(&event.data);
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
        let user = self.subject(login)?;
        match action {
            Action::Read(source) => self.check_read(user, source),
            Action::Write(write) => self.check_write(user, write),
            Action::Inspect => Ok(()),
            Action::Monitor(_) if user.has(OPERATORS) => Ok(()),
            Action::Monitor(source) => self.check_read(user, source),
            Action::Operate => user.require(user.has(OPERATORS), || {
                format!("manage groups, indexes or scavenges: that takes {OPERATORS} or {ADMINS}")
            }),
            Action::UseAccount(own) if own == user.name => Ok(()),
            Action::ManageUsers | Action::UseAccount(_) => {
                user.require(user.is_admin(), || format!("manage users: that takes {ADMINS}"))
            }
        }
    }

    /// The lowest `limit` names from `from` on whose own ACL lets the user read them, in order. `None` unless the
    /// defaults keep the user from every other stream whose name has no `$` first.
    pub fn granted_streams(&self, login: &Login, from: &str, limit: usize) -> Option<Vec<StreamName>> {
        let user = self.subject(Some(login)).ok()?;
        if user.is_among(self.defaults.roles("", None, Permission::Read)) {
            return None;
        }
        let mut names: Vec<&str> = Vec::new();
        for (name, acl) in &self.acls {
            if &**name >= from && user.is_among(self.defaults.roles(name, Some(acl), Permission::Read)) {
                names.push(name);
            }
        }
        if names.len() > limit {
            names.select_nth_unstable(limit);
            names.truncate(limit);
        }
        names.sort_unstable();
        names.into_iter().map(|name| StreamName::new(name).ok()).collect()
    }

    /// The [`Author`] that a write to metadata must carry. `None` for an admin, who may change anything.
    pub fn author(&self, login: Option<&Login>) -> Result<Option<Author>, AccessError> {
        let user = self.subject(login)?;
        if user.is_admin() {
            return Ok(None);
        }
        Ok(Some(Author {
            name: user.name.clone(),
            groups: user.groups.into(),
            defaults: self.defaults.clone(),
        }))
    }

    fn subject<'a>(&'a self, login: Option<&'a Login>) -> Result<Subject<'a>, AccessError> {
        let Login { name, epoch } = login.ok_or(AccessError::LoginNeeded)?;
        match self.users.account(name) {
            Some(account) if !account.disabled && account.epoch == *epoch => {
                Ok(Subject { name, groups: &account.profile.groups })
            }
            _ => Err(AccessError::Revoked(name.clone())),
        }
    }

    fn check_read(&self, user: Subject<'_>, source: &Source) -> Result<(), AccessError> {
        match source {
            Source::Stream(stream) => self.check_stream(user, stream, Permission::Read),
            // One ACL governs an index, whatever values a reader asks for.
            Source::Index(IndexName::User(UserIndexRef { index, .. })) => {
                let whole = UserIndexRef { index: index.clone(), constraints: None };
                self.check_name(user, &whole.to_string(), Permission::Read)
            }
            view => self.check_name(user, &view.to_string(), Permission::Read),
        }
    }

    fn check_write(&self, user: Subject<'_>, write: &Write) -> Result<(), AccessError> {
        match write {
            Write::Delete { stream, .. } | Write::Tombstone { stream, .. } => {
                self.check_stream(user, stream, Permission::Delete)?;
                if stream.as_str() == SETTINGS_STREAM { keep_settings() } else { Ok(()) }
            }
            Write::Append(append) => {
                let mut acl_bytes = self.acl_bytes;
                for part in &append.parts {
                    // Checking a stream's revision reveals it, as a read does.
                    let permission = if append.writes(part) { Permission::Write } else { Permission::Read };
                    self.check_stream(user, &part.stream, permission)?;
                    if Self::depends_on(&part.stream) {
                        for event in &part.events {
                            self.validate_acl(&part.stream, event, &mut acl_bytes)?;
                        }
                    }
                }
                Ok(())
            }
        }
    }

    /// Refuses an ACL that would not do what its author meant, or for which there is no room.
    fn validate_acl(
        &self,
        stream: &StreamName,
        event: &NewEvent,
        acl_bytes: &mut usize,
    ) -> Result<(), AccessError> {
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
        user: Subject<'_>,
        stream: &StreamName,
        permission: Permission,
    ) -> Result<(), AccessError> {
        let permission = match permission {
            _ if !stream.is_metadata() => return self.check_name(user, stream.as_str(), permission),
            Permission::Read => Permission::ReadMetadata,
            _ => Permission::WriteMetadata,
        };
        self.check_name(user, stream.subject().as_str(), permission)
    }

    fn check_name(&self, user: Subject<'_>, name: &str, permission: Permission) -> Result<(), AccessError> {
        let own = self.acls.get(name);
        let roles = |permission| self.defaults.roles(name, own, permission);
        let is_allowed = match permission {
            Permission::WriteMetadata => may_write_metadata(user, roles),
            _ => user.is_among(roles(permission)),
        };
        user.require(is_allowed, || format!("{} '{name}'", permission.verb()))
    }
}

fn weight(name: &str, acl: Option<&Acl>) -> usize {
    acl.map_or(0, |acl| name.len() + acl.weight())
}

/// Refuses to delete `$settings` or to give it retention. A scavenge could then remove its newest event, and the next
/// start would load no defaults.
fn keep_settings() -> Result<(), AccessError> {
    invalid("$settings cannot be deleted, truncated or given an age: append {} to it to restore the defaults")
}
