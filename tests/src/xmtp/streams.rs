//! `Subscribe`: one stream whose topics change in place.

use std::collections::BTreeMap;

use tonic::Code;

use super::client::*;
use crate::harness::{Store, on_both_stores, run};

on_both_stores!(
    topics_are_leased_from_the_memory_budget_and_given_back,
    topics_are_added_restarted_and_removed_in_place,
    history_only_replays_and_subscribes_nothing,
    history_only_misses_no_originator_that_has_just_appeared,
    history_only_misses_no_originator_that_appears_as_it_starts,
    topics_added_and_removed_during_a_burst_lose_and_repeat_nothing,
    a_wave_merges_thousands_of_topics_in_sequence_order,
    a_reader_that_pauses_is_not_dropped_and_slows_nobody,
    a_half_close_finishes_waves_and_live_envelopes_and_then_ends_well,
    a_refused_request_ends_the_stream_with_its_cause,
    a_stream_lives_as_long_as_it_answers_pings,
    shutdown_ends_a_stream_with_a_status_that_invites_a_retry,
);

async fn topics_are_added_restarted_and_removed_in_place(store: &Store) {
    let server = node(store, 100, &[]).await;
    let mut stream = Stream::open(&server).await;
    assert_eq!(stream.keepalive_ms, 30_000);
    assert_eq!(stream.apply(mutate(1, vec![from(9, &[])], &[])).await, "live[9]");

    // The first envelopes of this originator are younger than the stream and its first wave.
    publish(server.channel(), 100, &[1, 2, 1, 3, 2]).await;
    let adds = vec![from(2, &[(7, 70)]), from(1, &[(100, 1)]), from(1, &[]), from(3, &[(100, 6)])];
    assert_eq!(stream.apply(mutate(1, adds, &[])).await, "1/100:2 1/100:3 1/100:5 live[2, 1, 3]");
    publish(server.channel(), 100, &[3, 4, 3, 1]).await;
    assert_eq!(show(&stream.live(2).await), "100:8 100:9");

    assert_eq!(stream.apply(mutate(2, vec![from(1, &[])], &[])).await, "");
    assert_eq!(stream.apply(mutate(3, vec![from(1, &[(100, 3)])], &[1, 2])).await, "3/100:9 live[1]");
    publish(server.channel(), 100, &[2, 1]).await;
    assert_eq!(show(&stream.live(1).await), "100:11");
    assert_eq!(stream.apply(mutate(4, vec![from(2, &[(100, 5)])], &[])).await, "4/100:10 live[2]");
}

async fn history_only_replays_and_subscribes_nothing(store: &Store) {
    let server = node(store, 100, &[]).await;
    let mut stream = Stream::open(&server).await;
    stream.apply(mutate(1, vec![from(1, &[]), from(2, &[])], &[])).await;
    publish(server.channel(), 100, &[1]).await;
    stream.live(1).await;

    let once = Mutate { history_only: true, ..mutate(2, vec![from(1, &[]), from(3, &[])], &[1]) };
    assert_eq!(stream.apply(once).await, "2/100:1 live[1, 3]");
    publish(server.channel(), 100, &[1, 3, 2]).await;
    assert_eq!(show(&stream.live(1).await), "100:4");
}

async fn history_only_misses_no_originator_that_has_just_appeared(store: &Store) {
    let server = node(store, 100, &[]).await;
    let mut stream = Stream::open(&server).await;
    let once = |id: u64| Mutate { history_only: true, ..mutate(id, vec![from(1, &[])], &[]) };
    assert_eq!(stream.apply(once(1)).await, "live[1]");
    publish(server.channel(), 100, &[1]).await;
    assert_eq!(stream.apply(once(2)).await, "2/100:1 live[1]");
}

/// The wave races the first publish, and is held to what a second stream had been sent before it began.
async fn history_only_misses_no_originator_that_appears_as_it_starts(store: &Store) {
    let server = node(store, 100, &[]).await;
    let (mut stream, mut witness) = (Stream::open(&server).await, Stream::open(&server).await);
    witness.apply(mutate(1, vec![from(1, &[])], &[])).await;
    let publishing = tokio::spawn(publish(server.channel(), 100, &[1]));
    witness.live(1).await;
    let once = Mutate { history_only: true, ..mutate(1, vec![from(1, &[])], &[]) };
    assert_eq!(stream.apply(once).await, "1/100:1 live[1]");
    publishing.await.unwrap();
}

