use std::sync::Arc;

use leat_app::ports::{GroupRow, Store};
use leat_domain::group::GroupId;
use uuid::Uuid;

use crate::fixtures::any_fence;

crate::on_every_store!(
    racing_creates_of_a_group_have_one_winner,
    groups_are_found_by_exact_address_and_name,
    a_late_save_does_not_undo_a_later_one,
    only_a_marked_group_is_purged_and_no_save_brings_it_back,
);

pub fn row(address: &str, name: &str) -> GroupRow {
    GroupRow {
        id: GroupId::new(address, name).unwrap(),
        version: 1,
        definition: "'é\\".into(),
        progress: "0".into(),
        deleted: false,
    }
}

fn later(old: &GroupRow, version: i64) -> GroupRow {
    GroupRow { version, progress: version.to_string(), ..old.clone() }
}

async fn racing_creates_of_a_group_have_one_winner(store: Arc<impl Store>) {
    let fence = any_fence(&*store).await;
    for (a, b) in [(row("s", "g"), row("s", "g")), (row("a::b", "c"), row("a", "b::c"))] {
        let (a_won, b_won) = tokio::join!(store.create_group(&fence, &a), store.create_group(&fence, &b));
        assert_eq!(b_won, Ok(!a_won.clone().unwrap()));
        let winner = if a_won == Ok(true) { a } else { b };
        assert_eq!(store.group(&winner.id).await, Ok(Some(winner)));
    }
    assert_eq!(store.groups(None).await.unwrap().len(), 2);
}

async fn groups_are_found_by_exact_address_and_name(store: Arc<impl Store>) {
    let fence = any_fence(&*store).await;
    // Random text, which an index cannot compress.
    let longest: String = (0..62).map(|_| Uuid::new_v4().simple().to_string()).collect();
    let rows = [row("a%", "g"), row("ab", "g"), row("AB", "g"), row("ab", "G"), row(&longest[..1_966], "g")];
    for row in &rows {
        assert_eq!(store.create_group(&fence, row).await, Ok(true));
    }
    for row in &rows {
        assert_eq!(store.group(&row.id).await, Ok(Some(row.clone())));
    }
    assert_eq!(store.group(&row("a", "g").id).await, Ok(None));
    assert_eq!(store.groups(Some("a%".into())).await.unwrap(), rows[..1]);
    assert_eq!(store.groups(Some("ab".into())).await.unwrap().len(), 2);
}

async fn a_late_save_does_not_undo_a_later_one(store: Arc<impl Store>) {
    let (fence, old) = (any_fence(&*store).await, row("order-1", "workers"));
    store.create_group(&fence, &old).await.unwrap();
    for (version, is_stored) in [(2, true), (4, true), (3, false), (4, false)] {
        assert_eq!(store.save_group(&fence, &later(&old, version)).await, Ok(is_stored));
    }
    assert_eq!(store.group(&old.id).await, Ok(Some(later(&old, 4))));
}

async fn only_a_marked_group_is_purged_and_no_save_brings_it_back(store: Arc<impl Store>) {
    let (fence, old) = (any_fence(&*store).await, row("order-1", "workers"));
    store.create_group(&fence, &old).await.unwrap();
    store.purge_group(&fence, &old.id).await.unwrap();
    let marked = GroupRow { deleted: true, ..later(&old, 2) };
    assert_eq!(store.save_group(&fence, &marked).await, Ok(true));
    assert_eq!(store.groups(None).await, Ok(vec![marked]));
    store.purge_group(&fence, &old.id).await.unwrap();
    assert_eq!(store.save_group(&fence, &later(&old, 3)).await, Ok(false));
    assert_eq!(store.group(&old.id).await, Ok(None));
}
