//! Typed field values, and the keys under which entries are stored and found.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Position;

use super::IndexField;

/// A longer string is keyed by its digest, so that a value of any length fits in a B-tree.
const LITERAL_BYTES_MAX: usize = 48;
/// Set in a key's first byte, beside the field's number, when a digest follows.
const DIGEST_FLAG: u8 = 0x80;
/// Beyond this, several integers round to the same double.
const SAFE_INTEGER_MAX: i64 = (1 << 53) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldType {
    String,
    Double,
    Int32,
    Int64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldValue<'a> {
    Text(&'a str),
    /// Never NaN, which equals nothing.
    Double(f64),
    Integer(i64),
}

impl FieldType {
    /// The value that `text` spells: in a constraint, or as the digits of a script's BigInt.
    pub fn parse(self, text: &str) -> Option<FieldValue<'_>> {
        match self {
            Self::String => Some(FieldValue::Text(text)),
            Self::Double => self.number(parse_double(text.trim())?),
            Self::Int32 => text.trim().parse::<i32>().ok().map(|number| FieldValue::Integer(number.into())),
            Self::Int64 => text.trim().parse().ok().map(FieldValue::Integer),
        }
    }

    /// The value of a script's number, if this type holds it exactly, and it cannot be a rounded integer.
    pub fn number(self, number: f64) -> Option<FieldValue<'static>> {
        let integer = |min: f64, max: f64| {
            (number.fract() == 0.0 && (min..=max).contains(&number))
                .then_some(FieldValue::Integer(number as i64))
        };
        match self {
            Self::String => None,
            Self::Double => (!number.is_nan()).then_some(FieldValue::Double(number)),
            Self::Int32 => integer(i32::MIN.into(), i32::MAX.into()),
            Self::Int64 => integer(-SAFE_INTEGER_MAX as f64, SAFE_INTEGER_MAX as f64),
        }
    }
}

/// `None` for an integer that no double equals: rounded, it would stand for its neighbours too.
fn parse_double(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let digits = text.trim_start_matches(['+', '-']).trim_start_matches('0');
    let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if is_integer && format!("{:.0}", number.abs()) != digits { None } else { Some(number) }
}

impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::String => "a string",
            Self::Double => "a double",
            Self::Int32 => "an int32",
            Self::Int64 => "an int64",
        })
    }
}

/// A field's number and a value, encoded as bytes. The encoding is stored, so it must not change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IndexKey(Box<[u8]>);

impl IndexKey {
    /// `field` counts the definition's fields from 0.
    pub fn new(field: usize, value: FieldValue<'_>) -> Self {
        assert!(field < super::INDEX_FIELDS_MAX, "no definition has a field {field}");
        let field = field as u8;
        let key = |first: u8, rest: &[u8]| Self([&[first], rest].concat().into());
        match value {
            FieldValue::Text(text) if text.len() <= LITERAL_BYTES_MAX => key(field, text.as_bytes()),
            FieldValue::Text(text) => key(field | DIGEST_FLAG, &Sha256::digest(text)),
            // Adding zero turns -0 into 0.
            FieldValue::Double(number) => key(field, &(number + 0.0).to_be_bytes()),
            FieldValue::Integer(number) => key(field, &number.to_be_bytes()),
        }
    }

