//! Bad requests get an error that names the cause, and change nothing.

use bytes::Bytes;
use futures_util::future::join_all;
use leat_wire::event_store::client::streams::append_req::ProposedMessage;
use leat_wire::event_store::client::streams::read_req::Options;
use leat_wire::event_store::client::streams::read_req::options::all_options::AllOption;
use leat_wire::event_store::client::streams::read_req::options::{
    AllOptions, Position, ReadDirection, StreamOption,
};
use tonic::Code::InvalidArgument;
use uuid::Uuid;

use crate::harness::client::*;
use crate::harness::raw::{self, MIB, assert_refused, proposed, trailer};
use crate::harness::{Server, Store, on_both_stores};

on_both_stores!(
    a_bad_append_is_refused_whole_and_spares_its_neighbours,
    a_malformed_append_is_refused,
    the_largest_event_is_stored_and_a_larger_one_refused,
    an_append_past_the_limit_is_refused,
    a_malformed_read_is_refused,
    a_runaway_regex_is_stopped,
    a_subscription_from_beyond_the_head_is_refused,
);

async fn a_bad_append_is_refused_whole_and_spares_its_neighbours(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let (good, overlong) = (|| proposed("Happened", ""), "x".repeat(2_001));
    let mut with_another_key = good();
    with_another_key.metadata.insert("tenant".into(), "7".into());
    let cases = [
        ("", good(), "empty"),
        (&overlong, good(), "2000"),
        ("a\0b", good(), "NUL"),
        ("bad", proposed("", ""), "empty"),
        ("bad", proposed(&overlong, ""), "2000"),
        ("bad", proposed("a\0b", ""), "NUL"),
        ("bad", ProposedMessage { id: raw::id(Uuid::nil()), ..good() }, "nil"),
        ("bad", ProposedMessage { id: raw::id("not a uuid"), ..good() }, "UUID"),
        ("bad", ProposedMessage { id: None, ..good() }, "id"),
        ("bad", with_another_key, "'tenant' cannot be stored"),
        ("$$", good(), "$$"),
        ("xmtp.group-00", good(), "xmtp.group-00"),
        ("$idx-ce-order", good(), "$idx-ce-order"),
        ("$ce-order", good(), "$ce-order"),
        ("$et-Happened", good(), "$et-Happened"),
        ("$all", good(), "$all"),
    ];
    let count = cases.len();
    join_all(cases.map(async |(stream, event, cause)| {
        let (bad, _) =
            tokio::join!(raw::append(&server, stream, vec![good(), event]), append(&client, "order-1", 1));
        assert_refused(bad, InvalidArgument, cause);
    }))
    .await;

    assert_eq!(labels(&read_all(&client).await), Vec::from_iter((0..count).map(|n| format!("{n}@order-1"))));
}

async fn a_malformed_append_is_refused(store: &Store) {
    let server = Server::start(store).await;
    let requests = raw::append_requests("order-1", vec![proposed("Happened", "")]);
    let [options, event] = [&requests[0], &requests[1]];
    for messages in [vec![], vec![event], vec![options, event, options]] {
        let messages = tokio_stream::iter(Vec::from_iter(messages.into_iter().cloned()));
        assert_refused(raw::streams(&server).append(messages).await, InvalidArgument, "options");
    }

    let untyped = ProposedMessage { metadata: Default::default(), ..proposed("Happened", "") };
    let status =
        assert_refused(raw::append(&server, "order-1", vec![untyped]).await, InvalidArgument, "type");
    assert_eq!(trailer(&status, "exception"), "missing-required-metadata-property");
    assert_eq!(trailer(&status, "required-metadata-properties"), "type,content-type");
    assert_eq!(labels(&read_all(&server.client()).await), NOTHING);
}

