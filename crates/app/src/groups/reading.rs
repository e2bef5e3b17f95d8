//! A group's reads: ahead on a subscription, and ranges of its source or parked stream on request.
//!
//! Each runs as a task of its own, so that the next page is fetched while the last is delivered.

use std::ops::Range;

use leat_domain::group::{Definition, Group, GroupError, GroupId, Reads, Span};
use leat_domain::{Direction, Offset, Source, Start, StreamName};
use tokio_util::task::AbortOnDropHandle;

use super::{refused, within_step};
use crate::log::PAGE_ROWS;
use crate::runtime::Backoff;
use crate::runtime::let_woken_task_start;
use crate::{Caller, Error, Feed, Read, Subscription, Update};

/// Runs one kind of read, at most one at a time.
struct Reader<T> {
    under_way: Option<AbortOnDropHandle<Result<T, Error>>>,
    backoff: Backoff,
    error: Option<Error>,
}

#[derive(Default)]
pub(super) struct Readers {
    ahead: Reader<(Subscription, Option<Span>)>,
    again: Reader<Span>,
    parked: Reader<Span>,
    /// Waits for someone to delete or truncate the parked stream.
    truncation: Reader<Offset>,
    /// The parked stream's entries before this are known to be hidden.
    pub parked_from: Offset,
    /// The subscription to the source, kept here between two reads ahead.
    subscription: Option<Subscription>,
    /// A page that was read ahead. It is given to the state machine only once the next read has begun.
    arrived: Option<Span>,
    is_live: bool,
}

impl<T> Default for Reader<T> {
    fn default() -> Self {
        Self { under_way: None, backoff: Backoff::default(), error: None }
    }
}

impl<T: Send + 'static> Reader<T> {
    /// Whether a read may start. None does after an error that would make it skip events or find none, until the
    /// readers are reset for the next consumer.
    fn is_ready(&self) -> bool {
        let is_over = matches!(
            self.error,
            Some(Error::StreamTombstoned(_) | Error::Rewound | Error::BeyondHead { .. })
        );
        self.under_way.is_none() && !is_over
    }

    fn start(&mut self, read: impl Future<Output = Result<T, Error>> + Send + 'static) {
        let pause = self.error.is_some().then(|| self.backoff.fail());
        self.under_way = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
            read.await
        })));
    }

    /// Never ends if no read is under way. Cancel-safe.
    async fn outcome(&mut self, id: &GroupId) -> Option<T> {
        let Some(read) = &mut self.under_way else { return std::future::pending().await };
        let outcome = read.await.expect("a read is aborted only with its reader, and does not panic");
        self.under_way = None;
        match &outcome {
            Ok(_) => self.backoff.reset(),
            Err(error) if self.error.is_none() && *error != Error::ShuttingDown => {
                tracing::warn!(group = %id, %error, "a group cannot read");
            }
            Err(_) => {}
        }
        self.error = outcome.as_ref().err().cloned();
        outcome.ok()
    }
}

impl Readers {
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    pub fn trouble(&self) -> Option<String> {
        [&self.ahead.error, &self.again.error, &self.parked.error, &self.truncation.error]
            .into_iter()
            .flatten()
            .next()
            .map(Error::to_string)
    }

    pub fn start(&mut self, feed: &Feed, id: &GroupId, definition: &Definition, reads: Reads) {
        let resolve_links = definition.settings.resolve_links;
        if let Some(from) = reads.ahead.filter(|_| self.ahead.is_ready()) {
            let open = self.subscription.take().filter(|subscription| subscription.offset() == from);
            self.ahead.start(read_ahead(feed.clone(), definition.source.clone(), from, resolve_links, open));
        }
        if let Some(offsets) = reads.again.filter(|_| self.again.is_ready()) {
            self.again.start(read_range(feed.clone(), definition.source.clone(), offsets, resolve_links));
        }
        if let Some(offsets) = reads.parked.filter(|_| self.parked.is_ready()) {
            self.parked.start(read_range(
                feed.clone(),
                Source::Stream(id.parked_stream().clone()),
                offsets,
                true,
            ));
        }
    }

    pub fn watch_parked(&mut self, feed: &Feed, id: &GroupId) {
        if self.truncation.is_ready() {
            self.truncation.start(first_kept_beyond(
                feed.clone(),
                id.parked_stream().clone(),
                self.parked_from,
            ));
        }
    }

