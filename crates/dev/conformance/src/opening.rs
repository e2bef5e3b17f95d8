//! Opening a database, and the view that people query. These differ by store, so each has its own cases.

use futures_util::future::join_all;
use leat_app::ports::{LogStore, Subset, Swap};
use leat_domain::{Event, EventId, StreamName, Timestamp};
use leat_postgres::PostgresStore;
use leat_sqlite::SqliteStore;
use leat_testkit::{Cluster, Database};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;
use uuid::Uuid;

use crate::fixtures::*;

const VIEWED: &str =
    "1 order-1 0 Tested 00112233-4455-6677-8899-aabbccddeeff 2001-09-09T01:46:40.000007Z application/json {}";

fn viewed_event() -> Event {
    let id = EventId(Uuid::from_u128(0x00112233_4455_6677_8899_aabbccddeeff));
    Event { id, created: Timestamp(1_000_000_000_000_007), ..event("order-1", 0, 1) }
}

async fn on_postgres(url: &str, sql: &str) {
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
}

async fn sqlite_in(folder: &TempDir) -> SqliteConnection {
    SqliteConnection::connect(&format!("sqlite://{}/leat.db?mode=rwc", folder.path().display()))
        .await
        .unwrap()
}

async fn sqlite_refusal(folder: &TempDir) -> String {
    SqliteStore::open(&folder.path().join("leat.db")).await.err().unwrap().to_string()
}

#[tokio::test]
async fn postgres_stores_that_open_together_share_one_log_at_any_isolation_level() {
    let database = Database::create().await;
    let strict = "DO $$ BEGIN
        EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = serializable', current_database());
    END $$";
    on_postgres(database.url(), strict).await;
    let stores = join_all((0..4).map(|_| async { PostgresStore::open(database.url()).await.unwrap() })).await;
    for position in 1..=10 {
        let after = head(&stores[0]).await;
        let swap = async |store: &PostgresStore| {
            store.swap(&commit_after(after, vec![event("s", position, position)]), &[]).await.unwrap()
        };
        let outcomes = join_all(stores.iter().map(swap)).await;
        assert_eq!(outcomes.iter().filter(|&outcome| *outcome == Swap::Committed).count(), 1);
    }
    assert_eq!(scanned(&stores[3], scan_of(Subset::Log)).await, Vec::from_iter(1..=10));
}

#[tokio::test]
async fn postgres_needs_only_a_schema_of_its_own_in_a_utf8_database() {
    let cluster = Cluster::create(&[]).unwrap();
    let admin = cluster.url();
    on_postgres(&admin, "CREATE ROLE tenant LOGIN").await;
    let tenant = format!("{admin}?user=tenant");
    assert!(PostgresStore::open(&tenant).await.err().unwrap().to_string().contains("owns that schema"));
    on_postgres(&admin, "CREATE SCHEMA leat AUTHORIZATION tenant").await;
    put(&PostgresStore::open(&tenant).await.unwrap(), vec![event("s", 0, 1)]).await;

    on_postgres(&admin, "CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0").await;
    assert!(
        PostgresStore::open(&format!("{admin}?dbname=latin"))
            .await
            .err()
            .unwrap()
            .to_string()
            .contains("encoding is LATIN1")
    );
}

#[tokio::test]
async fn postgres_files_events_under_the_names_of_a_database_that_was_replaced() {
    let (store, database) = postgres().await;
    put(&*store, vec![event("old-1", 0, 1)]).await;
    on_postgres(database.url(), "DROP SCHEMA leat CASCADE").await;
    put(&PostgresStore::open(database.url()).await.unwrap(), vec![event("new-1", 0, 1)]).await;

    // Its connections have statements prepared for the schema that is gone.
    let others = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                  WHERE datname = current_database() AND pid <> pg_backend_pid()";
    on_postgres(database.url(), others).await;
    _ = store.head(None).await;
    put(&*store, vec![event("old-1", 0, 2)]).await;
    put(&*store, vec![event("new-1", 1, 3), event("old-1", 1, 4)]).await;
    for (name, positions) in [("new-1", [1, 3]), ("old-1", [2, 4])] {
        let subset = Subset::Stream(StreamName::new(name).unwrap());
        assert_eq!(scanned(&*store, scan_of(subset)).await, positions);
    }
}

#[tokio::test]
async fn postgres_keeps_apart_more_names_than_it_remembers() {
    const STREAMS: u64 = 2_500;
    let (store, _database) = postgres().await;
    let name = |stream: u64| format!("s-{stream:01990}");
    let numbered = |n: u64| event(&name(n % STREAMS), n / STREAMS, n + 1);
    for first in (0..2 * STREAMS).step_by(1_000) {
        put(&*store, (first..first + 1_000).map(numbered).collect()).await;
    }
    for stream in (0..STREAMS).step_by(99) {
        let subset = Subset::Stream(StreamName::new(&name(stream)).unwrap());
        assert_eq!(scanned(&*store, scan_of(subset)).await, [stream + 1, STREAMS + stream + 1]);
    }
}

#[tokio::test]
async fn postgres_shows_events_in_its_view_and_refuses_a_newer_schema() {
    let (store, database) = postgres().await;
    put(&*store, vec![viewed_event()]).await;
    let view = r#"SELECT concat_ws(' ', position, stream, revision, type, id,
                         to_char(created AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), content_type,
                         convert_from(data || metadata, 'UTF8')::jsonb) FROM leat.events"#;
    let mut connection = PgConnection::connect(database.url()).await.unwrap();
    assert_eq!(sqlx::query_scalar::<_, String>(view).fetch_all(&mut connection).await.unwrap(), [VIEWED]);

    on_postgres(database.url(), "INSERT INTO leat.migrations (version) VALUES (999)").await;
    assert!(
        PostgresStore::open(database.url()).await.err().unwrap().to_string().contains("schema version 999")
    );
}

#[tokio::test]
async fn sqlite_shows_events_in_its_view_and_refuses_a_newer_schema() {
    let (store, folder) = sqlite().await;
    put(&*store, vec![viewed_event()]).await;
    store.close().await;
    drop(store);
    let view = "SELECT concat_ws(' ', position, stream, revision, type, id, created, content_type,
                       json(CAST(data || metadata AS text))) FROM events";
    let mut connection = sqlite_in(&folder).await;
    assert_eq!(sqlx::query_scalar::<_, String>(view).fetch_all(&mut connection).await.unwrap(), [VIEWED]);

    sqlx::raw_sql("PRAGMA user_version = 999").execute(&mut connection).await.unwrap();
    assert!(sqlite_refusal(&folder).await.contains("schema version 999"));
}

#[tokio::test]
async fn sqlite_leaves_another_programs_file_as_it_is() {
    let (foreign, text) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    sqlx::raw_sql("CREATE TABLE invoices (id)").execute(&mut sqlite_in(&foreign).await).await.unwrap();
    std::fs::write(text.path().join("leat.db"), "some notes\n".repeat(100)).unwrap();
    for (folder, cause) in [(foreign, "another program's database"), (text, "not a database")] {
        let contents = || std::fs::read(folder.path().join("leat.db")).unwrap();
        let before = contents();
        assert!(sqlite_refusal(&folder).await.contains(cause));
        assert!(contents() == before);
    }
}
