//! One call whose subscriptions change in place.

use std::collections::{HashMap, HashSet};

use super::*;

on_both_transports!(
    one_session_carries_every_kind_of_subscription,
    history_then_caught_up_then_live_with_no_gap_while_others_write,
    a_removed_subscription_yields_nothing_more,
    a_subscription_fails_alone,
    a_start_is_honoured,
    a_gateway_adds_many_streams_one_by_one,
    a_slow_reader_is_kept_and_delays_nobody["--keepalive=1s"],
);

async fn one_session_carries_every_kind_of_subscription(leat: &mut Leat) {
    leat.client.index("all").create(IndexDefinition::new().filter("rec => true")).await.unwrap();
    let group = leat.client.group("$idx-user-all", "g");
    group.create(NewGroup::new()).await.unwrap();
    leat.append("order-1", 2).await;

    let mut session = leat.client.session();
    let filter = Source::filtered(Filter::prefixes(FilterField::Stream, ["order"]));
    let sources = ["order-1".into(), "order-1".into(), filter, "$idx-ce-order".into(), Source::index("all")];
    let follows = sources.map(Follow::new).into_iter().chain([Follow::new("$ce-order").resolve_links()]);
    let mut ids = session.subscriptions().add_all(follows);
    ids.push(session.add(Consume::new("$idx-user-all", "g")));

    let (mut seen, mut behind) = (HashMap::<_, Vec<_>>::new(), ids.len());
    while behind > 0 || ids.iter().any(|id| seen.get(id).is_none_or(|labels| labels.len() < 3)) {
        match next(&mut session).await {
            Update::Entry(id, entry) => seen.entry(id).or_default().push(label(&entry)),
            Update::Delivery(id, delivery) => {
                seen.entry(id).or_default().push(label(&delivery.entry));
                delivery.ack();
            }
            Update::CaughtUp(_) => {
                behind -= 1;
                if behind == 0 {
                    leat.append("order-1", 1).await;
                }
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(seen.values().all(|seen| *seen == labels("order-1", 0..3)), "{seen:?}");
    drained(&group).await;
}

async fn history_then_caught_up_then_live_with_no_gap_while_others_write(leat: &mut Leat) {
    const HISTORY: u64 = 3_000;
    const ALL: u64 = HISTORY + 600;
    leat.append("a", HISTORY as usize).await;
    let write = async {
        for _ in 0..200 {
            leat.append("a", 3).await;
        }
    };
    let follow = async {
        let mut session = leat.client.session();
        let mut next_of = HashMap::from([(session.add(Follow::new("a")), 0)]);
        let mut live = HashSet::new();
        while live.len() < 5 || next_of.values().any(|&next| next < ALL) {
            match next(&mut session).await {
                Update::Entry(id, entry) => {
                    assert_eq!(next_of.insert(id, entry.offset + 1), Some(entry.offset))
                }
                Update::CaughtUp(id) => {
                    assert!(next_of[&id] >= HISTORY && live.insert(id));
                    if live.len() < 5 {
                        next_of.insert(session.add(Follow::new("a")), 0);
                    }
                }
                other => panic!("{other:?}"),
            }
        }
    };
    tokio::join!(write, follow);
}

async fn a_removed_subscription_yields_nothing_more(leat: &mut Leat) {
    leat.append("a", 5_000).await;
    let mut session = leat.client.session();
    let removed = session.add(Follow::new("a"));
    assert!(matches!(next(&mut session).await, Update::Entry(..)));
    session.remove(removed);
    session.remove(session.add(Follow::new("a")));

    let again = session.add(Follow::new("a").start(Start::At(4_998)));
    assert_eq!(history(&mut session, again).await, labels("a", 4_998..5_000));
    leat.append("a", 1).await;
    assert!(
        matches!(next(&mut session).await, Update::Entry(id, entry) if id == again && entry.offset == 5_000)
    );
}

async fn a_subscription_fails_alone(leat: &mut Leat) {
    leat.append("doomed", 1).await;
    let mut session = leat.client.session();
    let (kept, doomed) = (session.add(Follow::new("a")), Follow::new("doomed").start(Start::End));
    history(&mut session, kept).await;
    let doomed = session.add(doomed);
    history(&mut session, doomed).await;

    let bad: [(Subscription, _); 6] = [
        (Follow::new("").into(), ErrorKind::InvalidArgument),
        (
            Follow::new(Source::filtered(Filter::regex(FilterField::Stream, "("))).into(),
            ErrorKind::InvalidArgument,
        ),
        (Follow::new("a".repeat(2 << 20)).into(), ErrorKind::LimitExceeded),
        (Follow::new(Source::index("none")).into(), ErrorKind::IndexNotFound),
        (Follow::new("$all").start(Start::At(99)).into(), ErrorKind::FailedPrecondition),
        (Consume::new("a", "none").into(), ErrorKind::GroupNotFound),
    ];
    for (subscription, expected) in bad {
        let added = session.add(subscription);
        let update = next(&mut session).await;
        assert!(
            matches!(&update, Update::Ended(id, error) if (*id, error.kind()) == (added, expected)),
            "{update:?}"
        );
    }

    leat.client.tombstone_stream("doomed", Expected::Any).await.unwrap();
    loop {
        match next(&mut session).await {
            Update::Entry(id, entry) if id == doomed => assert_eq!(entry.event.event_type, "$streamDeleted"),
            Update::Ended(id, error) => {
                break assert_eq!((id, error.kind()), (doomed, ErrorKind::StreamTombstoned));
            }
            other => panic!("{other:?}"),
        }
    }
    leat.append("a", 1).await;
    assert!(matches!(next(&mut session).await, Update::Entry(id, _) if id == kept));
}

async fn a_start_is_honoured(leat: &mut Leat) {
    leat.append("a", 3).await;
    let mut session = leat.client.session();
    for (source, start, expected) in [
        ("a", Start::At(1), 1..3),
        ("$all", Start::At(3), 2..3),
        ("a", Start::End, 0..0),
        ("a", Start::At(9), 0..0),
    ] {
        let id = session.add(Follow::new(source).start(start));
        assert_eq!(history(&mut session, id).await, labels("a", expected), "{source} {start:?}");
        session.remove(id);
    }
}

async fn a_gateway_adds_many_streams_one_by_one(leat: &mut Leat) {
    const STREAMS: usize = 1_000;
    let all = || Batch::from_iter((0..STREAMS).map(|number| event(&format!("user-{number}"))));
    leat.client.append(all()).await.unwrap();
    let mut session = leat.client.session();
    let mut seen: HashMap<_, _> = (0..STREAMS)
        .map(|number| (session.add(Follow::new(format!("user-{number}"))), (number, 0)))
        .collect();
    for round in 0..3 * STREAMS {
        if round == 2 * STREAMS {
            leat.client.append(all()).await.unwrap();
        }
        match next(&mut session).await {
            Update::Entry(id, entry) => {
                let (number, next) = seen.get_mut(&id).unwrap();
                assert_eq!(label(&entry), format!("{next}@user-{number}"));
                *next += 1;
            }
            Update::CaughtUp(id) => assert_eq!(seen[&id].1, 1),
            other => panic!("{other:?}"),
        }
    }
    assert!(seen.values().all(|&(_, next)| next == 2));
}

async fn a_slow_reader_is_kept_and_delays_nobody(leat: &mut Leat) {
    let mut slow = leat.client.session();
    let id = slow.add(Follow::new("a"));
    history(&mut slow, id).await;
    // More than the tail and every buffer on the way hold.
    for _ in 0..24 {
        leat.client.append(NewEvent::binary("a", "T", vec![0; 1 << 20])).await.unwrap();
    }
    let mut quick = leat.client.follow(Follow::new("a").start(Start::At(23)));
    assert_eq!(quick.next().await.unwrap().unwrap().offset, 23);
    // Time is the subject here: twice what the server allows a client that says nothing.
    tokio::time::sleep(Duration::from_secs(4)).await;
    for offset in 0..24 {
        let update = next(&mut slow).await;
        assert!(matches!(&update, Update::Entry(_, entry) if entry.offset == offset), "{offset}");
    }
}
