//! Looks through the input before it is sent: refuses lines that an append cannot copy, and marks those that an
//! earlier run has stored. A file is read to its end first, and a pipe as far as is practical.

use std::time::Duration;

use leat_client::Client;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::earlier::EarlierRuns;
use super::input::{Batches, Input, Line, Lines};
use crate::failure::{Exit, Failure, Result};

/// The start of a pipe is held back until the pipe ends, pauses, or reaches one of the other two limits.
const HOLD_PAUSE: Duration = Duration::from_secs(1);
const HOLD_TIME_MAX: Duration = Duration::from_secs(10);
const HOLD_BYTES_MAX: u64 = 32 << 20;

/// With `has_expectation`, no line is marked: the server recognises a repeat by its revisions, at any age.
pub fn start(client: Client, input: Input, has_expectation: bool) -> Batches {
    let (sender, batches) = mpsc::channel(1);
    let screen = Screen { earlier: EarlierRuns::new(client), has_expectation };
    tokio::spawn(async move {
        if let Err(failure) = screen.run(input, &sender).await {
            _ = sender.send(Err(failure)).await;
        }
    });
    batches
}

struct Screen {
    earlier: EarlierRuns,
    has_expectation: bool,
}

impl Screen {
    async fn run(mut self, input: Input, sender: &mpsc::Sender<Result<Lines>>) -> Result<()> {
        let mut held = Vec::new();
        let mut batches;
        if let Some(mut preview) = input.preview()? {
            // A bad line ends this first pass silently. The second pass reports it, once the lines before it are
            // stored.
            while let Some(Ok(lines)) = preview.recv().await {
                self.inspect(&lines)?;
            }
            self.earlier.read_streams(true).await?;
            batches = input.start();
        } else {
            batches = input.start();
            let has_ended = self.hold_start(&mut batches, &mut held).await?;
            self.earlier.read_streams(has_ended).await?;
        }
        let mut held = held.into_iter();
        loop {
            let next = match held.next() {
                Some(lines) => Some(lines),
                None => batches.recv().await,
            };
            let Some(mut lines) = next.transpose()? else { return Ok(()) };
            self.inspect(&lines)?;
            self.earlier.read_streams(false).await?;
            self.earlier.mark(&mut lines);
            if sender.send(Ok(lines)).await.is_err() {
                return Ok(());
            }
        }
    }

    /// Buffers the start of a pipe in `held`, and returns whether the input has ended. It stops at a batch with no ids
    /// and no lines copied from a log, since such lines gain nothing by waiting.
    async fn hold_start(&mut self, batches: &mut Batches, held: &mut Vec<Result<Lines>>) -> Result<bool> {
        let mut next = batches.recv().await;
        let deadline = Instant::now() + HOLD_TIME_MAX;
        while let Some(Ok(lines)) = next {
            self.inspect(&lines)?;
            let is_worth_waiting = lines.iter().any(|line| line.parsed.is_copy || line.parsed.id.is_some());
            let is_full = lines.last().is_some_and(|line| line.end >= HOLD_BYTES_MAX);
            held.push(Ok(lines));
            if !is_worth_waiting || is_full {
                return Ok(false);
            }
            match timeout_at(deadline.min(Instant::now() + HOLD_PAUSE), batches.recv()).await {
                Ok(batch) => next = batch,
                Err(_) => return Ok(false),
            }
        }
        held.extend(next);
        Ok(true)
    }

    fn inspect(&mut self, lines: &[Line]) -> Result<()> {
        lines.iter().try_for_each(|line| check_copyable(line).and_then(|()| check_order(line)))?;
        if !self.has_expectation {
            self.earlier.note(lines);
        }
        Ok(())
    }
}

/// KurrentDB's feeds list the newest event first.
fn check_order(line: &Line) -> Result<()> {
    if !line.goes_back {
        return Ok(());
    }
    let cause = format!("its \"eventNumber\" is below an earlier one of '{}'", line.parsed.stream);
    Err(Failure::new(Exit::BadInput, cause)
        .at(format_args!("line {}", line.number))
        .note("events are stored in the order of the input, so put the oldest first, as with `jq reverse`"))
}

/// An appended tombstone would not end its stream. Metadata and other system streams name revisions and positions
/// of the log that they come from, so a copied `$tb` would hide other events here.
fn check_copyable(line: &Line) -> Result<()> {
    let stream = &line.parsed.stream;
    let what = if line.parsed.is_tombstone {
        format!("the tombstone of '{stream}'")
    } else if !line.parsed.is_copy {
        return Ok(());
    } else if let Some(subject) = stream.strip_prefix("$$") {
        format!("metadata or a deletion of '{subject}', read from a log")
    } else if stream.starts_with('$') {
        format!("from the system stream '{stream}' of a log")
    } else {
        return Ok(());
    };
    let cause = format!("it is {what}, and appending it would bring deleted events back or hide live ones");
    Err(Failure::new(Exit::BadInput, cause)
        .at(format_args!("line {}", line.number))
        .note("a whole log can be copied only by `leat import`")
        .note("`leat read '$idx-all' | leat append` copies the events that are visible"))
}
