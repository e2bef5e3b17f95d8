//! Envelopes on their way to a client, as one message.
//!
//! The list keeps only their positions and sizes for good. The envelopes are the copies that all readers share. If the
//! client stalls they are given back, and read again a page at a time when it goes on.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use leat_domain::session::QueuedEvent;
use leat_domain::{Event, Position};

use super::fetching::Fetcher;
use crate::log::{HeldEvents, PAGE_ROWS};
use crate::ports::StoreError;
use crate::{Error, Holder, Lease, Memory};

pub struct EnvelopeList {
    fetcher: Fetcher,
    /// `None` for a topic that has no envelope.
    items: Vec<Option<Item>>,
    items_lease: Lease,
    held: HeldEvents,
}

#[derive(Clone, Copy, Debug)]
struct Item {
    position: Position,
    bytes: usize,
}

/// For the code that sends it.
impl EnvelopeList {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The size of the envelope at this index, if there is one.
    pub fn bytes_of(&self, index: usize) -> Option<usize> {
        Some(self.items[index]?.bytes)
    }

    pub fn memory(&self) -> &Memory {
        self.fetcher.log.memory()
    }

    /// What it keeps even when it has given its envelopes back.
    pub fn lasting_bytes(&self) -> usize {
        self.items_lease.bytes()
    }

    /// The envelope at this index, or no bytes if there is none. `None` if it must first be [reloaded](Self::reload).
    /// Copy from the result and drop it, since it keeps the envelope in memory.
    pub fn get(&self, index: usize) -> Option<Bytes> {
        let Some(item) = self.items[index] else { return Some(Bytes::new()) };
        Some(self.held.get(item.position)?.data.clone())
    }

    /// Reads a page of the list again, from this index on. It rides out a database outage.
    pub async fn reload(&mut self, index: usize) -> Result<(), Error> {
        let (mut positions, mut bytes) = (BTreeSet::new(), 0);
        let page_bytes = self.fetcher.log.page_bytes() as usize;
        for item in self.items[index..].iter().flatten() {
            if !positions.is_empty()
                && (bytes + item.bytes > page_bytes || positions.len() == PAGE_ROWS as usize)
            {
                break;
            }
            if positions.insert(item.position) {
                bytes += item.bytes;
            }
        }
        self.held.clear();
        let wanted = positions.len();
        if self.fetcher.fetch_into(&self.held, positions.into_iter().collect(), bytes).await? < wanted {
            return Err(
                StoreError::Unavailable("an envelope was removed while it was being sent".into()).into()
            );
        }
        Ok(())
    }
}

/// For the code that fills it.
impl EnvelopeList {
    /// It begins with this many topics that have no envelope.
    pub(super) fn new(fetcher: Fetcher, empty_items: usize) -> Self {
        let memory = fetcher.log.memory();
        let (items_lease, held) = (memory.charge(Holder::Responses, 0), HeldEvents::new(memory));
        let mut list = Self { fetcher, items: vec![None; empty_items], items_lease, held };
        list.count_items();
        list
    }

    /// The list for a frame of a session, without the envelopes that a scavenge has removed since it was queued.
    pub(super) async fn of_frame(
        fetcher: Fetcher,
        queued: &[QueuedEvent],
        session: &HeldEvents,
    ) -> Result<Self, Error> {
        let take_from = |held: &HeldEvents| -> Vec<Arc<Event>> {
            queued.iter().filter_map(|event| held.take(event.position)).collect()
        };
        let (mut events, mut stored) = (take_from(session), queued.len());
        let mut list = Self::new(fetcher.clone(), 0);
        // It can be given back once more if the client stalls during the read.
        while events.len() < stored {
            events.clear();
            let positions = queued.iter().map(|event| event.position).collect();
            let bytes = queued.iter().map(|event| event.data_bytes).sum();
            stored = fetcher.fetch_into(&list.held, positions, bytes).await?;
            events = take_from(&list.held);
        }
        events.into_iter().filter(|event| fetcher.is_readable(event)).for_each(|event| list.push(event));
        Ok(list)
    }

    pub(super) fn push(&mut self, envelope: Arc<Event>) {
        self.items.push(None);
        self.count_items();
        self.set(self.items.len() - 1, envelope);
    }

    pub(super) fn set(&mut self, index: usize, envelope: Arc<Event>) {
        self.items[index] = Some(Item { position: envelope.position, bytes: envelope.data.len() });
        self.held.extend([envelope]);
    }

    /// Call this before adding a further page. Lists that kept all their pages while memory is short would wait for
    /// each other.
    pub(super) fn make_room(&self) {
        if self.fetcher.log.memory().is_short() {
            self.held.clear();
        }
    }

    fn count_items(&mut self) {
        self.items_lease.set(self.items.capacity() * size_of::<Option<Item>>());
    }
}

impl fmt::Debug for EnvelopeList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EnvelopeList").field(&self.items).finish()
    }
}
