//! The handle that every call starts from.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;

use crate::append_calls::AppendCalls;
use crate::builder::WAIT_MAX;
use crate::connection::{Connector, Head};
use crate::error::required;
use crate::retry::{Attempts, Effect};
use crate::{ClientBuilder, Error, Result, Results, pb};

/// A connection to Leat, which reconnects when it is lost. Clones are cheap, and share the connection.
#[derive(Clone)]
pub struct Client {
    pub(crate) connector: Arc<Connector>,
    append_calls: Arc<AppendCalls>,
    authorization: Option<Arc<str>>,
    traceparent: Option<Arc<str>>,
    pub(crate) timeout: Duration,
}

impl Client {
    /// Connects with the default settings. See [`Client::builder`].
    pub async fn connect(urls: &str) -> Result<Self> {
        Self::builder(urls).connect().await
    }

    /// `urls` is one or more of `quic://HOST:PORT`, `http://HOST:PORT` and `https://HOST:PORT`, with commas
    /// between them. The port is 2113 if it is left out. The client uses one at a time, in this order.
    pub fn builder(urls: &str) -> ClientBuilder {
        ClientBuilder::new(urls)
    }

    pub(crate) fn new(connector: Connector, authorization: Option<String>, timeout: Duration) -> Self {
        Self {
            connector: Arc::new(connector),
            append_calls: Arc::default(),
            authorization: authorization.map(Into::into),
            traceparent: None,
            timeout,
        }
    }

    /// The same connection, with another [timeout](ClientBuilder::timeout).
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(WAIT_MAX), ..self.clone() }
    }

    /// The same connection, whose calls carry this W3C `traceparent`.
    #[must_use]
    pub fn with_traceparent(&self, traceparent: &str) -> Self {
        Self { traceparent: Some(traceparent.into()), ..self.clone() }
    }

    /// Moves a QUIC connection to a new local socket, as is needed after a change of network. Calls under
    /// way go on. On gRPC it does nothing.
    pub async fn rebind(&self) -> Result<()> {
        self.connector.get().await?.rebind()
    }

    /// Resolves once there is a connection.
    pub(crate) fn reach(&self) -> BoxFuture<'static, Result<()>> {
        let connector = self.connector.clone();
        Box::pin(async move { connector.get().await.map(drop) })
    }

    /// One try of a call. It connects when the responses are first polled.
    pub(crate) fn open<A: Message + Default>(
        &self,
        method: &'static str,
        timeout: Option<Duration>,
        requests: BoxStream<'static, Bytes>,
    ) -> Results<A> {
        let named = [("authorization", &self.authorization), ("traceparent", &self.traceparent)];
        let headers = named.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect();
        let connector = self.connector.clone();
        let opening =
            async move { Ok(connector.get().await?.call(Head { method, headers, timeout }, requests)) };
        stream::once(opening).try_flatten().map(|bytes| A::decode(bytes?).map_err(Error::malformed)).boxed()
    }

    /// One try of a call with one request.
    pub(crate) fn ask<A: Message + Default>(
        &self,
        method: &'static str,
        request: &impl Message,
    ) -> Results<A> {
        self.open(method, None, stream::iter([request.encode_to_vec().into()]).boxed())
    }

    pub(crate) async fn unary<A: Message + Default>(
        &self,
        method: &'static str,
        effect: Effect,
        request: impl Message,
    ) -> Result<A> {
        let request = Bytes::from(request.encode_to_vec());
        self.repeat(effect, |left| {
            let requests = stream::iter([request.clone()]).boxed();
            let responses = self.open(method, Some(left), requests).try_collect::<Vec<A>>();
            async { required(responses.await?.pop(), "response") }
        })
        .await
    }

    /// A traced append gets its own call, since `traceparent` is a header of the whole call.
    pub(crate) async fn store(&self, batch: pb::Batch) -> Result<Option<pb::Appended>> {
        if self.traceparent.is_some() {
            let response: pb::AppendResponse =
                self.unary("Append", Effect::Append, pb::AppendRequest { batch: Some(batch) }).await?;
            return Ok(response.appended);
        }
        let request = Bytes::from(pb::AppendBatchesRequest { batch: Some(batch) }.encode_to_vec());
        Ok(self.repeat(Effect::Append, |_| self.append_calls.append(self, request.clone())).await?.appended)
    }

    /// Retries `call` while that is safe, passing each try the time that is left.
    async fn repeat<A, F: Future<Output = Result<A>>>(
        &self,
        effect: Effect,
        call: impl Fn(Duration) -> F,
    ) -> Result<A> {
        let mut attempts = Attempts::new(self.timeout);
        loop {
            let attempt = async {
                // Connecting comes first, so that a timeout there does not count as a call left unanswered.
                attempts.connecting(self.reach()).await?;
                attempts.waiting(call(attempts.left())).await
            };
            match attempt.await {
                Ok(response) => return Ok(response),
                Err(error) => attempts.failed(error, effect).await?,
            }
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("addresses", &self.connector.addresses()).finish_non_exhaustive()
    }
}
