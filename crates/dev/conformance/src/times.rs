//! The stores' clocks, times that go back, and what the upgrade to those does to an older database.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use leat_app::ports::{Clock, RoleStore, Store, Subset};
use leat_domain::*;
use leat_postgres::PostgresStore;
use leat_sqlite::SqliteStore;
use leat_testkit::Database;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

use crate::fixtures::*;

crate::on_every_store!(the_clock_tells_the_time_of_day, steps_back_are_found_by_the_time_that_they_cross);

async fn the_clock_tells_the_time_of_day(store: Arc<impl Store + Clock>) {
    let system = || Timestamp(0).plus(SystemTime::UNIX_EPOCH.elapsed().unwrap());
    let before = system();
    head(&*store).await;
    assert!((before..=system().plus(Duration::from_secs(1))).contains(&store.now()));
    let host = store.host_now();
    assert!((before..=system()).contains(&host));
}

async fn steps_back_are_found_by_the_time_that_they_cross(store: Arc<impl Store>) {
    let at = |number: u64, time| Event { created: Timestamp(time), ..event("s", number, number) };
    put(&*store, vec![at(1, 10), at(2, 90)]).await;
    let commit = put(&*store, vec![at(5, 20), at(6, 30), at(7, 25), at(8, 25)]).await;
    store.swap(&commit, &[]).await.unwrap();
    for (after, time, step) in [
        (0, 20, None),
        (0, 21, Some(5)),
        (4, 90, Some(5)),
        (0, 91, None),
        (5, 25, None),
        (5, 30, Some(7)),
        (7, 30, None),
    ] {
        let found = store.next_step_back(position(after), Timestamp(time)).await;
        assert_eq!(found, Ok(step.map(position)), "after {after}, across {time}");
    }
}

#[tokio::test]
async fn postgres_cuts_short_a_lease_that_a_fast_clock_granted() {
    let (store, _database) = postgres().await;
    let (dead, live) = (member(), member());
    store.enrol(&dead, Duration::from_secs(365 * 86_400)).await.unwrap();
    store.enrol(&live, Duration::ZERO).await.unwrap();
    store.renew(live.id, Duration::ZERO, &live.reach).await.unwrap();
    assert!(store.members().await.unwrap().contains(&(dead, true)));
}

