//! Creating, inspecting, changing and deleting groups, and what is refused.

use std::time::Duration;

use futures_util::future::join_all;
use kurrentdb::{Error, PersistentSubscriptionToAllOptions, Position, SystemConsumerStrategy};
use leat_wire::event_store::client::persistent_subscriptions::ListReq;
use leat_wire::event_store::client::persistent_subscriptions::create_req::settings::MessageTimeout::MessageTimeoutTicks;
use sqlx::{Connection, PgConnection, SqliteConnection};
use tonic::Code;

use super::*;
use crate::harness::client::*;
use crate::harness::{Store, on_both_stores, run};

on_both_stores!(
    a_group_on_an_index_can_be_used_at_once_and_after_a_restart,
    concurrent_changes_to_different_groups_all_last,
    one_name_is_never_ambiguous,
    bad_requests_are_refused_with_their_cause,
    changes_and_restarts_drop_consumers_and_keep_progress,
    an_ordered_group_survives_an_update_built_from_its_info,
    damaged_progress_fails_that_group_alone,
    an_update_skips_no_delivered_event_and_refuses_a_start_that_cannot_apply,
);

const ORDERS: &str = "$idx-ce-order";

fn on_index(name: &str) -> PersistentSubscriptionToAllOptions {
    PersistentSubscriptionToAllOptions::default().start_from(StreamPosition::Start).filter(index(name))
}

/// Every group as `{source}::{name}={max_retry_count}`.
async fn listing(client: &Client) -> Vec<String> {
    let groups = client.list_all_persistent_subscriptions(&Default::default()).await.unwrap().into_iter();
    groups
        .map(|info| {
            format!("{}::{}={}", info.event_source, info.group_name, info.settings.unwrap().max_retry_count)
        })
        .collect()
}

async fn assert_dropped(consumer: &mut PersistentSubscription) {
    assert!(matches!(consumer.next().await, Err(Error::IllegalStateError(why)) if why.contains("dropped")));
}

async fn a_group_on_an_index_can_be_used_at_once_and_after_a_restart(store: &Store) {
    let mut server = Server::start(store).await;
    let last = append(&server.client(), "order-1", 2).await.position;
    append(&server.client(), "cart-1", 1).await;
    for restarts in [false, true] {
        server.client().create_persistent_subscription_to_all(GROUP, &on_index(ORDERS)).await.unwrap();
        if restarts {
            server.restart().await;
        }
        let client = server.client();
        let inspect =
            async || client.get_persistent_subscription_info_to_all(GROUP, &Default::default()).await;
        let stats = inspect().await.unwrap().stats;
        assert_eq!((stats.last_known_position, stats.last_checkpointed_position), (Some(last), None));

        let mut consumer = join(&client, "$all", 5).await;
        assert_eq!(handle(&mut consumer, 2).await, labels_of("order-1", 0..2));
        until_saved(&client, "$all").await;
        let info = inspect().await.unwrap();
        assert_eq!((info.status.as_str(), info.connections[0].total_items), ("Live", 2));
        assert_eq!(client.list_persistent_subscriptions_to_all(&Default::default()).await.unwrap().len(), 1);

        let update = on_index(ORDERS).max_retry_count(3);
        client.update_persistent_subscription_to_all(GROUP, &update).await.unwrap();
        assert_eq!(listing(&client).await, ["$all::workers=3"]);
        client.delete_persistent_subscription_to_all(GROUP, &Default::default()).await.unwrap();
        assert!(matches!(inspect().await, Err(Error::ResourceNotFound)));
        assert!(matches!(try_join(&client, "$all", 1).await, Err(Error::ResourceNotFound)));
    }
}

async fn concurrent_changes_to_different_groups_all_last(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    let sources = ["order-1", ORDERS, "$ce-order", "$idx-all"];
    let changes = (0..24).map(async |n: usize| {
        let (source, name) = (sources[n % 4], format!("g{n:02}"));
        client.create_persistent_subscription(source, &name, &from_start()).await.unwrap();
        client
            .update_persistent_subscription(source, &name, &from_start().max_retry_count(n as i32))
            .await
            .unwrap();
        if n.is_multiple_of(3) {
            client.delete_persistent_subscription(source, &name, &Default::default()).await.unwrap();
        }
        (!n.is_multiple_of(3)).then(|| format!("{source}::{name}={n}"))
    });
    let mut expected: Vec<String> = join_all(changes).await.into_iter().flatten().collect();
    expected.sort();
    server.restart().await;
    assert_eq!(listing(&server.client()).await, expected);
}

