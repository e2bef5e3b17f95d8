//! Which of a stream's events are visible: deletion, truncation, and limits of count and age.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use crate::access::ACL_KEY;
use crate::{ContentType, Event, Revision, Timestamp};

const TRUNCATE_BEFORE: &str = "$tb";
const MAX_COUNT: &str = "$maxCount";
const MAX_AGE: &str = "$maxAge";
const RULE_KEYS: [&str; 3] = [TRUNCATE_BEFORE, MAX_COUNT, MAX_AGE];

/// Above this, a number written with a point or an exponent may have been rounded.
const EXACT_FLOAT_MAX: f64 = (1_u64 << 53) as f64;
/// The `$tb` of a deleted stream, as it comes back from a client that holds numbers as floats.
const ROUNDED_REVISION_MAX: u64 = 9_223_372_036_854_776_000;

/// Why stream metadata is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum MetadataError {
    #[error("stream metadata must have the content type application/json")]
    NotLabelledJson,
    #[error("stream metadata must be a JSON object: {0}")]
    NoObject(String),
    #[error("{key} in stream metadata must be {wanted}, not {found}; leave it out to set no such rule")]
    BadRule { key: String, wanted: String, found: String },
    #[error("the custom metadata holds {0}, which has a field of its own")]
    RuleAmongCustomKeys(String),
}

/// The rules in a stream's newest metadata. They apply when reading, so relaxing them brings back
/// whatever has not been scavenged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// The lowest visible revision.
    pub truncate_before: Revision,
    /// Above zero.
    pub max_count: Option<i64>,
    /// Above zero.
    pub max_age_seconds: Option<i64>,
}

impl Retention {
    pub const DELETED: Self = Self { truncate_before: Revision::MAX, max_count: None, max_age_seconds: None };
    /// The retention of every metadata stream.
    pub const NEWEST_ONLY: Self =
        Self { truncate_before: Revision::ZERO, max_count: Some(1), max_age_seconds: None };

    /// Refuses new metadata unless all of its rules can be honoured.
    pub fn check_metadata(content_type: ContentType, data: &[u8]) -> Result<(), MetadataError> {
        let document = parse_document(content_type, data)?;
        for key in RULE_KEYS {
            rule(&document, key)?;
        }
        Ok(())
    }

    /// The rules of stored metadata. It may never have been validated, so a bad rule is ignored and the others apply.
    pub fn from_metadata(content_type: ContentType, data: &[u8]) -> Self {
        let document = document(content_type, data).unwrap_or_default();
        let honoured = |key| rule(&document, key).unwrap_or_default();
        Self {
            truncate_before: Revision(honoured(TRUNCATE_BEFORE).map_or(0, i64::unsigned_abs)),
            max_count: honoured(MAX_COUNT),
            max_age_seconds: honoured(MAX_AGE),
        }
    }

    /// The lowest revision that truncation and the count allow, in a stream that ends at `last`.
    pub fn first_kept(&self, last: Revision) -> Revision {
        let by_count = self.max_count.map_or(0, |count| last.next().0.saturating_sub(count.unsigned_abs()));
        self.truncate_before.max(Revision(by_count))
    }

    /// Events created before this have expired.
    pub fn oldest_kept(&self, now: Timestamp) -> Option<Timestamp> {
        self.max_age_seconds.map(|seconds| now.minus(Duration::from_secs(seconds.unsigned_abs())))
    }

    pub fn shows(&self, event: &Event, last: Revision, now: Timestamp) -> bool {
        event.revision >= self.first_kept(last)
            && self.oldest_kept(now).is_none_or(|oldest| event.created >= oldest)
    }
}

/// Stream metadata, split into its retention rules and its other keys. The values are not validated.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MetadataFields {
    pub truncate_before: u64,
    pub max_count: Option<u64>,
    pub max_age: Option<Duration>,
    /// A JSON object, or empty if there are no other keys.
    pub custom: String,
}

