//! Follows the node that builds the indexes, and passes their new entries on to this node's readers.

use std::convert::Infallible;
use std::time::Duration;

use leat_domain::Position;
use leat_domain::cluster::Role;
use leat_domain::index::{IndexEntry, IndexId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::catalog::Catalog;
use crate::runtime::{Backoff, Call, Cluster, LONG_POLL};
use crate::{Error, Log};

/// How long entries from another node wait for their events to reach the tail, where live readers get them.
const TAIL_WAIT_MAX: Duration = Duration::from_millis(200);
/// An answer takes no further index's entries once it has this many.
const ANSWER_ENTRIES_MAX: usize = 8_192;

/// Answered once one of these indexes is built beyond its position, or after a while.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AwaitEntries(Vec<(IndexId, Position)>);

#[derive(Serialize, Deserialize)]
pub(super) struct Built {
    index: IndexId,
    watermark: Position,
    /// `None` if the caller is too far behind for them, so that its readers must go to storage.
    entries: Option<Vec<IndexEntry>>,
}

impl Call for AwaitEntries {
    const NAME: &'static str = "await entries";
    type Service = Catalog;
    type Reply = Vec<Built>;

    fn role(&self) -> Role {
        Role::Indexer
    }

    async fn answer(self, catalog: &Catalog) -> Result<Vec<Built>, Error> {
        let mut running = catalog.running();
        // The caller may have created or started an index a moment ago.
        if self.0.iter().any(|(id, _)| !running.contains_key(id)) {
            catalog.follow_rows().await?;
            running = catalog.running();
        }
        let asked: Vec<_> =
            self.0.iter().filter_map(|(id, after)| Some((running.get(id)?, *after))).collect();
        let has_moved = || asked.iter().any(|(index, after)| index.watermark() > *after);
        _ = timeout(LONG_POLL, catalog.await_progress(has_moved)).await;

        let mut answer = Vec::new();
        let mut entry_count = 0;
        for (index, after) in asked {
            let recent = index.recent();
            if recent.watermark > after {
                let entries = recent.entries_after(after).filter(|_| entry_count < ANSWER_ENTRIES_MAX);
                entry_count += entries.as_ref().map_or(0, Vec::len);
                answer.push(Built { index: index.id, watermark: recent.watermark, entries });
            }
        }
        Ok(answer)
    }
}

/// While the owner is unreachable, each retry reads its progress from the store.
pub(super) async fn keep_mirroring(cluster: &Cluster, log: &Log, catalog: &Catalog) -> Infallible {
    let mut backoff = Backoff::default();
    loop {
        let generation = cluster.generation();
        let cause = tokio::select! {
            biased;
            cause = generation.ended() => cause,
            Err(error) = mirror(cluster, log, catalog) => error,
        };
        tracing::debug!(%cause, "following the indexes starts again");
        backoff.pause().await;
    }
}

/// Goes on until a call to the owner fails.
async fn mirror(cluster: &Cluster, log: &Log, catalog: &Catalog) -> Result<Infallible, Error> {
    log.check_ready()?;
    for (index, progress) in catalog.reread_running().await? {
        index.resume_at(log, progress.watermark);
    }
    let mut changes = catalog.changes();
    loop {
        changes.mark_unchanged();
        let running = catalog.running();
        let call = AwaitEntries(running.values().map(|index| (index.id, index.watermark())).collect());
        let answer = tokio::select! {
            answer = cluster.poll_owner(call) => answer?,
            _ = changes.changed() => continue,
        };
        let newest = answer.iter().filter_map(|built| Some(built.entries.as_ref()?.last()?.position)).max();
        if let Some(newest) = newest
            && log.tail().is_watched()
        {
            _ = timeout(TAIL_WAIT_MAX, log.tail().reached(newest)).await;
        }
        for Built { index, watermark, entries } in answer {
            let Some(index) = running.get(&index) else { continue };
            match entries {
                Some(entries) => index.advance(log, watermark, entries),
                None => index.resume_at(log, watermark),
            }
        }
    }
}
