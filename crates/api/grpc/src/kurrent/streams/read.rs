//! `Streams.Read`: reads and catch-up subscriptions.

use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use leat_app::{Caller, Error, Feed, Log, Page, Read, Reading, Subscription, Update};
use leat_domain::{Direction, Entry, Event, FilterField, Offset, Resolution, Source, Start};
use leat_wire::event_store::client::streams::read_req::Options;
use leat_wire::event_store::client::streams::read_req::options::{
    CountOption, FilterOption, FilterOptions, ReadDirection, StreamOption, all_options, filter_options,
    stream_options, uuid_option,
};
use leat_wire::event_store::client::streams::read_resp::{self, Content, ReadEvent, read_event};
use leat_wire::event_store::client::streams::{ReadReq, ReadResp};
use tokio::time::timeout;
use tonic::Status;
use uuid::Uuid;

use crate::kurrent::convert::{self, UuidForm, identifier, parse_name};
use crate::kurrent::errors::status;
use crate::kurrent::source::{parse_filter, parse_named};
use crate::messages::{Replies, Reply};
use crate::status::required;

/// The size of KurrentDB's pages, which shows in its protocol: as the default filter window, and in when
/// `first_stream_position` is sent.
const KURRENTDB_PAGE: u64 = 32;
/// A filtered subscription that has skipped any events, however few, sends a checkpoint after being idle this long.
const CHECKPOINT_DELAY: Duration = Duration::from_secs(1);

/// Where a request says to start. Whether that is inclusive depends on the kind of read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestedStart {
    Start,
    At(Offset),
    End,
}

pub async fn read(feed: &Feed, caller: Caller, request: ReadReq) -> Result<Replies<ReadResp>, Status> {
    let mut options = required(request.options, "options")?;
    if let Some(StreamOption::All(all)) = &mut options.stream_option
        && let Some(all_options::AllOption::Position(start)) = &mut all.all_option
    {
        let commit = leat_domain::Position(start.commit_position);
        start.commit_position =
            feed.log().imported_position(commit, start.prepare_position).await.map_err(status)?.0;
    }
    let direction = match ReadDirection::try_from(options.read_direction) {
        Ok(ReadDirection::Forwards) => Direction::Forwards,
        Ok(ReadDirection::Backwards) => Direction::Backwards,
        Err(_) => return Err(Status::invalid_argument("the read direction is unknown")),
    };
    let form = match required(options.uuid_option, "uuid_option")?.content {
        Some(uuid_option::Content::String(_)) => UuidForm::String,
        _ => UuidForm::Structured,
    };
    let Options { resolve_links, count_option, control_option, stream_option, filter_option, .. } = options;
    let is_stream_read = matches!(stream_option, Some(StreamOption::Stream(_)));
    let (source, requested, interval) = parse_source(stream_option, filter_option)?;
    match required(count_option, "count or subscription")? {
        CountOption::Count(count) => {
            let start = read_start(&source, requested, direction)?;
            let accepts_bounds =
                is_stream_read && control_option.is_some_and(|option| option.compatibility >= 1);
            let sends_bounds = accepts_bounds && !source.counts_positions();
            let expected_first = match (direction, start) {
                (Direction::Forwards, Start::At(from)) if sends_bounds => {
                    Some((from, count.min(KURRENTDB_PAGE)))
                }
                _ => None,
            };
            match feed.read(&caller, Read { source, start, direction, count, resolve_links }).await {
                Ok(reading) => Ok(read_responses(
                    feed.log().clone(),
                    reading,
                    form,
                    expected_first,
                    sends_bounds,
                    accepts_bounds,
                )),
                Err(Error::StreamNotFound(stream)) => {
                    let missing =
                        read_resp::StreamNotFound { stream_identifier: Some(identifier(stream.as_str())) };
                    Ok(stream::iter([Ok(response(Content::StreamNotFound(missing)))]).boxed())
                }
                Err(error) => Err(status(error)),
            }
        }
        CountOption::Subscription(_) if direction == Direction::Backwards => {
            Err(Status::invalid_argument("a subscription cannot run backwards"))
        }
        CountOption::Subscription(_) => {
            let start = match requested {
                RequestedStart::Start => Start::BEGINNING,
                RequestedStart::At(last_seen) => Start::At(last_seen.next()),
                RequestedStart::End => Start::End,
            };
            let interval = match (&source, interval) {
                (Source::Log(Some(_)), 0) => {
                    return Err(Status::invalid_argument("the checkpoint interval is 0"));
                }
                (Source::Log(Some(_)), interval) => Some(interval),
                _ => None,
            };
            let counts_positions = source.counts_positions();
            let subscription = feed.subscribe(&caller, source, start, resolve_links).await.map_err(status)?;
            let reporter = ProgressReporter {
                log: feed.log().clone(),
                form,
                counts_positions,
                interval,
                examined: 0,
                checkpointed: subscription.offset(),
            };
            Ok(subscription_responses(subscription, reporter))
        }
    }
}

