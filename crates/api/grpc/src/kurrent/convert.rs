//! The messages that KurrentDB's services share.

use std::collections::HashMap;

use bytes::Bytes;
use leat_app::Payload;
use leat_domain::{Event, StreamName, Timestamp};
use leat_native::Outgoing;
use leat_wire::event_store::client as wire;
use prost::Message;
use tonic::Status;
use uuid::Uuid;

use super::errors::status;
use crate::status::required;

pub const TYPE_KEY: &str = "type";
pub const CONTENT_TYPE_KEY: &str = "content-type";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UuidForm {
    Structured,
    String,
}

pub fn parse_uuid(uuid: Option<&wire::Uuid>, what: &str) -> Result<Uuid, Status> {
    match required(uuid.and_then(|uuid| uuid.value.as_ref()), what)? {
        wire::uuid::Value::Structured(halves) => Ok(Uuid::from_u64_pair(
            halves.most_significant_bits.cast_unsigned(),
            halves.least_significant_bits.cast_unsigned(),
        )),
        wire::uuid::Value::String(text) => {
            Uuid::try_parse(text).map_err(|_| Status::invalid_argument(format!("the {what} is not a UUID")))
        }
    }
}

pub fn uuid(uuid: Uuid, form: UuidForm) -> wire::Uuid {
    let (most, least) = uuid.as_u64_pair();
    let value = match form {
        UuidForm::Structured => wire::uuid::Value::Structured(wire::uuid::Structured {
            most_significant_bits: most.cast_signed(),
            least_significant_bits: least.cast_signed(),
        }),
        UuidForm::String => wire::uuid::Value::String(uuid.to_string()),
    };
    wire::Uuid { value: Some(value) }
}

pub fn parse_name(identifier: Option<&wire::StreamIdentifier>) -> Result<&str, Status> {
    str::from_utf8(&required(identifier, "stream identifier")?.stream_name)
        .map_err(|_| Status::invalid_argument("the stream name is not UTF-8"))
}

pub fn parse_stream(identifier: Option<&wire::StreamIdentifier>) -> Result<StreamName, Status> {
    StreamName::new(parse_name(identifier)?).map_err(status)
}

pub fn identifier(name: &str) -> wire::StreamIdentifier {
    wire::StreamIdentifier { stream_name: Bytes::copy_from_slice(name.as_bytes()) }
}

/// A macro, since the protocols for reads and for groups each declare their own type for this message.
macro_rules! recorded_event {
    ($kind:path, $event:ident, $position:expr, $form:expr) => {{
        use $crate::kurrent::convert;
        $kind {
            id: Some(convert::uuid($event.id.0, $form)),
            stream_identifier: Some(convert::identifier($event.stream.as_str())),
            stream_revision: $event.revision.0,
            prepare_position: $position,
            commit_position: $position,
            metadata: convert::system_metadata($event),
            custom_metadata: $event.metadata.clone(),
            data: $event.data.clone(),
        }
    }};
}
pub(super) use recorded_event;

/// An encoded `ReadResp`, of a read or of a group, whose event has had this payload taken out. `read_event` lacks
/// that event.
pub fn large_event(read_event: &impl Message, recorded: &impl Message, payload: Payload) -> Outgoing {
    const DATA_FIELD: u32 = 8;
    const CUSTOM_METADATA_FIELD: u32 = 7;
    /// In `ReadEvent`, and also in `ReadResp`.
    const EVENT_FIELD: u32 = 1;
    let recorded = Outgoing::of_event(recorded, payload, DATA_FIELD, CUSTOM_METADATA_FIELD);
    recorded.inside(read_event, EVENT_FIELD).inside(&(), EVENT_FIELD)
}

/// Copies a field. A decoded field shares the call's whole receive buffer, which a stored event must not keep alive.
pub fn detached(field: &Bytes) -> Bytes {
    Bytes::copy_from_slice(field)
}

/// The `metadata` map of a recorded event.
pub fn system_metadata(event: &Event) -> HashMap<String, String> {
    HashMap::from([
        (TYPE_KEY.to_owned(), event.event_type.as_str().to_owned()),
        (CONTENT_TYPE_KEY.to_owned(), event.content_type.media_type().to_owned()),
        ("created".to_owned(), ticks(event.created).to_string()),
    ])
}

/// Tenths of a microsecond since the Unix epoch.
pub fn ticks(time: Timestamp) -> i64 {
    time.0.saturating_mul(10)
}

pub fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    let nanos = time.0.rem_euclid(1_000_000) as i32 * 1_000;
    prost_types::Timestamp { seconds: time.0.div_euclid(1_000_000), nanos }
}
