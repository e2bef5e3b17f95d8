//! `Streams.BatchAppend`: many appends on one call, each in parts, and each answered on its own.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use leat_app::{Appender, Caller, Client, Error, ErrorKind, Holder, Log, MemoryError, Resource};
use leat_domain::{
    APPEND_BYTES_MAX, AppendBudget, EVENT_OVERHEAD_BYTES, Expected, InvalidWrite, NewEvent, Refusal,
    Revision, StreamName, Timestamp, Write, Written,
};
use leat_wire::event_store::client as shared;
use leat_wire::event_store::client::streams::batch_append_req::options::{
    DeadlineOption, ExpectedStreamPosition,
};
use leat_wire::event_store::client::streams::batch_append_req::{Options, ProposedMessage};
use leat_wire::event_store::client::streams::batch_append_resp::{self as resp, success};
use leat_wire::event_store::client::streams::{BatchAppendReq, BatchAppendResp};
use leat_wire::leat::kurrent::{Code, Status as BatchError};
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::Status;
use uuid::Uuid;

use super::append::{parse_event, revision_reached};
use super::expected;
use crate::kurrent::convert::{identifier, parse_stream, parse_uuid};
use crate::kurrent::errors::{current_revision, is_deletion, status};
use crate::request::Parts;
use crate::status::required;
use crate::{Responses, deadline};

/// How long an unfinished batch waits for its next part.
const PART_WAIT_MAX: Duration = Duration::from_secs(2);
/// Limits on the unfinished batches of one call.
const OPEN_BATCHES_MAX: usize = 1_000;
const OPEN_BYTES_MAX: usize = 2 * APPEND_BYTES_MAX;
/// While this many batches await their answers, the call reads no further requests.
const UNANSWERED_MAX: usize = 4_096;

/// An error ends the call.
type Answer = BoxFuture<'static, Result<BatchAppendResp, Error>>;

pub fn batch_append(
    appender: Appender,
    log: Log,
    caller: Caller,
    client: Client,
    mut parts: Parts<BatchAppendReq>,
) -> Responses<BatchAppendResp> {
    Box::pin(async_stream::stream! {
        let mut open = OpenBatches::default();
        // At most one batch waits for room in the write queue, so the appends of a call keep their order.
        let mut queueing = FuturesUnordered::new();
        let mut answers = FuturesUnordered::<Answer>::new();
        let mut held = client.reserve_nothing(Resource::Bytes);
        let mut lease = log.memory().charge(Holder::Requests, 0);
        let mut has_more_parts = true;
        // The call's final error. It is sent last, so that it applies only to batches that got no answer of their own.
        let mut ending: Option<Status> = None;
        loop {
            if let Err(error) = held.set(open.bytes()) {
                ending.get_or_insert_with(|| status(error));
            }
            match lease.try_resize(open.bytes()) {
                Ok(()) => {}
                // The bytes came in under their message's lease, and the next message waits for room.
                Err(MemoryError::Full(_)) => lease.set(open.bytes()),
                Err(error) => _ = ending.get_or_insert_with(|| status(error)),
            }
            let is_open = has_more_parts && ending.is_none();
            if !is_open && queueing.is_empty() && answers.is_empty() {
                break;
            }
            let expiry = open.first_expiry();
            tokio::select! {
                biased;
                Some(answer) = answers.next() => match answer {
                    Ok(response) => yield Ok(response),
                    // This error takes precedence: another batch's "nothing was written" is false of one that may be
                    // stored.
                    Err(error) if error.may_have_applied() => ending = Some(status(error)),
                    Err(error) => _ = ending.get_or_insert_with(|| status(error)),
                },
                Some(answer) = queueing.next() => answers.push(answer),
                () = log.closing(), if is_open => ending = Some(status(Error::ShuttingDown)),
                part = parts.try_next(), if is_open && queueing.is_empty() && answers.len() < UNANSWERED_MAX => {
                    match part.and_then(|part| part.map(|part| open.add(part, log.now())).transpose()) {
                        Ok(Some(Step::Waiting)) => {}
                        Ok(Some(Step::Refused(response))) => yield Ok(response),
                        Ok(Some(Step::Complete(batch))) => queueing.push(submit(&appender, &caller, batch)),
                        Ok(None) => has_more_parts = false,
                        Err(error) => ending = Some(error),
                    }
                }
                // Nothing expires while a batch waits for the write queue: the parts of others may have arrived unread.
                () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() && queueing.is_empty() => {
                    for response in open.expire(|batch| Some(batch.expiry) <= expiry) {
                        yield Ok(response);
                    }
                }
            }
        }
        for response in open.expire(|_| true) {
            yield Ok(response);
        }
        if let Some(error) = ending {
            yield Err(error);
        }
    })
}

