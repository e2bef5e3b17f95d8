use kurrentdb::{
    Error, NakAction, PersistentSubscription, PersistentSubscriptionOptions,
    PersistentSubscriptionToAllOptions, StreamPosition,
};
use leat_wire::kurrentdb::protocol::v2::indexes::{DeleteIndexRequest, GetIndexRequest};

use super::*;
use crate::harness::client::{collect, index};
use crate::harness::{eventually, on_both_stores};

on_both_stores!(
    a_new_group_can_be_used_in_every_way_at_once_and_after_a_restart,
    a_group_needs_an_index_that_exists_and_constraints_that_fit,
    stopping_an_index_pauses_its_groups_and_keeps_their_progress,
    deleting_an_index_removes_its_groups_and_no_others,
    a_kill_during_a_deletion_leaves_nothing_behind,
);

fn from_start() -> PersistentSubscriptionOptions {
    PersistentSubscriptionOptions::default().start_from(StreamPosition::Start)
}

async fn create_group(client: &Client, source: &str, group: &str) {
    client.create_persistent_subscription(source, group, &from_start()).await.unwrap();
}

async fn join(client: &Client, source: &str, group: &str) -> PersistentSubscription {
    client.subscribe_to_persistent_subscription(source, group, &Default::default()).await.unwrap()
}

/// Acks the next event, and returns its label and position.
async fn handle(consumer: &mut PersistentSubscription) -> (String, u64) {
    let event = consumer.next().await.unwrap();
    consumer.ack(&event).await.unwrap();
    (labels(std::slice::from_ref(&event)).remove(0), event.get_original_event().position.commit)
}

async fn await_checkpoint(client: &Client, source: &str, group: &str, position: u64) {
    eventually("the checkpoint is saved", async || {
        let info = client.get_persistent_subscription_info(source, group, &Default::default()).await.unwrap();
        info.stats.last_checkpointed_event_revision >= Some(position)
    })
    .await;
}

async fn park_one(client: &Client, source: &str, group: &str) -> PersistentSubscription {
    let mut consumer = join(client, source, group).await;
    let event = consumer.next().await.unwrap();
    consumer.nack(&event, NakAction::Park, "no").await.unwrap();
    eventually("the event is parked", async || parked(client, source, group).await == 1).await;
    consumer
}

async fn parked(client: &Client, source: &str, group: &str) -> usize {
    let stream = format!("$persistentsubscription-{source}::{group}-parked");
    match collect(client.read_stream(stream, &Default::default()).await).await {
        Err(Error::ResourceNotFound) => 0,
        links => links.unwrap().len(),
    }
}

async fn listed(client: &Client) -> Vec<String> {
    let groups = client.list_all_persistent_subscriptions(&Default::default()).await.unwrap();
    let mut names: Vec<_> =
        groups.iter().map(|info| format!("{}::{}", info.event_source, info.group_name)).collect();
    names.sort();
    names
}

async fn a_new_group_can_be_used_in_every_way_at_once_and_after_a_restart(store: &Store) {
    let mut server = Server::start(store).await;
    for (name, source) in [("whole", "$idx-user-whole"), ("value", "$idx-user-value:nl")] {
        let client = server.client();
        let filter = format!("r => r.position.stream == '{name}'");
        append_orders(&client, name, &["nl"]).await;
        create(&server, CreateIndexRequest { filter, ..by_country(name) }).await;
        create_group(&client, source, "g").await;
        for revision in 0..2 {
            let client = server.client();
            let mut consumer = join(&client, source, "g").await;
            let (label, position) = handle(&mut consumer).await;
            assert_eq!(label, format!("{revision}@{name}"));
            await_checkpoint(&client, source, "g", position).await;
            assert_eq!(listed(&client).await, [format!("{source}::g")]);
            let update = from_start().max_retry_count(3 + revision);
            client.update_persistent_subscription(source, "g", &update).await.unwrap();
            let info =
                client.get_persistent_subscription_info(source, "g", &Default::default()).await.unwrap();
            assert_eq!(info.settings.unwrap().max_retry_count, 3 + revision);
            assert_eq!(info.stats.last_known_event_revision, Some(position));
            append_orders(&client, name, &["nl"]).await;
            server.restart().await;
        }
        let client = server.client();
        client.delete_persistent_subscription(source, "g", &Default::default()).await.unwrap();
        assert_eq!(listed(&client).await, [""; 0]);
    }
}

