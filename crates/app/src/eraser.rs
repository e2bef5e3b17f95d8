//! Erases a stream: tombstones it, and removes its events from everywhere that Leat keeps them.
//!
//! Each step can be repeated, so repeating an erasure finishes one that was cut off.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use leat_domain::access::Action;
use leat_domain::index::{IndexError, IndexState, UserIndex};
use leat_domain::{
    Direction, Event, EventId, EventRef, Expected, Offset, Position, Revision, StreamName, Write,
    erasure_record,
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::browser::name_after;
use crate::gate::Gate;
use crate::log::{PAGE_PAYLOADS, PAGE_ROWS};
use crate::ports::{BrowseStore, EraseStore, IndexStore, Scan, StoreError, Subset};
use crate::runtime::Backoff;
use crate::scavenger::{STEP_ROWS, remove_all};
use crate::{Appender, Caller, Error, ErrorKind, Groups, Log};

const PARKED_PREFIX: &str = "$persistentsubscription-";
/// No indexer reads this far ahead of what it has stored.
const INDEXER_READ_AHEAD: u64 = 10 * PAGE_ROWS as u64;
const INDEXER_WAIT_MAX: Duration = Duration::from_secs(60);
const INDEXER_POLL: Duration = Duration::from_millis(100);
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
            error if error.is_retryable() => Error::Unanswered(format!(
                "'{stream}' is tombstoned, but its erasure is not complete: {error}; erase it again"
            )),
            error => error,
        })?;
        tracing::info!(removed, "a stream was erased");
        Ok(removed)
    }

    async fn remove(&self, caller: &Caller, stream: &StreamName) -> Result<u64, Error> {
        self.await_indexers(stream).await?;
        let remove_step = |of| persist(move || self.store.remove_tombstoned(of, STEP_ROWS));
        let metadata = stream.metadata_stream().expect("a metadata stream cannot be tombstoned");
        let removed = remove_all(|| remove_step(stream)).await?;
        remove_all(|| remove_step(&metadata)).await?;
        // A replay that is under way parks an event anew when it finds the event gone, so look again after a find.
        loop {
            self.groups.forget(stream).await?;
            if self.remove_parked_links(stream).await? == 0 {
                break;
            }
        }
        // Its commit also waits for the standbys to have every removal, those of an earlier try included.
        let user = caller.login().map(|login| &login.name);
        self.appender.write(&Caller::Internal, erasure_record(EventId(Uuid::new_v4()), stream, user)).await?;
        persist(|| self.store.clear_files()).await?;
        Ok(removed)
    }

    /// An event's entries are removed with it. So this waits for each indexer to store what it read before the
    /// tombstone, or those entries would stay.
    async fn await_indexers(&self, stream: &StreamName) -> Result<(), Error> {
        let whole = EventRef { stream: stream.clone(), revision: Revision::ZERO };
        let newest = self.names.stream_ends(&[whole]).await?.pop().and_then(|ends| ends.newest);
        let Some(needed) = newest.map(|event| event.position) else { return Ok(()) };
        let is_behind = |index: &UserIndex| {
            index.state == IndexState::Running
                && index.progress.halted_at.is_none()
                && index.progress.watermark < needed
        };
        let deadline = Instant::now() + INDEXER_WAIT_MAX;
        for before in self.indexes.indexes().await?.into_iter().filter(is_behind) {
            while let Some(index) = self.indexes.index(&before.name).await?
                && index.id == before.id
                && is_behind(&index)
                && self.log.count(before.progress.watermark.next()..=index.progress.watermark).await?
                    < INDEXER_READ_AHEAD
            {
                if Instant::now() >= deadline {
                    return Err(IndexError::Behind {
                        name: index.name,
                        built: index.progress.watermark,
                        needed,
                    }
                    .into());
                }
                sleep(INDEXER_POLL).await;
            }
        }
        Ok(())
    }

    /// Removes the links to the stream from all parked streams, since their reasons can quote its events. That
    /// includes hidden links, and the parked streams of deleted groups.
    async fn remove_parked_links(&self, stream: &StreamName) -> Result<usize, Error> {
        let (mut from, mut removed) = (PARKED_PREFIX.to_owned(), 0);
        loop {
            let mut names = self.names.stream_names(&from, PAGE_ROWS).await?;
            names.retain(|name| name.as_str().starts_with(PARKED_PREFIX));
            let Some(last) = names.last() else { return Ok(removed) };
            from = name_after(last.as_str());
            for parked in names.iter().filter(|name| name.holds_parked_events()) {
                removed += self.remove_links_in(parked, stream).await?;
            }
        }
    }

    async fn remove_links_in(&self, parked: &StreamName, stream: &StreamName) -> Result<usize, Error> {
        let mut scan = Scan {
            subset: Subset::Stream(parked.clone()),
            range: Offset::ZERO..=Offset::MAX,
            direction: Direction::Forwards,
            rows_max: PAGE_ROWS,
            payloads: PAGE_PAYLOADS,
        };
        let mut removed = 0;
        loop {
            let rows = self.log.store()?.scan(&scan).await?;
            let links: Vec<&Event> =
                rows.iter().map(|row| &*row.event).filter(|e| e.is_own_link_to(stream)).collect();
            let positions: Vec<Position> = links.iter().map(|link| link.position).collect();
            if !links.is_empty() {
                // The group learns first, so that it counts right and releases the stream that they held up.
                let entries = links.iter().map(|link| link.revision.into()).collect();
                self.groups.discard_links(parked, entries).await?;
                persist(|| self.store.remove_rows(parked, &positions)).await?;
                removed += positions.len();
            }
            match rows.last().filter(|_| scan.is_cut_short(&rows)) {
                Some(last) => scan.range = last.event.revision.next().into()..=Offset::MAX,
                None => return Ok(removed),
            }
        }
    }
}

async fn persist<T, F: Future<Output = Result<T, StoreError>>>(
    step: impl FnMut() -> F,
) -> Result<T, StoreError> {
    step.retry(Backoff::default().take(RETRIES))
        .when(|error| matches!(error, StoreError::Unavailable(_)))
        .await
}
