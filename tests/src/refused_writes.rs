//! A database that can be read, but is full or read-only.

use tonic::Code;

use crate::groups;
use crate::harness::client::*;
use crate::harness::{Server, Store, eventually, on_both_stores, raw, run};
use crate::postgres_faults::append_patiently;
use crate::telemetry::{scrape, until_scraped};

const REFUSALS: &str = "leat_database_refused_writes_total";

on_both_stores!(a_full_disk_is_named_everywhere_and_reads_go_on);

/// Filling a real disk needs a mount of its own, so triggers make the databases raise the same errors.
async fn a_full_disk_is_named_everywhere_and_reads_go_on(store: &Store) {
    let (fill, free, cause) = match store {
        // SQLite reports a counter that has run out as it does a full disk.
        Store::Sqlite(_) => (
            "CREATE TABLE spent (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO spent VALUES (9223372036854775807);
             CREATE TRIGGER fill AFTER INSERT ON log BEGIN INSERT INTO spent VALUES (NULL); END",
            "DROP TRIGGER fill",
            "disk is full",
        ),
        Store::Postgres(_) => (
            "CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN RAISE 'could not extend file: No space left on device' USING ERRCODE = 'disk_full'; END $$;
             CREATE TRIGGER fill AFTER INSERT ON leat.log EXECUTE FUNCTION fill()",
            "DROP TRIGGER fill ON leat.log",
            "No space left on device",
        ),
    };
    let server = Server::start(store).await;
    append(&server.client(), "order-1", 1).await;
    until_scraped(&server, &[(REFUSALS, 0)]).await;

    store.query(fill).await;
    assert_writes_are_refused(&server, cause).await;
    store.query(free).await;
    append(&server.client(), "order-1", 1).await;
    assert_eq!(revisions(&read_stream(&server.client(), "order-1").await), [0, 1]);
}

#[test]
fn a_read_only_database_is_named_everywhere_and_groups_go_on_afterwards() {
    run(async {
        let cluster = leat_testkit::Cluster::create(&[]).unwrap();
        let set_read_only = |value: &str| {
            cluster.psql(&format!("ALTER SYSTEM SET default_transaction_read_only = {value}")).unwrap();
            cluster.psql("SELECT pg_reload_conf()").unwrap();
        };
        let server = Server::start_with(&cluster.url(), &[]).await;
        let client = server.client();
        append(&client, "order-1", 1).await;
        for source in ["order-1", "unused"] {
            groups::create(&client, source, groups::from_start()).await;
        }
        let mut consumer = groups::join(&client, "order-1", 1).await;
        groups::handle(&mut consumer, 1).await;

        set_read_only("on");
        eventually("a heartbeat is refused", async || server.log().contains("read-only")).await;
        assert_writes_are_refused(&server, "read-only").await;
        let native = leat_client::Client::builder(&format!("http://{}", server.address())).build().unwrap();
        for source in ["order-1", "unused"] {
            eventually("the group's info names the cause", async || {
                let info = native.group(source, groups::GROUP).info().await.unwrap();
                info.stall.is_none() && info.trouble.is_some_and(|trouble| trouble.contains("read-only"))
            })
            .await;
        }
        assert_eq!(native.groups(None).await.unwrap().len(), 2);

        set_read_only("off");
        append_patiently(&server.client(), "order-1").await;
        assert_eq!(groups::handle(&mut consumer, 1).await, ["1@order-1"]);
    });
}

async fn assert_writes_are_refused(server: &Server, cause: &str) {
    let refused = raw::append(server, "order-1", vec![raw::proposed("Refused", "")]).await;
    let status = raw::assert_refused(refused, Code::Unavailable, cause);
    assert!(status.message().contains("nothing was changed"), "{status:?}");
    let batches = server.client().batch_append(&Default::default()).await.unwrap();
    let refused = batches.append_to_stream("order-1", kurrentdb::StreamState::Any, events(1)).await;
    assert!(format!("{refused:?}").contains(cause), "{refused:?}");

    assert_eq!(read_stream(&server.client(), "order-1").await.len(), 1);
    assert_eq!(server.http("GET", "/health/ready", "").await.0, 204);
    assert!(scrape(server).await[REFUSALS] >= 2.0);
    let log = server.log();
    assert!(log.lines().any(|line| line.contains("ERROR") && line.contains(cause)), "{log}");
}
