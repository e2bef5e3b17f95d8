use leat_domain::access::AccessError;
use leat_domain::group::{GroupError, GroupId};
use leat_domain::index::IndexError;
use leat_domain::{FilterError, InvalidWrite, NameError, Position, Refusal, SourceError, StreamName};
use serde::{Deserialize, Serialize};

use crate::ports::StoreError;

/// Every way in which a service call can fail. Only `OutcomeUnknown` and `Unanswered` may have changed something.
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
    Session(#[from] leat_domain::session::Ending),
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
    #[error("position {position} is beyond the end of the log, {head}: it must come from another database")]
    BeyondHead { position: Position, head: Position },
    #[error(
        "the log was rewound, by a failover or a restore: check saved positions before subscribing again"
    )]
    Rewound,
    #[error("the server has too many writes waiting; nothing was written, so try again")]
    Overloaded,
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

impl Error {
    /// Whether the call may have taken effect all the same.
    pub fn may_have_applied(&self) -> bool {
        matches!(self, Self::OutcomeUnknown(_) | Self::Unanswered(_))
    }

    /// For a call that came to a node which does not have the role.
    pub(crate) fn moved() -> Self {
        Self::NoOwner("it has moved".into())
    }

    pub(crate) fn is_fenced(&self) -> bool {
        matches!(self, Self::Store(StoreError::Fenced))
    }

    /// Whether the same call may well succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Overloaded
                | Self::Access(AccessError::Busy)
                | Self::Index(IndexError::Behind { .. })
                | Self::OutcomeUnknown(_)
                | Self::NoOwner(_)
                | Self::Unanswered(_)
                | Self::Store(StoreError::Unavailable(_) | StoreError::Fenced)
        )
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
