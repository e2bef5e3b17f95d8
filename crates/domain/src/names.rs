//! Names of streams and event types, checked once, and what their prefixes mean.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A name must fit in one entry of a PostgreSQL B-tree, which holds about 2,700 bytes.
pub const NAME_BYTES_MAX: usize = 2_000;

pub const LOG_NAME: &str = "$all";
pub const ENVELOPE_STREAM_PREFIX: &str = "xmtp.";
/// Begins the name of a group's parked stream.
pub const PARKED_STREAM_PREFIX: &str = "$persistentsubscription-";
const METADATA_PREFIX: &str = "$$";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum NameError {
    #[error("the {what} is empty")]
    Empty { what: Cow<'static, str> },
    #[error("the {what} is {bytes} bytes long, and the limit is {NAME_BYTES_MAX}")]
    TooLong { what: Cow<'static, str>, bytes: usize },
    #[error("the {what} contains a NUL character")]
    Nul { what: Cow<'static, str> },
}

/// The rule for every name that is stored as text.
pub fn check_name(what: &'static str, name: &str) -> Result<(), NameError> {
    let what = Cow::Borrowed(what);
    match name.len() {
        0 => Err(NameError::Empty { what }),
        bytes if bytes > NAME_BYTES_MAX => Err(NameError::TooLong { what, bytes }),
        _ if name.contains('\0') => Err(NameError::Nul { what }),
        _ => Ok(()),
    }
}

/// Declares a cheaply cloned string that can be made only through `$check`.
macro_rules! checked_name {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            pub fn new(name: &str) -> Result<Self, $crate::NameError> {
                $check(name).map(|()| Self(name.into()))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::NameError;

            fn try_from(name: String) -> Result<Self, Self::Error> {
                Self::new(&name)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

checked_name!(StreamName, check_stream_name);
checked_name!(EventType, |name| check_name("event type", name));

/// The `$$` prefix does not count towards the length limit, so that every stream can have metadata.
fn check_stream_name(name: &str) -> Result<(), NameError> {
    match name.strip_prefix(METADATA_PREFIX) {
        Some(subject) => check_name("stream name after $$", subject),
        None => check_name("stream name", name),
    }
}

impl StreamName {
    pub fn is_system(&self) -> bool {
        self.0.starts_with('$')
    }

    pub fn holds_envelopes(&self) -> bool {
        self.0.starts_with(ENVELOPE_STREAM_PREFIX)
    }

    /// `$all` leaves out the parked streams of groups on it, which would otherwise be fed their own links.
    pub fn is_shown_in_log(&self) -> bool {
        let is_parked = self.0.starts_with("$persistentsubscription-$all::") && self.holds_parked_events();
        !is_parked && !self.holds_users()
    }

    pub fn holds_parked_events(&self) -> bool {
        self.0.starts_with(PARKED_STREAM_PREFIX) && self.0.ends_with("-parked")
    }

    /// Such a stream has password hashes in it, so no client sees it by any path.
    pub fn holds_users(&self) -> bool {
        *self.0 == *crate::access::USERS_STREAM
    }

    /// The name up to its first dash, or all of it.
    pub fn category(&self) -> &str {
        self.0.split_once('-').map_or(&self.0, |(category, _)| category)
    }

    /// `$$s` for `s`. A metadata stream has none of its own.
    pub fn metadata_stream(&self) -> Option<Self> {
        (!self.is_metadata()).then(|| Self(format!("{METADATA_PREFIX}{self}").into()))
    }

    pub fn is_metadata(&self) -> bool {
        self.0.starts_with(METADATA_PREFIX)
    }

    /// `s` for both `$$s` and `s`.
    pub fn subject(&self) -> Self {
        self.0.strip_prefix(METADATA_PREFIX).map_or_else(|| self.clone(), |subject| Self(subject.into()))
    }
}

impl EventType {
    pub const LINK: &str = "$>";
    pub const METADATA: &str = "$metadata";
    pub const TOMBSTONE: &str = "$streamDeleted";

    pub fn link() -> Self {
        Self(Self::LINK.into())
    }

    pub fn metadata() -> Self {
        Self(Self::METADATA.into())
    }

    pub fn tombstone() -> Self {
        Self(Self::TOMBSTONE.into())
    }

    pub fn is_system(&self) -> bool {
        self.0.starts_with('$')
    }
}

/// What streams share up to their first dash. It is empty for a name that starts with one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Category(Arc<str>);

impl Category {
    pub fn new(name: &str) -> Result<Self, NameError> {
        if !name.is_empty() {
            check_name("category", name)?;
        }
        Ok(Self(name.into()))
    }

    pub fn of(stream: &StreamName) -> Self {
        Self::unchecked(stream.category())
    }

    /// For a name returned by [`StreamName::category`], which is valid already.
    pub(crate) fn unchecked(name: &str) -> Self {
        Self(name.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Category {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_names_are_refused_with_their_cause() {
        let refusal = |name: &str| StreamName::new(name).unwrap_err().to_string();
        assert_eq!(refusal(""), "the stream name is empty");
        assert_eq!(refusal("$$"), "the stream name after $$ is empty");
        assert_eq!(refusal("a\0b"), "the stream name contains a NUL character");
        assert_eq!(refusal(&"é".repeat(1001)), "the stream name is 2002 bytes long, and the limit is 2000");
    }

    #[test]
    fn the_longest_name_still_has_a_metadata_stream() {
        let stream = StreamName::new(&"s".repeat(NAME_BYTES_MAX)).unwrap();
        let metadata = StreamName::new(stream.metadata_stream().unwrap().as_str()).unwrap();
        assert_eq!(metadata.subject(), stream);
        assert_eq!(metadata.metadata_stream(), None);
    }

    #[test]
    fn a_category_ends_at_the_first_dash() {
        for (stream, category) in [("order-1-a", "order"), ("order", "order"), ("-1", "")] {
            assert_eq!(StreamName::new(stream).unwrap().category(), category);
        }
    }
}
