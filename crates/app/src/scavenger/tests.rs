use std::sync::Mutex;

use leat_domain::Timestamp;

use super::*;
use crate::ports::MockScavengeStore;
use crate::testing::*;

/// Streams `a` and `b`, truncated before 2, which the store lists one at a time.
#[derive(Clone, Default)]
struct Rig {
    database: Database,
    saved: Arc<Mutex<Option<Scavenge>>>,
    swept: Arc<Mutex<Vec<String>>>,
    envelopes_expired_before: Arc<Mutex<Timestamp>>,
}

impl Rig {
    async fn new() -> Self {
        let rig = Self::default();
        let log = rig.database.node().await;
        for name in ["a", "b"] {
            fill(&log, name, 3).await;
            set_metadata(&log, name, r#"{"$tb":2}"#).await;
        }
        rig
    }

    async fn start(&self, every: Option<Duration>) -> Scavenger {
        let mut store = MockScavengeStore::new();
        let [a, b, c, d, e] = std::array::from_fn(|_| self.clone());
        store.expect_load_scavenge().returning(move || Ok(a.saved()));
        store.expect_save_scavenge().returning(move |fence, new| {
            b.database.fenced("save", fence, || *b.saved.lock().unwrap() = Some(new.clone()))
        });
        store.expect_ruled_streams().returning(move |after, _| {
            c.database.call("list", |_| {
                ["a", "b"].map(stream).into_iter().filter(|s| Some(s) > after.as_ref()).take(1).collect()
            })
        });
        store.expect_remove_hidden().returning(move |fence, hidden, _| {
            let what = format!("{} {}..{}", hidden.stream, hidden.revisions.start, hidden.revisions.end);
            d.database.fenced("remove", fence, || d.swept.lock().unwrap().push(what)).map(|()| 2)
        });
        store.expect_remove_expired().returning(move |fence, now, _| {
            *e.envelopes_expired_before.lock().unwrap() = now;
            e.database.fenced("expire", fence, || 1)
        });
        let node = self.database.node().await;
        Scavenger::start(Arc::new(store), &node.cluster, node.log, node.gate, every)
    }

    fn saved(&self) -> Option<Scavenge> {
        self.saved.lock().unwrap().clone()
    }

    /// What has been swept once every task is idle.
    async fn swept(&self) -> Vec<String> {
        sleep(Duration::from_secs(10)).await;
        self.swept.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn a_scavenge_outlasts_an_outage() {
    let rig = Rig::new().await;
    let scavenger = rig.start(None).await;
    rig.database.inject("remove", [Fault::Unavailable; 3]);
    let Ok(ScavengeStart::Started(id)) = scavenger.begin(ANYONE).await else { panic!("not started") };
    assert_eq!(scavenger.begin(ANYONE).await, Ok(ScavengeStart::AlreadyRunning(id)));
    assert_eq!(rig.swept().await, ["a 0..2", "b 0..2"]);
    assert_eq!(rig.saved().map(|saved| (saved.removed, saved.ended.is_some())), Some((5, true)));
}

#[tokio::test(start_paused = true)]
async fn a_scavenge_that_shows_as_ended_cannot_be_stopped_and_keeps_no_other_from_starting() {
    for stops in [false, true] {
        let rig = Rig::new().await;
        let (done_through, id) = (Some(stream("b")), Uuid::new_v4());
        *rig.saved.lock().unwrap() =
            Some(Scavenge { id, done_through, removed: 0, ended: None, interruption: None });
        rig.database.inject("save", [Fault::LosesAnswer]);
        let scavenger = rig.start(None).await;
        while scavenger.latest(ANYONE).await.unwrap().unwrap().ended.is_none() {
            tokio::task::yield_now().await;
        }
        if stops {
            assert_eq!(scavenger.stop(ANYONE, None).await, Ok(None));
        } else {
            assert!(matches!(scavenger.begin(ANYONE).await, Ok(ScavengeStart::Started(_))));
            assert_eq!(rig.swept().await, ["a 0..2", "b 0..2"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_scavenge_resumes_where_it_was() {
    let rig = Rig::new().await;
    *rig.saved.lock().unwrap() = Some(Scavenge {
        id: Uuid::new_v4(),
        done_through: Some(stream("a")),
        removed: 0,
        ended: None,
        interruption: None,
    });
    let _scavenger = rig.start(None).await;
    assert_eq!(rig.swept().await, ["b 0..2"]);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_was_not_stored_is_an_error_and_a_stop_lasts() {
    let rig = Rig::new().await;
    let scavenger = rig.start(None).await;
    rig.database.inject("save", [Fault::Unavailable]);
    assert_eq!(scavenger.begin(ANYONE).await, Err(outage().into()));
    rig.database.inject("list", [Fault::Unavailable; 2]);
    let Ok(ScavengeStart::Started(id)) = scavenger.begin(ANYONE).await else { panic!("not started") };
    assert_eq!(scavenger.stop(ANYONE, Some(Uuid::new_v4())).await, Ok(None));
    assert_eq!(scavenger.stop(ANYONE, Some(id)).await, Ok(Some(id)));
    rig.database.kill(&scavenger.cluster);
    let _restarted = rig.start(None).await;
    assert_eq!(rig.swept().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_schedule_counts_from_the_last_scavenge_across_restarts() {
    let (rig, day) = (Rig::new().await, Duration::from_secs(86_400));
    let first = rig.start(Some(day)).await;
    assert_eq!(rig.swept().await.len(), 2);
    rig.database.kill(&first.cluster);
    first.cluster.tasks().stop(Stage::Process, Duration::ZERO).await;
    rig.database.disk().now = Timestamp(0).plus(day - Duration::from_secs(15));
    let _second = rig.start(Some(day)).await;
    assert_eq!(rig.swept().await.len(), 2);
    assert_eq!(rig.swept().await.len(), 4);
}

const DAY: Duration = Duration::from_secs(86_400);

fn day(number: u32) -> Timestamp {
    Timestamp(0).plus(DAY * number)
}

/// Gives `a` an age of 30 days, and one more event for each of these days.
async fn age_a(rig: &Rig, days: &[u32]) {
    let log = rig.database.node().await;
    set_metadata(&log, "a", r#"{"$maxAge":2592000}"#).await;
    for &number in days {
        rig.database.disk().now = day(number);
        fill(&log, "a", 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn expired_events_go_wherever_they_lie_and_fresh_ones_stay() {
    let rig = Rig::new().await;
    age_a(&rig, &[365, 1, 2, 80, 75, 3, 100]).await;
    let _scavenger = rig.start(Some(DAY)).await;
    assert_eq!(rig.swept().await, ["a 0..3", "a 4..6", "a 8..9", "b 0..2"]);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_ahead_during_a_scavenge_expires_nothing_for_a_day() {
    let rig = Rig::new().await;
    age_a(&rig, &[]).await;
    let scavenger = rig.start(None).await;
    rig.database.inject("list", [Fault::Unavailable]);
    scavenger.begin(ANYONE).await.unwrap();
    rig.database.disk().now = day(40);
    assert_eq!(rig.swept().await, ["b 0..2"]);
    assert!(*rig.envelopes_expired_before.lock().unwrap() < day(1));

    tokio::time::advance(DAY).await;
    rig.database.disk().now = day(41);
    scavenger.begin(ANYONE).await.unwrap();
    assert_eq!(rig.swept().await, ["b 0..2", "a 0..3", "b 0..2"]);
    assert_eq!(*rig.envelopes_expired_before.lock().unwrap(), day(41));
}

#[tokio::test(start_paused = true)]
async fn a_scavenge_that_ended_under_a_fast_clock_does_not_put_off_the_next() {
    let rig = Rig::new().await;
    *rig.saved.lock().unwrap() = Some(Scavenge {
        id: Uuid::new_v4(),
        done_through: None,
        removed: 0,
        ended: Some(day(365)),
        interruption: None,
    });
    let _scavenger = rig.start(Some(DAY)).await;
    assert_eq!(rig.swept().await.len(), 2);
}
