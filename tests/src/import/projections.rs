//! KurrentDB's projections go on in Leat from their checkpoints.

use futures_util::TryStreamExt;
use leat_client::{Client, NewEvent};
use serde_json::{Value, json};

use super::stand_in::{History, StandIn};
use super::{import, named};
use crate::harness::{Server, Store, eventually, on_both_stores};

on_both_stores!(a_projection_keeps_its_states_and_emits_nothing_again);

const TALLY: &str = "fromCategory('order').foreachStream().when({
    $init: () => 0,
    $any(count, event) { emit('tally', 'Counted', [event.streamId, count + 1]); return count + 1; },
})";

async fn a_projection_keeps_its_states_and_emits_nothing_again(store: &Store) {
    let mut history = History::new();
    history.enable_system_projections(true);
    for (name, engine) in [("tally", 1), ("newer", 2)] {
        history.write("$projections-$all", "$ProjectionCreated", false, name.into(), String::new());
        let definition = json!({
            "handlerType": "JS", "query": TALLY, "mode": "Continuous", "enabled": true, "emitEnabled": true,
            "epoch": 2, "version": 3, "engineVersion": engine,
        });
        history.append(&format!("$projections-{name}"), "$ProjectionUpdated", definition);
    }
    for stream in ["order-1", "order-1", "order-2", "order-1"] {
        history.append(stream, "Placed", json!({}));
    }
    history.project();
    let mut write = |stream: &str, event_type: &str, data: Value, epoch: i8, link: u8| {
        let tag = json!({ "$v": format!("0:{epoch}:3:4"), "$s": { "$ce-order": link } });
        history.write(stream, event_type, true, data.to_string(), tag.to_string());
    };
    // This is from before a reset.
    write("$projections-tally-order-2-checkpoint", "$Checkpoint", json!([70]), -1, 3);
    // The count shows that the state was copied, and not rebuilt.
    write("$projections-tally-order-1-checkpoint", "$Checkpoint", json!([12]), 2, 1);
    write("$projections-tally-checkpoint", "$ProjectionCheckpoint", json!([]), 2, 1);
    write("tally", "Counted", json!(["order-2", 1]), 2, 2);
    history.project();

    let source = StandIn::start(history).await;
    let report = import(&source.url(), store, &[]).await;
    assert_eq!(named(&report, "changed", "projections that are enabled"), ["tally"]);
    assert!(named(&report, "left_behind", "cannot go on with")[0].starts_with("newer: "));

    let server = Server::start(store).await;
    let client = Client::builder(&format!("http://{}", server.address())).build().unwrap();
    let end = client.append(NewEvent::json("order-2", "Placed", "{}")).await.unwrap().position;
    let tally = client.projection("tally");
    eventually("it has caught up", async || tally.info().await.unwrap().position >= end).await;
    let output =
        client.read("tally").map_ok(|entry| serde_json::from_slice::<Value>(&entry.event.data).unwrap());
    let output: Vec<Value> = output.try_collect().await.unwrap();
    assert_eq!(output, [json!(["order-2", 1]), json!(["order-1", 13]), json!(["order-2", 2])]);
}