async fn the_largest_event_is_stored_and_a_larger_one_refused(store: &Store) {
    let server = Server::start(store).await;
    // As in KurrentDB, the type counts twice.
    let largest = Bytes::from(vec![7; 16 * MIB - 2]);
    raw::append(&server, "scan-1", vec![proposed("T", largest.clone())]).await.unwrap();

    let refusal = raw::append(&server, "scan-1", vec![proposed("T", vec![7; 16 * MIB - 1])]).await;
    let status = assert_refused(refusal, InvalidArgument, "16777216");
    assert_eq!(trailer(&status, "exception"), "maximum-append-event-size-exceeded");
    assert_eq!(trailer(&status, "maximum-append-event-size"), "16777216");
    assert_eq!(trailer(&status, "proposed-append-event-size"), "16777217");

    let read = read_all(&server.client()).await;
    assert!(read.len() == 1 && read[0].get_original_event().data == largest);
}

async fn an_append_past_the_limit_is_refused(store: &Store) {
    let server = Server::start(store).await;
    let data = Bytes::from(vec![7; 8 * MIB]);
    let events = (0..32).map(|_| proposed("T", data.clone())).collect();
    let status = assert_refused(raw::append(&server, "scan-1", events).await, InvalidArgument, "268435456");
    assert_eq!(trailer(&status, "exception"), "maximum-append-size-exceeded");
    assert_eq!(trailer(&status, "maximum-append-size"), "268435456");
    assert_eq!(labels(&read_all(&server.client()).await), NOTHING);
}

async fn a_malformed_read_is_refused(store: &Store) {
    let server = Server::start(store).await;
    let backwards = ReadDirection::Backwards.into();
    let cases = [
        (Options { uuid_option: None, ..raw::all() }, "uuid_option"),
        (Options { count_option: None, ..raw::all() }, "count"),
        (Options { stream_option: None, ..raw::all() }, "stream"),
        (Options { read_direction: backwards, ..raw::subscription(raw::all()) }, "backwards"),
        (Options { filter_option: raw::filtered("a", &[]).filter_option, ..raw::stream("a") }, "filter"),
        (raw::stream(""), "empty"),
        (raw::stream("a\0b"), "NUL"),
        (raw::stream(&"x".repeat(5_000)), "2000"),
        (raw::filtered("", &["$ce-order"]), "read it by its name"),
        (raw::filtered("-1", &["$idx-ce-order"]), "an index cannot be filtered"),
        (raw::filtered("(unclosed", &[]), "regex"),
        (raw::subscription(raw::filtered("(unclosed", &[])), "regex"),
        (raw::filtered(&"(".repeat(20_000), &[]), "regex"),
        (raw::filtered(&"a".repeat(100_000), &[]), "limit"),
    ];
    for (options, cause) in cases {
        assert_refused(raw::read(&server, options).await, InvalidArgument, cause);
    }
}

async fn a_runaway_regex_is_stopped(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, &"a".repeat(100), 1).await;
    let runaway = raw::filtered(r"^(a|aa(?=a))+\1b", &[]);
    assert_refused(raw::read(&server, runaway.clone()).await, InvalidArgument, "simplify");
    assert_refused(raw::read(&server, raw::subscription(runaway)).await, InvalidArgument, "simplify");
    assert_eq!(read_all(&client).await.len(), 1);
}

async fn a_subscription_from_beyond_the_head_is_refused(store: &Store) {
    let server = Server::start(store).await;
    let beyond = append(&server.client(), "order-1", 3).await.position.commit + 1;
    let all_option =
        Some(AllOption::Position(Position { commit_position: beyond, prepare_position: beyond }));
    for source in [raw::all(), raw::filtered("order", &[]), raw::filtered("", &["$idx-ce-order"])] {
        let options = Options { stream_option: Some(StreamOption::All(AllOptions { all_option })), ..source };
        assert_refused(
            raw::read(&server, raw::subscription(options)).await,
            tonic::Code::FailedPrecondition,
            "another database",
        );
    }
}
