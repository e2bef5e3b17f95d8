//! What can be read, subscribed to, or shared by a group.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::link_stream::{CATEGORY_LINKS_PREFIX, TYPE_LINKS_PREFIX};
use crate::{
    Category, EventType, Filter, FilterError, FilterField, INDEX_PREFIX, IndexName, LOG_NAME, LinkStream,
    NameError, Offset, Pattern, StreamName,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum SourceError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("index '{0}' does not exist")]
    UnknownIndex(String),
    #[error(
        "the stream prefix '{0}' would match nothing, since indexes and link streams are not part of $all; read it by its name"
    )]
    NotInLog(String),
    #[error("Leat has no {name}: {alternative}")]
    Unsupported { name: String, alternative: Cow<'static, str> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Offsets are revisions.
    Stream(StreamName),
    /// Offsets are ordinals, shown as the revisions of links that are made up when read.
    Links(LinkStream),
    /// Offsets are positions. Hidden events show until they are scavenged.
    Log(Option<Filter>),
    /// Offsets are positions.
    Index(IndexName),
}

/// Where a read or a subscription begins. `At` is inclusive, in either direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    At(Offset),
    End,
}

impl Start {
    pub const BEGINNING: Self = Self::At(Offset::ZERO);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forwards,
    Backwards,
}

impl Source {
    /// `$all`, an index, a link stream, or else a stream.
    pub fn named(name: &str) -> Result<Self, SourceError> {
        let stream = StreamName::new(name)?;
        if name == LOG_NAME {
            Ok(Self::Log(None))
        } else if name.starts_with(INDEX_PREFIX) {
            IndexName::parse(name).map(Self::Index)
        } else if let Some(category) = name.strip_prefix(CATEGORY_LINKS_PREFIX) {
            Ok(Self::Links(LinkStream::Category(Category::new(category)?)))
        } else if let Some(event_type) = name.strip_prefix(TYPE_LINKS_PREFIX) {
            Ok(Self::Links(LinkStream::Type(EventType::new(event_type)?)))
        } else if let Some(alternative) = alternative_to(name) {
            Err(SourceError::Unsupported { name: name.to_owned(), alternative: alternative.into() })
        } else {
            Ok(Self::Stream(stream))
        }
    }

    /// The events of the log that a filter admits.
    pub fn filtered(field: FilterField, pattern: Pattern) -> Result<Self, SourceError> {
        let filter = Filter::new(field, pattern)?;
        if field == FilterField::Stream
            && let Some(prefix) = filter.pattern().prefixes().iter().find(|prefix| names_a_view(prefix))
        {
            return Err(SourceError::NotInLog(prefix.clone()));
        }
        Ok(Self::Log(Some(filter)))
    }

    /// Whether offsets are log positions rather than revisions.
    pub fn counts_positions(&self) -> bool {
        matches!(self, Self::Log(_) | Self::Index(_))
    }
}

/// Indexes and link streams are made when they are read, so no event in the log has such a stream name.
fn names_a_view(name: &str) -> bool {
    [INDEX_PREFIX, CATEGORY_LINKS_PREFIX, TYPE_LINKS_PREFIX].iter().any(|prefix| name.starts_with(prefix))
}

/// Names that are reserved for streams which Leat does not serve. Reading them as empty would mislead, on any API.
fn alternative_to(name: &str) -> Option<&'static str> {
    if name.starts_with("$persistentsubscription-") && name.ends_with("-checkpoint") {
        Some("a group's checkpoint is in its info")
    } else if name == crate::access::USERS_STREAM {
        Some("use `leat user` or the Users service")
    } else {
        None
    }
}

/// The name of the source; a filter is left out.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream(stream) => stream.fmt(f),
            Self::Links(links) => links.fmt(f),
            Self::Log(_) => f.write_str(LOG_NAME),
            Self::Index(index) => index.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_prefixes(field: FilterField, prefixes: &[&str]) -> Result<Source, SourceError> {
        Source::filtered(field, Pattern::Prefixes(prefixes.iter().map(|&prefix| prefix.into()).collect()))
    }

    #[test]
    fn a_prefix_that_no_stream_of_the_log_can_have_is_refused() {
        for view in ["$idx-ce-order", "$ce-order", "$et-"] {
            assert_eq!(
                by_prefixes(FilterField::Stream, &["cart", view]),
                Err(SourceError::NotInLog(view.into()))
            );
            assert!(by_prefixes(FilterField::EventType, &[view]).is_ok());
        }
        assert!(by_prefixes(FilterField::Stream, &["$", "$$$ce-order"]).is_ok());
    }

    #[test]
    fn streams_that_leat_does_not_fill_name_an_alternative() {
        for name in ["$persistentsubscription-a::b-checkpoint", "$leat-users"] {
            assert!(matches!(Source::named(name), Err(SourceError::Unsupported { .. })), "{name}");
        }
    }
}
