//! Erasing a stream, and hearing of deletions.

use futures_util::TryStreamExt;

use crate::error::required;
use crate::retry::{Attempts, Effect};
use crate::{Client, Event, Result, pb};

/// The revision of a tombstone, and the `$tb` of a deleted stream.
const REVISION_MAX: u64 = i64::MAX as u64;

/// What a read model should forget, as [`Source::deletions`](crate::Source::deletions) tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Deletion {
    /// The stream whose events are gone.
    pub stream: String,
    /// Only the events before this revision are gone. If absent, all that were written before this deletion.
    pub before: Option<u64>,
    /// The stream is tombstoned or erased, and will have no more events.
    pub is_final: bool,
}

impl Event {
    /// What it deletes, if it is a tombstone or is stream metadata that sets `$tb`.
    pub fn deletion(&self) -> Option<Deletion> {
        if self.revision == REVISION_MAX {
            return Some(Deletion { stream: self.stream.clone(), before: None, is_final: true });
        }
        let stream = self.stream.strip_prefix("$$")?.to_owned();
        let json = self.data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.data);
        let metadata: serde_json::Value = serde_json::from_slice(json).ok()?;
        let number = metadata.get("$tb")?;
        let before =
            number.as_u64().or(number.as_f64().map(|float| float as u64)).filter(|&before| before > 0)?;
        Some(Deletion { stream, before: (before < REVISION_MAX).then_some(before), is_final: false })
    }
}

impl Client {
    /// Tombstones a stream, and removes its events and its metadata from everywhere that Leat keeps them. Returns how
    /// many events that were. After an error that [may have applied](crate::Error::may_have_applied), call it again.
    pub async fn erase_stream(&self, stream: &str) -> Result<u64> {
        let request = pb::EraseStreamRequest { stream: stream.into() };
        // One try can take any time while the server reports that it is at work, but retries end with the timeout.
        let mut attempts = Attempts::new(self.timeout);
        loop {
            match self.try_erase(&request).await {
                Ok(removed) => return Ok(removed),
                Err(error) => attempts.failed(error, Effect::Idempotent).await?,
            }
        }
    }

    async fn try_erase(&self, request: &pb::EraseStreamRequest) -> Result<u64> {
        Attempts::new(self.timeout).connecting(self.reach()).await?;
        let mut responses = self.ask::<pb::EraseStreamResponse>("EraseStream", request);
        loop {
            let response = Attempts::new(self.timeout).waiting(responses.try_next()).await?;
            let response = required(response, "last response")?;
            if response.done {
                return Ok(response.removed);
            }
        }
    }
}
