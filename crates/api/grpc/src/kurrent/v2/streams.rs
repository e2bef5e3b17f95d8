//! The v2 streams service: appends that are atomic across streams.

use std::collections::HashSet;

use leat_app::{Appender, Error};
use leat_domain::{
    APPEND_BYTES_MAX, Actual, AppendBudget, Conflict, Expected, InvalidWrite, NewEvent, Refusal, Revision,
    StreamName, Write, Written,
};
use leat_wire::kurrentdb::protocol::v2::streams::errors::*;
use leat_wire::kurrentdb::protocol::v2::streams::streams_service_server::{
    StreamsService, StreamsServiceServer,
};
use leat_wire::kurrentdb::protocol::v2::streams::*;
use prost::Message;
use tonic::{Code, Request, Response, Status, Streaming};

use super::records::parse_record;
use super::{DETAILS_BYTES_MAX, bad_request, pack, rich_error};
use crate::kurrent::errors::{NUMBERED_STATES, current_revision, is_deletion, state_number};
use crate::request::{caller, next_part, parts};

/// One message may hold a whole append, and its framing.
pub const MESSAGE_BYTES_MAX: usize = APPEND_BYTES_MAX + (32 << 20);

pub struct Service(Appender);

pub fn service(appender: &Appender) -> StreamsServiceServer<Service> {
    StreamsServiceServer::new(Service(appender.clone())).max_decoding_message_size(MESSAGE_BYTES_MAX)
}

#[tonic::async_trait]
impl StreamsService for Service {
    async fn append_session(
        &self,
        request: Request<Streaming<AppendRequest>>,
    ) -> Result<Response<AppendSessionResponse>, Status> {
        let (caller, mut parts) = (caller(&request), parts(request));
        let mut append = AppendBuilder::default();
        let mut streams = HashSet::new();
        while let Some(part) = next_part(&mut parts).await? {
            let stream = parse_stream(&part.stream)?;
            if !streams.insert(stream.clone()) {
                let message = InvalidWrite::RepeatedStream(stream).to_string();
                let detail = StreamAlreadyInAppendSessionErrorDetails { stream: part.stream };
                return Err(typed(
                    Code::Aborted,
                    message,
                    "STREAM_ALREADY_IN_APPEND_SESSION",
                    "StreamAlreadyInAppendSession",
                    &detail,
                ));
            }
            if part.records.is_empty() {
                return Err(bad_request(
                    "records",
                    format!("the request for stream '{stream}' has no records"),
                ));
            }
            if part.records.iter().any(|record| !record.stream.is_empty() && record.stream != part.stream) {
                let cause = format!("a record in the request for stream '{stream}' names another stream");
                return Err(bad_request("records.stream", cause));
            }
            let expected = part.expected_revision.map_or(Ok(Expected::Any), |number| {
                parse_state(number, "expected_revision", &[Expected::SoftDeleted, Expected::Tombstoned])
            })?;
            part.records.into_iter().try_for_each(|record| append.add(&stream, record))?;
            append.checks.push((stream, expected));
        }
        if streams.is_empty() {
            let message = "the session ended without a request".into();
            return Err(rich_error(
                Code::FailedPrecondition,
                message,
                "streams",
                "APPEND_SESSION_NO_REQUESTS",
                None,
            ));
        }
        let written =
            self.0.write(&caller, append.finish()?).await.map_err(|error| refusal(error, first_conflict))?;
        let output = revisions(&written).map(|(stream, stream_revision)| AppendResponse {
            stream,
            stream_revision,
            position: None,
        });
        Ok(Response::new(AppendSessionResponse {
            output: output.collect(),
            position: written.position.signed(),
        }))
    }

    async fn append_records(
        &self,
        request: Request<AppendRecordsRequest>,
    ) -> Result<Response<AppendRecordsResponse>, Status> {
        let (caller, request) = (caller(&request), request.into_inner());
        let mut append = AppendBuilder::default();
        for check in request.checks {
            let Some(consistency_check::Type::StreamState(check)) = check.r#type else {
                return Err(bad_request("checks", "a check has no type".into()));
            };
            let expected = parse_state(check.expected_state, "expected_state", &[Expected::Any])?;
            append.checks.push((parse_stream(&check.stream)?, expected));
        }
        for record in request.records {
            append.add(&parse_stream(&record.stream)?, record)?;
        }
        let written = self.0.write(&caller, append.finish()?).await;
        let written = written.map_err(|error| refusal(error, all_conflicts))?;
        let revisions =
            revisions(&written).map(|(stream, revision)| StreamRevision { stream, revision }).collect();
        Ok(Response::new(AppendRecordsResponse { revisions, position: written.position.signed() }))
    }
}

#[derive(Default)]
struct AppendBuilder {
    checks: Vec<(StreamName, Expected)>,
    events: Vec<(StreamName, NewEvent)>,
    budget: AppendBudget,
}

