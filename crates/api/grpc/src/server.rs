//! The listener, and the limits of its connections.

use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use leat_app::ports::MetricsPage;
use leat_app::{NARROW_WINDOW_BYTES, Services};
use rustls::server::ResolvesServerCert;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tower::layer::layer_fn;
use tower::service_fn;

use crate::connection::{Servers, WIDE_WINDOW_BYTES};
use crate::door::Door;
use crate::routes::Routes;
use crate::{connection, health, kurrent, native, telemetry, xmtp};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// Long, since a client that is merely busy must not lose its subscriptions.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(60);
const CALLS_PER_CONNECTION_MAX: u32 = 20_000;
/// h2 closes a whole connection after a few resets, which honest clients that cancel often do reach.
const RESETS_PENDING_MAX: usize = 10_000;
const RESETS_IN_LIFETIME_MAX: usize = 1_000_000;
const CALL_WINDOW_BYTES_MAX: u32 = 1 << 20;

#[derive(Clone)]
pub struct Settings {
    /// What gossip gives as this node's address. Without it, each client is told the address that it dialled.
    pub advertise: Option<Authority>,
    /// With it, the port speaks only TLS.
    pub certificate: Option<Arc<dyn ResolvesServerCert>>,
    /// If set, the only host names, besides addresses and `localhost`, that HTTP/1 requests may use.
    pub hosts: Option<Vec<String>>,
    pub metrics: Arc<dyn MetricsPage>,
}

/// Serves until the services close, and then until the calls under way have ended.
pub async fn serve(
    listener: TcpListener,
    services: Services,
    settings: Settings,
) -> Result<(), tonic::transport::Error> {
    let mut routes = Routes::default();
    kurrent::add_routes(&mut routes, &services, &settings);
    native::add_routes(&mut routes, &services);
    xmtp::add_routes(&mut routes, &services);
    health::add_routes(&mut routes, &services.log);
    telemetry::add_routes(&mut routes, settings.metrics);
    let door = Arc::new(Door { access: services.access, hosts: settings.hosts });
    let behind_the_door = layer_fn(move |routes: tonic::service::Routes| {
        let door = door.clone();
        service_fn(move |request| door.clone().serve(routes.clone(), request))
    });
    let routes = routes.finish();
    // tonic gives all connections of a server the same window.
    let server_with = |window: u32| {
        let (sender, connections) = mpsc::channel(1);
        let server = Server::builder()
            .accept_http1(true)
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
            .max_concurrent_streams(CALLS_PER_CONNECTION_MAX)
            .http2_max_pending_accept_reset_streams(Some(RESETS_PENDING_MAX))
            .http2_max_local_error_reset_streams(Some(RESETS_IN_LIFETIME_MAX))
            .initial_connection_window_size(window)
            .initial_stream_window_size(CALL_WINDOW_BYTES_MAX.min(window / 2))
            .layer(behind_the_door.clone())
            .add_routes(routes.clone())
            .serve_with_incoming_shutdown(ReceiverStream::new(connections), services.log.closing());
        (sender, server)
    };
    let ((wide, wide_server), (narrow, narrow_server)) =
        (server_with(WIDE_WINDOW_BYTES), server_with(NARROW_WINDOW_BYTES));
    let tls = settings.certificate.map(connection::acceptor);
    let listen = async {
        tokio::select! {
            () = connection::accept(listener, services.clients, tls, Servers { wide, narrow }) => Ok(()),
            () = services.log.closing() => Ok(()),
        }
    };
    tokio::try_join!(listen, wide_server, narrow_server).map(drop)
}
