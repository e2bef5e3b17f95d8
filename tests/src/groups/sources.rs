//! The same group on every kind of source.

use kurrentdb::{PersistentSubscriptionToAllOptions, SubscriptionFilter};
use serde_json::json;

use super::*;
use crate::harness::client::*;
use crate::harness::{Store, on_both_stores};

on_both_stores!(
    two_consumers_share_an_index_however_it_is_named_and_lose_nothing_to_a_kill,
    catch_up_crosses_many_pages_and_goes_on_live,
    the_end_is_fixed_at_creation_and_a_start_is_inclusive,
    progress_reaches_the_head_when_a_filter_matches_nothing,
    link_streams_deliver_links_and_their_targets,
    hidden_events_are_not_delivered,
    links_whose_targets_are_gone_are_finished_by_the_group,
);

fn on_all(filter: SubscriptionFilter) -> PersistentSubscriptionToAllOptions {
    PersistentSubscriptionToAllOptions::default().start_from(StreamPosition::Start).filter(filter)
}

async fn two_consumers_share_an_index_however_it_is_named_and_lose_nothing_to_a_kill(store: &Store) {
    let by_regex = SubscriptionFilter::on_stream_name().regex("^$idx-ce-order$");
    for filter in [Some(index("$idx-ce-order")), Some(by_regex), None] {
        let store = store.another().await;
        let mut server = Server::start(&store).await;
        let client = server.client();
        let write_one_each = async |client: &Client| {
            for stream in ["order-1", "cart-1", "order-2"] {
                append(client, stream, 1).await;
            }
        };
        write_one_each(&client).await;
        let source = if filter.is_some() { "$all" } else { "$idx-ce-order" };
        match filter {
            Some(filter) => {
                client.create_persistent_subscription_to_all(GROUP, &on_all(filter)).await.unwrap()
            }
            None => create(&client, source, from_start()).await,
        }

        let (mut first, mut second) = (join(&client, source, 1).await, join(&client, source, 1).await);
        let history = [receive(&mut first, 1).await.remove(0), receive(&mut second, 1).await.remove(0)];
        assert_eq!(labels(&history), ["0@order-1", "0@order-2"]);
        first.ack(&history[0]).await.unwrap();
        second.ack(&history[1]).await.unwrap();
        until_saved(&client, source).await;
        write_one_each(&client).await;
        let mut live = [handle(&mut first, 1).await, handle(&mut second, 1).await].concat();
        live.sort();
        assert_eq!(live, ["1@order-1", "1@order-2"]);
        until_saved(&client, source).await;

        write_one_each(&client).await;
        receive(&mut first, 1).await;
        server.restart().await;
        let client = server.client();
        write_one_each(&client).await;
        let after = handle(&mut join(&client, source, 10).await, 4).await;
        assert_eq!(after, ["2@order-1", "2@order-2", "3@order-1", "3@order-2"]);
    }
}

async fn catch_up_crosses_many_pages_and_goes_on_live(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 3_500).await;
    create(&client, "$idx-ce-order", from_start()).await;
    let mut consumer = join(&client, "$idx-ce-order", 100).await;
    assert_eq!(handle(&mut consumer, 3_500).await, labels_of("order-1", 0..3_500));
    append(&client, "order-2", 1_200).await;
    assert_eq!(handle(&mut consumer, 1_200).await, labels_of("order-2", 0..1_200));
    until_saved(&client, "$idx-ce-order").await;
    let stats = info(&client, "$idx-ce-order").await.stats;
    assert_eq!((stats.total_items, stats.total_in_flight_messages), (4_700, 0));
}

