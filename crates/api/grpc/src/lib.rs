//! The gRPC and HTTP transport. Internal: nothing here is a stable interface.
//!
//! It translates requests into service calls and their results into responses, and decides nothing.

mod connection;
mod console;
mod deadline;
mod guard;
mod health;
mod intake;
mod json;
mod kurrent;
mod login;
mod messages;
mod metering;
mod native;
mod origin;
mod request;
mod routes;
mod server;
mod status;
mod telemetry;
mod web;
mod xmtp;

pub use kurrent::ServerOption;
pub use origin::OwnHosts;
pub use request::is_loopback;
pub use server::{Settings, serve};
pub use xmtp::{GrpcUpstream, WebOrigin, XmtpSettings};

/// The responses of a streaming call.
type Responses<T> = futures_util::stream::BoxStream<'static, Result<T, tonic::Status>>;
