//! Measures a group: its rate of deliveries, and the parts of its status that only the log knows.

use std::time::Duration;

use leat_domain::group::{GroupId, GroupStatus, Throughput};
use leat_domain::{Offset, Source, StreamName};
use tokio::time::Instant;

use super::lookups::Lookups;
use crate::Error;

/// Computes the rate between one reading and the next, so that an idle group needs no timer.
pub(super) struct RateMeter {
    delivered: u64,
    measured: Throughput,
    at: Instant,
}

impl RateMeter {
    pub fn new() -> Self {
        Self { delivered: 0, measured: Throughput::default(), at: Instant::now() }
    }

    pub fn count(&mut self, deliveries: usize) {
        self.delivered += deliveries as u64;
    }

    pub fn read(&mut self) -> Throughput {
        let elapsed = self.at.elapsed();
        if elapsed >= Duration::from_secs(1) {
            let recent = self.delivered - self.measured.total;
            let per_second = (recent as f64 / elapsed.as_secs_f64()) as u64;
            (self.measured, self.at) =
                (Throughput { total: self.delivered, recent, per_second }, Instant::now());
        }
        Throughput { total: self.delivered, ..self.measured }
    }
}

/// The streams that [`complete`] will measure, each with the offset that it measures from.
pub(super) fn stream_questions(id: &GroupId, status: &GroupStatus) -> Vec<(StreamName, Offset)> {
    let (progress, mut questions) = (&status.progress, Vec::new());
    if let Source::Stream(stream) = &status.definition.source {
        questions.extend([progress.floor(), progress.next()].map(|from| (stream.clone(), from)));
    }
    if progress.parked.floor() < progress.parked.end() {
        questions.push((id.parked_stream().clone(), progress.parked.floor()));
    }
    questions
}

pub(super) async fn complete(
    lookups: &Lookups<'_>,
    id: &GroupId,
    mut status: GroupStatus,
) -> Result<GroupStatus, Error> {
    match measure_source(lookups, &mut status).await {
        Ok(()) => {}
        Err(error) if error.is_transient() => return Err(error),
        // A group on a stopped index or a deleted stream can still be inspected.
        Err(error) => status.trouble = Some(error.to_string()),
    }
    let parked = &status.progress.parked;
    let mut shown = 0;
    if parked.floor() < parked.end() {
        // Count in the parked stream itself, since users can clear it by deleting it.
        let stream = Source::Stream(id.parked_stream().clone());
        shown = match lookups.backlog(&stream, parked.floor()).await {
            Err(Error::StreamTombstoned(_)) => 0,
            backlog => backlog?.events,
        };
    }
    status.parked = parked.count(shown);
    Ok(status)
}

async fn measure_source(lookups: &Lookups<'_>, status: &mut GroupStatus) -> Result<(), Error> {
    let source = status.definition.source.clone();
    status.set_last_offset(lookups.newest(&source).await?);
    if let Some(checkpoint) = status.checkpoint
        && source.counts_positions()
    {
        // Positions have gaps, so report the last event at or before the checkpoint.
        status.checkpoint = lookups.last_event_through(checkpoint).await?;
    }
    let unread = lookups.backlog(&source, status.progress.next()).await?;
    let floor = status.progress.floor();
    let oldest = if floor < status.progress.next() {
        lookups.backlog(&source, floor).await?.oldest
    } else {
        unread.oldest
    };
    status.set_lag(unread.events, oldest, lookups.now());
    Ok(())
}
