//! The gRPC code of each error. An API whose clients match on more adds that on top.

use axum::Json;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use leat_app::Error;
use leat_native::Failure;
use leat_native::pb::ErrorCode;
use serde_json::{Value, json};
use tonic::{Code, Status};

/// The code and the text, with no trailers or details.
pub fn plain(error: &Error) -> Status {
    let Failure(error) = error.into();
    Status::new(grpc_code(error.code()), abridged(error.message))
}

pub fn grpc_code(code: ErrorCode) -> Code {
    match code {
        ErrorCode::InvalidArgument | ErrorCode::Malformed => Code::InvalidArgument,
        ErrorCode::LimitExceeded => Code::ResourceExhausted,
        ErrorCode::Unsupported => Code::Unimplemented,
        ErrorCode::Conflict => Code::Aborted,
        ErrorCode::StreamNotFound
        | ErrorCode::GroupNotFound
        | ErrorCode::IndexNotFound
        | ErrorCode::ProjectionNotFound
        | ErrorCode::UserNotFound => Code::NotFound,
        ErrorCode::AlreadyExists => Code::AlreadyExists,
        ErrorCode::StreamTombstoned | ErrorCode::FailedPrecondition => Code::FailedPrecondition,
        ErrorCode::Rewound => Code::DataLoss,
        ErrorCode::Unavailable => Code::Unavailable,
        ErrorCode::DeadlineExceeded => Code::DeadlineExceeded,
        ErrorCode::Unauthenticated => Code::Unauthenticated,
        ErrorCode::PermissionDenied => Code::PermissionDenied,
        ErrorCode::Internal | ErrorCode::Unspecified => Code::Internal,
    }
}

/// The last frame of a gRPC answer.
pub fn trailers(status: &Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}

/// The answer of an HTTP route.
pub type JsonAnswer = Result<Json<Value>, JsonFailure>;

pub struct JsonFailure(Status);

impl From<Status> for JsonFailure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for JsonFailure {
    fn into_response(self) -> Response {
        json(&self.0)
    }
}

/// The same error on an HTTP route.
pub fn json(status: &Status) -> Response {
    let body = json!({ "code": status.code() as i32, "message": status.message() });
    (http_code(status.code()), Json(body)).into_response()
}

pub fn http_code(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Clients drop a response whose trailers exceed about 8 KiB, and percent-encoding can triple a message. This cuts out
/// the middle of a long message, since clients match on how it starts and ends.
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
