//! Any checkpoint that a client saved against KurrentDB resumes on Leat at exactly the next event.
//!
//! KurrentDB's official client asks both servers the same question. So it also checks the stand-in's answers.

use std::collections::HashSet;

use fastrand::Rng;
use kurrentdb::StreamPosition::Position as After;
use kurrentdb::{
    Client, EventData, Position, ReadStreamOptions, RecordedEvent, SubscribeToAllOptions,
    SubscribeToStreamOptions, Subscription,
};
use serde_json::{Value, json};

use super::stand_in::{History, Record, StandIn};
use super::{import, refused};
use crate::harness::client::{append_events, collect, read_all};
use crate::harness::{Server, Store, on_both_stores, run};

on_both_stores!(every_checkpoint_resumes_at_the_next_event);

const STREAMS: [&str; 7] = ["order-1", "order-2", "order-3-b", "cart-1", "cart-2", "cart-3", "solo"];
const TYPES: [&str; 3] = ["Placed", "Paid", "Sent"];
const STEPS: u64 = 50;

fn random_history(random: &mut Rng) -> History {
    let mut history = History::new();
    history.enable_system_projections(true);
    for step in 0..STEPS {
        let (stream, event_type) = (random.choice(STREAMS).unwrap(), random.choice(TYPES).unwrap());
        if history.is_tombstoned(stream) {
            continue;
        }
        let last = history.lasts.get(stream).copied().filter(|_| !history.is_soft_deleted(stream));
        match (random.u8(..40), last) {
            (0..3, Some(_)) => history.delete(stream),
            (3, _) if stream.starts_with("cart") => history.tombstone(stream),
            (4..6, Some(_)) => history.set_metadata(stream, json!({"$maxCount": random.u8(1..3)})),
            (6..8, Some(last)) => history.set_metadata(stream, json!({"$tb": random.u64(..=last)})),
            (8..11, _) => history.scavenge(),
            (11..16, _) => history.project(),
            (16, _) => history.reset_projections(),
            (17, _) => history.step_clock_back(random.i64(1..100_000)),
            (18..20, _) => {
                let target = random.choice(&history.log).unwrap().clone();
                history.link("order-picks", &target, json!({}));
            }
            (20..25, _) => {
                let events = (0..random.u8(1..5)).map(|part| (event_type, json!([step, part]))).collect();
                let is_interleaved = random.bool();
                history.transaction(stream, events, |history| {
                    if is_interleaved {
                        history.append("order-other", event_type, json!([step]));
                    }
                });
            }
            _ => _ = history.append(stream, event_type, json!(step)),
        }
    }
    // The projections may be behind when they are disabled.
    if random.bool() {
        history.project();
    } else {
        history.enable_system_projections(false);
    }
    history
}

