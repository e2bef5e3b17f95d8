use leat_testkit::Database;
use tempfile::TempDir;

/// An empty store, removed when dropped.
pub enum Store {
    Sqlite(TempDir),
    Postgres(Database),
}

impl Store {
    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::with_prefix("leat-").unwrap())
    }

    pub async fn postgres() -> Self {
        Self::Postgres(Database::create().await)
    }

    /// A second, empty store of the same kind.
    pub async fn another(&self) -> Self {
        match self {
            Self::Sqlite(_) => Self::sqlite(),
            Self::Postgres(_) => Self::postgres().await,
        }
    }

    /// The value for `--db`.
    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(directory) => format!("sqlite://{}/leat.db", directory.path().display()),
            Self::Postgres(database) => database.url().to_owned(),
        }
    }
}