/// The metadata of a stream with two events, for each of which format 1 stored no rule.
const VOIDED: [(&str, &str); 5] = [
    ("float", r#"{"$tb":1,"$maxAge":3600.0}"#),
    ("fraction", r#"{"$maxCount":1,"$maxAge":1.5}"#),
    ("plain", r#"{"owner":"sales"}"#),
    ("broken", r#"{"$tb":1"#),
    ("$settings", r#"{"$tb":2.0}"#),
];

/// Statements that fill a database of format 1 with those streams, and give it a user's view. `blob` writes a
/// literal from hexadecimal digits.
fn format_1_rows(schema: &str, blob: fn(&str) -> String) -> String {
    let is_postgres = !schema.is_empty();
    let mut sql = format!(
        "CREATE VIEW mine AS SELECT stream, revision, position FROM {schema}events WHERE stream NOT LIKE '$$%';
         INSERT INTO {schema}types (name) VALUES ('Tested');"
    );
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
    let id = if is_postgres { "gen_random_uuid()" } else { "randomblob(16)" };
    let mut position = 0;
    for (name, metadata) in VOIDED {
        sql += &format!(
            "INSERT INTO {schema}streams (name, last_metadata, max_count) VALUES ('{name}', 0, NULL), ('$${name}', NULL, 1);"
        );
        for (stream, revision, data) in
            [(name, 0, "{}"), (name, 1, "{}"), (&format!("$${name}"), 0, metadata)]
        {
            position += 1;
            let data = blob(&data.bytes().map(|byte| format!("{byte:02x}")).collect::<String>());
            let names = if is_postgres { "name, 'Tested'," } else { "" };
            sql += &format!(
                "INSERT INTO {schema}log SELECT {position}, id, {revision}, {now}, 1, NULL, NULL, NULL, NULL, NULL, NULL,
                     {id}, true, {names} {data}, {data} FROM {schema}streams WHERE name = '{stream}';"
            );
        }
    }
    sql + &format!("INSERT INTO {schema}commits VALUES (1, {position}, {now}, {id});")
}

const MINE: &str = "SELECT revision || '@' || stream FROM mine ORDER BY position";
const SHOWN: [&str; 8] =
    ["1@float", "1@fraction", "0@plain", "1@plain", "0@broken", "1@broken", "0@$settings", "1@$settings"];

async fn voided_rules_hide_and_are_scavenged_only_once_written_again(store: &impl Store) {
    let rules = |row: &leat_app::ports::Row| row.retention;
    let float = Retention { truncate_before: Revision(1), max_count: None, max_age_seconds: Some(3_600) };
    let rows = store.scan(&scan_of(Subset::Log)).await.unwrap();
    assert_eq!(rows.len(), 3 * VOIDED.len());
    assert_eq!([rules(&rows[0]), rules(&rows[3])], [float, Retention::NEWEST_ONLY]);

    let scavenged = async || store.ruled_streams(Some(stream("$%")), 9).await.unwrap();
    assert_eq!(scavenged().await, []);
    let change = RuleChange { stream: stream("float"), last_metadata: Some(Revision(1)), retention: float };
    put_with_rules(store, vec![event("$$float", 1, 100)], vec![change]).await;
    assert_eq!(scavenged().await, [stream("float")]);
}

#[tokio::test]
async fn postgres_upgrades_voided_rules_and_keeps_users_views_and_grants() {
    let database = Database::create().await;
    let mut connection = PgConnection::connect(database.url()).await.unwrap();
    let format_1 = [
        "CREATE SCHEMA leat;
         CREATE TABLE leat.migrations (version bigint PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now());
         INSERT INTO leat.migrations VALUES (5);",
        include_str!("../../../adapters/postgres/migrations/0001_roles.sql"),
        include_str!("../../../adapters/postgres/migrations/0002_log.sql"),
        include_str!("../../../adapters/postgres/migrations/0003_groups.sql"),
        include_str!("../../../adapters/postgres/migrations/0004_indexes.sql"),
        include_str!("../../../adapters/postgres/migrations/0005_envelopes.sql"),
        &format_1_rows("leat.", |digits| format!("decode('{digits}', 'hex')")),
        // A built-in role that may read no table, since a new role would outlive this database.
        "GRANT USAGE ON SCHEMA leat TO pg_monitor; GRANT SELECT ON leat.events, mine TO pg_monitor;",
    ];
    sqlx::raw_sql(AssertSqlSafe(format_1.concat())).execute(&mut connection).await.unwrap();

    let store = PostgresStore::open(database.url()).await.unwrap();
    sqlx::raw_sql("SET ROLE pg_monitor").execute(&mut connection).await.unwrap();
    let mut texts = async |sql| sqlx::query_scalar::<_, String>(sql).fetch_all(&mut connection).await;
    assert_eq!(texts(MINE).await.unwrap(), SHOWN);
    assert_eq!(texts("SELECT stream FROM leat.events").await.unwrap().len(), SHOWN.len() + VOIDED.len());
    let refusal = texts("SELECT stream FROM leat.all_events").await.unwrap_err();
    assert!(refusal.to_string().contains("permission denied"), "{refusal}");
    voided_rules_hide_and_are_scavenged_only_once_written_again(&store).await;
}

#[tokio::test]
async fn sqlite_upgrades_voided_rules_and_keeps_users_views() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("leat.db");
    let connect = async || SqliteConnection::connect(&format!("sqlite://{}?mode=rwc", path.display())).await;
    let format_1 = [
        &format!("PRAGMA application_id = {}; PRAGMA user_version = 4;", i32::from_be_bytes(*b"leat")),
        include_str!("../../../adapters/sqlite/migrations/0001_log.sql"),
        include_str!("../../../adapters/sqlite/migrations/0002_groups.sql"),
        include_str!("../../../adapters/sqlite/migrations/0003_indexes.sql"),
        include_str!("../../../adapters/sqlite/migrations/0004_envelopes.sql"),
        &format_1_rows("", |digits| format!("x'{digits}'")),
    ];
    let mut connection = connect().await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format_1.concat())).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();

    let store = SqliteStore::open(&path).await.unwrap();
    let shown = sqlx::query_scalar::<_, String>(MINE).fetch_all(&mut connect().await.unwrap()).await;
    assert_eq!(shown.unwrap(), SHOWN);
    voided_rules_hide_and_are_scavenged_only_once_written_again(&store).await;
}
