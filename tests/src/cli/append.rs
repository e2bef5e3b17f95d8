//! `leat append`.

use std::ops::Range;

use leat_client::{ContentType, Expected, Uuid};
use serde_json::json;

use super::*;
use crate::harness::Proxy;

with_a_server!(
    flags_make_one_event_and_expect_guards_it,
    a_file_is_stored_in_its_order,
    a_file_as_editors_save_it_gives_the_same_events,
    arrays_pretty_objects_and_kurrentdbs_keys_give_the_same_events,
    a_bad_line_stops_it_after_all_lines_before,
    a_line_that_the_server_refuses_is_found_within_its_batch,
    an_oversized_line_is_refused,
    expect_holds_over_many_batches,
    expect_notices_a_rival_between_batches,
    a_second_run_skips_the_events_whose_ids_are_stored,
    a_second_run_stores_nothing_twice_after_the_server_has_forgotten_the_first,
    a_second_run_does_not_bring_back_what_retention_has_dropped,
    a_copy_of_the_whole_log_is_refused_before_anything_is_stored,
    a_pipe_is_stored_as_it_comes_and_an_interrupt_gives_the_count,
    a_restart_of_the_server_loses_and_repeats_nothing,
    a_lost_answer_names_the_lines_in_doubt,
    a_stalled_server_stops_the_reading_of_input,
    read_piped_to_append_copies_every_byte,
);

fn lines(numbers: Range<u64>) -> String {
    let line = |number| json!({ "stream": format!("s-{}", number % 7), "type": "T", "data": number });
    numbers.map(|number| format!("{}\n", line(number))).collect()
}

fn bare_lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{{\"data\":{number}}}\n")).collect()
}

async fn assert_stored(leat: &Leat, numbers: Range<u64>) {
    let stored =
        leat.stored().await.into_iter().map(|event| str::from_utf8(&event.data).unwrap().parse().unwrap());
    assert_eq!(stored.collect::<Vec<u64>>(), Vec::from_iter(numbers));
}

async fn until_stored(leat: &Leat, count: usize) {
    eventually("the events are stored", async || leat.stored().await.len() == count).await;
}

