//! Why a call failed, and whether to try it again.

use std::fmt;

use crate::StreamState;
use crate::pb::{self, ErrorCode};

/// The outcome of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or a subscription failed. Its text is for people, and can change.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(crate) is_retryable: bool,
    pub(crate) may_have_applied: bool,
    /// The server has seen that no earlier try of the call is stored.
    pub(crate) rules_out_earlier_tries: bool,
    conflict: Option<Box<Conflict>>,
}

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request or the client's configuration is wrong, whatever the server holds.
    InvalidArgument,
    /// A request or a response could not be read.
    Malformed,
    /// A size, a count or a rate is over its limit.
    LimitExceeded,
    /// The server has no such method or source.
    Unsupported,
    /// A stream was not as expected. See [`Error::conflict`].
    Conflict,
    /// The stream was never written, or is deleted.
    StreamNotFound,
    /// The stream is deleted for good.
    StreamTombstoned,
    /// There is no such group.
    GroupNotFound,
    /// There is no such index.
    IndexNotFound,
    /// There is no projection of that name.
    ProjectionNotFound,
    /// There is no such user.
    UserNotFound,
    /// The name is taken.
    AlreadyExists,
    /// The present state rules the request out, as with a stopped index or a position beyond the log.
    FailedPrecondition,
    /// A failover or a restore lost events. Either the subscription was open then, or the start is at a lost event.
    Rewound,
    /// No server could be reached, the connection was lost, or the server is busy or stopping.
    Unavailable,
    /// The timeout passed.
    DeadlineExceeded,
    /// The login is missing, wrong or revoked.
    Unauthenticated,
    /// The user may not do this.
    PermissionDenied,
    /// TLS failed, as when the server's certificate is not trusted.
    Tls,
    /// A fault of the server or its database, or a kind that is newer than this client.
    Internal,
}

/// A stream that was not as a write expected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conflict {
    /// Its name.
    pub stream: String,
    /// The state that it was found in.
    pub actual: StreamState,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may well succeed later.
    pub fn is_retryable(&self) -> bool {
        self.is_retryable
    }

    /// Whether the call may have taken effect all the same. If not, nothing has changed.
    pub fn may_have_applied(&self) -> bool {
        self.may_have_applied
    }

    /// For a write that failed on a conflict, the first of its checks that did not hold.
    pub fn conflict(&self) -> Option<&Conflict> {
        self.conflict.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let is_retryable = matches!(kind, ErrorKind::Unavailable | ErrorKind::DeadlineExceeded);
        Self {
            kind,
            message: message.into(),
            is_retryable,
            may_have_applied: false,
            rules_out_earlier_tries: false,
            conflict: None,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// For a call that was under way, and so may have reached the server.
    pub(crate) fn unanswered(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { may_have_applied: true, ..Self::new(kind, message) }
    }

    pub(crate) fn malformed(cause: impl fmt::Display) -> Self {
        Self::unanswered(ErrorKind::Malformed, format!("the server's answer could not be read: {cause}"))
    }

    pub(crate) fn from_wire(error: pb::Error) -> Self {
        let kind = match error.code() {
            ErrorCode::InvalidArgument => ErrorKind::InvalidArgument,
            ErrorCode::Malformed => ErrorKind::Malformed,
            ErrorCode::LimitExceeded => ErrorKind::LimitExceeded,
            ErrorCode::Unsupported => ErrorKind::Unsupported,
            ErrorCode::Conflict => ErrorKind::Conflict,
            ErrorCode::StreamNotFound => ErrorKind::StreamNotFound,
            ErrorCode::StreamTombstoned => ErrorKind::StreamTombstoned,
            ErrorCode::GroupNotFound => ErrorKind::GroupNotFound,
            ErrorCode::IndexNotFound => ErrorKind::IndexNotFound,
            ErrorCode::ProjectionNotFound => ErrorKind::ProjectionNotFound,
            ErrorCode::UserNotFound => ErrorKind::UserNotFound,
            ErrorCode::AlreadyExists => ErrorKind::AlreadyExists,
            ErrorCode::FailedPrecondition => ErrorKind::FailedPrecondition,
            ErrorCode::Rewound => ErrorKind::Rewound,
            ErrorCode::Unavailable => ErrorKind::Unavailable,
            ErrorCode::DeadlineExceeded => ErrorKind::DeadlineExceeded,
            ErrorCode::Unauthenticated => ErrorKind::Unauthenticated,
            ErrorCode::PermissionDenied => ErrorKind::PermissionDenied,
            ErrorCode::Internal | ErrorCode::Unspecified => ErrorKind::Internal,
        };
        let rules_out_earlier_tries =
            error.conflict.as_ref().is_some_and(|conflict| conflict.rules_out_earlier_tries);
        let conflict = error.conflict.and_then(|conflict| {
            Some(Box::new(Conflict {
                actual: StreamState::from_wire(conflict.actual?)?,
                stream: conflict.stream,
            }))
        });
        let (is_retryable, may_have_applied) = (error.retryable, error.may_have_applied);
        Self {
            kind,
            message: error.message,
            is_retryable,
            may_have_applied,
            rules_out_earlier_tries,
            conflict,
        }
    }

    /// From an error trailer or an end frame.
    pub(crate) fn decode(bytes: &[u8]) -> Self {
        prost::Message::decode(bytes).map_or_else(Self::malformed, Self::from_wire)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// For a field that a response must have.
pub(crate) fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::malformed(format_args!("it has no {name}")))
}
