//! An event as one line of JSON. Its data and metadata keep their exact bytes, both ways.

use std::borrow::Cow;
use std::ops::Not;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leat_client::{ContentType, Entry, NewEvent, Uuid};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::values::{BYTE_ORDER_MARK, without_bom};

const JSON: &str = "application/json";
const BINARY: &str = "application/octet-stream";

/// A stored event.
#[derive(Serialize)]
pub struct Printed<'a> {
    stream: &'a str,
    r#type: &'a str,
    #[serde(flatten)]
    payload: Payload<'a>,
    id: Uuid,
    content_type: &'static str,
    position: u64,
    revision: u64,
    created: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<Link<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_count: Option<u32>,
}

#[derive(Serialize)]
struct Payload<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Cow<'a, RawValue>>,
    #[serde(skip_serializing_if = "Not::not")]
    data_bom: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Cow<'a, RawValue>>,
    #[serde(skip_serializing_if = "Not::not")]
    metadata_bom: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata_base64: Option<String>,
}

#[derive(Serialize)]
struct Link<'a> {
    stream: &'a str,
    revision: u64,
}

impl<'a> Printed<'a> {
    pub fn new(Entry { event, link, .. }: &'a Entry) -> Self {
        Self {
            stream: &event.stream,
            r#type: &event.event_type,
            payload: Payload::new(&event.data, &event.metadata),
            id: event.id,
            content_type: if event.content_type == ContentType::Json { JSON } else { BINARY },
            position: event.position,
            revision: event.revision,
            created: time(event.created),
            link: link.as_ref().map(|link| Link { stream: &link.stream, revision: link.revision }),
            retry_count: None,
        }
    }

    /// On a terminal, leaves out the exact bytes of what is also shown as JSON.
    pub fn for_output(mut self, is_terminal: bool) -> Self {
        let Payload { data, data_base64, metadata, metadata_base64, .. } = &mut self.payload;
        data_base64.take_if(|_| is_terminal && data.is_some());
        metadata_base64.take_if(|_| is_terminal && metadata.is_some());
        self
    }
}

impl<'a> Payload<'a> {
    fn new(data_bytes: &'a [u8], metadata_bytes: &'a [u8]) -> Self {
        let data = as_json(data_bytes);
        // On input, a metadata of null means none.
        let metadata = as_json(metadata_bytes).filter(|json| json.get() != "null");
        let is_data_exact = matches!(data, Some(Cow::Borrowed(_)));
        let is_metadata_exact = matches!(metadata, Some(Cow::Borrowed(_)));
        Self {
            data,
            data_bom: is_data_exact && data_bytes.starts_with(BYTE_ORDER_MARK.as_bytes()),
            data_base64: (!is_data_exact).then(|| BASE64_STANDARD.encode(data_bytes)),
            metadata,
            metadata_bom: is_metadata_exact && metadata_bytes.starts_with(BYTE_ORDER_MARK.as_bytes()),
            metadata_base64: (!is_metadata_exact && !metadata_bytes.is_empty())
                .then(|| BASE64_STANDARD.encode(metadata_bytes)),
        }
    }
}

/// The bytes as one line of JSON. It is borrowed if `leat append` would make the same bytes of it.
fn as_json(bytes: &[u8]) -> Option<Cow<'_, RawValue>> {
    let text = without_bom(str::from_utf8(bytes).ok()?);
    let json: &RawValue = serde_json::from_str(text).ok()?;
    if json.get().len() == text.len() && !has_line_break(text) {
        return Some(Cow::Borrowed(json));
    }
    RawValue::from_string(compact(json.get())).ok().map(Cow::Owned)
}

fn has_line_break(text: &str) -> bool {
    text.contains(['\n', '\r'])
}

