use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use leat_app::ports::{Lineage, Payloads, Scan, Store, Subset, Swap};
use leat_domain::*;
use uuid::Uuid;

use crate::fixtures::*;

crate::on_every_store!(
    events_come_back_exactly_as_stored,
    of_rival_swaps_one_wins_and_the_others_leave_nothing,
    a_repeated_swap_tells_the_fate_of_the_first,
    a_swap_that_fails_midway_leaves_nothing,
    a_swap_on_a_head_that_never_was_conflicts,
    pruning_keeps_events_and_admits_no_stale_swap,
    a_receipt_that_is_wrongly_assumed_new_stops_its_commit,
    receipts_are_found_until_they_are_pruned,
    the_head_tells_whether_a_known_commit_is_in_the_log,
    scans_keep_to_their_subset_range_and_direction,
    a_payload_budget_ends_with_the_row_that_reaches_it,
    fetch_keeps_the_order_asked_for,
    counters_continue_from_the_newest_rows,
    rows_carry_their_streams_current_rules,
);

async fn events_come_back_exactly_as_stored(store: Arc<impl Store>) {
    let mut random = fastrand::Rng::with_seed(1);
    let incompressible: String = (0..NAME_BYTES_MAX).map(|_| random.alphanumeric()).collect();
    let awkward = "'; DROP TABLE log; -- \"\\{a,b} NULL \u{1f30a}\n";
    let origin = Origin { originator: u32::MAX, sequence: i64::MAX as u64, expires: Some(Timestamp(7)) };
    let mut events = vec![
        Event { data: Bytes::new(), content_type: ContentType::Binary, ..event(awkward, 0, 1) },
        Event {
            event_type: EventType::new(awkward).unwrap(),
            metadata: (0..=255).collect(),
            ..event("-", 0, 2)
        },
        Event { event_type: EventType::new(&incompressible).unwrap(), ..event(&incompressible, 0, 3) },
        Event { ordinals: None, ..event(&format!("$${incompressible}"), Revision::MAX.0, 4) },
        Event { origin: Some(origin), data: vec![7; 3 << 20].into(), ..event("007", 0, 5) },
        event("7", 0, 6),
    ];
    events.extend((0..149).map(|revision| event("many", revision, 10 + revision)));
    let commit = put(&*store, events).await;
    let rows = store.scan(&scan_of(Subset::Log)).await.unwrap();
    assert!(rows.iter().map(|row| &row.event).eq(&commit.events));
    let references: Vec<_> = commit.events.iter().map(|event| event.reference()).collect();
    assert_eq!(store.fetch(&references, Payloads::UpTo(u32::MAX)).await.unwrap(), rows);
    assert_eq!(head(&*store).await, commit.head);
}

async fn of_rival_swaps_one_wins_and_the_others_leave_nothing(store: Arc<impl Store>) {
    let after = head(&*store).await;
    let rival =
        |n: u64| commit_after(after, (0..=n).map(|i| event(&format!("rival-{n}"), i, i + 1)).collect());
    let rivals: Vec<_> = (0..6).map(rival).collect();
    let outcomes = join_all(rivals.iter().map(|commit| store.swap(commit, &[]))).await;
    let winner = outcomes.iter().position(|outcome| *outcome == Ok(Swap::Committed)).unwrap();
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Ok(Swap::Conflict)).count(), 5);
    let rows = store.scan(&scan_of(Subset::Log)).await.unwrap();
    assert!(rows.iter().map(|row| &row.event).eq(&rivals[winner].events));
}

async fn a_repeated_swap_tells_the_fate_of_the_first(store: Arc<impl Store>) {
    let first = put(&*store, vec![event("s", 0, 1)]).await;
    put(&*store, vec![event("s", 1, 2)]).await;
    assert_eq!(store.swap(&first, &[]).await, Ok(Swap::Committed));
    assert_eq!(store.swap(&commit_after(first.after, vec![event("s", 0, 1)]), &[]).await, Ok(Swap::Conflict));
    assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, [1, 2]);
}

async fn a_swap_that_fails_midway_leaves_nothing(store: Arc<impl Store>) {
    let before = head(&*store).await;
    let revision_twice = commit_after(before, vec![event("s", 0, 1), event("s", 0, 2)]);
    assert!(matches!(store.swap(&revision_twice, &[]).await, Err(leat_app::ports::StoreError::Failed(_))));
    assert_eq!(head(&*store).await, before);
    put(&*store, vec![event("s", 0, 1)]).await;
    assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, [1]);
}

async fn a_swap_on_a_head_that_never_was_conflicts(store: Arc<impl Store>) {
    let real = put(&*store, vec![event("s", 0, 1)]).await.head;
    for number in [1, 5] {
        let imagined = Head { position: position(number), token: Uuid::new_v4(), ..real };
        assert_eq!(
            store.swap(&commit_after(imagined, vec![event("s", 1, number + 1)]), &[]).await,
            Ok(Swap::Conflict)
        );
    }
    assert_eq!(head(&*store).await, real);
}

