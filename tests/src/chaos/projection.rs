//! A projection that emits for every event of a category. Its output must be a fold of the final log.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use leat_client::{Client, ProjectionOptions};
use uuid::Uuid;

use super::history::{Entry, Source};
use crate::harness::Server;

pub const OUTPUT: &str = "tally";
const INPUT: Source = Source::Category("account");
const QUERY: &str = "fromCategory('account').foreachStream().when({
    $init: () => 0,
    $any(count, event) { emit('tally', 'Counted', [event.eventId, count + 1]); return count + 1; },
})";

async fn client(server: &Server) -> Client {
    Client::connect(&format!("http://{}", server.address())).await.unwrap()
}

pub async fn create(server: &Server) {
    client(server).await.projection("tally").create(QUERY, ProjectionOptions::emitting()).await.unwrap();
}

pub fn has_caught_up(log: &[Entry]) -> bool {
    log.iter().filter(|entry| entry.stream == OUTPUT).count()
        >= log.iter().filter(|entry| INPUT.holds(entry)).count()
}

/// Returns how many events it has emitted.
pub async fn check(server: &Server, log: &[Entry]) -> usize {
    let client = client(server).await;
    assert_eq!(client.projection("tally").info().await.unwrap().fault, None);
    let emitted = log.iter().filter(|entry| entry.stream == OUTPUT).count();
    let output: Vec<_> = client.read(OUTPUT).try_collect().await.unwrap();
    let mut output =
        output.iter().take(emitted).map(|entry| serde_json::from_slice(&entry.event.data).unwrap());
    let mut counts = HashMap::<&str, u64>::new();
    for entry in log.iter().filter(|entry| INPUT.holds(entry)) {
        let count = counts.entry(&entry.stream).or_default();
        *count += 1;
        assert_eq!(
            output.next(),
            Some((Uuid::from_u128(entry.id).to_string(), *count)),
            "the output for {entry:?}"
        );
    }
    assert_eq!(output.next(), None, "output without a cause");
    emitted
}
