use kurrentdb::{Error, ReadAllOptions, StreamPosition, SubscribeToAllOptions, Subscription};
use leat_wire::event_store::client::operations::StartScavengeReq;
use leat_wire::event_store::client::operations::operations_client::OperationsClient;

use super::*;
use crate::harness::client::{collect, history, index, positions, revisions, set_metadata, take};
use crate::harness::{eventually, on_both_stores};

on_both_stores!(
    any_subset_of_the_fields_can_be_looked_up,
    a_read_during_the_build_is_whole_in_both_directions,
    large_events_and_long_values_are_read_whole,
    subscribers_get_history_and_then_live_events_once,
    stopping_ends_readers_and_starting_carries_on,
    hidden_events_come_back_until_a_scavenge_takes_their_entries,
);

async fn subscribe(client: &Client, name: &str) -> Subscription {
    let options = SubscribeToAllOptions::default().position(StreamPosition::Start).filter(index(name));
    client.subscribe_to_all(&options).await
}

async fn refusal(client: &Client, name: &str) -> Error {
    collect(client.read_all(&ReadAllOptions::default().filter(index(name))).await).await.unwrap_err()
}

fn backwards(name: &str) -> ReadAllOptions {
    ReadAllOptions::default().position(StreamPosition::End).backwards().filter(index(name))
}

