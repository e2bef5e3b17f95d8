//! Takes memory back from readers that are not using it.
//!
//! A reader whose client has stalled is not polled, so it cannot give anything back by itself. It keeps what it can
//! read again in a [`Reclaimable`], which a background task empties when memory is short.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use super::Memory;

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// A value is taken back when it has not been used for this many sweeps.
const IDLE_SWEEPS_MAX: u8 = 3;
/// Or when others have waited for memory in this many, so that a trickle of progress cannot keep them waiting.
const CONTESTED_SWEEPS_MAX: u8 = 20;
const UNPOISONED: &str = "nothing panics while it holds a reclaimable value";

pub(crate) trait GiveBack: Send + 'static {
    /// Drops what can be read again.
    fn give_back(&mut self);

    /// Drops every payload, however little that frees, since some may have been erased.
    fn forget(&mut self) {
        self.give_back();
    }
}

impl<T: Send + 'static> GiveBack for Option<T> {
    fn give_back(&mut self) {
        *self = None;
    }
}

/// A value that may be made to [give back](GiveBack) its memory between any two uses.
pub(crate) struct Reclaimable<T>(Arc<Mutex<Slot<T>>>);

struct Slot<T> {
    value: T,
    idle_sweeps: u8,
    contested_sweeps: u8,
}

trait Sweep: Send + Sync {
    fn sweep(&self, is_contested: bool);
    fn forget(&self);
}

/// Every [`Reclaimable`] of one pool.
#[derive(Default)]
pub(super) struct Slots(Mutex<Vec<Weak<dyn Sweep>>>);

impl<T: GiveBack> Reclaimable<T> {
    pub fn new(memory: &Memory, value: T) -> Self {
        let slot = Arc::new(Mutex::new(Slot { value, idle_sweeps: 0, contested_sweeps: 0 }));
        let mut slots = memory.slots().lock();
        if slots.len() == slots.capacity() {
            forget_dropped(&mut slots);
        }
        slots.push(Arc::<Mutex<Slot<T>>>::downgrade(&slot));
        Self(slot)
    }

    /// This counts as a use.
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let mut slot = self.0.lock().expect(UNPOISONED);
        slot.idle_sweeps = 0;
        action(&mut slot.value)
    }
}

impl<T> std::fmt::Debug for Reclaimable<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Reclaimable")
    }
}

impl<T: GiveBack> Sweep for Mutex<Slot<T>> {
    fn sweep(&self, is_contested: bool) {
        let mut slot = self.lock().expect(UNPOISONED);
        slot.idle_sweeps += 1;
        slot.contested_sweeps += u8::from(is_contested);
        if slot.idle_sweeps >= IDLE_SWEEPS_MAX || slot.contested_sweeps >= CONTESTED_SWEEPS_MAX {
            (slot.idle_sweeps, slot.contested_sweeps) = (0, 0);
            slot.value.give_back();
        }
    }

    fn forget(&self) {
        self.lock().expect(UNPOISONED).value.forget();
    }
}

impl Slots {
    fn alive(&self) -> Vec<Arc<dyn Sweep>> {
        self.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Weak<dyn Sweep>>> {
        self.0.lock().expect(UNPOISONED)
    }
}

/// Leaves room for as many again, so that the cost of this is spread over that many additions.
fn forget_dropped(slots: &mut Vec<Weak<dyn Sweep>>) {
    slots.retain(|slot| slot.strong_count() > 0);
    slots.shrink_to(2 * slots.len().max(32));
    slots.reserve(slots.len());
}

impl Memory {
    /// Has every reader [forget](GiveBack::forget) what it has yet to hand out.
    pub(crate) fn forget_reclaimable(&self) {
        self.slots().alive().into_iter().for_each(|slot| slot.forget());
    }

    /// The task that takes memory back.
    pub(crate) async fn reclaim(self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            if self.is_short() {
                let is_contested = self.waiting() > 0;
                self.slots().alive().into_iter().for_each(|slot| slot.sweep(is_contested));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::runtime::{Holder, Lease};

    fn pool() -> Memory {
        let memory = Memory::new(200);
        tokio::spawn(memory.clone().reclaim());
        memory
    }

    fn page(memory: &Memory, bytes: usize) -> Reclaimable<Option<Lease>> {
        Reclaimable::new(memory, Some(memory.charge(Holder::Pages, bytes)))
    }

    #[tokio::test(start_paused = true)]
    async fn only_idle_values_are_taken_back_and_only_while_memory_is_short() {
        let memory = pool();
        let (idle, busy) = (page(&memory, 20), page(&memory, 10));
        sleep(100 * SWEEP_INTERVAL).await;
        assert_eq!(memory.used(Holder::Pages), 30);
        let _pressure = memory.charge(Holder::Responses, 60);
        for _ in 0..100 {
            assert!(busy.with(|page| page.is_some()));
            sleep(SWEEP_INTERVAL).await;
        }
        assert!(idle.with(|page| page.is_none()));
        assert_eq!(memory.used(Holder::Pages), 10);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_cannot_keep_others_waiting() {
        let memory = pool();
        let (slow, began) = (page(&memory, 100), Instant::now());
        let trickle = async {
            while slow.with(|page| page.is_some()) {
                sleep(SWEEP_INTERVAL).await;
            }
        };
        let (lease, ()) = tokio::join!(memory.lease(Holder::Pages, 50), trickle);
        assert_eq!(lease.unwrap().bytes(), 50);
        assert!(began.elapsed() <= SWEEP_INTERVAL * u32::from(CONTESTED_SWEEPS_MAX + 1));
    }
}
