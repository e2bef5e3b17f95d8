//! XMTP's calls under a small memory budget.

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use http_body_util::{BodyExt, Full};
use prost::Message;
use tonic::Code;
use tonic::body::Body;
use tower::ServiceExt;

use super::client::*;
use crate::harness::raw::MIB;
use crate::harness::{Server, Store, eventually, on_both_stores, run};
use crate::memory::{BUDGET, READERS_BYTES, narrow, used, used_by_readers};

on_both_stores!(stalled_readers_give_their_envelopes_back_and_get_them_all_in_the_end);

const QUERY: &str = "/xmtp.xmtpv4.message_api.QueryApi/QueryEnvelopes";
const NEWEST: &str = "/xmtp.xmtpv4.message_api.QueryApi/GetNewestEnvelope";
const PUBLISH: &str = "/xmtp.xmtpv4.message_api.PublishApi/PublishPayerEnvelopes";

async fn publish_sizes(server: &Server, number: u32, sizes: &[usize]) -> Vec<OriginatorEnvelope> {
    let batch = sizes.iter().map(|&size| paid_by(1, 100, &group_message(number, 1, size)));
    try_publish(server.channel(), batch.collect()).await.unwrap()
}

/// A call with one answer, which has begun and is not being read. tonic's own client would read it at once.
async fn stalled_call(server: &Server, path: &str, request: impl Message) -> Body {
    let length = (request.encoded_len() as u32).to_be_bytes();
    let body = Body::new(Full::<bytes::Bytes>::from([&[0], &length[..], &request.encode_to_vec()].concat()));
    let request = http::Request::post(path).header("content-type", "application/grpc").body(body).unwrap();
    narrow(server).oneshot(request).await.unwrap().into_body()
}

async fn answer<T: Message + Default>(body: Body) -> Result<T, tonic::Status> {
    let answer = body.collect().await?;
    let status = tonic::Status::from_header_map(answer.trailers().unwrap()).unwrap();
    if status.code() == Code::Ok { Ok(T::decode(answer.to_bytes().slice(5..)).unwrap()) } else { Err(status) }
}

#[test]
fn xmtp_readers_count_against_the_budget_and_get_everything() {
    const ENVELOPES: usize = 40;
    const READERS: usize = 12;
    run(async {
        let store = Store::sqlite();
        let server = node(&store, 100, &[BUDGET]).await;
        let envelopes = (0..ENVELOPES).map(|_| paid_by(1, 100, &group_message(1, 1, 50_000)));
        let request = PublishPayerEnvelopesRequest { payer_envelopes: envelopes.collect() };
        ReplicationApiClient::new(server.channel()).publish_payer_envelopes(request).await.unwrap();
        let expected = Vec::from_iter(1..=ENVELOPES as u64);

        // Their answers together are larger than the room for readers.
        for answer in join_all((0..READERS).map(|_| query(&server, by_topics(&[1], &[])))).await {
            assert_eq!(sequences(&answer), expected);
        }
        let mut stalled = Vec::new();
        for _ in 0..READERS {
            let request = SubscribeEnvelopesRequest { query: Some(by_topics(&[1], &[(100, 0)])) };
            let mut client = ReplicationApiClient::new(narrow(&server));
            stalled.push(client.subscribe_envelopes(request).await.unwrap().into_inner());
        }
        eventually("their pages count", async || used(&server, &["pages"]).await > 200_000).await;
        for mut responses in stalled {
            let mut received = Vec::new();
            while received.len() < ENVELOPES {
                received.extend(sequences(&responses.message().await.unwrap().unwrap().envelopes));
            }
            assert_eq!(received, expected);
        }
        eventually("it is all given back", async || used(&server, &["pages", "responses"]).await == 0).await;
    });
}

#[test]
fn an_envelope_is_held_once_for_all_its_readers() {
    const READERS: usize = 10;
    run(async {
        let store = Store::sqlite();
        let server = node(&store, 100, &[BUDGET]).await;
        let mut streams = Vec::new();
        for _ in 0..READERS {
            let mut stream = Stream::open_on(narrow(&server)).await.unwrap();
            stream.apply(mutate(1, vec![from(1, &[])], &[])).await;
            streams.push(stream);
        }
        let stored = publish_sizes(&server, 1, &[2 * MIB]).await;
        let request = QueryEnvelopesRequest { query: Some(by_topics(&[1], &[])), limit: 0 };
        let queries = join_all((0..READERS).map(|_| stalled_call(&server, QUERY, request.clone()))).await;
        let have_begun = async || used(&server, &["responses"]).await > 2 * READERS * 20_000;
        eventually("all have begun to send it", have_begun).await;
        assert!((2 * MIB..5 * MIB).contains(&used_by_readers(&server).await));

        for (mut stream, query) in streams.into_iter().zip(queries) {
            assert!(stream.live(1).await == stored);
            assert!(answer::<QueryEnvelopesResponse>(query).await.unwrap().envelopes == stored);
        }
        eventually("it is all given back", async || used_by_readers(&server).await == 0).await;
    });
}

