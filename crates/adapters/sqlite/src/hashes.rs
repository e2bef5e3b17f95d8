//! Sorts an import's hashes by stream, in a temporary database that SQLite removes however the process ends.

use async_trait::async_trait;
use futures_util::TryStreamExt;
use leat_app::ports::{EventHashes, HashSorter, StoreError};
use leat_domain::StreamName;
use leat_domain::import::Hash;
use leat_sql::Columns;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{ConnectOptions, SqliteConnection};

use crate::{classify, json_list};

pub struct SqliteHashSorter(SqliteConnection);

impl SqliteHashSorter {
    pub async fn new() -> Result<Self, StoreError> {
        // An empty name asks for a temporary file.
        let options = SqliteConnectOptions::new().filename("").journal_mode(SqliteJournalMode::Off);
        let mut connection = options.disable_statement_logging().connect().await.map_err(classify)?;
        let create = sqlx::query("CREATE TABLE hashes (stream TEXT NOT NULL, hash BLOB NOT NULL)");
        create.execute(&mut connection).await.map_err(classify)?;
        Ok(Self(connection))
    }
}

#[async_trait]
impl HashSorter for SqliteHashSorter {
    async fn clear(&mut self) -> Result<(), StoreError> {
        sqlx::query("DELETE FROM hashes").execute(&mut self.0).await.map(drop).map_err(classify)
    }

    async fn add(&mut self, events: Vec<(StreamName, Hash)>) -> Result<(), StoreError> {
        let streams = json_list(events.iter().map(|(stream, _)| stream.as_str()));
        let hashes = Vec::from_iter(events.iter().flat_map(|&(_, hash)| hash));
        let add =
            sqlx::query("INSERT INTO hashes SELECT value, substr(?2, key * 32 + 1, 32) FROM json_each(?1)");
        add.bind(streams).bind(hashes).execute(&mut self.0).await.map(drop).map_err(classify)
    }

    fn sorted(&mut self) -> EventHashes<'_> {
        let rows = sqlx::query("SELECT stream, hash FROM hashes ORDER BY stream, rowid").fetch(&mut self.0);
        Box::pin(rows.map_err(classify).and_then(async |row| {
            let hash =
                row.bytes(1)?.try_into().map_err(|_| StoreError::Damaged("a hash is cut short".into()))?;
            Ok((row.text(0)?.to_owned(), hash))
        }))
    }
}
