//! What only QUIC does: frames, a stream for each wave, and a change of address.

use bytes::Bytes;
use leat_wire::framing::{Frame, FrameError, FrameReader, FrameWriter};
use prost::Message;

use super::raw::pb::ErrorCode;
use super::raw::*;
use super::*;
use crate::harness::run;

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

/// The wave's head, and its stream with nothing more read.
async fn accept_wave(raw: &Raw) -> (pb::WaveHead, FrameWriter, FrameReader) {
    let (send, receive) = raw.quic.as_ref().unwrap().accept_bi().await.unwrap();
    let mut reader = FrameReader::new(receive);
    let Frame::Data(head) = reader.next(100).await.unwrap() else { panic!("no head") };
    (pb::WaveHead::decode(head).unwrap(), FrameWriter::new(send), reader)
}

fn offsets(response: Response) -> (u64, Vec<u64>) {
    let Response::Events(events) = response else { panic!("{response:?}") };
    (events.subscription, events.entries.iter().map(|entry| entry.offset).collect())
}

async fn ping(session: &mut RawSession) {
    session.send(Request::Ping(pb::Ping { nonce: 1 }));
    assert_eq!(session.next().await, Response::Pong(pb::Pong { nonce: 1 }));
}

#[test]
fn a_bad_frame_ends_its_own_stream_and_no_other() {
    run(async {
        let raw = Raw::start(Transport::Quic, &[]).await;
        let mut bystander = raw.session().await;
        let (head, request) = (frame(1, &encoded(head("Append"))), frame(1, &encoded(append("a"))));
        let (head, request, end) = (&head[..], &request[..], &frame(2, b"")[..]);
        let cases: [(&[&[u8]], _, _); 10] = [
            (&[b"GET / HTTP/1.1\r\n"], ErrorCode::Malformed, "unknown kind 71"),
            (&[b"\x01\x00\x00\x40\x01"], ErrorCode::LimitExceeded, "the limit is 16384"),
            (&[&frame(1, b"garbage")], ErrorCode::Malformed, "begins with a CallHead"),
            (&[end], ErrorCode::Malformed, "begins with a CallHead"),
            (&[head, b"\x01\xff\xff\xff\xff"], ErrorCode::LimitExceeded, "4294967295 bytes long"),
            (&[head, &request[..8]], ErrorCode::Malformed, "cut off"),
            (&[head, request], ErrorCode::Malformed, "cut off"),
            (&[head, request, b"\x09\0\0\0\0"], ErrorCode::Malformed, "unknown kind 9"),
            (&[head, request, end, b"!"], ErrorCode::Malformed, "goes on after"),
            (&[head, request, &frame(2, b"no")], ErrorCode::Malformed, "must be empty"),
        ];
        for (parts, code, cause) in cases {
            let (mut send, receive) = raw.stream().await;
            send.write_all(&parts.concat()).await.unwrap();
            drop(send);
            let error = responses(FrameReader::new(receive)).next().await.unwrap().unwrap_err();
            assert!(error.code() == code && error.message.contains(cause), "{cause}: {error:?}");
            ping(&mut bystander).await;
        }
        assert_eq!(kind(raw.client.read("a").next().await.unwrap()), ErrorKind::StreamNotFound);
    });
}

#[test]
fn a_stalled_replay_delays_no_live_event_no_ping_and_no_other_wave() {
    run(async {
        let raw = Raw::start(Transport::Quic, &[]).await;
        for _ in 0..6 {
            raw.client.append(NewEvent::binary("large", "T", vec![0; 1 << 20])).await.unwrap();
        }
        let mut session = raw.session().await;
        session.send(follow(10, "large", [1]));
        let (head, mut own_side, history) = accept_wave(&raw).await;
        assert_eq!(head, pb::WaveHead { call: 0, mutate_id: 10 });

        session.send(follow(20, "live", [2]));
        assert_eq!(session.next().await, Response::CaughtUp(pb::CaughtUp { mutate_id: 20 }));
        raw.client.append(event("live")).await.unwrap();
        assert_eq!(offsets(session.next().await), (2, vec![0]));
        ping(&mut session).await;

        let replayed: Vec<_> =
            responses(history).map_ok(|bytes| offsets(response(bytes)).1).try_concat().await.unwrap();
        assert_eq!(replayed, [0, 1, 2, 3, 4, 5]);
        // Until the client says that it has the history, neither CaughtUp nor a live event of the wave comes.
        raw.client.append(Batch::from_iter(["large", "live"].map(event))).await.unwrap();
        assert_eq!(offsets(session.next().await), (2, vec![1]));
        ping(&mut session).await;
        own_side.end(Bytes::new()).await.unwrap();
        assert_eq!(session.next().await, Response::CaughtUp(pb::CaughtUp { mutate_id: 10 }));
        assert_eq!(offsets(session.next().await), (1, vec![6]));
    });
}

