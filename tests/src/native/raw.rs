//! Calls that are made of bytes, on either transport, without `leat-client`.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use leat_wire::framing::{Frame, FrameReader, FrameWriter};
pub use leat_wire::leat::v1 as pb;
use leat_wire::native::{ALPN, ERROR_TRAILER, Encoded, PATH_PREFIX};
use prost::Message;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

pub use self::pb::subscribe_request::Request;
pub use self::pb::subscribe_response::Response;
use super::*;
use crate::security::{Secured, basic, password};

/// A server with a certificate, since only `leat-client` accepts a throwaway one.
pub struct Raw {
    pub leat: Secured,
    pub client: Client,
    pub quic: Option<Connection>,
    channel: tonic::transport::Channel,
    _store: Store,
}

pub type Responses = BoxStream<'static, Result<Bytes, pb::Error>>;

impl Raw {
    pub async fn start(transport: Transport, flags: &[&str]) -> Self {
        let store = Store::sqlite();
        let leat = Secured::start(&store, flags).await;
        let client = secured::builder(&leat, transport, "admin").build().unwrap();
        let mut raw = Self { channel: leat.channel(), leat, client, quic: None, _store: store };
        if transport == Transport::Quic {
            raw.quic = Some(raw.connect().await.unwrap());
        }
        raw
    }

    pub async fn connect(&self) -> Result<Connection, quinn::ConnectionError> {
        let mut tls = self.leat.authority.client_config();
        tls.alpn_protocols = vec![ALPN.to_vec()];
        let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        endpoint.connect_with(config, self.leat.server.address(), "127.0.0.1").unwrap().await
    }

    pub async fn stream(&self) -> (SendStream, RecvStream) {
        self.quic.as_ref().unwrap().open_bi().await.unwrap()
    }

    /// Dropping the sender ends the requests.
    pub async fn call(&self, method: &str) -> (mpsc::UnboundedSender<Bytes>, Responses) {
        let (sender, mut requests) = mpsc::unbounded_channel();
        if self.quic.is_none() {
            return (sender, self.grpc(method, requests));
        }
        let (send, receive) = self.stream().await;
        let mut writer = FrameWriter::new(send);
        writer.send(head(method).encode_to_vec().into()).await.unwrap();
        tokio::spawn(async move {
            while let Some(request) = requests.recv().await {
                writer.send(request).await?;
            }
            writer.end(Bytes::new()).await
        });
        (sender, responses(FrameReader::new(receive)))
    }

    fn grpc(&self, method: &str, requests: mpsc::UnboundedReceiver<Bytes>) -> Responses {
        let (mut grpc, path) =
            (tonic::client::Grpc::new(self.channel.clone()), format!("{PATH_PREFIX}{method}"));
        let mut request = tonic::Request::new(UnboundedReceiverStream::new(requests));
        request.metadata_mut().insert("authorization", basic("admin", &password("admin")).parse().unwrap());
        let opening = async move {
            grpc.ready().await.unwrap();
            grpc.streaming(request, path.parse().unwrap(), Encoded).await.map(tonic::Response::into_inner)
        };
        let error = |status: tonic::Status| {
            let trailer = status.metadata().get_bin(ERROR_TRAILER).unwrap_or_else(|| panic!("{status:?}"));
            pb::Error::decode(trailer.to_bytes().unwrap()).unwrap()
        };
        stream::once(opening).try_flatten().map_err(error).boxed()
    }

    /// Sends these, ends its side, and returns every response or the error.
    pub async fn exchange(&self, method: &str, requests: &[Bytes]) -> Result<Vec<Bytes>, pb::Error> {
        let (sender, responses) = self.call(method).await;
        requests.iter().for_each(|request| _ = sender.send(request.clone()));
        drop(sender);
        responses.try_collect().await
    }

    /// A session that has had its `Started`.
    pub async fn session(&self) -> RawSession {
        let (requests, responses) = self.call("Subscribe").await;
        let mut session = RawSession { requests: Some(requests), responses };
        assert!(matches!(session.next().await, Response::Started(_)));
        session
    }
}

pub fn head(method: &str) -> pb::CallHead {
    let login = pb::Header { name: "Authorization".into(), value: basic("admin", &password("admin")) };
    pb::CallHead { method: method.into(), headers: vec![login], timeout: None }
}

pub fn responses(reader: FrameReader) -> Responses {
    let next = async |mut reader: FrameReader| match reader.next(usize::MAX).await.unwrap() {
        Frame::Data(response) => Ok(Some((response, reader))),
        Frame::End(error) if error.is_empty() => Ok(None),
        Frame::End(error) => Err(pb::Error::decode(error).unwrap()),
    };
    stream::try_unfold(reader, next).boxed()
}

pub struct RawSession {
    pub requests: Option<mpsc::UnboundedSender<Bytes>>,
    pub responses: Responses,
}

impl RawSession {
    pub fn send(&self, request: Request) {
        _ = self.requests.as_ref().unwrap().send(encoded(pb::SubscribeRequest { request: Some(request) }));
    }

    pub async fn next(&mut self) -> Response {
        response(self.responses.next().await.expect("the session ended").unwrap())
    }

    pub async fn error(self) -> pb::Error {
        self.responses.try_collect::<Vec<_>>().await.unwrap_err()
    }
}

pub fn response(bytes: Bytes) -> Response {
    pb::SubscribeResponse::decode(bytes).unwrap().response.unwrap()
}

pub fn encoded(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub fn append(stream: &str) -> pb::AppendRequest {
    let event = pb::NewEvent { stream: stream.into(), r#type: "T".into(), ..Default::default() };
    pb::AppendRequest { batch: Some(pb::Batch { events: vec![event], checks: Vec::new() }) }
}

/// A Mutate that follows a stream from its beginning, once for each id.
pub fn follow(mutate_id: u64, stream: &str, ids: impl IntoIterator<Item = u64>) -> Request {
    let follow =
        pb::Follow { source: Some(pb::Source { name: stream.into(), filter: None }), ..Default::default() };
    let add = |subscription| pb::Add { subscription, kind: Some(pb::add::Kind::Follow(follow.clone())) };
    Request::Mutate(pb::Mutate {
        id: mutate_id,
        adds: ids.into_iter().map(add).collect(),
        removes: Vec::new(),
    })
}
