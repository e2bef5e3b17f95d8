//! What a node accepts for publishing, and the event that an envelope becomes.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::mls::{self, Content};
use super::{EnvelopeTopic, MlsError, QUERY_TOPIC_BYTES_MAX, TopicError, TopicKind, VectorCursor};
use crate::{ContentType, EVENT_BYTES_MAX, EventId, EventType, NewEvent, Origin, Timestamp};

pub const ENVELOPE_EVENT_TYPE: &str = "xmtp.envelope";

/// Lower ids belong to the chain and to migrations.
pub const FIRST_NODE_ORIGINATOR: u32 = 100;

/// The largest message of the XMTP API, in either direction.
pub const MESSAGE_BYTES_MAX: usize = 25 * 1024 * 1024;

/// The largest payer envelope. Once it is signed, it must still fit in an event.
pub const ENVELOPE_BYTES_MAX: usize = EVENT_BYTES_MAX - 1_024;

/// An upper bound on what signing and framing add to a payer envelope.
pub const SEAL_BYTES_MAX: usize = 192;

const RETENTION_FOREVER: u32 = u32::MAX;
const DAY: Duration = Duration::from_secs(86_400);

/// The Ethereum address of whoever signed a payer envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payer(pub [u8; 20]);

impl std::str::FromStr for Payer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = hex::FromHex::from_hex(text.strip_prefix("0x").unwrap_or(text));
        bytes.map(Self).map_err(|_| "an address is 0x and 40 hexadecimal digits")
    }
}

impl std::fmt::Display for Payer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "0x{}", hex::encode(self.0))
    }
}

/// A decoded payer envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submission {
    pub topic: EnvelopeTopic,
    /// The kind of topic that the payload is meant for.
    pub payload_kind: TopicKind,
    /// The MLS message, if the payload is a group message.
    pub group_message: Bytes,
    pub depends_on: VectorCursor,
    pub target_originator: u32,
    pub retention_days: u32,
    pub payer: Payer,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum EnvelopeError {
    #[error("{0}")]
    Malformed(String),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error("it is addressed to originator {target}, and this node is {own}")]
    WrongTarget { target: u32, own: u32 },
    #[error("its topic is of the kind {}, and its payload of the kind {}", topic.name(), payload.name())]
    WrongPayload { topic: TopicKind, payload: TopicKind },
    #[error("it depends on originator {0}, and only those below {FIRST_NODE_ORIGINATOR} can be depended on")]
    DependsOnNode(u32),
    #[error("it depends on sequence {sequence} of originator {originator}, which this node has not stored")]
    DependsOnUnseen { originator: u32, sequence: u64 },
    #[error("its retention is {0} days, and must be 2 to 365, or {RETENTION_FOREVER} for no expiry")]
    Retention(u32),
    #[error("topics of the kind {} cannot be published to", .0.name())]
    Reserved(TopicKind),
    #[error("its group message is not MLS: {0}")]
    Mls(#[from] MlsError),
    #[error("it is an MLS commit or proposal, and those are ordered by the chain")]
    Handshake,
    #[error("its payer is not that of the first envelope")]
    SecondPayer,
}

impl Submission {
    /// `stored` is the newest sequence of each originator on this node, and `payer` that of the batch.
    pub fn check(&self, own: u32, stored: &VectorCursor, payer: Payer) -> Result<(), EnvelopeError> {
        self.topic.check_length(2, QUERY_TOPIC_BYTES_MAX)?;
        let kind = self.topic.kind()?;
        if self.target_originator != own {
            return Err(EnvelopeError::WrongTarget { target: self.target_originator, own });
        }
        if self.payload_kind != kind {
            return Err(EnvelopeError::WrongPayload { topic: kind, payload: self.payload_kind });
        }
        for (originator, sequence) in self.depends_on.iter() {
            if originator >= FIRST_NODE_ORIGINATOR {
                return Err(EnvelopeError::DependsOnNode(originator));
            }
            if stored.get(originator) < Some(sequence) {
                return Err(EnvelopeError::DependsOnUnseen { originator, sequence });
            }
        }
        if !matches!(self.retention_days, 2..=365 | RETENTION_FOREVER) {
            return Err(EnvelopeError::Retention(self.retention_days));
        }
        match kind {
            TopicKind::Group if mls::content_of(&self.group_message)? != Content::Application => {
                Err(EnvelopeError::Handshake)
            }
            TopicKind::Identity | TopicKind::PayerReport | TopicKind::PayerAttestation => {
                Err(EnvelopeError::Reserved(kind))
            }
            _ if self.payer != payer => Err(EnvelopeError::SecondPayer),
            _ => Ok(()),
        }
    }

