//! An event as one line of JSON. Its data and metadata keep their exact bytes, both ways.

use std::ops::Not;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leat_client::{ContentType, Entry, NewEvent, Uuid};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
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
    data: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Not::not")]
    data_bom: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    data_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<&'a RawValue>,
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
}

impl<'a> Payload<'a> {
    fn new(data_bytes: &'a [u8], metadata_bytes: &'a [u8]) -> Self {
        let data = one_line_of_json(data_bytes);
        // On input, a metadata of null means none.
        let metadata = one_line_of_json(metadata_bytes).filter(|json| json.get() != "null");
        let has_other_metadata = metadata.is_none() && !metadata_bytes.is_empty();
        Self {
            data,
            data_bom: data.is_some() && data_bytes.starts_with(BYTE_ORDER_MARK.as_bytes()),
            data_base64: data.is_none().then(|| BASE64_STANDARD.encode(data_bytes)),
            metadata,
            metadata_bom: metadata.is_some() && metadata_bytes.starts_with(BYTE_ORDER_MARK.as_bytes()),
            metadata_base64: has_other_metadata.then(|| BASE64_STANDARD.encode(metadata_bytes)),
        }
    }
}

/// JSON with white space around it does not count, since `leat append` would not restore that.
fn one_line_of_json(bytes: &[u8]) -> Option<&RawValue> {
    let text = without_bom(str::from_utf8(bytes).ok()?);
    let json: &RawValue = serde_json::from_str(text).ok()?;
    (json.get().len() == text.len() && !bytes.contains(&b'\n') && !bytes.contains(&b'\r')).then_some(json)
}

pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

/// An event to be stored.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Typed<'a> {
    stream: Option<String>,
    r#type: Option<String>,
    #[serde(borrow, deserialize_with = "null_is_a_value")]
    data: Option<&'a RawValue>,
    data_bom: bool,
    data_base64: Option<String>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
    metadata_bom: bool,
    metadata_base64: Option<String>,
    id: Option<String>,
    content_type: Option<String>,
    position: Option<IgnoredAny>,
    revision: Option<IgnoredAny>,
    #[serde(rename = "created")]
    _created: IgnoredAny,
    #[serde(rename = "link")]
    _link: IgnoredAny,
    #[serde(rename = "retry_count")]
    _retry_count: IgnoredAny,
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
}

impl<'a> Typed<'a> {
    pub fn from_flags(data: &'a RawValue, metadata: Option<&'a RawValue>) -> Self {
        Self { data: Some(data), metadata, ..Self::default() }
    }

    /// `None` for a blank line. Any line may have a byte-order mark, as where files were joined.
    pub fn parse(line: &'a [u8]) -> Result<Option<Self>> {
        let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
        let text = text.context("it is not UTF-8 text: save the file as UTF-8")?;
        let text = without_bom(text).trim_end();
        if text.is_empty() {
            return Ok(None);
        }
        // serde would also accept an array, as the fields in order.
        ensure!(text.trim_start().starts_with('{'), "it is not a JSON object: each line must hold one event");
        serde_json::from_str(text).map(Some).map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            match error.is_eof() || cause == "trailing characters" {
                true => anyhow!("{cause} at column {}: each line must hold one whole event", error.column()),
                false => anyhow!("at column {}: {cause}", error.column()),
            }
        })
    }

    pub fn into_event(self, names: &Names) -> Result<Parsed> {
        let stream = name("stream", self.stream, &names.stream)?;
        let event_type = name("type", self.r#type, &names.event_type)?;
        let content_type = match self.content_type.as_deref() {
            Some(JSON) => ContentType::Json,
            None if self.data.is_some() => ContentType::Json,
            Some(BINARY) | None => ContentType::Binary,
            Some(_) => bail!("\"content_type\" must be {JSON} or {BINARY}"),
        };
        let is_tombstone = event_type == "$streamDeleted";
        let data = bytes("data", self.data, self.data_bom, self.data_base64)?;
        let metadata = bytes("metadata", self.metadata, self.metadata_bom, self.metadata_base64)?;
        let mut event = NewEvent::new(&stream, event_type, content_type, data).metadata(metadata);
        let id = self.id.map(|id| id.parse()).transpose().context("\"id\" is not a UUID")?;
        if let Some(id) = id {
            event = event.id(id);
        }
        let is_copy = self.position.is_some() || self.revision.is_some();
        Ok(Parsed { event, stream, id, is_copy, is_tombstone })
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
        (Some(_), Some(_)) => bail!("it has both \"{key}\" and \"{key}_base64\""),
        (Some(json), None) if has_bom => Ok([BYTE_ORDER_MARK, json.get()].concat().into()),
        (Some(json), None) => Ok(json.get().into()),
        (None, _) if has_bom => bail!("it has \"{key}_bom\" without \"{key}\""),
        (None, Some(text)) => {
            BASE64_STANDARD.decode(text).with_context(|| format!("\"{key}_base64\" is not base64"))
        }
        (None, None) => Ok(Vec::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(line: &[u8]) -> String {
        let names = Names { stream: Some("s".into()), event_type: None };
        format!(
            "{:#}",
            Typed::parse(line).and_then(|typed| typed.unwrap().into_event(&names).map(drop)).unwrap_err()
        )
    }

    #[test]
    fn a_bad_line_is_refused_with_its_cause() {
        for (line, cause) in [
            (&br#"{"type":"T","dta":1}"#[..], "at column 17: unknown field `dta`"),
            (br#"{"type":"T","type":"U"}"#, "duplicate field `type`"),
            (br#"{"type":7}"#, "expected a string"),
            (br#"{"data":1}"#, "it needs \"type\", or --type"),
            (br#"{"type":"T","stream":"r"}"#, "its stream is 'r', but --stream is 's'"),
            (br#"{"type":"T","id":"7"}"#, "\"id\" is not a UUID"),
            (br#"{"type":"T","content_type":"text/xml"}"#, "must be application/json or"),
            (br#"{"type":"T","data":1,"data_base64":""}"#, "both \"data\" and \"data_base64\""),
            (br#"{"type":"T","data_bom":true}"#, "\"data_bom\" without \"data\""),
            (br#"{"type":"T","metadata_base64":"*"}"#, "\"metadata_base64\" is not base64"),
            (br#"{"type":"T"}{"type":"T"}"#, "one whole event"),
            (b"{\r\n", "one whole event"),
            (br#"["s","T"]"#, "not a JSON object"),
            (b"{\"type\":\"\xe9\"}", "not UTF-8"),
            (b"{\0}\0", "not UTF-8"),
        ] {
            assert!(refusal(line).contains(cause), "{}: {}", line.escape_ascii(), refusal(line));
        }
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
            let typed = Typed::parse(line.as_bytes()).unwrap().unwrap();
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
        assert_eq!(Typed::parse(line.as_bytes()).unwrap().unwrap().data.unwrap().get(), data);
    }
}
