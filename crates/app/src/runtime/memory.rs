//! The node's one memory budget. Whatever grows with load takes a [`Lease`] from it before it allocates.
//!
//! An eighth of the budget is kept for writes, so that nothing else can hold up a commit. The other holders share the
//! rest, in classes, none of which may take more than half of the budget.
//!
//! What stalled clients have yet to read cannot be taken back. So that it never stops the readers that keep up, only
//! part of it is counted against them, and new readers are refused instead.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::reclaim::Slots;
use crate::{Caller, MemoryError};

pub const DEFAULT_MEMORY_BYTES: usize = 2 << 30;
/// Only readers wait for longer than this.
const WAIT_MAX: Duration = Duration::from_secs(30);
/// A request this small does not queue behind a large one that waits.
const SMALL_REQUEST_BYTES: usize = 64 << 10;

/// A list's size is known only once it is made, so lists take turns in place of leases.
const LISTS_AT_ONCE: usize = 8;

/// The most that a transport is handed at once, unless it is one event. A stalled client keeps a few such pieces in
/// memory, and nothing can take them back.
pub(crate) const PIECE_BYTES_MAX: usize = 32 << 10;
const SHORT_PIECE_BYTES: usize = 8 << 10;

/// What a lease is for. The pool's use is exported by holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Requests, as they arrive and as decoded.
    Requests,
    /// Requests that wait for room, and lie unread in their connections' flow-control windows meanwhile.
    Windows,
    /// Writes that wait for their commit.
    Writes,
    /// Events that came through the tail.
    Tail,
    /// Events that were read from the store.
    Pages,
    /// What groups know of their unfinished events.
    Groups,
    /// Encoded responses that a connection has yet to send.
    Responses,
    /// Compiled filters.
    Filters,
    /// The heaps of the scripts of indexes and projections.
    Scripts,
    /// The topics of XMTP's sessions.
    Topics,
    /// The states that projections have in their caches.
    Projections,
}

/// Holders of one class share a limit, and wait in one line.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Requests,
    /// Taken when there is no room, so it may overdraw what the others share.
    Windows,
    Writes,
    Readers,
    /// Held for as long as a subscription or an index lasts.
    Lasting,
}

impl Holder {
    pub const ALL: [Self; 11] = [
        Self::Requests,
        Self::Windows,
        Self::Writes,
        Self::Tail,
        Self::Pages,
        Self::Groups,
        Self::Responses,
        Self::Filters,
        Self::Scripts,
        Self::Topics,
        Self::Projections,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Windows => "windows",
            Self::Writes => "writes",
            Self::Tail => "tail",
            Self::Pages => "pages",
            Self::Groups => "groups",
            Self::Responses => "responses",
            Self::Filters => "filters",
            Self::Scripts => "scripts",
            Self::Topics => "topics",
            Self::Projections => "projections",
        }
    }

    fn class(self) -> Class {
        match self {
            Self::Requests => Class::Requests,
            Self::Windows => Class::Windows,
            Self::Writes => Class::Writes,
            Self::Tail | Self::Pages | Self::Groups | Self::Responses => Class::Readers,
            Self::Filters | Self::Scripts | Self::Topics | Self::Projections => Class::Lasting,
        }
    }
}

/// The pool. Its clones share one budget.
#[derive(Clone)]
pub struct Memory(Arc<Pool>);

struct Pool {
    budget: AtomicUsize,
    /// Indexed by [`Holder`].
    used: [AtomicUsize; Holder::ALL.len()],
    /// Held to check for room and take it. Giving memory back needs no lock.
    taking: Mutex<()>,
    /// Indexed by [`Class`]. Tokio's lock is fair, so those who wait are served in order.
    lines: [tokio::sync::Mutex<()>; 5],
    waiting: AtomicUsize,
    freed: Notify,
    slots: Slots,
    list_turns: Semaphore,
}

/// Bytes that count against the budget until this is dropped.
pub struct Lease {
    memory: Memory,
    holder: Holder,
    bytes: usize,
}

impl Default for Memory {
    fn default() -> Self {
        Self::new(DEFAULT_MEMORY_BYTES)
    }
}

