//! Reads that apply a stream's rules, or search for an ordinal, in one statement.
//!
//! The rules here only spare the transfer of hidden events: the server still checks each row.

use leat_app::ports::{FoundOrdinal, StoreError, StreamPage, StreamRead, Subset};
use leat_domain::{Direction, Ordinal, Revision, Timestamp};
use leat_sql::{EXPIRED_ROWS_MAX, add_stream_row, ordinal_row};
use sqlx::{AssertSqlSafe, SqliteConnection, SqlitePool};

use crate::classify;

/// The last revision of the stream `s`. SQLite's `max` of several values is null if one is, hence the -1.
const LAST: &str = "nullif(max(coalesce(s.scavenged, -1), coalesce((SELECT max(revision) FROM log WHERE stream_id = s.id), -1)), -1)";

/// The bytes are shared evenly among the rows that can come, which spares a running total.
pub async fn read_stream(
    connection: &mut SqliteConnection,
    read: &StreamRead,
    bytes_max: u32,
    now: Timestamp,
) -> Result<StreamPage, StoreError> {
    let (low, high, order) = match read.direction {
        Direction::Forwards => (read.start, Revision::MAX, "ASC"),
        Direction::Backwards => (Revision::ZERO, read.start, "DESC"),
    };
    let fits = "length(e.data) + length(e.metadata) <= ?5 / (max(min(?4 - 1, b.high - b.low), 0) + 1)";
    let sql = format!(
        "WITH stream AS MATERIALIZED (
             SELECT id, truncate_before, max_count, max_age, {LAST} AS last,
                    (SELECT min(revision) FROM log WHERE stream_id = s.id) AS lowest
             FROM streams s WHERE name = ?1),
         b AS (SELECT *, max(?2, lowest, truncate_before, coalesce(last - max_count + 1, 0)) AS low, min(?3, last) AS high
               FROM stream)
         SELECT e.position, NULL, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, t.name, e.is_json,
                iif({fits}, e.data, NULL), iif({fits}, e.metadata, NULL), e.originator, e.sequence, e.expires,
                b.truncate_before, b.max_count, b.max_age, b.last
         FROM b
         LEFT JOIN log e ON e.position IN (
             SELECT position FROM log INDEXED BY log_by_stream
             WHERE stream_id = b.id AND revision BETWEEN b.low AND b.high
               AND (b.max_age IS NULL OR b.high - b.low >= ?6 OR created >= ?7 - b.max_age * 1000000)
             ORDER BY revision {order} LIMIT ?4)
         LEFT JOIN types t ON t.id = e.type_id
         ORDER BY e.revision {order}"
    );
    let query = sqlx::query(AssertSqlSafe(sql))
        .bind(read.stream.as_str())
        .bind(low.signed())
        .bind(high.signed())
        .bind(read.rows_max)
        .bind(bytes_max)
        .bind(EXPIRED_ROWS_MAX)
        .bind(now.0);
    let mut page = StreamPage::default();
    for row in query.fetch_all(connection).await.map_err(classify)? {
        add_stream_row(&mut page, &read.stream, &row)?;
    }
    Ok(page)
}

/// Wraps a query that selects `position` and `rank`. The last row that it picks counts as shown. `rows_max` and `now`
/// name parameters.
pub fn without_hidden(picks: &str, rows_max: &str, now: &str) -> String {
    format!(
        "WITH candidates AS MATERIALIZED ({picks})
         SELECT c.position, c.rank FROM candidates c
         CROSS JOIN log e ON e.position = c.position CROSS JOIN streams s ON s.id = e.stream_id
         WHERE (e.revision >= s.truncate_before
                AND (s.max_age IS NULL OR e.created >= {now} - s.max_age * 1000000)
                AND (s.max_count IS NULL OR e.revision > {LAST} - s.max_count))
            OR c.rank = (SELECT max(rank) FROM candidates)
         ORDER BY c.rank LIMIT {rows_max}"
    )
}

/// Bisects the positions of a category or a type. An index on ordinals would slow every append.
pub async fn find_ordinal(
    pool: &SqlitePool,
    subset: &Subset,
    ordinal: Ordinal,
) -> Result<FoundOrdinal, StoreError> {
    let (names, kind, name) = match subset {
        Subset::Category(category) => ("categories", "category", category.as_str()),
        Subset::Type(event_type) => ("types", "type", event_type.as_str()),
        Subset::Log | Subset::Stream(_) => unreachable!("only categories and types have ordinals"),
    };
    let members = format!(
        "SELECT {kind}_ordinal FROM log INDEXED BY log_by_{kind}
         WHERE {kind}_id = (SELECT id FROM {names} WHERE name = ?1) AND {kind}_ordinal IS NOT NULL"
    );
    let is_below = format!("({members} AND position >= (low + high) / 2 ORDER BY position LIMIT 1) < ?2");
    let sql = format!(
        "WITH RECURSIVE search(low, high) AS (
             SELECT 0, (SELECT last_position + 1 FROM commits ORDER BY first_position DESC LIMIT 1)
             UNION ALL
             SELECT iif({is_below}, (low + high) / 2 + 1, low), iif({is_below}, high, (low + high) / 2)
             FROM search WHERE low < high)
         SELECT nullif(max(coalesce((SELECT scavenged FROM {names} WHERE name = ?1), -1),
                           coalesce(({members} ORDER BY position DESC LIMIT 1), -1)), -1),
                max(high) - 1, max(low)
         FROM search"
    );
    let query = sqlx::query(AssertSqlSafe(sql)).bind(name).bind(ordinal.signed());
    ordinal_row(&query.fetch_one(pool).await.map_err(classify)?)
}