    /// The key's field among `fields`, and its value as a constraint spells it. A long string has left only its digest.
    pub fn describe<'a>(&self, fields: &'a [IndexField]) -> Option<(&'a IndexField, Option<String>)> {
        let (&first, rest) = self.0.split_first()?;
        let field = fields.get(usize::from(first & !DIGEST_FLAG))?;
        let value = match field.field_type {
            _ if first & DIGEST_FLAG != 0 => return Some((field, None)),
            FieldType::String => str::from_utf8(rest).ok()?.to_owned(),
            FieldType::Double => format!("{:?}", f64::from_be_bytes(rest.try_into().ok()?)),
            FieldType::Int32 | FieldType::Int64 => i64::from_be_bytes(rest.try_into().ok()?).to_string(),
        };
        Some((field, Some(value)))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// An event's place in an index, with a key for each field that has a value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexEntry {
    pub position: Position,
    pub keys: Vec<IndexKey>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(field_type: FieldType, text: &str) -> IndexKey {
        IndexKey::new(0, field_type.parse(text).unwrap())
    }

    #[test]
    fn a_key_tells_its_value_unless_that_is_a_long_string() {
        let described = |field_type: FieldType, text: &str| {
            key(field_type, text).describe(&[IndexField::new("f", "script", field_type)]).unwrap().1
        };
        for (field_type, text) in [
            (FieldType::String, "Malmö"),
            (FieldType::String, ""),
            (FieldType::Double, "1e300"),
            (FieldType::Double, "-1.5"),
            (FieldType::Int32, "-7"),
            (FieldType::Int64, "9007199254740993"),
        ] {
            assert_eq!(described(field_type, text).as_deref(), Some(text));
        }
        assert_eq!(described(FieldType::String, &"x".repeat(LITERAL_BYTES_MAX + 1)), None);
    }

    #[test]
    fn numbers_compare_by_value() {
        assert_eq!(key(FieldType::Double, "1.50"), key(FieldType::Double, "15e-1"));
        assert_eq!(key(FieldType::Double, "-0"), key(FieldType::Double, "0"));
        assert_eq!(key(FieldType::Int32, "+007"), IndexKey::new(0, FieldType::Int32.number(7.0).unwrap()));
        assert_ne!(key(FieldType::Int64, "9007199254740993"), key(FieldType::Int64, "9007199254740992"));
    }

    #[test]
    fn a_number_that_its_type_cannot_hold_is_no_value() {
        for number in [1.5, 2_147_483_648.0, -2_147_483_649.0, f64::NAN, f64::INFINITY] {
            assert_eq!(FieldType::Int32.number(number), None, "{number}");
        }
        assert_eq!(FieldType::Int32.number(-2_147_483_648.0), Some(FieldValue::Integer(i32::MIN.into())));
        assert_eq!(FieldType::Double.number(f64::NAN), None);
        assert_eq!(FieldType::String.number(1.0), None);
    }

    #[test]
    fn no_integer_is_rounded_to_a_neighbour() {
        for sign in [1, -1] {
            let safe = sign * SAFE_INTEGER_MAX;
            assert_eq!(FieldType::Int64.number(safe as f64), Some(FieldValue::Integer(safe)));
            assert_eq!(FieldType::Int64.number((safe + sign) as f64), None);
        }
        assert_eq!(FieldType::Double.parse("-9007199254740993"), None);
        assert_eq!(FieldType::Double.parse(&"9".repeat(400)), None);
        assert_eq!(
            key(FieldType::Double, "+09007199254740992"),
            key(FieldType::Double, "9.007199254740992e15")
        );
    }

    #[test]
    fn long_strings_get_short_keys_that_still_differ() {
        let long = |last: char| key(FieldType::String, &format!("{}{last}", "x".repeat(100_000)));
        assert_eq!(long('a').as_bytes().len(), 33);
        assert_ne!(long('a'), long('b'));
    }

    #[test]
    fn the_stored_form_stays_as_it_is() {
        assert_eq!(IndexKey::new(2, FieldValue::Text("nl")).as_bytes(), b"\x02nl");
        assert_eq!(IndexKey::new(1, FieldValue::Integer(258)).as_bytes(), [1, 0, 0, 0, 0, 0, 0, 1, 2]);
        assert_eq!(IndexKey::new(0, FieldValue::Double(2.0)).as_bytes(), [0, 0x40, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(IndexKey::new(3, FieldValue::Text(&"a".repeat(48))).as_bytes().len(), 49);
        assert_eq!(IndexKey::new(3, FieldValue::Text(&"a".repeat(49))).as_bytes()[..3], [0x83, 0x8f, 0x9b]);
    }
}
