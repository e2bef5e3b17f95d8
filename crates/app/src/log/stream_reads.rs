//! The first page of each stream read. Reads that wait together share a statement, as appends share a commit.
//!
//! A statement starts only after all its reads were asked for, so each sees every append acknowledged before it.

use futures_util::{StreamExt, stream};

use super::Log;
use crate::Error;
use crate::ports::{StreamPage, StreamRead};
use crate::runtime::{Holder, Inbox, Job};

/// What a waiting read counts for in the queue.
const READ_BYTES: usize = 2 << 10;
/// A statement has up to 32 reads.
pub(super) const BATCH_BYTES: usize = 32 * READ_BYTES;
/// Fewer would make larger batches, but leave reads from a slow disk waiting for each other.
const STATEMENTS_MAX: usize = 4;
/// The payloads and the rows of one statement, shared evenly among its reads. So no read holds up the others for long.
const STATEMENT_PAGES_MAX: u32 = 4;
const STATEMENT_ROWS_MAX: u32 = 8_000;

pub(super) type Reply = (StreamPage, StreamRead);

impl Log {
    /// Also returns the read as it was made, which may be for fewer rows.
    pub(crate) async fn read_stream(&self, read: StreamRead) -> Result<Reply, Error> {
        self.check_health()?;
        // The limits on calls bound this queue.
        self.0.stream_reads.reserve_at_once(READ_BYTES).await?.send(read)?.answer().await
    }

    pub(super) async fn serve_stream_reads(self, inbox: Inbox<StreamRead, Reply>) {
        let batches = stream::unfold(inbox, |mut inbox| async { Some((inbox.next_batch().await, inbox)) });
        batches.for_each_concurrent(STATEMENTS_MAX, |jobs| self.answer_stream_reads(jobs)).await;
    }

    async fn answer_stream_reads(&self, jobs: Vec<Job<StreamRead, Reply>>) {
        let count = jobs.len() as u32;
        let shortened = |read: &StreamRead| StreamRead {
            rows_max: read.rows_max.min(STATEMENT_ROWS_MAX / count),
            ..read.clone()
        };
        let reads: Vec<StreamRead> = jobs.iter().map(|job| shortened(&job.request)).collect();
        let bytes = self.page_bytes() * count.min(STATEMENT_PAGES_MAX);
        let pages: Result<Vec<StreamPage>, Error> = async {
            let _room = self.memory().lease(Holder::Pages, bytes as usize).await?;
            let mut pages = self.store()?.read_streams(&reads, bytes / count, self.now()).await?;
            let events = pages.iter_mut().flat_map(|page| &mut page.events);
            events.for_each(|event| self.resident().admit(event, Holder::Pages));
            Ok(pages)
        }
        .await;
        match pages {
            Ok(pages) => {
                jobs.into_iter()
                    .zip(pages.into_iter().zip(reads))
                    .for_each(|(job, reply)| job.answer(Ok(reply)));
            }
            Err(error) => jobs.into_iter().for_each(|job| job.answer(Err(error.clone()))),
        }
    }
}