async fn pruning_keeps_events_and_admits_no_stale_swap(store: Arc<impl Store>) {
    let mut commits = Vec::new();
    for revision in 0..4 {
        commits.push(put(&*store, vec![event("s", revision, revision + 1)]).await);
    }
    store.prune_commits(&any_fence(&*store).await, 2).await.unwrap();
    assert_eq!(store.swap(&commits[1], &[]).await, Ok(Swap::Forgotten));
    assert_eq!(store.swap(&commits[2], &[]).await, Ok(Swap::Committed));
    assert_eq!(
        store.swap(&commit_after(commits[1].head, vec![event("t", 0, 3)]), &[]).await,
        Ok(Swap::Conflict)
    );
    put(&*store, vec![event("s", 4, 5)]).await;
    assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, [1, 2, 3, 4, 5]);
}

/// The next commit, of one event that has a receipt.
async fn with_receipt(store: &impl Store, key: i64, is_assumed_new: bool) -> Commit {
    let after = head(store).await;
    let next = number(after.position) + 1;
    let receipts = vec![Receipt { key: ReceiptKey(key), position: position(next), is_assumed_new }];
    Commit { receipts, ..commit_after(after, vec![event("s", next, next)]) }
}

async fn a_receipt_that_is_wrongly_assumed_new_stops_its_commit(store: Arc<impl Store>) {
    let first = with_receipt(&*store, 7, true).await;
    for _ in 0..2 {
        assert_eq!(store.swap(&first, &[]).await, Ok(Swap::Committed));
    }
    assert_eq!(store.swap(&with_receipt(&*store, 7, true).await, &[]).await, Ok(Swap::WrongAssumption));
    assert_eq!(head(&*store).await, first.head);
    assert_eq!(store.swap(&with_receipt(&*store, 7, false).await, &[]).await, Ok(Swap::Committed));
    assert_eq!(store.await_durable().await, Ok(()));
}

async fn receipts_are_found_until_they_are_pruned(store: Arc<impl Store>) {
    for key in [i64::MIN, i64::MAX, -1, 0, -1] {
        assert_eq!(store.swap(&with_receipt(&*store, key, false).await, &[]).await, Ok(Swap::Committed));
    }
    let keys = [-1, 5, i64::MAX, i64::MIN, 0].map(ReceiptKey);
    let at = |numbers: [Option<u64>; 5]| Ok(numbers.map(|number| number.map(position)).to_vec());
    assert_eq!(store.receipts(&keys).await, at([Some(5), None, Some(2), Some(1), Some(4)]));
    store.prune_receipts(&any_fence(&*store).await, position(4)).await.unwrap();
    assert_eq!(store.receipts(&keys).await, at([Some(5), None, None, None, None]));
}

async fn the_head_tells_whether_a_known_commit_is_in_the_log(store: Arc<impl Store>) {
    let lineage = async |known| store.head(Some(known)).await.unwrap().lineage;
    let empty = head(&*store).await;
    assert_eq!((empty.position, lineage(empty).await), (Position::ZERO, Lineage::Continued));
    let first = put(&*store, vec![event("s", 0, 1), event("s", 1, 2)]).await.head;
    let second = put(&*store, vec![event("s", 2, 3)]).await.head;
    store.prune_commits(&any_fence(&*store).await, 2).await.unwrap();
    assert_eq!(lineage(empty).await, Lineage::Forgotten);
    assert_eq!(lineage(first).await, Lineage::Continued);
    assert_eq!(lineage(second).await, Lineage::Continued);
    for number in [2, 3, 9] {
        let lost = Head { position: position(number), token: Uuid::new_v4(), ..first };
        assert_eq!(lineage(lost).await, Lineage::Rewound);
    }
}

async fn scans_keep_to_their_subset_range_and_direction(store: Arc<impl Store>) {
    let other = EventType::new("Other").unwrap();
    let events = vec![
        event("a-1", 0, 1),
        Event { event_type: other.clone(), ..event("b-1", 0, 2) },
        event("a-2", 0, 3),
        Event { ordinals: None, ..event("a-1", 1, 4) },
        Event { event_type: other.clone(), ..event("a-1", 2, 7) },
        event("A-1", 0, 8),
    ];
    put(&*store, events).await;
    for (subset, all, within_2_to_4) in [
        (Subset::Log, vec![1, 2, 3, 4, 7, 8], vec![2, 3, 4]),
        (Subset::Stream(stream("a-1")), vec![1, 4, 7], vec![7]),
        (Subset::Category(Category::new("a").unwrap()), vec![1, 3, 7], vec![3]),
        (Subset::Type(EventType::new("Tested").unwrap()), vec![1, 3, 8], vec![3]),
        (Subset::Type(other), vec![2, 7], vec![2]),
        (Subset::Stream(stream("none")), vec![], vec![]),
        (Subset::Category(Category::new("none").unwrap()), vec![], vec![]),
    ] {
        let offset = |number| {
            if matches!(subset, Subset::Stream(_)) { Offset(number) } else { position(number).into() }
        };
        for (range, mut expected) in
            [(Offset::ZERO..=Offset::MAX, all), (offset(2)..=offset(4), within_2_to_4)]
        {
            for direction in [Direction::Forwards, Direction::Backwards] {
                let scan = Scan { range: range.clone(), direction, ..scan_of(subset.clone()) };
                assert_eq!(scanned(&*store, scan.clone()).await, expected, "{scan:?}");
                assert_eq!(
                    scanned(&*store, Scan { rows_max: 2, ..scan }).await,
                    expected[..expected.len().min(2)]
                );
                expected.reverse();
            }
        }
    }
}

