//! When to try a call again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, ErrorKind, Result};

/// What it would do to repeat a call that may have been applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// Nothing more than the first time.
    Idempotent,
    /// Something else, or it would be refused.
    Once,
}

/// The pauses between tries. They never run out.
pub(crate) struct Pauses(ExponentialBackoff);

impl Pauses {
    pub fn new() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(25))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times();
        Self(pauses.build())
    }

    pub fn next(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }
}

/// The tries of one call, or of one step of a call with many results.
pub(crate) struct Attempts {
    timeout: Duration,
    deadline: Instant,
    pauses: Pauses,
    pub may_have_applied: bool,
    /// Why the previous try failed, which says more than a timeout that cuts the last one short.
    cause: Option<String>,
}

impl Attempts {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            deadline: Instant::now() + timeout,
            pauses: Pauses::new(),
            may_have_applied: false,
            cause: None,
        }
    }

    pub fn left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub async fn connecting<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| Error::new(ErrorKind::DeadlineExceeded, self.lateness("no server was reached"));
        timeout_at(self.deadline, step).await.map_err(late)?
    }

    pub async fn waiting<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| Error::unanswered(ErrorKind::DeadlineExceeded, self.lateness("no answer came"));
        timeout_at(self.deadline, step).await.map_err(late)?
    }

    fn lateness(&self, what: &str) -> String {
        let before = self.cause.as_ref().map(|cause| format!("; before that: {cause}"));
        format!("{what} in {:?}{}", self.timeout, before.unwrap_or_default())
    }

    /// Waits until the next try is due, or returns the error that the call ends with.
    pub async fn failed(&mut self, mut error: Error, effect: Effect) -> Result<()> {
        self.may_have_applied |= error.may_have_applied && effect != Effect::None;
        // Had an earlier try been stored, this one would have been recognised and not refused.
        error.may_have_applied = self.may_have_applied && error.kind() != ErrorKind::Conflict;
        let pause = self.pauses.next();
        if !error.is_retryable || (self.may_have_applied && effect == Effect::Once) || pause >= self.left() {
            return Err(error);
        }
        self.cause = Some(error.to_string());
        sleep(pause).await;
        Ok(())
    }
}
