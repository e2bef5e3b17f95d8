//! Filters on the whole log, by stream name or event type.

mod regex;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::regex::BACKTRACKS_MAX;
pub use self::regex::{Compiled, NameRegex};
use crate::Event;

/// The limit on a filter's prefixes and regex together.
pub const FILTER_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum FilterError {
    #[error("the filter has neither a prefix nor a regex, so it would match nothing")]
    Empty,
    #[error("the filter is {bytes} bytes long, and the limit is {FILTER_BYTES_MAX}")]
    TooLong { bytes: usize },
    #[error("the filter's regex is invalid: {0}")]
    Invalid(String),
    #[error("the filter's regex takes over {BACKTRACKS_MAX} steps to match one name; simplify it")]
    TooCostly,
    #[error("the filter's regex {0}; simplify it")]
    TooComplex(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilterField {
    Stream,
    EventType,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    /// Matches a name that starts with any of them.
    Prefixes(Vec<String>),
    /// Unanchored, with look-around.
    Regex(String),
    /// Matches a name that matches both.
    PrefixesAndRegex(Vec<String>, String),
}

impl Pattern {
    /// Fails if there is neither, since such a filter would match nothing.
    pub fn new(prefixes: Vec<String>, regex: Option<String>) -> Result<Self, FilterError> {
        match (prefixes.is_empty(), regex) {
            (true, None) => Err(FilterError::Empty),
            (false, None) => Ok(Self::Prefixes(prefixes)),
            (true, Some(regex)) => Ok(Self::Regex(regex)),
            (false, Some(regex)) => Ok(Self::PrefixesAndRegex(prefixes, regex)),
        }
    }

    pub fn prefixes(&self) -> &[String] {
        match self {
            Self::Prefixes(prefixes) | Self::PrefixesAndRegex(prefixes, _) => prefixes,
            Self::Regex(_) => &[],
        }
    }

    pub fn regex(&self) -> Option<&str> {
        match self {
            Self::Regex(regex) | Self::PrefixesAndRegex(_, regex) => Some(regex),
            Self::Prefixes(_) => None,
        }
    }
}

/// Making one is cheap, so requests and stored groups can be parsed anywhere. Its regex is not yet compiled, nor known
/// to be valid: whoever reads through the filter does that first, and calls [`Filter::with_regex`].
#[derive(Clone, Debug)]
pub struct Filter {
    field: FilterField,
    pattern: Arc<Pattern>,
    regex: Option<NameRegex>,
}

impl Filter {
    pub fn new(field: FilterField, pattern: Pattern) -> Result<Self, FilterError> {
        let prefix_bytes: usize = pattern.prefixes().iter().map(|prefix| prefix.len().max(1)).sum();
        let bytes = prefix_bytes + pattern.regex().map_or(0, str::len);
        if bytes > FILTER_BYTES_MAX {
            return Err(FilterError::TooLong { bytes });
        }
        Ok(Self { field, pattern: Arc::new(pattern), regex: None })
    }

    /// `regex` is the pattern's regex, compiled.
    pub fn with_regex(&self, regex: NameRegex) -> Self {
        Self { regex: Some(regex), ..self.clone() }
    }

    pub fn field(&self) -> FilterField {
        self.field
    }

    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// Fails rather than guesses when the regex runs out of steps, since a guess could skip an event.
    pub fn admits(&self, event: &Event) -> Result<bool, FilterError> {
        let name = match self.field {
            FilterField::Stream => event.stream.as_str(),
            FilterField::EventType => event.event_type.as_str(),
        };
        if let Pattern::Prefixes(prefixes) | Pattern::PrefixesAndRegex(prefixes, _) = self.pattern()
            && !prefixes.iter().any(|prefix| name.starts_with(prefix))
        {
            return Ok(false);
        }
        match (&self.regex, self.pattern.regex()) {
            (Some(regex), _) => regex.is_match(name),
            (None, None) => Ok(true),
            (None, Some(_)) => unreachable!("a filter's regex is compiled before the filter is used"),
        }
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        (self.field(), self.pattern()) == (other.field(), other.pattern())
    }
}

impl Eq for Filter {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NAME_BYTES_MAX;

    /// The compiled regex, and the memory that it asked for.
    fn compile(text: &str) -> Result<(NameRegex, usize), FilterError> {
        let mut bytes = NameRegex::first_bytes(text);
        loop {
            match NameRegex::compile(text, bytes)? {
                Compiled::Regex(regex) => return Ok((regex, bytes)),
                Compiled::Needs(more) => {
                    assert!(more > bytes);
                    bytes = more;
                }
            }
        }
    }

    fn regex(text: &str) -> Result<Filter, FilterError> {
        Ok(Filter::new(FilterField::Stream, Pattern::Regex(text.into()))?.with_regex(compile(text)?.0))
    }

    fn admits(filter: &Filter, stream: &str) -> Result<bool, FilterError> {
        filter.admits(&Event::sample(stream, 0, 1))
    }

    #[test]
    fn the_python_clients_default_look_ahead_works() {
        let filter = regex(r"^(?!(\$.+$|PersistentConfig\d+$|Result$))").unwrap();
        for (name, admitted) in [("Placed", true), ("$x", false), ("Result", false), ("Results", true)] {
            assert_eq!(admits(&filter, name), Ok(admitted), "{name}");
        }
        assert_eq!(admits(&filter, &"n".repeat(NAME_BYTES_MAX)), Ok(true));
        assert_eq!(admits(&filter, &"$n".repeat(NAME_BYTES_MAX / 2)), Ok(false));
    }

    #[test]
    fn prefixes_are_alternatives_and_none_match_nothing() {
        let prefixes = |list: &[&str]| {
            let pattern = Pattern::Prefixes(list.iter().map(|&prefix| prefix.into()).collect());
            admits(&Filter::new(FilterField::Stream, pattern).unwrap(), "order-1")
        };
        assert_eq!(prefixes(&["cart", "ord"]), Ok(true));
        assert_eq!(prefixes(&["Order"]), Ok(false));
        assert_eq!(prefixes(&[]), Ok(false));
    }

    #[test]
    fn a_name_must_match_both_the_prefixes_and_the_regex() {
        let pattern = Pattern::new(vec!["order".into(), "cart".into()], Some("-1$".into())).unwrap();
        let filter = Filter::new(FilterField::Stream, pattern).unwrap().with_regex(compile("-1$").unwrap().0);
        for (name, admitted) in [("order-1", true), ("cart-1", true), ("order-2", false), ("user-1", false)] {
            assert_eq!(admits(&filter, name), Ok(admitted), "{name}");
        }
    }

    #[test]
    fn a_pattern_needs_a_prefix_or_a_regex() {
        assert_eq!(Pattern::new(Vec::new(), None), Err(FilterError::Empty));
    }

    #[test]
    fn a_runaway_regex_is_an_error_and_not_a_mismatch() {
        let filter = regex(r"^(a|a(?=a)|a(?!b))*\1b$").unwrap();
        assert_eq!(admits(&filter, &format!("{}cb", "a".repeat(60))), Err(FilterError::TooCostly));
    }

    #[test]
    fn bad_and_huge_regexes_are_refused() {
        assert!(matches!(regex("(unclosed"), Err(FilterError::Invalid(_))));
        assert!(matches!(regex(&"(".repeat(50_000)), Err(FilterError::Invalid(_))));
        assert!(matches!(regex(&"a".repeat(FILTER_BYTES_MAX + 1)), Err(FilterError::TooLong { .. })));
    }

    #[test]
    fn a_regex_that_would_take_too_much_memory_is_refused() {
        for text in [
            "((a{1000}){1000}){1000}".to_owned(),
            r"(?=\w{50})".repeat(3_000),
            r"(?=a+)".repeat(3_000),
            r"\w".repeat(30_000),
            r"(a\g<1>?\g<1>?\g<1>?)".to_owned(),
            r"(?:(?:(?=a)b?){1000}){1000}".to_owned(),
        ] {
            assert!(matches!(regex(&text), Err(FilterError::TooComplex(_))), "{text:.40}");
        }
    }

    #[test]
    fn a_regex_asks_for_memory_by_its_size() {
        let bytes = |text: &str| compile(text).unwrap().1;
        assert!(bytes("^tenant-7-") < 256 << 10);
        assert!(bytes(r"^(?!(\$.+$|PersistentConfig\d+$|Result$))") < 1 << 20);
        assert!(bytes(r"^\w{50}$") > 4 << 20);
    }

    #[test]
    fn a_long_list_of_excluded_names_is_one_part() {
        let names = Vec::from_iter((0..2_000).map(|n| format!("Type{n}$")));
        let filter = regex(&format!("^(?!({}))", names.join("|"))).unwrap();
        assert_eq!([admits(&filter, "Type1999"), admits(&filter, "Type2000")], [Ok(false), Ok(true)]);
    }
}
