//! The constraints after the colon in `$idx-user-{n}:a="x";b=1`.

use serde::{Deserialize, Serialize};

use super::{FieldType, IndexDefinition, IndexEntry, IndexField, IndexKey};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ConstraintError {
    #[error("expected field=value")]
    NoPair,
    #[error("the index has no field {0:?}")]
    UnknownField(String),
    #[error("field '{0}' is given twice")]
    RepeatedField(String),
    #[error("a value that is empty or holds a quote or a semicolon must be in double quotes")]
    NeedsQuotes,
    #[error(r#"a quoted value may escape only \" and \\"#)]
    BadEscape,
    #[error("a quoted value must end with a quote, followed by a semicolon or nothing")]
    BadEnd,
    #[error("the value of field '{0}' is not {1}")]
    WrongType(String, FieldType),
}

/// The keys that an entry must all have. With none, every entry matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookup(Vec<IndexKey>);

impl Lookup {
    pub fn parse(definition: &IndexDefinition, constraints: Option<&str>) -> Result<Self, ConstraintError> {
        match (definition.fields(), constraints) {
            (_, None) => Ok(Self::default()),
            ([only], Some(text)) if text.split_once('=').is_none_or(|(name, _)| name != only.name) => {
                Ok(Self(vec![key(0, only, text)?]))
            }
            (fields, Some(text)) => parse_pairs(fields, text).map(Self),
        }
    }

    /// In the order of the definition's fields.
    pub fn keys(&self) -> &[IndexKey] {
        &self.0
    }

    pub fn matches(&self, entry: &IndexEntry) -> bool {
        self.0.iter().all(|key| entry.keys.contains(key))
    }
}

fn key(number: usize, field: &IndexField, text: &str) -> Result<IndexKey, ConstraintError> {
    match field.field_type.parse(text) {
        Some(value) => Ok(IndexKey::new(number, value)),
        None => Err(ConstraintError::WrongType(field.name.clone(), field.field_type)),
    }
}

fn parse_pairs(fields: &[IndexField], mut text: &str) -> Result<Vec<IndexKey>, ConstraintError> {
    let mut keys: Vec<Option<IndexKey>> = vec![None; fields.len()];
    loop {
        let (name, rest) = text.split_once('=').ok_or(ConstraintError::NoPair)?;
        let number = fields.iter().position(|field| field.name == name);
        let number = number.ok_or_else(|| ConstraintError::UnknownField(name.to_owned()))?;
        let (value, rest) = rest.strip_prefix('"').map_or_else(|| bare(rest), quoted)?;
        if keys[number].replace(key(number, &fields[number], &value)?).is_some() {
            return Err(ConstraintError::RepeatedField(name.to_owned()));
        }
        if rest.is_empty() {
            return Ok(keys.into_iter().flatten().collect());
        }
        text = rest;
    }
}

/// The value, and what follows its semicolon.
fn bare(text: &str) -> Result<(String, &str), ConstraintError> {
    let (value, rest) = text.split_once(';').unwrap_or((text, ""));
    if value.is_empty() || value.contains('"') {
        return Err(ConstraintError::NeedsQuotes);
    }
    Ok((value.to_owned(), rest))
}

