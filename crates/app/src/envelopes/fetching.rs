//! Reads envelopes by their positions, within the memory budget.

use std::sync::Arc;

use leat_domain::{Event, Position};

use crate::log::HeldEvents;
use crate::ports::{EnvelopeSigner, EnvelopeStore, StoreError};
use crate::{Error, Holder, Log};

#[derive(Clone)]
pub(super) struct Fetcher {
    pub log: Log,
    pub store: Arc<dyn EnvelopeStore>,
    pub signer: Arc<dyn EnvelopeSigner>,
}

impl Fetcher {
    /// A page of the envelopes at these positions, which ascend, and the position up to which it covers them. There
    /// must be at least one position.
    pub async fn page(
        &self,
        positions: impl IntoIterator<Item = Position>,
    ) -> Result<(Vec<Arc<Event>>, Position), Error> {
        let positions = Vec::from_iter(positions.into_iter().take(self.log.page_size().rows as usize));
        let (last_asked, bytes_max) = (positions[positions.len() - 1], self.log.page_bytes());
        let page = self.log.within_budget(bytes_max, self.clone().read(positions, bytes_max)).await?;
        // An empty page means that all of them have expired since they were found.
        let through = page.last().map_or(last_asked, |last| last.position);
        Ok((page, through))
    }

    /// Adds those that still exist to `held`, and says how many that are. The positions ascend, and their envelopes
    /// have `bytes` in all. It rides out a database outage.
    pub async fn fetch_into(
        &self,
        held: &HeldEvents,
        positions: Vec<Position>,
        bytes: usize,
    ) -> Result<usize, Error> {
        // One byte more than they have, so that the answer is not cut short.
        let bytes_max = u32::try_from(bytes + 1).unwrap_or(u32::MAX);
        let fetch = || {
            let (read, held) = (self.clone().read(positions.clone(), bytes_max), held.clone());
            // The read's own task adds them, so they can be given back even if the caller is not polled again.
            self.log.within_budget(bytes_max, async move {
                let events = read.await?;
                let count = events.len();
                held.extend(events);
                Ok(count)
            })
        };
        self.log.through_outages(fetch).await
    }

    /// A stored row that is not an envelope must be skipped, since a client could not decode a message that held it.
    pub fn is_readable(&self, event: &Event) -> bool {
        let checked = self.signer.check_encoding(&event.data);
        checked
            .inspect_err(
                |error| tracing::error!(%error, position = event.position.0, "a stored envelope is damaged"),
            )
            .is_ok()
    }

    async fn read(self, positions: Vec<Position>, bytes_max: u32) -> Result<Vec<Arc<Event>>, StoreError> {
        self.log.store()?;
        let mut events = self.store.envelopes(&positions, bytes_max).await?;
        events.iter_mut().for_each(|event| self.log.resident().admit(event, Holder::Pages));
        Ok(events)
    }
}