    /// In whole seconds, as the signed envelope states it.
    pub fn expiry(&self, signed: Timestamp) -> Option<Timestamp> {
        let second = Timestamp(signed.0 - signed.0.rem_euclid(1_000_000));
        (self.retention_days != RETENTION_FOREVER).then(|| second.plus(DAY * self.retention_days))
    }
}

/// A signed originator envelope, and what the log needs to know of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sealed {
    pub topic: EnvelopeTopic,
    pub origin: Origin,
    pub bytes: Bytes,
}

impl Sealed {
    pub fn event(&self, id: EventId) -> NewEvent {
        NewEvent {
            id,
            event_type: EventType::new(ENVELOPE_EVENT_TYPE).expect("a valid name"),
            content_type: ContentType::Binary,
            data: self.bytes.clone(),
            metadata: Bytes::new(),
            origin: Some(self.origin),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAYER: Payer = Payer([1; 20]);

    fn mls(content: u8) -> Bytes {
        vec![0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, content].into()
    }

    fn valid() -> Submission {
        Submission {
            topic: EnvelopeTopic::new(&[0; QUERY_TOPIC_BYTES_MAX]),
            payload_kind: TopicKind::Group,
            group_message: mls(1),
            depends_on: VectorCursor::from_iter([(0, 5)]),
            target_originator: 100,
            retention_days: 2,
            payer: PAYER,
        }
    }

    fn check(submission: &Submission) -> Result<(), EnvelopeError> {
        submission.check(100, &VectorCursor::from_iter([(0, 5), (100, 9)]), PAYER)
    }

    #[test]
    fn each_rule_refuses_with_its_cause() {
        assert_eq!(check(&valid()), Ok(()));
        let depends = |entry: (u32, u64)| Submission { depends_on: [entry].into_iter().collect(), ..valid() };
        let on = |topic: &[u8]| Submission { topic: EnvelopeTopic::new(topic), ..valid() };
        let cases = [
            (on(&[0; 129]), "129 bytes"),
            (on(&[9, 1]), "kind 9"),
            (Submission { target_originator: 200, ..valid() }, "addressed to originator 200"),
            (on(&[1, 1]), "kind welcome, and its payload of the kind group"),
            (depends((100, 1)), "only those below 100"),
            (depends((0, 6)), "sequence 6 of originator 0"),
            (depends((1, 0)), "sequence 0 of originator 1"),
            (Submission { retention_days: 1, ..valid() }, "retention is 1 days"),
            (Submission { retention_days: 366, ..valid() }, "retention is 366 days"),
            (Submission { payload_kind: TopicKind::Identity, ..on(&[2, 1]) }, "cannot be published"),
            (Submission { group_message: Bytes::new(), ..valid() }, "not MLS"),
            (Submission { group_message: mls(2), ..valid() }, "commit or proposal"),
            (Submission { group_message: mls(3), ..valid() }, "commit or proposal"),
            (Submission { payer: Payer([2; 20]), ..valid() }, "its payer"),
        ];
        for (submission, cause) in cases {
            let refusal = check(&submission).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}, not {cause}");
        }
    }

    #[test]
    fn expiry_is_whole_days_after_signing_or_never() {
        assert_eq!(valid().expiry(Timestamp(1_500_000)), Some(Timestamp(172_801_000_000)));
        let forever = Submission { retention_days: u32::MAX, ..valid() };
        assert_eq!((check(&forever), forever.expiry(Timestamp(0))), (Ok(()), None));
    }
}
