//! A client that leaves in the middle of a streamed append stores none of it.
//!
//! These tests speak HTTP/2 themselves, because a gRPC client may end a request cleanly before it resets it.

use bytes::{BufMut, Bytes, BytesMut};
use h2::Reason;
use h2::client::ResponseFuture;
use prost::Message;
use tokio::net::TcpStream;

use crate::atomic_appends::session_request;
use crate::harness::client::*;
use crate::harness::{Proxy, Server, Store, on_both_stores, raw};

on_both_stores!(an_abandoned_append_stores_nothing, an_abandoned_session_stores_nothing);

async fn an_abandoned_append_stores_nothing(store: &Store) {
    let requests = raw::append_requests("order-1", vec![raw::proposed("A", ""), raw::proposed("B", "")]);
    only_a_clean_end_commits(store, "event_store.client.streams.Streams/Append", frames(&requests)).await;
}

async fn an_abandoned_session_stores_nothing(store: &Store) {
    let method = "kurrentdb.protocol.v2.streams.StreamsService/AppendSession";
    only_a_clean_end_commits(store, method, frames(&[session_request("order-1", None, 2)])).await;
}

/// `body` holds whole messages that would append two events to `order-1`.
async fn only_a_clean_end_commits(store: &Store, method: &str, body: Bytes) {
    let server = Server::start(store).await;
    let (client, proxy) = (server.client(), Proxy::to(server.address()).await);
    // The server shows no sign of having read or dropped a request. It has, many times over, once
    // later appends have gone to disk and back.
    let settle = async || {
        for _ in 0..5 {
            append(&client, "other", 1).await;
        }
    };

    for reason in [Reason::CANCEL, Reason::NO_ERROR, Reason::INTERNAL_ERROR] {
        let (_answer, mut request) = begin(&proxy, method, body.clone()).await;
        settle().await;
        request.send_reset(reason);
        settle().await;
        assert_eq!(labels(&read_index(&client, "$idx-ce-order").await), NOTHING, "after {reason:?}");
    }

    let _call = begin(&proxy, method, body.clone()).await;
    settle().await;
    proxy.cut();
    settle().await;
    assert_eq!(labels(&read_index(&client, "$idx-ce-order").await), NOTHING, "after a lost connection");

    proxy.restore();
    let (answer, mut request) = begin(&proxy, method, body).await;
    request.send_data(Bytes::new(), true).unwrap();
    answer.await.unwrap();
    assert_eq!(labels(&read_index(&client, "$idx-ce-order").await), ["0@order-1", "1@order-1"]);
}

async fn begin(proxy: &Proxy, method: &str, body: Bytes) -> (ResponseFuture, h2::SendStream<Bytes>) {
    let socket = TcpStream::connect(proxy.address()).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let head = http::Request::post(format!("http://{}/{method}", proxy.address()))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    let (answer, mut request) = sender.send_request(head.body(()).unwrap(), false).unwrap();
    request.send_data(body, false).unwrap();
    (answer, request)
}

/// gRPC's framing: a flag for compression, a length, the message.
fn frames(messages: &[impl Message]) -> Bytes {
    let mut body = BytesMut::new();
    for message in messages {
        body.put_u8(0);
        body.put_u32(message.encoded_len() as u32);
        message.encode(&mut body).unwrap();
    }
    body.freeze()
}