/// Returns once the batch is in the write queue, or has failed.
async fn submit(appender: &Appender, caller: &Caller, batch: OpenBatch) -> Answer {
    let OpenBatch { reply, stream, expected, events, deadline, .. } = batch;
    if deadline <= Instant::now() {
        let cause =
            "the deadline had passed, by the server's clock, when the batch arrived; nothing was written";
        return ready(Ok(timed_out(reply, cause))).boxed();
    }
    let pending = match timeout_at(deadline, appender.submit(caller, Write::append(stream, expected, events)))
        .await
    {
        Ok(Ok(pending)) => pending,
        Ok(Err(error)) => return ready(respond(reply, Err(error))).boxed(),
        Err(_) => {
            let cause = "the deadline passed while too many other writes were waiting; nothing was written";
            return ready(Ok(timed_out(reply, cause))).boxed();
        }
    };
    Box::pin(async move {
        match timeout_at(deadline, pending.outcome()).await {
            Ok(outcome) => respond(reply, outcome),
            Err(_) => Ok(timed_out(reply, &Error::OutcomeUnknown("its deadline passed".into()).to_string())),
        }
    })
}

fn respond(reply: BatchAppendResp, outcome: Result<Written, Error>) -> Result<BatchAppendResp, Error> {
    match outcome {
        Ok(written) => {
            Ok(BatchAppendResp { result: Some(resp::Result::Success(succeeded(&written))), ..reply })
        }
        // Clients recognise an unavailable server or a revoked login only by the status of the whole call.
        Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unauthenticated) => {
            Err(error)
        }
        Err(error) => Ok(failed(reply, describe(&error))),
    }
}

#[derive(Default)]
struct OpenBatches {
    by_correlation: HashMap<Uuid, OpenBatch>,
}

struct OpenBatch {
    /// The response, with every field set except its result.
    reply: BatchAppendResp,
    stream: StreamName,
    expected: Expected,
    events: Vec<NewEvent>,
    budget: AppendBudget,
    bytes: usize,
    deadline: Instant,
    /// When the batch times out if no further part has arrived.
    expiry: Instant,
}

enum Step {
    Waiting,
    Complete(OpenBatch),
    Refused(BatchAppendResp),
}

impl OpenBatches {
    /// An error ends the call: without a correlation id, no answer could reach the right caller.
    fn add(&mut self, part: BatchAppendReq, now: Timestamp) -> Result<Step, Status> {
        let correlation = parse_uuid(part.correlation_id.as_ref(), "correlation id")?;
        let mut batch = match (self.by_correlation.remove(&correlation), part.options) {
            (Some(batch), None) => batch,
            (Some(_), Some(_)) => {
                return Err(Status::invalid_argument("only the first part of a batch may have options"));
            }
            (None, Some(options)) => {
                let reply = reply_to(part.correlation_id, &options);
                match OpenBatch::new(reply.clone(), options, now) {
                    Ok(batch) => batch,
                    Err(error) => return Ok(Step::Refused(failed(reply, bad_request(error.message())))),
                }
            }
            // A later part of a batch that has been answered already, which is ignored.
            (None, None) => return Ok(Step::Waiting),
        };
        if let Err(error) = part.proposed_messages.iter().try_for_each(|message| batch.add(message)) {
            return Ok(Step::Refused(failed(batch.reply, error)));
        }
        if part.is_final {
            return Ok(Step::Complete(batch));
        }
        if self.by_correlation.len() >= OPEN_BATCHES_MAX || self.bytes() + batch.bytes > OPEN_BYTES_MAX {
            let limits = format!(
                "a call may have {OPEN_BATCHES_MAX} unfinished batches, of {OPEN_BYTES_MAX} bytes in all"
            );
            return Ok(Step::Refused(failed(batch.reply, bad_request(&limits))));
        }
        batch.expiry = batch.deadline.min(Instant::now() + PART_WAIT_MAX);
        self.by_correlation.insert(correlation, batch);
        Ok(Step::Waiting)
    }

