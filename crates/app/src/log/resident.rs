//! Counts the events that are in this node's memory, and has readers share them.
//!
//! An event's lease is attached to its data. So the event counts once, from when it arrives until its last reader drops
//! it, and no reader has to pass a lease along.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use leat_domain::{Event, Position};

use crate::runtime::{Holder, Memory};

/// A smaller event that is read from the store is not looked up: that would cost about as much as its copy does.
const SHARED_BYTES_MIN: usize = 4 << 10;

pub(crate) struct ResidentEvents {
    memory: Memory,
    shared: Mutex<HashMap<Position, Weak<Event>>>,
}

impl ResidentEvents {
    pub(super) fn new(memory: Memory) -> Self {
        Self { memory, shared: Mutex::default() }
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Counts an event that has just arrived, or replaces it with the copy that is counted already.
    pub fn admit(&self, event: &mut Arc<Event>, holder: Holder) {
        let is_shared = event.payload_bytes() >= SHARED_BYTES_MIN;
        if is_shared && let Some(known) = self.find(event) {
            *event = known;
            return;
        }
        let lease = self.memory.charge(holder, event.weight());
        let data: &mut Bytes = &mut Arc::make_mut(event).data;
        *data = lease.attach(std::mem::take(data));
        if is_shared {
            let mut shared = self.lock();
            if shared.len() == shared.capacity() {
                forget_dropped(&mut shared);
            }
            shared.insert(event.position, Arc::downgrade(event));
        }
    }

    /// The whole of this event, if some reader has it.
    pub(super) fn find(&self, event: &Event) -> Option<Arc<Event>> {
        self.lock().get(&event.position)?.upgrade().filter(|known| known.id == event.id)
    }

    /// Makes readers go to the store for the events that they want back.
    pub fn stop_sharing(&self) {
        self.lock().clear();
    }

    pub(super) fn tidy(&self) {
        forget_dropped(&mut self.lock());
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Position, Weak<Event>>> {
        self.shared.lock().expect("nothing panics while it holds the shared events")
    }
}

/// Leaves room for as many again, so that the cost of this is spread over that many additions.
fn forget_dropped(shared: &mut HashMap<Position, Weak<Event>>) {
    shared.retain(|_, event| event.strong_count() > 0);
    shared.shrink_to(2 * shared.len());
    shared.reserve(shared.len());
}
