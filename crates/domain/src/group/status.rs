//! A group's current status, for every API and for metrics.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::dispatch::State;
use super::{ConsumerLoad, Definition, Group, Oldest, Progress, Stall};
use crate::access::LoginName;
use crate::{Offset, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupStatus {
    pub definition: Definition,
    pub progress: Progress,
    pub in_flight: usize,
    /// Events in memory that wait for their first delivery.
    pub buffered: usize,
    /// Events in memory that wait to be delivered again.
    pub retrying: usize,
    /// Streams that wait behind a parked event.
    pub held_streams: usize,
    pub stall: Option<Stall>,

    // The task that runs the group fills in these fields.
    /// The checkpoint of the saved progress: after a crash, no event up to here is delivered again.
    pub checkpoint: Option<Offset>,
    pub consumers: Vec<ConsumerStatus>,
    pub oldest: Oldest,
    pub throughput: Throughput,
    /// The deliveries in `throughput` that were not an event's first.
    pub retries: u64,
    /// The group has read its source to the end.
    pub is_live: bool,
    /// Why reading or saving fails at present. Both are tried again.
    pub trouble: Option<String>,
    /// The group's node did not answer, so this status is made from its last save.
    pub is_unreachable: bool,

    // These are measured against the log.
    /// The offset of the source's last event.
    pub last_offset: Option<Offset>,
    pub parked: u64,
    /// Unfinished events, not counting parked ones. `None` if the source cannot be read.
    pub lag_events: Option<u64>,
    /// The age of the oldest unfinished event.
    pub lag_age: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsumerStatus {
    pub name: Option<String>,
    /// `None` on a server without logins.
    pub user: Option<LoginName>,
    pub load: ConsumerLoad,
    pub throughput: Throughput,
    /// See [`Group::handling_millis`].
    pub handling_millis: Vec<u32>,
}

/// Deliveries since the group was loaded or the consumer joined, and in the last measured interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throughput {
    pub total: u64,
    pub recent: u64,
    pub per_second: u64,
}

impl GroupStatus {
    /// Fills in the fields that the state machine knows. The others start empty.
    pub fn new(definition: Definition, group: &Group) -> Self {
        let waiting = group.items.values().filter(|item| !matches!(item.state, State::InFlight { .. }));
        let retrying = waiting.filter(|item| item.retry_count() > 0).count();
        let in_flight = group.in_flight();
        // A group also pauses by itself, while it moves or cannot save. The status gives that as its trouble, if at all.
        let stall = group.stall().filter(|&stall| stall != Stall::Paused || definition.paused);
        Self {
            definition,
            progress: group.progress(),
            in_flight,
            buffered: group.items.len() - in_flight - retrying,
            retrying,
            held_streams: group.queues.values().filter(|queue| queue.holds > 0).count(),
            stall,
            checkpoint: None,
            consumers: Vec::new(),
            oldest: Oldest::default(),
            throughput: Throughput::default(),
            retries: 0,
            is_live: false,
            trouble: None,
            is_unreachable: false,
            last_offset: None,
            parked: 0,
            lag_events: None,
            lag_age: None,
        }
    }

    /// The status of a group that is not loaded, from what it last saved.
    pub fn of_saved(definition: Definition, progress: Progress) -> Self {
        let checkpoint = progress.checkpoint();
        let group = Group::new(definition.settings, definition.paused, progress);
        Self { checkpoint, ..Self::new(definition, &group) }
    }

    pub fn set_last_offset(&mut self, last: Option<Offset>) {
        self.last_offset = last;
        self.is_live |= last < Some(self.progress.next());
        // Progress also passes the events of other sources, which would put the checkpoint after the last event.
        if let (Some(checkpoint), Some(last)) = (self.checkpoint, last) {
            self.checkpoint = Some(checkpoint.min(last));
        }
    }

    /// `unread` is the number of the source's events from [`Progress::next`] on, and `oldest` the time of its
    /// first event from [`Progress::floor`] on.
    pub fn set_lag(&mut self, unread: u64, oldest: Option<Timestamp>, now: Timestamp) {
        self.lag_events = Some(self.progress.outstanding() + unread);
        self.lag_age = oldest.map(|oldest| now.since(oldest));
    }
}
