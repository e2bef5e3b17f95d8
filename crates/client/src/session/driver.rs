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

use super::set::{ADD_BYTES_MAX, SubscriptionSet};
use super::{Delivery, Subscription, SubscriptionId, Subscriptions, Update, UpdateBatch};
use crate::builder::WAIT_MAX;
use crate::error::required;
use crate::event::duration;
use crate::pb::settle::Verdict;
use crate::pb::subscribe_request::Request;
use crate::pb::subscribe_response::Response;
use crate::retry::{Attempts, Pauses};
use crate::{Client, Entry, Error, ErrorKind, Result, Results, pb};

/// Keeps Pings and Pongs well under the rate that the server allows.
const HEARTBEAT_INTERVAL_MIN: Duration = Duration::from_millis(25);

#[derive(Debug)]
pub(super) enum Command {
    Add(Vec<(SubscriptionId, Subscription)>),
    Remove(SubscriptionId),
    Settle(SubscriptionId, Bytes, Verdict),
    Close(oneshot::Sender<Result<()>>),
}

/// The user has ended the session: by `close`, which awaits this reply, or by dropping it, with no reply.
struct Closing(Option<oneshot::Sender<Result<()>>>);

pub(super) struct Driver {
    client: Client,
    handle: Subscriptions,
    /// Unbounded, so that a verdict need not wait. The driver takes commands at once, and the groups' windows limit how
    /// many verdicts there can be.
    commands: mpsc::UnboundedReceiver<Command>,
    batches: mpsc::Sender<Result<UpdateBatch>>,
    /// Updates not yet handed to the user. No response is read until this is empty.
    waiting: VecDeque<UpdateBatch>,
    set: SubscriptionSet,
    pauses: Pauses,
    /// When to add the suspended subscriptions again.
    resume_at: Option<Instant>,
    is_interrupted: bool,
    /// Whether the newest verdict went to the call that is still open. If not, the server may not have it.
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
    heartbeat: Option<Request>,
    /// The server must hear something this often.
    heartbeat_interval: Duration,
    sent_at: Instant,
    /// When the server was last heard from. Time in which we were not reading responses does not count as silence.
    heard_at: Instant,
    has_pinged: bool,
}

impl Call {
    fn restart_silence(&mut self) {
        self.heard_at = Instant::now();
        self.has_pinged = false;
    }
}

impl Driver {
    pub fn new(
        client: Client,
        handle: Subscriptions,
        commands: mpsc::UnboundedReceiver<Command>,
        batches: mpsc::Sender<Result<UpdateBatch>>,
    ) -> Self {
        Self {
            client,
            handle,
            commands,
            batches,
            waiting: VecDeque::new(),
            set: SubscriptionSet::default(),
            pauses: Pauses::new(),
            resume_at: None,
            is_interrupted: false,
            verdicts: Verdicts::None,
        }
    }

