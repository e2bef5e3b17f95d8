use async_trait::async_trait;
use leat_domain::cluster::Fence;
use leat_domain::group::Verdict;
use tokio::time::{Instant, sleep};

use super::rig::*;
use super::*;
use crate::testing::{ANYONE, Fault};

const SECOND: Duration = Duration::from_secs(1);

fn park() -> Verdict {
    Verdict::Park { reason: "poison".into() }
}

async fn lag(rig: &Rig) -> (u64, Option<Duration>) {
    let status = rig.status().await;
    (status.lag_events.unwrap(), status.lag_age)
}

async fn ack_next(consumer: &mut Consumer) {
    let ids = consumer.next().await.unwrap().iter().map(|delivery| delivery.entry.event.id).collect();
    consumer.settler().settle(ids, Verdict::Ack).await;
}

#[tokio::test(start_paused = true)]
async fn an_ack_is_saved_within_a_second_and_at_shutdown() {
    let rig = Rig::with(2).await;
    let mut consumer = rig.join().await;
    ack_next(&mut consumer).await;
    sleep(SECOND).await;
    assert_eq!(rig.storage.saved().floor(), Offset(2));
    rig.append(1).await;
    ack_next(&mut consumer).await;
    rig.node.stop_serving().await;
    assert_eq!(rig.storage.saved().floor(), Offset(3));
    assert_eq!(consumer.next().await, Err(Error::ShuttingDown));
    assert_eq!(rig.groups.status(ANYONE, &group()).await.err(), Some(Error::ShuttingDown));
    assert_eq!(rig.groups.list(ANYONE, None).await.err(), Some(Error::ShuttingDown));
}

