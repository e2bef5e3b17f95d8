//! When to try a call again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, ErrorKind, Result};

/// The server recognises a repeated append for five minutes. One minute is left as a margin for the repeat to arrive.
const REPEAT_WINDOW: Duration = Duration::from_secs(4 * 60);

/// The effect of repeating a call that may already have been applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// A repeat changes nothing further.
    Idempotent,
    /// Idempotent, but only within [`REPEAT_WINDOW`].
    Append,
    /// A repeat would have a further effect, or be refused.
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
    /// No try was sent before this instant. [`REPEAT_WINDOW`] counts from it.
    began: Instant,
    may_have_applied: bool,
    /// Why the previous try failed. A timeout's message quotes it, since the timeout alone explains little.
    cause: Option<String>,
}

impl Attempts {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            deadline: Instant::now() + timeout,
            pauses: Pauses::new(),
            began: Instant::now(),
            may_have_applied: false,
            cause: None,
        }
    }

    /// For an append that was first sent at `sent`, and that an earlier try may already have stored.
    pub fn of_sent_append(timeout: Duration, sent: Instant, may_have_applied: bool) -> Self {
        Self { began: sent, may_have_applied, ..Self::new(timeout) }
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
        error.may_have_applied = self.may_have_applied && !error.rules_out_earlier_tries;
        if self.may_have_applied && effect == Effect::Append {
            self.deadline = self.deadline.min(self.began + REPEAT_WINDOW);
            self.timeout = self.timeout.min(REPEAT_WINDOW);
        }
        let pause = self.pauses.next();
        if !error.is_retryable || (self.may_have_applied && effect == Effect::Once) || pause >= self.left() {
            return Err(error);
        }
        self.cause = Some(error.to_string());
        sleep(pause).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pb;

    const HOUR: Duration = Duration::from_secs(3_600);

    fn lost() -> Error {
        Error::unanswered(ErrorKind::Unavailable, "the link was lost")
    }

    #[tokio::test]
    async fn only_a_conflict_that_rules_out_earlier_tries_ends_the_doubt() {
        for rules_out_earlier_tries in [true, false] {
            let mut attempts = Attempts::new(HOUR);
            attempts.failed(lost(), Effect::Append).await.unwrap();
            let conflict = Error::from_wire(pb::Error {
                code: pb::ErrorCode::Conflict.into(),
                conflict: Some(pb::Conflict { rules_out_earlier_tries, ..pb::Conflict::default() }),
                ..pb::Error::default()
            });
            let error = attempts.failed(conflict, Effect::Append).await.unwrap_err();
            assert_eq!(error.may_have_applied(), !rules_out_earlier_tries);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_append_in_doubt_is_not_sent_again_once_the_server_may_have_forgotten_it() {
        let unreached = Error::new(ErrorKind::Unavailable, "no server was reached");
        for (error, is_repeated) in [(lost(), false), (unreached, true)] {
            let mut attempts = Attempts::new(HOUR);
            attempts.failed(error.clone(), Effect::Append).await.unwrap();
            tokio::time::advance(REPEAT_WINDOW).await;
            assert_eq!(attempts.failed(error, Effect::Append).await.is_ok(), is_repeated);
        }
    }
}
