//! `leat projection`.

use serde_json::json;

use super::*;

with_a_server!(a_script_is_tried_run_inspected_and_deleted);

const COUNT: &str =
    "\u{feff}fromCategory('a').foreachStream()\r\n\r\n.when({ $init: () => 0, $any: n => n + 1 })\r\n";

async fn a_script_is_tried_run_inspected_and_deleted(leat: &mut Leat) {
    leat.fill("a-1", 3).await;
    let tried = leat.run_on("projection try --json --count 2", COUNT).await.json();
    assert_eq!(tried["states"], json!([{ "partition": "a-1", "state": 2, "result": 2 }]));
    leat.run_on("projection create p --wait", COUNT).await.ok().says(&["up to date, after 3 events"]);
    assert_eq!(leat.run("projection state p a-1").await.json(), json!(3));
    assert_eq!(leat.run("projection state p").await.json()["partition"], "a-1");
    assert_eq!(leat.run("projection info p --json").await.json()["lag_events"], 0);

    leat.run_on("projection update p", "fromAll()\n.nothing()").await.fails(5, &["faulted", "line 2"]);
    leat.run("projection create q no-such-file").await.fails(3, &["no-such-file"]);
    leat.run("projection delete p --yes").await.ok();
    leat.run("projection enable other").await.fails(4, &["leat projection list"]);
}
