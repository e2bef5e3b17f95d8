use async_trait::async_trait;
use leat_app::ports::{EntryScan, IndexStore, IndexUpdate, Payloads, Row, StoreError};
use leat_domain::cluster::Fence;
use leat_domain::index::{
    IndexDefinition, IndexId, IndexKey, IndexState, ScriptFailure, UserIndex, UserIndexName,
};
use leat_domain::{Direction, Position};
use leat_sql::{Columns, damaged, entry_rows, failure_row, index_row};
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{Postgres, Row as _};

use crate::PostgresStore;
use crate::batch::column;
use crate::pool::Work;
use crate::roles::fenced;

impl PostgresStore {
    /// The query returns one array, which costs far less than a row for each position.
    async fn positions(&self, query: Query<'_, Postgres, PgArguments>) -> Result<Vec<Position>, StoreError> {
        let positions: Vec<i64> = self.one(Work::Bulk, query).await?.try_get(0).map_err(damaged)?;
        positions.into_iter().map(|position| Position::try_from(position).map_err(Into::into)).collect()
    }
}

#[async_trait]
impl IndexStore for PostgresStore {
    async fn indexes(&self) -> Result<Vec<UserIndex>, StoreError> {
        let query = sqlx::query(
            "SELECT id, name, definition, state, target, watermark, included, failures, halted_at
             FROM leat.indexes WHERE state <> 'deleted' ORDER BY name, id",
        );
        self.all(Work::Lookup, query).await?.iter().map(index_row).collect()
    }

    async fn index(&self, name: &UserIndexName) -> Result<Option<UserIndex>, StoreError> {
        let query = sqlx::query(
            "SELECT id, name, definition, state, target, watermark, included, failures, halted_at
             FROM leat.indexes WHERE name = $1 ORDER BY id DESC LIMIT 1",
        );
        self.all(Work::Lookup, query.bind(name.as_str())).await?.first().map(index_row).transpose()
    }

    async fn create_index(
        &self,
        name: &UserIndexName,
        definition: &IndexDefinition,
        state: IndexState,
        target: Position,
    ) -> Result<bool, StoreError> {
        let query = sqlx::query("CALL leat.create_index($1, $2, $3, $4, $5, NULL)")
            .bind(name.as_str())
            .bind(definition.to_json())
            .bind(state.as_str())
            .bind(target.signed())
            .bind(i64::try_from(definition.fields().len().max(1))?);
        self.one(Work::Bulk, query).await?.flag(0)
    }

    async fn change_index(
        &self,
        id: IndexId,
        from: IndexState,
        to: IndexState,
        target: Position,
    ) -> Result<bool, StoreError> {
        let query = sqlx::query("CALL leat.change_index($1, $2, $3, $4, NULL)")
            .bind(id.0)
            .bind(from.as_str())
            .bind(to.as_str())
            .bind(target.signed());
        self.one(Work::Bulk, query).await?.flag(0)
    }

    async fn update_indexes(
        &self,
        fence: &Fence,
        updates: &[IndexUpdate],
    ) -> Result<Vec<IndexId>, StoreError> {
        let (entry_indexes, positions, slots, keys): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            updates.iter().flat_map(entry_rows).collect();
        let (failure_indexes, failures): (Vec<i64>, Vec<&ScriptFailure>) = updates
            .iter()
            .flat_map(|update| update.additions.failures.iter().map(|failure| (update.id.0, failure)))
            .collect();
        let call = "CALL leat.update_indexes($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13,
                                             $14, $15, $16, $17, $18, $19, $20, $21, NULL)";
        let query = fenced(call, fence)
            .bind(column(updates, |update| update.id.0))
            .bind(column(updates, |update| update.after.signed()))
            .bind(column(updates, |update| update.progress.watermark.signed()))
            .bind(column(updates, |update| update.progress.included.cast_signed()))
            .bind(column(updates, |update| update.progress.failures.cast_signed()))
            .bind(column(updates, |update| update.progress.halted_at.map(Position::signed)))
            .bind(column(updates, |update| update.progress.first_kept_failure().cast_signed()))
            .bind(entry_indexes)
            .bind(positions)
            .bind(slots)
            .bind(keys)
            .bind(failure_indexes)
            .bind(column(&failures, |failure| failure.number.cast_signed()))
            .bind(column(&failures, |failure| failure.position.signed()))
            .bind(column(&failures, |failure| failure.stream.as_str()))
            .bind(column(&failures, |failure| failure.revision.signed()))
            .bind(column(&failures, |failure| failure.is_included))
            .bind(column(&failures, |failure| failure.cause.field.as_deref()))
            .bind(column(&failures, |failure| failure.cause.message.as_str()));
        let updated = self.one(Work::Bulk, query).await?.try_get::<Vec<i64>, _>(0);
        let updated = updated.map_err(|error| StoreError::Damaged(error.to_string()))?;
        Ok(updated.into_iter().map(IndexId).collect())
    }

    async fn skip_event(&self, id: IndexId, position: Position) -> Result<bool, StoreError> {
        let query = sqlx::query("CALL leat.skip_event($1, $2, NULL)").bind(id.0).bind(position.signed());
        self.one(Work::Bulk, query).await?.flag(0)
    }

    async fn index_failures(&self, id: IndexId) -> Result<Vec<ScriptFailure>, StoreError> {
        let query = sqlx::query(
            "SELECT number, position, stream, revision, included, field, message
             FROM leat.index_failures WHERE index_id = $1 ORDER BY number DESC",
        );
        self.all(Work::Lookup, query.bind(id.0)).await?.iter().map(failure_row).collect()
    }

    async fn remove_entries(
        &self,
        fence: &Fence,
        id: IndexId,
        positions: &[Position],
    ) -> Result<(), StoreError> {
        let query = fenced("CALL leat.clear_entries($1, $2, $3, $4)", fence);
        self.all(Work::Bulk, query.bind(id.0).bind(column(positions, |position| position.signed())))
            .await
            .map(drop)
    }

    async fn scan_entries(&self, scan: &EntryScan) -> Result<Vec<Position>, StoreError> {
        let query = sqlx::query("SELECT leat.entry_positions($1, $2, $3, $4, $5, $6)")
            .bind(scan.index.0)
            .bind(scan.key.as_ref().map(IndexKey::as_bytes))
            .bind(scan.range.start().signed())
            .bind(scan.range.end().signed())
            .bind(scan.direction == Direction::Forwards)
            .bind(i64::from(scan.limit));
        self.positions(query).await
    }

    async fn probe_entries(
        &self,
        id: IndexId,
        key: &IndexKey,
        positions: &[Position],
    ) -> Result<Vec<Position>, StoreError> {
        let query = sqlx::query("SELECT leat.probe_entries($1, $2, $3)").bind(id.0).bind(key.as_bytes());
        self.positions(query.bind(column(positions, |position| position.signed()))).await
    }

    async fn indexed_rows(&self, positions: &[Position], payloads: Payloads) -> Result<Vec<Row>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.load(leat.locate_positions($1), $2)");
        let query = query.bind(column(positions, |position| position.signed()));
        self.load_listed(query, positions, |event| event.position, payloads).await
    }
}