/// Drops the white space outside strings. Parsing and printing again would change numbers and the order of keys.
pub fn compact(json: &str) -> String {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let is_kept = |&c: &char| {
        is_in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

/// The error without its place, which serde counts from the start of one event.
pub fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}

pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

/// An event to be stored. The aliases are the keys of KurrentDB's exports.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Typed<'a> {
    #[serde(alias = "streamId", alias = "eventStreamId")]
    stream: Option<String>,
    #[serde(alias = "eventType")]
    r#type: Option<String>,
    #[serde(borrow, deserialize_with = "null_is_a_value")]
    data: Option<&'a RawValue>,
    data_bom: bool,
    data_base64: Option<String>,
    #[serde(borrow, alias = "metaData")]
    metadata: Option<&'a RawValue>,
    metadata_bom: bool,
    metadata_base64: Option<String>,
    #[serde(alias = "eventId")]
    id: Option<String>,
    #[serde(alias = "contentType")]
    content_type: Option<String>,
    #[serde(rename = "isJson")]
    is_json: Option<bool>,
    position: Option<IgnoredAny>,
    revision: Option<IgnoredAny>,
    #[serde(rename = "eventNumber")]
    event_number: Option<u64>,
    #[serde(rename = "created")]
    _created: IgnoredAny,
    #[serde(rename = "link")]
    _link: IgnoredAny,
    #[serde(rename = "retry_count")]
    _retry_count: IgnoredAny,
    #[serde(skip)]
    is_from_flags: bool,
}

fn null_is_a_value<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// The stream and the type that flags give to every event.
#[derive(Clone, Default)]
pub struct Names {
    pub stream: Option<String>,
    pub event_type: Option<String>,
}

/// An event to be stored, and what `leat append` needs to know of it.
pub struct Parsed {
    pub event: NewEvent,
    pub stream: String,
    /// If the line gave one.
    pub id: Option<Uuid>,
    /// The line has a position or a revision, so it was read from a log.
    pub is_copy: bool,
    pub is_tombstone: bool,
    /// Its revision in KurrentDB, if it comes from one of its feeds.
    pub event_number: Option<u64>,
}

impl<'a> Typed<'a> {
    pub fn from_flags(data: &'a RawValue, metadata: Option<&'a RawValue>) -> Self {
        Self { data: Some(data), metadata, is_from_flags: true, ..Self::default() }
    }

    /// `object` is one JSON object.
    pub fn parse(object: &'a str) -> Result<Self> {
        serde_json::from_str(object).map_err(|error| match cause(&error) {
            cause if cause.starts_with("unknown field") => {
                anyhow!("{cause}: remove or rename it, for example with jq")
            }
            cause => anyhow!(cause),
        })
    }

