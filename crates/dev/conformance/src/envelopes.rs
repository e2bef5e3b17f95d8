use std::sync::Arc;

use leat_app::ports::{Frontier, Store};
use leat_domain::envelope::{EnvelopeHash, Place};
use leat_domain::*;
use uuid::Uuid;

use crate::fixtures::*;

crate::on_every_store!(
    the_frontier_has_every_originator_whatever_is_scavenged,
    a_topic_gives_its_sequences_in_the_window_and_the_first_beyond,
    envelopes_come_in_order_within_their_count_and_budget,
    the_newest_envelope_is_the_last_stored,
    an_envelope_is_found_by_the_hash_in_its_id_until_it_is_removed,
    the_first_signing_key_stays,
);

const LARGEST: u64 = i64::MAX as u64;

fn hash(position: u64) -> EnvelopeHash {
    EnvelopeHash::of(&position.to_be_bytes())
}

fn place(sequence: u64, at: u64) -> Place {
    Place { sequence, position: position(at) }
}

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
        let id = hash(position).event_id(Uuid::new_v4());
        Event { origin: Some(origin), id, ..event(topic, position, position) }
    };
    let plain = Event { id: hash(8).event_id(Uuid::new_v4()), ..event("plain", 0, 8) };
    put(store, rows.into_iter().zip(1..).map(envelope).chain([plain]).collect()).await.events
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
        [(1, place(4, 4)), (1, place(6, 5)), (2, place(2, 2))]
    );
    assert_eq!(found(100, &[("a", 4), ("b", 2)], 4).await, [(0, place(6, 5))]);
    assert_eq!(found(0, &[("a", 0), ("b", 0)], 9).await, [(0, place(9, 3))]);
    assert_eq!(found(7, &[("b", LARGEST - 1)], LARGEST).await, [(0, place(LARGEST, 7))]);
}

async fn envelopes_come_in_order_within_their_count_and_budget(store: Arc<impl Store>) {
    let events = fill(&*store).await;
    let at = |positions: &[usize]| {
        Ok(Vec::from_iter(positions.iter().map(|position| events[position - 1].clone())))
    };
    assert_eq!(store.first_of(100, 2..=6, 9).await, Ok(vec![place(2, 2), place(4, 4), place(6, 5)]));
    assert_eq!(store.first_of(100, 2..=6, 1).await, Ok(vec![place(2, 2)]));
    assert_eq!(store.first_of(7, 1..=LARGEST, 9).await, Ok(vec![place(LARGEST, 7)]));
    let listed = [1, 3, 6, 8, 9].map(position);
    assert_eq!(store.envelopes(&listed, u32::MAX).await, at(&[1, 3, 6]));
    assert_eq!(store.envelopes(&listed, 4).await, at(&[1, 3]));
    assert_eq!(store.envelopes(&listed, 1).await, at(&[1]));
    assert_eq!(store.envelopes(&[], 1).await, at(&[]));
}

async fn the_newest_envelope_is_the_last_stored(store: Arc<impl Store>) {
    fill(&*store).await;
    let newest = store.newest(&["b", "none", "plain", "a"].map(stream)).await;
    assert_eq!(newest, Ok(vec![Some(position(7)), None, None, Some(position(6))]));
}

async fn an_envelope_is_found_by_the_hash_in_its_id_until_it_is_removed(store: Arc<impl Store>) {
    fill(&*store).await;
    let hashes = [3, 9, 1, 8, 3].map(hash);
    assert_eq!(
        store.copies(&hashes).await,
        Ok([Some(3), None, Some(1), None, Some(3)].map(|at| at.map(position)).into())
    );
    assert_eq!(store.remove_expired(&any_fence(&*store).await, Timestamp(2), 10).await, Ok(1));
    assert_eq!(store.copies(&hashes[..1]).await, Ok(vec![None]));
}

async fn the_first_signing_key_stays(store: Arc<impl Store>) {
    let (first, second) = tokio::join!(store.signing_key([1; 32]), store.signing_key([2; 32]));
    assert!(first == second && [Ok([1; 32]), Ok([2; 32])].contains(&first), "{first:?} and {second:?}");
    assert_eq!(store.signing_key([3; 32]).await, first);
}