impl Memory {
    pub fn new(budget: usize) -> Self {
        Self(Arc::new(Pool {
            budget: budget.into(),
            used: Default::default(),
            taking: Mutex::default(),
            lines: Default::default(),
            waiting: AtomicUsize::default(),
            freed: Notify::new(),
            slots: Slots::default(),
            list_turns: Semaphore::new(LISTS_AT_ONCE),
        }))
    }

    pub(crate) fn set_budget(&self, budget: usize) {
        self.0.budget.store(budget, SeqCst);
    }

    pub fn budget(&self) -> usize {
        self.0.budget.load(SeqCst)
    }

    pub fn used(&self, holder: Holder) -> usize {
        self.0.used[holder as usize].load(SeqCst)
    }

    /// How many leases are waiting for room.
    pub fn waiting(&self) -> usize {
        self.0.waiting.load(SeqCst)
    }

    /// The largest lease that the holder can ever get.
    pub fn limit(&self, holder: Holder) -> usize {
        match holder.class() {
            Class::Writes => self.budget() / 8,
            Class::Windows => self.budget() / 4,
            Class::Requests | Class::Readers | Class::Lasting => self.budget() / 2,
        }
    }

    /// The largest lease that the holder could get now.
    pub fn room(&self, holder: Holder) -> usize {
        let in_class = self.limit(holder).saturating_sub(self.sum(|class| class == holder.class()));
        if matches!(holder.class(), Class::Writes | Class::Windows) {
            return in_class;
        }
        let shared = self.budget() - self.limit(Holder::Writes);
        in_class.min(shared.saturating_sub(self.sum(|class| class != Class::Writes)))
    }

    /// By how much charges have passed the limits that apply to readers.
    pub(crate) fn readers_overdraft(&self) -> usize {
        let in_class = self.sum(|class| class == Class::Readers).saturating_sub(self.limit(Holder::Pages));
        let shared = self.budget() - self.limit(Holder::Writes);
        in_class.max(self.sum(|class| class != Class::Writes).saturating_sub(shared))
    }

    /// Whether readers should get by with less, and give back what they are not using.
    pub fn is_short(&self) -> bool {
        self.room(Holder::Pages) <= self.limit(Holder::Pages) / 2
    }

    /// Whether unsent responses are in the way of other calls.
    pub(super) fn is_crowded(&self) -> bool {
        self.waiting() > 0 || self.used(Holder::Responses) > self.responses_counted_max()
    }

    /// For a client's new read or subscription, which might stall too.
    pub(crate) fn admit_reader(&self) -> Result<(), MemoryError> {
        if self.used(Holder::Responses) > self.limit(Holder::Responses) {
            Err(MemoryError::Stalled)
        } else {
            Ok(())
        }
    }