    pub fn into_event(mut self, names: &Names) -> Result<Parsed> {
        let stream = name("stream", self.stream, &names.stream)?;
        let event_type = name("type", self.r#type, &names.event_type)?;
        // KurrentDB's feeds can hold JSON inside a string, and a string is valid data too. An empty one is no metadata.
        if self.is_json.is_some() || self.event_number.is_some() {
            self.metadata.take_if(|metadata| metadata.get() == r#""""#);
            for (key, value) in [("data", self.data), ("metadata", self.metadata)] {
                ensure!(
                    !value.is_some_and(|value| value.get().starts_with('"')),
                    "it has KurrentDB's keys, and its {key} is a string. If the string holds the JSON, unpack it, as \
                     with jq's `.data |= fromjson`. If it is the {key}, remove \"isJson\" and \"eventNumber\""
                );
            }
        }
        let declared = self.is_json.map(|is_json| if is_json { JSON } else { BINARY });
        let content_type = match self.content_type.as_deref().or(declared) {
            Some(JSON) => ContentType::Json,
            None if self.data.is_some() => ContentType::Json,
            Some(BINARY) | None => ContentType::Binary,
            Some(_) => bail!("\"content_type\" must be {JSON} or {BINARY}"),
        };
        let is_tombstone = event_type == "$streamDeleted";
        let (data, metadata) = if self.is_from_flags {
            let exact = |json: Option<&RawValue>| Vec::from(json.map_or("", RawValue::get));
            (exact(self.data), exact(self.metadata))
        } else {
            let data = bytes("data", self.data, self.data_bom, self.data_base64)?;
            (data, bytes("metadata", self.metadata, self.metadata_bom, self.metadata_base64)?)
        };
        let mut event = NewEvent::new(&stream, event_type, content_type, data).metadata(metadata);
        let id = self.id.map(|id| id.parse()).transpose().context("\"id\" is not a UUID")?;
        if let Some(id) = id {
            event = event.id(id);
        }
        let is_copy = self.position.is_some() || self.revision.is_some() || self.event_number.is_some();
        Ok(Parsed { event, stream, id, is_copy, is_tombstone, event_number: self.event_number })
    }
}

/// Takes a name from the line or from its flag. If they differ it fails: either could be meant, and a stored event
/// cannot be taken back.
fn name(key: &str, in_line: Option<String>, in_flag: &Option<String>) -> Result<String> {
    match (in_line, in_flag) {
        (Some(own), Some(given)) if own != *given => {
            bail!("its {key} is '{own}', but --{key} is '{given}': leave out one of them")
        }
        (own, given) => {
            own.or_else(|| given.clone()).with_context(|| format!("it needs \"{key}\", or --{key}"))
        }
    }
}

fn bytes(key: &str, json: Option<&RawValue>, has_bom: bool, base64: Option<String>) -> Result<Vec<u8>> {
    match (json, base64) {
        (Some(json), Some(text)) => {
            let exact = bytes(key, None, has_bom, Some(text))?;
            let is_same = as_json(&exact).is_some_and(|shown| is_same_json(&shown, json));
            ensure!(is_same, "it has both \"{key}\" and \"{key}_base64\", and they differ: remove one");
            Ok(exact)
        }
        (Some(json), None) => {
            let mark = if has_bom { BYTE_ORDER_MARK } else { "" };
            // A pretty-printed file's indentation and line ends are not part of the event.
            let text = if has_line_break(json.get()) { &compact(json.get()) } else { json.get() };
            Ok([mark, text].concat().into())
        }
        (None, _) if has_bom => bail!("it has \"{key}_bom\" without \"{key}\""),
        (None, Some(text)) => {
            BASE64_STANDARD.decode(text).with_context(|| format!("\"{key}_base64\" is not base64"))
        }
        (None, None) => Ok(Vec::new()),
    }
}

/// Allows for a tool such as jq having spelled the same value another way.
fn is_same_json(a: &RawValue, b: &RawValue) -> bool {
    let parse = |json: &RawValue| serde_json::from_str::<Value>(json.get()).ok();
    a.get() == b.get() || parse(a).zip(parse(b)).is_some_and(|(a, b)| is_same_value(&a, &b))
}

/// `1.0` is the same as `1`.
fn is_same_value(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_value(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same_value(a, b)))
        }
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(object: &str) -> Result<Parsed> {
        Typed::parse(object)?.into_event(&Names { stream: Some("s".into()), event_type: None })
    }

