//! KurrentDB's protocol, as its official clients speak it.

mod convert;
mod discovery;
mod errors;
mod groups;
mod indexes;
mod operations;
mod streams;
mod unsupported;
mod v2;

use leat_app::Services;

pub use self::unsupported::unsupported;
use crate::Settings;
use crate::routes::Routes;

pub fn add_routes(routes: &mut Routes, services: &Services, settings: &Settings) {
    routes.grpc(streams::service(&services.log));
    routes.grpc(v2::streams::service(&services.log));
    routes.grpc(groups::service(&services.groups));
    routes.grpc(operations::service(&services.scavenger));
    indexes::add_routes(routes, &services.indexes);
    discovery::add_routes(routes, &services.log, settings.advertise.clone());
}
