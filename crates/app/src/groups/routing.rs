//! Takes calls and consumers to the node that has their group, and serves those that come from other nodes.

use leat_domain::cluster::Role;
use leat_domain::group::{ConsumerId, GroupId, Verdict};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::consumer::Application;
use super::mailbox::{Command, Message, Receipt, Signal};
use super::seat::{Batch, Outlet, Seat};
use super::{CALL_TIMEOUT, GroupStatus, Groups, task, timed_out};
use crate::Error;
use crate::runtime::{Call, Owner, Receiver, RemoteNode, Repeat, Sender, Stage, StreamCall};

/// Signals sent to another node in one message.
const SIGNALS_MAX: usize = 4_096;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RunCommand(pub GroupId, pub Command);

impl Call for RunCommand {
    const NAME: &'static str = "group command";
    type Service = Groups;
    type Reply = ();

    fn role(&self) -> Role {
        Role::Group(self.0.clone())
    }

    fn repeat(&self) -> Repeat {
        if self.1.is_repeatable() { Repeat::IfUnanswered } else { Repeat::IfNotDone }
    }

    async fn answer(self, groups: &Groups) -> Result<(), Error> {
        let Self(id, command) = self;
        groups.ask_task(&id, |reply| Message::Command(command, reply)).await
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Inspect(pub GroupId);

impl Call for Inspect {
    const NAME: &'static str = "inspect group";
    type Service = Groups;
    type Reply = GroupStatus;

    fn role(&self) -> Role {
        Role::Group(self.0.clone())
    }

    fn repeat(&self) -> Repeat {
        Repeat::IfUnanswered
    }

    async fn answer(self, groups: &Groups) -> Result<GroupStatus, Error> {
        groups.ask_task(&self.0, Message::Inspect).await
    }
}

/// Another node's consumer is in the group for as long as this call lasts. The reply is the group's incarnation.
impl StreamCall for Application {
    const NAME: &'static str = "join group";
    type Service = Groups;
    type Reply = Uuid;
    type State = Seat;
    type ToOwner = Vec<Signal>;
    type FromOwner = Batch;

    async fn accept(self, groups: &Groups) -> Result<(Uuid, Seat), Error> {
        let (seat, incarnation) = groups.take_seat_here(self).await?;
        Ok((incarnation, seat))
    }

    async fn serve(mut seat: Seat, batches: Sender<Batch>, mut signals: Receiver<Vec<Signal>>) {
        let membership = seat.membership.clone();
        let deliver = async {
            loop {
                let batch = seat.next().await;
                let is_last = batch.is_err();
                if !batches.send(batch).await || is_last {
                    return;
                }
            }
        };
        let listen = async {
            while let Some(Ok(signals)) = signals.next().await {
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

impl Groups {
    /// Also returns the group's incarnation.
    pub(super) async fn take_seat(&self, application: &Application) -> Result<(Seat, Uuid), Error> {
        self.check_running()?;
        let attempt = |owner: Owner| async {
            match owner {
                Owner::ThisNode => self.take_seat_here(application.clone()).await,
                Owner::Other(node) => self.take_seat_at(node, application).await,
            }
        };
        self.0.cluster.with_owner(&Role::Group(application.id.clone()), Repeat::IfUnanswered, attempt).await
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
            let task = tasks.entry(id.clone()).or_insert_with(|| task::spawn(self.0.clone(), id.clone()));
            task.send(message(reply)).map_err(|_| Error::ShuttingDown)?;
        }
        let answer = tokio::time::timeout(CALL_TIMEOUT, answer).await.map_err(|_| timed_out())?;
        answer.map_err(|_| Error::ShuttingDown)?
    }

    /// The seat's mailbox leads to the other node, whose own seat for the consumer has the true id.
    async fn take_seat_at(&self, node: RemoteNode, application: &Application) -> Result<(Seat, Uuid), Error> {
        let (incarnation, outgoing, incoming) = node.open_stream(application).await?;
        let (address, mailbox) = mpsc::unbounded_channel();
        let (seat, outlet) = Seat::new(ConsumerId(0), address);
        let groups = self.clone();
        self.0.cluster.tasks().spawn_graceful(Stage::Serving, "consumer relay", async move {
            let mut receiving = std::pin::pin!(receive_batches(incoming, &outlet));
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
        outgoing: Sender<Vec<Signal>>,
    ) {
        let mut messages = Vec::new();
        loop {
            tokio::select! {
                count = mailbox.recv_many(&mut messages, SIGNALS_MAX) => if count == 0 { return },
                // The consumer is not to blame for its node's stopping, so it resigns after what it has said.
                () = self.0.log.closing(), if !mailbox.is_closed() => {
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
            outgoing.send(Ok(signals)).await;
        }
    }
}

async fn receive_batches(mut incoming: Receiver<Batch>, outlet: &Outlet) {
    let ending = loop {
        match incoming.next().await {
            Some(Ok(batch)) => _ = outlet.send(Ok(batch)),
            Some(Err(error)) => break error,
            None => break Error::NoOwner("the group's node stopped answering".into()),
        }
    };
    _ = outlet.send(Err(ending));
}
