//! The listener, and the limits of its connections.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use leat_app::ports::MetricsPage;
use leat_app::{Memory, Services};
use leat_native::ConnectionIntake;
use rustls::server::ResolvesServerCert;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::body::Body;

use crate::connection::Connection;
use crate::guard::RequestGuard;
use crate::origin::OwnHosts;
use crate::routes::Routes;
use crate::{connection, console, deadline, health, kurrent, login, native, telemetry, xmtp};

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// Long, since a client that is merely busy must not lose its subscriptions.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(60);
const CALLS_PER_CONNECTION_MAX: u32 = 20_000;
/// By default h2 closes a whole connection after a few stream resets, a limit that ordinary clients reach if they
/// cancel often.
const RESETS_PENDING_MAX: usize = 10_000;
const RESETS_IN_LIFETIME_MAX: usize = 1_000_000;
const CALL_WINDOW_BYTES_MAX: u32 = 1 << 20;
/// What h2 may hold of one response while the socket is full. Nothing can take it back, and the default is 400 KiB.
const CALL_SEND_BUFFER_BYTES: usize = 32 << 10;
/// The same for HTTP/1, where it also bounds the head of a request.
const HTTP1_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Settings {
    /// What gossip gives as this node's address. Without it, each client is told the address that it dialled.
    pub advertise: Option<Authority>,
    /// If set, the port speaks only TLS.
    pub certificate: Option<Arc<dyn ResolvesServerCert>>,
    /// Absent with TLS, where the certificate says which names are the server's.
    pub hosts: Option<OwnHosts>,
    pub metrics: Arc<dyn MetricsPage>,
    pub options: Vec<kurrent::ServerOption>,
    pub xmtp: xmtp::XmtpSettings,
}

/// Serves until the services close, and then until the calls under way have ended.
pub async fn serve(listener: TcpListener, services: Services, settings: Settings) {
    let mut routes = Routes::default();
    kurrent::add_routes(&mut routes, &services, &settings);
    native::add_routes(&mut routes, &services);
    xmtp::add_routes(&mut routes, &services, &settings);
    let serves_xmtp = services.envelopes.is_some();
    health::add_routes(&mut routes, &services, serves_xmtp.then_some(&settings.xmtp.origins));
    console::add_routes(&mut routes);
    login::add_routes(&mut routes, &services.access);
    telemetry::add_routes(&mut routes, settings.metrics);
    let routes = routes.finish().prepare();
    let guard = Arc::new(RequestGuard {
        routes,
        access: services.access,
        memory: services.memory.clone(),
        hosts: settings.hosts,
        serves_xmtp,
    });
    let tls = settings.certificate.map(connection::acceptor);
    let connections = TaskTracker::new();
    let closing = CancellationToken::new();
    let spawn = |connection| {
        connections.spawn(serve_connection(
            connection,
            guard.clone(),
            services.memory.clone(),
            closing.clone(),
        ));
    };
    tokio::select! {
        () = connection::accept(listener, services.clients, tls, spawn) => {}
        () = services.log.closing() => {}
    }
    closing.cancel();
    connections.close();
    connections.wait().await;
}

/// This uses hyper directly. tonic's server gives every connection the same window, and reports a deadline
/// as CANCELLED before any layer of ours sees it.
async fn serve_connection(
    connection: Connection,
    guard: Arc<RequestGuard>,
    memory: Memory,
    closing: CancellationToken,
) {
    let window = connection.window_bytes();
    let call_window = CALL_WINDOW_BYTES_MAX.min(window / 2);
    let mut builder = Builder::new(TokioExecutor::new());
    // Without a timer, hyper waits for the head of an HTTP/1 request for ever.
    builder.http1().timer(TokioTimer::new()).max_buf_size(HTTP1_BUFFER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT)
        .max_send_buf_size(CALL_SEND_BUFFER_BYTES)
        .max_concurrent_streams(CALLS_PER_CONNECTION_MAX)
        .max_pending_accept_reset_streams(RESETS_PENDING_MAX)
        .max_local_error_reset_streams(RESETS_IN_LIFETIME_MAX)
        .initial_connection_window_size(window)
        .initial_stream_window_size(call_window);
    let remote = connection.remote.clone();
    let intake = ConnectionIntake::new(memory, remote.client.clone(), window, call_window);
    let service = service_fn(move |mut request: http::Request<Incoming>| {
        request.extensions_mut().insert(intake.clone());
        let guard = guard.clone();
        let remote = remote.clone();
        // Boxed, since hyper moves this large future several times for each call.
        Box::pin(async move {
            let response = deadline::enforce(request.map(Body::new), |request| guard.serve(remote, request));
            Ok::<_, Infallible>(response.await)
        })
    });
    let mut serving = pin!(builder.serve_connection(TokioIo::new(connection), service));
    let outcome = match closing.run_until_cancelled(serving.as_mut()).await {
        Some(outcome) => outcome,
        None => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection failed");
    }
}
