use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use leat_app::ports::{
    FoundOrdinal, LogEnd, LogStore, Payloads, Row, Scan, StoreError, StreamPage, StreamRead, Subset, Swap,
    VisibleRows,
};
use leat_domain::cluster::{Fence, Role};
use leat_domain::{
    Commit, CounterNames, Counters, Direction, EventRef, Head, Jumps, Ordinal, Position, ReceiptKey,
    StateChange, Timestamp,
};
use leat_sql::{
    Columns, counter_rows, event_row, head_row, jump_rows, payload_budget, state_entry_row, state_row,
};
use serde_json::json;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Sqlite, SqliteExecutor};
use uuid::Uuid;

use crate::{SqliteStore, classify, commit, json_list, restores, seek};

const HEAD: &str = "
    SELECT last_position, token, created,
           coalesce((SELECT token = ?2 FROM commits WHERE first_position <= ?1 ORDER BY first_position DESC LIMIT 1), 0),
           (SELECT last_position FROM commits ORDER BY first_position LIMIT 1),
           (SELECT fingerprint FROM location) IS NOT ?3, (SELECT max(to_position) FROM jumps),
           EXISTS (SELECT 1 FROM role_state WHERE role = 'importer' AND key = CAST('unfinished' AS BLOB))
    FROM commits ORDER BY first_position DESC LIMIT 1";

/// SQLite's `max` of several values is null if one is, hence the -1.
const COUNTERS: &str = "
    SELECT kind, nullif(max(coalesce(scavenged, -1), coalesce(newest, -1)), -1),
           last_metadata, truncate_before, max_count, max_age
    FROM (
        SELECT 1 AS kind, j.key, scavenged, (SELECT max(revision) FROM log WHERE stream_id = s.id) AS newest,
               last_metadata, truncate_before, max_count, max_age
        FROM json_each(?1) j LEFT JOIN streams s ON s.name = j.value
        UNION ALL
        SELECT 2, j.key, scavenged,
               (SELECT category_ordinal FROM log INDEXED BY log_by_category WHERE category_id = c.id
                ORDER BY position DESC LIMIT 1), NULL, NULL, NULL, NULL
        FROM json_each(?2) j LEFT JOIN categories c ON c.name = j.value
        UNION ALL
        SELECT 3, j.key, scavenged,
               (SELECT type_ordinal FROM log INDEXED BY log_by_type WHERE type_id = t.id AND type_ordinal IS NOT NULL
                ORDER BY position DESC LIMIT 1), NULL, NULL, NULL, NULL
        FROM json_each(?3) j LEFT JOIN types t ON t.name = j.value
        UNION ALL
        SELECT 4, j.key, scavenged, (SELECT max(sequence) FROM log WHERE originator = j.value), NULL, NULL, NULL, NULL
        FROM json_each(?4) j LEFT JOIN originators o ON o.id = j.value
    ) ORDER BY kind, key";

/// A query for whole rows, in order of rank, up to the payload budget in `?1`. `picks` selects `position`
/// and `rank`, with parameters from `?2` on. Taking a payload's length does not read the payload.
pub(crate) fn loading(picks: &str, payloads: Payloads) -> Query<'static, Sqlite, SqliteArguments> {
    let sql = format!(
        "SELECT e.position, s.name, e.revision, e.created, e.category_ordinal, e.type_ordinal, e.id, t.name, e.is_json,
                iif(?1 IS NULL, x'', e.data), iif(?1 IS NULL, x'', e.metadata), e.originator, e.sequence, e.expires,
                s.truncate_before, s.max_count, s.max_age,
                iif(s.max_count IS NULL, NULL,
                    max(coalesce(s.scavenged, 0), (SELECT max(revision) FROM log WHERE stream_id = s.id)))
         FROM (SELECT position, rank, sum(bytes) OVER (ORDER BY rank ROWS UNBOUNDED PRECEDING) - bytes AS spent
               FROM (SELECT position, rank, length(data) + length(metadata) AS bytes
                     FROM ({picks}) CROSS JOIN log USING (position))) picked
         CROSS JOIN log e ON e.position = picked.position
         CROSS JOIN streams s ON s.id = e.stream_id
         CROSS JOIN types t ON t.id = e.type_id
         WHERE ?1 IS NULL OR picked.spent < ?1
         ORDER BY picked.rank"
    );
    sqlx::query(AssertSqlSafe(sql)).bind(payload_budget(payloads))
}

