//! The gRPC code of each error. An API whose clients match on more adds that on top.

use leat_app::Error;
use leat_app::ports::StoreError;
use leat_domain::SourceError;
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
        Error::Rewound | Error::Store(StoreError::Damaged(_)) => Code::DataLoss,
        Error::Store(_) => Code::Internal,
        _ => Code::FailedPrecondition,
    };
    if matches!(error, Error::Store(StoreError::Failed(_) | StoreError::Damaged(_))) {
        tracing::error!(%error, "a call failed");
    }
    Status::new(code, error.to_string())
}

/// For a field that the request must have.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the request has no {name}")))
}
