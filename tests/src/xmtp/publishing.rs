use prost::Message;
use secp256k1::SecretKey;
use tonic::Code;

use super::client::*;
use crate::harness::{Server, Store, leat, on_both_stores, run};

on_both_stores!(
    envelopes_are_signed_once_with_a_key_that_outlives_the_process,
    an_envelope_that_is_published_again_is_stored_once,
    one_bad_envelope_refuses_its_whole_batch,
    the_largest_envelopes_are_delivered_and_larger_ones_refused,
    the_api_is_off_without_an_originator,
);

async fn envelopes_are_signed_once_with_a_key_that_outlives_the_process(store: &Store) {
    let mut server = node(store, 100, &[]).await;
    let brief = paid_by(1, 100, &group_message(1, 1, 0));
    let lasting = PayerEnvelope { message_retention_days: u32::MAX, ..brief.clone() };
    let mut published = try_publish(server.channel(), vec![brief.clone(), lasting]).await.unwrap();
    let (first, second) = (unsigned(&published[0]), unsigned(&published[1]));
    assert_eq!(first.payer_envelope_bytes, brief.encode_to_vec());
    assert_eq!(first.expiry_unixtime, first.originator_ns as u64 / 1_000_000_000 + 60 * 86_400);
    assert_eq!(second.expiry_unixtime, 0);

    server.restart().await;
    published.extend(publish(server.channel(), 100, &[1]).await);
    assert_eq!(show(&published), "100:1 100:2 100:3");
    assert_eq!(query(&server, by_topics(&[1], &[])).await, published);
    assert_eq!(signer(&published[0]), signer(&published[2]));

    server.kill().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{feff}0x{}\r\n\r\n", "07".repeat(32))).unwrap();
    let server = node(store, 100, &["--xmtp-key-file", file.path().to_str().unwrap()]).await;
    let key = SecretKey::from_secret_bytes([7; 32]).unwrap().public_key();
    assert_eq!(signer(&publish(server.channel(), 100, &[1]).await[0]), key);
}

async fn an_envelope_that_is_published_again_is_stored_once(store: &Store) {
    let mut server = node(store, 100, &[]).await;
    let [a, b, c] = [1, 2, 1].map(|number| paid_by(1, 100, &group_message(number, 1, 0)));
    let first = try_publish(server.channel(), vec![a.clone(), b.clone(), a.clone()]).await.unwrap();
    assert_eq!(show(&first), "100:1 100:2 100:1");
    server.restart().await;
    let second = try_publish(server.channel(), vec![b, c, a]).await.unwrap();
    assert_eq!(show(&second), "100:2 100:3 100:1");
    assert_eq!((&second[0], &second[2]), (&first[1], &first[0]));
    assert_eq!(show(&query(&server, by_topics(&[1, 2], &[])).await), "100:1 100:2 100:3");
}

async fn one_bad_envelope_refuses_its_whole_batch(store: &Store) {
    let server = node(store, 100, &[]).await;
    let message = group_message(1, 1, 0);
    let good = paid_by(1, 100, &message);
    let dependent = AuthenticatedData { target_topic: topic(1), depends_on: cursor(&[(0, 1)]) };
    let cases = [
        (paid_by(1, 200, &message), "addressed to originator 200"),
        (paid_by(2, 100, &message), "its payer is not"),
        (paid_by(1, 100, &group_message(1, 3, 0)), "commit or proposal"),
        (paid_by(1, 100, &ClientEnvelope { aad: Some(dependent), ..message.clone() }), "has not stored"),
        (PayerEnvelope { payer_signature: None, ..good.clone() }, "no payer signature"),
        (PayerEnvelope { message_retention_days: 1, ..good.clone() }, "retention"),
        (PayerEnvelope { unsigned_client_envelope: vec![0xff].into(), ..good.clone() }, "unreadable"),
    ];
    for (bad, cause) in cases {
        assert_refused(
            try_publish(server.channel(), vec![good.clone(), bad]).await,
            Code::InvalidArgument,
            cause,
        );
    }
    assert_refused(try_publish(server.channel(), Vec::new()).await, Code::InvalidArgument, "0 envelopes");
    assert_eq!(show(&publish(server.channel(), 100, &[1]).await), "100:1");
}

async fn the_largest_envelopes_are_delivered_and_larger_ones_refused(store: &Store) {
    let server = node(store, 100, &[]).await;
    let sized = |bytes: usize| vec![paid_by(1, 100, &group_message(1, 1, bytes))];
    assert_refused(
        try_publish(server.channel(), sized(16 << 20)).await,
        Code::InvalidArgument,
        "over the limit",
    );
    for _ in 0..2 {
        try_publish(server.channel(), sized((16 << 20) - 1_200)).await.unwrap();
    }
    assert_eq!(show(&query(&server, by_topics(&[1], &[])).await), "100:1");
    let mut stream = Stream::open(&server).await;
    assert_eq!(stream.apply(mutate(1, vec![from(1, &[])], &[])).await, "1/100:1 1/100:2 live[1]");
}

async fn the_api_is_off_without_an_originator(store: &Store) {
    let server = Server::start(store).await;
    assert_eq!(try_query(&server, by_topics(&[1], &[]), 0).await.unwrap_err().code(), Code::Unimplemented);
}

#[test]
fn unusable_settings_stop_the_server_with_their_cause() {
    let cases = [
        ("--xmtp-originator 99", "99 is not in 100"),
        ("--xmtp-follow 200=http://127.0.0.1:1", "--xmtp-originator"),
        ("--xmtp-originator 100 --xmtp-follow 200", "ID[,ID…]=URL"),
        ("--xmtp-originator 100 --xmtp-follow 200=127.0.0.1:1", "http://"),
        ("--xmtp-originator 100 --xmtp-follow 0,100=http://127.0.0.1:1", "originator 100 has two sources"),
        ("--xmtp-originator 100 --xmtp-key-file missing.key", "missing.key"),
        ("--xmtp-gateway", "needs --xmtp-originator"),
        (
            "--xmtp-originator 100 --xmtp-gateway --xmtp-follow 1=http://127.0.0.1:1",
            "originator 1 has two sources",
        ),
        ("--xmtp-originator 100 --xmtp-gateway --advertise leat.test", "LEAT_XMTP_TOKEN"),
        ("--xmtp-originator 100 --xmtp-gateway --xmtp-url https://leat.test", "LEAT_XMTP_TOKEN"),
        ("--xmtp-originator 100 --xmtp-gateway --xmtp-url leat.test", "http://"),
        ("--xmtp-originator 100 --xmtp-gateway --xmtp-token-file /dev/null", "at least 16"),
        ("--xmtp-originator 100 --xmtp-web-origin app.example", "SCHEME://HOST"),
        ("--xmtp-originator 100 --xmtp-web-origin https://*.example", "SCHEME://HOST"),
        ("--keepalive 0s", "--keepalive"),
    ];
    run(async {
        let store = Store::sqlite();
        for (flags, cause) in cases {
            let serve = ["serve", "--listen", "127.0.0.1:0", "--db", &store.url()].map(String::from);
            let output = leat().args(serve).args(flags.split(' ')).output().await.unwrap();
            let advice = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && advice.contains(cause), "{flags}: {advice}");
        }
    });
}