#[tokio::test(start_paused = true)]
async fn a_failed_save_is_retried_with_backoff_while_events_flow() {
    let rig = Rig::with(1).await;
    let mut consumer = rig.join().await;
    rig.storage.database.inject("save_group", [Fault::Unavailable, Fault::LosesAnswer].repeat(10));
    ack_next(&mut consumer).await;
    sleep(3 * SECOND).await;
    rig.append(1).await;
    ack_next(&mut consumer).await;
    let state = rig.status().await;
    assert_eq!((state.checkpoint, state.trouble.unwrap().starts_with("saving fails")), (None, true));
    assert!(rig.storage.database.calls("save_group") < 10, "the tries are not spaced out");

    sleep(60 * SECOND).await;
    let state = rig.status().await;
    assert_eq!((state.checkpoint, state.trouble, state.consumers.len()), (Some(Offset(1)), None, 1));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_was_answered_with_an_error_does_not_last() {
    for fault in [Fault::Unavailable, Fault::LosesAnswer] {
        let rig = Rig::with(1).await;
        let mut consumer = rig.join().await;
        rig.storage.database.inject("save_group", [fault]);
        assert!(rig.groups.seek(ANYONE, &group(), Seek::To(Start::End)).await.unwrap_err().is_transient());
        sleep(SECOND).await;
        assert_eq!(rig.storage.saved().floor(), Offset(0));
        assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_load_or_read_is_an_error_or_is_retried() {
    let rig = Rig::with(2).await;
    rig.storage.database.inject("group", [Fault::Unavailable]);
    assert!(rig.groups.status(ANYONE, &group()).await.unwrap_err().is_transient());
    rig.storage.database.inject("scan", [Fault::Refused; 4]);
    assert_eq!(answer_all(&mut rig.join().await, Verdict::Ack).await, [0, 1]);
    assert_eq!(rig.storage.database.calls("scan"), 5);
}

/// A mock cannot wait, so this stands in for a database that takes reads and never answers a write.
struct Silent(crate::ports::MockGroupStore);

#[async_trait]
impl GroupStore for Silent {
    async fn create_group(&self, _: &Fence, _: &GroupRow) -> Result<bool, StoreError> {
        std::future::pending().await
    }
    async fn group(&self, id: &GroupId) -> Result<Option<GroupRow>, StoreError> {
        self.0.group(id).await
    }
    async fn groups(&self, address: Option<String>) -> Result<Vec<GroupRow>, StoreError> {
        self.0.groups(address).await
    }
    async fn save_group(&self, _: &Fence, _: &GroupRow) -> Result<bool, StoreError> {
        std::future::pending().await
    }
    async fn purge_group(&self, _: &Fence, _: &GroupId) -> Result<(), StoreError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_hangs_on_a_silent_database() {
    let rig = Rig::with(1).await;
    let groups = start_groups(&rig.node, Silent(rig.storage.group_store()));
    let (start, other) = (Instant::now(), GroupId::new(SOURCE, "other").unwrap());
    assert_eq!(groups.create(ANYONE, &other, new_group(SOURCE)).await, Err(timed_out()));
    assert_eq!(groups.delete(ANYONE, &group()).await, Err(timed_out()));
    assert_eq!(groups.set_paused(ANYONE, &group(), true).await, Err(timed_out()));
    assert_eq!(start.elapsed(), 3 * STEP_TIMEOUT);
    rig.node.cluster.tasks().stop(Stage::Serving, SECOND).await;
    assert!(start.elapsed() <= 3 * STEP_TIMEOUT + SECOND);
}

#[tokio::test(start_paused = true)]
async fn idle_groups_cause_no_database_traffic() {
    let rig = Rig::with(1).await;
    let mut consumers = Vec::new();
    for n in 0..1_000 {
        let id = GroupId::new("quiet", &n.to_string()).unwrap();
        rig.groups.create(ANYONE, &id, new_group("quiet")).await.unwrap();
        consumers
            .push(rig.groups.join(ANYONE, &id, ConsumerOptions { window: 1, name: None }).await.unwrap());
    }
    sleep(10 * SECOND).await;
    rig.storage.database.disk().faults.calls.clear();
    rig.append(1).await;
    sleep(120 * SECOND).await;
    let mut calls = rig.storage.database.disk().faults.calls.clone();
    calls.retain(|&method, _| !["head", "prune_commits"].contains(&method));
    assert_eq!(calls, [("swap", 1)].into(), "the node's own polls aside, the append is the only call");
    assert!(rig.storage.database.calls("head") < 1_000);
}

#[tokio::test(start_paused = true)]
async fn pause_and_seek_are_stored_and_lag_counts_all_that_is_unfinished() {
    let rig = Rig::with(2).await;
    rig.storage.database.disk().now = Timestamp(0).plus(5 * SECOND);
    rig.append(20).await;
    rig.storage.database.disk().now = Timestamp(0).plus(6 * SECOND);
    let _consumer = rig.join().await;
    sleep(SECOND).await;
    assert_eq!(lag(&rig).await, (22, Some(6 * SECOND)));
    rig.groups.seek(ANYONE, &group(), Seek::Time(Timestamp(0).plus(SECOND))).await.unwrap();
    rig.groups.set_paused(ANYONE, &group(), true).await.unwrap();
    assert_eq!(lag(&rig).await, (20, Some(SECOND)));
    rig.node.stop_serving().await;
    rig.node.cluster.leave().await;

    let rig = Rig::on(&rig.storage).await;
    let mut consumer = rig.join().await;
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [0; 0]);
    rig.groups.set_paused(ANYONE, &group(), false).await.unwrap();
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, Vec::from_iter(2..22));
    assert_eq!(lag(&rig).await, (0, None));
}

#[tokio::test(start_paused = true)]
async fn one_parked_event_can_be_replayed_or_discarded() {
    let rig = Rig::with(4).await;
    let mut consumer = rig.join().await;
    answer_all(&mut consumer, park()).await;
    rig.groups.discard_parked(ANYONE, &group(), Selection::Only(Offset(1))).await.unwrap();
    rig.groups.replay_parked(ANYONE, &group(), Selection::Only(Offset(2))).await.unwrap();
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [2]);
    assert_eq!(rig.groups.status(ANYONE, &group()).await.unwrap().parked, 2);
    let again = rig.groups.replay_parked(ANYONE, &group(), Selection::Only(Offset(1))).await;
    assert_eq!(again, Err(refused(&group(), GroupError::NotParked(Offset(1)))));
    rig.groups.replay_parked(ANYONE, &group(), Selection::All).await.unwrap();
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [0, 3]);
    assert!(rig.storage.parked().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_read_only_a_little_ahead_of_a_consumer_and_each_page_once() {
    let rig = Rig::with(5_500).await;
    let before = rig.storage.database.calls("scan");
    let scans = || rig.storage.database.calls("scan") - before;
    let mut consumer = rig.join().await;
    sleep(SECOND).await;
    assert_eq!(scans(), 3);
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, Vec::from_iter(0..5_500));
    assert_eq!(scans(), 6);
}

/// Runs a server until `life` ends, and then stops all its tasks where they are.
fn live(storage: &Storage, life: impl AsyncFnOnce(Rig)) {
    storage.database.disk().faults = Default::default();
    let _dropped_outside_the_lock = std::mem::take(&mut storage.database.disk().nodes);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async { life(Rig::on(storage).await).await });
}

/// Kills `step` after none of its calls to the database, after one, and so on until it has made them all.
fn kill_at_each_call(parked: bool, step: impl AsyncFn(&Rig, &mut Consumer), check: impl AsyncFn(Rig)) {
    for calls in 0.. {
        let storage = Storage::default();
        live(&storage, async |rig| {
            rig.append(3).await;
            rig.groups.create(ANYONE, &group(), new_group(SOURCE)).await.unwrap();
            if parked {
                answer_all(&mut rig.join().await, park()).await;
            }
        });
        live(&storage, async |rig| {
            let mut consumer = rig.join().await;
            storage.database.disk().faults.calls_left = Some(calls);
            step(&rig, &mut consumer).await;
        });
        let made_all = !storage.database.disk().faults.is_down;
        live(&storage, &check);
        if made_all {
            return assert!(calls > 3);
        }
    }
}

