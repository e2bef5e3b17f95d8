//! Finite reads of streams, of the log with and without a filter, and of the built-in indexes.

use kurrentdb::StreamPosition::{End, Position as At, Start};
use kurrentdb::{Client, Error, ReadAllOptions, ReadStreamOptions, SubscriptionFilter};
use leat_wire::event_store::client::streams::read_req::Options;
use leat_wire::event_store::client::streams::read_req::options::{ControlOption, CountOption};
use leat_wire::event_store::client::streams::read_resp::Content;
use tonic::Code;

use crate::harness::client::*;
use crate::harness::raw::{self, assert_refused, trailer};
use crate::harness::{Server, Store, on_both_stores};

on_both_stores!(
    a_stream_reads_both_ways_from_any_revision,
    a_stream_read_reports_a_missing_stream_and_the_last_revision,
    a_read_by_name_that_finds_nothing_still_sends_a_message,
    the_log_and_an_index_read_both_ways_from_any_position,
    long_reads_cross_pages_without_gap_or_repeat,
    filters_choose_by_stream_or_type,
    built_in_indexes_hold_their_members_at_once,
    a_bad_index_name_is_refused,
);

async fn log(client: &Client, options: ReadAllOptions) -> Vec<String> {
    labels(&collect(client.read_all(&options).await).await.unwrap())
}

async fn a_stream_reads_both_ways_from_any_revision(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for stream in ["order-1", "order-2", "order-1"] {
        append(&client, stream, 2).await;
    }
    let from = |start| ReadStreamOptions::default().position(start);
    let cases: [(_, &[u64]); 8] = [
        (from(Start), &[0, 1, 2, 3]),
        (from(At(2)), &[2, 3]),
        (from(At(1)).max_count(2), &[1, 2]),
        (from(At(9)), &[]),
        (from(End).backwards(), &[3, 2, 1, 0]),
        (from(At(2)).backwards().max_count(2), &[2, 1]),
        (from(At(9)).backwards().max_count(1), &[3]),
        (from(Start).backwards(), &[0]),
    ];
    for (case, (options, expected)) in cases.into_iter().enumerate() {
        let read = collect(client.read_stream("order-1", &options).await).await.unwrap();
        assert_eq!(revisions(&read), expected, "case {case}");
    }
    let missing = collect(client.read_stream("order-3", &Default::default()).await).await;
    assert!(matches!(missing, Err(Error::ResourceNotFound)));
}

async fn a_stream_read_reports_a_missing_stream_and_the_last_revision(store: &Store) {
    let server = Server::start(store).await;
    append(&server.client(), "order-1", 3).await;
    let read = async |options| raw::read(&server, options).await.unwrap();
    let first = |count| Options { count_option: Some(CountOption::Count(count)), ..raw::stream("order-1") };

    assert!(matches!(read(raw::stream("order-2")).await[..], [Content::StreamNotFound(_)]));
    assert!(matches!(read(first(1)).await[..], [Content::Event(_)]));
    assert_eq!(read(first(0)).await, []);
    let with_bounds = Options { control_option: Some(ControlOption { compatibility: 1 }), ..first(1) };
    assert!(matches!(read(with_bounds).await[..], [Content::Event(_), Content::LastStreamPosition(2)]));
}

/// .NET's `ReadState` waits for the first one.
async fn a_read_by_name_that_finds_nothing_still_sends_a_message(store: &Store) {
    let server = Server::start(store).await;
    crate::indexes::create(&server, crate::indexes::definition("none", "r => false", vec![])).await;
    let read = async |name: &str, count: u64| {
        let control_option = Some(ControlOption { compatibility: 1 });
        let options =
            Options { control_option, count_option: Some(CountOption::Count(count)), ..raw::stream(name) };
        raw::read(&server, options).await.unwrap()
    };
    for name in ["$idx-all", "$all", "$idx-user-none"] {
        assert_eq!(read(name, 9).await, [Content::LastStreamPosition(0)], "{name}");
    }
    append(&server.client(), "order-1", 3).await;
    for (name, count) in [("$idx-ce-cart", 9), ("$idx-et-None", 9), ("$idx-user-none", 9), ("$idx-all", 0)] {
        assert_eq!(read(name, count).await, [Content::LastStreamPosition(3)], "{name}");
    }
    for name in ["order-1", "$ce-order"] {
        assert_eq!(read(name, 0).await, [Content::LastStreamPosition(2)], "{name}");
    }
    assert!(matches!(read("$idx-all", 1).await[..], [Content::Event(_)]));
    assert_eq!(raw::read(&server, raw::stream("$idx-ce-cart")).await.unwrap(), []);
}

