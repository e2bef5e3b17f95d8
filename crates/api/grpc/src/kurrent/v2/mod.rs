//! KurrentDB's v2 services, whose errors are `google.rpc.Status` messages with typed details.

mod records;
pub mod streams;

use leat_app::Error;
use leat_domain::access::AccessError;
use leat_wire::kurrent::rpc::AccessDeniedErrorDetails;
use prost::Message;
use prost_types::Any;
use tonic::{Code, Status};
use tonic_types::pb;

use super::errors::is_access_denied;
use crate::status::abridged;

/// Clients drop a response whose trailers exceed about 8 KiB, and base64 makes the details a third larger.
const DETAILS_BYTES_MAX: usize = 3_500;

/// `reason` is what .NET switches on. Node reads only the last detail, so the typed one comes last.
pub fn rich_error(code: Code, message: String, domain: &str, reason: &str, detail: Option<Any>) -> Status {
    let message = abridged(message);
    let info =
        pb::ErrorInfo { reason: reason.to_owned(), domain: domain.to_owned(), ..pb::ErrorInfo::default() };
    let details = [pack("google.rpc.ErrorInfo", &info)].into_iter().chain(detail).collect();
    let status = pb::Status { code: code as i32, message: message.clone(), details };
    Status::with_details(code, message, status.encode_to_vec().into())
}

/// The status for errors that any v2 call can return.
pub fn status(error: &Error) -> Status {
    if !is_access_denied(error) {
        return crate::status::plain(error);
    }
    let (operation, username) = match error {
        Error::Access(AccessError::Denied { user, action }) => {
            (abridged(action.clone()), Some(user.to_string()))
        }
        _ => Default::default(),
    };
    let detail = AccessDeniedErrorDetails { operation, username, permission: None };
    let detail = pack("kurrent.rpc.AccessDeniedErrorDetails", &detail);
    rich_error(Code::PermissionDenied, error.to_string(), "server", "ACCESS_DENIED", Some(detail))
}

pub fn bad_request(field: &str, description: String) -> Status {
    let violation = pb::bad_request::FieldViolation {
        field: field.to_owned(),
        description: abridged(description.clone()),
        ..Default::default()
    };
    let detail = pack("google.rpc.BadRequest", &pb::BadRequest { field_violations: vec![violation] });
    rich_error(Code::InvalidArgument, description, "server", "BAD_REQUEST", Some(detail))
}

pub fn pack(type_name: &str, message: &impl Message) -> Any {
    Any { type_url: format!("type.googleapis.com/{type_name}"), value: message.encode_to_vec() }
}
