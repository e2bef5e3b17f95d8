use async_trait::async_trait;
use leat_app::ports::{BrowseStore, NameCount, NameKind, StoreError, StreamEnds};
use leat_domain::{EventRef, StreamName};
use leat_sql::{Columns, ends_row, name_count_row};

use crate::PostgresStore;
use crate::pool::Work;

#[async_trait]
impl BrowseStore for PostgresStore {
    async fn stream_names(&self, from: &str, limit: u32) -> Result<Vec<StreamName>, StoreError> {
        let query = sqlx::query("SELECT * FROM leat.stream_names($1, $2)").bind(from).bind(i64::from(limit));
        self.all(Work::Bulk, query).await?.iter().map(|row| Ok(StreamName::new(row.text(0)?)?)).collect()
    }

    async fn stream_ends(&self, from: &[EventRef]) -> Result<Vec<StreamEnds>, StoreError> {
        let (streams, revisions): (Vec<&str>, Vec<i64>) =
            from.iter().map(|event| (event.stream.as_str(), event.revision.signed())).unzip();
        let query = sqlx::query("SELECT * FROM leat.stream_ends($1, $2)").bind(streams).bind(revisions);
        self.all(Work::Bulk, query).await?.iter().map(ends_row).collect()
    }

    async fn name_counts(
        &self,
        kind: NameKind,
        from: &str,
        limit: u32,
    ) -> Result<Vec<NameCount>, StoreError> {
        let query = sqlx::query(match kind {
            NameKind::Category => "SELECT * FROM leat.category_counts($1, $2)",
            NameKind::Type => "SELECT * FROM leat.type_counts($1, $2)",
        });
        self.all(Work::Bulk, query.bind(from).bind(i64::from(limit)))
            .await?
            .iter()
            .map(name_count_row)
            .collect()
    }
}
