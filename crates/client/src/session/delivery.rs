//! An event from a group, and the verdicts on it.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::SubscriptionId;
use super::driver::Command;
use crate::Entry;
use crate::event::wire_duration;
use crate::pb::settle::Verdict;

/// The server truncates a longer reason.
const REASON_BYTES_MAX: usize = 1_000;

/// An event from a group. It comes again if it gets no verdict in time.
///
/// A verdict is a call of `ack`, `retry` or `park`. It returns at once, and is sent in a batch. If it is lost, its
/// event comes again. [`Session::close`](crate::Session::close) waits until all verdicts have arrived.
#[derive(Debug)]
#[must_use = "an event that gets no verdict comes again"]
pub struct Delivery {
    /// For a parked event that is replayed, the offset is its [number](crate::ParkedEvent::number).
    pub entry: Entry,
    /// How many earlier deliveries ended in a retry, a timeout or a lost consumer.
    pub retry_count: u32,
    pub(super) subscription: SubscriptionId,
    pub(super) id: Bytes,
    pub(super) commands: mpsc::UnboundedSender<Command>,
}

impl Delivery {
    /// The event is handled, or to be skipped.
    pub fn ack(self) {
        self.settle(Verdict::Ack(()));
    }

    /// Has the event delivered again after the group's backoff, or parked if its retries are used up.
    pub fn retry(self, reason: &str) {
        self.settle(Verdict::Retry(abridged(reason)));
    }

    /// Parks the event at once, without retries.
    pub fn park(self, reason: &str) {
        self.settle(Verdict::Park(abridged(reason)));
    }

    /// Asks for more time: the event's ack deadline becomes `by` from now.
    pub fn extend(&self, by: Duration) {
        self.settle(Verdict::Extend(wire_duration(by)));
    }

    fn settle(&self, verdict: Verdict) {
        _ = self.commands.send(Command::Settle(self.subscription, self.id.clone(), verdict));
    }
}

fn abridged(reason: &str) -> String {
    reason[..reason.floor_char_boundary(REASON_BYTES_MAX)].to_owned()
}
