use async_trait::async_trait;
use leat_app::ports::{EntryScan, IndexStore, IndexUpdate, Payloads, Row, StoreError};
use leat_domain::cluster::Fence;
use leat_domain::index::{
    IndexDefinition, IndexId, IndexKey, IndexState, ScriptFailure, UserIndex, UserIndexName,
};
use leat_domain::{Direction, Position};
use leat_sql::{Columns, entry_rows, failure_row, index_row};
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Sqlite, SqliteConnection};

use crate::log::loading;
use crate::{SqliteStore, classify, json_list};

fn position_list(positions: &[Position]) -> String {
    json_list(positions.iter().map(|position| position.signed()))
}

/// Returns the indexes whose progress it has saved.
async fn save_progress(
    connection: &mut SqliteConnection,
    updates: &[IndexUpdate],
) -> Result<Vec<IndexId>, StoreError> {
    let row = |IndexUpdate { id, after, progress, .. }: &IndexUpdate| {
        let halted_at = progress.halted_at.map(Position::signed);
        serde_json::json!([
            id.0,
            after.0,
            progress.watermark.0,
            progress.included,
            progress.failures,
            halted_at
        ])
    };
    let rows: serde_json::Value = updates.iter().map(row).collect();
    let save = sqlx::query_scalar(
        "UPDATE indexes
         SET watermark = u.value ->> 2, included = u.value ->> 3, failures = u.value ->> 4, halted_at = u.value ->> 5
         FROM json_each(?) u
         WHERE indexes.id = u.value ->> 0 AND state = 'running' AND halted_at IS NULL AND watermark = u.value ->> 1
         RETURNING indexes.id",
    );
    let updated = save.bind(rows.to_string()).fetch_all(connection).await.map_err(classify)?;
    Ok(updated.into_iter().map(IndexId).collect())
}

async fn add_entries(connection: &mut SqliteConnection, updates: &[&IndexUpdate]) -> Result<(), StoreError> {
    // JSON cannot hold bytes, so the keys are concatenated in one blob, and each row gives its key's offset and length.
    let (mut rows, mut keys) = (Vec::new(), Vec::new());
    for (index, position, slot, key) in updates.iter().copied().flat_map(entry_rows) {
        rows.push((index, position, slot, keys.len() + 1, key.map(<[u8]>::len)));
        keys.extend_from_slice(key.unwrap_or_default());
    }
    let insert = sqlx::query(
        "INSERT INTO index_entries
         SELECT value ->> 0, value ->> 1, value ->> 2, substr(?2, value ->> 3, value ->> 4) FROM json_each(?1)",
    );
    let rows = serde_json::to_string(&rows).expect("numbers always serialise");
    insert.bind(rows).bind(keys).execute(connection).await.map_err(classify)?;
    Ok(())
}

async fn add_failures(
    connection: &mut SqliteConnection,
    id: IndexId,
    failures: &[ScriptFailure],
    first_kept: u64,
) -> Result<(), StoreError> {
    let row = |failure: &ScriptFailure| {
        let ScriptFailure { number, position, stream, revision, is_included, cause } = failure;
        serde_json::json!([
            number,
            position.0,
            stream.as_str(),
            revision.0,
            is_included,
            cause.field,
            cause.message
        ])
    };
    let rows: serde_json::Value = failures.iter().map(row).collect();
    let insert = sqlx::query(
        "INSERT INTO index_failures (index_id, number, position, stream, revision, included, field, message)
         SELECT ?, value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5, value ->> 6
         FROM json_each(?)",
    );
    insert.bind(id.0).bind(rows.to_string()).execute(&mut *connection).await.map_err(classify)?;
    let trim = sqlx::query("DELETE FROM index_failures WHERE index_id = ? AND number < ?");
    trim.bind(id.0).bind(first_kept.cast_signed()).execute(connection).await.map_err(classify)?;
    Ok(())
}

impl SqliteStore {
    async fn positions(
        &self,
        query: Query<'_, Sqlite, SqliteArguments>,
    ) -> Result<Vec<Position>, StoreError> {
        query.fetch_all(&self.readers).await.map_err(classify)?.iter().map(|row| row.number(0)).collect()
    }

    async fn changes_a_row(&self, query: Query<'_, Sqlite, SqliteArguments>) -> Result<bool, StoreError> {
        Ok(query.execute(&self.writer).await.map_err(classify)?.rows_affected() > 0)
    }
}

#[async_trait]
impl IndexStore for SqliteStore {
    async fn indexes(&self) -> Result<Vec<UserIndex>, StoreError> {
        let query = sqlx::query(
            "SELECT id, name, definition, state, target, watermark, included, failures, halted_at
             FROM indexes WHERE state <> 'deleted' ORDER BY name, id",
        );
        query.fetch_all(&self.lookups).await.map_err(classify)?.iter().map(index_row).collect()
    }

