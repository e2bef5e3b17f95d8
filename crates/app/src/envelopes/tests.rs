use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use leat_domain::envelope::{
    Contents, EnvelopeError, EnvelopeHash, Payer, Place, Submission, TopicKind, VectorCursor,
};
use leat_domain::session::Add;
use leat_domain::{Origin, Position};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::*;
use crate::ports::{
    Frontier, MockEnvelopeSigner, MockEnvelopeStore, MockUpstream, StoreError, UpstreamError, UpstreamFeed,
};
use crate::testing::{Database, Fault, TestNode};
use crate::{Caller, HistorySource, Replayed, SessionSettings};

fn topic() -> EnvelopeTopic {
    EnvelopeTopic::new(&[1, 7])
}

/// A payer envelope is two bytes, its payer and a number. A sealed one is two, its originator and its sequence.
fn signer() -> MockEnvelopeSigner {
    let mut signer = MockEnvelopeSigner::new();
    signer.expect_open().returning(|envelope| {
        Ok(Submission {
            contents: Contents {
                topic: topic(),
                payload_kind: TopicKind::Welcome,
                group_message: Bytes::new(),
                identity_update: None,
                depends_on: VectorCursor::default(),
            },
            target_originator: 100,
            retention_days: 60,
            payer: Payer([envelope[0]; 20]),
        })
    });
    signer.expect_seal().returning(|_, origin, _| sealed(origin.originator as u8, origin.sequence as u8));
    signer.expect_check_encoding().returning(|_| Ok(()));
    signer.expect_inspect().returning(|bytes| match bytes[..] {
        [originator, sequence] => {
            let origin = Origin { originator: originator.into(), sequence: sequence.into(), expires: None };
            Ok(Sealed { topic: topic(), origin, bytes: bytes.clone() })
        }
        _ => Err(EnvelopeError::Malformed("it is unreadable".into())),
    });
    signer
}

fn sealed(originator: u8, sequence: u8) -> Bytes {
    vec![originator, sequence].into()
}

async fn empty_log() -> (Database, TestNode) {
    let database = Database::default();
    let node = database.node().await;
    (database, node)
}

fn start(node: &TestNode, store: MockEnvelopeStore) -> Envelopes {
    let sessions = Sessions::new(node.feed.clone(), SessionSettings::default());
    let appender = node.reserved(leat_domain::ReservedStreams::Envelopes);
    Envelopes::start(
        EnvelopeSettings { originator: 100, payers: Vec::new(), gateway: None },
        Arc::new(store),
        Arc::new(signer()),
        &node.cluster,
        node.gate.clone(),
        appender,
        sessions,
    )
}

fn store_on(database: &Database) -> MockEnvelopeStore {
    let mut store = MockEnvelopeStore::new();
    let [a, b, c] = std::array::from_fn(|_| database.clone());
    store.expect_frontier().returning(move || Ok(a.disk().frontier()));
    store.expect_copies().returning(move |hashes| {
        b.call("copies", |disk| {
            let copy =
                |hash: &EnvelopeHash| disk.events().find(|event| hash.event_ids().contains(&event.id.0));
            hashes.iter().map(|hash| Some(copy(hash)?.position)).collect()
        })
    });
    store.expect_envelopes().returning(move |positions, _| {
        c.call("envelopes", |disk| {
            disk.events().filter(|event| positions.contains(&event.position)).cloned().collect()
        })
    });
    store
}

fn stored(database: &Database) -> Vec<Bytes> {
    database.disk().events().map(|event| event.data.clone()).collect()
}

async fn publish(envelopes: &Envelopes, payers: &[u8]) -> Result<Vec<Bytes>, Error> {
    static NUMBER: AtomicU8 = AtomicU8::new(0);
    let new = |&payer: &u8| vec![payer, NUMBER.fetch_add(1, Ordering::Relaxed)].into();
    envelopes.publish(&Caller::Anonymous, payers.iter().map(new).collect()).await
}

