//! The database's time of day. Each query for the head also reads its clock, so telling the time needs no query.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use leat_app::ports::Clock;
use leat_domain::{RunningClock, Timestamp};
use leat_sql::host_time;
use sqlx::PgConnection;

use crate::PostgresStore;

/// Two clocks that differ by more than this cause a warning.
const SKEW_REPORTED: Duration = Duration::from_secs(2);

pub struct DatabaseClock(Mutex<State>);

struct State {
    estimate: RunningClock,
    is_skewed: bool,
}

impl DatabaseClock {
    pub async fn start(connection: &mut PgConnection) -> sqlx::Result<Self> {
        let reading = sqlx::query_scalar("SELECT leat.clock()").fetch_one(connection).await?;
        let estimate = RunningClock::new(Timestamp(reading), Instant::now());
        Ok(Self(Mutex::new(State { estimate, is_skewed: false })))
    }

    /// `reading` is the answer, just received, to a query that was sent at `asked` or later.
    pub fn follow(&self, reading: Timestamp, asked: Instant) {
        let mut state = self.state();
        let answered = Instant::now();
        let expected = state.estimate.read(answered);
        state.estimate.follow(reading, asked, answered);
        let database = state.estimate.read(answered);
        if let Some(seconds) = reported_lead(database, expected) {
            tracing::warn!(seconds, "the database's clock has jumped, and this node follows it");
        }
        let skew = reported_lead(host_time(), database);
        match (state.is_skewed, skew) {
            (false, Some(host_ahead_seconds)) => tracing::warn!(
                host_ahead_seconds,
                "this host's clock differs from the database's, which Leat goes by; set the wrong one right"
            ),
            (true, None) => tracing::info!("this host's clock agrees with the database's again"),
            _ => {}
        }
        state.is_skewed = skew.is_some();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics while it holds the clock")
    }
}

/// By how many seconds `time` is ahead of `other`, if the two differ by enough to be logged.
fn reported_lead(time: Timestamp, other: Timestamp) -> Option<i64> {
    let is_far = time.since(other).max(other.since(time)) > SKEW_REPORTED;
    is_far.then(|| time.0.saturating_sub(other.0) / 1_000_000)
}

impl Clock for PostgresStore {
    fn now(&self) -> Timestamp {
        self.clock.state().estimate.read(Instant::now())
    }

    fn host_now(&self) -> Timestamp {
        host_time()
    }
}
