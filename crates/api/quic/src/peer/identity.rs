//! The called side, and the credentials that it checks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::Protocol;
use crate::calls::serve_calls;
use crate::certificate::self_signed;
use bytes::Bytes;
use leat_app::ports::PeerStream;
use leat_domain::cluster::NodeId;
use leat_wire::framing::{Frame, FrameReader, FrameWriter};
use quinn::Connection;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use subtle::ConstantTimeEq;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::pump::pump;
use super::{ALPN, SECRET_BYTES, SERVER_NAME};

const SECRET_WAIT_MAX: Duration = Duration::from_secs(3);
/// High, since each consumer whose group runs on the other node keeps a call open.
const CALLS_MAX: u32 = 32_768;

/// This node's credentials, new at each start. The certificate's key never leaves the process.
#[derive(Clone)]
pub struct Identity {
    secret: [u8; SECRET_BYTES],
    key: Arc<CertifiedKey>,
}

impl Identity {
    pub fn generate() -> io::Result<Self> {
        let mut secret = [0; SECRET_BYTES];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        Ok(Self { secret, key: Arc::new(self_signed(SERVER_NAME)?) })
    }

    /// For the list of nodes: the secret, then the certificate.
    pub fn credentials(&self) -> Bytes {
        [&self.secret[..], &self.key.cert[0]].concat().into()
    }

    /// Presents this node's certificate to other nodes, and `for_clients` to clients.
    pub fn certificates(&self, for_clients: Arc<dyn ResolvesServerCert>) -> Arc<dyn ResolvesServerCert> {
        Arc::new(Certificates { for_nodes: self.key.clone(), for_clients })
    }

    /// Hands each call to `serve`, until `left` is cancelled. That happens after clients are disconnected, since other
    /// nodes depend on this node's roles until it has released them.
    pub fn protocol<F: Future<Output = ()> + Send + 'static, L: Future<Output = bool> + Send>(
        &self,
        left: CancellationToken,
        is_listed: impl Fn(NodeId) -> L + Clone + Send + Sync + 'static,
        serve: impl Fn(PeerStream) -> F + Clone + Send + Sync + 'static,
    ) -> Protocol {
        let secret = self.secret;
        Protocol::new(ALPN, move |connection, _| {
            let (left, is_listed, serve) = (left.clone(), is_listed.clone(), serve.clone());
            async move {
                if timeout(SECRET_WAIT_MAX, admit(&connection, secret, is_listed)).await != Ok(Some(())) {
                    return tracing::debug!(from = %connection.remote_address(), "a caller is not a node");
                }
                connection.set_max_concurrent_bi_streams(CALLS_MAX.into());
                let call = |reader: FrameReader, writer: FrameWriter| {
                    let (served, pumped) = PeerStream::pair();
                    let serving = serve(served);
                    async move { _ = tokio::join!(serving, pump(pumped, reader, writer)) }
                };
                serve_calls(connection, left, call).await;
            }
        })
    }
}

/// The connection's first stream brings the secret, the caller's id, and nothing else.
async fn admit<L: Future<Output = bool>>(
    connection: &Connection,
    secret: [u8; SECRET_BYTES],
    is_listed: impl Fn(NodeId) -> L,
) -> Option<()> {
    let (send, receive) = connection.accept_bi().await.ok()?;
    let Frame::End(greeting) = FrameReader::new(receive).next(SECRET_BYTES + size_of::<Uuid>()).await.ok()?
    else {
        return None;
    };
    let (shown, id) = greeting.split_at_checked(SECRET_BYTES)?;
    let id = NodeId(Uuid::from_slice(id).ok()?);
    (shown.ct_eq(&secret).into() && is_listed(id).await).then_some(())?;
    FrameWriter::new(send).end(Bytes::new()).await.ok()
}

#[derive(Debug)]
struct Certificates {
    for_nodes: Arc<CertifiedKey>,
    for_clients: Arc<dyn ResolvesServerCert>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match hello.server_name() {
            Some(SERVER_NAME) => Some(self.for_nodes.clone()),
            _ => self.for_clients.resolve(hello),
        }
    }
}
