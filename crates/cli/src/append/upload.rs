//! Stores the input's batches in order. If a line is refused, all before it are stored and none after it.

use std::collections::VecDeque;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use indicatif::ProgressBar;
use leat_client::{Appended, Batch, Client, Error, ErrorKind, Expected, Results};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::earlier::{Earlier, StoredAt};
use super::input::{Batches, Input, Line, Lines};
use super::screen;
use crate::failure::{Failure, Result};
use crate::output::events;

/// Enough that the server never waits for the next batch.
const UNANSWERED_BATCHES_MAX: usize = 4;

#[derive(Default)]
pub struct Stored {
    /// The events that are stored, including those that an earlier run stored.
    pub events: u64,
    /// How many of `events` an earlier run stored.
    pub skipped: u64,
    /// How many of `skipped` their streams no longer keep.
    pub dropped: u64,
    pub last: Option<Last>,
    last_line: u64,
}

pub struct Last {
    pub stream: String,
    pub revision: u64,
    pub position: u64,
}

pub struct Upload {
    client: Client,
    call: Call,
    /// Read and not yet stored, in order.
    pending: VecDeque<Lines>,
    /// The expected state of the next batch's stream. If set, batches go one at a time, since each expects the revision
    /// that the previous one reached.
    expected: Option<Expected>,
    has_lines: bool,
    stored: Stored,
    bar: ProgressBar,
}

struct Call {
    batches: mpsc::UnboundedSender<Batch>,
    answers: Results<Appended>,
    /// How many of the pending batches this call has been given, including any that had no lines to send.
    unanswered: usize,
}

impl Call {
    fn new(client: &Client) -> Self {
        let (batches, queue) = mpsc::unbounded_channel();
        Self { batches, answers: client.append_batches(UnboundedReceiverStream::new(queue)), unanswered: 0 }
    }
}

impl Upload {
    pub async fn run(
        client: Client,
        input: Input,
        expected: Option<Expected>,
        interrupt: BoxFuture<'static, Failure>,
    ) -> (Stored, Result<()>) {
        let has_lines = matches!(input, Input::Lines(_));
        let bar = input.progress_bar();
        let batches = screen::start(client.clone(), input, expected.is_some());
        bar.set_message(events(0));
        let call = Call::new(&client);
        let mut upload = Self {
            client,
            call,
            pending: VecDeque::new(),
            expected,
            has_lines,
            stored: Stored::default(),
            bar,
        };
        let outcome =
            upload.store_all(batches, interrupt).await.map_err(|failure| upload.with_count(failure));
        (upload.stored, outcome)
    }

    async fn store_all(
        &mut self,
        mut input: Batches,
        mut interrupt: BoxFuture<'static, Failure>,
    ) -> Result<()> {
        // How the input ended. This is reported only once everything before it is stored.
        let mut ending = None;
        loop {
            if let Some(outcome) = ending.take_if(|_| self.pending.is_empty()) {
                return outcome;
            }
            self.send();
            if self.pending.front().is_some_and(|lines| lines.iter().all(is_dropped)) {
                self.record(None);
                continue;
            }
            tokio::select! {
                biased;
                failure = &mut interrupt, if ending.is_none() => ending = Some(Err(failure)),
                read = input.recv(), if ending.is_none() && self.pending.len() < UNANSWERED_BATCHES_MAX => {
                    match read.transpose() {
                        Ok(Some(lines)) => self.pending.push_back(lines),
                        other => ending = Some(other.map(drop)),
                    }
                }
                Some(answer) = self.call.answers.next(), if self.call.unanswered > 0 => match answer {
                    Ok(appended) => self.record(Some(&appended)),
                    Err(error) => self.narrow_down(error)?,
                },
            }
        }
    }

    fn send(&mut self) {
        let window = if self.expected.is_some() { 1 } else { UNANSWERED_BATCHES_MAX };
        for lines in self.pending.iter().take(window).skip(self.call.unanswered) {
            let new = lines.iter().filter(|line| line.earlier.is_none());
            let mut batch: Batch = new.map(|line| line.parsed.event.clone()).collect();
            if batch.is_empty() {
                batch = confirmation(lines);
            } else if let Some(expected) = self.expected {
                batch = batch.expect(&lines[0].parsed.stream, expected);
            }
            if !batch.is_empty() {
                _ = self.call.batches.send(batch);
            }
            self.call.unanswered += 1;
        }
    }

