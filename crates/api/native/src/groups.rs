//! Managing consumer groups.

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use leat_app::{Error, GroupStatus, Log, NewGroup, Seek, Selection};
use leat_domain::group::{
    Backoff, GroupId, ParkingNote, Patch, Settings, Settlement, Strategy, Unfinished, Wait,
};
use leat_domain::{Entry, Offset, Position, Resolution, Start};

use crate::wire::{self, invalid, required, wire_duration};
use crate::{Call, Outgoing, pb};

const STRATEGIES: [(pb::Strategy, Strategy); 5] = [
    (pb::Strategy::RoundRobin, Strategy::RoundRobin),
    (pb::Strategy::DispatchToSingle, Strategy::DispatchToSingle),
    (pb::Strategy::Pinned, Strategy::Pinned),
    (pb::Strategy::PinnedByCorrelation, Strategy::PinnedByCorrelation),
    (pb::Strategy::Ordered, Strategy::Ordered),
];

pub fn id(group: Option<pb::GroupName>) -> Result<GroupId, Error> {
    let group = required(group, "group")?;
    GroupId::new(&group.source, &group.name)
        .map_err(|error| invalid(format!("the group's name is refused: {error}")))
}

pub async fn create(call: Call, request: pb::CreateGroupRequest) -> Result<(), Error> {
    let id = id(request.group)?;
    let group = NewGroup {
        source: wire::source(Some(pb::Source { name: id.address().into(), filter: request.filter }))?
            .compile()?,
        start: wire::start(request.start).unwrap_or(Start::BEGINNING),
        settings: patch(request.settings)?.applied_to(&Settings::default()),
    };
    call.services.groups.create(&call.caller, &id, group).await
}

pub async fn update(call: Call, request: pb::UpdateGroupRequest) -> Result<(), Error> {
    call.services.groups.update(&call.caller, &id(request.group)?, None, patch(request.settings)?).await
}

pub async fn delete(call: Call, request: pb::DeleteGroupRequest) -> Result<(), Error> {
    call.services.groups.delete(&call.caller, &id(request.group)?).await
}

pub async fn pause(call: Call, request: pb::PauseGroupRequest) -> Result<(), Error> {
    call.services.groups.set_paused(&call.caller, &id(request.group)?, true).await
}

pub async fn resume(call: Call, request: pb::ResumeGroupRequest) -> Result<(), Error> {
    call.services.groups.set_paused(&call.caller, &id(request.group)?, false).await
}

pub async fn seek(call: Call, request: pb::SeekGroupRequest) -> Result<(), Error> {
    let to = request.to.and_then(|to| match to {
        pb::seek_group_request::To::Start(start) => wire::start(Some(start)).map(Seek::To),
        pb::seek_group_request::To::Time(time) => Some(Seek::Time(wire::timestamp(time))),
    });
    call.services.groups.seek(&call.caller, &id(request.group)?, required(to, "start or time")?).await
}

pub async fn skip(call: Call, request: pb::SkipGroupEventRequest) -> Result<(), Error> {
    call.services
        .groups
        .settle_one(&call.caller, &id(request.group)?, Position(request.position), Settlement::Skip)
        .await
}

pub async fn park(call: Call, request: pb::ParkGroupEventRequest) -> Result<(), Error> {
    let reason = if request.reason.is_empty() { "parked by request".into() } else { request.reason };
    let (id, position) = (id(request.group)?, Position(request.position));
    call.services.groups.settle_one(&call.caller, &id, position, Settlement::Park { reason }).await
}

pub async fn replay(call: Call, request: pb::ReplayParkedRequest) -> Result<(), Error> {
    call.services.groups.replay_parked(&call.caller, &id(request.group)?, selection(request.selection)?).await
}

pub async fn discard(call: Call, request: pb::DiscardParkedRequest) -> Result<(), Error> {
    call.services
        .groups
        .discard_parked(&call.caller, &id(request.group)?, selection(request.selection)?)
        .await
}

