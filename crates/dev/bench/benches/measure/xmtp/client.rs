//! Publishing envelopes, and a stream of `Subscribe`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use leat_wire::xmtp::xmtpv4::envelopes::*;
use leat_wire::xmtp::xmtpv4::message_api::publish_api_client::PublishApiClient;
use leat_wire::xmtp::xmtpv4::message_api::query_api_client::QueryApiClient;
use leat_wire::xmtp::xmtpv4::message_api::subscribe_request::Mutate;
use leat_wire::xmtp::xmtpv4::message_api::subscribe_response::v1::Response;
use leat_wire::xmtp::xmtpv4::message_api::*;
use prost::Message;
use prost::bytes::Bytes;
use secp256k1::SecretKey;
use secp256k1::ecdsa::RecoverableSignature;
use sha3::{Digest, Keccak256};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tonic::transport::Channel;

pub const ORIGINATOR: u32 = 100;
const MESSAGE_BYTES: usize = 256;

/// A group's topic. Real group ids are random, so neighbours here are not neighbours in an index.
fn topic(number: u64) -> Bytes {
    let id = u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    [&[0], &id.to_be_bytes()[..]].concat().into()
}

pub fn envelope(number: u64) -> Result<PayerEnvelope> {
    sized_envelope(number, MESSAGE_BYTES)
}

/// Each has an epoch of its own, since an envelope that is published again is not stored again.
pub fn sized_envelope(number: u64, bytes: usize) -> Result<PayerEnvelope> {
    static EPOCH: AtomicU64 = AtomicU64::new(0);
    let epoch = EPOCH.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let mut data = [&[0, 1, 0, 2, 16], &topic(number)[1..], &epoch, &[1]].concat();
    data.resize(bytes, 0);
    let input = GroupMessageInput { v1: Some(group_message_input::V1 { data: data.into() }) };
    let aad = Some(AuthenticatedData { target_topic: topic(number), depends_on: None });
    let client =
        ClientEnvelope { aad, payload: Some(client_envelope::Payload::GroupMessage(input)) }.encode_to_vec();
    let signed = [b"target|", &ORIGINATOR.to_be_bytes()[..], b"payer|", &client].concat();
    let signature = RecoverableSignature::sign_ecdsa_recoverable(
        secp256k1::Message::from_digest(Keccak256::digest(signed).into()),
        &SecretKey::from_secret_bytes([1; 32])?,
    );
    let (id, compact) = signature.serialize_compact();
    Ok(PayerEnvelope {
        unsigned_client_envelope: client.into(),
        payer_signature: Some(Signature { bytes: [&compact[..], &[id.to_u8()]].concat().into() }),
        target_originator: ORIGINATOR,
        message_retention_days: 60,
    })
}

pub async fn publish(channel: Channel, payer_envelopes: Vec<PayerEnvelope>) -> Result<()> {
    PublishApiClient::new(channel)
        .max_decoding_message_size(usize::MAX)
        .publish_payer_envelopes(PublishPayerEnvelopesRequest { payer_envelopes })
        .await?;
    Ok(())
}

pub struct Stream {
    requests: mpsc::UnboundedSender<SubscribeRequest>,
    responses: Streaming<SubscribeResponse>,
    sent: u64,
    answered: u64,
}

impl Stream {
    pub async fn open(channel: Channel) -> Result<Self> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let responses = QueryApiClient::new(channel)
            .max_decoding_message_size(usize::MAX)
            .subscribe(UnboundedReceiverStream::new(outgoing))
            .await?;
        Ok(Self { requests, responses: responses.into_inner(), sent: 0, answered: 0 })
    }

    pub fn add(&mut self, topics: Range<u64>, seen: u64) -> Result<()> {
        let last_seen = Some(Cursor { node_id_to_sequence_id: [(ORIGINATOR, seen)].into() });
        let adds = topics.map(|number| TopicCursor { topic: topic(number), last_seen: last_seen.clone() });
        self.send(Mutate { adds: adds.collect(), ..Mutate::default() })
    }

    pub fn remove(&mut self, topics: Range<u64>) -> Result<()> {
        self.send(Mutate { removes: topics.map(topic).collect(), ..Mutate::default() })
    }

    fn send(&mut self, mutate: Mutate) -> Result<()> {
        self.sent += 1;
        let request = Some(subscribe_request::v1::Request::Mutate(Mutate { mutate_id: self.sent, ..mutate }));
        let version = Some(subscribe_request::Version::V1(subscribe_request::V1 { request }));
        Ok(self.requests.send(SubscribeRequest { version })?)
    }

    async fn next(&mut self) -> Result<Response> {
        let response = self.responses.message().await?.and_then(|response| response.version);
        response.and_then(|subscribe_response::Version::V1(v1)| v1.response).context("the stream ended")
    }

    /// Waits until every Mutate is answered, and checks what came meanwhile.
    pub async fn expect(&mut self, topics: u64, envelopes: u64) -> Result<()> {
        let mut came = (0, 0);
        while self.answered < self.sent {
            match self.next().await? {
                Response::TopicsLive(live) => came.0 += live.topics.len() as u64,
                Response::Envelopes(frame) => came.1 += frame.envelopes.len() as u64,
                Response::CatchupComplete(_) => self.answered += 1,
                _ => {}
            }
        }
        ensure!(
            came == (topics, envelopes),
            "{came:?} topics and envelopes came, not {topics} and {envelopes}"
        );
        Ok(())
    }

    pub async fn expect_one_live(&mut self) -> Result<()> {
        match self.next().await? {
            Response::Envelopes(frame) if frame.mutate_id == 0 && frame.envelopes.len() == 1 => Ok(()),
            other => bail!("expected one live envelope, got {other:?}"),
        }
    }
}
