use std::sync::Arc;

use leat_app::ports::{EntryScan, Hidden, IndexUpdate, Payloads, Store, StoreError};
use leat_domain::cluster::Fence;
use leat_domain::index::IndexState::*;
use leat_domain::index::*;
use leat_domain::{Direction, Position, Revision};

use crate::fixtures::{any_fence, event, number, position, positions, put, stream};

crate::on_every_store!(
    a_name_is_held_until_its_index_is_clearing,
    entries_and_progress_are_stored_together_and_once,
    one_write_updates_many_indexes_and_leaves_out_those_that_have_changed,
    entries_are_found_by_key_in_both_directions,
    rows_come_by_position_within_the_budget,
    entries_go_on_request_and_with_their_events,
    the_latest_failures_are_kept_until_their_events_or_their_index_go,
    a_halt_holds_until_its_position_is_skipped,
);

fn name(name: &str) -> UserIndexName {
    UserIndexName::new(name).unwrap()
}

fn definition() -> IndexDefinition {
    let fields = ["a", "b"].map(|name| IndexField::new(name, "r => '\0 é'", FieldType::String));
    IndexDefinition::new("", fields.into()).unwrap()
}

fn key(field: usize, value: &str) -> IndexKey {
    IndexKey::new(field, FieldValue::Text(value))
}

fn entry(number: u64, keys: &[IndexKey]) -> IndexEntry {
    IndexEntry { position: position(number), keys: keys.into() }
}

fn at(watermark: u64) -> IndexProgress {
    IndexProgress { watermark: position(watermark), ..IndexProgress::default() }
}

fn adding(entries: &[IndexEntry]) -> IndexAdditions {
    IndexAdditions { entries: entries.into(), failures: Vec::new() }
}

/// Whether the one update went in.
async fn update(
    store: &impl Store,
    fence: &Fence,
    id: IndexId,
    after: Position,
    progress: &IndexProgress,
    additions: &IndexAdditions,
) -> Result<bool, StoreError> {
    let update = IndexUpdate { id, after, progress: progress.clone(), additions: additions.clone() };
    Ok(store.update_indexes(fence, &[update]).await? == [id])
}

async fn create(store: &impl Store, index: &str, entries: &[IndexEntry]) -> IndexId {
    assert_eq!(store.create_index(&name(index), &definition(), Running, position(7)).await, Ok(true));
    let id = store.index(&name(index)).await.unwrap().unwrap().id;
    let progress = at(entries.last().map_or(0, |entry| number(entry.position)));
    assert_eq!(
        update(store, &any_fence(store).await, id, Position::ZERO, &progress, &adding(entries)).await,
        Ok(true)
    );
    id
}

fn all_of(index: IndexId, key: Option<IndexKey>) -> EntryScan {
    EntryScan {
        index,
        key,
        range: Position::ZERO..=Position::MAX,
        direction: Direction::Forwards,
        limit: 100,
    }
}

async fn scanned(store: &impl Store, scan: EntryScan) -> Vec<u64> {
    store.scan_entries(&scan).await.unwrap().into_iter().map(number).collect()
}

async fn a_name_is_held_until_its_index_is_clearing(store: Arc<impl Store>) {
    let (foo, definition) = (name("foo"), definition());
    let other = create(&*store, "foo-2", &[]).await;
    let try_create = || store.create_index(&foo, &definition, Stopped, position(3));
    let (a, b) = tokio::join!(try_create(), try_create());
    assert_ne!(a.unwrap(), b.unwrap());
    let first = store.index(&foo).await.unwrap().unwrap();
    let (name, definition, progress) = (foo.clone(), definition.clone().into(), at(0));
    assert_eq!(
        first,
        UserIndex { id: first.id, name, definition, state: Stopped, target: position(3), progress }
    );

    for (from, to) in [(Stopped, Running), (Running, Deleting), (Deleting, Clearing)] {
        assert_eq!(try_create().await, Ok(false));
        assert_eq!(store.change_index(first.id, from, to, position(9)).await, Ok(true));
        assert_eq!(store.change_index(first.id, from, Deleted, position(1)).await, Ok(false));
    }
    let clearing = UserIndex { state: Clearing, target: position(9), ..first.clone() };
    assert_eq!(store.index(&foo).await, Ok(Some(clearing)));
    assert_eq!(try_create().await, Ok(true));
    let second = store.index(&foo).await.unwrap().unwrap().id;
    let listed = async || Vec::from_iter(store.indexes().await.unwrap().iter().map(|index| index.id));
    assert_eq!(listed().await, [first.id, second, other]);
    assert_eq!(store.change_index(first.id, Clearing, Deleted, position(9)).await, Ok(true));
    assert_eq!(listed().await, [second, other]);
}

