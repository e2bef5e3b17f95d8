use std::sync::Arc;

use leat_app::ports::{EventMark, NameCount, NameKind, Store, StreamEnds, Subset};
use leat_domain::*;

use crate::fixtures::*;

crate::on_every_store!(
    names_are_listed_in_the_order_of_their_bytes,
    the_ends_of_a_stream_leave_out_its_tombstone,
    only_rows_under_a_tombstone_are_erased_and_counts_outlive_them,
);

fn tombstone(name: &str, number: u64) -> Event {
    Event { ordinals: None, event_type: EventType::tombstone(), ..event(name, Revision::MAX.0, number) }
}

async fn names_are_listed_in_the_order_of_their_bytes(store: Arc<impl Store>) {
    put(&*store, ["b-1", "é", "B", "a_%"].iter().zip(1..).map(|(name, n)| event(name, 0, n)).collect()).await;
    assert_eq!(store.stream_names("", 3).await.unwrap(), ["B", "a_%", "b-1"].map(stream));
    assert_eq!(store.stream_names("b-1", 3).await.unwrap(), ["b-1", "é"].map(stream));
    let categories = store.name_counts(NameKind::Category, "a", 2).await.unwrap();
    assert_eq!(Vec::from_iter(categories.iter().map(|count| count.name.as_str())), ["a_%", "b"]);
}

async fn the_ends_of_a_stream_leave_out_its_tombstone(store: Arc<impl Store>) {
    put(&*store, (0..3).map(|n| event("s", n, n + 1)).chain([tombstone("s", 4)]).collect()).await;
    let from = |name, revision| EventRef { stream: stream(name), revision: Revision(revision) };
    let mark = |n| {
        Some(EventMark { revision: Revision(n), position: position(n + 1), created: Timestamp(n as i64 + 1) })
    };
    let ends = |first| StreamEnds { oldest: Some(Revision::ZERO), first, newest: mark(2) };
    assert_eq!(
        store.stream_ends(&[from("s", 1), from("missing", 0), from("s", Revision::MAX.0)]).await.unwrap(),
        [ends(mark(1)), StreamEnds::default(), ends(None)]
    );
}

async fn only_rows_under_a_tombstone_are_erased_and_counts_outlive_them(store: Arc<impl Store>) {
    let metadata = Event { ordinals: None, ..event("$$s", 0, 2) };
    put(&*store, vec![event("t", 0, 1), metadata, event("s", 0, 3), event("s", 1, 4)]).await;
    assert_eq!(store.remove_tombstoned(&stream("s"), 9).await, Ok(0));
    assert_eq!(store.remove_tombstoned(&stream("$$s"), 9).await, Ok(0));
    put(&*store, vec![tombstone("s", 5)]).await;
    for removed in [1, 1, 0] {
        assert_eq!(store.remove_tombstoned(&stream("s"), 1).await, Ok(removed));
    }
    assert_eq!(store.remove_tombstoned(&stream("$$s"), 9).await, Ok(1));
    store.clear_files().await.unwrap();
    assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, [1, 5]);
    let tested = NameCount { name: "Tested".into(), events: 5, last_created: Some(Timestamp(1)) };
    assert_eq!(store.name_counts(NameKind::Type, "", 9).await.unwrap(), [tested]);

    store.remove_rows(&stream("t"), &[position(1), position(5)]).await.unwrap();
    assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, [5]);
}