async fn one_name_is_never_ambiguous(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 1).await;
    append(&client, "cart-1", 1).await;
    client.create_persistent_subscription_to_all(GROUP, &on_index("$idx-ce-cart")).await.unwrap();
    for rival in [on_index(ORDERS), PersistentSubscriptionToAllOptions::default()] {
        let refused = client.create_persistent_subscription_to_all(GROUP, &rival).await;
        assert!(matches!(refused, Err(Error::ResourceAlreadyExists)));
    }
    create(&client, ORDERS, from_start()).await;
    create(&client, "$idx-ce-cart", from_start()).await;
    for (source, first) in [("$all", "0@cart-1"), (ORDERS, "0@order-1"), ("$idx-ce-cart", "0@cart-1")] {
        assert_eq!(handle(&mut join(&client, source, 1).await, 1).await, [first]);
    }

    // These two would share a parked stream.
    create_raw(&server, "a::b", "c", |_| ()).await.unwrap();
    assert_eq!(create_raw(&server, "a", "b::c", |_| ()).await.unwrap_err().code(), Code::AlreadyExists);
}

async fn bad_requests_are_refused_with_their_cause(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    type Change = fn(&mut create_req::Settings);
    let long = "s".repeat(1_990);
    let cases: [(&str, &str, Change, &str); 11] = [
        ("$idx-user-none", GROUP, |_| (), "Index '$idx-user-none' does not exist"),
        ("$idx-by-day", GROUP, |_| (), "Index '$idx-by-day' does not exist"),
        ("", GROUP, |_| (), "the stream name is empty"),
        ("$all", GROUP, |_| (), "$all is no stream"),
        ("order-1", "", |_| (), "the group name is empty"),
        (&long, GROUP, |_| (), "would exceed 2000 bytes"),
        ("order-1", GROUP, |s| s.consumer_strategy = "Fastest".into(), "'Fastest' is unknown"),
        ("order-1", GROUP, |s| s.read_batch_size = 500, "less than the history buffer size"),
        ("order-1", GROUP, |s| s.max_retry_count = -1, "maximum retry count is negative"),
        ("order-1", GROUP, |s| s.message_timeout = Some(MessageTimeoutTicks(i64::MAX)), "limit of 24 days"),
        (ORDERS, GROUP, |s| s.revision = 1_000, "past the end of the log"),
    ];
    for (source, group, change, cause) in cases {
        let refusal = create_raw(&server, source, group, change).await.unwrap_err();
        assert!(refusal.message().contains(cause), "{refusal:?}");
        assert_eq!(refusal.metadata().get("exception").unwrap(), "persistent-subscription-failed");
    }
    let mixed = on_index(ORDERS).filter(index(ORDERS).add_prefix("cart"));
    let refusal = client.create_persistent_subscription_to_all(GROUP, &mixed).await;
    assert!(
        matches!(refusal, Err(Error::Grpc { code, .. }) if code as i32 == Code::InvalidArgument as i32),
        "{refusal:?}"
    );
    let far = on_index(ORDERS).start_from(StreamPosition::Position(Position { commit: 99, prepare: 99 }));
    assert!(client.create_persistent_subscription_to_all(GROUP, &far).await.is_err());
    assert!(listing(&server.client()).await.is_empty());

    let client = server.client();
    create(&client, "order-1", from_start().max_subscriber_count(1)).await;
    let _only = join(&client, "order-1", 1).await;
    let refusal = try_join(&client, "order-1", 1).await.err();
    assert!(
        matches!(refusal, Some(Error::Grpc { code, .. }) if code as i32 == Code::FailedPrecondition as i32),
        "{refusal:?}"
    );
}

async fn changes_and_restarts_drop_consumers_and_keep_progress(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 4).await;
    create(&client, "order-1", from_start()).await;
    for step in 0..3 {
        let mut consumer = join(&client, "order-1", 1).await;
        assert_eq!(handle(&mut consumer, 1).await, labels_of("order-1", step..step + 1));
        receive(&mut consumer, 1).await;
        match step {
            // The new start is the end, and must not apply to a group that has a checkpoint.
            0 => client.update_persistent_subscription("order-1", GROUP, &Default::default()).await.unwrap(),
            1 => client.restart_persistent_subscription_subsystem(&Default::default()).await.unwrap(),
            _ => client.delete_persistent_subscription("order-1", GROUP, &Default::default()).await.unwrap(),
        }
        assert_dropped(&mut consumer).await;
    }
}

