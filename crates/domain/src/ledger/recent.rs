//! The ids at the end of the log, which recognise the retry of an append that expects no revision.

use hashlink::LinkedHashMap;

use crate::{Event, EventId, Position, Revision, StreamName};

/// A retry that arrives more than this many events after its original is stored again.
pub const RECENT_IDS_MAX: usize = 32_768;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub revision: Revision,
    pub position: Position,
}

impl From<&Event> for Place {
    fn from(event: &Event) -> Self {
        Self { revision: event.revision, position: event.position }
    }
}

/// Oldest first. A plan may yet be retracted, so its ids push out no older ones until it is stored.
#[derive(Debug, Default)]
pub(super) struct RecentIds(LinkedHashMap<(StreamName, EventId), Place>);

impl RecentIds {
    pub fn remember(&mut self, event: &Event) {
        self.0.insert((event.stream.clone(), event.id), event.into());
    }

    pub fn trim(&mut self) {
        while self.0.len() > RECENT_IDS_MAX {
            self.0.pop_front();
        }
    }

    pub fn find(&self, stream: &StreamName, id: EventId) -> Option<Place> {
        self.0.get(&(stream.clone(), id)).copied()
    }

    pub fn forget_after(&mut self, position: Position) {
        while self.0.back().is_some_and(|(_, place)| place.position > position) {
            self.0.pop_back();
        }
    }
}
