//! A group's writes: its row, and its parked stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use leat_domain::group::{Definition, GroupId, Parked, Progress, truncating};
use leat_domain::{ContentType, EventId, EventType, Expected, NewEvent, Offset, Source, Timestamp, Write};
use uuid::Uuid;

use super::{Shared, reading, within_step};
use crate::Error;
use crate::ports::{GroupRow, StoreError};
use crate::runtime::RoleGuard;

/// Links written in one append.
const LINKS_MAX: usize = 1_000;

/// Only one copy is in use at a time: a round takes one along and hands it back.
#[derive(Clone)]
pub(super) struct Keeper {
    shared: Arc<Shared>,
    id: GroupId,
    pub tenure: RoleGuard,
    /// The last that was sent.
    version: i64,
    /// Of the progress last saved.
    pub checkpoint: Option<Offset>,
}

/// How far a round of writes came.
pub(super) struct Round {
    pub keeper: Keeper,
    pub linked: Vec<Offset>,
    pub truncated: Option<Offset>,
    pub outcome: Result<(), Error>,
}

impl Keeper {
    pub fn new(shared: Arc<Shared>, tenure: RoleGuard, row: &GroupRow, checkpoint: Option<Offset>) -> Self {
        Self { shared, id: row.id.clone(), tenure, version: row.version, checkpoint }
    }

    pub async fn save(&mut self, definition: &Definition, progress: &Progress) -> Result<(), Error> {
        within_step(self.shared.log.confirm(&self.tenure)).await?;
        self.version += 1;
        let (id, version, definition) = (self.id.clone(), self.version, definition.encode());
        let row = GroupRow { id, version, definition, progress: progress.encode(), deleted: false };
        // If the row is gone or ahead, someone has changed it by hand, which comes to the same.
        if !within_step(self.shared.store.save_group(self.tenure.fence(), &row)).await? {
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
        Round { keeper: self, linked, truncated, outcome }
    }

    /// Writes the first links of the outbox, but for those that an earlier try left in the stream.
    async fn link(&self, incarnation: Uuid, parked: &Parked) -> Result<Vec<Offset>, Error> {
        let outbox = &parked.outbox()[..parked.outbox().len().min(LINKS_MAX)];
        if outbox.is_empty() {
            return Ok(Vec::new());
        }
        let stream = self.id.parked_stream();
        let added = humantime::format_rfc3339_micros(UNIX_EPOCH + self.shared.log.now().since(Timestamp(0)))
            .to_string();
        let links: Vec<NewEvent> = outbox.iter().map(|parking| parking.link(incarnation, &added)).collect();
        let mut revisions: HashMap<EventId, Option<Offset>> =
            links.iter().map(|link| (link.id, None)).collect();
        let mut from = parked.end();
        while from < Offset::MAX {
            let span = reading::stretch(
                self.shared.feed.clone(),
                Source::Stream(stream.clone()),
                from..Offset::MAX,
                false,
            )
            .await?;
            for entry in span.entries {
                revisions.entry(entry.event.id).and_modify(|revision| *revision = Some(entry.offset));
            }
            from = span.offsets.end;
        }
        let new: Vec<NewEvent> = links.iter().filter(|link| revisions[&link.id].is_none()).cloned().collect();
        if !new.is_empty() {
            let write = Write::append(stream.clone(), Expected::Any, new.clone());
            let last = self.shared.appender.write_under(&self.tenure, write).await?.revisions[0].1;
            let last = last.expect("an append of events ends at a revision");
            revisions.extend(
                new.iter().rev().zip((0..=last.0).rev()).map(|(link, at)| (link.id, Some(Offset(at)))),
            );
        }
        Ok(links.iter().map_while(|link| revisions[&link.id]).collect())
    }

    async fn truncate(&self, before: Offset) -> Result<(), Error> {
        let stream =
            self.id.parked_stream().metadata_stream().expect("a parked stream is no metadata stream");
        let current = reading::stretch(
            self.shared.feed.clone(),
            Source::Stream(stream.clone()),
            Offset::ZERO..Offset::MAX,
            false,
        )
        .await?;
        let current = current.entries.last().map(|entry| &*entry.event);
        let Some(data) = truncating(current, before) else { return Ok(()) };
        let metadata = NewEvent {
            id: EventId(Uuid::new_v4()),
            event_type: EventType::metadata(),
            content_type: ContentType::Json,
            data,
            metadata: Bytes::new(),
            origin: None,
        };
        let expected = current.map_or(Expected::NoStream, |event| Expected::Revision(event.revision));
        self.shared
            .appender
            .write_under(&self.tenure, Write::append(stream, expected, vec![metadata]))
            .await
            .map(drop)
    }
}

/// Removes what is left of a group whose row is marked deleted.
pub(super) async fn purge(shared: &Shared, tenure: &RoleGuard, id: &GroupId) -> Result<(), Error> {
    let delete = Write::Delete { stream: id.parked_stream().clone(), expected: Expected::Any };
    match within_step(shared.appender.write_under(tenure, delete)).await {
        // A stream that was never written cannot be deleted.
        Ok(_) | Err(Error::Refused(_)) => within_step(shared.store.purge_group(tenure.fence(), id)).await,
        Err(error) => Err(error),
    }
}
