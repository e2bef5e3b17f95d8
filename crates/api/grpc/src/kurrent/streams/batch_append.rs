//! `Streams.BatchAppend`: many appends on one call, each in parts, and each answered on its own.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use leat_app::{Appender, Caller, Client, Error, Log, Resource};
use leat_domain::access::AccessError;
use leat_domain::{
    APPEND_BYTES_MAX, AppendBudget, EVENT_OVERHEAD_BYTES, Expected, InvalidWrite, NewEvent, Refusal,
    Revision, StreamName, Write, Written,
};
use leat_wire::event_store::client as shared;
use leat_wire::event_store::client::streams::batch_append_req::options::{
    DeadlineOption, ExpectedStreamPosition,
};
use leat_wire::event_store::client::streams::batch_append_req::{Options, ProposedMessage};
use leat_wire::event_store::client::streams::batch_append_resp::{self as resp, success};
use leat_wire::event_store::client::streams::{BatchAppendReq, BatchAppendResp};
use leat_wire::leat::kurrent::{Code, Status as BatchError};
use tokio::time::{Instant, sleep_until};
use tonic::{Status, Streaming};
use uuid::Uuid;

use super::append::{parse_event, revision_reached};
use super::expected;
use crate::Responses;
use crate::kurrent::convert::{identifier, parse_stream, parse_uuid};
use crate::kurrent::errors::{current_revision, is_deletion, status};
use crate::status::required;

/// How long an unfinished batch waits for its next part.
const PART_WAIT_MAX: Duration = Duration::from_secs(2);
/// For the unfinished batches of one call.
const OPEN_BATCHES_MAX: usize = 1_000;
const OPEN_BYTES_MAX: usize = 2 * APPEND_BYTES_MAX;
/// With this many answers owed, the call reads no further.
const UNANSWERED_MAX: usize = 4_096;

type Answer = BoxFuture<'static, Result<BatchAppendResp, Status>>;

pub fn batch_append(
    appender: Appender,
    log: Log,
    caller: Caller,
    client: Client,
    mut parts: Streaming<BatchAppendReq>,
) -> Responses<BatchAppendResp> {
    Box::pin(async_stream::stream! {
        let mut open = OpenBatches::default();
        let mut answers = FuturesOrdered::<Answer>::new();
        let mut ending = None;
        let mut held = client.nothing(Resource::Bytes);
        loop {
            if let Err(error) = held.set(open.bytes()) {
                ending = Some(status(error));
                break;
            }
            let expiry = open.first_expiry();
            tokio::select! {
                biased;
                Some(answer) = answers.next() => yield answer,
                () = log.closing() => {
                    ending = Some(status(Error::ShuttingDown));
                    break;
                }
                part = parts.message(), if answers.len() < UNANSWERED_MAX => {
                    match part.and_then(|part| part.map(|part| open.add(part)).transpose()) {
                        Ok(Some(Step::Waiting)) => {}
                        Ok(Some(Step::Refused(answer))) => yield Ok(answer),
                        Ok(Some(Step::Complete(reply, write))) => answers.push_back(submit(&appender, &caller, reply, write).await),
                        Ok(None) => break,
                        Err(error) => {
                            ending = Some(error);
                            break;
                        }
                    }
                }
                () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {
                    for answer in open.expire(|batch| Some(batch.expiry) <= expiry) {
                        yield Ok(answer);
                    }
                }
            }
        }
        while let Some(answer) = answers.next().await {
            yield answer;
        }
        for answer in open.expire(|_| true) {
            yield Ok(answer);
        }
        if let Some(error) = ending {
            yield Err(error);
        }
    })
}

/// Queues the write now, so that the appends of one call keep their order.
async fn submit(appender: &Appender, caller: &Caller, reply: BatchAppendResp, write: Write) -> Answer {
    let pending = match appender.submit(caller, write).await {
        Ok(pending) => pending.outcome().left_future(),
        Err(error) => ready(Err(error)).right_future(),
    };
    Box::pin(pending.map(|outcome| match outcome {
        Ok(written) => {
            Ok(BatchAppendResp { result: Some(resp::Result::Success(succeeded(&written))), ..reply })
        }
        // Clients know an unavailable server or an ended login only by the status of the call.
        Err(error) if error.is_transient() || matches!(error, Error::Access(AccessError::Revoked(_))) => {
            Err(status(error))
        }
        Err(error) => Ok(failed(reply, describe(&error))),
    }))
}

#[derive(Default)]
struct OpenBatches {
    by_correlation: HashMap<Uuid, Batch>,
}

struct Batch {
    /// All of the answer but its result.
    reply: BatchAppendResp,
    stream: StreamName,
    expected: Expected,
    events: Vec<NewEvent>,
    budget: AppendBudget,
    bytes: usize,
    deadline: Option<Instant>,
    expiry: Instant,
}

