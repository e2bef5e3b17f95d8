//! The SQL views show what the API does.

use futures_util::TryStreamExt;
use kurrentdb::{Client, Error};
use leat_client::{Batch, Consume, IndexDefinition, NewEvent, NewGroup};
use serde_json::json;

use crate::harness::client::*;
use crate::harness::{Server, Store, eventually, on_both_stores, run};
use crate::indexes::failures::native;
use crate::scavenge::scavenge;

on_both_stores!(
    the_views_agree_with_reads,
    the_documented_conditions_use_an_index,
    json_columns_are_null_for_what_the_database_cannot_hold,
    the_progress_views_agree_with_the_api,
);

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
    // Enough that a planner has no reason to read a whole table.
    let event = |n: u64| NewEvent::json(format!("c{}-{}", n % 100, n % 500), format!("T{}", n % 100), "{}");
    native(&server).append((0..5_000).map(event).collect::<Batch>()).await.unwrap();
    store.query("ANALYZE").await;

    for view in ["events", "all_events"] {
        for condition in [
            "position = 7",
            "position BETWEEN 7 AND 9",
            "stream = 'c1-1' AND revision >= 3",
            "category = 'c1'",
            "type = 'T1'",
        ] {
            let plan = store.plan(&format!("SELECT * FROM leat.{view} WHERE {condition}")).await.join("\n");
            let reads_all = ["SCAN log", "Seq Scan on log"].iter().any(|scan| plan.contains(scan));
            let uses_index = ["SEARCH log", "log_pkey", "log_by_"].iter().any(|index| plan.contains(index));
            assert!(uses_index && !reads_all, "{view} WHERE {condition}:\n{plan}");
        }
    }
}

async fn json_columns_are_null_for_what_the_database_cannot_hold(store: &Store) {
    let server = Server::start(store).await;
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let is_sqlite = matches!(store, Store::Sqlite(_));
    let cases: [(&[u8], bool); 9] = [
        (b"[1]", true),
        (b"\xef\xbb\xbf[1]", true),
        (b"", false),
        (b"{", false),
        (b"[1]\0", false),
        (b"\xff", false),
        (deep.as_bytes(), false),
        (br#"["\u0000"]"#, is_sqlite),
        (br#"["\ud800"]"#, is_sqlite),
    ];
    let event =
        |(bytes, _): &(&[u8], bool)| NewEvent::json("order-1", "T", bytes.to_vec()).metadata(bytes.to_vec());
    let unindexed = NewEvent::json("$system", "T", "{}");
    native(&server).append(cases.iter().map(event).chain([unindexed]).collect::<Batch>()).await.unwrap();
    let expected = cases.map(|(_, is_json)| if is_json { "JSON" } else { "null" });
    for column in ["data_json", "metadata_json"] {
        let query = format!(
            "SELECT CASE WHEN {column} IS NULL THEN 'null' ELSE 'JSON' END FROM leat.events
             WHERE category = 'order' ORDER BY position"
        );
        assert_eq!(store.query(&query).await, expected, "{column}");
    }
    assert_eq!(
        store.query("SELECT '' || (data_json ->> 0) FROM leat.events WHERE position = 2").await,
        ["1"]
    );
    assert_eq!(
        store.query("SELECT stream FROM leat.events WHERE type = 'T' AND category IS NULL").await,
        ["$system"]
    );
}

async fn the_progress_views_agree_with_the_api(store: &Store) {
    let server = Server::start(store).await;
    let client = native(&server);
    append(&server.client(), "order-1", 6).await;
    client.index("odd").create(IndexDefinition::new().filter("r => r.sequence % 2 == 1")).await.unwrap();
    let group = client.group("order-1", "billing");
    group.create(NewGroup::new()).await.unwrap();
    let row = async || {
        let columns =
            "source || ' ' || name || ' ' || coalesce(checkpoint, -1) || ' ' || unfinished || ' ' || parked";
        store.query(&format!("SELECT {columns} FROM leat.group_progress WHERE NOT paused")).await
    };
    assert_eq!(row().await, ["order-1 billing -1 0 0"]);

    let mut consumer = client.consume(Consume::new("order-1", "billing"));
    for revision in 0..6 {
        let delivery = consumer.try_next().await.unwrap().unwrap();
        match revision {
            0..=2 => delivery.park("for the test"),
            4 => drop(delivery),
            _ => delivery.ack(),
        }
    }
    eventually("the progress is saved", async || row().await == ["order-1 billing 3 1 3"]).await;
    group.discard_parked(leat_client::Selection::Only(1)).await.unwrap();
    eventually("the discard is saved", async || row().await == ["order-1 billing 3 1 2"]).await;
    let info = group.info().await.unwrap();
    assert_eq!((info.checkpoint, info.parked), (Some(3), 2));

    let index = "SELECT name || ' ' || state || ' ' || position || ' ' || entries FROM leat.index_progress";
    let built = format!("odd live {} 3", read_all(&server.client()).await.len());
    eventually("the index is built", async || store.query(index).await == [built.clone()]).await;
}

#[test]
fn a_time_leads_to_the_first_event_at_or_after_it_also_where_the_clock_went_back() {
    run(async {
        let store = Store::postgres().await;
        let mut server = Server::start(&store).await;
        append(&server.client(), "s", 12).await;
        server.kill().await;
        // Seconds 10, 20 … 60, and then 25, 35 … 75, with a hole.
        let history = "
            UPDATE leat.log SET created = 1000000 * CASE WHEN position <= 6 THEN 10 * position ELSE 10 * position - 45 END;
            INSERT INTO leat.steps_back VALUES (7, 60000000, 25000000);
            DELETE FROM leat.log WHERE position IN (3, 4)";
        store.query(history).await;
        let disagreements = "
            SELECT t::text FROM generate_series(0, 80) second, to_timestamp(second) t
            WHERE leat.position_at(t) <> (SELECT coalesce(min(position), 13) FROM leat.all_events WHERE created >= t)";
        assert_eq!(store.query(disagreements).await, [""; 0]);
        assert_eq!(store.query("SELECT leat.position_at(to_timestamp(61))::text").await, ["11"]);
    });
}
