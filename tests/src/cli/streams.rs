//! The commands of the person on call: streams, counts, searches, single events of a group, scavenges and nodes.

use serde_json::json;

use super::*;

with_a_server!(
    streams_categories_and_types_are_listed,
    a_stream_gets_metadata_and_is_deleted_scavenged_and_erased,
    read_searches_by_time_id_correlation_id_and_text,
    the_oldest_events_of_a_group_are_shown_skipped_and_parked,
    what_destroys_asks_on_a_terminal,
);

async fn streams_categories_and_types_are_listed(leat: &mut Leat) {
    leat.run("stream list").await.ok().says(&["There are no streams"]);
    for (stream, count) in [("order-1", 2), ("order-2", 1), ("cart-1", 1)] {
        leat.fill(stream, count).await;
    }
    let rows = leat.run("stream list order").await.rows();
    assert!(rows.len() == 3 && rows[1].starts_with("order-1 active 2 1 20"), "{rows:?}");
    let page = leat.run("stream list --count 2 --json").await.says(&["--after 'order-1'"]);
    assert_eq!(page.lines().len(), 2);
    assert_eq!(leat.run("stream list --after order-1 --json").await.json()["name"], "order-2");
    assert_eq!(leat.run("stream info order-1 --json").await.json()["last"]["position"], 2);
    leat.run("stream info missing").await.fails(4, &["does not exist"]);
    assert!(leat.run("category list").await.rows()[2].starts_with("order 3 "));
    assert_eq!(leat.run("type list --json").await.json()["events"], 4);
    assert!(leat.run("node list").await.rows()[1].ends_with("writer"));
}

async fn a_stream_gets_metadata_and_is_deleted_scavenged_and_erased(leat: &mut Leat) {
    for stream in ["a", "b", "c"] {
        leat.fill(stream, 3).await;
    }
    leat.run(r#"stream metadata a --max-count 1 --max-age 1h --custom '{"x":1,"y":2}'"#).await.ok();
    leat.run(r#"stream metadata a --max-age none --custom '{"y":null}'"#).await.ok();
    let shown = leat.run("stream metadata a --json").await.json();
    assert_eq!(
        [&shown["max_count"], &shown["max_age_seconds"], &shown["custom"]],
        [&json!(1), &json!(null), &json!({"x": 1})]
    );
    leat.run("stream metadata a --max-count 0").await.fails(3, &["$maxCount"]);

    leat.run("stream delete b --expect 0").await.fails(5, &[]);
    leat.run("stream delete b").await.ok();
    leat.run("stream tombstone mistyped").await.fails(4, &[]);
    leat.run("scavenge --wait").await.ok().says(&["complete, with 6 events removed"]);
    assert_eq!(leat.run("scavenge --status --json").await.json()["state"], "complete");

    leat.run(r#"stream metadata a --custom '{"id": [ 123456789012345678901234567890 ]}'"#).await.ok();
    let shown = leat.run(r#"stream metadata a --custom '{"x":null}' --json"#).await;
    assert!(shown.ok().stdout.contains(r#""custom":{"id":[123456789012345678901234567890]}"#));

    leat.run("stream tombstone c").await.ok();
    leat.run("stream erase c").await.ok().says(&["3 events removed"]);
    let listed = leat.run("stream list --deleted --json").await.lines();
    assert_eq!(
        Vec::from_iter(listed.iter().map(|stream| &stream["state"])),
        ["active", "deleted", "tombstoned"]
    );
}

async fn read_searches_by_time_id_correlation_id_and_text(leat: &mut Leat) {
    leat.fill("s", 2).await;
    let marked = NewEvent::json("s", "Tested", "77").metadata(r#"{"$correlationId":"c1"}"#);
    leat.client.append(marked).await.unwrap();
    let last = leat.run("read s --from 2").await.json();
    let (id, time) = (last["id"].as_str().unwrap(), last["created"].as_str().unwrap());
    for (flags, numbers) in [
        (format!("--id {id}"), &[77][..]),
        ("--correlation-id c1".into(), &[77]),
        ("--contains 1".into(), &[1, 77]),
        (format!("--from {time}"), &[77]),
        (format!("--from '1h ago' --until {time} --backwards"), &[1, 0]),
    ] {
        assert_eq!(leat.run(&format!("read $all {flags}")).await.ok().numbers(), numbers, "{flags}");
    }
    leat.run("read s --contains absent").await.ok().says(&["No event matches; 3 events examined"]);
    leat.run("read s --from '1h ago' --until '2h ago' --backwards").await.fails(2, &["must be before"]);
    leat.run("read s --until 2030-01-31T09:00:00").await.fails(2, &["with its zone"]);
}

async fn the_oldest_events_of_a_group_are_shown_skipped_and_parked(leat: &mut Leat) {
    leat.fill("s", 3).await;
    leat.run("group create s g").await.ok();
    let oldest = &leat.run("group info s g --json").await.json()["oldest"][0];
    assert_eq!(
        [&oldest["stream"], &oldest["revision"], &oldest["position"]],
        [&json!("s"), &json!(0), &json!(1)]
    );
    assert!(leat.run("group info s g").await.rows().contains(&"1 s 0 Tested waiting - - 0 -".into()));
    leat.run("group skip s g --position 1").await.ok();
    leat.run("group skip s g --position 1").await.fails(5, &["is finished"]);
    leat.run("group park s g --position 2 --reason 'bad total'").await.ok();
    assert_eq!(leat.run("group parked s g --json").await.json()["reason"], "bad total");
    assert_eq!(leat.run("group consume s g --count 1").await.ok().numbers(), [2]);
}

async fn what_destroys_asks_on_a_terminal(leat: &mut Leat) {
    leat.fill("s", 3).await;
    for line in ["group create s g", "group park s g --position 1", "index create i --filter e=>true"] {
        leat.run(line).await.ok();
    }
    leat.run("group create $idx-user-i billing").await.ok();
    let open = |line: &str| terminal::open(&format!("leat {line}"), &[("LEAT_URL", &leat.url)]);
    for (line, loss) in [
        ("stream erase s", "the 3 events of stream s"),
        ("stream tombstone s", "the 3 events of stream s"),
        ("group seek s g --to end", "lag 2 events"),
        ("group discard s g --all", "1 event"),
        ("index delete i", "billing on $idx-user-i"),
    ] {
        let mut terminal = open(line);
        terminal.stdout.shows("[y/N]").await;
        terminal.give("\n").await;
        assert!(terminal.end().await.fails(130, &[]).stdout.contains(loss), "{line}");
    }
    let info = leat.client.group("s", "g").info().await.unwrap();
    assert_eq!((info.parked, info.lag.unwrap().events), (1, 2));

    open("index delete i --yes").end().await.ok();
    let mut terminal = open("stream erase s");
    terminal.stdout.shows("[y/N]").await;
    terminal.give("y\n").await;
    terminal.end().await.ok();
    assert_eq!(leat.stored().await, []);
}
