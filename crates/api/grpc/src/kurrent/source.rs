//! How KurrentDB's clients name a source: as a stream, or as a filter on `$all`, which may stand for an index.

use leat_domain::{FilterField, INDEX_PREFIX, Pattern, Source, SourceError};
use tonic::Status;

/// KurrentDB's own error text.
const INDEX_IS_NOT_ALONE: &str =
    "Index reads only work with one index name and cannot be combined with stream prefixes or other indexes";

/// Streams that KurrentDB fills by itself, and what to use instead. In Leat they would stay empty, and a
/// subscriber would wait for ever.
const NEVER_FILLED: [(&str, &str); 2] = [
    ("$et-$deleted", "read the index $idx-deleted"),
    ("$scavenges", "the server logs each scavenge to stderr"),
];

pub fn parse_named(name: &str) -> Result<Source, SourceError> {
    match NEVER_FILLED.iter().find(|(known, _)| *known == name) {
        Some(&(_, alternative)) => {
            Err(SourceError::Unsupported { name: name.into(), alternative: alternative.into() })
        }
        None => Source::named(name),
    }
}

/// The filtered log, or the index that the filter names. An empty regex is an absent one.
///
/// Reads and groups report a [`SourceError`] in different forms, so `refuse` makes its status.
pub fn parse_filter(
    field: FilterField,
    regex: String,
    prefixes: Vec<String>,
    refuse: impl FnOnce(SourceError) -> Status,
) -> Result<Source, Status> {
    let regex = if regex.is_empty() { None } else { Some(regex) };
    // As in KurrentDB, an empty list of prefixes is a filter that matches nothing.
    let pattern = match regex {
        None => Ok(Pattern::Prefixes(prefixes)),
        Some(_) => Pattern::new(prefixes, regex),
    };
    let source = match pattern {
        Ok(pattern) => match index_named_by(field, &pattern)? {
            Some(index) => Source::named(index),
            None => Source::filtered(field, pattern),
        },
        Err(error) => Err(error.into()),
    };
    source.map_err(refuse)
}

/// The index that the filter names, if any. An index combined with anything else would silently match nothing, so that
/// is refused.
fn index_named_by(field: FilterField, pattern: &Pattern) -> Result<Option<&str>, Status> {
    if field != FilterField::Stream {
        return Ok(None);
    }
    let mut names: Vec<&str> = pattern.prefixes().iter().map(String::as_str).collect();
    if let Some(regex) = pattern.regex() {
        names.extend(names_in_regex(regex));
    }
    if !names.iter().any(|name| name.starts_with(INDEX_PREFIX)) {
        return Ok(None);
    }
    match (names.as_slice(), pattern) {
        (_, Pattern::PrefixesAndRegex(..)) => {
            Err(Status::invalid_argument("an index cannot be filtered: give its name and nothing else"))
        }
        ([index], _) => Ok(Some(index)),
        _ => Err(Status::invalid_argument(INDEX_IS_NOT_ALONE)),
    }
}

/// The Python client can create a group only with a regex, and writes a list of names as `^a|b$`, unescaped.
fn names_in_regex(regex: &str) -> Vec<&str> {
    // Up to 1.1.0 the Java client sends a prefix as the regex, as it is. Read as one, this could match nothing.
    if regex.starts_with(INDEX_PREFIX) {
        return vec![regex];
    }
    let Some(list) = regex.strip_prefix('^').and_then(|rest| rest.strip_suffix('$')) else {
        return Vec::new();
    };
    // A quoted field value in an index's name may contain `|`.
    let mut is_quoted = false;
    let names = list.split(|character| {
        is_quoted ^= character == '"';
        character == '|' && !is_quoted
    });
    // A user who writes the regex by hand escapes the dollar sign.
    names.map(|name| name.strip_prefix('\\').unwrap_or(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kurrent::errors::status;

    fn parse(regex: &str, prefixes: &[&str]) -> Result<Source, String> {
        let prefixes = prefixes.iter().map(|&prefix| prefix.into()).collect();
        parse_filter(FilterField::Stream, regex.into(), prefixes, status)
            .map_err(|status| status.message().into())
    }

    #[test]
    fn an_index_is_named_by_a_prefix_or_a_regex() {
        let orders = Ok(Source::named("$idx-ce-order").unwrap());
        assert_eq!(parse("", &["$idx-ce-order"]), orders);
        assert_eq!(parse("$idx-ce-order", &[]), orders);
        assert_eq!(parse("^$idx-ce-order$", &[]), orders);
        assert_eq!(parse(r"^\$idx-ce-order$", &[]), orders);
    }

    #[test]
    fn an_index_beside_anything_else_is_refused() {
        assert_eq!(parse("", &["cart", "$idx-all"]), Err(INDEX_IS_NOT_ALONE.into()));
        for regex in ["^$idx-ce-order|cart-1$", "^cart-1|$idx-ce-order$", r"^cart-1|\$idx-ce-order$"] {
            assert_eq!(parse(regex, &[]), Err(INDEX_IS_NOT_ALONE.into()), "{regex}");
        }
        assert!(parse("-1", &["$idx-all"]).unwrap_err().contains("cannot be filtered"));
        assert!(parse("^$idx-all$", &["order"]).unwrap_err().contains("cannot be filtered"));
    }

    #[test]
    fn a_quoted_bar_is_part_of_the_index_name() {
        assert_eq!(
            parse("^$idx-user-a:x=\"b|c\"$", &[]),
            Ok(Source::named("$idx-user-a:x=\"b|c\"").unwrap())
        );
    }

    #[test]
    fn other_filters_stay_filters() {
        for (regex, prefixes) in [(r"^\$idx-all", &[][..]), (r"^\$settings$", &[]), ("", &["order", "cart"])]
        {
            assert!(matches!(parse(regex, prefixes), Ok(Source::Log(Some(_)))), "{regex} {prefixes:?}");
        }
    }
}
