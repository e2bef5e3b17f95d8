//! `leat bench`.

use super::*;
use crate::harness::run;
use crate::security::{Secured, password};

with_a_server!(
    it_measures_everything_and_leaves_no_group,
    it_stores_only_what_the_work_needs,
    it_announces_the_events_of_all_its_work,
    an_interrupt_keeps_the_figures_and_deletes_the_group,
    losing_the_server_ends_a_drain_and_keeps_the_figures,
    more_subscribers_than_the_connections_carry_are_refused,
);

async fn it_measures_everything_and_leaves_no_group(leat: &mut Leat) {
    let figures =
        leat.run("bench --events 300 --streams 25 --clients 3 --subscribers 5 --json").await.ok().lines();
    let mut work: Vec<_> =
        figures.iter().filter_map(|figure| figure["work"].as_str()?.split(' ').next()).collect();
    work.dedup();
    assert_eq!(work, ["append", "bulk", "read", "drain", "ordered", "latency", "fan-out", "load", "command"]);
    assert!(figures.iter().all(|figure| figure["value"].as_f64().unwrap() > 0.0), "{figures:?}");
    assert_eq!(leat.run("group list --json").await.ok().stdout, "");
}

async fn it_stores_only_what_the_work_needs(leat: &mut Leat) {
    let rows = leat.run("bench read --events 100 --clients 1").await.rows();
    assert_eq!(Vec::from_iter(rows.iter().filter_map(|row| row.split(' ').next())), ["WORK", "bulk", "read"]);
    let stored = leat.stored().await;
    assert!(stored.len() == 100 && stored.iter().all(|event| event.data.len() == 256));
}

async fn it_announces_the_events_of_all_its_work(leat: &mut Leat) {
    let line = "bench append read fan-out load command --events 100 --clients 3 --subscribers 1";
    leat.run(line).await.ok().says(&["211 events"]);
    assert_eq!(leat.stored().await.len(), 211);
}

#[test]
fn a_login_that_may_not_read_a_category_stores_nothing() {
    run(async {
        let store = Store::sqlite();
        let leat = Secured::start(&store, &[]).await;
        let by = async |user: &str, line: &str| {
            let mut command = logged_in(&leat, user, &password(user), line);
            Outcome::of(command.env("LEAT_NEW_PASSWORD", password("ann"))).await
        };
        by("admin", "user create ann").await.ok();
        by("ann", "bench append --events 100 --clients 1").await.fails(6, &["may not read"]);
        assert!(!by("admin", "read '$all'").await.ok().stdout.contains("bench_"));
    });
}

/// One stream in order is delivered an event at a time, so this lasts.
async fn in_a_long_drain(leat: &Leat, flags: &str) -> Running {
    let bench = leat.spawn(&format!("bench ordered --events 30000 --streams 1 --clients 1 {flags}"));
    let is_consumed = async || {
        let groups = leat.client.groups(None).await.unwrap();
        groups.iter().any(|group| !group.consumers.is_empty())
    };
    eventually("the group has a consumer", is_consumed).await;
    bench
}

async fn an_interrupt_keeps_the_figures_and_deletes_the_group(leat: &mut Leat) {
    let stopped = in_a_long_drain(leat, "").await.stop("INT").await;
    assert_eq!(stopped.code, Some(130));
    assert_eq!(
        Vec::from_iter(stopped.stdout.lines().filter_map(|row| row.split(' ').next())),
        ["WORK", "bulk"]
    );
    assert_eq!(leat.run("group list --json").await.ok().stdout, "");
}

async fn losing_the_server_ends_a_drain_and_keeps_the_figures(leat: &mut Leat) {
    leat.use_grpc();
    let bench = in_a_long_drain(leat, "--json --timeout 5s").await;
    bench.stdout.shows("bulk").await;
    leat.server.kill().await;
    assert_eq!(bench.end().await.fails(7, &["ordered: "]).lines().len(), 1);
}

async fn more_subscribers_than_the_connections_carry_are_refused(leat: &mut Leat) {
    leat.run("bench fan-out --subscribers 4001 --clients 1").await.fails(2, &["4,000", "--clients 2"]);
    assert!(leat.stored().await.is_empty());
}
