//! A subscription whose set of topics changes in place, while each topic is delivered once and in order.
//!
//! A Mutate's new topics form a *wave*, which replays their history up to a ceiling in the log. Until it
//! ends they are *gated*: the *live lane* holds none of their events, and only notes where it passed
//! some. The wave reads that stretch of the log again, then hands its topics over with a floor, below
//! which the live lane ignores them. Nothing waits in a buffer, so there is none to overflow.
//!
//! The machine asks for every read ([`Session::next_read`]) and asks for none while the peer is behind.

mod lanes;
mod limits;
mod liveness;
mod mutate;
mod outbox;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;

pub use self::lanes::{Lane, Read, Span};
use self::lanes::{LiveLane, Wave};
use self::limits::Meters;
pub use self::limits::{Ending, Limits, Load, Rate};
pub use self::liveness::Keepalive;
use self::liveness::{Due, Liveness};
pub use self::mutate::{Add, Change, Mutate, NewWave};
use self::outbox::Outbox;
pub use self::outbox::{Delivery, FRAME_BYTES_MAX, Frame};
use crate::{Event, Position};

/// Something to subscribe to. A session keeps one for each subscription, so it should be small.
pub trait Topic: Clone + Debug + Eq + Hash {
    type Cursor: Cursor;

    /// Such a topic is read apart from the log's lanes, as one must be that trails the log. The machine asks
    /// for no reads, and a wave lasts until [`Session::wave_delivered`], even if it loses all its topics.
    const KEEPS_OWN_CURSOR: bool = false;

    /// Every topic that `event` belongs to.
    fn of(event: &Event) -> impl IntoIterator<Item = Self>;

    /// Why a Mutate may not name this topic.
    fn check(&self) -> Result<(), String>;
}

/// What a subscriber has seen of a topic. It may be ahead of the log.
pub trait Cursor: Debug {
    fn has_seen(&self, event: &Event) -> bool;

    /// Its size, for the limits.
    fn entries(&self) -> usize;

    /// Why a Mutate may not carry this cursor.
    fn check(&self) -> Result<(), String>;
}

#[derive(Debug)]
pub enum Request<T: Topic> {
    Mutate(Mutate<T>),
    Ping(u64),
    Pong(u64),
    /// From a newer client. It is ignored, but counts against the rate.
    Unknown,
}

/// Unlike the id that the peer gives a Mutate, a key is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WaveKey(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Gated(WaveKey),
    /// In a `history_only` wave, and not subscribed.
    Visiting(WaveKey),
    /// Its wave dealt with everything up to `floor`.
    Live {
        floor: Position,
    },
}

#[derive(Debug)]
struct Slot<C> {
    phase: Phase,
    cursor: Option<Arc<C>>,
}

impl<C: Cursor> Slot<C> {
    fn wants(&self, event: &Event) -> bool {
        !self.cursor.as_ref().is_some_and(|cursor| cursor.has_seen(event))
    }

    fn cursor_entries(&self) -> usize {
        self.cursor.as_ref().map_or(0, |cursor| cursor.entries())
    }
}

#[derive(Debug)]
pub struct Session<T: Topic> {
    limits: Limits,
    meters: Meters,
    liveness: Liveness,
    outbox: Outbox<T>,
    /// Entries lie side by side, so a million topics take half of what a `HashMap` would.
    topics: IndexMap<T, Slot<T::Cursor>>,
    visiting: usize,
    cursor_entries: usize,
    live: LiveLane,
    waves: HashMap<WaveKey, Wave<T>>,
    /// The waves that wait for their turn to read.
    turns: VecDeque<WaveKey>,
    wave_reads: usize,
    waves_started: u64,
    /// After a half-close: how far the live lane must get before the session may finish.
    owed: Option<Position>,
}

