//! Takes calls and consumers to the node that has their group, and serves those that come from other nodes.

use leat_domain::cluster::Role;
use leat_domain::group::{ConsumerId, GroupId, Verdict};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::consumer::Application;
use super::mailbox::{Call, Message, Receipt, Signal};
use super::seat::{Outlet, Seat};
use super::{CALL_TIMEOUT, Groups, task, timed_out};
use crate::cluster::{Peer, Place, for_peer};
use crate::ports::Link;
use crate::{Answer, Error, Reply, Request};

/// Signals sent to another node in one message.
const SIGNALS_MAX: usize = 4_096;

impl Groups {
    pub(super) async fn call(&self, id: &GroupId, call: Call) -> Answer {
        let mut search = self.0.log.cluster().search(Role::Group(id.clone()));
        loop {
            self.check_running()?;
            let answer = match search.next().await? {
                Place::Here => self.call_here(id, call.clone()).await,
                Place::There(peer) => peer.ask(Request::Group(id.clone(), Box::new(call.clone()))).await,
            };
            if !(search.has_missed(&answer) || call.is_repeatable() && search.should_repeat(&answer)) {
                return answer;
            }
        }
    }

    /// Also returns the group's incarnation.
    pub(super) async fn take_seat(&self, application: &Application) -> Result<(Seat, Uuid), Error> {
        let mut search = self.0.log.cluster().search(Role::Group(application.id.clone()));
        loop {
            self.check_running()?;
            let seated = match search.next().await? {
                Place::Here => self.take_seat_here(application.clone()).await,
                Place::There(peer) => self.take_seat_at(peer, application.clone()).await,
            };
            if !search.should_repeat(&seated) {
                return seated;
            }
        }
    }

    pub(crate) async fn call_here(&self, id: &GroupId, call: Call) -> Answer {
        self.ask_task(id, |reply| Message::Call(call, reply)).await
    }

    async fn take_seat_here(&self, application: Application) -> Result<(Seat, Uuid), Error> {
        self.ask_task(&application.id.clone(), |reply| Message::Join(application, reply)).await
    }

    async fn ask_task<T>(
        &self,
        id: &GroupId,
        message: impl FnOnce(Receipt<T>) -> Message,
    ) -> Result<T, Error> {
        self.check_running()?;
        let (reply, answer) = oneshot::channel();
        {
            let mut tasks = self.0.tasks();
            // A task that broke an invariant has panicked. Its successor starts from what was saved.
            if tasks.get(id).is_none_or(mpsc::UnboundedSender::is_closed) {
                tasks.insert(id.clone(), task::spawn(self.0.clone(), id.clone()));
            }
            tasks[id].send(message(reply)).map_err(|_| Error::ShuttingDown)?;
        }
        let answer = tokio::time::timeout(CALL_TIMEOUT, answer).await.map_err(|_| timed_out())?;
        answer.map_err(|_| Error::ShuttingDown)?
    }

    /// The seat's mailbox leads to the other node, whose own seat for the consumer has the true id.
    async fn take_seat_at(&self, peer: Peer, application: Application) -> Result<(Seat, Uuid), Error> {
        let (Reply::Joined { incarnation }, link) = peer.open(Request::Join(application)).await? else {
            return Err(Error::misanswered());
        };
        let (address, mailbox) = mpsc::unbounded_channel();
        let (seat, outlet) = Seat::new(ConsumerId(0), address);
        let (groups, Link { outgoing, incoming }) = (self.clone(), link);
        self.0.tracker.spawn(async move {
            let mut receiving = std::pin::pin!(receive_batches(&peer, incoming, &outlet));
            tokio::select! {
                () = &mut receiving => {}
                () = groups.send_signals(mailbox, outgoing) => {
                    _ = outlet.send(Err(Error::ShuttingDown));
                    // The owner ends the call once it has had the last verdicts.
                    receiving.await;
                }
            }
        });
        Ok((seat, incarnation))
    }

    async fn send_signals(
        &self,
        mut mailbox: mpsc::UnboundedReceiver<Message>,
        outgoing: mpsc::Sender<Request>,
    ) {
        let mut messages = Vec::new();
        loop {
            tokio::select! {
                count = mailbox.recv_many(&mut messages, SIGNALS_MAX) => if count == 0 { return },
                // The consumer is not to blame for its node's stopping, so it resigns after what it has said.
                () = self.0.stopping.cancelled(), if !mailbox.is_closed() => {
                    mailbox.close();
                    while let Ok(message) = mailbox.try_recv() {
                        messages.push(message);
                    }
                    let resignation = Signal::Settle { ids: Vec::new(), verdict: Verdict::Resign };
                    messages.push(Message::From(ConsumerId(0), resignation, None));
                }
            }
            let (signals, _permits): (Vec<_>, Vec<_>) =
                messages.drain(..).filter_map(Message::into_signal).unzip();
            // If the call has ended, the other half of this relay is about to find out.
            _ = outgoing.send(Request::Signals(signals)).await;
        }
    }

    /// Keeps a seat for another node's consumer, for as long as the call lasts.
    pub(crate) async fn host(&self, application: Application, link: Link<Answer, Request>) {
        let Link { outgoing, mut incoming } = link;
        let (mut seat, incarnation) = match self.take_seat_here(application).await {
            Ok(seated) => seated,
            Err(error) => return drop(outgoing.send(Err(for_peer(error))).await),
        };
        let membership = seat.membership.clone();
        let deliver = async {
            let mut answer = Ok(Reply::Joined { incarnation });
            while let is_last = answer.is_err()
                && outgoing.send(answer).await.is_ok()
                && !is_last
            {
                answer = seat
                    .next()
                    .await
                    .map(|(deliveries, cost)| Reply::Batch { deliveries, cost })
                    .map_err(for_peer);
            }
        };
        let listen = async {
            while let Some(Request::Signals(signals)) = incoming.recv().await {
                for signal in signals {
                    match signal {
                        Signal::Settle { ids, verdict } => membership.settle(ids, verdict).await,
                        signal => membership.signal(signal),
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = listen => {}
            () = deliver => {}
        }
    }
}

async fn receive_batches(peer: &Peer, mut incoming: mpsc::Receiver<Answer>, outlet: &Outlet) {
    let ending = loop {
        match peer.next_answer(&mut incoming).await {
            Some(Ok(Reply::Batch { deliveries, cost })) => _ = outlet.send(Ok((deliveries, cost))),
            Some(Err(error)) => break error,
            Some(Ok(_)) | None => break Error::NoOwner(peer.unanswered().to_string()),
        }
    };
    _ = outlet.send(Err(ending));
}
