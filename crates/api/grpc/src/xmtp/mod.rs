//! XMTP's message API, over gRPC and gRPC-Web, and the client through which Leat follows another node.

mod service;
mod subscribe;
mod upstream;
mod wire;

use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use http::{HeaderName, Method};
use leat_app::Services;
use leat_domain::envelope::MESSAGE_BYTES_MAX;
use leat_wire::xmtp::xmtpv4::message_api::publish_api_server::PublishApiServer;
use leat_wire::xmtp::xmtpv4::message_api::query_api_server::QueryApiServer;
use leat_wire::xmtp::xmtpv4::message_api::replication_api_server::ReplicationApiServer;
use tonic::body::Body;
use tonic_web::GrpcWebLayer;
use tower_http::cors::{AllowHeaders, Any, CorsLayer};

use self::service::Xmtp;
pub use self::upstream::GrpcUpstream;
use crate::deadline;
use crate::routes::Routes;

const PREFLIGHT_LIFETIME: Duration = Duration::from_secs(86_400);

/// Any web page may call these routes, so the CORS and gRPC-Web layers wrap them and no others.
pub fn add_routes(routes: &mut Routes, services: &Services) {
    let Some(envelopes) = services.envelopes.clone() else { return };
    let xmtp = Xmtp { envelopes };
    let cors = CorsLayer::new()
        .allow_origin(Any)
        .allow_methods([Method::POST])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(
            ["grpc-status", "grpc-message", "grpc-status-details-bin"].map(HeaderName::from_static),
        )
        .max_age(PREFLIGHT_LIFETIME);
    let mut own = Routes::default();
    own.grpc(QueryApiServer::new(xmtp.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX));
    own.grpc(PublishApiServer::new(xmtp.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX));
    own.grpc(ReplicationApiServer::new(xmtp).max_decoding_message_size(MESSAGE_BYTES_MAX));
    routes.layered(own, |router| {
        router.route_layer(from_fn(enforce_deadline)).route_layer(GrpcWebLayer::new()).route_layer(cors)
    });
}

/// A gRPC-Web call gets its deadline here, inside the layer that turns trailers into a message.
async fn enforce_deadline(request: Request, next: Next) -> http::Response<Body> {
    deadline::enforce(request, |request| async { next.run(request).await.map(Body::new) }).await
}