async fn topics_added_and_removed_during_a_burst_lose_and_repeat_nothing(store: &Store) {
    const TOPICS: u32 = 8;
    let server = node(store, 100, &[]).await;
    let publishers = Vec::from_iter((0..4).map(|_| {
        let channel = server.channel();
        tokio::spawn(async move {
            let mut published = Vec::new();
            for _ in 0..40 {
                published.extend(publish(channel.clone(), 100, &Vec::from_iter(0..TOPICS)).await);
            }
            published
        })
    }));

    // A batch has consecutive sequences and one envelope for each topic, so a sequence tells its topic.
    let mut received: BTreeMap<u32, Vec<u64>> = (0..TOPICS).map(|number| (number, Vec::new())).collect();
    let mut stream = Stream::open(&server).await;
    let (mut id, mut last_live) = (1, 0);
    stream.mutate(mutate(id, (0..TOPICS).map(|number| from(number, &[])).collect(), &[]));
    while received.values().any(|sequences| sequences.len() < 160) {
        match stream.next().await {
            Response::Envelopes(frame) => {
                for sequence in sequences(&frame.envelopes) {
                    received.get_mut(&((sequence - 1) as u32 % TOPICS)).unwrap().push(sequence);
                    if frame.mutate_id == 0 {
                        assert!(std::mem::replace(&mut last_live, sequence) < sequence);
                    }
                }
            }
            // Takes turns: remove a topic, then add it again from the last envelope that came.
            Response::CatchupComplete(complete) => {
                assert_eq!(complete.mutate_id, id);
                id += 1;
                let number = (id / 2) as u32 % TOPICS;
                let seen = received[&number].last().copied().unwrap_or(0);
                stream.mutate(match id % 2 {
                    0 => mutate(id, Vec::new(), &[number]),
                    _ => mutate(id, vec![from(number, &[(100, seen)])], &[]),
                });
            }
            _ => {}
        }
    }
    for (number, sequences) in received {
        assert_eq!(sequences, Vec::from_iter((u64::from(number) + 1..=1_280).step_by(TOPICS as usize)));
    }
    let published = futures_util::future::try_join_all(publishers).await.unwrap().concat();
    let mut answered = sequences(&published);
    answered.sort_unstable();
    assert_eq!(answered, Vec::from_iter(1..=1_280));
}

async fn a_wave_merges_thousands_of_topics_in_sequence_order(store: &Store) {
    let server = node(store, 100, &[]).await;
    publish(server.channel(), 100, &Vec::from_iter((0..5_000).map(|index| index * 7 % 2_500))).await;
    let mut stream = Stream::open(&server).await;
    stream.mutate(mutate(1, (0..3_000).map(|number| from(number, &[(100, 10)])).collect(), &[]));
    let mut replayed = Vec::new();
    while let Response::Envelopes(frame) = stream.next().await {
        replayed.extend(sequences(&frame.envelopes));
    }
    assert_eq!(replayed, Vec::from_iter(11..=5_000));
}

async fn a_reader_that_pauses_is_not_dropped_and_slows_nobody(store: &Store) {
    let server = node(store, 100, &[]).await;
    let (mut paused, mut brisk) = (Stream::open(&server).await, Stream::open(&server).await);
    for stream in [&mut paused, &mut brisk] {
        stream.apply(mutate(1, vec![from(1, &[])], &[])).await;
    }
    // More than the transport's buffers and the server's tail hold together.
    for sequence in 1..=28 {
        let large = paid_by(1, 100, &group_message(1, 1, 1 << 20));
        try_publish(server.channel(), vec![large]).await.unwrap();
        assert_eq!(sequences(&brisk.live(1).await), [sequence]);
    }
    assert_eq!(sequences(&paused.live(28).await), Vec::from_iter(1..=28));
}

async fn a_half_close_finishes_waves_and_live_envelopes_and_then_ends_well(store: &Store) {
    let server = node(store, 100, &[]).await;
    let mut stream = Stream::open(&server).await;
    stream.apply(mutate(1, vec![from(1, &[])], &[])).await;
    publish(server.channel(), 100, &[1, 2, 1]).await;
    stream.mutate(mutate(2, vec![from(2, &[])], &[]));
    stream.half_close();
    let (mut seen, mut completed) = (Vec::new(), Vec::new());
    while let Some(response) = stream.try_next().await.unwrap() {
        match response {
            Response::Envelopes(frame) => seen.extend(sequences(&frame.envelopes)),
            Response::CatchupComplete(complete) => completed.push(complete.mutate_id),
            _ => {}
        }
    }
    seen.sort_unstable();
    assert_eq!((seen, completed), (vec![1, 2, 3], vec![2]));
}

