//! `leat read` and `leat tail`.

use leat_client::Uuid;
use serde_json::json;

use super::*;

with_a_server!(
    an_event_is_one_line_of_json,
    a_byte_order_mark_is_printed_apart_and_copied,
    read_takes_a_start_a_count_and_a_direction,
    filters_and_links_pick_the_events,
    a_closed_pipe_is_quiet_and_a_full_disk_is_not,
    tail_follows_several_sources_from_their_end,
    tail_goes_on_across_a_restart,
    tail_says_why_the_server_turns_it_away,
);

async fn an_event_is_one_line_of_json(leat: &mut Leat) {
    let id = Uuid::new_v4();
    leat.client.append(NewEvent::json("s", "T", r#"{"a":1}"#).metadata("[]").id(id)).await.unwrap();
    leat.client.append(NewEvent::binary("s", "T", &b"\xff"[..]).metadata("?")).await.unwrap();
    let outcome = leat.run("read s").await.ok();
    assert_eq!(outcome.stderr, "");

    let (lines, stored) = (outcome.lines(), leat.stored().await);
    let created = lines[0]["created"].as_str().unwrap();
    assert!(created.starts_with("20") && created.ends_with('Z'), "{created}");
    let expected = json!({
        "stream": "s", "type": "T", "data": { "a": 1 }, "metadata": [], "id": id,
        "content_type": "application/json", "position": stored[0].position, "revision": 0, "created": created,
    });
    assert_eq!(lines[0], expected);
    let binary = ["data", "data_base64", "metadata_base64", "content_type"].map(|key| &lines[1][key]);
    assert_eq!(json!(binary), json!([null, "/w==", "Pw==", "application/octet-stream"]));
}

async fn a_byte_order_mark_is_printed_apart_and_copied(leat: &mut Leat) {
    leat.client.append(NewEvent::json("s", "T", "\u{feff}{\"a\":1}").metadata("\u{feff}[]")).await.unwrap();
    let line = leat.run("read s").await.json();
    assert_eq!(json!([line["data"], line["metadata"]]), json!([{ "a": 1 }, []]));

    let other = Leat::start().await;
    Outcome::of(&mut leat.shell(&format!("leat read s | leat append --url {}", other.url))).await.ok();
    let (original, copy) = (leat.stored().await.remove(0), other.stored().await.remove(0));
    assert_eq!((copy.data, copy.metadata), (original.data, original.metadata));
}

async fn read_takes_a_start_a_count_and_a_direction(leat: &mut Leat) {
    leat.fill("s", 5).await;
    for (flags, numbers) in [
        ("", &[0, 1, 2, 3, 4][..]),
        ("--from 3", &[3, 4]),
        ("--from 1 --count 2", &[1, 2]),
        ("--backwards --count 2", &[4, 3]),
        ("--backwards --from 1", &[1, 0]),
        ("--count 0", &[]),
        ("--from end", &[]),
    ] {
        assert_eq!(leat.run(&format!("read s {flags}")).await.ok().numbers(), numbers, "{flags}");
    }
    leat.run("read s --password-file secret").await.fails(2, &["needs --user"]);
    leat.run("read other").await.fails(4, &["'other'"]);
    leat.run("read $idx-user-none").await.fails(4, &["leat index list"]);
}

async fn filters_and_links_pick_the_events(leat: &mut Leat) {
    leat.fill("a-1", 2).await;
    leat.fill("b-1", 1).await;
    leat.fill("c-1", 3).await;
    for (arguments, numbers) in [
        ("$all --stream-prefix a- --stream-prefix b-", &[0, 1, 0][..]),
        ("$all --stream-regex ^c", &[0, 1, 2]),
        ("$all --type-prefix Tes --count 3", &[0, 1, 0]),
        ("$all --type-regex ^ested", &[]),
        ("$ce-c --resolve-links", &[0, 1, 2]),
    ] {
        assert_eq!(leat.run(&format!("read {arguments}")).await.ok().numbers(), numbers, "{arguments}");
    }
    let linked = leat.run("tail $et-Tested --from 2 --count 1 --resolve-links").await.json();
    assert_eq!(
        json!([linked["stream"], linked["link"]]),
        json!(["b-1", { "stream": "$et-Tested", "revision": 2 }])
    );
    leat.run("read a-1 --type-prefix T").await.fails(3, &["$all"]);
}

async fn a_closed_pipe_is_quiet_and_a_full_disk_is_not(leat: &mut Leat) {
    leat.fill("s", 3).await;
    for line in ["read s", "tail s --from start", "completions bash", "group list --watch"] {
        let (_, closed) = std::io::pipe().unwrap();
        let child = leat.command(line).stdout(closed).stderr(Stdio::piped()).spawn().unwrap();
        let output = child.wait_with_output().await.unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &[][..]), "{line}");
    }
    Outcome::of(&mut leat.shell("leat read s > /dev/full")).await.fails(1, &["cannot write to stdout"]);
}

async fn tail_follows_several_sources_from_their_end(leat: &mut Leat) {
    leat.fill("a", 5).await;
    let tail = leat.spawn("tail a $idx-ce-b --count 2");
    tail.stderr.shows("Waiting for new events").await;
    leat.fill("b-1", 1).await;
    tail.stdout.shows("b-1").await;
    leat.fill("ignored", 1).await;
    leat.fill("a", 3).await;
    let events =
        tail.end().await.ok().lines().into_iter().map(|event| json!([event["stream"], event["revision"]]));
    assert_eq!(Value::from_iter(events), json!([["b-1", 0], ["a", 5]]));

    leat.run("tail a $idx-user-none").await.fails(4, &["$idx-user-none: "]);
}

async fn tail_goes_on_across_a_restart(leat: &mut Leat) {
    leat.use_grpc();
    leat.fill("s", 2).await;
    let tail = leat.spawn("tail s --from start --count 5");
    tail.stderr.shows("Waiting for new events").await;
    leat.server.restart().await;
    leat.fill("s", 3).await;
    assert_eq!(tail.end().await.ok().says(&["connecting again"]).numbers(), [0, 1, 0, 1, 2]);
}

async fn tail_says_why_the_server_turns_it_away(leat: &mut Leat) {
    // The session is one call, and each source another.
    leat.server.add_flags(&["--max-client-calls=2"]);
    leat.server.restart().await;
    leat.spawn("tail a b c").stderr.shows("--max-client-calls").await;
}
