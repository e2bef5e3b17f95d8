use std::sync::Arc;

use bytes::Bytes;
use leat_app::ports::{Store, StoreError, Swap};
use leat_domain::cluster::Role;
use leat_domain::*;

use crate::fixtures::*;

crate::on_every_store!(
    state_is_kept_by_role_and_key,
    state_goes_in_with_its_commit_or_not_at_all,
    state_alone_is_saved_scanned_and_removed_under_its_fence
);

const ROLE: Role = Role::Follower(1);

fn change(role: Role, key: &'static [u8], value: Option<&'static str>) -> StateChange {
    StateChange { role, key: key.into(), value: value.map(Bytes::from) }
}

async fn commit_with(store: &impl Store, number: u64, state: Vec<StateChange>) -> Commit {
    Commit { state, ..commit_after(head(store).await, vec![event("s", number, number)]) }
}

async fn state_is_kept_by_role_and_key(store: Arc<impl Store>) {
    let first = vec![
        change(ROLE, b"\0\xff'", Some("old")),
        change(ROLE, b"", Some("")),
        change(ROLE, b"doomed", Some("x")),
        change(Role::Follower(2), b"doomed", Some("other")),
    ];
    let second = vec![
        change(ROLE, b"\0\xff'", Some("new")),
        change(ROLE, b"doomed", None),
        change(ROLE, b"never", None),
    ];
    for (number, state) in [(1, first), (2, second)] {
        assert_eq!(store.swap(&commit_with(&*store, number, state).await, &[]).await, Ok(Swap::Committed));
    }
    let keys = [&b"doomed"[..], b"\0\xff'", b"never", b""].map(Bytes::from);
    assert_eq!(
        store.role_state(&ROLE, &keys).await,
        Ok(vec![None, Some("new".into()), None, Some("".into())])
    );
    assert_eq!(store.role_state(&Role::Follower(2), &keys[..2]).await, Ok(vec![Some("other".into()), None]));
}

async fn state_goes_in_with_its_commit_or_not_at_all(store: Arc<impl Store>) {
    let fences = [claimed(&*store, ROLE).await];
    let setting = |value| vec![change(ROLE, b"key", Some(value))];
    let first = commit_with(&*store, 1, setting("first")).await;
    let rival = commit_with(&*store, 1, setting("rival")).await;
    assert_eq!(store.swap(&first, &fences).await, Ok(Swap::Committed));
    let second = commit_with(&*store, 2, setting("second")).await;
    assert_eq!(store.swap(&second, &fences).await, Ok(Swap::Committed));

    assert_eq!(store.swap(&first, &fences).await, Ok(Swap::Committed));
    assert_eq!(store.swap(&rival, &fences).await, Ok(Swap::Conflict));
    let revision_again = commit_after(second.head, vec![event("s", 2, 3)]);
    store.swap(&Commit { state: setting("failed"), ..revision_again }, &fences).await.unwrap_err();
    store.release(&fences[0]).await.unwrap();
    assert_eq!(
        store.swap(&commit_with(&*store, 3, setting("fenced")).await, &fences).await,
        Ok(Swap::Fenced(0))
    );
    assert_eq!(store.role_state(&ROLE, &["key".into()]).await, Ok(vec![Some("second".into())]));
}

async fn state_alone_is_saved_scanned_and_removed_under_its_fence(store: Arc<impl Store>) {
    let (fence, other) = (claimed(&*store, ROLE).await, claimed(&*store, Role::Follower(2)).await);
    let before = head(&*store).await;
    let keys: [&[u8]; 5] = [b"b\xfe", b"a", b"b", b"b\0", b"c"];
    store.save_role_state(&fence, &keys.map(|key| change(ROLE, key, Some("v")))).await.unwrap();
    store.save_role_state(&other, &[change(Role::Follower(2), b"b", Some("other"))]).await.unwrap();
    assert_eq!(head(&*store).await, before);

    let range = || Bytes::from("b")..Bytes::from("c");
    let scan = async |role, rows| store.scan_role_state(&role, range(), rows).await.unwrap();
    assert_eq!(scan(ROLE, 2).await, [("b".into(), "v".into()), ("b\0".into(), "v".into())]);
    for (rows, removed) in [(2, 2), (2, 1), (2, 0)] {
        assert_eq!(store.remove_role_state(&fence, range(), rows).await, Ok(removed));
    }
    assert_eq!((scan(ROLE, 9).await.len(), scan(Role::Follower(2), 9).await.len()), (0, 1));

    store.release(&fence).await.unwrap();
    assert_eq!(store.save_role_state(&fence, &[change(ROLE, b"a", None)]).await, Err(StoreError::Fenced));
    assert_eq!(store.remove_role_state(&fence, "a".into().."z".into(), 9).await, Err(StoreError::Fenced));
    assert_eq!(store.role_state(&ROLE, &["a".into(), "c".into()]).await, Ok(vec![Some("v".into()); 2]));
}
