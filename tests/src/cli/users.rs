//! `leat user`.

use serde_json::json;

use super::*;
use crate::harness::run;
use crate::security::{Secured, password};

#[test]
fn users_are_managed_and_change_their_own_passwords() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        let by = async |user: &str, password: &str, line: &str| {
            Outcome::of(&mut logged_in(&leat, user, password, &format!("user {line}"))).await
        };
        let admin = async |line: &str| by("admin", &password("admin"), line).await;
        let [first, second] = ["\u{feff}first\r\n", "second"].map(file);
        let with =
            |line: &str, new: &NamedTempFile| format!("{line} --new-password-file {}", new.path().display());

        admin("create ann").await.fails(2, &["LEAT_NEW_PASSWORD"]);
        admin(&with("create ann --groups '$ops, sales'", &first)).await.ok().says(&["Created user ann"]);
        admin(&with("create ann", &first)).await.fails(5, &["ann"]);
        admin("update ann --full-name 'Ann Lee'").await.ok();
        let info = by("ann", "first", "info ann --json").await.json();
        assert_eq!((&info["groups"], &info["full_name"]), (&json!(["$ops", "sales"]), &json!("Ann Lee")));

        by("ann", "first", &with("password admin", &second)).await.fails(6, &[]);
        by("ann", "first", &with("password ann", &second)).await.ok();
        by("ann", "first", "info ann").await.fails(6, &[]);
        by("ann", "second", "info ann").await.ok();
        admin(&with("password ann", &first)).await.ok();
        admin("update ann --groups ''").await.ok();
        admin("disable ann").await.ok();
        let rows = admin("list").await.rows();
        assert!(
            rows[1].starts_with("admin enabled $admins") && rows[2].starts_with("ann disabled - "),
            "{rows:?}"
        );
        admin("enable ann").await.ok();
        by("ann", "first", "info ann").await.ok();
        admin("delete ann").await.ok();
        admin("info ann").await.fails(4, &["ann"]);
    });
}
