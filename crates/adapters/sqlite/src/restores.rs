//! Notices that the database file was restored or moved, and jumps ahead.
//!
//! A file that was moved or created anew has another fingerprint. A backup that was copied over the old file keeps
//! that file's fingerprint, so the newest commit is also noted outside the database, in the lock file.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::UNIX_EPOCH;

use leat_app::ports::{Lineage, LogStore, StoreError};
use leat_domain::{Head, Position};
use sqlx::SqliteConnection;
use uuid::Uuid;

use crate::{SqliteStore, classify, commit, platform};

/// The note in the lock file is the newest commit's position, then its token.
const NOTE_BYTES: usize = 8 + 16;

/// The file's inode and, since inodes are reused, its time of creation where the file system keeps that. The
/// device is left out, because its number can change with a reboot.
pub fn fingerprint(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    let created = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(format!("inode {} created {}", platform::inode(path)?, created.unwrap_or_default().as_nanos()))
}

fn read_note(lock: &File) -> Option<Head> {
    let mut note = [0; NOTE_BYTES];
    platform::read_start(lock, &mut note).ok()?;
    let (position, token) = note.split_first_chunk()?;
    let position = Position(u64::from_be_bytes(*position));
    Some(Head { position, token: Uuid::from_slice(token).ok()?, ..Head::default() })
}

fn write_note(lock: &File, position: Position, token: Uuid) -> io::Result<()> {
    platform::write_start(lock, &[&position.0.to_be_bytes()[..], token.as_bytes()].concat())
}

impl SqliteStore {
    /// Runs once, on opening. If the lock file shows a restore, the log counts as relocated until it jumps.
    pub(crate) async fn check_location(&self) -> Result<(), StoreError> {
        let noted = read_note(&self.lock);
        let end = self.head(noted).await?;
        let has_location = sqlx::query_scalar::<_, bool>("SELECT EXISTS (SELECT 1 FROM location)");
        let has_location = has_location.fetch_one(&self.lookups).await.map_err(classify)?;
        let is_new = !has_location && end.head.position == Position::ZERO;
        let is_restored = match noted {
            Some(_) => end.lineage != Lineage::Continued && !is_new,
            // A missing note means a restore, unless the file is from a release that recorded neither location nor
            // note.
            None => has_location,
        };
        // In this order, a crash between two steps neither hides a restore nor invents one.
        if is_restored {
            let mark = sqlx::query("REPLACE INTO location VALUES (1, 'restored')");
            mark.execute(&self.writer).await.map_err(classify)?;
        }
        write_note(&self.lock, end.head.position, end.head.token)
            .and_then(|()| self.lock.sync_all())
            .map_err(|error| StoreError::Failed(format!("cannot write the lock file: {error}")))?;
        let adopt = sqlx::query("INSERT OR IGNORE INTO location VALUES (1, ?)").bind(&self.fingerprint);
        adopt.execute(&self.writer).await.map(drop).map_err(classify)
    }

    /// Call this once the commit is durable, so that the note is never ahead of an intact database. The note is not
    /// synced: after a power cut it may name an older commit, which the database has too.
    pub(crate) async fn note_commit(&self, position: Position, token: Uuid) {
        let lock = self.lock.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || write_note(&lock, position, token)).await
        {
            tracing::warn!(%error, "cannot write the lock file, so a restore over this database may go unnoticed");
        }
    }
}

/// Runs inside a write transaction. Returns whether it jumped.
pub async fn jump(
    connection: &mut SqliteConnection,
    last_jump: Position,
    to: Position,
    token: Uuid,
    fingerprint: &str,
) -> sqlx::Result<bool> {
    let record = "INSERT INTO jumps SELECT ?1, last_position
                  FROM (SELECT last_position FROM commits ORDER BY first_position DESC LIMIT 1)
                  WHERE last_position < ?1 AND ?2 = (SELECT coalesce(max(to_position), 0) FROM jumps)
                  RETURNING from_position";
    let record = sqlx::query_scalar::<_, i64>(record).bind(to.signed()).bind(last_jump.signed());
    let Some(from) = record.fetch_all(&mut *connection).await?.pop() else { return Ok(false) };
    let extend = "INSERT INTO commits SELECT last_position + 1, ?1, created, ?2
                  FROM commits ORDER BY first_position DESC LIMIT 1;
                  REPLACE INTO location VALUES (1, ?3)";
    sqlx::query(extend).bind(to.signed()).bind(token).bind(fingerprint).execute(&mut *connection).await?;
    commit::record_gaps(connection, Position(from.unsigned_abs()), to).await?;
    Ok(true)
}