#[tokio::test(start_paused = true)]
async fn a_repeat_gets_the_stored_copy_once_that_is_durable_whatever_became_of_the_first_try() {
    let (database, node) = empty_log().await;
    let envelopes = start(&node, store_on(&database));
    let publish = async |numbers: &[u8]| {
        envelopes
            .publish(&Caller::Anonymous, numbers.iter().map(|&number| vec![1, number].into()).collect())
            .await
    };
    let sequences =
        |sequences: &[u8]| Ok(Vec::from_iter(sequences.iter().map(|&sequence| sealed(100, sequence))));
    assert_eq!(publish(&[7, 8, 7]).await, sequences(&[1, 2, 1]));
    assert_eq!(publish(&[9, 8]).await, sequences(&[3, 2]));

    database.inject("await_durable", [Fault::Unavailable]);
    assert!(publish(&[7]).await.unwrap_err().is_transient());
    database.inject("copies", [Fault::Unavailable]);
    assert!(publish(&[7]).await.unwrap_err().is_transient());
    database.inject("swap", [Fault::LosesAnswer; 1_000]);
    assert!(publish(&[10]).await.unwrap_err().may_have_applied());
    database.disk().faults.due.clear();
    assert_eq!(publish(&[10, 11]).await, sequences(&[4, 5]));
    assert_eq!(Ok(stored(&database)), sequences(&[1, 2, 3, 4, 5]));
}

#[tokio::test]
async fn a_new_sequencer_carries_on_from_the_log() {
    let (database, node) = empty_log().await;
    let first = start(&node, store_on(&database));
    assert_eq!(publish(&first, &[1, 1]).await, Ok(vec![sealed(100, 1), sealed(100, 2)]));
    database.kill(&node.cluster);
    let second = start(&database.node().await, store_on(&database));
    assert_eq!(publish(&second, &[1]).await, Ok(vec![sealed(100, 3)]));
    assert!(publish(&first, &[1]).await.unwrap_err().is_transient());
    assert_eq!(publish(&second, &[1]).await, Ok(vec![sealed(100, 4)]));
    assert_eq!(stored(&database), [1, 2, 3, 4].map(|sequence| sealed(100, sequence)));
}

#[tokio::test]
async fn a_refused_or_failed_publish_stores_nothing_and_uses_no_sequence() {
    let (database, node) = empty_log().await;
    let envelopes = start(&node, store_on(&database));
    let second_payer = Error::Envelope { index: 1, cause: EnvelopeError::SecondPayer };
    assert_eq!(publish(&envelopes, &[1, 2]).await, Err(second_payer));
    database.inject("swap", [Fault::Refused]);
    assert!(matches!(publish(&envelopes, &[1]).await, Err(Error::Store(StoreError::Failed(_)))));
    publish(&envelopes, &[1]).await.unwrap();
    assert_eq!(stored(&database), [sealed(100, 1)]);
}

#[tokio::test]
async fn a_replay_repeats_a_failed_step_and_passes_over_what_expired_meanwhile() {
    let (database, node) = empty_log().await;
    publish(&start(&node, store_on(&database)), &[1, 1, 1]).await.unwrap();
    let (events, down) =
        (Vec::from_iter(database.disk().events().cloned()), || StoreError::Unavailable("down".into()));
    let (mut store, mut order) = (MockEnvelopeStore::new(), mockall::Sequence::new());
    for answer in [Err(down()), Ok(Frontier { head: Position(9), newest: [(100, 4)].into_iter().collect() })]
    {
        store.expect_frontier().once().in_sequence(&mut order).return_const(answer);
    }
    for answer in
        [Err(down()), Ok([4, 2, 3, 5].map(|n| (0, Place { sequence: n, position: Position(n) })).to_vec())]
    {
        let from_the_cursor =
            store.expect_sequences().withf(|_, streams, through| streams[0].1 == 1 && *through == 4);
        from_the_cursor.once().in_sequence(&mut order).return_const(answer);
    }
    let fetches =
        [(vec![2, 3, 4], Err(down())), (vec![2, 3, 4], Ok(events[2..].to_vec())), (vec![4], Ok(vec![]))];
    for (asked, answer) in fetches {
        let asked = Vec::from_iter(asked.into_iter().map(Position));
        let fetch = store.expect_envelopes().withf(move |positions, _| positions == asked);
        fetch.once().in_sequence(&mut order).return_const(answer);
    }

    let cursor = Some(Arc::new(VectorCursor::from_iter([(100, 1)])));
    let mut replay = start(&node, store).replay(vec![Add { topic: topic(), cursor }].into());
    let (mut failures, mut replayed) = (0, Vec::new());
    let ceiling = loop {
        match replay.next().await {
            Ok(Replayed::Page(page)) => replayed.extend(page),
            Ok(Replayed::End { ceiling, .. }) => break ceiling,
            Err(_) => failures += 1,
        }
    };
    assert_eq!((failures, &replayed[..], ceiling), (3, &events[2..], Position(9)));
}

