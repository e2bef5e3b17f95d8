//! How many round trips to PostgreSQL the commonest calls take, counted on the wire.

use std::net::ToSocketAddrs;

use kurrentdb::{ReadStreamOptions, StreamPosition, StreamState};
use serde_json::json;
use url::Url;

use crate::harness::client::*;
use crate::harness::{Proxy, Server, Store, run};

/// The fewest trips of this many tries count: the server has queries of its own, and prepares each statement once on
/// each connection.
const TRIES: usize = 12;

async fn trips(proxy: &Proxy, call: impl AsyncFn(usize)) -> usize {
    let mut fewest = usize::MAX;
    for number in 0..TRIES {
        let before = proxy.requests();
        call(number).await;
        fewest = fewest.min(proxy.requests() - before);
    }
    fewest
}

#[test]
fn a_read_and_an_append_take_one_round_trip_and_a_link_stream_two() {
    run(async {
        let store = Store::postgres().await;
        let mut url = Url::parse(&store.url()).unwrap();
        let database = (url.host_str().unwrap(), url.port().unwrap_or(5432));
        let proxy = Proxy::to(database.to_socket_addrs().unwrap().next().unwrap()).await;
        url.set_ip_host(proxy.address().ip()).and(url.set_port(Some(proxy.address().port()))).unwrap();
        let mut server = Server::start_with(url.as_str(), &[]).await;
        for number in 0..2 * TRIES {
            append(&server.client(), &format!("a-{number}"), 3).await;
        }
        set_metadata(&server.client(), "a-1", json!({ "$maxAge": 3_600, "$maxCount": 2 })).await;
        server.terminate().await;
        server.start_again().await;
        let client = &server.client();

        for (stream, shown) in [("a-0", &[0, 1, 2][..]), ("a-1", &[1, 2])] {
            let read = async |_| assert_eq!(revisions(&read_stream(client, stream).await), shown);
            assert_eq!(trips(&proxy, read).await, 1, "reading {stream}");
        }
        let middle = ReadStreamOptions::default().position(StreamPosition::Position(40)).max_count(2);
        let read = async |_| {
            assert_eq!(
                revisions(&collect(client.read_stream("$ce-a", &middle).await).await.unwrap()),
                [40, 41]
            );
        };
        assert_eq!(trips(&proxy, read).await, 2, "reading $ce-a");

        for (case, category, first, expected, revision) in [
            ("new", "b", 0, StreamState::NoStream, 0),
            ("uncached", "a", 0, StreamState::StreamRevision(2), 3),
            ("uncached, expecting anything", "a", TRIES, StreamState::Any, 3),
            ("cached", "a", 0, StreamState::StreamRevision(3), 4),
        ] {
            let append = async |number| {
                let stream = format!("{category}-{}", first + number);
                let written = append_expecting(client, &stream, expected, events(1)).await.unwrap();
                assert_eq!(written.next_expected_version, revision);
            };
            assert_eq!(trips(&proxy, append).await, 1, "appending to a stream that is {case}");
        }
    });
}
