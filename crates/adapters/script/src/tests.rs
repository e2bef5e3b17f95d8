use std::sync::Arc;
use std::time::Duration;

use leat_app::ports::{ScriptBatch, ScriptEngine};
use leat_app::{Holder, Memory};
use leat_domain::index::{
    Assignment, Evaluated, Evaluation, FieldType, FieldValue, IndexDefinition, IndexField, IndexKey,
};
use leat_domain::{ContentType, Event, EventId, EventType, Position, Revision, StreamName, Timestamp};

use super::*;
use crate::limits::{LIMITS, Limits};

pub const SMALL: Limits = Limits { steps: 2_000_000, memory_bytes: 8 << 20, ..LIMITS };

pub fn engine(limits: Limits) -> QuickJs {
    QuickJs { limits, ..QuickJs::new(&["--ignored", "--exact", "tests::worker"], Memory::default()) }
}

#[test]
#[ignore = "not a test: the other tests start it as their worker"]
fn worker() {
    run_worker();
}

pub fn event(data: &str) -> Event {
    Event {
        position: Position(42),
        stream: StreamName::new("order-1").unwrap(),
        revision: Revision(7),
        created: Timestamp(1_700_000_000_123_456),
        ordinals: None,
        id: EventId(uuid::Uuid::from_u128(1)),
        event_type: EventType::new("Placed").unwrap(),
        content_type: ContentType::Json,
        data: data.to_owned().into(),
        metadata: r#"{"by":"é"}"#.into(),
        origin: None,
    }
}

fn definition(filter: &str, selectors: &[(&str, FieldType)]) -> Arc<IndexDefinition> {
    let field = |(n, &(selector, field_type))| IndexField::new(&format!("f{n}"), selector, field_type);
    IndexDefinition::new(filter, selectors.iter().enumerate().map(field).collect()).unwrap().into()
}

/// With the evaluations that the answer leaves out.
fn unpack(answer: Evaluated) -> Vec<Evaluation> {
    let count = answer.results.last().map_or(0, |(place, _)| place + 1).max(answer.count);
    let mut evaluations = vec![Evaluation::EXCLUDED; count];
    answer.results.into_iter().for_each(|(place, evaluation)| evaluations[place] = evaluation);
    evaluations
}

async fn evaluate_all(
    limits: Limits,
    definition: Arc<IndexDefinition>,
    events: Vec<Event>,
) -> Vec<Evaluation> {
    let mut runner = engine(limits).runner();
    let events: Vec<_> = events.into_iter().map(Arc::new).collect();
    let mut evaluations = Vec::new();
    while evaluations.len() < events.len() && !matches!(evaluations.last(), Some(Evaluation::Halt(_))) {
        let batch = ScriptBatch::alone(definition.clone(), events[evaluations.len()..].to_vec());
        evaluations.extend(unpack(runner.evaluate(&batch).await.unwrap().remove(0)));
    }
    evaluations
}

fn shared(definitions: &[Arc<IndexDefinition>], events: &[Event]) -> ScriptBatch {
    let assign = |definition: &Arc<IndexDefinition>| Assignment {
        definition: definition.clone(),
        after: Position::ZERO,
    };
    let events = events.iter().cloned().map(Arc::new).collect();
    ScriptBatch { indexes: definitions.iter().map(assign).collect(), events, is_alone: false }
}

async fn select(selector: &str, field_type: FieldType, event: Event) -> Evaluation {
    evaluate_all(SMALL, definition("", &[(selector, field_type)]), vec![event]).await.remove(0)
}

fn included(value: FieldValue<'_>) -> Evaluation {
    Evaluation::included(vec![IndexKey::new(0, value)])
}

#[track_caller]
fn assert_failed(evaluation: &Evaluation, cause: &str) {
    let (Evaluation::Included { failures, .. } | Evaluation::Excluded { failures }) = evaluation else {
        panic!("{evaluation:?}")
    };
    assert!(failures.iter().any(|failure| failure.message.contains(cause)), "{evaluation:?} lacks {cause}");
}