enum Step {
    Waiting,
    Complete(BatchAppendResp, Write),
    Refused(BatchAppendResp),
}

impl OpenBatches {
    /// An error ends the call: without a correlation id, no answer could reach the right caller.
    fn add(&mut self, part: BatchAppendReq) -> Result<Step, Status> {
        let correlation = parse_uuid(part.correlation_id.as_ref(), "correlation id")?;
        let mut batch = match (self.by_correlation.remove(&correlation), part.options) {
            (Some(batch), _) => batch,
            (None, Some(options)) => {
                let reply = reply_to(part.correlation_id, &options);
                match Batch::new(reply.clone(), options) {
                    Ok(batch) => batch,
                    Err(error) => return Ok(Step::Refused(failed(reply, bad_request(error.message())))),
                }
            }
            // The rest of a batch that has been answered already.
            (None, None) => return Ok(Step::Waiting),
        };
        if let Err(error) = part.proposed_messages.iter().try_for_each(|message| batch.add(message)) {
            return Ok(Step::Refused(failed(batch.reply, error)));
        }
        if part.is_final {
            return Ok(Step::Complete(
                batch.reply,
                Write::append(batch.stream, batch.expected, batch.events),
            ));
        }
        if self.by_correlation.len() >= OPEN_BATCHES_MAX || self.bytes() + batch.bytes > OPEN_BYTES_MAX {
            let limits = format!(
                "a call may have {OPEN_BATCHES_MAX} unfinished batches, of {OPEN_BYTES_MAX} bytes in all"
            );
            return Ok(Step::Refused(failed(batch.reply, bad_request(&limits))));
        }
        let patience = Instant::now() + PART_WAIT_MAX;
        batch.expiry = batch.deadline.map_or(patience, |deadline| deadline.min(patience));
        self.by_correlation.insert(correlation, batch);
        Ok(Step::Waiting)
    }

    fn bytes(&self) -> usize {
        self.by_correlation.values().map(|batch| batch.bytes).sum()
    }

    fn first_expiry(&self) -> Option<Instant> {
        self.by_correlation.values().map(|batch| batch.expiry).min()
    }

    fn expire(&mut self, is_due: impl Fn(&Batch) -> bool) -> Vec<BatchAppendResp> {
        let due = self.by_correlation.extract_if(|_, batch| is_due(batch));
        due.map(|(_, batch)| {
            failed(batch.reply, detailed(Code::DeadlineExceeded, "Timeout", &shared::Timeout {}))
        })
        .collect()
    }
}

impl Batch {
    fn new(reply: BatchAppendResp, options: Options) -> Result<Self, Status> {
        let time_left = options.deadline_option.map(|deadline| match deadline {
            DeadlineOption::Deadline(duration) => leat_wire::duration(duration),
            DeadlineOption::Deadline21100(time) => {
                SystemTime::try_from(time).ok()?.duration_since(SystemTime::now()).ok()
            }
        });
        let now = Instant::now();
        Ok(Self {
            reply,
            stream: parse_stream(options.stream_identifier.as_ref())?,
            expected: expected!(options.expected_stream_position, ExpectedStreamPosition, StreamPosition)?,
            events: Vec::new(),
            budget: AppendBudget::default(),
            bytes: 0,
            deadline: time_left.and_then(|left| now.checked_add(left.unwrap_or_default())),
            expiry: now,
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
            explained("MaximumAppendEventSizeExceeded", &detail, &error.to_string())
        }
        Error::InvalidWrite(InvalidWrite::AppendTooLarge { .. }) => {
            let detail = shared::MaximumAppendSizeExceeded { max_append_size: size(APPEND_BYTES_MAX) };
            detailed(Code::InvalidArgument, "MaximumAppendSizeExceeded", &detail)
        }
        Error::Access(AccessError::Denied { .. }) => {
            detailed(Code::PermissionDenied, "AccessDenied", &shared::AccessDenied {})
        }
        Error::InvalidWrite(_) | Error::Access(AccessError::Invalid(_)) => bad_request(&error.to_string()),
        _ => BatchError {
            message: crate::status::plain(error).message().to_owned(),
            ..detailed(Code::Internal, "Unknown", &shared::Unknown {})
        },
    }
}

fn bad_request(message: &str) -> BatchError {
    explained("BadRequest", &shared::BadRequest { message: message.to_owned() }, message)
}

/// For the details that the Node client does not know. It shows only the message, so the cause goes there too.
fn explained(name: &str, detail: &impl prost::Message, cause: &str) -> BatchError {
    BatchError { message: format!("{name}: {cause}"), ..detailed(Code::InvalidArgument, name, detail) }
}

fn detailed(code: Code, name: &str, detail: &impl prost::Message) -> BatchError {
    let type_url = format!("type.googleapis.com/event_store.client.{name}");
    let details = Some(prost_types::Any { type_url, value: detail.encode_to_vec() });
    BatchError { code: code.into(), message: name.to_owned(), details }
}
