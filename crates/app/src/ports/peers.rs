use async_trait::async_trait;
use tokio::sync::mpsc;

use super::Member;
use crate::{Answer, Request};

/// The other nodes of this server's database.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait Peers: Send + Sync + 'static {
    /// Begins a call, whose other end goes to that node's [`Services::serve_peer`](crate::Services::serve_peer).
    /// It takes bounded time. Both nodes are authenticated, and nobody else can read the call.
    async fn call(&self, node: &Member) -> Result<Link<Request, Answer>, Unreachable>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

/// One end of a call. Messages arrive in order, also those sent just before the end was dropped. If the
/// other node goes silent, both channels close within seconds.
#[derive(Debug)]
pub struct Link<Out, In> {
    pub outgoing: mpsc::Sender<Out>,
    pub incoming: mpsc::Receiver<In>,
}

impl<Out, In> Link<Out, In> {
    /// Two ends, with room for one message each way.
    pub fn pair() -> (Self, Link<In, Out>) {
        let ((outgoing, sent), (answering, incoming)) = (mpsc::channel(1), mpsc::channel(1));
        (Self { outgoing, incoming }, Link { outgoing: answering, incoming: sent })
    }
}
