//! From real Message DB, which npm installs.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{Following, import, refused};
use crate::harness::client::*;
use crate::harness::{Server, Store, on_both_stores, run};

on_both_stores!(rows_that_commit_out_of_order_are_not_lost);

const PACKAGE: &str = "@eventide/message-db@1.3.1";
/// What its installer runs to be able to write. That script would also make a role for the whole server.
const SCRIPTS: [&str; 11] = [
    "schema/message-store",
    "extensions/pgcrypto",
    "tables/messages",
    "functions/hash-64",
    "functions/category",
    "functions/acquire-lock",
    "functions/stream-version",
    "functions/write-message",
    "indexes/messages-id",
    "indexes/messages-stream",
    "indexes/messages-category",
];

async fn install() -> Store {
    static TEXTS: OnceLock<[String; SCRIPTS.len()]> = OnceLock::new();
    let texts = TEXTS.get_or_init(|| {
        let folder = tempfile::tempdir().unwrap();
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--prefix=.", PACKAGE]).current_dir(&folder);
        let output = npm.output().expect("this test needs npm");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let scripts = folder.path().join("node_modules/@eventide/message-db/database");
        SCRIPTS.map(|script| std::fs::read_to_string(scripts.join(format!("{script}.sql"))).unwrap())
    });
    let store = Store::postgres().await;
    let mut connection = connect(&store).await;
    for text in texts {
        execute(&mut connection, text).await;
    }
    store
}

async fn connect(store: &Store) -> PgConnection {
    let mut connection = PgConnection::connect(&store.url()).await.unwrap();
    execute(&mut connection, "SET search_path = message_store, public").await;
    connection
}

async fn execute(connection: &mut PgConnection, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.unwrap();
}

fn write(stream: &str, data: &str) -> String {
    format!(
        "SELECT write_message(gen_random_uuid()::varchar, '{stream}', 'Placed', {data}, '{{\"by\": \"é\"}}')"
    )
}

#[test]
fn messages_that_are_stored_small_and_read_large_fit_their_pages() {
    run(async {
        let source = install().await;
        let large = write("order-1", "to_jsonb(repeat('x', 1 << 20))");
        execute(&mut connect(&source).await, &format!("{large} FROM generate_series(1, 34)")).await;
        let report = import(&source.url(), &Store::sqlite(), &["--dry-run"]).await;
        assert_eq!(report["events"], 34);
    });
}

#[test]
fn a_database_that_holds_both_is_not_guessed_at() {
    run(async {
        let both = install().await;
        execute(&mut connect(&both).await, &write("order-1", "'{}'")).await;
        import(&both.url(), &both, &[]).await;
        append(&Server::start(&both).await.client(), "order-1", 1).await;
        refused(&both.url(), &Store::sqlite(), &[], "give --schema").await;
        for (schema, events) in [("leat", 2), ("message_store", 1)] {
            assert_eq!(import(&both.url(), &Store::sqlite(), &["--schema", schema]).await["events"], events);
        }
    });
}

async fn rows_that_commit_out_of_order_are_not_lost(store: &Store) {
    let source = install().await;
    let (mut quick, mut slow) = (connect(&source).await, connect(&source).await);
    execute(&mut quick, &[write("order-1", "NULL"), write("order-1", "'null'")].join(";")).await;
    let mut following = Following::start(&source.url(), store);
    following.reaches(2).await;

    execute(&mut slow, &format!("BEGIN; {}", write("slow-1", "'{}'"))).await;
    execute(&mut quick, &write("order-1", "'{}'")).await;
    assert_eq!(following.until(|line| line["waits_for"].is_string()).await["position"], 2);
    execute(&mut slow, "COMMIT").await;
    following.reaches(4).await;

    let is_done = Arc::new(AtomicBool::new(false));
    let mut writers = tokio::task::JoinSet::new();
    for writer in 0..4 {
        let (mut connection, is_done) = (connect(&source).await, is_done.clone());
        writers.spawn(async move {
            while !is_done.load(Ordering::Relaxed) {
                let write = write(&format!("c{writer}-{}", fastrand::u8(..5)), "'{\"b\": 1.50, \"a\": []}'");
                let end = if fastrand::u8(..8) == 0 { "ROLLBACK" } else { "COMMIT" };
                execute(&mut connection, &format!("BEGIN; {write}; SELECT pg_sleep(random() / 50); {end}"))
                    .await;
            }
        });
    }
    following.reaches(100).await;
    following.kill().await;
    refused(&source.url(), store, &[], "still being written").await;
    let backup = Store::sqlite();
    assert_eq!(import(&source.url(), &backup, &["--snapshot"]).await["outcome"], "finished");
    is_done.store(true, Ordering::Relaxed);
    writers.join_all().await;

    execute(&mut quick, &write("$odd-1", "'{}'")).await;
    refused(&source.url(), store, &[], "starts with $").await;
    import(&source.url(), store, &["--skip", "$odd"]).await;
    let expected = source.query(
        "SELECT concat_ws('|', global_position, stream_name, position, id, type, (extract(epoch FROM time) * 1e7)::bigint,
                          (data IS NOT NULL)::text, coalesce(data::text, ''), metadata)
         FROM message_store.messages WHERE stream_name <> '$odd-1' ORDER BY global_position",
    );
    let server = Server::start(store).await;
    let copied = read_index(&server.client(), "$idx-all").await;
    let copied = copied.iter().map(|event| event.get_original_event()).map(|event| {
        let [data, metadata] =
            [&event.data, &event.custom_metadata].map(|bytes| String::from_utf8_lossy(bytes));
        let (position, stream, created) =
            (event.position.commit, event.stream_id(), &event.metadata["created"]);
        format!(
            "{position}|{stream}|{}|{}|{}|{created}|{}|{data}|{metadata}",
            event.revision, event.id, event.event_type, event.is_json
        )
    });
    assert_eq!(copied.collect::<Vec<_>>(), expected.await);
}