#[tokio::test]
async fn a_cursor_at_the_end_reads_no_history() {
    let (database, node) = empty_log().await;
    let envelopes = start(&node, store_on(&database));
    publish(&envelopes, &[1; 50]).await.unwrap();
    let query = EnvelopeQuery {
        topics: vec![topic()],
        originators: vec![],
        last_seen: Some(database.disk().frontier().newest),
    };
    assert!(envelopes.query(&Caller::Anonymous, query, 0).await.unwrap().is_empty());
}

/// Has three envelopes, and a subscription that has queued them and has then been made to give them back.
async fn stalled_subscription() -> (Database, TestNode, Notices) {
    let (database, node) = empty_log().await;
    let envelopes = start(&node, store_on(&database));
    let mut notices = envelopes.subscribe_all(&Caller::Anonymous).await.unwrap();
    assert!(matches!(notices.next().await, Some(Ok(Notice::Started))));
    assert!(matches!(notices.next().await, Some(Ok(Notice::CaughtUp))));
    publish(&envelopes, &[1, 1, 1]).await.unwrap();
    tokio::time::sleep(Duration::from_millis(1)).await;
    node.log.memory().forget_reclaimable();
    (database, node, notices)
}

async fn next_list(notices: &mut Notices) -> EnvelopeList {
    let Some(Ok(Notice::Envelopes(list))) = notices.next().await else { panic!("expected envelopes") };
    list
}

#[tokio::test(start_paused = true)]
async fn envelopes_that_were_given_back_are_read_again_through_an_outage() {
    let (database, node, mut notices) = stalled_subscription().await;
    database.inject("envelopes", [Fault::Unavailable; 2]);
    let mut list = next_list(&mut notices).await;
    assert_eq!(Vec::from_iter((0..list.len()).filter_map(|index| list.get(index))), stored(&database));

    node.log.memory().forget_reclaimable();
    assert_eq!(list.get(1), None);
    database.inject("envelopes", [Fault::Unavailable; 2]);
    list.reload(1).await.unwrap();
    assert_eq!([0, 1, 2].map(|index| list.get(index)), [None, Some(sealed(100, 2)), Some(sealed(100, 3))]);
    assert!(database.disk().faults.due["envelopes"].is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_envelope_that_is_removed_meanwhile_is_skipped_unless_its_message_has_begun() {
    let (database, node, mut notices) = stalled_subscription().await;
    let remove = |position| {
        for commit in &mut database.disk().commits {
            commit.events.retain(|event| event.position != Position(position));
        }
    };
    remove(2);
    let mut list = next_list(&mut notices).await;
    assert_eq!((list.len(), list.get(0), list.get(1)), (2, Some(sealed(100, 1)), Some(sealed(100, 3))));

    node.log.memory().forget_reclaimable();
    remove(3);
    assert!(list.reload(1).await.unwrap_err().is_transient());
}

#[tokio::test(start_paused = true)]
async fn a_follower_stores_in_order_and_resumes_after_any_failure() {
    let (database, node) = empty_log().await;
    let batch = |envelopes: &[Bytes]| Ok(envelopes.to_vec());
    let noise =
        [sealed(200, 2), "unreadable".into(), sealed(9, 1), sealed(200, 2), sealed(200, 1), sealed(0, 5)];
    let mut feeds: Vec<UpstreamFeed> = vec![
        stream::iter([batch(&[sealed(200, 2)])]).boxed(),
        stream::iter([Err(UpstreamError("refused".into()))]).boxed(),
        stream::iter([batch(&[]), batch(&noise), Err(UpstreamError("reset".into()))]).boxed(),
        stream::iter([batch(&[sealed(200, 7)])]).chain(stream::pending()).boxed(),
        stream::empty().boxed(),
    ];
    let (mut upstream, (called, mut calls), started) =
        (MockUpstream::new(), mpsc::unbounded_channel(), Instant::now());
    upstream.expect_subscribe().returning(move |last_seen| {
        called.send((started.elapsed(), Vec::from_iter(last_seen.iter()))).unwrap();
        feeds.remove(0)
    });
    database.inject("swap", [Fault::Refused]);
    start(&node, store_on(&database)).follow(vec![0, 200], Arc::new(upstream));

    for (second, chain, node) in [(0, 0, 0), (1, 0, 0), (3, 0, 0), (4, 5, 2), (95, 5, 7)] {
        assert_eq!(calls.recv().await, Some((Duration::from_secs(second), vec![(0, chain), (200, node)])));
    }
    assert_eq!(stored(&database), [sealed(200, 2), sealed(0, 5), sealed(200, 7)]);
}
