//! An event from a group, and the verdicts on it.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::SubscriptionId;
use super::driver::Command;
use crate::Entry;
use crate::event::{duration, wire_duration};
use crate::pb::settle;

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

/// What a handler has said of a [`Delivery`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// See [`Delivery::ack`].
    Ack,
    /// See [`Delivery::retry`].
    Retry(String),
    /// See [`Delivery::park`].
    Park(String),
    /// See [`Delivery::extend`].
    Extend(Duration),
}

/// Collects the verdicts on a [`Delivery::new`].
#[derive(Debug)]
pub struct Verdicts(mpsc::UnboundedReceiver<Command>);

impl Verdicts {
    /// Those given since the last call, in order.
    pub fn take(&mut self) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        while let Ok(Command::Settle(_, _, verdict)) = self.0.try_recv() {
            verdicts.push(match verdict {
                settle::Verdict::Ack(()) => Verdict::Ack,
                settle::Verdict::Retry(reason) => Verdict::Retry(reason),
                settle::Verdict::Park(reason) => Verdict::Park(reason),
                settle::Verdict::Extend(by) => Verdict::Extend(duration(Some(by))),
            });
        }
        verdicts
    }
}

impl Delivery {
    /// For the tests of a handler: a delivery that belongs to no group. It needs no server and no runtime.
    pub fn new(entry: impl Into<Entry>) -> (Self, Verdicts) {
        let (commands, verdicts) = mpsc::unbounded_channel();
        let (subscription, id) = (SubscriptionId(0), Bytes::new());
        (Self { entry: entry.into(), retry_count: 0, subscription, id, commands }, Verdicts(verdicts))
    }

    /// The event is handled, or to be skipped.
    pub fn ack(self) {
        self.settle(settle::Verdict::Ack(()));
    }

    /// Has the event delivered again after the group's backoff, or parked if its retries are used up.
    pub fn retry(self, reason: &str) {
        self.settle(settle::Verdict::Retry(abridged(reason)));
    }

    /// Parks the event at once, without retries.
    pub fn park(self, reason: &str) {
        self.settle(settle::Verdict::Park(abridged(reason)));
    }

    /// Asks for more time: the event's ack deadline becomes `by` from now.
    pub fn extend(&self, by: Duration) {
        self.settle(settle::Verdict::Extend(wire_duration(by)));
    }

    fn settle(&self, verdict: settle::Verdict) {
        _ = self.commands.send(Command::Settle(self.subscription, self.id.clone(), verdict));
    }
}

fn abridged(reason: &str) -> String {
    reason[..reason.floor_char_boundary(REASON_BYTES_MAX)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, NewEvent};

    #[test]
    fn a_handler_can_be_tested_without_a_server() {
        let (delivery, mut verdicts) = Delivery::new(Event::new(NewEvent::json("order-1", "Placed", "{}")));
        assert_eq!((&*delivery.entry.event.stream, &delivery.entry.event.data[..]), ("order-1", &b"{}"[..]));
        delivery.extend(Duration::from_secs(5));
        delivery.park("no total");
        assert_eq!(
            verdicts.take(),
            [Verdict::Extend(Duration::from_secs(5)), Verdict::Park("no total".into())]
        );
    }
}
