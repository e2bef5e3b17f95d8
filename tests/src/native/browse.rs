//! Lists, searches, and following without a session.

use prost::Message;

use super::raw::{Raw, pb};
use super::*;
use crate::harness::run;

on_both_transports!(
    streams_are_listed_in_pages_with_what_a_read_would_show,
    categories_and_types_are_counted,
    a_search_finds_by_id_correlation_id_and_text,
    a_search_pages_either_way_between_two_times,
    a_scavenge_is_started_and_watched_on_a_listed_node,
);

async fn names(leat: &Leat, names: impl Into<Names>) -> Vec<String> {
    leat.client.streams(names).map_ok(|info| info.name).try_collect().await.unwrap()
}

/// The labels of what it finds, and its last report.
async fn search(leat: &Leat, search: Search) -> (Vec<String>, Found) {
    let mut reports: Vec<Found> = leat.client.search(search).try_collect().await.unwrap();
    (reports.iter().flat_map(|found| &found.entries).map(label).collect(), reports.pop().unwrap())
}

async fn streams_are_listed_in_pages_with_what_a_read_would_show(leat: &mut Leat) {
    let many: Vec<String> = (0..1_100).map(|number| format!("many-{number:04}")).collect();
    leat.client.append(many.iter().map(|name| event(name)).collect::<Batch>()).await.unwrap();
    for name in ["$system", "!first", "a-deleted", "a-ended", "a-kept", "a_%"] {
        leat.append(name, 5).await;
    }
    leat.client.delete_stream("a-deleted", Expected::Any).await.unwrap();
    leat.client.tombstone_stream("a-ended", Expected::Any).await.unwrap();
    let mut metadata = StreamMetadata::default();
    metadata.max_count = Some(2);
    for name in ["a-kept", "a-unwritten"] {
        leat.client.set_stream_metadata(name, metadata.clone(), Expected::Any).await.unwrap();
    }

    assert_eq!(names(leat, "many-").await, many);
    assert_eq!(names(leat, Names::new("").limit(3)).await, ["!first", "a-kept", "a_%"]);
    assert_eq!(names(leat, Names::new("many").after("many-0007").limit(1)).await, ["many-0008"]);
    assert_eq!(names(leat, Names::new("a-").include_deleted()).await, ["a-deleted", "a-ended", "a-kept"]);
    assert_eq!(names(leat, "a_").await, ["a_%"]);
    assert_eq!(names(leat, "$s").await, ["$system"]);

    let summary = async |name| {
        let info = leat.client.stream_info(name).await.unwrap();
        (info.status, info.events, info.stored_events, info.revision, info.first.map(|first| first.revision))
    };
    assert_eq!(summary("a-kept").await, (StreamStatus::Active, 2, 5, Some(4), Some(3)));
    assert_eq!(summary("a-deleted").await, (StreamStatus::Deleted, 0, 5, None, None));
    assert_eq!(summary("a-ended").await, (StreamStatus::Tombstoned, 0, 5, None, None));
    assert_eq!(kind(leat.client.stream_info("a-unwritten").await), ErrorKind::StreamNotFound);

    metadata.max_age = Some(Duration::from_secs(1));
    leat.client.set_stream_metadata("a-kept", metadata, Expected::Any).await.unwrap();
    eventually("its events have expired", async || summary("a-kept").await.1 == 0).await;
}

async fn categories_and_types_are_counted(leat: &mut Leat) {
    for (name, count) in [("order-1", 2), ("order-2", 3), ("cart", 1), ("-dash", 1), ("$system", 1)] {
        leat.append(name, count).await;
    }
    leat.client.append(NewEvent::json("cart", "Paid", "{}")).await.unwrap();
    leat.client.delete_stream("order-1", Expected::Any).await.unwrap();
    let counts = async |list: Results<NameCount>| -> Vec<String> {
        list.map_ok(|count| format!("{} {}", count.name, count.events)).try_collect().await.unwrap()
    };
    assert_eq!(counts(leat.client.categories("")).await, [" 1", "cart 2", "order 5"]);
    assert_eq!(counts(leat.client.event_types("")).await, ["Paid 1", "Tested 7"]);
    assert_eq!(counts(leat.client.event_types("T")).await, ["Tested 7"]);
}

