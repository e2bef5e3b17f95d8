//! What the server tells about a group.

use std::time::{Duration, SystemTime};

use super::{GroupSettings, UnfinishedEvent};
use crate::error::required;
use crate::event::{duration, time};
use crate::{Entry, Filter, Result, Source, pb};

/// A group as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// The name of its source.
    pub source: String,
    /// What it reads. This is `source`, unless a KurrentDB client created the group on `$all` with an index as its filter.
    pub reads: String,
    /// Its own name.
    pub name: String,
    /// Its filter, which only a group on `$all` can have.
    pub filter: Option<Filter>,
    /// Absent if the group's stored row is damaged, which `trouble` then says.
    pub settings: Option<GroupSettings>,
    /// Whether deliveries are stopped.
    pub paused: bool,
    /// Saved progress: nothing up to this offset comes again.
    pub checkpoint: Option<u64>,
    /// The offset of the source's last event.
    pub last_offset: Option<u64>,
    /// Absent if the source cannot be read at present.
    pub lag: Option<Lag>,
    /// Events that are delivered and not settled.
    pub in_flight: u64,
    /// Events that wait to be delivered again.
    pub retrying: u64,
    /// Events that are set aside.
    pub parked: u64,
    /// Streams that wait behind a parked event.
    pub held_streams: u64,
    /// Whether parked events are being replayed.
    pub replaying: bool,
    /// Deliveries since the server loaded the group.
    pub delivered: u64,
    /// The delivery rate since the group's info was last read, measured over at least a second.
    pub delivered_per_second: u64,
    /// The consumers that are connected.
    pub consumers: Vec<ConsumerInfo>,
    /// Why it takes on no new events, if it does not.
    pub stall: Option<String>,
    /// Why reading or saving fails, if it does.
    pub trouble: Option<String>,
    /// Only in a list: its node did not answer. Its consumers and events in flight are then missing, and the rest is as
    /// of its last save.
    pub unreachable: bool,
    /// Up to 10 of the oldest unfinished events, oldest first. Empty in a list of groups.
    pub oldest: Vec<UnfinishedEvent>,
}

/// What a group has yet to finish. Parked events are not part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// How many events. For a filter or a user-defined index this can be too high, but 0 is always exact.
    pub events: u64,
    /// The age of the oldest unfinished event.
    pub age: Duration,
}

/// One consumer of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// The name that it gave, or empty.
    pub name: String,
    /// Its login name. Empty on a server without logins.
    pub user: String,
    /// The most unsettled events that it wants.
    pub window: u64,
    /// The unsettled events that it has now.
    pub in_flight: u64,
    /// Deliveries since it joined.
    pub delivered: u64,
    /// As [`GroupInfo::delivered_per_second`].
    pub delivered_per_second: u64,
}

/// An event that a group has set aside.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParkedEvent {
    /// Its place among the group's parked events, from 0.
    pub number: u64,
    /// The event's stream. With `revision`, it names the event also when `entry` is absent.
    pub stream: String,
    /// The event's revision in its stream.
    pub revision: u64,
    /// The event, with its offset in the group's source. Absent if it is deleted or expired, or this user may not read
    /// it.
    pub entry: Option<Entry>,
    /// What its last consumer said, or why the group gave up.
    pub reason: String,
    /// When it was set aside.
    pub parked: SystemTime,
}

impl GroupInfo {
    pub(super) fn from_wire(info: pb::GroupInfo) -> Result<Self> {
        let pb::GroupName { source, name } = required(info.group, "group")?;
        let consumers = info.consumers.into_iter().map(|consumer| {
            let pb::ConsumerInfo { name, user, window, in_flight, delivered, delivered_per_second } =
                consumer;
            ConsumerInfo { name, user, window, in_flight, delivered, delivered_per_second }
        });
        Ok(Self {
            reads: info.source.as_ref().map_or(&source, |read| &read.name).clone(),
            source,
            name,
            filter: info.source.and_then(|source| Source::from_wire(source).filter),
            settings: info.settings.map(GroupSettings::from_wire),
            paused: info.paused,
            checkpoint: info.checkpoint,
            last_offset: info.last_offset,
            lag: info.lag.map(|lag| Lag { events: lag.events, age: duration(lag.age) }),
            in_flight: info.in_flight,
            retrying: info.retrying,
            parked: info.parked,
            held_streams: info.held_streams,
            replaying: info.replaying,
            delivered: info.delivered,
            delivered_per_second: info.delivered_per_second,
            consumers: consumers.collect(),
            stall: info.stall,
            trouble: info.trouble,
            unreachable: info.unreachable,
            oldest: info.oldest.into_iter().map(UnfinishedEvent::from_wire).collect::<Result<_>>()?,
        })
    }
}

impl ParkedEvent {
    pub(super) fn from_wire(event: pb::ParkedEvent) -> Result<Self> {
        let entry = event.entry.map(Entry::from_wire).transpose()?;
        Ok(Self {
            number: event.number,
            stream: event.stream,
            revision: event.revision,
            entry,
            reason: event.reason,
            parked: time(event.parked)?,
        })
    }
}
