use async_trait::async_trait;
use leat_app::ports::{BrowseStore, NameCount, NameKind, StoreError, StreamEnds};
use leat_domain::{EventRef, Revision, StreamName};
use leat_sql::{Columns, ends_row, name_count_row};
use serde_json::json;

use crate::{SqliteStore, classify, json_list};

/// `?2` is the revision of a tombstone.
const STREAM_ENDS: &str = "
    SELECT (SELECT min(revision) FROM log WHERE stream_id = s.id AND revision < ?2),
           f.revision, f.position, f.created, n.revision, n.position, n.created
    FROM json_each(?1) j
    LEFT JOIN streams s ON s.name = j.value ->> 0
    LEFT JOIN log f ON f.position = (SELECT position FROM log INDEXED BY log_by_stream
                                     WHERE stream_id = s.id AND revision >= j.value ->> 1 AND revision < ?2
                                     ORDER BY revision LIMIT 1)
    LEFT JOIN log n ON n.position = (SELECT position FROM log INDEXED BY log_by_stream
                                     WHERE stream_id = s.id AND revision < ?2 ORDER BY revision DESC LIMIT 1)
    ORDER BY j.key";

const CATEGORY_COUNTS: &str = "
    SELECT c.name, max(coalesce(c.scavenged, -1), coalesce(n.category_ordinal, -1)) + 1 AS events, n.created
    FROM categories c
    LEFT JOIN log n ON n.position = (SELECT position FROM log INDEXED BY log_by_category WHERE category_id = c.id
                                     ORDER BY position DESC LIMIT 1)
    WHERE c.name >= ? AND events > 0 ORDER BY c.name LIMIT ?";

const TYPE_COUNTS: &str = "
    SELECT t.name, max(coalesce(t.scavenged, -1), coalesce(n.type_ordinal, -1)) + 1 AS events, n.created
    FROM types t
    LEFT JOIN log n ON n.position = (SELECT position FROM log INDEXED BY log_by_type
                                     WHERE type_id = t.id AND type_ordinal IS NOT NULL ORDER BY position DESC LIMIT 1)
    WHERE t.name >= ? AND events > 0 ORDER BY t.name LIMIT ?";

#[async_trait]
impl BrowseStore for SqliteStore {
    async fn stream_names(&self, from: &str, limit: u32) -> Result<Vec<StreamName>, StoreError> {
        let query = sqlx::query("SELECT name FROM streams WHERE name >= ? ORDER BY name LIMIT ?");
        let rows = query.bind(from).bind(limit).fetch_all(&self.readers).await.map_err(classify)?;
        rows.iter().map(|row| Ok(StreamName::new(row.text(0)?)?)).collect()
    }

    async fn stream_ends(&self, from: &[EventRef]) -> Result<Vec<StreamEnds>, StoreError> {
        let from =
            json_list(from.iter().map(|event| json!([event.stream.as_str(), event.revision.signed()])));
        let query = sqlx::query(STREAM_ENDS).bind(from).bind(Revision::MAX.signed());
        query.fetch_all(&self.readers).await.map_err(classify)?.iter().map(ends_row).collect()
    }

    async fn name_counts(
        &self,
        kind: NameKind,
        from: &str,
        limit: u32,
    ) -> Result<Vec<NameCount>, StoreError> {
        let query = sqlx::query(match kind {
            NameKind::Category => CATEGORY_COUNTS,
            NameKind::Type => TYPE_COUNTS,
        });
        let rows = query.bind(from).bind(limit).fetch_all(&self.readers).await.map_err(classify)?;
        rows.iter().map(name_count_row).collect()
    }
}