    /// Waits for a read to finish, and gives its result to the state machine. Cancel-safe.
    pub async fn feed(&mut self, id: &GroupId, machine: &mut Group) {
        if self.arrived.is_none() {
            self.await_read(id, machine).await;
        }
        if let Some(span) = self.arrived.take() {
            machine.read_ahead(span);
        }
    }

    async fn await_read(&mut self, id: &GroupId, machine: &mut Group) {
        tokio::select! {
            outcome = self.ahead.outcome(id) => {
                let (subscription, span) = outcome.unzip();
                self.subscription = subscription;
                match span {
                    Some(Some(span)) => {
                        self.is_live &= span.entries.len() < PAGE_ROWS as usize;
                        let span = self.arrived.insert(span);
                        let goes_on = !self.is_live && machine.wants_more_than(span);
                        if let Some(subscription) = self.subscription.take_if(|_| goes_on) {
                            self.ahead.start(read_on(subscription, span.offsets.end));
                            let_woken_task_start().await;
                        }
                    }
                    Some(None) => self.is_live = true,
                    None => self.is_live = false,
                }
            }
            span = self.again.outcome(id) => {
                if let Some(span) = span {
                    machine.read_again(span);
                }
            }
            span = self.parked.outcome(id) => {
                if let Some(span) = span {
                    machine.read_parked(span);
                }
            }
            first = self.truncation.outcome(id) => self.parked_from = first.unwrap_or(self.parked_from),
        }
    }
}

async fn read_ahead(
    feed: Feed,
    source: Source,
    from: Offset,
    resolve_links: bool,
    open: Option<Subscription>,
) -> Result<(Subscription, Option<Span>), Error> {
    let subscription = match open {
        Some(subscription) => subscription,
        None => feed.subscribe(&Caller::Internal, source, Start::At(from), resolve_links).await?,
    };
    read_on(subscription, from).await
}

/// The next page, or none to say that the subscription has caught up.
async fn read_on(
    mut subscription: Subscription,
    from: Offset,
) -> Result<(Subscription, Option<Span>), Error> {
    let span = match subscription.next().await? {
        Update::Page(page) => Some(Span { offsets: from..page.next, entries: page.entries }),
        Update::CaughtUp => None,
    };
    Ok((subscription, span))
}

/// The revision of the stream's first kept event, once that is above `known`.
async fn first_kept_beyond(feed: Feed, stream: StreamName, known: Offset) -> Result<Offset, Error> {
    let metadata = stream.metadata_stream().expect("a parked stream is no metadata stream");
    let mut changes = feed.subscribe(&Caller::Internal, Source::Stream(metadata), Start::End, false).await?;
    loop {
        let state = feed.log().stream_state(&stream).await?;
        match state.retention.truncate_before.min(state.next_revision()).into() {
            first if first > known => return Ok(first),
            _ => changes.next().await?,
        };
    }
}

/// The first page of `offsets`. A deleted stream has nothing in it.
pub(super) async fn read_range(
    feed: Feed,
    source: Source,
    offsets: Range<Offset>,
    resolve_links: bool,
) -> Result<Span, Error> {
    let (start, count) = (Start::At(offsets.start), offsets.end.0 - offsets.start.0);
    let read = Read { source, start, direction: Direction::Forwards, count, resolve_links };
    let mut entries = match feed.read(&Caller::Internal, read).await {
        Ok(mut reading) => reading.next().await?.unwrap_or_default(),
        Err(Error::StreamNotFound(_) | Error::StreamTombstoned(_)) => Vec::new(),
        Err(error) => return Err(error),
    };
    let end = entries.last().map_or(offsets.end, |last| last.offset.next().min(offsets.end));
    entries.retain(|entry| entry.offset < end);
    Ok(Span { offsets: offsets.start..end, entries })
}

/// Resolves a start to an offset. This also checks that the source exists.
pub(super) async fn locate(
    feed: &Feed,
    id: &GroupId,
    source: &Source,
    start: Start,
) -> Result<Offset, Error> {
    let end = within_step(feed.end(&Caller::Internal, source)).await?;
    match start {
        Start::At(start) if start > end && source.counts_positions() => {
            Err(refused(id, GroupError::PastTheEnd { start, head: end.previous().unwrap_or_default() }))
        }
        Start::At(start) => {
            within_step(feed.check_start(source, start, end)).await?;
            Ok(start.min(Offset::MAX))
        }
        Start::End => Ok(end),
    }
}
