//! Following a live source, being killed, and the commands of `docs/migrating.md`.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use sqlx::{Connection, PgConnection};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::stand_in::{History, StandIn};
use super::{Following, command, import, refused};
use crate::harness::client::*;
use crate::harness::{Proxy, Server, Store, eventually, leat, on_both_stores, run};
use crate::xmtp::gateway;

on_both_stores!(it_resumes_after_kills_at_any_moment);

pub fn orders(count: u64) -> History {
    let mut history = History::new();
    history.enable_system_projections(true);
    (0..count)
        .for_each(|number| _ = history.append(&format!("order-{}", number % 50), "Placed", json!(number)));
    history.project();
    history
}

pub fn end(source: &StandIn) -> u64 {
    source.history().log.last().unwrap().commit
}

#[test]
fn servers_on_the_target_serve_reads_and_take_writes_only_at_the_end() {
    run(async {
        let (source, store) = (StandIn::start(orders(2)).await, Store::postgres().await);
        let server = crate::xmtp::client::node(&store, 100, &["--xmtp-gateway"]).await;
        let client = server.client();
        let mut subscription = client
            .subscribe_to_stream(
                "$ce-order",
                &kurrentdb::SubscribeToStreamOptions::default().start_from(kurrentdb::StreamPosition::Start),
            )
            .await;
        let mut following = Following::start(&source.url(), &store);
        assert_eq!(revisions(&take(&mut subscription, 2).await), [0, 1]);

        let refusal = client.append_to_stream("order-0", &Default::default(), events(1)).await.unwrap_err();
        assert!(format!("{refusal:?}").contains("leat import"), "{refusal:?}");
        let refusal =
            client.create_persistent_subscription("order-0", "g", &Default::default()).await.unwrap_err();
        assert!(format!("{refusal:?}").contains("leat import"), "{refusal:?}");

        let native = leat_client::Client::builder(&format!("http://{}", server.address())).build().unwrap();
        let mut sql = PgConnection::connect(&store.url()).await.unwrap();
        for refusal in [
            format!("{:?}", native.erase_stream("order-0").await),
            format!("{:?}", native.start_scavenge().await),
            format!("{:?}", gateway::try_send(server.channel(), None, vec![gateway::message(1)]).await),
            format!("{:?}", gateway::inboxes(&server, &["0xaa"]).await),
            format!("{:?}", sqlx::raw_sql("SELECT leat.append('a', 'T', '{}')").execute(&mut sql).await),
        ] {
            assert!(refusal.starts_with("Err") && refusal.contains(" import"), "{refusal}");
        }

        // The event must not be numbered before the source's projection has.
        source.history().delete("order-1");
        source.history().append("order-0", "Placed", json!({}));
        following
            .until(|line| line["waits_for"].as_str().is_some_and(|cause| cause.contains("$by_category")))
            .await;
        source.history().project();
        assert_eq!(revisions(&take(&mut subscription, 1).await), [3]);
        following.until(|line| line["caught_up"] == true && line["position"] == end(&source)).await;
        following.kill().await;

        let other = StandIn::start(orders(2)).await;
        refused(&other.url(), &store, &[], "holds an import of").await;
        assert_eq!(import(&source.url(), &store, &[]).await["outcome"], "finished");
        assert_eq!(import(&source.url(), &store, &[]).await["outcome"], "finished_earlier");
        assert_eq!(append(&client, "order-0", 1).await.position.commit, end(&source) + 1);
        assert_eq!(revisions(&take(&mut subscription, 1).await), [4]);
        refused(&source.url(), &store, &[], "finished import").await;
        refused(&source.url(), &store, &["--follow"], "finished import").await;
    });
}

async fn it_resumes_after_kills_at_any_moment(store: &Store) {
    // They take four pages.
    const EVENTS: u64 = 50;
    let mut history = orders(0);
    for number in 0..EVENTS {
        history.write(
            &format!("order-{}", number % 7),
            "Placed",
            false,
            "x".repeat(256 << 10),
            String::new(),
        );
    }
    history.project();
    let source = StandIn::start(history).await;
    // Each run lives longer than the last, so that the kills fall in every phase, and one run gets to the end.
    let mut lifetime = Duration::from_millis(fastrand::u64(20..30));
    loop {
        let mut process = command(&source.url(), store, &[]).stdout(Stdio::null()).spawn().unwrap();
        match tokio::time::timeout(lifetime, process.wait()).await {
            Ok(status) => break assert!(status.unwrap().success()),
            Err(_) => process.kill().await.unwrap(),
        }
        lifetime = lifetime.mul_f64(1.5);
    }
    let server = Server::start(store).await;
    let expected: Vec<u64> = source
        .history()
        .log
        .iter()
        .filter(|record| record.event_type == "Placed")
        .map(|record| record.commit)
        .collect();
    assert_eq!(positions(&read_all(&server.client()).await), expected);
    append(&server.client(), "order-0", 1).await;
    assert_eq!(revisions(&read_stream(&server.client(), "$ce-order").await), Vec::from_iter(0..=EVENTS));
}