    pub async fn run(mut self) {
        let mut pause = Duration::ZERO;
        let (Closing(reply), call) = loop {
            let connector = self.client.connector.clone();
            let connecting = async move {
                tokio::time::sleep(pause).await;
                connector.get().await
            };
            let error = match self.while_connecting(connecting).await {
                Err(closing) => break (closing, None),
                Ok(Err(error)) => error,
                Ok(Ok(connection)) => {
                    let mut call = self.open();
                    match self.run_call(&mut call).await {
                        Ok(closing) => break (closing, Some(call)),
                        Err(error) => {
                            connection.retire();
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
        let outcome = self.close(call, reply.is_some()).await;
        if let Some(reply) = reply {
            _ = reply.send(outcome);
        }
    }

    /// Takes the user's commands and hands over updates until `step` is done.
    async fn while_connecting<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Closing> {
        let mut step = std::pin::pin!(step);
        let batches = self.batches.clone();
        loop {
            tokio::select! {
                done = &mut step => return Ok(done),
                Some(command) = self.commands.recv() => self.handle_command(command)?,
                Ok(room) = batches.reserve(), if !self.waiting.is_empty() => {
                    room.send(Ok(self.waiting.pop_front().unwrap_or_default()));
                }
                () = batches.closed() => return Err(Closing(None)),
            }
        }
    }

    fn open(&self) -> Call {
        let (requests, outgoing) = mpsc::channel(1);
        let responses = self.client.open("Subscribe", None, ReceiverStream::new(outgoing).boxed());
        let now = Instant::now();
        let heartbeat_interval = self.client.connector.keepalive();
        Call {
            requests,
            responses,
            heartbeat: None,
            heartbeat_interval,
            sent_at: now,
            heard_at: now,
            has_pinged: false,
        }
    }

    async fn run_call(&mut self, call: &mut Call) -> Result<Closing> {
        let keepalive = self.client.connector.keepalive();
        let batches = self.batches.clone();
        let requests = call.requests.clone();
        loop {
            let is_reading = self.waiting.is_empty();
            let silence_deadline = call.heard_at + keepalive * if call.has_pinged { 2 } else { 1 };
            let has_request = call.heartbeat.is_some() || self.set.has_request();
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => {
                    if let Err(closing) = self.handle_command(command) {
                        return Ok(closing);
                    }
                }
                () = batches.closed() => return Ok(Closing(None)),
                // A request is built only when it can be sent, so that it holds all the changes until then.
                Ok(room) = requests.reserve(), if has_request => {
                    if let Some(request) = call.heartbeat.take().or_else(|| self.set.take_request()) {
                        room.send(encode(request));
                        call.sent_at = Instant::now();
                    }
                }
                () = sleep_until(call.sent_at + call.heartbeat_interval), if !has_request => {
                    call.heartbeat = Some(Request::Pong(pb::Pong::default()));
                }
                Some(()) = OptionFuture::from(self.resume_at.map(sleep_until)) => {
                    self.resume_at = None;
                    self.set.resume();
                }
                Ok(room) = batches.reserve(), if !is_reading => {
                    room.send(Ok(self.waiting.pop_front().unwrap_or_default()));
                    call.restart_silence();
                }
                response = call.responses.try_next(), if is_reading => {
                    let ended = || Error::unanswered(ErrorKind::Unavailable, "the server ended the session");
                    call.restart_silence();
                    self.handle_response(response?.ok_or_else(ended)?, call)?;
                }
                () = sleep_until(silence_deadline), if is_reading => {
                    if std::mem::replace(&mut call.has_pinged, true) {
                        let cause = format!("the server has been silent for {:?}", 2 * keepalive);
                        return Err(Error::unanswered(ErrorKind::Unavailable, cause));
                    }
                    // After a pause of the whole process, the Ping still gets its full time.
                    call.heard_at = Instant::now() - keepalive;
                    call.heartbeat = Some(Request::Ping(pb::Ping::default()));
                }
            }
        }
    }

    fn handle_command(&mut self, command: Command) -> Result<(), Closing> {
        match command {
            Command::Add(wave) => {
                let wave = wave.into_iter().map(|(id, subscription)| (id, subscription.kind));
                let (fitting, huge): (Vec<_>, Vec<_>) =
                    wave.partition(|(_, kind)| kind.encoded_len() <= ADD_BYTES_MAX);
                let refusal = || {
                    Error::new(ErrorKind::LimitExceeded, "the subscription's names or filter are too long")
                };
                self.queue_updates(0, huge.into_iter().map(|(id, _)| Update::Ended(id, refusal())).collect());
                self.set.add(fitting);
            }
            Command::Remove(id) => self.set.remove(id),
            Command::Settle(id, event, verdict) => {
                let is_queued = self.set.settle(id, event, verdict);
                self.verdicts = if is_queued { Verdicts::Sent } else { Verdicts::Lost };
            }
            Command::Close(reply) => return Err(Closing(Some(reply))),
        }
        Ok(())
    }

    fn handle_response(&mut self, response: pb::SubscribeResponse, call: &mut Call) -> Result<()> {
        match response.response {
            Some(Response::Started(started)) => {
                call.heartbeat_interval =
                    (duration(started.keepalive) / 2).clamp(HEARTBEAT_INTERVAL_MIN, WAIT_MAX);
            }
            Some(Response::Events(events)) => self.handle_events(events)?,
            Some(Response::CaughtUp(caught_up)) => {
                let ids = self.set.caught_up(caught_up.mutate_id);
                if !ids.is_empty() {
                    self.pauses = Pauses::new();
                    self.is_interrupted = false;
                }
                self.queue_updates(0, ids.into_iter().map(Update::CaughtUp).collect());
            }
            Some(Response::Ended(ended)) => {
                let error = Error::from_wire(required(ended.error, "error")?);
                let Some(id) = self.set.id_of(ended.subscription) else { return Ok(()) };
                if error.is_retryable() {
                    self.set.suspend(id);
                    self.end_generations([id]);
                    self.resume_at = self.resume_at.or_else(|| Some(Instant::now() + self.pauses.next()));
                    self.queue_updates(0, vec![Update::Suspended(id, error)]);
                } else {
                    self.set.remove(id);
                    self.queue_updates(0, vec![Update::Ended(id, error)]);
                }
            }
            Some(Response::Ping(pb::Ping { nonce })) => {
                call.heartbeat = Some(Request::Pong(pb::Pong { nonce }))
            }
            Some(Response::Pong(_)) | None => {}
        }
        Ok(())
    }

    fn handle_events(&mut self, events: pb::Events) -> Result<()> {
        let Some(subscription) = self.set.id_of(events.subscription) else { return Ok(()) };
        let is_follower = self.set.advance(subscription, events.next);
        let update = |entry: pb::Entry| {
            let retry_count = entry.retry_count;
            let entry = Entry::from_wire(entry)?;
            if is_follower {
                return Ok(Update::Entry(subscription, entry));
            }
            let id = Bytes::copy_from_slice(entry.link.as_deref().unwrap_or(&entry.event).id.as_bytes());
            let commands = self.handle.commands.clone();
            Ok(Update::Delivery(subscription, Delivery { entry, retry_count, subscription, id, commands }))
        };
        let has_passed_over =
            events.entries.last().is_none_or(|last| events.next.saturating_sub(last.offset) > 1);
        let mut updates: Vec<Update> = events.entries.into_iter().map(update).collect::<Result<_>>()?;
        if has_passed_over && self.handle.active.lock().wanting_progress.contains(&subscription) {
            updates.push(Update::Progress(subscription, events.next));
        }
        let generation = self.handle.active.lock().current.get(&subscription).copied().unwrap_or_default();
        self.queue_updates(generation, updates);
        Ok(())
    }

    fn queue_updates(&mut self, generation: u64, updates: Vec<Update>) {
        if !updates.is_empty() {
            self.waiting.push_back(UpdateBatch { generation, updates: updates.into_iter() });
        }
    }

    fn end_generations(&self, ids: impl IntoIterator<Item = SubscriptionId>) {
        let mut active = self.handle.active.lock();
        for id in ids {
            active.current.entry(id).and_modify(|generation| *generation += 1);
        }
    }

    fn interrupt(&mut self, error: Error) {
        self.end_generations(self.set.consumers());
        self.set.reset();
        self.resume_at = None;
        if self.verdicts == Verdicts::Sent {
            self.verdicts = Verdicts::Lost;
        }
        if !std::mem::replace(&mut self.is_interrupted, true) {
            self.queue_updates(0, vec![Update::Interrupted(error)]);
        }
    }

    /// Hands over what has arrived, and then the error.
    async fn fail(self, error: Error) {
        let Self { commands, waiting, batches, .. } = self;
        drop(commands);
        for batch in waiting.into_iter().map(Ok).chain([Err(error)]) {
            _ = batches.send(batch).await;
        }
    }

    /// `resign` is false for a dropped session. Its consumers then do not leave their groups cleanly, so their
    /// unsettled events count a retry. One of those events may be what made the program fail.
    async fn close(mut self, call: Option<Call>, resign: bool) -> Result<()> {
        while let Ok(command) = self.commands.try_recv() {
            _ = self.handle_command(command);
        }
        let outcome = match call {
            Some(Call { requests, responses, .. }) => {
                self.set.remove_for_close(resign);
                let set = &mut self.set;
                let send = async move {
                    while let Some(request) = set.take_request() {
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
