//! `leat group consume` into a pipe and with `--exec`, and `leat tail` into a pipe.

use futures_util::StreamExt;
use leat_client::Consume;

use super::*;

with_a_server!(
    only_what_the_reader_has_taken_is_acked,
    an_idle_command_ends_when_its_reader_does,
    exec_gets_each_event_on_stdin_and_acks_on_success,
    a_failed_command_retries_its_event_with_the_reason,
    a_command_that_cannot_run_settles_nothing,
    a_slow_command_keeps_its_event,
    an_event_that_is_lost_during_its_command_is_reported,
);

/// The lag and the number of parked events.
async fn backlog(leat: &Leat) -> (u64, u64) {
    let info = leat.client.group("s", "g").info().await.unwrap();
    (info.lag.unwrap().events, info.parked)
}

async fn only_what_the_reader_has_taken_is_acked(leat: &mut Leat) {
    leat.fill("s", 300).await;
    leat.run("group create s g").await.ok();
    for (reader, numbers) in
        [("head -1", &[0][..]), ("head -3", &[1, 2, 3]), ("true", &[]), ("head -1", &[4])]
    {
        let outcome = Outcome::of(&mut leat.shell(&format!("leat group consume s g | {reader}"))).await.ok();
        assert_eq!(outcome.numbers(), numbers, "{reader}");
        assert!(!outcome.stdout.contains("retry_count"), "{}", outcome.stdout);
    }
    let half_a_line = "leat group consume s g | dd bs=1 count=5 of=/dev/null";
    Outcome::of(&mut leat.shell(half_a_line)).await.ok();
    assert_eq!(backlog(leat).await, (295, 0));
}

async fn an_idle_command_ends_when_its_reader_does(leat: &mut Leat) {
    leat.fill("s", 1).await;
    leat.run("group create s g").await.ok();
    for command in ["tail s --from start", "group consume s g"] {
        let outcome = Outcome::of(&mut leat.shell(&format!("leat {command} | head -1"))).await.ok();
        assert_eq!(outcome.numbers(), [0], "{command}");
    }
    assert_eq!(backlog(leat).await, (0, 0));
}

async fn exec_gets_each_event_on_stdin_and_acks_on_success(leat: &mut Leat) {
    let name = "$(echo injected)'\"";
    leat.client.append(NewEvent::json("s", name, format!("\"{}\"", "x".repeat(200_000)))).await.unwrap();
    leat.fill("s", 3).await;
    leat.run("group create s g").await.ok();
    let outcome = leat.run("group consume s g --count 2 --exec 'cat; echo $#'").await.ok();
    let lines = outcome.lines();
    assert_eq!((&lines[0]["type"], &lines[1], &lines[2]["data"]), (&name.into(), &0.into(), &0.into()));
    assert_eq!(backlog(leat).await, (2, 0));

    leat.run("group seek s g --to start").await.ok();
    assert_eq!(leat.run("group consume s g --count 4 --exec true").await.ok().stdout, "");
    assert_eq!(backlog(leat).await, (0, 0));
}

async fn a_failed_command_retries_its_event_with_the_reason(leat: &mut Leat) {
    leat.fill("s", 3).await;
    leat.run("group create s g --max-retries 1").await.ok();
    let outcome = leat.run(r#"group consume s g --count 2 --exec 'grep -v data\":1, || exit 3'"#).await.ok();
    assert_eq!(outcome.numbers(), [0, 2]);
    assert_eq!(outcome.stderr.matches("revision 1 of s: the command failed (exit status: 3)").count(), 2);

    eventually("it is parked", async || backlog(leat).await == (0, 1)).await;
    let parked = leat.run("group parked s g --json").await.json();
    assert!(parked["reason"].as_str().unwrap().contains("exit status: 3"), "{parked}");
}

async fn a_command_that_cannot_run_settles_nothing(leat: &mut Leat) {
    leat.fill("s", 3).await;
    leat.run("group create s g --max-retries 0").await.ok();
    leat.run("group consume s g --exec ./no-such-program").await.fails(2, &["could not run the command"]);
    leat.run("group consume s g --exec ' '").await.fails(2, &["empty command"]);
    assert_eq!(backlog(leat).await, (3, 0));
}

/// A command that prints its event, and runs until the file is removed or a minute has passed.
fn held_by(file: &NamedTempFile) -> String {
    format!("cat; for _ in $(seq 600); do test -e {} || exit 0; sleep 0.1; done", file.path().display())
}

async fn a_slow_command_keeps_its_event(leat: &mut Leat) {
    leat.fill("s", 1).await;
    leat.fill("clock", 1).await;
    leat.run("group create s g --ack-timeout 2s --max-retries 0").await.ok();
    leat.run("group create clock g --ack-timeout 4s --max-retries 0").await.ok();
    let hold = file("");
    let consumer = leat.spawn(&format!("group consume s g --count 1 --exec '{}'", held_by(&hold)));
    consumer.stdout.shows("\"revision\":0").await;
    // An event that nobody acks is parked after twice the time.
    let mut idler = leat.client.consume(Consume::new("clock", "g"));
    let _unacked = idler.next().await;
    let clock = leat.client.group("clock", "g");
    eventually("time has passed", async || clock.info().await.unwrap().parked == 1).await;

    drop(hold);
    consumer.end().await.ok();
    assert_eq!(backlog(leat).await, (0, 0));
}

async fn an_event_that_is_lost_during_its_command_is_reported(leat: &mut Leat) {
    leat.use_grpc();
    leat.fill("s", 1).await;
    leat.run("group create s g").await.ok();
    let hold = file("");
    let consumer = leat.spawn(&format!("group consume s g --exec '{}'", held_by(&hold)));
    consumer.stdout.shows("\"revision\":0").await;
    leat.server.restart().await;
    consumer.stderr.shows("revision 0 of s is still being handled, and may be delivered again").await;

    drop(hold);
    eventually("it is acked", async || backlog(leat).await == (0, 0)).await;
}
