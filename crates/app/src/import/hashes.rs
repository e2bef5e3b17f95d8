//! Counts and hashes the events of each stream, if the user has asked for that.

use futures_util::{Stream, TryStreamExt, stream};
use leat_domain::import::{Page, StreamHash, StreamHasher, event_hash};

use super::Result;
use crate::ports::{HashSorter, ImportError, StoreError};

#[derive(Default)]
pub struct Hashes(Option<Box<dyn HashSorter>>);

impl Hashes {
    pub fn sorted_by(sorter: impl HashSorter + 'static) -> Self {
        Self(Some(Box::new(sorter)))
    }

    /// Call this before each pass from the start of the log.
    pub(super) async fn clear(&mut self) -> Result<()> {
        let Some(sorter) = &mut self.0 else { return Ok(()) };
        sorter.clear().await.map_err(cannot_sort)
    }

    pub(super) async fn add(&mut self, page: &Page) -> Result<()> {
        let Some(sorter) = &mut self.0 else { return Ok(()) };
        let events = page.events.iter().map(|given| (given.event.stream.clone(), event_hash(&given.event)));
        sorter.add(events.collect()).await.map_err(cannot_sort)
    }

    /// In the order of the streams' names, as bytes.
    pub fn streams(&mut self) -> impl Stream<Item = Result<StreamHash>> {
        let events = self.0.as_mut().map(|sorter| sorter.sorted());
        stream::try_unfold((events, StreamHasher::default()), |(events, mut hasher)| async move {
            let Some(mut events) = events else { return Ok(None) };
            while let Some((stream, hash)) = events.try_next().await.map_err(cannot_sort)? {
                if let Some(finished) = hasher.add(stream, hash) {
                    return Ok(Some((finished, (Some(events), hasher))));
                }
            }
            Ok(hasher.finish().map(|last| (last, (None, hasher))))
        })
    }
}

fn cannot_sort(error: StoreError) -> ImportError {
    ImportError::Refused(format!(
        "cannot sort the hashes in a temporary file ({error}); check the space in TMPDIR"
    ))
}