#[test]
fn a_kill_at_any_step_of_parking_leaves_each_event_parked_once() {
    let park_all = async |_: &Rig, consumer: &mut Consumer| _ = answer_all(consumer, park()).await;
    kill_at_each_call(false, park_all, async |rig| {
        sleep(SECOND).await;
        assert_eq!(rig.storage.parked().len() as u64, rig.storage.saved().floor().0, "with no consumer yet");
        answer_all(&mut rig.join().await, park()).await;
        assert_eq!(rig.storage.parked(), ["0@order-1", "1@order-1", "2@order-1"]);
    });
}

#[test]
fn a_kill_at_any_step_of_a_replay_loses_no_event() {
    // The replayed events fail again, so each must end up parked, once.
    let replay = async |rig: &Rig, consumer: &mut Consumer| {
        _ = rig.groups.replay_parked(ANYONE, &group(), Selection::All).await;
        answer_all(consumer, park()).await;
    };
    kill_at_each_call(true, replay, async |rig| {
        answer_all(&mut rig.join().await, park()).await;
        assert_eq!(rig.storage.parked(), ["0@order-1", "1@order-1", "2@order-1"]);
    });
}

#[test]
fn a_kill_at_any_step_of_a_deletion_leaves_all_or_nothing() {
    let delete = async |rig: &Rig, _: &mut Consumer| _ = rig.groups.delete(ANYONE, &group()).await;
    kill_at_each_call(true, delete, async |rig| {
        sleep(SECOND).await;
        let rows = rig.storage.rows().values().map(|row| row.deleted).collect::<Vec<_>>();
        assert!(matches!((&rows[..], rig.storage.parked().len()), ([false], 3) | ([], 0)), "{rows:?}");
    });
}

#[tokio::test(start_paused = true)]
async fn deleting_an_index_removes_exactly_its_groups() {
    let rig = Rig::with(1).await;
    let model = rig.storage.rows()[&group()].clone();
    for (address, source) in [
        ("$all", "$idx-user-foo"),
        ("$idx-user-foo", "$idx-user-foo"),
        ("$idx-user-foo:red", "$idx-user-foo:red"),
        ("$idx-user-foo-2", "$idx-user-foo-2"),
    ] {
        let id = GroupId::new(address, "workers").unwrap();
        let definition = Definition {
            source: Source::named(source).unwrap(),
            ..Definition::decode(&model.definition).unwrap()
        };
        rig.storage
            .rows()
            .insert(id.clone(), GroupRow { id, definition: definition.encode(), ..model.clone() });
    }
    let on_all = GroupId::new("$all", "workers").unwrap();
    let mut consumer =
        rig.groups.join(ANYONE, &on_all, ConsumerOptions { window: 1, name: None }).await.unwrap();
    for _ in 0..2 {
        rig.groups.delete_on_index(&Caller::Internal, "foo").await.unwrap();
    }
    assert_eq!(consumer.next().await, Err(refused(&on_all, GroupError::Dropped)));
    let left: Vec<String> = rig.storage.rows().keys().map(|id| id.address().to_owned()).collect();
    assert_eq!(left, ["$idx-user-foo-2", SOURCE]);
}

#[tokio::test(start_paused = true)]
async fn shed_payloads_are_read_again_and_an_event_that_is_gone_by_then_is_finished() {
    let rig = Rig::with(0).await;
    for number in 0..30_u8 {
        let event = crate::testing::new_event(vec![number; 50_000]);
        crate::testing::append(&rig.node, SOURCE, vec![event]).await.unwrap();
    }
    let mut consumer = rig.join().await;
    sleep(SECOND).await;
    let memory = rig.node.log.memory();
    assert!(memory.used(crate::Holder::Pages) > 1_000_000);
    let pressure = memory.charge(crate::Holder::Tail, memory.limit(crate::Holder::Tail));
    sleep(2 * SECOND).await;
    assert_eq!(memory.used(crate::Holder::Pages), 0);
    drop(pressure);

    for commit in &mut rig.storage.database.disk().commits {
        commit.events.retain(|event| event.revision.0 != 3);
    }
    for number in (0..30).filter(|&number| number != 3) {
        let entry = consumer.next().await.unwrap().remove(0).entry;
        assert!(entry.event.data == vec![number; 50_000], "event {number}");
        consumer.settler().settle(vec![entry.event.id], Verdict::Ack).await;
    }
    sleep(SECOND).await;
    assert_eq!(rig.storage.saved().floor(), Offset(30));
}
