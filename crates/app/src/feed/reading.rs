//! A read: a source as it stood when the read began, in either direction.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::{Stream, stream};
use leat_domain::access::Action;
use leat_domain::{Direction, Entry, Offset, Source, Start, StreamName};
use tokio_util::task::AbortOnDropHandle;

use super::view::{Scanned, View};
use super::{Feed, PAGE_ROWS};
use crate::runtime::let_woken_task_start;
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

pub struct Reading {
    feed: Feed,
    view: Arc<View>,
    caller: Caller,
    direction: Direction,
    resolve_links: bool,
    end: Offset,
    /// What is still to be scanned.
    places: Option<RangeInclusive<Offset>>,
    /// The scan of those places, begun while the last page is being sent.
    ahead: Option<AbortOnDropHandle<Result<Scanned, Error>>>,
    wanted: u64,
    /// The number of rows to scan next. It starts at the count asked for, and grows while pages fall short of it.
    rows: u32,
    /// Scanned, and not yet handed out.
    entries: Vec<Entry>,
}

impl Feed {
    /// Fails with [`Error::StreamNotFound`] for a stream that was never written, or is soft-deleted.
    pub async fn read(&self, caller: &Caller, read: Read) -> Result<Reading, Error> {
        let Read { source, start, direction, count, resolve_links } = read;
        self.gate.authorize(caller, Action::Read(&source))?;
        let view = Arc::new(View::open(self, source).await?);
        let rows = u32::try_from(count).unwrap_or(PAGE_ROWS).min(PAGE_ROWS);
        let (extent, Scanned { page, rest: places }) = view.begin(start, direction, rows).await?;
        if let (Direction::Forwards, Start::At(from)) = (direction, start) {
            self.check_start_of(caller, &view.source, from, extent.end).await?;
        }
        if !extent.exists {
            return Err(Error::StreamNotFound(StreamName::new(&view.source.to_string())?));
        }
        let (caller, end, entries) = (caller.clone(), extent.end, page.entries);
        Ok(Reading {
            feed: self.clone(),
            view,
            caller,
            direction,
            resolve_links,
            end,
            places,
            ahead: None,
            wanted: count.saturating_sub(entries.len() as u64),
            rows,
            entries,
        })
    }
}

impl Reading {
    /// One past the source's last offset, when the read began.
    pub fn end(&self) -> Offset {
        self.end
    }

    pub fn pages(self) -> impl Stream<Item = Result<Vec<Entry>, Error>> + Send + 'static {
        stream::try_unfold(self, |mut reading| async {
            let page = reading.next().await?;
            if reading.ahead.is_none() {
                reading.ahead =
                    reading.scan().map(|scan| reading.feed.log.tasks().spawn_for_call("read", scan));
                if reading.ahead.is_some() {
                    let_woken_task_start().await;
                }
            }
            Ok(page.map(|page| (page, reading)))
        })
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
                (Some(ahead), _) => ahead.await.map_err(|_| Error::ShuttingDown)??,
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
        Ok(Some(std::mem::replace(&mut self.entries, rest)))
    }
}
