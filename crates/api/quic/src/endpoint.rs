//! The listener, the limits of its connections, and the choice of a protocol for each.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use leat_app::{Clients, NARROW_WINDOW_BYTES};
use quinn::crypto::rustls::{HandshakeData, QuicServerConfig};
use quinn::{Connection, EndpointConfig, Incoming, ServerConfig, TokioRuntime, TransportConfig, VarInt};
use rustls::server::ResolvesServerCert;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admission::{Admission, HandshakePermit};
use crate::certificate::crypto_provider;

const HANDSHAKE_WAIT_MAX: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
/// A client may ask for a shorter idle timeout.
const IDLE_TIMEOUT_MS: u32 = 60_000;
/// quinn keeps a slot for each stream that a peer may open, so this costs every connection memory.
const CALLS_PER_CONNECTION_MAX: u32 = 4_096;
pub(crate) const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// The close code for a connection that is over a limit. The close reason names the limit.
const REFUSED: u32 = 1;
/// Time for the last packets to leave. A peer that misses them finds out by its own timeout.
const FAREWELL: Duration = Duration::from_millis(200);

type Handler = dyn Fn(Connection, CancellationToken) -> BoxFuture<'static, ()> + Send + Sync;

pub struct Protocol {
    alpn: &'static [u8],
    serve: Box<Handler>,
}

impl Protocol {
    /// `serve` gets each connection that chose `alpn`, after its handshake, and a token that is cancelled
    /// when the server stops. The connection is closed when `serve` returns.
    pub fn new<F: Future<Output = ()> + Send + 'static>(
        alpn: &'static [u8],
        serve: impl Fn(Connection, CancellationToken) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { alpn, serve: Box::new(move |connection, closing| serve(connection, closing).boxed()) }
    }
}

pub struct Endpoint {
    quinn: quinn::Endpoint,
    protocols: Arc<[Protocol]>,
    admission: Admission,
}

impl Endpoint {
    pub fn new(
        socket: UdpSocket,
        certificates: Arc<dyn ResolvesServerCert>,
        protocols: Vec<Protocol>,
    ) -> io::Result<Self> {
        let mut tls = rustls::ServerConfig::builder_with_provider(crypto_provider())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_cert_resolver(certificates);
        tls.alpn_protocols = protocols.iter().map(|protocol| protocol.alpn.to_vec()).collect();
        // 0-RTT is off: whoever records early data can replay it, and so repeat a write.
        tls.max_early_data_size = 0;

        let mut transport = TransportConfig::default();
        transport
            .keep_alive_interval(Some(KEEPALIVE_INTERVAL))
            .max_idle_timeout(Some(VarInt::from(IDLE_TIMEOUT_MS).into()))
            .max_concurrent_bidi_streams(CALLS_PER_CONNECTION_MAX.into())
            .max_concurrent_uni_streams(0_u32.into())
            .datagram_receive_buffer_size(None)
            .stream_receive_window(STREAM_WINDOW_BYTES.into())
            // A window that was offered cannot be taken back, so these start narrow and `Admission` widens them.
            .receive_window(NARROW_WINDOW_BYTES.into())
            .send_window(NARROW_WINDOW_BYTES.into());
        let crypto = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
        let mut config = ServerConfig::with_crypto(Arc::new(crypto));
        config.transport_config(Arc::new(transport)).migration(true);
        leat_wire::framing::deepen_receive_buffer(&socket);
        let quinn =
            quinn::Endpoint::new(EndpointConfig::default(), Some(config), socket, Arc::new(TokioRuntime))?;
        Ok(Self { quinn, protocols: protocols.into(), admission: Admission::new() })
    }

    /// Counts each connection against its client.
    pub fn limited_by(mut self, clients: Clients) -> Self {
        self.admission.clients = Some(clients);
        self
    }

    /// Serves until `closing`, and then until the protocols have finished with their connections.
    pub async fn serve(self, closing: impl Future<Output = ()>) {
        let (connections, stop) = (TaskTracker::new(), CancellationToken::new());
        let admission = Arc::new(self.admission);
        let accept = async {
            while let Some(incoming) = self.quinn.accept().await {
                if let Some(admitted) = admission.begin(incoming) {
                    connections.spawn(dispatch(
                        admitted,
                        admission.clone(),
                        self.protocols.clone(),
                        stop.child_token(),
                    ));
                }
            }
        };
        tokio::select! {
            () = accept => {}
            () = closing => {}
        }
        self.quinn.set_server_config(None);
        stop.cancel();
        connections.close();
        connections.wait().await;
        self.quinn.close(0_u32.into(), b"the server is shutting down");
        _ = timeout(FAREWELL, self.quinn.wait_idle()).await;
    }
}

async fn dispatch(
    (incoming, permit): (Incoming, HandshakePermit),
    admission: Arc<Admission>,
    protocols: Arc<[Protocol]>,
    closing: CancellationToken,
) {
    let peer = incoming.remote_address();
    let connection = match closing.run_until_cancelled(timeout(HANDSHAKE_WAIT_MAX, incoming)).await {
        Some(Ok(Ok(connection))) => connection,
        Some(Ok(Err(error))) => return tracing::debug!(%peer, %error, "a QUIC handshake failed"),
        Some(Err(_)) | None => return,
    };
    drop(permit);
    let _claims = match admission.finish(&connection) {
        Ok(claims) => claims,
        Err(refusal) => return connection.close(REFUSED.into(), refusal.to_string().as_bytes()),
    };
    let handshake = connection.handshake_data().and_then(|data| data.downcast::<HandshakeData>().ok());
    let alpn = handshake.and_then(|handshake| handshake.protocol);
    if let Some(protocol) = protocols.iter().find(|protocol| alpn.as_deref() == Some(protocol.alpn)) {
        (protocol.serve)(connection.clone(), closing.clone()).await;
    }
    let reason = if closing.is_cancelled() { "the server is shutting down" } else { "" };
    connection.close(0_u32.into(), reason.as_bytes());
}
