use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use bytes::Bytes;
use leat_wire::framing::{Frame, FrameError, FrameReader, FrameWriter};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Connecting, Connection};
use rustls::sign::SingleCertAndKey;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::calls::serve_calls;
use crate::certificate::{crypto_provider, self_signed};

/// Echoes each frame, and ends with its own name. It gives up on a request that breaks off.
fn echo(alpn: &'static [u8]) -> Protocol {
    Protocol::new(alpn, move |connection, closing| {
        serve_calls(connection, closing, move |mut requests, mut answers| async move {
            loop {
                match requests.next(usize::MAX).await {
                    Ok(Frame::Data(payload)) => answers.send(payload).await.unwrap(),
                    Ok(Frame::End(_)) => return answers.end(Bytes::from_static(alpn)).await.unwrap(),
                    Err(_) => return,
                }
            }
        })
    })
}

#[derive(Clone)]
struct Rig {
    address: SocketAddr,
    tls: rustls::ClientConfig,
    client: quinn::Endpoint,
    closing: CancellationToken,
}

impl Rig {
    fn start() -> Self {
        let key = self_signed("localhost").unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(key.cert[0].clone()).unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (address, closing) = (socket.local_addr().unwrap(), CancellationToken::new());
        let certificates = Arc::new(SingleCertAndKey::from(key));
        let endpoint = Endpoint::new(socket, certificates, vec![echo(b"one"), echo(b"two")]).unwrap();
        tokio::spawn(endpoint.serve(closing.clone().cancelled_owned()));

        let mut tls = rustls::ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.enable_early_data = true;
        Self { address, tls, client: quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap(), closing }
    }

    fn connect(&self, alpn: &[u8]) -> Connecting {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![alpn.to_vec()];
        let config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        self.client.connect_with(config, self.address, "localhost").unwrap()
    }
}

/// A call that has had one frame echoed.
async fn call(connection: &Connection, payload: Bytes) -> (FrameWriter, FrameReader) {
    let (send, receive) = connection.open_bi().await.unwrap();
    let (mut writer, mut reader) = (FrameWriter::new(send), FrameReader::new(receive));
    writer.send(payload.clone()).await.unwrap();
    assert_eq!(reader.next(usize::MAX).await.unwrap(), Frame::Data(payload));
    (writer, reader)
}

#[tokio::test]
async fn a_connection_gets_the_protocol_that_it_names() {
    let rig = Rig::start();
    for (alpn, bytes) in [("one", 0), ("two", 3 << 20)] {
        let connection = rig.connect(alpn.as_bytes()).await.unwrap();
        let (mut writer, mut reader) = call(&connection, vec![7; bytes].into()).await;
        writer.end(Bytes::new()).await.unwrap();
        assert_eq!(reader.next(10).await.unwrap(), Frame::End(alpn.into()));
    }
    assert!(rig.connect(b"three").await.is_err());
}

#[tokio::test]
async fn a_call_that_is_dropped_does_not_look_ended() {
    let rig = Rig::start();
    let (writer, mut reader) = call(&rig.connect(b"one").await.unwrap(), "a".into()).await;
    drop(writer);
    assert!(matches!(reader.next(10).await, Err(FrameError::Truncated)));
}

#[tokio::test]
async fn a_returning_client_is_not_offered_0_rtt() {
    let rig = Rig::start();
    call(&rig.connect(b"one").await.unwrap(), "a".into()).await;
    assert!(rig.connect(b"one").into_0rtt().is_err());
}

#[tokio::test]
async fn closing_lets_a_call_finish_and_then_tells_the_peer() {
    let rig = Rig::start();
    let connection = rig.connect(b"one").await.unwrap();
    let (mut writer, mut reader) = call(&connection, "a".into()).await;
    rig.closing.cancel();
    writer.end(Bytes::new()).await.unwrap();
    assert_eq!(reader.next(10).await.unwrap(), Frame::End("one".into()));
    assert!(connection.closed().await.to_string().contains("shutting down"));
}

#[tokio::test]
async fn under_a_flood_of_first_packets_an_address_must_prove_itself() {
    const LONG_HEADER_TYPE: u8 = 0xb0;
    let rig = Rig::start();
    // It passes on what clients send, and never what the server answers.
    let [front, back] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let through = Rig { address: front.local_addr().unwrap(), ..rig.clone() };
    let [front, back] = [front, back].map(|socket| {
        socket.set_nonblocking(true).unwrap();
        tokio::net::UdpSocket::from_std(socket).unwrap()
    });
    let (mut dials, mut first, mut answer) = (Vec::new(), [0; 2_048], [0; 2_048]);
    loop {
        dials.push(through.connect(b"one"));
        assert!(dials.len() < 20 * admission::UNVALIDATED_HANDSHAKES_MAX, "no Retry came");
        let length = front.recv(&mut first).await.unwrap();
        back.send_to(&first[..length], rig.address).await.unwrap();
        back.recv(&mut answer).await.unwrap();
        let is_retry = answer[0] & LONG_HEADER_TYPE == LONG_HEADER_TYPE;
        if is_retry {
            break;
        }
    }
    assert!(dials.len() > admission::UNVALIDATED_HANDSHAKES_MAX);
    call(&rig.connect(b"one").await.unwrap(), "a".into()).await;
}
