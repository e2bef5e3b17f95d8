use async_trait::async_trait;
use leat_app::ports::{GroupRow, ImportStore, StoreError};
use leat_domain::import::Mark;
use leat_domain::{Head, Jumps};
use leat_sql::{Columns, groups_json, jumps_json, marks_json};

use crate::PostgresStore;
use crate::pool::Work;

#[async_trait]
impl ImportStore for PostgresStore {
    async fn raise_marks(&self, marks: &[Mark]) -> Result<(), StoreError> {
        let call = sqlx::query("CALL leat.raise_marks($1::text::jsonb)").bind(marks_json(marks));
        self.all(Work::Bulk, call).await.map(drop)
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
