//! Scripts that fail, pass a limit or never end.

use futures_util::{StreamExt, TryStreamExt};
use kurrentdb::{PersistentSubscriptionOptions, ReadAllOptions, StreamPosition};
use leat_client::{Batch, ErrorKind, FieldType, IndexDefinition, IndexState, NewEvent};

use super::*;
use crate::harness::client::{collect, index};
use crate::harness::{eventually, on_both_stores, run};

on_both_stores!(
    a_failed_selector_leaves_its_field_null_and_the_latest_failures_are_kept,
    a_limit_halts_the_index_across_a_restart_until_its_event_is_skipped,
);

/// Passes the limit on the stack for an event whose country is `deep`.
pub const HALTING_FILTER: &str = "function filter(r) { return r.value.country != 'deep' || !filter(r) }";

pub fn native(server: &Server) -> leat_client::Client {
    leat_client::Client::builder(&format!("http://{}", server.address())).build().unwrap()
}

async fn a_failed_selector_leaves_its_field_null_and_the_latest_failures_are_kept(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    let fields = vec![
        field("total", "r => r.value.total", IndexFieldType::Int32),
        field("country", "r => r.value.to.country", IndexFieldType::String),
    ];
    create(&server, definition("bills", "r => r.value.kind.length > 0", fields)).await;
    let bill = |total: f64| json!({ "kind": "bill", "total": total, "to": { "country": "nl" } });
    append_data(&client, "bill-1", [bill(20.0), bill(19.99), json!({ "kind": "bill" }), json!({})]).await;

    assert_eq!(found(&client, "$idx-user-bills").await, ["0@bill-1", "1@bill-1", "2@bill-1"]);
    assert_eq!(found(&client, "$idx-user-bills:country=nl").await, ["0@bill-1", "1@bill-1"]);
    assert_eq!(found(&client, "$idx-user-bills:total=20").await, ["0@bill-1"]);
    let info = native(&server).index("bills").info().await.unwrap();
    let failures =
        info.recent_failures.iter().map(|f| (f.position, f.revision, f.field.as_deref(), f.included));
    let expected = [(4, 3, None, false), (3, 2, Some("country"), true), (2, 1, Some("total"), true)];
    assert_eq!((info.entries, info.failures, failures.collect::<Vec<_>>()), (3, 3, expected.into()));
    assert!(info.recent_failures[2].message.contains("19.99"), "{info:?}");
    let log = server.log();
    assert!(
        log.contains("a script failed") && !log.contains("returned") && !log.contains("TypeError"),
        "{log}"
    );

    append_data(&client, "bill-2", (0..150).map(|_| bill(0.5))).await;
    assert_eq!(found(&client, "$idx-user-bills").await.len(), 153);
    server.restart().await;
    let info = native(&server).index("bills").info().await.unwrap();
    assert_eq!((info.failures, info.last_failure.as_ref()), (153, info.recent_failures.first()));
    let kept = info.recent_failures.iter().map(|failure| (failure.stream.as_str(), failure.revision));
    assert!(kept.eq((50..150).rev().map(|revision| ("bill-2", revision))), "{info:?}");
}

