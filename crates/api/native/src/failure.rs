//! The application's errors, as `leat.v1` reports them.

use leat_app::{Error, ErrorKind};
use leat_domain::{Actual, Conflict, Refusal};

use crate::pb::stream_state::State;
use crate::pb::{self, ErrorCode as Code};

/// How a call fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure(pub pb::Error);

impl Failure {
    /// For a failure that a transport detects itself, before the call has changed anything.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let retryable = matches!(code, Code::Unavailable | Code::DeadlineExceeded);
        Self(pb::Error { code: code.into(), message: message.into(), retryable, ..pb::Error::default() })
    }
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        if error.kind() == ErrorKind::Internal {
            tracing::error!(%error, "a call failed");
        }
        let conflict = match error {
            Error::Refused(Refusal::Conflict(conflicts)) => conflicts.first().map(conflict),
            _ => None,
        };
        Self(pb::Error {
            code: code(error.kind()).into(),
            message: error.to_string(),
            retryable: error.is_retryable(),
            may_have_applied: error.may_have_applied(),
            conflict,
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::from(&error)
    }
}

fn code(kind: ErrorKind) -> Code {
    match kind {
        ErrorKind::InvalidArgument => Code::InvalidArgument,
        ErrorKind::Malformed => Code::Malformed,
        ErrorKind::LimitExceeded => Code::LimitExceeded,
        ErrorKind::Unsupported => Code::Unsupported,
        ErrorKind::Conflict => Code::Conflict,
        ErrorKind::StreamNotFound => Code::StreamNotFound,
        ErrorKind::StreamTombstoned => Code::StreamTombstoned,
        ErrorKind::GroupNotFound => Code::GroupNotFound,
        ErrorKind::IndexNotFound => Code::IndexNotFound,
        ErrorKind::ProjectionNotFound => Code::ProjectionNotFound,
        ErrorKind::UserNotFound => Code::UserNotFound,
        ErrorKind::AlreadyExists => Code::AlreadyExists,
        ErrorKind::FailedPrecondition => Code::FailedPrecondition,
        ErrorKind::Rewound => Code::Rewound,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::DeadlineExceeded => Code::DeadlineExceeded,
        ErrorKind::Unauthenticated => Code::Unauthenticated,
        ErrorKind::PermissionDenied => Code::PermissionDenied,
        ErrorKind::Internal => Code::Internal,
    }
}

fn conflict(conflict: &Conflict) -> pb::Conflict {
    let state = match conflict.actual {
        Actual::NoStream => State::NoStream(()),
        Actual::Revision(revision) => State::Revision(revision.0),
        Actual::SoftDeleted { .. } => State::Deleted(()),
        Actual::Tombstoned => State::Tombstoned(()),
    };
    pb::Conflict {
        stream: conflict.stream.to_string(),
        actual: Some(pb::StreamState { state: Some(state) }),
        rules_out_earlier_tries: conflict.rules_out_earlier_tries,
    }
}