#[tokio::test]
async fn the_record_shows_the_event() {
    let record = concat!(
        r#"{"id":"00000000-0000-0000-0000-000000000001","timestamp":"2023-11-14T22:13:20.123Z","#,
        r#""position":{"stream":"order-1","streamRevision":7,"logPosition":42},"#,
        r#""schema":{"name":"Placed","format":"Json"},"sequence":42,"redacted":false,"#,
        r#""value":{"n":[1]},"properties":{"by":"é"}}"#
    );
    let evaluation = select("r => JSON.stringify(r)", FieldType::String, event(r#"{"n": [1]}"#)).await;
    assert_eq!(evaluation, included(FieldValue::Text(record)));

    let binary = Event { content_type: ContentType::Binary, metadata: "".into(), ..event("{}") };
    let evaluation =
        select("r => `${r.schema.format} ${r.value} ${r.properties}`", FieldType::String, binary).await;
    assert_eq!(evaluation, included(FieldValue::Text("Bytes null null")));
}

#[tokio::test]
async fn data_is_parsed_only_when_it_is_touched() {
    assert_eq!(
        select("r => r.sequence", FieldType::Int32, event("{")).await,
        included(FieldValue::Integer(42))
    );
    for broken in ["{", "{}\0"] {
        assert_failed(&select("r => r.value.n", FieldType::Int32, event(broken)).await, "SyntaxError");
    }
}

#[tokio::test]
async fn a_byte_order_mark_changes_nothing() {
    let marked = |data: &str| Event { metadata: "\u{feff}[2]".into(), ..event(&format!("\u{feff}{data}")) };
    for (data, expected) in [("1", "1 2"), ("", "null 2"), ("9007199254740993", "9007199254740993 2")] {
        let evaluation = select("r => `${r.value} ${r.properties}`", FieldType::String, marked(data)).await;
        assert_eq!(evaluation, included(FieldValue::Text(expected)));
    }
}

#[tokio::test]
async fn the_format_of_a_binary_event_comes_from_its_metadata() {
    for (content_type, metadata, format) in [
        (ContentType::Binary, r#"{"$schema.format":"Protobuf","other":1}"#, "Protobuf"),
        (ContentType::Binary, "\u{feff}{\"$schema.format\":\"Avro\"}", "Avro"),
        (ContentType::Binary, r#"{"$schema.format":"Json"}"#, "Bytes"),
        (ContentType::Binary, "not JSON", "Bytes"),
        (ContentType::Json, r#"{"$schema.format":"Avro"}"#, "Json"),
    ] {
        let event = Event { content_type, metadata: metadata.into(), ..event("{}") };
        let evaluation = select("r => r.schema.format", FieldType::String, event).await;
        assert_eq!(evaluation, included(FieldValue::Text(format)), "{metadata}");
    }
}

#[tokio::test]
async fn each_kind_of_result_reaches_the_rule() {
    let filter = definition("function (r) { return r.value == 'skip' ? skip : r.value };", &[]);
    let evaluations =
        evaluate_all(SMALL, filter, ["true", "false", "null", "\"skip\"", "1", "[]"].map(event).into()).await;
    assert_eq!(evaluations[0], Evaluation::included(vec![]));
    assert_eq!(evaluations[1..4], [Evaluation::EXCLUDED; 3]);
    assert_failed(&evaluations[4], "the filter failed: it returned the number 1.0, which is not a boolean");
    assert_failed(&evaluations[5], "a value of type array");
}

#[tokio::test]
async fn a_large_integer_keeps_every_digit() {
    let exact = included(FieldValue::Integer(-9_007_199_254_740_993));
    for (selector, data) in [
        ("r => r.value", "-9007199254740993"),
        ("r => r.value.a[1]", r#"{"a":[0,-9007199254740993.0]}"#),
        ("r => -r.value.a", "{\"a\":\n9007199254740993}"),
        ("r => BigInt(r.value)", r#""-9007199254740993""#),
    ] {
        assert_eq!(select(selector, FieldType::Int64, event(data)).await, exact, "{data}");
    }
    for (selector, data, cause) in [
        ("r => r.value", "9223372036854775808", "the BigInt 9223372036854775808, which is not an int64"),
        ("r => r.value", "9.007199254740993e15", "may have been rounded"),
        ("r => Number(r.value)", "9007199254740993", "may have been rounded"),
        ("r => r.value % 10", "9007199254740993", "TypeError"),
    ] {
        assert_failed(&select(selector, FieldType::Int64, event(data)).await, cause);
    }
    let data = r#"[9007199254740993,9007199254740991,0.1,1e+21," 9007199254740993"]"#;
    let shown = "r => JSON.stringify(r.value) + r.value.map(item => typeof item)";
    let expected = format!("{data}bigint,number,number,number,string");
    assert_eq!(select(shown, FieldType::String, event(data)).await, included(FieldValue::Text(&expected)));
}

#[tokio::test]
async fn a_script_that_throws_fails_only_on_its_event() {
    for (statement, cause) in [
        ("throw new Error('no')", "Error: no"),
        ("throw Symbol()", "it threw a value of type symbol"),
        ("throw 'InternalError: out of memory'", "out of memory"),
    ] {
        let filter = format!("r => {{ if (r.value) {statement}; return true }}");
        let evaluations =
            evaluate_all(SMALL, definition(&filter, &[]), vec![event("true"), event("false")]).await;
        assert_failed(&evaluations[0], cause);
        assert_eq!(evaluations[1], Evaluation::included(vec![]), "after {statement}");
    }
}

#[tokio::test]
async fn a_script_that_passes_a_limit_halts_after_the_events_before() {
    let brief = Limits { processor_time: Duration::from_millis(300), ..SMALL };
    for (limits, runaway, cause) in [
        (SMALL, "for (;;) try { for (;;); } catch {}", "more than 2000000 steps"),
        (SMALL, "/^(a+)+$/.test('a'.repeat(50) + 'b')", "steps"),
        (SMALL, "throw { toString() { for (;;); } }", "steps"),
        (SMALL, "new Promise(() => { for (;;); })", "steps"),
        (SMALL, "for (globalThis.all = [];;) all.push('x'.repeat(9999) + all.length)", "more than 8 MiB"),
        (SMALL, "for (let list = null;;) list = { list }", "more than 8 MiB"),
        (SMALL, "(function down() { down(); down() })()", "stack"),
        (SMALL, "JSON.parse('['.repeat(1e6))", "stack"),
        (brief, "'a'.repeat(2e6).includes('a'.repeat(1e6) + 'b')", "more than 300ms of processor time"),
        (brief, "for (const n = 3n ** 300000n;;) n * n", "processor time"),
    ] {
        let filter = format!("r => {{ if (r.value) {{ {runaway} }} return true }}");
        let evaluations =
            evaluate_all(limits, definition(&filter, &[]), ["false", "true", "false"].map(event).into())
                .await;
        let [Evaluation::Included { .. }, Evaluation::Halt(halt)] = &evaluations[..] else {
            panic!("{runaway}: {evaluations:?}")
        };
        assert!(halt.message.contains(cause), "{runaway}: {halt:?}");
    }
}

#[tokio::test]
async fn the_limit_on_steps_does_not_depend_on_earlier_events() {
    let limits = Limits { steps: 50_000, ..SMALL };
    let counting = definition("r => { for (let n = r.value; n > 0; n--); return true }", &[]);
    let passes = async |before: u32, turns: u32| {
        let events = [before, turns].map(|turns| event(&turns.to_string()));
        !matches!(evaluate_all(limits, counting.clone(), events.into()).await[1], Evaluation::Halt(_))
    };
    let mut outcomes = Vec::new();
    for turns in [24_000, 26_000, 28_000, 29_500, 31_000] {
        let alone = passes(0, turns).await;
        for before in [1_500, 4_500] {
            assert_eq!(passes(before, turns).await, alone, "{turns} turns after {before}");
        }
        outcomes.push(alone);
    }
    assert!(
        outcomes.contains(&true) && outcomes.contains(&false),
        "the limit was not among them: {outcomes:?}"
    );
}

#[tokio::test]
async fn processor_time_is_counted_for_each_event() {
    let limits = Limits { processor_time: Duration::from_millis(300), ..LIMITS };
    let slow =
        definition("r => { for (const until = Date.now() + 120; Date.now() < until; ); return true }", &[]);
    let evaluations = evaluate_all(limits, slow, vec![event("{}"); 6]).await;
    assert_eq!(evaluations, vec![Evaluation::included(vec![]); 6]);
}

#[tokio::test]
async fn a_script_that_hoards_memory_loses_no_event() {
    let filter = "r => (globalThis.hoard ??= []).push(new Uint8Array(1 << 20)) > 0";
    let evaluations = evaluate_all(SMALL, definition(filter, &[]), vec![event("{}"); 40]).await;
    assert_eq!(evaluations, vec![Evaluation::included(vec![]); 40]);
}

#[tokio::test]
async fn a_slow_batch_is_answered_in_part() {
    let slow = definition("r => { for (const until = Date.now() + 300; Date.now() < until; ); }", &[]);
    let batch = ScriptBatch::alone(slow, vec![event("{}").into(); 100]);
    let answers = engine(LIMITS).runner().evaluate(&batch).await.unwrap();
    assert_eq!(answers, [Evaluated { count: 1, results: vec![], is_slow: true }]);
}

#[tokio::test]
async fn scripts_have_no_way_out() {
    let names = "['require', 'fetch', 'std', 'os', 'print', 'console', 'setTimeout', 'process']";
    let selector = format!("r => {names}.filter(name => name in globalThis).join()");
    assert_eq!(select(&selector, FieldType::String, event("{}")).await, included(FieldValue::Text("")));
    assert_failed(&select("async r => 'x'", FieldType::String, event("{}")).await, "promise");
}

#[tokio::test]
async fn what_is_no_function_of_one_parameter_is_refused() {
    for (source, cause) in [
        ("r => {", "SyntaxError"),
        ("42", "it is the number 42"),
        ("() => true", "it has 0 parameters"),
        ("(a, b) => true", "it has 2 parameters"),
        ("(() => { for (;;); })()", "steps"),
    ] {
        let batch =
            ScriptBatch::alone(definition("r => true // all", &[(source, FieldType::String)]), vec![]);
        let refusal = engine(SMALL).runner().evaluate(&batch).await;
        let Err(ScriptError::Refused(refusal)) = refusal else { panic!("{source} was not refused") };
        let message = refusal.to_string();
        assert!(
            message.starts_with("the selector of field 'f0' must be") && message.contains(cause),
            "{message}"
        );
    }
}

#[tokio::test]
async fn indexes_that_share_an_event_each_get_what_they_would_get_alone() {
    let selectors = [
        "r => { r.value.n += 1; delete r.value.o.a; r.value.list.sort().push(0); return JSON.stringify(r.value) }",
        "r => { Array.prototype.at = () => 'mine'; globalThis.seen = 1; return r.value.list.at(0) }",
        "r => { Object.prototype.getPrototypeOf = function () { this.parsed.n = 7; return null }; return `${r.value instanceof Object}` }",
        "r => { try { return `${r.value.n}` } catch (error) { return `${error instanceof Error}` } }",
        "r => `${r.value.list.at(0)} ${globalThis.seen}`",
        "r => JSON.stringify([r.value, r.properties])",
        "r => `${r.value.list instanceof Array} ${r.value instanceof Object} ${Array.isArray(r.value.list)}`",
        "r => `${r.value.o === r.value.o} ${Object.keys(r.value)} ${'n' in r.value} ${r.value.hasOwnProperty('x')}`",
        "r => { const { o, ...rest } = r.value; o.a = 2; return JSON.stringify([rest, { ...r.value }.o]) }",
        "r => `${[].concat(r.value.list, [[1]]).flat()} ${[...r.value.list].length} ${r.value.list}`",
        "r => `${r.value.list.map(item => item * 2).filter(item => item > 2)} ${r.value.big + 1n}`",
        "r => { let all = ''; for (const key in r.value) all += key; return all + r.value.__proto__ }",
        "r => { r.value.list.length = 1; Object.freeze(r.value).n = 5; return `${r.value.list} ${r.value.n}` }",
        "r => r.value.list",
        "r => r.value.o",
        "r => r.value.missing.deeper",
    ];
    let data = r#"{"n":1,"list":[3,1,2],"o":{"a":{}},"big":9007199254740993,"__proto__":"own"}"#;
    let definitions = selectors.map(|selector| definition("", &[(selector, FieldType::String)]));
    for data in [data, "null", "{"] {
        let answers = engine(LIMITS).runner().evaluate(&shared(&definitions, &[event(data)])).await.unwrap();
        for (selector, answer) in selectors.into_iter().zip(answers) {
            let alone = select(selector, FieldType::String, event(data)).await;
            assert_eq!(unpack(answer), [alone], "{selector} on {data}");
        }
    }
}

#[tokio::test]
async fn an_index_that_needs_more_than_its_share_is_slow_and_costs_the_others_no_event() {
    let events = ["false", "true", "false"].map(event);
    for greedy in [
        "for (let n = 0; n < 5e6; n++);",
        "globalThis.kept = new Uint8Array(32 << 20)",
        "'a'.repeat(1e6).includes('a'.repeat(5e5) + 'b')",
        "(function down() { down(); down() })()",
    ] {
        let greedy = definition(&format!("r => {{ if (r.value) {{ {greedy} }} return true }}"), &[]);
        let modest = definition("r => r.value", &[]);
        let mut runner = engine(LIMITS).runner();
        let answers = runner.evaluate(&shared(&[modest.clone(), greedy.clone()], &events)).await.unwrap();
        let included = Evaluation::included(vec![]);
        let expected = Evaluated { count: 1, results: vec![(0, included.clone())], is_slow: true };
        assert_eq!(answers[1], expected, "{greedy:?}");
        assert_eq!(answers[0].results, [(1, included.clone())]);
        let again = runner.evaluate(&shared(&[modest, greedy], &events[..1])).await.unwrap();
        assert_eq!(again.into_iter().flat_map(unpack).collect::<Vec<_>>(), [Evaluation::EXCLUDED, included]);
    }
}

#[tokio::test]
async fn a_script_that_catches_errors_has_the_full_heap_beside_others() {
    let catching =
        definition("r => { try { return new Uint8Array(32 << 20).length > 0 } catch { return false } }", &[]);
    let batch = shared(&[catching, definition("r => true", &[])], &[event("{}")]);
    let answer = engine(LIMITS).runner().evaluate(&batch).await.unwrap().remove(0);
    assert_eq!(unpack(answer), [Evaluation::included(vec![])]);
}

#[tokio::test]
async fn an_index_skips_the_events_that_it_has_seen() {
    let events = [5, 6].map(|position| Event { position: Position(position), ..event("{}") });
    let mut batch = shared(&[definition("r => true", &[])], &events);
    batch.indexes[0].after = Position(5);
    let answer = engine(LIMITS).runner().evaluate(&batch).await.unwrap().remove(0);
    assert_eq!(unpack(answer), [Evaluation::EXCLUDED, Evaluation::included(vec![])]);
}

#[tokio::test]
async fn a_large_heap_is_leased_only_while_it_is_needed_and_fits_the_budget() {
    let memory = Memory::new(128 << 20);
    let mut runner = QuickJs { memory: memory.clone(), ..engine(LIMITS) }.runner();
    let allocating = definition("r => new Uint8Array(r.value << 20).length >= 0", &[]);
    let mut evaluate = async |mib: &str| {
        let batch = ScriptBatch::alone(allocating.clone(), vec![event(mib).into()]);
        (
            unpack(runner.evaluate(&batch).await.unwrap().remove(0)).remove(0),
            memory.used(Holder::Scripts) >> 20,
        )
    };
    assert_eq!(evaluate("1").await, (Evaluation::included(vec![]), 4));
    assert_eq!(evaluate("40").await, (Evaluation::included(vec![]), 0));
    let (Evaluation::Halt(cause), 0) = evaluate("50").await else { panic!("50 MiB should not fit") };
    assert!(cause.message.contains("more than 48 MiB"), "{cause:?}");
}
