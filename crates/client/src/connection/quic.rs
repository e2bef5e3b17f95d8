//! Calls over QUIC: a stream for each, and one more for the history of each wave.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard};

use async_stream::try_stream;
use bytes::Bytes;
use futures_util::future::select_ok;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use leat_wire::framing::{Frame, FrameError, FrameReader, FrameWriter};
use leat_wire::native::{ALPN, HEAD_BYTES_MAX};
use prost::Message;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{
    ClientConfig, ConnectionError, Endpoint, EndpointConfig, TokioRuntime, TransportConfig, WriteError,
};
use tokio::net::lookup_host;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::{Address, Head, RESPONSE_BYTES_MAX, STREAM_WINDOW_BYTES, Settings, lost, unreachable};
use crate::event::wire_duration;
use crate::{Error, ErrorKind, Result, Results, pb};

/// The limit for all sessions of a connection together. While all are in use, the server waits to open another.
const WAVE_STREAMS_MAX: u32 = 1_024;
/// The server opens streams for no other calls.
const METHOD_WITH_WAVES: &str = "Subscribe";
/// QUIC reports a TLS alert as one of these codes.
const TLS_ALERTS: std::ops::Range<u64> = 0x100..0x200;

type WaveStream = (FrameWriter, FrameReader);

/// For each open session, by the id of its stream, the channel that receives its waves' streams.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<HashMap<u64, mpsc::UnboundedSender<WaveStream>>>>);

impl Calls {
    fn register(&self, call: u64) -> (Registration, mpsc::UnboundedReceiver<WaveStream>) {
        let (sender, waves) = mpsc::unbounded_channel();
        self.lock().insert(call, sender);
        (Registration(self.clone(), call), waves)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, mpsc::UnboundedSender<WaveStream>>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

struct Registration(Calls, u64);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

pub(super) struct Connection {
    endpoint: Endpoint,
    connection: quinn::Connection,
    calls: Calls,
    _router: AbortOnDropHandle<()>,
}

impl Connection {
    /// A name's addresses are tried concurrently, since over UDP one that has no server just stays silent.
    pub async fn dial(address: &Address, settings: &Settings) -> Result<Self> {
        let peers = lookup_host((address.host(), address.port)).await.map_err(unreachable)?;
        let tries: Vec<_> =
            peers.map(|peer| Self::dial_peer(peer, address.host(), settings).boxed()).collect();
        if tries.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, "the name has no address"));
        }
        select_ok(tries).await.map(|(connected, _)| connected)
    }

    async fn dial_peer(peer: SocketAddr, name: &str, settings: &Settings) -> Result<Self> {
        let mut tls = settings.trust.for_quic(peer.ip().is_loopback());
        tls.alpn_protocols = vec![ALPN.to_vec()];
        let mut transport = TransportConfig::default();
        transport
            .keep_alive_interval(Some(settings.keepalive))
            .max_idle_timeout((2 * settings.keepalive).try_into().ok())
            .max_concurrent_bidi_streams(WAVE_STREAMS_MAX.into())
            .max_concurrent_uni_streams(0_u32.into())
            .datagram_receive_buffer_size(None)
            .stream_receive_window(STREAM_WINDOW_BYTES.into());
        let mut config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(unreachable)?));
        config.transport_config(Arc::new(transport));

        let endpoint =
            Endpoint::new(EndpointConfig::default(), None, socket_for(peer)?, Arc::new(TokioRuntime))
                .map_err(unreachable)?;
        let connection =
            endpoint.connect_with(config, peer, name).map_err(unreachable)?.await.map_err(refusal)?;
        let calls = Calls::default();
        let _router = AbortOnDropHandle::new(tokio::spawn(route_waves(connection.clone(), calls.clone())));
        Ok(Self { endpoint, connection, calls, _router })
    }

    pub fn is_closed(&self) -> bool {
        self.connection.close_reason().is_some()
    }

    pub fn rebind(&self) -> Result<()> {
        let socket = socket_for(self.connection.remote_address())?;
        self.endpoint.rebind(socket).map_err(unreachable)
    }

    pub fn call(&self, head: Head, requests: BoxStream<'static, Bytes>) -> Results<Bytes> {
        let (connection, calls) = (self.connection.clone(), self.calls.clone());
        Box::pin(try_stream! {
            let (send, receive) = connection.open_bi().await.map_err(unreachable)?;
            let writer = FrameWriter::new(send);
            let (_registration, waves) = (head.method == METHOD_WITH_WAVES).then(|| calls.register(writer.stream_id())).unzip();
            // A small request goes out at once, and needs no task. A failure to send shows in the responses, with its
            // cause.
            let mut sending = Box::pin(send_all(writer, head, requests));
            let is_sent = (&mut sending).now_or_never().is_some();
            let _sender = (!is_sent).then(|| AbortOnDropHandle::new(tokio::spawn(sending)));

            let mut all = responses(FrameReader::new(receive));
            if let Some(waves) = waves {
                all = with_histories(all, waves);
            }
            while let Some(response) = all.next().await {
                yield response?;
            }
        })
    }
}

