//! Names a group's oldest unfinished events, and settles single events for operators and for erasures.

use std::time::Duration;

use leat_domain::access::Action;
use leat_domain::group::{
    Definition, GroupId, GroupStatus, OLDEST_SHOWN, Progress, Settlement, Span, Unfinished,
};
use leat_domain::{Direction, Offset, Position, Start, StreamName};
use tokio::time::{Instant, timeout_at};

use super::Groups;
use super::mailbox::{Change, Command};
use crate::{Caller, Error, Feed, Read};

/// A filter can pass over most of the log before it admits an event, and a user-defined index can be behind.
const READ_TIME_MAX: Duration = Duration::from_secs(2);

impl Groups {
    /// `status` is the group's, as the caller has just been given it.
    pub async fn oldest(&self, caller: &Caller, status: &GroupStatus) -> Result<Vec<Unfinished>, Error> {
        let mut spans = Vec::new();
        if status.has_unloaded_among_oldest() {
            spans = read_unfinished(&self.0.feed, &status.definition, &status.progress).await?;
        }
        let mut oldest = status.oldest_with(spans.iter().flat_map(|span| &span.entries));
        let gate = &self.0.gate;
        gate.await_policy(oldest.iter().map(|event| event.position).max().unwrap_or_default()).await?;
        let may_read_source = gate.authorize(caller, Action::Read(&status.definition.source)).is_ok();
        for Unfinished { details, is_linked, .. } in &mut oldest {
            details.take_if(|details| {
                !may_read_source || (*is_linked && !gate.may_read(caller, &details.stream))
            });
        }
        Ok(oldest)
    }

    /// Skips or parks one unfinished event. Consumers stay, and keep their other events.
    pub async fn settle_one(
        &self,
        caller: &Caller,
        id: &GroupId,
        position: Position,
        settlement: Settlement,
    ) -> Result<(), Error> {
        self.0.gate.authorize(caller, Action::Operate)?;
        self.change(id, Change::Settle(position, settlement)).await
    }

    /// Has every group drop the events of an erased stream, and write the links that it has yet to write.
    pub(crate) async fn forget(&self, stream: &StreamName) -> Result<(), Error> {
        self.resume_interrupted().await?;
        self.call_each(self.rows(None).await?, &Command::Forget(stream.clone())).await
    }

    /// Discards these entries of a parked stream, if its group still exists.
    pub(crate) async fn discard_links(&self, parked: &StreamName, entries: Vec<Offset>) -> Result<(), Error> {
        let mut rows = self.rows(None).await?;
        rows.retain(|row| row.id.parked_stream() == parked);
        self.call_each(rows, &Command::Change(Change::DiscardEach(entries))).await
    }
}

/// Reads the oldest unfinished events from the source. It stops short if that takes long, or cannot be done.
pub(super) async fn read_unfinished(
    feed: &Feed,
    definition: &Definition,
    progress: &Progress,
) -> Result<Vec<Span>, Error> {
    let deadline = Instant::now() + READ_TIME_MAX;
    let (mut spans, mut found, mut after) = (Vec::new(), 0, Offset::ZERO);
    while found < OLDEST_SHOWN && spans.len() < OLDEST_SHOWN {
        let from = progress.next_unloaded(after);
        let read = Read {
            source: definition.source.clone(),
            start: Start::At(from),
            direction: Direction::Forwards,
            count: OLDEST_SHOWN as u64,
            resolve_links: definition.settings.resolve_links,
        };
        let first_page = async { feed.read(&Caller::Internal, read).await?.next().await };
        let mut entries = match timeout_at(deadline, first_page).await {
            Ok(Ok(Some(entries))) => entries,
            Ok(Err(error)) if error.is_transient() && spans.is_empty() => return Err(error),
            // The group's `trouble` tells of a source that cannot be read.
            _ => break,
        };
        let Some(last) = entries.last() else { break };
        after = last.offset.next();
        entries.retain(|entry| progress.is_unfinished(&definition.settings, entry));
        found += entries.len();
        spans.push(Span { offsets: from..after, entries });
    }
    Ok(spans)
}
