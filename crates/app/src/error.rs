//! How a service call fails, and the one classification of those failures that every transport maps.

use std::borrow::Cow;

use leat_domain::access::AccessError;
use leat_domain::group::{GroupError, GroupId};
use leat_domain::index::IndexError;
use leat_domain::projection::ProjectionError;
use leat_domain::session::Ending;
use leat_domain::{Actual, FilterError, InvalidWrite, NameError, Position, Refusal, SourceError, StreamName};
use serde::{Deserialize, Serialize};

use crate::ports::StoreError;

/// Every way in which a service call can fail.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    InvalidWrite(#[from] InvalidWrite),
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A session runs where its client is, so this never passes between nodes.
    #[serde(skip)]
    #[error(transparent)]
    Session(#[from] Ending),
    #[error("envelope {index} is refused: {cause}; nothing was stored")]
    Envelope { index: usize, cause: leat_domain::envelope::EnvelopeError },
    #[error("{0}")]
    InvalidRequest(String),
    #[error("stream '{0}' does not exist")]
    StreamNotFound(StreamName),
    #[error("stream '{0}' is deleted for good")]
    StreamTombstoned(StreamName),
    #[error("group '{}' on '{}': {error}", id.name(), id.address())]
    Group { id: GroupId, error: GroupError },
    #[error("index '{0}' is stopped; start it to read it")]
    IndexStopped(String),
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error(transparent)]
    Projection(#[from] ProjectionError),
    #[error(
        "cannot start at position {position}: the log ends at {head}, so the checkpoint must come from another \
         database. Connect to that one, or rebuild from the beginning"
    )]
    BeyondHead { position: Position, head: Position },
    #[error(transparent)]
    LostCheckpoint(#[from] leat_domain::LostCheckpoint),
    #[error(
        "the log was rewound, by a failover or a restore: subscribe again to find out whether your checkpoint still holds"
    )]
    Rewound,
    #[error(
        "the database is being filled by `leat import`, and takes no changes until a run without --follow has finished"
    )]
    Importing,
    #[error("the server has too many writes waiting; nothing was written, so try again")]
    Overloaded,
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error("the server is shutting down; try again")]
    ShuttingDown,
    #[error("the write may or may not be stored ({0}); repeat it with the same event ids to find out")]
    OutcomeUnknown(String),
    #[error("no node could take the call ({0}); nothing was done, so try again")]
    NoOwner(String),
    #[error("the call may or may not have taken effect ({0})")]
    Unanswered(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why a lease of memory was refused. Each variant names the kind of holder that asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum MemoryError {
    #[error(
        "this needs {} MiB of memory, and the server allows {} MiB for {holder}: ask for less at once, or raise --memory",
        .bytes.div_ceil(1 << 20), .limit >> 20
    )]
    NeverFits { holder: Cow<'static, str>, bytes: usize, limit: usize },
    #[error("the server has no memory free for {0}: try again, or raise --memory")]
    Full(Cow<'static, str>),
    #[error(
        "the server's memory for responses is full of what stalled clients have not read: try again, close those \
         calls, or raise --memory"
    )]
    Stalled,
    #[error("the call was done, but its answer was read too slowly while other calls needed its memory")]
    Unread,
}

/// What went wrong, in the terms that a client acts on. Each transport has one code for each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is wrong, whatever the server holds.
    InvalidArgument,
    /// The request could not be decoded.
    Malformed,
    LimitExceeded,
    Unsupported,
    /// A stream was not as a write expected.
    Conflict,
    StreamNotFound,
    StreamTombstoned,
    GroupNotFound,
    IndexNotFound,
    ProjectionNotFound,
    UserNotFound,
    AlreadyExists,
    /// The present state rules the request out.
    FailedPrecondition,
    Rewound,
    Unavailable,
    DeadlineExceeded,
    Unauthenticated,
    PermissionDenied,
    /// A fault of the server or its database.
    Internal,
}

