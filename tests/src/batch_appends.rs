//! BatchAppend: many appends on one call, as the .NET, Node.js and Python clients send them.

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use kurrentdb::StreamState;
use leat_wire::event_store::client::streams::batch_append_req::options::{
    DeadlineOption, ExpectedStreamPosition as Expected,
};
use leat_wire::event_store::client::streams::batch_append_req::{Options, ProposedMessage};
use leat_wire::event_store::client::streams::{
    BatchAppendReq, BatchAppendResp, append_req, batch_append_resp,
};
use leat_wire::event_store::client::wrong_expected_version::CurrentStreamRevisionOption;
use leat_wire::event_store::client::{BadRequest, StreamDeleted, Timeout, WrongExpectedVersion};
use leat_wire::leat::kurrent::Code;
use prost::Message;
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores, raw, run};

on_both_stores!(
    the_official_client_shares_one_call,
    parts_of_batches_may_interleave,
    a_refused_batch_leaves_the_call_open,
    a_batch_past_its_deadline_stores_nothing,
    options_in_a_later_part_end_the_call,
);

fn part(batch: u128, types: &[&str], is_final: bool) -> BatchAppendReq {
    let proposed = types.iter().map(|event_type| {
        let event = raw::proposed(event_type, "");
        ProposedMessage { id: event.id, metadata: event.metadata, ..Default::default() }
    });
    let correlation_id = raw::id(Uuid::from_u128(batch));
    BatchAppendReq { correlation_id, options: None, proposed_messages: proposed.collect(), is_final }
}

fn first_part(stream: &str, expected: Expected, part: BatchAppendReq) -> BatchAppendReq {
    let options = Options {
        stream_identifier: raw::identifier(stream),
        expected_stream_position: Some(expected),
        deadline_option: None,
    };
    BatchAppendReq { options: Some(options), ..part }
}

/// Sends the parts and ends the call's input at once. The answers must still come.
async fn exchange(server: &Server, parts: Vec<BatchAppendReq>) -> Vec<BatchAppendResp> {
    let answers = raw::streams(server).batch_append(tokio_stream::iter(parts)).await.unwrap();
    answers.into_inner().try_collect().await.unwrap()
}

fn answer(answers: &[BatchAppendResp], batch: u128) -> &BatchAppendResp {
    answers.iter().find(|answer| answer.correlation_id == raw::id(Uuid::from_u128(batch))).unwrap()
}

#[track_caller]
fn reason<M: Message + Default>(answer: &BatchAppendResp, code: Code, name: &str) -> M {
    let Some(batch_append_resp::Result::Error(status)) = &answer.result else { panic!("{answer:?}") };
    let details = status.details.as_ref().unwrap();
    assert!(status.code() == code && status.message.starts_with(name), "{status:?}");
    assert_eq!(details.type_url, format!("type.googleapis.com/event_store.client.{name}"));
    M::decode(&details.value[..]).unwrap()
}

/// Why a batch of this one event is refused as a bad request.
pub async fn refusal_of(server: &Server, stream: &str, event: append_req::ProposedMessage) -> String {
    let event =
        ProposedMessage { id: event.id, metadata: event.metadata, data: event.data, ..Default::default() };
    let batch = BatchAppendReq { proposed_messages: vec![event], ..part(1, &[], true) };
    let answers = exchange(server, vec![first_part(stream, Expected::Any(()), batch)]).await;
    reason::<BadRequest>(answer(&answers, 1), Code::InvalidArgument, "BadRequest").message
}

async fn the_official_client_shares_one_call(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let call = client.batch_append(&Default::default()).await.unwrap();
    let answers = join_all(
        (1..=50).map(|n| call.append_to_stream(format!("order-{n}"), StreamState::NoStream, events(n))),
    );

    for (revision, answer) in answers.await.into_iter().map(Result::unwrap).enumerate() {
        assert_eq!(answer.stream_name(), format!("order-{}", revision + 1));
        assert_eq!(answer.current_revision(), Some(revision as u64));
    }
    assert_eq!(read_all(&client).await.len(), 50 * 51 / 2);
}

async fn parts_of_batches_may_interleave(store: &Store) {
    let server = Server::start(store).await;
    let parts = vec![
        first_part("order-1", Expected::NoStream(()), part(1, &["A"], false)),
        first_part("order-2", Expected::NoStream(()), part(2, &["B"], false)),
        first_part("order-3", Expected::NoStream(()), part(3, &["NeverFinished"], false)),
        part(4, &["NeverBegun"], true),
        part(2, &["C"], true),
        part(1, &["D", "E"], true),
    ];
    let answers = exchange(&server, parts).await;

    for (batch, stream) in [(1, "order-1"), (2, "order-2")] {
        assert!(matches!(answer(&answers, batch).result, Some(batch_append_resp::Result::Success(_))));
        assert_eq!(answer(&answers, batch).stream_identifier, raw::identifier(stream));
    }
    let log = read_all(&server.client()).await;
    let types: Vec<_> = log.iter().map(|event| event.get_original_event().event_type.as_str()).collect();
    assert_eq!(types, ["B", "C", "A", "D", "E"]);
}

