//! A read: a source as it stood when the read began, in either direction.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::{Stream, stream};
use leat_domain::access::Action;
use leat_domain::{Direction, Entry, Offset, Source, Start, StreamName};
use tokio_util::task::AbortOnDropHandle;

use super::pieces::{Pieces, Unsent};
use super::view::{Extent, Scanned, View};
use super::{Feed, PAGE_ROWS, Page};
use crate::ports::Subset;
use crate::runtime::{Reclaimable, let_woken_task_start};
use crate::{Caller, Error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub source: Source,
    pub start: Start,
    pub direction: Direction,
    /// The most entries to deliver.
    pub count: u64,
    pub resolve_links: bool,
}

impl Read {
    pub(super) fn first_rows(&self) -> u32 {
        u32::try_from(self.count).unwrap_or(PAGE_ROWS).min(PAGE_ROWS)
    }
}

pub struct Reading {
    feed: Feed,
    view: Arc<View>,
    caller: Caller,
    direction: Direction,
    resolve_links: bool,
    end: Offset,
    /// The place at which the read ends.
    bound: Offset,
    /// What is still to be scanned.
    places: Option<RangeInclusive<Offset>>,
    /// The scan of those places, begun while the last page is being sent.
    ahead: Option<AbortOnDropHandle<Result<Reclaimable<Option<Scanned>>, Error>>>,
    wanted: u64,
    /// The number of rows to scan next. It starts at the count asked for, and grows while pages fall short of it.
    rows: u32,
    /// Scanned, and not yet handed out.
    entries: Vec<Entry>,
    pieces: Pieces,
}

impl Feed {
    /// Fails with [`Error::StreamNotFound`] for a stream that was never written, or is soft-deleted.
    pub async fn read(&self, caller: &Caller, read: Read) -> Result<Reading, Error> {
        let (view, extent, Scanned { page, rest: places }) = self.open_read(caller, &read).await?;
        let (rows, Read { direction, count, resolve_links, .. }) = (read.first_rows(), read);
        let scanned = places.as_ref().unwrap_or(&extent.places);
        let bound = if direction == Direction::Forwards { *scanned.end() } else { *scanned.start() };
        let (view, caller, end, entries) = (Arc::new(view), caller.clone(), extent.end, page.entries);
        Ok(Reading {
            feed: self.clone(),
            view,
            caller,
            direction,
            resolve_links,
            end,
            bound,
            places,
            ahead: None,
            wanted: count.saturating_sub(entries.len() as u64),
            rows,
            entries,
            pieces: Pieces::default(),
        })
    }

    /// Checks a read. Returns its source's view, its extent, and how the read begins.
    pub(super) async fn open_read(
        &self,
        caller: &Caller,
        read: &Read,
    ) -> Result<(View, Extent, Scanned), Error> {
        let (source, start, direction) = (read.source.clone(), read.start, read.direction);
        self.gate.authorize(caller, Action::Read(&source))?;
        self.admit_reader(caller)?;
        let view = View::open(self, source).await?;
        let (extent, first) = view.begin(start, direction, read.first_rows()).await?;
        if let (Direction::Forwards, Start::At(from)) = (direction, start) {
            self.check_start_of(caller, &view.source, from, extent.end).await?;
        }
        if !extent.exists {
            return Err(Error::StreamNotFound(StreamName::new(&view.source.to_string())?));
        }
        Ok((view, extent, first))
    }
}

impl Reading {
    /// One past the source's last offset, when the read began.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// All the entries, in pieces for a transport.
    pub fn pages(self) -> impl Stream<Item = Result<Vec<Entry>, Error>> + Send + 'static {
        stream::try_unfold(self, |mut reading| async {
            let piece = reading.next_piece().await?;
            let log = &reading.feed.log;
            if reading.ahead.is_none()
                && !log.memory().is_short()
                && let Some(scan) = reading.scan()
            {
                let memory = log.memory().clone();
                let ahead = async move { Ok(Reclaimable::new(&memory, Some(scan.await?))) };
                reading.ahead = Some(log.tasks().spawn_for_call("read", ahead));
                let_woken_task_start().await;
            }
            Ok(piece.map(|piece| (piece, reading)))
        })
    }

    /// As [`Self::next`], but only as much as a transport should take at once. The two must not be mixed.
    pub async fn next_piece(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        match self.pieces.next(self.feed.log.memory()) {
            Ok(Some(piece)) => return Ok(Some(piece.entries)),
            Ok(None) => {}
            Err(unsent) => self.go_back_to(unsent),
        }
        let Some(entries) = self.next().await? else { return Ok(None) };
        Ok(Some(self.pieces.split(self.feed.log.memory(), Page { entries, ..Page::default() }).entries))
    }

    fn go_back_to(&mut self, unsent: Unsent) {
        let place = if matches!(self.view.subset, Subset::Stream(_)) {
            unsent.offset
        } else {
            unsent.position.into()
        };
        self.places = Some(match self.direction {
            Direction::Forwards => place..=self.bound,
            Direction::Backwards => self.bound..=place,
        });
        self.wanted += (unsent.count + self.entries.len()) as u64;
        self.entries = Vec::new();
        self.ahead = None;
    }

    fn scan(&self) -> Option<impl Future<Output = Result<Scanned, Error>> + use<>> {
        let places = self.places.clone().filter(|_| self.wanted > 0)?;
        let (view, direction, rows, resolve_links) =
            (self.view.clone(), self.direction, self.rows, self.resolve_links);
        Some(async move { view.scan(places, direction, rows, resolve_links).await })
    }

    /// Some more entries, or `None` when the read is complete.
    pub async fn next(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        self.feed.gate.authorize(&self.caller, Action::Read(&self.view.source))?;
        while self.entries.is_empty() {
            let scanned = match (self.ahead.take(), self.scan()) {
                (Some(ahead), _) => match ahead.await.map_err(|_| Error::ShuttingDown)??.with(Option::take) {
                    Some(scanned) => scanned,
                    None => continue,
                },
                (None, Some(scan)) => scan.await?,
                (None, None) => return Ok(None),
            };
            self.places = scanned.rest;
            self.rows = PAGE_ROWS.min(self.rows * 4);
            self.entries = scanned.page.entries;
            self.entries.truncate(usize::try_from(self.wanted).unwrap_or(usize::MAX));
            self.wanted -= self.entries.len() as u64;
        }
        let ready = match self.resolve_links {
            true => self.feed.resolve_links(&self.caller, &mut self.entries).await?,
            false => self.entries.len(),
        };
        self.feed.gate.screen(&self.caller, &self.view.source, &mut self.entries[..ready]).await?;
        let rest = self.entries.split_off(ready);
        let resolved = std::mem::replace(&mut self.entries, rest);
        // The rest could not be taken back if the client stalled.
        if let Some(first) = self.entries.first().filter(|_| self.feed.log.memory().is_short()) {
            let (offset, position) = (first.offset, first.event.position);
            self.go_back_to(Unsent { offset, position, count: 0 });
        }
        Ok(Some(resolved))
    }
}
