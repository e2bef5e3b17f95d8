//! A loaded group: its state machine, and the reads, writes and timers that the machine asks for.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use leat_domain::access::LoginName;
use leat_domain::cluster::HEARTBEAT_INTERVAL;
use leat_domain::group::{
    ConsumerId, ConsumerStatus, Definition, Group, GroupError, GroupId, GroupStatus, Parked, Patch, Progress,
    Settlement, Verdict,
};
use leat_domain::{Offset, Position, Source, Start, StreamName};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::consumer::JoinRequest;
use super::footprint::Footprint;
use super::handle::{self, BatchSender};
use super::mailbox::{Change, Signal};
use super::measure::RateMeter;
use super::reading::{self, Readers};
use super::writer::{GroupWriter, Round};
use super::{Seek, Selection, Shared, oldest, refused, within_step};
use crate::ports::GroupRow;
use crate::runtime::{Backoff, RoleGuard, Stage};
use crate::{Caller, Error};

/// How long a group that belongs on another node pauses delivery, so that it can move with nothing in flight. If its
/// consumers take longer to ack, the group stays here.
const DRAIN_MAX: Duration = Duration::from_secs(2);

struct Connection {
    name: Option<String>,
    user: Option<LoginName>,
    batches_out: BatchSender,
    meter: RateMeter,
}

pub(super) struct Running {
    shared: Arc<Shared>,
    id: GroupId,
    definition: Definition,
    machine: Group,
    footprint: Footprint,
    connections: HashMap<ConsumerId, Connection>,
    meter: RateMeter,
    retries: u64,
    readers: Readers,
    wake: Option<Instant>,

    writer: GroupWriter,
    /// The round of writes under way. Deliveries and acks go on beside it.
    storing: Option<JoinHandle<Round>>,
    save_due: Option<Instant>,
    store_backoff: Backoff,
    store_trouble: Option<String>,

    member_changes: watch::Receiver<()>,
    draining_until: Option<Instant>,
    /// The role was taken from this node, or given up.
    has_moved: bool,
}

impl Running {
    pub fn load(shared: Arc<Shared>, guard: RoleGuard, row: GroupRow) -> Result<Self, GroupError> {
        let (definition, progress) = (Definition::decode(&row.definition)?, Progress::decode(&row.progress)?);
        let writer = GroupWriter::new(shared.clone(), guard, &row, progress.checkpoint());
        Ok(Self {
            save_due: progress.parked.has_writes_due().then(Instant::now),
            machine: Group::new(definition.settings, definition.paused, progress),
            footprint: Footprint::new(shared.log.memory()),
            connections: HashMap::new(),
            meter: RateMeter::new(),
            retries: 0,
            readers: Readers::default(),
            wake: None,
            writer,
            storing: None,
            store_backoff: Backoff::default(),
            store_trouble: None,
            member_changes: shared.cluster.member_changes(),
            draining_until: None,
            has_moved: false,
            definition,
            id: row.id,
            shared,
        })
    }

    pub fn guard(&self) -> &RoleGuard {
        &self.writer.guard
    }

    /// The error to give the consumers, if this node no longer owns the group.
    pub fn lost_reason(&self) -> Option<Error> {
        self.guard().check().err().or_else(|| self.has_moved.then(Error::moved))
    }

    /// Waits until a read, a round of writes or a timer ends, or the cluster changes. Cancel-safe.
    pub async fn work(&mut self) {
        let save_due = self.save_due.filter(|_| self.storing.is_none());
        let alarm = [self.wake, save_due, self.draining_until].into_iter().flatten().min();
        tokio::select! {
            _ = self.writer.guard.ended() => {}
            _ = self.member_changes.changed() => {
                let is_away = self.shared.cluster.is_away_from_home(&self.guard().fence().role);
                self.draining_until = is_away.then(|| Instant::now() + DRAIN_MAX);
            }
            () = self.footprint.reclaimed() => self.machine.shed_payloads(),
            () = self.readers.feed(&self.id, &mut self.machine) => {}
            Some(round) = OptionFuture::from(self.storing.as_mut()) => {
                _ = self.stored(round.expect("a round is not aborted, and does not panic"));
            }
            Some(()) = OptionFuture::from(alarm.map(sleep_until)) => {}
        }
    }

