//! Traces and metrics, exported as the `OTEL_*` variables say.

use futures_util::StreamExt;
use leat_client::{Batch, Client, NewEvent, NewGroup};
use leat_wire::event_store::client::streams::ReadReq;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tonic::Request;

use super::collector::{Collector, attribute};
use super::{of_group, until_scraped};
use crate::groups::{create, from_start, join, receive};
use crate::harness::client::append;
use crate::harness::{Server, Store, eventually, leat, raw, run};
use crate::security::Authority;

const TRACE: [u8; 16] = [0x11; 16];
const CALLER: [u8; 8] = [0x22; 8];
const SAMPLED: &str = "00-11111111111111111111111111111111-2222222222222222-01";
const UNSAMPLED: &str = "00-33333333333333333333333333333333-4444444444444444-00";
const NEVER: &str = "3600000";

fn traced<T>(message: T, traceparent: &str) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
    request.metadata_mut().insert("tracestate", "shop=7".parse().unwrap());
    request
}

async fn append_traced(server: &Server, traceparent: &str) {
    let parts = raw::append_requests("order-1", vec![raw::proposed("Placed", "")]);
    raw::streams(server).append(traced(tokio_stream::iter(parts), traceparent)).await.unwrap();
}

async fn append_natively(url: &str) {
    let client = Client::builder(url).build().unwrap().with_traceparent(SAMPLED);
    client.append(Batch::from_iter([NewEvent::json("order-1", "Placed", "{}")])).await.unwrap();
}

/// The value of the only point of a gauge or a counter.
fn exported(collector: &Collector, name: &str) -> Option<Value> {
    match collector.received().metrics.iter().find(|metric| metric.name == name)?.data.as_ref()? {
        Data::Gauge(gauge) => gauge.data_points.first()?.value,
        Data::Sum(sum) => sum.data_points.first()?.value,
        other => panic!("{name} is {other:?}"),
    }
}

async fn exports_the_callers_trace_and_the_metrics(protocol: &str) {
    let (collector, store) = (Collector::start(), Store::sqlite());
    let variables = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=shop"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=node-1"),
    ];
    let server = collector.server(&store, &variables).await;
    append_traced(&server, SAMPLED).await;

    let call = collector.child_of(&CALLER).await;
    assert_eq!((&*call.name, call.kind()), ("event_store.client.streams.Streams/Append", SpanKind::Server));
    assert_eq!((&*call.trace_id, &*call.trace_state), (&TRACE[..], "shop=7"));
    assert_eq!(attribute(&call.attributes, "rpc.response.status_code").unwrap(), "OK");
    assert_eq!(attribute(&call.attributes, "rpc.system.name").unwrap(), "grpc");
    assert_eq!(attribute(&call.attributes, "rpc.method").unwrap(), call.name);
    let write = collector.child_of(&call.span_id).await;
    assert_eq!(
        (&*write.name, &*attribute(&write.attributes, "leat.outcome").unwrap()),
        ("append", "accepted")
    );
    let resource = |key| attribute(&collector.received().resource, key).unwrap();
    assert_eq!([resource("service.name"), resource("service.instance.id")], ["leat", "node-1"]);
    assert_eq!(collector.received().headers["x-tenant"], "shop");

    create(&server.client(), "order-1", from_start()).await;
    let mut consumer = join(&server.client(), "order-1", 1).await;
    receive(&mut consumer, 1).await;
    let is_one = |name| exported(&collector, name) == Some(Value::AsDouble(1.0));
    let both = async || is_one("leat.group.lag.events") && is_one("leat.group.deliveries");
    eventually("the group's metrics are exported", both).await;
    assert!(collector.received().metrics.iter().any(|metric| metric.name == "leat.append.duration"));
    until_scraped(&server, &[(&of_group("deliveries_total", "order-1"), 1)]).await;
}

#[test]
fn over_grpc() {
    run(exports_the_callers_trace_and_the_metrics("grpc"));
}

#[test]
fn over_http_by_default() {
    run(exports_the_callers_trace_and_the_metrics(""));
}

