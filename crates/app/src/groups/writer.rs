//! A group's writes: its row, and its parked stream.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use leat_domain::group::{Definition, GroupId, Parked, PendingLinks, Progress, Span, truncation};
use leat_domain::{EventId, Expected, Offset, Source, StreamName, Timestamp, Write};
use uuid::Uuid;

use super::{Shared, reading, within_step};
use crate::Error;
use crate::ports::{GroupRow, StoreError};
use crate::runtime::RoleGuard;

/// Only one copy is in use at a time: a round of writes runs on a clone, which then replaces the original.
#[derive(Clone)]
pub(super) struct GroupWriter {
    shared: Arc<Shared>,
    id: GroupId,
    pub guard: RoleGuard,
    /// The row's version in the last save, whether or not that succeeded.
    version: i64,
    /// The checkpoint of the progress last saved.
    pub checkpoint: Option<Offset>,
}

/// The result of one *round* of writes: saving the row, then updating the parked stream. It may have failed part-way.
pub(super) struct Round {
    pub writer: GroupWriter,
    pub linked: Vec<Offset>,
    pub truncated: Option<Offset>,
    pub outcome: Result<(), Error>,
}

impl GroupWriter {
    pub fn new(shared: Arc<Shared>, guard: RoleGuard, row: &GroupRow, checkpoint: Option<Offset>) -> Self {
        Self { shared, id: row.id.clone(), guard, version: row.version, checkpoint }
    }

    pub async fn save(&mut self, definition: &Definition, progress: &Progress) -> Result<(), Error> {
        within_step(self.shared.log.confirm(&self.guard)).await?;
        self.version += 1;
        let (id, version, definition) = (self.id.clone(), self.version, definition.encode());
        let row = GroupRow { id, version, definition, progress: progress.encode(), deleted: false };
        // If the row is gone or has a higher version, someone changed it by hand. Treat that as losing the role, so
        // that the group is loaded again.
        if !within_step(self.shared.store.save_group(self.guard.fence(), &row)).await? {
            return Err(StoreError::Fenced.into());
        }
        self.checkpoint = progress.checkpoint();
        Ok(())
    }

    /// Saves, and only then brings the parked stream in line with what was saved.
    pub async fn round(mut self, definition: Definition, progress: Progress) -> Round {
        let (mut linked, mut truncated) = (Vec::new(), None);
        let steps = async {
            self.save(&definition, &progress).await?;
            linked = within_step(self.link(definition.incarnation, &progress.parked)).await?;
            if let Some(before) = progress.parked.truncation_due() {
                within_step(self.truncate(before)).await?;
                truncated = Some(before);
            }
            Ok(())
        };
        let outcome = steps.await;
        Round { writer: self, linked, truncated, outcome }
    }

    /// Writes the first links of the outbox, except those that an earlier try left in the stream.
    async fn link(&self, incarnation: Uuid, parked: &Parked) -> Result<Vec<Offset>, Error> {
        if parked.outbox().is_empty() {
            return Ok(Vec::new());
        }
        let stream = self.id.parked_stream();
        let added = humantime::format_rfc3339_micros(UNIX_EPOCH + self.shared.log.now().since(Timestamp(0)))
            .to_string();
        let mut pending = PendingLinks::new(parked, incarnation, &added);
        let mut from = parked.end();
        while from < Offset::MAX {
            let page = self.read(stream, from).await?;
            pending.look_in(&page.entries);
            from = page.offsets.end;
        }
        let unwritten = pending.unwritten();
        if !unwritten.is_empty() {
            let write = Write::append(stream.clone(), Expected::Any, unwritten);
            let last = self.shared.appender.write_under(&self.guard, write).await?.revisions[0].1;
            pending.appended(last.expect("an append of events ends at a revision"));
        }
        Ok(pending.revisions())
    }

    async fn truncate(&self, before: Offset) -> Result<(), Error> {
        let stream =
            self.id.parked_stream().metadata_stream().expect("a parked stream is no metadata stream");
        let page = self.read(&stream, Offset::ZERO).await?;
        let current = page.entries.last().map(|entry| &*entry.event);
        if let Some(write) = truncation(stream, current, before, EventId(Uuid::new_v4())) {
            self.shared.appender.write_under(&self.guard, write).await?;
        }
        Ok(())
    }

    async fn read(&self, stream: &StreamName, from: Offset) -> Result<Span, Error> {
        reading::read_range(
            self.shared.feed.clone(),
            Source::Stream(stream.clone()),
            from..Offset::MAX,
            false,
        )
        .await
    }
}

/// Removes what is left of a group whose row is marked deleted.
pub(super) async fn purge(shared: &Shared, guard: &RoleGuard, id: &GroupId) -> Result<(), Error> {
    let delete = Write::Delete { stream: id.parked_stream().clone(), expected: Expected::Any };
    match within_step(shared.appender.write_under(guard, delete)).await {
        // A stream that was never written cannot be deleted.
        Ok(_) | Err(Error::Refused(_)) => within_step(shared.store.purge_group(guard.fence(), id)).await,
        Err(error) => Err(error),
    }
}
