//! Calls that end early: a client that leaves in the middle of a streamed append stores none of it, and a
//! deadline that passes is reported as that.
//!
//! These tests speak HTTP/2 themselves, because a gRPC client may end a request cleanly before it resets it,
//! and has a timer of its own that hides what the server says.

use std::net::SocketAddr;

use bytes::{BufMut, Bytes, BytesMut};
use h2::Reason;
use h2::client::ResponseFuture;
use leat_wire::event_store::client::streams::ReadReq;
use leat_wire::leat::v1 as pb;
use prost::Message;
use tokio::net::TcpStream;
use tonic::{Code, Status};

use crate::atomic_appends::session_request;
use crate::harness::client::*;
use crate::harness::{Proxy, Server, Store, on_both_stores, raw, run};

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
        let (_answer, mut request) = begin(proxy.address(), method, None, body.clone()).await;
        settle().await;
        request.send_reset(reason);
        settle().await;
        assert_eq!(labels(&read_index(&client, "$idx-ce-order").await), NOTHING, "after {reason:?}");
    }

    let _call = begin(proxy.address(), method, None, body.clone()).await;
    settle().await;
    proxy.cut();
    settle().await;
    assert_eq!(labels(&read_index(&client, "$idx-ce-order").await), NOTHING, "after a lost connection");

    proxy.restore();
    let (answer, mut request) = begin(proxy.address(), method, None, body).await;
    request.send_data(Bytes::new(), true).unwrap();
    answer.await.unwrap();
    assert_eq!(labels(&read_index(&client, "$idx-ce-order").await), ["0@order-1", "1@order-1"]);
}

#[test]
fn a_deadline_that_passes_is_always_reported_as_exceeded() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        let append = frames(&raw::append_requests("order-1", vec![raw::proposed("A", "")]));
        let subscribe = frames(&[ReadReq { options: Some(raw::subscription(raw::all())) }]);
        let status_of = async |method: &str, timeout, body: &Bytes, is_whole| {
            let (answer, mut request) = begin(server.address(), method, Some(timeout), body.clone()).await;
            // It fails if the server has ended the call already.
            _ = request.send_data(Bytes::new(), is_whole);
            final_status(answer).await
        };

        for timeout in ["0n", "1u", "1m", "2m", "50m"].repeat(10) {
            let unfinished =
                status_of("event_store.client.streams.Streams/Append", timeout, &append, false).await;
            assert_eq!(unfinished.code(), Code::DeadlineExceeded, "{timeout}: {unfinished}");
            let endless =
                status_of("event_store.client.streams.Streams/Read", timeout, &subscribe, true).await;
            assert_eq!(endless.code(), Code::DeadlineExceeded, "{timeout}: {endless}");
        }
        assert_eq!(labels(&read_all(&server.client()).await), NOTHING);

        for (method, may_have_applied) in [("Read", false), ("Append", true), ("AppendBatches", true)] {
            let status =
                status_of(&format!("leat.v1.LeatService/{method}"), "50m", &Bytes::new(), false).await;
            let trailer = status.metadata().get_bin("leat-error-bin").unwrap().to_bytes().unwrap();
            let error = pb::Error::decode(trailer).unwrap();
            assert_eq!(
                (status.code(), error.code(), error.may_have_applied),
                (Code::DeadlineExceeded, pb::ErrorCode::DeadlineExceeded, may_have_applied),
            );
        }

        let unreadable = status_of("event_store.client.streams.Streams/Append", "soon", &append, true).await;
        raw::assert_refused(Err::<(), _>(unreadable), Code::InvalidArgument, "grpc-timeout");
    });
}

async fn final_status(answer: ResponseFuture) -> Status {
    let (head, mut body) = answer.await.unwrap().into_parts();
    if let Some(status) = Status::from_header_map(&head.headers) {
        return status;
    }
    while let Some(data) = body.data().await {
        data.unwrap();
    }
    Status::from_header_map(&body.trailers().await.unwrap().unwrap()).unwrap()
}

async fn begin(
    address: SocketAddr,
    method: &str,
    timeout: Option<&str>,
    body: Bytes,
) -> (ResponseFuture, h2::SendStream<Bytes>) {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut head = http::Request::post(format!("http://{address}/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    if let Some(timeout) = timeout {
        head = head.header("grpc-timeout", timeout);
    }
    let (answer, mut request) = sender.send_request(head.body(()).unwrap(), false).unwrap();
    let sent = request.send_data(body, false);
    assert!(sent.is_ok() || timeout.is_some(), "{sent:?}");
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
