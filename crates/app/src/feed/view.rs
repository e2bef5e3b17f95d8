//! How each kind of source is drawn from the store's subsets.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use leat_domain::{
    CounterNames, Direction, Event, IndexName, LinkStream, Offset, Ordinal, Position, Revision, Shown,
    Source, StreamName, StreamState,
};

use super::entries::Entries;
use super::regexes::RegexGuard;
use super::sifting::Sifting;
use super::{Feed, Page};
use crate::log::PageSize;
use crate::ports::{Row, Scan, Subset, VisibleRows};
use crate::{Error, Log};

/// A source, tied to the subset that holds its events. A *place* is an offset in that subset. It is the
/// source's own offset too, except in a link stream, whose offsets are ordinals.
pub(super) struct View {
    pub log: Log,
    pub source: Source,
    pub subset: Subset,
    /// For a user-defined index, which events of the subset it holds.
    pub entries: Option<Entries>,
    /// Whether to leave out the events of tombstoned streams, which the log would show.
    pub omits_tombstoned: bool,
    sifting: Sifting,
    _regex: Option<RegexGuard>,
}

/// What a source holds at one moment.
pub(super) struct Extent {
    /// The places that may hold its events. For a stream, truncated ones are left out, expired ones are not.
    pub places: RangeInclusive<Offset>,
    /// The offset that its next event will have, at the least.
    pub end: Offset,
    /// False for a stream never written, or soft-deleted.
    pub exists: bool,
    pub stream: StreamState,
}

impl Extent {
    pub fn of_stream(stream: &StreamName, state: StreamState) -> Result<Self, Error> {
        if state.is_tombstoned() {
            return Err(Error::StreamTombstoned(stream.clone()));
        }
        let places = match state.last {
            Some(last) => state.retention.first_kept(last).into()..=last.into(),
            None => Revision::MAX.into()..=Offset::ZERO,
        };
        let exists = state.last.is_some() && !state.is_soft_deleted();
        Ok(Self { places, end: state.next_revision().into(), exists, stream: state })
    }

    /// `last` is the highest ordinal ever given out.
    pub fn of_links(head: Position, last: Option<Ordinal>) -> Self {
        let end = last.map_or(Offset::ZERO, |last| last.next().into());
        Self {
            places: Offset::ZERO..=head.into(),
            end,
            exists: last.is_some(),
            stream: StreamState::default(),
        }
    }
}

/// One scan's worth of a source.
pub(super) struct Scanned {
    pub page: Page,
    /// The places that are left, or `None` if the scan reached the end of its range.
    pub rest: Option<RangeInclusive<Offset>>,
}

impl View {
    pub async fn open(feed: &Feed, source: Source) -> Result<Self, Error> {
        let (source, _regex) = feed.compile(source).await?;
        let subset = match &source {
            Source::Stream(stream) => Subset::Stream(stream.clone()),
            Source::Log(_) | Source::Index(IndexName::All | IndexName::Deleted | IndexName::User(_)) => {
                Subset::Log
            }
            Source::Index(IndexName::Category(name)) | Source::Links(LinkStream::Category(name)) => {
                Subset::Category(name.clone())
            }
            Source::Index(IndexName::Type(name)) | Source::Links(LinkStream::Type(name)) => {
                Subset::Type(name.clone())
            }
        };
        let entries = match &source {
            Source::Index(IndexName::User(index)) => Some(Entries::open(feed, index).await?),
            _ => None,
        };
        Ok(Self {
            log: feed.log.clone(),
            source,
            subset,
            entries,
            omits_tombstoned: false,
            sifting: Sifting::default(),
            _regex,
        })
    }

    /// The source's extent, read no earlier than this call.
    pub async fn extent(&self) -> Result<Extent, Error> {
        match &self.source {
            Source::Stream(stream) => self.stream_extent(stream).await,
            _ => self.extent_through(self.log.head().await?).await,
        }
    }

