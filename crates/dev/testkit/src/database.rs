use anyhow::{Context, Result};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;
use uuid::Uuid;

use crate::POSTGRES_URL_VARIABLE;

/// A new, empty database on the tests' shared PostgreSQL server. It is removed when dropped.
pub struct Database {
    server_url: String,
    name: String,
    url: Url,
}

impl Database {
    /// Panics if there is no server: a test that needs one must fail, not pass unrun.
    pub async fn create() -> Self {
        Self::try_create().await.unwrap_or_else(|error| panic!("{error:#}"))
    }

    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    async fn try_create() -> Result<Self> {
        let server_url = std::env::var(POSTGRES_URL_VARIABLE).with_context(|| {
            format!("this test needs PostgreSQL: run `cargo xtask test`, or set {POSTGRES_URL_VARIABLE}")
        })?;
        let name = format!("leat_test_{}", Uuid::new_v4().simple());
        let mut url =
            Url::parse(&server_url).with_context(|| format!("{POSTGRES_URL_VARIABLE} is no URL"))?;
        url.set_path(&name);
        // Nobody can be connected to template0, which would make the copy fail.
        execute(&server_url, format!("CREATE DATABASE {name} TEMPLATE template0"))
            .await
            .with_context(|| format!("cannot create a database on the server in {POSTGRES_URL_VARIABLE}"))?;
        Ok(Self { server_url, name, url })
    }

    fn remove(&self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(execute(&self.server_url, format!("DROP DATABASE {} WITH (FORCE)", self.name)))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // On a thread of its own, because a runtime cannot start inside the test's.
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(|| self.remove()).join()) {
            eprintln!("could not drop the database {}: {error:#}", self.name);
        }
    }
}

async fn execute(url: &str, sql: String) -> Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
    Ok(connection.close().await?)
}