/// The source, the start in it, and how many events a filter examines between checkpoints.
fn parse_source(
    stream: Option<StreamOption>,
    filter: Option<FilterOption>,
) -> Result<(Source, RequestedStart, u64), Status> {
    let at = |number: u64| {
        if number == u64::MAX { RequestedStart::End } else { RequestedStart::At(Offset(number)) }
    };
    match (required(stream, "stream or $all")?, required(filter, "filter or no_filter")?) {
        (StreamOption::Stream(_), FilterOption::Filter(_)) => {
            Err(Status::invalid_argument("only $all can be filtered"))
        }
        (StreamOption::Stream(options), FilterOption::NoFilter(_)) => {
            let requested = match required(options.revision_option, "revision")? {
                stream_options::RevisionOption::Start(_) => RequestedStart::Start,
                stream_options::RevisionOption::Revision(revision) => at(revision),
                stream_options::RevisionOption::End(_) => RequestedStart::End,
            };
            Ok((parse_named(parse_name(options.stream_identifier.as_ref())?).map_err(status)?, requested, 0))
        }
        (StreamOption::All(options), filter) => {
            let requested = match required(options.all_option, "position")? {
                all_options::AllOption::Start(_) => RequestedStart::Start,
                all_options::AllOption::Position(position) => at(position.commit_position),
                all_options::AllOption::End(_) => RequestedStart::End,
            };
            let FilterOption::Filter(FilterOptions { filter, window, checkpoint_interval_multiplier }) =
                filter
            else {
                return Ok((Source::Log(None), requested, 0));
            };
            let (field, expression) = match required(filter, "filter expression")? {
                filter_options::Filter::StreamIdentifier(expression) => (FilterField::Stream, expression),
                filter_options::Filter::EventType(expression) => (FilterField::EventType, expression),
            };
            let window = match required(window, "filter window")? {
                filter_options::Window::Max(max) => max.into(),
                filter_options::Window::Count(_) => KURRENTDB_PAGE,
            };
            let source = parse_filter(field, expression.regex, expression.prefix, status)?;
            Ok((source, requested, window.max(1) * u64::from(checkpoint_interval_multiplier)))
        }
    }
}

fn read_start(source: &Source, requested: RequestedStart, direction: Direction) -> Result<Start, Status> {
    let is_log = matches!(source, Source::Log(_));
    match (requested, direction) {
        (RequestedStart::Start, _) => Ok(Start::BEGINNING),
        // Backwards, KurrentDB leaves out the event at the position in `$all`, but not in a stream or an index.
        (RequestedStart::At(position), Direction::Backwards) if is_log => {
            Ok(Start::At(position.previous().unwrap_or_default()))
        }
        (RequestedStart::At(offset), _) => Ok(Start::At(offset)),
        (RequestedStart::End, Direction::Forwards) if !is_log => Err(Status::invalid_argument(
            "only $all can be read forwards from its end; read backwards, or subscribe",
        )),
        (RequestedStart::End, _) => Ok(Start::End),
    }
}

/// `expected_first` is the revision that the read starts at, and a count. If that many revisions from there on
/// are hidden, the answer begins with the first readable revision, as KurrentDB's does.
fn read_responses(
    log: Log,
    mut reading: Reading,
    form: UuidForm,
    expected_first: Option<(Offset, u64)>,
    sends_last: bool,
    sends_last_if_empty: bool,
) -> Replies<ReadResp> {
    Box::pin(async_stream::try_stream! {
        let mut page = reading.next_piece().await.map_err(status)?;
        // .NET's `ReadState` waits for a first message. An index has no last revision, so its read sends the log's last
        // position, but only if it has no events: after events, that number would be mistaken for a revision.
        let sends_last = sends_last || (sends_last_if_empty && page.is_none());
        if let Some((from, window @ 1..)) = expected_first {
            let found = page.as_ref().and_then(|entries| entries.first()).map(|entry| entry.offset);
            let first = found.unwrap_or(reading.end());
            if first != from && found.is_none_or(|found| found.0 - from.0 >= window) {
                yield response(Content::FirstStreamPosition(first.0));
            }
        }
        while let Some(entries) = page {
            yield Reply::Piece(entries.into_iter().map(|entry| event_response(&log, entry, form)).collect());
            page = reading.next_piece().await.map_err(status)?;
        }
        if let Some(last) = reading.end().previous().filter(|_| sends_last) {
            yield response(Content::LastStreamPosition(last.0));
        }
    })
}

