//! Migrations. The file's `user_version` counts those that are applied.

use leat_sql::{OpenError, Users, has_users, pending_migrations, restore_voided_rules};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Sqlite};

/// A released migration is never changed.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_log.sql"),
    include_str!("../migrations/0002_groups.sql"),
    include_str!("../migrations/0003_indexes.sql"),
    include_str!("../migrations/0004_envelopes.sql"),
    include_str!("../migrations/0005_routines.sql"),
    include_str!("../migrations/0006_retries.sql"),
    include_str!("../migrations/0007_restores.sql"),
    include_str!("../migrations/0008_times.sql"),
    include_str!("../migrations/0009_index_failures.sql"),
    include_str!("../migrations/0010_scavenge.sql"),
    include_str!("../migrations/0011_gateway.sql"),
    include_str!("../migrations/0012_views.sql"),
];

/// The current text of every trigger and view. It replaces the old whenever a migration is applied, so a change
/// to it needs a new migration.
const ROUTINES: &[&str] = &[include_str!("../routines/triggers.sql"), include_str!("../routines/views.sql")];

pub const VERSION: usize = MIGRATIONS.len();

/// The version that the migration named `times` leads to.
const TIMES_VERSION: usize = 8;

pub const APPLICATION_ID: i32 = i32::from_be_bytes(*b"leat");

/// All pending migrations are applied in one transaction, or none. Another program's file is left as it is.
pub async fn migrate(options: &SqliteConnectOptions, users: Users) -> Result<(), OpenError> {
    let path = options.get_filename().display();
    let unusable = |cause: &dyn std::fmt::Display| OpenError::Unusable {
        problem: format!("cannot use {path} ({cause})"),
        advice: "give --db a Leat database or a new file",
    };
    let failed = |error: sqlx::Error| unusable(&error);

    let mut connection = options.connect().await.map_err(failed)?;
    let facts = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let (owner, applied, objects): (i32, i32, i64) =
        sqlx::query_as(facts).fetch_one(&mut connection).await.map_err(failed)?;
    if owner != APPLICATION_ID && (owner, applied, objects) != (0, 0, 0) {
        return Err(unusable(&"it is another program's database"));
    }
    let applied = usize::try_from(applied).unwrap_or(usize::MAX);
    let pending = pending_migrations(MIGRATIONS, applied)?;
    if users == Users::Refused
        && applied > 0
        && has_users::<Sqlite>(&mut connection, "").await.map_err(failed)?
    {
        connection.close().await.map_err(failed)?;
        return Err(OpenError::HasUsers);
    }
    sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut connection).await.map_err(failed)?;
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await.map_err(failed)?;
    for (version, sql) in pending {
        let step =
            format!("{sql}; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}");
        sqlx::raw_sql(AssertSqlSafe(step)).execute(&mut *transaction).await.map_err(failed)?;
    }
    if applied < TIMES_VERSION {
        restore_voided_rules::<Sqlite>(&mut transaction, "").await.map_err(failed)?;
    }
    if applied < MIGRATIONS.len() {
        for &sql in ROUTINES {
            sqlx::raw_sql(sql).execute(&mut *transaction).await.map_err(failed)?;
        }
    }
    transaction.commit().await.map_err(failed)?;
    connection.close().await.map_err(failed)
}
