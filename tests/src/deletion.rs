//! Soft deletion, tombstones, and the retention set by stream metadata.

use kurrentdb::StreamPosition::{End, Start};
use kurrentdb::StreamState::{Any, NoStream, StreamExists, StreamRevision};
use kurrentdb::{Error, ReadStreamOptions, StreamMetadata, StreamMetadataResult, SubscribeToStreamOptions};
use leat_wire::event_store::client::streams::DeleteReq;
use leat_wire::event_store::client::streams::delete_req::Options;
use leat_wire::event_store::client::streams::delete_req::options::ExpectedStreamRevision;
use serde_json::json;
use tonic::Code::{FailedPrecondition, InvalidArgument};

use crate::harness::client::*;
use crate::harness::raw::{self, assert_refused, trailer};
use crate::harness::{Server, Store, eventually, on_both_stores};

on_both_stores!(
    a_deleted_stream_is_missing_until_it_is_written_again,
    a_deletion_checks_its_expectation,
    a_tombstone_is_final,
    a_tombstone_ends_a_live_subscription,
    retention_applies_when_reading,
    metadata_that_cannot_be_honoured_is_refused_on_every_api,
    events_expire,
    only_the_newest_metadata_counts,
    indexes_hide_at_once_what_the_log_still_shows,
);

async fn a_deleted_stream_is_missing_until_it_is_written_again(store: &Store) {
    let mut server = Server::start(store).await;
    append(&server.client(), "order-1", 2).await;
    delete(&server.client(), "order-1").await;
    server.restart().await;

    let client = server.client();
    let read = collect(client.read_stream("order-1", &Default::default()).await).await;
    assert!(matches!(read, Err(Error::ResourceNotFound)));
    assert!(matches!(
        append_expecting(&client, "order-1", StreamExists, events(1)).await,
        Err(Error::ResourceDeleted)
    ));
    let from_start = SubscribeToStreamOptions::default().start_from(Start);
    let mut subscription = client.subscribe_to_stream("order-1", &from_start).await;
    assert_eq!(labels(&history(&mut subscription).await), NOTHING);

    for (expected, revision) in [(NoStream, 2), (Any, 3), (StreamRevision(3), 4)] {
        append_expecting(&client, "order-1", expected, events(1)).await.unwrap();
        assert_eq!(revisions(&read_stream(&client, "order-1").await), [revision]);
        assert_eq!(revisions(&take(&mut subscription, 1).await), [revision]);
        delete(&client, "order-1").await;
    }
}

async fn a_deletion_checks_its_expectation(store: &Store) {
    let server = Server::start(store).await;
    append(&server.client(), "order-1", 2).await;
    for (stream, actual) in [("order-1", "1"), ("order-2", "-1")] {
        let expected_stream_revision = Some(ExpectedStreamRevision::Revision(0));
        let options = Options { stream_identifier: raw::identifier(stream), expected_stream_revision };
        let outcome = raw::streams(&server).delete(DeleteReq { options: Some(options) }).await;

        // The Python client matches the text, and the others the trailers.
        let text = format!(
            "Delete failed due to WrongExpectedVersion. Stream: {stream}, Expected version: 0, Actual version: {actual}"
        );
        let status = assert_refused(outcome, FailedPrecondition, &text);
        let trailers = ["exception", "stream-name", "expected-version", "actual-version"];
        assert_eq!(
            trailers.map(|name| trailer(&status, name)),
            ["wrong-expected-version", stream, "0", actual]
        );
    }
    assert_eq!(labels(&read_all(&server.client()).await), ["0@order-1", "1@order-1"]);
}

async fn a_tombstone_is_final(store: &Store) {
    let mut server = Server::start(store).await;
    append(&server.client(), "order-1", 2).await;
    tombstone(&server.client(), "order-1").await;
    tombstone(&server.client(), "never-written").await;
    server.restart().await;

    let client = server.client();
    for stream in ["order-1", "never-written"] {
        let text = format!("Event stream '{stream}' is deleted.");
        let outcomes = [
            raw::append(&server, stream, vec![raw::proposed("Happened", "")]).await.map(drop),
            raw::read(&server, raw::stream(stream)).await.map(drop),
            raw::read(&server, raw::subscription(raw::stream(stream))).await.map(drop),
        ];
        for outcome in outcomes {
            let status = assert_refused(outcome, FailedPrecondition, &text);
            assert_eq!(
                [trailer(&status, "exception"), trailer(&status, "stream-name")],
                ["stream-deleted", stream]
            );
        }
        let metadata = client.set_stream_metadata(stream, &Default::default(), &StreamMetadata::new()).await;
        assert!(matches!(metadata, Err(Error::ResourceDeleted)));
        assert!(matches!(
            client.delete_stream(stream, &Default::default()).await,
            Err(Error::ResourceDeleted)
        ));
    }
}

async fn a_tombstone_ends_a_live_subscription(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let mut subscription = client.subscribe_to_stream("order-1", &Default::default()).await;
    history(&mut subscription).await;
    tombstone(&client, "order-1").await;

    let marker = subscription.next().await.unwrap().event.unwrap();
    assert_eq!((marker.event_type.as_str(), marker.revision), ("$streamDeleted", i64::MAX as u64));
    assert!(matches!(subscription.next().await, Err(Error::ResourceDeleted)));
}

