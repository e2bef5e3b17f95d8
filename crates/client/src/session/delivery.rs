//! An event from a group, and the verdicts on it.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::SubscriptionId;
use super::driver::Command;
use crate::Entry;
use crate::event::wire_duration;
use crate::pb::settle::Verdict;

/// The server keeps no more of a reason.
const REASON_BYTES_MAX: usize = 1_000;

/// An event from a group. It comes again if it gets no verdict in time.
///
/// Verdicts return at once, and are sent in batches. One that is lost has the effect that its event comes
/// again. [`Session::close`](crate::Session::close) waits until they have arrived.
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

    /// Has it delivered again after the group's backoff, or parked if its retries are used up.
    pub fn retry(self, reason: &str) {
        self.settle(Verdict::Retry(abridged(reason)));
    }

    /// Has it set aside at once.
    pub fn park(self, reason: &str) {
        self.settle(Verdict::Park(abridged(reason)));
    }

    /// Work on it goes on: its deadline is now this far away.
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
