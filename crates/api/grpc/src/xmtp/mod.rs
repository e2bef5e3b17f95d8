//! XMTP's APIs, over gRPC and gRPC-Web, and the client through which Leat follows another node.

mod gateway;
mod service;
mod subscribe;
mod subscribe_request;
mod upstream;
mod web;
mod wire;

use leat_app::Services;
use leat_domain::envelope::MESSAGE_BYTES_MAX;
use leat_wire::xmtp::xmtpv4::gateway_api::gateway_api_server::GatewayApiServer;
use leat_wire::xmtp::xmtpv4::message_api::notification_api_server::NotificationApiServer;
use leat_wire::xmtp::xmtpv4::message_api::publish_api_server::PublishApiServer;
use leat_wire::xmtp::xmtpv4::message_api::query_api_server::QueryApiServer;
use leat_wire::xmtp::xmtpv4::message_api::replication_api_server::ReplicationApiServer;
use leat_wire::xmtp::xmtpv4::metadata_api::metadata_api_server::MetadataApiServer;
use leat_wire::xmtp::xmtpv4::payer_api::payer_api_server::PayerApiServer;

use self::gateway::GatewayCalls;
use self::service::Xmtp;
pub use self::upstream::GrpcUpstream;
pub use self::web::{WebOrigin, open_to_pages};
use crate::Settings;
use crate::routes::Routes;

#[derive(Clone)]
pub struct XmtpSettings {
    pub origins: Vec<WebOrigin>,
    /// Where the gateway tells clients to read. Without it, each is told the address that it dialled.
    pub url: Option<String>,
}

pub fn add_routes(routes: &mut Routes, services: &Services, settings: &Settings) {
    let Some(envelopes) = services.envelopes.clone() else { return };
    let gateway = GatewayCalls {
        gateway: envelopes.gateway(),
        access: services.access.clone(),
        url: settings.xmtp.url.clone(),
        has_tls: settings.certificate.is_some(),
    };
    let xmtp = Xmtp { envelopes, memory: services.memory.clone() };
    let mut own = Routes::default();
    own.grpc(PayerApiServer::new(gateway.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX));
    own.grpc(GatewayApiServer::new(gateway).max_decoding_message_size(MESSAGE_BYTES_MAX));
    own.grpc(NotificationApiServer::new(xmtp.clone()));
    own.grpc(MetadataApiServer::new(xmtp.clone()));
    own.grpc(QueryApiServer::new(xmtp.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX));
    own.grpc(PublishApiServer::new(xmtp.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX));
    own.grpc(ReplicationApiServer::new(xmtp).max_decoding_message_size(MESSAGE_BYTES_MAX));
    routes.layered(own, |router| open_to_pages(router, &settings.xmtp.origins));
}
