//! Another Leat's database, as the source of an import.
//!
//! It is read with plain queries and never opened as a store, which would migrate it and, on SQLite, lock its
//! server out. Everything between two refreshes comes from one snapshot.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use bytes::Bytes;
use leat_app::ports::{Definitions, ImportError, ImportSource, ImportedGroup, SourceEnd, StoreError};
use leat_domain::import::{FINISHED_KEY, Mark, Notes, Page, Topic, UNFINISHED_KEY};
use leat_domain::index::{IndexDefinition, IndexState, UserIndexName};
use leat_domain::{Jumps, Position};

use crate::{Columns, event_row, group_row, jump_rows};

pub const TAKES_NO_CHOICES: &str = "a copy of Leat is always whole and exact; remove --skip";

pub const PAGE_ROWS: usize = 5_000;
pub const PAGE_BYTES: u64 = 4 << 20;

/// Tables that are copied, that the target derives by itself, or that describe only the source's own database.
const KNOWN_TABLES: &[&str] = &[
    "barrier",
    "categories",
    "commits",
    "gaps",
    "groups",
    "index_entries",
    "index_failures",
    "indexes",
    "jumps",
    "location",
    "log",
    "migrations",
    "nodes",
    "originators",
    "receipts",
    "role_state",
    "roles",
    "scavenge",
    "signing_key",
    "staged",
    "steps_back",
    "streams",
    "types",
];

const UNKNOWN_TABLE: Topic =
    Topic::stops("tables of the source that have rows, and that the import cannot copy; empty or move them");
const UNFINISHED: Topic = Topic::stops("unfinished imports into the source; finish that one first");
const REBUILT: Topic = Topic::changed(
    "indexes whose scripts failed on some events; the target builds them anew, so one that you told to skip an event \
     halts there again",
);

/// A read-only connection to a database.
#[async_trait]
pub trait Snapshots: Send {
    type Row: Columns + Send;
    /// What comes before the name of a table.
    const SCHEMA: &'static str;
    /// The schema versions that can be read.
    const VERSIONS: RangeInclusive<usize>;
    /// Selects the schema's version.
    const VERSION: &'static str;
    /// Selects the names of Leat's tables.
    const TABLES: &'static str;
    /// Selects the events with positions above `$1` and up to `$2`, in order, for [`event_row`].
    const EVENTS: &'static str;

    fn location(&self) -> String;

    /// Ends the last snapshot and begins another.
    async fn begin(&mut self) -> Result<(), StoreError>;

    /// The numbers are bound as `$1` and so on.
    async fn rows(&mut self, sql: &str, numbers: &[i64]) -> Result<Vec<Self::Row>, StoreError>;

    /// The role is bound as `$1`, and the key as `$2`.
    async fn rows_by_key(&mut self, sql: &str, role: &str, key: &[u8]) -> Result<Vec<Self::Row>, StoreError>;

    /// Whether the log was restored or moved, and no server has seen that yet.
    async fn is_relocated(&mut self) -> Result<bool, StoreError>;
}

/// Where a page ends, from rows of `position, bytes` in order. It has at least the first, whatever its size.
fn page_end(sizes: &[impl Columns], through: Position) -> Result<Position, StoreError> {
    let mut bytes = 0;
    for (index, row) in sizes.iter().enumerate() {
        bytes += row.number::<u64>(1)?;
        if bytes >= PAGE_BYTES || index + 1 == PAGE_ROWS {
            return row.number(0);
        }
    }
    Ok(through)
}

pub struct LeatSource<D> {
    database: D,
    jumps: Jumps,
    /// Which kind of marks comes next, and the key after which.
    marks_at: (usize, i64),
    /// The role and the key of the last state that was given as a mark.
    state_at: Option<(String, Bytes)>,
    is_relocated: bool,
    /// The last of the staged events that the source's end is waiting for.
    awaited: Option<i64>,
}

impl<D: Snapshots> LeatSource<D> {
    pub fn new(database: D) -> Self {
        let (state_at, awaited) = (None, None);
        Self { database, jumps: Jumps::default(), marks_at: (0, -1), state_at, is_relocated: false, awaited }
    }

    /// `leat.` in the query stands for the schema.
    async fn rows(&mut self, sql: &str, numbers: &[i64]) -> Result<Vec<D::Row>, StoreError> {
        self.database.rows(&sql.replace("leat.", D::SCHEMA), numbers).await
    }

    async fn number(&mut self, sql: &str) -> Result<u64, StoreError> {
        self.rows(sql, &[]).await?.first().map_or(Ok(0), |row| row.number(0))
    }

