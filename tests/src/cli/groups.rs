//! `leat group`.

use futures_util::StreamExt;
use leat_client::Consume;
use serde_json::json;

use super::*;

with_a_server!(
    a_group_is_created_changed_shown_and_deleted,
    consume_acks_exactly_its_count,
    consume_acks_nothing_that_it_could_not_write,
    consume_keeps_its_events_while_its_pipe_is_full,
    consume_says_why_it_waits_for_a_full_group,
    a_signal_ends_consume_with_its_acks_delivered,
    a_paused_group_delivers_once_resumed,
    seek_takes_an_offset_or_a_time,
    parked_events_are_listed_replayed_and_discarded,
    a_deleted_event_stays_named_among_the_parked,
    watch_keeps_printing_to_a_pipe,
);

async fn consume(leat: &Leat, count: u64) -> Vec<u64> {
    leat.run(&format!("group consume s g --count {count}")).await.ok().numbers()
}

async fn until_info_has(leat: &Leat, key: &str, value: Value) {
    let holds = async || leat.run("group info s g --json").await.json()[key] == value;
    eventually(&format!("the group's {key} is {value}"), holds).await;
}

async fn a_group_is_created_changed_shown_and_deleted(leat: &mut Leat) {
    assert_eq!(leat.run("group list").await.ok().says(&["There are no groups"]).stdout, "");
    leat.fill("s", 1_200).await;
    let settings = "--strategy ordered --ack-timeout 90s --max-retries 3 --backoff 1s..1m --max-consumers 2";
    leat.run(&format!("group create s g --from 100 {settings} --resolve-links")).await.ok();
    leat.run("group create s g").await.fails(5, &["exists"]);
    leat.run("group create $all late --from end --type-prefix Order").await.ok();
    leat.run("group update s g --max-retries 4 --resolve-links=false").await.ok();
    leat.run("group update s g").await.fails(2, &["--strategy"]);

    let expected = json!({
        "strategy": "ordered", "ack_timeout_seconds": 90.0, "max_retries": 4, "first_backoff_seconds": 1.0,
        "longest_backoff_seconds": 60.0, "max_consumers": 2, "resolve_links": false, "hold_on_park": true,
    });
    assert_eq!(leat.run("group info s g --json").await.json()["settings"], expected);
    let rows = leat.run("group info s g").await.rows();
    assert!(
        ["Backoff 1s..1m", "Ack timeout 1m30s"].iter().all(|row| rows.contains(&row.to_string())),
        "{rows:?}"
    );
    let late = leat.run("group list $all --json").await.json();
    assert_eq!(late["filter"], json!({ "kind": "type-prefix", "values": ["Order"] }));

    let rows = leat.run("group list").await.rows();
    assert_eq!(rows[..2], ["SOURCE GROUP STATE LAG AGE RATE/S CONSUMERS PARKED", "$all late idle 0 - 0 0 0"]);
    assert!(rows[2].starts_with("s g idle 1,100 "), "{rows:?}");

    leat.run("group delete s g").await.ok();
    for command in ["info", "delete", "consume", "pause", "parked"] {
        leat.run(&format!("group {command} s g")).await.fails(4, &["leat group list"]);
    }
}

async fn consume_acks_exactly_its_count(leat: &mut Leat) {
    leat.fill("s", 300).await;
    leat.run("group create s g").await.ok();
    assert_eq!(consume(leat, 0).await, [0; 0]);
    assert_eq!(consume(leat, 3).await, [0, 1, 2]);
    assert_eq!(consume(leat, 150).await, Vec::from_iter(3..153));
    until_info_has(leat, "lag", json!(147)).await;

    let rest = leat.run("group consume s g --count 147").await.ok();
    assert_eq!(rest.numbers(), Vec::from_iter(153..300));
    assert!(!rest.stdout.contains("retry_count"), "what a consumer hands back counts no retry");
    until_info_has(leat, "lag", json!(0)).await;
}

async fn consume_acks_nothing_that_it_could_not_write(leat: &mut Leat) {
    leat.fill("s", 3).await;
    leat.run("group create s g").await.ok();
    Outcome::of(&mut leat.shell("leat group consume s g > /dev/full")).await.fails(1, &["cannot write"]);
    assert_eq!(consume(leat, 3).await, [0, 1, 2]);
}

async fn a_signal_ends_consume_with_its_acks_delivered(leat: &mut Leat) {
    leat.fill("s", 3).await;
    leat.run("group create s g").await.ok();
    let consumer = leat.spawn("group consume s g --consumer worker --window 7");
    consumer.stdout.shows("\"revision\":2").await;
    let rows = leat.run("group info s g").await.rows();
    assert!(rows.last().unwrap().starts_with("worker 7 "), "{rows:?}");

    assert_eq!(consumer.stop("TERM").await.fails(143, &[]).numbers(), [0, 1, 2]);
    until_info_has(leat, "lag", json!(0)).await;
}

async fn a_paused_group_delivers_once_resumed(leat: &mut Leat) {
    leat.fill("s", 1).await;
    leat.run("group create s g").await.ok();
    leat.run("group pause s g").await.ok();
    let consumer = leat.spawn("group consume s g");
    consumer.stderr.shows("Joined group g on s").await;
    let info = leat.run("group info s g --json").await.json();
    assert_eq!(json!([info["state"], info["delivered"]]), json!(["paused", 0]));

    leat.run("group resume s g").await.ok();
    consumer.stdout.shows("\"revision\":0").await;
}

