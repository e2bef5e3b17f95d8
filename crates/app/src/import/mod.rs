//! Copies another log into an empty store.
//!
//! The importer is a process of its own, and no node. It plans its commits with a ledger and stores them with the
//! same swap as the writer, so two importers cannot both succeed. Its first commit marks the log as unfinished, which
//! makes the writer refuse. The target's head is always a position of the source, so it is all the progress there is.

mod groups;
mod hashes;
mod pages;
mod target;
mod verify;

use std::time::Duration;

use futures_util::future::OptionFuture;
use leat_domain::Position;
use leat_domain::import::{Notes, Page, Topic};
use tokio::time::{Instant, sleep};

pub use self::hashes::Hashes;
use self::pages::Pages;
use self::target::{Imaginary, Target};
use self::verify::Verifier;
use crate::ports::{
    Clock, Definitions, ImportError, ImportSource, ImportStore, SourceEnd, Store, StoreError,
};
use crate::runtime::Backoff;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a run that is to finish waits for a source that makes no progress.
const WAIT_MAX: Duration = Duration::from_secs(30);

const JUMPS: Topic = Topic::changed(
    "sources that may give out, or have given out, positions beyond this copy; as after a restore, the target's new \
     events jump ahead, and checkpoints in between are refused",
);

type Result<T> = std::result::Result<T, ImportError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImportPhase {
    /// A dry run's only phase.
    Reading,
    Copying,
    Verifying,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImportProgress {
    pub phase: ImportPhase,
    pub position: Position,
    pub source_end: Position,
    /// The two positions as amounts of work: see [`ImportSource::distance`].
    pub distances: (u64, u64),
    /// How many events this phase has dealt with since the last report.
    pub events: u64,
    /// If the phase is short of the source's end, the age of the last event that it dealt with.
    pub lag: Option<Duration>,
    pub waits_for: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImportReport {
    pub events: u64,
    /// Of data and metadata.
    pub bytes: u64,
    pub position: Position,
    pub groups: usize,
    pub indexes: usize,
    pub notes: Notes,
}

impl ImportReport {
    fn count(&mut self, page: Page) {
        let sizes = page.events.iter().map(|given| given.event.data.len() + given.event.metadata.len());
        self.bytes += sizes.sum::<usize>() as u64;
        self.events += page.events.len() as u64;
        self.position = page.through;
        self.notes.merge(page.notes);
    }
}

pub struct Importer {
    source: Box<dyn ImportSource>,
    observer: Box<dyn FnMut(ImportProgress) + Send>,
}

impl Importer {
    pub fn new(source: Box<dyn ImportSource>, observer: impl FnMut(ImportProgress) + Send + 'static) -> Self {
        Self { source, observer: Box::new(observer) }
    }

    /// Reads the whole source and plans its commits, without a target. What would stop an import is in the notes.
    pub async fn dry_run(&mut self, allows_later_events: bool, hashes: &mut Hashes) -> Result<ImportReport> {
        let end = self.settled_end(ImportPhase::Reading, Position::ZERO).await?;
        let mut report = ImportReport { notes: end.notes, ..ImportReport::default() };
        let mut target = Imaginary::default();
        let mut pages = Pages::new(ImportPhase::Reading, Position::ZERO, end.position, false);
        self.each_page(&mut pages, async |page| {
            target.plan(&page, &mut report.notes)?;
            hashes.add(&page).await?;
            report.count(page);
            Ok(())
        })
        .await?;
        let definitions = self.definitions(allows_later_events).await?;
        (report.groups, report.indexes) = (definitions.groups.len(), definitions.indexes.len());
        report.notes.merge(definitions.notes);
        Ok(report)
    }

    async fn definitions(&mut self, allows_later_events: bool) -> Result<Definitions> {
        let mut definitions = self.source.definitions().await?;
        definitions.is_restored |= allows_later_events;
        if definitions.is_restored {
            definitions.notes.add(JUMPS, &self.source.location());
        }
        Ok(definitions)
    }

    /// Keeps copying, through outages of either end, until it meets an error that would come again.
    pub async fn follow(&mut self, store: &(impl Store + ImportStore + Clock)) -> ImportError {
        let mut backoff = Backoff::between(POLL_INTERVAL, Duration::from_secs(5));
        // The target's head, once both ends have answered.
        let mut copied = None;
        // The last commit of a killed run, or one that an outage cut off, can land after the head was read.
        let mut expects_late_commit = true;
        loop {
            let following = async {
                let mut target = Target::open(store, self.source.location()).await?;
                target.check_unfinished()?;
                let mut end = self.refresh().await?;
                target.adopt_key(self.source.signing_key().await?).await?;
                copied = Some(target.head());
                loop {
                    // A source that waits may not yet vouch for what an earlier run has copied.
                    let through =
                        if end.waits_for.is_some() { end.position.max(target.head()) } else { end.position };
                    let mut pages = target.pages_through(through)?.patient(end.waits_for);
                    self.each_page(&mut pages, async |page| target.write(page).await).await?;
                    copied = Some(target.head());
                    backoff.reset();
                    sleep(POLL_INTERVAL).await;
                    end = self.refresh().await?;
                }
            };
            let Err(error): Result<std::convert::Infallible> = following.await;
            if error == ImportError::Overtaken && std::mem::take(&mut expects_late_commit) {
                continue;
            }
            let may_pass = matches!(
                error,
                ImportError::SourceUnavailable(_) | ImportError::Target(StoreError::Unavailable(_))
            );
            // An address that has never answered is more likely wrong than down.
            let Some(copied) = copied.filter(|_| may_pass) else { return error };
            expects_late_commit = true;
            self.report_wait(ImportPhase::Copying, copied, copied, format!("an outage to end ({error})"));
            backoff.pause().await;
        }
    }

    /// Copies the rest, verifies all of it, adds groups and indexes, and opens the target for writes. Unless
    /// `allows_later_events`, it refuses to do so if the source has had new events meanwhile.
    ///
    /// Returns `None` if an earlier run has done all that.
    pub async fn finish(
        &mut self,
        store: &(impl Store + ImportStore + Clock),
        allows_later_events: bool,
        hashes: &mut Hashes,
    ) -> Result<Option<ImportReport>> {
        match self.try_finish(store, allows_later_events, hashes).await {
            // The last commit of a killed run can land after this one has read the head.
            Err(ImportError::Overtaken) => self.try_finish(store, allows_later_events, hashes).await,
            outcome => outcome,
        }
    }

    async fn try_finish(
        &mut self,
        store: &(impl Store + ImportStore + Clock),
        allows_later_events: bool,
        hashes: &mut Hashes,
    ) -> Result<Option<ImportReport>> {
        let mut target = Target::open(store, self.source.location()).await?;
        let end = self.settled_end(ImportPhase::Copying, target.head()).await?;
        if target.is_finished() {
            return self.confirm_finished(&target, end.position).await.map(|()| None);
        }
        refuse_obstacles(&end.notes)?;
        let key = self.source.signing_key().await?;
        target.adopt_key(key).await?;
        hashes.clear().await?;
        let verifier = Verifier::new(store, hashes);
        let mut report =
            self.copy_and_verify(&mut target, verifier, end.position, allows_later_events).await?;
        report.notes.merge(end.notes);

        // This look also makes the state and the definitions newer than the check, which can have taken hours.
        if !allows_later_events {
            self.confirm_quiet(&mut target).await?;
        }
        while let marks = self.source.marks().await?
            && !marks.is_empty()
        {
            target.raise(marks).await?;
            target.store_marks().await?;
        }
        let definitions = self.definitions(allows_later_events).await?;
        refuse_obstacles(&definitions.notes)?;
        if !allows_later_events {
            self.confirm_quiet(&mut target).await?;
        }
        (report.groups, report.indexes) = (definitions.groups.len(), definitions.indexes.len());
        report.notes.merge(definitions.notes.clone());
        report.position = target.finish(definitions).await?;
        Ok(Some(report))
    }

    /// Returns the report on the whole log up to `end`.
    async fn copy_and_verify<S: Store + ImportStore + Clock>(
        &mut self,
        target: &mut Target<'_, S>,
        mut verifier: Verifier<'_, S>,
        end: Position,
        allows_later_events: bool,
    ) -> Result<ImportReport> {
        let mut pages = target.pages_through(end)?;
        if target.head() == Position::ZERO && !allows_later_events {
            // Each page is read back while the next is stored, so the source is read only once.
            let mut stored = None;
            self.each_page(&mut pages, async |page| {
                let check = OptionFuture::from(stored.take().map(|last| verifier.check(last)));
                let (written, verified) = tokio::join!(target.write(page.clone()), check);
                written?;
                target.raise(verified.transpose()?.unwrap_or_default()).await?;
                stored = Some(page);
                Ok(())
            })
            .await?;
            if let Some(last) = stored {
                target.raise(verifier.check(last).await?).await?;
            }
        } else {
            // The source may have changed what is copied, since an earlier run or while it is being written. Only its
            // whole log tells which changes are sound.
            self.each_page(&mut pages, async |page| target.write(page).await).await?;
            let mut pages = Pages::new(ImportPhase::Verifying, Position::ZERO, end, false);
            self.each_page(&mut pages, async |page| target.raise(verifier.check(page).await?).await).await?;
        }
        verifier.finish().await
    }

    /// Fails if the source has events beyond the target's head. Its own bookkeeping may go on, and the head follows
    /// that, since a group's checkpoint can lie there.
    async fn confirm_quiet(
        &mut self,
        target: &mut Target<'_, impl Store + ImportStore + Clock>,
    ) -> Result<()> {
        let busy = || {
            ImportError::Refused(
                "the source is still being written, and its new events would be lost. Stop what writes to it, and \
                 run this again; or give --snapshot to finish without them, as for a backup"
                    .into(),
            )
        };
        let end = self.refresh().await?;
        if end.waits_for.is_some() {
            return Err(busy());
        }
        let mut pages = target.pages_through(end.position)?;
        self.each_page(&mut pages, async |mut page| {
            if !page.events.is_empty() {
                return Err(busy());
            }
            let marks = std::mem::take(&mut page.marks);
            target.write(page).await?;
            target.raise(marks).await
        })
        .await
    }

    /// A run that was killed just after it finished can be repeated, but a finished import cannot be brought up to date.
    async fn confirm_finished(
        &mut self,
        target: &Target<'_, impl Store + ImportStore + Clock>,
        end: Position,
    ) -> Result<()> {
        if target.head() > end {
            return target.check_unfinished();
        }
        let mut pages = Pages::new(ImportPhase::Reading, target.head(), end, true);
        self.each_page(
            &mut pages,
            async |page| if page.events.is_empty() { Ok(()) } else { target.check_unfinished() },
        )
        .await
    }

    async fn refresh(&mut self) -> Result<SourceEnd> {
        let end = self.source.refresh().await?;
        refuse_obstacles(&end.notes).map(|()| end)
    }

    /// An end that is beyond every event that the source had when this was called.
    async fn settled_end(&mut self, phase: ImportPhase, copied: Position) -> Result<SourceEnd> {
        let deadline = Instant::now() + WAIT_MAX;
        loop {
            let end = self.source.refresh().await?;
            match &end.waits_for {
                None => return Ok(end),
                Some(cause) if Instant::now() > deadline => return Err(waited_in_vain(cause)),
                Some(cause) => self.report_wait(phase, copied, end.position, cause.clone()),
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

fn refuse_obstacles(notes: &Notes) -> Result<()> {
    if notes.stops_import() { Err(ImportError::Stopped(notes.clone())) } else { Ok(()) }
}

fn waited_in_vain(cause: &str) -> ImportError {
    ImportError::Refused(format!("waited {WAIT_MAX:?} in vain for {cause}"))
}
