//! How readers hear of deletions, and what an erasure leaves in the log.

use bytes::Bytes;
use serde_json::json;

use crate::access::LoginName;
use crate::{
    ContentType, Entry, Event, EventId, EventType, Expected, NewEvent, Retention, Revision, StreamName, Write,
};

/// Gets an event for each erasure. A node that sees one drops the events that it holds in memory.
pub const ERASURES_STREAM: &str = "$leat-erasures";
const ERASURE_TYPE: &str = "$streamErased";

pub fn erasures_stream() -> StreamName {
    StreamName::new(ERASURES_STREAM).expect("it is a valid name")
}

/// The write that records an erasure. `user` is `None` on a server without logins.
pub fn erasure_record(id: EventId, stream: &StreamName, user: Option<&LoginName>) -> Write {
    let event = NewEvent {
        id,
        event_type: EventType::new(ERASURE_TYPE).expect("it is a valid name"),
        content_type: ContentType::Json,
        data: json!({ "stream": stream.as_str(), "user": user.map(LoginName::as_str) }).to_string().into(),
        metadata: Bytes::new(),
        origin: None,
    };
    Write::append(erasures_stream(), Expected::Any, vec![event])
}

impl Event {
    pub fn records_erasure(&self) -> bool {
        self.stream.as_str() == ERASURES_STREAM
    }

    /// Whether it belongs in `$idx-deleted`: it tombstones, deletes or truncates a stream that indexes cover. The
    /// metadata of a re-created stream counts too, since a scavenge removes that of the deletion before it.
    pub fn announces_deletion(&self) -> bool {
        if !self.stream.is_metadata() {
            return self.is_tombstone() && !self.stream.is_system();
        }
        !self.stream.subject().is_system()
            && Retention::from_metadata(self.content_type, &self.data).truncate_before > Revision::ZERO
    }

    /// Whether it is a link that Leat made to an event of `stream` or of its metadata, as in a parked stream.
    pub fn is_own_link_to(&self, stream: &StreamName) -> bool {
        self.stream.is_system() && self.link_target().is_some_and(|target| target.is_erased_with(stream))
    }
}

impl crate::EventRef {
    /// The tombstone stays.
    fn is_erased_with(&self, stream: &StreamName) -> bool {
        self.revision != Revision::MAX && self.stream.subject() == *stream
    }
}

impl Entry {
    /// Whether erasing `stream` takes this entry along.
    pub fn is_erased_with(&self, stream: &StreamName) -> bool {
        self.resolved().reference().is_erased_with(stream)
            || self.resolved().was_refused_by(stream)
            || self.event.is_own_link_to(stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tombstones_and_truncations_of_user_streams_announce_a_deletion() {
        let metadata =
            |stream, json: &'static str| Event { data: json.into(), ..Event::sample(stream, 0, 1) };
        assert!(Event::sample("a-1", Revision::MAX.0, 1).announces_deletion());
        assert!(metadata("$$a-1", r#"{"$tb":9223372036854775807}"#).announces_deletion());
        assert!(metadata("$$a-1", r#"{"$tb":3}"#).announces_deletion());
        assert!(!metadata("$$a-1", r#"{"$maxCount":3}"#).announces_deletion());
        assert!(!metadata("a-1", r#"{"$tb":3}"#).announces_deletion());
        assert!(!metadata("$$$persistentsubscription-a::b-parked", r#"{"$tb":3}"#).announces_deletion());
        assert!(!Event::sample("$a", Revision::MAX.0, 1).announces_deletion());
    }
}
