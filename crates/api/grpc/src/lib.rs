//! The gRPC and HTTP transport. Internal: nothing here is a stable interface.
//!
//! It translates requests into service calls and their results into responses, and decides nothing.

mod connection;
mod deadline;
mod guard;
mod health;
mod intake;
mod kurrent;
mod messages;
mod metering;
mod native;
mod request;
mod routes;
mod server;
mod status;
mod telemetry;
mod xmtp;

pub use kurrent::ServerOption;
pub use request::is_loopback;
pub use server::{Settings, serve};
pub use xmtp::{GrpcUpstream, WebOrigin, XmtpSettings};

/// The responses of a streaming call.
type Responses<T> = futures_util::stream::BoxStream<'static, Result<T, tonic::Status>>;
