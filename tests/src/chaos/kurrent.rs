//! Writers, subscribers and consumers that speak KurrentDB's protocol.

use std::collections::HashMap;
use std::time::Duration;

use leat_wire::event_store::client::persistent_subscriptions as groups;
use leat_wire::event_store::client::persistent_subscriptions::persistent_subscriptions_client::PersistentSubscriptionsClient;
use leat_wire::event_store::client::streams::append_req::options::ExpectedStreamRevision;
use leat_wire::event_store::client::streams::read_req::options::{self, all_options::AllOption};
use leat_wire::event_store::client::streams::streams_client::StreamsClient;
use leat_wire::event_store::client::streams::{ReadReq, append_req, append_resp, read_req, read_resp};
use leat_wire::event_store::client::{Empty, Uuid as WireId, uuid::Value};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use uuid::Uuid;

use super::actor::{Actor, patiently};
use super::history::{Append, Entry, GroupStep, Id, Outcome, Source};
use super::xmtp;
use crate::harness::{Server, raw};

pub const INDEX: &str = "$idx-user-even";
/// Few, so that writers often race for a revision.
const STREAMS: usize = 12;
const TRIES_MAX: usize = 5;
const BULK_EVENTS: usize = 1_200;

fn id_of(id: Option<WireId>) -> Id {
    let Some(Value::String(text)) = id.and_then(|id| id.value) else { panic!("an event has no id") };
    text.parse::<Uuid>().unwrap().as_u128()
}

fn entry_of(content: read_resp::Content) -> Option<Entry> {
    let read_resp::Content::Event(read) = content else { return None };
    let event = read.event.unwrap();
    let stream = String::from_utf8(event.stream_identifier.unwrap().stream_name.into()).unwrap();
    let id = if stream.starts_with("xmtp.") { xmtp::id_of_stored(event.data) } else { id_of(event.id) };
    Some(Entry { position: event.commit_position, stream, revision: event.stream_revision, id })
}

pub async fn whole_log(server: &Server) -> Option<Vec<Entry>> {
    Some(raw::read(server, raw::all()).await.ok()?.into_iter().filter_map(entry_of).collect())
}

/// Most appends expect a revision. Each is repeated on other nodes until it has an answer, but for a few
/// that are abandoned in mid-call.
pub async fn write(mut actor: Actor) {
    let (mut lengths, mut channels) = (HashMap::<String, u64>::new(), [actor.dial(), actor.dial()]);
    while !actor.calm.is_cancelled() {
        let stream = format!("account-{}", actor.random.usize(..STREAMS));
        let ids: Vec<Id> = (0..actor.random.usize(1..=3)).map(|_| actor.random.u128(1..)).collect();
        let at = Some(lengths.get(&stream).copied().unwrap_or(0)).filter(|_| actor.random.u8(..4) > 0);
        let mut append = Append { stream, ids, at, outcome: Outcome::Unknown };
        if actor.random.u8(..20) == 0 {
            let patience = Duration::from_micros(actor.random.u64(..3_000));
            _ = timeout(patience, send(channels[0].clone(), &append)).await;
        } else {
            for _ in 0..TRIES_MAX {
                if let Some((outcome, length)) = send(channels[0].clone(), &append).await {
                    append.outcome = outcome;
                    lengths.insert(append.stream.clone(), length);
                    break;
                }
                channels[0] = actor.dial();
                actor.pause(300).await;
            }
        }
        let outcome = append.outcome;
        actor.history().appends.push(append);
        if let Outcome::Acknowledged(Some(position)) = outcome {
            match newest_position(channels[1].clone()).await {
                Some(found) => actor.history().fresh_reads.push((position, found)),
                None => channels[1] = actor.dial(),
            }
        }
        actor.pause(20).await;
    }
}

/// Appends that span more than a page. Few of their events are in the index, or the group could not keep up.
pub async fn write_in_bulk(mut actor: Actor) {
    while !actor.calm.is_cancelled() {
        let id = |number: usize| (actor.random.u128(2..) & !1) | u128::from(!number.is_multiple_of(200));
        let ids = (0..BULK_EVENTS).map(id).collect();
        let mut append = Append { stream: "bulk".into(), ids, at: None, outcome: Outcome::Unknown };
        for _ in 0..TRIES_MAX {
            if let Some((outcome, _)) = send(actor.dial(), &append).await {
                append.outcome = outcome;
                break;
            }
            actor.pause(300).await;
        }
        actor.history().appends.push(append);
        actor.calm.clone().run_until_cancelled(actor.pause(10_000)).await;
    }
}

