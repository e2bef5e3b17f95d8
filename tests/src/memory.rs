//! A node under a small memory budget: everything is delivered, and the pool's own accounts stay within it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::future::{join_all, select_all};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use kurrentdb::EventData;
use leat_client::{Batch, Client, Consume, Expected, Follow, NewEvent, NewGroup, Read, Search};
use leat_wire::event_store::client::streams::read_resp::Content;
use leat_wire::event_store::client::streams::streams_client::StreamsClient;
use leat_wire::event_store::client::streams::{ReadReq, ReadResp, read_req};
use leat_wire::leat::v1 as pb;
use leat_wire::leat::v1::leat_service_client::LeatServiceClient;
use serde_json::Value;
use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Streaming;
use tonic::transport::{Channel, Endpoint};

use crate::groups;
use crate::harness::client::append_events;
use crate::harness::raw::{self, MIB};
use crate::harness::{Server, Store, eventually, on_both_stores, run};
use crate::telemetry::{scrape, until_scraped};

on_both_stores!(stalled_readers_give_their_events_back_and_get_them_all_in_the_end);

/// Readers may have half of the budget.
pub const BUDGET: &str = "--memory=32MiB";
pub const READERS_BYTES: usize = 16 * MIB;

async fn small_server(store: &Store) -> Server {
    Server::start_with(&store.url(), &[BUDGET]).await
}

async fn native(server: &Server, scheme: &str) -> Client {
    Client::connect(&format!("{scheme}://{}", server.address())).await.unwrap()
}

/// Bytes in which a misplaced chunk shows.
fn pattern(seed: usize, bytes: usize) -> Bytes {
    let cycle: Vec<u8> = (0..251).map(|index| (index + seed) as u8).collect();
    Bytes::from(cycle.repeat(bytes.div_ceil(cycle.len()))).slice(..bytes)
}

