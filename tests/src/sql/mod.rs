//! What users do with SQL: append in their own transactions, query the views, and keep read models.

mod appending;
mod erasure;
mod read_model;
mod rights;
mod views;

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::harness::client::{labels, read_all};
use crate::harness::{Server, Store, eventually};

const MANUAL: &str = include_str!("../../../docs/sql.md");

/// The manual's block of SQL that holds `text`.
fn documented(text: &str) -> &'static str {
    let mut blocks = MANUAL.split("```sql\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    blocks.find(|block| block.contains(text)).unwrap()
}

pub struct Session(PgConnection);

impl Session {
    pub async fn open(url: &str) -> Self {
        Self(PgConnection::connect(url).await.unwrap())
    }

    async fn try_run(&mut self, sql: &str) -> Result<(), String> {
        let outcome = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.0).await;
        outcome.map(drop).map_err(|error| error.to_string())
    }

    async fn run(&mut self, sql: &str) {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    pub async fn refused(&mut self, sql: &str, cause: &str) {
        let error = self.try_run(sql).await.expect_err(sql);
        assert!(error.contains(cause), "{sql}: {error}");
    }

    /// One event for each stream, in this order.
    pub async fn append(&mut self, streams: &[&str]) {
        for stream in streams {
            self.run(&format!("SELECT leat.append('{stream}', 'T', '{{}}')")).await;
        }
    }
}

/// The log, once every transaction that has committed is in it.
pub async fn moved(store: &Store, server: &Server) -> Vec<String> {
    let is_empty = async || store.query("SELECT stream FROM leat.staged LIMIT 1").await.is_empty();
    eventually("the staged events are moved", is_empty).await;
    labels(&read_all(&server.client()).await)
}
