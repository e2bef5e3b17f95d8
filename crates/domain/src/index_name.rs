//! The `$idx-…` names.

use std::fmt;
use std::sync::Arc;

use crate::{Category, EventType, SourceError, check_name};

pub const INDEX_PREFIX: &str = "$idx-";

/// Indexes cover only events whose stream and type both do not start with `$`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IndexName {
    All,
    Category(Category),
    Type(EventType),
    User(UserIndexRef),
    /// The tombstones and the truncations of the streams that the others cover.
    Deleted,
}

/// `$idx-user-{index}` or `$idx-user-{index}:{constraints}`. Only the index's definition can tell
/// whether the constraints make sense.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UserIndexRef {
    pub index: Arc<str>,
    pub constraints: Option<Arc<str>>,
}

impl IndexName {
    pub fn parse(name: &str) -> Result<Self, SourceError> {
        check_name("index name", name)?;
        let unknown = || SourceError::UnknownIndex(name.to_owned());
        match name.strip_prefix(INDEX_PREFIX).map(|rest| rest.split_once('-').ok_or(rest)) {
            Some(Err("all")) => Ok(Self::All),
            Some(Err("deleted")) => Ok(Self::Deleted),
            Some(Ok(("ce", category))) => Ok(Self::Category(Category::new(category)?)),
            Some(Ok(("et", event_type))) => EventType::new(event_type).map(Self::Type).map_err(|_| unknown()),
            Some(Ok(("user", rest))) => Ok(Self::User(match rest.split_once(':') {
                Some((index, text)) => UserIndexRef { index: index.into(), constraints: Some(text.into()) },
                None => UserIndexRef { index: rest.into(), constraints: None },
            })),
            _ => Err(unknown()),
        }
    }
}

impl fmt::Display for IndexName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => write!(f, "{INDEX_PREFIX}all"),
            Self::Deleted => write!(f, "{INDEX_PREFIX}deleted"),
            Self::Category(category) => write!(f, "{INDEX_PREFIX}ce-{category}"),
            Self::Type(event_type) => write!(f, "{INDEX_PREFIX}et-{event_type}"),
            Self::User(user) => user.fmt(f),
        }
    }
}

impl fmt::Display for UserIndexRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{INDEX_PREFIX}user-{}", self.index)?;
        self.constraints.as_ref().map_or(Ok(()), |constraints| write!(f, ":{constraints}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_survive_a_round_trip() {
        for name in
            ["$idx-all", "$idx-ce-order", "$idx-ce-", "$idx-et-a-b", "$idx-user-a-b", "$idx-user-a:x=\"b:c\""]
        {
            assert_eq!(IndexName::parse(name).unwrap().to_string(), name);
        }
    }

    #[test]
    fn other_names_are_unknown() {
        for name in ["$idx-", "$idx-allx", "$idx-all-x", "$idx-ce", "$idx-et-", "$idx-by-day"] {
            assert_eq!(IndexName::parse(name), Err(SourceError::UnknownIndex(name.into())));
        }
    }
}