    /// Records that the oldest pending batch is stored. `appended` is `None` if nothing was sent for it.
    fn record(&mut self, appended: Option<&Appended>) {
        let mut lines = self.pending.pop_front().expect("a batch was sent");
        self.call.unanswered -= 1;
        for line in &lines {
            self.stored.events += 1;
            self.stored.skipped += u64::from(line.earlier.is_some());
            self.stored.dropped += u64::from(matches!(line.earlier, Some(Earlier::Dropped)));
        }
        let line = lines.pop().expect("no batch is empty");
        let stream = line.parsed.stream;
        let place = match (line.earlier, appended) {
            (Some(Earlier::Visible(place)), _) => Some(place),
            (None, Some(appended)) => Some(StoredAt {
                revision: appended.revision(&stream).unwrap_or_default(),
                position: appended.position,
            }),
            _ => None,
        };
        if let Some(StoredAt { revision, position }) = place {
            self.expected = self.expected.map(|_| Expected::Revision(revision));
            self.stored.last = Some(Last { stream, revision, position });
        }
        self.stored.last_line = line.number;
        self.bar.set_position(line.end);
        self.bar.set_message(events(self.stored.events));
    }

    /// The server refuses a batch as a whole, so one that is refused is sent again in halves. That finds the
    /// line at fault. It also gets past a batch of which only the start was stored by an earlier run.
    fn narrow_down(&mut self, error: Error) -> Result<()> {
        use ErrorKind::*;
        let blames_an_event = !error.is_retryable()
            && matches!(
                error.kind(),
                InvalidArgument | LimitExceeded | Conflict | StreamTombstoned | PermissionDenied
            );
        if error.may_have_applied() || !blames_an_event {
            return Err(self.with_lines_in_doubt(error));
        }
        let first = &mut self.pending[0];
        if let [line] = &first[..] {
            let failure = Failure::from(error);
            return Err(if self.has_lines {
                failure.at(format_args!("line {}", line.number))
            } else {
                failure
            });
        }
        let second = first.split_off(first.len() / 2);
        self.pending.insert(1, second);
        self.call = Call::new(&self.client);
        Ok(())
    }

    fn with_lines_in_doubt(&self, error: Error) -> Failure {
        let sent = self.pending.iter().take(self.call.unanswered).flatten();
        let last_in_doubt = sent.last().filter(|_| error.may_have_applied());
        let failure = Failure::from(error);
        match last_in_doubt {
            Some(last) if self.has_lines => {
                let first = self.pending[0][0].number;
                failure.note(format_args!("lines {first} to {} may or may not be stored", last.number))
            }
            Some(_) => failure.note("the event may or may not be stored"),
            None => failure,
        }
    }

    fn with_count(&self, failure: Failure) -> Failure {
        match self.stored.events {
            0 if self.has_lines => failure.note("stored 0 events"),
            0 => failure,
            count => {
                failure.note(format_args!("stored {}, up to line {}", events(count), self.stored.last_line))
            }
        }
    }
}

fn is_dropped(line: &Line) -> bool {
    matches!(line.earlier, Some(Earlier::Dropped))
}

/// A retry of the newest of these stored lines. An event can be readable before a synchronous standby has it, and
/// the server answers a retry only once that event, and so all before it, are durable.
fn confirmation(lines: &[Line]) -> Batch {
    let stored = lines.iter().filter_map(|line| match line.earlier {
        Some(Earlier::Visible(at)) => Some((line, at)),
        Some(Earlier::Dropped) | None => None,
    });
    let Some((line, at)) = stored.max_by_key(|(_, at)| at.position) else { return Batch::default() };
    let expected = at.revision.checked_sub(1).map_or(Expected::NoStream, Expected::Revision);
    Batch::from(line.parsed.event.clone()).expect(&line.parsed.stream, expected)
}
