//! The SQL views show what the API does.

use futures_util::future::join_all;
use kurrentdb::{Client, Error};
use serde_json::json;

use crate::harness::client::*;
use crate::harness::{Server, Store, eventually, on_both_stores};
use crate::scavenge::scavenge;

on_both_stores!(the_views_agree_with_reads, the_documented_conditions_use_an_index);

const STREAMS: [&str; 11] = [
    "kept",
    "deleted",
    "revived",
    "tombstoned",
    "truncated",
    "capped",
    "expired",
    "young",
    "unbounded",
    "$persistentsubscription-kept::workers-parked",
    "$persistentsubscription-$all::workers-parked",
];

/// Compares both views with the API, and returns how many rows `events` has of streams that are no system's.
async fn compare(store: &Store, client: &Client) -> usize {
    let rows = async |view| {
        store.query(&format!("SELECT revision || '@' || stream FROM leat.{view} ORDER BY position")).await
    };
    assert_eq!(rows("all_events").await, labels(&read_all(client).await));

    let mut read = Vec::new();
    for stream in STREAMS.into_iter().flat_map(|stream| [stream.to_owned(), format!("$${stream}")]) {
        match collect(client.read_stream(stream, &Default::default()).await).await {
            Err(Error::ResourceNotFound | Error::ResourceDeleted) => {}
            events => read.extend(events.unwrap()),
        }
    }
    read.sort_by_key(|event| event.get_original_event().position);
    assert_eq!(rows("events").await, labels(&read));
    labels(&read).iter().filter(|label| !label.contains('$')).count()
}

async fn the_views_agree_with_reads(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    for stream in STREAMS {
        append(&client, stream, 3).await;
        set_metadata(&client, stream, json!({ "owner": "sales" })).await;
    }
    assert_eq!(compare(store, &client).await, 27);

    set_metadata(&client, "truncated", json!({ "$tb": 2 })).await;
    set_metadata(&client, "capped", json!({ "$maxCount": 2 })).await;
    set_metadata(&client, "expired", json!({ "$maxAge": 1 })).await;
    set_metadata(&client, "young", json!({ "$maxAge": 3_600 })).await;
    set_metadata(&client, "unbounded", json!({ "$maxAge": i64::MAX, "$maxCount": i64::MAX })).await;
    tombstone(&client, "tombstoned").await;
    delete(&client, "deleted").await;
    delete(&client, "revived").await;
    append(&client, "revived", 1).await;
    eventually("the events expire", async || read_stream(&client, "expired").await.is_empty()).await;
    assert_eq!(compare(store, &client).await, 13);

    scavenge(&server).await;
    assert_eq!(compare(store, &client).await, 13);
}

async fn the_documented_conditions_use_an_index(store: &Store) {
    let server = Server::start(store).await;
    let client = server.client();
    // Enough that a planner has no reason to read a whole table.
    let streams: Vec<_> = (0..500).map(|n| format!("order-{n}")).collect();
    join_all(streams.iter().map(|stream| append(&client, stream, 10))).await;
    store.query("ANALYZE").await;

    for view in ["events", "all_events"] {
        for condition in ["position = 7", "position BETWEEN 7 AND 9", "stream = 'order-1' AND revision >= 3"]
        {
            let plan = store.plan(&format!("SELECT * FROM leat.{view} WHERE {condition}")).await.join("\n");
            let reads_all = ["SCAN log", "Seq Scan on log"].iter().any(|scan| plan.contains(scan));
            let uses_index =
                ["SEARCH log", "log_pkey", "log_by_stream"].iter().any(|index| plan.contains(index));
            assert!(uses_index && !reads_all, "{view} WHERE {condition}:\n{plan}");
        }
    }
}
