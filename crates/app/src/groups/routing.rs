//! Takes calls and consumers to the node that has their group, and serves those that come from other nodes.

use leat_domain::cluster::Role;
use leat_domain::group::{ConsumerId, GroupId, Verdict};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::consumer::JoinRequest;
use super::handle::{BatchSender, ConsumerHandle, Deliveries, batch};
use super::mailbox::{Command, Message, ReplyTo, Signal};
use super::{CALL_TIMEOUT, GroupStatus, Groups, task, timed_out};
use crate::runtime::{Call, Holder, Owner, Receiver, RemoteNode, Repeat, Sender, Stage, StreamCall};
use crate::{Error, Log};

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
impl StreamCall for JoinRequest {
    const NAME: &'static str = "join group";
    type Service = Groups;
    type Reply = Uuid;
    type State = ConsumerHandle;
    type ToOwner = Vec<Signal>;
    type FromOwner = Deliveries;

    async fn accept(self, groups: &Groups) -> Result<(Uuid, ConsumerHandle), Error> {
        let (handle, incarnation) = groups.connect_here(self).await?;
        Ok((incarnation, handle))
    }

    async fn serve(
        mut handle: ConsumerHandle,
        batches: Sender<Deliveries>,
        mut signals: Receiver<Vec<Signal>>,
    ) {
        let signals_out = handle.signals_out.clone();
        let deliver = async {
            loop {
                let batch =
                    handle.next().await.map(|(deliveries, cost)| (deliveries.with(std::mem::take), cost));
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
                        Signal::Settle { ids, verdict } => signals_out.settle(ids, verdict).await,
                        signal => signals_out.signal(signal),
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
    pub(super) async fn connect(&self, request: &JoinRequest) -> Result<(ConsumerHandle, Uuid), Error> {
        self.check_running()?;
        let attempt = |owner: Owner| async {
            match owner {
                Owner::ThisNode => self.connect_here(request.clone()).await,
                Owner::Other(node) => self.connect_at(node, request).await,
            }
        };
        self.0.cluster.with_owner(&Role::Group(request.id.clone()), Repeat::IfUnanswered, attempt).await
    }

    async fn connect_here(&self, request: JoinRequest) -> Result<(ConsumerHandle, Uuid), Error> {
        self.ask_task(&request.id.clone(), |reply| Message::Join(request, reply)).await
    }

    async fn ask_task<T>(
        &self,
        id: &GroupId,
        message: impl FnOnce(ReplyTo<T>) -> Message,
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

    /// The handle's mailbox is relayed to the other node, which alone knows the consumer's id.
    async fn connect_at(
        &self,
        node: RemoteNode,
        request: &JoinRequest,
    ) -> Result<(ConsumerHandle, Uuid), Error> {
        let (incarnation, outgoing, incoming) = node.open_stream(request).await?;
        let (address, mailbox) = mpsc::unbounded_channel();
        let (handle, batches_out) = ConsumerHandle::new(ConsumerId(0), address);
        let groups = self.clone();
        self.0.cluster.tasks().spawn_graceful(Stage::Serving, "consumer relay", async move {
            let mut receiving = std::pin::pin!(receive_batches(&groups.0.log, incoming, &batches_out));
            tokio::select! {
                () = &mut receiving => {}
                () = groups.send_signals(mailbox, outgoing) => {
                    _ = batches_out.send(Err(Error::ShuttingDown));
                    // The owner ends the call once it has received the last verdicts.
                    receiving.await;
                }
            }
        });
        Ok((handle, incarnation))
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
                // Stopping this node must not count as a failure of any event, so the consumer resigns
                // after its last signals.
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

async fn receive_batches(log: &Log, mut incoming: Receiver<Deliveries>, batches_out: &BatchSender) {
    let ending = loop {
        match incoming.next().await {
            Some(Ok((mut deliveries, cost))) => {
                // Links may be made up for their stream, and so must not pass for the event at their position.
                let events = deliveries.iter_mut().map(|delivery| delivery.entry.resolved_mut());
                events
                    .filter(|event| !event.is_link())
                    .for_each(|event| log.resident().admit(event, Holder::Pages));
                _ = batches_out.send(Ok(batch(log.memory(), (deliveries, cost))));
            }
            Some(Err(error)) => break error,
            None => break Error::NoOwner("the group's node stopped answering".into()),
        }
    };
    _ = batches_out.send(Err(ending));
}
