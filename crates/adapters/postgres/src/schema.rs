//! Migrations. sqlx's own migrator holds a session lock, which a transaction pooler breaks.

use leat_sql::{OpenError, Users, has_users, pending_migrations, restore_voided_rules};
use sqlx::{Connection, PgConnection, Postgres};

use crate::errors;

/// A released migration is never changed.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/0001_roles.sql"),
    include_str!("../migrations/0002_log.sql"),
    include_str!("../migrations/0003_groups.sql"),
    include_str!("../migrations/0004_indexes.sql"),
    include_str!("../migrations/0005_envelopes.sql"),
    include_str!("../migrations/0006_routines.sql"),
    include_str!("../migrations/0007_retries.sql"),
    include_str!("../migrations/0008_restores.sql"),
    include_str!("../migrations/0009_times.sql"),
    include_str!("../migrations/0010_index_failures.sql"),
    include_str!("../migrations/0011_nodes.sql"),
    include_str!("../migrations/0012_scavenge.sql"),
    include_str!("../migrations/0013_gateway.sql"),
    include_str!("../migrations/0014_staged.sql"),
];

/// The current text of every routine, trigger and view. It replaces the old whenever a migration is applied, so
/// a change to it needs a new migration, which drops any routine whose signature changes.
const ROUTINES: &[&str] = &[
    include_str!("../routines/roles.sql"),
    include_str!("../routines/commit.sql"),
    include_str!("../routines/restores.sql"),
    include_str!("../routines/role_state.sql"),
    include_str!("../routines/read.sql"),
    include_str!("../routines/seek.sql"),
    include_str!("../routines/scavenge.sql"),
    include_str!("../routines/erase.sql"),
    include_str!("../routines/browse.sql"),
    include_str!("../routines/groups.sql"),
    include_str!("../routines/indexes.sql"),
    include_str!("../routines/import.sql"),
    include_str!("../routines/envelopes.sql"),
    include_str!("../routines/staging.sql"),
    include_str!("../routines/views.sql"),
];

/// The version that the migration named `log` leads to.
const LOG_VERSION: usize = 2;
pub const VERSION: usize = MIGRATIONS.len();

/// The version that the migration named `times` leads to.
const TIMES_VERSION: usize = 9;

/// Nodes that start together take turns, on a lock whose key spells "leat". The schema is created only if it is
/// missing, so that a user who owns only the schema needs no CREATE right on the database.
const PREPARE: &str = "
    SET LOCAL statement_timeout = 0;
    SET LOCAL client_min_messages = warning;
    SELECT set_config(name, '0', true) FROM pg_settings WHERE name = 'transaction_timeout';
    SET LOCAL lock_timeout = '60s';
    SET LOCAL synchronous_commit = on;
    SELECT pg_advisory_xact_lock(x'6c656174'::int);
    DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'leat') THEN CREATE SCHEMA leat; END IF;
        IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'leat' AND tablename = 'migrations') THEN
            CREATE TABLE leat.migrations (version bigint PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now());
        END IF;
    END $$";

/// Older nodes may still be serving, and they lock tables in any order. So an upgrade takes all its locks at once,
/// and gives them back whenever a wait could be a deadlock.
const LOCK_TABLES: &str = "
    DO $$ DECLARE
        tables text := (SELECT string_agg(format('leat.%I', tablename), ', ') FROM pg_tables WHERE schemaname = 'leat');
        deadline timestamptz := clock_timestamp() + interval '60 s';
    BEGIN
        SET LOCAL lock_timeout = '250ms';
        LOOP
            BEGIN
                EXECUTE 'LOCK TABLE ' || tables;
                EXIT;
            EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
                IF clock_timestamp() > deadline THEN
                    RAISE 'another transaction, such as a dump, has been using its tables for a minute';
                END IF;
                PERFORM pg_sleep(0.1);
            END;
        END LOOP;
        SET LOCAL lock_timeout = '60s';
    END $$";

/// PostgreSQL lets everyone call a function whose rights were never set, as after a restore without privileges. These
/// two run with Leat's rights.
const RESTRICT_FUNCTIONS: &str = "
    DO $$ DECLARE function regprocedure; BEGIN
        FOR function IN SELECT oid FROM pg_proc WHERE pronamespace = 'leat'::regnamespace AND prosecdef AND proacl IS NULL LOOP
            EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', function);
        END LOOP;
    END $$";

/// All pending migrations are applied in one transaction, or none.
pub async fn migrate(connection: &mut PgConnection, users: Users) -> Result<(), OpenError> {
    let mut transaction =
        connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await.map_err(failed)?;
    sqlx::raw_sql(PREPARE).execute(&mut *transaction).await.map_err(failed)?;
    let applied = sqlx::query_scalar::<_, i64>("SELECT coalesce(max(version), 0) FROM leat.migrations");
    let applied = applied.fetch_one(&mut *transaction).await.map_err(failed)?;
    let applied = usize::try_from(applied).unwrap_or(usize::MAX);
    if users == Users::Refused
        && (LOG_VERSION..=MIGRATIONS.len()).contains(&applied)
        && has_users::<Postgres>(&mut transaction, "leat.").await.map_err(failed)?
    {
        return Err(OpenError::HasUsers);
    }
    if (1..MIGRATIONS.len()).contains(&applied) {
        sqlx::raw_sql(LOCK_TABLES).execute(&mut *transaction).await.map_err(failed)?;
    }
    for (version, sql) in pending_migrations(MIGRATIONS, applied)? {
        sqlx::raw_sql(sql).execute(&mut *transaction).await.map_err(failed)?;
        let record = sqlx::query("INSERT INTO leat.migrations (version) VALUES ($1)").bind(version as i64);
        record.execute(&mut *transaction).await.map_err(failed)?;
    }
    if applied < TIMES_VERSION {
        restore_voided_rules::<Postgres>(&mut transaction, "leat.").await.map_err(failed)?;
    }
    if applied < MIGRATIONS.len() {
        for &sql in ROUTINES {
            sqlx::raw_sql(sql).execute(&mut *transaction).await.map_err(failed)?;
        }
    }
    sqlx::raw_sql(RESTRICT_FUNCTIONS).execute(&mut *transaction).await.map_err(failed)?;
    let fingerprint = sqlx::query_scalar::<_, String>("SELECT leat.fingerprint()");
    let fingerprint = fingerprint.fetch_one(&mut *transaction).await.map_err(failed)?;
    if fingerprint.contains('?') {
        tracing::warn!(
            fingerprint,
            "PostgreSQL withholds its cluster id or timeline, so a restore or a failover can go unnoticed; \
             after one, run CALL leat.mark_restored() before clients return"
        );
    }
    transaction.commit().await.map_err(failed)
}

pub fn failed(error: sqlx::Error) -> OpenError {
    OpenError::Unusable {
        problem: format!("cannot set up the schema leat ({})", errors::describe(&error)),
        advice: "connect to the primary, as a user who owns that schema or may create it",
    }
}
