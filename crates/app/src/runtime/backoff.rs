//! The pauses between the tries of work that must outlast an outage.

use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder, ExponentialBackoff, ExponentialBuilder};

/// For a server that starts and finds its port or its file in use: two seconds of tries. If the last server was killed
/// as it started a worker process, that process holds both for a moment longer.
pub const TAKEOVER_TRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(100);

/// Each pause is twice the last, up to a limit. As an iterator it never ends.
#[derive(Debug)]
pub(crate) struct Backoff {
    builder: ExponentialBuilder,
    pauses: ExponentialBackoff,
    failures: u32,
}

/// For the database. The jitter keeps many tasks from trying at the same moment.
impl Default for Backoff {
    fn default() -> Self {
        let quick = Self::between(Duration::from_millis(50), Duration::from_millis(500));
        Self::new(quick.builder.with_jitter())
    }
}

impl Backoff {
    pub fn between(first: Duration, longest: Duration) -> Self {
        Self::new(ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times())
    }

    fn new(builder: ExponentialBuilder) -> Self {
        Self { builder, pauses: builder.build(), failures: 0 }
    }

    /// Counts a failure, and returns the pause that is due after it.
    pub fn fail(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.pauses.next().expect("the number of tries is not limited")
    }

    /// Counts a failure, and pauses.
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.fail()).await;
    }

    /// Call this after a success.
    pub fn reset(&mut self) {
        *self = Self::new(self.builder);
    }

    /// The number of failures since the last success.
    pub fn failures(&self) -> u32 {
        self.failures
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.fail())
    }
}
