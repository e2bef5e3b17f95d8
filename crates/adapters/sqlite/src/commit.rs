//! The statements of a swap.

use std::collections::HashSet;
use std::sync::Arc;

use leat_app::ports::{StoreError, Swap};
use leat_domain::{Commit, ContentType, Event, Position, Revision, RuleChange, StateChange};
use leat_sql::assumed_new_keys;
use serde_json::json;
use sqlx::{AssertSqlSafe, SqliteConnection};

use crate::{classify, json_list, log};

/// Each statement is a round trip to SQLite's thread, so rows are inserted in chunks. Few chunk sizes mean few
/// statements to prepare.
const CHUNK_SIZES: [usize; 4] = [128, 16, 4, 1];

const EVENT_VALUES: &str =
    "(?, (SELECT id FROM streams WHERE name = ?), ?, ?, (SELECT id FROM types WHERE name = ?),
                             (SELECT id FROM categories WHERE name = ?), ?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// Runs inside a write transaction, which must be rolled back unless the commit is stored.
pub async fn swap(connection: &mut SqliteConnection, commit: &Commit) -> Result<Swap, StoreError> {
    if may_hold_a_retry(connection, commit).await.map_err(classify)? {
        return Ok(Swap::WrongAssumption);
    }
    if !link(connection, commit).await.map_err(classify)? {
        return fate(connection, commit).await.map_err(classify);
    }
    if commit.assumed.is_empty() {
        return store(connection, commit).await.map(|()| Swap::Committed).map_err(classify);
    }
    let counters = log::counters(&mut *connection, &commit.assumed.names()).await?;
    let mut shifted = commit.clone();
    if !shifted.shift(&counters) {
        return Ok(Swap::WrongAssumption);
    }
    store(connection, &shifted).await.map(|()| Swap::CommittedOn(counters)).map_err(classify)
}

/// False if the commit does not follow the head.
async fn link(connection: &mut SqliteConnection, commit: &Commit) -> sqlx::Result<bool> {
    let first = commit.after.position.next().signed();
    let link = "INSERT INTO commits SELECT ?1, ?2, ?3, ?4
                WHERE (SELECT token FROM commits ORDER BY first_position DESC LIMIT 1) = ?5";
    let link = sqlx::query(link).bind(first).bind(commit.head.position.signed()).bind(commit.head.created.0);
    Ok(link.bind(commit.head.token).bind(commit.after.token).execute(connection).await?.rows_affected() > 0)
}

async fn store(connection: &mut SqliteConnection, commit: &Commit) -> sqlx::Result<()> {
    add_names(connection, commit).await?;
    let mut rest = commit.events.as_slice();
    for size in CHUNK_SIZES {
        while let Some((chunk, later)) = rest.split_at_checked(size) {
            add_events(connection, chunk).await?;
            rest = later;
        }
    }
    for step in commit.steps_back() {
        let insert = sqlx::query("INSERT INTO steps_back VALUES (?, ?, ?)").bind(step.position.signed());
        insert.bind(step.from.0).bind(step.to.0).execute(&mut *connection).await?;
    }
    for change in &commit.rules {
        change_rules(connection, change).await?;
    }
    add_receipts(connection, commit).await?;
    if commit.head.position.0 - commit.after.position.0 > commit.events.len() as u64 {
        record_gaps(connection, commit.after.position, commit.head.position).await?;
    }
    change_state(connection, &commit.state).await
}

/// Records the positions that a commit skipped. The commit must have just moved the head from `after` to `head`, and
/// its events must be in the log.
pub async fn record_gaps(
    connection: &mut SqliteConnection,
    after: Position,
    head: Position,
) -> sqlx::Result<()> {
    let record = "INSERT INTO gaps
                  SELECT below + 1, above - 1, above - ?1 - rank
                         + coalesce((SELECT skipped FROM gaps ORDER BY first_position DESC LIMIT 1), 0)
                  FROM (SELECT lag(above, 1, ?1) OVER ascending AS below, above, row_number() OVER ascending AS rank
                        FROM (SELECT position AS above FROM log WHERE position > ?1 UNION ALL SELECT ?2 + 1)
                        WINDOW ascending AS (ORDER BY above))
                  WHERE above > below + 1";
    sqlx::query(record).bind(after.signed()).bind(head.signed()).execute(connection).await.map(drop)
}

/// Receipts after the preceding commit are ignored: they can only come from an earlier try of this swap, or from a
/// competing swap that won.
async fn may_hold_a_retry(connection: &mut SqliteConnection, commit: &Commit) -> sqlx::Result<bool> {
    let keys = assumed_new_keys(commit);
    if keys.is_empty() {
        return Ok(false);
    }
    let find = "SELECT EXISTS (SELECT 1 FROM json_each(?1) j CROSS JOIN receipts r ON r.key = j.value WHERE position <= ?2)";
    sqlx::query_scalar(find)
        .bind(json_list(keys))
        .bind(commit.after.position.signed())
        .fetch_one(connection)
        .await
}

