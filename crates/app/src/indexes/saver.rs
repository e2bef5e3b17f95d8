//! Stores what the passes have evaluated, for many indexes in one write, and keeps the schedule's members in line with
//! the stored rows. One task does both, so a row is never read while a write to it is under way.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::index::{IndexAdditions, IndexId, IndexProgress, MemberId, Schedule};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::indexer::Indexer;
use super::pass::TurnResults;
use crate::Error;
use crate::catalog::OpenIndex;
use crate::ports::IndexUpdate;
use crate::runtime::RoleGuard;

/// How long progress that added no entry may stay unsaved. Saving it at once would cost a write for every commit to the
/// log; losing it costs only evaluating those events again.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);
/// After a save, a few new entries wait this many times as long as it took. So saves leave most of the database's time
/// to appends, with which they share one lock on SQLite.
const PAUSE_FACTOR: u32 = 4;
const PAUSE_MAX: Duration = Duration::from_millis(20);
/// This many entries and failures are saved without that pause.
const UNSAVED_MAX: usize = 500;

pub(super) struct Saver<'a> {
    indexer: &'a Indexer,
    guard: &'a RoleGuard,
    schedule: &'a watch::Sender<Schedule>,
    members: BTreeMap<MemberId, Member>,
    /// When the progress of all indexes may next be saved.
    progress_due: Instant,
    /// When entries may next be saved.
    entries_due: Instant,
}

struct Member {
    index: Arc<OpenIndex>,
    saved: IndexProgress,
    latest: IndexProgress,
    /// What lies between the two.
    additions: IndexAdditions,
}

impl<'a> Saver<'a> {
    pub fn new(indexer: &'a Indexer, guard: &'a RoleGuard, schedule: &'a watch::Sender<Schedule>) -> Self {
        let now = Instant::now();
        Self { indexer, guard, schedule, members: BTreeMap::new(), progress_due: now, entries_due: now }
    }

    pub async fn run(mut self, mut evaluated: mpsc::Receiver<TurnResults>) -> Result<Infallible, Error> {
        let mut changes = self.indexer.catalog.changes();
        self.follow_rows().await?;
        loop {
            let due = self.due();
            if due.is_some_and(|due| due <= Instant::now()) {
                self.save().await?;
                continue;
            }
            tokio::select! {
                biased;
                _ = changes.changed() => self.follow_rows().await?,
                Some(results) = evaluated.recv() => self.accept(results),
                () = sleep_until(due.unwrap_or(self.progress_due)), if due.is_some() => {}
            }
        }
    }

    /// Drops the indexes that have ended, and takes on those that run from their stored progress.
    async fn follow_rows(&mut self) -> Result<(), Error> {
        let log = self.indexer.feed.log();
        log.check_ready()?;
        let running = self.indexer.catalog.reread_running().await?;
        self.drop_members(|member| !member.index.is_running());
        for (index, progress) in running {
            if self.members.values().any(|member| member.index.id == index.id) {
                continue;
            }
            index.resume_at(log, progress.watermark);
            if progress.halted_at.is_none() {
                self.schedule.send_modify(|schedule| {
                    let id = schedule.add(index.definition.clone(), progress.clone());
                    let additions = IndexAdditions::default();
                    self.members
                        .insert(id, Member { index, saved: progress.clone(), latest: progress, additions });
                });
            }
        }
        Ok(())
    }

    /// False if there was none to drop.
    fn drop_members(&mut self, mut is_dropped: impl FnMut(&Member) -> bool) -> bool {
        let dropped: Vec<_> = self.members.extract_if(.., |_, member| is_dropped(member)).collect();
        self.schedule.send_if_modified(|schedule| {
            dropped.iter().for_each(|&(id, _)| schedule.remove(id));
            !dropped.is_empty()
        })
    }

    fn accept(&mut self, results: TurnResults) {
        for (id, progress, additions) in results {
            let Some(member) = self.members.get_mut(&id) else { continue };
            member.latest = progress;
            member.additions.extend(additions);
            if member.additions.is_empty() {
                member.index.advance(self.indexer.feed.log(), member.latest.watermark, Vec::new());
            }
        }
    }

    /// When the next save is due, or `None` if all is saved.
    fn due(&self) -> Option<Instant> {
        match self.members.values().map(|member| member.additions.len()).sum() {
            0 => {
                self.members.values().any(|member| member.latest != member.saved).then_some(self.progress_due)
            }
            1..UNSAVED_MAX => Some(self.entries_due),
            _ => Some(Instant::now()),
        }
    }

    async fn save(&mut self) -> Result<(), Error> {
        let began = Instant::now();
        let saves_all = began >= self.progress_due;
        let (members, updates): (Vec<&mut Member>, Vec<IndexUpdate>) = (self.members.values_mut())
            .filter(|member| !member.additions.is_empty() || (saves_all && member.latest != member.saved))
            .map(|member| {
                let (id, after) = (member.index.id, member.saved.watermark);
                let (progress, additions) = (member.latest.clone(), take(&mut member.additions));
                (member, IndexUpdate { id, after, progress, additions })
            })
            .unzip();
        let log = self.indexer.feed.log();
        log.confirm(self.guard).await?;
        let stored = self.indexer.store.update_indexes(self.guard.fence(), &updates).await?;

        let mut refused: Vec<IndexId> = Vec::new();
        for (member, update) in members.into_iter().zip(updates) {
            if stored.contains(&update.id) {
                member.log_failures();
                member.index.advance(log, update.progress.watermark, update.additions.entries);
                member.saved = update.progress;
            } else {
                refused.push(update.id);
            }
        }
        let now = Instant::now();
        self.entries_due = now + ((now - began) * PAUSE_FACTOR).min(PAUSE_MAX);
        if saves_all {
            self.progress_due = now + PROGRESS_DELAY;
        }
        // Readers learn of a halt from the row, and a refusal means that the row has changed.
        if self.drop_members(|member| member.saved.halted_at.is_some() || refused.contains(&member.index.id))
        {
            self.follow_rows().await?;
        }
        Ok(())
    }
}

impl Member {
    /// A failure's message and stream are not logged, since whoever reads the server's logs may have no
    /// right to the event.
    fn log_failures(&self) {
        let index = &self.index.name;
        if let Some(position) = self.latest.halted_at {
            tracing::error!(%index, %position, "an index is halted by a script that passed a limit: see `leat index info`");
        } else if self.saved.failures == 0 && self.latest.failures > 0 {
            tracing::warn!(%index, "a script failed: `leat index info` shows this and further failures");
        }
    }
}
