//! Events that wait for a client, and that a reader can find again by their positions.

use std::collections::HashMap;
use std::sync::Arc;

use leat_domain::{Event, Position};

use crate::runtime::{Memory, Reclaimable};

/// All of them may be given back at any time. Its clones share them.
#[derive(Clone, Debug)]
pub(crate) struct HeldEvents(Arc<Reclaimable<Option<ByPosition>>>);

type ByPosition = HashMap<Position, Arc<Event>>;

impl HeldEvents {
    pub fn new(memory: &Memory) -> Self {
        Self(Arc::new(Reclaimable::new(memory, None)))
    }

    pub fn extend(&self, events: impl IntoIterator<Item = Arc<Event>>) {
        let mut events = events.into_iter().map(|event| (event.position, event)).peekable();
        // Adding nothing must not count as a use.
        if events.peek().is_some() {
            self.0.with(|held| held.get_or_insert_default().extend(events));
        }
    }

    pub fn get(&self, position: Position) -> Option<Arc<Event>> {
        self.0.with(|held| held.as_ref()?.get(&position).cloned())
    }

    pub fn take(&self, position: Position) -> Option<Arc<Event>> {
        self.0.with(|held| {
            let event = held.as_mut()?.remove(&position);
            held.take_if(|held| held.is_empty());
            event
        })
    }

    pub fn clear(&self) {
        self.0.with(|held| *held = None);
    }
}
