//! The role that moves staged events into the log. Applications stage them with `leat.append`, in their own
//! transactions.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use leat_domain::cluster::Role;
use leat_domain::{Actual, Closed, REFUSED_STREAM, Refusal, StagedEvent, Write};

use crate::ports::{Committed, StagedPage, StagingMark, StagingStore};
use crate::runtime::{Candidate, Cluster, RoleError, RoleGuard, RoleTask, Stage};
use crate::telemetry::instruments::record_staged;
use crate::{Appender, Error};

pub(crate) fn start(store: Arc<dyn StagingStore>, cluster: &Cluster, appender: Appender) {
    // An alert can see the first refusal only as an increase from zero.
    record_staged(0, 0);
    cluster.spawn_role(Stage::Serving, Role::Mover, Mover { store, cluster: cluster.clone(), appender });
}

struct Mover {
    store: Arc<dyn StagingStore>,
    cluster: Cluster,
    appender: Appender,
}

impl RoleTask for Mover {
    /// Only the writer's node has the role. That node is sure to notice a failover that undoes a move, and so to start
    /// over. And the others spend no queries on the role.
    async fn acquire(&mut self, candidate: &Candidate) -> Option<RoleGuard> {
        loop {
            self.cluster.until_held(&Role::Writer).await;
            let guard = candidate.wait(std::future::pending()).await;
            if self.cluster.holds(&Role::Writer) {
                return Some(guard);
            }
        }
    }

    /// After any failure the role is claimed again, which fences off a write whose outcome is unknown.
    async fn run(&mut self, guard: &RoleGuard) -> Result<(), RoleError> {
        tokio::select! {
            biased;
            _ = guard.ended() => Ok(()),
            Err(error) = self.keep_moving(guard) => Err(error),
        }
    }
}

impl Mover {
    async fn keep_moving(&self, guard: &RoleGuard) -> Result<Infallible, RoleError> {
        let mut moved = StagingMark::default();
        loop {
            let Committed { first, mark } = self.store.find_staged(&moved).await.map_err(Error::from)?;
            match first {
                Some(first) => self.move_range(guard, first..=mark.last).await?,
                None => self.store.await_staged(&mark).await,
            }
            moved = mark;
        }
    }

    /// Reads each page while the one before it is being stored.
    async fn move_range(&self, guard: &RoleGuard, numbers: RangeInclusive<u64>) -> Result<(), RoleError> {
        let (mut first, last) = numbers.into_inner();
        let mut page = self.store.read_staged(first..=last).await.map_err(Error::from)?;
        loop {
            let StagedPage { events, next } = page;
            if events.is_empty() {
                return Err(RoleError::Transient("the database has lost some staged events".into()));
            }
            let is_in_parts = next == Some(first);
            let ahead = next.filter(|_| !is_in_parts).map(|next| self.store.read_staged(next..=last));
            let (stored, ahead) = tokio::join!(self.move_page(guard, &events), OptionFuture::from(ahead));
            stored?;
            let Some(next) = next else { return Ok(()) };
            first = next;
            page = match ahead {
                Some(page) => page,
                None => self.store.read_staged(first..=last).await,
            }
            .map_err(Error::from)?;
        }
    }

    async fn move_page(&self, guard: &RoleGuard, events: &[StagedEvent]) -> Result<(), Error> {
        let mut closed = BTreeMap::new();
        while let Err(error) = self.appender.move_staged(guard, Write::move_staged(events, &closed)).await {
            let Error::Refused(Refusal::Conflict(conflicts)) = &error else { return Err(error) };
            let tombstoned: Vec<_> = conflicts
                .iter()
                .filter(|conflict| {
                    conflict.actual == Actual::Tombstoned && !closed.contains_key(&conflict.stream)
                })
                .map(|conflict| conflict.stream.clone())
                .collect();
            if tombstoned.is_empty() {
                return Err(error);
            }
            // An erasure that begins after this look waits for these events, and then removes them.
            let erased = self.store.erased(&tombstoned).await?;
            closed.extend(tombstoned.into_iter().map(|stream| (stream, Closed::Tombstoned)));
            closed.extend(erased.into_iter().map(|stream| (stream, Closed::Erased)));
        }
        let refused = events.iter().filter(|staged| closed.contains_key(&staged.stream)).count();
        if refused > 0 {
            tracing::warn!(
                refused,
                "events from SQL were for tombstoned streams, and are in {REFUSED_STREAM}"
            );
        }
        record_staged(events.len() - refused, refused);
        Ok(())
    }
}
