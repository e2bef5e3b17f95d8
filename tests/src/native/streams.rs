//! Appending, reading, deleting, and metadata.

use std::time::SystemTime;

use futures_util::stream;

use super::*;

on_both_transports!(
    an_event_comes_back_as_it_was_stored,
    an_append_to_several_streams_is_whole_or_absent,
    a_repeated_append_gets_its_first_answer,
    a_read_takes_a_start_a_direction_and_a_limit,
    every_kind_of_source_can_be_read,
    batches_are_stored_in_order_until_one_fails,
    batches_and_the_appends_between_them_are_numbered_without_a_gap,
    deleting_hides_and_a_tombstone_ends,
    metadata_is_kept_and_takes_effect,
    a_bad_request_is_refused_with_its_cause,
    the_largest_event_goes_through_and_a_larger_request_does_not,
);

async fn an_event_comes_back_as_it_was_stored(leat: &mut Leat) {
    let (id, before) = (Uuid::new_v4(), SystemTime::now() - Duration::from_secs(1));
    let new = NewEvent::binary("größe-1", "Gemessen", &b"\0\xff\n"[..]).id(id).metadata("{\"a\":1}");
    let appended = leat.client.append(Batch::new().event(event("other")).event(new)).await.unwrap();
    assert_eq!((appended.events, appended.position, appended.revision("größe-1")), (2, 2, Some(0)));

    let Entry { offset, event, link, .. } = leat.client.read("größe-1").next().await.unwrap().unwrap();
    assert_eq!((offset, link, event.position, event.revision, event.id), (0, None, 2, 0, id));
    assert_eq!((&*event.event_type, event.content_type), ("Gemessen", ContentType::Binary));
    assert_eq!((&event.data[..], &event.metadata[..]), (&b"\0\xff\n"[..], &b"{\"a\":1}"[..]));
    assert!((before..SystemTime::now()).contains(&event.created));

    let official = crate::harness::client::read_stream(&leat.server.client(), "größe-1").await;
    assert_eq!(official[0].get_original_event().id, id);
}

async fn an_append_to_several_streams_is_whole_or_absent(leat: &mut Leat) {
    leat.append("guard", 3).await;
    let batch = || Batch::from_iter(["a", "b", "a"].map(event)).expect("a", Expected::NoStream);
    let error = leat.client.append(batch().expect("guard", Expected::Revision(1))).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_retryable(), error.may_have_applied()),
        (ErrorKind::Conflict, false, false)
    );
    let conflict = error.conflict().unwrap();
    assert_eq!((&*conflict.stream, conflict.actual), ("guard", StreamState::Revision(2)));
    assert_eq!(leat.read("$all").await, labels("guard", 0..3));

    let appended = leat.client.append(batch().expect("guard", Expected::Revision(2))).await.unwrap();
    assert_eq!(appended.revisions, [("a".into(), 1), ("b".into(), 0)]);
    assert_eq!(leat.read(Read::new("$all").start(Start::At(4))).await, ["0@a", "0@b", "1@a"]);
}

async fn a_repeated_append_gets_its_first_answer(leat: &mut Leat) {
    for batch in [events("a", 2), events("b", 2).expect("b", Expected::NoStream)] {
        let first = leat.client.append(batch.clone()).await.unwrap();
        leat.append("other", 1).await;
        assert_eq!(leat.client.append(batch).await.unwrap(), first);
    }
    assert_eq!(leat.read("$all").await.len(), 6);
}

async fn a_read_takes_a_start_a_direction_and_a_limit(leat: &mut Leat) {
    leat.append("a", 2_500).await;
    let read = || Read::new("a");
    assert_eq!(leat.read(read()).await, labels("a", 0..2_500));
    assert_eq!(leat.read(read().start(Start::At(900)).limit(1_200)).await, labels("a", 900..2_100));
    assert_eq!(leat.read(read().backwards()).await, Vec::from_iter(labels("a", 0..2_500).into_iter().rev()));
    assert_eq!(leat.read(read().backwards().start(Start::At(7)).limit(2)).await, ["7@a", "6@a"]);
    assert_eq!(leat.read(read().backwards().start(Start::At(u64::MAX)).limit(1)).await, ["2499@a"]);
    for empty in [read().limit(0), read().start(Start::End), read().start(Start::At(u64::MAX))] {
        assert_eq!(leat.read(empty).await, [""; 0]);
    }
    assert_eq!(leat.read_error("b").await.kind(), ErrorKind::StreamNotFound);
}

