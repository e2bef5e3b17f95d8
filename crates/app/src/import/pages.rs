//! One pass over a range of the source, which reads each page while the last one is dealt with.

use std::time::SystemTime;

use leat_domain::access::Directory;
use leat_domain::import::Page;
use leat_domain::{Position, Timestamp};
use tokio::time::{Instant, sleep};

use super::{ImportPhase, ImportProgress, Importer, POLL_INTERVAL, Result, WAIT_MAX, waited_in_vain};
use crate::ports::ImportSource;

pub(super) struct Pages {
    phase: ImportPhase,
    after: Position,
    through: Position,
    has_users: bool,
    /// The pass ends early where the source makes it wait, since another pass will follow.
    is_patient: bool,
    /// What keeps the source's end from being later than `through`.
    end_waits_for: Option<String>,
}

impl Pages {
    pub fn new(phase: ImportPhase, after: Position, through: Position, has_users: bool) -> Self {
        Self { phase, after, through, has_users, is_patient: false, end_waits_for: None }
    }

    pub fn patient(self, end_waits_for: Option<String>) -> Self {
        Self { is_patient: true, end_waits_for, ..self }
    }

    async fn next(&mut self, source: &mut dyn ImportSource) -> Result<Option<Page>> {
        if self.after >= self.through {
            return Ok(None);
        }
        let deadline = Instant::now() + WAIT_MAX;
        let mut page = source.read(self.after, self.through).await?;
        while page.through <= self.after && !page.notes.stops_import() {
            let cause = page.waits_for.unwrap_or_else(|| "the source's next event".into());
            if self.is_patient {
                self.end_waits_for = Some(cause);
                return Ok(None);
            }
            if Instant::now() > deadline {
                return Err(waited_in_vain(&cause));
            }
            sleep(POLL_INTERVAL).await;
            source.refresh().await?;
            page = source.read(self.after, self.through).await?;
        }
        // A source that stops the import may be unable to go on.
        self.after = if page.through > self.after { page.through } else { self.through };

        // A log with any event about users needs TLS, so it must not begin with the removal of one that was never there.
        page.events.retain(|given| {
            let is_about_users = given.event.stream.holds_users();
            self.has_users |= is_about_users && !Directory::is_removal(&given.event);
            self.has_users || !is_about_users
        });
        Ok(Some(page))
    }
}

impl Importer {
    pub(super) async fn each_page(
        &mut self,
        pages: &mut Pages,
        mut handle: impl AsyncFnMut(Page) -> Result<()>,
    ) -> Result<()> {
        let (mut position, mut created) = (pages.after, None);
        self.report(pages, position, 0, created);
        let mut next = pages.next(self.source.as_mut()).await?;
        while let Some(page) = next {
            let events = page.events.len() as u64;
            position = position.max(page.through);
            created = page.events.last().map(|given| given.event.created).or(created);
            // Neither is cancelled when the other fails, so that no commit is left in doubt.
            let (handled, read) = tokio::join!(handle(page), pages.next(self.source.as_mut()));
            handled?;
            self.report(pages, position, events, created);
            next = read?;
        }
        if pages.end_waits_for.is_some() {
            self.report(pages, position, 0, created);
        }
        Ok(())
    }

    pub(super) fn report_wait(
        &mut self,
        phase: ImportPhase,
        position: Position,
        end: Position,
        cause: String,
    ) {
        self.report(&Pages::new(phase, position, end, false).patient(Some(cause)), position, 0, None);
    }

    fn report(&mut self, pages: &Pages, position: Position, events: u64, created: Option<Timestamp>) {
        let now = Timestamp(0).plus(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        (self.observer)(ImportProgress {
            phase: pages.phase,
            position,
            source_end: pages.through,
            distances: (self.source.distance(position), self.source.distance(pages.through)),
            events,
            lag: created.filter(|_| position < pages.through).map(|created| now.since(created)),
            waits_for: pages.end_waits_for.clone(),
        });
    }
}