async fn retention_applies_when_reading(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 5).await;
    let cases: [(_, &[u64]); 8] = [
        (json!({ "$maxCount": 2 }), &[3, 4]),
        (json!({ "$tb": 2 }), &[2, 3, 4]),
        (json!({ "$tb": 4, "$maxCount": 3 }), &[4]),
        (json!({ "$tb": 1, "$maxCount": 3, "$maxAge": 3_600 }), &[2, 3, 4]),
        (json!({ "$tb": 5 }), &[]),
        (json!({ "$tb": 3, "$maxAge": 3_600.0 }), &[3, 4]),
        (json!({ "$tb": 1.0, "$maxCount": null }), &[1, 2, 3, 4]),
        (json!({ "$tb": 0 }), &[0, 1, 2, 3, 4]),
    ];
    for (metadata, visible) in cases {
        set_metadata(&client, "order-1", metadata.clone()).await;
        let from_end = ReadStreamOptions::default().position(End).backwards();
        let mut backwards = collect(client.read_stream("order-1", &from_end).await).await.unwrap();
        backwards.reverse();
        let from_start = SubscribeToStreamOptions::default().start_from(Start);
        let subscribed = history(&mut client.subscribe_to_stream("order-1", &from_start).await).await;

        for events in [
            read_stream(&client, "order-1").await,
            backwards,
            subscribed,
            read_index(&client, "$idx-all").await,
        ] {
            assert_eq!(revisions(&events), visible, "{metadata}");
        }
    }
}

async fn metadata_that_cannot_be_honoured_is_refused_on_every_api(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let native = leat_client::Client::builder(&format!("http://{}", server.address())).build().unwrap();
    append(&client, "order-1", 2).await;
    set_metadata(&client, "order-1", json!({ "$tb": 1 })).await;

    for (json, cause) in [
        (r#"{"$maxCount":"two"}"#, "$maxCount in stream metadata must be a whole number"),
        (r#"{"$tb":0,"$maxAge":1.5}"#, "not 1.5"),
        (r#"{"$maxAge":-1}"#, "not -1"),
        (r#"{"$maxCount":0}"#, "not 0"),
        ("[1]", "must be a JSON object"),
        ("{", "must be a JSON object"),
    ] {
        let mut proposed = raw::proposed("$metadata", json);
        proposed.metadata.insert("content-type".into(), "application/json".into());
        assert_refused(
            raw::append(&server, "$$order-1", vec![proposed.clone()]).await,
            InvalidArgument,
            cause,
        );

        let batch = crate::batch_appends::refusal_of(&server, "$$order-1", proposed).await;
        assert!(batch.contains(cause), "{batch}");

        let mut request = crate::atomic_appends::session_request("$$order-1", None, 1);
        request.records[0].data = json.into();
        assert_refused(crate::atomic_appends::session(&server, vec![request]).await, InvalidArgument, cause);

        let event = leat_client::NewEvent::json("$$order-1", "$metadata", json);
        let refusal = native.append(leat_client::Batch::new().event(event)).await.unwrap_err();
        assert_eq!(refusal.kind(), leat_client::ErrorKind::InvalidArgument);
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
    let binary = raw::append(&server, "$$order-1", vec![raw::proposed("$metadata", "{}")]).await;
    assert_refused(binary, InvalidArgument, "content type application/json");
    assert_eq!(revisions(&read_stream(&client, "order-1").await), [1]);
}

async fn events_expire(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 2).await;
    set_metadata(&client, "order-1", json!({ "$maxAge": 1 })).await;

    eventually("the events expire", async || read_stream(&client, "order-1").await.is_empty()).await;
    assert_eq!(labels(&read_index(&client, "$idx-ce-order").await), NOTHING);
    append_expecting(&client, "order-1", StreamRevision(1), events(1)).await.unwrap();
    set_metadata(&client, "order-1", json!({})).await;
    assert_eq!(revisions(&read_stream(&client, "order-1").await), [0, 1, 2]);
}

async fn only_the_newest_metadata_counts(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let newest = ReadStreamOptions::default().position(End).backwards();
    assert!(client.get_stream_metadata("order-1", &newest).await.unwrap().is_not_found());

    let metadata = StreamMetadata::builder().max_count(2).insert_custom_property("owner", "sales").build();
    set_metadata(&client, "order-1", json!({ "$tb": 100 })).await;
    client.set_stream_metadata("order-1", &Default::default(), &metadata).await.unwrap();
    append(&client, "order-1", 3).await;

    let StreamMetadataResult::Success(read) = client.get_stream_metadata("order-1", &newest).await.unwrap()
    else {
        panic!("the metadata is missing")
    };
    assert_eq!((read.version(), read.metadata()), (1, &metadata));
    assert_eq!(revisions(&read_stream(&client, "$$order-1").await), [1]);
    assert_eq!(revisions(&read_stream(&client, "order-1").await), [1, 2]);
}

async fn indexes_hide_at_once_what_the_log_still_shows(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for stream in ["order-1", "order-2", "order-3"] {
        append(&client, stream, 2).await;
    }
    delete(&client, "order-1").await;
    tombstone(&client, "order-2").await;
    set_metadata(&client, "order-3", json!({ "$maxCount": 1 })).await;

    for name in ["$idx-all", "$idx-ce-order", "$idx-et-Happened"] {
        assert_eq!(labels(&read_index(&client, name).await), ["1@order-3"], "{name}");
        let options = kurrentdb::SubscribeToAllOptions::default().position(Start).filter(index(name));
        assert_eq!(
            labels(&history(&mut client.subscribe_to_all(&options).await).await),
            ["1@order-3"],
            "{name}"
        );
    }
    let log = labels(&read_all(&client).await);
    assert_eq!(log[..2], ["0@order-1", "1@order-1"]);
    assert_eq!(log[6..], ["0@$$order-1", "9223372036854775807@order-2", "0@$$order-3"]);
}