    /// Hold this while a list is read for a client. The transport counts the list once it is encoded. Leat's own lists
    /// need no turn, so its metrics work when memory is short.
    pub(crate) async fn turn_for_list(
        &self,
        caller: &Caller,
    ) -> Result<Option<SemaphorePermit<'_>>, MemoryError> {
        if *caller == Caller::Internal {
            return Ok(None);
        }
        let turn = timeout(WAIT_MAX, self.0.list_turns.acquire()).await.ok().and_then(Result::ok);
        self.admit_reader()?;
        turn.map(Some).ok_or(MemoryError::Full("lists".into()))
    }

    /// How much to hand to a transport at once.
    pub fn piece_bytes(&self) -> usize {
        if self.is_short() { SHORT_PIECE_BYTES } else { PIECE_BYTES_MAX }
    }

    /// How many of the first things with these weights make one piece: at least one, if there is any.
    pub(crate) fn piece_len(&self, weights: impl Iterator<Item = usize>) -> usize {
        let (limit, mut bytes) = (self.piece_bytes(), 0);
        let fitting = weights.enumerate().take_while(|&(index, weight)| {
            bytes += weight;
            index == 0 || bytes <= limit
        });
        fitting.count()
    }

    /// Waits for room: a reader for as long as it takes, any other holder for 30 s. Cancel-safe.
    pub async fn lease(&self, holder: Holder, bytes: usize) -> Result<Lease, MemoryError> {
        let mut lease = self.charge(holder, 0);
        lease.resize(bytes).await?;
        Ok(lease)
    }

    pub fn try_lease(&self, holder: Holder, bytes: usize) -> Result<Lease, MemoryError> {
        let mut lease = self.charge(holder, 0);
        lease.try_resize(bytes)?;
        Ok(lease)
    }

    /// For memory that is in use already, or for an empty lease to grow later. It may overdraw the budget, and other
    /// leases then wait.
    pub fn charge(&self, holder: Holder, bytes: usize) -> Lease {
        let mut lease = Lease { memory: self.clone(), holder, bytes: 0 };
        lease.set(bytes);
        lease
    }

    pub(super) fn slots(&self) -> &Slots {
        &self.0.slots
    }

    fn sum(&self, counts: impl Fn(Class) -> bool) -> usize {
        let counted = |holder| match holder {
            Holder::Responses => self.used(holder).min(self.responses_counted_max()),
            _ => self.used(holder),
        };
        Holder::ALL.into_iter().filter(|holder| counts(holder.class())).map(counted).sum()
    }

    fn responses_counted_max(&self) -> usize {
        self.limit(Holder::Responses) / 2
    }
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Waits as [`Memory::lease`] does. If it fails or is cancelled, the lease is unchanged.
    pub async fn resize(&mut self, bytes: usize) -> Result<(), MemoryError> {
        let (memory, class) = (self.memory.clone(), self.holder.class());
        let line = &memory.0.lines[class as usize];
        // A lease that grows skips the line, since those in it may be waiting for what it already has.
        let skips_line = self.bytes > 0 || (class == Class::Requests && bytes <= SMALL_REQUEST_BYTES);
        if skips_line || memory.waiting() == 0 || line.try_lock().is_ok() {
            match self.try_resize(bytes) {
                Err(MemoryError::Full(_)) => {}
                outcome => return outcome,
            }
        }
        self.check_fits(bytes)?;
        let holder = self.holder;
        // Boxed, to keep the futures of the many callers that never wait small.
        let granted = Box::pin(async {
            let _waiting = Waiting::new(&memory.0);
            let _first = if skips_line { None } else { Some(line.lock().await) };
            loop {
                let mut freed = pin!(memory.0.freed.notified());
                freed.as_mut().enable();
                if self.try_resize(bytes).is_ok() {
                    return;
                }
                freed.await;
            }
        });
        if class == Class::Readers {
            granted.await;
            return Ok(());
        }
        Box::pin(timeout(WAIT_MAX, granted)).await.map_err(|_| MemoryError::Full(holder.name().into()))
    }

    /// Only an increase can fail, and it then leaves the lease unchanged.
    pub fn try_resize(&mut self, bytes: usize) -> Result<(), MemoryError> {
        if bytes <= self.bytes {
            self.set(bytes);
            return Ok(());
        }
        self.check_fits(bytes)?;
        let pool = &self.memory.0;
        let _taking = pool.taking.lock().expect("nothing panics while it takes a lease");
        if bytes - self.bytes > self.memory.room(self.holder) {
            return Err(MemoryError::Full(self.holder.name().into()));
        }
        pool.used[self.holder as usize].fetch_add(bytes - self.bytes, SeqCst);
        self.bytes = bytes;
        Ok(())
    }

    /// Resizes without asking, as [`Memory::charge`] does.
    pub fn set(&mut self, bytes: usize) {
        let pool = &self.memory.0;
        let used = &pool.used[self.holder as usize];
        if bytes > self.bytes {
            used.fetch_add(bytes - self.bytes, SeqCst);
        } else if bytes < self.bytes {
            used.fetch_sub(self.bytes - bytes, SeqCst);
            if pool.waiting.load(SeqCst) > 0 {
                pool.freed.notify_waiters();
            }
        }
        self.bytes = bytes;
    }

    /// Keeps the lease for as long as any clone or slice of the returned bytes lives.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Attached { bytes, _lease: self })
    }

    fn check_fits(&self, bytes: usize) -> Result<(), MemoryError> {
        let (holder, limit) = (self.holder.name().into(), self.memory.limit(self.holder));
        if bytes > limit { Err(MemoryError::NeverFits { holder, bytes, limit }) } else { Ok(()) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.holder).field(&self.bytes).finish()
    }
}

struct Attached {
    bytes: Bytes,
    _lease: Lease,
}

impl AsRef<[u8]> for Attached {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Counts a lease as waiting until this is dropped.
struct Waiting<'a>(&'a Pool);

