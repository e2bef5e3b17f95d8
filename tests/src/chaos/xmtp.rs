//! Publishers and XIP-83 sessions.

use bytes::Bytes;
use leat_wire::xmtp::xmtpv4::envelopes::client_envelope::Payload;
use prost::Message;

use super::actor::{Actor, patiently};
use super::history::{Append, Id, Outcome, Source};
use crate::xmtp::client::*;

pub const ORIGINATOR: u32 = 100;
const TOPICS: usize = 6;

fn stream_of(number: usize) -> String {
    format!("xmtp.group-{number:032x}")
}

/// A message ends in its id.
fn message(number: usize, id: Id) -> PayerEnvelope {
    let mut client = group_message(number as u32, 1, 0);
    if let Some(Payload::GroupMessage(GroupMessageInput { v1: Some(input) })) = &mut client.payload {
        input.data = [&input.data[..], &id.to_be_bytes()].concat().into();
    }
    paid_by(1, ORIGINATOR, &client)
}

/// Its topic's number, and its id.
fn identify(envelope: &OriginatorEnvelope) -> (usize, Id) {
    let payer = PayerEnvelope::decode(unsigned(envelope).payer_envelope_bytes).unwrap();
    let client = ClientEnvelope::decode(payer.unsigned_client_envelope).unwrap();
    let Some(Payload::GroupMessage(input)) = client.payload else { panic!("{client:?} was never published") };
    let id = Id::from_be_bytes(*input.v1.unwrap().data.last_chunk().unwrap());
    (usize::from(client.aad.unwrap().target_topic[16]), id)
}

pub fn id_of_stored(data: Bytes) -> Id {
    identify(&OriginatorEnvelope::decode(data).unwrap()).1
}

/// A publish that gets no answer is repeated once, at another node. The history would show a second copy.
pub async fn publish(mut actor: Actor) {
    let mut channel = actor.dial();
    while !actor.calm.is_cancelled() {
        let number = actor.random.usize(..TOPICS);
        let ids: Vec<Id> = (0..actor.random.usize(1..=2)).map(|_| actor.random.u128(..) | 1).collect();
        let batch = Vec::from_iter(ids.iter().map(|&id| message(number, id)));
        let mut answer = patiently(try_publish(channel.clone(), batch.clone())).await;
        if answer.is_none() {
            channel = actor.dial();
            answer = patiently(try_publish(channel.clone(), batch)).await;
        }
        let outcome = answer.map_or(Outcome::Unknown, |_| Outcome::Acknowledged(None));
        actor.history().appends.push(Append { stream: stream_of(number), ids, at: None, outcome });
        if outcome == Outcome::Unknown {
            channel = actor.dial();
            actor.pause(300).await;
        }
        actor.pause(60).await;
    }
}

/// Follows every topic from its own cursor, and keeps dropping one and adding it again.
pub async fn follow(mut actor: Actor, name: &'static str) {
    let key = |number: usize| (name.to_owned(), Source::Stream(stream_of(number)));
    actor.history().subscribers.extend((0..TOPICS).map(|number| (key(number), Vec::new())));
    let mut cursors = [0; TOPICS];
    loop {
        if let Some(mut stream) = patiently(Stream::open_on(actor.dial())).await {
            let resume =
                |number: usize, cursors: &[u64]| from(number as u32, &[(ORIGINATOR, cursors[number])]);
            stream.mutate(mutate(1, (0..TOPICS).map(|number| resume(number, &cursors)).collect(), &[]));
            let mut dropped = None;
            while let Some(response) = patiently(stream.try_next()).await.flatten() {
                match response {
                    Response::Envelopes(frame) => {
                        for (envelope, sequence) in frame.envelopes.iter().zip(sequences(&frame.envelopes)) {
                            let (number, id) = identify(envelope);
                            cursors[number] = sequence;
                            actor.history().subscribers.get_mut(&key(number)).unwrap().push(id);
                        }
                    }
                    Response::CatchupComplete(subscribe_response::CatchupComplete { mutate_id }) => {
                        actor.pause(200).await;
                        stream.mutate(match dropped.take() {
                            Some(number) => mutate(mutate_id + 1, vec![resume(number, &cursors)], &[]),
                            None => mutate(
                                mutate_id + 1,
                                vec![],
                                &[*dropped.insert(actor.random.usize(..TOPICS)) as u32],
                            ),
                        });
                    }
                    _ => {}
                }
            }
        }
        actor.pause(300).await;
    }
}