#[test]
fn a_history_that_is_cut_short_does_not_look_whole() {
    run(async {
        let raw = Raw::start(Transport::Quic, &[]).await;
        for _ in 0..6 {
            raw.client.append(NewEvent::binary("large", "T", vec![0; 1 << 20])).await.unwrap();
        }
        let session = raw.session().await;
        session.send(follow(1, "large", [1]));
        let (_, _own_side, mut history) = accept_wave(&raw).await;
        session.send(follow(1, "other", [2]));
        assert!(session.error().await.message.contains("in use"));
        let ending = loop {
            match history.next(usize::MAX).await {
                Ok(Frame::Data(_)) => {}
                ending => break ending,
            }
        };
        assert!(matches!(ending, Err(FrameError::Truncated)), "{ending:?}");

        let session = raw.session().await;
        session.send(follow(1, "large", [1]));
        drop(accept_wave(&raw).await);
        assert_eq!(session.error().await.code(), ErrorCode::Unavailable);
    });
}

#[test]
fn waves_that_are_never_taken_reach_their_limit() {
    run(async {
        let raw = Raw::start(Transport::Quic, &[]).await;
        raw.client.append(event("a")).await.unwrap();
        let session = raw.session().await;
        (1..=65).for_each(|id| session.send(follow(id, "a", [id])));
        assert_eq!(session.error().await.message, "too many waves at once on one stream: the limit is 64");
    });
}

#[test]
fn a_call_ends_at_its_deadline() {
    run(async {
        let raw = Raw::start(Transport::Quic, &[]).await;
        for (method, may_have_applied) in [("Read", false), ("AppendBatches", true)] {
            let (send, receive) = raw.stream().await;
            let (mut writer, timeout) = (FrameWriter::new(send), Duration::from_millis(50).try_into().ok());
            writer.send(encoded(pb::CallHead { timeout, ..head(method) })).await.unwrap();
            let error = responses(FrameReader::new(receive)).next().await.unwrap().unwrap_err();
            assert_eq!(
                (error.code(), error.may_have_applied),
                (ErrorCode::DeadlineExceeded, may_have_applied)
            );
            assert!(error.message.contains("50ms"), "{error:?}");
        }
    });
}

#[test]
fn a_session_survives_a_change_of_the_clients_address() {
    run(async {
        // A second connection would be refused, and the helpers fail on an interruption.
        let leat = Leat::start(Transport::Quic, Store::sqlite(), &["--max-client-connections=1"]).await;
        leat.append("a", 5_000).await;
        let mut session = leat.client.session();
        let id = session.add(Follow::new("a"));
        assert!(matches!(next(&mut session).await, Update::Entry(..)));
        leat.client.rebind().await.unwrap();
        assert_eq!(history(&mut session, id).await, labels("a", 1..5_000));
        for offset in 5_000..5_003 {
            leat.client.rebind().await.unwrap();
            leat.append("a", 1).await;
            assert!(matches!(next(&mut session).await, Update::Entry(_, entry) if entry.offset == offset));
        }
    });
}

#[test]
fn a_connection_over_the_limit_is_told_why() {
    run(async {
        let raw = Raw::start(Transport::Quic, &["--max-client-connections=1"]).await;
        let _first = raw.session().await;
        let refusal = match raw.connect().await {
            Ok(second) => second.closed().await,
            Err(refusal) => refusal,
        };
        assert!(refusal.to_string().contains("--max-client-connections"), "{refusal}");
    });
}

#[test]
fn a_port_that_is_taken_on_udp_stops_the_start() {
    run(async {
        let (taken, store) = (std::net::UdpSocket::bind("127.0.0.1:0").unwrap(), Store::sqlite());
        let address = taken.local_addr().unwrap().to_string();
        let output =
            crate::harness::leat().args(["serve", "--db", &store.url(), "--listen", &address]).output().await;
        let said = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(said.contains(&format!("cannot listen on {address}")), "{said}");
    });
}
