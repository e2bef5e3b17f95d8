use leat_domain::envelope::{PAYMENT_BYTES_MAX, SEAL_BYTES_MAX};

use super::*;

/// The address of the secret key 1, whose public key is the curve's generator.
const ADDRESS_OF_ONE: &str = "0x7e5f4552091a69125d5dfcb7b8c2659029395bdf";

fn key_one() -> SigningKey {
    format!("0x{:064x}\n", 1).parse().unwrap()
}

fn signer() -> Secp256k1Signer {
    Secp256k1Signer::new(SigningKey::generate().unwrap())
}

fn welcome() -> ClientEnvelope {
    let aad = AuthenticatedData { target_topic: vec![1, 7].into(), depends_on: None };
    ClientEnvelope { aad: Some(aad), payload: Some(Payload::WelcomeMessage("hello".into())) }
}

fn paid(client: &ClientEnvelope, alter: fn(&mut Vec<u8>)) -> Bytes {
    let mut envelope = PayerEnvelope {
        unsigned_client_envelope: client.encode_to_vec().into(),
        payer_signature: None,
        target_originator: 100,
        message_retention_days: 60,
    };
    let mut bytes = key_one().sign(signature::payer_digest(&envelope)).to_vec();
    alter(&mut bytes);
    envelope.payer_signature = Some(Signature { bytes: bytes.into() });
    envelope.encode_to_vec().into()
}

#[test]
fn the_payer_is_the_ethereum_address_of_the_signer() {
    let submission = signer().open(&paid(&welcome(), |_| {})).unwrap();
    assert_eq!(format!("0x{}", hex::encode(submission.payer.0)), ADDRESS_OF_ONE);
    assert_eq!(key_one().address(), ADDRESS_OF_ONE);
    let Contents { topic, payload_kind, .. } = submission.contents;
    assert_eq!((topic.as_bytes(), payload_kind), (&[1, 7][..], TopicKind::Welcome));
}

#[test]
fn the_gateway_pays_as_any_payer_would_and_adds_a_bounded_amount() {
    let (signer, client) = (Secp256k1Signer::new(key_one()), Bytes::from(welcome().encode_to_vec()));
    assert_eq!(signer.pay(&client, 100, 60), paid(&welcome(), |_| {}));
    assert!(signer.pay(&client, ORIGINATOR_MAX, u32::MAX).len() + 8 < client.len() + PAYMENT_BYTES_MAX);
    let unpaid = PayerEnvelope { unsigned_client_envelope: client.clone(), ..PayerEnvelope::default() };
    assert_eq!(signer.pay(&client, 1, u32::MAX), unpaid.encode_to_vec());
}

#[test]
fn a_broken_envelope_is_refused_with_its_cause() {
    let cases = [
        (Bytes::from_static(&[0xff]), "payer envelope is unreadable"),
        (paid(&ClientEnvelope { aad: None, ..welcome() }, |_| {}), "no aad"),
        (paid(&ClientEnvelope { payload: None, ..welcome() }, |_| {}), "no payload"),
        (paid(&welcome(), |signature| signature[64] += 27), "payer signature"),
        (paid(&welcome(), |signature| signature.truncate(1)), "payer signature"),
        (paid(&welcome(), |signature| signature.fill(0)), "payer signature"),
    ];
    for (envelope, cause) in cases {
        let refusal = signer().open(&envelope).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}, not {cause}");
    }
}

#[test]
fn a_sealed_envelope_reads_back_and_grows_by_a_bounded_amount() {
    let envelope = paid(&welcome(), |_| {});
    for expires in [None, Some(Timestamp(4_000_000_000 * MICROS_PER_SECOND))] {
        let origin = Origin { originator: ORIGINATOR_MAX, sequence: SEQUENCE_MAX, expires };
        let bytes = signer().seal(&envelope, origin, Timestamp(i64::MAX));
        assert!(bytes.len() + 32 < envelope.len() + SEAL_BYTES_MAX);
        assert_eq!(
            signer().inspect(&bytes),
            Ok(Sealed { topic: EnvelopeTopic::new(&[1, 7]), origin, bytes })
        );
    }
}

#[test]
fn only_the_chain_needs_no_payer_and_its_envelopes_never_expire() {
    let expiry_from = |originator: u32| {
        let origin = Origin { originator, sequence: 1, expires: Some(Timestamp(MICROS_PER_SECOND)) };
        let bytes = signer().seal(&paid(&welcome(), Vec::clear), origin, Timestamp(0));
        signer().inspect(&bytes).ok().map(|sealed| sealed.origin.expires)
    };
    assert_eq!([0, 1, 100].map(expiry_from), [Some(None), Some(None), None]);
}

#[test]
fn a_bad_key_is_refused() {
    assert!(matches!("0x01".parse::<SigningKey>(), Err(KeyError::NotHex)));
    assert!(matches!("f".repeat(64).parse::<SigningKey>(), Err(KeyError::OutOfRange)));
}
