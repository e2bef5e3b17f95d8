//! Receipts: how the store finds the original of a retry that expects no revision.
//!
//! An index on the ids of all events would slow bulk appends by a quarter. So an append leaves one receipt,
//! whatever its size, and only if its expected revisions do not already say where its events are.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use crate::write::Part;
use crate::{Append, Position};

/// A receipt is kept at least this long.
pub const RETRY_WINDOW: Duration = Duration::from_secs(5 * 60);

/// A hash of the stream and the id of an append's first event. It is stored, so the hash must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReceiptKey(pub i64);

impl ReceiptKey {
    /// `None` for an append that leaves no receipt.
    pub(super) fn of(append: &Append) -> Option<Self> {
        let is_unplaced = |part: &Part| !part.events.is_empty() && part.expected.names_no_revision();
        if !append.staged.is_empty() || !append.parts.iter().any(is_unplaced) {
            return None;
        }
        let (stream, event) = append.first_event()?;
        let digest = Sha256::new().chain_update(event.id.0).chain_update(stream.as_str()).finalize();
        Some(Self(i64::from_be_bytes(*digest.first_chunk()?)))
    }
}

/// Says where an append was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub key: ReceiptKey,
    /// The position of the append's first event.
    pub position: Position,
    /// The key was not looked up, to save a round trip. If the store has a receipt with it, the append may be a
    /// retry, and the store must refuse the commit.
    pub is_assumed_new: bool,
}

/// The keys that were looked up, each with the position in its newest receipt if it has one.
pub type FoundReceipts = HashMap<ReceiptKey, Option<Position>>;

/// Tells which receipts are older than [`RETRY_WINDOW`].
///
/// It measures time that this writer has seen pass, and not the times of events, so that a clock which jumps
/// cannot shorten the window.
#[derive(Debug, Default)]
pub struct ReceiptExpiry {
    /// When each head was first seen, oldest first.
    heads: VecDeque<(Instant, Position)>,
    newest: Position,
}

impl ReceiptExpiry {
    /// Notes the head of the log. Returns the position up to which receipts may go, if that has moved.
    pub fn advance(&mut self, head: Position, now: Instant) -> Option<Position> {
        if head != self.newest {
            self.newest = head;
            self.heads.push_back((now, head));
        }
        let mut expired = None;
        while let Some(&(seen, position)) = self.heads.front()
            && now.saturating_duration_since(seen) >= RETRY_WINDOW
        {
            self.heads.pop_front();
            expired = Some(position);
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipts_expire_five_minutes_after_their_position_was_seen() {
        let start = Instant::now();
        let mut expiry = ReceiptExpiry::default();
        for (second, head, expired) in [
            (0, 10, None),
            (60, 20, None),
            (299, 20, None),
            (300, 20, Some(10)),
            (900, 30, Some(20)),
            (901, 30, None),
        ] {
            let now = start + Duration::from_secs(second);
            assert_eq!(expiry.advance(Position(head), now), expired.map(Position), "at {second} s");
        }
    }
}
