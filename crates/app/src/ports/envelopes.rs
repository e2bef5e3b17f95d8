use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use leat_domain::envelope::{Contents, EnvelopeError, EnvelopeHash, Place, Sealed, Submission, VectorCursor};
use leat_domain::{Event, Origin, Position, StreamName, Timestamp};

use super::StoreError;

/// The events of the log that have an origin, found by originator and sequence. Each call sees one
/// snapshot, which holds every commit acknowledged before the call. Only `signing_key` stores anything.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait EnvelopeStore: Send + Sync + 'static {
    async fn frontier(&self) -> Result<Frontier, StoreError>;

    /// For each stream, by its index: the originator's envelopes with sequences above the stream's own bound and up to
    /// `through`, and the first one above `through`. In any order. No bound is above `through`.
    /// The cost depends on the number of streams and of answers alone.
    async fn sequences(
        &self,
        originator: u32,
        streams: &[(StreamName, u64)],
        through: u64,
    ) -> Result<Vec<(usize, Place)>, StoreError>;

    /// The originator's first `count` envelopes with these sequences, ascending.
    async fn first_of(
        &self,
        originator: u32,
        sequences: RangeInclusive<u64>,
        count: u32,
    ) -> Result<Vec<Place>, StoreError>;

    /// For each stream, the position of its last event, if that is an envelope.
    async fn newest(&self, streams: &[StreamName]) -> Result<Vec<Option<Position>>, StoreError>;

    /// For each hash, the position of an envelope whose id is among its [`EnvelopeHash::event_ids`].
    async fn copies(&self, hashes: &[EnvelopeHash]) -> Result<Vec<Option<Position>>, StoreError>;

    /// The envelopes that exist at these positions, which ascend. The result ends with the one that brings
    /// their data up to `bytes_max`.
    async fn envelopes(&self, positions: &[Position], bytes_max: u32) -> Result<Vec<Arc<Event>>, StoreError>;

    /// The stored key. If there is none yet, `candidate` becomes it; of racing callers, all get the same.
    async fn signing_key(&self, candidate: [u8; 32]) -> Result<[u8; 32], StoreError>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frontier {
    pub head: Position,
    /// The last sequence of every originator up to `head`, whatever has been scavenged.
    pub newest: VectorCursor,
}

/// The encoding and the signatures of envelopes. Calls are CPU-bound and do no I/O.
#[cfg_attr(test, mockall::automock)]
pub trait EnvelopeSigner: Send + Sync + 'static {
    /// Takes a payer envelope apart, and recovers its payer.
    fn open(&self, payer_envelope: &Bytes) -> Result<Submission, EnvelopeError>;

    fn open_client(&self, client_envelope: &Bytes) -> Result<Contents, EnvelopeError>;

    /// Wraps a client envelope in a payer envelope, signed with this node's key. For the chain's originators it has
    /// nothing but the client envelope. The same input always gives the same bytes.
    fn pay(&self, client_envelope: &Bytes, originator: u32, retention_days: u32) -> Bytes;

    /// Wraps a payer envelope in an originator envelope, signed with this node's key. For the chain's originators a
    /// hash stands in for the transaction.
    fn seal(&self, payer_envelope: &Bytes, origin: Origin, signed: Timestamp) -> Bytes;

    /// Decodes an envelope that another originator sealed. It must have a payer, unless it comes from the chain.
    fn inspect(&self, originator_envelope: &Bytes) -> Result<Sealed, EnvelopeError>;

    /// Whether a client can decode this as an originator envelope. It looks neither inside nor at the signature.
    fn check_encoding(&self, originator_envelope: &Bytes) -> Result<(), EnvelopeError>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UpstreamError(pub String);

/// Batches of originator envelopes. An empty one is a sign of life.
pub type UpstreamFeed = BoxStream<'static, Result<Vec<Bytes>, UpstreamError>>;

/// Another XMTP node, from which envelopes are copied. Nothing that it sends is trusted,
/// and the caller bounds every wait.
#[cfg_attr(test, mockall::automock)]
pub trait Upstream: Send + Sync + 'static {
    /// Asks for the envelopes above `last_seen`, of exactly the originators that it lists.
    fn subscribe(&self, last_seen: VectorCursor) -> UpstreamFeed;
}
