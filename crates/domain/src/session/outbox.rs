//! Frames on their way to the client.

use std::collections::VecDeque;
use std::time::Duration;

/// A larger event gets a frame to itself. Small frames let a slow client show progress before its Pong is due.
pub const FRAME_BYTES_MAX: usize = 256 * 1024;

/// With this much waiting for the client, no further read starts.
const OUTBOX_BYTES_MAX: usize = FRAME_BYTES_MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame<D> {
    Started {
        keepalive: Duration,
    },
    /// From the session's delivery.
    Data(D),
    /// Every Mutate gets one, at the end of its wave if it started one.
    CatchupComplete {
        mutate_id: u64,
    },
    Ping(u64),
    Pong(u64),
    Heartbeat,
}

impl<D> Frame<D> {
    /// Its data, or else the same frame as one of a session with another kind of data.
    pub fn into_data<E>(self) -> Result<D, Frame<E>> {
        Err(match self {
            Self::Data(data) => return Ok(data),
            Self::Started { keepalive } => Frame::Started { keepalive },
            Self::CatchupComplete { mutate_id } => Frame::CatchupComplete { mutate_id },
            Self::Ping(nonce) => Frame::Ping(nonce),
            Self::Pong(nonce) => Frame::Pong(nonce),
            Self::Heartbeat => Frame::Heartbeat,
        })
    }
}

#[derive(Debug)]
pub(super) struct Outbox<D> {
    /// Each with its size in bytes.
    frames: VecDeque<(Frame<D>, usize)>,
    bytes: usize,
}

impl<D> Default for Outbox<D> {
    fn default() -> Self {
        Self { frames: VecDeque::new(), bytes: 0 }
    }
}

impl<D> Outbox<D> {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < OUTBOX_BYTES_MAX
    }

    /// For control frames, which are limited by their number and not by their size.
    pub fn push(&mut self, frame: Frame<D>) {
        self.frames.push_back((frame, 0));
    }

    pub fn push_data(&mut self, data: D, bytes: usize) {
        self.bytes += bytes;
        self.frames.push_back((Frame::Data(data), bytes));
    }

    pub fn pop(&mut self) -> Option<Frame<D>> {
        let (frame, bytes) = self.frames.pop_front()?;
        self.bytes -= bytes;
        Some(frame)
    }

    #[cfg(test)]
    pub fn frames(&self) -> impl Iterator<Item = &Frame<D>> {
        self.frames.iter().map(|(frame, _)| frame)
    }

    pub fn withdraw_ping(&mut self) {
        self.frames.retain(|(frame, _)| !matches!(frame, Frame::Ping(_)));
    }
}
