//! What a node accepts for publishing, and the event that an envelope becomes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::draft::RETENTION_FOREVER;
use super::mls::{self, Content};
use super::{
    EnvelopeTopic, IdentityUpdate, MlsError, QUERY_TOPIC_BYTES_MAX, TopicError, TopicKind, VectorCursor,
};
use crate::{ContentType, EVENT_BYTES_MAX, EventId, EventType, NewEvent, Origin};

pub const ENVELOPE_EVENT_TYPE: &str = "xmtp.envelope";

/// Orders MLS commits and proposals. On the XMTP network that is the chain's job, and on a private one the gateway's.
pub const COMMIT_ORIGINATOR: u32 = 0;
/// Orders identity updates, in the same way.
pub const IDENTITY_ORIGINATOR: u32 = 1;
/// Their envelopes have no payer, never expire, and carry a transaction hash in place of a signature.
pub const CHAIN_ORIGINATORS: [u32; 2] = [COMMIT_ORIGINATOR, IDENTITY_ORIGINATOR];

/// Lower ids belong to the chain and to migrations.
pub const FIRST_NODE_ORIGINATOR: u32 = 100;

/// The largest message of the XMTP API, in either direction.
pub const MESSAGE_BYTES_MAX: usize = 25 * 1024 * 1024;

/// The largest payer envelope. Once it is signed, it must still fit in an event.
pub const ENVELOPE_BYTES_MAX: usize = EVENT_BYTES_MAX - 1_024;

/// An upper bound on what signing and framing add to a payer envelope.
pub const SEAL_BYTES_MAX: usize = 192;

/// An upper bound on what the gateway adds to a client envelope as its payer.
pub const PAYMENT_BYTES_MAX: usize = 96;

const GATEWAY_RETENTION_DAYS: u32 = 60;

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

/// A decoded client envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    pub topic: EnvelopeTopic,
    /// The kind of topic that the payload is meant for.
    pub payload_kind: TopicKind,
    /// The MLS message, if the payload is a group message.
    pub group_message: Bytes,
    pub identity_update: Option<IdentityUpdate>,
    pub depends_on: VectorCursor,
}

/// A decoded payer envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submission {
    pub contents: Contents,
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
    #[error("it is an MLS commit or proposal, and those are ordered by the chain, or by --xmtp-gateway")]
    Handshake,
    #[error("its identity update is for another inbox than its topic")]
    WrongInbox,
    #[error("it creates an inbox that exists; make the client again, so that it joins that inbox")]
    InboxExists,
    #[error("its payer is not that of the first envelope")]
    SecondPayer,
}

impl Contents {
    /// Checks the envelope, and returns the originator that must number it: `own`, or one of the chain's. `stored`
    /// is the newest sequence of each originator on this node.
    pub fn originator(&self, own: u32, stored: &VectorCursor) -> Result<u32, EnvelopeError> {
        self.topic.check_length(2, QUERY_TOPIC_BYTES_MAX)?;
        let kind = self.topic.kind()?;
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
        match kind {
            TopicKind::Group if mls::content_of(&self.group_message)? != Content::Application => {
                Ok(COMMIT_ORIGINATOR)
            }
            TopicKind::Group | TopicKind::Welcome | TopicKind::KeyPackage => Ok(own),
            TopicKind::Identity => match &self.identity_update {
                Some(update) if update.belongs_on(&self.topic) => Ok(IDENTITY_ORIGINATOR),
                _ => Err(EnvelopeError::WrongInbox),
            },
            TopicKind::PayerReport | TopicKind::PayerAttestation => Err(EnvelopeError::Reserved(kind)),
        }
    }
}

impl Submission {
    /// `stored` is the newest sequence of each originator on this node, and `payer` that of the batch.
    pub fn check(&self, own: u32, stored: &VectorCursor, payer: Payer) -> Result<(), EnvelopeError> {
        if self.target_originator != own {
            return Err(EnvelopeError::WrongTarget { target: self.target_originator, own });
        }
        if !matches!(self.retention_days, 2..=365 | RETENTION_FOREVER) {
            return Err(EnvelopeError::Retention(self.retention_days));
        }
        match self.contents.originator(own, stored)? {
            COMMIT_ORIGINATOR => Err(EnvelopeError::Handshake),
            IDENTITY_ORIGINATOR => Err(EnvelopeError::Reserved(TopicKind::Identity)),
            _ if self.payer != payer => Err(EnvelopeError::SecondPayer),
            _ => Ok(()),
        }
    }
}

