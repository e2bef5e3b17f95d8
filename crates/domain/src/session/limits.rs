//! What one session may ask for, and why one is ended.

use std::time::{Duration, Instant};

/// Why the server ends a session.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ending {
    #[error("{0}")]
    Invalid(String),
    #[error("a request could not be read: {0}")]
    Unreadable(String),
    #[error("too many {what}: the limit is {limit}")]
    TooMany { what: &'static str, limit: usize },
    #[error("too many {what}: the limit is {} at once, then {} a second", rate.burst, rate.per_second)]
    TooFast { what: &'static str, rate: Rate },
    #[error("no Pong answered the Ping within {0:?}")]
    PongLate(Duration),
    #[error("the stream was half-closed and then not read for {0:?}")]
    Stalled(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub burst: u32,
    pub per_second: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub adds_per_mutate: usize,
    pub cursor_entries_per_mutate: usize,
    pub subscriptions: usize,
    pub waves: usize,
    /// With this many subscriptions in running waves, further large Mutates are delayed, not refused.
    pub replaying_subscriptions: usize,
    /// No events are read for a client that is behind, but the answers to its requests could still pile up.
    pub unread_frames: usize,
    pub mutates: Rate,
    /// Every add may cost a read of the database, even one that only restarts a subscription.
    pub adds: Rate,
    /// Pings, Pongs that answer nothing, and unknown requests.
    pub pings: Rate,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            adds_per_mutate: 100_000,
            cursor_entries_per_mutate: 1_000_000,
            subscriptions: 1_000_000,
            waves: 256,
            replaying_subscriptions: 100_000,
            unread_frames: 100_000,
            mutates: Rate { burst: 50_000, per_second: 5_000 },
            adds: Rate { burst: 4_000_000, per_second: 50_000 },
            pings: Rate { burst: 1_000, per_second: 100 },
        }
    }
}

/// What a session holds that also counts against limits for the whole server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub subscriptions: usize,
    pub cursor_entries: usize,
    pub waves: usize,
}

#[derive(Debug)]
pub(super) struct RateLimiters {
    pub mutates: RateLimiter,
    pub adds: RateLimiter,
    pub pings: RateLimiter,
}

impl RateLimiters {
    pub fn new(limits: &Limits, now: Instant) -> Self {
        let limiter = |what: &'static str, rate: Rate| RateLimiter { what, rate, full_at: now };
        Self {
            mutates: limiter("Mutates", limits.mutates),
            adds: limiter("added topics", limits.adds),
            pings: limiter("Pings, stray Pongs and unknown requests", limits.pings),
        }
    }
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Debug)]
pub(super) struct RateLimiter {
    what: &'static str,
    rate: Rate,
    full_at: Instant,
}

impl RateLimiter {
    pub fn spend(&mut self, tokens: usize, now: Instant) -> Result<(), Ending> {
        let token = Duration::from_secs(1) / self.rate.per_second;
        let full_at = self.full_at.max(now) + token * u32::try_from(tokens).unwrap_or(u32::MAX);
        if full_at > now + token * self.rate.burst {
            return Err(Ending::TooFast { what: self.what, rate: self.rate });
        }
        self.full_at = full_at;
        Ok(())
    }
}
