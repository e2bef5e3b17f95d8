//! Who may do what: users, their groups, and the access control lists of streams.

mod acl;
mod metadata;
mod policy;
mod subject;
#[cfg(test)]
mod tests;
mod users;

use serde::{Deserialize, Serialize};

pub(crate) use self::acl::ACL_KEY;
pub use self::metadata::Author;
pub use self::policy::*;
pub use self::users::*;

/// Its members pass every check.
pub const ADMINS: &str = "$admins";
/// Its members manage groups, indexes and scavenges, and have no further right to any stream.
pub const OPERATORS: &str = "$ops";
/// In an ACL, everyone who has logged in.
pub const EVERYONE: &str = "$all";

/// Its newest event holds the default ACLs.
pub const SETTINGS_STREAM: &str = "$settings";
/// Holds the users, with the hashes of their passwords. No client can read or write it, and `$all` leaves it out.
pub const USERS_STREAM: &str = "$leat-users";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum AccessError {
    #[error("this call needs a login: give a user name and a password")]
    LoginNeeded,
    #[error("the user name or the password is wrong, or the user is disabled")]
    BadLogin,
    #[error("the login of '{0}' has ended: its password was changed, or the user was disabled or deleted")]
    Revoked(LoginName),
    #[error(
        "this login has ended: it has expired, or the user's password or state has changed; log in again"
    )]
    BadToken,
    #[error("user '{user}' may not {action}")]
    Denied { user: LoginName, action: String },
    #[error("payer {0} may not publish here: the server names its payers with --xmtp-payer")]
    UnknownPayer(String),
    #[error("publishing through the gateway needs {0} in the authorization header")]
    GatewayClosed(String),
    #[error("the current password is wrong")]
    WrongPassword,
    #[error("too many passwords are waiting to be checked; try again")]
    Busy,
    #[error("{0}")]
    OverLimit(String),
    #[error("this server has no users, since it runs without --tls-cert")]
    NoLogins,
    #[error("user '{0}' does not exist")]
    UserNotFound(LoginName),
    #[error("user '{0}' exists already")]
    UserExists(LoginName),
    #[error("user '{0}' is the only enabled member of {ADMINS}: add another first")]
    LastAdmin(LoginName),
    #[error("{0}")]
    Invalid(String),
}

fn invalid<T>(cause: impl Into<String>) -> Result<T, AccessError> {
    Err(AccessError::Invalid(cause.into()))
}