impl AppendBuilder {
    fn add(&mut self, stream: &StreamName, record: AppendRecord) -> Result<(), Status> {
        let event = parse_record(record)?;
        let size = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
        self.budget.spend(stream, &event).map_err(|error| match error {
            InvalidWrite::EventTooLarge { id, bytes, limit } => {
                let detail = AppendRecordSizeExceededErrorDetails {
                    stream: stream.to_string(),
                    record_id: id.to_string(),
                    size: size(bytes),
                    max_size: size(limit),
                };
                typed(
                    Code::InvalidArgument,
                    error.to_string(),
                    "APPEND_RECORD_SIZE_EXCEEDED",
                    "AppendRecordSizeExceeded",
                    &detail,
                )
            }
            InvalidWrite::AppendTooLarge { bytes } => {
                let detail = AppendTransactionSizeExceededErrorDetails {
                    size: size(bytes),
                    max_size: size(APPEND_BYTES_MAX),
                };
                typed(
                    Code::Aborted,
                    error.to_string(),
                    "APPEND_TRANSACTION_SIZE_EXCEEDED",
                    "AppendTransactionSizeExceeded",
                    &detail,
                )
            }
            _ => bad_request("records", error.to_string()),
        })?;
        self.events.push((stream.clone(), event));
        Ok(())
    }

    fn finish(self) -> Result<Write, Status> {
        Write::append_across(self.checks, self.events).map_err(|error| {
            bad_request(if error == InvalidWrite::NoEvents { "records" } else { "checks" }, error.to_string())
        })
    }
}

fn parse_stream(name: &str) -> Result<StreamName, Status> {
    StreamName::new(name).map_err(|error| bad_request("stream", error.to_string()))
}

fn parse_state(number: i64, field: &str, forbidden: &[Expected]) -> Result<Expected, Status> {
    let numbered =
        NUMBERED_STATES.iter().find(|(known, state)| *known == number && !forbidden.contains(state));
    (Revision::try_from(number).ok().map(Expected::Revision))
        .or(numbered.map(|(_, state)| *state))
        .ok_or_else(|| bad_request(field, format!("{number} is not a valid {field} in this call")))
}

fn revisions(written: &Written) -> impl Iterator<Item = (String, i64)> {
    written
        .revisions
        .iter()
        .map(|(stream, revision)| (stream.to_string(), revision.map_or(-1, Revision::signed)))
}

fn refusal(error: Error, on_conflict: impl FnOnce(&[Conflict]) -> Status) -> Status {
    match &error {
        Error::Refused(Refusal::Conflict(conflicts)) => on_conflict(conflicts),
        Error::InvalidWrite(_) => bad_request("stream", error.to_string()),
        _ => super::status(&error),
    }
}

fn first_conflict(conflicts: &[Conflict]) -> Status {
    let conflict = &conflicts[0];
    let (stream, code) = (conflict.stream.to_string(), Code::FailedPrecondition);
    if is_deletion(conflict) {
        return typed(
            code,
            conflict.to_string(),
            "STREAM_TOMBSTONED",
            "StreamTombstoned",
            &StreamTombstonedErrorDetails { stream },
        );
    }
    let expected_revision = state_number(conflict.expected);
    let actual_revision = current_revision(conflict.actual).map_or(-1, Revision::signed);
    let detail = StreamRevisionConflictErrorDetails { stream, expected_revision, actual_revision };
    typed(code, conflict.to_string(), "STREAM_REVISION_CONFLICT", "StreamRevisionConflict", &detail)
}

/// Lists as many conflicts as fit in the trailers. The message gives the total.
fn all_conflicts(conflicts: &[Conflict]) -> Status {
    let violations = conflicts.iter().map(|conflict| {
        let actual = match (conflict.expected, conflict.actual) {
            (_, Actual::Tombstoned) => Expected::Tombstoned,
            (Expected::Revision(_), Actual::SoftDeleted { last: Some(last) })
            | (_, Actual::Revision(last)) => Expected::Revision(last),
            (_, Actual::SoftDeleted { .. }) => Expected::SoftDeleted,
            (_, Actual::NoStream) => Expected::NoStream,
        };
        let state = consistency_violation::StreamStateViolation {
            stream: conflict.stream.to_string(),
            expected_state: state_number(conflict.expected),
            actual_state: state_number(actual),
        };
        let check_index = i32::try_from(conflict.check).unwrap_or(i32::MAX);
        ConsistencyViolation { check_index, r#type: Some(consistency_violation::Type::StreamState(state)) }
    });
    let mut bytes = 0;
    let fitting = violations.take_while(|violation| {
        bytes += violation.encoded_len();
        bytes <= DETAILS_BYTES_MAX
    });
    let detail = AppendConsistencyViolationErrorDetails { violations: fitting.collect() };
    let message = format!("{} of the append's conditions failed; first, {}", conflicts.len(), conflicts[0]);
    typed(
        Code::FailedPrecondition,
        message,
        "APPEND_CONSISTENCY_VIOLATION",
        "AppendConsistencyViolation",
        &detail,
    )
}

fn typed(code: Code, message: String, reason: &str, name: &str, detail: &impl Message) -> Status {
    let detail = pack(&format!("kurrentdb.protocol.v2.streams.errors.{name}ErrorDetails"), detail);
    rich_error(code, message, "streams", reason, Some(detail))
}