/// Whether to repeat a call that has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Retry {
    /// It would fail again.
    Never,
    /// It may succeed at another node, on a new call, or once other calls have ended. Only the client can
    /// arrange that, so the server's own work does not wait for it.
    ByClient,
    /// The cause is temporary.
    Later,
    /// As `Later`, but the call may have taken effect.
    InDoubt,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        classify(self).0
    }

    /// Whether the same request may succeed if the client repeats it later, or at another node.
    pub fn is_retryable(&self) -> bool {
        classify(self).1 != Retry::Never
    }

    /// Whether the cause is temporary, so that the server's own work should wait and try again.
    pub fn is_transient(&self) -> bool {
        matches!(classify(self).1, Retry::Later | Retry::InDoubt)
    }

    /// Whether the call may have taken effect all the same.
    pub fn may_have_applied(&self) -> bool {
        classify(self).1 == Retry::InDoubt
    }

    /// Converts the error of a change to a group or an index. Unlike a write to the log, such a change does not find
    /// out whether an unanswered statement took effect, so the outcome is reported as unknown.
    pub fn of_change(self) -> Self {
        match self {
            Self::Store(StoreError::Unavailable(_)) | Self::ShuttingDown => {
                Self::Unanswered(self.to_string())
            }
            _ => self,
        }
    }

    /// For a call that came to a node which does not have the role.
    pub(crate) fn moved() -> Self {
        Self::NoOwner("it has moved".into())
    }

    pub(crate) fn is_fenced(&self) -> bool {
        matches!(self, Self::Store(StoreError::Fenced))
    }
}

/// No arm has a wildcard, so a new error does not compile until it is classified.
#[deny(clippy::wildcard_enum_match_arm)]
fn classify(error: &Error) -> (ErrorKind, Retry) {
    use ErrorKind::*;
    use Retry::*;
    match error {
        Error::Access(error) => match error {
            AccessError::LoginNeeded
            | AccessError::BadLogin
            | AccessError::BadToken
            | AccessError::Revoked(_) => (Unauthenticated, Never),
            AccessError::GatewayClosed(_) => (Unauthenticated, Never),
            AccessError::Denied { .. } | AccessError::UnknownPayer(_) | AccessError::WrongPassword => {
                (PermissionDenied, Never)
            }
            // Not `Unavailable`, which makes clients reconnect and so adds to the load.
            AccessError::Busy | AccessError::OverLimit(_) => (LimitExceeded, ByClient),
            AccessError::NoLogins => (Unsupported, Never),
            AccessError::UserNotFound(_) => (UserNotFound, Never),
            AccessError::UserExists(_) => (AlreadyExists, Never),
            AccessError::LastAdmin(_) => (FailedPrecondition, Never),
            AccessError::Invalid(_) => (InvalidArgument, Never),
        },
        Error::Source(error) => match error {
            SourceError::Name(_) | SourceError::Filter(_) | SourceError::NotInLog(_) => {
                (InvalidArgument, Never)
            }
            SourceError::UnknownIndex(_) => (IndexNotFound, Never),
            SourceError::Unsupported { .. } => (Unsupported, Never),
        },
        Error::InvalidWrite(error) => match error {
            InvalidWrite::EventTooLarge { .. }
            | InvalidWrite::AppendTooLarge { .. }
            | InvalidWrite::StateTooLarge
            | InvalidWrite::TooManyEvents => (LimitExceeded, Never),
            InvalidWrite::NilId
            | InvalidWrite::NoEvents
            | InvalidWrite::NeedsRole
            | InvalidWrite::RepeatedStream(_)
            | InvalidWrite::Metadata(_)
            | InvalidWrite::Reserved { .. } => (InvalidArgument, Never),
        },
        Error::Refused(refusal) => match refusal {
            Refusal::Conflict(conflicts) => {
                let is_tombstoned = conflicts.first().is_some_and(|first| first.actual == Actual::Tombstoned);
                (if is_tombstoned { StreamTombstoned } else { Conflict }, Never)
            }
            Refusal::StaleSequence { .. } | Refusal::Misfit(_) => (FailedPrecondition, Never),
            Refusal::Denied(_) => (PermissionDenied, Never),
        },
        Error::Session(ending) => match ending {
            Ending::Invalid(_) => (InvalidArgument, Never),
            Ending::Unreadable(_) => (Malformed, Never),
            Ending::TooMany { .. } | Ending::TooFast { .. } => (LimitExceeded, Never),
            Ending::PongLate(_) | Ending::Stalled(_) => (DeadlineExceeded, ByClient),
        },
        Error::Group { error, .. } => match error {
            GroupError::Exists => (AlreadyExists, Never),
            GroupError::NotFound => (GroupNotFound, Never),
            GroupError::Dropped => (Unavailable, ByClient),
            GroupError::Full { .. } => (LimitExceeded, ByClient),
            GroupError::Fragmented => (LimitExceeded, Never),
            GroupError::PastTheEnd { .. }
            | GroupError::NotParked(_)
            | GroupError::NotUnfinished(_)
            | GroupError::OutOfTurn(_)
            | GroupError::HasCheckpoint => (FailedPrecondition, Never),
            GroupError::Damaged { .. } => (Internal, Never),
            GroupError::Name(_)
            | GroupError::NamesTooLong
            | GroupError::Invalid(_)
            | GroupError::TooLong(_) => (InvalidArgument, Never),
        },
        Error::Index(error) => match error {
            IndexError::Definition(_) | IndexError::Script { .. } | IndexError::Constraints { .. } => {
                (InvalidArgument, Never)
            }
            IndexError::NotFound(_) => (IndexNotFound, Never),
            IndexError::Exists(_) => (AlreadyExists, Never),
            IndexError::TooMany => (LimitExceeded, Never),
            IndexError::Halted { .. } | IndexError::NotHalted { .. } => (FailedPrecondition, Never),
            IndexError::Behind { .. } => (Unavailable, Later),
        },
        Error::Projection(error) => match error {
            ProjectionError::NotFound(_) => (ProjectionNotFound, Never),
            ProjectionError::Exists(_) => (AlreadyExists, Never),
            ProjectionError::Invalid(_) | ProjectionError::TracksWithoutEmit => (InvalidArgument, Never),
            ProjectionError::TooMany => (LimitExceeded, Never),
            ProjectionError::Running(_) | ProjectionError::System(_) | ProjectionError::Deleting(_) => {
                (FailedPrecondition, Never)
            }
        },
        Error::Store(error) => match error {
            StoreError::Unavailable(_) | StoreError::Unwritable(_) | StoreError::Fenced => {
                (Unavailable, Later)
            }
            StoreError::Failed(_) | StoreError::Damaged(_) => (Internal, Never),
        },
        Error::Envelope { .. } | Error::InvalidRequest(_) => (InvalidArgument, Never),
        Error::StreamNotFound(_) => (StreamNotFound, Never),
        Error::StreamTombstoned(_) => (StreamTombstoned, Never),
        Error::IndexStopped(_) | Error::BeyondHead { .. } | Error::Importing => (FailedPrecondition, Never),
        Error::Rewound | Error::LostCheckpoint(_) => (Rewound, Never),
        Error::Memory(MemoryError::NeverFits { .. }) => (LimitExceeded, Never),
        Error::Memory(MemoryError::Full(_) | MemoryError::Stalled) => (LimitExceeded, Later),
        Error::Memory(MemoryError::Unread) => (Unavailable, InDoubt),
        Error::ShuttingDown => (Unavailable, ByClient),
        Error::Overloaded | Error::NoOwner(_) => (Unavailable, Later),
        Error::OutcomeUnknown(_) | Error::Unanswered(_) => (Unavailable, InDoubt),
    }
}