async fn every_kind_of_source_can_be_read(leat: &mut Leat) {
    let paid = NewEvent::json("cart-1", "Paid", "{}");
    leat.client.append(Batch::from_iter([event("order-1"), paid, event("order-2")])).await.unwrap();
    let orders = ["0@order-1", "0@order-2"];
    assert_eq!(leat.read("$idx-ce-order").await, orders);
    assert_eq!(leat.read("$idx-et-Paid").await, ["0@cart-1"]);
    assert_eq!(leat.read(Source::filtered(Filter::prefixes(FilterField::Stream, ["ord"]))).await, orders);
    assert_eq!(leat.read(Source::filtered(Filter::regex(FilterField::EventType, "^(?!Paid)"))).await, orders);
    assert_eq!(leat.read("$ce-order").await, labels("$ce-order", 0..2));

    let last = Read::new("$ce-order").resolve_links().backwards();
    let entry = leat.client.read(last).next().await.unwrap().unwrap();
    assert_eq!((entry.offset, &*label(&entry), &*entry.link.unwrap().stream), (1, "0@order-2", "$ce-order"));
}

async fn batches_are_stored_in_order_until_one_fails(leat: &mut Leat) {
    let batches =
        (0..40).map(|number| events("a", 250).expect("a", Expected::from((number * 250_u64).checked_sub(1))));
    let stored: Vec<_> = leat.client.append_batches(stream::iter(batches)).try_collect().await.unwrap();
    assert!(stored.iter().map(|appended| appended.position).eq((1..=40).map(|number| number * 250)));

    let batches =
        [events("b", 2), events("b", 1).expect("a", Expected::NoStream), events("b", 1), events("c", 1)];
    let mut outcomes = leat.client.append_batches(stream::iter(batches));
    assert_eq!(outcomes.next().await.unwrap().unwrap().events, 2);
    let error = outcomes.next().await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.may_have_applied()), (ErrorKind::Conflict, false));
    assert!(outcomes.next().await.is_none());
    assert_eq!(leat.read(Read::new("$all").start(Start::At(10_001))).await, labels("b", 0..2));
    assert!(leat.client.append_batches(stream::empty()).next().await.is_none());
}

/// The server plans a batch early, and must take that back whenever an append comes first.
async fn batches_and_the_appends_between_them_are_numbered_without_a_gap(leat: &mut Leat) {
    let batch = |number: u64| {
        let new_streams = (0..50).map(move |place| event(&format!("a-{number}-{place}")));
        new_streams.chain([event("a-shared")]).collect::<Batch>()
    };
    let mut outcomes = leat.client.append_batches(stream::iter((0..60).map(batch)));
    for _ in 0..6 {
        for _ in 0..10 {
            outcomes.next().await.unwrap().unwrap();
        }
        leat.append("a-shared", 1).await;
    }
    assert_eq!(leat.read("a-shared").await, labels("a-shared", 0..66));
    for source in ["$ce-a", "$et-Tested"] {
        let offsets = leat.client.read(source).map_ok(|entry| entry.offset);
        assert_eq!(offsets.try_collect::<Vec<_>>().await.unwrap(), Vec::from_iter(0..3_066));
    }
}

async fn deleting_hides_and_a_tombstone_ends(leat: &mut Leat) {
    leat.append("a", 2).await;
    assert_eq!(kind(leat.client.delete_stream("a", Expected::Revision(0)).await), ErrorKind::Conflict);
    leat.client.delete_stream("a", Expected::Revision(1)).await.unwrap();
    assert_eq!(leat.read_error("a").await.kind(), ErrorKind::StreamNotFound);
    leat.client.append(events("a", 1).expect("a", Expected::Deleted)).await.unwrap();
    assert_eq!(leat.read("a").await, ["2@a"]);

    leat.client.tombstone_stream("a", Expected::Exists).await.unwrap();
    assert_eq!(leat.read_error("a").await.kind(), ErrorKind::StreamTombstoned);
    assert_eq!(kind(leat.client.append(event("a")).await), ErrorKind::StreamTombstoned);
}

