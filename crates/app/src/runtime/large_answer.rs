//! A large answer that cannot be read again, such as a list or the answer to a write.
//!
//! A stalled client cannot give it back, and enough such clients would keep all other readers out. So while it is in
//! their way, it is dropped unless its client keeps reading, and that call fails.

use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::{GiveBack, Holder, Lease, Memory, Reclaimable};
use crate::MemoryError;

/// A smaller answer goes to the transport whole. The pieces of pages are smaller, in any encoding.
const BYTES_MIN: usize = 256 << 10;
/// A client has this long, and a second more for every so many bytes that it has read.
const GRACE: Duration = Duration::from_secs(5);
const BYTES_PER_SECOND: f64 = 262_144.0;

/// Holds `T`, which the rest of an answer is made from, between two pieces of it.
pub struct LargeAnswer<T>(Reclaimable<State<T>>);

struct State<T> {
    memory: Memory,
    deadline: Instant,
    rest: Option<T>,
}

/// An answer that is encoded already. `S` is what produced the bytes, and may share their allocation.
pub struct EncodedAnswer<S> {
    memory: Memory,
    rest: LargeAnswer<(Bytes, S, Lease)>,
}

/// Whether an answer that keeps this much memory must be a [`LargeAnswer`].
pub fn is_large_answer(bytes: usize) -> bool {
    bytes >= BYTES_MIN
}

impl<T: Send + 'static> LargeAnswer<T> {
    pub fn new(memory: &Memory, rest: T) -> Self {
        let state = State { memory: memory.clone(), deadline: Instant::now() + GRACE, rest: Some(rest) };
        Self(Reclaimable::new(memory, state))
    }

    pub fn take(&self) -> Result<T, MemoryError> {
        self.0.with(|state| state.rest.take()).ok_or(MemoryError::Unread)
    }

    /// Call this when a piece of so many bytes has been made from it.
    pub fn put_back(&self, rest: T, piece_bytes: usize) {
        self.0.with(|state| {
            state.rest = Some(rest);
            state.deadline += Duration::from_secs_f64(piece_bytes as f64 / BYTES_PER_SECOND);
        });
    }
}

impl<S: Send + 'static> EncodedAnswer<S> {
    pub fn new(memory: &Memory, bytes: Bytes, source: S) -> Self {
        let lease = memory.charge(Holder::Responses, bytes.len());
        Self { memory: memory.clone(), rest: LargeAnswer::new(memory, (bytes, source, lease)) }
    }

    /// `None` once all is handed out. A piece is a copy, since a slice would keep the whole in memory.
    pub fn next_piece(&self) -> Result<Option<Bytes>, MemoryError> {
        let (mut bytes, source, lease) = self.rest.take()?;
        let piece = Bytes::copy_from_slice(&bytes[..bytes.len().min(self.memory.piece_bytes())]);
        bytes.advance(piece.len());
        self.rest.put_back((bytes, source, lease), piece.len());
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }

    pub fn into_source(self) -> Result<S, MemoryError> {
        self.rest.take().map(|(_, source, _)| source)
    }
}

impl<T: Send + 'static> GiveBack for State<T> {
    fn give_back(&mut self) {
        if self.memory.is_crowded() && Instant::now() > self.deadline {
            self.rest = None;
        }
    }

    /// It holds no event that it could read again.
    fn forget(&mut self) {}
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const MIB: usize = 1 << 20;

    /// An answer that takes half of the room for readers.
    fn answer() -> (Memory, EncodedAnswer<()>) {
        let memory = Memory::new(32 * MIB);
        tokio::spawn(memory.clone().reclaim());
        let unsent = EncodedAnswer::new(&memory, vec![7; 8 * MIB].into(), ());
        (memory, unsent)
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_answer_is_dropped_only_once_another_reader_waits() {
        let (memory, unsent) = answer();
        sleep(100 * GRACE).await;
        assert!(unsent.next_piece().unwrap().is_some());
        let began = Instant::now();
        memory.lease(Holder::Pages, 9 * MIB).await.unwrap();
        assert!(began.elapsed() < GRACE);
        assert_eq!(unsent.next_piece(), Err(MemoryError::Unread));
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_keeps_reading_gets_it_all_and_one_that_trickles_does_not() {
        for (pause, outcome) in [(10, Ok(8 * MIB)), (500, Err(MemoryError::Unread))] {
            let (memory, unsent) = answer();
            let read = async move {
                let mut bytes = 0;
                while let Some(piece) = unsent.next_piece()? {
                    bytes += piece.len();
                    sleep(Duration::from_millis(pause)).await;
                }
                unsent.into_source().map(|()| bytes)
            };
            assert_eq!(tokio::join!(read, memory.lease(Holder::Pages, 9 * MIB)).0, outcome);
        }
    }
}