async fn a_limit_halts_the_index_across_a_restart_until_its_event_is_skipped(store: &Store) {
    const SOURCE: &str = "$idx-user-orders";
    let mut server = Server::start(store).await;
    create(&server, definition("orders", HALTING_FILTER, vec![])).await;
    append_orders(&server.client(), "order-1", &["nl"]).await;
    let mut following = native(&server).follow(SOURCE);
    assert_eq!(following.next().await.unwrap().unwrap().offset, 1);
    append_orders(&server.client(), "order-1", &["nl", "deep", "nl"]).await;
    assert_eq!(following.next().await.unwrap().unwrap().offset, 2);
    let error = following.next().await.unwrap().unwrap_err();
    assert!(
        error.kind() == ErrorKind::FailedPrecondition && error.to_string().contains("halted at position 3")
    );
    let from_start = PersistentSubscriptionOptions::default().start_from(StreamPosition::Start);
    server.client().create_persistent_subscription(SOURCE, "g", &from_start).await.unwrap();

    server.restart().await;
    let client = server.client();
    let orders = native(&server).index("orders");
    let info = orders.info().await.unwrap();
    assert_eq!((info.state, info.halted_at, info.position), (IndexState::Halted, Some(3), 2));
    assert!(info.last_failure.unwrap().message.contains("stack"));
    let error =
        collect(client.read_all(&ReadAllOptions::default().filter(index(SOURCE))).await).await.unwrap_err();
    assert!(error.to_string().contains("leat index skip orders"), "{error}");
    let group = client.get_persistent_subscription_info(SOURCE, "g", &Default::default()).await.unwrap();
    assert!(group.status.contains("is halted"), "{}", group.status);
    assert!(server.http("GET", "/metrics", "").await.1.contains(r#"leat_index_halted{index="orders"} 1"#));
    let mut consumer =
        client.subscribe_to_persistent_subscription(SOURCE, "g", &Default::default()).await.unwrap();
    let mut consume = async || labels(&[consumer.next().await.unwrap()]).remove(0);
    assert_eq!([consume().await, consume().await], ["0@order-1", "1@order-1"]);

    assert_eq!(orders.skip(4).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    orders.skip(3).await.unwrap();
    assert_eq!(orders.skip(3).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    assert_eq!(consume().await, "3@order-1");
    assert_eq!(found(&client, SOURCE).await, ["0@order-1", "1@order-1", "3@order-1"]);
    let info = orders.info().await.unwrap();
    assert_eq!((info.state, info.halted_at, info.failures), (IndexState::Live, None, 1));
}

#[test]
fn large_integers_are_found_exactly_with_or_without_a_byte_order_mark() {
    run(async {
        let store = Store::sqlite();
        let server = Server::start(&store).await;
        let client = native(&server);
        let ids = ["1234567890123456781", "1234567890123456782", "1234567890123456783"];
        let events = ids.iter().zip(["", "\u{feff}", ""]);
        let events = events.map(|(id, mark)| NewEvent::json("s", "T", format!(r#"{mark}{{"id":{id}}}"#)));
        client.append(Batch::from_iter(events)).await.unwrap();
        let definition = IndexDefinition::new()
            .field("int", FieldType::Int64, "r => r.value.id")
            .field("text", FieldType::String, "r => `${r.value.id}`")
            .field("double", FieldType::Double, "r => r.value.id");
        client.index("ids").create(definition).await.unwrap();

        let lookup = async |field: &str, id: &str| {
            let read = client.read(format!("$idx-user-ids:{field}={id}").as_str());
            read.map_ok(|entry| entry.offset).try_collect::<Vec<_>>().await
        };
        for (position, id) in (1..).zip(ids) {
            assert_eq!(lookup("int", id).await.unwrap(), [position]);
            assert_eq!(lookup("text", id).await.unwrap(), [position]);
            assert_eq!(lookup("double", id).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
        assert_eq!(client.index("ids").info().await.unwrap().failures, 3);
    });
}

/// The fields of `/proc/PID/stat` from the state on, or `None` once the process has ended.
#[cfg(target_os = "linux")]
fn process_status(pid: &str) -> Option<Vec<String>> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<String> = status.rsplit_once(") ")?.1.split(' ').map(str::to_owned).collect();
    (fields[0] != "Z").then_some(fields)
}

/// A child of the server that has used a fifth of a second of processor time.
#[cfg(target_os = "linux")]
fn busy_child(server: &Server) -> Option<String> {
    let names = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    names.filter_map(|name| name.into_string().ok()).find(|pid| {
        let Some(status) = process_status(pid) else { return false };
        status[1] == server.pid().to_string() && status[11].parse::<u64>().unwrap() >= 20
    })
}

#[cfg(target_os = "linux")]
#[test]
fn a_script_stuck_in_a_built_in_ends_with_its_index_or_its_server() {
    run(async {
        // One search that takes hours, in which QuickJS never polls the interrupt handler.
        let stuck = "r => 'a'.repeat(1e7).includes('a'.repeat(1e6) + 'b')";
        for ending in ["stop", "delete", "terminate", "kill"] {
            let store = Store::sqlite();
            let mut server = Server::start(&store).await;
            append_orders(&server.client(), "order-1", &["nl"]).await;
            create(&server, definition("stuck", stuck, vec![])).await;
            eventually("the script is running", async || busy_child(&server).is_some()).await;
            let worker = busy_child(&server).unwrap();
            match ending {
                "terminate" => assert!(server.terminate().await.success()),
                "kill" => server.kill().await,
                action => manage(&server, "stuck", action).await,
            }
            let mut ticks = 0;
            eventually("the script has ended", async || {
                let Some(status) = process_status(&worker) else { return true };
                ticks = status[11].parse().unwrap();
                false
            })
            .await;
            assert!(ticks < 1_000, "after {ending}, the script went on towards its own limit");
        }
    });
}