async fn a_search_finds_by_id_correlation_id_and_text(leat: &mut Leat) {
    let id = Uuid::new_v4();
    leat.append("a-1", 1_500).await;
    let wanted =
        NewEvent::json("a-2", "Paid", r#"{"by":"Zoë"}"#).id(id).metadata(r#"{"$correlationId":"c1"}"#);
    leat.client.append(wanted).await.unwrap();
    leat.client.append(event("b-1").metadata(r#"{"$correlationId":"c1","note":"Zoë"}"#)).await.unwrap();

    let (found, last) = search(leat, Search::new("$all").id(id)).await;
    assert_eq!((found, last.examined, last.fraction, last.next), (vec!["0@a-2".into()], 1_502, 1.0, None));
    assert_eq!(search(leat, Search::new("$idx-all").correlation_id("c1")).await.0, ["0@a-2", "0@b-1"]);
    assert_eq!(
        search(leat, Search::new(Read::new("$all").backwards()).contains("Zoë")).await.0,
        ["0@b-1", "0@a-2"]
    );
    assert_eq!(
        search(leat, Search::new(Read::new("$ce-a").resolve_links()).contains("Zoë")).await.0,
        ["0@a-2"]
    );
    assert_eq!(search(leat, Search::new("$all").contains("Zoë").correlation_id("c")).await.0, [""; 0]);

    let failure = async |search| kind(leat.client.search(search).try_collect::<Vec<_>>().await);
    assert_eq!(failure(Search::new("missing").id(id)).await, ErrorKind::StreamNotFound);
    assert_eq!(failure(Search::new("$all").contains("x".repeat(5_000))).await, ErrorKind::InvalidArgument);
}

async fn a_search_pages_either_way_between_two_times(leat: &mut Leat) {
    for _ in 0..4 {
        leat.append("other", 1).await;
        leat.append("a-1", 3).await;
    }
    let entries: Vec<Entry> = leat.client.read("a-1").try_collect().await.unwrap();
    let (from, until) = (entries[3].event.created, entries[9].event.created);
    for source in ["a-1", "$ce-a", "$idx-ce-a"] {
        for is_backwards in [false, true] {
            let read = Read::new(source).resolve_links().limit(4);
            let read = if is_backwards { read.backwards() } else { read };
            let (mut found, first) = search(leat, Search::new(read.clone()).from(from).until(until)).await;
            let rest = Search::new(read.start(Start::At(first.next.unwrap()))).from(from).until(until);
            let (more, last) = search(leat, rest).await;
            found.extend(more);
            if is_backwards {
                found.reverse();
            }
            assert_eq!((found, first.examined, last.next), (labels("a-1", 3..9), 4, None), "{source}");
        }
        assert_eq!(search(leat, Search::new(source).until(entries[0].event.created)).await.0, [""; 0]);
    }
}

async fn a_scavenge_is_started_and_watched_on_a_listed_node(leat: &mut Leat) {
    leat.append("a", 3).await;
    leat.client.delete_stream("a", Expected::Any).await.unwrap();
    assert_eq!(leat.client.scavenge_info().await.unwrap(), None);
    let id = leat.client.start_scavenge().await.unwrap().id;
    eventually("the scavenge is complete", async || {
        let info = leat.client.scavenge_info().await.unwrap().unwrap();
        (info.id, info.state, info.removed) == (id, ScavengeState::Complete, 3)
    })
    .await;
    assert_eq!(leat.client.stop_scavenge().await.unwrap(), None);
    assert_eq!(leat.client.log_info().await.unwrap().events, 4);

    let [node] = &leat.client.nodes().await.unwrap()[..] else { panic!("there is one node") };
    assert_eq!((&node.address, node.alive, node.answering), (&leat.server.address().to_string(), true, true));
    // Only PostgreSQL has a mover.
    let roles = node.roles.iter().map(|role| role.kind.as_str()).filter(|&kind| kind != "mover");
    assert_eq!(Vec::from_iter(roles), ["projector", "scavenger", "writer"]);
}

#[test]
fn a_source_is_followed_with_one_request() {
    run(async {
        for transport in [Transport::Quic, Transport::Grpc] {
            let raw = Raw::start(transport, &[]).await;
            raw.client.append(event("a")).await.unwrap();
            let (requests, mut responses) = raw.call("FollowSource").await;
            let source = Some(pb::Source { name: "a".into(), filter: None });
            requests
                .send(pb::FollowSourceRequest { source, ..Default::default() }.encode_to_vec().into())
                .unwrap();
            drop(requests);
            let mut next = async || loop {
                let response =
                    pb::FollowSourceResponse::decode(responses.next().await.unwrap().unwrap()).unwrap();
                if let Some(next) = response.next {
                    break (response.entries.len(), next, response.caught_up);
                }
            };
            assert_eq!([next().await, next().await], [(1, 1, false), (0, 1, true)]);
            raw.client.append(event("a")).await.unwrap();
            assert_eq!(next().await, (1, 2, false));
        }
    });
}
