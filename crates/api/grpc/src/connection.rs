//! Accepts connections: counts each against its client, and takes it through TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use leat_app::{Client, Clients, NARROW_WINDOW_BYTES, Reservation, Resource};
use rustls::crypto::ring;
use rustls::server::ResolvesServerCert;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::{Connected, TcpConnectInfo};

/// Enough for many calls, so that one which is not being read does not stall the others on its connection.
const WIDE_WINDOW_BYTES: u32 = 16 << 20;
/// The timeout for the TLS handshake, and again for the first bytes after it.
const GREETING_WAIT_MAX: Duration = Duration::from_secs(30);
/// The length of HTTP/2's preface. Until hyper has read that much, none of its own timeouts runs.
const GREETING_BYTES: usize = 24;
/// Accepting fails while the process is out of file descriptors, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const WARNING_PAUSE: Duration = Duration::from_secs(10);

/// The other end of a connection.
#[derive(Clone)]
pub struct Remote {
    pub client: Client,
    pub addresses: TcpConnectInfo,
}

trait Io: AsyncRead + AsyncWrite + Send {
    fn tcp(&self) -> &TcpStream;
}

impl Io for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Io for TlsStream<TcpStream> {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }
}

pub struct Connection {
    io: Pin<Box<dyn Io>>,
    pub remote: Remote,
    /// How many bytes of the greeting are missing, and when the wait for them ends.
    greeting: Option<(usize, Pin<Box<Sleep>>)>,
    _reservations: [Reservation; 2],
    wide_window: Option<Reservation>,
}

impl Connection {
    /// The size of the connection's flow-control window, which is wide if the client's quota had room for that.
    pub fn window_bytes(&self) -> u32 {
        if self.wide_window.is_some() { WIDE_WINDOW_BYTES } else { NARROW_WINDOW_BYTES }
    }
}

#[allow(deprecated, reason = "ring is Leat's one provider, although it has no post-quantum key exchange")]
pub fn acceptor(certificate: Arc<dyn ResolvesServerCert>) -> TlsAcceptor {
    let mut tls = rustls::ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("ring has ciphers for the default versions")
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Arc::new(tls).into()
}

/// Each handshake has a task of its own, so that a slow one holds up no other.
pub async fn accept(
    listener: TcpListener,
    clients: Clients,
    tls: Option<TlsAcceptor>,
    serve: impl Fn(Connection),
) {
    let mut quiet_until = Instant::now();
    let mut warn = move |error: &dyn std::fmt::Display| {
        if Instant::now() >= quiet_until {
            quiet_until = Instant::now() + WARNING_PAUSE;
            tracing::warn!(%error, "connections are being turned away");
        }
    };
    let mut handshakes = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((tcp, address)) => match clients.connect(address.ip()) {
                    Ok((client, reservations)) => _ = handshakes.spawn(open(tcp, tls.clone(), client, reservations)),
                    Err(error) => warn(&error),
                },
                Err(error) => {
                    warn(&error);
                    sleep(ACCEPT_PAUSE).await;
                }
            },
            Some(opened) = handshakes.join_next() => match opened.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(connection) => serve(connection),
                Err(error) => tracing::debug!(%error, "a TLS handshake failed"),
            },
        }
    }
}

async fn open(
    tcp: TcpStream,
    tls: Option<TlsAcceptor>,
    client: Client,
    reservations: [Reservation; 2],
) -> io::Result<Connection> {
    tcp.set_nodelay(true)?;
    let remote = Remote { client, addresses: tcp.connect_info() };
    let io: Pin<Box<dyn Io>> = match tls {
        Some(tls) => Box::pin(timeout(GREETING_WAIT_MAX, tls.accept(tcp)).await??),
        None => Box::pin(tcp),
    };
    let greeting = Some((GREETING_BYTES, Box::pin(sleep(GREETING_WAIT_MAX))));
    let wide_window = remote.client.reserve(Resource::Windows, WIDE_WINDOW_BYTES as usize).ok();
    Ok(Connection { io, remote, greeting, _reservations: reservations, wide_window })
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = self.io.as_mut().poll_read(context, buffer);
        // KurrentDB's Rust client leaves Nagle's algorithm on, and so holds back a request's body until its
        // head is acknowledged, which Linux would put off for 40 ms.
        #[cfg(target_os = "linux")]
        if buffer.filled().len() > before {
            _ = self.io.tcp().set_quickack(true);
        }
        if let Some((due, deadline)) = &mut self.greeting {
            *due = due.saturating_sub(buffer.filled().len() - before);
            if *due == 0 {
                self.greeting = None;
            } else if read.is_pending() && deadline.as_mut().poll(context).is_ready() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        read
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_shutdown(context)
    }
}