async fn an_update_skips_no_delivered_event_and_refuses_a_start_that_cannot_apply(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 3).await;
    create(&client, "order-1", from_start()).await;
    let start = async || info(&client, "order-1").await.settings.unwrap().start_from;
    let created_with = start().await;
    receive(&mut join(&client, "order-1", 1).await, 1).await;
    // The client's default names the end.
    client.update_persistent_subscription("order-1", GROUP, &Default::default()).await.unwrap();
    assert_eq!(start().await, created_with);
    assert_eq!(handle(&mut join(&client, "order-1", 1).await, 3).await, labels_of("order-1", 0..3));

    let second = from_start().start_from(StreamPosition::Position(1)).max_retry_count(1);
    let refusal =
        server.client().update_persistent_subscription("order-1", GROUP, &second).await.unwrap_err();
    assert!(refusal.to_string().contains("leat group seek"), "{refusal}");
    assert_eq!(listing(&client).await, ["order-1::workers=10"]);
}

async fn an_ordered_group_survives_an_update_built_from_its_info(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append(&client, "order-1", 2).await;
    append(&client, "order-2", 1).await;
    create_ordered(&server, ORDERS).await;
    let settings = info(&client, ORDERS).await.settings.unwrap();
    assert_eq!(settings.consumer_strategy_name, SystemConsumerStrategy::Pinned);
    assert_eq!(settings.message_timeout, Duration::from_secs(60));
    let update = PersistentSubscriptionOptions::default().settings(settings).max_retry_count(3);
    client.update_persistent_subscription(ORDERS, GROUP, &update).await.unwrap();
    let refusal = client.update_persistent_subscription(ORDERS, GROUP, &from_start()).await.unwrap_err();
    assert!(refusal.to_string().contains("Ordered"), "{refusal}");

    let client = server.client();
    assert_eq!(listing(&client).await, ["$idx-ce-order::workers=3"]);
    assert_eq!(labels(&receive(&mut join(&client, ORDERS, 10).await, 2).await), ["0@order-1", "0@order-2"]);
}

async fn damaged_progress_fails_that_group_alone(store: &Store) {
    let mut server = Server::start(store).await;
    append(&server.client(), "order-1", 1).await;
    create(&server.client(), "order-1", from_start()).await;
    create(&server.client(), ORDERS, from_start()).await;
    server.kill().await;
    match store {
        Store::Sqlite(_) => {
            let damage = "UPDATE groups SET progress = replace(progress, '\"next\":0', '\"next\":1') WHERE address = 'order-1'";
            sqlx::query(damage)
                .execute(&mut SqliteConnection::connect(&store.url()).await.unwrap())
                .await
                .unwrap();
        }
        Store::Postgres(_) => {
            let damage = "UPDATE leat.groups SET progress = '' WHERE address = 'order-1'";
            sqlx::query(damage)
                .execute(&mut PgConnection::connect(&store.url()).await.unwrap())
                .await
                .unwrap();
        }
    }
    server.start_again().await;

    let refusal = try_join(&server.client(), "order-1", 1).await.err().unwrap().to_string();
    assert!(refusal.contains("stored progress is damaged"), "{refusal}");
    let client = server.client();
    assert_eq!(handle(&mut join(&client, ORDERS, 1).await, 1).await, ["0@order-1"]);
    let listed = client.list_all_persistent_subscriptions(&Default::default()).await.unwrap();
    assert!(listed[1].status.contains("damaged"), "{listed:?}");
    client.delete_persistent_subscription("order-1", GROUP, &Default::default()).await.unwrap();
    create(&client, "order-1", from_start()).await;
}

#[test]
fn a_call_during_start_up_is_unavailable_and_never_misses_a_group() {
    run(async {
        let store = Store::postgres().await;
        let mut server = Server::start(&store).await;
        create(&server.client(), ORDERS, from_start()).await;
        server.kill().await;
        // Holds the start-up where it reads the log's head.
        let mut database = PgConnection::connect(&store.url()).await.unwrap();
        sqlx::raw_sql("BEGIN; LOCK TABLE leat.commits").execute(&mut database).await.unwrap();

        let mut early = raw(&server);
        let call = async {
            let waiting =
                "SELECT count(*) > 0 FROM pg_locks WHERE relation = 'leat.commits'::regclass AND NOT granted";
            let is_held = async || sqlx::query_scalar(waiting).fetch_one(&mut database).await.unwrap();
            eventually("the start-up waits", is_held).await;
            assert_eq!(early.list(ListReq::default()).await.unwrap_err().code(), Code::Unavailable);
            database.close().await.unwrap();
        };
        tokio::join!(server.start_again(), call);
        assert_eq!(listing(&server.client()).await, ["$idx-ce-order::workers=10"]);
    });
}