async fn every_checkpoint_resumes_at_the_next_event(store: &Store) {
    let seed =
        std::env::var("LEAT_TEST_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("repeat this history with LEAT_TEST_SEED={seed}");
    let history = random_history(&mut Rng::with_seed(seed));
    let (places, lasts) = (history.places.clone(), history.lasts.clone());
    let source = StandIn::start(history).await;
    import(&source.url(), store, &[]).await;
    let server = Server::start(store).await;
    let (old, new) = (source.client(), server.client());

    let is_copied =
        |stream: &str| !stream.starts_with('$') || stream.starts_with("$$") && !stream.contains("$stats");
    let expected: Vec<Record> =
        source.history().log.iter().filter(|record| is_copied(&record.stream)).cloned().collect();
    let copied = read_all(&new).await;
    assert_eq!(copied.len(), expected.len());
    for (found, record) in copied.iter().map(|event| event.get_original_event()).zip(expected) {
        assert_eq!(
            (
                found.stream_id(),
                found.revision,
                found.id,
                &found.event_type,
                found.is_json,
                &found.data,
                &found.custom_metadata
            ),
            (
                &*record.stream,
                record.revision,
                record.id,
                &record.event_type,
                record.is_json,
                &record.data,
                &record.metadata
            )
        );
        assert_eq!(found.metadata["created"], (record.ticks / 10 * 10).to_string());
        assert!(found.position.commit == record.commit || record.prepare < record.commit);
    }

    // Both logs go on, so that every checkpoint has a next event, and one at the very end is put to the test too.
    let streams = ["order-new", "cart-new"].into_iter().flat_map(|stream| [stream; 3]).chain(STREAMS);
    for (number, (stream, event_type)) in streams.zip(TYPES.into_iter().cycle()).enumerate() {
        if !source.history().is_tombstoned(stream) {
            let data = json!({"after the import": number});
            let revision = source.history().append(stream, event_type, data.clone()).revision;
            let written =
                append_events(&new, stream, vec![EventData::json(event_type, &data).unwrap()]).await;
            assert_eq!(written.next_expected_version, revision, "{stream}");
        }
    }
    source.history().project();

    for (commit, prepare) in places {
        // Some clients save the commit position alone.
        for prepare in [prepare, commit].into_iter().take(1 + usize::from(prepare != commit)) {
            let options = SubscribeToAllOptions::default().position(After(Position { commit, prepare }));
            let next = async |client: &Client| next_event(client.subscribe_to_all(&options).await).await;
            assert_eq!(next(&new).await, next(&old).await, "$all after C:{commit}/P:{prepare}");
        }
    }
    let is_link_stream =
        |stream: &str| stream.starts_with("$ce-") || stream.starts_with("$et-") && stream != "$et-$deleted";
    for (stream, last) in lasts {
        if !(STREAMS.contains(&&*stream) || is_link_stream(&stream))
            || source.history().is_tombstoned(&stream)
        {
            continue;
        }
        for revision in 0..=last {
            let options = SubscribeToStreamOptions::default().start_from(After(revision)).resolve_link_tos();
            let next = async |client: &Client| {
                next_event(client.subscribe_to_stream(&*stream, &options).await).await
            };
            assert_eq!(next(&new).await, next(&old).await, "{stream} after {revision}");
        }
    }
}

/// It has several pages, whose links are read ahead.
#[test]
fn every_link_of_a_long_history_keeps_its_revision() {
    const EVENTS: usize = 16_000;
    run(async {
        let mut history = History::new();
        history.enable_system_projections(true);
        for number in 0..EVENTS {
            history.append(STREAMS[number % 5], TYPES[number % 3], json!(number));
            // Each of these leaves links without an event of their own, in the midst of a page.
            match number {
                5_500 => _ = history.append("order-gone", "Paid", json!("scavenged")),
                7_500 => history.delete("order-gone"),
                10_500 => _ = history.append("cart-1", "$Custom", json!("of a system type")),
                12_500 => {
                    history.transaction("cart-2", vec![("Paid", json!("a")), ("Sent", json!("b"))], |_| {})
                }
                _ => continue,
            }
            history.project();
        }
        history.project();
        history.log.retain(|record| record.stream != "order-gone");
        let (source, store) = (StandIn::start(history).await, Store::sqlite());
        import(&source.url(), &store, &[]).await;

        let server = Server::start(&store).await;
        for stream in ["$ce-order", "$ce-cart", "$et-Placed", "$et-Paid", "$et-Sent"] {
            let history = source.history().log.clone();
            let target_of = |record: &Record| format!("{}@{}", record.revision, record.stream).into_bytes();
            let is_ordinary =
                |record: &&Record| !record.stream.starts_with('$') && !record.event_type.starts_with('$');
            let ordinary: HashSet<_> = history.iter().filter(is_ordinary).map(target_of).collect();
            let links =
                history.iter().filter(|link| link.stream == stream && ordinary.contains(&link.data[..]));
            let expected = Vec::from_iter(links.map(|link| (link.revision, link.data.clone())));
            let read = server.client().read_stream(stream, &ReadStreamOptions::default()).await;
            let found = collect(read).await.unwrap();
            let found = found
                .iter()
                .map(|link| link.get_original_event())
                .map(|link| (link.revision, link.data.clone()));
            assert!(expected.len() > EVENTS / 4 && found.eq(expected), "{stream}");
        }
    });
}

/// By their count alone, the links would seem to be in order.
#[test]
fn an_event_without_a_link_is_noticed_beside_a_link_without_an_event() {
    run(async {
        let mut history = History::new();
        history.enable_system_projections(true);
        let append = |history: &mut History, count| {
            (0..count).for_each(|n| _ = history.append("order-1", "T", json!(n)))
        };
        append(&mut history, 5_100);
        history.project();
        let unlinked = history.append("order-gone", "T", json!({}));
        history.log.pop();
        let index = history.log.len();
        append(&mut history, 100);
        history.tombstone("order-gone");
        append(&mut history, 100);
        history.project();
        history.log.insert(index, unlinked);
        refused(&StandIn::start(history).await.url(), &Store::sqlite(), &[], "--renumber-links").await;
    });
}

/// The first event that an application would act on. Dead links and system events are passed over.
async fn next_event(mut subscription: Subscription) -> (String, u64, Value) {
    let is_ordinary = |event: &RecordedEvent| !event.event_type.starts_with('$');
    loop {
        if let Some(event) = subscription.next().await.unwrap().event.filter(is_ordinary) {
            return (event.stream_id().into(), event.revision, event.as_json().unwrap());
        }
    }
}
