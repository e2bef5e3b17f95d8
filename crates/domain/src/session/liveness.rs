//! Telling a quiet client from a dead one. The pings travel inside the call, since a proxy could answer the
//! transport's own pings on the client's behalf.

use std::time::{Duration, Instant};

use super::Ending;

/// What a session does after a quiet interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keepalive {
    /// It sends a Ping, and ends unless the Pong comes within another interval.
    PingPong,
    /// As `PingPong`, but the interval runs from the client's last request, and any request counts as the
    /// answer. So a client that is too busy to read can still show that it is alive.
    Presence,
    /// It sends a heartbeat. For calls on which the client cannot answer.
    Heartbeat,
}

pub(super) enum Due {
    Ping(u64),
    Heartbeat,
}

#[derive(Debug)]
enum State {
    /// A Ping is due after the next quiet interval.
    Idle,
    AwaitingPong {
        deadline: Instant,
        is_ping_sent: bool,
    },
    SendingHeartbeats,
    /// No Pong can come. The only sign that the client is gone is that it takes no frames.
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
            Keepalive::PingPong | Keepalive::Presence => State::Idle,
            Keepalive::Heartbeat => State::SendingHeartbeats,
        };
        Self { keepalive, interval, state, quiet_since: now, nonce: 0 }
    }

    fn watches_presence(&self) -> bool {
        self.keepalive == Keepalive::Presence && !self.is_half_closed()
    }

    pub fn heard(&mut self, now: Instant) {
        if self.watches_presence() {
            self.state = State::Idle;
            self.quiet_since = now;
        }
    }

    pub fn sent(&mut self, is_ping: bool, now: Instant) {
        if !self.watches_presence() {
            self.quiet_since = now;
        }
        if let State::AwaitingPong { is_ping_sent, .. } = &mut self.state {
            *is_ping_sent |= is_ping;
        }
    }

    /// Nonces are easy to guess, so a Pong proves nothing while its Ping is still in the outbox.
    pub fn accept_pong(&mut self, nonce: u64) -> bool {
        let is_answer =
            nonce == self.nonce && matches!(self.state, State::AwaitingPong { is_ping_sent: true, .. });
        if is_answer {
            self.state = State::Idle;
        }
        is_answer
    }

    pub fn awaits_pong(&self) -> bool {
        matches!(self.state, State::AwaitingPong { .. })
    }

    pub fn half_close(&mut self, now: Instant) {
        self.state = State::HalfClosed;
        self.quiet_since = now;
    }

    pub fn is_half_closed(&self) -> bool {
        matches!(self.state, State::HalfClosed)
    }

    pub fn deadline(&self, has_frame: bool) -> Option<Instant> {
        match self.state {
            State::AwaitingPong { deadline, .. } => Some(deadline),
            State::SendingHeartbeats if has_frame => None,
            State::HalfClosed if has_frame => Some(self.quiet_since + 2 * self.interval),
            State::Idle | State::SendingHeartbeats | State::HalfClosed => {
                Some(self.quiet_since + self.interval)
            }
        }
    }

    pub fn tick(&mut self, has_frame: bool, now: Instant) -> Result<Option<Due>, Ending> {
        if self.deadline(has_frame).is_none_or(|deadline| now < deadline) {
            return Ok(None);
        }
        match self.state {
            State::Idle => {
                self.nonce += 1;
                self.state = State::AwaitingPong { deadline: now + self.interval, is_ping_sent: false };
                Ok(Some(Due::Ping(self.nonce)))
            }
            State::AwaitingPong { .. } => Err(Ending::PongLate(self.interval)),
            State::SendingHeartbeats => Ok(Some(Due::Heartbeat)),
            State::HalfClosed if has_frame => Err(Ending::Stalled(2 * self.interval)),
            State::HalfClosed => {
                // With no frame to send, the session is waiting for the database, and not for the client.
                self.quiet_since = now;
                Ok(None)
            }
        }
    }
}
