use std::ops::RangeInclusive;

use async_trait::async_trait;
use leat_app::ports::{GroupRow, ImportStore, StoreError};
use leat_domain::import::Mark;
use leat_domain::{Head, Jumps, Position};
use leat_sql::{Columns, groups_json, jumps_json, marks_json};

use crate::{SqliteStore, classify};

const RAISE_MARKS: &str = "
    INSERT INTO streams (name, scavenged) SELECT value ->> 1, value ->> 2 FROM json_each(?1) WHERE value ->> 0 = 'stream'
    ON CONFLICT (name) DO UPDATE SET scavenged = max(coalesce(scavenged, 0), excluded.scavenged);
    INSERT INTO categories (name, scavenged) SELECT value ->> 1, value ->> 2 FROM json_each(?1) WHERE value ->> 0 = 'category'
    ON CONFLICT (name) DO UPDATE SET scavenged = max(coalesce(scavenged, 0), excluded.scavenged);
    INSERT INTO types (name, scavenged) SELECT value ->> 1, value ->> 2 FROM json_each(?1) WHERE value ->> 0 = 'type'
    ON CONFLICT (name) DO UPDATE SET scavenged = max(coalesce(scavenged, 0), excluded.scavenged);
    INSERT INTO originators (id, scavenged) SELECT value ->> 1, value ->> 2 FROM json_each(?1) WHERE value ->> 0 = 'originator'
    ON CONFLICT (id) DO UPDATE SET scavenged = max(scavenged, excluded.scavenged);
    UPDATE streams SET has_unconfirmed_rules = true
    WHERE name IN (SELECT value ->> 1 FROM json_each(?1) WHERE value ->> 0 = 'unconfirmed');
    DELETE FROM role_state
    WHERE EXISTS (SELECT 1 FROM json_each(?1) j WHERE j.value ->> 0 = 'no state') AND role <> 'importer';
    REPLACE INTO role_state (role, key, value)
    SELECT j.value ->> 1, unhex(j.value ->> 2), unhex(j.value ->> 3) FROM json_each(?1) j WHERE j.value ->> 0 = 'state'";

/// A row has no names of its own, so a read of the log already shows a wrong stream or type.
const FIRST_MISFILED: &str = "
    SELECT min(position) FROM log CROSS JOIN streams s ON s.id = stream_id LEFT JOIN categories c ON c.id = category_id
    WHERE position BETWEEN ? AND ? AND category_ordinal IS NOT NULL
      AND c.name IS NOT substr(s.name, 1, instr(s.name || '-', '-') - 1)";

const MAY_FINISH: &str = "
    SELECT (SELECT token FROM commits ORDER BY first_position DESC LIMIT 1) = ? AND NOT EXISTS (SELECT 1 FROM groups)";

const FINISH: &str = "
    INSERT INTO groups (address, name, version, definition, progress, deleted)
    SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5 FROM json_each(?1);
    INSERT OR IGNORE INTO jumps SELECT value ->> 0, value ->> 1 FROM json_each(?2);
    UPDATE location SET fingerprint = 'restored' WHERE ?3;
    UPDATE role_state SET key = CAST('finished' AS BLOB) WHERE role = 'importer' AND key = CAST('unfinished' AS BLOB)";

#[async_trait]
impl ImportStore for SqliteStore {
    async fn raise_marks(&self, marks: &[Mark]) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        sqlx::query(RAISE_MARKS)
            .bind(marks_json(marks))
            .execute(&mut *transaction)
            .await
            .map_err(classify)?;
        transaction.commit().await.map_err(classify)
    }

    async fn first_misfiled(&self, range: RangeInclusive<Position>) -> Result<Option<Position>, StoreError> {
        let find = sqlx::query(FIRST_MISFILED).bind(range.start().signed()).bind(range.end().signed());
        find.fetch_one(&self.readers).await.map_err(classify)?.optional_number(0)
    }

    async fn finish_import(
        &self,
        head: Head,
        groups: &[GroupRow],
        jumps: &Jumps,
        is_restored: bool,
    ) -> Result<bool, StoreError> {
        let mut transaction = self.begin_write().await?;
        let may_finish = sqlx::query_scalar::<_, bool>(MAY_FINISH).bind(head.token);
        if !may_finish.fetch_one(&mut *transaction).await.map_err(classify)? {
            return Ok(false);
        }
        let finish = sqlx::query(FINISH).bind(groups_json(groups)).bind(jumps_json(jumps)).bind(is_restored);
        finish.execute(&mut *transaction).await.map_err(classify)?;
        transaction.commit().await.map(|()| true).map_err(classify)
    }
}