async fn a_refused_request_ends_the_stream_with_its_cause(store: &Store) {
    let server = node(store, 100, &[]).await;
    let nameless = TopicCursor::default();
    type Misuse<'a> = &'a dyn Fn(&Stream);
    let cases: [(Misuse, Code, &str); 6] = [
        (&|s| s.send_raw(SubscribeRequest::default()), Code::InvalidArgument, "use v1"),
        (&|s| s.mutate(mutate(0, vec![from(1, &[])], &[])), Code::InvalidArgument, "mutate_id"),
        (&|s| s.mutate(mutate(1, vec![nameless.clone()], &[])), Code::InvalidArgument, "has 0 bytes"),
        (&|s| s.mutate(mutate(1, vec![from(1, &[(1, u64::MAX)])], &[])), Code::InvalidArgument, "sequence"),
        (&|s| s.mutate(mutate(1, vec![nameless.clone(); 100_001], &[])), Code::ResourceExhausted, "100000"),
        (&|s| (0..20_000).for_each(|_| s.send(None)), Code::ResourceExhausted, "unknown requests"),
    ];
    for (offend, code, cause) in cases {
        let mut stream = Stream::open(&server).await;
        offend(&stream);
        assert_refused(stream.ending().await, code, cause);
    }
}

async fn a_stream_lives_as_long_as_it_answers_pings(store: &Store) {
    let server = node(store, 100, &["--keepalive", "1s"]).await;
    let mut stream = Stream::open(&server).await;
    assert_eq!(stream.keepalive_ms, 1_000);
    stream.send(None);
    stream.send(Some(Request::Ping(Ping { nonce: u64::MAX })));
    assert_eq!(stream.next().await, Response::Pong(Pong { nonce: u64::MAX }));
    for nonce in 1..=2 {
        assert_eq!(stream.next().await, Response::Ping(Ping { nonce }));
        stream.send(Some(Request::Pong(Pong { nonce: 1 })));
    }
    assert_refused(stream.ending().await, Code::DeadlineExceeded, "no Pong");
}

async fn shutdown_ends_a_stream_with_a_status_that_invites_a_retry(store: &Store) {
    let mut server = node(store, 100, &[]).await;
    let mut stream = Stream::open(&server).await;
    assert!(server.terminate().await.success());
    assert_refused(stream.ending().await, Code::Unavailable, "shutting down");
}

/// HTTP servers commonly give up on a request after 30 s without a byte of its body.
#[test]
fn a_stream_outlives_half_a_minute_of_silence() {
    run(async {
        let store = Store::sqlite();
        let server = node(&store, 100, &["--keepalive", "31s"]).await;
        let mut stream = Stream::open(&server).await;
        assert_eq!(stream.next().await, Response::Ping(Ping { nonce: 1 }));
        assert_eq!(stream.apply(mutate(1, vec![from(1, &[])], &[])).await, "live[1]");
    });
}

async fn topics_are_leased_from_the_memory_budget_and_given_back(store: &Store) {
    let server = node(store, 100, &["--memory", "256MiB"]).await;
    let leased = async || -> usize {
        let page = server.http("GET", "/metrics", "").await.1;
        let line = page.lines().find(|line| line.starts_with("leat_memory") && line.contains("topics"));
        line.unwrap().rsplit(' ').next().unwrap().parse().unwrap()
    };
    let long =
        |number: u32| TopicCursor { topic: [&topic(number)[..], &[0; 495]].concat().into(), last_seen: None };
    let adding = |id: u32| mutate(id.into(), (id * 20_000..(id + 1) * 20_000).map(long).collect(), &[]);
    let mut stream = Stream::open(&server).await;
    stream.apply(adding(1)).await;
    assert!(leased().await > 20_000 * 512);

    (2..16).for_each(|id| stream.mutate(adding(id)));
    assert_refused(stream.ending().await, Code::ResourceExhausted, "--memory");
    crate::harness::eventually("the topics are given back", async || leased().await == 0).await;
}