    /// Covers at least the log up to `head`.
    pub async fn extent_through(&self, head: Position) -> Result<Extent, Error> {
        let (places, stream) = (Offset::ZERO..=head.into(), StreamState::default());
        match &self.source {
            Source::Stream(stream) => self.stream_extent(stream).await,
            Source::Links(_) => {
                let last = self.members_ever().await?.previous();
                Ok(Extent::of_links(head, last.map(|last| Ordinal(last.0))))
            }
            Source::Log(_) | Source::Index(_) => {
                Ok(Extent { places, end: head.next().into(), exists: true, stream })
            }
        }
    }

    /// Call this after reading an extent that a subscription will rely on. An extent in revisions can include commits
    /// that the watcher has not seen, and the watcher detects a rewind only if it loses a commit that it has seen.
    pub async fn guard_against_rewind(&self) -> Result<(), Error> {
        if !self.source.counts_positions() {
            self.log.head().await?;
        }
        Ok(())
    }

    async fn stream_extent(&self, stream: &StreamName) -> Result<Extent, Error> {
        let state = self.log.stream_state(stream).await?;
        Extent::of_stream(stream, state)
    }

    /// How many events a category or a type has ever had.
    pub async fn members_ever(&self) -> Result<Offset, Error> {
        let mut names = CounterNames::default();
        match &self.subset {
            Subset::Category(category) => names.categories.push(category.clone()),
            Subset::Type(event_type) => names.types.push(event_type.clone()),
            Subset::Log | Subset::Stream(_) => unreachable!("only categories and types have ordinals"),
        }
        let counters = self.log.store()?.counters(&names).await?;
        let last = counters.categories.into_iter().chain(counters.types).flatten().next();
        Ok(last.map_or(Offset::ZERO, |last| last.next().into()))
    }

    /// The places from the first visible event at or after the offset `from` on.
    pub async fn places_from(&self, extent: &Extent, from: Offset) -> Result<RangeInclusive<Offset>, Error> {
        let (first, last) = extent.places.clone().into_inner();
        let first = match (&self.source, extent.stream.retention.oldest_kept(self.log.now())) {
            (Source::Links(_), _) if from >= extent.end => last.next(),
            (Source::Links(_), _) => {
                let found = self.log.store()?.find_ordinal(&self.subset, Ordinal(from.0)).await?;
                last.next().min(found.position.into())
            }
            (_, Some(oldest)) => self.log.seek_time(&self.subset, first.max(from)..=last, oldest).await?,
            (_, None) => first.max(from),
        };
        Ok(first..=last)
    }

    pub fn offset_of(&self, event: &Event) -> Offset {
        self.source.offset_of(event)
    }

    /// `page.next` is one past the offset of the last row seen, and zero if there was none.
    pub async fn scan(
        &self,
        places: RangeInclusive<Offset>,
        direction: Direction,
        rows_max: u32,
        resolve_links: bool,
    ) -> Result<Scanned, Error> {
        if places.is_empty() {
            return Ok(Scanned { page: Page::default(), rest: None });
        }
        let (first, last) = places.clone().into_inner();
        let largest = self.log.page_size();
        let size = PageSize { rows: rows_max.min(largest.rows), ..largest };
        let examined = self.sifting.examined(size.rows);
        let (rows, cut_at) = match &self.entries {
            Some(entries) => entries.scan(places, direction, size, examined).await?,
            None => self.scan_subset(places, direction, size, examined).await?,
        };
        // Every other source can have an entry for a hidden event, or can tell where its hidden events end.
        if matches!(&self.source, Source::Index(index) if *index != IndexName::Deleted) {
            self.sifting.adapt(&rows, size, self.log.now());
        }
        let rest = cut_at.and_then(|place| match direction {
            Direction::Forwards => Some(place.next()..=last),
            Direction::Backwards => Some(first..=place.previous()?),
        });
        self.finish_scan(rows, rest, direction, resolve_links).await
    }

