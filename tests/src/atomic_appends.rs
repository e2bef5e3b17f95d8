//! The v2 API: appends that are atomic across streams, with consistency checks and rich errors.

use futures_util::future::join_all;
use leat_wire::kurrentdb::protocol::v2::streams::consistency_check::{self, StreamStateCheck};
use leat_wire::kurrentdb::protocol::v2::streams::errors::*;
use leat_wire::kurrentdb::protocol::v2::streams::streams_service_client::StreamsServiceClient;
use leat_wire::kurrentdb::protocol::v2::streams::*;
use prost::Message;
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::StatusExt;
use uuid::Uuid;

use crate::harness::client::*;
use crate::harness::raw::{MIB, assert_refused};
use crate::harness::{Server, Store, on_both_stores};

on_both_stores!(
    a_session_writes_its_streams_in_order,
    a_refused_session_writes_nothing,
    records_interleave_and_keep_their_properties,
    every_failed_check_is_reported,
    a_check_on_another_stream_is_atomic_with_the_write,
    a_retry_writes_nothing,
    bad_records_are_refused,
);

const NO_STREAM: i64 = -1;
const ANY: i64 = -2;
const EXISTS: i64 = -4;
const DELETED: i64 = -5;
const TOMBSTONED: i64 = -6;

fn record(stream: &str) -> AppendRecord {
    AppendRecord {
        record_id: Some(Uuid::new_v4().to_string()),
        schema: Some(SchemaInfo { format: SchemaFormat::Json.into(), name: "Happened".to_owned(), id: None }),
        data: "{}".into(),
        stream: stream.to_owned(),
        ..Default::default()
    }
}

pub fn session_request(stream: &str, expected_revision: Option<i64>, count: usize) -> AppendRequest {
    AppendRequest {
        stream: stream.to_owned(),
        records: (0..count).map(|_| record("")).collect(),
        expected_revision,
    }
}

pub async fn session(server: &Server, requests: Vec<AppendRequest>) -> Result<AppendSessionResponse, Status> {
    Ok(StreamsServiceClient::new(server.channel())
        .append_session(tokio_stream::iter(requests))
        .await?
        .into_inner())
}

async fn append_records(
    server: &Server,
    records: Vec<AppendRecord>,
    checks: &[(&str, i64)],
) -> Result<AppendRecordsResponse, Status> {
    let checks = checks.iter().map(|&(stream, expected_state)| {
        let check = StreamStateCheck { stream: stream.to_owned(), expected_state };
        ConsistencyCheck { r#type: Some(consistency_check::Type::StreamState(check)) }
    });
    let request = AppendRecordsRequest { records, checks: checks.collect() };
    Ok(StreamsServiceClient::new(server.channel()).append_records(request).await?.into_inner())
}

/// The typed detail of a refusal. Clients differ in which part of the rich status they trust, so all must agree.
#[track_caller]
fn detail<M: Message + Default>(outcome: Result<impl Sized, Status>, code: Code, reason: &str) -> M {
    let status = assert_refused(outcome, code, "");
    assert_eq!(status.get_details_error_info().unwrap().reason, reason);
    let rich = tonic_types::Status::decode(status.details()).unwrap();
    assert_eq!((rich.code, rich.message.as_str()), (code as i32, status.message()));
    let last = rich.details.last().unwrap();
    assert_eq!(last.type_url.rsplit('.').next(), std::any::type_name::<M>().rsplit("::").next());
    M::decode(&last.value[..]).unwrap()
}

async fn a_session_writes_its_streams_in_order(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "b", 1).await;
    let requests = vec![
        session_request("b", Some(0), 2),
        session_request("a", Some(NO_STREAM), 1),
        session_request("A", None, 1),
    ];
    let answer = session(&server, requests).await.unwrap();

    let ends = Vec::from_iter(answer.output.iter().map(|end| (end.stream.as_str(), end.stream_revision)));
    assert_eq!(ends, [("b", 2), ("a", 0), ("A", 0)]);
    let log = read_all(&client).await;
    assert_eq!(labels(&log), ["0@b", "1@b", "2@b", "0@a", "0@A"]);
    assert_eq!(answer.position as u64, positions(&log)[4]);
}

