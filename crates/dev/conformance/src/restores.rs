use std::fs;
use std::path::Path;
use std::sync::Arc;

use leat_app::ports::{Lineage, LogStore, Store, Swap};
use leat_domain::*;
use leat_postgres::PostgresStore;
use leat_sqlite::SqliteStore;
use leat_testkit::Cluster;
use tempfile::TempDir;
use uuid::Uuid;

use crate::fixtures::*;

crate::on_every_store!(of_rival_jumps_one_is_made_and_the_log_goes_on_from_it);

async fn of_rival_jumps_one_is_made_and_the_log_goes_on_from_it(store: Arc<impl Store>) {
    let before = put(&*store, vec![event("s", 0, 1), event("s", 1, 2)]).await.head;
    let jump = |last_jump: u64, to: u64| store.jump(position(last_jump), position(to), Uuid::new_v4());
    jump(0, 2).await.unwrap();
    assert_eq!(store.jumps().await, Ok(Jumps::default()));

    assert_eq!(tokio::join!(jump(0, 50), jump(0, 60)), (Ok(()), Ok(())));
    let end = store.head(Some(before)).await.unwrap();
    assert!([50, 60].contains(&number(end.last_jump)));
    assert_eq!(
        (end.head.position, end.lineage, end.is_relocated),
        (end.last_jump, Lineage::Continued, false)
    );
    assert_eq!(end.head.created, before.created);
    assert_eq!(store.swap(&commit_after(before, vec![event("s", 2, 3)]), &[]).await, Ok(Swap::Conflict));

    put(&*store, vec![event("s", 2, 61)]).await;
    jump(number(end.last_jump), 90).await.unwrap();
    let expected =
        vec![Jump { from: position(2), to: end.last_jump }, Jump { from: position(61), to: position(90) }];
    assert_eq!(store.jumps().await, Ok(Jumps(expected)));
    assert_eq!(store.count_through(&[2, 30, 61, 90].map(position)).await, Ok(vec![2, 2, 3, 3]));
}

/// Also jumps if it is, as a node would.
async fn was_relocated(store: &impl LogStore) -> bool {
    let end = store.head(None).await.unwrap();
    if end.is_relocated {
        store.jump(end.last_jump, Position(end.head.position.0 + 10), Uuid::new_v4()).await.unwrap();
        assert!(!store.head(None).await.unwrap().is_relocated);
    }
    end.is_relocated
}

/// Opens the file, adds an event, and closes it.
async fn run_on(file: &Path) -> bool {
    let store = SqliteStore::open(file).await.unwrap();
    let was_relocated = was_relocated(&store).await;
    let next = head(&store).await.position.0 + 1;
    put(&store, vec![event("s", next, next)]).await;
    store.close().await;
    was_relocated
}

#[tokio::test]
async fn sqlite_notices_a_file_that_was_restored_or_moved() {
    let folder = TempDir::new().unwrap();
    let [file, backup, moved] = ["leat.db", "backup.db", "moved.db"].map(|name| folder.path().join(name));
    assert!(!run_on(&file).await);
    fs::copy(&file, &backup).unwrap();
    assert!(!run_on(&file).await, "a restart");

    fs::copy(&backup, &file).unwrap();
    // A start that ends before it has jumped must not hide the restore from the next.
    SqliteStore::open(&file).await.unwrap().close().await;
    assert!(run_on(&file).await, "a backup was copied over the file");
    assert!(!run_on(&file).await);

    fs::remove_file(file.with_added_extension("lock")).unwrap();
    assert!(run_on(&file).await, "the lock file was removed");

    fs::copy(&file, &moved).unwrap();
    fs::copy(file.with_added_extension("lock"), moved.with_added_extension("lock")).unwrap();
    assert!(run_on(&moved).await, "both files were copied");

    fs::remove_file(&file).unwrap();
    assert!(!run_on(&file).await, "a new log beside an old lock file");
}

#[tokio::test]
async fn postgres_notices_a_restore_or_a_promotion_for_a_user_who_owns_only_the_schema() {
    let mut cluster = Cluster::create(&[]).unwrap();
    cluster.psql("CREATE ROLE tenant LOGIN; CREATE SCHEMA leat AUTHORIZATION tenant").unwrap();
    let relocated = async |cluster: &Cluster, database: &str| {
        let store =
            PostgresStore::open(&format!("{}?user=tenant&dbname={database}", cluster.url())).await.unwrap();
        was_relocated(&store).await
    };
    assert!(!relocated(&cluster, "postgres").await);
    cluster.psql("VACUUM FULL leat.commits, leat.location").unwrap();
    cluster.crash().unwrap();
    cluster.start().unwrap();
    assert!(!relocated(&cluster, "postgres").await, "a vacuum and a crash");

    cluster.psql("CREATE DATABASE copy TEMPLATE postgres").unwrap();
    assert!(relocated(&cluster, "copy").await, "another database");

    let standby = cluster.standby().unwrap();
    standby.psql("SELECT pg_promote()").unwrap();
    assert!(relocated(&standby, "postgres").await, "a promotion");

    cluster.psql("CALL leat.mark_restored()").unwrap();
    assert!(relocated(&cluster, "postgres").await, "an operator's word");

    cluster.psql("REVOKE EXECUTE ON FUNCTION pg_control_system, pg_current_wal_lsn FROM PUBLIC").unwrap();
    assert!(relocated(&cluster, "postgres").await);
    assert!(!relocated(&cluster, "postgres").await, "it works without the system functions");
}
