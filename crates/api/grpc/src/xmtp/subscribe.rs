//! The messages of the subscriptions.

use bytes::Bytes;
use leat_app::{Error, Notice};
use leat_domain::envelope::EnvelopeTopic;
use leat_domain::session::{Ending, Frame, Mutate, Request, TopicData};
use leat_wire::xmtp::xmtpv4::message_api::subscribe_topics_response::{StatusUpdate, SubscriptionStatus};
use leat_wire::xmtp::xmtpv4::message_api::{
    EnvelopeBatch, Ping, Pong, SubscribeEnvelopesResponse, SubscribeOriginatorsResponse, SubscribeRequest,
    SubscribeResponse, SubscribeTopicsResponse, subscribe_request, subscribe_response,
    subscribe_topics_response,
};
use tonic::Status;

use super::wire;

pub(super) fn request(received: Result<SubscribeRequest, Status>) -> Result<Request<EnvelopeTopic>, Error> {
    use subscribe_request::v1::Request as Arm;

    let received = received.map_err(|status| Ending::Unreadable(status.message().to_owned()))?;
    let Some(subscribe_request::Version::V1(v1)) = received.version else {
        return Err(
            Ending::Invalid("the request has no version that this server knows; use v1".into()).into()
        );
    };
    Ok(match v1.request {
        Some(Arm::Mutate(mutate)) => Request::Mutate(Mutate {
            id: mutate.mutate_id,
            adds: wire::adds(mutate.adds),
            removes: wire::topics(&mutate.removes),
            history_only: mutate.history_only,
        }),
        Some(Arm::Ping(ping)) => Request::Ping(ping.nonce),
        Some(Arm::Pong(pong)) => Request::Pong(pong.nonce),
        None => Request::Unknown,
    })
}

pub(super) fn response(frame: Frame<TopicData<EnvelopeTopic>>) -> Option<SubscribeResponse> {
    use subscribe_response::v1::Response as Arm;
    use subscribe_response::{CatchupComplete, Envelopes, Started, TopicsLive, V1, Version};

    let arm = match frame {
        Frame::Started { keepalive } => Arm::Started(Started {
            keepalive_interval_ms: u32::try_from(keepalive.as_millis()).unwrap_or(u32::MAX),
            capabilities: Vec::new(),
        }),
        Frame::Data(TopicData::Events { mutate_id, events }) => {
            let envelopes = wire::some_envelopes(events.iter().map(|event| event.data.clone()))?;
            Arm::Envelopes(Envelopes { envelopes, mutate_id })
        }
        Frame::Data(TopicData::TopicsLive(topics)) => Arm::TopicsLive(TopicsLive {
            topics: topics.iter().map(|topic| Bytes::copy_from_slice(topic.as_bytes())).collect(),
        }),
        Frame::CatchupComplete { mutate_id } => Arm::CatchupComplete(CatchupComplete { mutate_id }),
        Frame::Ping(nonce) => Arm::Ping(Ping { nonce }),
        Frame::Pong(nonce) => Arm::Pong(Pong { nonce }),
        Frame::Heartbeat => return None,
    };
    Some(SubscribeResponse { version: Some(Version::V1(V1 { response: Some(arm) })) })
}

pub(super) fn topics_response(notice: Notice) -> Option<SubscribeTopicsResponse> {
    use subscribe_topics_response::Response as Arm;

    let update = |status: SubscriptionStatus| Arm::StatusUpdate(StatusUpdate { status: status.into() });
    let arm = match notice {
        Notice::Started => update(SubscriptionStatus::Started),
        Notice::Envelopes(stored) => {
            Arm::Envelopes(EnvelopeBatch { envelopes: wire::some_envelopes(stored)? })
        }
        Notice::CaughtUp => update(SubscriptionStatus::CatchupComplete),
        Notice::Idle => update(SubscriptionStatus::Waiting),
    };
    Some(SubscribeTopicsResponse { response: Some(arm) })
}

pub(super) fn envelopes_response(notice: Notice) -> Option<SubscribeEnvelopesResponse> {
    let envelopes = match notice {
        Notice::Started | Notice::Idle => Vec::new(),
        Notice::Envelopes(stored) => wire::some_envelopes(stored)?,
        Notice::CaughtUp => return None,
    };
    Some(SubscribeEnvelopesResponse { envelopes })
}

pub(super) fn originators_response(notice: Notice) -> Option<SubscribeOriginatorsResponse> {
    let envelopes = envelopes_response(notice)?.envelopes;
    Some(SubscribeOriginatorsResponse {
        envelopes: (!envelopes.is_empty()).then_some(EnvelopeBatch { envelopes }),
    })
}
