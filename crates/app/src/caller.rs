use leat_domain::access::Login;
use serde::{Deserialize, Serialize};

/// Who is asking. Every service call takes one, so that what a caller may do is decided here and not
/// in a transport.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Caller {
    /// One of Leat's own services.
    Internal,
    /// A client that has not logged in.
    Anonymous,
    /// What the user may do is looked up at each check, so a change reaches calls that are under way.
    User(Login),
}

impl Caller {
    pub(crate) fn login(&self) -> Option<&Login> {
        match self {
            Self::User(login) => Some(login),
            Self::Internal | Self::Anonymous => None,
        }
    }
}
