//! The gRPC code of each error. An API whose clients match on more adds that on top.

use leat_app::Error;
use leat_app::ports::StoreError;
use leat_domain::SourceError;
use leat_domain::session::Ending;
use tonic::{Code, Status};

pub fn plain(error: &Error) -> Status {
    let code = match error {
        _ if error.is_transient() => Code::Unavailable,
        Error::ShuttingDown => Code::Unavailable,
        Error::Source(SourceError::UnknownIndex(_)) | Error::StreamNotFound(_) => Code::NotFound,
        Error::Source(SourceError::Unsupported { .. }) => Code::Unimplemented,
        Error::Source(_) | Error::InvalidWrite(_) | Error::BeyondHead { .. } | Error::Index(_) => {
            Code::InvalidArgument
        }
        Error::Envelope { .. } | Error::InvalidRequest(_) => Code::InvalidArgument,
        Error::Session(ending) => match ending {
            Ending::Invalid(_) => Code::InvalidArgument,
            Ending::TooMany { .. } | Ending::TooFast { .. } => Code::ResourceExhausted,
            Ending::PongLate(_) | Ending::Stalled(_) => Code::DeadlineExceeded,
            Ending::Unreadable(_) => Code::Unavailable,
        },
        Error::Rewound | Error::Store(StoreError::Damaged(_)) => Code::DataLoss,
        Error::Store(_) => Code::Internal,
        _ => Code::FailedPrecondition,
    };
    if matches!(error, Error::Store(StoreError::Failed(_) | StoreError::Damaged(_))) {
        tracing::error!(%error, "a call failed");
    }
    Status::new(code, abridged(error.to_string()))
}

/// Clients drop a response whose trailers pass about 8 KiB, and a long name in a message can treble on
/// the way. The middle goes, since clients match on how a message starts and ends.
pub fn abridged(mut message: String) -> String {
    const KEPT_AT_EACH_END: usize = 300;
    if message.len() > 2 * KEPT_AT_EACH_END {
        let start = message.floor_char_boundary(KEPT_AT_EACH_END);
        let end = message.ceil_char_boundary(message.len() - KEPT_AT_EACH_END);
        message.replace_range(start..end, "...");
    }
    message
}

/// For a field that the request must have.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the request has no {name}")))
}