fn subscription_responses(
    mut subscription: Subscription,
    mut reporter: ProgressReporter,
) -> Replies<ReadResp> {
    Box::pin(async_stream::try_stream! {
        let subscription_id = Uuid::new_v4().to_string();
        yield response(Content::Confirmation(read_resp::SubscriptionConfirmation { subscription_id }));
        let mut last_delivered = None;
        loop {
            let reached = subscription.offset();
            let update = {
                let mut next = pin!(subscription.next());
                let has_skipped = reporter.examined > 0 && last_delivered != reached.previous();
                let in_time = if has_skipped { timeout(CHECKPOINT_DELAY, &mut next).await.ok() } else { Some((&mut next).await) };
                match in_time {
                    Some(update) => update,
                    None => {
                        if let Some(checkpoint) = reporter.checkpoint(reached) {
                            yield checkpoint;
                        }
                        next.await
                    }
                }
            };
            match update.map_err(status)? {
                Update::Page(page) => {
                    last_delivered = page.entries.last().map(|entry| entry.offset);
                    for piece in subscription.pieces(page) {
                        yield Reply::Piece(reporter.page(piece).collect());
                    }
                }
                Update::CaughtUp => {
                    for response in reporter.checkpoint(reached).into_iter().chain([reporter.caught_up(reached)]) {
                        yield response;
                    }
                }
            }
        }
    })
}

/// Turns a subscription's pages into events, checkpoints and `caught_up` messages.
struct ProgressReporter {
    log: Log,
    form: UuidForm,
    counts_positions: bool,
    /// How many events to examine between checkpoints. Only a filtered subscription gets checkpoints.
    interval: Option<u64>,
    /// Events examined since the last checkpoint.
    examined: u64,
    /// The offset after the last checkpoint, since checkpoints must ascend.
    checkpointed: Offset,
}

impl ProgressReporter {
    fn page(&mut self, page: Page) -> impl Iterator<Item = Reply<ReadResp>> + Send {
        let mut examined: Vec<_> =
            page.entries.into_iter().map(|entry| (entry.offset, Some(entry))).collect();
        examined.extend(page.filtered_out.into_iter().map(|offset| (offset, None)));
        examined.sort_by_key(|(offset, _)| *offset);
        examined.into_iter().flat_map(|(offset, entry)| {
            self.examined += u64::from(self.interval.is_some());
            let checkpoint = (Some(self.examined) == self.interval).then(|| self.checkpoint(offset.next()));
            entry
                .map(|entry| event_response(&self.log, entry, self.form))
                .into_iter()
                .chain(checkpoint.flatten())
        })
    }

    fn checkpoint(&mut self, next: Offset) -> Option<Reply<ReadResp>> {
        self.examined = 0;
        let position = next.previous()?.0;
        if self.interval.is_none() || position == 0 || next <= self.checkpointed {
            return None;
        }
        self.checkpointed = next;
        Some(response(Content::Checkpoint(read_resp::Checkpoint {
            commit_position: position,
            prepare_position: position,
            timestamp: Some(convert::timestamp(self.log.now())),
        })))
    }

    fn caught_up(&self, next: Offset) -> Reply<ReadResp> {
        let reached = next.previous();
        let position = reached.filter(|position| self.counts_positions && position.0 > 0);
        response(Content::CaughtUp(read_resp::CaughtUp {
            timestamp: Some(convert::timestamp(self.log.now())),
            stream_revision: reached.filter(|_| !self.counts_positions).map(Offset::signed),
            position: position
                .map(|at| read_resp::Position { commit_position: at.0, prepare_position: at.0 }),
        }))
    }
}

fn event_response(log: &Log, mut entry: Entry, form: UuidForm) -> Reply<ReadResp> {
    let payload = log.take_large_payload(&mut entry);
    let recorded =
        |event: &Event| convert::recorded_event!(read_event::RecordedEvent, event, event.position.0, form);
    let (event, link) = match &entry.resolution {
        Resolution::Plain => (Some(recorded(&entry.event)), None),
        Resolution::Target(target) => (Some(recorded(target)), Some(recorded(&entry.event))),
        Resolution::Dangling => (None, Some(recorded(&entry.event))),
    };
    let position = Some(read_event::Position::CommitPosition(entry.event.position.0));
    match (event, payload) {
        (Some(event), Some(payload)) => {
            Reply::Encoded(convert::large_event(&ReadEvent { event: None, link, position }, &event, payload))
        }
        (event, _) => response(Content::Event(ReadEvent { event, link, position })),
    }
}

fn response(content: Content) -> Reply<ReadResp> {
    Reply::Message(ReadResp { content: Some(content) })
}
