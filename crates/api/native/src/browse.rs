//! Listing streams, categories and types, and searching or following a source.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use leat_app::ports::{EventMark, NameCount, NameKind};
use leat_app::{Error, Found, NameQuery, StreamInfo, Update};
use leat_domain::{Conditions, SEARCH_TEXT_BYTES_MAX, Start, StreamName, Text};

use crate::wire::{self, invalid, wire_timestamp};
use crate::{Call, Outgoing, pb, streams};

pub async fn list_streams(
    call: Call,
    request: pb::ListStreamsRequest,
) -> Result<pb::ListStreamsResponse, Error> {
    let query = NameQuery { prefix: request.prefix, after: request.after, limit: request.limit };
    let listed = call.services.browser.streams(&call.caller, &query, request.include_deleted).await?;
    let streams = listed.items.iter().map(stream_info).collect();
    Ok(pb::ListStreamsResponse { streams, next: listed.next.unwrap_or_default() })
}

pub async fn get_stream(call: Call, request: pb::GetStreamRequest) -> Result<pb::GetStreamResponse, Error> {
    let info = call.services.browser.stream(&call.caller, &StreamName::new(&request.stream)?).await?;
    Ok(pb::GetStreamResponse { info: Some(stream_info(&info)) })
}

pub async fn list_categories(
    call: Call,
    request: pb::ListCategoriesRequest,
) -> Result<pb::ListCategoriesResponse, Error> {
    let query = NameQuery { prefix: request.prefix, after: request.after, limit: request.limit };
    let (categories, next) = counts(call, NameKind::Category, query).await?;
    Ok(pb::ListCategoriesResponse { categories, next })
}

pub async fn list_types(
    call: Call,
    request: pb::ListEventTypesRequest,
) -> Result<pb::ListEventTypesResponse, Error> {
    let query = NameQuery { prefix: request.prefix, after: request.after, limit: request.limit };
    let (types, next) = counts(call, NameKind::Type, query).await?;
    Ok(pb::ListEventTypesResponse { types, next })
}

async fn counts(call: Call, kind: NameKind, query: NameQuery) -> Result<(Vec<pb::NameCount>, String), Error> {
    let listed = call.services.browser.counts(&call.caller, kind, &query).await?;
    let count = |NameCount { name, events, last_created }| pb::NameCount {
        name,
        events,
        last_created: last_created.and_then(wire_timestamp),
    };
    Ok((listed.items.into_iter().map(count).collect(), listed.next.unwrap_or_default()))
}

fn stream_info(info: &StreamInfo) -> pb::StreamInfo {
    let status = match info.state {
        state if state.is_tombstoned() => pb::StreamStatus::Tombstoned,
        state if state.is_soft_deleted() => pb::StreamStatus::Deleted,
        _ => pb::StreamStatus::Active,
    };
    let mark = |mark: EventMark| pb::EventMark {
        revision: mark.revision.0,
        position: mark.position.0,
        created: wire_timestamp(mark.created),
    };
    pb::StreamInfo {
        name: info.name.to_string(),
        status: status.into(),
        events: info.events(),
        first: info.shown.map(|(first, _)| mark(first)),
        last: info.shown.map(|(_, last)| mark(last)),
        revision: info.state.last.filter(|_| status == pb::StreamStatus::Active).map(|last| last.0),
        stored_events: info.stored,
    }
}

pub async fn search(
    call: Call,
    request: pb::SearchRequest,
) -> Result<BoxStream<'static, Result<Outgoing, Error>>, Error> {
    let pb::SearchRequest { source, start, backwards, limit, resolve_links, .. } = request;
    let mut texts = request.contains.iter().chain(&request.correlation_id);
    if texts.any(|text| text.len() > SEARCH_TEXT_BYTES_MAX) {
        return Err(invalid(format!("the text to search for can be at most {SEARCH_TEXT_BYTES_MAX} bytes")));
    }
    let conditions = Conditions {
        from: request.from.map(wire::timestamp),
        until: request.until.map(wire::timestamp),
        id: if request.id.is_empty() { None } else { Some(wire::event_id(&request.id)?) },
        correlation_id: request.correlation_id,
        contains: request.contains.as_deref().map(Text::new),
    };
    let read = streams::read_of(pb::ReadRequest { source, start, backwards, limit, resolve_links })?;
    let log = call.services.log;
    let response = move |Found { entries, examined, fraction, next }| {
        let progress = Some(pb::SearchProgress { examined, fraction, next: next.map(|offset| offset.0) });
        wire::page(&log, entries, |entries| pb::SearchResponse { entries, progress })
    };
    Ok(call.services.feed.search(&call.caller, read, conditions).await?.map_ok(response).boxed())
}

pub async fn follow(
    call: Call,
    request: pb::FollowSourceRequest,
) -> Result<BoxStream<'static, Result<Outgoing, Error>>, Error> {
    let source = wire::source(request.source)?.compile()?;
    let start = wire::start(request.start).unwrap_or(Start::BEGINNING);
    let mut subscription =
        call.services.feed.subscribe(&call.caller, source, start, request.resolve_links).await?;
    let log = call.services.log;
    Ok(Box::pin(async_stream::try_stream! {
        let mut is_live = false;
        loop {
            match subscription.next().await? {
                Update::Page(page) => {
                    for piece in subscription.pieces(page) {
                        let next = Some(piece.next.0);
                        yield wire::page(&log, piece.entries, |entries| {
                            pb::FollowSourceResponse { entries, next, caught_up: false }
                        });
                    }
                }
                Update::CaughtUp => {
                    let (next, caught_up) = (Some(subscription.offset().0), !is_live);
                    is_live = true;
                    yield pb::FollowSourceResponse { entries: Vec::new(), next, caught_up }.into();
                }
            }
        }
    }))
}
