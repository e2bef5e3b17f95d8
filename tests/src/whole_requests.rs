//! Each part of a request is honoured, or the request is refused with the cause.

use futures_util::TryStreamExt;
use kurrentdb::{
    NakAction, PersistentSubscriptionToAllOptions, ReadAllOptions, StreamPosition, SubscribeToAllOptions,
    SubscriptionFilter,
};
use leat_client::{ErrorKind, Filter, FilterField, Pattern, Source};
use leat_wire::leat::v1 as pb;
use leat_wire::leat::v1::leat_service_client::LeatServiceClient;
use tonic::Code;

use crate::groups::{GROUP, create, from_start, handle, join, receive};
use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores, raw};

on_both_stores!(
    a_filter_with_prefixes_and_a_regex_applies_both,
    a_nack_with_stop_drops_the_consumer_and_keeps_the_event,
    every_spelling_of_json_is_stored_as_json,
    what_leat_does_not_have_is_refused,
);

fn native(server: &Server) -> leat_client::Client {
    leat_client::Client::builder(&format!("http://{}", server.address())).build().unwrap()
}

async fn a_filter_with_prefixes_and_a_regex_applies_both(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    for stream in ["user-1", "order-2", "order-1", "cart-1"] {
        append(&client, stream, 1).await;
    }
    let filter = SubscriptionFilter::on_stream_name().add_prefix("order").add_prefix("cart").regex("-1$");
    let both = ["0@order-1", "0@cart-1"];

    let read = client.read_all(&ReadAllOptions::default().filter(filter.clone())).await;
    assert_eq!(labels(&collect(read).await.unwrap()), both);

    let options = SubscribeToAllOptions::default().position(StreamPosition::Start).filter(filter.clone());
    let mut subscription = client.subscribe_to_all(&options).await;
    assert_eq!(labels(&[subscription.next().await.unwrap(), subscription.next().await.unwrap()]), both);
    drop(subscription);

    let options =
        PersistentSubscriptionToAllOptions::default().start_from(StreamPosition::Start).filter(filter);
    client.create_persistent_subscription_to_all(GROUP, &options).await.unwrap();
    server.restart().await;
    assert_eq!(handle(&mut join(&server.client(), "$all", 10).await, 2).await, both);

    let native = native(&server);
    let filter = native.group("$all", GROUP).info().await.unwrap().filter.unwrap();
    assert_eq!(filter.pattern, Pattern::PrefixesAndRegex(vec!["order".into(), "cart".into()], "-1$".into()));
    let streams = async |filter| {
        native.read(Source::filtered(filter)).map_ok(|entry| entry.event.stream).try_collect::<Vec<_>>().await
    };
    assert_eq!(streams(filter).await.unwrap(), ["order-1", "cart-1"]);
    let index_as_prefix = streams(Filter::prefixes(FilterField::Stream, ["$idx-ce-order"])).await;
    assert_eq!(index_as_prefix.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

async fn a_nack_with_stop_drops_the_consumer_and_keeps_the_event(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 1).await;
    create(&client, "order-1", from_start()).await;
    let mut consumer = join(&client, "order-1", 1).await;
    let event = receive(&mut consumer, 1).await.remove(0);
    consumer.nack(&event, NakAction::Stop, "the handler failed").await.unwrap();

    // The retry may reach this consumer before it is dropped.
    let ending = loop {
        if let Err(error) = consumer.next().await {
            break error;
        }
    };
    assert!(ending.to_string().contains("dropped"), "{ending}");
    assert_eq!(handle(&mut join(&client, "order-1", 1).await, 1).await, ["0@order-1"]);
}

async fn every_spelling_of_json_is_stored_as_json(store: &Store) {
    let server = Server::start(store).await;
    let media_types =
        ["Application/JSON", "application/json; charset=utf-8", "application/ld+json", "text/jsonl"];
    let events = media_types.map(|media_type| {
        let mut event = raw::proposed("T", "{}");
        event.metadata.insert("content-type".into(), media_type.into());
        event
    });
    raw::append(&server, "order-1", events.into()).await.unwrap();

    let stored = read_stream(&server.client(), "order-1").await;
    assert_eq!(
        Vec::from_iter(stored.iter().map(|event| event.get_original_event().is_json)),
        [true, true, true, false]
    );
}

async fn what_leat_does_not_have_is_refused(store: &Store) {
    let server = Server::start(store).await;
    for stream in ["$et-$deleted", "$scavenges"] {
        let subscription = raw::read(&server, raw::subscription(raw::stream(stream))).await;
        raw::assert_refused(subscription, Code::Unimplemented, stream);
    }

    let event =
        pb::NewEvent { stream: "s".into(), r#type: "T".into(), content_type: 9, ..Default::default() };
    let request = pb::AppendRequest { batch: Some(pb::Batch { events: vec![event], checks: Vec::new() }) };
    let appended = LeatServiceClient::new(server.channel()).append(request).await;
    raw::assert_refused(appended, Code::InvalidArgument, "no content type 9");
}