    /// Polls the machine and starts what it asks for.
    pub fn advance(&mut self) {
        let now = Instant::now();
        self.draining_until.take_if(|until| *until <= now);
        let may_be_lost = !self.guard().is_current() || self.lost_reason().is_some();
        self.machine.set_paused(self.definition.paused || may_be_lost || self.draining_until.is_some());
        self.release_deleted_holds();
        let memory = self.shared.log.memory();
        self.machine.set_short_of_memory(memory.is_short());
        let work = self.machine.poll(now.into_std());
        self.footprint.update(self.machine.events_in_memory(), !work.batches.is_empty());
        for batch in work.batches {
            let connection =
                self.connections.get_mut(&batch.consumer).expect("the machine has the same consumers");
            connection.meter.count(batch.deliveries.len());
            self.meter.count(batch.deliveries.len());
            self.retries +=
                batch.deliveries.iter().filter(|delivery| delivery.retry_count > 0).count() as u64;
            // If the consumer is gone, its `Left` signal follows.
            _ = connection.batches_out.send(Ok(handle::batch(memory, (batch.deliveries, batch.cost))));
        }
        self.readers.start(&self.shared.feed, &self.id, &self.definition, work.reads);
        let renewal = may_be_lost.then(|| now + HEARTBEAT_INTERVAL);
        self.wake = work.wake.map(Instant::from_std).into_iter().chain(renewal).min();
        // After a failure, the backoff alone sets the pace.
        if let Some(within) =
            work.save_within.filter(|_| self.store_backoff.failures() == 0 || self.save_due.is_none())
        {
            self.save_by(now + within);
        }
        if self.storing.is_none() && self.save_due.is_some_and(|due| due <= now) {
            self.start_storing();
        }
    }

    /// Users may delete the parked stream. That discards its entries, and so releases the streams that they held.
    fn release_deleted_holds(&mut self) {
        let hidden = self.machine.parked().before(Some(self.readers.parked_from));
        if hidden.end > self.machine.parked().floor() {
            self.machine.discard(hidden);
        }
        if self.machine.parked().hold_count() > 0 && !self.connections.is_empty() {
            self.readers.watch_parked(&self.shared.feed, &self.id);
        }
    }

    /// Moves the group to the node where it belongs. It frees the role first, or the consumers would find
    /// the group here again.
    pub async fn move_home_if_drained(&mut self) {
        let is_drained = || self.machine.in_flight() == 0 && !self.machine.parked().has_writes_due();
        if self.draining_until.is_some() && is_drained() {
            self.draining_until = None;
            if self.save_now().await.is_ok() {
                // After an error, the role may be free all the same.
                _ = within_step(self.guard().release()).await;
                self.has_moved = true;
            }
        }
    }

    fn save_by(&mut self, due: Instant) {
        self.save_due = Some(self.save_due.map_or(due, |sooner| sooner.min(due)));
    }

    fn start_storing(&mut self) {
        self.save_due = None;
        let round = self.writer.clone().round(self.definition.clone(), self.machine.progress());
        self.storing = Some(self.shared.cluster.tasks().spawn_graceful(Stage::Serving, "group save", round));
    }

    fn stored(&mut self, round: Round) -> Result<(), Error> {
        self.storing = None;
        self.writer = round.writer;
        if !round.linked.is_empty() {
            self.machine.linked(&round.linked);
        }
        if let Some(before) = round.truncated {
            self.machine.truncated(before);
        }
        self.note_storing(round.outcome)
    }

    /// A write that failed may have been stored, so another save of the present state always follows.
    fn note_storing(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        self.store_trouble = outcome.as_ref().err().map(|error| format!("saving fails: {error}"));
        match &outcome {
            Ok(()) => self.store_backoff.reset(),
            Err(error) if error.is_fenced() => self.has_moved = true,
            Err(error) => {
                if self.store_backoff.failures() == 0 {
                    tracing::warn!(group = %self.id, %error, "saving a group failed");
                }
                self.save_due = Some(Instant::now() + self.store_backoff.fail());
            }
        }
        outcome
    }

    async fn finish_storing(&mut self) -> Result<(), Error> {
        let Some(storing) = &mut self.storing else { return Ok(()) };
        let round = storing.await.expect("a round is not aborted, and does not panic");
        self.stored(round)
    }

