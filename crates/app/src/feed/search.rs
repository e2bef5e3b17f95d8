//! A search: a read that keeps only some entries, and reports how far it has come.

use std::cmp::Ordering::{Greater, Less};
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::{Stream, stream};
use leat_domain::access::Action;
use leat_domain::{Conditions, Direction, Entry, Offset, Position, Source};
use tokio::time::Instant;

use super::view::{Scanned, View};
use super::{Feed, PAGE_ROWS, Read};
use crate::ports::Subset;
use crate::runtime::Reclaimable;
use crate::{Caller, Error};

/// A search that finds nothing reports its progress this often.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// The entries that were found since the last report, which make one piece, and how far the search has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub entries: Vec<Entry>,
    pub examined: u64,
    /// From 0 to 1.
    pub fraction: f64,
    /// Where the same search would go on. `None` once its range is exhausted.
    pub next: Option<Offset>,
}

struct Search {
    feed: Feed,
    view: View,
    caller: Caller,
    conditions: Conditions,
    direction: Direction,
    resolve_links: bool,
    /// What is still to be scanned.
    places: Option<RangeInclusive<Offset>>,
    /// Scanned, and not yet examined.
    entries: Vec<Entry>,
    /// How many of those, from the first, have their links resolved.
    resolved: usize,
    /// What the source's filter turned down in the same page. It counts as examined.
    filtered_out: Vec<Offset>,
    /// The offset of the last row scanned.
    reached: Option<Offset>,
    /// The number of rows to scan next, which grows as in a read.
    rows: u32,
    wanted: u64,
    examined: u64,
    /// The size of the whole range, in events.
    total: u64,
    is_over: bool,
}

/// A search's entries while it waits for its client.
struct SetAside {
    entries: Reclaimable<Option<Vec<Entry>>>,
    /// What is still to be scanned if they are given back, and how many had been examined before them.
    places: RangeInclusive<Offset>,
    examined: u64,
}

impl Feed {
    /// Scans only while the stream is polled. Its last item tells where the search ended.
    pub async fn search(
        &self,
        caller: &Caller,
        read: Read,
        conditions: Conditions,
    ) -> Result<impl Stream<Item = Result<Found, Error>> + Send + use<>, Error> {
        let (view, _, Scanned { mut page, rest: mut places }) = self.open_read(caller, &read).await?;
        // A stream's first page comes with its opening, and may lie outside the times.
        if conditions.from.or(conditions.until).is_some()
            && let Some(whole) = places_from(&page.entries, &places, &view.subset, read.direction)
        {
            places = Some(whole);
            page.entries.clear();
        }
        if let Some(whole) = places {
            places = Some(self.places_in_time(&view.subset, whole, &conditions).await?);
        }
        let mut search = Search {
            feed: self.clone(),
            view,
            caller: caller.clone(),
            conditions,
            direction: read.direction,
            resolve_links: read.resolve_links,
            places: places.filter(|places| !places.is_empty()),
            reached: page.next.previous(),
            entries: page.entries,
            resolved: 0,
            filtered_out: Vec::new(),
            rows: read.first_rows().max(1),
            wanted: read.count,
            examined: 0,
            total: 0,
            is_over: false,
        };
        search.total = search.remaining().await?;
        Ok(stream::try_unfold((search, None), |(mut search, aside)| async {
            if search.is_over {
                return Ok(None);
            }
            if let Some(aside) = aside {
                search.take_back(aside);
            }
            let found = search.advance().await?;
            let aside = search.set_aside();
            Ok(Some((found, (search, aside))))
        }))
    }

    /// Narrows `places` to the first and the last event that can be within the times.
    async fn places_in_time(
        &self,
        subset: &Subset,
        places: RangeInclusive<Offset>,
        conditions: &Conditions,
    ) -> Result<RangeInclusive<Offset>, Error> {
        let (mut first, last) = places.into_inner();
        if let Some(from) = conditions.from {
            first = self.log.seek_time(subset, first..=last, from).await?;
        }
        let Some(until) = conditions.until else { return Ok(first..=last) };
        // Where the clock was set back, older events follow newer ones, so there can be several such ranges.
        let mut end = first;
        while let Some(older) = self.log.first_older_range(subset, end..=last, until).await? {
            end = older.end;
        }
        Ok(end.previous().map_or(Offset::MAX..=Offset::ZERO, |last| first..=last))
    }
}

/// The places of these scanned entries, and the `rest` that follows them. `None` if there are no entries.
fn places_from(
    entries: &[Entry],
    rest: &Option<RangeInclusive<Offset>>,
    subset: &Subset,
    direction: Direction,
) -> Option<RangeInclusive<Offset>> {
    let [near, far] = [entries.first()?, entries.last()?].map(|entry| subset.offset_of(&entry.event));
    Some(match direction {
        Direction::Forwards => near..=rest.as_ref().map_or(far, |rest| *rest.end()),
        Direction::Backwards => rest.as_ref().map_or(far, |rest| *rest.start())..=near,
    })
}

