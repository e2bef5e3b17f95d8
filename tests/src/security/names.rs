//! Who learns the names of groups, of their sources and of indexes.

use std::collections::BTreeSet;

use kurrentdb::PersistentSubscriptionToAllOptions;
use leat_client::{ErrorKind, FieldType, IndexDefinition, NewGroup};
use serde_json::json;

use super::*;
use crate::harness::client::{index, set_metadata};
use crate::harness::{eventually, on_both_stores};
use crate::native::kind;

on_both_stores!(lists_and_infos_name_only_what_the_caller_may_read, a_scrape_gets_ids_for_other_names);

const LOOKUP: &str = "$idx-user-email:to=ann@example.com";
/// The names, or parts of them, that only some may see.
const PRIVATE: [&str; 4] = ["email", "ann@example.com", "mailer", "digest"];
/// Each user, and whether it may see those.
const USERS: [(&str, bool); 3] = [("bob", false), ("ann", true), ("operator", true)];

/// An index that `ann` may read with two groups on it, and a group on a stream that everyone may read.
async fn with_groups(store: &Store) -> Secured {
    let leat = Secured::start(store, &[]).await;
    for (user, groups) in [("bob", &[][..]), ("ann", &[]), ("operator", &["$ops"])] {
        leat.add_user(user, groups).await;
    }
    let admin = leat.native("quic", "admin");
    let definition = IndexDefinition::new().field("to", FieldType::String, "r => r.value.to");
    admin.index("email").create(definition).await.unwrap();
    set_metadata(&leat.client("admin"), "$idx-user-email", json!({"$acl": {"$r": "ann"}})).await;
    admin.group(LOOKUP, "mailer").create(NewGroup::new()).await.unwrap();
    let on_index = PersistentSubscriptionToAllOptions::default().filter(index("$idx-user-email"));
    leat.client("admin").create_persistent_subscription_to_all("digest", &on_index).await.unwrap();
    admin.group("order-1", "packers").create(NewGroup::new()).await.unwrap();
    leat
}

#[track_caller]
fn assert_names(text: &str, may_see: bool) {
    for name in PRIVATE {
        assert_eq!(text.contains(name), may_see, "{name} in {text}");
    }
}

async fn lists_and_infos_name_only_what_the_caller_may_read(store: &Store) {
    let leat = with_groups(store).await;
    for (user, may_see) in USERS {
        let native = leat.native("quic", user);
        let official =
            leat.client(user).list_all_persistent_subscriptions(&Default::default()).await.unwrap();
        for list in [format!("{:?}", native.groups(None).await.unwrap()), format!("{official:?}")] {
            assert_names(&list, may_see);
            assert!(list.contains("packers"), "{list}");
        }
        assert_eq!(native.groups(Some(LOOKUP)).await.unwrap().len(), usize::from(may_see));
        assert_eq!(native.indexes().await.unwrap().len(), usize::from(may_see));
        for (source, group) in [(LOOKUP, "mailer"), ("$all", "digest")] {
            assert_eq!(native.group(source, group).info().await.is_ok(), may_see, "{user} {group}");
        }

        let login = basic(user, &password(user));
        assert_eq!(leat.http("GET /v2/indexes", Some(&login), "").await.1.contains("email"), may_see);
        let (status, _) = leat.http("GET /v2/indexes/email", Some(&login), "").await;
        assert_eq!(status, if may_see { 200 } else { 403 });
    }

    // A refusal does not tell what exists.
    let bob = leat.native("https", "bob");
    let refusal = async |name| bob.group("$all", name).info().await.unwrap_err().to_string();
    assert_eq!(refusal("digest").await, refusal("absent").await);
    for name in ["email", "absent"] {
        assert_eq!(kind(bob.index(name).info().await), ErrorKind::PermissionDenied);
    }
}

async fn a_scrape_gets_ids_for_other_names(store: &Store) {
    let leat = with_groups(store).await;
    let scrape = async |authorization: Option<&str>| {
        let (status, answer) = leat.http("GET /metrics", authorization, "").await;
        assert_eq!(status, 200, "{answer}");
        let samples =
            answer.lines().filter(|line| line.starts_with("leat_group_") || line.starts_with("leat_index_"));
        let series = Vec::from_iter(samples.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()));
        assert_eq!(BTreeSet::from_iter(&series).len(), series.len(), "a series is repeated: {answer}");
        (series, answer)
    };
    let admin = basic("admin", &password("admin"));
    eventually("each group is measured", async || {
        scrape(Some(&admin)).await.1.matches("\nleat_group_lag_events{").count() == 3
    })
    .await;
    let (named, _) = scrape(Some(&admin)).await;

    for (user, may_see) in USERS {
        let (series, page) = scrape(Some(&basic(user, &password(user)))).await;
        assert_names(&page, may_see);
        assert!(page.contains("packers") && series.len() == named.len(), "{page}");
    }
    for authorization in [None, Some("Bearer for-another-target")] {
        let (series, page) = scrape(authorization).await;
        assert_names(&page, false);
        assert!(
            !page.contains("packers") && !page.contains("order-1") && series.len() == named.len(),
            "{page}"
        );
        for series in series {
            let id = series.split_once('{').unwrap().1.trim_end_matches('}');
            assert!(named.iter().any(|info| info.contains("_info{") && info.contains(id)), "{series}");
        }
    }
}