    /// Waits for the round of writes under way. If it fails, it is retried later like any other.
    pub async fn await_storing(&mut self) {
        _ = self.finish_storing().await;
    }

    /// Saves whatever is unsaved.
    pub async fn save_now(&mut self) -> Result<(), Error> {
        self.await_storing().await;
        if self.save_due.is_none() && !self.machine.has_changed() {
            return Ok(());
        }
        let saved = self.writer.save(&self.definition, &self.machine.progress()).await;
        self.note_storing(saved)
    }

    /// Returns the group's incarnation.
    pub fn join(
        &mut self,
        id: ConsumerId,
        request: JoinRequest,
        batches_out: BatchSender,
    ) -> Result<Uuid, Error> {
        let JoinRequest { options, user, incarnation, .. } = request;
        if incarnation.is_some_and(|known| known != self.definition.incarnation) {
            return Err(refused(&self.id, GroupError::Dropped));
        }
        self.machine.join(id, options.window, user.clone()).map_err(|error| refused(&self.id, error))?;
        self.connections
            .insert(id, Connection { name: options.name, user, batches_out, meter: RateMeter::new() });
        Ok(self.definition.incarnation)
    }

    pub fn signal(&mut self, consumer: ConsumerId, signal: Signal) {
        match signal {
            _ if !self.connections.contains_key(&consumer) => {}
            Signal::Settle { verdict: Verdict::Resign, .. } => {
                self.machine.resign(consumer);
                self.signal(consumer, Signal::Left);
            }
            Signal::Settle { ids, verdict, .. } => {
                self.machine.settle(&ids, &verdict, Instant::now().into_std())
            }
            Signal::Withheld { ids } => self.machine.withheld(consumer, &ids),
            Signal::Taken { cost } => self.machine.taken(consumer, cost),
            Signal::Left => {
                self.connections.remove(&consumer);
                self.machine.leave(consumer, Instant::now().into_std());
                if self.connections.is_empty() {
                    self.readers = Readers::default();
                }
            }
        }
    }

    pub fn drop_consumers(&mut self, why: Error) {
        self.connections
            .drain()
            .for_each(|(_, connection)| _ = connection.batches_out.send(Err(why.clone())));
        self.machine.drop_consumers();
        self.readers = Readers::default();
    }

    pub fn inspect(&mut self) -> GroupStatus {
        let name = |id| self.connections.get(&id).and_then(|connection| connection.name.clone());
        let oldest = self.machine.oldest(Instant::now().into_std(), self.shared.log.now(), name);
        let consumers = self.machine.consumer_loads().filter_map(|(id, load)| {
            let connection = self.connections.get_mut(&id)?;
            Some(ConsumerStatus {
                name: connection.name.clone(),
                user: connection.user.clone(),
                load,
                throughput: connection.meter.read(),
                handling_millis: self.machine.handling_millis(id),
            })
        });
        GroupStatus {
            consumers: consumers.collect(),
            oldest,
            checkpoint: self.writer.checkpoint,
            throughput: self.meter.read(),
            retries: self.retries,
            is_live: self.readers.is_live(),
            trouble: self.trouble(),
            ..GroupStatus::new(self.definition.clone(), &self.machine)
        }
    }

    fn trouble(&self) -> Option<String> {
        match self.shared.cluster.lease_failure() {
            Some(error) => Some(format!("delivery waits until its node can renew its lease: {error}")),
            None => self.store_trouble.clone().or_else(|| self.readers.trouble()),
        }
    }

    /// Applies the change to a copy and stores that. Only then does the running group change.
    pub async fn change(&mut self, change: Change) -> Result<(), Error> {
        self.await_storing().await;
        match change {
            Change::Update(start, patch) => self.update(start, patch).await,
            Change::Seek(to) => {
                let mut progress = self.machine.progress();
                progress.seek(self.locate(&self.definition.source, to).await?);
                self.replace(self.definition.clone(), progress).await
            }
            Change::Pause(paused) => {
                self.commit(Definition { paused, ..self.definition.clone() }, &self.machine.progress())
                    .await?;
                self.machine.set_paused(paused);
                Ok(())
            }
            Change::Replay(selection) => {
                let entries =
                    self.commit_parked(selection, |parked, entries| _ = parked.replay(entries)).await?;
                self.machine.replay(entries);
                Ok(())
            }
            Change::Discard(selection) => {
                let entries = self.commit_parked(selection, Parked::discard).await?;
                self.machine.discard(entries);
                // Truncate the parked stream now, since the caller may read it next. If this fails, the discard still
                // holds and the truncation is retried.
                self.start_storing();
                self.await_storing().await;
                Ok(())
            }
            Change::DiscardEach(entries) => {
                self.write_outbox().await?;
                let end = self.machine.parked().end();
                for entry in entries.into_iter().filter(|&entry| entry < end) {
                    self.machine.discard(entry..entry.next());
                }
                self.save_now().await
            }
            Change::Settle(position, settlement) => self.settle_one(position, &settlement).await,
        }
    }

