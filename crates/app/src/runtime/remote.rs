//! Another node, and how calls to it are encoded: in MessagePack, with field names.
//!
//! A call's first message is a [`Header`] and then the request. Every other message is a `Result`.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::OptionFuture;
use leat_domain::reach::FAILED_CHECKS_MIN;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{Call, StreamCall};
use crate::ports::{Member, PeerStream, Peers, Unreachable};
use crate::{Error, TraceContext};

/// Longer than any service's own timeout, so only a broken node reaches it.
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(180);

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub name: String,
    pub trace: TraceContext,
}

#[derive(Clone)]
pub(crate) struct RemoteNode(Arc<Shared>);

struct Shared {
    member: Member,
    peers: Arc<dyn Peers>,
    /// Cancelled when the node is no longer listed.
    gone: CancellationToken,
    /// Remembered so that each outage is logged only once.
    is_unreachable: AtomicBool,
    /// How many checks in a row have failed.
    failed_checks: AtomicU32,
}

impl RemoteNode {
    pub(super) fn new(member: Member, peers: Arc<dyn Peers>) -> Self {
        let gone = CancellationToken::new();
        Self(Arc::new(Shared {
            member,
            peers,
            gone,
            is_unreachable: AtomicBool::new(false),
            failed_checks: AtomicU32::new(0),
        }))
    }

    pub(super) fn member(&self) -> &Member {
        &self.0.member
    }

    /// Ends the calls to this node.
    pub(super) fn mark_gone(&self) {
        self.0.gone.cancel();
    }

    /// Tries to reach the node, and counts a failure.
    pub(super) async fn check(&self) {
        match self.0.peers.check(self.member()).await {
            Ok(()) => {
                self.forget_checks();
                self.0.is_unreachable.store(false, Relaxed);
            }
            Err(error) => {
                self.0.failed_checks.fetch_add(1, Relaxed);
                if self.fails_checks() {
                    self.log_outage(&error);
                }
            }
        }
    }

    pub(super) fn fails_checks(&self) -> bool {
        self.0.failed_checks.load(Relaxed) >= FAILED_CHECKS_MIN
    }

    /// Call this while the node's lease has lapsed. It may be frozen, which says nothing of the network.
    pub(super) fn forget_checks(&self) {
        self.0.failed_checks.store(0, Relaxed);
    }

    /// Dropping the future cancels the request, so it lasts no longer than its caller's deadline.
    pub async fn call<C: Call>(&self, call: &C) -> Result<C::Reply, Error> {
        let (reply, _) = self.open(C::NAME, call).await?;
        Ok(reply)
    }

    pub async fn open_stream<C: StreamCall>(
        &self,
        call: &C,
    ) -> Result<(C::Reply, Sender<C::ToOwner>, Receiver<C::FromOwner>), Error> {
        let (reply, stream) = self.open(C::NAME, call).await?;
        let (sender, receiver) = typed(stream, Some(self.0.gone.clone()));
        Ok((reply, sender, receiver))
    }

    async fn open<R: DeserializeOwned>(
        &self,
        name: &str,
        request: &impl Serialize,
    ) -> Result<(R, PeerStream), Error> {
        let header = Header { name: name.to_owned(), trace: TraceContext::of(&Span::current()) };
        let mut first = Vec::new();
        rmp_serde::encode::write_named(&mut first, &header)
            .and_then(|()| rmp_serde::encode::write_named(&mut first, request))
            .map_err(|error| Error::InvalidRequest(format!("it cannot be sent to another node: {error}")))?;

        let mut stream = self.connect().await?;
        if stream.outgoing.send(first.into()).await.is_err() {
            return Err(self.unreachable("the connection was lost"));
        }
        match timeout(ANSWER_WAIT_MAX, receive(&mut stream.incoming, Some(&self.0.gone))).await {
            Ok(Some(reply)) => Ok((reply?, stream)),
            Ok(None) | Err(_) => {
                Err(Error::Unanswered(format!("the node at {} did not answer", self.member().address)))
            }
        }
    }

    async fn connect(&self) -> Result<PeerStream, Error> {
        let Shared { member, peers, gone, is_unreachable, .. } = &*self.0;
        let Some(stream) = gone.run_until_cancelled(peers.open(member)).await else {
            return Err(self.unreachable("it has gone"));
        };
        match stream {
            Ok(stream) => {
                is_unreachable.store(false, Relaxed);
                Ok(stream)
            }
            Err(error) => {
                self.log_outage(&error);
                Err(self.unreachable(&error.0))
            }
        }
    }

    fn log_outage(&self, error: &Unreachable) {
        if !self.0.is_unreachable.swap(true, Relaxed) {
            tracing::warn!(
                address = self.member().address, %error,
                "a node cannot be reached on UDP, so calls for its roles fail; check its --advertise",
            );
        }
    }

    fn unreachable(&self, cause: &str) -> Error {
        Error::NoOwner(format!("its node cannot be reached on UDP at {} ({cause})", self.member().address))
    }
}

/// The sending half of a [`StreamCall`].
pub(crate) struct Sender<T>(mpsc::Sender<Bytes>, PhantomData<fn(T)>);

/// The receiving half of a [`StreamCall`].
pub(crate) struct Receiver<T> {
    incoming: mpsc::Receiver<Bytes>,
    gone: Option<CancellationToken>,
    message: PhantomData<fn() -> T>,
}

impl<T: Serialize> Sender<T> {
    /// False if the call has ended.
    pub async fn send(&self, message: Result<T, Error>) -> bool {
        send(&self.0, message).await
    }
}

impl<T: DeserializeOwned> Receiver<T> {
    /// `None` once the call has ended or the other node has gone. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<T, Error>> {
        receive(&mut self.incoming, self.gone.as_ref()).await
    }
}

pub(super) fn typed<Out, In>(
    stream: PeerStream,
    gone: Option<CancellationToken>,
) -> (Sender<Out>, Receiver<In>) {
    (Sender(stream.outgoing, PhantomData), Receiver { incoming: stream.incoming, gone, message: PhantomData })
}

pub(super) async fn send<T: Serialize>(outgoing: &mpsc::Sender<Bytes>, message: Result<T, Error>) -> bool {
    let message = message.map_err(|error| match error {
        // The caller's node is not the one that is stopping, and it should look for the successor.
        Error::ShuttingDown => Error::NoOwner("its node is shutting down".into()),
        error => error,
    });
    match rmp_serde::to_vec_named(&message) {
        Ok(encoded) => outgoing.send(encoded.into()).await.is_ok(),
        Err(error) => {
            tracing::error!(%error, "a message cannot be sent to another node");
            false
        }
    }
}

async fn receive<T: DeserializeOwned>(
    incoming: &mut mpsc::Receiver<Bytes>,
    gone: Option<&CancellationToken>,
) -> Option<Result<T, Error>> {
    let message = tokio::select! {
        biased;
        message = incoming.recv() => message?,
        Some(()) = OptionFuture::from(gone.map(CancellationToken::cancelled)) => return None,
    };
    Some(decode(&message).flatten())
}

/// Splits a call's first message into its header and its encoded request.
pub(super) fn decode_opening(mut first: Bytes) -> Result<(Header, Bytes), Error> {
    let header = rmp_serde::from_read((&mut first).reader()).map_err(unreadable)?;
    Ok((header, first))
}

pub(super) fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T, Error> {
    rmp_serde::from_slice(message).map_err(unreadable)
}

fn unreadable(error: rmp_serde::decode::Error) -> Error {
    tracing::error!(%error, "another node sent what this release cannot read");
    Error::Unanswered("two nodes could not understand each other".into())
}