    async fn index(&self, name: &UserIndexName) -> Result<Option<UserIndex>, StoreError> {
        let query = sqlx::query(
            "SELECT id, name, definition, state, target, watermark, included, failures, halted_at
             FROM indexes WHERE name = ? ORDER BY id DESC LIMIT 1",
        );
        let row = query.bind(name.as_str()).fetch_optional(&self.lookups).await.map_err(classify)?;
        row.as_ref().map(index_row).transpose()
    }

    async fn create_index(
        &self,
        name: &UserIndexName,
        definition: &IndexDefinition,
        state: IndexState,
        target: Position,
    ) -> Result<bool, StoreError> {
        let create = "INSERT INTO indexes (name, definition, state, target) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
        let query = sqlx::query(create).bind(name.as_str()).bind(definition.to_json());
        self.changes_a_row(query.bind(state.as_str()).bind(target.signed())).await
    }

    async fn change_index(
        &self,
        id: IndexId,
        from: IndexState,
        to: IndexState,
        target: Position,
    ) -> Result<bool, StoreError> {
        let query = sqlx::query("UPDATE indexes SET state = ?, target = ? WHERE id = ? AND state = ?");
        self.changes_a_row(query.bind(to.as_str()).bind(target.signed()).bind(id.0).bind(from.as_str())).await
    }

    async fn update_indexes(
        &self,
        fence: &Fence,
        updates: &[IndexUpdate],
    ) -> Result<Vec<IndexId>, StoreError> {
        let mut transaction = self.begin_fenced_write(fence).await?;
        let updated = save_progress(&mut transaction, updates).await?;
        let updates: Vec<_> = updates.iter().filter(|update| updated.contains(&update.id)).collect();
        add_entries(&mut transaction, &updates).await?;
        for update in updates.iter().filter(|update| !update.additions.failures.is_empty()) {
            let first_kept = update.progress.first_kept_failure();
            add_failures(&mut transaction, update.id, &update.additions.failures, first_kept).await?;
        }
        transaction.commit().await.map_err(classify)?;
        Ok(updated)
    }

    async fn skip_event(&self, id: IndexId, position: Position) -> Result<bool, StoreError> {
        let skip =
            "UPDATE indexes SET watermark = halted_at, halted_at = NULL WHERE id = ? AND halted_at = ?";
        self.changes_a_row(sqlx::query(skip).bind(id.0).bind(position.signed())).await
    }

    async fn index_failures(&self, id: IndexId) -> Result<Vec<ScriptFailure>, StoreError> {
        let query = sqlx::query(
            "SELECT number, position, stream, revision, included, field, message
             FROM index_failures WHERE index_id = ? ORDER BY number DESC",
        );
        query.bind(id.0).fetch_all(&self.lookups).await.map_err(classify)?.iter().map(failure_row).collect()
    }

    async fn remove_entries(
        &self,
        fence: &Fence,
        id: IndexId,
        positions: &[Position],
    ) -> Result<(), StoreError> {
        let remove =
            "DELETE FROM index_entries WHERE index_id = ? AND position IN (SELECT value FROM json_each(?))";
        self.write_fenced(fence, sqlx::query(remove).bind(id.0).bind(position_list(positions)))
            .await
            .map(drop)
    }

    async fn scan_entries(&self, scan: &EntryScan) -> Result<Vec<Position>, StoreError> {
        let picks = match scan.key {
            Some(_) => "INDEXED BY index_entries_by_key WHERE key = ?1",
            None => "WHERE slot = 0",
        };
        let order = if scan.direction == Direction::Forwards { "ASC" } else { "DESC" };
        let sql = format!(
            "SELECT position FROM index_entries {picks} AND index_id = ?2 AND position BETWEEN ?3 AND ?4
             ORDER BY position {order} LIMIT ?5"
        );
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(scan.key.as_ref().map(IndexKey::as_bytes))
            .bind(scan.index.0)
            .bind(scan.range.start().signed())
            .bind(scan.range.end().signed())
            .bind(scan.limit);
        self.positions(query).await
    }

    async fn probe_entries(
        &self,
        id: IndexId,
        key: &IndexKey,
        positions: &[Position],
    ) -> Result<Vec<Position>, StoreError> {
        let probe =
            "SELECT position FROM json_each(?3) j CROSS JOIN index_entries e INDEXED BY index_entries_by_key
                     WHERE index_id = ?1 AND e.key = ?2 AND position = j.value ORDER BY j.key";
        self.positions(sqlx::query(probe).bind(id.0).bind(key.as_bytes()).bind(position_list(positions)))
            .await
    }

    async fn indexed_rows(&self, positions: &[Position], payloads: Payloads) -> Result<Vec<Row>, StoreError> {
        let picks = "SELECT value AS position, key AS rank FROM json_each(?2)";
        self.load(loading(picks, payloads).bind(position_list(positions))).await
    }
}
