use std::sync::Arc;

use leat_app::ports::{Hidden, Interruption, Scavenge, Store, Subset};
use leat_domain::*;
use uuid::Uuid;

use crate::fixtures::*;

crate::on_every_store!(
    ruled_streams_are_listed_in_pages,
    hidden_rows_go_oldest_first_and_only_under_the_same_metadata,
    the_newest_rows_of_a_stream_can_go_before_older_ones,
    counters_outlive_their_newest_rows,
    the_newest_scavenge_is_kept,
);

fn ruled(name: &str, retention: Retention) -> RuleChange {
    RuleChange { stream: stream(name), last_metadata: Some(Revision(3)), retention }
}

async fn ruled_streams_are_listed_in_pages(store: Arc<impl Store>) {
    let aged = Retention { max_age_seconds: Some(1), ..Retention::default() };
    let rules = vec![
        ruled("a", Retention::DELETED),
        ruled("B", Retention::NEWEST_ONLY),
        ruled("c", Retention::default()),
        ruled("d", aged),
    ];
    put_with_rules(&*store, vec![event("e", 0, 1)], rules).await;
    assert_eq!(store.ruled_streams(None, 2).await.unwrap(), ["B", "a"].map(stream));
    assert_eq!(store.ruled_streams(Some(stream("a")), 2).await.unwrap(), [stream("d")]);
}

async fn hidden_rows_go_oldest_first_and_only_under_the_same_metadata(store: Arc<impl Store>) {
    let fence = any_fence(&*store).await;
    let events = (0..4).map(|n| event("s", n, n + 1)).chain([event("t", 0, 5)]).collect();
    put_with_rules(&*store, events, vec![ruled("s", Retention::DELETED)]).await;
    let hidden = |metadata: Option<u64>| Hidden {
        stream: stream("s"),
        revisions: Revision::ZERO..Revision(3),
        last_metadata: metadata.map(Revision),
    };
    assert_eq!(store.remove_hidden(&fence, &hidden(Some(2)), 9).await, Ok(0));
    assert_eq!(store.remove_hidden(&fence, &hidden(None), 9).await, Ok(0));
    assert_eq!(store.remove_hidden(&fence, &hidden(Some(3)), 2).await, Ok(2));
    assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, [3, 4, 5]);
    assert_eq!(store.remove_hidden(&fence, &hidden(Some(3)), 2).await, Ok(1));
    assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, [4, 5]);
}

async fn the_newest_rows_of_a_stream_can_go_before_older_ones(store: Arc<impl Store>) {
    let events = (0..4).map(|n| event("s", n, n + 1)).collect();
    put_with_rules(&*store, events, vec![ruled("s", Retention::NEWEST_ONLY)]).await;
    let newest =
        Hidden { stream: stream("s"), revisions: Revision(2)..Revision(4), last_metadata: Some(Revision(3)) };
    assert_eq!(store.remove_hidden(&any_fence(&*store).await, &newest, 9).await, Ok(2));
    let rows = store.scan(&scan_of(Subset::Log)).await.unwrap();
    assert_eq!(positions(&rows), [1, 2]);
    assert_eq!(rows[1].stream_last, Some(Revision(3)));
}

async fn counters_outlive_their_newest_rows(store: Arc<impl Store>) {
    let fence = any_fence(&*store).await;
    let envelope = |n: u64, expires: Option<i64>| {
        let origin = Origin { originator: 100, sequence: 10 + n, expires: expires.map(Timestamp) };
        Event { origin: Some(origin), ..event("x-1", n, n + 1) }
    };
    let commit = put(&*store, vec![envelope(0, None), envelope(1, Some(7)), envelope(2, Some(5))]).await;
    let names = CounterNames {
        streams: vec![stream("x-1")],
        categories: vec![Category::new("x").unwrap()],
        types: vec![EventType::new("Tested").unwrap()],
        originators: vec![100],
    };
    let before = store.counters(&names).await.unwrap();
    for (now, removed, left) in [(5, 0, vec![1, 2, 3]), (6, 1, vec![1, 2]), (i64::MAX, 1, vec![1])] {
        assert_eq!(store.remove_expired(&fence, Timestamp(now), 9).await, Ok(removed));
        assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, left);
        assert_eq!(store.counters(&names).await.unwrap(), before);
    }
    let all = Hidden { stream: stream("x-1"), revisions: Revision::ZERO..Revision(3), last_metadata: None };
    assert_eq!(store.remove_hidden(&fence, &all, 9).await, Ok(1));
    assert_eq!(store.counters(&names).await.unwrap(), before);
    assert_eq!(head(&*store).await, commit.head);
}

async fn the_newest_scavenge_is_kept(store: Arc<impl Store>) {
    let fence = any_fence(&*store).await;
    assert_eq!(store.load_scavenge().await, Ok(None));
    for (done_through, ended) in [(Some(stream("s")), None), (None, Some(Timestamp(9)))] {
        let scavenge = Scavenge {
            id: Uuid::new_v4(),
            done_through,
            removed: 4,
            ended,
            interruption: ended.map(|_| Interruption::Stopped),
        };
        store.save_scavenge(&fence, &scavenge).await.unwrap();
        assert_eq!(store.load_scavenge().await, Ok(Some(scavenge)));
    }
}
