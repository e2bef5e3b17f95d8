//! A count and a hash for each stream, by which two logs can be compared. `docs/migrating.md` defines the hash.

use sha2::{Digest, Sha256};

use crate::Event;

/// A SHA-256.
pub type Hash = [u8; 32];

pub fn event_hash(event: &Event) -> Hash {
    let mut hasher = Sha256::new()
        .chain_update(event.position.0.to_be_bytes())
        .chain_update(event.revision.0.to_be_bytes())
        .chain_update(event.created.0.to_be_bytes())
        .chain_update(event.id.0);
    let (event_type, content_type) = (event.event_type.as_str(), event.content_type.media_type());
    for field in [event_type.as_bytes(), content_type.as_bytes(), &event.data, &event.metadata] {
        hasher.update((field.len() as u64).to_be_bytes());
        hasher.update(field);
    }
    hasher.finalize().into()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamHash {
    pub stream: String,
    pub events: u64,
    pub hash: Hash,
}

/// Takes the hashes of events, stream by stream and in the order of the log within each.
#[derive(Default)]
pub struct StreamHasher(Option<(String, u64, Sha256)>);

impl StreamHasher {
    /// Returns the last stream, if this event is the first of another.
    pub fn add(&mut self, stream: String, event_hash: Hash) -> Option<StreamHash> {
        let is_another = self.0.as_ref().is_some_and(|(last, ..)| *last != stream);
        let finished = if is_another { self.finish() } else { None };
        let (_, events, hasher) = self.0.get_or_insert_with(|| (stream, 0, Sha256::new()));
        *events += 1;
        hasher.update(event_hash);
        finished
    }

    pub fn finish(&mut self) -> Option<StreamHash> {
        let (stream, events, hasher) = self.0.take()?;
        Some(StreamHash { stream, events, hash: hasher.finalize().into() })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use uuid::Uuid;

    use super::*;
    use crate::{ContentType, EventId, EventType, Position, Revision, Timestamp};

    #[test]
    fn every_field_of_an_event_counts_and_so_does_where_it_ends() {
        let event = Event { data: "ab".into(), metadata: "c".into(), ..Event::sample("a", 0, 10) };
        let variants = [
            Event { position: Position(11), ..event.clone() },
            Event { revision: Revision(1), ..event.clone() },
            Event { created: Timestamp(77), ..event.clone() },
            Event { id: EventId(Uuid::max()), ..event.clone() },
            Event { event_type: EventType::new("Other").unwrap(), ..event.clone() },
            Event { content_type: ContentType::Binary, ..event.clone() },
            Event { data: "a".into(), metadata: "bc".into(), ..event.clone() },
            Event { metadata: "d".into(), ..event.clone() },
            event,
        ];
        assert_eq!(HashSet::<Hash>::from_iter(variants.iter().map(event_hash)).len(), variants.len());
    }

    #[test]
    fn a_streams_hash_is_that_of_its_events_hashes_in_order() {
        let mut hasher = StreamHasher::default();
        let events = [("a", [1; 32]), ("a", [2; 32]), ("b", [1; 32])];
        let mut streams =
            Vec::from_iter(events.iter().filter_map(|&(name, hash)| hasher.add(name.into(), hash)));
        streams.extend(hasher.finish());
        let of = |stream: &str, hashes: &[Hash]| StreamHash {
            stream: stream.into(),
            events: hashes.len() as u64,
            hash: Sha256::digest(hashes.concat()).into(),
        };
        assert_eq!(streams, [of("a", &[[1; 32], [2; 32]]), of("b", &[[1; 32]])]);
        assert_eq!(hasher.finish(), None);
    }
}