/// A session's responses and the histories of its waves, until the responses end.
fn with_histories(own: Results<Bytes>, waves: mpsc::UnboundedReceiver<WaveStream>) -> Results<Bytes> {
    let own = own.map(Some).chain(stream::iter([None]));
    let histories = UnboundedReceiverStream::new(waves).flat_map_unordered(None, history).map(Some);
    stream::select(own, histories).scan((), |(), response| std::future::ready(response)).boxed()
}

fn socket_for(peer: SocketAddr) -> Result<UdpSocket> {
    let ip = match peer.ip() {
        ip if ip.is_loopback() => ip,
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    UdpSocket::bind((ip, 0)).inspect(leat_wire::framing::deepen_receive_buffer).map_err(unreachable)
}

fn refusal(error: ConnectionError) -> Error {
    match &error {
        ConnectionError::TransportError(ours) if TLS_ALERTS.contains(&ours.code.into()) => Error::new(
            ErrorKind::Tls,
            format!(
                "{}; a server without a certificate takes QUIC only on loopback and without a login",
                ours.reason
            ),
        ),
        _ => unreachable(error),
    }
}

async fn send_all(
    mut writer: FrameWriter,
    head: Head,
    mut requests: BoxStream<'static, Bytes>,
) -> Result<(), WriteError> {
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| pb::Header { name: (*name).into(), value: value.to_string() });
    let head = pb::CallHead {
        method: head.method.into(),
        headers: headers.collect(),
        timeout: head.timeout.map(wire_duration),
    };
    writer.send(head.encode_to_vec().into()).await?;
    while let Some(request) = requests.next().await {
        writer.send(request).await?;
    }
    writer.end(Bytes::new()).await
}

fn responses(mut reader: FrameReader) -> Results<Bytes> {
    Box::pin(try_stream! {
        loop {
            match reader.next(RESPONSE_BYTES_MAX).await.map_err(unreadable)? {
                Frame::Data(response) => yield response,
                Frame::End(error) if error.is_empty() => break,
                Frame::End(error) => Err(Error::decode(&error))?,
            }
        }
    })
}

/// A wave's history. Our side of the stream ends only after the last response was consumed. The server waits for that
/// before it sends `CaughtUp`, so `CaughtUp` cannot overtake the history.
///
/// A history that breaks off yields no error. No `CaughtUp` follows it, and the call's own stream gives the cause.
fn history((mut writer, reader): WaveStream) -> Results<Bytes> {
    Box::pin(async_stream::stream! {
        for await response in responses(reader) {
            match response {
                Err(error) if error.kind() == ErrorKind::Unavailable => return,
                response => yield response,
            }
        }
        _ = writer.end(Bytes::new()).await;
    })
}

fn unreadable(error: FrameError) -> Error {
    match error {
        FrameError::Broken(cause) => lost(cause),
        FrameError::Truncated => lost(error),
        _ => Error::malformed(error),
    }
}

/// Hands each stream that the server opens to the call that its head names.
async fn route_waves(connection: quinn::Connection, calls: Calls) {
    let opened = stream::repeat(()).then(|()| connection.accept_bi());
    let opened = opened.scan((), |(), accepted| std::future::ready(accepted.ok()));
    let route = |(send, receive)| {
        let calls = &calls;
        async move {
            let mut reader = FrameReader::new(receive);
            if let Ok(Frame::Data(head)) = reader.next(HEAD_BYTES_MAX).await
                && let Ok(head) = pb::WaveHead::decode(head)
                && let Some(call) = calls.lock().get(&head.call)
            {
                _ = call.send((FrameWriter::new(send), reader));
            }
        }
    };
    opened.for_each_concurrent(None, route).await;
}
