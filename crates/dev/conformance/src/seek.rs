//! Reads that apply a stream's rules, or search for an ordinal, in one call.

use std::sync::Arc;

use leat_app::ports::{Payloads, Scan, Store, StreamPage, StreamRead, Subset, VisibleRows};
use leat_domain::Direction::{Backwards, Forwards};
use leat_domain::*;

use crate::fixtures::*;

crate::on_every_store!(
    each_read_of_a_batch_gets_its_streams_state_and_visible_events,
    a_stream_page_ends_before_an_event_that_is_too_large,
    hidden_rows_are_left_out_but_for_the_last,
    an_ordinal_is_found_among_the_events_of_its_category_or_type,
);

/// One second after the event numbered 20, which `aged` therefore still shows.
const NOW: Timestamp = Timestamp(1_000_020);

/// Six streams take turns, for five events each.
async fn put_ruled_streams(store: &impl Store) -> Commit {
    let none = Retention::default();
    let streams = [
        ("s-plain", none),
        ("s-aged", Retention { max_age_seconds: Some(1), ..none }),
        ("s-cut", Retention { truncate_before: Revision(2), ..none }),
        ("s-capped", Retention { max_count: Some(1), ..none }),
        ("s-huge", Retention { max_count: Some(i64::MAX), max_age_seconds: Some(i64::MAX), ..none }),
        ("s-deleted", Retention::DELETED),
    ];
    let events = (0..30).map(|index| event(streams[index as usize % 6].0, index / 6, index + 1));
    let rules =
        streams.map(|(name, retention)| RuleChange { stream: stream(name), last_metadata: None, retention });
    put_with_rules(store, events.collect(), rules.into()).await
}

fn read(name: &str, start: u64, direction: Direction, rows_max: u32) -> StreamRead {
    StreamRead { stream: stream(name), start: Revision(start), direction, rows_max }
}

fn revisions(page: &StreamPage) -> Vec<u64> {
    page.events.iter().map(|event| event.revision.0).collect()
}

async fn each_read_of_a_batch_gets_its_streams_state_and_visible_events(store: Arc<impl Store>) {
    let commit = put_ruled_streams(&*store).await;
    put(&*store, vec![event("ended", Revision::MAX.0, 31)]).await;
    let cases: [(StreamRead, &[u64]); 14] = [
        (read("s-plain", 0, Forwards, 9), &[0, 1, 2, 3, 4]),
        (read("s-plain", u64::MAX, Backwards, 2), &[4, 3]),
        (read("s-plain", 1, Forwards, 2), &[1, 2]),
        (read("s-plain", 1, Backwards, 9), &[1, 0]),
        (read("s-plain", u64::MAX, Forwards, 9), &[]),
        (read("s-plain", 0, Forwards, 0), &[]),
        (read("s-aged", 0, Forwards, 1), &[3]),
        (read("s-aged", 9, Backwards, 9), &[4, 3]),
        (read("s-cut", 3, Backwards, 9), &[3, 2]),
        (read("s-capped", 0, Forwards, 9), &[4]),
        (read("s-huge", 0, Forwards, 9), &[0, 1, 2, 3, 4]),
        (read("s-deleted", 0, Forwards, 9), &[]),
        (read("never", 0, Forwards, 9), &[]),
        (read("ended", 0, Forwards, 9), &[Revision::MAX.0]),
    ];
    let reads = Vec::from_iter(cases.iter().map(|(read, _)| read.clone()));
    let pages = store.read_streams(&reads, 1_000, NOW).await.unwrap();
    let names = CounterNames {
        streams: reads.iter().map(|read| read.stream.clone()).collect(),
        ..Default::default()
    };
    let states = store.counters(&names).await.unwrap().streams;
    assert_eq!(pages.len(), cases.len());
    for (((read, expected), page), state) in cases.iter().zip(&pages).zip(states) {
        assert_eq!(revisions(page), *expected, "{read:?}");
        assert_eq!(
            (page.last, page.retention, page.too_large),
            (state.last, state.retention, None),
            "{read:?}"
        );
    }
    assert!(pages[0].events.iter().eq(commit.events.iter().step_by(6)));
}

async fn a_stream_page_ends_before_an_event_that_is_too_large(store: Arc<impl Store>) {
    let sized = |revision, bytes| Event { data: vec![7; bytes].into(), ..event("s", revision, revision + 1) };
    put(&*store, vec![sized(0, 0), sized(1, 10), sized(2, 101), sized(3, 10)]).await;
    let reads = [read("s", 0, Forwards, 1_000), read("s", 2, Forwards, 1), read("s", 3, Backwards, 9)];
    let pages = store.read_streams(&reads, 100, NOW).await.unwrap();
    assert_eq!(Vec::from_iter(pages.iter().map(revisions)), [vec![0, 1], vec![], vec![3]]);
    assert!(pages.iter().all(|page| page.too_large == Some(Revision(2)) && page.last == Some(Revision(3))));
}

async fn hidden_rows_are_left_out_but_for_the_last(store: Arc<impl Store>) {
    put_ruled_streams(&*store).await;
    for direction in [Forwards, Backwards] {
        for (first, examined, rows_max) in
            [(1, 99, 99), (1, 10, 99), (1, 99, 3), (2, 3, 99), (30, 9, 9), (31, 9, 9)]
        {
            let range = position(first).into()..=Offset::MAX;
            let subset = Subset::Category(Category::new("s").unwrap());
            let scan = Scan { range, direction, rows_max: examined, ..scan_of(subset) };
            let all = store.scan(&scan).await.unwrap();
            let shown = all.iter().filter(|&row| row.is_visible(NOW) || Some(row) == all.last());
            let expected = Ok(Vec::from_iter(shown.take(rows_max as usize).cloned()));
            let visible = VisibleRows { rows_max, now: NOW };
            assert_eq!(store.scan_visible(&scan, visible).await, expected, "{scan:?}");
            let at = Vec::from_iter(all.iter().map(|row| row.event.position));
            assert_eq!(
                store.fetch_visible(&at, direction, visible, scan.payloads).await,
                expected,
                "{scan:?}"
            );
        }
    }
    let scan = Scan { payloads: Payloads::UpTo(3), ..scan_of(Subset::Log) };
    let rows = store.scan_visible(&scan, VisibleRows { rows_max: 99, now: NOW }).await.unwrap();
    assert_eq!(positions(&rows), [1, 5]);
}

async fn an_ordinal_is_found_among_the_events_of_its_category_or_type(store: Arc<impl Store>) {
    // An event's ordinals are its number, so those of one category have gaps, as after a scavenge.
    let name = |number: u64| if number.is_multiple_of(3) { "a-1" } else { "b-1" };
    let head = put(&*store, (1..=20).map(|number| event(name(number), number, number)).collect()).await.head;
    let category = |name| Subset::Category(Category::new(name).unwrap());
    let tested = Subset::Type(EventType::new("Tested").unwrap());
    for (subset, last) in [(category("a"), Some(18)), (tested, Some(20)), (category("never"), None)] {
        let members = scanned(&*store, scan_of(subset.clone())).await;
        for wanted in (0..23).chain([u64::MAX]) {
            let found = store.find_ordinal(&subset, Ordinal(wanted)).await.unwrap();
            assert_eq!((found.last, found.head), (last.map(Ordinal), head.position));
            assert!(found.position <= head.position.next());
            let is_split =
                members.iter().all(|&number| (number < wanted) == (position(number) < found.position));
            assert!(is_split, "{subset:?} at {wanted}: {found:?}");
        }
    }
}
