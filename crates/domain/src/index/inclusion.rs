//! Whether an event belongs in an index, and under which keys, given what the index's scripts return for it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{FailureCause, FieldType, FieldValue, IndexDefinition, IndexKey};

/// One of an index's scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    Filter,
    /// The selector of the field with this number.
    Selector(usize),
}

/// What a script returned.
#[derive(Clone, Debug, PartialEq)]
pub enum Returned {
    /// `null` or `undefined`.
    Null,
    /// The global `skip`.
    Skip,
    Boolean(bool),
    Text(String),
    Number(f64),
    /// In decimal digits.
    BigInt(String),
    /// A value that no script may return, by the name of its type.
    Other(&'static str),
}

/// Why a script returned nothing. Each holds the cause in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScriptFault {
    Threw(String),
    /// The script exceeded the limit on work, memory or stack.
    OverLimit(String),
}

/// The result of running an index's scripts on one event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Evaluation {
    /// With a key for each field that has a value. A field whose selector failed is null.
    Included {
        keys: Vec<IndexKey>,
        failures: Vec<FailureCause>,
    },
    Excluded {
        failures: Vec<FailureCause>,
    },
    /// A script exceeded a limit, so nobody knows whether the event belongs. An operator must decide.
    Halt(FailureCause),
}

impl Evaluation {
    pub const EXCLUDED: Self = Self::Excluded { failures: Vec::new() };

    pub fn included(keys: Vec<IndexKey>) -> Self {
        Self::Included { keys, failures: Vec::new() }
    }
}

impl IndexDefinition {
    /// Evaluates one event. `run` runs the given script on that event.
    ///
    /// An index shows its events to its readers whatever the ACLs of their streams. So an event is included only if
    /// a script has chosen it: the filter by returning true or, without a filter, a selector by returning a value.
    /// A script that throws has chosen nothing. Most often it has met an event of a kind that it was not written for.
    pub fn evaluate(&self, mut run: impl FnMut(Script) -> Result<Returned, ScriptFault>) -> Evaluation {
        if self.filter().is_some() {
            let failed =
                |cause: &str| Evaluation::Excluded { failures: vec![self.failure(Script::Filter, cause)] };
            match run(Script::Filter) {
                Ok(Returned::Boolean(true)) => {}
                Ok(Returned::Boolean(false) | Returned::Null | Returned::Skip) => {
                    return Evaluation::EXCLUDED;
                }
                Ok(other) => return failed(&format!("it returned {other}, which is not a boolean")),
                Err(ScriptFault::Threw(cause)) => return failed(&cause),
                Err(ScriptFault::OverLimit(cause)) => {
                    return Evaluation::Halt(self.failure(Script::Filter, &cause));
                }
            }
        }

        let mut is_chosen = self.filter().is_some();
        let mut keys = Vec::new();
        let mut failures = Vec::new();
        for (number, field) in self.fields().iter().enumerate() {
            let selector = Script::Selector(number);
            match run(selector) {
                Ok(Returned::Null) => {}
                Ok(Returned::Skip) => return Evaluation::EXCLUDED,
                Ok(returned) => {
                    is_chosen = true;
                    match returned.as_value(field.field_type) {
                        Some(value) => keys.push(IndexKey::new(number, value)),
                        None => failures.push(self.failure(selector, &returned.mismatch(field.field_type))),
                    }
                }
                Err(ScriptFault::Threw(cause)) => failures.push(self.failure(selector, &cause)),
                Err(ScriptFault::OverLimit(cause)) => {
                    return Evaluation::Halt(self.failure(selector, &cause));
                }
            }
        }

        // As in KurrentDB, returning null from every selector is a way to leave an event out.
        let is_all_null = !self.fields().is_empty() && keys.is_empty() && failures.is_empty();
        if is_chosen && !is_all_null {
            Evaluation::Included { keys, failures }
        } else {
            Evaluation::Excluded { failures }
        }
    }

    /// The script as messages name it.
    pub fn describe(&self, script: Script) -> String {
        match self.field_name(script) {
            Some(field) => format!("the selector of field '{field}'"),
            None => "the filter".to_owned(),
        }
    }

    fn field_name(&self, script: Script) -> Option<&str> {
        match script {
            Script::Filter => None,
            Script::Selector(number) => Some(&self.fields()[number].name),
        }
    }

    fn failure(&self, script: Script, cause: &str) -> FailureCause {
        FailureCause::new(self.field_name(script), &format!("{} failed: {cause}", self.describe(script)))
    }
}

impl Returned {
    /// `None` unless a field of that type holds it exactly.
    fn as_value(&self, field_type: FieldType) -> Option<FieldValue<'_>> {
        match self {
            Self::Text(text) if field_type == FieldType::String => Some(FieldValue::Text(text)),
            Self::BigInt(digits) if field_type != FieldType::String => field_type.parse(digits),
            Self::Number(number) => field_type.number(*number),
            _ => None,
        }
    }

    fn mismatch(&self, field_type: FieldType) -> String {
        match (self, field_type) {
            (Self::Number(number), FieldType::Int64) if number.fract() == 0.0 => {
                format!("it returned {self}, which may have been rounded: from 2^53 on, return a BigInt")
            }
            (Self::BigInt(_), FieldType::Double) => {
                format!("it returned {self}, which a double cannot hold exactly: use an int64 field")
            }
            _ => format!("it returned {self}, which is not {field_type}"),
        }
    }
}

