//! Message DB's table `messages`.
//!
//! Its positions come from a sequence, and writers of different categories commit in any order. So a hole below the
//! newest row can still be filled. A writer locks the table or the sequence before it takes a number, and until it
//! ends. So the rows up to the newest are final once everyone who held such a lock just after it was read has ended.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use leat_app::ports::{ImportError, ImportSource, SourceEnd, StoreError};
use leat_domain::import::{Choices, ForeignEvent, Notes, Page, Topic};
use leat_domain::{ContentType, EventId, Position, Timestamp};
use leat_sql::{Columns, PAGE_BYTES, PAGE_ROWS, Snapshots};
use tokio::time::{Instant, sleep};

use super::Reader;

/// How long one refresh waits for writers, and how often it looks.
const WRITERS_WAIT_MAX: Duration = Duration::from_secs(1);
const WRITERS_POLL_INTERVAL: Duration = Duration::from_millis(10);

const NEWEST: &str = "
    SELECT (SELECT coalesce(max(global_position), 0) FROM message_store.messages), pg_is_in_recovery(),
           EXISTS (SELECT FROM pg_sequence WHERE seqcache > 1
                   AND seqrelid = pg_get_serial_sequence('message_store.messages', 'global_position')::regclass)";

/// A prepared transaction has no process.
const WRITERS: &str = "
    SELECT DISTINCT virtualtransaction, pid::bigint FROM pg_locks
    WHERE locktype = 'relation' AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation IN ('message_store.messages'::regclass,
                       pg_get_serial_sequence('message_store.messages', 'global_position')::regclass)";

/// Of the next `$3` rows, those that begin within `$4` bytes. Values are stored compressed, so only their text tells
/// how large they are. The last column is the size of the page up to and with that row.
const MESSAGES: &str = "
    SELECT *, earlier + bytes FROM (
        SELECT *, sum(bytes) OVER in_order - bytes AS earlier FROM (
            SELECT *, coalesce(octet_length(data), 0) + coalesce(octet_length(metadata), 0) AS bytes FROM (
                SELECT global_position, stream_name, position, (extract(epoch FROM time) * 1000000)::bigint, id, type,
                       data::text, metadata::text
                FROM message_store.messages WHERE global_position > $1 AND global_position <= $2
                ORDER BY global_position LIMIT $3) texts) sizes
        WINDOW in_order AS (ORDER BY global_position ROWS UNBOUNDED PRECEDING)) page
    WHERE earlier < $4 ORDER BY global_position";
/// Each page looks at twice as many rows as the last one took, so that little text is made in vain.
const FIRST_PAGE_ROWS: usize = 16;

const STANDBY: Topic = Topic::stops(
    "standby servers, which cannot tell whether rows are still to be committed; import from the primary",
);
const CACHED_SEQUENCE: Topic = Topic::stops(
    "sequences with a cache, whose numbers can be used at any later time; run ALTER SEQUENCE … CACHE 1",
);
const SYSTEM_NAME: Topic = Topic::stops(
    "messages whose stream name or type starts with $, which would make them system events in Leat; leave their \
     streams behind with --skip",
);

pub(super) struct MessageDb {
    reader: Reader,
    choices: Choices,
    /// The rows up to here are final.
    settled: Position,
    /// The rows up to that position are final once these transactions have ended.
    pending: Option<(Position, Vec<String>)>,
    page_rows: usize,
}

impl MessageDb {
    pub fn new(reader: Reader, choices: Choices) -> Self {
        Self { reader, choices, settled: Position::ZERO, pending: None, page_rows: FIRST_PAGE_ROWS }
    }

    /// Each open transaction that may write messages, with its process.
    async fn writers(&mut self) -> Result<Vec<(String, Option<i64>)>, StoreError> {
        let rows = self.reader.rows(WRITERS, &[]).await?;
        rows.iter().map(|row| Ok((row.text(0)?.to_owned(), row.optional_integer(1)?))).collect()
    }