/// As [`loading`], for the rows of a scan, with parameters up to `?5`. `narrow` may wrap the query that picks them.
fn scanning(scan: &Scan, narrow: impl FnOnce(String) -> String) -> Query<'static, Sqlite, SqliteArguments> {
    let (subset, place, name) = match &scan.subset {
        Subset::Log => ("WHERE true", "position", ""),
        Subset::Stream(stream) => (
            "INDEXED BY log_by_stream WHERE stream_id = (SELECT id FROM streams WHERE name = ?2)",
            "revision",
            stream.as_str(),
        ),
        Subset::Category(category) => (
            "INDEXED BY log_by_category WHERE category_id = (SELECT id FROM categories WHERE name = ?2)",
            "position",
            category.as_str(),
        ),
        Subset::Type(event_type) => (
            "INDEXED BY log_by_type WHERE type_id = (SELECT id FROM types WHERE name = ?2) AND type_ordinal IS NOT NULL",
            "position",
            event_type.as_str(),
        ),
    };
    let (sign, order) = if scan.direction == Direction::Forwards { ("", "ASC") } else { ("-", "DESC") };
    let picks = format!(
        "SELECT position, {sign}{place} AS rank FROM log {subset} AND {place} BETWEEN ?3 AND ?4
             ORDER BY {place} {order} LIMIT ?5"
    );
    let query = loading(&narrow(picks), scan.payloads).bind(name);
    query.bind(scan.range.start().signed()).bind(scan.range.end().signed()).bind(scan.rows_max)
}

pub(crate) async fn counters(
    executor: impl SqliteExecutor<'_>,
    names: &CounterNames,
) -> Result<Counters, StoreError> {
    let query = sqlx::query(COUNTERS)
        .bind(json_list(names.streams.iter().map(|stream| stream.as_str())))
        .bind(json_list(names.categories.iter().map(|category| category.as_str())))
        .bind(json_list(names.types.iter().map(|event_type| event_type.as_str())))
        .bind(json_list(names.originators.iter().copied()));
    counter_rows(&query.fetch_all(executor).await.map_err(classify)?)
}

impl SqliteStore {
    pub(crate) async fn load(
        &self,
        query: Query<'_, Sqlite, SqliteArguments>,
    ) -> Result<Vec<Row>, StoreError> {
        query
            .fetch_all(self.reserved_or(&self.readers))
            .await
            .map_err(classify)?
            .iter()
            .map(event_row)
            .collect()
    }
}

#[async_trait]
impl LogStore for SqliteStore {
    async fn head(&self, known: Option<Head>) -> Result<LogEnd, StoreError> {
        let query = sqlx::query(HEAD)
            .bind(known.map(|head| head.position.signed()))
            .bind(known.map(|head| head.token))
            .bind(&self.fingerprint);
        head_row(&query.fetch_one(self.reserved_or(&self.lookups)).await.map_err(classify)?, known)
    }

