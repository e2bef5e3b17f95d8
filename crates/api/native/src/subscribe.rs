//! The session's requests and responses.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use leat_app::mixed::{self, ADDS_PER_MUTATE_MAX, Mutate, Notice, Request, Wish};
use leat_app::{ConsumerOptions, Error};
use leat_domain::Start;
use leat_domain::group::Verdict;
use leat_domain::session::Ending;
use prost::Message;

use crate::pb::subscribe_response::Response;
use crate::wire::{self, decode, required};
use crate::{Answer, Call, Failure, Messages, groups, pb};

const DEFAULT_WINDOW: usize = 100;

/// The history of one Mutate's adds, as encoded responses.
pub struct Wave(mixed::Wave);

impl Wave {
    pub fn mutate_id(&self) -> u64 {
        self.0.mutate_id
    }

    pub async fn next(&mut self) -> Option<Bytes> {
        self.0.next().await.map(|notice| response(notice).encode_to_vec().into())
    }

    /// Says that nothing sent from now on can overtake the history.
    pub fn delivered(self) {
        self.0.delivered();
    }
}

pub fn open(Call { services, caller, client }: Call, requests: Messages) -> Result<Answer, Failure> {
    let requests = requests.map(|bytes| parse(bytes?));
    let session = services.sessions.open_mixed(&services.groups, &caller, &client, requests)?;
    Ok(Answer { waves: session.waves.map(Wave).boxed(), ..Answer::of(session.notices.map_ok(response)) })
}

/// A request without the contents of its adds, which are counted before they are decoded.
#[derive(Message)]
struct Outline {
    #[prost(message, optional, tag = "1")]
    mutate: Option<MutateOutline>,
}

#[derive(Message)]
struct MutateOutline {
    #[prost(message, repeated, tag = "2")]
    adds: Vec<()>,
}

fn parse(bytes: Bytes) -> Result<Request, Failure> {
    if decode::<Outline>(bytes.clone())?.mutate.is_some_and(|mutate| mutate.adds.len() > ADDS_PER_MUTATE_MAX)
    {
        let ending = Ending::TooMany { what: "adds in one Mutate", limit: ADDS_PER_MUTATE_MAX };
        return Err(Error::from(ending).into());
    }
    Ok(request(decode(bytes)?)?)
}

fn request(request: pb::SubscribeRequest) -> Result<Request, Error> {
    use pb::subscribe_request::Request as Kind;
    Ok(match request.request {
        Some(Kind::Mutate(pb::Mutate { id, adds, removes })) => {
            let adds = adds.into_iter().map(|add| (add.subscription, wish(add.kind))).collect();
            Request::Mutate(Mutate { id, adds, removes })
        }
        Some(Kind::Settle(pb::Settle { subscription, ids, verdict: Some(kind) })) => {
            let ids = ids.iter().map(|id| wire::event_id(id)).collect::<Result<_, _>>()?;
            Request::Settle { subscription, ids, verdict: verdict(kind)? }
        }
        Some(Kind::Ping(ping)) => Request::Ping(ping.nonce),
        Some(Kind::Pong(pong)) => Request::Pong(pong.nonce),
        Some(Kind::Settle(_)) | None => Request::Unknown,
    })
}

fn wish(kind: Option<pb::add::Kind>) -> Result<Wish, Error> {
    Ok(match required(kind, "follow or consume")? {
        pb::add::Kind::Follow(follow) => Wish::Follow {
            source: wire::source(follow.source)?,
            start: wire::start(follow.start).unwrap_or(Start::BEGINNING),
            resolve_links: follow.resolve_links,
        },
        pb::add::Kind::Consume(pb::Consume { group, window, consumer_name }) => {
            let name = Some(consumer_name).filter(|name| !name.is_empty());
            name.as_deref().map_or(Ok(()), |name| leat_domain::check_name("consumer name", name))?;
            let window = if window == 0 { DEFAULT_WINDOW } else { window as usize };
            Wish::Consume { group: groups::id(group)?, options: ConsumerOptions { window, name } }
        }
    })
}

fn verdict(verdict: pb::settle::Verdict) -> Result<Verdict, Error> {
    Ok(match verdict {
        pb::settle::Verdict::Ack(()) => Verdict::Ack,
        pb::settle::Verdict::Retry(reason) => Verdict::Retry { reason },
        pb::settle::Verdict::Park(reason) => Verdict::Park { reason },
        pb::settle::Verdict::Extend(by) => Verdict::Extend(wire::duration(by, "extension")?),
    })
}

fn response(notice: Notice) -> pb::SubscribeResponse {
    let response = match notice {
        Notice::Started { keepalive } => {
            Response::Started(pb::Started { keepalive: wire::wire_duration(keepalive) })
        }
        Notice::Page { subscription, entries, next } => {
            let entries = entries.iter().map(wire::wire_entry).collect();
            Response::Events(pb::Events { subscription, entries, next: next.0 })
        }
        Notice::Deliveries { subscription, deliveries } => {
            let entries = deliveries.iter().map(|delivery| pb::Entry {
                retry_count: delivery.retry_count,
                ..wire::wire_entry(&delivery.entry)
            });
            Response::Events(pb::Events { subscription, entries: entries.collect(), next: 0 })
        }
        Notice::CaughtUp { mutate_id } => Response::CaughtUp(pb::CaughtUp { mutate_id }),
        Notice::Ended { subscription, error } => {
            Response::Ended(pb::Ended { subscription, error: Some(Failure::from(error).0) })
        }
        Notice::Ping(nonce) => Response::Ping(pb::Ping { nonce }),
        Notice::Pong(nonce) => Response::Pong(pb::Pong { nonce }),
    };
    pb::SubscribeResponse { response: Some(response) }
}
