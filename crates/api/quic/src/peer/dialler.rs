//! The calling side. It keeps one connection to each node.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::certificate::crypto_provider;
use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use leat_app::ports::{Member, PeerStream, Peers, Unreachable};
use leat_domain::cluster::{HEARTBEAT_INTERVAL, LEASE, NodeId};
use leat_wire::framing::{Frame, FrameReader, FrameWriter};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Connection, Endpoint, TransportConfig};
use rustls::RootCertStore;
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::pump::pump;
use super::{ALPN, SECRET_BYTES, SERVER_NAME};

const CALL_WAIT_MAX: Duration = Duration::from_secs(2);
/// Nodes are close to their database, and so to each other. A low estimate resends a lost first packet sooner.
const EXPECTED_ROUND_TRIP: Duration = Duration::from_millis(20);

/// The connection to one node. The mutex is held while dialling, so that callers share one connection.
type Line = Arc<tokio::sync::Mutex<Option<Connection>>>;

pub struct Dialler {
    me: NodeId,
    lines: Mutex<HashMap<NodeId, Line>>,
}

#[async_trait]
impl Peers for Dialler {
    async fn open(&self, node: &Member) -> Result<PeerStream, Unreachable> {
        let opening = async { anyhow::Ok(self.connection(node).await?.open_bi().await?) };
        let (send, receive) = in_time(opening).await?;
        let (calling, pumped) = PeerStream::pair();
        tokio::spawn(pump(pumped, FrameReader::new(receive), FrameWriter::new(send)));
        Ok(calling)
    }

    /// A connection that has gone silent closes by its idle timeout, and the next check then dials again.
    async fn check(&self, node: &Member) -> Result<(), Unreachable> {
        in_time(self.connection(node)).await.map(drop)
    }
}

async fn in_time<T>(step: impl Future<Output = Result<T>>) -> Result<T, Unreachable> {
    let outcome =
        timeout(CALL_WAIT_MAX, step).await.unwrap_or_else(|_| bail!("no answer in {CALL_WAIT_MAX:?}"));
    outcome.map_err(|error| Unreachable(format!("{error:#}")))
}

impl Dialler {
    pub fn new(me: NodeId) -> Self {
        Self { me, lines: Mutex::default() }
    }

    async fn connection(&self, node: &Member) -> Result<Connection> {
        let line = {
            let mut lines = self.lines.lock().expect("nothing panics while it holds the lines");
            lines.retain(|_, line| {
                Arc::strong_count(line) > 1 || line.try_lock().is_ok_and(|open| is_open(&open))
            });
            lines.entry(node.id).or_default().clone()
        };
        let mut line = line.lock().await;
        match line.clone().filter(|_| is_open(&line)) {
            Some(connection) => Ok(connection),
            None => Ok(line.insert(dial(self.me, node).await?).clone()),
        }
    }
}

fn is_open(line: &Option<Connection>) -> bool {
    line.as_ref().is_some_and(|connection| connection.close_reason().is_none())
}

async fn dial(me: NodeId, node: &Member) -> Result<Connection> {
    let (secret, certificate) =
        node.credentials.split_at_checked(SECRET_BYTES).context("its listing is damaged")?;
    let address =
        lookup_host(&node.address).await?.min_by_key(SocketAddr::is_ipv6).context("it has no address")?;
    let local: IpAddr = match address.ip() {
        IpAddr::V4(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(ip) if ip.is_loopback() => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let connecting =
        Endpoint::client((local, 0).into())?.connect_with(trusting(certificate)?, address, SERVER_NAME)?;
    let connection = connecting.await.context("check that node's --advertise")?;

    let (send, receive) = connection.open_bi().await?;
    FrameWriter::new(send).end([secret, me.0.as_bytes()].concat().into()).await?;
    match FrameReader::new(receive).next(0).await {
        Ok(Frame::End(_)) => Ok(connection),
        Ok(Frame::Data(_)) | Err(_) => bail!("it did not let this node in"),
    }
}

fn trusting(certificate: &[u8]) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate.into())?;
    let mut tls = rustls::ClientConfig::builder_with_provider(crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![ALPN.to_vec()];

    // Both ends use the shorter idle timeout, so each gives up on a silent node at the time that its lease lapses.
    let mut transport = TransportConfig::default();
    transport
        .keep_alive_interval(Some(HEARTBEAT_INTERVAL))
        .max_idle_timeout(Some(LEASE.try_into()?))
        .initial_rtt(EXPECTED_ROUND_TRIP);
    let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(Arc::new(transport));
    Ok(config)
}
