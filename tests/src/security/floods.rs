//! One client reaches its limits, gets a clear refusal, and leaves room for the others.

use futures_util::{StreamExt, future, stream};
use leat_wire::event_store::client::streams::{AppendReq, BatchAppendReq, batch_append_req};
use tokio::net::TcpSocket;
use tonic::Code;

use super::*;
use crate::harness::raw::{self, MIB, assert_refused};
use crate::harness::{eventually, run};

/// Linux gives all of 127.0.0.0/8 to loopback, so each of its addresses can stand for a client.
async fn connect_from(client: u8, server: &Server) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, client], 0).into()).unwrap();
    socket.connect(server.address()).await.unwrap()
}

async fn is_served(mut connection: TcpStream) -> bool {
    _ = connection.write_all(b"GET /v2/indexes HTTP/1.0\r\nhost: localhost\r\n\r\n").await;
    let mut answer = String::new();
    _ = connection.read_to_string(&mut answer).await;
    answer.contains(" 200 ")
}

async fn limited(store: &Store, flag: &str) -> Server {
    Server::start_with(&store.url(), &[flag]).await
}

#[test]
fn connections_are_limited_for_each_client() {
    run(async {
        let store = Store::sqlite();
        let server = limited(&store, "--max-client-connections=20").await;
        let held: Vec<TcpStream> = stream::iter(0..200).then(|_| connect_from(1, &server)).collect().await;
        assert!(!is_served(connect_from(1, &server).await).await);
        assert!(is_served(connect_from(2, &server).await).await);
        assert!(server.log().contains("--max-client-connections"));
        drop(held);
        eventually("it is let in again", async || is_served(connect_from(1, &server).await).await).await;
    });
}

#[test]
fn open_calls_are_limited_over_all_connections() {
    run(async {
        let store = Store::sqlite();
        let server = limited(&store, "--max-client-calls=10").await;
        let subscribe = || raw::open(&server, raw::subscription(raw::all()));
        let held = future::try_join_all((0..10).map(|_| subscribe())).await.unwrap();
        assert_refused(subscribe().await, Code::ResourceExhausted, "--max-client-calls");
        assert!(is_served(connect_from(2, &server).await).await);
        drop(held);
        eventually("it can call again", async || subscribe().await.is_ok()).await;
    });
}

#[test]
fn unfinished_appends_are_limited_in_bytes() {
    run(async {
        let store = Store::sqlite();
        let server = limited(&store, "--max-client-mib=8").await;
        let large = || raw::proposed("Large", vec![0; 3 * MIB]);
        let unfinished = |_| {
            let parts =
                stream::iter(raw::append_requests("s", vec![large()])).chain(stream::pending::<AppendReq>());
            let mut client = raw::streams(&server);
            Box::pin(async move { client.append(parts).await })
        };
        let (refused, _, held) = future::select_all((0..3).map(unfinished)).await;
        assert_refused(refused, Code::ResourceExhausted, "--max-client-mib");
        drop(held);
        eventually("its bytes are free", async || {
            raw::append(&server, "s", vec![large(), large()]).await.is_ok()
        })
        .await;

        // A long call may send any amount in all, and only its unfinished batches count.
        let part = move |is_final: bool| {
            let event = large();
            let expected_stream_position = Some(batch_append_req::options::ExpectedStreamPosition::Any(()));
            let options = batch_append_req::Options {
                stream_identifier: raw::identifier("s"),
                expected_stream_position,
                deadline_option: None,
            };
            let event = batch_append_req::ProposedMessage {
                id: event.id,
                metadata: event.metadata,
                data: event.data,
                ..Default::default()
            };
            BatchAppendReq {
                correlation_id: raw::id(uuid::Uuid::new_v4()),
                options: Some(options),
                proposed_messages: vec![event],
                is_final,
            }
        };
        let parts = stream::iter([true, true, true, true, false, false, false]).map(part);
        let answers: Vec<_> =
            raw::streams(&server).batch_append(parts).await.unwrap().into_inner().collect().await;
        assert!(answers[..4].iter().all(|answer| format!("{answer:?}").contains("Success")), "{answers:?}");
        assert_refused(answers.last().unwrap().clone(), Code::ResourceExhausted, "--max-client-mib");
    });
}

/// How much HTTP/2 lets this connection send that no call has read.
async fn window(connection: &mut TcpStream) -> u32 {
    const WINDOW_UPDATE: u8 = 8;
    const INITIAL_WINDOW: u32 = 65_535;
    connection.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    loop {
        let mut head = [0; 9];
        connection.read_exact(&mut head).await.unwrap();
        if head[3] == WINDOW_UPDATE {
            return INITIAL_WINDOW + connection.read_u32().await.unwrap();
        }
        connection.read_exact(&mut vec![0; head[2].into()]).await.unwrap();
    }
}

#[test]
fn only_a_few_connections_of_a_client_have_wide_windows() {
    run(async {
        let store = Store::sqlite();
        let server = limited(&store, "--max-client-mib=64").await;
        let mut held = Vec::new();
        for (client, kib) in [(1, 16_384), (1, 16_384), (1, 128), (2, 16_384)] {
            let mut connection = connect_from(client, &server).await;
            assert_eq!(window(&mut connection).await, kib << 10);
            held.push(connection);
        }
        raw::append(&server, "s", vec![raw::proposed("Large", vec![0; 3 * MIB])]).await.unwrap();
        drop(held);
        eventually("the room is free", async || window(&mut connect_from(1, &server).await).await > 1 << 20)
            .await;
    });
}

#[test]
fn wrong_passwords_do_not_keep_out_the_right_ones() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        leat.add_user("ann", &[]).await;
        let guess =
            async |n: u32| leat.http("GET /v2/indexes", Some(&basic("admin", &n.to_string())), "").await.0;
        let mut guesses = stream::iter(0..100_000).map(guess).buffer_unordered(100);
        assert_eq!(guesses.next().await, Some(401));
        let flood = guesses.for_each(async |status| assert!([401, 503].contains(&status)));
        // One password is remembered, and the other has yet to be checked.
        let honest = async {
            leat.accepts("admin", &password("admin")).await && leat.accepts("ann", &password("ann")).await
        };
        tokio::select! {
            () = flood => panic!("the guesses were all served first"),
            is_in = honest => assert!(is_in),
        }
    });
}
