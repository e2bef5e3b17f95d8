//! Another Leat's file as the source of an import. Its server can go on running.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use leat_app::ports::{ImportError, ImportSource, StoreError};
use leat_domain::import::Choices;
use leat_sql::{LeatSource, Snapshots, TAKES_NO_CHOICES};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, SqliteConnection};

use crate::{classify, restores, schema};

/// The schema version of format 2.
const OLDEST_VERSION: usize = 9;

pub async fn open_source(path: &Path, choices: Choices) -> Result<Box<dyn ImportSource>, ImportError> {
    if choices != Choices::default() {
        return Err(ImportError::Refused(TAKES_NO_CHOICES.into()));
    }
    let unreadable = |cause: &dyn std::fmt::Display| {
        ImportError::Refused(format!("cannot read {} ({cause})", path.display()))
    };
    let path = path.canonicalize().map_err(|error| unreadable(&error))?;
    let options = SqliteConnectOptions::new().filename(&path).read_only(true).disable_statement_logging();
    let mut connection = options.connect().await.map_err(|error| unreadable(&error))?;
    let owner = sqlx::query_scalar::<_, i32>("PRAGMA application_id").fetch_one(&mut connection).await;
    if owner.map_err(|error| unreadable(&error))? != schema::APPLICATION_ID {
        return Err(unreadable(&"it is no database of Leat's"));
    }
    let fingerprint = restores::fingerprint(&path).map_err(|error| unreadable(&error))?;
    Ok(Box::new(LeatSource::new(Reader { path, fingerprint, connection, is_in_snapshot: false })))
}

struct Reader {
    path: PathBuf,
    fingerprint: String,
    connection: SqliteConnection,
    is_in_snapshot: bool,
}

#[async_trait]
impl Snapshots for Reader {
    type Row = SqliteRow;
    const SCHEMA: &'static str = "";
    const VERSIONS: RangeInclusive<usize> = OLDEST_VERSION..=schema::VERSION;
    const VERSION: &'static str = "PRAGMA user_version";
    const TABLES: &'static str =
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'";
    const EVENTS: &'static str = "
        SELECT e.position, s.name, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, t.name, e.is_json,
               e.data, e.metadata, e.originator, e.sequence, e.expires, NULL, NULL, NULL, NULL
        FROM log e CROSS JOIN streams s ON s.id = e.stream_id CROSS JOIN types t ON t.id = e.type_id
        WHERE e.position > $1 AND e.position <= $2 ORDER BY e.position";

    fn location(&self) -> String {
        format!("sqlite://{}", self.path.display())
    }

    async fn begin(&mut self) -> Result<(), StoreError> {
        if std::mem::take(&mut self.is_in_snapshot) {
            // It fails if an error has ended the transaction already.
            _ = sqlx::raw_sql("ROLLBACK").execute(&mut self.connection).await;
        }
        sqlx::raw_sql("BEGIN").execute(&mut self.connection).await.map_err(classify)?;
        self.is_in_snapshot = true;
        Ok(())
    }

    async fn rows(&mut self, sql: &str, numbers: &[i64]) -> Result<Vec<SqliteRow>, StoreError> {
        let query = numbers.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, &number| query.bind(number));
        query.fetch_all(&mut self.connection).await.map_err(classify)
    }

    async fn rows_by_key(&mut self, sql: &str, role: &str, key: &[u8]) -> Result<Vec<SqliteRow>, StoreError> {
        let query = sqlx::query(AssertSqlSafe(sql)).bind(role).bind(key);
        query.fetch_all(&mut self.connection).await.map_err(classify)
    }

    async fn is_relocated(&mut self) -> Result<bool, StoreError> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM location WHERE fingerprint <> ?)");
        query.bind(&self.fingerprint).fetch_one(&mut self.connection).await.map_err(classify)
    }
}
