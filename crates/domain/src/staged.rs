//! Events that applications have appended in their own SQL transactions, and the write that moves them into the log.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Append, Event, EventType, NewEvent, StreamName, Write, json};

/// Takes the staged events that their own streams can no longer take.
pub const REFUSED_STREAM: &str = "$leat-refused";
const REFUSED_TYPE: &str = "$refused";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedEvent {
    /// Names its row until it is moved.
    pub number: u64,
    pub stream: StreamName,
    pub event: NewEvent,
}

/// Why a stream can no longer take its staged events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Tombstoned,
    Erased,
}

/// The metadata of an event in [`REFUSED_STREAM`].
#[derive(Serialize)]
struct Refused<'a> {
    stream: &'a str,
    r#type: &'a str,
    cause: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata_hex: Option<String>,
}

impl StagedEvent {
    /// Keeps its id, and its payloads unless its stream is erased.
    fn as_refused(&self, closed: Closed) -> NewEvent {
        let (cause, data, bytes) = match closed {
            Closed::Tombstoned => {
                ("the stream was tombstoned", self.event.data.clone(), &self.event.metadata[..])
            }
            Closed::Erased => ("the stream was erased", Bytes::new(), &[][..]),
        };
        let metadata: Option<&RawValue> = serde_json::from_slice(json::without_bom(bytes)).ok();
        let refused = Refused {
            stream: self.stream.as_str(),
            r#type: self.event.event_type.as_str(),
            cause,
            metadata_hex: (metadata.is_none() && !bytes.is_empty()).then(|| hex::encode(bytes)),
            metadata,
        };
        NewEvent {
            event_type: EventType::new(REFUSED_TYPE).expect("the name is valid"),
            metadata: serde_json::to_vec(&refused).expect("it has only string keys").into(),
            data,
            ..self.event.clone()
        }
    }
}

impl Event {
    /// Whether it is in [`REFUSED_STREAM`] because `stream` could not take it.
    pub fn was_refused_by(&self, stream: &StreamName) -> bool {
        self.refused_by().as_ref() == Some(stream)
    }

    /// For an event of [`REFUSED_STREAM`], the stream that it was meant for.
    pub fn refused_by(&self) -> Option<StreamName> {
        #[derive(Deserialize)]
        struct Meant {
            stream: String,
        }
        if self.stream.as_str() != REFUSED_STREAM {
            return None;
        }
        let meant: Meant = json::parse(&self.metadata).ok()?;
        StreamName::new(&meant.stream).ok()
    }
}

impl Write {
    /// Stores `events` in their order, and removes their rows in the same commit. Those of the `closed` streams go
    /// to [`REFUSED_STREAM`].
    ///
    /// It is never taken for a retry, since each row stands for a transaction that has committed, whatever its id. A
    /// real retry finds the rows gone, and fails.
    pub fn move_staged(events: &[StagedEvent], closed: &BTreeMap<StreamName, Closed>) -> Self {
        let refused_stream = StreamName::new(REFUSED_STREAM).expect("the name is valid");
        let place = |staged: &StagedEvent| match closed.get(&staged.stream) {
            Some(&closed) => (refused_stream.clone(), staged.as_refused(closed)),
            None => (staged.stream.clone(), staged.event.clone()),
        };
        let mut append =
            Append::across(Vec::new(), events.iter().map(place).collect()).expect("it has no checks");
        append.staged = events.iter().map(|staged| staged.number).collect();
        Self::Append(append)
    }

    /// The numbers of the staged events that it moves.
    pub fn staged(&self) -> &[u64] {
        match self {
            Self::Append(append) => &append.staged,
            Self::Delete { .. } | Self::Tombstone { .. } => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refused_event_keeps_its_place_and_all_that_it_had() {
        let staged = |number: u64, stream: &str, metadata: &'static [u8]| StagedEvent {
            number,
            stream: StreamName::new(stream).unwrap(),
            event: NewEvent { metadata: metadata.into(), ..NewEvent::sample(number.into()) },
        };
        let events = [staged(9, "gone", br#"{"by":1}"#), staged(3, "kept", b""), staged(4, "gone", b"\xff")];
        let write = Write::move_staged(&events, &[(events[0].stream.clone(), Closed::Tombstoned)].into());
        assert_eq!(write.staged(), [9, 3, 4]);
        let Write::Append(append) = write else { panic!() };
        let moved: Vec<_> =
            append.events().map(|(part, event)| (append.parts[part].stream.as_str(), event)).collect();
        assert_eq!(moved[1], ("kept", &events[1].event));
        for (at, key, original) in [(0, "metadata", json!({ "by": 1 })), (2, "metadata_hex", json!("ff"))] {
            let ((stream, event), given) = (moved[at], &events[at].event);
            assert_eq!((stream, event.id, &event.data), (REFUSED_STREAM, given.id, &given.data));
            let expected = json!({
                "stream": "gone", "type": given.event_type.as_str(), "cause": "the stream was tombstoned", key: original
            });
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&event.metadata).unwrap(), expected);
        }
    }
}
