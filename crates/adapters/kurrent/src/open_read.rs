//! A read of `$all` that stays open from one page to the next, and cuts it into pages between commit positions.

use leat_app::ports::ImportError;
use leat_domain::import::ForeignEvent;
use leat_domain::{APPEND_BYTES_MAX, APPEND_EVENTS_MAX, Position};

use crate::Result;
use crate::connection::Connection;
use crate::reads::{Reading, Record};
use crate::streams::{Fate, fate};

const PAGE_EVENTS: usize = 5_000;
/// Most records can be links, which are left behind.
const PAGE_RECORDS: usize = 20_000;
const PAGE_BYTES: usize = 4 << 20;

pub struct OpenRead {
    reading: Reading,
    /// The commit position of the last record that was taken.
    pub after: Position,
    peeked: Option<Record>,
}

/// Why a page has no more records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageEnd {
    Full,
    /// The log has no further record up to the position that was asked for.
    Complete,
    /// The read has ended before that, and the next page needs another.
    Closed,
}

impl OpenRead {
    pub async fn new(connection: &Connection, after: Position) -> Result<Self> {
        Ok(Self { reading: connection.read_log(after).await?, after, peeked: None })
    }

    pub async fn page(&mut self, through: Position) -> Result<(Vec<Record>, PageEnd)> {
        let (mut records, mut events, mut bytes) = (Vec::new(), 0, 0);
        while self.after < through {
            if events >= PAGE_EVENTS || records.len() >= PAGE_RECORDS || bytes >= PAGE_BYTES {
                return Ok((records, PageEnd::Full));
            }
            let count = records.len();
            self.add_commit(&mut records).await?;
            if records.len() == count {
                return Ok((records, PageEnd::Closed));
            }
            // A later record shows that a scavenge has removed the one at `through`.
            if self.after > through {
                records.truncate(count);
            }
            for Record { event, .. } in &records[count..] {
                events += usize::from(!matches!(fate(&event.stream), Fate::LeftBehind(_)));
                bytes += payload_bytes(event);
            }
        }
        Ok((records, PageEnd::Complete))
    }

    /// Adds all the records of the next commit position, which are several only for an explicit transaction.
    async fn add_commit(&mut self, records: &mut Vec<Record>) -> Result<()> {
        let (first, mut bytes) = (records.len(), 0);
        while let Some(record) = match self.peeked.take() {
            Some(record) => Some(record),
            None => self.reading.next().await?,
        } {
            if record.event.position <= self.after {
                continue;
            }
            if records.get(first).is_some_and(|first| first.event.position != record.event.position) {
                self.peeked = Some(record);
                break;
            }
            let is_alone = record.prepare == record.event.position.0;
            bytes += payload_bytes(&record.event);
            if bytes > APPEND_BYTES_MAX || records.len() - first == APPEND_EVENTS_MAX {
                let cause = format!(
                    "the transaction at position {} is larger than an append may be",
                    record.event.position
                );
                return Err(ImportError::Refused(cause));
            }
            records.push(record);
            if is_alone {
                break;
            }
        }
        self.after = records.get(first).map_or(self.after, |first| first.event.position);
        Ok(())
    }
}

fn payload_bytes(event: &ForeignEvent) -> usize {
    event.data.len() + event.metadata.len()
}