impl<T: Topic> Session<T> {
    pub fn new(limits: Limits, keepalive: Keepalive, interval: Duration, now: Instant) -> Self {
        let mut outbox = Outbox::default();
        outbox.push(Frame::Started { keepalive: interval });
        Self {
            limits,
            meters: Meters::new(&limits, now),
            liveness: Liveness::new(keepalive, interval, now),
            outbox,
            topics: IndexMap::new(),
            visiting: 0,
            cursor_entries: 0,
            live: LiveLane::default(),
            waves: HashMap::new(),
            turns: VecDeque::new(),
            wave_reads: 0,
            waves_started: 0,
            owed: None,
        }
    }

    /// Applies all of a request or none of it. An error ends the session.
    ///
    /// `admit` is shown the load that a valid Mutate would leave, and may refuse it for the server.
    pub fn request(
        &mut self,
        request: Request<T>,
        now: Instant,
        admit: impl FnOnce(Load) -> Result<(), Ending>,
    ) -> Result<Change<T>, Ending> {
        if self.outbox.len() >= self.limits.unread_frames {
            return Err(Ending::TooMany { what: "unread frames", limit: self.limits.unread_frames });
        }
        self.heard(now);
        match request {
            Request::Mutate(mutate) => return self.mutate(mutate, now, admit),
            Request::Ping(nonce) => {
                self.meters.chatter.spend(1, now)?;
                self.outbox.push(Frame::Pong(nonce));
            }
            Request::Pong(nonce) if self.liveness.accept_pong(nonce) => {}
            Request::Pong(_) | Request::Unknown => self.meters.chatter.spend(1, now)?,
        }
        Ok(Change::default())
    }

    /// The peer has sent something that is not the machine's business.
    pub fn heard(&mut self, now: Instant) {
        self.liveness.heard(now);
    }

    /// The peer will send no more. It still gets its waves, and the live events announced so far.
    pub fn half_close(&mut self, now: Instant) {
        self.owed = Some(self.live.horizon());
        self.liveness.half_close(now);
        self.outbox.withdraw_ping();
    }

    /// Whether the session has ended well: half-closed, with every frame taken.
    pub fn is_finished(&self) -> bool {
        self.owed.is_some_and(|owed| self.live.has_passed(owed)) && self.waves.is_empty() && !self.has_frame()
    }

    pub fn has_frame(&self) -> bool {
        self.outbox.len() > 0
    }

    /// To be called only when the transport can send, since that is the sign that the peer reads.
    pub fn take_frame(&mut self, now: Instant) -> Option<Frame<T>> {
        let frame = self.outbox.pop()?;
        self.liveness.sent(matches!(frame, Frame::Ping(_)), now);
        Some(frame)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.liveness.deadline(self.outbox.len() > 0)
    }

    /// Requests that have arrived must be handled first: one of them may be the Pong.
    pub fn tick(&mut self, now: Instant) -> Result<(), Ending> {
        match self.liveness.tick(self.has_frame(), now)? {
            Some(Due::Ping(nonce)) => self.outbox.push(Frame::Ping(nonce)),
            Some(Due::Heartbeat) => self.outbox.push(Frame::Heartbeat),
            None => {}
        }
        Ok(())
    }

    pub fn load(&self) -> Load {
        Load { topics: self.topics.len(), cursor_entries: self.cursor_entries, waves: self.waves.len() }
    }

    /// Whether a large Mutate should wait for the running waves. Never while a Pong may be queued behind it.
    pub fn is_saturated(&self) -> bool {
        let replaying: usize = self.waves.values().map(|wave| wave.topics).sum();
        replaying >= self.limits.replaying_topics && !self.liveness.awaits_pong()
    }

    fn forget(&mut self, topic: &T) {
        if let Some(slot) = self.topics.swap_remove(topic) {
            self.cursor_entries -= slot.cursor_entries();
        }
    }

    fn release_spare_memory(&mut self) {
        if self.topics.len() < self.topics.capacity() / 4 {
            self.topics.shrink_to_fit();
        }
    }
}
