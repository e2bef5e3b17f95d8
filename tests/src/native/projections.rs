//! Projections: scripts, commands, exactly-once output and their authors' rights.

use serde_json::{Value, json};

use super::erasure::{SECRET, copies};
use super::*;
use crate::harness::run;
use crate::security::Secured;

on_both_transports!(
    a_category_is_folded_by_stream_with_links_and_deletions,
    streams_are_merged_in_the_order_of_the_log,
    a_fault_names_its_event_and_line_and_an_update_goes_on_from_it,
    a_reset_hides_no_other_writers_events,
    output_is_written_once_through_kills,
    system_projections_store_links_once_enabled,
    an_erasure_takes_the_streams_states_and_results,
);

/// Emits each stream's running count, with the id of the event.
const TALLY: &str = "fromCategory('a').foreachStream().when({
    $init: () => 0,
    $any(count, event) { emit('tally', 'Counted', [event.streamId, count + 1]); return count + 1; },
})";

async fn create(client: &Client, name: &str, query: &str) -> Projection {
    let projection = client.projection(name);
    projection.create(query, ProjectionOptions::emitting()).await.unwrap();
    projection
}

/// Waits until it is faulted, or has seen the log up to `position`.
async fn settled(projection: &Projection, position: u64) -> ProjectionInfo {
    let has_settled =
        async || projection.info().await.is_ok_and(|info| info.fault.is_some() || info.position >= position);
    eventually("the projection has settled", has_settled).await;
    projection.info().await.unwrap()
}

async fn fault(projection: &Projection) -> ProjectionFault {
    settled(projection, u64::MAX).await.fault.unwrap()
}

async fn state(projection: &Projection, partition: &str) -> Value {
    projection.state(partition).await.unwrap().map_or(Value::Null, |found| found.state.parse().unwrap())
}

async fn bodies(client: &Client, stream: &str) -> Vec<Value> {
    let read = client.read(Read::new(stream).resolve_links());
    read.map_ok(|entry| serde_json::from_slice(&entry.event.data).unwrap()).try_collect().await.unwrap()
}

async fn a_category_is_folded_by_stream_with_links_and_deletions(leat: &mut Leat) {
    let client = &leat.client;
    let query = "fromCategory('a').foreachStream().when({
        $init: () => ({ seen: [] }),
        Tested(state, event) { state.seen.push(event.streamId); log('saw', event.data); },
        $deleted(state) { state.gone = true; },
    }).transformBy(state => state.seen.length).filterBy(count => count > 1)";
    let link = NewEvent::binary("a-1", "$>", "0@b-1");
    let (other, broken) = (NewEvent::json("a-1", "Other", "{}"), NewEvent::json("a-1", "Tested", "{"));
    client
        .append(Batch::from_iter([event("b-1"), event("a-1"), other, broken, link, event("a-2")]))
        .await
        .unwrap();
    let projection = create(client, "p", query).await;
    settled(&projection, 6).await;
    let deleted = client.delete_stream("a-2", Expected::Any).await.unwrap();

    let info = settled(&projection, deleted).await;
    assert_eq!((info.fault, info.partitions, &*info.log[0], info.log.len()), (None, 2, "saw {}", 3));
    assert_eq!(state(&projection, "a-1").await, json!({"seen": ["a-1", "b-1"]}));
    assert_eq!(state(&projection, "a-2").await, json!({"seen": ["a-2"], "gone": true}));
    let results =
        Vec::from_iter(projection.states(None).await.unwrap().into_iter().map(|found| found.result));
    assert_eq!(results, [Some("2".into()), None]);
    assert_eq!(projection.states(Some("a-1")).await.unwrap().len(), 1);
    assert_eq!(
        leat.read(Read::new("$projections-p-result").resolve_links()).await,
        ["0@$projections-p-a-1-result"]
    );
}