/// As [`bare`], for the text after an opening quote.
fn quoted(text: &str) -> Result<(String, &str), ConstraintError> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        match chars.next().ok_or(ConstraintError::BadEnd)? {
            '\\' => value
                .push(chars.next().filter(|c| matches!(c, '"' | '\\')).ok_or(ConstraintError::BadEscape)?),
            '"' if matches!(chars.next(), None | Some(';')) => return Ok((value, chars.as_str())),
            '"' => return Err(ConstraintError::BadEnd),
            other => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::FieldValue;

    fn index(fields: &[(&str, FieldType)]) -> IndexDefinition {
        let fields = fields.iter().map(|&(name, field_type)| IndexField::new(name, "r => r.id", field_type));
        IndexDefinition::new("r => true", fields.collect()).unwrap()
    }

    fn keys(definition: &IndexDefinition, text: &str) -> Result<Vec<IndexKey>, ConstraintError> {
        Lookup::parse(definition, Some(text)).map(|lookup| lookup.0)
    }

    fn text(field: usize, value: &str) -> IndexKey {
        IndexKey::new(field, FieldValue::Text(value))
    }

    fn noise(random: &mut fastrand::Rng, alphabet: &str) -> String {
        let alphabet: Vec<char> = alphabet.chars().collect();
        (0..random.usize(..12)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
    }

    #[test]
    fn the_only_field_takes_the_rest_literally_unless_it_is_named() {
        let one = index(&[("a", FieldType::String)]);
        for literal in ["x", "", "b=c;\"d\"", "aa=1", "a"] {
            assert_eq!(keys(&one, literal), Ok(vec![text(0, literal)]));
        }
        assert_eq!(keys(&one, "a=x"), Ok(vec![text(0, "x")]));
        assert_eq!(keys(&one, "a=\"a=x\";"), Ok(vec![text(0, "a=x")]));
    }

    #[test]
    fn bad_constraints_are_refused_with_their_cause() {
        let two = index(&[("a", FieldType::String), ("n", FieldType::Int32)]);
        for (text, cause) in [
            ("", ConstraintError::NoPair),
            ("x", ConstraintError::NoPair),
            ("a=x;;", ConstraintError::NoPair),
            ("b=1", ConstraintError::UnknownField("b".into())),
            ("a=x;a=x", ConstraintError::RepeatedField("a".into())),
            ("a=", ConstraintError::NeedsQuotes),
            ("a=x\"y", ConstraintError::NeedsQuotes),
            (r#"a="\n""#, ConstraintError::BadEscape),
            ("a=\"x", ConstraintError::BadEnd),
            ("a=\"x\"n=1", ConstraintError::BadEnd),
            ("n=1.5", ConstraintError::WrongType("n".into(), FieldType::Int32)),
        ] {
            assert_eq!(keys(&two, text), Err(cause), "{text}");
        }
        assert_eq!(keys(&index(&[]), "x"), Err(ConstraintError::NoPair));
    }

    #[test]
    fn any_subset_in_any_order_and_spelling_gives_its_keys() {
        let names = ["a", "ab", "b", "c-d"];
        let definition = index(&names.map(|name| (name, FieldType::String)));
        for seed in 0..2_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut fields: Vec<usize> = (0..names.len()).collect();
            random.shuffle(&mut fields);
            fields.truncate(random.usize(1..=names.len()));
            let (mut pairs, mut expected) = (Vec::new(), Vec::new());
            for field in fields {
                let value = noise(&mut random, "ab=;\"\\: é😀");
                let spelled = if value.is_empty() || value.contains(['"', ';']) || random.bool() {
                    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
                } else {
                    value.clone()
                };
                pairs.push(format!("{}={spelled}", names[field]));
                expected.push((field, text(field, &value)));
            }
            expected.sort();
            let written = pairs.join(";") + if random.bool() { ";" } else { "" };
            let expected = expected.into_iter().map(|(_, key)| key).collect();
            assert_eq!(keys(&definition, &written), Ok(expected), "seed {seed}: {written}");
        }
    }

    #[test]
    fn noise_is_refused_or_constrains_something() {
        let definition = index(&[("a", FieldType::String), ("b", FieldType::Double)]);
        let mut accepted = 0;
        for seed in 0..50_000 {
            let written = noise(&mut fastrand::Rng::with_seed(seed), "aab==;\"\\1é");
            if let Ok(keys) = keys(&definition, &written) {
                assert!((1..=written.matches('=').count()).contains(&keys.len()), "seed {seed}: {written}");
                accepted += 1;
            }
        }
        assert!(accepted > 100, "only {accepted} inputs reached the end of the parser");
    }
}
