//! An append that is sent again is stored once, unless its original can no longer be seen.

use std::time::Duration;

use kurrentdb::{AppendToStreamOptions, Error, StreamState};
use serde_json::json;
use tonic::Code;

use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores, raw};

on_both_stores!(
    an_id_is_stored_again_once_its_original_is_hidden,
    a_retry_is_stored_once_though_retention_hid_its_start,
    a_retry_of_any_size_is_recognised_after_a_restart,
    no_append_passes_for_a_tombstone,
);

async fn an_id_is_stored_again_once_its_original_is_hidden(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for (stream, expected) in [("any", StreamState::Any), ("none", StreamState::NoStream)] {
        let sent = events(1);
        append_expecting(&client, stream, expected, sent.clone()).await.unwrap();
        delete(&client, stream).await;
        for _ in 0..2 {
            append_expecting(&client, stream, expected, sent.clone()).await.unwrap();
            assert_eq!(revisions(&read_stream(&client, stream).await), [1]);
        }
        set_metadata(&client, stream, json!({ "$tb": 2 })).await;
        let exact = append_expecting(&client, stream, StreamState::StreamRevision(0), sent.clone()).await;
        assert!(matches!(exact, Err(Error::WrongExpectedVersion { .. })), "{exact:?}");
        append_events(&client, stream, sent).await;
        assert_eq!(revisions(&read_stream(&client, stream).await), [2]);
    }
}

async fn a_retry_is_stored_once_though_retention_hid_its_start(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    set_metadata(&client, "s", json!({ "$maxCount": 1 })).await;
    let sent = events(3);
    for _ in 0..2 {
        assert_eq!(append_events(&client, "s", sent.clone()).await.next_expected_version, 2);
    }
}

async fn a_retry_of_any_size_is_recognised_after_a_restart(store: &Store) {
    let mut server = Server::start(store).await;
    let appends = [("small", events(2)), ("large", events(40_000))];
    // The client's default deadline is too short for so many events in a debug build.
    let options = AppendToStreamOptions::default().deadline(Duration::from_secs(120));
    for round in 0..2 {
        if round > 0 {
            server.restart().await;
        }
        for ((stream, sent), position) in appends.iter().zip([2, 40_002]) {
            let answer = server.client().append_to_stream(*stream, &options, sent.clone()).await.unwrap();
            assert_eq!(answer.position.commit, position);
        }
    }
    assert_eq!(append(&server.client(), "last", 1).await.position.commit, 40_003);
}

async fn no_append_passes_for_a_tombstone(store: &Store) {
    let server = Server::start(store).await;
    let refused = raw::append(&server, "s", vec![raw::proposed("$streamDeleted", "")]).await;
    raw::assert_refused(refused, Code::InvalidArgument, "tombstone");
}