impl fmt::Display for Returned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Skip => f.write_str("skip"),
            Self::Boolean(flag) => write!(f, "{flag}"),
            Self::Text(_) => f.write_str("a string"),
            Self::Number(number) => write!(f, "the number {number:?}"),
            Self::BigInt(digits) if digits.len() <= 40 => write!(f, "the BigInt {digits}"),
            Self::BigInt(_) => f.write_str("a BigInt"),
            Self::Other(type_name) => write!(f, "a value of type {type_name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Returned::*;
    use super::*;
    use crate::index::IndexField;

    type Outcome = Result<Returned, ScriptFault>;

    const ACCEPTS: Option<Outcome> = Some(Ok(Boolean(true)));

    fn threw() -> Outcome {
        Err(ScriptFault::Threw("TypeError".into()))
    }

    /// For an index with an int32 field for each selector, named `f0` and so on.
    fn evaluate(filter: Option<Outcome>, selectors: &[Outcome]) -> Evaluation {
        let fields =
            (0..selectors.len()).map(|n| IndexField::new(&format!("f{n}"), "script", FieldType::Int32));
        let definition = IndexDefinition::new(if filter.is_some() { "script" } else { "" }, fields.collect());
        definition.unwrap().evaluate(|script| match script {
            Script::Filter => filter.clone().unwrap(),
            Script::Selector(number) => selectors[number].clone(),
        })
    }

    /// Whether the event is included, with how many keys and failures.
    fn counts(evaluation: Evaluation) -> (bool, usize, usize) {
        match evaluation {
            Evaluation::Included { keys, failures } => (true, keys.len(), failures.len()),
            Evaluation::Excluded { failures } => (false, 0, failures.len()),
            Evaluation::Halt(cause) => panic!("{cause:?}"),
        }
    }

    #[test]
    fn an_accepted_event_stays_in_with_its_failed_fields_null() {
        let evaluation = evaluate(ACCEPTS, &[Ok(Number(19.99)), Ok(Number(7.0)), threw()]);
        let not_whole =
            "the selector of field 'f0' failed: it returned the number 19.99, which is not an int32";
        let failures = vec![
            FailureCause::new(Some("f0"), not_whole),
            FailureCause::new(Some("f2"), "the selector of field 'f2' failed: TypeError"),
        ];
        let keys = vec![IndexKey::new(1, FieldValue::Integer(7))];
        assert_eq!(evaluation, Evaluation::Included { keys, failures });
        assert_eq!(counts(evaluate(ACCEPTS, &[threw(), Ok(Null)])), (true, 0, 1));
    }

    #[test]
    fn a_filter_accepts_only_by_returning_true() {
        assert_eq!(evaluate(ACCEPTS, &[]), Evaluation::included(vec![]));
        for refusal in [Boolean(false), Null, Skip] {
            assert_eq!(evaluate(Some(Ok(refusal)), &[threw()]), Evaluation::EXCLUDED);
        }
        for failure in [threw(), Ok(Number(1.0)), Ok(Other("promise"))] {
            assert_eq!(counts(evaluate(Some(failure), &[Ok(Number(1.0))])), (false, 0, 1));
        }
    }

    #[test]
    fn without_a_filter_some_selector_must_return_a_value() {
        assert_eq!(counts(evaluate(None, &[Ok(Number(19.99))])), (true, 0, 1));
        assert_eq!(counts(evaluate(None, &[threw(), Ok(Number(1.0))])), (true, 1, 1));
        assert_eq!(counts(evaluate(None, &[threw(), Ok(Null)])), (false, 0, 1));
    }

    #[test]
    fn selectors_leave_an_event_out_by_skip_or_by_all_being_null() {
        assert_eq!(evaluate(ACCEPTS, &[Ok(Null), Ok(Null)]), Evaluation::EXCLUDED);
        assert_eq!(evaluate(ACCEPTS, &[threw(), Ok(Number(1.0)), Ok(Skip)]), Evaluation::EXCLUDED);
    }

    #[test]
    fn a_limit_in_any_script_halts() {
        let over = || Err(ScriptFault::OverLimit("too much".into()));
        let in_filter = FailureCause::new(None, "the filter failed: too much");
        assert_eq!(evaluate(Some(over()), &[]), Evaluation::Halt(in_filter));
        let in_selector = FailureCause::new(Some("f1"), "the selector of field 'f1' failed: too much");
        assert_eq!(evaluate(ACCEPTS, &[threw(), over()]), Evaluation::Halt(in_selector));
    }

    #[test]
    fn a_large_integer_is_held_exactly_or_not_at_all() {
        let id = BigInt("1234567890123456789".into());
        assert_eq!(id.as_value(FieldType::Int64), Some(FieldValue::Integer(1_234_567_890_123_456_789)));
        for other in [FieldType::Double, FieldType::Int32, FieldType::String] {
            assert_eq!(id.as_value(other), None, "{other}");
        }
        let rounded = Number(1_234_567_890_123_456_789_i64 as f64);
        assert_eq!(rounded.as_value(FieldType::Int64), None);
        assert!(rounded.mismatch(FieldType::Int64).ends_with("return a BigInt"));
    }
}
