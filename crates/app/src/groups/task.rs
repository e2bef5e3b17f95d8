//! A group's task: loads, creates and deletes the group, and runs it in between.

use std::sync::Arc;

use leat_domain::group::{ConsumerId, Definition, GroupError, GroupId, Progress};
use leat_domain::{IndexName, Source};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::keeper::{self, Keeper};
use super::mailbox::{Call, Message};
use super::running::Running;
use super::{Consumer, Shared, is_on_index, reading, refused, within_step};
use crate::ports::{GroupRow, Version};
use crate::{Caller, Error};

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
                self.unload_if_superseded();
                self.handle(message).await;
            }
            self.unload_if_superseded();
            if let Some(running) = &mut self.running {
                running.advance();
            } else if self.retire(&mailbox) {
                return;
            }
        }
    }

    /// Calls are sent under the same lock, so none can be left in the mailbox.
    fn retire(&self, mailbox: &mpsc::UnboundedReceiver<Message>) -> bool {
        let mut tasks = self.shared.tasks();
        mailbox.is_empty() && tasks.remove(&self.id).is_some()
    }

    fn unload_if_superseded(&mut self) {
        if let Some(mut running) = self.running.take_if(|running| running.is_superseded()) {
            tracing::warn!(group = %self.id, "another server has changed this group; loading it again");
            running.dismiss(keeper::superseded());
        }
    }

    async fn stop(self, mut mailbox: mpsc::UnboundedReceiver<Message>) {
        let Some(mut running) = self.running else { return };
        mailbox.close();
        while let Ok(message) = mailbox.try_recv() {
            if let Message::From(consumer, signal) = message {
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
            Message::From(consumer, signal) => {
                if let Some(running) = &mut self.running {
                    running.signal(consumer, signal);
                }
            }
            Message::Wake => {
                if let Err(error) = super::if_found(self.load().await.map(drop)) {
                    tracing::warn!(group = %self.id, %error, "interrupted work waits for the group's next use");
                }
            }
            Message::Call(call) if call.is_abandoned() => {}
            Message::Call(Call::Create(definition, reply)) => _ = reply.send(self.create(definition).await),
            Message::Call(Call::Delete { only_on, reply }) => _ = reply.send(self.delete(only_on).await),
            Message::Call(Call::Restart(reply)) => _ = reply.send(self.restart().await),
            Message::Call(Call::Change(change, reply)) => {
                _ = reply.send(async { self.load().await?.change(change).await }.await);
            }
            Message::Call(Call::Inspect(reply)) => _ = reply.send(self.load().await.map(Running::inspect)),
            Message::Call(Call::Join(options, reply)) => {
                self.consumers_ever += 1;
                let id = ConsumerId(self.consumers_ever);
                let (consumer, outlet) = Consumer::new(id, self.address.clone());
                let joined = self.load().await.and_then(|running| running.join(id, options, outlet));
                _ = reply.send(joined.map(|()| consumer));
            }
        }
    }

    /// A damaged group is never kept, so that repairing its row needs no restart.
    async fn load(&mut self) -> Result<&mut Running, Error> {
        let running = match self.running.take() {
            Some(running) => running,
            None => {
                let row = self.row().await?.ok_or_else(|| refused(&self.id, GroupError::NotFound))?;
                Running::load(self.shared.clone(), row).map_err(|error| refused(&self.id, error))?
            }
        };
        Ok(self.running.insert(running))
    }

    /// Finishes a deletion that it finds begun.
    async fn row(&self) -> Result<Option<GroupRow>, Error> {
        match within_step(self.shared.store.group(&self.id)).await? {
            Some(row) if row.deleted => keeper::purge(&self.shared, &self.id).await.map(|()| None),
            row => Ok(row),
        }
    }

    async fn create(&mut self, definition: Definition) -> Result<(), Error> {
        if self.running.is_some() || self.row().await?.is_some() {
            return Err(refused(&self.id, GroupError::Exists));
        }
        let shared = self.shared.clone();
        let creation = shared.creations.read().await;
        let origin = reading::locate(&shared.log, &self.id, &definition.source, definition.start).await?;
        let row = GroupRow {
            id: self.id.clone(),
            version: Version { number: 1, writer: Uuid::new_v4() },
            definition: definition.encode(),
            progress: Progress::starting_at(origin).encode(),
            deleted: false,
        };
        if !within_step(shared.store.create_group(&row)).await? {
            return Err(refused(&self.id, GroupError::Exists));
        }
        drop(creation);
        // The lock orders only this server's calls. Another may have deleted the index and missed this row.
        if let Source::Index(IndexName::User(_)) = &definition.source
            && let Err(gone @ Error::Source(_)) =
                within_step(shared.log.end(&Caller::Internal, &definition.source)).await
        {
            self.delete(None).await?;
            return Err(gone);
        }
        Ok(())
    }

    /// The row is marked first and removed last, so a kill in between leaves a deletion to finish.
    async fn delete(&mut self, only_on: Option<String>) -> Result<(), Error> {
        if let Some(running) = &mut self.running {
            running.await_storing().await;
        }
        let row = within_step(self.shared.store.group(&self.id)).await?;
        let Some(row) = row.filter(|row| only_on.is_none_or(|index| is_on_index(row, &index))) else {
            return Err(refused(&self.id, GroupError::NotFound));
        };
        let marked = Keeper::new(self.shared.clone(), &row).mark_deleted(row).await;
        // After an error the mark may be stored all the same, so the row must be read again.
        if let Some(mut running) = self.running.take() {
            running.dismiss(refused(&self.id, GroupError::Dropped));
        }
        marked?;
        keeper::purge(&self.shared, &self.id).await
    }

    async fn restart(&mut self) -> Result<(), Error> {
        let Some(running) = &mut self.running else { return Ok(()) };
        running.save_now().await?;
        running.dismiss(refused(&self.id, GroupError::Dropped));
        self.running = None;
        // Links may be waiting to be written.
        _ = self.address.send(Message::Wake);
        Ok(())
    }
}
