use leat_domain::index::{FieldType, FieldValue, IndexField, IndexKey};
use leat_domain::{ContentType, EventId, EventType, Position, Revision, StreamName, Timestamp};

use super::*;

const ENGINE: QuickJs = QuickJs { time_limit: Duration::from_secs(30), memory_bytes: 8 << 20 };
const IMPATIENT: QuickJs = QuickJs { time_limit: Duration::from_millis(150), ..ENGINE };

fn event(data: &str) -> Event {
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

async fn judge(engine: QuickJs, definition: Arc<IndexDefinition>, events: Vec<Event>) -> Vec<Verdict> {
    let script = engine.compile(definition).await.unwrap();
    let events: Vec<_> = events.into_iter().map(Arc::new).collect();
    let mut verdicts = Vec::new();
    while verdicts.len() < events.len() {
        verdicts.extend(script.judge(events[verdicts.len()..].to_vec()).await.unwrap());
    }
    verdicts
}

async fn select(selector: &str, field_type: FieldType, event: Event) -> Verdict {
    judge(ENGINE, definition("", &[(selector, field_type)]), vec![event]).await.remove(0)
}

fn included(value: FieldValue<'_>) -> Verdict {
    Verdict::Included(vec![IndexKey::new(0, value)])
}

#[track_caller]
fn assert_failed(verdict: &Verdict, cause: &str) {
    assert!(
        matches!(verdict, Verdict::Failed(message) if message.contains(cause)),
        "{verdict:?} lacks {cause}"
    );
}

#[tokio::test]
async fn the_record_shows_the_event() {
    let record = concat!(
        r#"{"id":"00000000-0000-0000-0000-000000000001","timestamp":"2023-11-14T22:13:20.123Z","#,
        r#""position":{"stream":"order-1","streamRevision":7,"logPosition":42},"#,
        r#""schema":{"name":"Placed","format":"Json"},"sequence":42,"redacted":false,"#,
        r#""value":{"n":[1]},"properties":{"by":"é"}}"#
    );
    let verdict = select("r => JSON.stringify(r)", FieldType::String, event(r#"{"n": [1]}"#)).await;
    assert_eq!(verdict, included(FieldValue::Text(record)));

    let binary = Event { content_type: ContentType::Binary, metadata: "".into(), ..event("{}") };
    let verdict =
        select("r => `${r.schema.format} ${r.value} ${r.properties}`", FieldType::String, binary).await;
    assert_eq!(verdict, included(FieldValue::Text("Bytes null null")));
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
async fn a_filter_includes_only_on_true() {
    let events = ["true", "false", "null", "1"].map(|flag| event(&format!(r#"{{"flag":{flag}}}"#)));
    let verdicts =
        judge(ENGINE, definition("function (r) { return r.value.flag };", &[]), events.into()).await;
    assert_eq!(verdicts[..3], [Verdict::Included(vec![]), Verdict::Excluded, Verdict::Excluded]);
    assert_failed(&verdicts[3], "the filter failed: it returned the number 1.0, which is not a boolean");
}

#[tokio::test]
async fn an_event_needs_one_value_and_no_skip() {
    let fields =
        [("r => r.value.a", FieldType::String), ("r => r.value.b < 0 ? skip : r.value.b", FieldType::Double)];
    let events = [r#"{"b":1.5}"#, r#"{"a":null}"#, r#"{"a":"x","b":-1}"#, r#"{"a":1,"b":1}"#].map(event);
    let verdicts = judge(ENGINE, definition("", &fields), events.into()).await;
    let only_b = Verdict::Included(vec![IndexKey::new(1, FieldValue::Double(1.5))]);
    assert_eq!(verdicts[..3], [only_b, Verdict::Excluded, Verdict::Excluded]);
    assert_failed(&verdicts[3], "the selector of field 'f0' failed: it returned the number 1.0");
}

#[tokio::test]
async fn a_big_int_keeps_every_digit() {
    let select = |digits| select("r => BigInt(r.value)", FieldType::Int64, event(digits));
    assert_eq!(select("\"9007199254740993\"").await, included(FieldValue::Integer(9_007_199_254_740_993)));
    assert_failed(&select("\"9223372036854775808\"").await, "a BigInt, which is not an int64");
}

#[tokio::test]
async fn a_runaway_script_costs_only_its_event() {
    for (engine, runaway, cause) in [
        (IMPATIENT, "for (;;) try { for (;;); } catch {}", "ran for more than 150ms"),
        (IMPATIENT, "/^(a+)+$/.test('a'.repeat(50) + 'b')", "ran for more than 150ms"),
        (IMPATIENT, "throw { toString() { for (;;); } }", "ran for more than 150ms"),
        (ENGINE, "for (globalThis.all = [];;) all.push('x'.repeat(9999) + all.length)", "more than 8 MiB"),
        (ENGINE, "for (let list = null;;) list = { list }", "more than 8 MiB"),
        (ENGINE, "(function down() { down(); down() })()", "stack"),
        (ENGINE, "JSON.parse('['.repeat(1e6))", "stack"),
        (ENGINE, "throw new Error('no')", "Error: no"),
        (ENGINE, "throw Symbol()", "it threw a value of type symbol"),
    ] {
        let filter = format!("r => {{ if (r.value) {{ {runaway} }} return true }}");
        let verdicts = judge(engine, definition(&filter, &[]), vec![event("true"), event("false")]).await;
        assert_failed(&verdicts[0], cause);
        assert_eq!(verdicts[1], Verdict::Included(vec![]), "after {runaway}");
    }
}

#[tokio::test]
async fn a_script_that_hoards_memory_loses_no_event() {
    let filter = "r => (globalThis.hoard ??= []).push(new Uint8Array(1 << 20)) > 0";
    let verdicts = judge(ENGINE, definition(filter, &[]), vec![event("{}"); 40]).await;
    assert_eq!(verdicts, vec![Verdict::Included(vec![]); 40]);
}

#[tokio::test]
async fn a_slow_batch_is_answered_in_part() {
    let script = IMPATIENT.compile(definition("r => { for (;;); }", &[])).await.unwrap();
    assert_eq!(script.judge(vec![event("{}").into(); 100]).await.unwrap().len(), 1);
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
        ("(() => { for (;;); })()", "ran for more than"),
    ] {
        let refusal = IMPATIENT.compile(definition("r => true // all", &[(source, FieldType::String)])).await;
        let Err(ScriptError::Refused(refusal)) = refusal else { panic!("{source} was not refused") };
        let message = refusal.to_string();
        assert!(
            message.starts_with("the selector of field 'f0' must be") && message.contains(cause),
            "{message}"
        );
    }
}
