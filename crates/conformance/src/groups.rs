use std::sync::Arc;

use leat_app::ports::{GroupRow, Store, Version};
use leat_domain::group::GroupId;
use uuid::Uuid;

crate::on_every_store!(
    racing_creates_of_a_group_have_one_winner,
    groups_are_found_by_exact_address_and_name,
    racing_saves_have_one_winner,
    a_writer_can_follow_its_own_lost_save_but_not_undo_a_later_one,
    only_a_marked_group_is_purged_and_its_successor_is_safe,
);

fn row(address: &str, name: &str) -> GroupRow {
    GroupRow {
        id: GroupId::new(address, name).unwrap(),
        version: Version { number: 1, writer: Uuid::new_v4() },
        definition: "'é\\".into(),
        progress: "0".into(),
        deleted: false,
    }
}

/// What `writer` would save as its version `number`.
fn later(old: &GroupRow, number: i64, writer: Uuid) -> GroupRow {
    GroupRow { version: Version { number, writer }, progress: format!("{number} {writer}"), ..old.clone() }
}

async fn created(store: &impl Store) -> GroupRow {
    let row = row("order-1", "workers");
    assert_eq!(store.create_group(&row).await, Ok(true));
    row
}

async fn racing_creates_of_a_group_have_one_winner(store: Arc<impl Store>) {
    for (a, b) in [(row("s", "g"), row("s", "g")), (row("a::b", "c"), row("a", "b::c"))] {
        let (a_won, b_won) = tokio::join!(store.create_group(&a), store.create_group(&b));
        assert_eq!(b_won, Ok(!a_won.clone().unwrap()));
        let winner = if a_won == Ok(true) { a } else { b };
        assert_eq!(store.group(&winner.id).await, Ok(Some(winner)));
    }
    assert_eq!(store.groups(None).await.unwrap().len(), 2);
}

async fn groups_are_found_by_exact_address_and_name(store: Arc<impl Store>) {
    // Random text, which an index cannot compress.
    let longest: String = (0..62).map(|_| Uuid::new_v4().simple().to_string()).collect();
    let rows = [row("a%", "g"), row("ab", "g"), row("AB", "g"), row("ab", "G"), row(&longest[..1_966], "g")];
    for row in &rows {
        assert_eq!(store.create_group(row).await, Ok(true));
    }
    for row in &rows {
        assert_eq!(store.group(&row.id).await, Ok(Some(row.clone())));
    }
    assert_eq!(store.group(&row("a", "g").id).await, Ok(None));
    assert_eq!(store.groups(Some("a%".into())).await.unwrap(), rows[..1]);
    assert_eq!(store.groups(Some("ab".into())).await.unwrap().len(), 2);
}

async fn racing_saves_have_one_winner(store: Arc<impl Store>) {
    let old = created(&*store).await;
    let (a, b) = (later(&old, 2, Uuid::new_v4()), later(&old, 3, Uuid::new_v4()));
    let (a_won, b_won) = tokio::join!(store.save_group(&a, old.version), store.save_group(&b, old.version));
    assert_eq!(b_won, Ok(!a_won.clone().unwrap()));
    assert_eq!(store.group(&old.id).await, Ok(Some(if a_won == Ok(true) { a } else { b })));
}

async fn a_writer_can_follow_its_own_lost_save_but_not_undo_a_later_one(store: Arc<impl Store>) {
    let (old, writer) = (created(&*store).await, Uuid::new_v4());
    for (number, is_stored) in [(2, true), (4, true), (3, false)] {
        assert_eq!(store.save_group(&later(&old, number, writer), old.version).await, Ok(is_stored));
    }
    assert_eq!(store.group(&old.id).await, Ok(Some(later(&old, 4, writer))));
}

async fn only_a_marked_group_is_purged_and_its_successor_is_safe(store: Arc<impl Store>) {
    let old = created(&*store).await;
    store.purge_group(&old.id).await.unwrap();
    let marked = GroupRow { deleted: true, ..later(&old, 2, Uuid::new_v4()) };
    assert_eq!(store.save_group(&marked, old.version).await, Ok(true));
    assert_eq!(store.groups(None).await, Ok(vec![marked]));
    store.purge_group(&old.id).await.unwrap();

    let stale = later(&old, 2, Uuid::new_v4());
    assert_eq!(store.save_group(&stale, old.version).await, Ok(false));
    let successor = created(&*store).await;
    assert_eq!(store.save_group(&stale, old.version).await, Ok(false));
    assert_eq!(store.group(&old.id).await, Ok(Some(successor)));
}
