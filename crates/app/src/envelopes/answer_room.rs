//! The memory for a query's answer, whose size is known only once it has been read.
//!
//! Queries that waited for more while they held a part could wait for each other for ever. So one that finds no room
//! drops what it has read, waits for room for the largest answer, and reads again.

use bytes::Bytes;
use leat_domain::envelope::MESSAGE_BYTES_MAX;

use crate::{Error, Holder, Lease, Memory};

const FIRST_BYTES: usize = 64 << 10;
/// The envelopes, and the message that is encoded from them.
const COPIES: usize = 2;

pub(super) struct AnswerRoom {
    lease: Lease,
    largest: usize,
    needed: usize,
}

impl AnswerRoom {
    pub async fn new(memory: &Memory) -> Result<Self, Error> {
        // Under a small budget, a lease of all that readers may have would wait for the last of them to end.
        let largest = (memory.limit(Holder::Responses) / 2).min(COPIES * MESSAGE_BYTES_MAX);
        Ok(Self { lease: memory.lease(Holder::Responses, FIRST_BYTES).await?, largest, needed: 0 })
    }

    /// Whether it holds an answer of this size. It grows for that if it can do so without waiting.
    pub fn holds(&mut self, bytes: usize) -> bool {
        self.needed = self.largest.min(COPIES * bytes);
        self.needed <= self.lease.bytes() || self.lease.try_resize(self.needed).is_ok()
    }

    /// After this it holds any answer.
    pub async fn wait_for_largest(&mut self) -> Result<(), Error> {
        self.lease.set(0);
        Ok(self.lease.resize(self.largest).await?)
    }

    /// Counts the answer until this envelope of it is dropped.
    pub fn keep_with(mut self, envelope: Option<&mut Bytes>) {
        self.lease.set(self.needed);
        if let Some(envelope) = envelope {
            *envelope = self.lease.attach(std::mem::take(envelope));
        }
    }
}
