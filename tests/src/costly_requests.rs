//! Requests that are small on the wire and large in memory, and compressed ones, on KurrentDB's and XMTP's APIs.
//! `native::wire` has the same for `leat.v1`.

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use leat_client::{ErrorKind, Filter, FilterField, Source};
use leat_wire::event_store::client::streams::ReadReq;
use leat_wire::native::Encoded;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::client::*;
use crate::harness::raw::{self, MIB, assert_refused};
use crate::harness::{Server, Store, eventually, run};
use crate::native::{encoded_append, kind};
use crate::security::Secured;
use crate::telemetry::scrape;
use crate::xmtp::client as xmtp;

const APPEND_RECORDS: &str = "/kurrentdb.protocol.v2.streams.StreamsService/AppendRecords";
const SUBSCRIBE_TOPICS: &str = "/xmtp.xmtpv4.message_api.QueryApi/SubscribeTopics";
const NATIVE_APPEND: &str = "/leat.v1.LeatService/Append";

/// How a call with this one message begins.
async fn call(server: &Server, path: &str, message: Vec<u8>, is_gzip: bool) -> Result<(), Status> {
    let mut grpc = tonic::client::Grpc::new(server.channel());
    if is_gzip {
        grpc = grpc.send_compressed(Gzip);
    }
    grpc.ready().await.unwrap();
    let request = tonic::Request::new(stream::iter([Bytes::from(message)]));
    grpc.streaming(request, path.parse().unwrap(), Encoded)
        .await?
        .into_inner()
        .next()
        .await
        .transpose()
        .map(drop)
}

/// A message whose field 1 is a list of empty items.
fn empty_items(bytes: usize) -> Vec<u8> {
    b"\x0a\x00".repeat(bytes / 2)
}

async fn leased(server: &Server, holder: &str) -> f64 {
    scrape(server).await[&format!("leat_memory_used_bytes{{holder=\"{holder}\"}}")]
}

#[test]
fn a_flood_of_empty_list_items_is_refused_before_it_is_decoded() {
    run(async {
        let store = Store::sqlite();
        let server = xmtp::node(&store, 100, &["--memory=128MiB"]).await;
        for path in [APPEND_RECORDS, SUBSCRIBE_TOPICS] {
            let flood = call(&server, path, empty_items(24 * MIB), false).await;
            assert_refused(flood, Code::ResourceExhausted, "too many list items");
            // This one is within the limit on lists, but not within the server's memory.
            let smaller = call(&server, path, empty_items(MIB), true).await;
            assert_refused(smaller, Code::ResourceExhausted, "--memory");
        }
        assert_refused(
            call(&server, APPEND_RECORDS, b"\x0a\x09".into(), false).await,
            Code::InvalidArgument,
            "protobuf",
        );
        eventually("the memory is back", async || leased(&server, "requests").await == 0.0).await;
        append(&server.client(), "order-1", 1).await;
    });
}

#[test]
fn large_appends_take_turns_within_a_small_budget() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start_with(&store.url(), &["--memory=64MiB"]).await;
        let (client, data) = (raw::streams(&server), Bytes::from(vec![7; 4 * MIB]));
        let appends = (0..8).map(async |_| {
            let requests = raw::append_requests("scan-1", vec![raw::proposed("Scanned", data.clone())]);
            client.clone().append(stream::iter(requests)).await.unwrap()
        });
        join_all(appends).await;
        assert_eq!(read_stream(&server.client(), "scan-1").await.len(), 8);
        eventually("the memory is back", async || leased(&server, "requests").await == 0.0).await;
    });
}

#[test]
fn every_api_takes_gzip() {
    run(async {
        let store = Store::sqlite();
        let server = xmtp::node(&store, 100, &[]).await;
        let mut streams = raw::streams(&server).send_compressed(Gzip);
        let events = vec![raw::proposed("Small", "{}"), raw::proposed("Large", vec![7; MIB])];
        streams.append(stream::iter(raw::append_requests("order-1", events))).await.unwrap();
        let read = streams.read(ReadReq { options: Some(raw::stream("order-1")) }).await.unwrap();
        assert_eq!(read.into_inner().map(Result::unwrap).count().await, 2);
        assert_eq!(read_stream(&server.client(), "order-1").await[1].get_original_event().data, vec![7; MIB]);

        let published = xmtp::publish(server.channel(), 100, &[1]).await;
        let query = xmtp::QueryEnvelopesRequest { query: Some(xmtp::by_topics(&[1], &[])), limit: 0 };
        let found =
            xmtp::QueryApiClient::new(server.channel()).send_compressed(Gzip).query_envelopes(query).await;
        assert_eq!(found.unwrap().into_inner().envelopes, published);

        call(&server, NATIVE_APPEND, encoded_append("order-2").into(), true).await.unwrap();
        assert_eq!(labels(&read_stream(&server.client(), "order-2").await), ["0@order-2"]);
        let mut health = HealthClient::new(server.channel()).send_compressed(Gzip);
        health.check(HealthCheckRequest::default()).await.unwrap();

        // The limits apply to the inflated message.
        let bomb = call(&server, "/leat.v1.LeatService/Read", vec![0; MIB + 1], true).await;
        assert_refused(bomb, Code::ResourceExhausted, "1048576");
    });
}

#[test]
fn a_costly_regex_is_refused_and_an_ordinary_one_leased() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start_with(&store.url(), &["--memory=32MiB"]).await;
        let refused = raw::read(&server, raw::filtered(&r"(?=\w+)".repeat(3_000), &[])).await;
        assert_refused(refused, Code::InvalidArgument, "simplify");
        let refused = raw::read(&server, raw::filtered(r"^\w{60}$", &[])).await;
        assert_refused(refused, Code::ResourceExhausted, "--memory");

        let subscription =
            raw::open(&server, raw::subscription(raw::filtered(r"^(?!\$)", &[]))).await.unwrap();
        assert!(leased(&server, "filters").await > 0.0);
        drop(subscription);
        eventually("the memory is back", async || leased(&server, "filters").await == 0.0).await;

        let filter = kurrentdb::SubscriptionFilter::on_stream_name().regex("(unclosed");
        let options = kurrentdb::PersistentSubscriptionToAllOptions::default().filter(filter);
        let created = server.client().create_persistent_subscription_to_all("workers", &options).await;
        assert!(format!("{created:?}").contains("regex is invalid"), "{created:?}");
    });
}

#[test]
fn a_regex_is_compiled_only_for_a_caller_who_may_use_it() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        leat.add_user("ann", &[]).await;
        // Only compiling this regex finds it invalid.
        let source = || Source::filtered(Filter::regex(FilterField::Stream, "(unclosed"));
        for (user, expected) in [("ann", ErrorKind::PermissionDenied), ("admin", ErrorKind::InvalidArgument)]
        {
            assert_eq!(kind(leat.native("https", user).read(source()).next().await.unwrap()), expected);
        }
    });
}
