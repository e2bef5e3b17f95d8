//! Reads back from the target what a page of the source says that it should hold.

use std::collections::BTreeMap;

use leat_domain::import::{Comparison, Difference, Mark, Notes, Page, Topic, check_rules};
use leat_domain::{
    CounterNames, Direction, Event, Position, REFUSED_STREAM, Revision, StreamName, Timestamp,
};

use super::{Hashes, ImportReport, Result, refuse_obstacles};
use crate::ports::{Clock, EraseStore, ImportError, ImportStore, LogStore, Payloads, Row, Scan, Subset};

const ROWS_MAX: u32 = 8_000;
const PAYLOADS: Payloads = Payloads::UpTo(8 << 20);
/// The search for misfiled events looks each of their streams up once, so it is far cheaper for many pages than for one.
const SEARCHED_AT_ONCE: u64 = 200_000;

const SCAVENGED_SINCE: Topic = Topic::changed(
    "hidden events that the source has scavenged since they were copied; a scavenge of the target removes them too",
);

/// Takes the source's pages from the start of its log, each once the target has it.
pub(super) struct Verifier<'a, S> {
    store: &'a S,
    hashes: &'a mut Hashes,
    /// Of the pages so far.
    report: ImportReport,
    /// The report's position and number of events at the last search for misfiled ones.
    searched: (Position, u64),
}

impl<'a, S: LogStore + EraseStore + ImportStore + Clock> Verifier<'a, S> {
    pub fn new(store: &'a S, hashes: &'a mut Hashes) -> Self {
        Self { store, hashes, report: ImportReport::default(), searched: Default::default() }
    }

    /// Returns the page's marks.
    pub async fn check(&mut self, mut page: Page) -> Result<Vec<Mark>> {
        refuse_obstacles(&page.notes)?;
        compare(self.store, self.report.position, &mut page).await?;
        compare_rules(self.store, &page).await?;
        self.hashes.add(&page).await?;
        let marks = std::mem::take(&mut page.marks);
        self.report.count(page);
        if self.report.events >= self.searched.1 + SEARCHED_AT_ONCE {
            self.search_misfiled().await?;
        }
        Ok(marks)
    }

    pub async fn finish(mut self) -> Result<ImportReport> {
        self.search_misfiled().await.map(|()| self.report)
    }

    async fn search_misfiled(&mut self) -> Result<()> {
        let ImportReport { position, events, .. } = self.report;
        let (after, _) = std::mem::replace(&mut self.searched, (position, events));
        let misfiled = self.store.first_misfiled(after.next()..=position).await?;
        misfiled.map_or(Ok(()), |position| Err(ImportError::Misfiled(position)))
    }
}

/// `after` is where the page before this one ended.
async fn compare(
    store: &(impl LogStore + EraseStore + Clock),
    mut after: Position,
    page: &mut Page,
) -> Result<()> {
    let mut comparison = Comparison::new(&page.events);
    while after < page.through {
        let scan = Scan {
            subset: Subset::Log,
            range: after.next().into()..=page.through.into(),
            direction: Direction::Forwards,
            rows_max: ROWS_MAX,
            payloads: PAYLOADS,
        };
        let (rows, mut surplus) = (store.scan(&scan).await?, Vec::new());
        for row in &rows {
            if !comparison.check(&row.event)? {
                surplus.push(row);
            }
        }
        if !surplus.is_empty() {
            settle(store, &surplus, &mut page.notes).await?;
        }
        after = match rows.last() {
            Some(row) if scan.is_cut_short(&rows) => row.event.position,
            _ => page.through,
        };
    }
    Ok(comparison.finish()?)
}

async fn compare_rules(store: &impl LogStore, page: &Page) -> Result<()> {
    let events = page.events.iter().map(|given| &given.event);
    let metadata = Vec::from_iter(events.filter(|event| event.stream.is_metadata()));
    if metadata.is_empty() {
        return Ok(());
    }
    let streams = metadata.iter().map(|event| event.stream.subject()).collect();
    let states = store.counters(&CounterNames { streams, ..CounterNames::default() }).await?.streams;
    Ok(metadata.into_iter().zip(&states).try_for_each(|(event, state)| check_rules(event, state))?)
}

/// Deals with rows that the source no longer has. Those that an erasure explains are erased here too.
async fn settle(
    store: &(impl LogStore + EraseStore + Clock),
    surplus: &[&Row],
    notes: &mut Notes,
) -> Result<()> {
    let streams = surplus.iter().map(|row| erased_with(&row.event)).collect();
    let states = store.counters(&CounterNames { streams, ..CounterNames::default() }).await?.streams;
    let mut erased: BTreeMap<&StreamName, Vec<Position>> = BTreeMap::new();
    for (row, state) in surplus.iter().zip(states) {
        // Every refused event was meant for a tombstoned stream.
        let parks_refused = parked_from(&row.event).is_some_and(|stream| stream.as_str() == REFUSED_STREAM);
        if parks_refused || (state.last == Some(Revision::MAX) && !row.event.is_tombstone()) {
            erased.entry(&row.event.stream).or_default().push(row.event.position);
        } else if may_be_scavenged(row, store.now()) {
            notes.add(SCAVENGED_SINCE, row.event.stream.as_str());
        } else {
            return Err(Difference::surplus(&row.event).into());
        }
    }
    for (stream, positions) in erased {
        store.remove_rows(stream, &positions).await?;
    }
    Ok(())
}

/// The stream whose erasure takes the event along.
fn erased_with(event: &Event) -> StreamName {
    let other = parked_from(event).or_else(|| event.refused_by());
    other.as_ref().unwrap_or(&event.stream).subject()
}

/// For a link in a parked stream, the stream of its target.
fn parked_from(event: &Event) -> Option<StreamName> {
    event.link_target().filter(|_| event.stream.holds_parked_events()).map(|target| target.stream)
}

/// Only a stream's newest metadata counts, and KurrentDB scavenges the events of a deleted user.
fn may_be_scavenged(row: &Row, now: Timestamp) -> bool {
    let event = &row.event;
    let has_expired = event.origin.and_then(|origin| origin.expires).is_some_and(|expires| expires <= now);
    !row.is_visible(now) || has_expired || event.stream.is_metadata() || event.stream.holds_users()
}
