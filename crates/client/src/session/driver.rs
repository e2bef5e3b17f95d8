//! A session's task: it keeps a call open, and keeps it alive whether or not the updates are being read.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;

use super::roster::{ADD_BYTES_MAX, Roster};
use super::{Delivery, Parcel, Subscription, SubscriptionId, Subscriptions, Update};
use crate::builder::WAIT_MAX;
use crate::error::required;
use crate::event::duration;
use crate::pb::settle::Verdict;
use crate::pb::subscribe_request::Request;
use crate::pb::subscribe_response::Response;
use crate::retry::{Attempts, Pauses};
use crate::{Client, Entry, Error, ErrorKind, Result, Results, pb};

/// Keeps signs of life well under the rate that the server allows.
const SIGN_PAUSE_MIN: Duration = Duration::from_millis(25);

#[derive(Debug)]
pub(super) enum Command {
    Add(Vec<(SubscriptionId, Subscription)>),
    Remove(SubscriptionId),
    Settle(SubscriptionId, Bytes, Verdict),
    Close(oneshot::Sender<Result<()>>),
}

/// Why the session ends. Without a reply to send, it was dropped.
struct Leaving(Option<oneshot::Sender<Result<()>>>);

pub(super) struct Driver {
    client: Client,
    handle: Subscriptions,
    /// Unbounded, so that a verdict need not wait. Each is taken at once, and the groups' windows bound them.
    commands: mpsc::UnboundedReceiver<Command>,
    parcels: mpsc::Sender<Result<Parcel>>,
    /// No response is read while any waits here.
    waiting: VecDeque<Parcel>,
    roster: Roster,
    pauses: Pauses,
    /// When to add the resting subscriptions again.
    wake: Option<Instant>,
    is_interrupted: bool,
    /// Whether the newest verdict is on a call that still stands. If not, the server may not have it.
    verdicts: Verdicts,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdicts {
    None,
    Sent,
    Lost,
}

struct Call {
    requests: mpsc::Sender<Bytes>,
    responses: Results<pb::SubscribeResponse>,
    /// A Ping or a Pong that is to go next.
    sign: Option<Request>,
    /// The server must hear something this often.
    sign_pause: Duration,
    sent_at: Instant,
    /// Time in which the responses were not being read does not count as silence.
    heard_at: Instant,
    has_pinged: bool,
}

impl Driver {
    pub fn new(
        client: Client,
        handle: Subscriptions,
        commands: mpsc::UnboundedReceiver<Command>,
        parcels: mpsc::Sender<Result<Parcel>>,
    ) -> Self {
        let (waiting, roster, pauses) = (VecDeque::new(), Roster::default(), Pauses::new());
        let verdicts = Verdicts::None;
        Self {
            client,
            handle,
            commands,
            parcels,
            waiting,
            roster,
            pauses,
            wake: None,
            is_interrupted: false,
            verdicts,
        }
    }

    pub async fn run(mut self) {
        let mut pause = Duration::ZERO;
        let (Leaving(reply), call) = loop {
            let links = self.client.links.clone();
            let connecting = async move {
                tokio::time::sleep(pause).await;
                links.get().await
            };
            let error = match self.meanwhile(connecting).await {
                Err(leaving) => break (leaving, None),
                Ok(Err(error)) => error,
                Ok(Ok(link)) => {
                    let mut call = self.open();
                    match self.converse(&mut call).await {
                        Ok(leaving) => break (leaving, Some(call)),
                        Err(error) => {
                            link.spend();
                            error
                        }
                    }
                }
            };
            if !error.is_retryable() {
                return self.fail(error).await;
            }
            self.interrupt(error);
            pause = self.pauses.next();
        };
        let outcome = self.leave(call, reply.is_some()).await;
        reply.map(|reply| reply.send(outcome));
    }

    /// Serves the user until `step` is done.
    async fn meanwhile<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Leaving> {
        let (mut step, parcels) = (std::pin::pin!(step), self.parcels.clone());
        loop {
            tokio::select! {
                done = &mut step => return Ok(done),
                Some(command) = self.commands.recv() => self.obey(command)?,
                Ok(room) = parcels.reserve(), if !self.waiting.is_empty() => {
                    room.send(Ok(self.waiting.pop_front().unwrap_or_default()));
                }
                () = parcels.closed() => return Err(Leaving(None)),
            }
        }
    }