    async fn jump(&self, last_jump: Position, to: Position, token: Uuid) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        let has_jumped = restores::jump(&mut transaction, last_jump, to, token, &self.fingerprint)
            .await
            .map_err(classify)?;
        transaction.commit().await.map_err(classify)?;
        if has_jumped {
            self.note_commit(to, token).await;
        }
        Ok(())
    }

    async fn jumps(&self) -> Result<Jumps, StoreError> {
        let query = sqlx::query("SELECT from_position, to_position FROM jumps ORDER BY to_position");
        jump_rows(&query.fetch_all(self.reserved_or(&self.lookups)).await.map_err(classify)?)
    }

    async fn count_through(&self, positions: &[Position]) -> Result<Vec<u64>, StoreError> {
        let counts = "SELECT coalesce((SELECT max(j.value, last_position) - skipped FROM gaps
                                       WHERE first_position <= j.value ORDER BY first_position DESC LIMIT 1), j.value)
                      FROM json_each(?) j ORDER BY j.key";
        let query = sqlx::query(counts).bind(json_list(positions.iter().map(|position| position.signed())));
        query.fetch_all(&self.lookups).await.map_err(classify)?.iter().map(|row| row.number(0)).collect()
    }

    async fn role_state(&self, role: &Role, keys: &[Bytes]) -> Result<Vec<Option<Bytes>>, StoreError> {
        let values = "SELECT s.value IS NOT NULL, s.value FROM json_each(?2) j
                      LEFT JOIN role_state s ON s.role = ?1 AND s.key = unhex(j.value) ORDER BY j.key";
        let query = sqlx::query(values)
            .bind(role.to_string())
            .bind(json_list(keys.iter().map(|key| format!("{key:x}"))));
        query
            .fetch_all(self.reserved_or(&self.readers))
            .await
            .map_err(classify)?
            .iter()
            .map(state_row)
            .collect()
    }

    async fn scan_role_state(
        &self,
        role: &Role,
        keys: Range<Bytes>,
        rows_max: u32,
    ) -> Result<Vec<(Bytes, Bytes)>, StoreError> {
        let scan =
            "SELECT key, value FROM role_state WHERE role = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?";
        let query =
            sqlx::query(scan).bind(role.to_string()).bind(&keys.start[..]).bind(&keys.end[..]).bind(rows_max);
        query.fetch_all(&self.readers).await.map_err(classify)?.iter().map(state_entry_row).collect()
    }

    async fn save_role_state(&self, fence: &Fence, changes: &[StateChange]) -> Result<(), StoreError> {
        let mut transaction = self.begin_fenced_write(fence).await?;
        commit::change_state(&mut transaction, changes).await.map_err(classify)?;
        transaction.commit().await.map_err(classify)
    }

    async fn remove_role_state(
        &self,
        fence: &Fence,
        keys: Range<Bytes>,
        rows_max: u32,
    ) -> Result<u64, StoreError> {
        let remove = "DELETE FROM role_state WHERE rowid IN (
                          SELECT rowid FROM role_state WHERE role = ? AND key >= ? AND key < ? LIMIT ?)";
        let remove =
            sqlx::query(remove).bind(fence.role.to_string()).bind(&keys.start[..]).bind(&keys.end[..]);
        self.write_fenced(fence, remove.bind(rows_max)).await
    }

    async fn swap(&self, commit: &Commit, fences: &[Fence]) -> Result<Swap, StoreError> {
        let mut transaction = self.begin_write().await?;
        let swap = match fences.iter().position(|fence| !self.roles().stands(fence)) {
            None => commit::swap(&mut transaction, commit).await?,
            Some(fallen) => match commit::fate(&mut transaction, commit).await.map_err(classify)? {
                Swap::Committed => Swap::Committed,
                _ => Swap::Fenced(fallen),
            },
        };
        if matches!(swap, Swap::Committed | Swap::CommittedOn(_)) {
            transaction.commit().await.map_err(classify)?;
            self.note_commit(commit.head.position, commit.head.token).await;
        } else {
            transaction.rollback().await.map_err(classify)?;
        }
        Ok(swap)
    }

    /// Nothing to wait for: a commit is synced before anything can read it.
    async fn await_durable(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn receipts(&self, keys: &[ReceiptKey]) -> Result<Vec<Option<Position>>, StoreError> {
        let find = "SELECT (SELECT max(position) FROM receipts r WHERE r.key = j.value) FROM json_each(?) j ORDER BY j.key";
        let query = sqlx::query(find).bind(json_list(keys.iter().map(|key| key.0)));
        query
            .fetch_all(self.reserved_or(&self.lookups))
            .await
            .map_err(classify)?
            .iter()
            .map(|row| row.optional_number(0))
            .collect()
    }

    /// Deletes one range of keys at a time, so that appends can run in between.
    async fn prune_receipts(&self, fence: &Fence, through: Position) -> Result<(), StoreError> {
        const RANGE_BITS: u32 = 58;
        for range in (i64::MIN >> RANGE_BITS)..=(i64::MAX >> RANGE_BITS) {
            let low = range << RANGE_BITS;
            let high = low + ((1 << RANGE_BITS) - 1);
            let prune = sqlx::query("DELETE FROM receipts WHERE key BETWEEN ? AND ? AND position <= ?");
            self.write_fenced(fence, prune.bind(low).bind(high).bind(through.signed())).await?;
        }
        Ok(())
    }

    async fn prune_commits(&self, fence: &Fence, keep: u32) -> Result<(), StoreError> {
        let prune = "DELETE FROM commits WHERE first_position <=
                     (SELECT first_position FROM commits ORDER BY first_position DESC LIMIT 1 OFFSET ?)";
        self.write_fenced(fence, sqlx::query(prune).bind(keep)).await.map(drop)
    }

    async fn counters(&self, names: &CounterNames) -> Result<Counters, StoreError> {
        counters(self.reserved_or(&self.lookups), names).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Row>, StoreError> {
        self.load(scanning(scan, |picks| picks)).await
    }

    async fn scan_visible(&self, scan: &Scan, visible: VisibleRows) -> Result<Vec<Row>, StoreError> {
        let query = scanning(scan, |picks| seek::without_hidden(&picks, "?6", "?7"));
        self.load(query.bind(visible.rows_max).bind(visible.now.0)).await
    }

    async fn fetch_visible(
        &self,
        positions: &[Position],
        _: Direction,
        visible: VisibleRows,
        payloads: Payloads,
    ) -> Result<Vec<Row>, StoreError> {
        let picks =
            seek::without_hidden("SELECT value AS position, key AS rank FROM json_each(?2)", "?3", "?4");
        let query =
            loading(&picks, payloads).bind(json_list(positions.iter().map(|position| position.signed())));
        self.load(query.bind(visible.rows_max).bind(visible.now.0)).await
    }

    /// A statement costs little more than its rows here, so each read has its own.
    async fn read_streams(
        &self,
        reads: &[StreamRead],
        bytes_max: u32,
        now: Timestamp,
    ) -> Result<Vec<StreamPage>, StoreError> {
        let mut connection = self.readers.acquire().await.map_err(classify)?;
        let mut pages = Vec::with_capacity(reads.len());
        for read in reads {
            pages.push(seek::read_stream(&mut connection, read, bytes_max, now).await?);
        }
        Ok(pages)
    }

    async fn find_ordinal(&self, subset: &Subset, ordinal: Ordinal) -> Result<FoundOrdinal, StoreError> {
        seek::find_ordinal(&self.lookups, subset, ordinal).await
    }

    async fn fetch(&self, events: &[EventRef], payloads: Payloads) -> Result<Vec<Row>, StoreError> {
        let picks = "SELECT position, j.key AS rank FROM json_each(?2) j
                     CROSS JOIN streams ON streams.name = j.value ->> 0
                     CROSS JOIN log ON stream_id = streams.id AND revision = j.value ->> 1";
        let wanted =
            json_list(events.iter().map(|event| json!([event.stream.as_str(), event.revision.signed()])));
        self.load(loading(picks, payloads).bind(wanted)).await
    }

    async fn next_step_back(&self, after: Position, time: Timestamp) -> Result<Option<Position>, StoreError> {
        let step =
            "SELECT min(position) FROM steps_back WHERE position > ?1 AND to_time < ?2 AND ?2 <= from_time";
        let query = sqlx::query(step).bind(after.signed()).bind(time.0);
        query.fetch_one(&self.readers).await.map_err(classify)?.optional_number(0)
    }
}
