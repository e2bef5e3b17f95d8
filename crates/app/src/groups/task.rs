//! A group's task: loads, creates and deletes the group, and runs it in between.

use std::sync::Arc;

use leat_domain::cluster::Role;
use leat_domain::group::{ConsumerId, Definition, GroupError, GroupId, Progress};
use leat_domain::{IndexName, Source, SourceError, UserIndexRef};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::consumer::Application;
use super::keeper;
use super::mailbox::{Call, Message};
use super::running::Running;
use super::seat::Seat;
use super::{Shared, is_on_index, reading, refused, within_step};
use crate::cluster::Tenure;
use crate::ports::GroupRow;
use crate::{Answer, Caller, Error, Reply};

/// Messages taken before the machine is polled, so that single acks still lead to batches of events.
const MESSAGES_PER_TURN: usize = 1_024;

struct Task {
    shared: Arc<Shared>,
    id: GroupId,
    address: mpsc::UnboundedSender<Message>,
    running: Option<Running>,
    /// Ids are not reused, so that a dropped consumer's late signals are recognised.
    consumers_ever: u64,
}

pub(super) fn spawn(shared: Arc<Shared>, id: GroupId) -> mpsc::UnboundedSender<Message> {
    let (address, mailbox) = mpsc::unbounded_channel();
    let task =
        Task { shared: shared.clone(), id, address: address.clone(), running: None, consumers_ever: 0 };
    shared.tracker.spawn(task.run(mailbox));
    address
}

