//! Errors of the v1 services. Most clients match the `exception` trailer, and Python matches the text.

use leat_app::{Error, ErrorKind};
use leat_domain::access::AccessError;
use leat_domain::{Actual, Conflict, Expected, InvalidWrite, Refusal, Revision, SourceError, StreamName};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};

use super::convert::{CONTENT_TYPE_KEY, TYPE_KEY};
use crate::status::abridged;

/// Clients drop a response whose trailers exceed about 8 KiB.
const TRAILER_BYTES_MAX: usize = 2_048;

pub fn status(error: impl Into<Error>) -> Status {
    let error = error.into();
    match &error {
        Error::StreamTombstoned(stream) => stream_deleted(stream),
        Error::Source(SourceError::UnknownIndex(name)) | Error::IndexStopped(name) => exception(
            Code::NotFound,
            format!("Index '{name}' not found."),
            "index-not-found",
            [("index-name", name.clone())],
        ),
        Error::Refused(Refusal::Conflict(conflicts)) => match &conflicts[0] {
            conflict if is_deletion(conflict) => stream_deleted(&conflict.stream),
            conflict => delete_conflict(conflict),
        },
        Error::InvalidWrite(InvalidWrite::EventTooLarge { id, bytes, limit }) => exception(
            Code::InvalidArgument,
            error.to_string(),
            "maximum-append-event-size-exceeded",
            [
                ("maximum-append-event-size", limit.to_string()),
                ("event-id", id.to_string()),
                ("proposed-append-event-size", bytes.to_string()),
            ],
        ),
        Error::InvalidWrite(InvalidWrite::AppendTooLarge { .. }) => exception(
            Code::InvalidArgument,
            error.to_string(),
            "maximum-append-size-exceeded",
            [("maximum-append-size", leat_domain::APPEND_BYTES_MAX.to_string())],
        ),
        Error::Group { id, error } => super::groups::refusal(id.address(), id.name(), error),
        Error::ShuttingDown => Status::unavailable("Server Is Not Ready"),
        Error::Access(AccessError::UserNotFound(name)) => {
            exception(Code::NotFound, error.to_string(), "user-not-found", [("login-name", name.to_string())])
        }
        Error::Access(AccessError::UserExists(name)) => exception(
            Code::FailedPrecondition,
            error.to_string(),
            "user-conflict",
            [("login-name", name.to_string())],
        ),
        // KurrentDB has one code for every append that is too large.
        Error::InvalidWrite(_) => Status::invalid_argument(abridged(error.to_string())),
        _ if is_access_denied(&error) => {
            exception(Code::PermissionDenied, format!("Access Denied: {error}"), "access-denied", [])
        }
        _ => crate::status::plain(&error),
    }
}

/// KurrentDB uses UNAUTHENTICATED only for a wrong login. A caller who gave none gets "access denied".
pub fn is_access_denied(error: &Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied || *error == Error::Access(AccessError::LoginNeeded)
}

/// Trailers take only printable ASCII, so the rest of a value is percent-encoded.
pub fn exception(
    code: Code,
    message: impl Into<String>,
    name: &'static str,
    trailers: impl IntoIterator<Item = (&'static str, String)>,
) -> Status {
    let mut metadata = MetadataMap::new();
    metadata.insert("exception", MetadataValue::from_static(name));
    for (key, value) in trailers {
        let mut value = utf8_percent_encode(&value, CONTROLS).to_string();
        value.truncate(TRAILER_BYTES_MAX);
        // HTTP/2 forbids a value that starts or ends with a space.
        metadata.insert(key, value.trim().parse().expect("percent-encoded text is printable ASCII"));
    }
    Status::with_metadata(code, abridged(message.into()), metadata)
}

pub fn missing_metadata() -> Status {
    let keys = format!("{TYPE_KEY},{CONTENT_TYPE_KEY}");
    let message = format!("an event's metadata must hold {TYPE_KEY} and {CONTENT_TYPE_KEY}");
    exception(
        Code::InvalidArgument,
        message,
        "missing-required-metadata-property",
        [("required-metadata-properties", keys)],
    )
}

/// Whether KurrentDB calls this conflict "stream deleted" and not "wrong expected version".
pub fn is_deletion(conflict: &Conflict) -> bool {
    matches!(
        (conflict.expected, conflict.actual),
        (_, Actual::Tombstoned) | (Expected::Exists, Actual::SoftDeleted { .. })
    )
}

pub fn current_revision(actual: Actual) -> Option<Revision> {
    match actual {
        Actual::NoStream => None,
        Actual::Revision(revision) => Some(revision),
        Actual::SoftDeleted { last } => last,
        Actual::Tombstoned => Some(Revision::MAX),
    }
}

/// KurrentDB's numbers for the states that are not revisions.
pub const NUMBERED_STATES: [(i64, Expected); 5] = [
    (-1, Expected::NoStream),
    (-2, Expected::Any),
    (-4, Expected::Exists),
    (-5, Expected::SoftDeleted),
    (-6, Expected::Tombstoned),
];

pub fn state_number(state: Expected) -> i64 {
    match state {
        Expected::Revision(revision) => revision.signed(),
        _ => NUMBERED_STATES.iter().find(|(_, known)| *known == state).map_or(-2, |(number, _)| *number),
    }
}

fn stream_deleted(stream: &StreamName) -> Status {
    let message = format!("Event stream '{stream}' is deleted.");
    exception(Code::FailedPrecondition, message, "stream-deleted", [("stream-name", stream.to_string())])
}

/// Only a delete or a tombstone gets here. An append reports a conflict in an ordinary response.
fn delete_conflict(conflict: &Conflict) -> Status {
    let stream = &conflict.stream;
    let (expected, actual) =
        (state_number(conflict.expected), current_revision(conflict.actual).map_or(-1, Revision::signed));
    exception(
        Code::FailedPrecondition,
        format!(
            "Delete failed due to WrongExpectedVersion. Stream: {stream}, Expected version: {expected}, Actual version: {actual}"
        ),
        "wrong-expected-version",
        [
            ("stream-name", stream.to_string()),
            ("expected-version", expected.to_string()),
            ("actual-version", actual.to_string()),
        ],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_a_trailer() {
        let status = stream_deleted(&StreamName::new(" é\r\nx: y\u{7f}").unwrap());
        assert_eq!(status.metadata().get("stream-name").unwrap(), "%C3%A9%0D%0Ax: y%7F");
    }
}