impl MetadataFields {
    pub fn of(metadata: &Event) -> Self {
        let rules = Retention::from_metadata(metadata.content_type, &metadata.data);
        let mut custom = members(metadata.content_type, &metadata.data).unwrap_or_default();
        custom.retain(|key, _| !RULE_KEYS.contains(&key.as_str()));
        Self {
            truncate_before: rules.truncate_before.0,
            max_count: rules.max_count.map(i64::unsigned_abs),
            max_age: rules.max_age_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs())),
            custom: if custom.is_empty() { String::new() } else { to_text(&custom) },
        }
    }

    /// The data of the metadata event. Its rules are checked when it is appended, like those of any other.
    pub fn to_json(&self) -> Result<Bytes, MetadataError> {
        let custom = if self.custom.is_empty() { "{}" } else { &self.custom };
        let mut document = members(ContentType::Json, custom.as_bytes())?;
        if let Some(key) = RULE_KEYS.into_iter().find(|&key| document.contains_key(key)) {
            return Err(MetadataError::RuleAmongCustomKeys(key.into()));
        }
        if self.truncate_before > 0 {
            document.insert(TRUNCATE_BEFORE.into(), number(self.truncate_before));
        }
        if let Some(count) = self.max_count {
            document.insert(MAX_COUNT.into(), number(count));
        }
        if let Some(age) = self.max_age {
            let seconds =
                if age.subsec_nanos() == 0 { number(age.as_secs()) } else { number(age.as_secs_f64()) };
            document.insert(MAX_AGE.into(), seconds);
        }
        Ok(to_text(&document).into())
    }
}

/// The value of one rule, if the document sets it. `3600.0` is as good as `3600`, and `null` sets nothing.
fn rule(document: &Map<String, Value>, key: &str) -> Result<Option<i64>, MetadataError> {
    let value = match document.get(key) {
        None | Some(Value::Null) => return Ok(None),
        Some(value) => value,
    };
    // No stream can be longer or older than `i64::MAX`, so a higher limit has the same effect.
    let (allowed, wanted) = match key {
        TRUNCATE_BEFORE => (0..=ROUNDED_REVISION_MAX, "a whole number from 0 to 2^63 - 1"),
        MAX_COUNT => (1..=u64::MAX, "a whole number from 1 to 2^64 - 1"),
        _ => (1..=u64::MAX, "whole seconds from 1 to 2^64 - 1"),
    };
    match whole_number(value) {
        Some(number) if allowed.contains(&number) => Ok(Some(i64::try_from(number).unwrap_or(i64::MAX))),
        _ => Err(MetadataError::BadRule { key: key.into(), wanted: wanted.into(), found: describe(value) }),
    }
}

fn whole_number(value: &Value) -> Option<u64> {
    if let Some(number) = value.as_u64() {
        return Some(number);
    }
    let float = value.as_f64()?;
    let is_whole = float.fract() == 0.0 && (0.0..=EXACT_FLOAT_MAX).contains(&float);
    is_whole.then_some(float as u64)
}