async fn the_end_is_fixed_at_creation_and_a_start_is_inclusive(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    let position = append(&client, "order-1", 2).await.position.commit;
    let at = |offset| PersistentSubscriptionOptions::default().start_from(StreamPosition::Position(offset));
    create(&client, "$idx-all", PersistentSubscriptionOptions::default()).await;
    create(&client, "$idx-ce-order", at(position)).await;
    create(&client, "order-1", at(1)).await;
    append(&client, "order-1", 1).await;
    server.restart().await;

    let client = server.client();
    client.update_persistent_subscription("$idx-all", GROUP, &Default::default()).await.unwrap();
    assert_eq!(info(&client, "$idx-all").await.settings.unwrap().start_from, StreamPosition::End);
    for (source, first) in
        [("$idx-all", "2@order-1"), ("$idx-ce-order", "1@order-1"), ("order-1", "1@order-1")]
    {
        assert_eq!(handle(&mut join(&client, source, 1).await, 1).await, [first], "{source}");
    }
}

async fn progress_reaches_the_head_when_a_filter_matches_nothing(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "cart-1", 5).await;
    let options = on_all(SubscriptionFilter::on_event_type().regex("^Never"));
    client.create_persistent_subscription_to_all(GROUP, &options).await.unwrap();
    let _consumer = join(&client, "$all", 1).await;
    until_saved(&client, "$all").await;
}

async fn link_streams_deliver_links_and_their_targets(store: &Store) {
    let mut server = Server::start(store).await;
    for source in ["$ce-order", "$et-Happened"] {
        create(&server.client(), source, from_start().resolve_link_tos(true)).await;
    }
    append(&server.client(), "order-1", 1).await;
    append(&server.client(), "order-2", 2).await;
    for source in ["$ce-order", "$et-Happened"] {
        let client = server.client();
        let mut consumer = join(&client, source, 10).await;
        let events = receive(&mut consumer, 3).await;
        assert_eq!(
            (labels(&events).join(" "), revisions(&events)),
            ("0@order-1 0@order-2 1@order-2".into(), vec![0, 1, 2])
        );
        consumer.ack(&events[0]).await.unwrap();
        consumer.nack(&events[1], NakAction::Park, "poison").await.unwrap();
        consumer.ack(&events[2]).await.unwrap();
        until_saved(&client, source).await;
        server.restart().await;

        let client = server.client();
        client.replay_parked_messages(source, GROUP, &Default::default()).await.unwrap();
        assert_eq!(handle(&mut join(&client, source, 10).await, 1).await, ["0@order-2"]);
    }
}

async fn links_whose_targets_are_gone_are_finished_by_the_group(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 200).await;
    append(&client, "order-2", 1).await;
    append_events(&client, "picks", ["0@order-1", "0@order-2", "7@order-1"].map(link).into()).await;
    delete(&client, "order-1").await;
    for source in ["$ce-order", "$et-Happened", "picks"] {
        create(&client, source, from_start().resolve_link_tos(true)).await;
        let mut consumer = join(&client, source, 1).await;
        assert_eq!(handle(&mut consumer, 1).await, ["0@order-2"], "{source}");
        until_saved(&client, source).await;
        let stats = info(&client, source).await.stats;
        assert_eq!((stats.total_items, stats.parked_message_count), (1, 0));
    }
}

async fn hidden_events_are_not_delivered(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 5).await;
    append(&client, "order-2", 1).await;
    append(&client, "order-3", 1).await;
    for source in ["order-1", "$idx-ce-order"] {
        create(&client, source, from_start()).await;
        // What a consumer has left unacked is hidden as well as what nobody has read.
        receive(&mut join(&client, source, 2).await, 2).await;
        until_consumers(&client, source, 0).await;
    }
    set_metadata(&client, "order-1", json!({ "$maxCount": 2 })).await;
    client.delete_stream("order-2", &Default::default()).await.unwrap();

    let mut on_stream = join(&client, "order-1", 10).await;
    assert_eq!(handle(&mut on_stream, 2).await, ["3@order-1", "4@order-1"]);
    let mut on_index = join(&client, "$idx-ce-order", 10).await;
    assert_eq!(handle(&mut on_index, 3).await, ["3@order-1", "4@order-1", "0@order-3"]);
    until_saved(&client, "$idx-ce-order").await;

    client.delete_stream("order-1", &Default::default()).await.unwrap();
    append(&client, "order-1", 1).await;
    assert_eq!(handle(&mut on_stream, 1).await, ["5@order-1"]);
    until_saved(&client, "order-1").await;
}