impl From<NameError> for Error {
    fn from(error: NameError) -> Self {
        Self::Source(error.into())
    }
}

impl From<FilterError> for Error {
    fn from(error: FilterError) -> Self {
        Self::Source(error.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is retryable, is transient, and may have applied.
    fn flags(error: &Error) -> [bool; 3] {
        [error.is_retryable(), error.is_transient(), error.may_have_applied()]
    }

    #[test]
    fn the_servers_own_work_does_not_wait_for_a_shutdown_or_a_limit_to_pass() {
        for error in
            [Error::ShuttingDown, AccessError::Busy.into(), AccessError::OverLimit("full".into()).into()]
        {
            assert_eq!(flags(&error), [true, false, false], "{error}");
        }
        assert_eq!(flags(&Error::Overloaded), [true, true, false]);
        assert_eq!(flags(&IndexError::TooMany.into()), [false, false, false]);
    }

    #[test]
    fn a_change_that_got_no_answer_may_have_applied() {
        for error in [Error::ShuttingDown, StoreError::Unavailable("it is down".into()).into()] {
            assert!(!error.may_have_applied());
            let of_change = error.clone().of_change();
            assert_eq!((of_change.kind(), flags(&of_change)), (ErrorKind::Unavailable, [true, true, true]));
            assert!(of_change.to_string().contains(&error.to_string()));
        }
        let refused = Error::from(StoreError::Fenced);
        assert_eq!(refused.clone().of_change(), refused);
    }
}