async fn any_subset_of_the_fields_can_be_looked_up(store: &Store) {
    const EVENTS: u64 = 5_000;
    let server = Server::start(store).await;
    let client = server.client();
    let data = |n: u64| json!({ "odd": n % 2, "third": (n % 3) as f64 / 2.0, "rare": (n % 1_999 == 7).then_some("a;\"b") });
    append_data(&client, "order-1", (0..EVENTS).map(data)).await;
    append_data(&client, "cart-1", [data(7)]).await;
    append_data(&client, "$order-1", [data(7)]).await;
    let fields = vec![
        field("odd", "r => r.value.odd", IndexFieldType::Int32),
        field("third", "r => r.value.third", IndexFieldType::Double),
        field("rare", "r => r.value.rare", IndexFieldType::String),
        field("even", "r => 1 - r.value.odd", IndexFieldType::Int64),
    ];
    create(&server, definition("o", "r => r.position.stream != 'cart-1'", fields)).await;

    let check = async |constraints: &str, matches: fn(&u64) -> bool| {
        let name = format!("$idx-user-o{constraints}");
        let mut expected: Vec<u64> = (0..EVENTS).filter(matches).collect();
        assert_eq!(revisions(&read_index(&client, &name).await), expected, "{name}");
        expected.reverse();
        assert_eq!(
            revisions(&collect(client.read_all(&backwards(&name)).await).await.unwrap()),
            expected,
            "{name}"
        );
    };
    check("", |_| true).await;
    check(":odd=1", |n| n % 2 == 1).await;
    check(":third=0.50;odd=\"01\"", |n| n % 6 == 1).await;
    check(r#":rare="a;\"b""#, |n| n % 1_999 == 7).await;
    check(r#":odd=1;rare="a;\"b""#, |n| n % 3_998 == 7).await;
    check(r#":odd=0;third=1;rare="a;\"b""#, |&n| n == 2_006).await;
    check(":odd=1;even=1", |_| false).await;

    assert!(matches!(refusal(&client, "$idx-user-other").await, Error::ResourceNotFound));
    for bad in [":1", ":odd=x", ":size=1", ":odd=1;odd=1"] {
        let error = refusal(&client, &format!("$idx-user-o{bad}")).await;
        let expected = format!("Invalid field constraints for index '$idx-user-o{bad}'");
        assert!(matches!(&error, Error::Grpc { message, .. } if message.starts_with(&expected)), "{error}");
    }
}

async fn a_read_during_the_build_is_whole_in_both_directions(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append_orders(&client, "order-1", &["nl"; 40]).await;
    let slow = "r => { for (const until = Date.now() + 20; Date.now() < until; ); return true }";
    create(&server, CreateIndexRequest { filter: slow.into(), ..by_country("slow") }).await;

    let newest = async { collect(client.read_all(&backwards("$idx-user-slow:nl").max_count(2)).await).await };
    let (all, newest) = tokio::join!(read_index(&client, "$idx-user-slow:nl"), newest);
    assert_eq!(revisions(&all), Vec::from_iter(0..40));
    assert_eq!(revisions(&newest.unwrap()), [39, 38]);

    append_orders(&client, "order-2", &["nl"]).await;
    let from = StreamPosition::Position(all[39].get_original_event().position);
    let rest =
        client.read_all(&ReadAllOptions::default().position(from).filter(index("$idx-user-slow"))).await;
    assert_eq!(labels(&collect(rest).await.unwrap()), ["39@order-1", "0@order-2"]);
}

async fn large_events_and_long_values_are_read_whole(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    create(&server, by_country("orders")).await;
    let (long, huge) = ("é".repeat(950), "x".repeat(400_000));
    let similar = format!("{long}!");
    for country in [&huge, &long, &huge, &huge, &similar, &huge, "a\0b", &long] {
        append_orders(&client, "order-1", &[country]).await;
    }
    assert_eq!(revisions(&read_index(&client, "$idx-user-orders").await), Vec::from_iter(0..8));
    assert_eq!(found(&client, &format!("$idx-user-orders:{long}")).await, ["1@order-1", "7@order-1"]);
}

async fn subscribers_get_history_and_then_live_events_once(store: &Store) {
    const ROUNDS: usize = 60;
    let server = Server::start(store).await;
    let client = server.client();
    append_orders(&client, "order-0", &["nl", "de"].repeat(1_500)).await;
    create(&server, by_country("orders")).await;

    let follow = async |name: &str, count: usize| {
        let events = take(&mut subscribe(&client, name).await, count).await;
        assert_eq!(positions(&events), positions(&read_index(&client, name).await), "{name}");
    };
    let write = async |stream: &str| {
        for _ in 0..ROUNDS {
            append_orders(&client, stream, &["nl", "de", "fr"]).await;
        }
    };
    tokio::join!(
        follow("$idx-user-orders", 3_000 + 6 * ROUNDS),
        follow("$idx-user-orders:nl", 1_500 + 2 * ROUNDS),
        follow("$idx-user-orders:country=fr", 2 * ROUNDS),
        write("order-1"),
        write("order-2"),
    );
}

async fn stopping_ends_readers_and_starting_carries_on(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    create(&server, by_country("orders")).await;
    append_orders(&client, "order-1", &["nl"]).await;
    for (action, expected) in [("stop", &["0@order-1"][..]), ("delete", &["0@order-1", "1@order-1"])] {
        manage(&server, "orders", "start").await;
        let mut subscription = subscribe(&client, "$idx-user-orders:nl").await;
        assert_eq!(labels(&history(&mut subscription).await), expected);
        manage(&server, "orders", action).await;
        assert!(matches!(subscription.next().await, Err(Error::ResourceNotFound)), "{action}");
        assert!(matches!(refusal(&client, "$idx-user-orders").await, Error::ResourceNotFound), "{action}");
        append_orders(&client, "order-1", &["nl"]).await;
    }
}

async fn hidden_events_come_back_until_a_scavenge_takes_their_entries(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append_orders(&client, "order-1", &["nl"; 4]).await;
    set_metadata(&client, "order-1", json!({ "$tb": 3 })).await;
    create(&server, by_country("orders")).await;
    assert_eq!(found(&client, "$idx-user-orders:nl").await, ["3@order-1"]);
    set_metadata(&client, "order-1", json!({ "$tb": 2 })).await;
    assert_eq!(found(&client, "$idx-user-orders:nl").await, ["2@order-1", "3@order-1"]);

    assert_eq!(stored(store, "count(*)", "index_entries").await, 4);
    let scavenge = StartScavengeReq { options: Some(Default::default()) };
    OperationsClient::new(server.channel()).start_scavenge(scavenge).await.unwrap();
    eventually("the entries are scavenged", async || stored(store, "count(*)", "index_entries").await == 2)
        .await;
    set_metadata(&client, "order-1", json!({})).await;
    assert_eq!(found(&client, "$idx-user-orders").await, ["2@order-1", "3@order-1"]);
}
