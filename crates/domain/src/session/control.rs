//! The state that every session has, however its events are delivered.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use super::dense_map::DenseMap;
use super::limits::RateLimiters;
use super::liveness::{Due, Liveness};
use super::outbox::Outbox;
use super::{Ending, Frame, Keepalive, Limits, Load, Mutate};

/// Names a subscription within its session, and gives the types that its delivery works with.
pub trait SubscriptionKey: Clone + Eq + Hash + Send + Sync + 'static {
    /// A client's request for one subscription.
    type Add: Send;
    /// What the delivery keeps for each subscription.
    type State: Send;
    /// What the delivery keeps for each running wave.
    type WaveState: Send;
    /// What the delivery sends in order with the control frames.
    type Data: Send;

    fn key_of(add: &Self::Add) -> &Self;

    /// What the key holds besides its own size.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// The error says why a Mutate may not name this key.
    fn check_key(&self) -> Result<(), String> {
        Ok(())
    }

    /// The error says why a subscription cannot start as this add asks.
    fn check_add(_: &Self::Add) -> Result<(), String> {
        Ok(())
    }

    /// The size of the add's cursor, if it is large enough to count against the limits.
    fn cursor_entries_added(_: &Self::Add) -> usize {
        0
    }

    /// The same for a subscription.
    fn cursor_entries_held(_: &Self::State) -> usize {
        0
    }
}

pub enum Request<K: SubscriptionKey> {
    Mutate(Mutate<K>),
    Ping(u64),
    Pong(u64),
    /// From a newer client. It is ignored, but counts against the rate limit.
    Unknown,
}

/// Identifies a wave within its session. Unlike the id that the client gives a Mutate, a key is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WaveKey(u64);

#[derive(Debug)]
pub struct Subscription<S> {
    /// The wave that added it. The subscription is live once that wave is no longer running.
    pub wave: WaveKey,
    pub state: S,
}

pub struct Wave<S> {
    pub mutate_id: u64,
    /// Its subscriptions end with their history, and the client cannot remove them before that.
    pub history_only: bool,
    /// How many of its subscriptions have not been removed.
    pub(super) subscriptions: usize,
    pub state: S,
}

pub struct Control<K: SubscriptionKey> {
    pub(super) limits: Limits,
    pub(super) rates: RateLimiters,
    liveness: Liveness,
    pub(super) outbox: Outbox<K::Data>,
    pub(super) subscriptions: DenseMap<K, Subscription<K::State>>,
    cursor_entries: usize,
    /// The sum of [`SubscriptionKey::heap_bytes`].
    pub(super) key_bytes: usize,
    /// The waves that are still running.
    pub(super) waves: HashMap<WaveKey, Wave<K::WaveState>>,
    waves_started: u64,
}

/// The calls for the session's driver.
impl<K: SubscriptionKey> Control<K> {
    pub fn new(limits: Limits, keepalive: Keepalive, interval: Duration, now: Instant) -> Self {
        let mut outbox = Outbox::default();
        outbox.push(Frame::Started { keepalive: interval });
        Self {
            limits,
            rates: RateLimiters::new(&limits, now),
            liveness: Liveness::new(keepalive, interval, now),
            outbox,
            subscriptions: DenseMap::new(),
            cursor_entries: 0,
            key_bytes: 0,
            waves: HashMap::new(),
            waves_started: 0,
        }
    }

    /// Takes a request from the client. An error ends the session.
    ///
    /// A Mutate is only checked, and returned without the adds and removes that would change nothing. Before
    /// the next request, the delivery must apply it with [`Self::remove`] and then [`Self::start_wave`].
    /// `admit` is shown the load that the Mutate would leave, and may refuse it for the whole server.
    pub fn request(
        &mut self,
        request: Request<K>,
        now: Instant,
        admit: impl FnOnce(Load) -> Result<(), Ending>,
    ) -> Result<Option<Mutate<K>>, Ending> {
        if self.outbox.len() >= self.limits.unread_frames {
            return Err(Ending::TooMany { what: "unread frames", limit: self.limits.unread_frames });
        }
        self.heard(now);
        match request {
            Request::Mutate(mutate) => return self.check_mutate(mutate, now, admit).map(Some),
            Request::Ping(nonce) => {
                self.rates.pings.spend(1, now)?;
                self.outbox.push(Frame::Pong(nonce));
            }
            Request::Pong(nonce) if self.liveness.accept_pong(nonce) => {}
            Request::Pong(_) | Request::Unknown => self.rates.pings.spend(1, now)?,
        }
        Ok(None)
    }

    /// Records that the client is alive. For requests that go to the delivery, and not through [`Self::request`].
    pub fn heard(&mut self, now: Instant) {
        self.liveness.heard(now);
    }

    /// The client will send no more requests. Its running waves still finish.
    pub fn half_close(&mut self, now: Instant) {
        self.liveness.half_close(now);
        self.outbox.withdraw_ping();
    }

    pub fn is_half_closed(&self) -> bool {
        self.liveness.is_half_closed()
    }

