use async_trait::async_trait;
use leat_domain::group::Verdict;
use tokio::time::{Instant, sleep};

use super::rig::*;
use super::*;
use crate::ports::Version;

const ANYONE: &Caller = &Caller::Anonymous;
const SECOND: Duration = Duration::from_secs(1);

fn park() -> Verdict {
    Verdict::Park { reason: "poison".into() }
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
    rig.groups.close().await;
    assert_eq!(rig.storage.saved().floor(), Offset(3));
    assert_eq!(consumer.next().await, Err(Error::ShuttingDown));
    assert_eq!(rig.groups.info(ANYONE, &group()).await.err(), Some(Error::ShuttingDown));
    assert_eq!(rig.groups.list(ANYONE, None).await.err(), Some(Error::ShuttingDown));
}

#[tokio::test(start_paused = true)]
async fn a_failed_save_is_retried_with_backoff_while_events_flow() {
    let rig = Rig::with(1).await;
    let mut consumer = rig.join().await;
    rig.storage.disk().faults = [Fault::Fails, Fault::LosesAnswer].repeat(10).into();
    ack_next(&mut consumer).await;
    sleep(3 * SECOND).await;
    rig.append(1).await;
    ack_next(&mut consumer).await;
    let state = rig.state().await;
    assert_eq!((state.checkpoint, state.trouble.unwrap().starts_with("saving fails")), (None, true));
    assert!(rig.storage.disk().faults.len() > 10, "the tries are not spaced out");

    sleep(60 * SECOND).await;
    let state = rig.state().await;
    assert_eq!((state.checkpoint, state.trouble, state.consumers.len()), (Some(Offset(1)), None, 1));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_was_answered_with_an_error_does_not_last() {
    for fault in [Fault::Fails, Fault::LosesAnswer] {
        let rig = Rig::with(1).await;
        let mut consumer = rig.join().await;
        rig.storage.disk().faults.push_back(fault);
        assert!(rig.groups.seek(ANYONE, &group(), Seek::To(Start::End)).await.unwrap_err().is_transient());
        sleep(SECOND).await;
        assert_eq!(rig.storage.saved().floor(), Offset(0));
        assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_load_or_read_is_an_error_or_is_retried() {
    let rig = Rig::with(2).await;
    rig.storage.disk().faults.push_back(Fault::Fails);
    assert!(rig.groups.info(ANYONE, &group()).await.unwrap_err().is_transient());
    rig.storage.disk().failing_scans = 4;
    assert_eq!(answer_all(&mut rig.join().await, Verdict::Ack).await, [0, 1]);
    assert_eq!(rig.storage.disk().failing_scans, 0);
}

/// A mock cannot wait, so this stands in for a database that takes reads and never answers a write.
struct Silent(crate::ports::MockGroupStore);

#[async_trait]
impl GroupStore for Silent {
    async fn create_group(&self, _: &GroupRow) -> Result<bool, StoreError> {
        std::future::pending().await
    }
    async fn group(&self, id: &GroupId) -> Result<Option<GroupRow>, StoreError> {
        self.0.group(id).await
    }
    async fn groups(&self, address: Option<String>) -> Result<Vec<GroupRow>, StoreError> {
        self.0.groups(address).await
    }
    async fn save_group(&self, _: &GroupRow, _: Version) -> Result<bool, StoreError> {
        std::future::pending().await
    }
    async fn purge_group(&self, _: &GroupId) -> Result<(), StoreError> {
        std::future::pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_hangs_on_a_silent_database() {
    let rig = Rig::with(1).await;
    let groups = Groups::start(rig.log, Arc::new(Silent(rig.storage.group_store()))).await.unwrap();
    let (start, other) = (Instant::now(), GroupId::new(SOURCE, "other").unwrap());
    assert_eq!(groups.create(ANYONE, &other, new_group(Settings::default())).await, Err(timed_out()));
    assert_eq!(groups.delete(ANYONE, &group()).await, Err(timed_out()));
    assert_eq!(groups.set_paused(ANYONE, &group(), true).await, Err(timed_out()));
    assert_eq!(start.elapsed(), 3 * STEP_TIMEOUT);
    groups.close().await;
    assert!(start.elapsed() <= 3 * STEP_TIMEOUT + CLOSE_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn idle_groups_cause_no_database_traffic() {
    let rig = Rig::with(1).await;
    let mut consumers = Vec::new();
    for n in 0..1_000 {
        let id = GroupId::new("quiet", &n.to_string()).unwrap();
        let group = NewGroup { source: Source::named("quiet").unwrap(), ..new_group(Settings::default()) };
        rig.groups.create(ANYONE, &id, group).await.unwrap();
        consumers
            .push(rig.groups.join(ANYONE, &id, ConsumerOptions { window: 1, name: None }).await.unwrap());
    }
    sleep(10 * SECOND).await;
    rig.storage.disk().calls = 0;
    rig.append(1).await;
    sleep(120 * SECOND).await;
    assert_eq!(rig.storage.disk().calls, 1, "the append is the only call");
}

#[tokio::test(start_paused = true)]
async fn pause_and_seek_are_stored_and_lag_counts_all_that_is_unfinished() {
    let rig = Rig::with(2).await;
    sleep(5 * SECOND).await;
    rig.append(20).await;
    let _consumer = rig.join().await;
    sleep(SECOND).await;
    assert_eq!(rig.groups.lag(ANYONE, &group()).await, Ok(Lag { events: 22, age: Some(6 * SECOND) }));
    rig.groups.seek(ANYONE, &group(), Seek::Time(Timestamp(0).plus(SECOND))).await.unwrap();
    rig.groups.set_paused(ANYONE, &group(), true).await.unwrap();
    assert_eq!(rig.groups.lag(ANYONE, &group()).await, Ok(Lag { events: 20, age: Some(SECOND) }));
    rig.groups.close().await;

    let rig = Rig::on(&rig.storage).await;
    let mut consumer = rig.join().await;
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [0; 0]);
    rig.groups.set_paused(ANYONE, &group(), false).await.unwrap();
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, Vec::from_iter(2..22));
    assert_eq!(rig.groups.lag(ANYONE, &group()).await, Ok(Lag { events: 0, age: None }));
}

#[tokio::test(start_paused = true)]
async fn one_parked_event_can_be_replayed_or_discarded() {
    let rig = Rig::with(4).await;
    let mut consumer = rig.join().await;
    answer_all(&mut consumer, park()).await;
    rig.groups.discard_parked(ANYONE, &group(), Selection::Only(Offset(1))).await.unwrap();
    rig.groups.replay_parked(ANYONE, &group(), Selection::Only(Offset(2))).await.unwrap();
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [2]);
    assert_eq!(rig.groups.info(ANYONE, &group()).await.unwrap().parked, 2);
    let again = rig.groups.replay_parked(ANYONE, &group(), Selection::Only(Offset(1))).await;
    assert_eq!(again, Err(refused(&group(), GroupError::NotParked(Offset(1)))));
    rig.groups.replay_parked(ANYONE, &group(), Selection::All).await.unwrap();
    assert_eq!(answer_all(&mut consumer, Verdict::Ack).await, [0, 3]);
    assert!(rig.storage.parked().is_empty());
}

/// Runs a server until `life` ends, and then stops all its tasks where they are.
fn live<T>(storage: &Storage, writes: Option<usize>, life: impl AsyncFnOnce(Rig) -> T) -> T {
    storage.disk().writes_left = writes;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async { life(Rig::on(storage).await).await })
}

/// Kills `step` after none of its writes, after one, and so on until it has made them all.
fn kill_at_each_write(parked: bool, step: impl AsyncFn(Rig), check: impl AsyncFn(Rig)) {
    for writes in 0.. {
        let storage = Storage::default();
        live(&storage, None, async |rig| {
            rig.append(3).await;
            rig.groups.create(ANYONE, &group(), new_group(Settings::default())).await.unwrap();
            if parked {
                answer_all(&mut rig.join().await, park()).await;
            }
        });
        live(&storage, Some(writes), &step);
        let made_all = storage.disk().writes_left > Some(0);
        live(&storage, None, &check);
        if made_all {
            return assert!(writes > 3);
        }
    }
}

#[test]
fn a_kill_at_any_step_of_parking_leaves_each_event_parked_once() {
    let park_all = async |rig: Rig| _ = answer_all(&mut rig.join().await, park()).await;
    kill_at_each_write(false, park_all, async |rig| {
        sleep(SECOND).await;
        assert_eq!(rig.storage.parked().len() as u64, rig.storage.saved().floor().0, "with no consumer yet");
        answer_all(&mut rig.join().await, park()).await;
        assert_eq!(rig.storage.parked(), ["0@order-1", "1@order-1", "2@order-1"]);
    });
}

#[test]
fn a_kill_at_any_step_of_a_replay_loses_no_event() {
    // The replayed events fail again, so each must end up parked, once.
    let replay = async |rig: Rig| {
        _ = rig.groups.replay_parked(ANYONE, &group(), Selection::All).await;
        answer_all(&mut rig.join().await, park()).await;
    };
    kill_at_each_write(true, replay, async |rig| {
        answer_all(&mut rig.join().await, park()).await;
        assert_eq!(rig.storage.parked(), ["0@order-1", "1@order-1", "2@order-1"]);
    });
}

#[test]
fn a_kill_at_any_step_of_a_deletion_leaves_all_or_nothing() {
    let delete = async |rig: Rig| _ = rig.groups.delete(ANYONE, &group()).await;
    kill_at_each_write(true, delete, async |rig| {
        sleep(SECOND).await;
        let rows = rig.storage.disk().rows.values().map(|row| row.deleted).collect::<Vec<_>>();
        assert!(matches!((&rows[..], rig.storage.parked().len()), ([false], 3) | ([], 0)), "{rows:?}");
    });
}

#[tokio::test(start_paused = true)]
async fn deleting_an_index_removes_exactly_its_groups() {
    let rig = Rig::with(1).await;
    let model = rig.storage.disk().rows[&group()].clone();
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
            .disk()
            .rows
            .insert(id.clone(), GroupRow { id, definition: definition.encode(), ..model.clone() });
    }
    let on_all = GroupId::new("$all", "workers").unwrap();
    let mut consumer =
        rig.groups.join(ANYONE, &on_all, ConsumerOptions { window: 1, name: None }).await.unwrap();
    for _ in 0..2 {
        rig.groups.delete_on_index(&Caller::Internal, "foo").await.unwrap();
    }
    assert_eq!(consumer.next().await, Err(refused(&on_all, GroupError::Dropped)));
    let left: Vec<String> = rig.storage.disk().rows.keys().map(|id| id.address().to_owned()).collect();
    assert_eq!(left, ["$idx-user-foo-2", SOURCE]);
}
