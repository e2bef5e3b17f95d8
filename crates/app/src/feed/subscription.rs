//! A subscription: each event of a source once, in order, through history and on into the live tail.

use std::ops::RangeInclusive;

use futures_util::future::OptionFuture;
use leat_domain::access::Action;
use leat_domain::{Direction, Offset, Position, Source, Start};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::entries::Entries;
use super::pieces::Pieces;
use super::view::View;
use super::{Feed, PAGE_ROWS, Page};
use crate::ports::Subset;
use crate::runtime::Backoff;
use crate::{Caller, Error, Listener, Taken};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    Page(Page),
    /// Storage holds no more: what follows is live. It comes again after each return to storage.
    CaughtUp,
}

pub struct Subscription {
    feed: Feed,
    view: View,
    caller: Caller,
    resolve_links: bool,
    page_rows: u32,
    listener: Listener,
    phase: Phase,
    /// Storage and the tail overlap; what lies below this offset is dropped.
    next: Offset,
    /// Read, and not yet handed out.
    page: Option<Page>,
}

enum Phase {
    /// The next step is to read storage, at least up to this position.
    Behind(Position),
    /// Reading these places, which cover all that the listener will not offer.
    Paging(RangeInclusive<Offset>),
    CaughtUp,
    Live,
    Ended(Error),
}

impl Feed {
    /// A stream need not exist yet, and `start` may lie beyond its end unless the log was ever restored.
    pub async fn subscribe(
        &self,
        caller: &Caller,
        source: Source,
        start: Start,
        resolve_links: bool,
    ) -> Result<Subscription, Error> {
        self.gate.authorize(caller, Action::Read(&source))?;
        self.log.check_ready()?;
        self.admit_reader(caller)?;
        let view = View::open(self, source).await?;
        let mut listener = self.log.listener();
        match &view.entries {
            Some(entries) => entries.listen(&mut listener),
            None => _ = listener.watch(&view.subset),
        }
        let extent = view.extent().await?;
        let head = Position(extent.places.end().0);
        let next = match start {
            Start::At(from) => from,
            Start::End => extent.end,
        };
        self.check_start_of(caller, &view.source, next, extent.end).await?;
        view.guard_against_rewind().await?;
        // The listener was registered before the extent was read, so a stream's extent need not be read again.
        let phase = match view.subset {
            Subset::Stream(_) => Phase::Paging(view.places_from(&extent, next).await?),
            _ => Phase::Behind(head),
        };
        let caller = caller.clone();
        Ok(Subscription {
            feed: self.clone(),
            view,
            caller,
            resolve_links,
            page_rows: PAGE_ROWS,
            listener,
            phase,
            next,
            page: None,
        })
    }
}

impl Subscription {
    /// Everything below this offset has been handed out or passed over.
    pub fn offset(&self) -> Offset {
        let waiting = self.page.as_ref().and_then(|page| page.entries.first());
        waiting.map_or(self.next, |entry| entry.offset)
    }

    /// The most rows that it reads from storage at once.
    pub(crate) fn set_page_rows(&mut self, rows: u32) {
        self.page_rows = rows;
    }

    /// Has a subscription to the log leave out the events of streams that are tombstoned when it reads them.
    pub(crate) fn omit_tombstoned(mut self) -> Self {
        self.view.omits_tombstoned = true;
        self
    }

    /// Splits the page that it has just handed out into pieces for a transport. If the rest is given back meanwhile,
    /// the pieces end early, and the subscription goes on from where they ended.
    pub fn pieces(&mut self, page: Page) -> impl Iterator<Item = Page> + Send {
        let mut pieces = Pieces::default();
        let mut first = Some(pieces.split(self.feed.log.memory(), page));
        std::iter::from_fn(move || {
            if first.is_some() {
                return first.take();
            }
            pieces.next(self.feed.log.memory()).unwrap_or_else(|unsent| {
                self.go_back_to(unsent.offset);
                None
            })
        })
    }

    /// Has it hand out again what it has handed out from this offset on.
    pub(crate) fn go_back_to(&mut self, offset: Offset) {
        self.page = None;
        self.next = offset;
        self.phase = Phase::Behind(self.feed.log.tail().commit().position);
    }

    /// Waits for more, riding out a database outage. Cancelling it loses nothing, but a query that was
    /// under way starts again, so a busy loop should keep one future alive until it is done.
    pub async fn next(&mut self) -> Result<Update, Error> {
        self.next_in_turn(None).await.map(|(update, _)| update)
    }

