//! `leat index`.

use serde_json::json;

use super::*;

with_a_server!(
    failures_and_a_halt_are_shown_and_the_halt_is_skipped,
    an_index_is_built_shown_stopped_and_deleted,
    a_bad_definition_is_refused_with_its_cause
);

async fn an_index_is_built_shown_stopped_and_deleted(leat: &mut Leat) {
    leat.run("index list").await.ok().says(&["There are no indexes"]);
    leat.fill("s", 10).await;
    let filter = r#"--filter 'e => { if (e.value == 9) throw Error("nine"); return e.value % 2 == 1 }'"#;
    let fields = "--field 'third:int32=e => e.value % 3' --field 'stream=e => e.position.stream'";
    let phrases = ["'$idx-user-odd'", "built, with 4 events", "failed once", "nine"];
    leat.run(&format!("index create odd {filter} {fields} --wait")).await.ok().says(&phrases);
    assert_eq!(leat.run("read $idx-user-odd:third=1;stream=s").await.ok().numbers(), [1, 7]);

    let info = leat.run("index info odd --json").await.json();
    assert_eq!(json!([info["state"], info["entries"], info["failures"]]), json!(["live", 4, 1]));
    assert_eq!(
        info["fields"][0],
        json!({ "name": "third", "type": "int32", "selector": "e => e.value % 3" })
    );
    assert!(
        leat.run("index info odd")
            .await
            .rows()
            .contains(&"Field stream:string=e => e.position.stream".into())
    );
    let rows = leat.run("index list").await.rows();
    assert_eq!(rows, ["INDEX STATE BUILT ENTRIES FAILURES FIELDS", "odd live 100% 4 1 third,stream"]);

    leat.run("index stop odd").await.ok();
    leat.fill("s", 2).await;
    assert_eq!(leat.run("index list --json").await.json()["state"], "stopped");
    leat.run("index start odd --wait").await.ok().says(&["built, with 5 events"]);
    leat.run("index delete odd").await.ok();
    leat.run("index info odd").await.fails(4, &["odd"]);

    leat.run("index create later --filter 'e => true' --stopped").await.ok();
    assert_eq!(leat.run("index info later --json").await.json()["state"], "stopped");
}

async fn failures_and_a_halt_are_shown_and_the_halt_is_skipped(leat: &mut Leat) {
    leat.fill("s", 4).await;
    let filter = "--filter 'function f(e) { return e.value != 2 || !f(e) }'";
    let create = format!("index create i {filter} --field 'half:int32=e => e.value / 2' --wait");
    leat.run(&create).await.fails(5, &["halted at position 3", "stack", "leat index skip i"]);
    assert_eq!(leat.run("index list").await.rows()[1], "i halted 50% 2 2 half");
    let message = "the selector of field 'half' failed: it returned the number 0.5, which is not an int32";
    let rows = leat.run("index info i").await.rows();
    assert!(rows.contains(&format!("2 s 1 half yes {message}")), "{rows:?}");
    let info = leat.run("index info i --json").await.json();
    let failure = json!({ "position": 2, "stream": "s", "revision": 1, "field": "half", "included": true, "message": message });
    assert_eq!(
        json!([info["state"], info["halted_at"], info["recent_failures"][1]]),
        json!(["halted", 3, failure])
    );

    leat.run("index skip i 2").await.fails(5, &["not halted at position 2"]);
    leat.run("index skip i --wait").await.ok().says(&["position 3", "built, with 3 events"]);
    leat.run("index skip i").await.fails(5, &["not halted"]);
}

async fn a_bad_definition_is_refused_with_its_cause(leat: &mut Leat) {
    leat.run("index create i").await.fails(2, &["--filter"]);
    leat.run("index create i --field 'e => 1'").await.fails(2, &["write it like"]);
    leat.run("index create i --field 'f:date=e => 1'").await.fails(2, &["string, double, int32 or int64"]);
    leat.run("index create i --filter 'e =>'").await.fails(3, &["filter"]);
    leat.run("index create i --filter 'e => true'").await.ok();
    leat.run("index create i --filter 'e => false'").await.fails(5, &["exists"]);
}