    /// Makes a page of `rows`, after which `rest` is left to scan.
    pub async fn finish_scan(
        &self,
        mut rows: Vec<Row>,
        mut rest: Option<RangeInclusive<Offset>>,
        direction: Direction,
        resolve_links: bool,
    ) -> Result<Scanned, Error> {
        let now = self.log.now();
        // A page of a stream that ends among expired events is likely to be followed by many more.
        if let (Subset::Stream(_), Some(places), Some(row)) = (&self.subset, &rest, rows.last())
            && let Some(oldest) = row.retention.oldest_kept(now)
            && row.event.created < oldest
        {
            rest = self.log.skip_older(&self.subset, places.clone(), direction, oldest).await?;
        }
        let next = rows.last().map_or(Offset::ZERO, |row| self.offset_of(&row.event).next());
        if self.omits_tombstoned {
            self.omit_tombstoned(&mut rows).await?;
        }
        let events: Vec<_> = rows.into_iter().map(|row| (row.is_visible(now), row.event)).collect();
        Ok(Scanned {
            page: Page { next, ..self.page_of(events, resolve_links).await? },
            rest: rest.filter(|rest| !rest.is_empty()),
        })
    }

    /// A row's retention is the same after a soft delete, so only its stream's state can tell.
    async fn omit_tombstoned(&self, rows: &mut Vec<Row>) -> Result<(), Error> {
        let deleted = rows.iter().filter(|row| row.retention.truncate_before == Revision::MAX);
        let deleted: BTreeSet<_> = deleted.map(|row| row.event.stream.subject()).collect();
        if deleted.is_empty() {
            return Ok(());
        }
        let names = CounterNames { streams: deleted.into_iter().collect(), ..CounterNames::default() };
        let states = self.log.store()?.counters(&names).await?.streams;
        let tombstoned = names.streams.iter().zip(states).filter(|(_, state)| state.is_tombstoned());
        let tombstoned: BTreeSet<_> = tombstoned.map(|(stream, _)| stream).collect();
        rows.retain(|row| !tombstoned.contains(&row.event.stream));
        Ok(())
    }

    /// The first page of `range` in `direction`, and the last place scanned, or `None` if the scan covered all of it.
    /// With `examined`, the store looks at that many rows, and leaves out the hidden ones.
    async fn scan_subset(
        &self,
        range: RangeInclusive<Offset>,
        direction: Direction,
        PageSize { rows: rows_max, payloads }: PageSize,
        examined: Option<u32>,
    ) -> Result<(Vec<Row>, Option<Offset>), Error> {
        let scan = Scan { subset: self.subset.clone(), range, direction, rows_max, payloads };
        let rows = match examined {
            None => self.log.load_scan(scan.clone()).await?,
            Some(examined) => {
                let (log, wide) = (self.log.clone(), Scan { rows_max: examined, ..scan.clone() });
                let read = async move {
                    log.store()?.scan_visible(&wide, VisibleRows { rows_max, now: log.now() }).await
                };
                self.log.load(payloads, read).await?
            }
        };
        let may_have_more = examined.is_some() || scan.is_cut_short(&rows);
        let cut_at = rows.last().filter(|_| may_have_more).map(|row| self.subset.offset_of(&row.event));
        Ok((rows, cut_at))
    }

    /// Turns events of the subset, each with whether it is visible, into the source's entries. Stored links
    /// are left for [`Feed::resolve_links`].
    pub async fn page_of(&self, events: Vec<(bool, Arc<Event>)>, resolve_links: bool) -> Result<Page, Error> {
        let mut page = Page { entries: Vec::with_capacity(events.len()), ..Page::default() };
        for (is_visible, event) in events {
            let offset = self.offset_of(&event);
            page.next = offset.next();
            if matches!(self.source, Source::Log(Some(_))) {
                // A page of costly matches must not keep other tasks off this thread.
                tokio::task::consume_budget().await;
            }
            match self.source.show(event, is_visible, resolve_links)? {
                Shown::Entry(entry) => page.entries.push(entry),
                Shown::FilteredOut => page.filtered_out.push(offset),
                Shown::Nothing => {}
            }
        }
        Ok(page)
    }
}
