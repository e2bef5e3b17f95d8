//! Scavenging removes hidden events, and nothing that a reader relies on.

use futures_util::future::join_all;
use kurrentdb::StreamPosition::Position as At;
use kurrentdb::{Client, Error, ReadAllOptions, StreamState, SubscribeToAllOptions, SubscriptionFilter};
use leat_wire::event_store::client::operations::operations_client::OperationsClient;
use leat_wire::event_store::client::operations::scavenge_resp::ScavengeResult;
use leat_wire::event_store::client::operations::{
    ScavengeResp, StartScavengeReq, StopScavengeReq, stop_scavenge_req,
};
use serde_json::json;
use tonic::{Code, Status};

use crate::harness::client::*;
use crate::harness::{Server, Store, eventually, on_both_stores, raw};

on_both_stores!(
    only_hidden_events_go,
    no_number_is_used_again,
    a_scavenge_can_be_stopped_and_survives_a_kill,
    a_schedule_scavenges_beside_live_traffic,
);

async fn start(server: &Server) -> ScavengeResp {
    let request = StartScavengeReq { options: Some(Default::default()) };
    OperationsClient::new(server.channel()).start_scavenge(request).await.unwrap().into_inner()
}

/// Runs a scavenge to its end.
pub async fn scavenge(server: &Server) {
    let completed = || server.log().matches("scavenge complete").count();
    let before = completed();
    assert_eq!(start(server).await.scavenge_result(), ScavengeResult::Started);
    eventually("the scavenge is complete", async || completed() > before).await;
}

async fn stop(server: &Server, id: &str) -> Result<ScavengeResult, Status> {
    let request =
        StopScavengeReq { options: Some(stop_scavenge_req::Options { scavenge_id: id.to_owned() }) };
    Ok(OperationsClient::new(server.channel()).stop_scavenge(request).await?.get_ref().scavenge_result())
}

/// The first `count` events of the type `Happened` that `$all` still shows.
async fn stored(client: &Client, count: usize) -> Vec<String> {
    let filter = SubscriptionFilter::on_event_type().add_prefix("Happened");
    labels(
        &collect(client.read_all(&ReadAllOptions::default().filter(filter).max_count(count)).await)
            .await
            .unwrap(),
    )
}

async fn until_only(client: &Client, left: &[&str]) {
    eventually(&format!("only {left:?} are left"), async || stored(client, left.len() + 1).await == left)
        .await;
}

async fn only_hidden_events_go(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for stream in ["kept", "deleted", "tombstoned", "capped", "truncated", "expired", "young", "revived"] {
        append(&client, stream, 2).await;
    }
    set_metadata(&client, "expired", json!({ "$maxAge": 1 })).await;
    set_metadata(&client, "young", json!({ "$maxAge": 3_600 })).await;
    set_metadata(&client, "capped", json!({ "$maxCount": 1 })).await;
    set_metadata(&client, "truncated", json!({ "$tb": 1 })).await;
    tombstone(&client, "tombstoned").await;
    delete(&client, "deleted").await;
    delete(&client, "revived").await;
    append(&client, "revived", 1).await;
    eventually("the events expire", async || read_stream(&client, "expired").await.is_empty()).await;

    assert_eq!(start(&server).await.scavenge_result(), ScavengeResult::Started);
    until_only(&client, &["0@kept", "1@kept", "1@capped", "1@truncated", "0@young", "1@young", "2@revived"])
        .await;

    let read = async |stream| collect(client.read_stream(stream, &Default::default()).await).await;
    assert!(matches!(read("tombstoned").await, Err(Error::ResourceDeleted)));
    assert!(matches!(read("deleted").await, Err(Error::ResourceNotFound)));
    assert_eq!(labels(&read("expired").await.unwrap()), NOTHING);
}

async fn no_number_is_used_again(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    // The metadata goes first, so that the newest row of the whole log is among those removed.
    set_metadata(&client, "order-1", json!({ "$tb": 3 })).await;
    let saved = append(&client, "order-1", 1).await.position;
    let head = append(&client, "order-1", 2).await.position;
    start(&server).await;
    until_only(&client, &[]).await;
    server.restart().await;

    let client = server.client();
    let mut subscriptions = Vec::new();
    for start in [saved, head] {
        let mut subscription =
            client.subscribe_to_all(&SubscribeToAllOptions::default().position(At(start))).await;
        assert_eq!(labels(&history(&mut subscription).await), NOTHING);
        subscriptions.push(subscription);
    }
    let next = append_expecting(&client, "order-1", StreamState::StreamRevision(2), events(1)).await.unwrap();
    assert!(next.position > head);
    for mut subscription in subscriptions {
        assert_eq!(labels(&take(&mut subscription, 1).await), ["3@order-1"]);
    }
    for links in ["$ce-order", "$et-Happened"] {
        assert_eq!(revisions(&read_stream(&client, links).await), [3], "{links}");
    }
}

async fn a_scavenge_can_be_stopped_and_survives_a_kill(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    // Enough separate steps that the scavenge outlasts a few calls by far.
    join_all((0..1_000).map(async |n| {
        append(&client, &format!("order-{n}"), 5).await;
        delete(&client, &format!("order-{n}")).await;
    }))
    .await;
    append(&client, "kept", 1).await;

    let first = start(&server).await.scavenge_id;
    let again = start(&server).await;
    assert_eq!((again.scavenge_result(), &again.scavenge_id), (ScavengeResult::InProgress, &first));
    assert_eq!(stop(&server, &first).await.unwrap(), ScavengeResult::Stopped);
    let status = raw::assert_refused(stop(&server, &first).await, Code::NotFound, "no scavenge");
    assert_eq!(raw::trailer(&status, "exception"), "scavenge-not-found");

    assert_eq!(start(&server).await.scavenge_result(), ScavengeResult::Started);
    server.kill().await;
    assert!(!server.log().contains("scavenge complete"), "the kill came too late to prove anything");
    server.start_again().await;
    until_only(&server.client(), &["0@kept"]).await;
}

async fn a_schedule_scavenges_beside_live_traffic(store: &Store) {
    let server = Server::start_with(&store.url(), &["--scavenge-every", "10ms"]).await;
    let client = server.client();
    set_metadata(&client, "meter-1", json!({ "$maxCount": 1 })).await;
    for revision in 0..100 {
        let expected =
            if revision == 0 { StreamState::NoStream } else { StreamState::StreamRevision(revision - 1) };
        append_expecting(&client, "meter-1", expected, events(1)).await.unwrap();
        assert_eq!(revisions(&read_stream(&client, "meter-1").await), [revision]);
    }
    until_only(&client, &["99@meter-1"]).await;
}
