use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::mpsc;

use super::Member;

/// The other nodes of this server's database.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait Peers: Send + Sync + 'static {
    /// Opens a stream, whose other end goes to that node's `Services::serve_peer`. It takes bounded time.
    /// Both nodes are authenticated, and nobody else can read the stream.
    async fn open(&self, node: &Member) -> Result<PeerStream, Unreachable>;

    /// Whether a stream could be opened to that node. It takes bounded time, and the node serves nothing for it.
    async fn check(&self, node: &Member) -> Result<(), Unreachable>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

/// One end of a stream between two nodes. Messages arrive in order, also those sent just before the end was
/// dropped. If the other node goes silent, both channels close within seconds.
#[derive(Debug)]
pub struct PeerStream {
    pub outgoing: mpsc::Sender<Bytes>,
    pub incoming: mpsc::Receiver<Bytes>,
}

impl PeerStream {
    /// Two ends, with room for one message each way.
    pub fn pair() -> (Self, Self) {
        let (to_second, from_first) = mpsc::channel(1);
        let (to_first, from_second) = mpsc::channel(1);
        (
            Self { outgoing: to_second, incoming: from_second },
            Self { outgoing: to_first, incoming: from_first },
        )
    }
}
