//! What a user asks an index to hold.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::FieldType;
use crate::{IndexName, Source, UserIndexRef};

pub const INDEX_FIELDS_MAX: usize = 64;
pub const INDEX_NAME_CHARS_MAX: usize = 1_000;
/// For the filter and all selectors together.
pub const INDEX_SCRIPT_BYTES_MAX: usize = 256 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum DefinitionError {
    #[error("the {0} name is empty")]
    EmptyName(Cow<'static, str>),
    #[error("the {0} name is longer than {INDEX_NAME_CHARS_MAX} characters")]
    LongName(Cow<'static, str>),
    #[error("the {0} name contains {1:?}: use only lowercase letters, digits, underscores and dashes")]
    BadName(Cow<'static, str>, char),
    #[error("an index needs a filter or at least one field")]
    Empty,
    #[error("the index has {0} fields, and the limit is {INDEX_FIELDS_MAX}")]
    TooManyFields(usize),
    #[error("two fields are named '{0}'")]
    RepeatedField(String),
    #[error("field '{0}' has no selector")]
    NoSelector(String),
    #[error("field '{0}' needs a type: string, double, int32 or int64")]
    NoType(String),
    #[error("the filter and selectors are {0} bytes long, and the limit is {INDEX_SCRIPT_BYTES_MAX}")]
    LongScripts(usize),
}

fn check_identifier(what: &'static str, name: &str) -> Result<(), DefinitionError> {
    let forbidden = name.chars().find(|c| !matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'));
    match (forbidden, name.len()) {
        (Some(forbidden), _) => Err(DefinitionError::BadName(what.into(), forbidden)),
        (None, 0) => Err(DefinitionError::EmptyName(what.into())),
        (None, 1..=INDEX_NAME_CHARS_MAX) => Ok(()),
        (None, _) => Err(DefinitionError::LongName(what.into())),
    }
}

/// The `n` of `$idx-user-{n}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UserIndexName(Arc<str>);

impl UserIndexName {
    pub fn new(name: &str) -> Result<Self, DefinitionError> {
        check_identifier("index", name).map(|()| Self(name.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// All of the index.
    pub fn source(&self) -> Source {
        Source::Index(IndexName::User(UserIndexRef { index: self.0.clone(), constraints: None }))
    }
}

impl fmt::Display for UserIndexName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexField {
    pub name: String,
    pub selector: String,
    #[serde(rename = "type")]
    pub field_type: FieldType,
    /// Kept only to be reported back: lookups on every field use a database index.
    pub optimize_lookups: bool,
}

/// A filter and fields that are well formed. Whether their scripts compile is for an engine to say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IndexDefinition {
    filter: Option<String>,
    fields: Vec<IndexField>,
}

impl IndexDefinition {
    /// A blank filter lets every event through.
    pub fn new(filter: &str, fields: Vec<IndexField>) -> Result<Self, DefinitionError> {
        if fields.len() > INDEX_FIELDS_MAX {
            return Err(DefinitionError::TooManyFields(fields.len()));
        }
        let script_bytes = filter.len() + fields.iter().map(|field| field.selector.len()).sum::<usize>();
        if script_bytes > INDEX_SCRIPT_BYTES_MAX {
            return Err(DefinitionError::LongScripts(script_bytes));
        }
        for (number, field) in fields.iter().enumerate() {
            check_identifier("field", &field.name)?;
            if fields[..number].iter().any(|earlier| earlier.name == field.name) {
                return Err(DefinitionError::RepeatedField(field.name.clone()));
            }
            if field.selector.trim().is_empty() {
                return Err(DefinitionError::NoSelector(field.name.clone()));
            }
        }
        let filter = (!filter.trim().is_empty()).then(|| filter.to_owned());
        if filter.is_none() && fields.is_empty() {
            return Err(DefinitionError::Empty);
        }
        Ok(Self { filter, fields })
    }

    pub fn filter(&self) -> Option<&str> {
        self.filter.as_deref()
    }

    pub fn fields(&self) -> &[IndexField] {
        &self.fields
    }

    /// The stored form.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and flags always serialise")
    }

    pub fn from_json(json: &str) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Unchecked {
            filter: Option<String>,
            fields: Vec<IndexField>,
        }
        let Unchecked { filter, fields } = serde_json::from_str(json)?;
        Self::new(&filter.unwrap_or_default(), fields).map_err(serde::de::Error::custom)
    }
}

impl IndexField {
    pub fn new(name: &str, selector: &str, field_type: FieldType) -> Self {
        Self { name: name.to_owned(), selector: selector.to_owned(), field_type, optimize_lookups: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(name: &str) -> IndexField {
        IndexField::new(name, "r => r.id", FieldType::String)
    }

    #[test]
    fn bad_names_are_refused_with_their_cause() {
        assert_eq!(UserIndexName::new(""), Err(DefinitionError::EmptyName("index".into())));
        assert_eq!(UserIndexName::new("Orders"), Err(DefinitionError::BadName("index".into(), 'O')));
        assert_eq!(UserIndexName::new("a:b"), Err(DefinitionError::BadName("index".into(), ':')));
        assert_eq!(UserIndexName::new(&"a".repeat(1001)), Err(DefinitionError::LongName("index".into())));
        assert!(UserIndexName::new(&"a-_9".repeat(250)).is_ok());
    }

    #[test]
    fn bad_definitions_are_refused_with_their_cause() {
        let refusal = |filter: &str, fields| IndexDefinition::new(filter, fields).unwrap_err();
        let many = |count: usize| (0..count).map(|n| field(&format!("f{n}"))).collect::<Vec<_>>();
        assert_eq!(refusal(" \n", vec![]), DefinitionError::Empty);
        assert_eq!(refusal("", many(65)), DefinitionError::TooManyFields(65));
        assert_eq!(refusal("", vec![field("a"), field("a")]), DefinitionError::RepeatedField("a".into()));
        assert_eq!(refusal("", vec![field("a=")]), DefinitionError::BadName("field".into(), '='));
        let blank = IndexField::new("a", " ", FieldType::Int32);
        assert_eq!(refusal("", vec![blank]), DefinitionError::NoSelector("a".into()));
        let long = "x".repeat(INDEX_SCRIPT_BYTES_MAX + 1);
        assert_eq!(refusal(&long, vec![]), DefinitionError::LongScripts(long.len()));
        assert!(IndexDefinition::new("", many(64)).is_ok());
    }

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let stored = r#"{"filter":"r => true","fields":[{"name":"n","selector":"r => 1","type":"int64","optimize_lookups":false}]}"#;
        let definition =
            IndexDefinition::new("r => true", vec![IndexField::new("n", "r => 1", FieldType::Int64)])
                .unwrap();
        assert_eq!(definition.to_json(), stored);
        assert_eq!(IndexDefinition::from_json(stored).unwrap(), definition);
        assert!(IndexDefinition::from_json(r#"{"filter":null,"fields":[]}"#).is_err());
    }
}