#[test]
fn the_native_api_continues_the_trace_on_both_transports() {
    run(async {
        for scheme in ["quic", "http"] {
            let (collector, store) = (Collector::start(), Store::sqlite());
            let server = collector.server(&store, &[]).await;
            append_natively(&format!("{scheme}://{}", server.address())).await;

            let call = collector.child_of(&CALLER).await;
            assert_eq!(
                (&*call.name, &*call.trace_id),
                ("leat.v1.LeatService/Append", &TRACE[..]),
                "{scheme}"
            );
            assert_eq!(
                attribute(&call.attributes, "server.address").unwrap_or_default(),
                "127.0.0.1",
                "{scheme}"
            );
            assert_eq!(collector.child_of(&call.span_id).await.name, "append", "{scheme}");
        }
    });
}

#[test]
fn a_read_that_its_client_drops_is_cancelled_on_quic() {
    run(async {
        let (collector, store) = (Collector::start(), Store::sqlite());
        let server = collector.server(&store, &[]).await;
        let client = Client::builder(&format!("quic://{}", server.address())).build().unwrap();
        // More than the client's flow-control window, so that the server cannot finish.
        for _ in 0..6 {
            client.append(NewEvent::binary("order-1", "Large", vec![0; raw::MIB])).await.unwrap();
        }
        let mut entries = client.with_traceparent(SAMPLED).read("order-1");
        entries.next().await.unwrap().unwrap();
        drop(entries);

        let call = collector.child_of(&CALLER).await;
        assert_eq!(attribute(&call.attributes, "rpc.response.status_code").unwrap_or_default(), "CANCELLED");
    });
}

#[test]
fn over_tls_to_a_collector_that_the_system_trusts() {
    run(async {
        for protocol in ["grpc", "http/protobuf"] {
            let (authority, store) = (Authority::new(), Store::sqlite());
            let (collector, roots) = (Collector::start_with_tls(&authority), authority.path("ca.crt"));
            let variables = [("OTEL_EXPORTER_OTLP_PROTOCOL", protocol), ("SSL_CERT_FILE", &roots)];
            let server = collector.server(&store, &variables).await;
            append_traced(&server, SAMPLED).await;
            assert_eq!(collector.child_of(&CALLER).await.trace_id, TRACE);
        }
    });
}

#[test]
fn a_subscription_that_its_client_ends_is_cancelled() {
    run(async {
        let (collector, store) = (Collector::start(), Store::sqlite());
        let server = collector.server(&store, &[]).await;
        let request = ReadReq { options: Some(raw::subscription(raw::stream("s"))) };
        drop(raw::streams(&server).read(traced(request, SAMPLED)).await.unwrap());

        let call = collector.child_of(&CALLER).await;
        let keys = ["rpc.response.status_code", "server.address", "error.type"];
        let values = keys.map(|key| attribute(&call.attributes, key).unwrap_or_default());
        assert_eq!(values, ["CANCELLED", "127.0.0.1", ""]);
    });
}

#[test]
fn a_call_from_a_browser_has_its_status() {
    run(async {
        let (collector, store) = (Collector::start(), Store::sqlite());
        let server = collector.server(&store, &[]).await;
        let request = format!(
            "POST /leat.v1.LeatService/ListGroups HTTP/1.1\r\nhost: {}\r\nconnection: close\r\n\
             content-type: application/grpc-web\r\ntraceparent: {SAMPLED}\r\ncontent-length: 5\r\n\r\n\0\0\0\0\0",
            server.address()
        );
        let mut connection = TcpStream::connect(server.address()).await.unwrap();
        connection.write_all(request.as_bytes()).await.unwrap();
        connection.read_to_end(&mut Vec::new()).await.unwrap();

        let call = collector.child_of(&CALLER).await;
        assert_eq!(attribute(&call.attributes, "rpc.response.status_code").unwrap(), "OK");
    });
}

#[test]
fn a_fault_of_the_server_marks_its_span() {
    run(async {
        let (collector, store) = (Collector::start(), Store::sqlite());
        let server = collector.server(&store, &[("OTEL_SERVICE_NAME", "orders")]).await;
        let mut client = tonic::client::Grpc::new(server.channel());
        client.ready().await.unwrap();
        let path = "/event_store.client.monitoring.Monitoring/Stats".parse().unwrap();
        client
            .unary(traced((), SAMPLED), path, tonic_prost::ProstCodec::<(), ()>::default())
            .await
            .unwrap_err();

        let call = collector.child_of(&CALLER).await;
        assert_eq!(call.status.unwrap().code(), StatusCode::Error);
        let keys = ["rpc.response.status_code", "error.type", "rpc.method", "rpc.method_original"];
        assert_eq!(
            keys.map(|key| attribute(&call.attributes, key).unwrap()),
            ["UNIMPLEMENTED", "UNIMPLEMENTED", "_OTHER", "event_store.client.monitoring.Monitoring/Stats"]
        );
        assert_eq!(attribute(&collector.received().resource, "service.name").unwrap(), "orders");
    });
}

