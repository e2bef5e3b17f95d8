//! Groups on several nodes.

use leat_domain::cluster::{LEASE, NodeId, Role};
use leat_domain::group::Verdict;
use tokio::time::{sleep, timeout};

use super::rig::*;
use super::*;
use crate::testing::ANYONE;

fn owner(rig: &Rig, id: &GroupId) -> Option<NodeId> {
    rig.storage.database.disk().nodes.owner(&Role::Group(id.clone()))
}

/// The node that has the group, and another.
async fn two_nodes(events: usize) -> (Rig, Rig) {
    let first = Rig::with(events).await;
    let second = Rig::on(&first.storage).await;
    sleep(LEASE).await;
    first.status().await;
    if owner(&first, &group()) == Some(first.node.cluster.id()) { (first, second) } else { (second, first) }
}

async fn take(consumer: &mut Consumer) -> (Vec<u64>, Vec<leat_domain::EventId>) {
    consumer
        .next()
        .await
        .unwrap()
        .iter()
        .map(|delivery| (delivery.entry.offset.0, delivery.entry.event.id))
        .unzip()
}

#[tokio::test(start_paused = true)]
async fn consumers_on_different_nodes_share_a_group() {
    let (owning, other) = two_nodes(0).await;
    let (mut near, mut far) = (owning.join().await, other.join().await);
    other.append(100).await;
    let (mut all, far) =
        tokio::join!(answer_all(&mut near, Verdict::Ack), answer_all(&mut far, Verdict::Ack));
    assert!(!all.is_empty() && !far.is_empty());
    all.extend(far);
    all.sort_unstable();
    assert_eq!((all, other.status().await.checkpoint), (Vec::from_iter(0..100), Some(Offset(99))));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_follows_its_group_when_the_owner_stops_and_gets_only_what_it_had_not_acked() {
    let (owning, other) = two_nodes(3).await;
    let mut consumer = other.join().await;
    let (_, ids) = take(&mut consumer).await;
    consumer.settler().settle(ids[..2].into(), Verdict::Ack).await;
    sleep(Duration::from_millis(1)).await;
    owning.node.stop_serving().await;
    owning.node.cluster.leave().await;
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_stops_passes_on_its_consumers_last_acks_and_has_no_event_blamed() {
    let (owning, other) = two_nodes(2).await;
    let mut consumer = other.join().await;
    let (_, ids) = take(&mut consumer).await;
    consumer.settler().settle(ids[..1].into(), Verdict::Ack).await;
    other.node.stop_serving().await;
    assert_eq!(consumer.next().await, Err(Error::ShuttingDown));
    let redelivered = owning.join().await.next().await.unwrap();
    assert_eq!(Vec::from_iter(redelivered.iter().map(|it| (it.entry.offset.0, it.retry_count))), [(1, 0)]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_was_evicted_can_neither_save_nor_park() {
    let (owning, other) = two_nodes(1).await;
    let (mut stranded, mut consumer) = (owning.join().await, other.join().await);
    let (_, ids) = take(&mut stranded).await;
    owning.storage.database.disk().nodes.cut_off.insert(owning.node.cluster.id());
    assert_eq!(take(&mut consumer).await.0, [0]);

    other.append(4).await;
    stranded.settler().settle(ids, Verdict::Park { reason: "too late".into() }).await;
    assert!(stranded.next().await.unwrap_err().is_transient());
    assert_eq!((other.storage.saved().floor(), other.storage.parked()), (Offset(0), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_group_delivers_nothing_while_its_nodes_lease_has_lapsed() {
    let rig = Rig::with(0).await;
    let mut consumer = rig.join().await;
    rig.storage.database.disk().nodes.cut_off.insert(rig.node.cluster.id());
    sleep(LEASE).await;
    rig.append(1).await;
    assert!(timeout(10 * LEASE, consumer.next()).await.is_err());
    rig.storage.database.disk().nodes.cut_off.clear();
    assert_eq!(take(&mut consumer).await.0, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_node_takes_its_share_of_the_groups_but_none_that_has_events_in_flight() {
    let first = Rig::with(1).await;
    let mut consumers = Vec::new();
    for n in 0..80 {
        let id = GroupId::new(SOURCE, &n.to_string()).unwrap();
        let settings = Settings { ack_timeout: Duration::from_secs(86_400), ..Settings::default() };
        first.groups.create(ANYONE, &id, NewGroup { settings, ..new_group(SOURCE) }).await.unwrap();
        let mut consumer =
            first.groups.join(ANYONE, &id, ConsumerOptions { window: 5, name: None }).await.unwrap();
        let (_, ids) = take(&mut consumer).await;
        if n < 40 {
            consumer.settler().settle(ids, Verdict::Ack).await;
        }
        consumers.push((id, consumer));
    }
    let second = Rig::on(&first.storage).await;
    sleep(2 * LEASE).await;
    first.append(1).await;
    let mut moved = [0, 0];
    for (n, (id, consumer)) in consumers.iter_mut().enumerate() {
        assert_eq!(take(consumer).await.0, [1]);
        moved[n / 40] += usize::from(owner(&first, id) == Some(second.node.cluster.id()));
    }
    assert!(matches!(moved, [1..40, 0]), "{moved:?}");
}

#[tokio::test(start_paused = true)]
async fn progress_from_before_a_rewind_is_never_saved() {
    let (owning, other) = two_nodes(1).await;
    other.append(1).await;
    let mut consumer = other.join().await;
    let (_, ids) = take(&mut consumer).await;
    owning.storage.database.disk().commits.pop();
    consumer.settler().settle(ids, Verdict::Park { reason: "saved at once".into() }).await;
    assert_eq!(consumer.next().await, Err(Error::Rewound));
    other.append(1).await;
    assert_eq!(answer_all(&mut other.join().await, Verdict::Ack).await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_list_asks_the_owner_and_marks_a_group_whose_node_cannot_be_reached() {
    let (owning, other) = two_nodes(3).await;
    let _consumer = owning.join().await;
    let listed = async || other.groups.list(ANYONE, None).await.unwrap().remove(0).1.unwrap();
    let status = listed().await;
    assert_eq!((status.is_unreachable, status.consumers.len(), status.lag_events), (false, 1, Some(3)));

    other.storage.database.disk().nodes.unreachable.insert(owning.node.cluster.id());
    let status = listed().await;
    assert_eq!((status.is_unreachable, status.consumers.len(), status.lag_events), (true, 0, Some(3)));
    assert!(status.trouble.unwrap().contains("cannot be reached"));
}

#[tokio::test(start_paused = true)]
async fn a_list_loads_and_claims_no_group_and_measures_streams_together() {
    let first = Rig::on(&Storage::default()).await;
    for number in 0..100 {
        let source = format!("order-{number:03}");
        crate::testing::fill(&first.node, &source, number % 4).await;
        first
            .groups
            .create(ANYONE, &GroupId::new(&source, "workers").unwrap(), new_group(&source))
            .await
            .unwrap();
    }
    sleep(LEASE).await;
    let database = &first.storage.database;
    let costs = || {
        let claims = database.disk().nodes.claim_count;
        (claims, ["group", "scan", "counters", "fetch"].map(|method| database.calls(method)))
    };
    let (claims, [loads, scans, counters, fetches]) = costs();

    let listed = first.groups.list(ANYONE, None).await.unwrap();
    assert_eq!(costs(), (claims, [loads, scans, counters + 1, fetches + 1]));
    assert!(first.groups.0.tasks().is_empty());
    let lags: Vec<_> = listed.into_iter().map(|(_, status)| status.unwrap().lag_events).collect();
    assert_eq!(lags, Vec::from_iter((0..100).map(|number| Some(number % 4))));
}
