//! Erases a stream: tombstones it, and removes its events from everywhere that Leat keeps them.
//!
//! Each step can be repeated, so repeating an erasure finishes one that was cut off.

mod held;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use leat_domain::access::Action;
use leat_domain::index::{IndexState, UserIndex};
use leat_domain::projection::RESULT;
use leat_domain::{
    Direction, Event, EventId, EventRef, Expected, Offset, PARKED_STREAM_PREFIX, Position, REFUSED_STREAM,
    Revision, StreamName, Write, erasure_record,
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

pub(crate) use self::held::HeldEvents;
use crate::browser::name_after;
use crate::gate::Gate;
use crate::log::{PAGE_PAYLOADS, PAGE_ROWS};
use crate::ports::{BrowseStore, EraseStore, IndexStore, Scan, StoreError, Subset};
use crate::runtime::Backoff;
use crate::scavenger::{STEP_ROWS, remove_all};
use crate::{Appender, Caller, Error, ErrorKind, Groups, Log, Projections};

/// No indexer reads this far ahead of what it has stored.
const INDEXER_READ_AHEAD: u64 = 10 * PAGE_ROWS as u64;
/// For all the work of others that an erasure must wait for.
const WAIT_MAX: Duration = Duration::from_secs(60);
const POLL_PAUSE: Duration = Duration::from_millis(100);
/// How often a step is repeated after a failure that may pass, such as a deadlock with a scavenge.
const RETRIES: usize = 5;

#[derive(Clone)]
pub struct Eraser {
    pub(crate) store: Arc<dyn EraseStore>,
    pub(crate) names: Arc<dyn BrowseStore>,
    pub(crate) indexes: Arc<dyn IndexStore>,
    pub(crate) log: Log,
    pub(crate) gate: Gate,
    pub(crate) appender: Appender,
    pub(crate) groups: Groups,
    pub(crate) projections: Projections,
    pub(crate) held: HeldEvents,
}

impl Eraser {
    /// Returns how many of the stream's events it removed. It takes the rights to a tombstone and to a scavenge.
    pub async fn erase(&self, caller: &Caller, stream: &StreamName) -> Result<u64, Error> {
        let tombstone = Write::Tombstone { stream: stream.clone(), expected: Expected::Any };
        self.gate.authorize(caller, Action::Operate)?;
        self.gate.authorize(caller, Action::Write(&tombstone))?;
        tombstone.validate(None)?;
        let state = self.log.stream_state(stream).await?;
        if state.last.or(state.last_metadata).is_none() {
            return Err(Error::StreamNotFound(stream.clone()));
        }
        match self.appender.write(caller, tombstone).await {
            Err(error) if error.kind() != ErrorKind::StreamTombstoned => return Err(error),
            _ => {}
        }
        let removed = self.remove(caller, stream).await.map_err(|error| match error {
            Error::Unanswered(cause) => incomplete(stream, cause),
            error if error.is_retryable() => incomplete(stream, error),
            error => error,
        })?;
        tracing::info!(removed, "a stream was erased");
        Ok(removed)
    }

    async fn remove(&self, caller: &Caller, stream: &StreamName) -> Result<u64, Error> {
        let deadline = Instant::now() + WAIT_MAX;
        self.await_indexers(stream, deadline).await?;
        self.projections.await_tombstone(stream).await?;
        let remove_step = |of| persist(move || self.store.remove_tombstoned(of, STEP_ROWS));
        let metadata = stream.metadata_stream().expect("a metadata stream cannot be tombstoned");
        let removed = remove_all(|| remove_step(stream)).await?;
        remove_all(|| remove_step(&metadata)).await?;
        self.remove_projected(stream).await?;

        while self.store.has_staged(stream).await? {
            pause(deadline, "events that SQL appended to it have yet to enter the log").await?;
        }
        let refused_stream = StreamName::new(REFUSED_STREAM)?;
        let refused = self.find(&refused_stream, |event| event.was_refused_by(stream)).await?;
        for rows in refused.chunks(PAGE_ROWS as usize) {
            self.remove_rows(&refused_stream, rows).await?;
        }
        let refused: BTreeSet<Revision> = refused.into_iter().map(|(revision, _)| revision).collect();
        let is_refused =
            |target: EventRef| target.stream == refused_stream && refused.contains(&target.revision);
        let is_erased =
            |link: &Event| link.is_own_link_to(stream) || link.link_target().is_some_and(is_refused);
        // A replay that is under way parks an event anew when it finds the event gone, so look again after a find.
        loop {
            self.groups.forget(stream).await?;
            if self.remove_parked_links(&is_erased).await? == 0 {
                break;
            }
        }
        self.await_cleaner(deadline).await?;
        // Its commit also waits for the standbys to have every removal, those of an earlier try included.
        let user = caller.login().map(|login| &login.name);
        self.appender.write(&Caller::Internal, erasure_record(EventId(Uuid::new_v4()), stream, user)).await?;
        self.held.forget();
        self.store.clear_files().await?;
        Ok(removed + refused.len() as u64)
    }

    /// An event's entries are removed with it, and indexers pass over tombstoned streams. So this waits for each to
    /// store what it read before the tombstone, or those entries would stay.
    async fn await_indexers(&self, stream: &StreamName, deadline: Instant) -> Result<(), Error> {
        let whole = EventRef { stream: stream.clone(), revision: Revision::ZERO };
        let newest = self.names.stream_ends(&[whole]).await?.pop().and_then(|ends| ends.newest);
        let Some(needed) = newest.map(|event| event.position) else { return Ok(()) };
        let is_behind = |index: &UserIndex| {
            index.state == IndexState::Running
                && index.progress.halted_at.is_none()
                && index.progress.watermark < needed
        };
        for before in self.indexes.indexes().await?.into_iter().filter(is_behind) {
            while let Some(index) = self.indexes.index(&before.name).await?
                && index.id == before.id
                && is_behind(&index)
                && self.log.count(before.progress.watermark.next()..=index.progress.watermark).await?
                    < INDEXER_READ_AHEAD
            {
                pause(deadline, &format!("index '{}' is being built slowly: wait, or stop it", index.name))
                    .await?;
            }
        }
        Ok(())
    }

    /// A result is a copy of a state. Its stream gets no tombstone, which would fault the projection at its next result.
    async fn remove_projected(&self, stream: &StreamName) -> Result<(), Error> {
        for projection in self.projections.forget(stream).await? {
            for results in projection.result_streams_of(stream) {
                let is_result =
                    |event: &Event| event.event_type.as_str() == RESULT && projection.has_emitted(event);
                let found = self.find(&results, is_result).await?;
                for rows in found.chunks(PAGE_ROWS as usize) {
                    self.remove_rows(&results, rows).await?;
                }
            }
        }
        Ok(())
    }

    /// The entries of a deleted index are not removed with their events, but only with the rest of that index.
    async fn await_cleaner(&self, deadline: Instant) -> Result<(), Error> {
        while let Some(index) =
            self.indexes.indexes().await?.into_iter().find(|index| index.state == IndexState::Clearing)
        {
            pause(
                deadline,
                &format!("the entries of the deleted index '{}' are still being removed", index.name),
            )
            .await?;
        }
        Ok(())
    }

    /// Removes these links from all parked streams, since their reasons can quote their events. That includes hidden
    /// links, and the parked streams of deleted groups.
    async fn remove_parked_links(
        &self,
        is_erased: &(impl Fn(&Event) -> bool + Sync),
    ) -> Result<usize, Error> {
        let (mut from, mut removed) = (PARKED_STREAM_PREFIX.to_owned(), 0);
        loop {
            let mut names = self.names.stream_names(&from, PAGE_ROWS).await?;
            names.retain(|name| name.as_str().starts_with(PARKED_STREAM_PREFIX));
            let Some(last) = names.last() else { return Ok(removed) };
            from = name_after(last.as_str());
            for parked in names.iter().filter(|name| name.holds_parked_events()) {
                for links in self.find(parked, is_erased).await?.chunks(PAGE_ROWS as usize) {
                    // The group learns first, so that it counts right and releases the stream that they held up.
                    let entries = links.iter().map(|&(revision, _)| revision.into()).collect();
                    self.groups.discard_links(parked, entries).await?;
                    self.remove_rows(parked, links).await?;
                    removed += links.len();
                }
            }
        }
    }

    /// Where `stream` has events that are wanted, hidden ones included.
    async fn find(
        &self,
        stream: &StreamName,
        is_wanted: impl Fn(&Event) -> bool,
    ) -> Result<Vec<(Revision, Position)>, Error> {
        let mut scan = Scan {
            subset: Subset::Stream(stream.clone()),
            range: Offset::ZERO..=Offset::MAX,
            direction: Direction::Forwards,
            rows_max: PAGE_ROWS,
            payloads: PAGE_PAYLOADS,
        };
        let mut found = Vec::new();
        loop {
            let rows = self.log.store()?.scan(&scan).await?;
            let wanted = rows.iter().map(|row| &row.event).filter(|event| is_wanted(event));
            found.extend(wanted.map(|event| (event.revision, event.position)));
            match rows.last().filter(|_| scan.is_cut_short(&rows)) {
                Some(last) => scan.range = last.event.revision.next().into()..=Offset::MAX,
                None => return Ok(found),
            }
        }
    }

    async fn remove_rows(
        &self,
        stream: &StreamName,
        rows: &[(Revision, Position)],
    ) -> Result<(), StoreError> {
        let positions: Vec<Position> = rows.iter().map(|&(_, position)| position).collect();
        persist(|| self.store.remove_rows(stream, &positions)).await
    }
}

fn incomplete(stream: &StreamName, cause: impl std::fmt::Display) -> Error {
    Error::Unanswered(format!(
        "'{stream}' is tombstoned, but its erasure is not complete: {cause}; erase it again"
    ))
}

/// Fails with `cause` once the deadline has passed.
async fn pause(deadline: Instant, cause: &str) -> Result<(), Error> {
    if Instant::now() >= deadline {
        return Err(Error::Unanswered(cause.into()));
    }
    sleep(POLL_PAUSE).await;
    Ok(())
}

async fn persist<T, F: Future<Output = Result<T, StoreError>>>(
    step: impl FnMut() -> F,
) -> Result<T, StoreError> {
    step.retry(Backoff::default().take(RETRIES))
        .when(|error| matches!(error, StoreError::Unavailable(_)))
        .await
}
