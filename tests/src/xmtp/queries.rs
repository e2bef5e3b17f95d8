//! The calls with a fixed filter, under the `ReplicationApi` names that libxmtp uses.

use subscribe_originators_request::OriginatorFilter;
use subscribe_topics_response::Response as TopicsResponse;
use tonic::{Code, Streaming};

use super::client::*;
use crate::harness::{Store, on_both_stores};

on_both_stores!(
    queries_page_by_cursor_and_limit,
    the_newest_envelope_of_each_topic_comes_in_request_order,
    subscribe_topics_tells_where_history_ends_and_that_it_is_alive,
    subscriptions_by_query_start_from_their_cursor_or_from_now,
    bad_filters_are_refused,
);

async fn queries_page_by_cursor_and_limit(store: &Store) {
    let server = node(store, 100, &[]).await;
    let mut client = ReplicationApiClient::new(server.channel());
    let payer_envelopes = (0..1_100).map(|index| paid_by(1, 100, &group_message(index % 4, 1, 0))).collect();
    client.publish_payer_envelopes(PublishPayerEnvelopesRequest { payer_envelopes }).await.unwrap();
    let mut page = async |query: EnvelopesQuery, limit: u32| {
        let answer = client.query_envelopes(QueryEnvelopesRequest { query: Some(query), limit }).await;
        sequences(&answer.unwrap().into_inner().envelopes)
    };
    assert_eq!(page(by_topics(&[2, 0, 0, 9], &[(100, 1)]), 3).await, [3, 5, 7]);
    assert_eq!(page(by_topics(&[3], &[(100, 1_090)]), 0).await, [1_092, 1_096, 1_100]);
    assert_eq!(page(by_topics(&[0, 1, 2, 3], &[]), 5_000).await, Vec::from_iter(1..=1_000));
    assert_eq!(page(by_originators(&[7, 100], &[(100, 50)]), 0).await, Vec::from_iter(51..=1_050));
    assert_eq!(page(by_originators(&[7], &[]), 0).await, [0; 0]);
    assert_eq!(page(EnvelopesQuery::default(), 0).await, [0; 0]);
    assert_eq!(page(EnvelopesQuery { topics: vec![vec![9].into()], ..Default::default() }, 0).await, [0; 0]);
}

async fn the_newest_envelope_of_each_topic_comes_in_request_order(store: &Store) {
    let server = node(store, 100, &[]).await;
    publish(server.channel(), 100, &[1, 2, 1]).await;
    let request =
        GetNewestEnvelopeRequest { topics: vec![topic(1), topic(2), topic(3), "".into(), topic(1)] };
    let answer = ReplicationApiClient::new(server.channel()).get_newest_envelope(request).await.unwrap();
    let newest =
        answer.into_inner().results.into_iter().map(|result| show(result.originator_envelope.as_slice()));
    assert_eq!(Vec::from_iter(newest), ["100:3", "100:2", "", "", "100:3"]);
}

async fn next<T>(responses: &mut Streaming<T>) -> T {
    responses.message().await.unwrap().expect("the stream ended")
}

async fn subscribe_topics_tells_where_history_ends_and_that_it_is_alive(store: &Store) {
    let server = node(store, 100, &["--keepalive", "200ms"]).await;
    publish(server.channel(), 100, &[1, 2, 1]).await;
    let filters = vec![from(1, &[(100, 1)]), from(1, &[]), TopicCursor { topic: topic(2), last_seen: None }];
    let opened = ReplicationApiClient::new(server.channel())
        .subscribe_topics(SubscribeTopicsRequest { filters })
        .await;
    let mut responses = opened.unwrap().into_inner();
    let mut until = async |last: &str| {
        let mut seen = Vec::new();
        loop {
            match match next(&mut responses).await.response.unwrap() {
                TopicsResponse::Envelopes(batch) => show(&batch.envelopes),
                TopicsResponse::StatusUpdate(update) => format!("{:?}", update.status()),
            } {
                response if response == last => return seen.join(" "),
                response if response == "Waiting" => {}
                response => seen.push(response),
            }
        }
    };
    assert_eq!(until("CatchupComplete").await, "Started 100:2 100:3");
    assert_eq!(until("Waiting").await, "");
    publish(server.channel(), 100, &[3, 2]).await;
    assert_eq!(until("100:5").await, "");
}

async fn subscriptions_by_query_start_from_their_cursor_or_from_now(store: &Store) {
    let server = node(store, 100, &[]).await;
    publish(server.channel(), 100, &[1, 1]).await;
    let mut client = ReplicationApiClient::new(server.channel());
    let mut open = async |query: EnvelopesQuery| {
        let opened = client.subscribe_envelopes(SubscribeEnvelopesRequest { query: Some(query) }).await;
        let mut responses = opened.unwrap().into_inner();
        assert_eq!(next(&mut responses).await.envelopes, []);
        responses
    };
    let mut resumed = open(by_topics(&[1], &[(100, 1)])).await;
    let mut fresh = open(EnvelopesQuery { last_seen: None, ..by_originators(&[100], &[]) }).await;
    let filter = Some(OriginatorFilter { originator_node_ids: vec![100], last_seen: cursor(&[]) });
    let mut whole =
        client.subscribe_originators(SubscribeOriginatorsRequest { filter }).await.unwrap().into_inner();
    assert_eq!(next(&mut whole).await.envelopes, None);
    assert_eq!(show(&next(&mut whole).await.envelopes.unwrap().envelopes), "100:1 100:2");
    assert_eq!(show(&next(&mut resumed).await.envelopes), "100:2");

    publish(server.channel(), 100, &[2, 1]).await;
    assert_eq!(show(&next(&mut resumed).await.envelopes), "100:4");
    assert_eq!(show(&next(&mut fresh).await.envelopes), "100:3 100:4");
    assert_eq!(show(&next(&mut whole).await.envelopes.unwrap().envelopes), "100:3 100:4");
}

async fn bad_filters_are_refused(store: &Store) {
    let server = node(store, 100, &[]).await;
    let cases = [
        (EnvelopesQuery { originator_node_ids: vec![100], ..by_topics(&[1], &[]) }, "not both"),
        (by_topics(&[1; 10_001], &[]), "10001 topics"),
        (by_topics(&[1], &Vec::from_iter((0..101).map(|id| (id, 1)))), "101 entries"),
        (by_topics(&[1], &[(100, u64::MAX)]), "above the highest"),
        (EnvelopesQuery { topics: vec![vec![0; 129].into()], ..Default::default() }, "129 bytes"),
    ];
    for (query, cause) in cases {
        assert_refused(try_query(&server, query, 0).await, Code::InvalidArgument, cause);
    }
    let mut client = ReplicationApiClient::new(server.channel());
    let topics = client.subscribe_topics(SubscribeTopicsRequest::default()).await;
    assert_refused(topics, Code::InvalidArgument, "at least one filter");
    let envelopes =
        client.subscribe_envelopes(SubscribeEnvelopesRequest { query: Some(Default::default()) }).await;
    assert_refused(envelopes, Code::InvalidArgument, "a topic or an originator");
    let filter = Some(OriginatorFilter { originator_node_ids: vec![100], last_seen: None });
    let originators = client.subscribe_originators(SubscribeOriginatorsRequest { filter }).await;
    assert_refused(originators, Code::InvalidArgument, "needs last_seen");
}