async fn the_log_and_an_index_read_both_ways_from_any_position(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    assert_eq!(log(&client, ReadAllOptions::default().position(End).backwards()).await, NOTHING);
    append(&client, "a-1", 1).await;
    let middle = At(append(&client, "a-2", 1).await.position);
    append(&client, "a-3", 1).await;

    let from = |start| ReadAllOptions::default().position(start);
    assert_eq!(log(&client, from(middle)).await, ["0@a-2", "0@a-3"]);
    assert_eq!(log(&client, from(Start).max_count(1)).await, ["0@a-1"]);
    assert_eq!(log(&client, from(End).backwards()).await, ["0@a-3", "0@a-2", "0@a-1"]);
    assert_eq!(log(&client, from(End).forwards()).await, NOTHING);
    assert_eq!(log(&client, from(Start).backwards()).await, NOTHING);

    // Backwards, KurrentDB leaves out the event at the position for the log, but not for an index.
    assert_eq!(log(&client, from(middle).backwards()).await, ["0@a-1"]);
    let indexed = |start| from(start).filter(index("$idx-ce-a"));
    assert_eq!(log(&client, indexed(middle).backwards()).await, ["0@a-2", "0@a-1"]);
    assert_eq!(log(&client, indexed(middle)).await, ["0@a-2", "0@a-3"]);
    assert_eq!(log(&client, indexed(End).backwards().max_count(1)).await, ["0@a-3"]);
}

async fn long_reads_cross_pages_without_gap_or_repeat(store: &Store) {
    let mut server = Server::start(store).await;
    for (stream, count) in [("order-1", 1_300), ("cart-1", 2_500), ("order-1", 1_300)] {
        append(&server.client(), stream, count).await;
    }
    // So that the events come from the store, not from memory.
    server.restart().await;
    let client = server.client();

    let forwards = Vec::from_iter((0..2_600).map(|revision| format!("{revision}@order-1")));
    let backwards = Vec::from_iter(forwards.iter().rev().cloned());
    assert_eq!(labels(&read_stream(&client, "order-1").await), forwards);
    let from_end = ReadStreamOptions::default().position(End).backwards();
    assert_eq!(labels(&collect(client.read_stream("order-1", &from_end).await).await.unwrap()), backwards);
    for filter in [index("$idx-ce-order"), SubscriptionFilter::on_stream_name().add_prefix("order")] {
        let options = || ReadAllOptions::default().filter(filter.clone());
        assert_eq!(log(&client, options()).await, forwards);
        assert_eq!(log(&client, options().position(End).backwards()).await, backwards);
        assert_eq!(log(&client, options().max_count(1_301)).await, forwards[..1_301]);
    }
}

async fn filters_choose_by_stream_or_type(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for (stream, event_type) in
        [("order-1", "Placed"), ("Order-2", "Result"), ("cart-1", "$system"), ("x", "Replaced")]
    {
        append_events(&client, stream, vec![event(event_type)]).await;
    }
    let (stream, event_type) = (SubscriptionFilter::on_stream_name, SubscriptionFilter::on_event_type);
    let cases: [(_, &[&str]); 7] = [
        (stream().add_prefix("order").add_prefix("cart"), &["0@order-1", "0@cart-1"]),
        (stream(), &[]),
        (stream().regex(r"-\d$").add_prefix("x").add_prefix("cart"), &["0@cart-1"]),
        (event_type().add_prefix("Re"), &["0@Order-2", "0@x"]),
        (event_type().regex("laced"), &["0@order-1", "0@x"]),
        (event_type().exclude_system_events(), &["0@order-1", "0@Order-2", "0@x"]),
        // What the Python client sends unless told otherwise.
        (event_type().regex(r"^(?!(\$.+$|PersistentConfig\d+$|Result$))"), &["0@order-1", "0@x"]),
    ];
    for (filter, expected) in cases {
        assert_eq!(
            log(&client, ReadAllOptions::default().filter(filter.clone())).await,
            expected,
            "{filter:?}"
        );
    }
}

async fn built_in_indexes_hold_their_members_at_once(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let written = [
        ("order-1", "A"),
        ("orders-1", "A"),
        ("order", "B"),
        ("order-2-x", "B"),
        ("order-1", "$A"),
        ("$order-1", "A"),
    ];
    for (stream, event_type) in written {
        append_events(&client, stream, vec![event(event_type)]).await;
    }
    let cases: [(_, &[&str]); 5] = [
        ("$idx-all", &["0@order-1", "0@orders-1", "0@order", "0@order-2-x"]),
        ("$idx-ce-order", &["0@order-1", "0@order", "0@order-2-x"]),
        ("$idx-et-A", &["0@order-1", "0@orders-1"]),
        ("$idx-ce-unused", &[]),
        ("$idx-et-$A", &[]),
    ];
    for (name, expected) in cases {
        assert_eq!(labels(&read_index(&client, name).await), expected, "{name}");
    }
}

async fn a_bad_index_name_is_refused(store: &Store) {
    let server = Server::start(store).await;
    for options in [raw::filtered("", &["$idx-nope"]), raw::subscription(raw::filtered("", &["$idx-nope"]))] {
        let status =
            assert_refused(raw::read(&server, options).await, Code::NotFound, "Index '$idx-nope' not found.");
        assert_eq!(
            [trailer(&status, "exception"), trailer(&status, "index-name")],
            ["index-not-found", "$idx-nope"]
        );
    }
    for prefixes in [["$idx-all", "order"], ["order", "$idx-all"], ["$idx-ce-a", "$idx-ce-b"]] {
        assert_refused(
            raw::read(&server, raw::filtered("", &prefixes)).await,
            Code::InvalidArgument,
            "one index name",
        );
    }
}