    #[test]
    fn a_bad_event_is_refused_with_its_cause() {
        for (object, cause) in [
            (r#"{"type":"T","dta":1}"#, "unknown field `dta`"),
            (r#"{"type":"T","eventType":"U"}"#, "duplicate field `type`"),
            (r#"{"type":7}"#, "expected a string"),
            (r#"{"data":1}"#, "it needs \"type\", or --type"),
            (r#"{"type":"T","streamId":"r"}"#, "its stream is 'r', but --stream is 's'"),
            (r#"{"type":"T","id":"7"}"#, "\"id\" is not a UUID"),
            (r#"{"type":"T","content_type":"text/xml"}"#, "must be application/json or"),
            (r#"{"type":"T","data":1,"data_base64":"Mg=="}"#, "\"data_base64\", and they differ"),
            (r#"{"type":"T","data_bom":true}"#, "\"data_bom\" without \"data\""),
            (r#"{"type":"T","metadata_base64":"*"}"#, "\"metadata_base64\" is not base64"),
            (r#"{"type":"T","isJson":true,"data":"{}"}"#, "`.data |= fromjson`"),
            (r#"{"type":"T","eventNumber":0,"data":{},"metaData":"{}"}"#, "its metadata is a string"),
        ] {
            let refusal = format!("{:#}", parse(object).map(drop).unwrap_err());
            assert!(refusal.contains(cause), "{object}: {refusal}");
        }
    }

    #[test]
    fn numbers_that_jq_has_spelled_otherwise_still_agree_with_their_bytes() {
        let exact = BASE64_STANDARD.encode("{\n\"a\": [1.0]}");
        let line = |data: &str| parse(&format!(r#"{{"type":"T","data":{data},"data_base64":"{exact}"}}"#));
        assert!(line(r#"{"a":[1]}"#).is_ok());
        assert!(
            [r#"{"a":[2]}"#, r#"{"a":[1,1]}"#, r#"{"a":[1],"b":1}"#].iter().all(|data| line(data).is_err())
        );
    }

    #[test]
    fn pretty_json_is_printed_compact_beside_its_bytes() {
        let pretty = "{\r\n  \"b\": 1.0,\n  \"a \\\" \\\\\": [ 1 ]\n}\n";
        let printed = serde_json::to_string(&Payload::new(pretty.as_bytes(), b"")).unwrap();
        let exact = BASE64_STANDARD.encode(pretty);
        assert_eq!(printed, format!(r#"{{"data":{{"b":1.0,"a \" \\":[1]}},"data_base64":"{exact}"}}"#));
    }

    #[test]
    fn json_after_a_byte_order_mark_is_printed_as_json() {
        let payload = Payload::new("\u{feff}{\"a\":1}".as_bytes(), "\u{feff}[]".as_bytes());
        let expected = r#"{"data":{"a":1},"data_bom":true,"metadata":[],"metadata_bom":true}"#;
        assert_eq!(serde_json::to_string(&payload).unwrap(), expected);
    }

    fn jumble(rng: &mut fastrand::Rng, parts: &[&[u8]], most: usize) -> Vec<u8> {
        (0..rng.usize(..=most)).flat_map(|_| parts[rng.usize(..parts.len())]).copied().collect()
    }

    #[test]
    fn any_bytes_come_back_from_a_line_exactly() {
        let parts: [&[u8]; 16] = [
            b"[",
            b"]",
            b"{}",
            b"[1.0, ",
            b"1e400",
            b"null",
            b" ",
            b"\t",
            b"\n",
            b"\r",
            b"\"",
            br#""\ud800""#,
            b"\xff",
            b"\xc2\x85",
            b"\xef\xbb\xbf",
            b"\0",
        ];
        let mut inline = 0;
        for seed in 0..50_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (data, metadata) = (jumble(&mut rng, &parts, 4), jumble(&mut rng, &parts, 4));
            let line = serde_json::to_string(&Payload::new(&data, &metadata)).unwrap();
            assert!(!line.contains(['\n', '\r']), "seed {seed}");
            let typed = Typed::parse(&line).unwrap();
            inline += usize::from(typed.data.is_some());
            assert_eq!(
                bytes("data", typed.data, typed.data_bom, typed.data_base64).unwrap(),
                data,
                "seed {seed}"
            );
            assert_eq!(
                bytes("metadata", typed.metadata, typed.metadata_bom, typed.metadata_base64).unwrap(),
                metadata,
                "seed {seed}"
            );
        }
        assert!(inline > 1_000, "only {inline} were JSON");
    }

    #[test]
    fn nesting_of_any_depth_is_carried() {
        let data = "[".repeat(1_000_000) + &"]".repeat(1_000_000);
        let line = serde_json::to_string(&Payload::new(data.as_bytes(), b"")).unwrap();
        assert_eq!(Typed::parse(&line).unwrap().data.unwrap().get(), data);
    }
}