async fn entries_and_progress_are_stored_together_and_once(store: Arc<impl Store>) {
    let id = create(&*store, "foo", &[]).await;
    let progress = IndexProgress { watermark: position(5), included: 1, failures: 2, halted_at: None };
    let (fence, entries) = (any_fence(&*store).await, adding(&[entry(2, &[])]));
    let add = || update(&*store, &fence, id, Position::ZERO, &progress, &entries);
    let (a, b) = tokio::join!(add(), add());
    assert_ne!(a.unwrap(), b.unwrap());

    // The second entry cannot be stored, so neither the first nor the progress may be.
    let clash = [entry(6, &[]), entry(2, &[])];
    update(&*store, &fence, id, position(5), &at(6), &adding(&clash)).await.unwrap_err();
    assert_eq!(store.change_index(id, Running, Stopped, position(7)).await, Ok(true));
    assert_eq!(update(&*store, &fence, id, position(5), &at(6), &adding(&clash[..1])).await, Ok(false));
    assert_eq!(store.index(&name("foo")).await.unwrap().unwrap().progress, progress);
    assert_eq!(scanned(&*store, all_of(id, None)).await, [2]);
}

async fn one_write_updates_many_indexes_and_leaves_out_those_that_have_changed(store: Arc<impl Store>) {
    let mut updates = Vec::new();
    for (number, index) in (1..).zip(["a", "moved", "b", "stopped"]) {
        let (mut progress, mut additions) = (at(0), IndexAdditions::default());
        let failures = vec![FailureCause::new(None, index)];
        let evaluation = Evaluation::Included { keys: vec![key(0, index)], failures };
        progress.record(&event("s", number, number), evaluation, &mut additions);
        let id = create(&*store, index, &[]).await;
        updates.push(IndexUpdate { id, after: Position::ZERO, progress, additions });
    }
    updates[1].after = position(1);
    assert_eq!(store.change_index(updates[3].id, Running, Stopped, position(7)).await, Ok(true));
    let mut updated = store.update_indexes(&any_fence(&*store).await, &updates).await.unwrap();
    updated.sort();
    assert_eq!(updated, [updates[0].id, updates[2].id]);

    for (index, update) in ["a", "moved", "b", "stopped"].into_iter().zip(updates) {
        let stored = (
            store.index(&name(index)).await.unwrap().unwrap().progress,
            store.scan_entries(&all_of(update.id, Some(key(0, index)))).await.unwrap(),
            store.index_failures(update.id).await.unwrap(),
        );
        if updated.contains(&update.id) {
            let positions = vec![update.progress.watermark];
            assert_eq!(stored, (update.progress, positions, update.additions.failures));
        } else {
            assert_eq!(stored, (at(0), vec![], vec![]));
        }
    }
}

async fn entries_are_found_by_key_in_both_directions(store: Arc<impl Store>) {
    let (x, empty, long) = (key(0, "x"), key(0, ""), key(1, &"x".repeat(9_999)));
    let entries = [
        entry(1, &[x.clone(), long.clone()]),
        entry(3, &[key(1, "x")]),
        entry(4, &[]),
        entry(5, std::slice::from_ref(&x)),
        entry(8, &[empty.clone(), long.clone()]),
        entry(9, &[x.clone(), key(1, "x\0")]),
    ];
    let id = create(&*store, "foo", &entries).await;
    create(&*store, "bar", &[entry(2, std::slice::from_ref(&x))]).await;

    for (key, expected) in
        [(None, &[1, 3, 4, 5, 8, 9][..]), (Some(x.clone()), &[1, 5, 9]), (Some(long), &[1, 8])]
    {
        assert_eq!(scanned(&*store, all_of(id, key.clone())).await, expected);
        let back = EntryScan { direction: Direction::Backwards, limit: 2, ..all_of(id, key.clone()) };
        assert!(scanned(&*store, back).await.iter().eq(expected.iter().rev().take(2)));
        let part = EntryScan { range: position(5)..=position(8), ..all_of(id, key) };
        assert!(scanned(&*store, part).await.iter().eq(expected.iter().filter(|p| (5..=8).contains(*p))));
    }
    assert_eq!(scanned(&*store, all_of(id, Some(empty))).await, [8]);
    let probed = store.probe_entries(id, &x, &[9, 8, 4, 2, 1].map(position)).await;
    assert_eq!(probed.unwrap(), [9, 1].map(position));
}

