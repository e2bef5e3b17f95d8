//! Follows an index that another node builds, and passes its new entries on to this node's readers.

use std::convert::Infallible;
use std::time::Duration;

use leat_domain::Position;
use leat_domain::cluster::Role;
use leat_domain::index::{IndexEntry, IndexId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::catalog::{Catalog, OpenIndex};
use crate::runtime::{Call, Cluster, LONG_POLL};
use crate::{Error, Log};

/// How long entries from another node wait for their events to reach the tail, where live readers get them.
const TAIL_WAIT_MAX: Duration = Duration::from_millis(200);

/// Answered once the index is built beyond this position, or after a while.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AwaitEntries {
    index: IndexId,
    after: Position,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Built {
    watermark: Position,
    /// `None` if the caller is too far behind for them, so that its readers must go to storage.
    entries: Option<Vec<IndexEntry>>,
}

impl Call for AwaitEntries {
    const NAME: &'static str = "await entries";
    type Service = Catalog;
    type Reply = Built;

    fn role(&self) -> Role {
        Role::Indexer(self.index)
    }

    async fn answer(self, catalog: &Catalog) -> Result<Built, Error> {
        let index = catalog.by_id(self.index).ok_or_else(Error::moved)?;
        _ = timeout(LONG_POLL, index.built_to(self.after.next())).await;
        let recent = index.recent();
        Ok(Built { watermark: recent.watermark, entries: recent.entries_after(self.after) })
    }
}

/// Goes on until a call to the owner fails.
pub(super) async fn mirror(cluster: &Cluster, log: &Log, index: &OpenIndex) -> Result<Infallible, Error> {
    loop {
        let after = index.watermark();
        let Built { watermark, entries } =
            cluster.poll_owner(AwaitEntries { index: index.id, after }).await?;
        match entries {
            _ if watermark <= after => {}
            Some(entries) => {
                if let Some(last) = entries.last()
                    && log.tail().is_watched()
                {
                    _ = timeout(TAIL_WAIT_MAX, log.tail().reached(last.position)).await;
                }
                index.advance(log, watermark, entries);
            }
            None => index.resume_at(log, watermark),
        }
    }
}