async fn a_payload_budget_ends_with_the_row_that_reaches_it(store: Arc<impl Store>) {
    let ten_bytes =
        |n| Event { data: vec![1; 6].into(), metadata: vec![2; 4].into(), ..event("s", n, n + 1) };
    put(&*store, (0..4).map(ten_bytes).collect()).await;
    for (budget, expected) in [(1, vec![1]), (20, vec![1, 2]), (21, vec![1, 2, 3])] {
        assert_eq!(
            scanned(&*store, Scan { payloads: Payloads::UpTo(budget), ..scan_of(Subset::Log) }).await,
            expected
        );
    }
    let backwards =
        Scan { payloads: Payloads::UpTo(20), direction: Direction::Backwards, ..scan_of(Subset::Log) };
    assert_eq!(scanned(&*store, backwards).await, [4, 3]);
    let bare = store.scan(&Scan { payloads: Payloads::Omit, ..scan_of(Subset::Log) }).await.unwrap();
    assert_eq!(bare.iter().map(|row| row.payload_bytes()).collect::<Vec<_>>(), [0; 4]);
}

async fn fetch_keeps_the_order_asked_for(store: Arc<impl Store>) {
    put(&*store, vec![event("a", 0, 1), event("b", 0, 2), event("a", 1, 3)]).await;
    let wanted = [("a", 1), ("none", 0), ("a", 0), ("b", 1), ("b", 0)];
    let wanted =
        wanted.map(|(name, revision)| EventRef { stream: stream(name), revision: Revision(revision) });
    assert_eq!(positions(&store.fetch(&wanted, Payloads::Omit).await.unwrap()), [3, 1, 2]);
    assert_eq!(positions(&store.fetch(&wanted, Payloads::UpTo(3)).await.unwrap()), [3, 1]);
}

async fn counters_continue_from_the_newest_rows(store: Arc<impl Store>) {
    let origin = Some(Origin { originator: 100, sequence: 41, expires: None });
    let system = Event { ordinals: None, ..event("a-1", 5, 4) };
    put(&*store, vec![event("a-1", 4, 1), Event { origin, ..event("a-2", 0, 2) }, event("b", 0, 3), system])
        .await;
    let names = CounterNames {
        streams: ["b", "none", "a-1"].map(stream).into(),
        categories: ["none", "a"].map(|name| Category::new(name).unwrap()).into(),
        types: ["Tested", "None"].map(|name| EventType::new(name).unwrap()).into(),
        originators: vec![200, 100],
    };
    let at = |last: Option<u64>| StreamState { last: last.map(Revision), ..StreamState::default() };
    let expected = Counters {
        streams: vec![at(Some(0)), at(None), at(Some(5))],
        categories: vec![None, Some(Ordinal(2))],
        types: vec![Some(Ordinal(3)), None],
        originators: vec![None, Some(41)],
    };
    assert_eq!(store.counters(&names).await, Ok(expected));
}

async fn rows_carry_their_streams_current_rules(store: Arc<impl Store>) {
    let retention = Retention { truncate_before: Revision(1), max_count: Some(2), max_age_seconds: Some(3) };
    let change = |name| RuleChange { stream: stream(name), last_metadata: Some(Revision(6)), retention };
    put(&*store, vec![event("s", 0, 1), event("t", 0, 2)]).await;
    put_with_rules(&*store, vec![event("s", 1, 3)], vec![change("s"), change("unwritten")]).await;
    let rows = store.scan(&scan_of(Subset::Log)).await.unwrap();
    assert_eq!((rows[0].retention, rows[0].stream_last), (retention, Some(Revision(1))));
    assert_eq!((rows[1].retention, rows[1].stream_last), (Retention::default(), None));
    let names = CounterNames { streams: vec![stream("unwritten")], ..CounterNames::default() };
    let state = StreamState { last: None, last_metadata: Some(Revision(6)), retention };
    assert_eq!(store.counters(&names).await.unwrap().streams, [state]);
}