    fn open(&self) -> Call {
        let (requests, outgoing) = mpsc::channel(1);
        let responses = self.client.open("Subscribe", None, ReceiverStream::new(outgoing).boxed());
        let (now, sign_pause) = (Instant::now(), self.client.links.keepalive());
        Call { requests, responses, sign: None, sign_pause, sent_at: now, heard_at: now, has_pinged: false }
    }

    async fn converse(&mut self, call: &mut Call) -> Result<Leaving> {
        let (keepalive, parcels, requests) =
            (self.client.links.keepalive(), self.parcels.clone(), call.requests.clone());
        loop {
            let is_reading = self.waiting.is_empty();
            let patience = call.heard_at + keepalive * if call.has_pinged { 2 } else { 1 };
            let has_request = call.sign.is_some() || self.roster.has_request();
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => {
                    if let Err(leaving) = self.obey(command) {
                        return Ok(leaving);
                    }
                }
                () = parcels.closed() => return Ok(Leaving(None)),
                // A request is made up only when it can go, so all that came meanwhile goes in it.
                Ok(room) = requests.reserve(), if has_request => {
                    if let Some(request) = call.sign.take().or_else(|| self.roster.take_request()) {
                        room.send(encode(request));
                        call.sent_at = Instant::now();
                    }
                }
                () = sleep_until(call.sent_at + call.sign_pause), if !has_request => {
                    call.sign = Some(Request::Pong(pb::Pong::default()));
                }
                Some(()) = OptionFuture::from(self.wake.map(sleep_until)) => {
                    self.wake = None;
                    self.roster.wake();
                }
                Ok(room) = parcels.reserve(), if !is_reading => {
                    room.send(Ok(self.waiting.pop_front().unwrap_or_default()));
                    (call.heard_at, call.has_pinged) = (Instant::now(), false);
                }
                response = call.responses.try_next(), if is_reading => {
                    let ended = || Error::unanswered(ErrorKind::Unavailable, "the server ended the session");
                    (call.heard_at, call.has_pinged) = (Instant::now(), false);
                    self.hear(response?.ok_or_else(ended)?, call)?;
                }
                () = sleep_until(patience), if is_reading => {
                    if std::mem::replace(&mut call.has_pinged, true) {
                        let cause = format!("the server has been silent for {:?}", 2 * keepalive);
                        return Err(Error::unanswered(ErrorKind::Unavailable, cause));
                    }
                    // After a pause of the whole process, the Ping still gets its full time.
                    call.heard_at = Instant::now() - keepalive;
                    call.sign = Some(Request::Ping(pb::Ping::default()));
                }
            }
        }
    }

    fn obey(&mut self, command: Command) -> Result<(), Leaving> {
        match command {
            Command::Add(wave) => {
                let wave = wave.into_iter().map(|(id, Subscription(kind))| (id, kind));
                let (fitting, huge): (Vec<_>, Vec<_>) =
                    wave.partition(|(_, kind)| kind.encoded_len() <= ADD_BYTES_MAX);
                let refusal = || {
                    Error::new(ErrorKind::LimitExceeded, "the subscription's names or filter are too long")
                };
                self.tell(0, huge.into_iter().map(|(id, _)| Update::Ended(id, refusal())).collect());
                self.roster.add(fitting);
            }
            Command::Remove(id) => self.roster.remove(id),
            Command::Settle(id, event, verdict) => {
                let is_queued = self.roster.settle(id, event, verdict);
                self.verdicts = if is_queued { Verdicts::Sent } else { Verdicts::Lost };
            }
            Command::Close(reply) => return Err(Leaving(Some(reply))),
        }
        Ok(())
    }

