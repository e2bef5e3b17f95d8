//! A mixed session's task. No event passes through it, so none delays a request or a Pong.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use leat_domain::Event;
use leat_domain::group::Verdict;
use leat_domain::session::{self, Add, Change, Cursor, Frame, Keepalive, Limits, Topic, WaveKey};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::member::{Context, Member, Seat};
use super::{ADDS_PER_MUTATE_MAX, Mutate, Notice, Request, SUBSCRIPTIONS_MAX, WAVES_MAX, Wave};
use crate::session::census::Share;
use crate::session::driver::now;
use crate::{Error, Sessions};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct SubscriptionId(u64);

#[derive(Debug)]
enum NoCursor {}

impl Topic for SubscriptionId {
    type Cursor = NoCursor;

    const KEEPS_OWN_CURSOR: bool = true;

    fn of(_: &Event) -> impl IntoIterator<Item = Self> {
        None
    }

    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

impl Cursor for NoCursor {
    fn has_seen(&self, _: &Event) -> bool {
        match *self {}
    }

    fn entries(&self) -> usize {
        match *self {}
    }

    fn check(&self) -> Result<(), String> {
        match *self {}
    }
}

/// A notice from the machine. A `CaughtUp` comes with the gate that holds its wave's live events back.
pub(super) struct Control(Notice, Option<CancellationToken>);

impl Control {
    pub fn release(self) -> Notice {
        self.1.inspect(CancellationToken::cancel);
        self.0
    }
}

struct Gate {
    key: WaveKey,
    mutate_id: u64,
    opened: CancellationToken,
}

pub(super) struct Driver {
    machine: session::Session<SubscriptionId>,
    share: Share,
    context: Arc<Context>,
    waves: mpsc::UnboundedSender<Wave>,
    /// Dropped before the members, so that a wave can tell their end from the session's.
    replaying: FuturesUnordered<BoxFuture<'static, Gate>>,
    /// Those whose `CaughtUp` is in the machine's outbox, in its order.
    delivered: VecDeque<Gate>,
    members: HashMap<u64, Member>,
    is_half_closed: bool,
}

impl Driver {
    pub fn new(
        sessions: &Sessions,
        context: Context,
        waves: mpsc::UnboundedSender<Wave>,
    ) -> Result<Self, Error> {
        let limits = Limits {
            adds_per_mutate: ADDS_PER_MUTATE_MAX,
            topics: SUBSCRIPTIONS_MAX,
            waves: WAVES_MAX,
            ..sessions.settings.each
        };
        Ok(Self {
            machine: session::Session::new(limits, Keepalive::Presence, sessions.settings.keepalive, now()),
            share: sessions.census.enter()?,
            context: Arc::new(context),
            waves,
            replaying: FuturesUnordered::new(),
            delivered: VecDeque::new(),
            members: HashMap::new(),
            is_half_closed: false,
        })
    }

    pub async fn run<E: From<Error>>(
        mut self,
        mut requests: BoxStream<'static, Result<Request, E>>,
        control: mpsc::Sender<Control>,
    ) -> Result<(), E> {
        let log = self.context.feed.log().clone();
        let mut closing = std::pin::pin!(log.closing());
        while !self.machine.is_finished() {
            self.share.resize(self.machine.load()).map_err(Error::from)?;
            let deadline = OptionFuture::from(self.machine.next_deadline().map(|at| sleep_until(at.into())));
            let request = tokio::select! {
                () = &mut closing => return Err(Error::ShuttingDown.into()),
                request = requests.next(), if !self.is_half_closed => request,
                Some(gate) = self.replaying.next() => {
                    self.machine.wave_delivered(gate.key);
                    self.delivered.push_back(gate);
                    continue;
                }
                Ok(room) = control.reserve(), if self.machine.has_frame() => {
                    self.take_control().into_iter().zip([room]).for_each(|(next, room)| room.send(next));
                    continue;
                }
                // A request that has already arrived may be the sign of life.
                Some(()) = deadline => match (!self.is_half_closed).then(|| requests.next().now_or_never()) {
                    Some(Some(request)) => request,
                    _ => {
                        self.machine.tick(now()).map_err(Error::from)?;
                        continue;
                    }
                },
            };
            let request = request.transpose()?;
            self.handle(request).await?;
        }
        Ok(())
    }

    async fn handle(&mut self, request: Option<Request>) -> Result<(), Error> {
        match request {
            Some(Request::Mutate(mutate)) => self.mutate(mutate).await?,
            Some(Request::Settle { subscription, ids, verdict }) => {
                if let Some(settler) = self.members.get(&subscription).and_then(Member::settler) {
                    settler.settle(ids, verdict).await;
                }
                self.machine.heard(now());
            }
            Some(Request::Ping(nonce)) => _ = self.ask(session::Request::Ping(nonce))?,
            Some(Request::Pong(nonce)) => _ = self.ask(session::Request::Pong(nonce))?,
            Some(Request::Unknown) => _ = self.ask(session::Request::Unknown)?,
            None => {
                self.machine.half_close(now());
                self.is_half_closed = true;
            }
        }
        Ok(())
    }

    fn ask(&mut self, request: session::Request<SubscriptionId>) -> Result<Change<SubscriptionId>, Error> {
        Ok(self.machine.request(request, now(), |load| self.share.resize(load))?)
    }

    async fn mutate(&mut self, Mutate { id, adds, removes }: Mutate) -> Result<(), Error> {
        let change = self.ask(session::Request::Mutate(session::Mutate {
            id,
            adds: adds.iter().map(|&(id, _)| Add { topic: SubscriptionId(id), cursor: None }).collect(),
            removes: removes.into_iter().map(SubscriptionId).collect(),
            history_only: false,
        }))?;
        for SubscriptionId(removed) in change.unsubscribed {
            if let Some(member) = self.members.remove(&removed)
                && let Some(settler) = member.settler()
            {
                settler.settle(Vec::new(), Verdict::Resign).await;
            }
        }
        let Some(wave) = change.wave else { return Ok(()) };
        let (seat, history) = Seat::new(!self.members.is_empty());
        for (subscription, wish) in adds {
            let join = || Member::start(self.context.clone(), subscription, wish, seat.clone());
            self.members.entry(subscription).or_insert_with(join);
        }
        let gate = Gate { key: wave.key, mutate_id: id, opened: seat.gate() };
        let (delivered, delivery) = oneshot::channel();
        let replay = async {
            match delivery.await {
                Ok(()) => gate,
                // Only a transport that is giving the whole session up drops a wave.
                Err(_) => std::future::pending().await,
            }
        };
        self.replaying.push(replay.boxed());
        _ = self.waves.send(Wave { mutate_id: id, history, delivered });
        Ok(())
    }

    fn take_control(&mut self) -> Option<Control> {
        match self.machine.take_frame(now())? {
            Frame::CatchupComplete { mutate_id: mutate_id @ 1.. } => {
                let gate = self.delivered.pop_front_if(|gate| gate.mutate_id == mutate_id);
                Some(Control(Notice::CaughtUp { mutate_id }, gate.map(|gate| gate.opened)))
            }
            Frame::Ping(nonce) => Some(Control(Notice::Ping(nonce), None)),
            Frame::Pong(nonce) => Some(Control(Notice::Pong(nonce), None)),
            _ => None,
        }
    }
}
