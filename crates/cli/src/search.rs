//! The flags of `leat read` that have the server search, and the running of that search.

use std::time::{Duration, SystemTime};

use clap::Args;
use leat_client::{Client, Entry, Read, Search, Uuid};

use crate::failure::{Exit, Failure, Result};
use crate::output::{Output, advise, events, progress};
use crate::table::count;
use crate::{interrupt, values};

/// The length of the progress bar.
const STEPS: u64 = 1_000;
const CANCEL_WAIT_MAX: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "Search")]
pub struct SearchFlags {
    /// Only events created before this: 2030-01-31T09:00:00Z, or '2h ago'
    #[arg(long, env = "LEAT_UNTIL", value_name = "TIME", value_parser = values::time)]
    until: Option<SystemTime>,

    /// Only events with this id
    #[arg(long, env = "LEAT_ID", value_name = "UUID")]
    id: Option<Uuid>,

    /// Only events with this $correlationId in their metadata
    #[arg(long, env = "LEAT_CORRELATION_ID", value_name = "TEXT")]
    correlation_id: Option<String>,

    /// Only events with exactly this text in their data or metadata
    #[arg(long, env = "LEAT_CONTAINS", value_name = "TEXT", allow_hyphen_values = true)]
    contains: Option<String>,
}

impl SearchFlags {
    /// `None` if there is no condition, so that a plain read will do.
    pub fn search(self, read: &Read, from: Option<SystemTime>) -> Result<Option<Search>> {
        let Self { until, id, correlation_id, contains } = self;
        if from.or(until).is_none() && id.is_none() && correlation_id.is_none() && contains.is_none() {
            return Ok(None);
        }
        if from.zip(until).is_some_and(|(from, until)| from >= until) {
            return Err(Failure::new(Exit::Usage, "--from must be before --until, also with --backwards"));
        }
        let mut search = Search::new(read.clone());
        if let Some(time) = from {
            search = search.from(time);
        }
        if let Some(time) = until {
            search = search.until(time);
        }
        if let Some(id) = id {
            search = search.id(id);
        }
        if let Some(id) = correlation_id {
            search = search.correlation_id(id);
        }
        if let Some(text) = contains {
            search = search.contains(text);
        }
        Ok(Some(search))
    }
}

/// Has `print` print what the search finds, with its progress on a terminal, until it ends or is interrupted.
pub async fn run(
    client: &Client,
    search: Search,
    output: &mut Output,
    print: impl Fn(&mut Output, &Entry) -> Result<()>,
) -> Result<()> {
    let mut next = None;
    let outcome = tokio::select! {
        failure = interrupt::listen()? => Err(failure),
        outcome = scan(client, search, output, print, &mut next) => outcome,
    };
    let (Err(failure), Some(next)) = (&outcome, next) else { return outcome };
    let is_quiet = failure.is_closed_pipe();
    // Exiting at once could lose the cancellation, and the server would scan on until the connection times out.
    _ = client.with_timeout(CANCEL_WAIT_MAX).log_info().await;
    if !is_quiet {
        advise(format_args!("The search ended early; go on with --from {next}"));
    }
    outcome
}

/// Keeps `next` at the offset where the search would go on.
async fn scan(
    client: &Client,
    search: Search,
    output: &mut Output,
    print: impl Fn(&mut Output, &Entry) -> Result<()>,
    next: &mut Option<u64>,
) -> Result<()> {
    let (mut results, bar) = (client.search(search), progress(Some(STEPS)));
    let (mut matches, mut examined) = (0, 0);
    while let Some(found) = output.next_of(&mut results).await? {
        let found = found?;
        if !found.entries.is_empty() {
            bar.suspend(|| {
                found.entries.iter().try_for_each(|entry| print(output, entry))?;
                output.flush()
            })?;
        }
        matches += found.entries.len() as u64;
        (*next, examined) = (found.next, found.examined);
        bar.set_position((found.fraction * STEPS as f64) as u64);
        bar.set_message(format!("{} examined, {} found", events(examined), count(matches)));
    }
    bar.finish_and_clear();
    if matches == 0 {
        advise(format_args!("No event matches; {} examined", events(examined)));
    }
    Ok(())
}
