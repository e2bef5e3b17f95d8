use std::sync::Arc;

use leat_app::ports::{Frontier, Pick, Store};
use leat_domain::*;

use crate::fixtures::*;

crate::on_every_store!(
    the_frontier_has_every_originator_whatever_is_scavenged,
    a_topic_gives_its_sequences_in_the_window_and_the_first_beyond,
    envelopes_come_in_order_within_their_count_and_budget,
    the_newest_envelope_is_the_last_stored,
    the_first_signing_key_stays,
);

const LARGEST: u64 = i64::MAX as u64;

/// Envelopes of two bytes each, then an event that is none. Those of originator 0 have expired.
async fn fill(store: &impl Store) -> Vec<Arc<Event>> {
    let rows = [
        ("a", 100, 1),
        ("b", 100, 2),
        ("a", 0, 9),
        ("a", 100, 4),
        ("a", 100, 6),
        ("a", 100, 7),
        ("b", 7, LARGEST),
    ];
    let envelope = |((topic, originator, sequence), position): ((&str, u32, u64), u64)| {
        let origin = Origin { originator, sequence, expires: (originator == 0).then_some(Timestamp(1)) };
        Event { origin: Some(origin), ..event(topic, position, position) }
    };
    put(store, rows.into_iter().zip(1..).map(envelope).chain([event("plain", 0, 8)]).collect()).await.events
}

async fn the_frontier_has_every_originator_whatever_is_scavenged(store: Arc<impl Store>) {
    assert_eq!(store.frontier().await, Ok(Frontier::default()));
    fill(&*store).await;
    let frontier =
        Frontier { head: position(8), newest: [(0, 9), (7, LARGEST), (100, 7)].into_iter().collect() };
    assert_eq!(store.frontier().await.as_ref(), Ok(&frontier));
    assert_eq!(store.remove_expired(&any_fence(&*store).await, Timestamp(2), 10).await, Ok(1));
    assert_eq!(store.frontier().await, Ok(frontier));
}

async fn a_topic_gives_its_sequences_in_the_window_and_the_first_beyond(store: Arc<impl Store>) {
    fill(&*store).await;
    let found = async |originator: u32, bounds: &[(&str, u64)], through: u64| {
        let streams = Vec::from_iter(bounds.iter().map(|&(name, bound)| (stream(name), bound)));
        let mut found = store.sequences(originator, &streams, through).await.unwrap();
        found.sort_unstable();
        found
    };
    assert_eq!(
        found(100, &[("none", 0), ("a", 1), ("b", 0), ("plain", 0)], 4).await,
        [(1, 4), (1, 6), (2, 2)]
    );
    assert_eq!(found(100, &[("a", 4), ("b", 2)], 4).await, [(0, 6)]);
    assert_eq!(found(0, &[("a", 0), ("b", 0)], 9).await, [(0, 9)]);
    assert_eq!(found(7, &[("b", LARGEST - 1)], LARGEST).await, [(0, LARGEST)]);
}

async fn envelopes_come_in_order_within_their_count_and_budget(store: Arc<impl Store>) {
    let events = fill(&*store).await;
    let at = |positions: &[usize]| {
        Ok(Vec::from_iter(positions.iter().map(|position| events[position - 1].clone())))
    };
    let first = |count: u32| Pick::First { count, within: 2..=6 };
    assert_eq!(store.envelopes(100, &first(9), 99).await, at(&[2, 4, 5]));
    assert_eq!(store.envelopes(100, &first(2), 99).await, at(&[2, 4]));
    assert_eq!(store.envelopes(100, &first(9), 1).await, at(&[2]));
    let listed = Pick::Listed(vec![1, 3, 6, 7, 9]);
    assert_eq!(store.envelopes(100, &listed, 99).await, at(&[1, 5, 6]));
    assert_eq!(store.envelopes(100, &listed, 4).await, at(&[1, 5]));
    assert_eq!(store.envelopes(7, &Pick::Listed(vec![1, LARGEST]), 99).await, at(&[7]));
}

async fn the_newest_envelope_is_the_last_stored(store: Arc<impl Store>) {
    fill(&*store).await;
    let newest = store.newest(&["b", "none", "plain", "a"].map(stream)).await;
    assert_eq!(newest, Ok(vec![Some((7, LARGEST)), None, None, Some((100, 7))]));
}

async fn the_first_signing_key_stays(store: Arc<impl Store>) {
    let (first, second) = tokio::join!(store.signing_key([1; 32]), store.signing_key([2; 32]));
    assert!(first == second && [Ok([1; 32]), Ok([2; 32])].contains(&first), "{first:?} and {second:?}");
    assert_eq!(store.signing_key([3; 32]).await, first);
}