    fn hear(&mut self, response: pb::SubscribeResponse, call: &mut Call) -> Result<()> {
        match response.response {
            Some(Response::Started(started)) => {
                call.sign_pause = (duration(started.keepalive) / 2).clamp(SIGN_PAUSE_MIN, WAIT_MAX);
            }
            Some(Response::Events(events)) => self.hear_events(events)?,
            Some(Response::CaughtUp(caught_up)) => {
                let ids = self.roster.caught_up(caught_up.mutate_id);
                if !ids.is_empty() {
                    (self.pauses, self.is_interrupted) = (Pauses::new(), false);
                }
                self.tell(0, ids.into_iter().map(Update::CaughtUp).collect());
            }
            Some(Response::Ended(ended)) => {
                let error = Error::from_wire(required(ended.error, "error")?);
                let Some(id) = self.roster.id_of(ended.subscription) else { return Ok(()) };
                if error.is_retryable() {
                    self.roster.rest(id);
                    self.end_rounds([id]);
                    self.wake = self.wake.or_else(|| Some(Instant::now() + self.pauses.next()));
                    self.tell(0, vec![Update::Suspended(id, error)]);
                } else {
                    self.roster.remove(id);
                    self.tell(0, vec![Update::Ended(id, error)]);
                }
            }
            Some(Response::Ping(pb::Ping { nonce })) => call.sign = Some(Request::Pong(pb::Pong { nonce })),
            Some(Response::Pong(_)) | None => {}
        }
        Ok(())
    }

    fn hear_events(&mut self, events: pb::Events) -> Result<()> {
        let Some(subscription) = self.roster.id_of(events.subscription) else { return Ok(()) };
        let is_follower = self.roster.advance(subscription, events.next);
        let update = |entry: pb::Entry| {
            let (retry_count, entry) = (entry.retry_count, Entry::from_wire(entry)?);
            if is_follower {
                return Ok(Update::Entry(subscription, entry));
            }
            let id = Bytes::copy_from_slice(entry.link.as_deref().unwrap_or(&entry.event).id.as_bytes());
            let commands = self.handle.commands.clone();
            Ok(Update::Delivery(subscription, Delivery { entry, retry_count, subscription, id, commands }))
        };
        let updates = events.entries.into_iter().map(update).collect::<Result<_>>()?;
        let round = self.handle.wanted.lock().current.get(&subscription).copied().unwrap_or_default();
        self.tell(round, updates);
        Ok(())
    }

    fn tell(&mut self, round: u64, updates: Vec<Update>) {
        self.waiting.extend((!updates.is_empty()).then(|| Parcel { round, updates: updates.into_iter() }));
    }

    fn end_rounds(&self, ids: impl IntoIterator<Item = SubscriptionId>) {
        let mut wanted = self.handle.wanted.lock();
        ids.into_iter().for_each(|id| _ = wanted.current.entry(id).and_modify(|round| *round += 1));
    }

    fn interrupt(&mut self, error: Error) {
        self.end_rounds(self.roster.consumers());
        self.roster.start_over();
        self.wake = None;
        if self.verdicts == Verdicts::Sent {
            self.verdicts = Verdicts::Lost;
        }
        if !std::mem::replace(&mut self.is_interrupted, true) {
            self.tell(0, vec![Update::Interrupted(error)]);
        }
    }

    /// Hands over what has arrived, and then the error.
    async fn fail(self, error: Error) {
        let Self { commands, waiting, parcels, .. } = self;
        drop(commands);
        for parcel in waiting.into_iter().map(Ok).chain([Err(error)]) {
            _ = parcels.send(parcel).await;
        }
    }

    /// A dropped session's consumers do not resign: it may be one of their events that made the program fail.
    async fn leave(mut self, call: Option<Call>, resign: bool) -> Result<()> {
        while let Ok(command) = self.commands.try_recv() {
            _ = self.obey(command);
        }
        let outcome = match call {
            Some(Call { requests, responses, .. }) => {
                self.roster.wind_up(resign);
                let roster = &mut self.roster;
                let send = async move {
                    while let Some(request) = roster.take_request() {
                        _ = requests.send(encode(request)).await;
                    }
                    Ok(())
                };
                let drain = responses.try_for_each(|_| std::future::ready(Ok(())));
                Attempts::new(self.client.timeout)
                    .waiting(async { tokio::try_join!(send, drain).map(drop) })
                    .await
            }
            None => Ok(()),
        };
        match self.verdicts {
            Verdicts::None => Ok(()),
            Verdicts::Sent => outcome,
            Verdicts::Lost => Err(Error::unanswered(
                ErrorKind::Unavailable,
                "the consumer lost its place in the group, so the events that it settled last may come again",
            )),
        }
    }
}

fn encode(request: Request) -> Bytes {
    pb::SubscribeRequest { request: Some(request) }.encode_to_vec().into()
}
