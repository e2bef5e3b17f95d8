//! Frames on their way to the peer.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use crate::Event;

/// A larger event goes alone. Small frames let a slow reader show progress before its Pong is due.
pub const FRAME_BYTES_MAX: usize = 256 * 1024;

/// With this much waiting for the peer, no further read starts.
const OUTBOX_BYTES_MAX: usize = FRAME_BYTES_MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery<T> {
    pub topic: T,
    pub event: Arc<Event>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame<T> {
    Started {
        keepalive: Duration,
    },
    /// Never empty. `mutate_id` is the wave's, or 0 for live events.
    Events {
        mutate_id: u64,
        deliveries: Vec<Delivery<T>>,
    },
    /// The topics that a wave still had at its end, in the order they were added.
    TopicsLive(Vec<T>),
    CatchupComplete {
        mutate_id: u64,
    },
    Ping(u64),
    Pong(u64),
    Heartbeat,
}

impl<T> Frame<T> {
    fn weight(&self) -> usize {
        match self {
            Self::Events { deliveries, .. } => {
                deliveries.iter().map(|delivery| delivery.event.weight()).sum()
            }
            Self::TopicsLive(topics) => size_of_val(topics.as_slice()),
            _ => 0,
        }
    }
}

#[derive(Debug)]
pub(super) struct Outbox<T> {
    frames: VecDeque<Frame<T>>,
    bytes: usize,
}

impl<T> Default for Outbox<T> {
    fn default() -> Self {
        Self { frames: VecDeque::new(), bytes: 0 }
    }
}

impl<T> Outbox<T> {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < OUTBOX_BYTES_MAX
    }

    pub fn push(&mut self, frame: Frame<T>) {
        self.bytes += frame.weight();
        self.frames.push_back(frame);
    }

    pub fn push_events(&mut self, mutate_id: u64, all: Vec<Delivery<T>>) {
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        for delivery in all {
            let weight = delivery.event.weight();
            if bytes > 0 && bytes + weight > FRAME_BYTES_MAX {
                self.push(Frame::Events { mutate_id, deliveries: mem::take(&mut deliveries) });
                bytes = 0;
            }
            deliveries.push(delivery);
            bytes += weight;
        }
        if bytes > 0 {
            self.push(Frame::Events { mutate_id, deliveries });
        }
    }

    pub fn pop(&mut self) -> Option<Frame<T>> {
        let frame = self.frames.pop_front()?;
        self.bytes -= frame.weight();
        Some(frame)
    }

    #[cfg(test)]
    pub fn frames(&self) -> impl Iterator<Item = &Frame<T>> {
        self.frames.iter()
    }

    pub fn withdraw_ping(&mut self) {
        self.frames.retain(|frame| !matches!(frame, Frame::Ping(_)));
    }
}