impl Task {
    async fn run(mut self, mut mailbox: mpsc::UnboundedReceiver<Message>) {
        let stopped = self.shared.stopping.clone();
        let mut messages = Vec::new();
        loop {
            let work = async {
                match &mut self.running {
                    Some(running) => running.work().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = stopped.cancelled() => return self.stop(mailbox).await,
                _ = mailbox.recv_many(&mut messages, MESSAGES_PER_TURN) => {}
                () = work => {}
            }
            for message in messages.drain(..) {
                self.unload_if_ousted();
                self.handle(message).await;
            }
            if let Some(running) = &mut self.running {
                running.advance();
                running.go_home_if_ready().await;
            }
            self.unload_if_ousted();
            if self.running.is_none() && self.retire(&mailbox) {
                return;
            }
        }
    }

    /// Calls are sent under the same lock, so none can be left in the mailbox.
    fn retire(&self, mailbox: &mpsc::UnboundedReceiver<Message>) -> bool {
        let mut tasks = self.shared.tasks();
        mailbox.is_empty() && tasks.remove(&self.id).is_some()
    }

    fn unload_if_ousted(&mut self) {
        if let Some(cause) = self.running.as_ref().and_then(Running::ousting) {
            tracing::info!(group = %self.id, %cause, "a group has left this node");
            self.unload(cause);
        }
    }

    fn unload(&mut self, cause: Error) {
        if let Some(mut running) = self.running.take() {
            running.dismiss(cause);
        }
    }

    async fn stop(self, mut mailbox: mpsc::UnboundedReceiver<Message>) {
        let Some(mut running) = self.running else { return };
        mailbox.close();
        while let Ok(message) = mailbox.try_recv() {
            if let Message::From(consumer, signal, _) = message {
                running.signal(consumer, signal);
            }
        }
        running.dismiss(Error::ShuttingDown);
        if let Err(error) = running.save_now().await {
            tracing::warn!(group = %self.id, %error, "the last acks were not saved, and their events will come again");
        }
    }

    /// A reply that cannot be sent has no one waiting for it.
    async fn handle(&mut self, message: Message) {
        match message {
            Message::From(consumer, signal, _permit) => {
                if let Some(running) = &mut self.running {
                    running.signal(consumer, signal);
                }
            }
            Message::Call(call, reply) if !reply.is_closed() => _ = reply.send(self.answer(call).await),
            Message::Join(application, reply) if !reply.is_closed() => {
                _ = reply.send(self.seat(application).await)
            }
            Message::Call(..) | Message::Join(..) => {}
        }
    }

    async fn answer(&mut self, call: Call) -> Answer {
        match call {
            Call::Create(definition) => self.create(definition).await?,
            Call::Change(change) => self.load().await?.change(change).await?,
            Call::Delete { only_on } => self.delete(only_on).await?,
            Call::Restart => self.restart().await?,
            Call::Inspect => return Ok(Reply::Group(Box::new(self.load().await?.inspect()))),
        }
        Ok(Reply::Done)
    }

    async fn seat(&mut self, application: Application) -> Result<(Seat, Uuid), Error> {
        self.consumers_ever += 1;
        let id = ConsumerId(self.consumers_ever);
        let (seat, outlet) = Seat::new(id, self.address.clone());
        Ok((seat, self.load().await?.join(id, application, outlet)?))
    }

    /// Each load is a new claim, which shuts out any save of the last that is still under way.
    /// A damaged group is never kept, so that repairing its row needs no restart.
    async fn load(&mut self) -> Result<&mut Running, Error> {
        let running = match self.running.take() {
            Some(running) => running,
            None => {
                let missing = || refused(&self.id, GroupError::NotFound);
                // Asking for a group that does not exist must not cost a write.
                self.stored_row().await?.ok_or_else(missing)?;
                let tenure = self.tenure().await?;
                let row = self.row(&tenure).await?.ok_or_else(missing)?;
                Running::load(self.shared.clone(), tenure, row).map_err(|error| refused(&self.id, error))?
            }
        };
        Ok(self.running.insert(running))
    }

    async fn tenure(&self) -> Result<Tenure, Error> {
        match &self.running {
            Some(running) => Ok(running.tenure().clone()),
            None => within_step(self.shared.log.cluster().claim(Role::Group(self.id.clone()))).await,
        }
    }

    async fn stored_row(&self) -> Result<Option<GroupRow>, Error> {
        within_step(self.shared.store.group(&self.id)).await
    }

    /// Finishes a deletion that it finds begun.
    async fn row(&self, tenure: &Tenure) -> Result<Option<GroupRow>, Error> {
        match self.stored_row().await? {
            Some(row) if row.deleted => keeper::purge(&self.shared, tenure, &self.id).await.map(|()| None),
            row => Ok(row),
        }
    }

    async fn create(&mut self, definition: Definition) -> Result<(), Error> {
        let (shared, tenure) = (self.shared.clone(), self.tenure().await?);
        let is_created = match self.row(&tenure).await? {
            // Only this very call has that incarnation, so its first try has gone in.
            Some(row) => {
                Definition::decode(&row.definition).is_ok_and(|old| old.incarnation == definition.incarnation)
            }
            None => {
                let origin =
                    reading::locate(&shared.log, &self.id, &definition.source, definition.start).await?;
                let (definition, progress) = (definition.encode(), Progress::starting_at(origin).encode());
                let row = GroupRow { id: self.id.clone(), version: 1, definition, progress, deleted: false };
                within_step(shared.store.create_group(tenure.fence(), &row)).await?
            }
        };
        if !is_created {
            return Err(refused(&self.id, GroupError::Exists));
        }
        // Whoever deletes an index marks it and then lists its groups. Either that finds this row, or this the mark.
        if let Source::Index(IndexName::User(index)) = &definition.source
            && self.is_gone(&index.index).await?
        {
            self.delete(None).await?;
            return Err(SourceError::UnknownIndex(index.to_string()).into());
        }
        Ok(())
    }

    async fn is_gone(&self, index: &str) -> Result<bool, Error> {
        let index = Source::Index(IndexName::User(UserIndexRef { index: index.into(), constraints: None }));
        match within_step(self.shared.log.end(&Caller::Internal, &index)).await {
            Ok(_) | Err(Error::IndexStopped(_)) => Ok(false),
            Err(Error::Source(SourceError::UnknownIndex(_))) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// The row is marked first and removed last, so a kill in between leaves a deletion to finish.
    async fn delete(&mut self, only_on: Option<String>) -> Result<(), Error> {
        if let Some(running) = &mut self.running {
            running.await_storing().await;
        }
        let (tenure, missing) = (self.tenure().await?, refused(&self.id, GroupError::NotFound));
        let Some(row) = self.stored_row().await? else { return Err(missing) };
        // A node that is behind may ask for this when a new index has the name.
        if let Some(index) = only_on
            && !(is_on_index(&row, &index) && self.is_gone(&index).await?)
        {
            return Err(missing);
        }
        // No save that is still under way can land on top of this version.
        let mark = GroupRow { version: i64::MAX, deleted: true, ..row };
        let marked = within_step(self.shared.store.save_group(tenure.fence(), &mark)).await;
        // After an error the mark may be stored all the same, so the row must be read again.
        self.unload(refused(&self.id, GroupError::Dropped));
        marked?;
        keeper::purge(&self.shared, &tenure, &self.id).await
    }

    async fn restart(&mut self) -> Result<(), Error> {
        let Some(running) = &mut self.running else { return Ok(()) };
        running.save_now().await?;
        self.unload(refused(&self.id, GroupError::Dropped));
        // Links may be waiting to be written.
        self.load().await.map(drop)
    }
}
