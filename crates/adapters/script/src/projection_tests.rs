use std::sync::Arc;
use std::time::Duration;

use leat_app::ports::ScriptEngine;
use leat_domain::projection::{Input, Job, Outcome, Output, Partitioning, SHARED, Task};

use crate::limits::Limits;
use crate::tests::{SMALL, engine, event};

async fn run(limits: Limits, task: Task, query: &str, data: &[&str]) -> Outcome {
    let input = |data: &&str| Input {
        event: Arc::new(event(data)),
        link: None,
        is_deletion: false,
        partition: Some("p".into()),
    };
    let job = Job { task, inputs: data.iter().map(input).collect(), ..Job::declare(query) };
    engine(limits).runner().project(&job).await.unwrap()
}

async fn handle(handlers: &str, data: &[&str]) -> Outcome {
    run(SMALL, Task::Handle, &format!("fromAll().foreachStream().when({{ {handlers} }})"), data).await
}

#[tokio::test]
async fn a_script_declares_its_sources_and_what_it_handles() {
    let declared = async |query| run(SMALL, Task::Declare, query, &[]).await.declared();
    let query = "options({ ResultStreamName: 'r' }); fromStreams(['a'], 'b').partitionBy(e => 1).when({ T() {} }).outputState()";
    let found = declared(query).await.unwrap();
    assert_eq!(
        (found.sources.join(","), found.types, found.partitioning),
        ("a,b".into(), Some(vec!["T".into()]), Partitioning::ByKey)
    );
    assert_eq!((found.result_stream.as_deref(), found.writes_results), (Some("r"), true));
    assert_eq!(declared("fromAll().when({ $any() {}, T() {} })").await.unwrap().types, None);
    for (query, cause) in [
        ("", "no source"),
        ("options({ x: 1 })", "Unrecognized option: x"),
        ("fromStream('a').foreachStream()", "not a function"),
        ("fromAll().when({ $deleted() {} })", "foreachStream"),
        ("fromStream('$idx-all')", "cannot read"),
        ("for (;;) {}", "steps"),
    ] {
        let fault = declared(query).await.unwrap_err();
        assert!(fault.message.contains(cause), "{query}: {fault}");
    }
}

#[tokio::test]
async fn states_are_as_if_stored_after_each_event() {
    for (handlers, state) in [
        ("", r#"{"n":2}"#),
        ("$created(s) { s.new = (s.new ?? 0) + 1 }, $any(s, e) { s.n = e.body.n }", r#"{"new":1,"n":2}"#),
        (
            "$any(s) { return { was: typeof s.at, at: new Date(0), big: 1n, nan: NaN } }",
            r#"{"was":"string","at":"1970-01-01T00:00:00.000Z","big":"1","nan":null}"#,
        ),
        (
            "$any: (s, e) => [e.streamId, e.sequenceNumber, e.partition, e.linkMetadata, e.created.length]",
            r#"["order-1",7,"p",null,28]"#,
        ),
    ] {
        let outcome = handle(handlers, &[r#"{"n":1}"#, "\u{feff}{\"n\":2}", "{ not JSON"]).await;
        assert_eq!((outcome.fault, outcome.count, &*outcome.partitions["p"].state), (None, 3, state));
    }
    let shared = handle(
        "$init: () => 0, $initShared: () => 10, $any: ([own, all]) => [own + 1, all + 1]",
        &["1", "1"],
    )
    .await;
    assert_eq!(["p", SHARED].map(|name| &*shared.partitions[name].state), ["2", "12"]);
}

#[tokio::test]
async fn a_result_is_put_out_when_it_changes() {
    let query = "fromAll().when({ $any: (s, e) => e.data }).transformBy(n => Math.abs(n)).filterBy(n => n < 9).outputState()";
    let outcome = run(SMALL, Task::Handle, query, &["9", "1", "-1", "9"]).await;
    assert_eq!(outcome.outputs, [(1, Output::Result(Some("1".into()))), (3, Output::Result(None))]);
    let keys =
        run(SMALL, Task::Partition, "fromAll().partitionBy(e => e.data)", &["1", r#""a""#, "null", "{}"])
            .await
            .keys;
    assert_eq!(keys, [Some("1".into()), Some("a".into()), None, None]);
}

#[tokio::test]
async fn nothing_is_kept_of_an_event_that_fails() {
    let outcome = handle(
        "$any(s, e) { s.n = e.data; emit('s', 'T', s);\nif (s.n == 2) emit('s', ' ', s) }",
        &["1", "2", "3"],
    )
    .await;
    assert_eq!((outcome.count, &*outcome.partitions["p"].state, outcome.outputs.len()), (1, r#"{"n":1}"#, 1));
    assert_eq!(
        outcome.fault.unwrap().to_string(),
        "TypeError: an event type must be a string that is not blank (line 2)"
    );
}

#[tokio::test]
async fn every_limit_is_a_fault() {
    for (body, cause) in [
        ("for (;;) try { for (;;) {} } catch {}", "steps"),
        ("for (const all = []; ; ) all.push('x'.repeat(1e5) + all.length)", "memory"),
        ("(function deeper() { deeper() })()", "stack"),
        ("for (;;) linkStreamTo('s', 's')", "10000 events"),
        ("s.self = s", "circular"),
    ] {
        let fault = handle(&format!("$any(s) {{ {body} }}"), &["1"]).await.fault.unwrap();
        assert!(fault.message.contains(cause), "{body}: {fault}");
    }
    let stuck =
        "fromAll().when({ $any(s, e) { if (e.data) 'a'.repeat(2e6).includes('a'.repeat(1e6) + 'b') } })";
    let outcome =
        run(Limits { processor_time: Duration::from_millis(200), ..SMALL }, Task::Handle, stuck, &["0", "1"])
            .await;
    assert!(outcome.count == 1 && outcome.fault.unwrap().message.contains("processor time"));
}