#[test]
fn a_run_goes_on_when_the_last_commit_of_a_killed_one_lands_late() {
    land_late(async |source, target| assert_eq!(import(source, target, &[]).await["events"], 3));
}

#[test]
fn a_following_run_goes_on_when_the_last_commit_of_a_killed_one_lands_late() {
    land_late(async |source, target| {
        Following::start(source, target)
            .until(|line| line["caught_up"] == true && line["position"] == 3)
            .await;
    });
}

fn land_late(next_run: impl AsyncFnOnce(&str, &Store)) {
    let lock = async |store: &Store, sql: &'static str| {
        let mut connection = PgConnection::connect(&store.url()).await.unwrap();
        sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        connection
    };
    let is_blocked = async |store: &Store| {
        let waiting = "SELECT pid::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        !store.query(waiting).await.is_empty()
    };
    run(async {
        let (source, target) = (Store::postgres().await, Store::postgres().await);
        let mut server = Server::start(&source).await;
        append(&server.client(), "order-1", 3).await;
        server.terminate().await;
        Server::start(&target).await.terminate().await;

        let slow_commits = "
            CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN new; END';
            CREATE TRIGGER wait BEFORE INSERT ON leat.log FOR EACH ROW EXECUTE FUNCTION wait();
            SELECT pg_advisory_lock(7)";
        let commit_held = lock(&target, slow_commits).await;
        let mut killed = command(&source.url(), &target, &[]).spawn().unwrap();
        eventually("its commit is under way", async || is_blocked(&target).await).await;
        killed.kill().await.unwrap();

        let source_held = lock(&source, "BEGIN; LOCK TABLE leat.log").await;
        let land = async {
            eventually("the next run has read the head", async || is_blocked(&source).await).await;
            drop(commit_held);
            let has_landed = async || !target.query("SELECT position::text FROM leat.log").await.is_empty();
            eventually("the commit has landed", has_landed).await;
            drop(source_held);
        };
        let url = source.url();
        tokio::join!(next_run(&url, &target), land);
    });
}

#[test]
fn following_outlasts_an_outage_and_says_so() {
    run(async {
        let (source, store) = (StandIn::start(orders(1)).await, Store::sqlite());
        let proxy = Proxy::to(source.address).await;
        let mut following = Following::start(&format!("kurrentdb://{}?tls=false", proxy.address()), &store);
        following.reaches(end(&source)).await;
        proxy.cut();
        following
            .until(|line| line["waits_for"].as_str().is_some_and(|cause| cause.contains("unavailable")))
            .await;
        source.history().append("order-0", "Placed", json!({}));
        source.history().project();
        proxy.restore();
        following.reaches(end(&source)).await;
    });
}

const GUIDE: &str = include_str!("../../../docs/migrating.md");

/// The guide's first script names the source and the target, which the test has its own values for.
#[test]
fn the_guides_commands_make_a_cutover() {
    let scripts: Vec<&str> = GUIDE.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect();
    let [_, dry_run, follow, serve, finish, look, compare, backup] = scripts[..] else {
        panic!("the guide has other scripts")
    };
    run(async {
        let (source, store, folder) =
            (StandIn::start(orders(3)).await, Store::postgres().await, tempfile::tempdir().unwrap());
        let address = format!("127.0.0.1:{}", leat_testkit::free_port().unwrap());
        let binary = std::path::PathBuf::from(leat().as_std().get_program());
        let shell = |script: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-ec", script]).current_dir(&folder).kill_on_drop(true).env_clear();
            shell.env("PATH", format!("{}:/usr/bin:/bin", binary.parent().unwrap().display()));
            shell.env("SOURCE", source.url()).env("TARGET", store.url());
            shell.env("LEAT_LISTEN", &address).env("LEAT_URL", format!("http://{address}"));
            shell
        };
        let output = async |script: &str| {
            let output = shell(script).output().await.unwrap();
            assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap()
        };
        let start = async |script: &str, phrase: &str| {
            let mut process =
                shell(&format!("exec 2>&1; exec {script}")).stdout(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
            while !lines.next_line().await.unwrap().expect("it has ended").contains(phrase) {}
            (process, lines)
        };

        assert!(output(dry_run).await.starts_with("An import would copy 3 events"));
        let (mut following, _) = start(follow, "caught up").await;
        let _server = start(serve, "Connect with").await;
        following.kill().await.unwrap();
        assert!(output(finish).await.contains("The target is open for writes."));
        assert!(output(look).await.contains("order-2"));
        assert!(output(compare).await.ends_with("The same\n"));
        assert!(output(backup).await.starts_with("Imported and verified 3 events"));
    });
}