#[test]
fn a_shutdown_exports_what_waits_but_no_probe_and_no_unsampled_call() {
    run(async {
        let (collector, store) = (Collector::start(), Store::sqlite());
        let variables = [("OTEL_BSP_SCHEDULE_DELAY", NEVER), ("OTEL_METRICS_EXPORTER", "none")];
        let mut server = collector.server(&store, &variables).await;
        assert_eq!(server.http("GET", "/health/ready", "").await.0, 204);
        append_traced(&server, UNSAMPLED).await;
        append_traced(&server, "malformed").await;
        assert!(server.terminate().await.success());

        let root = collector.child_of(&[]).await;
        let received = collector.received();
        assert_eq!(Vec::from_iter(received.spans.iter().map(|span| &span.trace_id)), [&root.trace_id; 2]);
        assert_eq!(received.metrics, []);
    });
}

#[test]
fn a_disabled_sdk_exports_nothing_and_leaves_the_page() {
    run(async {
        let (collector, store) = (Collector::start(), Store::sqlite());
        let mut server = collector.server(&store, &[("OTEL_SDK_DISABLED", "TRUE")]).await;
        append_traced(&server, SAMPLED).await;
        until_scraped(&server, &[("leat_commit_events_sum", 1)]).await;
        server.terminate().await;
        let received = collector.received();
        assert!(received.spans.is_empty() && received.metrics.is_empty());
    });
}

#[test]
fn a_silent_collector_holds_up_neither_calls_nor_the_shutdown() {
    run(async {
        let (silent, store) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Store::sqlite());
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{}", silent.local_addr().unwrap())),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", NEVER),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "50"),
        ];
        let mut server = Server::start_in(&store.url(), &[], &variables).await;
        append(&server.client(), "order-1", 1).await;
        let _exports = (silent.accept().await.unwrap(), silent.accept().await.unwrap());

        append(&server.client(), "order-1", 1).await;
        until_scraped(&server, &[("leat_log_position", 2)]).await;
        assert!(server.terminate().await.success());
    });
}

#[test]
fn an_unusable_setting_is_explained() {
    run(async {
        let store = Store::sqlite();
        let mut command = leat();
        command.args(["serve", "--listen", "127.0.0.1:0", "--db", &store.url()]);
        let output = command.env("OTEL_EXPORTER_OTLP_ENDPOINT", "not a URL").output().await.unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains("OTEL_EXPORTER_OTLP_ENDPOINT"), "{message}");
    });
}

#[test]
fn a_trace_goes_on_at_the_node_that_a_call_is_forwarded_to() {
    run(async {
        let (collectors, store) = ([Collector::start(), Collector::start()], Store::postgres().await);
        let [at_owner, at_entry] = &collectors;
        let owner = at_owner.server(&store, &[]).await;
        until_scraped(&owner, &[(r#"leat_roles_held{role="writer"}"#, 1)]).await;
        let entry = at_entry.server(&store, &[]).await;
        append_traced(&entry, SAMPLED).await;
        let write = at_entry.child_of(&at_entry.child_of(&CALLER).await.span_id).await;
        let forwarded = at_owner.child_of(&write.span_id).await;
        assert_eq!((&*forwarded.name, &*forwarded.trace_id), ("forwarded", &TRACE[..]));

        // Of so many groups, some have their home on the other node.
        let client = Client::builder(&format!("quic://{}", entry.address())).build().unwrap();
        let client = client.with_traceparent(&SAMPLED.replace("11", "55"));
        for name in 0..32 {
            client.group("order-1", name.to_string()).create(NewGroup::new()).await.unwrap();
        }
        let is_there = async || at_owner.received().spans.iter().any(|span| span.trace_id == [0x55; 16]);
        eventually("a group call's trace reaches the group's node", is_there).await;
    });
}
