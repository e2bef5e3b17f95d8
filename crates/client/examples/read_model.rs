//! A read model that counts each event exactly once, however often it is killed: its position is stored in the same
//! transaction as its rows. It sums the `total` of orders into the PostgreSQL database in `DATABASE_URL`.

use std::error::Error;

use futures_util::TryStreamExt;
use leat_client::{Client, Follow, Start};
use sqlx::{Connection, PgConnection};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS order_totals (stream text PRIMARY KEY, total bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS checkpoints (name text PRIMARY KEY, next bigint NOT NULL);
    INSERT INTO checkpoints VALUES ('order_totals', 0) ON CONFLICT DO NOTHING";
const ADVANCE: &str = "UPDATE checkpoints SET next = $1 WHERE name = 'order_totals' AND next = $2";
const ADD: &str = "
    INSERT INTO order_totals VALUES ($1, $2) ON CONFLICT (stream) DO UPDATE SET total = order_totals.total + $2";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::connect(&std::env::var("LEAT_URL").unwrap_or("quic://127.0.0.1".into())).await?;
    let mut database = PgConnection::connect(&std::env::var("DATABASE_URL")?).await?;
    sqlx::raw_sql(TABLES).execute(&mut database).await?;
    // The lock waits for the last transaction of a killed run, which may still commit.
    let saved = sqlx::query_scalar("SELECT next FROM checkpoints WHERE name = 'order_totals' FOR UPDATE");
    let mut next: i64 = saved.fetch_one(&mut database).await?;

    let mut entries = client.follow(Follow::new("$idx-ce-order").start(Start::At(next.try_into()?)));
    while let Some(entry) = entries.try_next().await? {
        let order: serde_json::Value = serde_json::from_slice(&entry.event.data)?;
        let before = std::mem::replace(&mut next, (entry.offset + 1).try_into()?);

        let mut transaction = database.begin().await?;
        if sqlx::query(ADVANCE).bind(next).bind(before).execute(&mut *transaction).await?.rows_affected() == 0
        {
            return Err("another copy of this program has moved the checkpoint".into());
        }
        let total = order["total"].as_i64().unwrap_or(0);
        sqlx::query(ADD).bind(&entry.event.stream).bind(total).execute(&mut *transaction).await?;
        transaction.commit().await?;
    }
    Ok(())
}
