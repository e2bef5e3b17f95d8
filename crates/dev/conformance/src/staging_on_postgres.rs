//! The staging port, which only PostgreSQL has.

use leat_app::ports::{LogStore, StagingMark, StagingStore, Swap};
use leat_domain::cluster::Role;
use leat_domain::{Commit, Head};
use leat_postgres::PostgresStore;
use leat_testkit::Database;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::fixtures::{claimed, commit_after, event, head, postgres};

async fn connect(database: &Database) -> PgConnection {
    PgConnection::connect(database.url()).await.unwrap()
}

/// A word in lower case stands for an append to that stream.
async fn run(connection: &mut PgConnection, steps: &[&str]) {
    for step in steps {
        let is_stream = step.chars().all(|letter| letter.is_ascii_lowercase());
        let sql =
            if is_stream { format!("SELECT leat.append('{step}', 'T', '1')") } else { step.to_string() };
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *connection).await.unwrap();
    }
}

/// The numbers and streams of what has committed since `mark`, which is then advanced.
async fn found(store: &PostgresStore, mark: &mut StagingMark) -> Vec<String> {
    let committed = store.find_staged(mark).await.unwrap();
    *mark = committed.mark;
    let Some(first) = committed.first else { return Vec::new() };
    let page = store.read_staged(first..=mark.last).await.unwrap();
    page.events.iter().map(|staged| format!("{} {}", staged.number, staged.stream)).collect()
}

fn moving(after: Head, number: u64, staged: &[u64]) -> Commit {
    Commit { staged: staged.into(), ..commit_after(after, vec![event("s", number - 1, number)]) }
}

#[tokio::test]
async fn a_commit_removes_its_staged_rows_and_changes_nothing_if_one_is_gone() {
    let (store, database) = postgres().await;
    run(&mut connect(&database).await, &["a", "b", "c"]).await;
    let fences = [claimed(&*store, Role::Writer).await, claimed(&*store, Role::Mover).await];
    let first = moving(head(&*store).await, 1, &[1]);
    for _ in 0..2 {
        assert_eq!(store.swap(&first, &fences).await, Ok(Swap::Committed));
    }
    assert_eq!(store.swap(&moving(first.head, 2, &[2, 1]), &fences).await, Ok(Swap::Fenced(1)));
    assert_eq!(head(&*store).await, first.head);
    assert_eq!(found(&store, &mut StagingMark::default()).await, ["2 b", "3 c"]);
}

#[tokio::test]
async fn a_transaction_that_commits_late_is_found_below_the_mark() {
    let (store, database) = postgres().await;
    let (mut late, mut mark) = (connect(&database).await, StagingMark::default());
    run(&mut late, &["BEGIN", "late", "later"]).await;
    run(&mut connect(&database).await, &["early"]).await;
    assert_eq!(found(&store, &mut mark).await, ["3 early"]);
    let fence = claimed(&*store, Role::Mover).await;
    assert_eq!(store.swap(&moving(head(&*store).await, 1, &[3]), &[fence]).await, Ok(Swap::Committed));
    assert_eq!(found(&store, &mut mark).await, [""; 0]);
    run(&mut late, &["COMMIT"]).await;
    assert_eq!(found(&store, &mut mark).await, ["1 late", "2 later"]);
}

#[tokio::test]
async fn a_restored_transaction_keeps_its_place_if_a_new_one_has_its_id() {
    let (store, database) = postgres().await;
    let collide = "UPDATE leat.staged SET transaction = pg_current_xact_id() WHERE stream = 'first'";
    run(&mut connect(&database).await, &["first", "second", "BEGIN", collide, "third", "COMMIT"]).await;
    assert_eq!(found(&store, &mut StagingMark::default()).await, ["1 first", "2 second", "3 third"]);
}
