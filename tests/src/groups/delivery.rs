//! Retries, strategies, and what a restart redelivers.

use std::collections::HashMap;
use std::time::Duration;

use kurrentdb::SystemConsumerStrategy;

use super::*;
use crate::harness::client::*;
use crate::harness::{Store, on_both_stores};

on_both_stores!(
    a_restart_redelivers_only_the_unacked_and_keeps_retry_counts,
    sigterm_saves_the_last_acks,
    a_timed_out_event_comes_again_and_any_consumer_can_ack_it,
    dispatch_to_single_fills_one_consumer_first,
    events_that_share_an_id_come_one_after_the_other,
    a_pinned_stream_keeps_its_order_as_consumers_come_and_go,
    an_ordered_stream_waits_for_its_event_while_others_flow,
);

const ORDERS: &str = "$idx-ce-order";

async fn a_restart_redelivers_only_the_unacked_and_keeps_retry_counts(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 6).await;
    create(&client, "order-1", from_start()).await;
    let mut consumer = join(&client, "order-1", 10).await;
    let events = receive(&mut consumer, 6).await;
    for (at, action) in
        [(1, NakAction::Retry), (2, NakAction::Skip), (3, NakAction::Unknown), (4, NakAction::Skip)]
    {
        consumer.nack(&events[at], action, "failed").await.unwrap();
    }
    // The save that moves the checkpoint holds all that came before this ack.
    consumer.ack(&events[0]).await.unwrap();
    eventually("the ack is saved", async || {
        info(&client, "order-1").await.stats.last_checkpointed_event_revision == Some(0)
    })
    .await;
    server.restart().await;

    let mut consumer = join(&server.client(), "order-1", 10).await;
    for expected in [("1@order-1", 1), ("3@order-1", 1), ("5@order-1", 0)] {
        let (event, retries) = next_with_retries(&mut consumer).await;
        assert_eq!((label(&event).as_str(), retries), expected);
    }
}

async fn sigterm_saves_the_last_acks(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 3).await;
    create(&client, "order-1", from_start()).await;
    let mut consumer = join(&client, "order-1", 1).await;
    handle(&mut consumer, 2).await;
    // With a window of one, the third event shows that both acks have arrived.
    receive(&mut consumer, 1).await;
    assert!(server.terminate().await.success());
    let ending = consumer.next().await.unwrap_err().to_string();
    assert!(ending.contains("Unavailable"), "{ending}");

    server.start_again().await;
    let (event, retries) = next_with_retries(&mut join(&server.client(), "order-1", 1).await).await;
    assert_eq!((label(&event).as_str(), retries), ("2@order-1", 0));
}

async fn a_timed_out_event_comes_again_and_any_consumer_can_ack_it(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    create(
        &client,
        "order-1",
        from_start().message_timeout(Duration::from_millis(500)).max_retry_count(1_000),
    )
    .await;
    let (mut slow, mut other) = (join(&client, "order-1", 1).await, join(&client, "order-1", 1).await);
    append(&client, "order-1", 1).await;
    let (late, _) = next_with_retries(&mut slow).await;
    assert_eq!(next_with_retries(&mut other).await.1, 1);
    slow.ack(&late).await.unwrap();
    until_saved(&client, "order-1").await;
    assert!(
        info(&client, "order-1").await.connections.iter().all(|connection| connection.available_slots == 1)
    );
}

async fn dispatch_to_single_fills_one_consumer_first(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    create(&client, "order-1", from_start().consumer_strategy_name(SystemConsumerStrategy::DispatchToSingle))
        .await;
    let (mut first, mut second) = (join(&client, "order-1", 3).await, join(&client, "order-1", 3).await);
    append(&client, "order-1", 4).await;
    assert_eq!(revisions(&receive(&mut first, 3).await), [0, 1, 2]);
    assert_eq!(revisions(&receive(&mut second, 1).await), [3]);
    drop(first);
    let (event, retries) = next_with_retries(&mut second).await;
    assert_eq!((label(&event).as_str(), retries), ("0@order-1", 1));
}

async fn events_that_share_an_id_come_one_after_the_other(store: &Store) {
    let server = Server::start(store).await;
    let (client, twin) = (server.client(), event("Twin"));
    append_events(&client, "order-1", vec![twin.clone()]).await;
    append_events(&client, "order-2", vec![twin, event("Other")]).await;
    create(&client, ORDERS, from_start()).await;
    let mut consumer = join(&client, ORDERS, 10).await;
    assert_eq!(handle(&mut consumer, 3).await, ["0@order-1", "1@order-2", "0@order-2"]);
}

async fn a_pinned_stream_keeps_its_order_as_consumers_come_and_go(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for stream in 0..60 {
        append(&client, &format!("order-{}", stream % 20), 10).await;
    }
    create(&client, ORDERS, from_start().consumer_strategy_name(SystemConsumerStrategy::Pinned)).await;

    let mut consumers = vec![join(&client, ORDERS, 7).await];
    let mut next: HashMap<String, u64> = HashMap::new();
    let (mut turn, mut handled) = (0, 0);
    while handled < 600 {
        turn += 1;
        let arrivals = consumers.iter_mut().map(|consumer| Box::pin(consumer.next()));
        let (resolved, at, _) = futures_util::future::select_all(arrivals).await;
        let resolved = resolved.unwrap();
        let event = resolved.get_original_event();
        let expected = next.entry(event.stream_id().to_owned()).or_default();
        // An event comes again if its ack left with its consumer, but none may come early.
        assert!(event.revision <= *expected, "{} overtook {expected}", label(&resolved));
        handled += usize::from(event.revision == *expected);
        *expected = (event.revision + 1).max(*expected);
        consumers[at].ack(&resolved).await.unwrap();
        if turn % 50 == 0 {
            consumers.push(join(&client, ORDERS, 7).await);
        }
        if turn % 130 == 0 {
            consumers.remove(0);
        }
    }
}

async fn an_ordered_stream_waits_for_its_event_while_others_flow(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    // More than a group keeps in memory.
    append(&client, "order-1", 17_000).await;
    append(&client, "order-2", 3).await;
    create_ordered(&server, ORDERS).await;
    let mut consumer = join(&client, ORDERS, 10).await;
    let stuck = receive(&mut consumer, 1).await.remove(0);
    assert_eq!(handle(&mut consumer, 3).await, labels_of("order-2", 0..3));
    assert!(info(&client, ORDERS).await.stats.read_buffer_count < 10_000);
    consumer.nack(&stuck, NakAction::Retry, "failed").await.unwrap();
    assert_eq!(handle(&mut consumer, 2).await, labels_of("order-1", 0..2));
    receive(&mut consumer, 1).await;
    assert!(server.terminate().await.success());

    server.start_again().await;
    assert_eq!(handle(&mut join(&server.client(), ORDERS, 10).await, 50).await, labels_of("order-1", 2..52));
}