async fn a_refused_session_writes_nothing(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "b", 2).await;
    tombstone(&client, "gone").await;
    let with = async |second| session(&server, vec![session_request("a", Some(ANY), 1), second]).await;

    let outcome = with(session_request("b", Some(0), 1)).await;
    let conflict: StreamRevisionConflictErrorDetails =
        detail(outcome, Code::FailedPrecondition, "STREAM_REVISION_CONFLICT");
    assert_eq!((conflict.stream.as_str(), conflict.expected_revision, conflict.actual_revision), ("b", 0, 1));
    let outcome = with(session_request("gone", None, 1)).await;
    let gone: StreamTombstonedErrorDetails = detail(outcome, Code::FailedPrecondition, "STREAM_TOMBSTONED");
    assert_eq!(gone.stream, "gone");
    let outcome = with(session_request("a", None, 1)).await;
    let twice: StreamAlreadyInAppendSessionErrorDetails =
        detail(outcome, Code::Aborted, "STREAM_ALREADY_IN_APPEND_SESSION");
    assert_eq!(twice.stream, "a");
    assert_refused(with(session_request("b", Some(DELETED), 1)).await, Code::InvalidArgument, "-5");
    assert_refused(session(&server, vec![]).await, Code::FailedPrecondition, "");

    assert_eq!(labels(&read_index(&client, "$idx-all").await), ["0@b", "1@b"]);
}

async fn records_interleave_and_keep_their_properties(store: &Store) {
    let server = Server::start(store).await;
    let properties =
        [("owner".to_owned(), "sales".to_owned().into()), ("urgent".to_owned(), true.into())].into();
    let described = AppendRecord { record_id: None, properties, ..record("a") };
    let answer = append_records(&server, vec![described, record("b"), record("a")], &[]).await.unwrap();

    let ends = Vec::from_iter(answer.revisions.iter().map(|end| (end.stream.as_str(), end.revision)));
    assert_eq!(ends, [("a", 1), ("b", 0)]);
    let log = read_all(&server.client()).await;
    assert_eq!(labels(&log), ["0@a", "0@b", "1@a"]);
    assert_eq!(answer.position as u64, positions(&log)[2]);
    let first = log[0].get_original_event();
    assert!(first.is_json && first.event_type == "Happened" && !first.id.is_nil());
    assert_eq!(
        serde_json::from_slice::<Value>(&first.custom_metadata).unwrap(),
        json!({ "owner": "sales", "urgent": true, "$schema.name": "Happened", "$schema.format": "Json" })
    );
}

async fn every_failed_check_is_reported(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for stream in ["live", "deleted", "gone"] {
        append(&client, stream, 2).await;
    }
    delete(&client, "deleted").await;
    tombstone(&client, "gone").await;

    let checks = [("new", NO_STREAM), ("live", 0), ("missing", EXISTS), ("deleted", EXISTS), ("gone", 1)];
    let outcome = append_records(&server, vec![record("new")], &checks).await;
    let refusal: AppendConsistencyViolationErrorDetails =
        detail(outcome, Code::FailedPrecondition, "APPEND_CONSISTENCY_VIOLATION");
    let found = Vec::from_iter(refusal.violations.iter().map(|violation| {
        let consistency_violation::Type::StreamState(state) = violation.r#type.as_ref().unwrap();
        assert_eq!((state.stream.as_str(), state.expected_state), checks[violation.check_index as usize]);
        (violation.check_index, state.actual_state)
    }));
    assert_eq!(found, [(1, 1), (2, NO_STREAM), (3, DELETED), (4, TOMBSTONED)]);

    let checks =
        [("new", NO_STREAM), ("live", 1), ("missing", NO_STREAM), ("deleted", DELETED), ("gone", TOMBSTONED)];
    append_records(&server, vec![record("new")], &checks).await.unwrap();
}