async fn flags_make_one_event_and_expect_guards_it(leat: &mut Leat) {
    let append = r#"append --stream s --type T --data '{"a": 1.0}' --metadata '[2]' --expect"#;
    let first =
        leat.run(&format!("{append} no-stream")).await.ok().says(&["Stored 1 event, up to revision 0 of s"]);
    assert_eq!(first.stdout, "");
    leat.run(&format!("{append} no-stream")).await.fails(5, &["'s'"]);
    leat.run(&format!("{append} 1")).await.fails(5, &["'s'"]);
    let second = leat.run(&format!("{append} 0 --json")).await.json();

    let [_, event] = &leat.stored().await[..] else { panic!("two events should be stored") };
    assert_eq!(second, json!({ "events": 1, "stream": "s", "revision": 1, "position": event.position }));
    assert_eq!((&event.data[..], &event.metadata[..]), (&br#"{"a": 1.0}"#[..], &b"[2]"[..]));
    assert_eq!((&*event.event_type, event.content_type), ("T", ContentType::Json));
}

async fn a_file_is_stored_in_its_order(leat: &mut Leat) {
    let outcome = leat.run_on("append", lines(0..6_500)).await.ok().says(&["Stored 6,500 events"]);
    assert_eq!(outcome.stderr.lines().count(), 1, "a pipe gets no progress bar");
    assert_stored(leat, 0..6_500).await;
    leat.run("append").await.ok().says(&["Stored 0 events"]);
    leat.run("append missing.jsonl").await.fails(3, &["cannot read missing.jsonl"]);
}

async fn a_file_as_editors_save_it_gives_the_same_events(leat: &mut Leat) {
    let joined = format!("\u{feff}{}\n \t\n\u{feff}{}", lines(0..2), lines(2..4)).replace('\n', "\r\n");
    leat.run_on("append", joined.trim_end()).await.ok();
    assert_stored(leat, 0..4).await;

    let utf16: Vec<u8> = joined.encode_utf16().flat_map(u16::to_le_bytes).collect();
    leat.run_on("append", utf16).await.fails(3, &["line 1: ", "save the file as UTF-8", "stored 0 events"]);
}

async fn arrays_pretty_objects_and_kurrentdbs_keys_give_the_same_events(leat: &mut Leat) {
    let event = |number: u64| {
        let (id, data) = (Uuid::from_u64_pair(7, number), json!({ "n": [number] }));
        json!({ "eventId": id, "eventType": "T", "streamId": "s", "data": data, "metaData": { "by": "é" } })
    };
    let pretty = |value: serde_json::Value| format!("{value:#}\n").replace('\n', "\r\n");
    for content in [
        json!([event(0), event(1)]).to_string(),
        format!("\u{feff}{}", pretty(json!([event(2), event(3)]))),
        pretty(event(4)) + &pretty(event(5)),
    ] {
        leat.run_on("append", content).await.ok().says(&["Stored 2 events"]);
    }
    let stored = leat.stored().await;
    assert_eq!(stored.len(), 6);
    for (number, event) in (0..).zip(stored) {
        assert_eq!(
            (event.id, &*event.stream, &*event.event_type),
            (Uuid::from_u64_pair(7, number), "s", "T")
        );
        assert_eq!(event.data, format!(r#"{{"n":[{number}]}}"#));
        assert_eq!(event.metadata, r#"{"by":"é"}"#);
    }

    leat.run("append --stream s --type T --data '[\n 1\n]'").await.ok();
    assert_eq!(leat.stored().await[6].data, "[\n 1\n]");

    let entry =
        |number| json!({ "eventStreamId": "f", "eventNumber": number, "eventType": "T", "metadata": "" });
    let newest_first = json!([entry(1), entry(0)]).to_string();
    leat.run_on("append", newest_first).await.fails(3, &["oldest first", "stored 0 events"]);
    leat.run_on("append", json!([entry(0), entry(1)]).to_string()).await.ok().says(&["Stored 2 events"]);
    assert_eq!(leat.stored().await[8].metadata, "");
}

async fn a_bad_line_stops_it_after_all_lines_before(leat: &mut Leat) {
    let bad = r#"{"stream": "s", "type": "T", "paylod": 1}"#;
    let content = format!("\n{}{bad}\n{}", lines(0..2_500), lines(2_500..3_000));
    let phrases = ["line 2502: ", "unknown field `paylod`", "stored 2,500 events, up to line 2501"];
    let outcome = leat.run_on("append --json", content).await.fails(3, &phrases);
    assert_eq!(outcome.lines()[0]["events"], 2_500);
    assert_stored(leat, 0..2_500).await;
}

async fn a_line_that_the_server_refuses_is_found_within_its_batch(leat: &mut Leat) {
    leat.client.tombstone_stream("gone", Expected::Any).await.unwrap();
    let mut stored = 0;
    for (stream, code, cause) in [("$all", 3, "reserved"), ("", 3, "empty"), ("gone", 4, "'gone'")] {
        let bad = json!({ "stream": stream, "type": "T", "data": 0 });
        let content = format!("{}{bad}\n{}", lines(stored..stored + 1_234), lines(0..3_000));
        leat.run_on("append", content).await.fails(code, &["line 1235: ", cause, "stored 1,234 events"]);
        stored += 1_234;
    }
    assert_stored(leat, 0..stored).await;
}

async fn an_oversized_line_is_refused(leat: &mut Leat) {
    leat.use_grpc();
    for (mib, cause) in [(17, "the limit is"), (25, "over 24 MiB")] {
        let content = format!("{{\"data\":\"{}\"}}\n", "x".repeat(mib << 20));
        leat.run_on("append --stream s --type T", content).await.fails(3, &["line 1: ", cause]);
    }
    assert_stored(leat, 0..0).await;
}

async fn expect_holds_over_many_batches(leat: &mut Leat) {
    // Its revisions carry on, so they cannot be counted from 0.
    leat.fill("s", 3).await;
    leat.client.delete_stream("s", Expected::Any).await.unwrap();
    let append = "append --stream s --type T --expect no-stream --json";
    assert_eq!(leat.run_on(append, bare_lines(0..2_500)).await.json()["revision"], 2_502);
    leat.run_on(append, bare_lines(0..2_500)).await.fails(5, &["line 1: ", "stored 0 events"]);
    assert_stored(leat, 0..2_500).await;

    leat.run_on("append --expect no-stream", lines(0..2))
        .await
        .fails(3, &["line 2: --expect is for one stream"]);
}

async fn expect_notices_a_rival_between_batches(leat: &mut Leat) {
    let mut append = leat.spawn("append --stream s --type T --expect no-stream");
    append.give(&bare_lines(0..2)).await;
    until_stored(leat, 2).await;
    leat.client.append(NewEvent::json("s", "Rival", "2")).await.unwrap();
    append.give(&bare_lines(3..5)).await;
    append.end().await.fails(5, &["line 3: ", "stored 2 events"]);
    assert_stored(leat, 0..3).await;
}

async fn a_second_run_skips_the_events_whose_ids_are_stored(leat: &mut Leat) {
    let line =
        |number| json!({ "stream": format!("s-{}", number / 100), "data": number, "id": Uuid::new_v4() });
    let all: Vec<_> = (0..2_200_u64).map(|number| line(number).to_string()).collect();
    leat.run_on("append --type T", all[..1_345].join("\n")).await.ok();
    leat.run_on("append --type T", all.join("\n")).await.ok();
    assert_stored(leat, 0..2_200).await;
}

fn lines_with_ids(count: u64, streams: u64) -> Vec<String> {
    let line = |number| json!({ "stream": format!("s-{}", number % streams), "type": "T", "data": number, "id": Uuid::new_v4() });
    (0..count).map(|number| format!("{}\n", line(number))).collect()
}

async fn a_second_run_stores_nothing_twice_after_the_server_has_forgotten_the_first(leat: &mut Leat) {
    let all = lines_with_ids(2_200, 7);
    // With an expected revision it leaves no receipts, as if they had expired.
    for stream in 0..7 {
        let own: String = all[..1_345].iter().skip(stream).step_by(7).map(String::as_str).collect();
        leat.run_on("append --expect no-stream", own).await.ok();
    }
    leat.fill("other", 33_000).await;
    let second = leat.run_on("append --json", all.concat()).await.ok().says(&["Skipped 1,345 events"]).json();
    assert_eq!((&second["events"], &second["position"]), (&json!(2_200), &json!(35_200)));

    let mut piped = leat.spawn("append --json");
    piped.give(&all.concat()).await;
    assert_eq!(piped.end().await.ok().says(&["Skipped 2,200 events"]).json(), second);
    assert_eq!(leat.client.append(NewEvent::json("last", "T", "0")).await.unwrap().position, 35_201);
}

async fn a_second_run_does_not_bring_back_what_retention_has_dropped(leat: &mut Leat) {
    leat.run(r#"append --stream '$$s-0' --type '$metadata' --data '{"$maxCount": 2}'"#).await.ok();
    let all = lines_with_ids(2_500, 1);
    leat.run_on("append", all[..2_400].concat()).await.ok();
    let second =
        leat.run_on("append --json", all.concat()).await.ok().says(&["2,398 events could not be checked"]);
    assert_eq!(second.json()["revision"], 2_499);
    assert_stored(leat, 2_498..2_500).await;
}

async fn a_copy_of_the_whole_log_is_refused_before_anything_is_stored(leat: &mut Leat) {
    let other = Leat::start().await;
    leat.fill("gone", 1_500).await;
    leat.client.tombstone_stream("gone", Expected::Any).await.unwrap();
    let copy = format!("leat read '$all' | leat append --url http://{}", other.server.address());
    let phrases = ["line 1501: ", "the tombstone of 'gone'", "`leat import`", "stored 0 events"];
    Outcome::of(&mut leat.shell(&copy)).await.fails(3, &phrases);

    leat.fill("deleted", 2).await;
    leat.client.delete_stream("deleted", Expected::Any).await.unwrap();
    let export = leat.run("read $all --from 1502").await.ok().stdout;
    other.run_on("append", export).await.fails(3, &["line 3: ", "deletion of 'deleted'", "`leat import`"]);
    assert_stored(&other, 0..0).await;
}

async fn a_pipe_is_stored_as_it_comes_and_an_interrupt_gives_the_count(leat: &mut Leat) {
    let mut append = leat.spawn("append -");
    append.give(&format!("{}\n{{\"unfinished", lines(0..3))).await;
    until_stored(leat, 3).await;
    append.stop("INT").await.fails(130, &["stored 3 events, up to line 3"]);
}

async fn a_restart_of_the_server_loses_and_repeats_nothing(leat: &mut Leat) {
    leat.use_grpc();
    let mut append = leat.spawn("append --timeout 2m");
    append.give(&lines(0..5_000)).await;
    leat.server.restart().await;
    append.give(&lines(5_000..6_000)).await;
    append.end().await.ok().says(&["Stored 6,000 events"]);
    assert_stored(leat, 0..6_000).await;
}

/// An append whose first event is stored, and whose server then stops answering.
async fn stalled(leat: &mut Leat, flags: &str) -> (Running, Proxy) {
    let proxy = Proxy::to(leat.server.address()).await;
    let mut append = leat.spawn(&format!("append --url http://{} {flags}", proxy.address()));
    append.give(&lines(0..1)).await;
    until_stored(leat, 1).await;
    proxy.go_silent();
    (append, proxy)
}

async fn a_lost_answer_names_the_lines_in_doubt(leat: &mut Leat) {
    let (mut append, _proxy) = stalled(leat, "--timeout 5s").await;
    append.give(&lines(1..4)).await;
    append.end().await.fails(8, &[" to 4 may or may not be stored"]);
}

async fn a_stalled_server_stops_the_reading_of_input(leat: &mut Leat) {
    let (mut append, _proxy) = stalled(leat, "--timeout 5s").await;
    let (piece, mut taken) = (lines(0..1_000), 0);
    while append.child.stdin.as_mut().unwrap().write_all(piece.as_bytes()).await.is_ok() {
        taken += piece.len();
        assert!(taken < 2 << 20, "it reads on while nothing is stored");
    }
    append.end().await.fails(8, &[]);
}

async fn read_piped_to_append_copies_every_byte(leat: &mut Leat) {
    let (every_byte, large) = (Vec::from_iter(0..=u8::MAX), vec![0xfe; 1 << 20]);
    let payloads: [&[u8]; 15] = [
        b"",
        b"null",
        br#"{"b":1.0,  "a" :	1e400, "a":123456789012345678901234567890}"#,
        br#""\u00e9\/\ud800""#,
        "\"é\u{9b}\u{7f}\u{2028}\"".as_bytes(),
        b"{\n  \"pretty\": true\n}",
        b"{}\n",
        b" {}",
        b"[1,\r2]",
        b"\xef\xbb\xbf{}",
        b"\"\xff\"",
        b"{broken",
        b"1, \"stream\": \"other\"",
        &every_byte,
        &large,
    ];
    for (index, data) in payloads.iter().enumerate() {
        for content_type in [ContentType::Json, ContentType::Binary] {
            let metadata = payloads[(index + 1) % payloads.len()];
            let event = NewEvent::new("é \"s\"\n-1", "T\\\u{1b}", content_type, data.to_vec());
            leat.client.append(event.metadata(metadata.to_vec())).await.unwrap();
        }
    }
    let other = Leat::start_on(Store::postgres().await).await;
    let copy = format!("leat read '$idx-all' | leat append --url http://{}", other.server.address());
    Outcome::of(&mut leat.shell(&copy)).await.ok().says(&["Stored 30 events"]);

    let (originals, copies) = (leat.stored().await, other.stored().await);
    assert_eq!(copies.len(), 30);
    for (index, (original, mut copy)) in originals.into_iter().zip(copies).enumerate() {
        (copy.created, copy.position) = (original.created, original.position);
        assert!(copy == original, "event {index} differs");
    }
}
