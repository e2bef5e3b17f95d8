//! The data and metadata of a large event on its way to a client.
//!
//! A transport sends them a chunk at a time from the one copy that all readers share. If its client stalls halfway,
//! that copy can be given back, and is read again when the client goes on.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use leat_domain::{Entry, Event};

use super::Log;
use crate::Error;
use crate::ports::StoreError;
use crate::runtime::{PIECE_BYTES_MAX, Reclaimable};

/// An event's data, followed by its metadata.
pub struct Payload {
    log: Log,
    /// The event without its payload.
    outline: Arc<Event>,
    whole: Reclaimable<Option<Arc<Event>>>,
    data_bytes: usize,
    bytes: usize,
}

impl Log {
    /// Takes the payload out of the entry's resolved event, if it is too large to be sent in one piece.
    pub fn take_large_payload(&self, entry: &mut Entry) -> Option<Payload> {
        if entry.resolved().payload_bytes() <= PIECE_BYTES_MAX {
            return None;
        }
        let whole = entry.take_payload()?;
        Some(Payload {
            log: self.clone(),
            outline: entry.resolved().clone(),
            data_bytes: whole.data.len(),
            bytes: whole.payload_bytes(),
            whole: Reclaimable::new(self.memory(), Some(whole)),
        })
    }
}

impl Payload {
    pub fn data(&self) -> Range<usize> {
        0..self.data_bytes
    }

    pub fn metadata(&self) -> Range<usize> {
        self.data_bytes..self.bytes
    }

    /// The first bytes of `range`, which must lie within [`Self::data`] or [`Self::metadata`]. They are a copy, since a
    /// slice that waits in a connection would keep the whole event in memory.
    pub async fn chunk(&self, range: Range<usize>) -> Result<Bytes, Error> {
        let whole = match self.whole.with(|whole| whole.clone()) {
            Some(whole) => whole,
            // Boxed, to keep the future of every call that sends events small.
            None => Box::pin(self.reload()).await?,
        };
        let bytes = match range.start.checked_sub(self.data_bytes) {
            Some(start) => &whole.metadata[start..],
            None => &whole.data[range.start..],
        };
        Ok(Bytes::copy_from_slice(&bytes[..range.len().min(self.log.memory().piece_bytes())]))
    }

    async fn reload(&self) -> Result<Arc<Event>, Error> {
        let found = self.log.reload(&[&self.outline], self.bytes).await?.pop();
        let is_same = |event: &Arc<Event>| {
            event.position == self.outline.position
                && (event.data.len(), event.payload_bytes()) == (self.data_bytes, self.bytes)
        };
        let Some(event) = found.filter(is_same) else {
            let cause = format!("event {} was removed while it was being sent", self.outline.reference());
            return Err(StoreError::Unavailable(cause).into());
        };
        self.whole.with(|whole| *whole = Some(event.clone()));
        Ok(event)
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.outline == other.outline
    }
}

impl Eq for Payload {}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Payload").field(&self.outline.position).field(&self.bytes).finish()
    }
}
