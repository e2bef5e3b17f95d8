//! What can be read, and from where.

use crate::pb;

/// What can be read, followed, or shared by a group. A string converts to one by [`Source::named`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// See [`Source::named`].
    pub name: String,
    /// Only with `$all`.
    pub filter: Option<Filter>,
}

/// Picks events of the log by a name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Which of the event's names is tested.
    pub field: FilterField,
    /// What it must match.
    pub pattern: Pattern,
}

/// The name that a filter looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FilterField {
    /// The name of the event's stream.
    Stream,
    /// The name of the event's type.
    EventType,
}

/// What a filter's name must match.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// The name starts with any of these.
    Prefixes(Vec<String>),
    /// The regex finds a match in the name. It is unanchored, and may use look-around.
    Regex(String),
    /// The name starts with any of the prefixes, and the regex finds a match in it.
    PrefixesAndRegex(Vec<String>, String),
}

/// Where to begin in a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At its first event.
    Beginning,
    /// At this offset, inclusive in either direction.
    At(u64),
    /// After its last event, as of when the server gets the request.
    End,
}

impl Source {
    /// A stream; `$all`; an index (`$idx-all`, `$idx-ce-CATEGORY`, `$idx-et-TYPE`, `$idx-user-NAME` or
    /// `$idx-user-NAME:FIELD=VALUE`); or a stream of links (`$ce-CATEGORY` or `$et-TYPE`).
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), filter: None }
    }

    /// The whole log.
    pub fn all() -> Self {
        Self::named("$all")
    }

    /// `$idx-deleted`: an event for each stream that is deleted, truncated, tombstoned or erased. See
    /// [`Event::deletion`](crate::Event::deletion).
    pub fn deletions() -> Self {
        Self::named("$idx-deleted")
    }

    /// The events of the log that a filter picks.
    pub fn filtered(filter: Filter) -> Self {
        Self { filter: Some(filter), ..Self::all() }
    }

    /// The user-defined index of this name.
    pub fn index(name: &str) -> Self {
        Self::named(format!("$idx-user-{name}"))
    }

    pub(crate) fn into_wire(self) -> pb::Source {
        pb::Source { name: self.name, filter: self.filter.map(Filter::into_wire) }
    }

    pub(crate) fn from_wire(source: pb::Source) -> Self {
        let filter = source.filter.map(|filter| Filter {
            field: match filter.field() {
                pb::FilterField::EventType => FilterField::EventType,
                pb::FilterField::Stream | pb::FilterField::Unspecified => FilterField::Stream,
            },
            pattern: match filter.regex {
                None => Pattern::Prefixes(filter.prefixes),
                Some(regex) if filter.prefixes.is_empty() => Pattern::Regex(regex),
                Some(regex) => Pattern::PrefixesAndRegex(filter.prefixes, regex),
            },
        });
        Self { name: source.name, filter }
    }
}

impl From<&str> for Source {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}

impl From<String> for Source {
    fn from(name: String) -> Self {
        Self::named(name)
    }
}

impl From<&String> for Source {
    fn from(name: &String) -> Self {
        Self::named(name)
    }
}

impl Filter {
    /// Names that start with any of these.
    pub fn prefixes(field: FilterField, prefixes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { field, pattern: Pattern::Prefixes(prefixes.into_iter().map(Into::into).collect()) }
    }

    /// Names in which this regex finds a match.
    pub fn regex(field: FilterField, regex: impl Into<String>) -> Self {
        Self { field, pattern: Pattern::Regex(regex.into()) }
    }

    pub(crate) fn into_wire(self) -> pb::Filter {
        let field = match self.field {
            FilterField::Stream => pb::FilterField::Stream.into(),
            FilterField::EventType => pb::FilterField::EventType.into(),
        };
        match self.pattern {
            Pattern::Prefixes(prefixes) => pb::Filter { field, prefixes, regex: None },
            Pattern::Regex(regex) => pb::Filter { field, prefixes: Vec::new(), regex: Some(regex) },
            Pattern::PrefixesAndRegex(prefixes, regex) => pb::Filter { field, prefixes, regex: Some(regex) },
        }
    }
}

impl Start {
    pub(crate) fn into_wire(self) -> pb::Start {
        let at = match self {
            Self::Beginning => pb::start::At::Offset(0),
            Self::At(offset) => pb::start::At::Offset(offset),
            Self::End => pb::start::At::End(()),
        };
        pb::Start { at: Some(at) }
    }
}
