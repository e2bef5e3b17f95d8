//! A publisher and a subscriber, written from the wire format alone. Envelopes show as `originator:sequence`.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use leat_wire::xmtp::xmtpv4::envelopes::client_envelope::Payload;
use leat_wire::xmtp::xmtpv4::envelopes::originator_envelope::Proof;
pub use leat_wire::xmtp::xmtpv4::envelopes::*;
use leat_wire::xmtp::xmtpv4::message_api::publish_api_client::PublishApiClient;
pub use leat_wire::xmtp::xmtpv4::message_api::query_api_client::QueryApiClient;
pub use leat_wire::xmtp::xmtpv4::message_api::replication_api_client::ReplicationApiClient;
pub use leat_wire::xmtp::xmtpv4::message_api::subscribe_request::Mutate;
pub use leat_wire::xmtp::xmtpv4::message_api::subscribe_request::v1::Request;
pub use leat_wire::xmtp::xmtpv4::message_api::subscribe_response::v1::Response;
pub use leat_wire::xmtp::xmtpv4::message_api::*;
use prost::Message;
use secp256k1::ecdsa::{RecoverableSignature, RecoveryId};
use secp256k1::{PublicKey, SecretKey};
use sha3::{Digest, Keccak256};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use crate::harness::{Server, Store};

pub const MESSAGE_BYTES_MAX: usize = 25 << 20;

pub async fn node(store: &Store, originator: u32, flags: &[&str]) -> Server {
    Server::start_with(&store.url(), &[&["--xmtp-originator", &originator.to_string()], flags].concat()).await
}

/// A group's topic.
pub fn topic(number: u32) -> Bytes {
    [&[0], &u128::from(number).to_be_bytes()[..]].concat().into()
}

pub fn cursor(entries: &[(u32, u64)]) -> Option<Cursor> {
    Some(Cursor { node_id_to_sequence_id: entries.iter().copied().collect() })
}

pub fn from(number: u32, seen: &[(u32, u64)]) -> TopicCursor {
    TopicCursor { topic: topic(number), last_seen: cursor(seen) }
}

pub fn mutate(mutate_id: u64, adds: Vec<TopicCursor>, removes: &[u32]) -> Mutate {
    Mutate { adds, removes: removes.iter().copied().map(topic).collect(), history_only: false, mutate_id }
}

pub fn digest(parts: &[&[u8]]) -> secp256k1::Message {
    secp256k1::Message::from_digest(Keccak256::digest(parts.concat()).into())
}

/// A private MLS message of the content type given: 1 is an application's, and 3 a commit. Each has an epoch of its
/// own, since an envelope that is published again is not stored again.
pub fn group_message(number: u32, content_type: u8, padding: usize) -> ClientEnvelope {
    static EPOCH: AtomicU64 = AtomicU64::new(0);
    let epoch = EPOCH.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let data = [&[0, 1, 0, 2, 16], &topic(number)[1..], &epoch, &[content_type], &vec![0; padding]].concat();
    let input = GroupMessageInput { v1: Some(group_message_input::V1 { data: data.into() }) };
    let aad = AuthenticatedData { target_topic: topic(number), depends_on: None };
    ClientEnvelope { aad: Some(aad), payload: Some(Payload::GroupMessage(input)) }
}

pub fn paid_by(payer: u8, target_originator: u32, client: &ClientEnvelope) -> PayerEnvelope {
    let unsigned = client.encode_to_vec();
    let digest = digest(&[b"target|", &target_originator.to_be_bytes(), b"payer|", &unsigned]);
    let key = SecretKey::from_secret_bytes([payer; 32]).unwrap();
    let (id, compact) = RecoverableSignature::sign_ecdsa_recoverable(digest, &key).serialize_compact();
    PayerEnvelope {
        unsigned_client_envelope: unsigned.into(),
        payer_signature: Some(Signature { bytes: [&compact[..], &[id.to_u8()]].concat().into() }),
        target_originator,
        message_retention_days: 60,
    }
}

pub async fn try_publish(
    channel: Channel,
    payer_envelopes: Vec<PayerEnvelope>,
) -> Result<Vec<OriginatorEnvelope>, Status> {
    let mut client = PublishApiClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX);
    let answer = client.publish_payer_envelopes(PublishPayerEnvelopesRequest { payer_envelopes }).await?;
    Ok(answer.into_inner().originator_envelopes)
}

/// One batch, with a message for each topic listed.
pub async fn publish(channel: Channel, originator: u32, topics: &[u32]) -> Vec<OriginatorEnvelope> {
    let batch = topics.iter().map(|&number| paid_by(1, originator, &group_message(number, 1, 0)));
    try_publish(channel, batch.collect()).await.unwrap()
}

pub fn unsigned(envelope: &OriginatorEnvelope) -> UnsignedOriginatorEnvelope {
    Message::decode(envelope.unsigned_originator_envelope.clone()).unwrap()
}

pub fn signer(envelope: &OriginatorEnvelope) -> PublicKey {
    let Some(Proof::OriginatorSignature(Signature { bytes })) = &envelope.proof else { panic!("not signed") };
    let id = RecoveryId::try_from(i32::from(bytes[64])).unwrap();
    let digest = digest(&[b"originator|", &envelope.unsigned_originator_envelope]);
    RecoverableSignature::from_compact(&bytes[..64], id).unwrap().recover_ecdsa(digest).unwrap()
}