pub async fn parked(
    call: Call,
    request: pb::ListParkedRequest,
) -> Result<BoxStream<'static, Result<Outgoing, Error>>, Error> {
    let from = Offset(request.from).min(Offset::MAX);
    let pages = call.services.groups.parked(&call.caller, &id(request.group)?, from).await?;
    Ok(pages.map_ok(move |links| parked_page(&call.services.log, links)).boxed())
}

fn parked_page(log: &Log, mut links: Vec<Entry>) -> Outgoing {
    const ENTRY_FIELD: u32 = 2;
    const EVENTS_FIELD: u32 = 1;
    if let [link @ Entry { resolution: Resolution::Target(_), .. }] = &mut links[..]
        && let Some(payload) = log.take_large_payload(link)
    {
        let mut event = parked_event(link);
        let entry = wire::with_large_event(event.entry.take().unwrap_or_default(), payload);
        return entry.inside(&event, ENTRY_FIELD).inside(&pb::ListParkedResponse::default(), EVENTS_FIELD);
    }
    pb::ListParkedResponse { events: links.iter().map(parked_event).collect() }.into()
}

pub async fn get(call: Call, request: pb::GetGroupRequest) -> Result<pb::GetGroupResponse, Error> {
    let id = id(request.group)?;
    let status = call.services.groups.status(&call.caller, &id).await?;
    let oldest = call.services.groups.oldest(&call.caller, &status).await?;
    let oldest = oldest.into_iter().map(unfinished_event).collect();
    Ok(pb::GetGroupResponse { info: Some(pb::GroupInfo { oldest, ..describe(&id, status) }) })
}

pub async fn list(call: Call, request: pb::ListGroupsRequest) -> Result<pb::ListGroupsResponse, Error> {
    let address = Some(request.source.as_str()).filter(|source| !source.is_empty());
    address.map_or(Ok(()), |address| leat_domain::check_name("source", address))?;
    let listed = call.services.groups.list(&call.caller, address).await?;
    let groups = listed.into_iter().map(|(id, status)| match status {
        Ok(status) => describe(&id, status),
        Err(damage) => {
            pb::GroupInfo { group: name(&id), trouble: Some(damage.to_string()), ..Default::default() }
        }
    });
    Ok(pb::ListGroupsResponse { groups: groups.collect() })
}

fn selection(selection: Option<pb::ParkedSelection>) -> Result<Selection, Error> {
    use pb::parked_selection::Selection as Kind;
    Ok(match required(selection.and_then(|selection| selection.selection), "selection")? {
        Kind::All(()) => Selection::All,
        Kind::Before(number) => Selection::Before(Offset(number)),
        Kind::Only(number) => Selection::Only(Offset(number)),
    })
}

fn patch(settings: Option<pb::GroupSettings>) -> Result<Patch, Error> {
    let settings = settings.unwrap_or_default();
    let strategy = STRATEGIES.into_iter().find(|&(wire, _)| wire as i32 == settings.strategy);
    if strategy.is_none() && settings.strategy != 0 {
        return Err(invalid(format!("this server has no strategy {}", settings.strategy)));
    }
    let backoff = |pb::Backoff { first, longest }| {
        let [first, longest] =
            [first, longest].map(|wait| wire::duration(wait.unwrap_or_default(), "backoff"));
        Ok::<_, Error>(Backoff { first: first?, longest: longest? })
    };
    Ok(Patch {
        strategy: strategy.map(|(_, strategy)| strategy),
        resolve_links: settings.resolve_links,
        ack_timeout: settings
            .ack_timeout
            .map(|timeout| wire::duration(timeout, "ack timeout"))
            .transpose()?,
        max_retries: settings.max_retries,
        max_consumers: settings.max_consumers,
        backoff: settings.backoff.map(backoff).transpose()?,
        hold_on_park: settings.hold_on_park,
        ..Patch::default()
    })
}