async fn streams_are_merged_in_the_order_of_the_log(leat: &mut Leat) {
    // Each stream needs several pages, and they end at different places.
    let streams =
        Vec::from_iter((0..1_500).map(|n| ["x", "y", "x", "z", "x"][if n < 900 { n % 5 } else { 1 }]));
    let large = |stream: &str| NewEvent::binary(stream, "Large", vec![0; 600 << 10]);
    let events = streams
        .iter()
        .enumerate()
        .map(|(n, stream)| if n % 499 == 5 { large(stream) } else { event(stream) });
    let end = leat.client.append(Batch::from_iter(events)).await.unwrap().position;
    let query =
        "fromStreams('y', 'x', 'none').when({ $init: () => '', $any: (all, event) => all + event.streamId })";
    let expected = streams.concat().replace('z', "");

    let trial = leat.client.try_projection(query, 0, 3).await.unwrap();
    assert_eq!((&*trial.states[0].state, trial.position, trial.complete), (r#""xyx""#, 4, false));
    let mut options = ProjectionOptions::default();
    options.one_time = true;
    let (once, always) = (leat.client.projection("once"), create(&leat.client, "always", query).await);
    once.create(query, options).await.unwrap();
    settled(&always, end).await;
    let later = leat.append("x", 1).await.position;
    settled(&always, later).await;
    assert_eq!(state(&always, "").await, json!(format!("{expected}x")));
    assert_eq!(settled(&once, end).await.status, ProjectionStatus::Completed);
    assert_eq!(state(&once, "").await, json!(expected));
}

async fn a_fault_names_its_event_and_line_and_an_update_goes_on_from_it(leat: &mut Leat) {
    let client = &leat.client;
    leat.append("a-1", 4).await;
    let fragile = TALLY.replace("{ emit(", "{\nif (count == 2) null.x; emit(");
    let projection = create(client, "p", &fragile).await;
    let found = fault(&projection).await;
    assert_eq!((found.line, found.position, &*found.stream, found.revision), (Some(4), Some(3), "a-1", 2));
    assert_eq!((state(&projection, "a-1").await, bodies(client, "tally").await.len()), (json!(2), 2));
    assert!(
        leat.server
            .http("GET", "/metrics", "")
            .await
            .1
            .contains(r#"leat_projection_faulted{projection="p"} 1"#)
    );

    projection.update(TALLY, None).await.unwrap();
    assert_eq!(settled(&projection, 4).await.fault, None);
    assert_eq!(bodies(client, "tally").await, [1, 2, 3, 4].map(|count| json!(["a-1", count])));
    assert_eq!(kind(projection.delete(false).await), ErrorKind::FailedPrecondition);
    assert_eq!(kind(projection.create("", ProjectionOptions::default()).await), ErrorKind::AlreadyExists);

    for (name, handler, cause) in [
        ("reserved", "emit('$leat-users', 'T', {})", "cannot be changed"),
        ("links", "linkTo('$streams', event)", "only a system projection"),
        ("loop", "emit('a-1', 'T', {})", "its own output"),
        ("syntax", ")", "SyntaxError"),
    ] {
        let query = format!("fromStream('a-1').when({{ $any(_, event) {{ {handler} }} }})");
        let found = fault(&create(client, name, &query).await).await;
        assert!(found.message.contains(cause), "{found}");
    }
}

async fn a_reset_hides_no_other_writers_events(leat: &mut Leat) {
    let client = &leat.client;
    let projection = create(client, "p", TALLY).await;
    settled(&projection, leat.append("a-1", 2).await.position).await;
    client.append(NewEvent::json("tally", "Foreign", "0")).await.unwrap();
    let position = leat.append("a-1", 1).await.position;
    settled(&projection, position).await;

    projection.reset().await.unwrap();
    assert_eq!(settled(&projection, position).await.fault, None);
    let counted = |count: u8| json!(["a-1", count]);
    let expected = [json!(0), counted(3), counted(1), counted(2), counted(3)];
    assert_eq!(bodies(client, "tally").await, expected);

    projection.disable().await.unwrap();
    projection.delete(true).await.unwrap();
    eventually("it is gone", async || projection.info().await.is_err()).await;
    assert_eq!(bodies(client, "tally").await, expected);
    assert_eq!(leat.store.query("SELECT CAST(count(*) AS text) FROM leat.role_state").await, ["0"]);
}

async fn output_is_written_once_through_kills(leat: &mut Leat) {
    let streams = Vec::from_iter((0..900).map(|n| format!("a-{}", n % 7)));
    create(&leat.client, "p", TALLY).await;
    let mut position = 0;
    for (round, part) in streams.chunks(300).enumerate() {
        for batch in part.chunks(10) {
            let batch = Batch::from_iter(batch.iter().map(|stream| event(stream)));
            position = leat.client.append(batch).await.unwrap().position;
        }
        if round < 2 {
            leat.server.restart().await;
            leat.client = Client::connect(&leat.transport.url(leat.server.address())).await.unwrap();
        }
    }
    assert_eq!(settled(&leat.client.projection("p"), position).await.fault, None);
    let expected = Vec::from_iter(streams.iter().enumerate().map(|(n, stream)| json!([stream, n / 7 + 1])));
    assert_eq!(bodies(&leat.client, "tally").await, expected);
}

async fn system_projections_store_links_once_enabled(leat: &mut Leat) {
    let correlated = |stream| event(stream).metadata(r#"{"$correlationId":"c"}"#);
    let long = event("a-1").metadata(format!(r#"{{"$correlationId":"{}"}}"#, "c".repeat(5_000)));
    leat.client.append(Batch::from_iter([long, correlated("a-1"), correlated("b")])).await.unwrap();
    let all = leat.client.projections().await.unwrap();
    let running = Vec::from_iter(
        all.iter().filter(|info| info.status == ProjectionStatus::Running).map(|info| &info.name),
    );
    assert_eq!((all.len(), running.len(), &**running[0]), (5, 2, "$by_category"));
    for info in &all {
        let projection = leat.client.projection(&info.name);
        projection.enable().await.unwrap();
        assert_eq!(settled(&projection, 3).await.fault, None);
    }
    leat.client.projection("$streams").reset().await.unwrap();
    settled(&leat.client.projection("$streams"), 3).await;
    for (stream, first) in [("$streams", "0@a-1"), ("$bc-c", "1@a-1")] {
        assert_eq!(leat.read(Read::new(stream).resolve_links()).await, [first, "0@b"]);
    }
    let named = leat.client.read("$category-a").next().await.unwrap().unwrap().event;
    assert_eq!(named.data, "a-1");
    assert!(named.metadata.len() < 1_000);
}

async fn an_erasure_takes_the_streams_states_and_results(leat: &mut Leat) {
    let client = &leat.client;
    let personal = NewEvent::json("a-1", "Tested", format!(r#"{{"mail":"{SECRET}"}}"#));
    let position = client.append(Batch::from_iter([event("a-2"), personal])).await.unwrap().position;
    let by_stream = "fromCategory('a').foreachStream().when({
        Tested(state, event) { state.mail = event.data.mail; log(event.data); },
        $deleted(state) { emit('gone', 'Gone', ['mail' in state]); },
    }).outputState()";
    let stopped = create(client, "stopped", "fromCategory('a').foreachStream().when({})").await;
    let throwing = "fromStream('a-1').when({ Tested(_, event) { throw new Error(event.data.mail) } })";
    let faulted = create(client, "faulted", throwing).await;
    let sole = create(client, "sole", "fromStream('a-1').outputState()").await;
    let running = create(client, "running", by_stream).await;
    for projection in [&stopped, &faulted, &sole, &running] {
        settled(projection, position).await;
    }
    stopped.disable().await.unwrap();
    assert!(fault(&faulted).await.message.contains(SECRET));
    for (projection, partition) in [(&stopped, "a-1"), (&sole, ""), (&running, "a-1")] {
        assert_eq!(state(projection, partition).await["mail"], SECRET);
    }

    client.erase_stream("a-1").await.unwrap();

    assert_eq!(copies(&leat.store).await, [""; 0]);
    assert_eq!(bodies(client, "gone").await, [json!([true])]);
    let info = settled(&running, leat.append("a-3", 1).await.position).await;
    let names = Vec::from_iter(running.states(None).await.unwrap().into_iter().map(|found| found.partition));
    assert_eq!((info.fault, info.partitions, names), (None, 2, vec!["a-2".to_owned(), "a-3".to_owned()]));
    assert_eq!(bodies(client, "$projections-running-a-2-result").await, [json!({})]);

    running.reset().await.unwrap();
    assert_eq!(settled(&running, info.position).await.fault, None);
}

#[test]
fn a_projection_has_its_authors_rights_and_no_more() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        leat.add_user("olga", &["$ops"]).await;
        let [admin, olga] = ["admin", "olga"].map(|user| leat.native("https", user));
        let acl = r#"{"$acl": {"$r": "$admins", "$w": "$admins"}}"#;
        let link = NewEvent::binary("open", "$>", "0@secret");
        let events = [
            NewEvent::json("$$secret", "$metadata", acl),
            NewEvent::json("$$open", "$metadata", r#"{"$acl": {"$mr": "$admins"}}"#),
            event("secret"),
            event("open"),
            link,
            NewEvent::binary("open", "$>", "0@$$open"),
        ];
        let position = admin.append(Batch::from_iter(events)).await.unwrap().position;

        let on = |source: &str, handler: &str| {
            format!("{source}.when({{ $init: () => 0, $any(n) {{ {handler}; return n + 1 }} }})")
        };
        for (name, source, handler, cause) in [
            ("all", "fromAll()", "", "may not read '$all'"),
            ("read", "fromStream('secret')", "", "may not read 'secret'"),
            ("write", "fromStream('open')", "emit('secret', 'T', {})", "'secret'"),
            ("acl", "fromStream('open')", "emit('$$secret', '$metadata', {})", "'secret'"),
            ("defaults", "fromStream('open')", "emit('$settings', 'T', {})", "'$settings'"),
        ] {
            let found = fault(&create(&olga, name, &on(source, handler)).await).await;
            assert!(found.message.contains("olga") && found.message.contains(cause), "{found}");
        }
        assert_eq!(kind(olga.try_projection(on("fromAll()", ""), 0, 0).await), ErrorKind::PermissionDenied);

        let users = admin.try_projection(on("fromStream('$leat-users')", ""), 0, 10).await.unwrap();
        assert!(users.states.is_empty() && users.fault.unwrap().message.contains("Leat has no $leat-users"));

        let counting = on("fromStream('open')", "");
        let (hers, theirs) =
            (create(&olga, "hers", &counting).await, create(&admin, "theirs", &counting).await);
        for (projection, count) in [(&hers, 1), (&theirs, 3)] {
            settled(projection, position).await;
            assert_eq!(state(projection, "").await, json!(count));
        }
        let foreign = olga.projection("theirs");
        assert_eq!(foreign.info().await.unwrap().query, None);
        assert_eq!(kind(foreign.state("").await), ErrorKind::PermissionDenied);
        assert_eq!(kind(foreign.update(&counting, None).await), ErrorKind::PermissionDenied);

        let hers = admin.projection("hers");
        admin.user("olga").reset_password("another password").await.unwrap();
        assert_eq!(settled(&hers, admin.append(event("open")).await.unwrap().position).await.fault, None);
        admin.user("olga").disable().await.unwrap();
        admin.append(event("open")).await.unwrap();
        assert!(fault(&hers).await.message.contains("disabled"));
        assert_eq!(state(&hers, "").await, json!(2));
    });
}

#[test]
fn kurrentdbs_http_routes_manage_a_projection() {
    run(async {
        let leat = Leat::start(Transport::Grpc, Store::sqlite(), &[]).await;
        let http = async |method, path, body| leat.server.http(method, path, body).await;
        let position = leat.append("a-1", 2).await.position;
        assert_eq!(http("POST", "/projections/continuous?name=p&emits=yes", TALLY).await.0, 400);
        assert_eq!(http("POST", "/projections/continuous?name=p&emit=yes&type=js", TALLY).await.0, 201);
        settled(&leat.client.projection("p"), position).await;
        assert_eq!(http("GET", "/projection/p/state?partition=a-1", "").await, (200, "2".into()));
        assert_eq!(http("GET", "/projection/p/query", "").await.1, TALLY);
        assert_eq!(http("DELETE", "/projection/p", "").await.0, 400);
        assert_eq!(http("POST", "/projection/p/command/abort", "").await.0, 200);
        assert!(http("GET", "/projections/any", "").await.1.contains("Aborted/Stopped"));
        assert_eq!(http("DELETE", "/projection/p?deleteEmittedStreams=true", "").await.0, 200);
        eventually("it is gone", async || http("GET", "/projection/p", "").await.0 == 404).await;
        assert_eq!(leat.read_error("tally").await.kind(), ErrorKind::StreamNotFound);
    });
}
