//! A writer that appends in its own SQL transactions, beside a table of its own.

use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::time::timeout;
use uuid::Uuid;

use super::actor::Actor;
use super::history::{Append, Id, Outcome};

const STREAM: &str = "account-sql";
const PATIENCE: Duration = Duration::from_secs(4);

/// `lengths` has the row whose lock orders the writers, and `commits` the first id of each transaction that committed.
pub async fn create_tables(url: &str) {
    let tables =
        "CREATE TABLE lengths AS SELECT 0::bigint AS events; CREATE TABLE commits (id uuid PRIMARY KEY)";
    sqlx::raw_sql(tables).execute(&mut PgConnection::connect(url).await.unwrap()).await.unwrap();
}

/// It ends once all that is staged has been moved. Only its table says which transactions committed.
pub async fn write(mut actor: Actor, url: String) {
    let mut appends = Vec::new();
    let mut connection = None;
    while !actor.calm.is_cancelled() {
        let ids: Vec<Id> = (0..actor.random.usize(1..=3)).map(|_| actor.random.u128(1..)).collect();
        let mut append = Append { stream: STREAM.into(), ids, at: None, outcome: Outcome::Refused };
        let commits = actor.random.u8(..5) > 0;
        let attempt = async {
            let mut open = match connection.take() {
                Some(open) => open,
                None => PgConnection::connect(&url).await?,
            };
            transact(&mut open, &mut append, commits).await?;
            connection = Some(open);
            Ok::<_, sqlx::Error>(())
        };
        _ = timeout(PATIENCE, attempt).await;
        appends.push(append);
        actor.pause(100).await;
    }

    let mut connection = PgConnection::connect(&url).await.unwrap();
    // The lock waits for a transaction whose client has given up.
    sqlx::raw_sql("SELECT FROM lengths FOR UPDATE").execute(&mut connection).await.unwrap();
    let committed: Vec<Uuid> =
        sqlx::query_scalar("SELECT id FROM commits").fetch_all(&mut connection).await.unwrap();
    assert!(!committed.is_empty());
    for append in appends.iter_mut().filter(|append| committed.contains(&Uuid::from_u128(append.ids[0]))) {
        append.outcome = Outcome::Acknowledged(None);
    }
    actor.history().appends.extend(appends);
    for _ in 0..1_000 {
        let is_waiting = sqlx::query_scalar::<_, bool>("SELECT EXISTS (SELECT FROM leat.staged)");
        if !is_waiting.fetch_one(&mut connection).await.unwrap() {
            return;
        }
        actor.pause(100).await;
    }
    panic!("staged events were never moved");
}

async fn transact(connection: &mut PgConnection, append: &mut Append, commits: bool) -> sqlx::Result<()> {
    let mut transaction = connection.begin().await?;
    let first = sqlx::query("INSERT INTO commits VALUES ($1)").bind(Uuid::from_u128(append.ids[0]));
    first.execute(&mut *transaction).await?;
    let lock = sqlx::query_scalar::<_, i64>("UPDATE lengths SET events = events + $1 RETURNING events - $1");
    append.at = Some(lock.bind(append.ids.len() as i64).fetch_one(&mut *transaction).await? as u64);
    for &id in &append.ids {
        let call =
            sqlx::query("SELECT leat.append($1, 'Happened', jsonb_build_object('even', $2), id => $3)");
        call.bind(STREAM)
            .bind(id.is_multiple_of(2))
            .bind(Uuid::from_u128(id))
            .execute(&mut *transaction)
            .await?;
    }
    if commits { transaction.commit().await } else { transaction.rollback().await }
}
