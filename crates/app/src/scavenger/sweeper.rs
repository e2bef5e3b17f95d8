//! The work of a scavenge: finds the rows that may go, and has the store remove them.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leat_domain::cluster::Fence;
use leat_domain::{JUMP_TRUSTED_AFTER, Offset, Position, Revision, ScavengeClock, StreamName, Timestamp};
use tokio::time::{Instant, sleep};

use crate::ports::{Hidden, Scavenge, ScavengeStore, StoreError, Subset};
use crate::{Error, Log};

pub(crate) const STEP_ROWS: u32 = 500;
const STEP_STREAMS: u32 = 100;
/// A smaller lag behind the database's clock is not worth a warning.
const LAG_REPORTED: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Sweeper {
    pub store: Arc<dyn ScavengeStore>,
    pub log: Log,
    clock: Arc<Mutex<ScavengeClock>>,
}

impl Sweeper {
    /// Call this before the node appends anything: its own commits are timed by the very clock that is being checked.
    pub fn new(store: Arc<dyn ScavengeStore>, log: Log) -> Self {
        let head = log.tail().commit();
        let last_commit = (head.position > Position::ZERO).then_some(head.created);
        let clock = ScavengeClock::start(last_commit, log.now(), Instant::now().into_std());
        Self { store, log, clock: Arc::new(Mutex::new(clock)) }
    }

    /// Sweeps the next few streams or, after the last, the expired envelopes, and saves the progress.
    pub async fn step(&self, fence: &Fence, mut scavenge: Scavenge) -> Result<Scavenge, Error> {
        let streams = self.store.ruled_streams(scavenge.done_through.clone(), STEP_STREAMS).await?;
        for stream in &streams {
            scavenge.removed += self.sweep_stream(fence, stream).await?;
        }
        if let Some(last) = streams.last() {
            scavenge.done_through = Some(last.clone());
        } else {
            let now = self.trusted_now();
            scavenge.removed += remove_all(|| self.store.remove_expired(fence, now, STEP_ROWS)).await?;
            scavenge.ended = Some(self.log.now());
            self.warn_of_lag();
        }
        self.store.save_scavenge(fence, &scavenge).await?;
        Ok(scavenge)
    }

    async fn sweep_stream(&self, fence: &Fence, stream: &StreamName) -> Result<u64, Error> {
        let state = self.log.stream_state(stream).await?;
        let removable = state.removable(self.trusted_now());
        let hidden =
            |revisions| Hidden { stream: stream.clone(), revisions, last_metadata: state.last_metadata };
        let mut removed = self.remove(fence, hidden(Revision::ZERO..removable.before)).await?;

        let (Some(time), Some(last)) = (removable.created_before, state.last) else { return Ok(removed) };
        let subset = Subset::Stream(stream.clone());
        let mut from = Offset::from(removable.before);
        while let Some(Range { start, end }) =
            self.log.first_older_range(&subset, from..=last.into(), time).await?
        {
            removed += self.remove(fence, hidden(Revision(start.0)..Revision(end.0))).await?;
            from = end;
        }
        Ok(removed)
    }

    async fn remove(&self, fence: &Fence, hidden: Hidden) -> Result<u64, StoreError> {
        if hidden.revisions.is_empty() {
            return Ok(0);
        }
        remove_all(|| self.store.remove_hidden(fence, &hidden, STEP_ROWS)).await
    }

    fn trusted_now(&self) -> Timestamp {
        let mut clock = self.clock.lock().expect("nothing panics while it holds the clock");
        clock.read(self.log.now(), self.log.host_now(), Instant::now().into_std())
    }

    fn warn_of_lag(&self) {
        let lag = Duration::from_secs(self.log.now().since(self.trusted_now()).as_secs());
        if lag >= LAG_REPORTED {
            tracing::warn!(
                "this scavenge kept what expired in the last {}, in case the database's clock is fast: it has jumped, \
                 or is ahead of this host's, or nothing was written for that long before this node started. A time \
                 that this host agrees with is trusted after {}",
                humantime::format_duration(lag),
                humantime::format_duration(JUMP_TRUSTED_AFTER),
            );
        }
    }
}

/// Repeats a removal until nothing is left. It sleeps as long as each step took, leaving the database to live traffic
/// half of the time.
pub(crate) async fn remove_all<F>(remove: impl Fn() -> F) -> Result<u64, StoreError>
where
    F: Future<Output = Result<u64, StoreError>>,
{
    let mut total = 0;
    loop {
        let began = Instant::now();
        let removed = remove().await?;
        total += removed;
        if removed < STEP_ROWS.into() {
            return Ok(total);
        }
        sleep(began.elapsed()).await;
    }
}
