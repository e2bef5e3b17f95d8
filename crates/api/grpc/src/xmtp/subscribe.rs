//! The responses of the subscriptions.

use bytes::BytesMut;
use leat_app::{EnvelopeFrame, EnvelopeList, Notice};
use leat_domain::envelope::EnvelopeTopic;
use leat_domain::session::{Frame, TopicData};
use leat_native::{Layout, Outgoing};
use leat_wire::xmtp::xmtpv4::message_api::subscribe_topics_response::{StatusUpdate, SubscriptionStatus};
use leat_wire::xmtp::xmtpv4::message_api::{
    Ping, Pong, SubscribeEnvelopesResponse, SubscribeOriginatorsResponse, SubscribeResponse,
    SubscribeTopicsResponse, subscribe_response, subscribe_topics_response,
};

use crate::messages::Reply;

/// In every response, the way to the envelopes leads through the first field of each message.
const FIRST_FIELD: u32 = 1;

/// The topics share one buffer, since there may be 100,000.
fn topics_live(topics: &[EnvelopeTopic]) -> subscribe_response::TopicsLive {
    let mut all = BytesMut::with_capacity(topics.iter().map(|topic| topic.as_bytes().len()).sum());
    let share = |topic: &EnvelopeTopic| {
        all.extend_from_slice(topic.as_bytes());
        all.split().freeze()
    };
    subscribe_response::TopicsLive { topics: topics.iter().map(share).collect() }
}

pub(super) fn response(frame: EnvelopeFrame<EnvelopeTopic>) -> Option<Reply<SubscribeResponse>> {
    use subscribe_response::v1::Response as Arm;
    use subscribe_response::{CatchupComplete, Envelopes, Started, V1, Version};

    let arm = match frame {
        Frame::Started { keepalive } => Arm::Started(Started {
            keepalive_interval_ms: u32::try_from(keepalive.as_millis()).unwrap_or(u32::MAX),
            capabilities: Vec::new(),
        }),
        Frame::Data(TopicData::Events { mutate_id, events }) => {
            let arm =
                Outgoing::of_envelopes(&Envelopes { envelopes: Vec::new(), mutate_id }, events, Layout::Bare);
            return Some(Reply::Encoded(arm.inside(&(), FIRST_FIELD).inside(&(), FIRST_FIELD)));
        }
        Frame::Data(TopicData::TopicsLive(topics)) => Arm::TopicsLive(topics_live(&topics)),
        Frame::CatchupComplete { mutate_id } => Arm::CatchupComplete(CatchupComplete { mutate_id }),
        Frame::Ping(nonce) => Arm::Ping(Ping { nonce }),
        Frame::Pong(nonce) => Arm::Pong(Pong { nonce }),
        Frame::Heartbeat => return None,
    };
    Some(Reply::Message(SubscribeResponse { version: Some(Version::V1(V1 { response: Some(arm) })) }))
}

pub(super) fn topics_response(notice: Notice) -> Option<Reply<SubscribeTopicsResponse>> {
    let status = match notice {
        Notice::Started => SubscriptionStatus::Started,
        Notice::Envelopes(list) => return Some(in_batch(list)),
        Notice::CaughtUp => SubscriptionStatus::CatchupComplete,
        Notice::Idle => SubscriptionStatus::Waiting,
    };
    let update = subscribe_topics_response::Response::StatusUpdate(StatusUpdate { status: status.into() });
    Some(Reply::Message(SubscribeTopicsResponse { response: Some(update) }))
}

pub(super) fn envelopes_response(notice: Notice) -> Option<Reply<SubscribeEnvelopesResponse>> {
    without_status(notice, |list| Reply::Encoded(Outgoing::of_envelopes(&(), list, Layout::Bare)))
}

pub(super) fn originators_response(notice: Notice) -> Option<Reply<SubscribeOriginatorsResponse>> {
    without_status(notice, in_batch)
}

/// For the calls whose only sign of life is an empty response.
fn without_status<T: Default>(notice: Notice, encode: fn(EnvelopeList) -> Reply<T>) -> Option<Reply<T>> {
    match notice {
        Notice::Started | Notice::Idle => Some(Reply::Message(T::default())),
        Notice::Envelopes(list) => Some(encode(list)),
        Notice::CaughtUp => None,
    }
}

/// A response that holds an `EnvelopeBatch`.
fn in_batch<T>(list: EnvelopeList) -> Reply<T> {
    Reply::Encoded(Outgoing::of_envelopes(&(), list, Layout::Bare).inside(&(), FIRST_FIELD))
}