    /// As `next`, but it reads only while it holds a permit from `turns`, and returns the permit with the update. So
    /// subscriptions that share the semaphore hold at most one page for each permit.
    pub(crate) async fn next_in_turn<'a>(
        &mut self,
        turns: Option<&'a Semaphore>,
    ) -> Result<(Update, Option<SemaphorePermit<'a>>), Error> {
        let log = self.feed.log.clone();
        let gate = self.feed.gate.clone();
        let (caller, source) = (self.caller.clone(), self.view.source.clone());
        let index_ending = OptionFuture::from(self.view.entries.as_ref().map(Entries::ending));
        let advance = async {
            // Boxed and made only when needed, to keep an idle subscription small.
            let mut backoff: Option<Box<Backoff>> = None;
            loop {
                if self.page.is_none() && matches!(self.phase, Phase::Live) {
                    self.await_news().await;
                }
                let turn = OptionFuture::from(turns.map(Semaphore::acquire)).await.and_then(Result::ok);
                // Boxed, or every idle subscription would reserve memory for this large future.
                let mut stepped = Box::pin(self.step()).await;
                // Return a page under the permit that read it, or every subscription could be holding a page at once.
                if matches!(stepped, Ok(None)) && self.page.is_some() {
                    stepped = Box::pin(self.step()).await;
                }
                match stepped {
                    Ok(Some(update)) => return Ok((update, turn)),
                    Ok(None) => tokio::task::consume_budget().await,
                    Err(error) if error.is_transient() => {
                        drop(turn);
                        backoff.get_or_insert_default().pause().await;
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        tokio::select! {
            biased;
            () = log.closing() => Err(Error::ShuttingDown),
            Some(error) = index_ending => Err(error),
            error = gate.revocation(&caller, Action::Read(&source)) => Err(error),
            update = advance => update,
        }
    }

    /// Waits for a live event. If the index halts, switches back to storage, to deliver everything before the halt.
    async fn await_news(&mut self) {
        let Some(entries) = &self.view.entries else { return self.listener.ready().await };
        tokio::select! {
            biased;
            // Boxed, to keep an idle subscription small.
            halt = Box::pin(entries.halted()) => self.phase = Phase::Behind(halt),
            () = self.listener.ready() => {}
        }
    }

    async fn step(&mut self) -> Result<Option<Update>, Error> {
        if self.page.is_some() {
            return Ok(self.hand_out().await?.map(Update::Page));
        }
        if let Some(entries) = &self.view.entries {
            entries.check_not_halted(self.next)?;
        }
        match &self.phase {
            Phase::Behind(head) => self.begin_paging(*head).await?,
            Phase::Paging(places) => self.read_storage(places.clone()).await?,
            Phase::CaughtUp => {
                self.phase = Phase::Live;
                return Ok(Some(Update::CaughtUp));
            }
            Phase::Live => self.read_tail().await?,
            Phase::Ended(error) => return Err(error.clone()),
        }
        Ok(None)
    }

    /// Finds the range to read from storage. The listener is armed first: an event committed in between would otherwise
    /// come from neither storage nor the tail.
    async fn begin_paging(&mut self, head: Position) -> Result<(), Error> {
        let head = self.listener.rearm()?.max(head);
        let built = self.view.entries.as_ref().map_or(Position::ZERO, Entries::watermark);
        let extent = self.view.extent_through(head.max(built)).await?;
        self.view.guard_against_rewind().await?;
        self.phase = Phase::Paging(self.view.places_from(&extent, self.next).await?);
        Ok(())
    }

    async fn read_storage(&mut self, places: RangeInclusive<Offset>) -> Result<(), Error> {
        let last = *places.end();
        let mut scanned =
            self.view.scan(places, Direction::Forwards, self.page_rows, self.resolve_links).await?;
        // The scan may have read a rewound log, in which these revisions mean other events.
        let is_tail_intact = self.listener.can_resume()?;
        self.phase = match scanned.rest {
            Some(rest) => Phase::Paging(rest),
            None if is_tail_intact => Phase::CaughtUp,
            None => Phase::Behind(Position::ZERO),
        };
        if self.view.source.counts_positions() && !matches!(self.phase, Phase::Paging(_)) {
            scanned.page.next = last.next();
        }
        self.accept(scanned.page);
        Ok(())
    }

    async fn read_tail(&mut self) -> Result<(), Error> {
        let (view, next) = (&self.view, self.next);
        let taken = match &view.entries {
            Some(entries) => entries.take(&mut self.listener, next)?,
            None => Some(
                self.listener.take(|event| view.subset.contains(event) && view.offset_of(event) >= next)?,
            ),
        };
        // From here until the page is accepted, only storage has these events.
        self.phase = Phase::Behind(Position::ZERO);
        let Some(Taken::Events { events, through, may_be_hidden }) = taken else { return Ok(()) };
        if may_be_hidden && (view.omits_tombstoned || !matches!(view.source, Source::Log(_))) {
            return Ok(());
        }
        let tombstone =
            events.last().filter(|event| matches!(view.subset, Subset::Stream(_)) && event.is_tombstone());
        let ending = tombstone.map(|event| Error::StreamTombstoned(event.stream.clone()));
        let mut page =
            view.page_of(events.into_iter().map(|event| (true, event)).collect(), self.resolve_links).await?;
        if view.source.counts_positions() {
            page.next = through.next().into();
        }
        self.phase = ending.map_or(Phase::Live, Phase::Ended);
        self.accept(page);
        Ok(())
    }

    fn accept(&mut self, mut page: Page) {
        if page.next > self.next {
            page.entries.retain(|entry| entry.offset >= self.next);
            self.next = page.next;
            self.page = Some(page);
        }
    }

    /// The waiting page, or as much of it as has its links resolved.
    async fn hand_out(&mut self) -> Result<Option<Page>, Error> {
        let Some(page) = &mut self.page else { return Ok(None) };
        let ready = if self.resolve_links {
            self.feed.resolve_links(&self.caller, &mut page.entries).await?
        } else {
            page.entries.len()
        };
        self.feed.gate.screen(&self.caller, &self.view.source, &mut page.entries[..ready]).await?;
        if ready == page.entries.len() {
            return Ok(self.page.take());
        }
        let resolved = page.take_before(ready);
        // The rest could not be taken back if the client stalled.
        if self.feed.log.memory().is_short() {
            self.go_back_to(resolved.next);
        }
        Ok(Some(resolved))
    }
}
