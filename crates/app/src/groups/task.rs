//! A group's task: loads, creates and deletes the group, and runs it in between.

use std::collections::VecDeque;
use std::sync::Arc;

use leat_domain::cluster::Role;
use leat_domain::group::{ConsumerId, Definition, GroupError, GroupId, Progress};
use leat_domain::{IndexName, Source, SourceError, UserIndexRef};
use tokio::sync::mpsc;
use uuid::Uuid;

use super::consumer::JoinRequest;
use super::handle::ConsumerHandle;
use super::mailbox::{Command, Message};
use super::running::Running;
use super::writer;
use super::{Shared, is_on_index, reading, refused, within_step};
use crate::ports::GroupRow;
use crate::runtime::{Candidate, RoleError, RoleGuard, RoleTask, Stage};
use crate::{Caller, Error};

/// Messages taken before the machine is polled, so that single acks still lead to batches of events.
const MESSAGES_PER_TURN: usize = 1_024;

struct Task {
    shared: Arc<Shared>,
    id: GroupId,
    address: mpsc::UnboundedSender<Message>,
    mailbox: mpsc::UnboundedReceiver<Message>,
    /// Taken from the mailbox, and not yet handled.
    taken: VecDeque<Message>,
    running: Option<Running>,
    /// Ids are not reused, so that a dropped consumer's late signals are recognised.
    consumers_ever: u64,
}

pub(super) fn spawn(shared: Arc<Shared>, id: GroupId) -> mpsc::UnboundedSender<Message> {
    let (address, mailbox) = mpsc::unbounded_channel();
    let cluster = shared.cluster.clone();
    let role = Role::Group(id.clone());
    let task = Task {
        shared,
        id,
        address: address.clone(),
        mailbox,
        taken: VecDeque::new(),
        running: None,
        consumers_ever: 0,
    };
    cluster.spawn_role(Stage::Serving, role, task);
    address
}

/// The role is claimed when a call needs it, and is kept for as long as the group stays loaded. So each load is a
/// new claim, which shuts out any save from before that is still under way.
impl RoleTask for Task {
    async fn acquire(&mut self, candidate: &Candidate) -> Option<RoleGuard> {
        loop {
            match self.next_or_retire()? {
                message if !message.is_awaited() => {}
                Message::InspectIfLoaded(_) => {}
                // A group that is not loaded has nothing to restart or to forget.
                Message::Command(Command::Restart | Command::Forget(_), reply) => _ = reply.send(Ok(())),
                message => match self.claim_for(&message, candidate).await {
                    Ok(guard) => {
                        self.taken.push_front(message);
                        return Some(guard);
                    }
                    Err(error) => message.refuse(error),
                },
            }
        }
    }

    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        let log = self.shared.log.clone();
        let mut messages = Vec::new();
        loop {
            while let Some(message) = self.taken.pop_front() {
                self.handle(guard, message).await;
                self.unload_if_lost();
                if self.running.is_none() {
                    return Ok(());
                }
            }
            if let Some(running) = &mut self.running {
                running.advance();
                running.move_home_if_drained().await;
            }
            self.unload_if_lost();
            let Some(running) = &mut self.running else { return Ok(()) };
            tokio::select! {
                () = log.closing() => {
                    self.stop().await;
                    return Ok(());
                }
                _ = self.mailbox.recv_many(&mut messages, MESSAGES_PER_TURN) => self.taken.extend(messages.drain(..)),
                () = running.work() => {}
            }
            self.unload_if_lost();
            if self.running.is_none() {
                return Ok(());
            }
        }
    }
}

impl Task {
    /// The next message, or `None` after unregistering this task. Calls are sent under the same lock, so none can be
    /// left in the mailbox.
    fn next_or_retire(&mut self) -> Option<Message> {
        let mut tasks = self.shared.tasks();
        let message = self.taken.pop_front().or_else(|| self.mailbox.try_recv().ok());
        if message.is_none() {
            tasks.remove(&self.id);
        }
        message
    }

    async fn claim_for(&self, message: &Message, candidate: &Candidate) -> Result<RoleGuard, Error> {
        // Asking for a group that does not exist must not cost a write.
        if !matches!(message, Message::Command(Command::Create(_), _)) && self.stored_row().await?.is_none() {
            return Err(refused(&self.id, GroupError::NotFound));
        }
        within_step(candidate.try_claim()).await
    }

    fn unload_if_lost(&mut self) {
        if let Some(cause) = self.running.as_ref().and_then(Running::lost_reason) {
            tracing::info!(group = %self.id, %cause, "a group has left this node");
            self.unload(cause);
        }
    }

    fn unload(&mut self, cause: Error) {
        if let Some(mut running) = self.running.take() {
            running.drop_consumers(cause);
        }
    }

    async fn stop(&mut self) {
        let Some(mut running) = self.running.take() else { return };
        self.mailbox.close();
        while let Ok(message) = self.mailbox.try_recv() {
            if let Message::From(consumer, signal, _) = message {
                running.signal(consumer, signal);
            }
        }
        running.drop_consumers(Error::ShuttingDown);
        if let Err(error) = running.save_now().await {
            tracing::warn!(group = %self.id, %error, "the last acks were not saved, and their events will come again");
        }
    }