pub fn sequences(envelopes: &[OriginatorEnvelope]) -> Vec<u64> {
    envelopes.iter().map(|envelope| unsigned(envelope).originator_sequence_id).collect()
}

pub fn show(envelopes: &[OriginatorEnvelope]) -> String {
    let label = |inner: UnsignedOriginatorEnvelope| {
        format!("{}:{}", inner.originator_node_id, inner.originator_sequence_id)
    };
    Vec::from_iter(envelopes.iter().map(unsigned).map(label)).join(" ")
}

pub fn by_topics(numbers: &[u32], seen: &[(u32, u64)]) -> EnvelopesQuery {
    let topics = numbers.iter().copied().map(topic).collect();
    EnvelopesQuery { topics, originator_node_ids: Vec::new(), last_seen: cursor(seen) }
}

pub fn by_originators(ids: &[u32], seen: &[(u32, u64)]) -> EnvelopesQuery {
    EnvelopesQuery { topics: Vec::new(), originator_node_ids: ids.to_vec(), last_seen: cursor(seen) }
}

pub async fn try_query(
    server: &Server,
    query: EnvelopesQuery,
    limit: u32,
) -> Result<Vec<OriginatorEnvelope>, Status> {
    let mut client = QueryApiClient::new(server.channel()).max_decoding_message_size(MESSAGE_BYTES_MAX);
    Ok(client
        .query_envelopes(QueryEnvelopesRequest { query: Some(query), limit })
        .await?
        .into_inner()
        .envelopes)
}

pub async fn query(server: &Server, query: EnvelopesQuery) -> Vec<OriginatorEnvelope> {
    try_query(server, query, 0).await.unwrap()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Status>, code: Code, cause: &str) {
    let status = outcome.unwrap_err();
    assert!(status.code() == code && status.message().contains(cause), "{status}, not {code:?}: {cause}");
}

/// One call of `Subscribe`.
pub struct Stream {
    requests: Option<mpsc::UnboundedSender<SubscribeRequest>>,
    responses: Streaming<SubscribeResponse>,
    pub keepalive_ms: u32,
}

impl Stream {
    pub async fn open(server: &Server) -> Self {
        Self::open_on(server.channel()).await.unwrap()
    }

    pub async fn open_on(channel: Channel) -> Result<Self, Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let mut client = QueryApiClient::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX);
        let responses = client.subscribe(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        let mut stream = Self { requests: Some(requests), responses, keepalive_ms: 0 };
        let Some(Response::Started(started)) = stream.try_next().await? else {
            panic!("Started must come first")
        };
        stream.keepalive_ms = started.keepalive_interval_ms;
        Ok(stream)
    }

    /// A stream that has ended takes no more; its status tells why.
    pub fn send_raw(&self, request: SubscribeRequest) {
        _ = self.requests.as_ref().unwrap().send(request);
    }

    pub fn send(&self, request: Option<Request>) {
        let v1 = subscribe_request::V1 { request };
        self.send_raw(SubscribeRequest { version: Some(subscribe_request::Version::V1(v1)) });
    }

    pub fn mutate(&self, mutate: Mutate) {
        self.send(Some(Request::Mutate(mutate)));
    }

    pub fn half_close(&mut self) {
        self.requests = None;
    }

    pub async fn try_next(&mut self) -> Result<Option<Response>, Status> {
        let response = self.responses.message().await?;
        Ok(response
            .map(|response| response.version.unwrap())
            .map(|subscribe_response::Version::V1(v1)| v1.response.unwrap()))
    }

    pub async fn next(&mut self) -> Response {
        self.try_next().await.unwrap().expect("the stream ended")
    }

    /// Reads to the end of the stream.
    pub async fn ending(&mut self) -> Result<(), Status> {
        while self.try_next().await?.is_some() {}
        Ok(())
    }

    /// Sends a Mutate and describes all up to its CatchupComplete, an envelope as `lane/originator:sequence`.
    pub async fn apply(&mut self, mutate: Mutate) -> String {
        let (id, mut seen) = (mutate.mutate_id, Vec::new());
        self.mutate(mutate);
        loop {
            match self.next().await {
                Response::Envelopes(frame) => {
                    seen.extend(
                        show(&frame.envelopes).split(' ').map(|one| format!("{}/{one}", frame.mutate_id)),
                    );
                }
                Response::TopicsLive(live) => {
                    seen.push(format!("live{:?}", Vec::from_iter(live.topics.iter().map(|topic| topic[16]))));
                }
                Response::CatchupComplete(complete) if complete.mutate_id == id => return seen.join(" "),
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    /// The next `count` envelopes, which must all be live.
    pub async fn live(&mut self, count: usize) -> Vec<OriginatorEnvelope> {
        let mut envelopes = Vec::new();
        while envelopes.len() < count {
            match self.next().await {
                Response::Envelopes(frame) if frame.mutate_id == 0 => envelopes.extend(frame.envelopes),
                other => panic!("unexpected {other:?}"),
            }
        }
        envelopes
    }
}
