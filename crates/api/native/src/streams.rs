//! Appending, reading, deleting, and stream metadata.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use leat_app::{Error, Read};
use leat_domain::{
    APPEND_EVENTS_MAX, ContentType, Direction, EventId, EventType, InvalidWrite, MetadataFields, NewEvent,
    Source, Start, StreamName, Write, Written,
};
use uuid::Uuid;

use crate::wire::{self, decode, invalid, required};
use crate::{Answer, Call, Failure, Messages, Outgoing, pb};

pub async fn append(call: Call, request: Bytes) -> Result<pb::AppendResponse, Failure> {
    let written = call.services.appender.write(&call.caller, parse(request)?).await?;
    Ok(pb::AppendResponse { appended: Some(appended(written)) })
}

pub fn append_batches(call: Call, requests: Messages) -> Result<Answer, Failure> {
    let stored = call.services.appender.write_series(call.caller, requests.map(|request| parse(request?)));
    Ok(Answer::of(stored.map_ok(|written| pb::AppendBatchesResponse { appended: Some(appended(written)) })))
}

/// Parses a request of `Append` or of `AppendBatches`, which have the same fields.
fn parse(request: Bytes) -> Result<Write, Failure> {
    Ok(write_of(required(decode::<pb::AppendRequest>(request)?.batch, "batch")?)?)
}

fn appended(written: Written) -> pb::Appended {
    let revisions = written.revisions.into_iter().filter_map(|(stream, revision)| {
        Some(pb::StreamRevision { stream: stream.to_string(), revision: revision?.0 })
    });
    pb::Appended { position: written.position.0, revisions: revisions.collect() }
}

fn write_of(batch: pb::Batch) -> Result<Write, Error> {
    if batch.events.len().max(batch.checks.len()) > APPEND_EVENTS_MAX {
        return Err(InvalidWrite::TooManyEvents.into());
    }
    let check = |check: pb::Check| Ok((StreamName::new(&check.stream)?, wire::expected(check.expected)));
    let checks = batch.checks.into_iter().map(check).collect::<Result<_, Error>>()?;
    let event = |(index, event)| new_event(event).map_err(|error| invalid(format!("event {index}: {error}")));
    let events = batch.events.into_iter().enumerate().map(event).collect::<Result<_, _>>()?;
    Ok(Write::append_across(checks, events)?)
}

fn new_event(event: pb::NewEvent) -> Result<(StreamName, NewEvent), Error> {
    let content_type = match pb::ContentType::try_from(event.content_type) {
        Ok(pb::ContentType::Json) => ContentType::Json,
        Ok(pb::ContentType::Binary | pb::ContentType::Unspecified) => ContentType::Binary,
        Err(_) => return Err(invalid(format!("this server has no content type {}", event.content_type))),
    };
    let (id, event_type) = (id_or_new(&event.id)?, EventType::new(&event.r#type)?);
    let new =
        NewEvent { id, event_type, content_type, data: event.data, metadata: event.metadata, origin: None };
    Ok((StreamName::new(&event.stream)?, new))
}

fn id_or_new(id: &[u8]) -> Result<EventId, Error> {
    if id.is_empty() { Ok(EventId(Uuid::new_v4())) } else { wire::event_id(id) }
}

pub async fn read(
    call: Call,
    request: pb::ReadRequest,
) -> Result<BoxStream<'static, Result<Outgoing, Error>>, Error> {
    let pages = call.services.feed.read(&call.caller, read_of(request)?).await?.pages();
    let log = call.services.log;
    Ok(pages.map_ok(move |entries| wire::page(&log, entries, |entries| pb::ReadResponse { entries })).boxed())
}

pub fn read_of(request: pb::ReadRequest) -> Result<Read, Error> {
    let (direction, near_end) = match request.backwards {
        true => (Direction::Backwards, Start::End),
        false => (Direction::Forwards, Start::BEGINNING),
    };
    Ok(Read {
        source: wire::source(request.source)?.compile()?,
        start: wire::start(request.start).unwrap_or(near_end),
        direction,
        count: request.limit.unwrap_or(u64::MAX),
        resolve_links: request.resolve_links,
    })
}

pub async fn delete(call: Call, request: pb::DeleteStreamRequest) -> Result<pb::DeleteStreamResponse, Error> {
    let (stream, expected) = (StreamName::new(&request.stream)?, wire::expected(request.expected));
    let write = if request.tombstone {
        Write::Tombstone { stream, expected }
    } else {
        Write::Delete { stream, expected }
    };
    Ok(pb::DeleteStreamResponse {
        position: call.services.appender.write(&call.caller, write).await?.position.0,
    })
}

fn metadata_stream(stream: &str) -> Result<StreamName, Error> {
    StreamName::new(stream)?
        .metadata_stream()
        .ok_or_else(|| invalid("a metadata stream has no metadata of its own"))
}

pub async fn metadata(
    call: Call,
    request: pb::GetStreamMetadataRequest,
) -> Result<pb::GetStreamMetadataResponse, Error> {
    let source = Source::Stream(metadata_stream(&request.stream)?);
    let read =
        Read { source, start: Start::End, direction: Direction::Backwards, count: 1, resolve_links: false };
    let newest = match call.services.feed.read(&call.caller, read).await {
        Err(Error::StreamNotFound(_)) => None,
        reading => reading?.next().await?.and_then(|mut entries| entries.pop()).map(|entry| entry.event),
    };
    let fields = newest.as_deref().map(MetadataFields::of).unwrap_or_default();
    let metadata = pb::StreamMetadata {
        max_count: fields.max_count,
        max_age: fields.max_age.and_then(|age| age.try_into().ok()),
        truncate_before: fields.truncate_before,
        custom_json: fields.custom,
    };
    Ok(pb::GetStreamMetadataResponse {
        metadata: Some(metadata),
        revision: newest.map(|event| event.revision.0),
    })
}

pub async fn set_metadata(
    call: Call,
    request: pb::SetStreamMetadataRequest,
) -> Result<pb::SetStreamMetadataResponse, Error> {
    let metadata = required(request.metadata, "metadata")?;
    let max_age = metadata.max_age.map(|age| wire::duration(age, "max age")).transpose()?;
    let fields = MetadataFields {
        truncate_before: metadata.truncate_before,
        max_count: metadata.max_count,
        max_age,
        custom: metadata.custom_json,
    };
    let event = NewEvent {
        id: id_or_new(&request.id)?,
        event_type: EventType::metadata(),
        content_type: ContentType::Json,
        data: fields.to_json().map_err(InvalidWrite::from)?,
        metadata: Bytes::new(),
        origin: None,
    };
    let write =
        Write::append(metadata_stream(&request.stream)?, wire::expected(request.expected), vec![event]);
    let written = call.services.appender.write(&call.caller, write).await?;
    let revision = written.revisions.first().and_then(|&(_, revision)| revision).unwrap_or_default();
    Ok(pb::SetStreamMetadataResponse { revision: revision.0 })
}
