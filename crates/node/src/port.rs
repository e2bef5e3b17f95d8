//! The port that a server listens on: the same number on TCP and on UDP.

use std::io;
use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result, ensure};
use backon::Retryable;
use leat_app::TAKEOVER_TRIES;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

use crate::settings::Serve;

const PENDING_CONNECTIONS_MAX: u32 = 4_096;

pub struct Port {
    address: SocketAddr,
    tcp: TcpSocket,
    udp: UdpSocket,
}

impl Port {
    /// Claims the port before the database is touched, but does not listen: until the server is ready,
    /// clients are refused and not kept waiting.
    pub async fn claim(settings: &Serve) -> Result<Self> {
        let listen = &settings.listen;
        let addresses = lookup_host(listen)
            .await
            .with_context(|| format!("--listen (LEAT_LISTEN) {listen} is no HOST:PORT"))?;
        let address =
            addresses.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{listen} has no address"))?;
        ensure!(
            address.ip().is_loopback() || settings.security.has_tls() || settings.insecure,
            "anyone who can reach {address} could read and change everything: listen on 127.0.0.1, give --tls-cert and --tls-key, or pass --insecure"
        );
        // This also serves port 0: the system picks a number that is free on TCP, and it may be taken on UDP.
        let is_in_use = |error: &anyhow::Error| {
            error
                .downcast_ref::<CannotListen>()
                .is_some_and(|error| error.cause.kind() == io::ErrorKind::AddrInUse)
        };
        (async || Self::bind(address))
            .retry(TAKEOVER_TRIES)
            .when(is_in_use)
            .notify(|_, _| tracing::debug!("waiting for the port"))
            .await
    }

    fn bind(wanted: SocketAddr) -> Result<Self> {
        let tcp = if wanted.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows this would let a second server take the port, and a restart does not need it.
        tcp.set_reuseaddr(cfg!(unix))?;
        tcp.bind(wanted).map_err(|cause| CannotListen { address: wanted, protocol: "TCP", cause })?;
        let address = tcp.local_addr()?;
        let udp =
            UdpSocket::bind(address).map_err(|cause| CannotListen { address, protocol: "UDP", cause })?;
        Ok(Self { address, tcp, udp })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn listen(self) -> Result<(TcpListener, UdpSocket)> {
        let Self { address, tcp, udp } = self;
        let listener = tcp.listen(PENDING_CONNECTIONS_MAX).map_err(|cause| CannotListen {
            address,
            protocol: "TCP",
            cause,
        })?;
        Ok((listener, udp))
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot listen on {address} ({protocol}: {cause}): stop what is using it, or choose another address with --listen"
)]
struct CannotListen {
    address: SocketAddr,
    protocol: &'static str,
    cause: io::Error,
}
