//! Commits that were planned without their counters.

use std::sync::Arc;

use leat_app::ports::{Store, Subset, Swap};
use leat_domain::*;

use crate::fixtures::*;

crate::on_every_store!(assumed_counters_are_added_to_and_reported, a_wrong_assumption_changes_nothing);

fn assuming(name: &str, next: u64, is_exact: bool) -> AssumedStream {
    AssumedStream { name: stream(name), next: Revision(next), is_exact }
}

async fn assumed_counters_are_added_to_and_reported(store: Arc<impl Store>) {
    let retention = Retention { truncate_before: Revision(1), max_count: Some(5), max_age_seconds: Some(9) };
    let rules = vec![RuleChange { stream: stream("a-1"), last_metadata: Some(Revision(3)), retention }];
    put_with_rules(&*store, vec![event("a-1", 6, 1), event("a-2", 2, 2), event("c-1", 0, 3)], rules).await;
    let events = [("c-1", 1), ("a-1", 0), ("b-1", 0), ("a-2", 3), ("a-1", 1)];
    let events = events.into_iter().zip(4..).map(|((name, revision), number)| event(name, revision, number));
    let assumed = Assumed {
        streams: vec![assuming("a-2", 3, true), assuming("b-1", 0, true), assuming("a-1", 0, false)],
        categories: vec![Category::new("b").unwrap(), Category::new("a").unwrap()],
        types: vec![EventType::new("Tested").unwrap()],
    };
    let before = store.counters(&assumed.names()).await.unwrap();
    let mut commit = Commit { assumed, ..commit_after(head(&*store).await, events.collect()) };
    assert_eq!(store.swap(&commit, &[]).await, Ok(Swap::CommittedOn(before.clone())));
    assert_eq!(store.swap(&commit, &[]).await, Ok(Swap::Committed), "a repeat must not check its own events");

    assert!(commit.shift(&before));
    assert_eq!(Vec::from_iter(commit.events.iter().map(|event| event.revision.0)), [1, 7, 0, 3, 8]);
    let rows = store.scan(&scan_of(Subset::Log)).await.unwrap();
    assert!(rows[3..].iter().map(|row| &row.event).eq(&commit.events));
}

async fn a_wrong_assumption_changes_nothing(store: Arc<impl Store>) {
    let deleted =
        |name| RuleChange { stream: stream(name), last_metadata: None, retention: Retention::DELETED };
    let events = vec![event("live", 2, 1), event("deleted", 0, 2), event("ended", Revision::MAX.0, 3)];
    let after = put_with_rules(&*store, events, vec![deleted("deleted"), deleted("ended")]).await.head;
    for wrong in [
        assuming("live", 0, true),
        assuming("live", 4, true),
        assuming("new", 1, true),
        assuming("new", 1, false),
        assuming("deleted", 1, true),
        assuming("deleted", 0, false),
        assuming("ended", 0, false),
    ] {
        let events = vec![event("other", 0, 4), event(wrong.name.as_str(), wrong.next.0, 5)];
        let assumed = Assumed { streams: vec![wrong.clone()], ..Assumed::default() };
        let commit = Commit { assumed, ..commit_after(after, events) };
        assert_eq!(store.swap(&commit, &[]).await, Ok(Swap::WrongAssumption), "{wrong:?}");
        assert_eq!(head(&*store).await, after);
    }
    put(&*store, vec![event("other", 0, 4)]).await;
    assert_eq!(scanned(&*store, scan_of(Subset::Log)).await, [1, 2, 3, 4]);
}
