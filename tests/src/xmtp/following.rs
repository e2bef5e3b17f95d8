//! Copying other originators' envelopes.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use leat_wire::xmtp::xmtpv4::envelopes::originator_envelope::Proof;
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http;
use tonic::server::Grpc;
use tonic::transport::server::TcpIncoming;

use super::client::*;
use crate::harness::{Server, Store, eventually, on_both_stores};

on_both_stores!(
    two_nodes_that_follow_each_other_converge_although_one_is_killed,
    the_chain_is_copied_from_an_older_node_and_can_then_be_depended_on,
);

fn source(originators: &str, server: &Server) -> String {
    format!("{originators}=http://{}", server.address())
}

async fn two_nodes_that_follow_each_other_converge_although_one_is_killed(store: &Store) {
    let other_store = store.another().await;
    let mut first = node(store, 100, &[]).await;
    let mut second = node(&other_store, 200, &["--xmtp-follow", &source("100", &first)]).await;
    first.add_flags(&["--xmtp-follow", &source("200", &second)]);
    first.restart().await;
    let mut stream = Stream::open(&first).await;
    stream.apply(mutate(1, vec![from(1, &[]), from(2, &[])], &[])).await;

    let channel = first.channel();
    let steady = tokio::spawn(async move {
        for _ in 0..100 {
            publish(channel.clone(), 100, &[1, 2, 1]).await;
        }
    });
    publish(second.channel(), 200, &[2; 100]).await;
    eventually("copying has begun", async || !query(&second, by_originators(&[100], &[])).await.is_empty())
        .await;
    second.kill().await;
    steady.await.unwrap();
    publish(first.channel(), 100, &[2; 100]).await;
    second.start_again().await;
    publish(second.channel(), 200, &[1; 100]).await;

    let mut delivered = stream.live(600).await;
    delivered.sort_by_key(|envelope| unsigned(envelope).originator_node_id);
    assert_eq!(sequences(&delivered), Vec::from_iter((1..=400).chain(1..=200)));
    let everything = by_topics(&[1, 2], &[]);
    eventually("all is copied", async || query(&second, everything.clone()).await.len() == 600).await;
    let mut copied = query(&second, everything).await;
    copied.sort_by_key(|envelope| unsigned(envelope).originator_node_id);
    assert_eq!(copied, delivered);

    let resume = mutate(1, vec![from(1, &[(100, 299), (200, 199)]), from(2, &[(100, 399), (200, 100)])], &[]);
    // The order of the two originators depends on when each was copied.
    let replayed = Stream::open(&second).await.apply(resume).await;
    assert!(replayed.contains("1/200:200 "), "{replayed}");
    assert_eq!(replayed.replacen("1/200:200 ", "", 1), "1/100:300 1/100:400 live[1, 2]");
}

/// As another node would send it. Leat checks no originator's proof.
pub fn foreign(
    originator: u32,
    sequence: u64,
    expiry_unixtime: u64,
    paid: &PayerEnvelope,
) -> OriginatorEnvelope {
    let unsigned = UnsignedOriginatorEnvelope {
        originator_node_id: originator,
        originator_sequence_id: sequence,
        payer_envelope_bytes: paid.encode_to_vec().into(),
        expiry_unixtime,
        ..Default::default()
    };
    let proof = Proof::BlockchainProof(BlockchainProof { transaction_hash: vec![1; 32].into() });
    OriginatorEnvelope { unsigned_originator_envelope: unsigned.encode_to_vec().into(), proof: Some(proof) }
}

/// The URL of a node that has `SubscribeEnvelopes` alone, and sends these whatever it is asked.
pub fn older_node(envelopes: Vec<OriginatorEnvelope>) -> String {
    let subscribe = tower::service_fn(move |_: tonic::Request<SubscribeEnvelopesRequest>| {
        let responses =
            [Vec::new(), envelopes.clone()].map(|envelopes| Ok(SubscribeEnvelopesResponse { envelopes }));
        std::future::ready(Ok(tonic::Response::new(stream::iter(responses).chain(stream::pending()))))
    });
    let calls = tower::service_fn(move |request: http::Request<Body>| {
        let subscribe = subscribe.clone();
        async move {
            Ok::<_, Infallible>(match request.uri().path().ends_with("/SubscribeEnvelopes") {
                true => {
                    Grpc::new(tonic_prost::ProstCodec::default()).server_streaming(subscribe, request).await
                }
                false => Status::unimplemented("").into_http(),
            })
        }
    });
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(calls, incoming));
    url
}

async fn the_chain_is_copied_from_an_older_node_and_can_then_be_depended_on(store: &Store) {
    let commit = PayerEnvelope { payer_signature: None, ..paid_by(1, 0, &group_message(1, 3, 0)) };
    let paid = paid_by(1, 200, &group_message(1, 1, 0));
    let peer = older_node(vec![
        foreign(0, 4, 0, &commit),
        foreign(0, 3, 0, &commit),
        foreign(1, 2, 0, &commit),
        foreign(200, 1, 0, &commit),
        foreign(300, 1, 0, &paid),
        OriginatorEnvelope { unsigned_originator_envelope: vec![0xff].into(), proof: None },
        foreign(200, 9, 0, &paid),
    ]);
    let server = node(store, 100, &["--xmtp-follow", &format!("0,1,200={peer}")]).await;
    eventually("the peer is copied", async || !query(&server, by_topics(&[1], &[])).await.is_empty()).await;

    let aad = AuthenticatedData { target_topic: topic(1), depends_on: cursor(&[(0, 4)]) };
    let dependent = ClientEnvelope { aad: Some(aad), ..group_message(1, 1, 0) };
    try_publish(server.channel(), vec![paid_by(1, 100, &dependent)]).await.unwrap();
    assert_eq!(show(&query(&server, by_topics(&[1], &[])).await), "0:4 1:2 200:9 100:1");
}
