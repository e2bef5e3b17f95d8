//! A PostgreSQL database as the source of an import: Leat's own, or Message DB's.

mod message_db;

use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use leat_app::ports::{ImportError, ImportSource, StoreError};
use leat_domain::import::Choices;
use leat_sql::{Columns, LeatSource, OpenError, Snapshots};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, PgConnection, Postgres};

use self::message_db::MessageDb;
use crate::connector::Connector;
use crate::errors::{classify, within};
use crate::url::DatabaseUrl;

const QUERY_TIMEOUT: Duration = Duration::from_secs(120);
/// The schema version of format 2.
const OLDEST_VERSION: usize = 10;

/// What a database can hold that an import can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceSchema {
    Leat,
    MessageDb,
}

/// Tells by its schema what the database holds. `schema` is needed only if it has both.
pub async fn open_source(
    url: &str,
    schema: Option<SourceSchema>,
    choices: Choices,
) -> Result<Box<dyn ImportSource>, ImportError> {
    let refused = |cause: &str| Err(ImportError::Refused(cause.into()));
    let mut reader = Reader::new(url)
        .map_err(|error| ImportError::Refused(error.to_string().replace("--db", "SOURCE")))?;
    let schemas = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'leat' AND tablename = 'log'),
                          EXISTS (SELECT FROM pg_tables WHERE schemaname = 'message_store' AND tablename = 'messages')";
    let found = async {
        let row = reader.row(schemas).await?;
        Ok((row.flag(0)?, row.flag(1)?))
    };
    let (has_leat, has_message_db) = found.await.map_err(ImportError::of_source)?;
    let is_wanted = |kind| schema.is_none_or(|schema| schema == kind);
    match (has_leat && is_wanted(SourceSchema::Leat), has_message_db && is_wanted(SourceSchema::MessageDb)) {
        (true, true) => refused(
            "the source has both Leat's schema and Message DB's; give --schema leat or --schema message_store",
        ),
        (false, false) if has_leat || has_message_db => {
            refused("the source lacks the schema that --schema names, and has the other one")
        }
        (false, true) => Ok(Box::new(MessageDb::new(reader, choices))),
        (true, false) if choices == Choices::default() => Ok(Box::new(LeatSource::new(reader))),
        (true, false) => refused(leat_sql::TAKES_NO_CHOICES),
        (false, false) => refused(
            "the source has neither Leat's schema leat nor Message DB's message_store; check the database's name",
        ),
    }
}

/// One connection, which is dropped after any failure.
struct Reader {
    connector: Connector,
    location: String,
    connection: Option<PgConnection>,
    is_in_snapshot: bool,
}

impl Reader {
    fn new(url: &str) -> Result<Self, OpenError> {
        let url = DatabaseUrl::parse(url)?;
        let options = url.options(&url.hosts[0])?;
        let database = options.get_database().unwrap_or(options.get_username());
        let location = format!("postgres://{}/{database}", url.hosts[0]);
        Ok(Self { connector: Connector::new(url), location, connection: None, is_in_snapshot: false })
    }

    async fn take(&mut self) -> Result<PgConnection, StoreError> {
        match self.connection.take() {
            Some(connection) => Ok(connection),
            None => self.connector.connect().await.map_err(|error| StoreError::Unavailable(error.cause)),
        }
    }

    async fn fetch(&mut self, query: Query<'_, Postgres, PgArguments>) -> Result<Vec<PgRow>, StoreError> {
        let mut connection = self.take().await?;
        let rows = within(QUERY_TIMEOUT, query.fetch_all(&mut connection))
            .await
            .map_err(|error| classify(&error))?;
        self.connection = Some(connection);
        Ok(rows)
    }

    /// For a query that gives exactly one row.
    async fn row(&mut self, sql: &str) -> Result<PgRow, StoreError> {
        self.rows(sql, &[]).await?.pop().ok_or_else(|| StoreError::Damaged("a query gave no row".into()))
    }
}

#[async_trait]
impl Snapshots for Reader {
    type Row = PgRow;
    const SCHEMA: &'static str = "leat.";
    const VERSIONS: RangeInclusive<usize> = OLDEST_VERSION..=crate::schema::VERSION;
    const VERSION: &'static str = "SELECT max(version) FROM leat.migrations";
    const TABLES: &'static str = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'leat'";
    const EVENTS: &'static str = "
        SELECT position, stream, revision, created, category_ordinal, type_ordinal, id, type, is_json, data, metadata,
               originator, sequence, expires, NULL::bigint, NULL::bigint, NULL::bigint, NULL::bigint
        FROM leat.log WHERE position > $1 AND position <= $2 ORDER BY position";

    fn location(&self) -> String {
        self.location.clone()
    }

    async fn begin(&mut self) -> Result<(), StoreError> {
        let is_in_snapshot = self.is_in_snapshot && self.connection.is_some();
        let mut connection = self.take().await?;
        // Row security would hide rows in silence. Turned off, it fails the query instead.
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL row_security = off;
                     SET LOCAL idle_in_transaction_session_timeout = '10min'";
        let sql = if is_in_snapshot { format!("ROLLBACK; {begin}") } else { begin.to_owned() };
        let begin = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection);
        within(QUERY_TIMEOUT, begin).await.map_err(|error| classify(&error))?;
        self.is_in_snapshot = true;
        self.connection = Some(connection);
        Ok(())
    }

    async fn rows(&mut self, sql: &str, numbers: &[i64]) -> Result<Vec<PgRow>, StoreError> {
        self.fetch(numbers.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, &number| query.bind(number)))
            .await
    }

    async fn rows_by_key(&mut self, sql: &str, role: &str, key: &[u8]) -> Result<Vec<PgRow>, StoreError> {
        self.fetch(sqlx::query(AssertSqlSafe(sql)).bind(role).bind(key)).await
    }

    async fn is_relocated(&mut self) -> Result<bool, StoreError> {
        self.row("SELECT fingerprint <> leat.fingerprint() FROM leat.location").await?.flag(0)
    }
}
