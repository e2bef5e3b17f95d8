//! Hands a page to a transport in small *pieces*. A transport cannot give back what it has taken, so the rest of the
//! page waits here, where it can be dropped if memory is short and the client is not reading.

use leat_domain::{Entry, Offset, Position};

use super::Page;
use crate::runtime::{Memory, Reclaimable};

#[derive(Default)]
pub(super) struct Pieces(Option<(Reclaimable<Option<Page>>, Unsent)>);

/// The entries of a page that are not yet handed out.
#[derive(Clone, Copy)]
pub(super) struct Unsent {
    /// Of the first of them.
    pub offset: Offset,
    pub position: Position,
    pub count: usize,
}

impl Pieces {
    /// Returns the page's first piece, and keeps the rest.
    pub fn split(&mut self, memory: &Memory, mut page: Page) -> Page {
        let count = memory.piece_len(page.entries.iter().map(Entry::weight));
        let Some(first) = page.entries.get(count) else { return page };
        let unsent = Unsent {
            offset: first.offset,
            position: first.event.position,
            count: page.entries.len() - count,
        };
        let piece = page.take_before(count);
        self.0 = Some((Reclaimable::new(memory, Some(page)), unsent));
        piece
    }

    /// The next piece, if any is left. An error says that the rest was given back, and must be read again.
    pub fn next(&mut self, memory: &Memory) -> Result<Option<Page>, Unsent> {
        let Some((rest, unsent)) = self.0.take() else { return Ok(None) };
        let page = rest.with(Option::take).ok_or(unsent)?;
        Ok(Some(self.split(memory, page)))
    }
}

impl Page {
    /// Splits off what comes before the entry at `index`.
    pub(super) fn take_before(&mut self, index: usize) -> Self {
        let next = self.entries[index].offset;
        let passed = self.filtered_out.partition_point(|&offset| offset < next);
        Self {
            entries: self.entries.drain(..index).collect(),
            filtered_out: self.filtered_out.drain(..passed).collect(),
            next,
        }
    }
}
