//! Hides a projection's output after a reset or a deletion, and never an event that another writer appended.

use super::output::Lineage;
use super::{Clearing, Projection};
use crate::retention::metadata_truncated;
use crate::{
    ContentType, Event, EventId, EventType, Expected, NewEvent, Revision, StreamName, StreamState, Write,
};

impl Projection {
    pub fn has_emitted(&self, event: &Event) -> bool {
        Lineage::of(event).projection() == Some(self.id)
    }

    /// Whether the clearing that is under way concerns this stream of its output.
    pub fn hides_output_in(&self, stream: &StreamName) -> bool {
        match self.clearing {
            _ if stream.is_metadata() => false,
            Some(Clearing::Reset) => true,
            Some(Clearing::Delete { emitted_streams }) => emitted_streams && !self.owns(stream),
            None => false,
        }
    }

    /// The write that hides the stream's events up to `last_own`, all of which are the projection's. `metadata` is the
    /// stream's newest. The write is refused if that has changed, or if it would hide a later event.
    pub fn hide(
        &self,
        stream: &StreamName,
        state: &StreamState,
        metadata: Option<&Event>,
        last_own: Revision,
        id: EventId,
    ) -> Option<Write> {
        if self.clearing != Some(Clearing::Reset) && state.last == Some(last_own) {
            return Some(Write::Delete { stream: stream.clone(), expected: Expected::Revision(last_own) });
        }
        let event = NewEvent {
            id,
            event_type: EventType::metadata(),
            content_type: ContentType::Json,
            data: metadata_truncated(metadata, last_own.next()),
            metadata: Default::default(),
            origin: None,
        };
        let expected = state.last_metadata.map_or(Expected::NoStream, Expected::Revision);
        let hides_more = state.retention.truncate_before <= last_own;
        hides_more.then_some(Write::append(stream.metadata_stream()?, expected, vec![event]))
    }
}
