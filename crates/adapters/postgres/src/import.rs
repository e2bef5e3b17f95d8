use std::ops::RangeInclusive;

use async_trait::async_trait;
use leat_app::ports::{GroupRow, ImportStore, StoreError};
use leat_domain::import::Mark;
use leat_domain::{Head, Jumps, Position};
use leat_sql::{Columns, groups_json, jumps_json, marks_json};
use sqlx::AssertSqlSafe;

use crate::PostgresStore;
use crate::pool::Work;

#[async_trait]
impl ImportStore for PostgresStore {
    async fn raise_marks(&self, marks: &[Mark]) -> Result<(), StoreError> {
        let call = sqlx::query("CALL leat.raise_marks($1::text::jsonb)").bind(marks_json(marks));
        self.all(Work::Bulk, call).await.map(drop)
    }

    /// The statement is not prepared: a plan that was made while the log was tiny would go on scanning all of it.
    async fn first_misfiled(&self, range: RangeInclusive<Position>) -> Result<Option<Position>, StoreError> {
        let (first, last) = range.into_inner();
        let find = format!(
            "SET LOCAL jit = off;
             SELECT min(position) FROM (
                 SELECT min(position) AS position, stream, stream_id, type, type_id, category_id,
                        category_ordinal IS NOT NULL AS has_category
                 FROM leat.log WHERE position BETWEEN {first} AND {last} GROUP BY 2, 3, 4, 5, 6, 7 OFFSET 0) e
             WHERE stream IS DISTINCT FROM (SELECT name FROM leat.streams WHERE id = stream_id)
                OR type IS DISTINCT FROM (SELECT name FROM leat.types WHERE id = type_id)
                OR has_category AND split_part(stream, '-', 1)
                   IS DISTINCT FROM (SELECT name FROM leat.categories WHERE id = category_id)"
        );
        let find = sqlx::raw_sql(AssertSqlSafe(find));
        self.pool
            .run(Work::Bulk, async |connection| find.fetch_one(connection).await)
            .await?
            .optional_number(0)
    }

    async fn finish_import(
        &self,
        head: Head,
        groups: &[GroupRow],
        jumps: &Jumps,
        is_restored: bool,
    ) -> Result<bool, StoreError> {
        let call = sqlx::query("CALL leat.finish_import($1, $2::text::jsonb, $3::text::jsonb, $4, NULL)");
        let call = call.bind(head.token).bind(groups_json(groups)).bind(jumps_json(jumps)).bind(is_restored);
        self.one(Work::Bulk, call).await?.flag(0)
    }
}
