//! How a group treats its events and its consumers.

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

    pub(super) fn pins(self) -> bool {
        matches!(self, Self::Pinned | Self::PinnedByCorrelation)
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

/// Hints about buffers and checkpoints, kept so that they can be reported as they were given. Only
/// `checkpoint_after` and `max_checkpoint_count` have an effect: they can make saves more frequent.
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

impl Tuning {
    /// A `max_checkpoint_count` this high or higher is ignored, or a fast group would save continuously.
    const CHECKPOINT_COUNT_MAX: u32 = 1_000;

    /// How soon progress is to be saved once `finished` events are unsaved, if that is sooner than `usual`.
    pub(super) fn save_within(&self, finished: u32, usual: Duration) -> Duration {
        let count = self.max_checkpoint_count;
        if (1..Self::CHECKPOINT_COUNT_MAX).contains(&count) && finished >= count {
            Duration::ZERO
        } else if self.checkpoint_after.is_zero() {
            usual
        } else {
            usual.min(self.checkpoint_after)
        }
    }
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
    /// How long a consumer has to ack or nack an event.
    pub ack_timeout: Duration,
    /// A shorter `ack_timeout` is raised to this. An API can then report the timeout as given and still
    /// allow more time.
    #[serde(default = "floor_of_older_rows")]
    pub ack_timeout_floor: Duration,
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

/// The floor for definitions that were stored before `ack_timeout_floor` existed.
fn floor_of_older_rows() -> Duration {
    Duration::from_millis(500)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            strategy: Strategy::RoundRobin,
            resolve_links: false,
            ack_timeout: Duration::from_secs(30),
            ack_timeout_floor: Duration::ZERO,
            max_retries: 10,
            max_consumers: 0,
            backoff: None,
            hold_on_park: false,
            tuning: Tuning::default(),
        }
    }
}

impl Settings {
    /// About 24 days: the most milliseconds that every API can report.
    pub const DURATION_MAX: Duration = Duration::from_millis(i32::MAX as u64);
    /// Consumers rely on having this long to ack an event, or to extend its deadline.
    pub const ACK_TIMEOUT_MIN: Duration = Duration::from_millis(500);
    pub const CONSUMERS_MAX: usize = 4_096;

    pub fn check(&self) -> Result<(), GroupError> {
        let invalid = |why: &'static str| Err(GroupError::Invalid(why.into()));
        if self.ack_timeout > Self::DURATION_MAX {
            return Err(GroupError::TooLong("message timeout".into()));
        }
        if self.effective_ack_timeout() < Self::ACK_TIMEOUT_MIN {
            return invalid("the ack timeout must be at least half a second");
        }
        if let Some(Backoff { first, longest }) = self.backoff {
            if longest > Self::DURATION_MAX {
                return Err(GroupError::TooLong("longest backoff".into()));
            }
            if first > longest {
                return invalid("the first backoff is longer than the longest");
            }
        }
        if self.hold_on_park && self.strategy != Strategy::Ordered {
            return invalid("only the Ordered strategy can hold a stream behind a parked event");
        }
        Ok(())
    }

    pub fn effective_ack_timeout(&self) -> Duration {
        self.ack_timeout.max(self.ack_timeout_floor)
    }

    pub(super) fn consumer_limit(&self) -> usize {
        match self.max_consumers as usize {
            0 => Self::CONSUMERS_MAX,
            limit => limit.min(Self::CONSUMERS_MAX),
        }
    }
}

/// A partial update of [`Settings`]. Fields that are `None` are left unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    pub strategy: Option<Strategy>,
    pub resolve_links: Option<bool>,
    pub ack_timeout: Option<Duration>,
    /// Applies only together with `ack_timeout`.
    pub ack_timeout_floor: Duration,
    pub max_retries: Option<u32>,
    pub max_consumers: Option<u32>,
    /// A backoff of zero removes the group's backoff.
    pub backoff: Option<Backoff>,
    /// If `None`, it follows a change of strategy: a group that becomes `Ordered` holds, and no other does.
    pub hold_on_park: Option<bool>,
    pub tuning: Option<Tuning>,
}

impl Patch {
    /// The settings of a new group are a patch applied to the defaults.
    pub fn applied_to(self, old: &Settings) -> Settings {
        let is_zero = |backoff: &Backoff| backoff.first.is_zero() && backoff.longest.is_zero();
        let strategy = self.strategy.unwrap_or(old.strategy);
        let holds_by_default =
            if strategy == old.strategy { old.hold_on_park } else { strategy == Strategy::Ordered };
        Settings {
            strategy,
            resolve_links: self.resolve_links.unwrap_or(old.resolve_links),
            ack_timeout: self.ack_timeout.unwrap_or(old.ack_timeout),
            ack_timeout_floor: match self.ack_timeout {
                Some(_) => self.ack_timeout_floor,
                None => old.ack_timeout_floor,
            },
            max_retries: self.max_retries.unwrap_or(old.max_retries),
            max_consumers: self.max_consumers.unwrap_or(old.max_consumers),
            backoff: self.backoff.or(old.backoff).filter(|backoff| !is_zero(backoff)),
            hold_on_park: self.hold_on_park.unwrap_or(holds_by_default),
            tuning: self.tuning.unwrap_or(old.tuning),
        }
    }
}