async fn metadata_is_kept_and_takes_effect(leat: &mut Leat) {
    leat.append("a", 5).await;
    let (mut metadata, revision) = leat.client.stream_metadata("a").await.unwrap();
    assert_eq!((&metadata, revision), (&StreamMetadata::default(), None));

    (metadata.max_count, metadata.max_age, metadata.truncate_before) =
        (Some(2), Some(Duration::from_secs(3_600)), 1);
    metadata.custom_json = r#"{"owner":["ops"]}"#.into();
    let set = |metadata: &StreamMetadata, expected| {
        leat.client.set_stream_metadata("a", metadata.clone(), expected)
    };
    assert_eq!(set(&metadata, revision.into()).await.unwrap(), 0);
    assert_eq!(leat.read("a").await, ["3@a", "4@a"]);
    assert_eq!(kind(set(&metadata, Expected::NoStream).await), ErrorKind::Conflict);

    let spoilers: [fn(&mut StreamMetadata); 5] = [
        |bad| bad.truncate_before = u64::MAX,
        |bad| bad.max_count = Some(0),
        |bad| bad.max_age = Some(Duration::from_millis(1_500)),
        |bad| bad.custom_json = "[]".into(),
        |bad| bad.custom_json = r#"{"$tb":3}"#.into(),
    ];
    for spoil in spoilers {
        let mut bad = metadata.clone();
        spoil(&mut bad);
        assert_eq!(kind(set(&bad, Expected::Any).await), ErrorKind::InvalidArgument, "{bad:?}");
    }
    assert_eq!(leat.client.stream_metadata("a").await.unwrap(), (metadata, Some(0)));
}

async fn a_bad_request_is_refused_with_its_cause(leat: &mut Leat) {
    let twice = events("a", 1).expect("a", Expected::Any).expect("a", Expected::Any);
    for (batch, cause) in [
        (Batch::new(), "no events"),
        (events("a", 1).event(event("")), "event 1: the stream name is empty"),
        (NewEvent::json("a", "\0", "{}").into(), "NUL"),
        (event(&"é".repeat(5_000)).into(), "10000 bytes long"),
        (event("a").id(Uuid::nil()).into(), "nil UUID"),
        (event("$idx-all").into(), "reserved"),
        (twice, "named twice"),
    ] {
        let error = leat.client.append(batch).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_applied()), (ErrorKind::InvalidArgument, false), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(leat.read("$all").await, [""; 0]);

    let filtered = |filter| leat.read_error(Source::filtered(filter));
    assert_eq!(filtered(Filter::regex(FilterField::Stream, "(")).await.kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        filtered(Filter::prefixes(FilterField::Stream, [""; 0])).await.kind(),
        ErrorKind::InvalidArgument
    );
    assert_eq!(
        leat.read_error("$persistentsubscription-a::b-checkpoint").await.kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(leat.read_error(Source::index("none")).await.kind(), ErrorKind::IndexNotFound);

    // The longest name, in the characters that grow most in a trailer.
    let long = "\u{1}".repeat(2_000);
    let error = leat.client.append(events("a", 1).expect(&long, Expected::Exists)).await.unwrap_err();
    assert_eq!(error.conflict().unwrap().stream, long);
}

async fn the_largest_event_goes_through_and_a_larger_request_does_not(leat: &mut Leat) {
    let of = |bytes: usize| NewEvent::binary("a", "T", vec![7; bytes]);
    leat.client.append(of((16 << 20) - 2)).await.unwrap();
    assert_eq!(leat.client.read("a").next().await.unwrap().unwrap().event.data.len(), (16 << 20) - 2);

    for batch in [of(16 << 20).into(), Batch::from_iter([0; 3].map(|_| of(11 << 20))), events("a", 100_001)] {
        let error = leat.client.append(batch).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_applied()), (ErrorKind::LimitExceeded, false), "{error}");
    }
    assert_eq!(leat.append("a", 1).await.position, 2);
}
