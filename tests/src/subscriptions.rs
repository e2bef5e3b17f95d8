//! Catch-up subscriptions: history, then live events, with no gap or repeat.

use futures_util::future::join_all;
use kurrentdb::StreamPosition::{End, Position as At, Start};
use kurrentdb::{
    Client, EventData, Position, StreamPosition, SubscribeToAllOptions, SubscribeToStreamOptions,
    Subscription, SubscriptionEvent, SubscriptionFilter,
};

use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores};

on_both_stores!(
    a_stream_subscription_starts_after_its_revision,
    a_log_subscription_starts_after_its_position,
    subscribers_that_join_during_writes_miss_nothing,
    a_stalled_reader_loses_nothing_and_holds_up_nobody,
    checkpoints_reach_the_head_when_nothing_matches,
    a_saved_position_resumes_after_a_kill,
    many_cancelled_subscriptions_leave_the_connection_usable,
);

/// The log, a filter and an index, which all show just `order-…` streams if nothing else is written.
fn log_sources(start: StreamPosition<Position>) -> [SubscribeToAllOptions; 3] {
    let all = || SubscribeToAllOptions::default().position(start);
    [
        all(),
        all().filter(SubscriptionFilter::on_stream_name().regex("^order-")),
        all().filter(index("$idx-ce-order")),
    ]
}

async fn from_revision(client: &Client, stream: &str, start: StreamPosition<u64>) -> Subscription {
    client.subscribe_to_stream(stream, &SubscribeToStreamOptions::default().start_from(start)).await
}

async fn a_stream_subscription_starts_after_its_revision(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let mut early = from_revision(&client, "order-1", Start).await;
    assert!(matches!(early.next_subscription_event().await, Ok(SubscriptionEvent::Confirmed(_))));
    assert_eq!(labels(&history(&mut early).await), NOTHING);
    append(&client, "order-1", 3).await;
    assert_eq!(revisions(&take(&mut early, 3).await), [0, 1, 2]);

    let cases: [(_, &[u64], _); 4] =
        [(Start, &[0, 1, 2], 3), (At(0), &[1, 2], 3), (End, &[], 3), (At(3), &[], 4)];
    let mut live = Vec::new();
    for (start, past, next) in cases {
        let mut subscription = from_revision(&client, "order-1", start).await;
        assert_eq!(revisions(&history(&mut subscription).await), past, "{start:?}");
        live.push((subscription, next));
    }
    append(&client, "order-2", 1).await;
    append(&client, "order-1", 2).await;
    for (mut subscription, next) in live {
        assert_eq!(labels(&take(&mut subscription, 1).await), [format!("{next}@order-1")]);
    }
}

async fn a_log_subscription_starts_after_its_position(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let first = append(&client, "order-1", 1).await.position;
    let last = append(&client, "order-2", 1).await.position;

    let cases: [(_, &[&str]); 5] = [
        (Start, &["0@order-1", "0@order-2"]),
        (At(Position::start()), &["0@order-1", "0@order-2"]),
        (At(first), &["0@order-2"]),
        (At(last), &[]),
        (End, &[]),
    ];
    let mut live = Vec::new();
    for (start, past) in cases {
        for options in log_sources(start) {
            let mut subscription = client.subscribe_to_all(&options).await;
            assert_eq!(labels(&history(&mut subscription).await), past, "{start:?}");
            live.push(subscription);
        }
    }
    append(&client, "order-3", 1).await;
    for mut subscription in live {
        assert_eq!(labels(&take(&mut subscription, 1).await), ["0@order-3"]);
    }
}

async fn subscribers_that_join_during_writes_miss_nothing(store: &Store) {
    const ROUNDS: usize = 40;
    const TOTAL: usize = ROUNDS * 4 * 5;
    let server = Server::start(store).await;
    let client = server.client();
    let mut subscribers = Vec::new();
    let streams = ["order-0", "order-1", "order-2", "order-3"];
    for round in 0..ROUNDS {
        let mut subscription = match log_sources(Start).get(round % 4) {
            Some(options) => client.subscribe_to_all(options).await,
            None => from_revision(&client, "$ce-order", Start).await,
        };
        subscribers.push(tokio::spawn(async move { positions(&take(&mut subscription, TOTAL).await) }));
        join_all(streams.map(|stream| append(&client, stream, 5))).await;
    }

    let log = positions(&read_all(&client).await);
    for subscriber in subscribers {
        assert_eq!(subscriber.await.unwrap(), log);
    }
}

async fn a_stalled_reader_loses_nothing_and_holds_up_nobody(store: &Store) {
    let server = Server::start(store).await;
    let (client, slow_client) = (server.client(), server.client());
    let mut stalled = from_revision(&slow_client, "scan-1", Start).await;
    let mut prompt = from_revision(&client, "scan-1", Start).await;
    history(&mut stalled).await;

    // 50 MiB, which is more than the server keeps in memory and the connection buffers together.
    let scan = EventData::binary("Scanned", vec![7; 128 << 10].into());
    for round in 0..40 {
        append_events(&client, "scan-1", vec![scan.clone(); 10]).await;
        assert_eq!(revisions(&take(&mut prompt, 10).await), Vec::from_iter(round * 10..round * 10 + 10));
    }

    assert_eq!(revisions(&take(&mut stalled, 400).await), Vec::from_iter(0..400));
    append(&client, "scan-1", 1).await;
    assert_eq!(revisions(&take(&mut stalled, 1).await), [400]);
}

async fn checkpoints_reach_the_head_when_nothing_matches(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let head = append(&client, "cart-1", 100).await.position;
    let [_, filtered, _] = log_sources(Start);
    let mut subscription = client.subscribe_to_all(&filtered).await;

    let mut reached = Position::start();
    let mut follow_to = async |head| {
        while reached < head {
            match subscription.next_subscription_event().await.unwrap() {
                SubscriptionEvent::Checkpoint(next) => {
                    assert!(reached < next && next <= head, "{next} after {reached}");
                    reached = next;
                }
                SubscriptionEvent::EventAppeared(event) => panic!("{event:?} does not match"),
                _ => {}
            }
        }
    };
    follow_to(head).await;
    // Less than one window, after which the log goes quiet.
    follow_to(append(&client, "cart-1", 3).await.position).await;
}

async fn a_saved_position_resumes_after_a_kill(store: &Store) {
    let mut server = Server::start(store).await;
    let saved = append(&server.client(), "order-1", 2).await.position;
    append(&server.client(), "order-1", 1).await;
    server.restart().await;

    let client = server.client();
    append(&client, "order-1", 1).await;
    for options in log_sources(At(saved)) {
        assert_eq!(revisions(&history(&mut client.subscribe_to_all(&options).await).await), [2, 3]);
    }
}

async fn many_cancelled_subscriptions_leave_the_connection_usable(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    let mut lasting = from_revision(&client, "order-1", Start).await;
    history(&mut lasting).await;

    // More than the 1,024 resets after which h2 would close a connection by default.
    for _ in 0..12 {
        join_all((0..100).map(async |_| history(&mut from_revision(&client, "order-1", Start).await).await))
            .await;
    }
    append(&client, "order-1", 1).await;
    assert_eq!(revisions(&take(&mut lasting, 1).await), [0]);
}