    fn bytes(&self) -> usize {
        self.by_correlation.values().map(|batch| batch.bytes).sum()
    }

    fn first_expiry(&self) -> Option<Instant> {
        self.by_correlation.values().map(|batch| batch.expiry).min()
    }

    fn expire(&mut self, is_due: impl Fn(&OpenBatch) -> bool) -> Vec<BatchAppendResp> {
        let due = self.by_correlation.extract_if(|_, batch| is_due(batch));
        due.map(|(_, batch)| {
            timed_out(batch.reply, "the batch was not complete in time; nothing was written")
        })
        .collect()
    }
}

impl OpenBatch {
    fn new(reply: BatchAppendResp, options: Options, now: Timestamp) -> Result<Self, Status> {
        let deadline = deadline::after(time_left(options.deadline_option, now));
        Ok(Self {
            reply,
            stream: parse_stream(options.stream_identifier.as_ref())?,
            expected: expected!(options.expected_stream_position, ExpectedStreamPosition, StreamPosition)?,
            events: Vec::new(),
            budget: AppendBudget::default(),
            bytes: 0,
            deadline,
            expiry: deadline,
        })
    }

    fn add(&mut self, message: &ProposedMessage) -> Result<(), BatchError> {
        let event =
            parse_event(message.id.as_ref(), &message.metadata, &message.data, &message.custom_metadata)
                .map_err(|error| bad_request(error.message()))?;
        self.budget.spend(&self.stream, &event).map_err(|error| describe(&error.into()))?;
        self.bytes += EVENT_OVERHEAD_BYTES + event.size();
        self.events.push(event);
        Ok(())
    }
}

/// Zero if the deadline has passed.
fn time_left(deadline: Option<DeadlineOption>, now: Timestamp) -> Duration {
    match deadline {
        None => Duration::MAX,
        Some(DeadlineOption::Deadline(duration)) => leat_wire::duration(duration).unwrap_or_default(),
        Some(DeadlineOption::Deadline21100(time)) => {
            let micros = time.seconds.saturating_mul(1_000_000).saturating_add((time.nanos / 1_000).into());
            Duration::from_micros(micros.saturating_sub(now.0).try_into().unwrap_or(0))
        }
    }
}

fn reply_to(correlation_id: Option<shared::Uuid>, options: &Options) -> BatchAppendResp {
    let expected_stream_position = options.expected_stream_position.map(|expected| match expected {
        ExpectedStreamPosition::StreamPosition(revision) => {
            resp::ExpectedStreamPosition::StreamPosition(revision)
        }
        ExpectedStreamPosition::NoStream(()) => resp::ExpectedStreamPosition::NoStream(()),
        ExpectedStreamPosition::Any(()) => resp::ExpectedStreamPosition::Any(()),
        ExpectedStreamPosition::StreamExists(()) => resp::ExpectedStreamPosition::StreamExists(()),
    });
    let stream_identifier = options.stream_identifier.clone();
    BatchAppendResp { correlation_id, stream_identifier, expected_stream_position, result: None }
}

fn succeeded(written: &Written) -> resp::Success {
    use success::CurrentRevisionOption::{CurrentRevision, NoStream};
    let position = shared::AllStreamPosition {
        commit_position: written.position.0,
        prepare_position: written.position.0,
    };
    resp::Success {
        current_revision_option: Some(revision_reached(written).map_or(NoStream(()), CurrentRevision)),
        position_option: Some(success::PositionOption::Position(position)),
    }
}

