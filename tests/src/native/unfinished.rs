//! Which event holds a group up, and settling it by its position.

use super::*;

on_both_transports!(
    the_blocking_event_is_named_and_skipped_without_a_redelivery,
    a_group_without_consumers_names_and_settles_its_next_events,
);

async fn the_blocking_event_is_named_and_skipped_without_a_redelivery(leat: &mut Leat) {
    leat.append("a-1", 2).await;
    leat.append("a-2", 1).await;
    let group = leat.client.group("$ce-a", "g");
    let options = GroupOptions::new().strategy(Strategy::Ordered).resolve_links(true);
    group.create(NewGroup::new().options(options.ack_timeout(Duration::from_secs(600)))).await.unwrap();
    let mut consumer = leat.client.consume(Consume::new("$ce-a", "g").name("worker"));
    let (poison, other) = (take(&mut consumer).await, take(&mut consumer).await);
    poison.retry("no such account");
    let poison = take(&mut consumer).await;

    let oldest = group.info().await.unwrap().oldest;
    let states: Vec<_> = oldest.iter().map(|event| event.state).collect();
    assert_eq!(states, [UnfinishedState::InFlight, UnfinishedState::Waiting, UnfinishedState::InFlight]);
    let first = &oldest[0];
    assert_eq!((first.stream.as_deref(), first.revision), (Some("a-1"), Some(0)));
    assert_eq!((first.position, first.retry_count), (poison.entry.event.position, 1));
    assert_eq!(
        (first.consumer.as_deref(), first.last_reason.as_deref()),
        (Some("worker"), Some("no such account"))
    );
    assert!(first.created <= first.since.unwrap() + Duration::from_secs(1) && first.since < first.due);

    group.skip(first.position).await.unwrap();
    assert_eq!(kind(group.skip(first.position).await), ErrorKind::FailedPrecondition);
    let next = take(&mut consumer).await;
    assert_eq!(label(&next.entry), "1@a-1");
    group.park(next.entry.event.position, "bad total").await.unwrap();
    let parked: Vec<ParkedEvent> = group.parked().try_collect().await.unwrap();
    assert_eq!(
        Vec::from_iter(parked.iter().map(|event| (event.revision, &*event.reason))),
        [(1, "bad total")]
    );
    other.ack();
    drained(&group).await;
    let info = group.info().await.unwrap();
    assert_eq!((info.delivered, info.oldest), (4, Vec::new()));
}

async fn a_group_without_consumers_names_and_settles_its_next_events(leat: &mut Leat) {
    leat.append("other", 3).await;
    leat.append("a", 12).await;
    let group = leat.client.group("a", "g");
    group.create(NewGroup::new()).await.unwrap();
    let oldest = group.info().await.unwrap().oldest;
    assert_eq!(Vec::from_iter(oldest.iter().map(|event| event.revision.unwrap())), Vec::from_iter(0..10));
    assert_eq!(kind(group.skip(1).await), ErrorKind::FailedPrecondition);
    group.skip(oldest[2].position).await.unwrap();
    group.park(oldest[0].position, "").await.unwrap();

    leat.server.kill().await;
    leat.server.start_again().await;
    let client = Client::connect(&leat.transport.url(leat.server.address())).await.unwrap();
    let info = client.group("a", "g").info().await.unwrap();
    assert_eq!((info.parked, info.lag.unwrap().events, info.oldest[0].revision), (1, 10, Some(1)));
    let mut consumer = client.consume(Consume::new("a", "g"));
    for revision in [1, 3, 4] {
        assert_eq!(take(&mut consumer).await.entry.event.revision, revision);
    }
}
