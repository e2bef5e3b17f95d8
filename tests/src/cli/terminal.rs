//! What is different on a terminal. `script`, of util-linux, provides one.

use super::*;

with_a_server!(
    event_text_cannot_control_a_terminal,
    a_long_append_shows_its_progress,
    waiting_for_an_index_shows_its_progress,
    watch_draws_over_its_last_table,
);

/// Runs a command line on a terminal of 20 rows and 70 columns. Its stdout is what the terminal gets.
pub fn open(line: &str, variables: &[(&str, &str)]) -> Running {
    let mut script = beside_leat("script");
    script.args(["--quiet", "--return", "--command", &format!("stty rows 20 cols 70; {line}"), "/dev/null"]);
    Running::start(script.envs([("TERM", "xterm"), ("SHELL", "/bin/sh")]).envs(variables.iter().copied()))
}

fn on_terminal(leat: &Leat, line: &str) -> Running {
    open(line, &[("LEAT_URL", &leat.url)])
}

async fn event_text_cannot_control_a_terminal(leat: &mut Leat) {
    let (name, data) = ("s\u{1b}]0;title\u{7}\u{9b}2J", "\"\u{9b}2J\u{7f}\u{202e}\"");
    leat.client.append(NewEvent::json(name, name, data).metadata("\u{1b}[2J")).await.unwrap();
    leat.run(&format!("group create '{name}' g")).await.ok();
    let line = format!(
        "leat read '$idx-all'; leat group list; leat group list --json; leat group info '{name}' none"
    );
    let shown =
        open(&line, &[("LEAT_URL", &leat.url), ("NO_COLOR", "1")]).end().await.stdout.replace("\r\n", "\n");

    assert!(!shown.contains(|found: char| found != '\n' && !(' '..='~').contains(&found)), "{shown:?}");
    let event: Value = shown.lines().next().unwrap().parse().unwrap();
    assert_eq!((&event["stream"], &event["data"]), (&name.into(), &data.parse().unwrap()));
    assert!(shown.contains(r"s\u{1b}]0;title\u{7}\u{9b}2J  g") && shown.contains("error: "), "{shown}");
}

async fn a_long_append_shows_its_progress(leat: &mut Leat) {
    let mut terminal =
        on_terminal(leat, "(echo '{\"data\": 1}'; read key) | leat append --stream s --type T");
    terminal.stdout.shows("1 event in ").await;
    terminal.give("\n").await;
    assert!(terminal.end().await.ok().stdout.contains("Stored 1 event"));

    let lines = file("{\"data\": 1}\n".repeat(3_000));
    let append = format!("leat append --stream s --type T {}", lines.path().display());
    assert!(on_terminal(leat, &append).end().await.ok().stdout.contains("%  "));
}

async fn waiting_for_an_index_shows_its_progress(leat: &mut Leat) {
    leat.fill("s", 1_000).await;
    let slow = "e => { for (const end = Date.now() + 200; Date.now() < end; ); return true }";
    let terminal = on_terminal(leat, &format!("leat index create slow --filter '{slow}' --wait"));
    terminal.stdout.shows(" found, ").await;
    leat.run("index stop slow").await.ok();
    terminal.stdout.shows("index slow was stopped before it was built").await;
    terminal.end().await.fails(5, &[]);
}

async fn watch_draws_over_its_last_table(leat: &mut Leat) {
    for number in 10..40 {
        leat.client.group("s", format!("g{number}")).create(Default::default()).await.unwrap();
    }
    let mut terminal = on_terminal(leat, "leat group list --watch");
    terminal.stdout.shows("and 13 more").await;
    leat.fill("s", 1_234).await;
    terminal.stdout.shows("1,234").await;
    assert!(terminal.stdout.text().contains("\u{1b}[19A"), "it should go back up over its 19 lines");
    terminal.give("\u{3}").await;
    terminal.end().await.fails(130, &[]);
}
