//! What one session may ask for, and why one is ended.

use std::time::{Duration, Instant};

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
    pub topics: usize,
    pub waves: usize,
    /// Refuses nothing: with this many topics in running waves, further large Mutates had better wait.
    pub replaying_topics: usize,
    /// Events stop being read when the peer is behind, but answers to its requests would pile up.
    pub unread_frames: usize,
    pub mutates: Rate,
    /// Every add may cost a read of the database, also when it follows a remove.
    pub adds: Rate,
    /// Pings, Pongs that answer nothing, and unknown requests.
    pub chatter: Rate,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            adds_per_mutate: 100_000,
            cursor_entries_per_mutate: 1_000_000,
            topics: 1_000_000,
            waves: 256,
            replaying_topics: 100_000,
            unread_frames: 100_000,
            mutates: Rate { burst: 50_000, per_second: 5_000 },
            adds: Rate { burst: 4_000_000, per_second: 50_000 },
            chatter: Rate { burst: 1_000, per_second: 100 },
        }
    }
}

/// What a session holds of the things that the whole server rations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub topics: usize,
    pub cursor_entries: usize,
    pub waves: usize,
}

#[derive(Debug)]
pub(super) struct Meters {
    pub mutates: Meter,
    pub adds: Meter,
    pub chatter: Meter,
}

impl Meters {
    pub fn new(limits: &Limits, now: Instant) -> Self {
        let meter = |what: &'static str, rate: Rate| Meter { what, rate, repaid: now };
        Self {
            mutates: meter("Mutates", limits.mutates),
            adds: meter("added topics", limits.adds),
            chatter: meter("Pings, stray Pongs and unknown requests", limits.chatter),
        }
    }
}

/// A token bucket, kept as the time at which it will be full again.
#[derive(Debug)]
pub(super) struct Meter {
    what: &'static str,
    rate: Rate,
    repaid: Instant,
}

impl Meter {
    pub fn spend(&mut self, tokens: usize, now: Instant) -> Result<(), Ending> {
        let token = Duration::from_secs(1) / self.rate.per_second;
        let repaid = self.repaid.max(now) + token * u32::try_from(tokens).unwrap_or(u32::MAX);
        if repaid > now + token * self.rate.burst {
            return Err(Ending::TooFast { what: self.what, rate: self.rate });
        }
        self.repaid = repaid;
        Ok(())
    }
}
