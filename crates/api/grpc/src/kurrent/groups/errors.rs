//! Errors about groups, in the words that clients match.

use leat_app::Error;
use leat_domain::SourceError;
use leat_domain::group::GroupError;
use tonic::{Code, Status};

use crate::kurrent::errors::{exception, status};

/// Errors also quote names that were refused as too long, and clients drop a response with huge trailers.
const NAME_BYTES_SHOWN: usize = 500;

fn shown(name: &str) -> &str {
    &name[..name.floor_char_boundary(NAME_BYTES_SHOWN)]
}

pub fn refusal(address: &str, name: &str, error: &GroupError) -> Status {
    let (address, name) = (shown(address), shown(name));
    let group = format!("Subscription group {name} on stream {address}");
    let (code, kind, message) = match error {
        GroupError::Exists => {
            (Code::AlreadyExists, "persistent-subscription-exists", format!("{group} exists."))
        }
        GroupError::NotFound => {
            (Code::NotFound, "persistent-subscription-does-not-exist", format!("{group} does not exist."))
        }
        GroupError::Dropped => {
            (Code::Cancelled, "persistent-subscription-dropped", format!("{group} was dropped."))
        }
        GroupError::Full { .. } => (
            Code::FailedPrecondition,
            "maximum-subscribers-reached",
            format!("Maximum subscriptions reached for subscription group {name} on stream {address}."),
        ),
        // KurrentDB's clients know one exception for all the rest.
        GroupError::Name(_)
        | GroupError::NamesTooLong
        | GroupError::Invalid(_)
        | GroupError::TooLong(_)
        | GroupError::PastTheEnd { .. }
        | GroupError::HasCheckpoint
        | GroupError::NotParked(_)
        | GroupError::NotUnfinished(_)
        | GroupError::OutOfTurn(_)
        | GroupError::Fragmented
        | GroupError::Damaged { .. } => return failed(address, name, &error.to_string()),
    };
    exception(code, message, kind, [("stream-name", address.to_owned()), ("group-name", name.to_owned())])
}

pub fn failed(address: &str, name: &str, reason: &str) -> Status {
    let (address, name) = (shown(address), shown(name));
    exception(
        Code::Internal,
        format!("Subscription group {name} on stream {address} failed: '{reason}'"),
        "persistent-subscription-failed",
        [("stream-name", address.to_owned()), ("group-name", name.to_owned()), ("reason", reason.to_owned())],
    )
}

/// Maps an error of Create or Update. There, "not found" for a missing index would be read as a missing group.
pub fn of_definition(address: &str, name: &str, error: impl Into<Error>) -> Status {
    match error.into() {
        Error::Source(SourceError::UnknownIndex(index)) | Error::IndexStopped(index) => {
            failed(address, name, &format!("Index '{}' does not exist or is not available.", shown(&index)))
        }
        error => status(error),
    }
}