impl<'a> Waiting<'a> {
    fn new(pool: &'a Pool) -> Self {
        pool.waiting.fetch_add(1, SeqCst);
        Self(pool)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn no_class_takes_more_than_half_and_none_takes_the_room_of_writes() {
        let memory = Memory::new(64 * MIB);
        let _pages = memory.try_lease(Holder::Pages, 32 * MIB).unwrap();
        assert_eq!(memory.try_lease(Holder::Groups, 1).unwrap_err(), MemoryError::Full("groups".into()));
        let scripts = memory.try_lease(Holder::Scripts, 24 * MIB).unwrap();
        assert_eq!((memory.room(Holder::Requests), memory.room(Holder::Writes)), (0, 8 * MIB));
        drop(scripts);
        assert_eq!((memory.used(Holder::Scripts), memory.room(Holder::Requests)), (0, 24 * MIB));
    }

    #[test]
    fn unread_responses_leave_room_for_the_readers_that_there_are_and_keep_new_ones_out() {
        let memory = Memory::new(64 * MIB);
        let mut unread = memory.charge(Holder::Responses, 32 * MIB);
        assert_eq!((memory.admit_reader(), memory.room(Holder::Pages)), (Ok(()), 16 * MIB));
        unread.set(100 * MIB);
        assert_eq!(
            (memory.admit_reader(), memory.room(Holder::Pages)),
            (Err(MemoryError::Stalled), 16 * MIB)
        );
        assert!(memory.is_short() && memory.room(Holder::Requests) == 32 * MIB);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_few_lists_are_made_at_once_and_none_while_responses_are_unread() {
        let memory = Memory::new(64 * MIB);
        let mut turns = Vec::from_iter(
            (0..LISTS_AT_ONCE)
                .map(|_| memory.turn_for_list(&Caller::Anonymous).now_or_never().unwrap().unwrap()),
        );
        assert_eq!(
            memory.turn_for_list(&Caller::Anonymous).await.unwrap_err(),
            MemoryError::Full("lists".into())
        );
        let mut next = pin!(memory.turn_for_list(&Caller::Anonymous));
        assert!(poll!(&mut next).is_pending());
        let _unread = memory.charge(Holder::Responses, 33 * MIB);
        turns.pop();
        assert_eq!(next.await.unwrap_err(), MemoryError::Stalled);
        assert!(memory.turn_for_list(&Caller::Internal).await.is_ok());
    }

    #[test]
    fn what_could_never_fit_is_refused_at_once_with_the_flags_name() {
        let memory = Memory::new(64 * MIB);
        let refusal = memory.lease(Holder::Requests, 33 * MIB).now_or_never().unwrap().unwrap_err();
        assert!(matches!(refusal, MemoryError::NeverFits { .. }));
        assert!(refusal.to_string().contains("--memory"), "{refusal}");
    }

    #[tokio::test(start_paused = true)]
    async fn readers_wait_in_order_for_as_long_as_it_takes() {
        let memory = Memory::new(64 * MIB);
        let mut held = memory.charge(Holder::Pages, 40 * MIB);
        let mut large = pin!(memory.lease(Holder::Pages, 8 * MIB));
        assert!(timeout(10 * WAIT_MAX, &mut large).await.is_err());
        held.set(30 * MIB);
        let mut small = pin!(memory.lease(Holder::Pages, MIB));
        assert!(poll!(&mut small).is_pending() && poll!(&mut large).is_pending());
        assert_eq!(memory.waiting(), 2);
        drop(held);
        let _leases = (large.await.unwrap(), small.await.unwrap());
        assert_eq!((memory.used(Holder::Pages), memory.waiting()), (9 * MIB, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_request_gives_up_in_time_and_holds_up_no_small_one() {
        let memory = Memory::new(64 * MIB);
        let mut held = memory.charge(Holder::Requests, 30 * MIB);
        let mut large = pin!(memory.lease(Holder::Requests, 8 * MIB));
        assert!(poll!(&mut large).is_pending());
        assert!(memory.lease(Holder::Requests, 1_000).now_or_never().unwrap().is_ok());
        assert_eq!(held.resize(31 * MIB).now_or_never(), Some(Ok(())));
        assert_eq!(large.await.unwrap_err(), MemoryError::Full("requests".into()));
        assert_eq!((memory.used(Holder::Requests), memory.waiting()), (31 * MIB, 0));
    }
}
