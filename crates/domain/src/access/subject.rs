//! A user whose rights are being checked.

use super::{ADMINS, AccessError, EVERYONE, LoginName};

#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub name: &'a LoginName,
    pub groups: &'a [String],
}

impl Subject<'_> {
    pub fn is_admin(&self) -> bool {
        self.groups.iter().any(|group| group == ADMINS)
    }

    /// Admins have every role.
    pub fn has(&self, role: &str) -> bool {
        role == EVERYONE
            || role == self.name.as_str()
            || self.groups.iter().any(|group| group == role)
            || self.is_admin()
    }

    /// `None` stands for a permission that nothing restricts.
    pub fn is_among(&self, roles: Option<&[String]>) -> bool {
        roles.is_none_or(|roles| self.is_admin() || roles.iter().any(|role| self.has(role)))
    }

    /// `action` completes the message "user 'ann' may not …".
    pub fn require(&self, is_allowed: bool, action: impl FnOnce() -> String) -> Result<(), AccessError> {
        if is_allowed {
            Ok(())
        } else {
            Err(AccessError::Denied { user: self.name.clone(), action: action() })
        }
    }
}
