//! Consuming and managing groups.

use std::time::Instant;

use super::*;

on_both_transports!(
    a_group_is_created_changed_listed_and_deleted,
    an_event_is_retried_with_backoff_then_parked_and_replayed,
    single_parked_events_are_replayed_or_discarded,
    deleting_the_parked_stream_releases_the_streams_that_it_held,
    a_paused_group_delivers_nothing_and_shows_its_lag,
    a_seek_moves_a_group_and_its_consumer_rejoins,
    an_extension_holds_off_the_deadline,
    closing_settles_exactly_what_was_acked_and_counts_no_retry,
    a_dropped_consumer_still_sends_its_verdicts,
    links_are_acked_by_their_own_ids,
);

async fn group_of(leat: &Leat, count: usize, options: GroupOptions) -> (Group, Consumer) {
    leat.append("a", count).await;
    let group = leat.client.group("a", "g");
    group.create(NewGroup::new().options(options)).await.unwrap();
    (group, leat.client.consume(Consume::new("a", "g").name("worker")))
}

async fn parked(group: &Group) -> Vec<ParkedEvent> {
    group.parked().try_collect().await.unwrap()
}

async fn a_group_is_created_changed_listed_and_deleted(leat: &mut Leat) {
    let (group, second) = (leat.client.group("$all", "g"), Duration::from_secs(1));
    assert_eq!(kind(group.info().await), ErrorKind::GroupNotFound);
    let filter = Filter::prefixes(FilterField::EventType, ["Paid"]);
    let options = GroupOptions::new().strategy(Strategy::Ordered).backoff(second, 2 * second);
    group.create(NewGroup::new().filter(filter.clone()).options(options)).await.unwrap();
    assert_eq!(kind(group.create(NewGroup::new()).await), ErrorKind::AlreadyExists);

    group.update(GroupOptions::new().max_retries(0).ack_timeout(5 * second)).await.unwrap();
    assert_eq!(
        kind(group.update(GroupOptions::new().strategy(Strategy::Pinned).hold_on_park(true)).await),
        ErrorKind::InvalidArgument
    );
    let info = group.info().await.unwrap();
    let settings = info.settings.unwrap();
    assert_eq!(
        (info.filter, settings.strategy, settings.hold_on_park),
        (Some(filter.clone()), Strategy::Ordered, true)
    );
    assert_eq!(
        (settings.max_retries, settings.ack_timeout, settings.longest_backoff),
        (0, 5 * second, 2 * second)
    );
    group.update(GroupOptions::new().backoff(Duration::ZERO, Duration::ZERO)).await.unwrap();
    assert_eq!(group.info().await.unwrap().settings.unwrap().longest_backoff, Duration::ZERO);

    assert_eq!(
        kind(group.update(GroupOptions::new().ack_timeout(second / 10)).await),
        ErrorKind::InvalidArgument
    );
    group.update(GroupOptions::new().strategy(Strategy::Pinned).ack_timeout(second / 2)).await.unwrap();
    let settings = group.info().await.unwrap().settings.unwrap();
    assert_eq!((settings.hold_on_park, settings.ack_timeout), (false, second / 2));

    let other = leat.client.group("a", "g");
    assert_eq!(kind(other.create(NewGroup::new().filter(filter)).await), ErrorKind::InvalidArgument);
    other.create(NewGroup::new()).await.unwrap();
    let sources = async |only| {
        Vec::from_iter(leat.client.groups(only).await.unwrap().into_iter().map(|info| info.source))
    };
    assert_eq!(sources(None).await, ["$all", "a"]);
    assert_eq!(sources(Some("a")).await, ["a"]);

    let mut consumer = leat.client.consume(Consume::new("a", "g"));
    until(&other, "the consumer has joined", |info| info.consumers.len() == 1).await;
    other.delete().await.unwrap();
    assert_eq!(kind(consumer.next().await.unwrap()), ErrorKind::GroupNotFound);
    assert!(consumer.next().await.is_none());
    assert_eq!(sources(None).await, ["$all"]);
}

async fn an_event_is_retried_with_backoff_then_parked_and_replayed(leat: &mut Leat) {
    let backoff = Duration::from_millis(300);
    let (group, mut consumer) =
        group_of(leat, 1, GroupOptions::new().max_retries(1).backoff(backoff, backoff)).await;
    let first = take(&mut consumer).await;
    let refused_at = Instant::now();
    first.retry("not yet");
    let again = take(&mut consumer).await;
    assert!(refused_at.elapsed() >= backoff);
    assert_eq!(again.retry_count, 1);
    again.retry("never");

    eventually("it is listed as parked", async || parked(&group).await.len() == 1).await;
    let ParkedEvent { number, entry, reason, .. } = parked(&group).await.remove(0);
    assert_eq!((number, &*label(&entry.unwrap())), (0, "0@a"));
    assert!(reason.contains("never"), "{reason}");
    assert_eq!(group.info().await.unwrap().parked, 1);

    group.replay_parked(Selection::All).await.unwrap();
    let replayed = take(&mut consumer).await;
    assert_eq!(label(&replayed.entry), "0@a");
    replayed.ack();
    eventually("nothing is parked", async || parked(&group).await.is_empty()).await;
}