async fn rows_come_by_position_within_the_budget(store: Arc<impl Store>) {
    let commit = put(&*store, vec![event("s", 0, 1), event("s", 1, 2), event("t", 0, 4)]).await;
    let wanted = [4, 3, 1, 2].map(position);
    let rows = store.indexed_rows(&wanted, Payloads::UpTo(99)).await.unwrap();
    assert_eq!((positions(&rows), &rows[0].event), (vec![4, 1, 2], &commit.events[2]));
    assert_eq!(positions(&store.indexed_rows(&wanted, Payloads::UpTo(3)).await.unwrap()), [4, 1]);
}

async fn entries_go_on_request_and_with_their_events(store: Arc<impl Store>) {
    put(&*store, (0..4).map(|revision| event("s", revision, revision + 1)).collect()).await;
    let keys = [key(0, "x"), key(1, "y")];
    let entries = [1, 2, 3, 4].map(|number| entry(number, &keys));
    let (running, stopped) = (create(&*store, "a", &entries).await, create(&*store, "b", &entries).await);
    assert_eq!(store.change_index(stopped, Running, Stopped, position(4)).await, Ok(true));

    let deleting = create(&*store, "c", &entries).await;
    assert_eq!(store.change_index(deleting, Running, Deleting, position(4)).await, Ok(true));

    let hidden = Hidden { stream: stream("s"), revisions: Revision::ZERO..Revision(2), last_metadata: None };
    let fence = any_fence(&*store).await;
    assert_eq!(store.remove_hidden(&fence, &hidden, 1).await, Ok(1));
    store.remove_entries(&fence, running, &[position(3), position(9)]).await.unwrap();
    for key in keys.map(Some).into_iter().chain([None]) {
        assert_eq!(scanned(&*store, all_of(running, key.clone())).await, [2, 4]);
        assert_eq!(scanned(&*store, all_of(deleting, key.clone())).await, [2, 3, 4]);
        assert_eq!(scanned(&*store, all_of(stopped, key)).await, [2, 3, 4]);
    }
}

async fn the_latest_failures_are_kept_until_their_events_or_their_index_go(store: Arc<impl Store>) {
    let events =
        put(&*store, (0..120).map(|revision| event("s'é", revision, revision + 1)).collect()).await.events;
    let fence = any_fence(&*store).await;
    let ids = [create(&*store, "a", &[]).await, create(&*store, "b", &[]).await];
    let mut progress = IndexProgress::default();
    let mut expected = Vec::new();
    for batch in events.chunks(70) {
        let after = progress.watermark;
        let mut additions = IndexAdditions::default();
        for event in batch {
            let evaluation = match event.revision.0 % 2 {
                0 => Evaluation::Excluded { failures: vec![FailureCause::new(None, r#"it's "é" \ {1}"#)] },
                _ => {
                    Evaluation::Included { keys: vec![], failures: vec![FailureCause::new(Some("7"), "42")] }
                }
            };
            progress.record(event, evaluation, &mut additions);
        }
        for id in ids {
            assert_eq!(update(&*store, &fence, id, after, &progress, &additions).await, Ok(true));
            assert_eq!(update(&*store, &fence, id, after, &progress, &additions).await, Ok(false));
        }
        expected.extend(additions.failures);
    }
    expected.reverse();
    assert_eq!(store.index_failures(ids[0]).await.unwrap(), expected[..FAILURES_KEPT]);

    let hidden =
        Hidden { stream: stream("s'é"), revisions: Revision::ZERO..Revision(30), last_metadata: None };
    assert_eq!(store.remove_hidden(&fence, &hidden, 100).await, Ok(30));
    for (from, to) in [(Running, Deleting), (Deleting, Clearing)] {
        assert_eq!(store.change_index(ids[0], from, to, position(1)).await, Ok(true));
    }
    assert_eq!(store.index_failures(ids[0]).await.unwrap(), []);
    assert_eq!(store.index_failures(ids[1]).await.unwrap(), expected[..90]);
}

async fn a_halt_holds_until_its_position_is_skipped(store: Arc<impl Store>) {
    let id = create(&*store, "foo", &[]).await;
    let fence = any_fence(&*store).await;
    let nothing = IndexAdditions::default();
    let progress = async || store.index(&name("foo")).await.unwrap().unwrap().progress;
    let halted = IndexProgress { halted_at: Some(position(5)), ..at(4) };
    assert_eq!(update(&*store, &fence, id, Position::ZERO, &halted, &nothing).await, Ok(true));
    assert_eq!(update(&*store, &fence, id, position(4), &at(9), &nothing).await, Ok(false));
    assert_eq!(store.skip_event(id, position(4)).await, Ok(false));
    assert_eq!(progress().await, halted);

    let (a, b) = tokio::join!(store.skip_event(id, position(5)), store.skip_event(id, position(5)));
    assert_ne!(a.unwrap(), b.unwrap());
    assert_eq!(progress().await, at(5));
}
