//! Appends to one stream: what is stored, expectations, and retries.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use kurrentdb::StreamState::{Any, NoStream, StreamExists, StreamRevision};
use kurrentdb::{CurrentRevision, Error, EventData, WriteResult};
use uuid::Uuid;

use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores};

on_both_stores!(
    an_event_reads_back_as_it_was_sent,
    expectations_are_checked,
    one_of_many_racing_writers_wins,
    concurrent_appends_stay_whole_and_in_one_order,
    a_retry_at_a_revision_writes_nothing,
    a_retry_without_a_revision_writes_nothing_even_after_a_kill,
    an_empty_append_only_checks,
    names_are_only_text,
);

#[track_caller]
fn conflict(outcome: kurrentdb::Result<WriteResult>) -> CurrentRevision {
    match outcome {
        Err(Error::WrongExpectedVersion { current, .. }) => current,
        other => panic!("{other:?} is no conflict"),
    }
}

async fn an_event_reads_back_as_it_was_sent(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let (id, every_byte) = (Uuid::new_v4(), Vec::from_iter(0..=u8::MAX));
    let binary = EventData::binary("Scanned", every_byte.clone().into()).id(id).metadata("\0not json".into());
    let before = SystemTime::now() - Duration::from_secs(1);
    let written = append_events(&client, "order-1", vec![event("Placed"), binary]).await;

    let read = read_stream(&client, "order-1").await;
    let [json, binary] = [0, 1].map(|revision| read[revision].get_original_event());
    assert_eq!((json.event_type.as_str(), json.is_json, &json.data[..]), ("Placed", true, &b"{}"[..]));
    assert_eq!((binary.id, binary.is_json, &binary.data[..]), (id, false, &every_byte[..]));
    assert_eq!(binary.custom_metadata, "\0not json");
    assert!((before..=SystemTime::now()).contains(&SystemTime::from(binary.created)), "{}", binary.created);
    // Clients take position 0 to mean the start.
    assert!(0 < json.position.commit && json.position < binary.position);
    assert_eq!((written.next_expected_version, written.position), (1, binary.position));
    assert_eq!(read[1].commit_position, Some(binary.position.commit));
}

async fn expectations_are_checked(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let attempt = async |expected| append_expecting(&client, "order-1", expected, events(2)).await;

    for expected in [StreamExists, StreamRevision(0)] {
        assert_eq!(conflict(attempt(expected).await), CurrentRevision::NoStream);
    }
    assert_eq!(attempt(NoStream).await.unwrap().next_expected_version, 1);
    for expected in [NoStream, StreamRevision(0), StreamRevision(2), StreamRevision(i64::MAX as u64 - 1)] {
        assert_eq!(conflict(attempt(expected).await), CurrentRevision::Current(1));
    }
    for (expected, last) in [(StreamRevision(1), 3), (StreamExists, 5), (Any, 7)] {
        assert_eq!(attempt(expected).await.unwrap().next_expected_version, last);
    }
    assert_eq!(revisions(&read_all(&client).await), Vec::from_iter(0..8));
}

async fn one_of_many_racing_writers_wins(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for expected in [NoStream, StreamRevision(0), StreamRevision(1)] {
        let outcomes =
            join_all((0..32).map(|_| append_expecting(&client, "seat-1", expected, events(1)))).await;
        let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
        assert_eq!(won.len(), 1);
        let winner = CurrentRevision::Current(won[0].as_ref().unwrap().next_expected_version);
        assert!(lost.into_iter().all(|outcome| conflict(outcome) == winner));
    }
    assert_eq!(revisions(&read_all(&client).await), [0, 1, 2]);
}

