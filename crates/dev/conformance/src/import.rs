use std::sync::Arc;

use bytes::Bytes;
use leat_app::ports::{ImportStore, Store, Swap};
use leat_domain::cluster::Role;
use leat_domain::import::{FINISHED_KEY, Mark, UNFINISHED_KEY};
use leat_domain::*;

use crate::fixtures::*;
use crate::groups::row;

crate::on_every_store!(
    marks_raise_counters_and_never_lower_them,
    copied_state_replaces_that_of_an_earlier_run,
    an_import_finishes_once_and_only_at_its_head,
);

/// Stores an import's first commit.
async fn begin(store: &impl Store) -> Head {
    let state = vec![StateChange { role: Role::Importer, key: UNFINISHED_KEY, value: Some("there".into()) }];
    let commit = Commit { state, ..commit_after(head(store).await, vec![event("s", 5, 5)]) };
    assert_eq!(store.swap(&commit, &[]).await, Ok(Swap::Committed));
    commit.head
}

async fn marks_raise_counters_and_never_lower_them(store: Arc<impl Store + ImportStore>) {
    begin(&*store).await;
    let names = CounterNames {
        streams: vec![stream("s"), stream("it's gone")],
        categories: vec![Category::new("s").unwrap()],
        types: vec![EventType::new("Tested").unwrap()],
        originators: vec![100],
    };
    for (mark, with_events, without) in [(3, 5, 3), (9, 9, 9), (7, 9, 9)] {
        let marks = [
            Mark::Stream("s".into(), mark),
            Mark::Stream("it's gone".into(), mark),
            Mark::Category("s".into(), mark),
            Mark::Type("Tested".into(), mark),
            Mark::Originator(100, mark),
        ];
        store.raise_marks(&marks).await.unwrap();
        let Counters { streams, categories, types, originators } = store.counters(&names).await.unwrap();
        assert_eq!(
            [streams[0].last, streams[1].last],
            [with_events, without].map(|last| Some(Revision(last)))
        );
        assert_eq!([categories[0], types[0]], [Some(Ordinal(with_events)); 2]);
        assert_eq!(originators, [Some(without)]);
    }
}

async fn copied_state_replaces_that_of_an_earlier_run(store: Arc<impl Store + ImportStore>) {
    begin(&*store).await;
    let keys = [&b"old"[..], b"\0\xff'"].map(Bytes::from);
    let state =
        |key: &Bytes| Mark::State { role: Role::Projector.to_string(), key: key.clone(), value: key.clone() };
    store.raise_marks(&[state(&keys[0])]).await.unwrap();
    store.raise_marks(&[state(&keys[1]), Mark::NoState]).await.unwrap();
    assert_eq!(store.role_state(&Role::Projector, &keys).await, Ok(vec![None, Some(keys[1].clone())]));
    assert_eq!(store.role_state(&Role::Importer, &[UNFINISHED_KEY]).await, Ok(vec![Some("there".into())]));
}

async fn an_import_finishes_once_and_only_at_its_head(store: Arc<impl Store + ImportStore>) {
    let earlier = begin(&*store).await;
    let last = put(&*store, vec![event("s", 6, 50)]).await.head;
    let (groups, jumps) = ([row("s", "g")], Jumps(vec![Jump { from: position(5), to: position(40) }]));
    let keys = [UNFINISHED_KEY, FINISHED_KEY];

    assert_eq!(store.finish_import(earlier, &groups, &jumps, true).await, Ok(false));
    assert_eq!((store.groups(None).await, store.jumps().await), (Ok(Vec::new()), Ok(Jumps::default())));
    assert_eq!(store.role_state(&Role::Importer, &keys).await, Ok(vec![Some("there".into()), None]));
    assert!(!store.head(None).await.unwrap().is_relocated);

    assert_eq!(store.finish_import(last, &groups, &jumps, true).await, Ok(true));
    assert_eq!((store.groups(None).await, store.jumps().await), (Ok(groups.to_vec()), Ok(jumps.clone())));
    assert_eq!(store.role_state(&Role::Importer, &keys).await, Ok(vec![None, Some("there".into())]));
    assert!(store.head(None).await.unwrap().is_relocated);
    assert_eq!(store.finish_import(last, &groups, &jumps, true).await, Ok(false));
}
