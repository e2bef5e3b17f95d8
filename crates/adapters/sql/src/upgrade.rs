//! The parts of an upgrade that are the same on both stores, and that a migration cannot do.

use leat_domain::access::USERS_STREAM;
use leat_domain::{ContentType, Retention};
use sqlx::{Database, Encode, Executor, FromRow, IntoArguments, Type};

const PAGE_STREAMS: i64 = 256;

/// A stream's id and name, and the JSON of its newest metadata.
type Candidate = (i64, String, Vec<u8>);

/// Restores retention rules that an older release ignored, because one rule in the metadata was not a plain integer.
/// They hide events from now on, but are marked as unconfirmed, so that no scavenge deletes events because of them.
///
/// `schema` is the prefix of the tables' names.
pub async fn restore_voided_rules<DB: Database>(
    connection: &mut DB::Connection,
    schema: &'static str,
) -> sqlx::Result<()>
where
    DB::Arguments: IntoArguments<DB>,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> Candidate: FromRow<'r, DB::Row>,
    for<'q> i64: Encode<'q, DB> + Type<DB>,
    for<'q> Option<i64>: Encode<'q, DB> + Type<DB>,
{
    // `$settings` is skipped: its events must never be hidden, and such metadata on it was accepted only because it had
    // no effect.
    let candidates = format!(
        "SELECT s.id, s.name, log.data FROM {schema}streams s
         JOIN {schema}streams metadata ON metadata.name = '$$' || s.name
         JOIN {schema}log ON log.stream_id = metadata.id AND log.revision = s.last_metadata AND log.is_json
         WHERE s.id > $1 AND s.last_metadata IS NOT NULL AND s.name <> '$settings'
           AND s.truncate_before = 0 AND s.max_count IS NULL AND s.max_age IS NULL
         ORDER BY s.id LIMIT $2"
    );
    let restore = format!(
        "UPDATE {schema}streams SET truncate_before = $1, max_count = $2, max_age = $3, has_unconfirmed_rules = true
         WHERE id = $4"
    );
    let mut after = 0;
    loop {
        let query = sqlx::query_as::<DB, Candidate>(sqlx::AssertSqlSafe(candidates.as_str()));
        let page = query.bind(after).bind(PAGE_STREAMS).fetch_all(&mut *connection).await?;
        if page.is_empty() {
            return Ok(());
        }
        for (id, stream, metadata) in page {
            after = id;
            let rules = Retention::from_metadata(ContentType::Json, &metadata);
            if rules == Retention::default() {
                continue;
            }
            sqlx::query::<DB>(sqlx::AssertSqlSafe(restore.as_str()))
                .bind(rules.truncate_before.signed())
                .bind(rules.max_count)
                .bind(rules.max_age_seconds)
                .bind(id)
                .execute(&mut *connection)
                .await?;
            tracing::warn!(
                ?stream,
                "this stream's metadata was ignored until now, and hides events from here on; a scavenge removes \
                 them once you have written the metadata again"
            );
        }
    }
}

/// Whether a user was ever created. It works on every released schema, so it can be asked before a migration.
pub async fn has_users<DB: Database>(
    connection: &mut DB::Connection,
    schema: &'static str,
) -> sqlx::Result<bool>
where
    DB::Arguments: IntoArguments<DB>,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> (Option<i64>,): FromRow<'r, DB::Row>,
    for<'q> &'q str: Encode<'q, DB> + Type<DB>,
{
    let last = format!(
        "SELECT max(revision) FROM {schema}log WHERE stream_id = (SELECT id FROM {schema}streams WHERE name = $1)"
    );
    let query = sqlx::query_as::<DB, (Option<i64>,)>(sqlx::AssertSqlSafe(last)).bind(USERS_STREAM);
    let (last,) = query.fetch_one(connection).await?;
    Ok(last.is_some())
}