async fn concurrent_appends_stay_whole_and_in_one_order(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    join_all((0..64).map(async |writer| {
        for _ in 0..5 {
            let parts = (0..3).map(|_| event(&format!("By{writer}"))).collect();
            append_events(&client, &format!("order-{}", writer % 4), parts).await;
        }
    }))
    .await;

    let log = read_all(&client).await;
    assert_eq!(log.len(), 64 * 5 * 3);
    assert!(positions(&log).is_sorted_by(|a, b| a < b));
    for parts in log.chunks(3) {
        let writer = &parts[0].get_original_event().event_type;
        assert!(parts.iter().all(|part| part.get_original_event().event_type == *writer));
    }
    assert_eq!(revisions(&read_stream(&client, "order-3").await), Vec::from_iter(0..16 * 5 * 3));
}

async fn a_retry_at_a_revision_writes_nothing(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let (first, second) = (events(2), events(2));
    let attempt = async |expected, events| append_expecting(&client, "order-1", expected, events).await;
    let answers = [attempt(NoStream, first.clone()).await, attempt(StreamRevision(1), second.clone()).await];
    let [first_answer, second_answer] = answers.map(|answer| answer.unwrap().position);
    append(&client, "order-1", 1).await;

    // The answers are the original ones, not the stream's end.
    assert_eq!(attempt(NoStream, first.clone()).await.unwrap().position, first_answer);
    assert_eq!(attempt(StreamRevision(1), second.clone()).await.unwrap().position, second_answer);
    assert_eq!(attempt(NoStream, first[..1].to_vec()).await.unwrap().next_expected_version, 0);
    conflict(attempt(NoStream, vec![first[0].clone(), event("Other")]).await);
    conflict(attempt(StreamRevision(0), second).await);
    assert_eq!(read_all(&client).await.len(), 5);

    // At the stream's end the same ids are new events.
    assert_eq!(attempt(StreamRevision(4), first).await.unwrap().next_expected_version, 6);
}

async fn a_retry_without_a_revision_writes_nothing_even_after_a_kill(store: &Store) {
    let mut server = Server::start(store).await;
    let sent = events(2);
    let answer = append_events(&server.client(), "order-1", sent.clone()).await.position;
    assert_eq!(append_events(&server.client(), "order-1", sent.clone()).await.position, answer);
    server.restart().await;

    let client = server.client();
    assert_eq!(append_events(&client, "order-1", sent.clone()).await.position, answer);
    conflict(append_expecting(&client, "order-1", Any, vec![sent[0].clone(), event("Other")]).await);
    append_events(&client, "order-2", sent).await;
    assert_eq!(labels(&read_all(&client).await), ["0@order-1", "1@order-1", "0@order-2", "1@order-2"]);
}

async fn an_empty_append_only_checks(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 2).await;

    let checked = append_expecting(&client, "order-1", StreamRevision(1), vec![]).await.unwrap();
    assert_eq!(checked.next_expected_version, 1);
    conflict(append_expecting(&client, "order-1", NoStream, vec![]).await);
    append_expecting(&client, "order-2", NoStream, vec![]).await.unwrap();
    assert_eq!(labels(&read_all(&client).await), ["0@order-1", "1@order-1"]);
}

async fn names_are_only_text(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    // Hex of random bytes, which a database cannot compress much to fit an index.
    let longest: String = (0..100).map(|_| Uuid::new_v4().simple().to_string()[..20].to_owned()).collect();
    let names = [
        "a",
        "A",
        "a ",
        "%",
        "_",
        "'); --",
        "\\",
        "a@b",
        "line\nbreak",
        "заказ-🧾",
        "\u{e9}",
        "e\u{301}",
        &longest,
    ];
    for name in names {
        append_expecting(&client, name, NoStream, vec![event(name)]).await.unwrap();
    }
    for name in names {
        let read = read_stream(&client, name).await;
        assert_eq!(labels(&read), [format!("0@{name}")]);
        assert_eq!(read[0].get_original_event().event_type, name);
        // With its prefix, the longest type would make too long a name for an index.
        if name != longest {
            assert_eq!(labels(&read_index(&client, &format!("$idx-et-{name}")).await), labels(&read));
        }

        // Such a name travels in the error's trailers too.
        tombstone(&client, name).await;
        assert!(matches!(append_expecting(&client, name, Any, events(1)).await, Err(Error::ResourceDeleted)));
    }
}