/// Describes a value briefly however large it is, since an error message travels in a header.
fn describe(value: &Value) -> String {
    match value {
        Value::String(_) => "a string".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

fn parse_document(content_type: ContentType, data: &[u8]) -> Result<Map<String, Value>, MetadataError> {
    if content_type != ContentType::Json {
        return Err(MetadataError::NotLabelledJson);
    }
    match crate::json::parse(data) {
        Ok(Value::Object(document)) => Ok(document),
        Ok(other) => Err(MetadataError::NoObject(format!("this is {}", describe(&other)))),
        Err(error) => Err(MetadataError::NoObject(error.to_string())),
    }
}

pub(crate) fn document(content_type: ContentType, data: &[u8]) -> Option<Map<String, Value>> {
    parse_document(content_type, data).ok()
}

/// A document that is to be written again. Its values stay text, since parsing them would round long numbers.
type Members = BTreeMap<String, Box<RawValue>>;

fn members(content_type: ContentType, data: &[u8]) -> Result<Members, MetadataError> {
    parse_document(content_type, data)?;
    crate::json::parse(data).map_err(|error| MetadataError::NoObject(error.to_string()))
}

fn number(number: impl Into<Value>) -> Box<RawValue> {
    to_raw_value(&number.into()).expect("a value is JSON")
}

fn to_text(members: &Members) -> String {
    serde_json::to_string(members).expect("the keys are text")
}

/// The metadata `current` with `$tb` set. Everything else is kept, except invalid rules, which would get it refused.
pub(crate) fn metadata_truncated(current: Option<&Event>, before: Revision) -> Bytes {
    let valid = current.and_then(|event| {
        let values = document(event.content_type, &event.data)?;
        let mut kept: Members = crate::json::parse(&event.data).ok()?;
        kept.retain(|key, _| !RULE_KEYS.contains(&key.as_str()) || rule(&values, key).is_ok());
        Some(kept)
    });
    with_truncation(valid.unwrap_or_else(|| only_acl(current)), before)
}

/// The metadata of a soft-deleted stream. It keeps the ACL, or anyone could lower `$tb` and read the
/// events that the ACL protected.
pub(crate) fn metadata_deleted(current: Option<&Event>) -> Bytes {
    with_truncation(only_acl(current), Revision::MAX)
}

fn only_acl(metadata: Option<&Event>) -> Members {
    let acl = metadata.and_then(|event| members(ContentType::Json, &event.data).ok()?.remove_entry(ACL_KEY));
    acl.into_iter().collect()
}

fn with_truncation(mut document: Members, before: Revision) -> Bytes {
    document.insert(TRUNCATE_BEFORE.into(), number(before.signed()));
    to_text(&document).into()
}

/// All that is known of a stream apart from its events. The default is a stream never written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamState {
    /// The highest revision ever given out, even if that event has been scavenged.
    pub last: Option<Revision>,
    /// The same for its metadata stream.
    pub last_metadata: Option<Revision>,
    pub retention: Retention,
}

impl StreamState {
    pub fn is_tombstoned(&self) -> bool {
        self.last == Some(Revision::MAX)
    }

    /// Soft-deleted: a later append re-creates the stream.
    pub fn is_soft_deleted(&self) -> bool {
        self.retention.truncate_before == Revision::MAX && !self.is_tombstoned()
    }

    pub fn next_revision(&self) -> Revision {
        self.last.map_or(Revision::ZERO, Revision::next)
    }

    /// `now` must be a time that has certainly come: see [`ScavengeClock`](crate::ScavengeClock).
    pub fn removable(&self, now: Timestamp) -> Removable {
        let last = self.last.unwrap_or_default();
        // A `$tb` beyond the end must not take the events that are appended while the scavenge runs.
        let before = self.retention.first_kept(last).min(self.next_revision());
        Removable { before, created_before: self.retention.oldest_kept(now) }
    }

    /// The state of this stream's metadata stream, which a tombstone ends too.
    pub fn of_metadata_stream(&self) -> Self {
        let last = if self.is_tombstoned() { self.last } else { self.last_metadata };
        Self { last, last_metadata: None, retention: Retention::NEWEST_ONLY }
    }
}

/// What a scavenge may delete of a stream: the events that meet either condition. A tombstone never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Removable {
    pub before: Revision,
    /// Since `created` can go back, such events can lie anywhere in the stream.
    pub created_before: Option<Timestamp>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(json: &str) -> Retention {
        Retention::from_metadata(ContentType::Json, json.as_bytes())
    }

    #[test]
    fn the_strictest_rule_decides() {
        assert_eq!(rules(r#"{"$tb":3,"$maxCount":5}"#).first_kept(Revision(5)), Revision(3));
        assert_eq!(rules(r#"{"$tb":3,"$maxCount":5}"#).first_kept(Revision(9)), Revision(5));
    }

    #[test]
    fn an_event_expires_just_after_its_age() {
        let (rules, event) = (rules(r#"{"$maxAge":2}"#), Event::sample("s", 0, 1));
        assert!(rules.shows(&event, Revision(0), Timestamp(2_000_000)));
        assert!(!rules.shows(&event, Revision(0), Timestamp(2_000_001)));
    }

    #[test]
    fn the_largest_limits_hide_nothing() {
        let rules = rules(r#"{"$maxAge":9223372036854775807,"$maxCount":9223372036854775807}"#);
        assert!(rules.shows(&Event::sample("s", 0, 1), Revision(9), Timestamp(1 << 60)));
    }

    #[test]
    fn each_rule_is_honoured_however_a_client_writes_its_number() {
        let hour = Retention { truncate_before: Revision(3), max_count: None, max_age_seconds: Some(3_600) };
        for (json, wanted) in [
            (r#"{"$tb":3,"$maxAge":3600.0}"#, hour),
            (r#"{"$tb":3.0,"$maxAge":3.6e3,"$maxCount":null,"$cacheControl":1.5}"#, hour),
            (r#"{"$tb":0}"#, Retention::default()),
            (r#"{"$tb":9223372036854775807}"#, Retention::DELETED),
            (r#"{"$tb":9223372036854776000}"#, Retention::DELETED),
        ] {
            assert_eq!(Retention::check_metadata(ContentType::Json, json.as_bytes()), Ok(()), "{json}");
            assert_eq!(rules(json), wanted, "{json}");
        }
    }

    #[test]
    fn metadata_that_cannot_be_honoured_is_refused_with_the_cause() {
        for (json, cause) in [
            ("", "must be a JSON object: EOF"),
            ("{", "must be a JSON object: EOF"),
            ("[]", "must be a JSON object: this is a list"),
            (
                r#"{"$tb":"3"}"#,
                "$tb in stream metadata must be a whole number from 0 to 2^63 - 1, not a string",
            ),
            (r#"{"$tb":-1}"#, "not -1"),
            (r#"{"$tb":18446744073709551615}"#, "not 18446744073709551615"),
            (r#"{"$tb":3,"$maxAge":1.5}"#, "$maxAge in stream metadata must be whole seconds"),
            (r#"{"$maxAge":1e30}"#, "$maxAge"),
            (r#"{"$maxAge":0}"#, "not 0"),
            (r#"{"$maxCount":0}"#, "$maxCount"),
            (r#"{"$maxCount":true}"#, "not true"),
        ] {
            let refusal = Retention::check_metadata(ContentType::Json, json.as_bytes()).unwrap_err();
            assert!(refusal.to_string().contains(cause), "{json}: {refusal}");
        }
        assert_eq!(
            Retention::check_metadata(ContentType::Binary, b"{}"),
            Err(MetadataError::NotLabelledJson)
        );
    }

    #[test]
    fn a_bad_rule_in_stored_metadata_leaves_the_others_in_force() {
        assert_eq!(rules(r#"{"$tb":3,"$maxAge":1.5,"$maxCount":"2"}"#), rules(r#"{"$tb":3}"#));
        assert_eq!(rules("{"), Retention::default());
    }

    #[test]
    fn a_truncation_leaves_the_other_values_as_they_were_written() {
        let data = r#"{"$maxAge":1.5,"id":123456789012345678901234567890,"price":1.50}"#.into();
        let truncated = metadata_truncated(Some(&Event { data, ..Event::sample("$$s", 0, 1) }), Revision(2));
        assert_eq!(truncated, r#"{"$tb":2,"id":123456789012345678901234567890,"price":1.50}"#);
    }

    #[test]
    fn fields_become_json_that_the_same_check_applies_to() {
        let fields = MetadataFields {
            truncate_before: 3,
            max_count: Some(2),
            max_age: Some(Duration::from_secs(9)),
            custom: r#"{"id":123456789012345678901234567890,"owner":"a","rate":0.10000000000000000001}"#
                .into(),
        };
        let event = Event { data: fields.to_json().unwrap(), ..Event::sample("$$s", 0, 1) };
        assert_eq!(MetadataFields::of(&event), fields);
        for bad in [
            MetadataFields { truncate_before: u64::MAX, ..fields.clone() },
            MetadataFields { max_count: Some(0), ..fields.clone() },
            MetadataFields { max_age: Some(Duration::from_millis(1_500)), ..fields.clone() },
        ] {
            assert!(
                Retention::check_metadata(ContentType::Json, &bad.to_json().unwrap()).is_err(),
                "{bad:?}"
            );
        }
    }

    #[test]
    fn a_scavenge_may_delete_exactly_what_reads_hide() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let retention = Retention {
                truncate_before: Revision(random.u64(..9)),
                max_count: random.bool().then(|| random.i64(1..9)),
                max_age_seconds: random.bool().then(|| random.i64(1..9)),
            };
            let last = Revision(random.u64(..6));
            let now = Timestamp(random.i64(0..9) * 1_000_000);
            let removable = StreamState { last: Some(last), last_metadata: None, retention }.removable(now);
            let created = Timestamp(random.i64(0..9) * 1_000_000);
            let event = Event { created, ..Event::sample("s", random.u64(..=last.0), 1) };
            let is_removable = event.revision < removable.before
                || removable.created_before.is_some_and(|time| created < time);
            assert_eq!(is_removable, !retention.shows(&event, last, now), "{retention:?} {event:?}");
            assert!(removable.before <= last.next());
        }
    }

    #[test]
    fn a_byte_order_mark_changes_nothing() {
        assert_eq!(rules("\u{feff}{\"$tb\": 3}\r\n").truncate_before, Revision(3));
    }

    #[test]
    fn truncating_keeps_all_other_metadata_but_bad_rules() {
        let truncated = |json: &'static str| {
            metadata_truncated(Some(&Event { data: json.into(), ..Event::sample("$$s", 0, 1) }), Revision(4))
        };
        assert_eq!(truncated(r#"{"$tb":9,"owner":"a"}"#), r#"{"$tb":4,"owner":"a"}"#);
        assert_eq!(truncated(r#"{"$maxAge":"long","$maxCount":2}"#), r#"{"$maxCount":2,"$tb":4}"#);
        assert_eq!(truncated(r#"{"$acl":{},"$maxAge":"long"}"#), r#"{"$acl":{},"$tb":4}"#);
        assert_eq!(truncated("not json"), r#"{"$tb":4}"#);
    }
}
