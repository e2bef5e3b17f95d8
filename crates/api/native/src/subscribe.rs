//! The session's requests and responses.

use futures_util::{StreamExt, TryStreamExt};
use leat_app::v1::{self, Add, Response, Settle, SubscriptionId, SubscriptionSpec};
use leat_app::{ConsumerOptions, Error, Input};
use leat_domain::Start;
use leat_domain::group::Verdict;
use leat_domain::session::{Mutate, Request};

use crate::wire::{self, decode, required};
use crate::{Answer, Call, Failure, Messages, Outgoing, groups, pb};

const DEFAULT_WINDOW: usize = 100;

/// The history of one Mutate's adds, as encoded responses.
pub struct Wave(v1::Wave);

impl Wave {
    pub fn mutate_id(&self) -> u64 {
        self.0.mutate_id
    }

    pub async fn next(&mut self) -> Option<Outgoing> {
        self.0.next().await.map(wire_response)
    }

    /// The transport calls this once nothing that it sends later can overtake the history.
    pub fn delivered(self) {
        self.0.delivered();
    }
}

pub fn open(Call { services, caller, client }: Call, requests: Messages) -> Result<Answer, Failure> {
    let requests = requests.map(|bytes| Ok::<_, Failure>(request(decode(bytes?)?)?));
    let session = services.sessions.open_v1(&services.groups, &caller, &client, requests)?;
    Ok(Answer {
        waves: session.waves.map(Wave).boxed(),
        ..Answer::of(session.responses.map_ok(wire_response))
    })
}

fn request(request: pb::SubscribeRequest) -> Result<v1::Request, Error> {
    use pb::subscribe_request::Request as Kind;
    let request = match request.request {
        Some(Kind::Mutate(pb::Mutate { id, adds, removes })) => {
            let add = |add: pb::Add| Add { id: SubscriptionId(add.subscription), spec: spec(add.kind) };
            let adds = adds.into_iter().map(add).collect();
            let removes = removes.into_iter().map(SubscriptionId).collect();
            Request::Mutate(Mutate { id, adds, removes, history_only: false })
        }
        Some(Kind::Settle(pb::Settle { subscription, ids, verdict: Some(kind) })) => {
            let ids = ids.iter().map(|id| wire::event_id(id)).collect::<Result<_, _>>()?;
            let settle = Settle { subscription: SubscriptionId(subscription), ids, verdict: verdict(kind)? };
            return Ok(Input::Delivery(settle));
        }
        Some(Kind::Ping(ping)) => Request::Ping(ping.nonce),
        Some(Kind::Pong(pong)) => Request::Pong(pong.nonce),
        Some(Kind::Settle(_)) | None => Request::Unknown,
    };
    Ok(Input::Control(request))
}

fn spec(kind: Option<pb::add::Kind>) -> Result<SubscriptionSpec, Error> {
    Ok(match required(kind, "follow or consume")? {
        pb::add::Kind::Follow(follow) => SubscriptionSpec::Follow {
            source: wire::source(follow.source)?,
            start: wire::start(follow.start).unwrap_or(Start::BEGINNING),
            resolve_links: follow.resolve_links,
        },
        pb::add::Kind::Consume(pb::Consume { group, window, consumer_name }) => {
            let name = Some(consumer_name).filter(|name| !name.is_empty());
            name.as_deref().map_or(Ok(()), |name| leat_domain::check_name("consumer name", name))?;
            let window = if window == 0 { DEFAULT_WINDOW } else { window as usize };
            SubscriptionSpec::Consume { group: groups::id(group)?, options: ConsumerOptions { window, name } }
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

fn wire_response(response: Response) -> Outgoing {
    use pb::subscribe_response::Response as Kind;
    let kind = match response {
        Response::Started { keepalive } => {
            Kind::Started(pb::Started { keepalive: wire::wire_duration(keepalive) })
        }
        Response::Page { subscription, entries, next } => {
            let entries = entries.iter().map(wire::wire_entry).collect();
            Kind::Events(pb::Events { subscription, entries, next: next.0 })
        }
        Response::Deliveries { subscription, deliveries } => {
            let entries = deliveries.iter().map(|delivery| pb::Entry {
                retry_count: delivery.retry_count,
                ..wire::wire_entry(&delivery.entry)
            });
            Kind::Events(pb::Events { subscription, entries: entries.collect(), next: 0 })
        }
        Response::Large { subscription, entry, payload, retry_count, next } => {
            const ENTRIES_FIELD: u32 = 2;
            const EVENTS_FIELD: u32 = 2;
            let events = pb::Events { subscription, entries: Vec::new(), next: next.unwrap_or_default().0 };
            let events = wire::large_entry(&entry, payload, retry_count).inside(&events, ENTRIES_FIELD);
            return events.inside(&pb::SubscribeResponse::default(), EVENTS_FIELD);
        }
        Response::CaughtUp { mutate_id } => Kind::CaughtUp(pb::CaughtUp { mutate_id }),
        Response::Ended { subscription, error } => {
            Kind::Ended(pb::Ended { subscription, error: Some(Failure::from(error).0) })
        }
        Response::Ping(nonce) => Kind::Ping(pb::Ping { nonce }),
        Response::Pong(nonce) => Kind::Pong(pb::Pong { nonce }),
    };
    pb::SubscribeResponse { response: Some(kind) }.into()
}
