//! How many calls of the store a read takes.

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use leat_domain::Direction::{Backwards, Forwards};
use leat_domain::{Direction, Expected, Offset, Source, Start, Timestamp, Write};

use super::Read;
use crate::Error;
use crate::testing::*;

const ALL: u64 = u64::MAX;

async fn offsets(
    node: &TestNode,
    name: &str,
    from: u64,
    direction: Direction,
    count: u64,
) -> Result<Vec<u64>, Error> {
    let (source, start) = (Source::named(name).unwrap(), Start::At(Offset(from)));
    let reading =
        node.feed.read(ANYONE, Read { source, start, direction, count, resolve_links: false }).await?;
    let entries = reading.pages().try_concat().await?;
    Ok(entries.iter().map(|entry| entry.offset.0).collect())
}

/// The calls since this was last asked.
fn calls(database: &Database) -> usize {
    database.disk().faults.calls.drain().map(|(_, count)| count).sum()
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_read_in_one_call_whatever_its_rules() {
    let database = Database::default();
    let node = database.node().await;
    for (name, rules) in [("plain", "{}"), ("capped", r#"{"$maxCount": 2}"#), ("aged", r#"{"$maxAge": 1}"#)] {
        set_metadata(&node, name, rules).await;
        fill(&node, name, 3).await;
    }
    database.disk().now = Timestamp(5_000_000);
    fill(&node, "aged", 2).await;
    calls(&database);
    for (name, from, direction, count, expected) in [
        ("plain", 0, Forwards, ALL, &[0, 1, 2][..]),
        ("plain", 9, Backwards, 1, &[2]),
        ("capped", 0, Forwards, ALL, &[1, 2]),
        ("aged", 0, Forwards, 1, &[3]),
        ("aged", 9, Backwards, ALL, &[4, 3]),
    ] {
        assert_eq!(offsets(&node, name, from, direction, count).await.unwrap(), expected);
        assert_eq!(calls(&database), 1, "{name}");
    }
    assert_eq!(offsets(&node, "never", 0, Forwards, ALL).await, Err(Error::StreamNotFound(stream("never"))));
    assert_eq!(calls(&database), 1);
}

#[tokio::test(start_paused = true)]
async fn reads_that_wait_together_share_a_call_and_its_failure() {
    let database = Database::default();
    let node = database.node().await;
    fill(&node, "s", 20).await;
    let read_all = || join_all((0..20).map(|from| offsets(&node, "s", from, Forwards, 1)));
    calls(&database);
    assert_eq!(read_all().await, Vec::from_iter((0..20).map(|from| Ok(vec![from]))));
    assert_eq!(calls(&database), 1);
    database.inject("read_streams", [Fault::Unavailable]);
    assert!(read_all().await.iter().all(|outcome| *outcome == Err(outage().into())));
    assert!(read_all().await.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_read_that_outgrows_its_share_of_a_call_goes_on_by_itself() {
    let database = Database::default();
    let node = database.node().await;
    fill(&node, "long", 600).await;
    append(&node, "large", [1, 500_000, 1].map(|bytes| new_event(vec![b'1'; bytes])).into()).await.unwrap();
    let cases =
        [("long", 600, Forwards), ("long", 600, Backwards), ("large", 3, Forwards), ("large", 3, Backwards)];
    let check = async |(name, count, direction)| {
        let from = if direction == Forwards { 0 } else { count };
        let mut read = offsets(&node, name, from, direction, ALL).await.unwrap();
        if direction == Backwards {
            read.reverse();
        }
        assert_eq!(read, Vec::from_iter(0..count));
    };
    join_all(cases.into_iter().cycle().take(32).map(check)).await;
}

#[tokio::test(start_paused = true)]
async fn a_link_stream_is_read_from_its_middle_in_two_calls() {
    let database = Database::default();
    let node = database.node().await;
    for name in ["a-1", "b-1", "a-2"] {
        fill(&node, name, 500).await;
    }
    calls(&database);
    assert_eq!(offsets(&node, "$ce-a", 499, Forwards, 2).await.unwrap(), [499, 500]);
    assert_eq!(calls(&database), 2);
    assert_eq!(offsets(&node, "$et-Tested", 700, Backwards, 2).await.unwrap(), [700, 699]);
    assert_eq!(calls(&database), 2);
}

#[tokio::test(start_paused = true)]
async fn an_index_is_read_past_hidden_events_in_few_calls() {
    const HIDDEN: u64 = 20_000;
    let database = Database::default();
    let node = database.node().await;
    for _ in 0..2 {
        fill(&node, "a-shown", 2).await;
        fill(&node, "a-hidden", HIDDEN as usize).await;
    }
    node.write(ANYONE, Write::Delete { stream: stream("a-hidden"), expected: Expected::Any }).await.unwrap();
    calls(&database);
    assert_eq!(offsets(&node, "$idx-ce-a", 0, Forwards, ALL).await.unwrap(), [1, 2, HIDDEN + 3, HIDDEN + 4]);
    assert!(calls(&database) <= 6);
    assert_eq!(
        offsets(&node, "$idx-ce-a", 3 * HIDDEN, Backwards, 3).await.unwrap(),
        [HIDDEN + 4, HIDDEN + 3, 2]
    );
    assert!(calls(&database) <= 12);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_newer_metadata_hides_is_found_past_hidden_events() {
    let database = Database::default();
    let node = database.node().await;
    fill(&node, "s", 1_500).await;
    node.write(ANYONE, Write::Delete { stream: stream("s"), expected: Expected::Any }).await.unwrap();
    fill(&node, "s", 1).await;
    assert_eq!(offsets(&node, "$idx-deleted", 0, Forwards, ALL).await.unwrap(), [1_501, 1_503]);
}
