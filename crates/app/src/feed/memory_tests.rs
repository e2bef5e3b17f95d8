//! Readers whose pages are taken back, on a paused clock.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use leat_domain::{Conditions, Direction, EventType, FilterField, NewEvent, Pattern, Source, Start};
use tokio::time::{sleep, timeout};

use super::*;
use crate::testing::*;
use crate::{Error, Holder};

const EVENTS: u64 = 400;
const SOURCES: [&str; 4] = ["a-1", "$all", "$ce-a", "$idx-ce-a"];

async fn start() -> (Database, TestNode) {
    let database = Database::default();
    let node = database.node().await;
    fill(&node, "a-1", EVENTS as usize).await;
    (database, node)
}

fn revisions(entries: Vec<Entry>) -> impl Iterator<Item = u64> {
    entries.into_iter().map(|entry| entry.resolved().revision.0)
}

#[tokio::test(start_paused = true)]
async fn a_read_goes_on_where_its_page_was_taken_back() {
    let (_, node) = start().await;
    for source in SOURCES {
        for (start, direction, expected) in [
            (Start::BEGINNING, Direction::Forwards, Vec::from_iter(0..EVENTS - 50)),
            (Start::End, Direction::Backwards, Vec::from_iter((50..EVENTS).rev())),
        ] {
            let source = Source::named(source).unwrap();
            let read = Read { source, start, direction, count: EVENTS - 50, resolve_links: true };
            let mut pieces = node.read(ANYONE, read).await.unwrap().pages().boxed();
            let mut received = Vec::new();
            while let Some(piece) = pieces.try_next().await.unwrap() {
                assert!(piece.len() < expected.len());
                received.extend(revisions(piece));
                squeeze(&node).await;
            }
            assert_eq!(received, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_search_goes_on_where_its_page_was_taken_back() {
    let (_, node) = start().await;
    fill(&node, "b-1", 7).await;
    fill(&node, "a-1", 3).await;
    let filtered = Source::filtered(FilterField::Stream, Pattern::Prefixes(vec!["a".into()])).unwrap();
    let named = ["a-1", "$ce-a", "$idx-ce-a"].map(|name| (Source::named(name).unwrap(), EVENTS + 3));
    for (source, examined) in named.into_iter().chain([(filtered, EVENTS + 10)]) {
        for (start, direction, expected) in [
            (Start::BEGINNING, Direction::Forwards, Vec::from_iter(0..EVENTS + 3)),
            (Start::End, Direction::Backwards, Vec::from_iter((0..EVENTS + 3).rev())),
        ] {
            let read =
                Read { source: source.clone(), start, direction, count: u64::MAX, resolve_links: true };
            let mut reports = node.feed.search(ANYONE, read, Conditions::default()).await.unwrap().boxed();
            let (mut received, mut progress) = (Vec::new(), (0, None));
            while let Some(found) = reports.try_next().await.unwrap() {
                assert!(found.entries.len() < expected.len());
                received.extend(revisions(found.entries));
                progress = (found.examined, found.next);
                squeeze(&node).await;
            }
            assert_eq!((received, progress), (expected, (examined, None)), "{source}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_goes_on_where_its_page_was_taken_back() {
    for source in SOURCES {
        let (_, node) = start().await;
        let source = Source::named(source).unwrap();
        let mut subscription = node.subscribe(ANYONE, source, Start::BEGINNING, true).await.unwrap();
        let (mut received, mut has_live_events) = (Vec::new(), false);
        while let Ok(update) = timeout(Duration::from_secs(5), subscription.next()).await {
            match update.unwrap() {
                Update::Page(page) => {
                    for piece in subscription.pieces(page) {
                        received.extend(revisions(piece.entries));
                        squeeze(&node).await;
                    }
                }
                Update::CaughtUp if !has_live_events => {
                    assert_eq!(received.len() as u64, EVENTS);
                    fill(&node, "a-1", EVENTS as usize).await;
                    has_live_events = true;
                }
                Update::CaughtUp => {}
            }
        }
        assert_eq!(received, Vec::from_iter(0..2 * EVENTS));
    }
}

#[tokio::test(start_paused = true)]
async fn links_are_resolved_although_their_page_took_the_last_of_the_memory() {
    let node = Database::default().node().await;
    append(&node, "t", (0..5).map(|_| new_event(vec![0; 40_000])).collect()).await.unwrap();
    let link = |revision| NewEvent { event_type: EventType::link(), ..new_event(format!("{revision}@t")) };
    append(&node, "l", (0..5).map(link).collect()).await.unwrap();
    // Long enough for them to leave the tail.
    sleep(Duration::from_secs(11)).await;
    let (memory, source) = (node.log.memory(), Source::named("l").unwrap());
    let _pressure = memory.charge(Holder::Groups, memory.limit(Holder::Groups) - (32 << 10));
    let targets = |entries: Vec<Entry>| {
        Vec::from_iter(entries.iter().map(|entry| entry.resolved().reference().to_string()))
    };

    let (start, direction) = (Start::BEGINNING, Direction::Forwards);
    let read = Read { source: source.clone(), start, direction, count: 4, resolve_links: true };
    let pages = node.read(ANYONE, read).await.unwrap().pages().map_ok(targets).try_concat();
    assert_eq!(timeout(Duration::from_secs(5), pages).await.unwrap().unwrap(), ["0@t", "1@t", "2@t", "3@t"]);

    let (mut subscription, mut received) =
        (node.subscribe(ANYONE, source, start, true).await.unwrap(), Vec::new());
    while let Update::Page(page) =
        timeout(Duration::from_secs(5), subscription.next()).await.unwrap().unwrap()
    {
        received.extend(targets(page.entries));
        assert_eq!(memory.used(Holder::Pages), 0);
    }
    assert_eq!(received, ["0@t", "1@t", "2@t", "3@t", "4@t"]);
}

#[tokio::test(start_paused = true)]
async fn a_payload_that_was_taken_back_is_read_again_unless_it_is_gone() {
    let database = Database::default();
    let node = database.node().await;
    let data: Vec<u8> = (0..100_000_u32).map(|number| (number % 251) as u8).collect();
    append(&node, "s", vec![new_event(data.clone())]).await.unwrap();
    let mut subscription =
        node.subscribe(ANYONE, Source::named("s").unwrap(), Start::BEGINNING, false).await.unwrap();
    let Ok(Update::Page(mut page)) = subscription.next().await else { panic!("no page came") };
    let payload = node.log.take_large_payload(&mut page.entries[0]).unwrap();
    assert!(node.log.memory().used(Holder::Pages) > data.len());

    squeeze(&node).await;
    database.inject("fetch", [Fault::Unavailable]);
    assert_eq!(payload.chunk(70_000..70_010).await.unwrap(), data[70_000..70_010]);

    squeeze(&node).await;
    database.disk().commits.last_mut().unwrap().events.clear();
    let error: Error = payload.chunk(0..10).await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains("was removed"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_reader_waits_for_memory_and_then_reads_a_smaller_page() {
    let (_, node) = start().await;
    let memory = node.log.memory();
    let pressure = memory.charge(Holder::Groups, memory.limit(Holder::Groups));
    let mut subscription = node.subscribe(ANYONE, Source::Log(None), Start::BEGINNING, false).await.unwrap();
    let mut next = std::pin::pin!(subscription.next());
    assert!(timeout(Duration::from_secs(600), &mut next).await.is_err());
    fill(&node, "b", 1).await;
    drop(pressure);
    let Ok(Update::Page(page)) = next.await else { panic!("no page came") };
    assert_eq!(page.entries.len(), 32);
}