impl Search {
    /// Scans until it has found something, has nothing left to do, or is due to report.
    async fn advance(&mut self) -> Result<Found, Error> {
        let report = Instant::now() + REPORT_INTERVAL;
        let mut entries = Vec::new();
        while entries.is_empty() && !self.is_done() && Instant::now() < report {
            if self.entries.is_empty() {
                self.scan().await?;
            }
            entries = self.examine().await?;
        }
        self.is_over = self.is_done();
        let fraction = match self.total {
            0 => 1.0,
            total => 1.0 - self.remaining().await?.min(total) as f64 / total as f64,
        };
        Ok(Found { entries, examined: self.examined, fraction, next: self.next() })
    }

    fn set_aside(&mut self) -> Option<SetAside> {
        let places = places_from(&self.entries, &self.places, &self.view.subset, self.direction)?;
        let first = self.entries[0].offset;
        let ahead = if self.direction == Direction::Forwards { Greater } else { Less };
        let counted_ahead = self.filtered_out.iter().filter(|&offset| offset.cmp(&first) == ahead);
        let examined = self.examined - counted_ahead.count() as u64;
        let entries = Reclaimable::new(self.feed.log.memory(), Some(std::mem::take(&mut self.entries)));
        Some(SetAside { entries, places, examined })
    }

    fn take_back(&mut self, SetAside { entries, places, examined }: SetAside) {
        match entries.with(Option::take) {
            Some(entries) => self.entries = entries,
            None => (self.places, self.examined, self.resolved) = (Some(places), examined, 0),
        }
    }

    fn is_done(&self) -> bool {
        self.wanted == 0 || (self.places.is_none() && self.entries.is_empty())
    }

    async fn scan(&mut self) -> Result<(), Error> {
        let Some(places) = self.places.clone() else { return Ok(()) };
        self.feed.gate.authorize(&self.caller, Action::Read(&self.view.source))?;
        let scanned = self.view.scan(places, self.direction, self.rows, self.resolve_links).await?;
        self.rows = PAGE_ROWS.min(self.rows * 4);
        self.places = scanned.rest;
        self.reached = scanned.page.next.previous().or(self.reached);
        self.examined += scanned.page.filtered_out.len() as u64;
        self.filtered_out = scanned.page.filtered_out;
        self.entries = scanned.page.entries;
        Ok(())
    }

    /// Takes some of the scanned entries, and returns those that meet the conditions.
    async fn examine(&mut self) -> Result<Vec<Entry>, Error> {
        if self.resolved == 0 {
            self.resolved = match self.resolve_links {
                true => self.feed.resolve_links(&self.caller, &mut self.entries).await?,
                false => self.entries.len(),
            };
        }
        let ready = &mut self.entries[..self.resolved];
        // Screening comes first, or a match would tell of a target that the caller may not read.
        self.feed.gate.screen(&self.caller, &self.view.source, ready).await?;
        let (mut found, mut bytes, mut taken) = (Vec::new(), 0, 0);
        while taken < ready.len() && self.wanted > 0 {
            if self.conditions.admit(&ready[taken]) {
                bytes += ready[taken].weight();
                if !found.is_empty() && bytes > self.feed.log.memory().piece_bytes() {
                    break;
                }
                found.push(ready[taken].clone());
                self.wanted -= 1;
            }
            taken += 1;
        }
        self.entries.drain(..taken);
        self.resolved -= taken;
        self.examined += taken as u64;
        Ok(found)
    }

    fn next(&self) -> Option<Offset> {
        if let Some(entry) = self.entries.first() {
            return Some(entry.offset);
        }
        let places = self.places.as_ref()?;
        match (&self.view.source, self.direction) {
            // The places of a link stream are positions, and not its offsets.
            (Source::Links(_), Direction::Forwards) => self.reached.map(Offset::next),
            (Source::Links(_), Direction::Backwards) => self.reached?.previous(),
            (_, Direction::Forwards) => Some(*places.start()),
            (_, Direction::Backwards) => Some(*places.end()),
        }
    }

    /// The size of what is still to be scanned. Positions can have gaps, so they are counted as events of the log.
    async fn remaining(&self) -> Result<u64, Error> {
        let Some((first, last)) = self.places.clone().map(RangeInclusive::into_inner) else { return Ok(0) };
        match self.view.subset {
            Subset::Stream(_) => Ok(last.next().0.saturating_sub(first.0)),
            _ => self.feed.log.count(Position(first.0)..=Position(last.0)).await,
        }
    }
}