    /// Errors from sending a reply are ignored: they mean that the caller has given up.
    async fn handle(&mut self, guard: &RoleGuard, message: Message) {
        match message {
            Message::From(consumer, signal, _permit) => {
                if let Some(running) = &mut self.running {
                    running.signal(consumer, signal);
                }
            }
            message if !message.is_awaited() => {}
            Message::Command(command, reply) => _ = reply.send(self.run_command(guard, command).await),
            Message::Inspect(reply) => _ = reply.send(self.load(guard).await.map(Running::inspect)),
            Message::InspectIfLoaded(reply) => {
                if let Some(running) = &mut self.running {
                    _ = reply.send(running.inspect());
                }
            }
            Message::Join(request, reply) => _ = reply.send(self.add_consumer(guard, request).await),
        }
    }

    async fn run_command(&mut self, guard: &RoleGuard, command: Command) -> Result<(), Error> {
        match command {
            Command::Create(definition) => self.create(guard, definition).await,
            Command::Change(change) => self.load(guard).await?.change(change).await,
            Command::Delete { only_on } => self.delete(guard, only_on).await,
            Command::Restart => self.restart(guard).await,
            Command::Forget(stream) => self.load(guard).await?.forget(&stream).await,
            Command::Load => self.load(guard).await.map(drop),
        }
    }

    async fn add_consumer(
        &mut self,
        guard: &RoleGuard,
        request: JoinRequest,
    ) -> Result<(ConsumerHandle, Uuid), Error> {
        self.consumers_ever += 1;
        let id = ConsumerId(self.consumers_ever);
        let (handle, batches_out) = ConsumerHandle::new(id, self.address.clone());
        Ok((handle, self.load(guard).await?.join(id, request, batches_out)?))
    }

    /// Loads the group if necessary. A damaged group is not cached, so that repairing its row needs no restart.
    async fn load(&mut self, guard: &RoleGuard) -> Result<&mut Running, Error> {
        let running = match self.running.take() {
            Some(running) => running,
            None => {
                let row = self.row(guard).await?.ok_or_else(|| refused(&self.id, GroupError::NotFound))?;
                Running::load(self.shared.clone(), guard.clone(), row)
                    .map_err(|error| refused(&self.id, error))?
            }
        };
        Ok(self.running.insert(running))
    }

    async fn stored_row(&self) -> Result<Option<GroupRow>, Error> {
        within_step(self.shared.store.group(&self.id)).await
    }

    /// Reads the group's row. If the row is marked deleted, this finishes the deletion and returns `None`.
    async fn row(&self, guard: &RoleGuard) -> Result<Option<GroupRow>, Error> {
        match self.stored_row().await? {
            Some(row) if row.deleted => writer::purge(&self.shared, guard, &self.id).await.map(|()| None),
            row => Ok(row),
        }
    }

    async fn create(&mut self, guard: &RoleGuard, definition: Definition) -> Result<(), Error> {
        let shared = self.shared.clone();
        let is_created = match self.row(guard).await? {
            // A row with this call's incarnation was stored by an earlier try of the same call.
            Some(row) => {
                Definition::decode(&row.definition).is_ok_and(|old| old.incarnation == definition.incarnation)
            }
            None => {
                let origin =
                    reading::locate(&shared.feed, &self.id, &definition.source, definition.start).await?;
                let (definition, progress) = (definition.encode(), Progress::starting_at(origin).encode());
                let row = GroupRow { id: self.id.clone(), version: 1, definition, progress, deleted: false };
                within_step(shared.store.create_group(guard.fence(), &row)).await?
            }
        };
        if !is_created {
            return Err(refused(&self.id, GroupError::Exists));
        }
        // Deleting an index marks it as deleted and then lists its groups. So either that list includes this row, or
        // this check sees the mark.
        if let Source::Index(IndexName::User(index)) = &definition.source
            && self.is_gone(&index.index).await?
        {
            self.delete(guard, None).await?;
            return Err(SourceError::UnknownIndex(index.to_string()).into());
        }
        Ok(())
    }

    async fn is_gone(&self, index: &str) -> Result<bool, Error> {
        let index = Source::Index(IndexName::User(UserIndexRef { index: index.into(), constraints: None }));
        match within_step(self.shared.feed.end(&Caller::Internal, &index)).await {
            Ok(_) | Err(Error::IndexStopped(_)) => Ok(false),
            Err(Error::Source(SourceError::UnknownIndex(_))) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// The row is marked first and removed last, so a kill in between leaves a deletion to finish.
    async fn delete(&mut self, guard: &RoleGuard, only_on: Option<String>) -> Result<(), Error> {
        if let Some(running) = &mut self.running {
            running.await_storing().await;
        }
        let missing = refused(&self.id, GroupError::NotFound);
        let Some(row) = self.stored_row().await? else { return Err(missing) };
        // A node that is behind may send this after a new index has taken the name, so check that the
        // index is still gone.
        if let Some(index) = only_on
            && !(is_on_index(&row, &index) && self.is_gone(&index).await?)
        {
            return Err(missing);
        }
        // The highest version, so that no save still under way can overwrite the mark.
        let mark = GroupRow { version: i64::MAX, deleted: true, ..row };
        let marked = within_step(self.shared.store.save_group(guard.fence(), &mark)).await;
        // After an error the mark may be stored all the same, so the row must be read again.
        self.unload(refused(&self.id, GroupError::Dropped));
        marked?;
        writer::purge(&self.shared, guard, &self.id).await
    }

    async fn restart(&mut self, guard: &RoleGuard) -> Result<(), Error> {
        let Some(running) = &mut self.running else { return Ok(()) };
        running.save_now().await?;
        self.unload(refused(&self.id, GroupError::Dropped));
        // Load the group again at once, since parked links may be waiting to be written.
        self.load(guard).await.map(drop)
    }
}