async fn a_refused_batch_leaves_the_call_open(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 2).await;
    tombstone(&client, "gone").await;
    let parts = vec![
        first_part("order-1", Expected::StreamPosition(7), part(1, &["A"], true)),
        first_part("gone", Expected::Any(()), part(2, &["A"], true)),
        first_part("order-2", Expected::Any(()), part(3, &["A", ""], false)),
        part(3, &["B"], true),
        first_part("order-1", Expected::StreamPosition(1), part(4, &["A"], true)),
    ];
    let answers = exchange(&server, parts).await;

    assert_eq!(answers.len(), 4);
    let conflict: WrongExpectedVersion =
        reason(answer(&answers, 1), Code::AlreadyExists, "WrongExpectedVersion");
    assert!(matches!(
        conflict.current_stream_revision_option,
        Some(CurrentStreamRevisionOption::CurrentStreamRevision(1))
    ));
    let deleted: StreamDeleted = reason(answer(&answers, 2), Code::NotFound, "StreamDeleted");
    assert_eq!(deleted.stream_identifier, raw::identifier("gone"));
    let bad: BadRequest = reason(answer(&answers, 3), Code::InvalidArgument, "BadRequest");
    assert!(bad.message.contains("empty"), "{bad:?}");
    assert_eq!(labels(&read_index(&client, "$idx-all").await), ["0@order-1", "1@order-1", "2@order-1"]);
}

/// A whole batch of one event.
fn due(batch: u128, stream: &str, deadline: DeadlineOption) -> BatchAppendReq {
    let mut request = first_part(stream, Expected::Any(()), part(batch, &["A"], true));
    request.options.as_mut().unwrap().deadline_option = Some(deadline);
    request
}

fn timeout_message(answer: &BatchAppendResp) -> &str {
    let Timeout {} = reason(answer, Code::DeadlineExceeded, "Timeout");
    let Some(batch_append_resp::Result::Error(status)) = &answer.result else { panic!("{answer:?}") };
    &status.message
}

async fn a_batch_past_its_deadline_stores_nothing(store: &Store) {
    let server = Server::start(store).await;
    let at = |time: SystemTime| DeadlineOption::Deadline21100(time.into());
    let within = |seconds| DeadlineOption::Deadline(prost_types::Duration { seconds, nanos: 0 });
    let parts = vec![
        due(1, "late-1", at(SystemTime::now() - Duration::from_secs(10))),
        due(2, "late-2", within(-10)),
        due(3, "order-1", at(SystemTime::now() + Duration::from_secs(600))),
        due(4, "order-2", within(i64::MAX)),
        due(
            5,
            "order-3",
            DeadlineOption::Deadline21100(prost_types::Timestamp { seconds: i64::MAX, nanos: 0 }),
        ),
    ];
    let answers = exchange(&server, parts).await;

    for batch in [1, 2] {
        assert!(timeout_message(answer(&answers, batch)).contains("nothing was written"));
    }
    assert_eq!(labels(&read_all(&server.client()).await), ["0@order-1", "0@order-2", "0@order-3"]);
}

#[test]
fn a_batch_is_answered_at_its_deadline_while_the_database_holds_it_up() {
    run(async {
        let store = Store::postgres().await;
        let server = Server::start(&store).await;
        let mut database = PgConnection::connect(&store.url()).await.unwrap();
        sqlx::raw_sql("BEGIN; LOCK TABLE leat.log IN SHARE MODE").execute(&mut database).await.unwrap();
        let parts = vec![
            first_part("patient", Expected::Any(()), part(1, &["A"], true)),
            due(2, "hasty", DeadlineOption::Deadline(Duration::from_millis(500).try_into().unwrap())),
        ];
        let mut answers =
            raw::streams(&server).batch_append(tokio_stream::iter(parts)).await.unwrap().into_inner();

        let first = answers.message().await.unwrap().unwrap();
        assert_eq!(first.stream_identifier, raw::identifier("hasty"));
        assert!(timeout_message(&first).contains("may or may not be stored"), "{first:?}");
        database.close().await.unwrap();
        let second = answers.message().await.unwrap().unwrap();
        assert!(matches!(second.result, Some(batch_append_resp::Result::Success(_))), "{second:?}");
    });
}

async fn options_in_a_later_part_end_the_call(store: &Store) {
    let server = Server::start(store).await;
    let parts = vec![
        first_part("order-1", Expected::Any(()), part(1, &["A"], true)),
        first_part("order-2", Expected::Any(()), part(2, &["B"], false)),
        first_part("order-3", Expected::Any(()), part(2, &["C"], true)),
    ];
    let mut answers =
        raw::streams(&server).batch_append(tokio_stream::iter(parts)).await.unwrap().into_inner();

    let stored = answers.message().await.unwrap().unwrap();
    assert!(matches!(stored.result, Some(batch_append_resp::Result::Success(_))), "{stored:?}");
    raw::assert_refused(answers.message().await, tonic::Code::InvalidArgument, "only the first part");
    assert_eq!(labels(&read_all(&server.client()).await), ["0@order-1"]);
}