async fn a_check_on_another_stream_is_atomic_with_the_write(store: &Store) {
    let server = Server::start(store).await;
    // Each doctor may leave only while the other has not.
    let pairs =
        (0..20).flat_map(|n| [(format!("a-{n}"), format!("b-{n}")), (format!("b-{n}"), format!("a-{n}"))]);
    let outcomes = join_all(pairs.map(async |(own, other)| {
        append_records(&server, vec![record(&own)], &[(&other, NO_STREAM)]).await.is_ok()
    }));
    assert!(outcomes.await.chunks(2).all(|pair| pair[0] != pair[1]));
}

async fn a_retry_writes_nothing(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let (records, checks) = (vec![record("a"), record("b")], [("a", NO_STREAM), ("lock", NO_STREAM)]);
    let answer = append_records(&server, records.clone(), &checks).await.unwrap();
    append(&client, "lock", 1).await;

    assert_eq!(append_records(&server, records.clone(), &checks).await.unwrap(), answer);
    let half_new = append_records(&server, vec![records[0].clone(), record("c")], &checks[..1]).await;
    assert_refused(half_new, Code::FailedPrecondition, "");
    assert_eq!(labels(&read_all(&client).await), ["0@a", "0@b", "0@lock"]);
}

async fn bad_records_are_refused(store: &Store) {
    let server = Server::start(store).await;
    let schema = |format: SchemaFormat, name: &str| {
        let schema = Some(SchemaInfo { format: format.into(), name: name.to_owned(), id: None });
        AppendRecord { schema, ..record("a") }
    };
    let other_name = [("$schema.name".to_owned(), "Other".to_owned().into())].into();
    let cases: [(_, &[(&str, i64)], _); 10] = [
        (vec![AppendRecord { properties: other_name, ..record("a") }], &[], "$schema.name"),
        (vec![], &[], "no events"),
        (vec![record("")], &[], "empty"),
        (vec![record("$ce-a")], &[], "$ce-a"),
        (vec![AppendRecord { record_id: Some("7".to_owned()), ..record("a") }], &[], "UUID"),
        (vec![AppendRecord { schema: None, ..record("a") }], &[], "schema"),
        (vec![schema(SchemaFormat::Unspecified, "Happened")], &[], "format"),
        (vec![schema(SchemaFormat::Json, "")], &[], "empty"),
        (vec![record("a")], &[("b", ANY)], "-2"),
        (vec![record("a")], &[("b", 1), ("b", 2)], "'b'"),
    ];
    for (records, checks, cause) in cases {
        let status =
            assert_refused(append_records(&server, records, checks).await, Code::InvalidArgument, cause);
        assert_eq!(status.get_details_error_info().unwrap().reason, "BAD_REQUEST");
        assert!(status.get_details_bad_request().is_some());
    }

    let misplaced =
        AppendRequest { records: vec![record("a"), record("b")], ..session_request("a", None, 0) };
    assert_refused(session(&server, vec![misplaced]).await, Code::InvalidArgument, "names another stream");

    let huge = AppendRecord { data: vec![0; 16 * MIB].into(), ..record("b") };
    let id = huge.record_id.clone().unwrap();
    let outcome = append_records(&server, vec![record("a"), huge], &[]).await;
    let size: AppendRecordSizeExceededErrorDetails =
        detail(outcome, Code::InvalidArgument, "APPEND_RECORD_SIZE_EXCEEDED");
    assert_eq!((size.stream.as_str(), size.record_id, size.max_size as usize), ("b", id, 16 * MIB));
    assert_eq!(labels(&read_all(&server.client()).await), NOTHING);
}