    /// Whether the client has half-closed, and has been sent the end of every wave.
    pub fn is_finished(&self) -> bool {
        self.is_half_closed() && self.waves.is_empty() && !self.has_frame()
    }

    pub fn has_frame(&self) -> bool {
        self.outbox.len() > 0
    }

    /// Call it only when the transport can send: the keepalive takes it as a sign that the client is reading.
    pub fn take_frame(&mut self, now: Instant) -> Option<Frame<K::Data>> {
        let frame = self.outbox.pop()?;
        self.liveness.sent(matches!(frame, Frame::Ping(_)), now);
        Some(frame)
    }

    /// When [`Self::tick`] is next due.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.liveness.deadline(self.has_frame())
    }

    /// Handle the requests that have arrived first, since one of them may be the awaited Pong.
    pub fn tick(&mut self, now: Instant) -> Result<(), Ending> {
        match self.liveness.tick(self.has_frame(), now)? {
            Some(Due::Ping(nonce)) => self.outbox.push(Frame::Ping(nonce)),
            Some(Due::Heartbeat) => self.outbox.push(Frame::Heartbeat),
            None => {}
        }
        Ok(())
    }

    pub fn load(&self) -> Load {
        Load {
            subscriptions: self.subscriptions.len(),
            cursor_entries: self.cursor_entries,
            waves: self.waves.len(),
        }
    }

    /// Whether a large Mutate should wait for the running waves. It never should while a Pong is awaited,
    /// because the Pong may be queued behind it.
    pub fn is_saturated(&self) -> bool {
        let replaying: usize = self.waves.values().map(|wave| wave.subscriptions).sum();
        replaying >= self.limits.replaying_subscriptions && !self.liveness.awaits_pong()
    }
}

/// The calls for the session's delivery.
impl<K: SubscriptionKey> Control<K> {
    pub fn get(&self, key: &K) -> Option<&Subscription<K::State>> {
        self.subscriptions.get(key)
    }

    /// Changes a subscription's state, provided that `wave` added it. Returns whether it did.
    pub fn update(&mut self, key: &K, wave: WaveKey, change: impl FnOnce(&mut K::State)) -> bool {
        match self.subscriptions.get_mut(key) {
            Some(subscription) if subscription.wave == wave => {
                self.cursor_entries -= K::cursor_entries_held(&subscription.state);
                change(&mut subscription.state);
                self.cursor_entries += K::cursor_entries_held(&subscription.state);
                true
            }
            _ => false,
        }
    }

    /// A wave that loses its last subscription still runs, until [`Self::complete_wave`].
    pub fn remove(&mut self, key: &K) -> Option<Subscription<K::State>> {
        let removed = self.subscriptions.remove(key)?;
        self.cursor_entries -= K::cursor_entries_held(&removed.state);
        self.key_bytes -= key.heap_bytes();
        if let Some(wave) = self.waves.get_mut(&removed.wave) {
            wave.subscriptions -= 1;
        }
        Some(removed)
    }

    /// Adds the subscriptions of a checked Mutate. If there are none, it answers the Mutate and starts no wave.
    pub fn start_wave(
        &mut self,
        mutate_id: u64,
        history_only: bool,
        state: K::WaveState,
        subscriptions: impl ExactSizeIterator<Item = (K, K::State)>,
    ) -> Option<WaveKey> {
        if subscriptions.len() == 0 {
            self.answer_mutate(mutate_id);
            return None;
        }
        let wave = WaveKey(self.waves_started);
        self.waves_started += 1;
        self.waves.insert(wave, Wave { mutate_id, history_only, subscriptions: subscriptions.len(), state });
        for (key, state) in subscriptions {
            self.cursor_entries += K::cursor_entries_held(&state);
            self.key_bytes += key.heap_bytes();
            self.subscriptions.insert(key, Subscription { wave, state });
        }
        Some(wave)
    }

    /// `None` once the wave is complete.
    pub fn wave(&self, key: WaveKey) -> Option<&Wave<K::WaveState>> {
        self.waves.get(&key)
    }

    pub fn wave_mut(&mut self, key: WaveKey) -> Option<&mut Wave<K::WaveState>> {
        self.waves.get_mut(&key)
    }

    /// Queues the wave's `CatchupComplete`, and makes its subscriptions live.
    pub fn complete_wave(&mut self, key: WaveKey) -> Option<K::WaveState> {
        let wave = self.waves.remove(&key)?;
        self.answer_mutate(wave.mutate_id);
        Some(wave.state)
    }

    /// Queues data behind the frames so far. Its `bytes` count against [`Self::has_room`].
    pub fn send(&mut self, data: K::Data, bytes: usize) {
        self.outbox.push_data(data, bytes);
    }

    /// False while the client is behind with its reading. The delivery should then read no more events.
    pub fn has_room(&self) -> bool {
        self.outbox.has_room()
    }

    fn answer_mutate(&mut self, mutate_id: u64) {
        self.outbox.push(Frame::CatchupComplete { mutate_id });
        // Every Mutate ends here, so this is where the memory of its removed subscriptions is given back.
        if self.subscriptions.len() < self.subscriptions.capacity() / 4 {
            self.subscriptions.shrink_to_fit();
        }
    }
}
