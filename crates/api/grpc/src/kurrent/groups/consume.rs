//! A consumer's call: the server sends events, and the client sends acks and nacks.

use std::pin::pin;

use futures_util::StreamExt;
use leat_app::{ConsumerOptions, Groups, Log, Settler};
use leat_domain::group::{Delivery, GroupError, GroupId, Verdict};
use leat_domain::{Event, EventId, Resolution};
use leat_wire::event_store::client::Uuid;
use leat_wire::event_store::client::persistent_subscriptions::read_req::nack::Action;
use leat_wire::event_store::client::persistent_subscriptions::read_req::options::uuid_option;
use leat_wire::event_store::client::persistent_subscriptions::read_resp::{Content, ReadEvent, read_event};
use leat_wire::event_store::client::persistent_subscriptions::{ReadReq, ReadResp, read_req, read_resp};
use tokio::sync::oneshot;
use tonic::{Request, Status, Streaming};

use super::{address, group_id, named_group, refusal};
use crate::kurrent::convert::{UuidForm, large_event, parse_uuid, recorded_event};
use crate::kurrent::errors::status;
use crate::messages::{Replies, Reply};
use crate::request::{Parts, caller, next_part, parts};
use crate::status::required;

/// Most clients ack each event in its own message. Up to this many messages that have already arrived are merged.
const ACKS_MERGED_MAX: usize = 64;

pub async fn consume(
    groups: &Groups,
    request: Request<Streaming<ReadReq>>,
) -> Result<Replies<ReadResp>, Status> {
    let caller = caller(&request);
    let name =
        request.metadata().get("connection-name").and_then(|name| name.to_str().ok()).map(str::to_owned);
    let mut requests = parts(request);
    let Some(read_req::Content::Options(options)) =
        next_part(&mut requests).await?.and_then(|first| first.content)
    else {
        return Err(Status::invalid_argument("the first message must hold the options"));
    };
    let id = named_group!(options, read_req::options::StreamOption);
    let form = match options.uuid_option.and_then(|option| option.content) {
        Some(uuid_option::Content::String(_)) => UuidForm::String,
        _ => UuidForm::Structured,
    };
    let window = usize::try_from(options.buffer_size).unwrap_or(0);
    let mut consumer = groups.join(&caller, &id, ConsumerOptions { window, name }).await.map_err(status)?;

    // A task of its own, since acks must get through while the client is not reading.
    let (failure, mut failed) = oneshot::channel();
    tokio::spawn(relay_verdicts(id.clone(), requests, consumer.settler(), failure));
    let log = groups.log().clone();
    Ok(Box::pin(async_stream::try_stream! {
        let confirmation = read_resp::SubscriptionConfirmation { subscription_id: id.to_string() };
        yield Reply::Message(ReadResp { content: Some(Content::SubscriptionConfirmation(confirmation)) });
        loop {
            let deliveries = tokio::select! {
                deliveries = consumer.next() => deliveries.map_err(status),
                Ok(status) = &mut failed, if !failed.is_terminated() => Err(status),
            };
            yield Reply::Piece(deliveries?.into_iter().map(|delivery| event_response(&log, delivery, form)).collect());
        }
    }))
}

/// A client that only half-closes the call stays a consumer. One that cancels leaves once its last ack is relayed.
async fn relay_verdicts(
    group: GroupId,
    requests: Parts<ReadReq>,
    settler: Settler,
    mut failure: oneshot::Sender<Status>,
) {
    let mut arrivals = pin!(requests.ready_chunks(ACKS_MERGED_MAX));
    loop {
        let arrived = tokio::select! {
            biased;
            arrived = arrivals.next() => arrived,
            () = failure.closed() => None,
        };
        let Some(arrived) = arrived else { return };
        let mut verdicts = Vec::new();
        let read = arrived.into_iter().try_for_each(|request| add_verdict(&group, &mut verdicts, request?));
        for (ids, verdict) in verdicts {
            settler.settle(ids, verdict).await;
        }
        if let Err(status) = read {
            _ = failure.send(status);
            return;
        }
    }
}

/// An error ends the call, after the verdicts collected so far have been relayed.
fn add_verdict(
    group: &GroupId,
    verdicts: &mut Vec<(Vec<EventId>, Verdict)>,
    request: ReadReq,
) -> Result<(), Status> {
    let stops =
        matches!(&request.content, Some(read_req::Content::Nack(nack)) if nack.action() == Action::Stop);
    let (ids, verdict) = match required(request.content, "ack or nack")? {
        read_req::Content::Options(_) => {
            return Err(Status::invalid_argument("the options came a second time"));
        }
        read_req::Content::Ack(ack) => (ack.ids, Verdict::Ack),
        read_req::Content::Nack(nack) => {
            let verdict = match nack.action() {
                Action::Skip => Verdict::Ack,
                Action::Retry | Action::Unknown | Action::Stop => Verdict::Retry { reason: nack.reason },
                Action::Park => Verdict::Park { reason: nack.reason },
            };
            (nack.ids, verdict)
        }
    };
    let parse = |id: &Uuid| parse_uuid(Some(id), "event id").map(EventId);
    let ids = ids.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    match verdicts.last_mut() {
        Some((earlier, same)) if *same == verdict => earlier.extend(ids),
        _ => verdicts.push((ids, verdict)),
    }
    if stops { Err(refusal(group.address(), group.name(), &GroupError::Dropped)) } else { Ok(()) }
}

fn event_response(
    log: &Log,
    Delivery { mut entry, retry_count, .. }: Delivery,
    form: UuidForm,
) -> Reply<ReadResp> {
    let payload = log.take_large_payload(&mut entry);
    // Here, unlike in a read, KurrentDB gives a link's target the position of the link.
    let position = entry.event.position.0;
    let recorded = |event: &Event| Some(recorded_event!(read_event::RecordedEvent, event, position, form));
    let (event, link) = match &entry.resolution {
        Resolution::Plain => (recorded(&entry.event), None),
        Resolution::Target(target) => (recorded(target), recorded(&entry.event)),
        Resolution::Dangling => (None, recorded(&entry.event)),
    };
    let count = Some(read_event::Count::RetryCount(i32::try_from(retry_count).unwrap_or(i32::MAX)));
    let position = Some(read_event::Position::CommitPosition(position));
    let others = ReadEvent { event: None, link, position, count };
    match (event, payload) {
        (Some(event), Some(payload)) => Reply::Encoded(large_event(&others, &event, payload)),
        (event, _) => {
            Reply::Message(ReadResp { content: Some(Content::Event(ReadEvent { event, ..others })) })
        }
    }
}
