//! The requests on a `Subscribe` call.
//!
//! A Mutate can have 100,000 adds, and the generated type would take 30 MB for them. These types read the same
//! message, but leave each add encoded until its turn.

use bytes::Bytes;
use leat_app::Error;
use leat_domain::envelope::EnvelopeTopic;
use leat_domain::session::{self, Ending};
use leat_wire::xmtp::xmtpv4::message_api::{Ping, Pong, TopicCursor};
use prost::{Message, Oneof};
use tonic::Status;

use super::wire;

#[derive(Message)]
pub(super) struct SubscribeRequest {
    #[prost(message, optional, tag = "1")]
    v1: Option<V1>,
}

#[derive(Message)]
struct V1 {
    #[prost(oneof = "Request", tags = "1, 2, 3")]
    request: Option<Request>,
}

#[derive(Oneof)]
enum Request {
    #[prost(message, tag = "1")]
    Mutate(Mutate),
    #[prost(message, tag = "2")]
    Ping(Ping),
    #[prost(message, tag = "3")]
    Pong(Pong),
}

#[derive(Message)]
struct Mutate {
    /// Each is a [`TopicCursor`].
    #[prost(bytes = "bytes", repeated, tag = "1")]
    adds: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    removes: Vec<Bytes>,
    #[prost(bool, tag = "3")]
    history_only: bool,
    #[prost(uint64, tag = "4")]
    mutate_id: u64,
}

pub(super) fn translate(
    received: Result<SubscribeRequest, Status>,
) -> Result<session::Request<EnvelopeTopic>, Error> {
    let received = received.map_err(|status| Ending::Unreadable(status.message().to_owned()))?;
    let unknown = || Ending::Invalid("the request has no version that this server knows; use v1".into());
    Ok(match received.v1.ok_or_else(unknown)?.request {
        Some(Request::Mutate(mutate)) => {
            // An add is as large as a `Bytes`, so collecting them reuses that list's memory.
            let adds = mutate.adds.into_iter().map(|encoded| TopicCursor::decode(encoded).map(wire::add));
            let adds =
                adds.collect::<Result<_, _>>().map_err(|error| Ending::Unreadable(error.to_string()))?;
            let (id, removes) = (mutate.mutate_id, wire::topics(&mutate.removes));
            session::Request::Mutate(session::Mutate { id, adds, removes, history_only: mutate.history_only })
        }
        Some(Request::Ping(ping)) => session::Request::Ping(ping.nonce),
        Some(Request::Pong(pong)) => session::Request::Pong(pong.nonce),
        None => session::Request::Unknown,
    })
}