async fn single_parked_events_are_replayed_or_discarded(leat: &mut Leat) {
    let (group, mut consumer) = group_of(leat, 5, GroupOptions::new()).await;
    take(&mut consumer).await.ack();
    for _ in 1..5 {
        take(&mut consumer).await.park(&"é".repeat(600_000));
    }
    let listed = async || {
        Vec::from_iter(parked(&group).await.into_iter().map(|it| (it.number, it.entry.unwrap().offset)))
    };
    eventually("four are parked", async || listed().await == [(0, 1), (1, 2), (2, 3), (3, 4)]).await;

    group.discard_parked(Selection::Only(2)).await.unwrap();
    group.discard_parked(Selection::Before(1)).await.unwrap();
    assert_eq!(listed().await, [(1, 2), (3, 4)]);
    assert_eq!(kind(group.replay_parked(Selection::Only(2)).await), ErrorKind::FailedPrecondition);
    group.replay_parked(Selection::Only(3)).await.unwrap();
    let replayed = take(&mut consumer).await;
    assert_eq!((replayed.entry.offset, &*label(&replayed.entry)), (3, "4@a"));
    replayed.ack();
    eventually("one is left", async || listed().await == [(1, 2)]).await;
}

async fn a_paused_group_delivers_nothing_and_shows_its_lag(leat: &mut Leat) {
    let (group, mut consumer) = group_of(leat, 1, GroupOptions::new()).await;
    let held = take(&mut consumer).await;
    group.pause().await.unwrap();
    leat.append("a", 3).await;
    held.ack();
    until(&group, "the ack is saved", |info| info.checkpoint == Some(0)).await;
    let info = group.info().await.unwrap();
    assert_eq!((info.paused, info.lag.unwrap().events, info.last_offset), (true, 3, Some(3)));
    assert_eq!(
        (info.delivered, info.in_flight, &*info.consumers[0].name, info.consumers[0].window),
        (1, 0, "worker", 100)
    );

    group.resume().await.unwrap();
    for revision in 1..4 {
        let delivery = take(&mut consumer).await;
        assert_eq!(delivery.entry.offset, revision);
        delivery.ack();
    }
    drained(&group).await;
}

async fn a_seek_moves_a_group_and_its_consumer_rejoins(leat: &mut Leat) {
    let (group, mut consumer) = group_of(leat, 2, GroupOptions::new()).await;
    leat.append("a", 1).await;
    let mut ack_from = async |first| {
        let mut created = None;
        for offset in first..3 {
            let delivery = take(&mut consumer).await;
            assert_eq!(delivery.entry.offset, offset);
            created = Some(delivery.entry.event.created);
            delivery.ack();
        }
        drained(&group).await;
        created.unwrap()
    };
    ack_from(0).await;
    group.seek(Start::At(1)).await.unwrap();
    let last_created = ack_from(1).await;
    group.seek_to_time(last_created).await.unwrap();
    ack_from(2).await;
}

async fn an_extension_holds_off_the_deadline(leat: &mut Leat) {
    let (_group, mut consumer) =
        group_of(leat, 2, GroupOptions::new().ack_timeout(Duration::from_secs(3))).await;
    let extended = take(&mut consumer).await;
    extended.extend(Duration::MAX);
    drop(take(&mut consumer).await);
    // Both were sent together, and the earlier would come again first.
    let again = take(&mut consumer).await;
    assert_eq!((again.entry.offset, again.retry_count), (1, 1));
}

async fn closing_settles_exactly_what_was_acked_and_counts_no_retry(leat: &mut Leat) {
    let (group, mut consumer) = group_of(leat, 500, GroupOptions::new()).await;
    for _ in 0..250 {
        take(&mut consumer).await.ack();
    }
    consumer.close().await.unwrap();
    let info = group.info().await.unwrap();
    assert_eq!((info.lag.unwrap().events, info.consumers.len()), (250, 0));

    let next = take(&mut leat.client.consume(Consume::new("a", "g"))).await;
    assert_eq!((next.entry.offset, next.retry_count), (250, 0));
}

async fn a_dropped_consumer_still_sends_its_verdicts(leat: &mut Leat) {
    let (group, mut consumer) = group_of(leat, 2, GroupOptions::new()).await;
    take(&mut consumer).await.ack();
    drop(consumer);
    until(&group, "it has left", |info| info.consumers.is_empty()).await;
    let next = take(&mut leat.client.consume(Consume::new("a", "g"))).await;
    assert_eq!((next.entry.offset, next.retry_count), (1, 1));
}

async fn links_are_acked_by_their_own_ids(leat: &mut Leat) {
    leat.append("order-1", 1).await;
    let group = leat.client.group("$ce-order", "g");
    group.create(NewGroup::new().options(GroupOptions::new().resolve_links(true))).await.unwrap();
    let mut consumer = leat.client.consume(Consume::new("$ce-order", "g"));
    let delivery = take(&mut consumer).await;
    assert_eq!(label(&delivery.entry), "0@order-1");
    delivery.ack();
    drained(&group).await;
}

async fn deleting_the_parked_stream_releases_the_streams_that_it_held(leat: &mut Leat) {
    let (group, mut consumer) = group_of(leat, 3, GroupOptions::new().strategy(Strategy::Ordered)).await;
    for revision in 0..2 {
        let delivery = consumer.next().await.unwrap().unwrap();
        assert_eq!(delivery.entry.event.revision, revision);
        delivery.park("poison");
        eventually("it is parked", async || parked(&group).await.len() == 1).await;
        let info = group.info().await.unwrap();
        assert_eq!((info.in_flight, info.held_streams), (0, 1));
        leat.client.delete_stream("$persistentsubscription-a::g-parked", Expected::Any).await.unwrap();
    }
    assert_eq!(consumer.next().await.unwrap().unwrap().entry.event.revision, 2);
}
