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
    #[error("Index '{0}' not found.")]
    UnknownIndex(String),
    #[error(
        "Index reads only work with one index name and cannot be combined with stream prefixes or other indexes"
    )]
    IndexAmongPrefixes,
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

    /// The filtered log, or the index that the filter names: as its one stream prefix, or as the
    /// stream regex `^name$`, which could match no stream.
    pub fn filtered(field: FilterField, pattern: Pattern) -> Result<Self, SourceError> {
        let is_index = |name: &str| name.starts_with(INDEX_PREFIX);
        let index = match (field, &pattern) {
            (FilterField::EventType, _) => None,
            (FilterField::Stream, Pattern::Prefixes(prefixes)) => match prefixes.as_slice() {
                [only] => Some(only.as_str()).filter(|name| is_index(name)),
                several if several.iter().any(|name| is_index(name)) => {
                    return Err(SourceError::IndexAmongPrefixes);
                }
                _ => None,
            },
            (FilterField::Stream, Pattern::Regex(regex)) => index_in_regex(regex)?,
        };
        match index {
            Some(name) => IndexName::parse(name).map(Self::Index),
            None => Ok(Self::Log(Some(Filter::new(field, pattern)?))),
        }
    }

    /// Whether offsets are log positions rather than revisions.
    pub fn counts_positions(&self) -> bool {
        matches!(self, Self::Log(_) | Self::Index(_))
    }
}

/// The Python client writes a list of names as `^a|b$`, unescaped. An index among several would
/// silently match nothing, so that is refused like a second prefix. A quoted field value may hold a bar.
fn index_in_regex(regex: &str) -> Result<Option<&str>, SourceError> {
    let Some(names) = regex.strip_prefix('^').and_then(|rest| rest.strip_suffix('$')) else {
        return Ok(None);
    };
    // Escaped as a regex should be, the name would match no stream either.
    let names = names.strip_prefix('\\').filter(|name| name.starts_with(INDEX_PREFIX)).unwrap_or(names);
    let names_index = names.split('|').any(|name| name.starts_with(INDEX_PREFIX));
    let is_one_name =
        names.starts_with(INDEX_PREFIX) && !names.split('"').step_by(2).any(|bare| bare.contains('|'));
    match (names_index, is_one_name) {
        (false, _) => Ok(None),
        (true, true) => Ok(Some(names)),
        (true, false) => Err(SourceError::IndexAmongPrefixes),
    }
}

/// Streams that KurrentDB fills by itself and Leat does not. Reading them as empty would mislead.
fn alternative_to(name: &str) -> Option<&'static str> {
    if name == "$streams" {
        Some("read $idx-all and keep the events of revision 0, or query the events view with SQL")
    } else if name.starts_with("$category-") {
        Some("read the category's $ce- stream and keep the events of revision 0")
    } else if name.starts_with("$bc-") {
        Some("define an index with a field for the correlation id")
    } else if name.starts_with("$persistentsubscription-") && name.ends_with("-checkpoint") {
        Some("a group's checkpoint is in its info (PersistentSubscriptions.GetInfo)")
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

    fn by_regex(regex: &str) -> Result<Source, SourceError> {
        Source::filtered(FilterField::Stream, Pattern::Regex(regex.into()))
    }

    fn by_prefixes(prefixes: &[&str]) -> Result<Source, SourceError> {
        Source::filtered(FilterField::Stream, Pattern::Prefixes(prefixes.iter().map(|&p| p.into()).collect()))
    }

    #[test]
    fn an_index_is_reachable_in_three_ways() {
        let orders = Ok(Source::Index(IndexName::Category(Category::new("order").unwrap())));
        assert_eq!(by_prefixes(&["$idx-ce-order"]), orders);
        assert_eq!(by_regex("^$idx-ce-order$"), orders);
        assert_eq!(by_regex(r"^\$idx-ce-order$"), orders);
        assert_eq!(Source::named("$idx-ce-order"), orders);
    }

    #[test]
    fn an_index_beside_another_name_is_refused() {
        assert_eq!(by_prefixes(&["cart", "$idx-all"]), Err(SourceError::IndexAmongPrefixes));
        assert_eq!(by_regex("^$idx-ce-order|cart-1$"), Err(SourceError::IndexAmongPrefixes));
        assert_eq!(by_regex("^cart-1|$idx-ce-order$"), Err(SourceError::IndexAmongPrefixes));
    }

    #[test]
    fn a_quoted_bar_is_part_of_the_index_name() {
        assert_eq!(by_regex("^$idx-user-a:x=\"b|c\"$"), Source::named("$idx-user-a:x=\"b|c\""));
    }

    #[test]
    fn other_filters_stay_filters() {
        assert!(matches!(by_regex(r"^\$idx-all"), Ok(Source::Log(Some(_)))));
        assert!(matches!(by_regex(r"^\$settings$"), Ok(Source::Log(Some(_)))));
        assert!(matches!(by_prefixes(&["order", "cart"]), Ok(Source::Log(Some(_)))));
    }

    #[test]
    fn streams_that_leat_does_not_fill_name_an_alternative() {
        for name in ["$streams", "$persistentsubscription-a::b-checkpoint", "$category-a", "$bc-1"] {
            assert!(matches!(Source::named(name), Err(SourceError::Unsupported { .. })), "{name}");
        }
    }
}
