//! The checks at the start that the server, and any pooler in front of it, suit Leat.

use std::time::Duration;

use leat_sql::OpenError;
use sqlx::PgConnection;

use crate::connector::Connector;
use crate::errors;
use crate::hosts::Host;

const SERVER_VERSION_MIN: i32 = 15_0000;
/// A pooler that has no second session to give makes its client wait.
const SECOND_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns a description of the database.
pub async fn check(connection: &mut PgConnection, host: &Host) -> Result<String, OpenError> {
    let facts = "SELECT current_setting('server_version_num')::int, current_setting('server_encoding'),
                        pg_is_in_recovery(), current_database()::text, current_setting('statement_timeout')";
    let (version, encoding, is_standby, database, statement_timeout): (i32, String, bool, String, String) =
        sqlx::query_as(facts).fetch_one(connection).await.map_err(|error| unusable(&error))?;
    let major = version / 1_0000;
    if version < SERVER_VERSION_MIN {
        let problem = format!("the server is PostgreSQL {major}");
        return Err(OpenError::Unusable { problem, advice: "use 15 or newer" });
    }
    if is_standby {
        return Err(OpenError::Unusable {
            problem: "the server is a standby".into(),
            advice: "connect to the primary",
        });
    }
    // In any other encoding, one stream name that cannot be converted would fail its whole batch.
    if encoding != "UTF8" && encoding != "SQL_ASCII" {
        let problem = format!("the database's encoding is {encoding}");
        return Err(OpenError::Unusable { problem, advice: "use a database created with ENCODING 'UTF8'" });
    }
    if statement_timeout != "0" {
        tracing::warn!(
            statement_timeout,
            "a statement_timeout applies to Leat, and can stop large appends; take it out of --db or, \
             behind a pooler, run ALTER ROLE ... SET statement_timeout = 0 for Leat's role"
        );
    }
    Ok(format!("the database {database:?} of PostgreSQL {major} at {host}"))
}

/// Call this after [`check`], while its connection is open. sqlx names each connection's first statement alike, so
/// this one is refused if a pooler gives both connections one session and does not keep their statements apart. Found
/// out later, that could have run one statement in place of another.
///
/// Returns the second connection, if the server had room for one.
pub async fn check_prepared_statements(connector: &Connector) -> Result<Option<PgConnection>, OpenError> {
    let Ok(mut second) = connector.connect().await else { return Ok(None) };
    match errors::within(SECOND_ANSWER_TIMEOUT, sqlx::query("SELECT 1").execute(&mut second)).await {
        Ok(_) => Ok(Some(second)),
        Err(error) if errors::mixes_up_statements(&error) => Err(unusable(&error)),
        Err(_) => Ok(None),
    }
}

fn unusable(error: &sqlx::Error) -> OpenError {
    OpenError::Unusable {
        problem: format!("cannot query PostgreSQL ({})", errors::describe(error)),
        advice: "check what --db leads to",
    }
}
