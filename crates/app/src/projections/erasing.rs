//! The projections' part in the erasure of a stream.

use std::time::Duration;

use leat_domain::projection::Projection;
use leat_domain::{Direction, Offset, StreamName};
use tokio::time::{Instant, sleep};

use super::projector::Request;
use super::saver::Saver;
use super::{Projections, stored};
use crate::ports::Subset;
use crate::{Error, Log};

/// A projection that is further behind must not hold up an erasure.
const TOMBSTONE_WAIT_MAX: Duration = Duration::from_secs(5);
const TOMBSTONE_POLL: Duration = Duration::from_millis(50);

impl Projections {
    /// Lets `$deleted` handlers get the stream's tombstone while its state is still there.
    pub(crate) async fn await_tombstone(&self, stream: &StreamName) -> Result<(), Error> {
        let (log, began) = (self.log(), Instant::now());
        let subset = Subset::Stream(stream.clone());
        let newest = log.peek(&subset, Offset::ZERO..=Offset::MAX, Direction::Backwards).await?;
        let Some(tombstone) = newest else { return Ok(()) };
        while began.elapsed() < TOMBSTONE_WAIT_MAX
            && stored::projections(log).await?.iter().any(|projection| projection.awaits(&tombstone))
        {
            sleep(TOMBSTONE_POLL).await;
        }
        Ok(())
    }

    /// Erases what projections have of a stream whose events are gone from the store, and returns those projections.
    pub(crate) async fn forget(&self, stream: &StreamName) -> Result<Vec<Projection>, Error> {
        let mut all = stored::projections(self.log()).await?;
        all.retain(|projection| projection.system().is_none());
        if !all.is_empty() {
            self.ask(Request::Erase(stream.clone())).await?;
        }
        Ok(all)
    }
}

/// The projection must not be running.
pub(super) async fn erase(
    log: &Log,
    saver: &Saver,
    projection: &Projection,
    stream: &StreamName,
) -> Result<(), Error> {
    let (keys, names) = (projection.keys(), projection.partitions_of(stream));
    let wanted = Vec::from_iter(names.iter().map(|name| keys.partition(name)).chain([keys.log()]));
    let mut found = stored::values(log, &wanted).await?;
    let has_log = found.pop().flatten().is_some();
    let existing =
        Vec::from_iter(names.into_iter().zip(found).filter_map(|(name, found)| found.map(|_| name)));
    let changes = projection.erase(stream, &existing, has_log);
    if changes.is_empty() { Ok(()) } else { saver.save_state(&changes).await }
}
