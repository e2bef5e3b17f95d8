//! The messages that several methods share.

use std::time::Duration;

use bytes::Bytes;
use leat_app::v1::SourceSpec;
use leat_app::{Error, Log, Payload};
use leat_domain::{
    ContentType, Entry, Event, EventId, Expected, FilterField, LOG_NAME, Offset, Pattern, Resolution,
    Revision, Source, Start, Timestamp,
};
use prost::Message;
use uuid::Uuid;

use crate::pb::{self, ErrorCode};
use crate::{Failure, Outgoing};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// Each field is copied out, since an event that shared its request's buffer would keep all of that in memory.
pub fn decode<T: Message + Default>(request: Bytes) -> Result<T, Failure> {
    T::decode(&request[..]).map_err(|error| Failure::new(ErrorCode::Malformed, error.to_string()))
}

pub fn invalid(cause: impl Into<String>) -> Error {
    Error::InvalidRequest(cause.into())
}

pub fn required<T>(field: Option<T>, name: &str) -> Result<T, Error> {
    field.ok_or_else(|| invalid(format!("the request has no {name}")))
}

pub fn event_id(bytes: &[u8]) -> Result<EventId, Error> {
    let wrong = |_| invalid(format!("an event id is {} bytes long, and a UUID has 16", bytes.len()));
    Uuid::from_slice(bytes).map(EventId).map_err(wrong)
}

pub fn duration(duration: prost_types::Duration, name: &str) -> Result<Duration, Error> {
    leat_wire::duration(duration).ok_or_else(|| invalid(format!("the {name} is negative")))
}

pub fn wire_duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

pub fn timestamp(time: prost_types::Timestamp) -> Timestamp {
    Timestamp(time.seconds.saturating_mul(MICROS_PER_SECOND).saturating_add(i64::from(time.nanos / 1_000)))
}

pub fn wire_timestamp(Timestamp(micros): Timestamp) -> Option<prost_types::Timestamp> {
    let nanos = micros.rem_euclid(MICROS_PER_SECOND) as i32 * 1_000;
    Some(prost_types::Timestamp { seconds: micros.div_euclid(MICROS_PER_SECOND), nanos })
}

pub fn start(start: Option<pb::Start>) -> Option<Start> {
    start?.at.map(|at| match at {
        pb::start::At::Offset(offset) => Start::At(Offset(offset).min(Offset::MAX)),
        pb::start::At::End(()) => Start::End,
    })
}

pub fn expected(expected: Option<pb::StreamState>) -> Expected {
    use pb::stream_state::State;
    match expected.and_then(|expected| expected.state) {
        None => Expected::Any,
        Some(State::NoStream(())) => Expected::NoStream,
        Some(State::Exists(())) => Expected::Exists,
        Some(State::Revision(revision)) => Expected::Revision(Revision(revision)),
        Some(State::Deleted(())) => Expected::SoftDeleted,
        Some(State::Tombstoned(())) => Expected::Tombstoned,
    }
}

pub fn source(source: Option<pb::Source>) -> Result<SourceSpec, Error> {
    let pb::Source { name, filter } = required(source, "source")?;
    let Some(filter) = filter else { return Ok(SourceSpec::Named(Source::named(&name)?)) };
    let field = match filter.field() {
        _ if name != LOG_NAME => return Err(invalid("only $all takes a filter")),
        pb::FilterField::Stream => FilterField::Stream,
        pb::FilterField::EventType => FilterField::EventType,
        pb::FilterField::Unspecified => return Err(invalid("the filter names no field")),
    };
    Ok(SourceSpec::Filtered(field, Pattern::new(filter.prefixes, filter.regex)?))
}

pub fn wire_source(source: &Source) -> pb::Source {
    let filter = match source {
        Source::Log(Some(filter)) => Some(filter),
        _ => None,
    };
    let filter = filter.map(|filter| {
        let field = match filter.field() {
            FilterField::Stream => pb::FilterField::Stream.into(),
            FilterField::EventType => pb::FilterField::EventType.into(),
        };
        let pattern = filter.pattern();
        pb::Filter { field, prefixes: pattern.prefixes().to_vec(), regex: pattern.regex().map(str::to_owned) }
    });
    pb::Source { name: source.to_string(), filter }
}

pub fn wire_entry(entry: &Entry) -> pb::Entry {
    let link = matches!(entry.resolution, Resolution::Target(_)).then(|| Box::new(wire_event(&entry.event)));
    pb::Entry { offset: entry.offset.0, event: Some(wire_event(entry.resolved())), link, retry_count: 0 }
}

/// An encoded `Entry`, whose resolved event has had this payload taken out.
pub fn large_entry(entry: &Entry, payload: Payload, retry_count: u32) -> Outgoing {
    with_large_event(pb::Entry { retry_count, ..wire_entry(entry) }, payload)
}

/// The entry, whose event lacks this payload.
pub fn with_large_event(mut entry: pb::Entry, payload: Payload) -> Outgoing {
    const DATA_FIELD: u32 = 7;
    const METADATA_FIELD: u32 = 8;
    const EVENT_FIELD: u32 = 2;
    let event = entry.event.take().unwrap_or_default();
    Outgoing::of_event(&event, payload, DATA_FIELD, METADATA_FIELD).inside(&entry, EVENT_FIELD)
}

/// One piece of a source, in a response whose first field holds the entries.
pub fn page<T: Message>(
    log: &Log,
    mut entries: Vec<Entry>,
    response: impl FnOnce(Vec<pb::Entry>) -> T,
) -> Outgoing {
    const ENTRIES_FIELD: u32 = 1;
    if let [entry] = &mut entries[..]
        && let Some(payload) = log.take_large_payload(entry)
    {
        return large_entry(entry, payload, 0).inside(&response(Vec::new()), ENTRIES_FIELD);
    }
    response(entries.iter().map(wire_entry).collect()).into()
}

pub fn wire_event(event: &Event) -> pb::Event {
    let content_type = match event.content_type {
        ContentType::Json => pb::ContentType::Json,
        ContentType::Binary => pb::ContentType::Binary,
    };
    pb::Event {
        position: event.position.0,
        stream: event.stream.as_str().to_owned(),
        revision: event.revision.0,
        id: Bytes::copy_from_slice(event.id.0.as_bytes()),
        r#type: event.event_type.as_str().to_owned(),
        content_type: content_type.into(),
        data: event.data.clone(),
        metadata: event.metadata.clone(),
        created: wire_timestamp(event.created),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decoded_event_keeps_nothing_of_its_request() {
        let mut request = pb::NewEvent { data: "x".into(), ..Default::default() }.encode_to_vec();
        prost::encoding::bytes::encode(999, &vec![0_u8; 1 << 20], &mut request);
        let request = Bytes::from(request);
        let event: pb::NewEvent = decode(request.clone()).unwrap();
        assert!(request.is_unique() && event.data == "x");
    }
}