    /// If saving fails, the event stays settled all the same, and the save is retried.
    async fn settle_one(&mut self, position: Position, settlement: &Settlement) -> Result<(), Error> {
        let mut spans = Vec::new();
        if !self.machine.has_loaded(position) {
            spans = oldest::read_unfinished(&self.shared.feed, &self.definition, &self.machine.progress())
                .await?;
        }
        self.machine.settle_one(position, settlement, &spans).map_err(|error| refused(&self.id, error))?;
        self.write_outbox().await?;
        self.save_now().await
    }

    /// Afterwards neither this task nor the group's row holds anything of the erased stream.
    pub async fn forget(&mut self, stream: &StreamName) -> Result<(), Error> {
        self.await_storing().await;
        // A read that is under way may have found the stream's events.
        self.readers = Readers::default();
        self.machine.forget(stream);
        self.write_outbox().await?;
        self.save_now().await
    }

    async fn write_outbox(&mut self) -> Result<(), Error> {
        while !self.machine.parked().outbox().is_empty() {
            self.start_storing();
            self.finish_storing().await?;
        }
        Ok(())
    }

    async fn update(&mut self, start: Option<Start>, patch: Patch) -> Result<(), Error> {
        let old = &self.definition;
        let mut new = Definition { settings: patch.applied_to(&old.settings), ..old.clone() };
        new.settings.check().map_err(|error| refused(&self.id, error))?;
        let mut progress = self.machine.progress();
        if let Some(start) = start
            && start != old.start
        {
            let offset = self.locate(&old.source, Seek::To(start)).await?;
            new.start =
                progress.change_start(old.start, start, offset).map_err(|error| refused(&self.id, error))?;
        }
        progress.adapt(&old.settings, &new.settings);
        self.replace(new, progress).await
    }

    async fn locate(&self, source: &Source, to: Seek) -> Result<Offset, Error> {
        match to {
            Seek::To(start) => reading::locate(&self.shared.feed, &self.id, source, start).await,
            Seek::Time(time) => {
                within_step(self.shared.feed.offset_at(&Caller::Internal, source, time)).await
            }
        }
    }

    async fn commit(&mut self, definition: Definition, progress: &Progress) -> Result<(), Error> {
        let saved = self.writer.save(&definition, progress).await;
        self.note_storing(saved)?;
        self.definition = definition;
        Ok(())
    }

    async fn replace(&mut self, definition: Definition, progress: Progress) -> Result<(), Error> {
        self.commit(definition, &progress).await?;
        self.drop_consumers(refused(&self.id, GroupError::Dropped));
        if progress.parked.has_writes_due() {
            self.save_by(Instant::now());
        }
        self.machine = Group::new(self.definition.settings, self.definition.paused, progress);
        Ok(())
    }

    async fn commit_parked(
        &mut self,
        selection: Selection,
        apply: impl FnOnce(&mut Parked, Range<Offset>),
    ) -> Result<Range<Offset>, Error> {
        // Write the outbox first: a parked event can be selected only once its link has a revision.
        self.write_outbox().await?;
        let mut progress = self.machine.progress();
        let entries = match selection {
            Selection::All => progress.parked.before(None),
            Selection::Before(stop) => progress.parked.before(Some(stop)),
            Selection::Only(entry) => {
                progress.parked.only(entry).map_err(|error| refused(&self.id, error))?
            }
        };
        apply(&mut progress.parked, entries.clone());
        self.commit(self.definition.clone(), &progress).await?;
        Ok(entries)
    }
}