fn wire_settings(settings: &Settings) -> pb::GroupSettings {
    let strategy = STRATEGIES.into_iter().find(|&(_, strategy)| strategy == settings.strategy);
    let (first, longest) =
        settings.backoff.map(|backoff| (backoff.first, backoff.longest)).unwrap_or_default();
    pb::GroupSettings {
        strategy: strategy.map_or(0, |(wire, _)| wire.into()),
        resolve_links: Some(settings.resolve_links),
        ack_timeout: wire_duration(settings.effective_ack_timeout()),
        max_retries: Some(settings.max_retries),
        max_consumers: Some(settings.max_consumers),
        backoff: Some(pb::Backoff { first: wire_duration(first), longest: wire_duration(longest) }),
        hold_on_park: Some(settings.hold_on_park),
    }
}

fn name(id: &GroupId) -> Option<pb::GroupName> {
    Some(pb::GroupName { source: id.address().into(), name: id.name().into() })
}

fn describe(id: &GroupId, state: GroupStatus) -> pb::GroupInfo {
    let consumers = state.consumers.into_iter().map(|consumer| pb::ConsumerInfo {
        name: consumer.name.unwrap_or_default(),
        user: consumer.user.map(|user| user.to_string()).unwrap_or_default(),
        window: consumer.load.window as u64,
        in_flight: consumer.load.in_flight as u64,
        delivered: consumer.throughput.total,
        delivered_per_second: consumer.throughput.per_second,
    });
    pb::GroupInfo {
        group: name(id),
        source: Some(wire::wire_source(&state.definition.source)),
        settings: Some(wire_settings(&state.definition.settings)),
        paused: state.definition.paused,
        checkpoint: state.checkpoint.map(|offset| offset.0),
        last_offset: state.last_offset.map(|offset| offset.0),
        lag: state.lag_events.map(|events| pb::Lag { events, age: state.lag_age.and_then(wire_duration) }),
        in_flight: state.in_flight as u64,
        retrying: state.retrying as u64,
        parked: state.parked,
        held_streams: state.held_streams as u64,
        replaying: state.progress.parked.is_replaying(),
        delivered: state.throughput.total,
        delivered_per_second: state.throughput.per_second,
        consumers: consumers.collect(),
        stall: state.stall.map(|stall| stall.to_string()),
        trouble: state.trouble,
        unreachable: state.is_unreachable,
        oldest: Vec::new(),
    }
}

fn unfinished_event(event: Unfinished) -> pb::UnfinishedEvent {
    use pb::UnfinishedState as State;
    let (state, consumer, since, due) = match event.wait {
        Wait::Turn => (State::Waiting, None, None, None),
        Wait::Verdict { consumer, since, due } => {
            (State::InFlight, Some(consumer.unwrap_or_default()), Some(since), Some(due))
        }
        Wait::Backoff { due } => (State::BackingOff, None, None, Some(due)),
        Wait::Parked => (State::Held, None, None, None),
    };
    let mut described = pb::UnfinishedEvent {
        position: event.position.0,
        offset: event.offset.0,
        created: wire::wire_timestamp(event.created),
        state: state.into(),
        consumer,
        since: since.and_then(wire::wire_timestamp),
        due: due.and_then(wire::wire_timestamp),
        retry_count: event.retry_count,
        replayed: event.is_replayed,
        ..Default::default()
    };
    if let Some(details) = event.details {
        described.stream = details.stream.to_string();
        described.revision = details.revision.0;
        described.r#type = details.event_type.to_string();
        described.last_reason = details.last_reason;
    }
    described
}

fn parked_event(link: &Entry) -> pb::ParkedEvent {
    let ParkingNote { reason, offset } = ParkingNote::of(&link.event);
    let entry = (link.resolution != Resolution::Dangling).then(|| pb::Entry {
        offset: offset.0,
        event: Some(wire::wire_event(link.resolved())),
        ..pb::Entry::default()
    });
    let target = link.event.link_target().unwrap_or_else(|| link.event.reference());
    pb::ParkedEvent {
        number: link.offset.0,
        entry,
        reason,
        parked: wire::wire_timestamp(link.event.created),
        stream: target.stream.as_str().to_owned(),
        revision: target.revision.0,
    }
}