async fn add_receipts(connection: &mut SqliteConnection, commit: &Commit) -> sqlx::Result<()> {
    if commit.receipts.is_empty() {
        return Ok(());
    }
    let rows =
        json_list(commit.receipts.iter().map(|receipt| json!([receipt.key.0, receipt.position.signed()])));
    let add = sqlx::query("INSERT INTO receipts SELECT value ->> 0, value ->> 1 FROM json_each(?)");
    add.bind(rows).execute(connection).await.map(drop)
}

/// The outcome of a commit that cannot be stored now. An earlier try may have stored it.
pub async fn fate(connection: &mut SqliteConnection, commit: &Commit) -> sqlx::Result<Swap> {
    let fate = "SELECT EXISTS (SELECT 1 FROM commits WHERE first_position = ?1 AND token = ?2),
                       (SELECT min(first_position) FROM commits) > ?1";
    let fate = sqlx::query_as(fate).bind(commit.after.position.next().signed()).bind(commit.head.token);
    Ok(match fate.fetch_one(connection).await? {
        (true, _) => Swap::Committed,
        (false, true) => Swap::Forgotten,
        (false, false) => Swap::Conflict,
    })
}

async fn add_names(connection: &mut SqliteConnection, commit: &Commit) -> sqlx::Result<()> {
    let events = || commit.events.iter();
    let ruled = commit.rules.iter().map(|change| change.stream.as_str());
    let streams: HashSet<&str> = events().map(|event| event.stream.as_str()).chain(ruled).collect();
    let categories: HashSet<&str> =
        events().filter_map(|event| event.ordinals.map(|_| event.stream.category())).collect();
    let types: HashSet<&str> = events().map(|event| event.event_type.as_str()).collect();
    let add = "INSERT OR IGNORE INTO streams (name) SELECT value FROM json_each(?1);
               INSERT OR IGNORE INTO categories (name) SELECT value FROM json_each(?2);
               INSERT OR IGNORE INTO types (name) SELECT value FROM json_each(?3)";
    let add = sqlx::query(add).bind(json_list(streams)).bind(json_list(categories)).bind(json_list(types));
    add.execute(connection).await.map(drop)
}

async fn add_events(connection: &mut SqliteConnection, events: &[Arc<Event>]) -> sqlx::Result<()> {
    let mut insert = sqlx::query(AssertSqlSafe(format!(
        "INSERT INTO log VALUES {}",
        vec![EVENT_VALUES; events.len()].join(",")
    )));
    for event in events {
        insert = insert
            .bind(event.position.signed())
            .bind(event.stream.as_str())
            .bind(event.revision.signed())
            .bind(event.created.0)
            .bind(event.event_type.as_str())
            .bind(event.ordinals.map(|_| event.stream.category()))
            .bind(event.ordinals.map(|ordinals| ordinals.in_category.signed()))
            .bind(event.ordinals.map(|ordinals| ordinals.in_type.signed()))
            .bind(event.origin.map(|origin| origin.originator))
            .bind(event.origin.map(|origin| origin.sequence.cast_signed()))
            .bind(event.origin.and_then(|origin| origin.expires).map(|expires| expires.0))
            .bind(event.id.0)
            .bind(event.content_type == ContentType::Json)
            .bind(&event.data[..])
            .bind(&event.metadata[..]);
    }
    insert.execute(connection).await.map(drop)
}

async fn change_rules(connection: &mut SqliteConnection, change: &RuleChange) -> sqlx::Result<()> {
    sqlx::query(
        "UPDATE streams SET last_metadata = ?, truncate_before = ?, max_count = ?, max_age = ?,
                 has_unconfirmed_rules = false WHERE name = ?",
    )
    .bind(change.last_metadata.map(Revision::signed))
    .bind(change.retention.truncate_before.signed())
    .bind(change.retention.max_count)
    .bind(change.retention.max_age_seconds)
    .bind(change.stream.as_str())
    .execute(connection)
    .await
    .map(drop)
}

pub async fn change_state(connection: &mut SqliteConnection, changes: &[StateChange]) -> sqlx::Result<()> {
    let (stored, removed): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.value.is_some());
    let mut rest = stored.as_slice();
    for size in CHUNK_SIZES {
        while let Some((chunk, later)) = rest.split_at_checked(size) {
            let rows = vec!["(?, ?, ?)"; size].join(",");
            let upsert = format!(
                "INSERT INTO role_state VALUES {rows} ON CONFLICT DO UPDATE SET value = excluded.value"
            );
            let upsert = chunk.iter().fold(sqlx::query(AssertSqlSafe(upsert)), |upsert, change| {
                upsert.bind(change.role.to_string()).bind(&change.key[..]).bind(change.value.as_deref())
            });
            upsert.execute(&mut *connection).await?;
            rest = later;
        }
    }
    for change in removed {
        let remove = sqlx::query("DELETE FROM role_state WHERE role = ? AND key = ?");
        remove.bind(change.role.to_string()).bind(&change.key[..]).execute(&mut *connection).await?;
    }
    Ok(())
}