pub async fn used(server: &Server, holders: &[&str]) -> usize {
    let scraped = scrape(server).await;
    holders
        .iter()
        .map(|holder| scraped[&format!(r#"leat_memory_used_bytes{{holder="{holder}"}}"#)] as usize)
        .sum()
}

pub async fn used_by_readers(server: &Server) -> usize {
    used(server, &["tail", "pages", "groups", "responses"]).await
}

/// The server can send only a few bytes more than the test has read.
pub fn narrow(server: &Server) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{}", server.address())).unwrap();
    endpoint.initial_stream_window_size(20_000).connect_lazy()
}

async fn open_narrow(server: &Server, options: read_req::Options) -> Streaming<ReadResp> {
    let mut client = StreamsClient::new(narrow(server));
    client.read(ReadReq { options: Some(options) }).await.unwrap().into_inner()
}

/// The data and metadata of the next event.
async fn next_payload(responses: &mut Streaming<ReadResp>) -> (Bytes, Bytes) {
    loop {
        if let Some(Content::Event(read)) = responses.message().await.unwrap().unwrap().content {
            let event = read.event.unwrap();
            return (event.data, event.custom_metadata);
        }
    }
}

#[test]
fn an_event_is_held_once_for_all_its_readers_and_its_memory_returns() {
    run(async {
        let store = Store::sqlite();
        let server = small_server(&store).await;
        until_scraped(&server, &[("leat_memory_budget_bytes", 32 << 20)]).await;
        let subscribe = |_| open_narrow(&server, raw::subscription(raw::stream("s")));
        let mut readers = join_all((0..10).map(subscribe)).await;
        let payload = (pattern(1, 2 * MIB), pattern(2, 100_000));
        let event = NewEvent::binary("s", "Large", payload.0.clone()).metadata(payload.1.clone());
        native(&server, "http").await.append(event).await.unwrap();
        // These come to it through storage.
        readers.extend(join_all((0..10).map(subscribe)).await);
        eventually("all have begun to send it", async || used(&server, &["responses"]).await > 20 * 20_000)
            .await;
        assert!((2 * MIB..4 * MIB).contains(&used(&server, &["tail", "pages"]).await));
        for received in join_all(readers.iter_mut().map(next_payload)).await {
            assert!(received == payload);
        }
        eventually("it is all given back", async || used_by_readers(&server).await == 0).await;
    });
}

async fn stalled_readers_give_their_events_back_and_get_them_all_in_the_end(store: &Store) {
    const STREAMS: usize = 24;
    let server = small_server(store).await;
    let client = native(&server, "http").await;
    let sizes = [300, 20_000, 20_000, 20_000, MIB, 300];
    let name = |number: usize| format!("s-{number}");
    let mut stalled = Vec::new();
    for number in 0..STREAMS {
        // Half of them stall inside a large event, and half before it.
        let sizes = &sizes[if number % 2 == 0 { 0 } else { 4 }..];
        let event = |&size: &usize| NewEvent::binary(name(number), "T", pattern(number, size));
        client.append(sizes.iter().map(event).collect::<Batch>()).await.unwrap();
        let read = raw::stream(&name(number));
        let options = if number % 4 < 2 { raw::subscription(read) } else { read };
        stalled.push((open_narrow(&server, options).await, sizes));
    }
    const { assert!(STREAMS * MIB > READERS_BYTES) };
    assert_eq!(raw::read(&server, raw::stream(&name(0))).await.unwrap().len(), sizes.len());
    eventually("they have given way", async || used_by_readers(&server).await <= READERS_BYTES / 2).await;

    for (number, (mut responses, sizes)) in stalled.into_iter().enumerate() {
        for &size in sizes {
            assert!(
                next_payload(&mut responses).await.0 == pattern(number, size),
                "{size} bytes of {number}"
            );
        }
    }
    eventually("it is all given back", async || used(&server, &["pages", "responses"]).await == 0).await;
}

#[test]
fn too_many_stalled_calls_keep_new_readers_out_and_stop_none_that_keeps_up() {
    const STALLED_MAX: usize = 3_000;
    run(async {
        let store = Store::sqlite();
        let server = small_server(&store).await;
        let client = native(&server, "http").await;
        client
            .append((0..500).map(|seed| NewEvent::binary("s", "T", pattern(seed, 1_000))).collect::<Batch>())
            .await
            .unwrap();
        let mut keeping_up = open_narrow(&server, raw::subscription(raw::stream("other"))).await;
        let (mut stalled, mut channel) = (Vec::new(), narrow(&server));
        let refusal = loop {
            assert!(stalled.len() < STALLED_MAX, "{} bytes are unread", used(&server, &["responses"]).await);
            if stalled.len() % 50 == 0 {
                channel = narrow(&server);
            }
            let request = ReadReq { options: Some(raw::subscription(raw::stream("s"))) };
            match StreamsClient::new(channel.clone()).read(request).await {
                Ok(call) => stalled.push(call),
                Err(refusal) => break refusal,
            }
        };
        assert!(refusal.code() == tonic::Code::ResourceExhausted && refusal.message().contains("--memory"));

        // The second is too large for the tail, so it needs a page.
        for size in [300, 2 * MIB] {
            client.append(NewEvent::binary("other", "T", pattern(0, size))).await.unwrap();
            assert!(next_payload(&mut keeping_up).await.0 == pattern(0, size));
        }
        drop(stalled);
        eventually("readers are let in", async || raw::read(&server, raw::stream("s")).await.is_ok()).await;
    });
}

#[test]
fn stalled_groups_give_their_events_back_and_deliver_them_all_in_the_end() {
    const GROUPS: usize = 12;
    const EVENTS: usize = 20;
    run(async {
        let store = Store::postgres().await;
        let server = small_server(&store).await;
        let client = server.client();
        let data = |group: usize, revision: usize| pattern(group + revision, 100_000);
        let mut consumers = Vec::new();
        for group in 0..GROUPS {
            let source = format!("s-{group}");
            let events = (0..EVENTS).map(|revision| EventData::binary("T", data(group, revision)));
            append_events(&client, &source, events.collect()).await;
            groups::create(&client, &source, groups::from_start()).await;
            let mut consumer = groups::join(&client, &source, 2).await;
            let taken = groups::receive(&mut consumer, 2).await;
            consumers.push((consumer, taken));
        }
        eventually("they have given way", async || used_by_readers(&server).await <= READERS_BYTES / 2).await;
        assert!(used(&server, &["groups"]).await > 0);

        for (group, (mut consumer, mut taken)) in consumers.into_iter().enumerate() {
            for revision in 0..EVENTS {
                let event = if taken.is_empty() { consumer.next().await.unwrap() } else { taken.remove(0) };
                assert!(event.get_original_event().data == data(group, revision), "{revision} of {group}");
                consumer.ack(&event).await.unwrap();
            }
        }
        eventually("it is all given back", async || used(&server, &["pages", "groups"]).await == 0).await;
    });
}

#[test]
fn large_events_arrive_whole_on_every_native_call() {
    run(async {
        let store = Store::sqlite();
        let server = small_server(&store).await;
        let payloads = [(300_000, 0), (10, 10), (0, 70_000), (40_000, 40_000)]
            .map(|(data, metadata)| (pattern(1, data), pattern(2, metadata)));
        let event = |(data, metadata)| NewEvent::binary("s-1", "T", data).metadata(metadata);
        native(&server, "http")
            .await
            .append(payloads.clone().map(event).into_iter().collect::<Batch>())
            .await
            .unwrap();
        for scheme in ["http", "quic"] {
            let client = native(&server, scheme).await;
            client.group("s-1", scheme).create(NewGroup::new()).await.unwrap();
            let consumed =
                client.consume(Consume::new("s-1", scheme)).map_ok(|delivery| delivery.entry.clone());
            let linked = client.read(Read::new("$ce-s").resolve_links());
            let found = client.search(Search::new("s-1")).map_ok(|found| stream::iter(found.entries).map(Ok));
            for (entries, has_links) in [
                (linked, true),
                (client.follow(Follow::new("s-1")), false),
                (consumed.boxed(), false),
                (found.try_flatten().boxed(), false),
            ] {
                let entries: Vec<_> = entries.take(payloads.len()).try_collect().await.unwrap();
                assert_eq!(entries.iter().map(|entry| entry.offset).collect::<Vec<_>>(), [0, 1, 2, 3]);
                for (entry, payload) in entries.into_iter().zip(&payloads) {
                    assert_eq!((entry.event.stream.as_str(), entry.link.is_some()), ("s-1", has_links));
                    assert!((entry.event.data, entry.event.metadata) == *payload);
                }
            }
        }

        let client = native(&server, "http").await;
        let group = client.group("s-1", "parking");
        group.create(NewGroup::new()).await.unwrap();
        let mut consumer = client.consume(Consume::new("s-1", "parking"));
        for _ in &payloads {
            consumer.next().await.unwrap().unwrap().park("no");
        }
        let parked = async || group.parked().try_collect::<Vec<_>>().await.unwrap();
        eventually("all are parked", async || parked().await.len() == payloads.len()).await;
        for (parked, payload) in parked().await.into_iter().zip(&payloads) {
            let event = parked.entry.unwrap().event;
            assert!(parked.reason == "no" && (event.data, event.metadata) == *payload);
        }

        let source = r#"{"source": {"name": "$ce-s"}, "resolveLinks": true}"#;
        for (method, request) in [("Read", source), ("Search", source)] {
            let lines = json_lines(&server, method, request).await;
            let entries = lines.iter().flat_map(|line| line["entries"].as_array().unwrap());
            let bytes = |text: &Value| Bytes::from(BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap());
            let received =
                entries.map(|entry| (bytes(&entry["event"]["data"]), bytes(&entry["event"]["metadata"])));
            assert!(received.eq(payloads.clone()), "{method}");
        }
    });
}

/// By HTTP/1.0, whose answer is not cut into chunks.
async fn json_lines(server: &Server, method: &str, request: &str) -> Vec<Value> {
    let headers =
        format!("host: localhost\r\ncontent-type: application/json\r\ncontent-length: {}", request.len());
    let request = format!("POST /leat.v1.LeatService/{method} HTTP/1.0\r\n{headers}\r\n\r\n{request}");
    let (mut connection, mut answer) = (TcpStream::connect(server.address()).await.unwrap(), String::new());
    connection.write_all(request.as_bytes()).await.unwrap();
    connection.read_to_string(&mut answer).await.unwrap();
    let (_, body) = answer.split_once("\r\n\r\n").unwrap();
    body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn searches_and_followers_share_a_large_event() {
    run(async {
        let store = Store::sqlite();
        let server = small_server(&store).await;
        let data = pattern(1, MIB);
        native(&server, "http").await.append(NewEvent::binary("s", "Large", data.clone())).await.unwrap();
        let source = Some(pb::Source { name: "s".into(), filter: None });
        let mut readers = Vec::new();
        for _ in 0..4 {
            let mut client = LeatServiceClient::new(narrow(&server));
            let search = client.search(pb::SearchRequest { source: source.clone(), ..Default::default() });
            readers.push(search.await.unwrap().into_inner().map_ok(|page| page.entries).boxed());
            let follow = pb::FollowSourceRequest { source: source.clone(), ..Default::default() };
            readers.push(
                client.follow_source(follow).await.unwrap().into_inner().map_ok(|page| page.entries).boxed(),
            );
        }
        eventually("all have begun to send it", async || used(&server, &["responses"]).await > 8 * 30_000)
            .await;
        assert!(used_by_readers(&server).await < 3 * MIB);
        for reader in readers {
            let mut pages = reader.try_skip_while(|entries| std::future::ready(Ok(entries.is_empty())));
            assert!(pages.next().await.unwrap().unwrap().remove(0).event.unwrap().data == data);
        }
    });
}

#[test]
fn json_that_would_not_fit_once_parsed_is_refused() {
    run(async {
        let store = Store::sqlite();
        let server = small_server(&store).await;
        let request = format!(r#"{{"batch": {{"events": [{}{{}}]}}}}"#, "{},".repeat(100_000));
        let refusal = json_lines(&server, "Append", &request).await.remove(0);
        assert!(refusal["message"].as_str().unwrap().contains("--memory"), "{refusal}");
        eventually("it is given back", async || used(&server, &["requests"]).await == 0).await;
    });
}

/// Holds the lock until the connection is dropped.
async fn lock_table(store: &Store, table: &'static str) -> PgConnection {
    let mut database = PgConnection::connect(&store.url()).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("BEGIN; LOCK TABLE {table}")))
        .execute(&mut database)
        .await
        .unwrap();
    database
}

#[test]
fn the_writer_and_the_watcher_do_not_wait_for_the_connections_of_readers() {
    run(async {
        let store = Store::postgres().await;
        let (server, other) = (Server::start(&store).await, Server::start(&store).await);
        let clients = [native(&server, "http").await, native(&other, "http").await];
        let event = |stream| NewEvent::json(stream, "T", "{}");
        clients[0].append(event("deleted")).await.unwrap();
        clients[0].set_stream_metadata("deleted", Default::default(), Expected::Any).await.unwrap();
        let mut follower = clients[1].follow(Follow::new("followed"));
        clients[0].append(event("followed")).await.unwrap();
        follower.next().await.unwrap().unwrap();

        // Calls that wait for this lock take all the connections for lists and pages, on both nodes.
        let mut database = lock_table(&store, "leat.groups").await;
        let lists = clients.iter().flat_map(|client| (0..8).map(|_| client.groups(None).boxed()));
        let writes = async {
            let waiting = "SELECT count(*) >= 12 FROM pg_locks WHERE relation = 'leat.groups'::regclass AND NOT granted";
            let are_taken = async || sqlx::query_scalar(waiting).fetch_one(&mut database).await.unwrap();
            eventually("the connections are taken", are_taken).await;
            clients[0].delete_stream("deleted", Expected::Any).await.unwrap();
            clients[0].append(event("followed")).await.unwrap();
            assert_eq!(follower.next().await.unwrap().unwrap().offset, 1);
        };
        tokio::select! {
            (list, ..) = select_all(lists) => panic!("a list ended before the writes did: {list:?}"),
            () = writes => {}
        }
    });
}

#[test]
fn a_read_that_finds_nothing_for_a_while_says_that_it_is_under_way() {
    run(async {
        let store = Store::postgres().await;
        let server = Server::start(&store).await;
        native(&server, "http").await.append(NewEvent::json("s", "T", "{}")).await.unwrap();
        let database = lock_table(&store, "leat.log").await;
        let source = Some(pb::Source { name: "s".into(), filter: None });
        let request = pb::ReadRequest { source, ..Default::default() };
        let mut pages = LeatServiceClient::new(server.channel()).read(request).await.unwrap().into_inner();
        for _ in 0..2 {
            assert_eq!(pages.message().await.unwrap().unwrap().entries, []);
        }
        drop(database);
        let pages: Vec<_> = pages.try_collect().await.unwrap();
        assert_eq!(pages.iter().map(|page| page.entries.len()).sum::<usize>(), 1);
    });
}
