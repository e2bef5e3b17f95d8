//! The Users service through the official client, and how its changes reach calls that are under way.

use kurrentdb::operations::UserDetails;
use kurrentdb::{Error, SubscriptionEvent};
use sqlx::{Connection, PgConnection};

use super::*;
use crate::groups::{create, from_start, join};
use crate::harness::client::{append, events};
use crate::harness::{eventually, on_both_stores, run};

on_both_stores!(users_are_managed_and_outlive_the_process, a_revocation_ends_open_streams);

async fn details(users: &operations::Client, name: &str) -> kurrentdb::Result<Vec<UserDetails>> {
    let (mut stream, mut found) = (users.user_details(name, &Default::default()).await?, Vec::new());
    while let Some(user) = stream.next().await? {
        found.push(user);
    }
    Ok(found)
}

async fn users_are_managed_and_outlive_the_process(store: &Store) {
    let mut leat = Secured::start(store, &[]).await;
    let (admin, options) = (leat.users("admin"), &Default::default());
    for user in ["ann", "bob", "gone"] {
        leat.add_user(user, &[]).await;
    }
    assert!(
        admin
            .create_user("ann", "x", "", vec![], options)
            .await
            .unwrap_err()
            .to_string()
            .contains("exists already")
    );
    assert!(matches!(admin.enable_user("nobody", options).await, Err(Error::ResourceNotFound)));
    assert!(
        admin.disable_user("admin", options).await.unwrap_err().to_string().contains("only enabled member")
    );
    let with_password = admin.update_user("ann", "other", "", vec![], options).await;
    assert!(with_password.unwrap_err().to_string().contains("changes no password"));
    admin.update_user("ann", "", "Ann Lee", vec!["sales".into()], options).await.unwrap();
    admin.disable_user("bob", options).await.unwrap();
    admin.delete_user("gone", options).await.unwrap();

    let ann = leat.users("ann");
    assert_eq!(details(&ann, "ann").await.unwrap()[0].full_name, "Ann Lee");
    assert_denied(details(&ann, "").await);
    assert_denied(ann.change_user_password("ann", "wrong", "new", options).await);
    ann.change_user_password("ann", password("ann"), "new", options).await.unwrap();

    leat.server.restart().await;
    let admin = leat.users("admin");
    let listed = details(&admin, "").await.unwrap();
    let listed = listed.iter().map(|user| format!("{} {:?} {}", user.login, user.groups, user.disabled));
    assert_eq!(
        Vec::from_iter(listed),
        [r#"admin ["$admins"] false"#, r#"ann ["sales"] false"#, "bob [] true"]
    );
    for user in ["ann", "bob", "gone"] {
        assert!(!leat.accepts(user, &password(user)).await, "{user}");
    }
    admin.enable_user("bob", options).await.unwrap();
    assert!(leat.accepts("ann", "new").await && leat.accepts("bob", &password("bob")).await);
}

/// On PostgreSQL, the streams are open on another node than the one that takes the change.
async fn a_revocation_ends_open_streams(store: &Store) {
    let leat = Secured::start(store, &[]).await;
    let second = Secured::second_node(store).await;
    let (admin, options) = (leat.users("admin"), &Default::default());
    for how in ["reset", "disabled", "deleted", "demoted"] {
        let stream = format!("$orders-{how}");
        leat.add_user(how, &["$admins"]).await;
        let client = second.as_ref().unwrap_or(&leat).client(how);
        create(&client, &stream, from_start()).await;
        let mut consumer = join(&client, &stream, 10).await;
        let mut subscription = client.subscribe_to_stream(stream.as_str(), &Default::default()).await;
        while !matches!(subscription.next_subscription_event().await.unwrap(), SubscriptionEvent::CaughtUp(_))
        {
        }
        let batches = client.batch_append(&Default::default()).await.unwrap();
        let batch = async || batches.append_to_stream("$other", kurrentdb::StreamState::Any, events(1)).await;
        batch().await.unwrap();

        match how {
            "reset" => admin.reset_user_password(how, "other", options).await,
            "disabled" => admin.disable_user(how, options).await,
            "deleted" => admin.delete_user(how, options).await,
            _ => admin.update_user(how, "", "", vec![], options).await,
        }
        .unwrap();
        assert_denied(subscription.next().await);
        assert_denied(consumer.next().await);
        assert!(batch().await.is_err(), "{how}");
        assert_denied(client.append_to_stream(stream.as_str(), &Default::default(), events(1)).await);
        eventually("the consumer has left", async || {
            let info = leat
                .client("admin")
                .get_persistent_subscription_info(&stream, "workers", &Default::default())
                .await;
            info.unwrap().connections.is_empty()
        })
        .await;
    }
}

#[test]
fn passwords_are_stored_with_argon2_and_left_out_of_the_events_view() {
    run(async {
        let store = Store::postgres().await;
        append(&Secured::start(&store, &[]).await.client("admin"), "s", 1).await;
        let mut database = PgConnection::connect(&store.url()).await.unwrap();
        let mut texts =
            async |sql| sqlx::query_scalar::<_, String>(sql).fetch_all(&mut database).await.unwrap();
        let stored = texts("SELECT convert_from(data, 'UTF8') FROM leat.log").await.concat();
        assert!(stored.contains("$argon2id$v=19$m=19456,t=2,p=1$") && !stored.contains(&password("admin")));
        assert_eq!(texts("SELECT stream FROM leat.events").await, ["s"]);
    });
}
