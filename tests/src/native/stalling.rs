//! Clients that stop reading, on a node with a small memory budget.

use super::raw::*;
use super::*;
use crate::harness::run;
use crate::memory::{BUDGET, READERS_BYTES};

async fn stall_sessions_beside_a_reader(transport: Transport) {
    const LARGE_BYTES: usize = READERS_BYTES / 5;
    let raw = Raw::start(transport, &[BUDGET, "--keepalive=10m"]).await;
    let event = |stream: &str, bytes: usize| NewEvent::binary(stream, "T", vec![7; bytes]);
    raw.client.append(event("large", LARGE_BYTES)).await.unwrap();
    raw.client.append(Batch::from_iter((0..30).map(|_| event("history", 3_000)))).await.unwrap();
    let mut stalled = Vec::new();
    for _ in 0..12 {
        let session = raw.session().await;
        (1..=64).for_each(|wave| session.send(follow(wave, "history", 4 * wave..4 * wave + 4)));
        stalled.push(session);
    }
    // The later reads are in line behind every page of those sessions.
    for _ in 0..8 {
        let read: Vec<_> = raw.client.read("large").try_collect().await.unwrap();
        assert_eq!(read[0].event.data.len(), LARGE_BYTES);
    }
}

#[test]
fn stalled_sessions_starve_no_reader_on_grpc() {
    run(stall_sessions_beside_a_reader(Transport::Grpc));
}

#[test]
fn stalled_sessions_starve_no_reader_on_quic() {
    run(stall_sessions_beside_a_reader(Transport::Quic));
}
