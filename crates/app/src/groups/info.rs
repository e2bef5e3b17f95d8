//! What can be known about a group.

use std::time::Duration;

use leat_domain::access::LoginName;
use leat_domain::group::{Census, ConsumerLoad, Definition, GroupId, Progress};
use leat_domain::{Offset, Source};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Caller, Error, Feed};

/// What the group's task knows without asking the database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupState {
    pub definition: Definition,
    pub progress: Progress,
    /// Of the saved progress: after a kill, nothing up to here comes again.
    pub checkpoint: Option<Offset>,
    pub census: Census,
    pub consumers: Vec<ConsumerInfo>,
    pub throughput: Throughput,
    /// The deliveries in `throughput` that were not an event's first.
    pub retries: u64,
    /// It has read its source to the end.
    pub is_live: bool,
    /// Why reading or saving fails at present. Both are tried again.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug)]
pub struct GroupInfo {
    pub state: GroupState,
    /// The offset of the source's last event.
    pub last_known: Option<Offset>,
    pub parked: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerInfo {
    pub name: Option<String>,
    /// `None` on a server without logins.
    pub user: Option<LoginName>,
    pub load: ConsumerLoad,
    pub throughput: Throughput,
}

/// Deliveries since the group was loaded or the consumer joined, and in the last measured interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throughput {
    pub total: u64,
    pub recent: u64,
    pub per_second: u64,
}

/// Parked events are not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lag {
    /// Unfinished events. For those not yet read it is as exact as the log's count.
    pub events: u64,
    /// The age of the oldest.
    pub age: Option<Duration>,
}

/// Measures from one look to the next, so that an idle group needs no timer.
pub(super) struct Meter {
    delivered: u64,
    measured: Throughput,
    at: Instant,
}

impl Meter {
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

pub(super) async fn complete(feed: &Feed, id: &GroupId, mut state: GroupState) -> Result<GroupInfo, Error> {
    let last_known = match feed.newest(&Caller::Internal, &state.definition.source).await {
        Ok(last) => last,
        Err(error) if error.is_transient() => return Err(error),
        // A group on a stopped index or a deleted stream can still be inspected.
        Err(error) => {
            state.trouble = Some(error.to_string());
            None
        }
    };
    let parked = parked(feed, id, &state).await?;
    // The floor also passes over events of other sources, which would put the checkpoint after the last event.
    state.checkpoint =
        state.checkpoint.map(|checkpoint| last_known.map_or(checkpoint, |last| checkpoint.min(last)));
    Ok(GroupInfo { state, last_known, parked })
}

pub(super) async fn parked(feed: &Feed, id: &GroupId, state: &GroupState) -> Result<u64, Error> {
    let account = &state.progress.parked;
    let mut parked = account.outbox().len() as u64;
    if account.floor() < account.end() {
        // The stream is asked, since users clear it by deleting it.
        let stream = Source::Stream(id.parked_stream().clone());
        let shown = match feed.backlog(&Caller::Internal, &stream, account.floor()).await {
            Err(Error::StreamTombstoned(_)) => 0,
            backlog => backlog?.events,
        };
        parked += shown.saturating_sub(account.done_above_floor());
    }
    Ok(parked)
}

pub(super) async fn lag(feed: &Feed, state: &GroupState) -> Result<Lag, Error> {
    let (source, progress) = (&state.definition.source, &state.progress);
    let unread = feed.backlog(&Caller::Internal, source, progress.next()).await?;
    let oldest = match progress.floor() {
        floor if floor < progress.next() => feed.backlog(&Caller::Internal, source, floor).await?.oldest,
        _ => unread.oldest,
    };
    Ok(Lag {
        events: progress.outstanding() + unread.events,
        age: oldest.map(|oldest| feed.log().now().since(oldest)),
    })
}