async fn stalled_readers_give_their_envelopes_back_and_get_them_all_in_the_end(store: &Store) {
    const TOPICS: u32 = 18;
    let server = node(store, 100, &[BUDGET]).await;
    let (mut queries, mut newest, mut subscriptions) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..TOPICS {
        let stored = publish_sizes(&server, number, &[300, 100_000, 300, 100_000, 2 * MIB]).await;
        let query = Some(by_topics(&[number], &[(100, 0)]));
        if number % 3 == 0 {
            queries.push((
                stalled_call(&server, QUERY, QueryEnvelopesRequest { query, limit: 0 }).await,
                stored,
            ));
        } else if number % 3 == 1 {
            let request = GetNewestEnvelopeRequest { topics: [number, TOPICS, number].map(topic).to_vec() };
            newest.push((stalled_call(&server, NEWEST, request).await, stored));
        } else {
            let mut client = ReplicationApiClient::new(narrow(&server));
            let responses = client.subscribe_envelopes(SubscribeEnvelopesRequest { query }).await.unwrap();
            subscriptions.push((responses.into_inner(), stored));
        }
    }
    // This one answer is larger than all the room for readers.
    let everything = query(&server, by_originators(&[100], &[])).await;
    assert!(everything.iter().map(Message::encoded_len).sum::<usize>() > READERS_BYTES);
    assert_eq!(sequences(&everything), Vec::from_iter(1..=everything.len() as u64));
    eventually("they have given way", async || used_by_readers(&server).await <= READERS_BYTES / 2).await;

    for (body, stored) in queries {
        assert!(answer::<QueryEnvelopesResponse>(body).await.unwrap().envelopes == stored);
    }
    for (body, stored) in newest {
        let results = answer::<GetNewestEnvelopeResponse>(body).await.unwrap().results;
        let found = Vec::from_iter(results.iter().map(|result| result.originator_envelope.as_ref()));
        assert!(found == [stored.last(), None, stored.last()]);
    }
    for (mut responses, stored) in subscriptions {
        let mut received = Vec::new();
        while received.len() < stored.len() {
            received.extend(responses.next().await.unwrap().unwrap().envelopes);
        }
        assert!(received == stored && responses.next().now_or_never().is_none());
    }
    eventually("it is all given back", async || used(&server, &["pages", "responses"]).await == 0).await;
}

#[test]
fn unread_answers_for_very_many_topics_keep_no_reader_out() {
    const TOPICS: u32 = 50_000;
    run(async {
        let store = Store::sqlite();
        let server = node(&store, 100, &[BUDGET]).await;
        let stored = publish_sizes(&server, 1, &[300]).await;
        let request =
            GetNewestEnvelopeRequest { topics: (0..TOPICS).map(|number| topic(number % 5)).collect() };
        let mut stalled = Vec::new();
        for _ in 0..9 {
            stalled.push(stalled_call(&server, NEWEST, request.clone()).await);
        }
        eventually("they give way", async || used(&server, &["responses"]).await <= READERS_BYTES / 2).await;
        let outcomes = join_all(stalled.into_iter().map(answer::<GetNewestEnvelopeResponse>)).await;
        assert!(
            outcomes
                .iter()
                .any(|outcome| outcome.as_ref().is_err_and(|status| status.code() == Code::Unavailable))
        );

        let results = answer::<GetNewestEnvelopeResponse>(stalled_call(&server, NEWEST, request).await)
            .await
            .unwrap()
            .results;
        let expected = (0..TOPICS).map(|number| stored.first().filter(|_| number % 5 == 1));
        assert!(results.iter().map(|result| result.originator_envelope.as_ref()).eq(expected));
    });
}

#[test]
fn unread_answers_to_publishes_keep_no_reader_out_and_lose_nothing() {
    const PUBLISHES: usize = 6;
    run(async {
        let store = Store::sqlite();
        let server = node(&store, 100, &[BUDGET]).await;
        let mut stalled = Vec::new();
        for _ in 0..PUBLISHES {
            let payer_envelopes = vec![paid_by(1, 100, &group_message(1, 1, 2 * MIB))];
            let request = PublishPayerEnvelopesRequest { payer_envelopes };
            stalled.push((stalled_call(&server, PUBLISH, request.clone()).await, request));
        }
        eventually("they give way", async || used(&server, &["responses"]).await <= READERS_BYTES / 2).await;
        let stored = query(&server, by_topics(&[1], &[])).await;
        assert_eq!(stored.len(), PUBLISHES);

        let mut dropped = 0;
        for ((body, request), stored) in stalled.into_iter().zip(stored) {
            let sealed = match answer::<PublishPayerEnvelopesResponse>(body).await {
                Ok(answer) => answer.originator_envelopes,
                Err(status) => {
                    assert_refused(Err::<(), _>(status), Code::Unavailable, "read too slowly");
                    dropped += 1;
                    try_publish(server.channel(), request.payer_envelopes).await.unwrap()
                }
            };
            assert!(sealed == [stored]);
        }
        assert!(dropped > 0);
    });
}
