//! Each part of a request is honoured, or the request is refused with the cause.

use futures_util::TryStreamExt;
use kurrentdb::{
    PersistentSubscriptionToAllOptions, ReadAllOptions, StreamPosition, SubscribeToAllOptions,
    SubscriptionFilter,
};
use leat_client::{ErrorKind, Filter, FilterField, Pattern, Source};

use crate::groups::{GROUP, handle, join};
use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores};

on_both_stores!(a_filter_with_prefixes_and_a_regex_applies_both);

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