/// Also returns how long the stream then was.
async fn send(channel: Channel, append: &Append) -> Option<(Outcome, u64)> {
    use append_resp::{success, wrong_expected_version as wrong};
    let event = |&id: &Id| {
        let mut event = raw::proposed("Posted", format!(r#"{{"even":{}}}"#, id.is_multiple_of(2)));
        event.metadata.insert("content-type".into(), "application/json".into());
        append_req::ProposedMessage { id: raw::id(Uuid::from_u128(id)), ..event }
    };
    let mut requests = raw::append_requests(&append.stream, append.ids.iter().map(event).collect());
    if let (Some(append_req::Content::Options(options)), Some(at)) = (&mut requests[0].content, append.at) {
        let expected = at
            .checked_sub(1)
            .map_or(ExpectedStreamRevision::NoStream(Empty {}), ExpectedStreamRevision::Revision);
        options.expected_stream_revision = Some(expected);
    }
    let answer = patiently(StreamsClient::new(channel).append(tokio_stream::iter(requests))).await?;
    Some(match answer.into_inner().result.unwrap() {
        append_resp::Result::Success(append_resp::Success {
            current_revision_option: Some(success::CurrentRevisionOption::CurrentRevision(last)),
            position_option: Some(success::PositionOption::Position(position)),
        }) => (Outcome::Acknowledged(Some(position.commit_position)), last + 1),
        append_resp::Result::WrongExpectedVersion(append_resp::WrongExpectedVersion {
            current_revision_option: Some(wrong::CurrentRevisionOption::CurrentRevision(last)),
            ..
        }) => (Outcome::Refused, last + 1),
        other => panic!("{append:?} was answered with {other:?}"),
    })
}

fn starting_at(start: AllOption, options: read_req::Options) -> read_req::Options {
    let all = options::AllOptions { all_option: Some(start) };
    read_req::Options { stream_option: Some(options::StreamOption::All(all)), ..options }
}

async fn newest_position(channel: Channel) -> Option<u64> {
    let mut options = starting_at(AllOption::End(Empty {}), raw::all());
    options.set_read_direction(options::ReadDirection::Backwards);
    options.count_option = Some(options::CountOption::Count(1));
    let mut answers =
        patiently(StreamsClient::new(channel).read(ReadReq { options: Some(options) })).await?.into_inner();
    let newest = patiently(answers.message()).await?.and_then(|answer| entry_of(answer.content?));
    Some(newest.map_or(0, |entry| entry.position))
}

/// Resumes from its last position after any failure.
pub async fn subscribe(mut actor: Actor, source: Source) {
    let options = raw::subscription(match source {
        Source::Category(category) => raw::filtered("", &[&format!("$idx-ce-{category}")]),
        Source::Index => raw::filtered("", &[INDEX]),
        Source::Log | Source::Stream(_) => raw::all(),
    });
    let (key, mut start) = (("a subscriber".to_owned(), source), AllOption::Start(Empty {}));
    actor.history().subscribers.insert(key.clone(), Vec::new());
    loop {
        let request = ReadReq { options: Some(starting_at(start, options.clone())) };
        if let Some(mut answers) = patiently(StreamsClient::new(actor.dial()).read(request)).await {
            while let Some(answer) = patiently(answers.get_mut().message()).await.flatten() {
                let Some(Entry { position, id, .. }) = entry_of(answer.content.unwrap()) else { continue };
                actor.history().subscribers.get_mut(&key).unwrap().push(id);
                start = AllOption::Position(options::Position {
                    commit_position: position,
                    prepare_position: position,
                });
            }
        }
        actor.pause(300).await;
    }
}

/// Acks most events, and has a few retried.
pub async fn consume(mut actor: Actor, group: &'static str) {
    use groups::read_req::{Ack, Content, Nack, Options, nack, options as consumer};
    loop {
        let (requests, outbox) = mpsc::unbounded_channel();
        let send = |content: Content| _ = requests.send(groups::ReadReq { content: Some(content) });
        send(Content::Options(Options {
            stream_option: raw::identifier(INDEX).map(consumer::StreamOption::StreamIdentifier),
            group_name: group.into(),
            buffer_size: 10,
            uuid_option: Some(consumer::UuidOption {
                content: Some(consumer::uuid_option::Content::String(Empty {})),
            }),
        }));
        let mut client = PersistentSubscriptionsClient::new(actor.dial());
        if let Some(mut answers) = patiently(client.read(UnboundedReceiverStream::new(outbox))).await {
            while let Some(answer) = patiently(answers.get_mut().message()).await.flatten() {
                let Some(groups::read_resp::Content::Event(delivery)) = answer.content else { continue };
                let ids = Vec::from_iter(delivery.event.unwrap().id);
                let id = id_of(ids.first().cloned());
                actor.history().group.push(GroupStep::Delivered(id));
                if actor.random.u8(..50) == 0 {
                    send(Content::Nack(Nack {
                        ids,
                        action: nack::Action::Retry.into(),
                        ..Default::default()
                    }));
                } else {
                    actor.history().group.push(GroupStep::Acked(id));
                    send(Content::Ack(Ack { ids, ..Default::default() }));
                }
            }
        }
        actor.pause(300).await;
    }
}
