//! The listener, and the limits of its connections.

use std::time::Duration;

use http::uri::Authority;
use leat_app::Services;
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower::util::MapRequestLayer;

use crate::routes::Routes;
use crate::{health, kurrent, request, xmtp};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// Long, since a client that is merely busy must not lose its subscriptions.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(60);
const CALLS_PER_CONNECTION_MAX: u32 = 20_000;
/// h2 closes a whole connection after a few resets, which honest clients that cancel often do reach.
const RESETS_PENDING_MAX: usize = 10_000;
const RESETS_IN_LIFETIME_MAX: usize = 1_000_000;
/// Many calls' worth, so that one call which is held back does not stall its neighbours.
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// What gossip gives as this node's address. Without it, each client is told the address that it dialled.
    pub advertise: Option<Authority>,
}

/// Serves until the services close, and then until the calls under way have ended.
pub async fn serve(
    listener: TcpListener,
    services: Services,
    settings: Settings,
) -> Result<(), tonic::transport::Error> {
    let mut routes = Routes::default();
    kurrent::add_routes(&mut routes, &services, &settings);
    xmtp::add_routes(&mut routes, &services);
    health::add_routes(&mut routes, &services.log);
    Server::builder()
        .accept_http1(true)
        .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
        .max_concurrent_streams(CALLS_PER_CONNECTION_MAX)
        .http2_max_pending_accept_reset_streams(Some(RESETS_PENDING_MAX))
        .http2_max_local_error_reset_streams(Some(RESETS_IN_LIFETIME_MAX))
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .layer(MapRequestLayer::new(request::prepare))
        .add_routes(routes.finish())
        .serve_with_incoming_shutdown(
            TcpIncoming::from(listener).with_nodelay(Some(true)),
            services.log.closing(),
        )
        .await
}
