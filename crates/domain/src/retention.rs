//! Which of a stream's events are visible: deletion, truncation, and limits of count and age.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::access::ACL_KEY;
use crate::{ContentType, Event, Revision, Timestamp};

const TRUNCATE_BEFORE: &str = "$tb";
const MAX_COUNT: &str = "$maxCount";
const MAX_AGE: &str = "$maxAge";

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
    /// What holds for a metadata stream.
    pub const NEWEST_ONLY: Self =
        Self { truncate_before: Revision::ZERO, max_count: Some(1), max_age_seconds: None };

    /// As in KurrentDB, a document that is malformed, or has a rule of the wrong type, sets no rule.
    pub fn from_metadata(content_type: ContentType, data: &[u8]) -> Self {
        let parse = || {
            let document = document(content_type, data)?;
            let rule = |key| match document.get(key) {
                None => Some(None),
                Some(value) => value.as_i64().map(|number| (number > 0).then_some(number)),
            };
            Some(Self {
                truncate_before: Revision(rule(TRUNCATE_BEFORE)?.map_or(0, i64::unsigned_abs)),
                max_count: rule(MAX_COUNT)?,
                max_age_seconds: rule(MAX_AGE)?,
            })
        };
        parse().unwrap_or_default()
    }

    /// The rules in a stream's metadata, and its other keys as a JSON object, or as nothing if there are none.
    pub fn split_from(metadata: &Event) -> (Self, String) {
        let mut custom = document(metadata.content_type, &metadata.data).unwrap_or_default();
        custom.retain(|key, _| ![TRUNCATE_BEFORE, MAX_COUNT, MAX_AGE].contains(&key.as_str()));
        let custom = if custom.is_empty() { String::new() } else { Value::Object(custom).to_string() };
        (Self::from_metadata(metadata.content_type, &metadata.data), custom)
    }

    /// The reverse of [`Retention::split_from`].
    pub fn joined_with(&self, custom: &str) -> Result<Bytes, String> {
        let mut document: Map<String, Value> =
            crate::json::parse(if custom.is_empty() { b"{}" } else { custom.as_bytes() })
                .map_err(|error| format!("the custom metadata is no JSON object: {error}"))?;
        let truncate_before = Some(self.truncate_before.signed()).filter(|&revision| revision > 0);
        for (key, rule) in
            [(TRUNCATE_BEFORE, truncate_before), (MAX_COUNT, self.max_count), (MAX_AGE, self.max_age_seconds)]
        {
            if document.contains_key(key) {
                return Err(format!("the custom metadata holds {key}, which has a field of its own"));
            }
            document.extend(rule.map(|number| (key.to_owned(), number.into())));
        }
        Ok(Value::Object(document).to_string().into())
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

pub(crate) fn document(content_type: ContentType, data: &[u8]) -> Option<Map<String, Value>> {
    (content_type == ContentType::Json).then(|| crate::json::parse(data).ok())?
}

/// The metadata `current` with `$tb` set, and everything else in it kept. If `current` is no valid
/// metadata only its ACL is kept, since `$tb` would have no effect beside the rest.
pub(crate) fn metadata_truncated(current: Option<&Event>, before: Revision) -> Bytes {
    current
        .and_then(|event| document(event.content_type, &event.data))
        .map(|document| with_truncation(document, before))
        .filter(|data| Retention::from_metadata(ContentType::Json, data).truncate_before == before)
        .unwrap_or_else(|| with_truncation(only_acl(current), before))
}

/// The ACL outlives a deletion. Anyone could otherwise relax `$tb`, and read what it had kept from them.
pub(crate) fn metadata_deleted(current: Option<&Event>) -> Bytes {
    with_truncation(only_acl(current), Revision::MAX)
}

fn only_acl(metadata: Option<&Event>) -> Map<String, Value> {
    let acl = metadata.and_then(|event| document(ContentType::Json, &event.data)?.remove_entry(ACL_KEY));
    acl.into_iter().collect()
}

fn with_truncation(mut document: Map<String, Value>, before: Revision) -> Bytes {
    document.insert(TRUNCATE_BEFORE.into(), before.signed().into());
    Value::Object(document).to_string().into()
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

    /// Deleted in the way that an append undoes.
    pub fn is_soft_deleted(&self) -> bool {
        self.retention.truncate_before == Revision::MAX && !self.is_tombstoned()
    }

    pub fn next_revision(&self) -> Revision {
        self.last.map_or(Revision::ZERO, Revision::next)
    }

    /// The state of this stream's metadata stream, which a tombstone ends too.
    pub fn of_metadata_stream(&self) -> Self {
        let last = if self.is_tombstoned() { self.last } else { self.last_metadata };
        Self { last, last_metadata: None, retention: Retention::NEWEST_ONLY }
    }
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
    fn bad_metadata_sets_no_rule() {
        for json in
            ["", "[]", "{", r#"{"$tb":"3"}"#, r#"{"$tb":3,"$maxAge":1.5}"#, r#"{"$maxCount":0,"$tb":-1}"#]
        {
            assert_eq!(rules(json), Retention::default(), "{json}");
        }
        assert_eq!(Retention::from_metadata(ContentType::Binary, br#"{"$tb":3}"#), Retention::default());
    }

    #[test]
    fn a_byte_order_mark_changes_nothing() {
        assert_eq!(rules("\u{feff}{\"$tb\": 3}\r\n").truncate_before, Revision(3));
    }

    #[test]
    fn truncating_keeps_other_metadata_unless_it_is_invalid() {
        let truncated = |json: &'static str| {
            metadata_truncated(Some(&Event { data: json.into(), ..Event::sample("$$s", 0, 1) }), Revision(4))
        };
        assert_eq!(truncated(r#"{"$tb":9,"owner":"a"}"#), r#"{"$tb":4,"owner":"a"}"#);
        assert_eq!(truncated(r#"{"$maxAge":"long"}"#), r#"{"$tb":4}"#);
        assert_eq!(truncated(r#"{"$acl":{},"$maxAge":"long"}"#), r#"{"$acl":{},"$tb":4}"#);
        assert_eq!(truncated("not json"), r#"{"$tb":4}"#);
    }
}
