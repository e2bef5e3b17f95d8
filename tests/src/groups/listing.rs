//! A list is made from saved rows and in bulk, and must say what each group's own info says.

use leat_client::{Client as Native, GroupInfo};
use serde_json::json;

use super::*;
use crate::harness::client::{append, delete, set_metadata, tombstone};
use crate::harness::{Store, on_both_stores};

on_both_stores!(a_list_loads_no_group_and_agrees_with_the_info_of_each);

async fn a_list_loads_no_group_and_agrees_with_the_info_of_each(store: &Store) {
    let mut server = Server::start(store).await;
    let client = server.client();
    let streams = ["s-plain", "s-done", "s-parked", "s-cut", "s-aging", "s-deleted", "s-tombstoned"];
    for stream in streams {
        append(&client, stream, 4).await;
    }
    for source in streams.into_iter().chain(["s-missing", "$ce-s", "$idx-ce-s", "$$s-cut"]) {
        create(&client, source, from_start()).await;
    }
    handle(&mut join(&client, "s-done", 4).await, 4).await;
    let mut consumer = join(&client, "s-parked", 4).await;
    park(&mut consumer, 4).await;
    until_saved(&client, "s-parked").await;
    eventually("all are parked", async || info(&client, "s-parked").await.stats.parked_message_count == 4)
        .await;
    set_metadata(&client, "s-cut", json!({ "$maxCount": 3 })).await;
    set_metadata(&client, "s-aging", json!({ "$maxAge": 3_600 })).await;
    delete(&client, "s-deleted").await;
    tombstone(&client, "s-tombstoned").await;
    server.terminate().await;
    server.start_again().await;

    let native = Native::builder(&format!("http://{}", server.address())).build().unwrap();
    let listed = native.groups(None).await.unwrap();
    if let Store::Postgres(_) = store {
        let claimed = store.query("SELECT name FROM leat.roles WHERE name LIKE 'group s-plain%'").await;
        assert!(claimed.is_empty(), "{claimed:?}");
    }
    let figures = |group: &GroupInfo| {
        (
            group.lag.map(|lag| (lag.events, lag.age.is_zero())),
            group.checkpoint,
            group.parked,
            group.trouble.clone(),
        )
    };
    assert_eq!(listed.len(), 11);
    for group in &listed {
        let info = native.group(group.source.as_str(), &group.name).info().await.unwrap();
        assert_eq!(figures(group), figures(&info), "{}", group.source);
    }
    let lag_of = |source| listed.iter().find(|group| group.source == source).unwrap().lag.unwrap().events;
    assert_eq!(["s-plain", "s-cut", "s-deleted", "s-missing"].map(lag_of), [4, 3, 0, 0]);
}