    async fn look(&mut self) -> Result<SourceEnd, StoreError> {
        self.database.begin().await?;
        let version = self.number(D::VERSION).await? as usize;
        if version < *D::VERSIONS.start() {
            return Err(StoreError::Failed(
                "it is from the first release; serve it once, to upgrade it".into(),
            ));
        } else if version > *D::VERSIONS.end() {
            return Err(StoreError::Failed("a newer Leat wrote it; import it with that one".into()));
        }
        let head = self
            .number("SELECT last_position FROM leat.commits ORDER BY first_position DESC LIMIT 1")
            .await?;
        let jumps =
            self.rows("SELECT from_position, to_position FROM leat.jumps ORDER BY to_position", &[]).await?;
        (self.jumps, self.marks_at, self.state_at) = (jump_rows(&jumps)?, (0, -1), None);
        self.is_relocated = self.database.is_relocated().await?;

        let mut notes = Notes::default();
        let keys = self
            .rows("SELECT key FROM leat.role_state WHERE role = 'importer' ORDER BY key DESC LIMIT 1", &[]);
        // It sorts after the importer's other keys.
        if keys.await?.first().map(|row| row.bytes(0)).transpose()? == Some(&UNFINISHED_KEY[..]) {
            notes.add(UNFINISHED, &self.database.location());
        }
        let mut waits_for = None;
        for row in self.rows(D::TABLES, &[]).await? {
            let table = row.text(0)?;
            if table == "staged" {
                waits_for = self.wait_for_staged().await?;
            } else if !KNOWN_TABLES.contains(&table) {
                let any_row =
                    format!("SELECT 1 FROM {}\"{}\" LIMIT 1", D::SCHEMA, table.replace('"', "\"\""));
                if !self.database.rows(&any_row, &[]).await?.is_empty() {
                    notes.add(UNKNOWN_TABLE, table);
                }
            }
        }
        Ok(SourceEnd { position: Position(head), waits_for, notes })
    }

    /// Staged events are committed, but have no positions until a node of the source moves them. Only those that were
    /// there when the wait began count, since a busy source always has some.
    async fn wait_for_staged(&mut self) -> Result<Option<String>, StoreError> {
        let rows = self.rows("SELECT min(number), max(number) FROM leat.staged", &[]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let (first, last) = (row.optional_integer(0)?, row.optional_integer(1)?);
        self.awaited = self.awaited.or(last).filter(|&awaited| first.is_some_and(|first| first <= awaited));
        let cause =
            "a node of the source to move the events of leat.append into its log; start one if none runs";
        Ok(self.awaited.map(|_| cause.into()))
    }

    async fn page(&mut self, after: Position, through: Position) -> Result<Page, StoreError> {
        let sizes = format!(
            "SELECT position, CAST(length(data) + length(metadata) AS bigint) FROM leat.log
             WHERE position > $1 AND position <= $2 ORDER BY position LIMIT {PAGE_ROWS}"
        );
        let through = page_end(&self.rows(&sizes, &[after.signed(), through.signed()]).await?, through)?;
        let rows = self.rows(D::EVENTS, &[after.signed(), through.signed()]).await?;
        let events = rows.iter().map(|row| Ok(std::sync::Arc::unwrap_or_clone(event_row(row)?.event).into()));
        Ok(Page { events: events.collect::<Result<_, StoreError>>()?, through, ..Page::default() })
    }

    async fn next_marks(&mut self) -> Result<Vec<Mark>, StoreError> {
        type Decode<Row> = fn(&Row) -> Result<Mark, StoreError>;
        let kinds: [(&str, Decode<D::Row>); 5] = [
            ("scavenged, name FROM leat.streams WHERE scavenged IS NOT NULL", |row| {
                Ok(Mark::Stream(row.text(2)?.into(), row.number(1)?))
            }),
            ("scavenged, name FROM leat.categories WHERE scavenged IS NOT NULL", |row| {
                Ok(Mark::Category(row.text(2)?.into(), row.number(1)?))
            }),
            ("scavenged, name FROM leat.types WHERE scavenged IS NOT NULL", |row| {
                Ok(Mark::Type(row.text(2)?.into(), row.number(1)?))
            }),
            ("scavenged FROM leat.originators WHERE true", |row| {
                Ok(Mark::Originator(row.number(0)?, row.number(1)?))
            }),
            ("name FROM leat.streams WHERE has_unconfirmed_rules", |row| {
                Ok(Mark::UnconfirmedRules(row.text(1)?.into()))
            }),
        ];
        while let Some((rest, decode)) = kinds.get(self.marks_at.0) {
            let query =
                format!("SELECT CAST(id AS bigint), {rest} AND id > $1 ORDER BY id LIMIT {PAGE_ROWS}");
            let rows = self.rows(&query, &[self.marks_at.1]).await?;
            match rows.last() {
                Some(last) => {
                    self.marks_at.1 = last.integer(0)?;
                    return rows.iter().map(decode).collect();
                }
                None => self.marks_at = (self.marks_at.0 + 1, -1),
            }
        }
        self.next_state().await
    }

    /// Leaves out where the source itself was imported from.
    async fn next_state(&mut self) -> Result<Vec<Mark>, StoreError> {
        let Some((role, key)) = &self.state_at else {
            self.state_at = Some(Default::default());
            return Ok(vec![Mark::NoState]);
        };
        let schema = D::SCHEMA;
        let query = format!(
            "SELECT s.role, s.key, s.value FROM (
                 SELECT role, key, sum(bytes) OVER (ORDER BY role, key) - bytes AS earlier FROM (
                     SELECT role, key, length(value) AS bytes FROM {schema}role_state
                     WHERE (role, key) > ($1, $2) ORDER BY role, key LIMIT {PAGE_ROWS}) sizes
             ) page JOIN {schema}role_state s ON s.role = page.role AND s.key = page.key
             WHERE earlier < {PAGE_BYTES} ORDER BY page.role, page.key"
        );
        let mut marks = Vec::new();
        for row in self.database.rows_by_key(&query, role, key).await? {
            let role = row.text(0)?.to_owned();
            let (key, value) = (Bytes::copy_from_slice(row.bytes(1)?), Bytes::copy_from_slice(row.bytes(2)?));
            self.state_at = Some((role.clone(), key.clone()));
            if role != "importer" || key != FINISHED_KEY {
                marks.push(Mark::State { role, key, value });
            }
        }
        Ok(marks)
    }