async fn a_group_needs_an_index_that_exists_and_constraints_that_fit(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    create(&server, by_country("orders")).await;
    for (source, cause) in [
        ("$idx-user-order", "Index '$idx-user-order' does not exist"),
        ("$idx-user-", "Index '$idx-user-' does not exist"),
        ("$idx-user-orders:country=", "Invalid field constraints"),
    ] {
        let refusal = server.client().create_persistent_subscription(source, "g", &from_start()).await;
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(listed(&client).await, [""; 0]);
}

async fn stopping_an_index_pauses_its_groups_and_keeps_their_progress(store: &Store) {
    const SOURCE: &str = "$idx-user-orders:nl";
    let mut server = Server::start(store).await;
    let client = server.client();
    create(&server, by_country("orders")).await;
    create_group(&client, SOURCE, "g").await;
    let mut consumer = join(&client, SOURCE, "g").await;
    append_orders(&client, "order-1", &["de", "nl"]).await;
    assert_eq!(handle(&mut consumer).await.0, "1@order-1");

    manage(&server, "orders", "stop").await;
    append_orders(&client, "order-2", &["de", "nl"]).await;
    eventually("the group says why it waits", async || {
        let info = client.get_persistent_subscription_info(SOURCE, "g", &Default::default()).await.unwrap();
        info.status.contains("is stopped")
    })
    .await;
    manage(&server, "orders", "start").await;
    let (label, position) = handle(&mut consumer).await;
    assert_eq!(label, "1@order-2");
    await_checkpoint(&client, SOURCE, "g", position).await;

    manage(&server, "orders", "stop").await;
    append_orders(&client, "order-3", &["de", "nl"]).await;
    server.restart().await;
    let client = server.client();
    let mut consumer = join(&client, SOURCE, "g").await;
    manage(&server, "orders", "start").await;
    assert_eq!(handle(&mut consumer).await.0, "1@order-3");
}

async fn deleting_an_index_removes_its_groups_and_no_others(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    append_orders(&client, "order-1", &["nl"]).await;
    create(&server, by_country("foo")).await;
    create(&server, by_country("foo-2")).await;
    let mut consumers = Vec::new();
    for source in ["$idx-user-foo", "$idx-user-foo:nl", "$idx-user-foo-2"] {
        create_group(&client, source, "g").await;
        consumers.push(park_one(&client, source, "g").await);
    }
    let filtered = PersistentSubscriptionToAllOptions::default().filter(index("$idx-user-foo:country=nl"));
    client.create_persistent_subscription_to_all("g", &filtered).await.unwrap();
    let mut untouched = consumers.pop().unwrap();
    consumers
        .push(client.subscribe_to_persistent_subscription_to_all("g", &Default::default()).await.unwrap());

    manage(&server, "foo", "delete").await;
    assert_eq!(listed(&client).await, ["$idx-user-foo-2::g"]);
    for consumer in &mut consumers {
        consumer.next().await.unwrap_err();
    }
    assert_eq!(
        parked(&client, "$idx-user-foo", "g").await + parked(&client, "$idx-user-foo:nl", "g").await,
        0
    );
    assert_eq!(parked(&client, "$idx-user-foo-2", "g").await, 1);

    append_data(&client, "order-2", [json!({ "country": "de", "city": "nl" })]).await;
    assert_eq!(handle(&mut untouched).await.0, "0@order-2");
    let city = field("country", "r => r.value.city", IndexFieldType::String);
    create(&server, definition("foo", "", vec![city])).await;
    assert_eq!(found(&client, "$idx-user-foo:nl").await, ["0@order-2"]);
    create_group(&client, "$idx-user-foo:nl", "g").await;
    assert_eq!(handle(&mut join(&client, "$idx-user-foo:nl", "g").await).await.0, "0@order-2");
    eventually("the old entries are gone", async || stored(store, "count(*)", "index_entries").await == 3)
        .await;
}

async fn a_kill_during_a_deletion_leaves_nothing_behind(store: &Store) {
    const GROUPS: usize = 100;
    let mut server = Server::start(store).await;
    let client = server.client();
    append_orders(&client, "order-1", &["nl"; 10_000]).await;
    create(&server, by_country("foo")).await;
    assert_eq!(found(&client, "$idx-user-foo").await.len(), 10_000);
    for group in 0..GROUPS {
        create_group(&client, "$idx-user-foo:nl", &format!("g{group}")).await;
    }
    drop(park_one(&client, "$idx-user-foo:nl", "g99").await);

    let (mut deleter, mut watcher) = (indexes(&server), indexes(&server));
    tokio::spawn(async move { deleter.delete(DeleteIndexRequest { name: "foo".into() }).await });
    while watcher.get(GetIndexRequest { name: "foo".into() }).await.is_ok() {}
    server.kill().await;
    assert_eq!(stored(store, "count(*)", "indexes WHERE state IN ('deleting', 'clearing')").await, 1);
    server.start_again().await;

    let client = server.client();
    eventually("the deletion ends", async || {
        stored(store, "count(*)", "indexes WHERE state = 'deleted'").await == 1
    })
    .await;
    assert_eq!(stored(store, "count(*)", "index_entries").await, 0);
    assert_eq!(listed(&client).await, [""; 0]);
    assert_eq!(parked(&client, "$idx-user-foo:nl", "g99").await, 0);
    create(&server, by_country("foo")).await;
    create_group(&client, "$idx-user-foo:nl", "g99").await;
    assert_eq!(handle(&mut join(&client, "$idx-user-foo:nl", "g99").await).await.0, "0@order-1");
}