    async fn look(&mut self) -> Result<SourceEnd, StoreError> {
        self.reader.begin().await?;
        let row = self.reader.row(NEWEST).await?;
        let (newest, mut notes) = (row.number::<Position>(0)?, Notes::default());
        if row.flag(1)? {
            notes.add(STANDBY, &self.reader.location());
        }
        if row.flag(2)? {
            notes.add(CACHED_SEQUENCE, "global_position");
        }

        let deadline = Instant::now() + WRITERS_WAIT_MAX;
        let mut writers = self.writers().await?;
        let mut current =
            Some((newest, writers.iter().map(|(transaction, _)| transaction.clone()).collect()));
        let mut waits_for = None;
        // An earlier wait is seen through first. Starting anew each time could go on for ever under long transactions.
        while let Some((position, awaited)) = self.pending.take().or_else(|| current.take()) {
            // Preparing a transaction can change its name, so all that are prepared count.
            let open = writers
                .iter()
                .find(|(transaction, process)| process.is_none() || awaited.contains(transaction));
            let Some((_, process)) = open else {
                self.settled = position;
                continue;
            };
            self.pending = Some((position, awaited));
            if Instant::now() > deadline {
                let whose = process
                    .map_or("a prepared transaction".into(), |id| format!("the transaction of process {id}"));
                waits_for = Some(format!("{whose} in the source to end, since it may still commit messages"));
                break;
            }
            sleep(WRITERS_POLL_INTERVAL).await;
            writers = self.writers().await?;
        }
        // Only a snapshot from after the wait has their rows.
        self.reader.begin().await?;
        Ok(SourceEnd { position: self.settled, waits_for, notes })
    }

    async fn page(&mut self, after: Position, through: Position) -> Result<Page, StoreError> {
        // Nothing else would show a row below Leat's first position.
        let low = if after == Position::ZERO { i64::MIN } else { after.signed() };
        let limit = std::mem::replace(&mut self.page_rows, FIRST_PAGE_ROWS);
        let rows =
            self.reader.rows(MESSAGES, &[low, through.signed(), limit as i64, PAGE_BYTES as i64]).await?;
        self.page_rows = (2 * rows.len()).clamp(FIRST_PAGE_ROWS, PAGE_ROWS);
        let mut page = Page { through, ..Page::default() };
        if let Some(last) = rows.last()
            && (rows.len() == limit || last.number::<u64>(10)? >= PAGE_BYTES)
        {
            page.through = last.number(0)?;
        }
        for row in rows {
            let (stream, event_type, data) = (row.text(1)?, row.text(5)?, row.optional_text(6)?);
            if self.choices.skips(stream, &mut page.notes) {
                continue;
            }
            if stream.starts_with('$') || event_type.starts_with('$') {
                page.notes.add(SYSTEM_NAME, stream);
                continue;
            }
            let bytes = |text: Option<&str>| Bytes::copy_from_slice(text.unwrap_or_default().as_bytes());
            let event = ForeignEvent {
                position: row.number(0)?,
                stream: stream.to_owned(),
                revision: row.number(2)?,
                created: Timestamp(row.integer(3)?),
                id: EventId(row.uuid(4)?),
                event_type: event_type.to_owned(),
                // SQL's NULL is not JSON's null.
                content_type: if data.is_some() { ContentType::Json } else { ContentType::Binary },
                data: bytes(data),
                metadata: bytes(row.optional_text(7)?),
            };
            page.events.extend(event.admit(&mut page.notes).map(Into::into));
        }
        Ok(page)
    }
}

#[async_trait]
impl ImportSource for MessageDb {
    fn location(&self) -> String {
        format!("Message DB at {}", self.reader.location())
    }

    async fn refresh(&mut self) -> Result<SourceEnd, ImportError> {
        self.look().await.map_err(ImportError::of_source)
    }

    async fn read(&mut self, after: Position, through: Position) -> Result<Page, ImportError> {
        self.page(after, through).await.map_err(ImportError::of_source)
    }
}
