//! KurrentDB's protocol, as its official clients speak it.

mod convert;
mod discovery;
mod errors;
mod groups;
mod indexes;
mod node_info;
mod operations;
mod projections;
mod source;
mod streams;
mod unsupported;
mod users;
mod v2;

use leat_app::{Error, Services};
use tonic::Status;

pub use self::node_info::ServerOption;
pub use self::unsupported::unsupported;
use crate::Settings;
use crate::routes::Routes;

pub fn add_routes(routes: &mut Routes, services: &Services, settings: &Settings) {
    routes.grpc(streams::service(services));
    routes.grpc(v2::streams::service(&services.appender));
    routes.grpc(groups::service(&services.groups));
    operations::add_routes(routes, &services.scavenger);
    if services.access.needs_logins() {
        routes.grpc(users::service(&services.access));
    }
    indexes::add_routes(routes, &services.indexes);
    projections::add_routes(routes, &services.projections);
    node_info::add_routes(routes, services, &settings.options);
    discovery::add_routes(routes, services, settings.advertise.clone());
}

/// The size limit of a message to this path, if its service has a limit of its own.
pub fn message_bytes_max(path: &str) -> Option<usize> {
    match path.rsplit_once('/')?.0 {
        "/event_store.client.streams.Streams" => Some(streams::MESSAGE_BYTES_MAX),
        "/kurrentdb.protocol.v2.streams.StreamsService" => Some(v2::streams::MESSAGE_BYTES_MAX),
        _ => None,
    }
}

/// An error in the form that clients expect on this path.
pub fn refusal(path: &str, error: &Error) -> Status {
    if path.starts_with("/kurrentdb.protocol.v2.") {
        v2::status(error)
    } else {
        errors::status(error.clone())
    }
}
