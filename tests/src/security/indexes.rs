//! Who sees the failures of an index's scripts.

use leat_client::{ErrorKind, FieldType, IndexDefinition, NewEvent};
use serde_json::json;

use super::*;
use crate::harness::client::set_metadata;
use crate::harness::{eventually, run};

#[test]
fn failures_go_only_to_operators_and_to_readers_who_can_see_their_events() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        for (user, groups) in [("stranger", &[][..]), ("reader", &[]), ("operator", &["$ops"])] {
            leat.add_user(user, groups).await;
        }
        for (name, reader) in [("vault-1", "$admins"), ("$idx-user-pay", "reader")] {
            set_metadata(&leat.client("admin"), name, json!({ "$acl": { "$r": reader } })).await;
        }
        let admin = leat.native("https", "admin");
        for event_type in ["Paid", "Other"] {
            admin.append(NewEvent::json("vault-1", event_type, r#""top-secret""#)).await.unwrap();
        }
        let filter = "r => { if (r.schema.name != 'Paid') throw r.value; return true }";
        let definition =
            IndexDefinition::new().filter(filter).field("f", FieldType::String, "r => { throw r.value }");
        admin.index("pay").create(definition).await.unwrap();
        eventually("both have failed", async || admin.index("pay").info().await.unwrap().failures == 2).await;

        for (user, revisions) in [("reader", &[0][..]), ("operator", &[1, 0]), ("admin", &[1, 0])] {
            let client = leat.native("https", user);
            let info = client.index("pay").info().await.unwrap();
            assert_eq!(info.failures, 2);
            assert_eq!(
                Vec::from_iter(info.recent_failures.iter().map(|failure| failure.revision)),
                revisions,
                "{user}"
            );
            assert!(info.recent_failures.iter().all(|failure| failure.message.contains("top-secret")));
            assert_eq!(info.last_failure.as_ref(), info.recent_failures.first(), "{user}");
            assert_eq!(client.indexes().await.unwrap()[0].last_failure, info.last_failure, "{user}");
        }

        let stranger = leat.native("https", "stranger");
        assert_eq!(stranger.index("pay").info().await.unwrap_err().kind(), ErrorKind::PermissionDenied);
        assert!(stranger.indexes().await.unwrap().is_empty());
        let login = basic("stranger", &password("stranger"));
        let mut seen = leat.server.log();
        for (route, expected) in [("GET /v2/indexes", 200), ("GET /v2/indexes/pay", 403)] {
            let (status, answer) = leat.http(route, Some(&login), "").await;
            assert_eq!(status, expected);
            seen += &answer;
        }
        seen += &leat.http("GET /metrics", None, "").await.1;
        assert!(!seen.contains("top-secret") && !seen.contains("vault-1"), "{seen}");
    });
}

#[test]
fn a_trial_sees_only_what_its_caller_may_read() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        leat.add_user("operator", &["$ops"]).await;
        set_metadata(&leat.client("admin"), "vault-1", json!({ "$acl": { "$r": "$admins" } })).await;
        let (admin, operator) = (leat.native("https", "admin"), leat.native("https", "operator"));
        admin.append(NewEvent::json("vault-1", "Paid", r#""top-secret""#)).await.unwrap();
        admin.append(NewEvent::binary("links-1", "$>", "0@vault-1")).await.unwrap();
        let telling = IndexDefinition::new().field("all", FieldType::String, "r => r.value");

        assert_eq!(
            admin.try_index(telling.clone(), "links-1", 0).await.unwrap()[0].values["all"],
            "top-secret"
        );
        for source in ["", "vault-1", "$all"] {
            let refusal = operator.try_index(telling.clone(), source, 0).await.unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::PermissionDenied, "{source}");
        }
        assert_eq!(operator.try_index(telling, "links-1", 0).await.unwrap(), []);
    });
}