/// For how long the gateway has this originator keep an envelope.
pub fn gateway_retention_days(originator: u32) -> u32 {
    if CHAIN_ORIGINATORS.contains(&originator) { RETENTION_FOREVER } else { GATEWAY_RETENTION_DAYS }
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
    use crate::Timestamp;
    use crate::envelope::Draft;

    const PAYER: Payer = Payer([1; 20]);

    fn group(content: u8) -> Contents {
        Contents {
            topic: EnvelopeTopic::new(&[0; QUERY_TOPIC_BYTES_MAX]),
            payload_kind: TopicKind::Group,
            group_message: vec![0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, content].into(),
            identity_update: None,
            depends_on: VectorCursor::from_iter([(0, 5)]),
        }
    }

    fn on(topic: &[u8], payload_kind: TopicKind) -> Contents {
        Contents { topic: EnvelopeTopic::new(topic), payload_kind, ..group(1) }
    }

    /// It is on the topic of inbox 2.
    fn identity(inbox: &str) -> Contents {
        let identity_update = IdentityUpdate::new(&inbox.repeat(32), Vec::new()).ok();
        Contents { identity_update, ..on(&[2; 33], TopicKind::Identity) }
    }

    fn paid(contents: Contents) -> Submission {
        Submission { contents, target_originator: 100, retention_days: 2, payer: PAYER }
    }

    fn stored() -> VectorCursor {
        VectorCursor::from_iter([(0, 5), (100, 9)])
    }

    #[test]
    fn each_rule_refuses_with_its_cause() {
        let valid = || paid(group(1));
        assert_eq!(valid().check(100, &stored(), PAYER), Ok(()));
        let depends =
            |entry: (u32, u64)| paid(Contents { depends_on: [entry].into_iter().collect(), ..group(1) });
        let cases = [
            (paid(on(&[0; 129], TopicKind::Group)), "129 bytes"),
            (paid(on(&[9, 1], TopicKind::Group)), "kind 9"),
            (Submission { target_originator: 200, ..valid() }, "addressed to originator 200"),
            (paid(on(&[1, 1], TopicKind::Group)), "kind welcome, and its payload of the kind group"),
            (depends((100, 1)), "only those below 100"),
            (depends((0, 6)), "sequence 6 of originator 0"),
            (depends((1, 0)), "sequence 0 of originator 1"),
            (Submission { retention_days: 1, ..valid() }, "retention is 1 days"),
            (Submission { retention_days: 366, ..valid() }, "retention is 366 days"),
            (paid(identity("02")), "cannot be published"),
            (paid(identity("03")), "another inbox"),
            (paid(on(&[4, 1], TopicKind::PayerReport)), "cannot be published"),
            (paid(Contents { group_message: Bytes::new(), ..group(1) }), "not MLS"),
            (paid(group(2)), "commit or proposal"),
            (paid(group(3)), "commit or proposal"),
            (Submission { payer: Payer([2; 20]), ..valid() }, "its payer"),
        ];
        for (submission, cause) in cases {
            let refusal = submission.check(100, &stored(), PAYER).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}, not {cause}");
        }
    }

    #[test]
    fn commits_proposals_and_identity_updates_go_to_the_chains_originators() {
        let all = [group(1), group(2), group(3), identity("02"), on(&[3, 1], TopicKind::KeyPackage)];
        assert_eq!(all.map(|contents| contents.originator(100, &stored()).unwrap()), [100, 0, 0, 1, 100]);
    }

    #[test]
    fn expiry_is_whole_days_after_signing_or_never() {
        let expiry = |days: u32| Draft::new(Bytes::new(), group(1), days).expiry(Timestamp(1_500_000));
        assert_eq!(expiry(2), Some(Timestamp(172_801_000_000)));
        let forever = Submission { retention_days: u32::MAX, ..paid(group(1)) };
        assert_eq!((forever.check(100, &stored(), PAYER), expiry(u32::MAX)), (Ok(()), None));
        assert_eq!([0, 1, 100].map(|id| expiry(gateway_retention_days(id)).is_some()), [false, false, true]);
    }
}
