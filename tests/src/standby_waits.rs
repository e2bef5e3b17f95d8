//! PostgreSQL has a synchronous standby in its settings, and none that is connected. A commit then waits, and
//! becomes readable if its wait is cut short. Nothing may be acknowledged on the strength of it.

use std::time::Duration;

use futures_util::future::join_all;
use leat_client::{Batch, Client, Expected, IndexDefinition, NewEvent, NewGroup};
use leat_testkit::Cluster;

use crate::harness::{Server, eventually, leat, run};

/// How long a client goes on trying.
const PATIENCE: Duration = Duration::from_secs(8);
const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

/// Leat turns off every `statement_timeout` but one that its own URL sets, or that a pooler keeps it from.
const WITH_TIMEOUT: &str = "?options[statement_timeout]=1s";

/// The server's user merely owns the schema, and by default is sent no warnings.
async fn start(parameters: &str) -> (Cluster, Server, Client) {
    let cluster = Cluster::create(&["client_min_messages = error"]).unwrap();
    cluster.psql("CREATE USER tenant; CREATE SCHEMA leat AUTHORIZATION tenant").unwrap();
    let server = Server::start_with(&(cluster.url().replace("postgres@", "tenant@") + parameters), &[]).await;
    let client = Client::builder(&format!("http://{}", server.address())).build().unwrap();
    client.append(NewEvent::json("first", "T", "{}")).await.unwrap();
    (cluster, server, client)
}

async fn set(cluster: &Cluster, setting: &str, value: &str) {
    cluster.psql(&format!("ALTER SYSTEM SET {setting} = '{value}'")).unwrap();
    cluster.psql("SELECT pg_reload_conf()").unwrap();
    eventually("the setting is in force", async || {
        cluster.psql(&format!("SHOW {setting}")).unwrap() == value
    })
    .await;
}

/// It is the checkpointer that makes commits wait, and it reads new settings before it begins a checkpoint.
async fn require_standby(cluster: &Cluster) {
    set(cluster, "synchronous_standby_names", "*").await;
    cluster.psql("CHECKPOINT").unwrap();
}

fn appends() -> [Batch; 2] {
    [
        NewEvent::json("any", "T", "{}").into(),
        Batch::from(NewEvent::json("new", "T", "{}")).expect("new", Expected::NoStream),
    ]
}

fn count(cluster: &Cluster, rows: &str) -> u64 {
    cluster.psql(&format!("SELECT count(*) {rows}")).unwrap().parse().unwrap()
}

/// The client gives each several tries, of which the later ones find the append in the log.
async fn assert_never_acknowledged(client: &Client, appends: &[Batch]) {
    let hasty = client.with_timeout(PATIENCE);
    for outcome in join_all(appends.iter().map(|batch| hasty.append(batch.clone()))).await {
        assert!(outcome.is_err(), "{outcome:?}");
    }
}

async fn assert_stored_once_with_a_standby(cluster: &Cluster, client: &Client, appends: &[Batch]) -> Cluster {
    let standby = cluster.standby().unwrap();
    for batch in appends {
        eventually("the append is acknowledged", async || client.append(batch.clone()).await.is_ok()).await;
    }
    assert_eq!(count(cluster, "FROM leat.log"), 1 + appends.len() as u64);
    standby
}

#[test]
fn a_wait_that_statement_timeout_ends_is_no_acknowledgement() {
    run(async {
        let (cluster, _server, client) = start(WITH_TIMEOUT).await;
        require_standby(&cluster).await;
        let appends = appends();
        let hasty = client.with_timeout(PATIENCE);
        let group = hasty.group("first", "workers");
        let index = hasty.index("orders");
        let definition = IndexDefinition::new().filter("e => true");
        let ((), created_group, created_index) = tokio::join!(
            assert_never_acknowledged(&client, &appends),
            group.create(NewGroup::new()),
            index.create(definition.clone()),
        );
        assert!(created_group.is_err() && created_index.is_err(), "{created_group:?} {created_index:?}");
        assert!(count(&cluster, "FROM leat.log") > 1 && count(&cluster, "FROM leat.indexes") == 1);

        let _standby = assert_stored_once_with_a_standby(&cluster, &client, &appends).await;
        eventually("the index is acknowledged", async || index.create(definition.clone()).await.is_ok())
            .await;
    });
}

#[test]
fn a_wait_that_is_cancelled_is_no_acknowledgement() {
    run(async {
        let (cluster, _server, client) = start("").await;
        require_standby(&cluster).await;
        let appends = appends();
        let cancel_every_wait = eventually("the appends are given up", async || {
            cluster.psql(&format!("SELECT pg_cancel_backend(pid) {WAITING}")).unwrap();
            false
        });
        tokio::select! {
            () = assert_never_acknowledged(&client, &appends) => {}
            () = cancel_every_wait => {}
        }
        assert!(count(&cluster, "FROM leat.log") > 1);
        assert_stored_once_with_a_standby(&cluster, &client, &appends).await;
    });
}

#[test]
fn an_append_that_a_restart_has_made_readable_is_not_acknowledged_as_a_retry() {
    run(async {
        let (mut cluster, _server, client) = start("").await;
        require_standby(&cluster).await;
        let append = [Batch::from(NewEvent::json("any", "T", "{}"))];
        tokio::join!(assert_never_acknowledged(&client, &append), async {
            eventually("the commit waits", async || count(&cluster, WAITING) > 0).await;
            cluster.restart().unwrap();
        });
        assert_eq!(count(&cluster, "FROM leat.log"), 2);
        assert_never_acknowledged(&client, &append).await;
        assert_stored_once_with_a_standby(&cluster, &client, &append).await;
    });
}

#[test]
fn a_second_run_of_leat_append_does_not_take_a_readable_line_for_a_stored_one() {
    run(async {
        let (cluster, server, _client) = start(WITH_TIMEOUT).await;
        require_standby(&cluster).await;
        let file = tempfile::NamedTempFile::new().unwrap();
        let line = r#"{"stream":"s","type":"T","data":{},"id":"7e57ab1e-0000-4000-8000-000000000001"}"#;
        std::fs::write(&file, line).unwrap();
        let append = async |timeout: &str| {
            let mut command = leat();
            command.args(["append", "--timeout", timeout]).arg(file.path());
            command.env("LEAT_URL", format!("http://{}", server.address())).output().await.unwrap()
        };
        for _ in 0..2 {
            let outcome = append("8s").await;
            assert!(!outcome.status.success(), "{outcome:?}");
            assert_eq!(count(&cluster, "FROM leat.log"), 2);
        }

        let _standby = cluster.standby().unwrap();
        eventually("the line is acknowledged", async || append("30s").await.status.success()).await;
        assert_eq!(count(&cluster, "FROM leat.log"), 2);
    });
}
