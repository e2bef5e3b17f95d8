//! Reads and subscriptions, on a store that fails and a paused clock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use leat_domain::*;
use tokio::time::timeout;

use super::*;
use crate::Error;
use crate::testing::*;

async fn start() -> (Database, TestNode) {
    let database = Database::default();
    let node = database.node().await;
    (database, node)
}

async fn subscribe(node: &TestNode, source: &str, start: Start) -> Subscription {
    node.subscribe(ANYONE, Source::named(source).unwrap(), start, true).await.unwrap()
}

/// All that arrives before a long silence.
async fn arrivals(subscription: &mut Subscription) -> Result<Vec<Entry>, Error> {
    let mut entries = Vec::new();
    while let Ok(update) = timeout(Duration::from_secs(5), subscription.next()).await {
        if let Update::Page(page) = update? {
            entries.extend(page.entries);
        }
    }
    Ok(entries)
}

async fn offsets(subscription: &mut Subscription) -> Vec<u64> {
    arrivals(subscription).await.unwrap().iter().map(|entry| entry.offset.0).collect()
}

async fn live(node: &TestNode, source: &str) -> Subscription {
    let mut subscription = subscribe(node, source, Start::End).await;
    assert_eq!(offsets(&mut subscription).await, [0; 0]);
    subscription
}

fn read_all_of(source: &str) -> Read {
    let source = Source::named(source).unwrap();
    Read {
        source,
        start: Start::BEGINNING,
        direction: Direction::Forwards,
        count: u64::MAX,
        resolve_links: true,
    }
}

