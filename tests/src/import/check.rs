//! How an import proves its work: the check of the target, and the hash of each stream.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::cutover::{end, orders};
use super::stand_in::{Record, StandIn};
use super::{Following, import, named, refused};
use crate::harness::{Store, on_both_stores, run};

on_both_stores!(
    the_check_finds_what_differs,
    the_check_finds_an_event_that_only_a_read_of_the_log_would_show,
    source_and_target_have_the_same_hashes,
);

async fn the_check_finds_what_differs(store: &Store) {
    let mut history = orders(3);
    history.append("order-0", "Placed", json!({}));
    history.set_metadata("order-0", json!({"$maxCount": 1}));
    history.project();
    let source = StandIn::start(history).await;
    let mut following = Following::start(&source.url(), store);
    following.reaches(end(&source)).await;
    following.kill().await;

    let index = source.history().log.iter().position(|record| record.stream == "order-1").unwrap();
    let original = source.history().log.remove(index);
    refused(&source.url(), store, &[], "is in the target and not in the source").await;
    source.history().log.insert(index, original.clone());
    // A redaction empties the data, and writes no event.
    source.history().log[index].data.clear();
    refused(&source.url(), store, &[], "has other contents in the source").await;
    source.history().log[index] = original;
    store.query("UPDATE leat.streams SET max_count = NULL WHERE name = 'order-0'").await;
    refused(&source.url(), store, &[], "sets rules that are not in force").await;
    store.query("UPDATE leat.streams SET max_count = 1 WHERE name = 'order-0'").await;
    source.history().scavenge();
    assert_eq!(named(&import(&source.url(), store, &[]).await, "changed", "scavenged since"), ["order-0"]);
}

async fn the_check_finds_an_event_that_only_a_read_of_the_log_would_show(store: &Store) {
    let mut history = orders(2);
    history.append("bill-1", "Sent", json!({}));
    history.append("bill-1", "Sent", json!({}));
    let last = history.log.last().unwrap().commit;
    history.project();
    let source = StandIn::start(history).await;
    let mut following = Following::start(&source.url(), store);
    following.reaches(end(&source)).await;
    following.kill().await;

    for column in ["stream_id", "type_id", "category_id"] {
        let set = async |from: &str| {
            let value = format!("SELECT {column} FROM leat.log WHERE position = (SELECT {from})");
            store.query(&format!("UPDATE leat.log SET {column} = ({value}) WHERE position = {last}")).await
        };
        set("min(position) FROM leat.log WHERE category_id IS NOT NULL").await;
        refused(&source.url(), store, &[], &format!("the event at position {last}")).await;
        set(&format!("max(position) FROM leat.log WHERE position < {last}")).await;
    }
    assert_eq!(import(&source.url(), store, &[]).await["outcome"], "finished");
}

/// As the guide defines it.
fn stream_hash(events: &[&Record]) -> String {
    let event_hash = |event: &&Record| {
        let mut bytes =
            [event.commit, event.revision, event.ticks as u64 / 10].map(u64::to_be_bytes).concat();
        bytes.extend(event.id.as_bytes());
        for field in [event.event_type.as_bytes(), b"application/json", &event.data, &event.metadata] {
            bytes.extend([&(field.len() as u64).to_be_bytes(), field].concat());
        }
        Sha256::digest(bytes)
    };
    hex::encode(Sha256::digest(Vec::from_iter(events.iter().flat_map(event_hash))))
}

async fn source_and_target_have_the_same_hashes(store: &Store) {
    let mut history = orders(120);
    history.append("b\"é\n-1", "Odd", json!("name"));
    history.project();
    let (source, folder) = (StandIn::start(history).await, tempfile::tempdir().unwrap());
    let hashes = async |name: &str, from: &str, flags: &[&str]| {
        let file = folder.path().join(name);
        import(from, store, &[flags, &["--hashes", file.to_str().unwrap()]].concat()).await;
        fs::read_to_string(file).unwrap()
    };
    let planned = hashes("planned", &source.url(), &["--dry-run"]).await;
    assert_eq!(hashes("copied", &source.url(), &[]).await, planned);
    assert_eq!(hashes("stored", &store.url(), &["--dry-run"]).await, planned);

    let history = source.history();
    let mut streams =
        Vec::from_iter((0..50).map(|number| format!("order-{number}")).chain(["b\"é\n-1".into()]));
    streams.sort();
    let expected = streams.iter().map(|stream| {
        let events = Vec::from_iter(history.log.iter().filter(|record| record.stream == *stream));
        json!({ "stream": stream, "events": events.len(), "sha256": stream_hash(&events) })
    });
    let lines = planned.lines().map(|line| line.parse::<Value>().unwrap());
    assert_eq!(Vec::from_iter(lines), Vec::from_iter(expected));
}

#[test]
fn hashes_overwrite_no_file_and_are_never_left_out_in_silence() {
    run(async {
        let (source, store) = (StandIn::start(orders(1)).await, Store::sqlite());
        let file = tempfile::NamedTempFile::new().unwrap();
        let flags = ["--hashes", file.path().to_str().unwrap()];
        fs::write(&file, "precious").unwrap();
        refused(&source.url(), &store, &flags, "is not empty").await;
        assert_eq!(fs::read_to_string(&file).unwrap(), "precious");

        fs::write(&file, "").unwrap();
        import(&source.url(), &store, &[]).await;
        refused(&source.url(), &store, &flags, "name the target as SOURCE").await;
    });
}
