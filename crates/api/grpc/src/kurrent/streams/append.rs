//! `Streams.Append`: one append for each call, submitted only once the request stream has ended cleanly.

use std::collections::HashMap;

use bytes::Bytes;
use leat_app::{Appender, Caller, Error};
use leat_domain::{
    AppendBudget, Conflict, ContentType, EventId, EventType, Expected, NewEvent, Refusal, Revision, Write,
    Written,
};
use leat_wire::event_store::client::streams::append_req::Content;
use leat_wire::event_store::client::streams::append_resp::{self, success, wrong_expected_version as wrong};
use leat_wire::event_store::client::streams::{AppendReq, AppendResp, append_req};
use leat_wire::event_store::client::{Empty, Uuid};
use tonic::Status;

use super::expected;
use crate::kurrent::convert::{CONTENT_TYPE_KEY, TYPE_KEY, detached, parse_stream, parse_uuid};
use crate::kurrent::errors::{current_revision, is_deletion, missing_metadata, status};
use crate::request::{Parts, next_part};
use crate::status::required;

pub async fn append(
    appender: &Appender,
    caller: Caller,
    mut parts: Parts<AppendReq>,
) -> Result<AppendResp, Status> {
    let Some(Content::Options(options)) = next_part(&mut parts).await?.and_then(|part| part.content) else {
        return Err(Status::invalid_argument("an append must begin with its options"));
    };
    let stream = parse_stream(options.stream_identifier.as_ref())?;
    let expected =
        expected!(options.expected_stream_revision, append_req::options::ExpectedStreamRevision, Revision)?;
    let (mut events, mut budget) = (Vec::new(), AppendBudget::default());
    while let Some(part) = next_part(&mut parts).await? {
        let Some(Content::ProposedMessage(message)) = part.content else {
            return Err(Status::invalid_argument("only events may follow the options of an append"));
        };
        let event =
            parse_event(message.id.as_ref(), &message.metadata, &message.data, &message.custom_metadata)?;
        budget.spend(&stream, &event).map_err(status)?;
        events.push(event);
    }
    let result = match appender.write(&caller, Write::append(stream, expected, events)).await {
        Ok(written) => append_resp::Result::Success(succeeded(&written)),
        Err(Error::Refused(Refusal::Conflict(conflicts))) if !is_deletion(&conflicts[0]) => {
            append_resp::Result::WrongExpectedVersion(conflicted(&conflicts[0]))
        }
        Err(error) => return Err(status(error)),
    };
    Ok(AppendResp { result: Some(result) })
}

pub fn parse_event(
    id: Option<&Uuid>,
    keys: &HashMap<String, String>,
    data: &Bytes,
    metadata: &Bytes,
) -> Result<NewEvent, Status> {
    let (event_type, content_type) =
        keys.get(TYPE_KEY).zip(keys.get(CONTENT_TYPE_KEY)).ok_or_else(missing_metadata)?;
    if let Some(other) = keys.keys().find(|&key| key != TYPE_KEY && key != CONTENT_TYPE_KEY) {
        return Err(Status::invalid_argument(format!(
            "the metadata key '{other:.100}' cannot be stored; put it in the event's custom metadata"
        )));
    }
    Ok(NewEvent {
        id: EventId(parse_uuid(id, "event id")?),
        event_type: EventType::new(event_type).map_err(status)?,
        content_type: ContentType::from_media_type(content_type),
        data: detached(data),
        metadata: detached(metadata),
        origin: None,
    })
}

/// The stream's last revision after an append to a single stream.
pub fn revision_reached(written: &Written) -> Option<u64> {
    Some(written.revisions.first()?.1?.0)
}

fn succeeded(written: &Written) -> append_resp::Success {
    use success::CurrentRevisionOption::{CurrentRevision, NoStream};
    let position =
        append_resp::Position { commit_position: written.position.0, prepare_position: written.position.0 };
    append_resp::Success {
        current_revision_option: Some(revision_reached(written).map_or(NoStream(Empty {}), CurrentRevision)),
        position_option: Some(success::PositionOption::Position(position)),
    }
}

/// Each revision is set in two fields, since clients of release 20.6 read the older one.
fn conflicted(conflict: &Conflict) -> append_resp::WrongExpectedVersion {
    use wrong::{CurrentRevisionOption as Current, CurrentRevisionOption2060 as OldCurrent};
    use wrong::{ExpectedRevisionOption as Wanted, ExpectedRevisionOption2060 as OldWanted};
    let (current, old_current) = match current_revision(conflict.actual) {
        Some(Revision(revision)) => {
            (Current::CurrentRevision(revision), OldCurrent::CurrentRevision2060(revision))
        }
        None => (Current::CurrentNoStream(Empty {}), OldCurrent::NoStream2060(Empty {})),
    };
    let (wanted, old_wanted) = match conflict.expected {
        Expected::Revision(Revision(revision)) => {
            (Wanted::ExpectedRevision(revision), OldWanted::ExpectedRevision2060(revision))
        }
        Expected::NoStream => (Wanted::ExpectedNoStream(Empty {}), OldWanted::ExpectedRevision2060(u64::MAX)),
        Expected::Exists => (Wanted::ExpectedStreamExists(Empty {}), OldWanted::StreamExists2060(Empty {})),
        _ => (Wanted::ExpectedAny(Empty {}), OldWanted::Any2060(Empty {})),
    };
    append_resp::WrongExpectedVersion {
        current_revision_option: Some(current),
        current_revision_option_20_6_0: Some(old_current),
        expected_revision_option: Some(wanted),
        expected_revision_option_20_6_0: Some(old_wanted),
    }
}
