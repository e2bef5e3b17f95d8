//! Envelopes are events in the same log as all others.

use leat_wire::event_store::client::operations::StartScavengeReq;
use leat_wire::event_store::client::operations::operations_client::OperationsClient;
use prost::Message;
use sqlx::{Connection, PgConnection};

use super::client::*;
use super::following::{foreign, older_node};
use crate::groups;
use crate::harness::client::{append_events, event, read_stream};
use crate::harness::{Store, eventually, on_both_stores, run};

on_both_stores!(
    a_consumer_group_shares_the_group_messages_among_workers,
    no_other_api_changes_an_envelope_stream_and_xmtp_reaches_no_other,
    an_expired_envelope_is_readable_until_a_scavenge,
);

fn stream_of(number: u32) -> String {
    format!("xmtp.group-{number:032x}")
}

async fn a_consumer_group_shares_the_group_messages_among_workers(store: &Store) {
    const SOURCE: &str = "$idx-ce-xmtp.group";
    let server = node(store, 100, &[]).await;
    let client = server.client();
    let mut published = publish(server.channel(), 100, &[1, 2]).await;
    append_events(&client, "order-1", vec![event("Placed")]).await;
    groups::create(&client, SOURCE, groups::from_start()).await;
    let mut workers = [groups::join(&client, SOURCE, 2).await, groups::join(&client, SOURCE, 2).await];
    published.extend(publish(server.channel(), 100, &[3, 1]).await);

    let mut received = Vec::new();
    for worker in &mut workers {
        let share = groups::receive(worker, 2).await;
        let data = share.iter().map(|event| event.get_original_event().data.clone());
        received.extend(data.map(|data| OriginatorEnvelope::decode(data).unwrap()));
    }
    received.sort_by_key(|envelope| unsigned(envelope).originator_sequence_id);
    assert_eq!(received, published);
}

async fn no_other_api_changes_an_envelope_stream_and_xmtp_reaches_no_other(store: &Store) {
    let server = node(store, 100, &[]).await;
    let (client, name) = (server.client(), stream_of(1));
    let request = SubscribeEnvelopesRequest { query: Some(by_originators(&[100], &[])) };
    let mut all =
        ReplicationApiClient::new(server.channel()).subscribe_envelopes(request).await.unwrap().into_inner();
    assert_eq!(all.message().await.unwrap().unwrap().envelopes, []);
    append_events(&client, "order-1", vec![event("xmtp.envelope")]).await;
    let published = publish(server.channel(), 100, &[1]).await;
    assert_eq!(all.message().await.unwrap().unwrap().envelopes, published);
    let by_name = EnvelopesQuery { topics: vec!["order-1".into(), "\0order-1".into()], ..Default::default() };
    assert_eq!(query(&server, by_name).await, []);

    let refusals = [
        client.append_to_stream(name.as_str(), &Default::default(), event("Forged")).await.err(),
        client.append_to_stream(stream_of(2), &Default::default(), event("Forged")).await.err(),
        client.append_to_stream(format!("$${name}"), &Default::default(), event("$metadata")).await.err(),
        client.delete_stream(name.as_str(), &Default::default()).await.err(),
        client.tombstone_stream(name.as_str(), &Default::default()).await.err(),
    ];
    for refusal in refusals {
        assert!(format!("{refusal:?}").contains("only the XMTP API writes"), "{refusal:?}");
    }
    let [stored] = &read_stream(&client, &name).await[..] else { panic!("expected one event") };
    assert_eq!(stored.get_original_event().event_type, "xmtp.envelope");
    assert_eq!(stored.get_original_event().data, published[0].encode_to_vec());
}

async fn an_expired_envelope_is_readable_until_a_scavenge(store: &Store) {
    let paid = paid_by(1, 200, &group_message(1, 1, 0));
    let peer =
        older_node(vec![foreign(0, 1, 5, &paid), foreign(200, 1, 0, &paid), foreign(200, 2, 5, &paid)]);
    let server = node(store, 100, &["--xmtp-follow", &format!("0,200={peer}")]).await;
    let stored = async || show(&query(&server, by_topics(&[1], &[])).await);
    eventually("the peer is copied", async || stored().await == "0:1 200:1 200:2").await;
    publish(server.channel(), 100, &[1]).await;
    let scavenge = StartScavengeReq { options: Some(Default::default()) };
    OperationsClient::new(server.channel()).start_scavenge(scavenge).await.unwrap();
    eventually("the expired one is gone", async || stored().await == "0:1 200:1 100:1").await;
}

#[test]
fn subscribing_stores_nothing_and_a_wave_passes_over_a_damaged_row() {
    run(async {
        let store = Store::postgres().await;
        let server = node(&store, 100, &[]).await;
        publish(server.channel(), 100, &[1, 1, 1, 2]).await;
        let mut database = PgConnection::connect(&store.url()).await.unwrap();
        let damage = r"UPDATE leat.log SET data = '\xff' WHERE sequence IN (2, 4)";
        sqlx::query(damage).execute(&mut database).await.unwrap();

        let mut stream = Stream::open(&server).await;
        assert_eq!(stream.apply(mutate(1, vec![from(1, &[])], &[])).await, "1/100:1 1/100:3 live[1]");
        assert_eq!(stream.apply(mutate(2, vec![from(2, &[]), from(3, &[])], &[])).await, "live[2, 3]");
        let streams = sqlx::query_scalar::<_, String>("SELECT name FROM leat.streams ORDER BY name");
        assert_eq!(streams.fetch_all(&mut database).await.unwrap(), [stream_of(1), stream_of(2)]);
    });
}
