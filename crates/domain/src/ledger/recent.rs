//! The ids at the end of the log.
//!
//! KurrentDB's clients expect an append to be recognised even if it repeats the middle of an earlier one, which a
//! receipt cannot show. These ids only say which events to fetch: the stored events decide.

use hashlink::LinkedHashMap;

use crate::{Event, EventId, Revision, StreamName};

/// Past this many, the oldest id is forgotten.
pub const RECENT_IDS_MAX: usize = 32_768;

/// Oldest first. It holds only events that are known to be stored.
#[derive(Debug, Default)]
pub(super) struct RecentIds(LinkedHashMap<(StreamName, EventId), Revision>);

impl RecentIds {
    pub fn remember(&mut self, event: &Event) {
        self.0.insert((event.stream.clone(), event.id), event.revision);
        if self.0.len() > RECENT_IDS_MAX {
            self.0.pop_front();
        }
    }

    /// The revision of the stream's newest event with this id.
    pub fn find(&self, stream: &StreamName, id: EventId) -> Option<Revision> {
        self.0.get(&(stream.clone(), id)).copied()
    }
}