#[tokio::test(start_paused = true)]
async fn every_source_passes_from_history_to_live_with_no_gap_or_repeat() {
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (database, node) = start().await;
        let writers = [node.clone(), database.node().await];
        let source = ["a-1", "$all", "$idx-ce-a", "$et-Tested", "$ce-a"][seed as usize % 5];
        fill(&node, "a-1", 1_100).await;
        let mut subscription = subscribe(&node, source, Start::BEGINNING).await;
        let mut received = Vec::new();
        for _ in 0..40 {
            match random.u8(..5) {
                0 | 1 => {
                    fill(
                        &writers[random.usize(..2)],
                        ["a-1", "a-2", "b"][random.usize(..3)],
                        random.usize(1..40),
                    )
                    .await
                }
                // Cancelled wherever it first has to wait.
                2 => received.extend(subscription.next().now_or_never()),
                _ => received
                    .extend(timeout(Duration::from_millis(random.u64(..300)), subscription.next()).await),
            }
        }
        let pages = received.into_iter().filter_map(|update| match update.unwrap() {
            Update::Page(page) => Some(page.entries),
            Update::CaughtUp => None,
        });
        let entries = pages.flatten().chain(arrivals(&mut subscription).await.unwrap());
        let positions: Vec<_> = entries.map(|entry| entry.resolved().position).collect();
        let is_member = |event: &Event| match source {
            "a-1" => event.stream.as_str() == "a-1",
            "$idx-ce-a" | "$ce-a" => event.stream.category() == "a",
            _ => true,
        };
        let expected: Vec<_> =
            database.disk().events().filter(|e| is_member(e)).map(|e| e.position).collect();
        assert!(positions == expected, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn live_readers_share_the_tail_and_never_read_storage() {
    let (database, node) = start().await;
    let mut readers = [live(&node, "a-1").await, live(&node, "$idx-ce-a").await, live(&node, "b").await];
    let scans = database.calls("scan");
    fill(&node, "a-1", 1).await;
    let [by_stream, by_index] =
        [arrivals(&mut readers[0]).await.unwrap(), arrivals(&mut readers[1]).await.unwrap()];
    assert!(std::sync::Arc::ptr_eq(&by_stream[0].event, &by_index[0].event));
    assert_eq!(offsets(&mut readers[2]).await, [0; 0]);
    assert_eq!(database.calls("scan"), scans);
}

#[tokio::test(start_paused = true)]
async fn an_append_does_not_wait_until_every_live_reader_has_had_the_one_before() {
    const READERS: usize = 1_000;
    let (_database, node) = start().await;
    let (mut readers, served) = (tokio::task::JoinSet::new(), std::sync::Arc::new(AtomicUsize::new(0)));
    for _ in 0..READERS {
        let (mut subscription, served) = (live(&node, "s").await, served.clone());
        readers.spawn(async move {
            let Ok(Update::Page(first)) = subscription.next().await else { panic!("no page came") };
            served.fetch_add(1, Relaxed);
            Vec::from_iter(
                first.entries.iter().map(|entry| entry.offset.0).chain(offsets(&mut subscription).await),
            )
        });
    }
    tokio::time::sleep(Duration::from_millis(1)).await;
    fill(&node, "s", 1).await;
    fill(&node, "s", 1).await;
    assert!(served.load(Relaxed) < READERS / 4, "{served:?}");
    assert_eq!(readers.join_all().await, vec![[0, 1]; READERS]);
}

#[tokio::test(start_paused = true)]
async fn subscribing_to_a_stream_looks_at_it_once_and_misses_nothing_that_came_before_the_first_poll() {
    let (database, node) = start().await;
    fill(&node, "s", 2).await;
    let before = database.calls("counters");
    let mut subscription = subscribe(&node, "s", Start::BEGINNING).await;
    fill(&node, "s", 1).await;
    assert_eq!(offsets(&mut subscription).await, [0, 1, 2]);
    assert_eq!(database.calls("counters") - before, 1);
}

#[tokio::test(start_paused = true)]
async fn a_commit_wakes_only_the_listeners_it_concerns() {
    let (_database, node) = start().await;
    let mut listeners = ["a", "b"].map(|name| {
        let mut listener = node.log.listener();
        listener.watch(&crate::ports::Subset::Stream(stream(name)));
        listener
    });
    fill(&node, "a", 1).await;
    assert_eq!(listeners.each_mut().map(|listener| listener.ready().now_or_never()), [Some(()), None]);
}

#[tokio::test(start_paused = true)]
async fn only_a_reader_whose_events_left_the_tail_goes_back_to_storage() {
    let (database, node) = start().await;
    node.log.memory().set_budget(512 << 20);
    let (mut slow, mut quiet) = (live(&node, "busy").await, live(&node, "quiet").await);
    append(&node, "busy", (0..20).map(|_| new_event(vec![0; 1 << 20])).collect()).await.unwrap();
    fill(&node, "quiet", 1).await;
    let scans = database.calls("scan");
    assert_eq!(offsets(&mut quiet).await, [0]);
    assert_eq!(database.calls("scan"), scans);
    assert_eq!(offsets(&mut slow).await, Vec::from_iter(0..20));
    assert!(database.calls("scan") >= scans + 20, "pages are bounded in bytes");
}

#[tokio::test(start_paused = true)]
async fn a_subscription_rides_out_an_outage_but_not_a_refusal() {
    let (database, node) = start().await;
    fill(&node, "s", 2).await;
    let mut subscription = subscribe(&node, "s", Start::BEGINNING).await;
    database.disk().faults.is_down = true;
    assert_eq!(offsets(&mut subscription).await, [0; 0]);
    database.disk().faults.is_down = false;
    assert_eq!(offsets(&mut subscription).await, [0, 1]);

    let mut refused = subscribe(&node, "s", Start::BEGINNING).await;
    database.inject("scan", [Fault::Refused]);
    assert!(matches!(arrivals(&mut refused).await, Err(Error::Store(_))));
}

#[tokio::test(start_paused = true)]
async fn a_rewind_ends_subscriptions_even_if_the_log_has_grown_back() {
    let (database, node) = start().await;
    fill(&node, "s", 1).await;
    let mut subscription = live(&node, "$all").await;
    database.disk().commits.clear();
    database.disk().now = Timestamp(100);
    fill(&database.node().await, "other", 5).await;
    assert_eq!(arrivals(&mut subscription).await, Err(Error::Rewound));
    assert_eq!(
        offsets(&mut subscribe(&node, "$all", Start::BEGINNING).await).await,
        [101, 102, 103, 104, 105]
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_deleted_before_a_live_reader_takes_it_is_not_delivered() {
    let (_database, node) = start().await;
    let (mut index, mut all) = (live(&node, "$idx-all").await, live(&node, "$all").await);
    fill(&node, "gone", 1).await;
    fill(&node, "kept", 1).await;
    node.write(ANYONE, Write::Delete { stream: stream("gone"), expected: Expected::Any }).await.unwrap();
    assert_eq!((offsets(&mut index).await, offsets(&mut all).await), (vec![2], vec![1, 2, 3]));
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_matches_nothing_still_reaches_the_head() {
    let (_database, node) = start().await;
    fill(&node, "s", 3).await;
    let source = Source::filtered(FilterField::Stream, Pattern::Prefixes(vec!["none".into()])).unwrap();
    let mut subscription = node.subscribe(ANYONE, source, Start::BEGINNING, false).await.unwrap();
    for head in [3, 5] {
        assert_eq!((offsets(&mut subscription).await, subscription.offset()), (vec![], Offset(head + 1)));
        fill(&node, "s", 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_regex_is_leased_once_for_all_its_readers_and_given_back() {
    let (_database, node) = start().await;
    fill(&node, "s", 2).await;
    let used = || node.feed.log().memory().used(crate::Holder::Filters);
    let subscribe = |regex: &str| {
        let source = Source::filtered(FilterField::Stream, Pattern::Regex(regex.into())).unwrap();
        node.subscribe(ANYONE, source, Start::BEGINNING, false)
    };
    let first = subscribe("^(?!t)").await.unwrap();
    let for_one = used();
    let mut second = subscribe("^(?!t)").await.unwrap();
    assert!(for_one > 0 && used() == for_one);
    drop(first);
    assert_eq!((offsets(&mut second).await, used()), (vec![1, 2], for_one));
    drop(second);
    assert!(matches!(subscribe("(").await, Err(Error::Source(SourceError::Filter(FilterError::Invalid(_))))));
    assert_eq!(used(), 0);
}

#[tokio::test(start_paused = true)]
async fn links_are_resolved_a_page_at_a_time_in_bounded_bytes() {
    for (target_bytes, fetches) in [(10, 1), (600 << 10, 3)] {
        let (database, node) = start().await;
        append(&node, "t", (0..6).map(|_| new_event(vec![0; target_bytes])).collect()).await.unwrap();
        let link = |data: &'static str| NewEvent { event_type: EventType::link(), ..new_event(data) };
        append(&node, "l", ["0@t", "1@t", "9@t", "2@t", "bad", "3@t", "4@t", "5@t"].map(link).into())
            .await
            .unwrap();
        let entries = arrivals(&mut subscribe(&node, "l", Start::BEGINNING).await).await.unwrap();
        let shown: Vec<_> = entries.iter().map(|entry| entry.resolved().reference().to_string()).collect();
        assert_eq!(shown, ["0@t", "1@t", "2@l", "2@t", "4@l", "3@t", "4@t", "5@t"]);
        assert_eq!([&entries[2].resolution, &entries[4].resolution], [&Resolution::Dangling; 2]);
        assert_eq!(database.calls("fetch"), fetches);
    }
}

#[tokio::test(start_paused = true)]
async fn hidden_events_add_nothing_to_the_cost_of_a_read() {
    for rule in [r#"{"$maxAge":1}"#, r#"{"$maxCount":3}"#] {
        let mut costs = Vec::new();
        // Both are more than the read's first call passes over.
        for hidden in [2_100, 10_000] {
            let (database, node) = start().await;
            fill(&node, "s", hidden).await;
            database.disk().now = Timestamp(9_000_000);
            fill(&node, "s", 3).await;
            set_metadata(&node, "s", rule).await;
            let mut reading = node.read(ANYONE, read_all_of("s")).await.unwrap();
            assert_eq!(reading.next().await.unwrap().unwrap()[0].offset.0, hidden as u64);
            costs.push(database.calls("scan"));
        }
        assert_eq!(costs[0], costs[1], "{rule}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_fails_midway_does_not_look_complete() {
    let (database, node) = start().await;
    fill(&node, "s", 1_500).await;
    let mut reading = node.read(ANYONE, read_all_of("s")).await.unwrap();
    assert_eq!(reading.next().await.unwrap().unwrap().len(), 1_000);
    database.inject("scan", [Fault::Unavailable]);
    assert_eq!(reading.next().await, Err(outage().into()));
}

#[tokio::test(start_paused = true)]
async fn backlog_and_time_are_measured_in_the_sources_own_offsets() {
    let (database, node) = start().await;
    for second in 0..10 {
        database.disk().now = Timestamp(second);
        fill(&node, "a-1", 1).await;
        fill(&node, "b", 2).await;
    }
    for (source, at_time_7, events) in [("a-1", 7, 3), ("$ce-a", 7, 3), ("$idx-ce-a", 22, 3), ("$all", 22, 9)]
    {
        let source = Source::named(source).unwrap();
        assert_eq!(
            node.feed.offset_at(ANYONE, &source, Timestamp(7)).await,
            Ok(Offset(at_time_7)),
            "{source}"
        );
        let backlog = node.feed.backlog(ANYONE, &source, Offset(at_time_7)).await;
        assert_eq!(backlog, Ok(Backlog { events, oldest: Some(Timestamp(7)) }), "{source}");
        let end = node.feed.end(ANYONE, &source).await.unwrap();
        assert_eq!(node.feed.offset_at(ANYONE, &source, Timestamp(99)).await, Ok(end));
        assert_eq!(node.feed.backlog(ANYONE, &source, end).await, Ok(Backlog::default()));
    }
}

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_seek_finds_the_first_event_at_or_after_a_time_however_times_go_back() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (database, node) = start().await;
        let mut second = 100;
        for _ in 0..40 {
            second = if random.u8(..5) == 0 { random.u32(90..130) } else { second + random.u32(..3) };
            database.disk().now = Timestamp(0).plus(SECOND * second);
            fill(&node, ["a-1", "a-2", "b"][random.usize(..3)], random.usize(1..3)).await;
        }
        for (name, prefix) in [("a-1", "a-1"), ("$ce-a", "a-"), ("$idx-ce-b", "b"), ("$all", "")] {
            let source = Source::named(name).unwrap();
            let end = node.feed.end(ANYONE, &source).await.unwrap();
            for time in (85..150).map(|second| Timestamp(0).plus(SECOND * second)) {
                let is_wanted = |event: &&std::sync::Arc<Event>| {
                    event.stream.as_str().starts_with(prefix) && event.created >= time
                };
                let wanted =
                    database.disk().events().find(is_wanted).map_or(end, |event| source.offset_of(event));
                assert_eq!(
                    node.feed.offset_at(ANYONE, &source, time).await,
                    Ok(wanted),
                    "seed {seed}: {name} {time:?}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn fresh_events_are_found_among_expired_ones_without_reading_them_all() {
    let (database, node) = start().await;
    set_metadata(&node, "s", r#"{"$maxAge":10}"#).await;
    for (second, count) in [(0, 5_000), (1_000, 1), (50, 60_000), (100, 1)] {
        database.disk().now = Timestamp(0).plus(SECOND * second);
        fill(&node, "s", count).await;
    }
    for (direction, start, wanted) in [
        (Direction::Forwards, Start::BEGINNING, [5_000, 65_001]),
        (Direction::Backwards, Start::End, [65_001, 5_000]),
    ] {
        let scans = database.calls("scan");
        let read = Read { direction, start, ..read_all_of("s") };
        let mut reading = node.read(ANYONE, read).await.unwrap();
        let mut offsets = Vec::new();
        while let Some(page) = reading.next().await.unwrap() {
            offsets.extend(page.iter().map(|entry| entry.offset.0));
        }
        assert_eq!(offsets, wanted);
        assert!(database.calls("scan") - scans < 50, "{direction:?}: {}", database.calls("scan") - scans);
    }
}
