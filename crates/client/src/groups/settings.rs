//! How a group treats its events and its consumers.

use std::time::Duration;

use crate::event::{duration, wire_duration};
use crate::{Filter, Start, pb};

/// Which consumer gets which event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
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
    /// A strategy that is newer than this client. In [`GroupOptions`], it counts as not given.
    Unknown,
}

const STRATEGIES: [(Strategy, pb::Strategy); 5] = [
    (Strategy::RoundRobin, pb::Strategy::RoundRobin),
    (Strategy::DispatchToSingle, pb::Strategy::DispatchToSingle),
    (Strategy::Pinned, pb::Strategy::Pinned),
    (Strategy::PinnedByCorrelation, pb::Strategy::PinnedByCorrelation),
    (Strategy::Ordered, pb::Strategy::Ordered),
];

/// A group's settings as they stand. [`GroupOptions`] explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct GroupSettings {
    pub strategy: Strategy,
    pub resolve_links: bool,
    pub ack_timeout: Duration,
    pub max_retries: u32,
    pub max_consumers: u32,
    pub first_backoff: Duration,
    pub longest_backoff: Duration,
    pub hold_on_park: bool,
}

impl GroupSettings {
    pub(super) fn from_wire(settings: pb::GroupSettings) -> Self {
        let strategy = STRATEGIES.into_iter().find(|&(_, wire)| wire == settings.strategy());
        let backoff = settings.backoff.unwrap_or_default();
        Self {
            strategy: strategy.map_or(Strategy::Unknown, |(strategy, _)| strategy),
            resolve_links: settings.resolve_links(),
            ack_timeout: duration(settings.ack_timeout),
            max_retries: settings.max_retries(),
            max_consumers: settings.max_consumers(),
            first_backoff: duration(backoff.first),
            longest_backoff: duration(backoff.longest),
            hold_on_park: settings.hold_on_park(),
        }
    }
}

/// Some settings of a group. One that is not given, or given as `None`, has its default in a new group and
/// stays as it is in an update.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GroupOptions(pub(super) pb::GroupSettings);

impl GroupOptions {
    /// None of the settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// By default [`Strategy::RoundRobin`].
    pub fn strategy(self, strategy: impl Into<Option<Strategy>>) -> Self {
        let strategy = strategy.into();
        let known = STRATEGIES.into_iter().find(|&(known, _)| Some(known) == strategy);
        Self(pb::GroupSettings { strategy: known.map_or(0, |(_, wire)| wire.into()), ..self.0 })
    }

    /// Whether to deliver the targets of links, and pass over links whose targets are gone. By default false.
    pub fn resolve_links(self, resolve: impl Into<Option<bool>>) -> Self {
        Self(pb::GroupSettings { resolve_links: resolve.into(), ..self.0 })
    }

    /// How long a consumer has for its verdict. At least half a second. By default 30 seconds.
    pub fn ack_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self(pb::GroupSettings { ack_timeout: timeout.into().map(wire_duration), ..self.0 })
    }

    /// How often an event is retried before it is parked. By default 10.
    pub fn max_retries(self, retries: impl Into<Option<u32>>) -> Self {
        Self(pb::GroupSettings { max_retries: retries.into(), ..self.0 })
    }

    /// By default 0, which sets no limit of the group's own.
    pub fn max_consumers(self, consumers: impl Into<Option<u32>>) -> Self {
        Self(pb::GroupSettings { max_consumers: consumers.into(), ..self.0 })
    }

    /// The wait before a retry doubles from `first` up to `longest`. By default both are zero.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        let backoff =
            pb::Backoff { first: Some(wire_duration(first)), longest: Some(wire_duration(longest)) };
        Self(pb::GroupSettings { backoff: Some(backoff), ..self.0 })
    }

    /// With [`Strategy::Ordered`]: whether a parked event holds up its stream until it is replayed or
    /// discarded. By default it does, in a group that is created as `Ordered` or changed to it.
    pub fn hold_on_park(self, hold: impl Into<Option<bool>>) -> Self {
        Self(pb::GroupSettings { hold_on_park: hold.into(), ..self.0 })
    }
}

/// What a group is created with.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NewGroup(pub(super) pb::CreateGroupRequest);

impl NewGroup {
    /// A group with the default settings, from the beginning of its source.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where in its source the group begins.
    pub fn start(self, start: Start) -> Self {
        Self(pb::CreateGroupRequest { start: Some(start.into_wire()), ..self.0 })
    }

    /// Only for a group on `$all`.
    pub fn filter(self, filter: Filter) -> Self {
        Self(pb::CreateGroupRequest { filter: Some(filter.into_wire()), ..self.0 })
    }

    /// The settings that differ from the defaults.
    pub fn options(self, options: GroupOptions) -> Self {
        Self(pb::CreateGroupRequest { settings: Some(options.0), ..self.0 })
    }
}
