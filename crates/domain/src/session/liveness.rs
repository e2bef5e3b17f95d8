//! Telling a quiet peer from a dead one, inside the stream, where no proxy can answer for it.

use std::time::{Duration, Instant};

use super::Ending;

/// What a session does after a quiet interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keepalive {
    /// It sends a Ping, and ends unless the Pong comes within another interval.
    PingPong,
    /// As `PingPong`, but it is the peer's silence that counts, and any request ends it. So a peer that is
    /// too busy to read can still show that it is there.
    Presence,
    /// It sends a heartbeat. For calls on which the peer cannot answer.
    Heartbeat,
}

pub(super) enum Due {
    Ping(u64),
    Heartbeat,
}

#[derive(Debug)]
enum State {
    Trusting,
    Asking {
        deadline: Instant,
        has_left: bool,
    },
    Announcing,
    /// No Pong can come, so only frames that nobody takes show that the peer is gone.
    HalfClosed,
}

#[derive(Debug)]
pub(super) struct Liveness {
    keepalive: Keepalive,
    interval: Duration,
    state: State,
    quiet_since: Instant,
    nonce: u64,
}

impl Liveness {
    pub fn new(keepalive: Keepalive, interval: Duration, now: Instant) -> Self {
        let state = match keepalive {
            Keepalive::PingPong | Keepalive::Presence => State::Trusting,
            Keepalive::Heartbeat => State::Announcing,
        };
        Self { keepalive, interval, state, quiet_since: now, nonce: 0 }
    }

    fn watches_presence(&self) -> bool {
        self.keepalive == Keepalive::Presence && !matches!(self.state, State::HalfClosed)
    }

    pub fn heard(&mut self, now: Instant) {
        if self.watches_presence() {
            (self.state, self.quiet_since) = (State::Trusting, now);
        }
    }

    pub fn sent(&mut self, is_ping: bool, now: Instant) {
        if !self.watches_presence() {
            self.quiet_since = now;
        }
        if let State::Asking { has_left, .. } = &mut self.state {
            *has_left |= is_ping;
        }
    }

    /// Nonces are easy to guess, so a Pong proves nothing while its Ping is still in the outbox.
    pub fn accept_pong(&mut self, nonce: u64) -> bool {
        let is_answer = nonce == self.nonce && matches!(self.state, State::Asking { has_left: true, .. });
        if is_answer {
            self.state = State::Trusting;
        }
        is_answer
    }

    pub fn awaits_pong(&self) -> bool {
        matches!(self.state, State::Asking { .. })
    }

    pub fn half_close(&mut self, now: Instant) {
        self.state = State::HalfClosed;
        self.quiet_since = now;
    }

    pub fn deadline(&self, has_frame: bool) -> Option<Instant> {
        match self.state {
            State::Asking { deadline, .. } => Some(deadline),
            State::Announcing if has_frame => None,
            State::HalfClosed if has_frame => Some(self.quiet_since + 2 * self.interval),
            State::Trusting | State::Announcing | State::HalfClosed => Some(self.quiet_since + self.interval),
        }
    }

    pub fn tick(&mut self, has_frame: bool, now: Instant) -> Result<Option<Due>, Ending> {
        if self.deadline(has_frame).is_none_or(|deadline| now < deadline) {
            return Ok(None);
        }
        match self.state {
            State::Trusting => {
                self.nonce += 1;
                self.state = State::Asking { deadline: now + self.interval, has_left: false };
                Ok(Some(Due::Ping(self.nonce)))
            }
            State::Asking { .. } => Err(Ending::PongLate(self.interval)),
            State::Announcing => Ok(Some(Due::Heartbeat)),
            State::HalfClosed if has_frame => Err(Ending::Stalled(2 * self.interval)),
            State::HalfClosed => {
                // The wait is for the database, and must not count against the peer.
                self.quiet_since = now;
                Ok(None)
            }
        }
    }
}