fn failed(reply: BatchAppendResp, error: BatchError) -> BatchAppendResp {
    BatchAppendResp { result: Some(resp::Result::Error(error)), ..reply }
}

fn timed_out(reply: BatchAppendResp, cause: &str) -> BatchAppendResp {
    failed(reply, explained(Code::DeadlineExceeded, "Timeout", &shared::Timeout {}, cause))
}

fn describe(error: &Error) -> BatchError {
    let size = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
    match error {
        Error::Refused(Refusal::Conflict(conflicts)) if is_deletion(&conflicts[0]) => {
            let stream_identifier = Some(identifier(conflicts[0].stream.as_str()));
            detailed(Code::NotFound, "StreamDeleted", &shared::StreamDeleted { stream_identifier })
        }
        Error::Refused(Refusal::Conflict(conflicts)) => {
            use shared::wrong_expected_version::{
                CurrentStreamRevisionOption as Current, ExpectedStreamPositionOption as Wanted,
            };
            let current = current_revision(conflicts[0].actual);
            let detail = shared::WrongExpectedVersion {
                current_stream_revision_option: Some(
                    current.map_or(Current::CurrentNoStream(()), |at| Current::CurrentStreamRevision(at.0)),
                ),
                expected_stream_position_option: Some(match conflicts[0].expected {
                    Expected::Revision(revision) => Wanted::ExpectedStreamPosition(revision.0),
                    Expected::NoStream => Wanted::ExpectedNoStream(()),
                    Expected::Exists => Wanted::ExpectedStreamExists(()),
                    _ => Wanted::ExpectedAny(()),
                }),
            };
            detailed(Code::AlreadyExists, "WrongExpectedVersion", &detail)
        }
        Error::InvalidWrite(InvalidWrite::EventTooLarge { id, bytes, limit }) => {
            let detail = shared::MaximumAppendEventSizeExceeded {
                event_id: id.to_string(),
                proposed_event_size: size(*bytes),
                max_append_event_size: size(*limit),
            };
            explained(Code::InvalidArgument, "MaximumAppendEventSizeExceeded", &detail, &error.to_string())
        }
        Error::InvalidWrite(InvalidWrite::AppendTooLarge { .. }) => {
            let detail = shared::MaximumAppendSizeExceeded { max_append_size: size(APPEND_BYTES_MAX) };
            detailed(Code::InvalidArgument, "MaximumAppendSizeExceeded", &detail)
        }
        _ if error.kind() == ErrorKind::PermissionDenied => {
            detailed(Code::PermissionDenied, "AccessDenied", &shared::AccessDenied {})
        }
        _ if matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::LimitExceeded) => {
            bad_request(&error.to_string())
        }
        _ => unnamed(&crate::status::plain(error)),
    }
}

/// For an error that KurrentDB has no detail for. Clients need some detail, and show the message only if they do not
/// know its type: given KurrentDB's `Unknown`, the Python client raises an error without any text.
fn unnamed(status: &Status) -> BatchError {
    let message = status.message().to_owned();
    let type_url = "type.googleapis.com/google.protobuf.Empty".into();
    let details = Some(prost_types::Any { type_url, value: Vec::new() });
    BatchError { code: status.code() as i32, message, details }
}

fn bad_request(message: &str) -> BatchError {
    explained(
        Code::InvalidArgument,
        "BadRequest",
        &shared::BadRequest { message: message.to_owned() },
        message,
    )
}

/// Puts the cause in the message, for a detail type that has no field for it or that the Node client does not know.
fn explained(code: Code, name: &str, detail: &impl prost::Message, cause: &str) -> BatchError {
    BatchError { message: format!("{name}: {cause}"), ..detailed(code, name, detail) }
}

fn detailed(code: Code, name: &str, detail: &impl prost::Message) -> BatchError {
    let type_url = format!("type.googleapis.com/event_store.client.{name}");
    let details = Some(prost_types::Any { type_url, value: detail.encode_to_vec() });
    BatchError { code: code.into(), message: name.to_owned(), details }
}
