//! Calls to a role's owner. A call is a type, which names its answer and what the owner does with it.
//!
//! The node that a client reached has authorised the call, so the owner checks no rights. Calls and answers
//! travel as their serde forms: changing one, however deep, needs a new version of the protocol between nodes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use leat_domain::cluster::Role;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::{Instrument, Span};

use super::remote::{self, Receiver, Sender};
use super::{Cluster, Owner, Repeat};
use crate::Error;
use crate::ports::PeerStream;

/// A long poll is answered within this time even without news, so that its caller finds out if the role has moved.
pub(crate) const LONG_POLL: Duration = Duration::from_secs(1);

/// A request with one answer.
pub(crate) trait Call: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Unique among calls.
    const NAME: &'static str;
    /// What answers it on the owner's node.
    type Service: Clone + Send + Sync + 'static;
    type Reply: Serialize + DeserializeOwned + Send + Sync;

    fn role(&self) -> Role;

    fn repeat(&self) -> Repeat {
        Repeat::IfNotDone
    }

    /// For a call that carries the work of several clients: a span in the trace of each.
    fn forwarded_spans(&self) -> Vec<Span> {
        Vec::new()
    }

    /// Runs on the owner's node, and is dropped if the caller gives up.
    fn answer(self, service: &Self::Service) -> impl Future<Output = Result<Self::Reply, Error>> + Send;
}

/// A request that, once accepted, opens a two-way stream of messages until one side ends it.
pub(crate) trait StreamCall: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    type Service: Clone + Send + Sync + 'static;
    type Reply: Serialize + DeserializeOwned + Send + Sync;
    /// What the owner keeps for the call.
    type State: Send;
    type ToOwner: Serialize + DeserializeOwned + Send + Sync;
    type FromOwner: Serialize + DeserializeOwned + Send + Sync;

    fn accept(
        self,
        service: &Self::Service,
    ) -> impl Future<Output = Result<(Self::Reply, Self::State), Error>> + Send;

    fn serve(
        state: Self::State,
        sender: Sender<Self::FromOwner>,
        receiver: Receiver<Self::ToOwner>,
    ) -> impl Future<Output = ()> + Send;
}

/// Serves one kind of call for other nodes, given its encoded request.
type Handler = Arc<dyn Fn(Cluster, Bytes, PeerStream) -> BoxFuture<'static, ()> + Send + Sync>;
pub(super) type Handlers = HashMap<&'static str, Handler>;

impl Owner {
    /// One try. `service` is this node's.
    pub async fn call<C: Call>(self, service: &C::Service, call: C) -> Result<C::Reply, Error> {
        match self {
            Self::ThisNode => call.answer(service).await,
            Self::Other(node) => node.call(&call).await,
        }
    }
}

impl Cluster {
    /// Has the role's owner answer, on whichever node that is. `service` is this node's.
    pub(crate) async fn call<C: Call>(&self, service: &C::Service, call: C) -> Result<C::Reply, Error> {
        self.with_owner(&call.role(), call.repeat(), |owner| owner.call(service, call.clone())).await
    }

    /// One try, for following the progress of another node. It fails if the role is this node's, or nobody's.
    pub(crate) async fn poll_owner<C: Call>(&self, call: C) -> Result<C::Reply, Error> {
        let role = call.role();
        let Some(Owner::Other(node)) = self.find_owner(&role, true).await? else {
            return Err(Error::moved());
        };
        node.call(&call).inspect_err(|_| self.forget_owner(&role)).await
    }

    /// Lets other nodes make this call here.
    pub(crate) fn serve<C: Call>(&self, service: C::Service) {
        self.add_handler(C::NAME, move |cluster, request, mut stream| {
            let service = service.clone();
            let answering = async move {
                let call: C = remote::decode(&request)?;
                drop(request);
                // A role with a home node (a group) is claimed on its first call. Any other role must
                // be held here already.
                let role = call.role();
                if cluster.home(&role).is_none() && !cluster.holds(&role) {
                    return Err(Error::moved());
                }
                let _spans = call.forwarded_spans();
                call.answer(&service).await
            };
            async move {
                tokio::select! {
                    biased;
                    // The caller sends nothing more, so this means that it has given up.
                    _ = stream.incoming.recv() => {}
                    answer = answering => {
                        remote::send(&stream.outgoing, answer).await;
                    }
                }
            }
        });
    }

    pub(crate) fn serve_stream<C: StreamCall>(&self, service: C::Service) {
        self.add_handler(C::NAME, move |_, request, stream| {
            let service = service.clone();
            async move {
                let accepting = async { remote::decode::<C>(&request)?.accept(&service).await };
                match accepting.await {
                    Ok((reply, state)) => {
                        remote::send(&stream.outgoing, Ok(reply)).await;
                        let (sender, receiver) = remote::typed(stream, None);
                        C::serve(state, sender, receiver).await;
                    }
                    Err(error) => _ = remote::send::<()>(&stream.outgoing, Err(error)).await,
                }
            }
        });
    }

    /// Serves one call from another node, or refuses it with the error in `readiness`. It never forwards the call.
    pub(crate) async fn answer_peer(&self, mut stream: PeerStream, readiness: Result<(), Error>) {
        let Some(first) = stream.incoming.recv().await else { return };
        let opened = readiness.and_then(|()| remote::decode_opening(first)).and_then(|(header, request)| {
            let handler = self.state().handlers.get(header.name.as_str()).cloned();
            Ok((handler.ok_or_else(Error::moved)?, header.trace, request))
        });
        match opened {
            Ok((handler, trace, request)) => {
                handler(self.clone(), request, stream).instrument(trace.forwarded()).await;
            }
            Err(error) => _ = remote::send::<()>(&stream.outgoing, Err(error)).await,
        }
    }

    fn add_handler<F: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        handler: impl Fn(Cluster, Bytes, PeerStream) -> F + Send + Sync + 'static,
    ) {
        let handler: Handler =
            Arc::new(move |cluster, request, stream| handler(cluster, request, stream).boxed());
        let _dropped_outside_the_lock = self.state().handlers.insert(name, handler);
    }
}
