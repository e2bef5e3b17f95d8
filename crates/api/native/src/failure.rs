//! The code of each error, and what it tells a client about trying again.

use leat_app::Error;
use leat_app::ports::StoreError;
use leat_domain::access::AccessError;
use leat_domain::group::GroupError;
use leat_domain::index::IndexError;
use leat_domain::session::Ending;
use leat_domain::{Actual, Conflict, InvalidWrite, Refusal, SourceError};

use crate::pb::stream_state::State;
use crate::pb::{self, ErrorCode as Code};

/// How a call fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure(pub pb::Error);

impl Failure {
    /// One that has changed nothing.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let retryable = matches!(code, Code::Unavailable | Code::DeadlineExceeded);
        Self(pb::Error { code: code.into(), message: message.into(), retryable, ..pb::Error::default() })
    }

    /// For a change to a group or an index. Unlike the writer, those do not find out what became of a
    /// statement that got no answer.
    pub(crate) fn of_change(error: Error) -> Self {
        let is_unanswered = matches!(error, Error::Store(StoreError::Unavailable(_)) | Error::ShuttingDown);
        let mut failure = Self::from(error);
        failure.0.may_have_applied |= is_unanswered;
        failure
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let mut failure = Self::new(code(&error), error.to_string());
        failure.0.may_have_applied = error.may_have_applied();
        match error {
            Error::Refused(Refusal::Conflict(conflicts)) => {
                failure.0.conflict = conflicts.first().map(conflict);
            }
            // Both pass when others have finished.
            Error::Access(AccessError::OverLimit(_))
            | Error::Group { error: GroupError::Full { .. }, .. } => {
                failure.0.retryable = true;
            }
            Error::Store(StoreError::Failed(_) | StoreError::Damaged(_)) => {
                tracing::error!(%error, "a call failed");
            }
            _ => {}
        }
        failure
    }
}

fn code(error: &Error) -> Code {
    match error {
        _ if error.is_transient() => Code::Unavailable,
        Error::ShuttingDown => Code::Unavailable,
        Error::Source(SourceError::UnknownIndex(_)) | Error::Index(IndexError::NotFound(_)) => {
            Code::IndexNotFound
        }
        Error::Source(SourceError::Unsupported { .. }) => Code::Unsupported,
        Error::Index(IndexError::Exists(_)) => Code::AlreadyExists,
        Error::Index(IndexError::TooMany)
        | Error::InvalidWrite(
            InvalidWrite::EventTooLarge { .. }
            | InvalidWrite::AppendTooLarge { .. }
            | InvalidWrite::TooManyEvents,
        ) => Code::LimitExceeded,
        Error::Source(_) | Error::InvalidWrite(_) | Error::InvalidRequest(_) | Error::Index(_) => {
            Code::InvalidArgument
        }
        Error::Refused(Refusal::Conflict(conflicts)) => match conflicts.first().map(|first| first.actual) {
            Some(Actual::Tombstoned) => Code::StreamTombstoned,
            _ => Code::Conflict,
        },
        Error::StreamNotFound(_) => Code::StreamNotFound,
        Error::StreamTombstoned(_) => Code::StreamTombstoned,
        Error::Group { error, .. } => group_code(error),
        Error::Access(error) => access_code(error),
        Error::Session(ending) => match ending {
            Ending::Invalid(_) => Code::InvalidArgument,
            Ending::Unreadable(_) => Code::Malformed,
            Ending::TooMany { .. } | Ending::TooFast { .. } => Code::LimitExceeded,
            Ending::PongLate(_) | Ending::Stalled(_) => Code::DeadlineExceeded,
        },
        Error::Rewound => Code::Rewound,
        Error::Store(_) => Code::Internal,
        _ => Code::FailedPrecondition,
    }
}

fn group_code(error: &GroupError) -> Code {
    match error {
        GroupError::Exists => Code::AlreadyExists,
        GroupError::NotFound => Code::GroupNotFound,
        GroupError::Dropped => Code::Unavailable,
        GroupError::Full { .. } | GroupError::Fragmented => Code::LimitExceeded,
        GroupError::PastTheEnd { .. } | GroupError::NotParked(_) => Code::FailedPrecondition,
        GroupError::Damaged { .. } => Code::Internal,
        _ => Code::InvalidArgument,
    }
}

fn access_code(error: &AccessError) -> Code {
    match error {
        AccessError::LoginNeeded | AccessError::BadLogin | AccessError::Revoked(_) => Code::Unauthenticated,
        AccessError::Denied { .. } | AccessError::WrongPassword => Code::PermissionDenied,
        AccessError::OverLimit(_) => Code::LimitExceeded,
        AccessError::NoLogins => Code::Unsupported,
        AccessError::UserNotFound(_) => Code::UserNotFound,
        AccessError::UserExists(_) => Code::AlreadyExists,
        AccessError::Invalid(_) => Code::InvalidArgument,
        _ => Code::FailedPrecondition,
    }
}

fn conflict(conflict: &Conflict) -> pb::Conflict {
    let state = match conflict.actual {
        Actual::NoStream => State::NoStream(()),
        Actual::Revision(revision) => State::Revision(revision.0),
        Actual::SoftDeleted { .. } => State::Deleted(()),
        Actual::Tombstoned => State::Tombstoned(()),
    };
    pb::Conflict { stream: conflict.stream.to_string(), actual: Some(pb::StreamState { state: Some(state) }) }
}