async fn seek_takes_an_offset_or_a_time(leat: &mut Leat) {
    leat.fill("s", 5).await;
    leat.run("group create s g --from end").await.ok();
    for (to, next) in [("3", 3), ("start", 0), ("4", 4), ("1h ago", 0), ("2", 2), ("2001-02-03T04:05:06Z", 0)]
    {
        leat.run(&format!("group seek s g --to '{to}'")).await.ok();
        assert_eq!(consume(leat, 1).await, [next], "{to}");
    }
    leat.run("group seek s g --to end").await.ok();
    until_info_has(leat, "lag", json!(0)).await;
    leat.run("group seek s g --to 01/02/2030").await.fails(2, &["a time like 2030-01-31T09:00:00Z"]);
}

async fn parked_events_are_listed_replayed_and_discarded(leat: &mut Leat) {
    leat.fill("s", 4).await;
    leat.run("group create s g").await.ok();
    leat.run("group parked s g").await.ok().says(&["No events are parked"]);
    let mut consumer = leat.client.consume(Consume::new("s", "g"));
    for _ in 0..4 {
        consumer.next().await.unwrap().unwrap().park("bad\n\u{1b}[2J");
    }
    consumer.close().await.unwrap();
    let parked = async || leat.run("group parked s g --json").await.ok().lines();
    eventually("all are parked", async || parked().await.len() == 4).await;

    let second = &parked().await[1];
    assert_eq!(
        json!([second["number"], second["reason"], second["event"]["data"]]),
        json!([1, "bad\n\u{1b}[2J", 1])
    );
    let rows = leat.run("group parked s g").await.rows();
    assert!(rows.len() == 5 && rows[2].ends_with(r"s 1 Tested bad\n\u{1b}[2J"), "{rows:?}");

    leat.run("group discard s g").await.fails(2, &["--all"]);
    leat.run("group discard s g --before 1").await.ok();
    leat.run("group replay s g --only 2").await.ok();
    assert_eq!(consume(leat, 1).await, [2]);
    leat.run("group replay s g").await.ok();
    assert_eq!(consume(leat, 2).await, [1, 3]);
    until_info_has(leat, "parked", json!(0)).await;
}

async fn a_deleted_event_stays_named_among_the_parked(leat: &mut Leat) {
    leat.fill("s", 2).await;
    leat.run("group create s g --strategy ordered --hold-on-park=false").await.ok();
    let mut consumer = leat.client.consume(Consume::new("s", "g"));
    consumer.next().await.unwrap().unwrap().park("bad");
    consumer.next().await.unwrap().unwrap().ack();
    leat.client.delete_stream("s", leat_client::Expected::Any).await.unwrap();
    for number in [0, 1] {
        let expected = [json!([number, "s", 0, null])];
        let names = |line: &Value| json!([line["number"], line["stream"], line["revision"], line["event"]]);
        eventually("it is listed by name", async || {
            Vec::from_iter(leat.run("group parked s g --json").await.ok().lines().iter().map(names))
                == expected
        })
        .await;
        leat.run("group replay s g").await.ok();
    }
    let is_listed = async || {
        leat.run("group parked s g").await.rows().iter().any(|row| row.contains(" s 0 - not replayed"))
    };
    eventually("the table names it too", is_listed).await;
}

async fn watch_keeps_printing_to_a_pipe(leat: &mut Leat) {
    leat.use_grpc();
    leat.run("group create s g").await.ok();
    let watch = leat.spawn("group list --watch --json");
    watch.stdout.shows("\"lag\":0").await;
    leat.server.kill().await;
    watch.stderr.shows("trying again").await;
    leat.server.start_again().await;
    leat.fill("s", 7).await;
    watch.stdout.shows("\"lag\":7").await;
}

async fn consume_keeps_its_events_while_its_pipe_is_full(leat: &mut Leat) {
    leat.fill("s", 1_000).await;
    leat.fill("clock", 1).await;
    leat.run("group create s g --ack-timeout 2s --max-retries 0").await.ok();
    leat.run("group create clock g --ack-timeout 4s --max-retries 0").await.ok();
    let consumer = leat.command("group consume s g --count 1000").stdout(Stdio::piped()).spawn().unwrap();
    // An event that nobody acks is parked after twice the time.
    let mut idler = leat.client.consume(Consume::new("clock", "g"));
    let _unacked = idler.next().await;
    eventually("time has passed", async || leat.client.group("clock", "g").info().await.unwrap().parked == 1)
        .await;

    assert_eq!(
        String::from_utf8(consumer.wait_with_output().await.unwrap().stdout).unwrap().lines().count(),
        1_000
    );
    let info = leat.client.group("s", "g").info().await.unwrap();
    assert_eq!((info.parked, info.lag.unwrap().events), (0, 0));
}

async fn consume_says_why_it_waits_for_a_full_group(leat: &mut Leat) {
    leat.run("group create s g --max-consumers 1").await.ok();
    let first = leat.spawn("group consume s g");
    first.stderr.shows("Joined").await;
    let second = leat.spawn("group consume s g");
    second.stderr.shows("trying again").await;
    first.stop("TERM").await;
    second.stderr.shows("Joined").await;
}
