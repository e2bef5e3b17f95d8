use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leat_app::ports::{Eviction, Hidden, RoleStore, Scavenge, Store, StoreError, Swap};
use leat_domain::cluster::{Fence, Role};
use leat_domain::index::IndexId;
use leat_domain::{Position, Revision, Timestamp};
use sqlx::{Connection, PgConnection};
use uuid::Uuid;

use crate::fixtures::*;
use crate::groups::row;

crate::on_every_store!(
    racing_claims_have_one_winner_and_only_listed_nodes_take_part,
    only_a_lapsed_node_is_evicted_unasked_and_its_roles_go_with_it,
    a_renewal_stores_its_report_and_a_node_that_withdraws_loses_its_roles,
    a_new_claim_ends_the_last_whose_release_then_frees_nothing,
    no_write_goes_in_under_a_fence_that_has_fallen,
);

const LONG: Duration = Duration::from_secs(3_600);

fn writer() -> Fence {
    Fence { role: Role::Writer, epoch: Uuid::new_v4() }
}

async fn racing_claims_have_one_winner_and_only_listed_nodes_take_part(store: Arc<impl Store>) {
    let nodes = [(); 4].map(|()| member());
    assert_eq!(store.claim(&writer(), nodes[0].id).await, Ok(None));
    for node in &nodes {
        store.enrol(node, LONG).await.unwrap();
    }
    let owners =
        join_all(nodes.iter().map(async |node| store.claim(&writer(), node.id).await.unwrap())).await;
    assert!(owners[0].is_some());
    assert_eq!(owners, [store.owner(&Role::Writer).await.unwrap(); 4]);
    assert_eq!(store.owner(&Role::Scavenger).await, Ok(None));
}

async fn only_a_lapsed_node_is_evicted_unasked_and_its_roles_go_with_it(store: Arc<impl Store>) {
    let node = member();
    store.enrol(&node, Duration::ZERO).await.unwrap();
    store.claim(&writer(), node.id).await.unwrap();
    assert_eq!(store.members().await, Ok(vec![(node.clone(), true)]));
    assert_eq!(store.renew(node.id, LONG, &node.reach).await, Ok(true));
    store.evict(node.id, Eviction::IfLapsed).await.unwrap();
    assert_eq!(store.members().await, Ok(vec![(node.clone(), false)]));

    for (lease, when) in [(Duration::ZERO, Eviction::IfLapsed), (LONG, Eviction::Now)] {
        store.enrol(&node, lease).await.unwrap();
        assert_eq!(store.claim(&writer(), node.id).await, Ok(Some(node.id)));
        store.evict(node.id, when).await.unwrap();
        assert_eq!((store.members().await, store.owner(&Role::Writer).await), (Ok(vec![]), Ok(None)));
        assert_eq!(store.renew(node.id, LONG, &node.reach).await, Ok(false));
    }
}

async fn a_renewal_stores_its_report_and_a_node_that_withdraws_loses_its_roles(store: Arc<impl Store>) {
    let (mut node, other) = (member(), member());
    for (member, role) in [(&node, Role::Writer), (&other, Role::Scavenger)] {
        store.enrol(member, LONG).await.unwrap();
        store.claim(&Fence { role, epoch: Uuid::new_v4() }, member.id).await.unwrap();
    }
    node.reach.unreached.insert(other.id);
    let both = [("scavenger".to_owned(), other.id), ("writer".to_owned(), node.id)];
    for (is_withdrawn, expected) in [(false, &both[..]), (true, &both[..1])] {
        node.reach.is_withdrawn = is_withdrawn;
        assert_eq!(store.renew(node.id, LONG, &node.reach).await, Ok(true));
        assert!(store.members().await.unwrap().contains(&(node.clone(), false)));
        let mut owners = store.owners().await.unwrap();
        owners.sort();
        assert_eq!(owners, expected);
    }
}

async fn a_new_claim_ends_the_last_whose_release_then_frees_nothing(store: Arc<impl Store>) {
    let (old, new) = (claimed(&*store, Role::Writer).await, writer());
    let node = store.owner(&Role::Writer).await.unwrap();
    assert_eq!(store.claim(&new, node.unwrap()).await, Ok(node));
    assert_eq!(store.prune_commits(&old, 9).await, Err(StoreError::Fenced));
    store.release(&old).await.unwrap();
    assert_eq!(store.prune_commits(&new, 9).await, Ok(()));
    store.release(&new).await.unwrap();
    assert_eq!(store.owner(&Role::Writer).await, Ok(None));
}

async fn no_write_goes_in_under_a_fence_that_has_fallen(store: Arc<impl Store>) {
    let fences = [claimed(&*store, Role::Writer).await, claimed(&*store, Role::Scavenger).await];
    let earlier = commit_after(head(&*store).await, vec![event("s", 0, 1)]);
    assert_eq!(store.swap(&earlier, &fences).await, Ok(Swap::Committed));
    let fallen = &fences[1];
    store.release(fallen).await.unwrap();

    assert_eq!(store.swap(&earlier, &fences).await, Ok(Swap::Committed), "a repeat still tells the truth");
    assert_eq!(
        store.swap(&commit_after(earlier.head, vec![event("s", 1, 2)]), &fences).await,
        Ok(Swap::Fenced(1))
    );
    let (group, index) = (row("s", "g"), IndexId(1));
    let hidden = Hidden { stream: stream("s"), revisions: Revision::ZERO..Revision(1), last_metadata: None };
    let scavenge =
        Scavenge { id: Uuid::new_v4(), done_through: None, removed: 0, ended: None, interruption: None };
    let refusals = [
        store.prune_commits(fallen, 1).await.err(),
        store.create_group(fallen, &group).await.err(),
        store.save_group(fallen, &group).await.err(),
        store.purge_group(fallen, &group.id).await.err(),
        store.update_indexes(fallen, &[]).await.err(),
        store.remove_entries(fallen, index, &[Position(1)]).await.err(),
        store.remove_hidden(fallen, &hidden, 9).await.err(),
        store.remove_expired(fallen, Timestamp(0), 9).await.err(),
        store.save_scavenge(fallen, &scavenge).await.err(),
    ];
    assert_eq!(refusals, [const { Some(StoreError::Fenced) }; 9]);
    assert_eq!((head(&*store).await, store.groups(None).await), (earlier.head, Ok(vec![])));
}

#[tokio::test]
async fn a_claim_ends_a_backend_that_still_writes_under_the_old_fence() {
    let (store, database) = postgres().await;
    let old = claimed(&*store, Role::Writer).await;
    let mut stuck = PgConnection::connect(database.url()).await.unwrap();
    sqlx::raw_sql("BEGIN").execute(&mut stuck).await.unwrap();
    let passes = sqlx::query_scalar::<_, bool>("SELECT leat.fence_stands('writer', $1)").bind(old.epoch);
    assert!(passes.fetch_one(&mut stuck).await.unwrap());

    store.evict(store.owner(&Role::Writer).await.unwrap().unwrap(), Eviction::Now).await.unwrap();
    claimed(&*store, Role::Writer).await;
    sqlx::raw_sql("COMMIT").execute(&mut stuck).await.unwrap_err();
}
