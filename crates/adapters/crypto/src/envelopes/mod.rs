//! The adapter that decodes and signs XMTP envelopes. It knows their encoding and their
//! signatures, and nothing of what may be published.

mod identity;
mod signature;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use leat_app::ports::EnvelopeSigner;
use leat_domain::envelope::{
    CHAIN_ORIGINATORS, Contents, EnvelopeError, EnvelopeTopic, ORIGINATOR_MAX, SEQUENCE_MAX, Sealed,
    Submission, TopicKind,
};
use leat_domain::{Origin, Timestamp};
use leat_wire::cost::MessageType;
use leat_wire::xmtp::xmtpv4::envelopes::client_envelope::Payload;
use leat_wire::xmtp::xmtpv4::envelopes::originator_envelope::Proof;
use leat_wire::xmtp::xmtpv4::envelopes::{
    AuthenticatedData, BlockchainProof, ClientEnvelope, OriginatorEnvelope, PayerEnvelope, Signature,
    UnsignedOriginatorEnvelope,
};
use prost::Message;
use sha3::{Digest, Keccak256};

pub use self::signature::{KeyError, SigningKey};

const MICROS_PER_SECOND: i64 = 1_000_000;

pub struct Secp256k1Signer {
    key: SigningKey,
}

impl Secp256k1Signer {
    pub fn new(key: SigningKey) -> Self {
        Self { key }
    }
}

impl EnvelopeSigner for Secp256k1Signer {
    fn open(&self, payer_envelope: &Bytes) -> Result<Submission, EnvelopeError> {
        let envelope: PayerEnvelope = decode("payer envelope", payer_envelope)?;
        Ok(Submission {
            contents: self.open_client(&envelope.unsigned_client_envelope)?,
            target_originator: envelope.target_originator,
            retention_days: envelope.message_retention_days,
            payer: signature::payer_of(&envelope)?,
        })
    }

    fn open_client(&self, client_envelope: &Bytes) -> Result<Contents, EnvelopeError> {
        let (aad, payload) = client_parts(client_envelope)?;
        let (mut group_message, mut identity_update) = (Bytes::new(), None);
        let payload_kind = match payload {
            Payload::GroupMessage(input) => {
                group_message = input.v1.unwrap_or_default().data;
                TopicKind::Group
            }
            Payload::IdentityUpdate(update) => {
                identity_update = Some(identity::open(&update)?);
                TopicKind::Identity
            }
            Payload::WelcomeMessage(_) => TopicKind::Welcome,
            Payload::UploadKeyPackage(_) => TopicKind::KeyPackage,
            Payload::PayerReport(_) => TopicKind::PayerReport,
            Payload::PayerReportAttestation(_) => TopicKind::PayerAttestation,
        };
        Ok(Contents {
            topic: EnvelopeTopic::new(&aad.target_topic),
            payload_kind,
            group_message,
            identity_update,
            depends_on: aad.depends_on.unwrap_or_default().node_id_to_sequence_id.into_iter().collect(),
        })
    }

    fn pay(&self, client_envelope: &Bytes, originator: u32, retention_days: u32) -> Bytes {
        let mut envelope =
            PayerEnvelope { unsigned_client_envelope: client_envelope.clone(), ..PayerEnvelope::default() };
        if !CHAIN_ORIGINATORS.contains(&originator) {
            envelope.target_originator = originator;
            envelope.message_retention_days = retention_days;
            envelope.payer_signature =
                Some(Signature { bytes: self.key.sign(signature::payer_digest(&envelope)) });
        }
        envelope.encode_to_vec().into()
    }

    fn seal(&self, payer_envelope: &Bytes, origin: Origin, signed: Timestamp) -> Bytes {
        let unsigned = UnsignedOriginatorEnvelope {
            originator_node_id: origin.originator,
            originator_sequence_id: origin.sequence,
            originator_ns: signed.0.saturating_mul(1_000),
            payer_envelope_bytes: payer_envelope.clone(),
            base_fee_picodollars: 0,
            congestion_fee_picodollars: 0,
            expiry_unixtime: origin.expires.map_or(0, |at| (at.0 / MICROS_PER_SECOND).unsigned_abs()),
        }
        .encode_to_vec();
        let proof = if CHAIN_ORIGINATORS.contains(&origin.originator) {
            let transaction_hash = Bytes::copy_from_slice(&Keccak256::digest(&unsigned));
            Proof::BlockchainProof(BlockchainProof { transaction_hash })
        } else {
            Proof::OriginatorSignature(Signature { bytes: self.key.sign_as_originator(&unsigned) })
        };
        OriginatorEnvelope { unsigned_originator_envelope: unsigned.into(), proof: Some(proof) }
            .encode_to_vec()
            .into()
    }

    fn check_encoding(&self, originator_envelope: &Bytes) -> Result<(), EnvelopeError> {
        OriginatorEnvelope::decode(originator_envelope.clone())
            .map(drop)
            .map_err(|error| malformed(&error.to_string()))
    }

    fn inspect(&self, originator_envelope: &Bytes) -> Result<Sealed, EnvelopeError> {
        let outer: OriginatorEnvelope = decode("originator envelope", originator_envelope)?;
        let unsigned: UnsignedOriginatorEnvelope =
            decode("unsigned originator envelope", &outer.unsigned_originator_envelope)?;
        let (originator, sequence) = (unsigned.originator_node_id, unsigned.originator_sequence_id);
        if originator > ORIGINATOR_MAX || sequence > SEQUENCE_MAX {
            return Err(malformed("its originator or sequence is out of range"));
        }
        let envelope: PayerEnvelope = decode("payer envelope", &unsigned.payer_envelope_bytes)?;
        let (aad, _) = client_parts(&envelope.unsigned_client_envelope)?;
        let is_from_chain = CHAIN_ORIGINATORS.contains(&originator);
        if !is_from_chain {
            signature::payer_of(&envelope)?;
        }
        let expires = i64::try_from(unsigned.expiry_unixtime)
            .ok()
            .filter(|&seconds| seconds > 0 && !is_from_chain)
            .and_then(|seconds| seconds.checked_mul(MICROS_PER_SECOND))
            .map(Timestamp);
        Ok(Sealed {
            topic: EnvelopeTopic::new(&aad.target_topic),
            origin: Origin { originator, sequence, expires },
            bytes: originator_envelope.clone(),
        })
    }
}

fn client_parts(client_envelope: &Bytes) -> Result<(AuthenticatedData, Payload), EnvelopeError> {
    // This layer is opaque bytes to the check of the request, and its `depends_on` is a map of any length.
    const STRUCTURE_BYTES_MAX: usize = 1 << 20;
    let client_type = MessageType::named("xmtp.xmtpv4.envelopes.ClientEnvelope").expect("it is under proto/");
    client_type
        .cost(client_envelope, STRUCTURE_BYTES_MAX)
        .map_err(|error| malformed(&format!("its client envelope is unreadable: {error}")))?;
    let client: ClientEnvelope = decode("client envelope", client_envelope)?;
    Ok((
        client.aad.ok_or_else(|| malformed("its client envelope has no aad"))?,
        client.payload.ok_or_else(|| malformed("its client envelope has no payload"))?,
    ))
}

fn decode<M: Message + Default>(layer: &str, bytes: &Bytes) -> Result<M, EnvelopeError> {
    M::decode(bytes.clone()).map_err(|error| malformed(&format!("its {layer} is unreadable: {error}")))
}

fn malformed(cause: &str) -> EnvelopeError {
    EnvelopeError::Malformed(cause.to_owned())
}