    async fn load_definitions(&mut self) -> Result<Definitions, StoreError> {
        let mut definitions = Definitions {
            jumps: self.jumps.clone(),
            is_restored: self.is_relocated,
            ..Definitions::default()
        };
        let groups = "SELECT address, name, version, definition, progress, deleted FROM leat.groups";
        for row in self.rows(groups, &[]).await? {
            definitions.groups.push(ImportedGroup::Stored(group_row(&row)?));
        }
        let indexes = "SELECT name, definition, state, failures FROM leat.indexes WHERE state IN ('running', 'stopped')";
        for row in self.rows(indexes, &[]).await? {
            let damaged = |error: &dyn std::fmt::Display| StoreError::Damaged(error.to_string());
            let name = UserIndexName::new(row.text(0)?).map_err(|error| damaged(&error))?;
            let definition = IndexDefinition::from_json(row.text(1)?).map_err(|error| damaged(&error))?;
            if row.integer(3)? > 0 {
                definitions.notes.add(REBUILT, name.as_str());
            }
            let state = IndexState::parse(row.text(2)?).unwrap_or(IndexState::Stopped);
            definitions.indexes.push((name, definition, state));
        }
        Ok(definitions)
    }
}

#[async_trait]
impl<D: Snapshots> ImportSource for LeatSource<D> {
    fn location(&self) -> String {
        format!("Leat at {}", self.database.location())
    }

    async fn refresh(&mut self) -> Result<SourceEnd, ImportError> {
        self.look().await.map_err(ImportError::of_source)
    }

    async fn read(&mut self, after: Position, through: Position) -> Result<Page, ImportError> {
        self.page(after, through).await.map_err(ImportError::of_source)
    }

    async fn marks(&mut self) -> Result<Vec<Mark>, ImportError> {
        self.next_marks().await.map_err(ImportError::of_source)
    }

    async fn definitions(&mut self) -> Result<Definitions, ImportError> {
        self.load_definitions().await.map_err(ImportError::of_source)
    }

    async fn signing_key(&mut self) -> Result<Option<[u8; 32]>, ImportError> {
        let rows =
            self.rows("SELECT secret FROM leat.signing_key", &[]).await.map_err(ImportError::of_source)?;
        let secret = rows.first().map(|row| row.bytes(0)).transpose().map_err(ImportError::of_source)?;
        Ok(secret.and_then(|secret| secret.try_into().ok()))
    }

    /// A jump is far longer than any log, and holds nothing.
    fn distance(&self, position: Position) -> u64 {
        let jumped = self.jumps.0.iter().map(|jump| jump.to.min(position).0.saturating_sub(jump.from.0));
        position.0.saturating_sub(jumped.sum())
    }
}
