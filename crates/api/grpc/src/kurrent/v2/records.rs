//! A v2 record as an event that v1 can read.

use leat_domain::{ContentType, EventId, EventType, NewEvent};
use leat_wire::kurrentdb::protocol::v2::streams::{AppendRecord, SchemaFormat};
use prost_types::value::Kind;
use serde_json::{Map, Value};
use tonic::Status;
use unicode_normalization::is_nfc;
use uuid::Uuid;

use super::bad_request;
use crate::kurrent::convert::detached;

/// The schema's name becomes the type. The properties, with the schema among them, become JSON metadata.
pub fn parse_record(record: AppendRecord) -> Result<NewEvent, Status> {
    let id = match &record.record_id {
        Some(id) => {
            Uuid::try_parse(id).map_err(|_| bad_request("record_id", "the record id is not a UUID".into()))?
        }
        None => Uuid::new_v4(),
    };
    let schema = record.schema.ok_or_else(|| bad_request("schema", "the record has no schema".into()))?;
    let format = match schema.format() {
        SchemaFormat::Json => "Json",
        SchemaFormat::Protobuf => "Protobuf",
        SchemaFormat::Avro => "Avro",
        SchemaFormat::Bytes => "Bytes",
        SchemaFormat::Unspecified => {
            return Err(bad_request("schema.format", "the schema has no format".into()));
        }
    };
    let event_type =
        EventType::new(&schema.name).map_err(|error| bad_request("schema.name", error.to_string()))?;
    if !is_nfc(&schema.name) || !schema.name.chars().all(|c| c.is_alphanumeric() || "_.$:-".contains(c)) {
        let rule = "a schema name must be in Unicode NFC, and hold only letters, digits and _.$:-";
        return Err(bad_request("schema.name", rule.into()));
    }
    let content_type =
        if schema.format() == SchemaFormat::Json { ContentType::Json } else { ContentType::Binary };
    let mut properties = object(record.properties);
    let schema_properties = [
        ("$schema.name", Some(schema.name)),
        ("$schema.format", Some(format.into())),
        ("$schema.id", schema.id),
    ];
    for (key, value) in schema_properties {
        let Some(value) = value.map(Value::String) else { continue };
        if properties.get(key).is_some_and(|given| *given != value) {
            return Err(bad_request(
                "properties",
                format!("the property {key} contradicts the record's schema"),
            ));
        }
        properties.insert(key.into(), value);
    }
    let metadata = Value::Object(properties).to_string().into();
    Ok(NewEvent {
        id: EventId(id),
        event_type,
        content_type,
        data: detached(&record.data),
        metadata,
        origin: None,
    })
}

fn object(fields: impl IntoIterator<Item = (String, prost_types::Value)>) -> Map<String, Value> {
    fields.into_iter().map(|(key, value)| (key, json(value))).collect()
}

/// Follows protobuf's JSON mapping. The recursion is bounded, since the decoder limits nesting.
fn json(value: prost_types::Value) -> Value {
    const EXACT_INTEGER_MAX: f64 = (1_u64 << 53) as f64;
    match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::NumberValue(number)) if number.fract() == 0.0 && number.abs() <= EXACT_INTEGER_MAX => {
            (number as i64).into()
        }
        Some(Kind::NumberValue(number)) if number.is_finite() => number.into(),
        Some(Kind::NumberValue(number)) => number.to_string().replace("inf", "Infinity").into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(json).collect(),
        Some(Kind::StructValue(fields)) => object(fields.fields).into(),
    }
}
