//! How a group treats its events and its consumers.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::GroupError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strategy {
    /// Each event goes to the next consumer with room.
    RoundRobin,
    /// One consumer is filled before the next gets anything.
    DispatchToSingle,
    /// A stream's events go to one consumer, in order.
    Pinned,
    /// As `Pinned`, by the `$correlationId` in an event's metadata if it has one.
    PinnedByCorrelation,
    /// One event of a stream is in flight at a time, at any consumer.
    Ordered,
}

impl Strategy {
    pub const ALL: [Self; 5] =
        [Self::RoundRobin, Self::DispatchToSingle, Self::Pinned, Self::PinnedByCorrelation, Self::Ordered];

    pub fn name(self) -> &'static str {
        match self {
            Self::RoundRobin => "RoundRobin",
            Self::DispatchToSingle => "DispatchToSingle",
            Self::Pinned => "Pinned",
            Self::PinnedByCorrelation => "PinnedByCorrelation",
            Self::Ordered => "Ordered",
        }
    }

    pub(super) fn pins(self) -> bool {
        matches!(self, Self::Pinned | Self::PinnedByCorrelation)
    }
}

impl FromStr for Strategy {
    type Err = GroupError;

    fn from_str(name: &str) -> Result<Self, GroupError> {
        let known = Self::ALL.into_iter().find(|strategy| strategy.name() == name);
        known.ok_or_else(|| GroupError::UnknownStrategy(name.chars().take(100).collect()))
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The wait before a retry doubles from `first` up to `longest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub fn after(self, earlier_failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.longest)
    }
}

/// KurrentDB's knobs for its buffers and checkpoints. They are kept and reported, because clients
/// build an update from a group's info, and have no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    pub extra_statistics: bool,
    pub checkpoint_after: Duration,
    pub min_checkpoint_count: u32,
    pub max_checkpoint_count: u32,
    pub live_buffer_size: u32,
    pub history_buffer_size: u32,
    pub read_batch_size: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            extra_statistics: false,
            checkpoint_after: Duration::from_secs(2),
            min_checkpoint_count: 10,
            max_checkpoint_count: 1_000,
            live_buffer_size: 500,
            history_buffer_size: 500,
            read_batch_size: 20,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub strategy: Strategy,
    pub resolve_links: bool,
    /// How long a consumer has for its verdict. It acts as half a second if it is less.
    pub ack_timeout: Duration,
    /// How often an event is retried after a nack or a timeout before it is parked.
    pub max_retries: u32,
    /// Zero sets no limit of the group's own.
    pub max_consumers: u32,
    /// Without one, a retry is immediate.
    pub backoff: Option<Backoff>,
    /// With `Ordered`: a parked event holds up its stream until it is replayed or discarded.
    pub hold_on_park: bool,
    pub tuning: Tuning,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            strategy: Strategy::RoundRobin,
            resolve_links: false,
            ack_timeout: Duration::from_secs(30),
            max_retries: 10,
            max_consumers: 0,
            backoff: None,
            hold_on_park: false,
            tuning: Tuning::default(),
        }
    }
}

impl Settings {
    /// The most that KurrentDB's protocol can report.
    pub const DURATION_MAX: Duration = Duration::from_millis(i32::MAX as u64);
    pub const CONSUMERS_MAX: usize = 4_096;
    /// KurrentDB looks for timeouts only once a second, so its users get away with settings that are
    /// shorter than the 200 ms for which the Python client holds acks back.
    const LEASE_MIN: Duration = Duration::from_millis(500);

    pub fn check(&self) -> Result<(), GroupError> {
        let require = |holds: bool, error: GroupError| if holds { Ok(()) } else { Err(error) };
        require(self.ack_timeout <= Self::DURATION_MAX, GroupError::TooLong("message timeout".into()))?;
        if let Some(Backoff { first, longest }) = self.backoff {
            require(longest <= Self::DURATION_MAX, GroupError::TooLong("longest backoff".into()))?;
            require(
                first <= longest,
                GroupError::Invalid("the first backoff is longer than the longest".into()),
            )?;
        }
        require(
            !self.hold_on_park || self.strategy == Strategy::Ordered,
            GroupError::Invalid("only the Ordered strategy can hold a stream behind a parked event".into()),
        )?;
        require(
            self.tuning.read_batch_size < self.tuning.history_buffer_size,
            GroupError::Invalid("the read batch size must be less than the history buffer size".into()),
        )
    }

    pub(super) fn lease(&self) -> Duration {
        self.ack_timeout.max(Self::LEASE_MIN)
    }

    pub(super) fn consumer_limit(&self) -> usize {
        match self.max_consumers as usize {
            0 => Self::CONSUMERS_MAX,
            limit => limit.min(Self::CONSUMERS_MAX),
        }
    }
}

/// Some settings. Those that are `None` stay as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    pub strategy: Option<Strategy>,
    pub resolve_links: Option<bool>,
    pub ack_timeout: Option<Duration>,
    pub max_retries: Option<u32>,
    pub max_consumers: Option<u32>,
    /// One of zero removes it.
    pub backoff: Option<Backoff>,
    pub hold_on_park: Option<bool>,
}

impl Patch {
    pub fn over(self, old: &Settings) -> Settings {
        let is_zero = |backoff: &Backoff| backoff.first.is_zero() && backoff.longest.is_zero();
        Settings {
            strategy: self.strategy.unwrap_or(old.strategy),
            resolve_links: self.resolve_links.unwrap_or(old.resolve_links),
            ack_timeout: self.ack_timeout.unwrap_or(old.ack_timeout),
            max_retries: self.max_retries.unwrap_or(old.max_retries),
            max_consumers: self.max_consumers.unwrap_or(old.max_consumers),
            backoff: self.backoff.or(old.backoff).filter(|backoff| !is_zero(backoff)),
            hold_on_park: self.hold_on_park.unwrap_or(old.hold_on_park),
            tuning: old.tuning,
        }
    }
}

/// New settings for a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Update {
    Partial(Patch),
    /// From a protocol that knows no backoff or holding, and calls every strategy that keeps an order
    /// `Pinned`. What it cannot express stays as it is.
    Basic(Settings),
}

impl Update {
    pub fn applied_to(self, old: &Settings) -> Result<Settings, GroupError> {
        let new = match self {
            Self::Partial(patch) => patch.over(old),
            Self::Basic(new) => {
                let strategy = match (old.strategy, new.strategy) {
                    (Strategy::Ordered | Strategy::PinnedByCorrelation, Strategy::Pinned) => old.strategy,
                    (Strategy::Ordered, _) => return Err(GroupError::WouldLoseOrder(new.strategy)),
                    _ => new.strategy,
                };
                Settings { strategy, backoff: old.backoff, hold_on_park: old.hold_on_park, ..new }
            }
        };
        new.check().map(|()| new)
    }
}
