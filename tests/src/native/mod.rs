//! `leat.v1` through `leat-client`, and through raw messages, on both transports.

mod browse;
pub mod erasure;
mod examples;
mod groups;
mod indexes;
mod projections;
mod quic;
mod raw;
mod recovery;
mod secured;
mod sessions;
mod stalling;
mod streams;
mod unfinished;
mod wire;

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use leat_client::*;

use crate::harness::{Proxy, Server, Store, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transport {
    Quic,
    Grpc,
}

/// Makes the tests `NAME::quic` and `NAME::grpc` of each `async fn NAME(leat: &mut Leat)`, with any flags for
/// the server in brackets. The first runs on PostgreSQL, and the second on SQLite.
macro_rules! on_both_transports {
    ($($name:ident $([$($flag:literal),+])?),+ $(,)?) => {$(
        mod $name {
            use $crate::harness::{Store, run};
            use $crate::native::{Leat, Transport};

            const FLAGS: &[&str] = &[$($($flag),+)?];

            #[test]
            fn quic() {
                run(async { super::$name(&mut Leat::start(Transport::Quic, Store::postgres().await, FLAGS).await).await });
            }

            #[test]
            fn grpc() {
                run(async { super::$name(&mut Leat::start(Transport::Grpc, Store::sqlite(), FLAGS).await).await });
            }
        }
    )+};
}
use on_both_transports;

impl Transport {
    fn url(self, address: SocketAddr) -> String {
        format!("{}://{address}", if self == Self::Quic { "quic" } else { "http" })
    }
}

/// A server, and a client of it.
struct Leat {
    client: Client,
    server: Server,
    transport: Transport,
    store: Store,
}

impl Leat {
    async fn start(transport: Transport, store: Store, flags: &[&str]) -> Self {
        let server = Server::start_with(&store.url(), flags).await;
        let client = Client::builder(&transport.url(server.address())).timeout(Duration::from_secs(90));
        Self { client: client.build().unwrap(), server, transport, store }
    }

    async fn proxy(&self) -> Proxy {
        match self.transport {
            Transport::Quic => Proxy::to_udp(self.server.address()).await,
            Transport::Grpc => Proxy::to(self.server.address()).await,
        }
    }

    async fn append(&self, stream: &str, count: usize) -> Appended {
        self.client.append(events(stream, count)).await.unwrap()
    }

    async fn read(&self, read: impl Into<Read>) -> Vec<String> {
        self.client.read(read).map_ok(|entry| label(&entry)).try_collect().await.unwrap()
    }

    async fn read_error(&self, read: impl Into<Read>) -> Error {
        self.client.read(read).try_collect::<Vec<_>>().await.unwrap_err()
    }
}

/// An encoded request that appends one event.
pub(crate) fn encoded_append(stream: &str) -> bytes::Bytes {
    raw::encoded(raw::append(stream))
}

pub(crate) fn event(stream: &str) -> NewEvent {
    NewEvent::json(stream, "Tested", "{}")
}

fn events(stream: &str, count: usize) -> Batch {
    (0..count).map(|_| event(stream)).collect()
}

fn label(entry: &Entry) -> String {
    format!("{}@{}", entry.event.revision, entry.event.stream)
}

fn labels(stream: &str, revisions: Range<u64>) -> Vec<String> {
    revisions.map(|revision| format!("{revision}@{stream}")).collect()
}

pub(crate) fn kind<T: std::fmt::Debug>(outcome: Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

async fn next(session: &mut Session) -> Update {
    session.next().await.expect("the session ended").unwrap()
}

/// The labels of one follower's entries until it has caught up. Nothing else may come.
async fn history(session: &mut Session, id: SubscriptionId) -> Vec<String> {
    let mut labels = Vec::new();
    loop {
        match next(session).await {
            Update::Entry(of, entry) if of == id => labels.push(label(&entry)),
            Update::CaughtUp(of) if of == id => return labels,
            other => panic!("{other:?}"),
        }
    }
}

async fn take(consumer: &mut Consumer) -> Delivery {
    consumer.next().await.expect("the consumer ended").unwrap()
}

async fn until(group: &Group, what: &str, holds: impl Fn(&GroupInfo) -> bool) {
    eventually(what, async || holds(&group.info().await.unwrap())).await;
}

async fn drained(group: &Group) {
    until(group, "the group has no lag", |info| info.lag.unwrap().events == 0).await;
}
