//! The gRPC code of each error. An API whose clients match on more adds that on top.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use leat_app::Error;
use leat_app::ports::StoreError;
use leat_domain::SourceError;
use leat_domain::access::AccessError;
use leat_domain::session::Ending;
use serde_json::json;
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
        Error::Access(error) => match error {
            AccessError::BadLogin | AccessError::Revoked(_) => Code::Unauthenticated,
            AccessError::LoginNeeded
            | AccessError::Denied { .. }
            | AccessError::UnknownPayer(_)
            | AccessError::WrongPassword => Code::PermissionDenied,
            AccessError::Busy | AccessError::OverLimit(_) => Code::ResourceExhausted,
            AccessError::NoLogins => Code::Unimplemented,
            AccessError::UserNotFound(_) => Code::NotFound,
            AccessError::UserExists(_) | AccessError::LastAdmin(_) => Code::FailedPrecondition,
            AccessError::Invalid(_) => Code::InvalidArgument,
        },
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

/// The same error on an HTTP route.
pub fn json(status: &Status) -> Response {
    let code = match status.code() {
        Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (code, Json(json!({ "code": status.code() as i32, "message": status.message() }))).into_response()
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
