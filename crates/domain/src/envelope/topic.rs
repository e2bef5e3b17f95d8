//! Topics, and the streams that hold their envelopes.

use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{VectorCursor, check_originator};
use crate::{ENVELOPE_STREAM_PREFIX, Event, StreamName, session};

/// The longest topic that can be stored or subscribed to. Real ones have 17 or 33 bytes.
pub const TOPIC_BYTES_MAX: usize = 512;

/// The longest topic that can be published to or named in a query.
pub const QUERY_TOPIC_BYTES_MAX: usize = 128;

/// The most bytes that fit, with a length and the enum's tag, in the space that the boxed variant needs anyway.
const INLINE_BYTES: usize = 22;

/// The first byte of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TopicKind {
    Group,
    Welcome,
    Identity,
    KeyPackage,
    PayerReport,
    PayerAttestation,
}

impl TopicKind {
    const ALL: [Self; 6] = [
        Self::Group,
        Self::Welcome,
        Self::Identity,
        Self::KeyPackage,
        Self::PayerReport,
        Self::PayerAttestation,
    ];

    /// Part of stored stream names. No dash, so that each kind is one category.
    pub fn name(self) -> &'static str {
        match self {
            Self::Group => "group",
            Self::Welcome => "welcome",
            Self::Identity => "identity",
            Self::KeyPackage => "key_package",
            Self::PayerReport => "payer_report",
            Self::PayerAttestation => "payer_attestation",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum TopicError {
    #[error("the topic has {bytes} bytes, and must have {min} to {max}")]
    Length { bytes: usize, min: usize, max: usize },
    #[error("the topic has the kind {0}, and must have one from 0 to 5")]
    Kind(u8),
}

/// A topic as a client sent it. Queries may name any bytes, but only a valid topic has a stream.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Bytes", into = "Bytes")]
pub struct EnvelopeTopic(TopicBytes);

/// Short topics are stored inline: a gateway holds a million, and an allocation for each would double their cost.
#[derive(Clone, PartialEq, Eq)]
enum TopicBytes {
    Inline { length: u8, bytes: [u8; INLINE_BYTES] },
    Boxed(Box<[u8]>),
}

impl EnvelopeTopic {
    pub fn new(topic: &[u8]) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        let Some(used) = bytes.get_mut(..topic.len()) else {
            return Self(TopicBytes::Boxed(topic.into()));
        };
        used.copy_from_slice(topic);
        Self(TopicBytes::Inline { length: topic.len() as u8, bytes })
    }

    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            TopicBytes::Inline { length, bytes } => &bytes[..usize::from(*length)],
            TopicBytes::Boxed(bytes) => bytes,
        }
    }

    pub fn check_length(&self, min: usize, max: usize) -> Result<(), TopicError> {
        let bytes = self.as_bytes().len();
        if (min..=max).contains(&bytes) { Ok(()) } else { Err(TopicError::Length { bytes, min, max }) }
    }

    pub fn kind(&self) -> Result<TopicKind, TopicError> {
        self.check_length(2, TOPIC_BYTES_MAX)?;
        let kind = self.as_bytes()[0];
        TopicKind::ALL.get(usize::from(kind)).copied().ok_or(TopicError::Kind(kind))
    }

    /// `xmtp.<kind>-<identifier in hex>`.
    pub fn stream(&self) -> Result<StreamName, TopicError> {
        let kind = self.kind()?.name();
        let name = [ENVELOPE_STREAM_PREFIX, kind, "-", &hex::encode(&self.as_bytes()[1..])].concat();
        Ok(StreamName::new(&name).expect("a valid topic is short enough for a stream name"))
    }

    pub fn from_stream(stream: &StreamName) -> Option<Self> {
        let (kind, identifier) = stream.as_str().strip_prefix(ENVELOPE_STREAM_PREFIX)?.split_once('-')?;
        let kind = TopicKind::ALL.into_iter().find(|known| known.name() == kind)?;
        let mut bytes = vec![kind as u8; 1 + identifier.len() / 2];
        hex::decode_to_slice(identifier, &mut bytes[1..]).ok()?;
        Some(Self::new(&bytes))
    }
}

impl From<Bytes> for EnvelopeTopic {
    fn from(bytes: Bytes) -> Self {
        Self::new(&bytes)
    }
}

impl From<EnvelopeTopic> for Bytes {
    fn from(topic: EnvelopeTopic) -> Self {
        Self::copy_from_slice(topic.as_bytes())
    }
}

impl Hash for EnvelopeTopic {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl fmt::Debug for EnvelopeTopic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.as_bytes()))
    }
}

impl session::Topic for EnvelopeTopic {
    type Cursor = VectorCursor;

    fn of(event: &Event) -> Option<Self> {
        event.origin.and_then(|_| Self::from_stream(&event.stream))
    }

    fn check(&self) -> Result<(), String> {
        self.kind().map(drop).map_err(|error| error.to_string())
    }

    fn boxed_bytes(&self) -> usize {
        match &self.0 {
            TopicBytes::Inline { .. } => 0,
            TopicBytes::Boxed(bytes) => bytes.len(),
        }
    }
}

/// Everything from one originator, as a thing to subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Originator(pub u32);

impl session::Topic for Originator {
    type Cursor = VectorCursor;

    fn of(event: &Event) -> Option<Self> {
        event.origin.map(|origin| Self(origin.originator))
    }

    fn check(&self) -> Result<(), String> {
        check_originator(self.0)
    }
}

/// The envelopes of every topic and originator, as a thing to subscribe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AllEnvelopes;

impl session::Topic for AllEnvelopes {
    type Cursor = VectorCursor;

    fn of(event: &Event) -> Option<Self> {
        event.origin.map(|_| Self)
    }

    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_valid_topic_comes_back_from_its_stream_name() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in 1..TOPIC_BYTES_MAX {
            let bytes = Vec::from_iter([rng.u8(..6)].into_iter().chain((0..length).map(|_| rng.u8(..))));
            let topic = EnvelopeTopic::new(&bytes);
            assert_eq!(topic.as_bytes(), bytes);
            assert_eq!(EnvelopeTopic::from_stream(&topic.stream().unwrap()), Some(topic));
        }
    }

    #[test]
    fn each_kind_is_a_category() {
        let stream = |kind: u8| EnvelopeTopic::new(&[kind, 0xab, 1]).stream().unwrap();
        assert_eq!(stream(0).as_str(), "xmtp.group-ab01");
        assert_eq!(stream(3).category(), "xmtp.key_package");
    }

    #[test]
    fn an_invalid_topic_has_no_stream() {
        for bytes in [&[][..], &[0], &[6, 1], &[0; TOPIC_BYTES_MAX + 1]] {
            assert!(EnvelopeTopic::new(bytes).stream().is_err(), "{bytes:?}");
        }
    }
}
