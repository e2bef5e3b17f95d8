use leat_testkit::Database;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, SqliteConnection};
use tempfile::TempDir;

/// An empty store, removed when dropped.
pub enum Store {
    Sqlite(TempDir),
    Postgres(Database),
}

impl Store {
    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::with_prefix("leat-").unwrap())
    }

    pub async fn postgres() -> Self {
        Self::Postgres(Database::create().await)
    }

    /// A second, empty store of the same kind.
    pub async fn another(&self) -> Self {
        match self {
            Self::Sqlite(_) => Self::sqlite(),
            Self::Postgres(_) => Self::postgres().await,
        }
    }

    /// Runs a statement, and returns the last column of its rows, which must be text. On SQLite, the schema's
    /// name is dropped from it.
    pub async fn query(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Sqlite(_) => {
                let mut connection = SqliteConnection::connect(&self.url()).await.unwrap();
                let rows =
                    sqlx::raw_sql(AssertSqlSafe(sql.replace("leat.", ""))).fetch_all(&mut connection).await;
                connection.close().await.unwrap();
                rows.unwrap().iter().map(|row| row.get(row.len() - 1)).collect()
            }
            Self::Postgres(_) => {
                let mut connection = PgConnection::connect(&self.url()).await.unwrap();
                let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await;
                rows.unwrap().iter().map(|row| row.get(row.len() - 1)).collect()
            }
        }
    }

    /// The lines of the plan for a query.
    pub async fn plan(&self, sql: &str) -> Vec<String> {
        let explain = if matches!(self, Self::Sqlite(_)) { "EXPLAIN QUERY PLAN" } else { "EXPLAIN" };
        self.query(&format!("{explain} {sql}")).await
    }

    /// The value for `--db`.
    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(directory) => format!("sqlite://{}/leat.db", directory.path().display()),
            Self::Postgres(database) => database.url().to_owned(),
        }
    }
}
