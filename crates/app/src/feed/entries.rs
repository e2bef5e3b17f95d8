//! How a user-defined index is read: its entries pick positions out of the log, as far as it is built.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::index::{IndexError, IndexKey, Lookup};
use leat_domain::{Direction, Offset, Position, UserIndexRef};

use super::{Backlog, Feed};
use crate::catalog::OpenIndex;
use crate::log::PageSize;
use crate::ports::{EntryScan, Row, Subset, VisibleRows};
use crate::{Error, Listener, Log, Taken};

/// How long a backward read waits for the build, and a forward read for a build that does not move.
const BUILD_WAIT_MAX: Duration = Duration::from_secs(10);
/// The most entries that are scanned to find an index's newest match or to estimate its backlog.
const MEASURED_ENTRIES_MAX: u32 = 10_000;

/// The entries of a running index that match a lookup.
pub(super) struct Entries {
    log: Log,
    reference: UserIndexRef,
    index: Arc<OpenIndex>,
    lookup: Lookup,
}

/// The matches in the first part of a range.
struct Found {
    positions: Vec<Position>,
    /// The last position of that part, unless it is the whole range.
    cut_at: Option<Position>,
}

impl Entries {
    pub async fn open(feed: &Feed, reference: &UserIndexRef) -> Result<Self, Error> {
        let (index, lookup) = feed.catalog.open(reference).await?;
        Ok(Self { log: feed.log.clone(), reference: reference.clone(), index, lookup })
    }

    pub fn watermark(&self) -> Position {
        self.index.watermark()
    }

    /// Resolves when the index is stopped or deleted, to the error that says which.
    pub fn ending(&self) -> impl Future<Output = Error> + use<> {
        let (index, reference) = (self.index.clone(), self.reference.clone());
        async move {
            index.ended().await;
            index.check_running(&reference).expect_err("an index that has ended never runs again")
        }
    }

    /// Fails if the index is halted and has nothing more for a reader that is at `next`.
    pub fn check_not_halted(&self, next: Offset) -> Result<(), Error> {
        match self.index.halted_at() {
            Some(position) if next >= position.into() => {
                Err(IndexError::Halted { name: self.index.name.clone(), position }.into())
            }
            _ => Ok(()),
        }
    }

    /// Resolves when the index is halted, to the position of the halt.
    pub async fn halted(&self) -> Position {
        self.index.halted_by(Position::MAX).await
    }

    /// The first page of matching rows in `direction`, and the last place scanned, or `None` if the
    /// scan covered all of `places`. With `examined`, it looks at that many entries, and leaves out hidden rows.
    pub async fn scan(
        &self,
        places: RangeInclusive<Offset>,
        direction: Direction,
        PageSize { rows: rows_max, payloads }: PageSize,
        examined: Option<u32>,
    ) -> Result<(Vec<Row>, Option<Offset>), Error> {
        let (first, last) = (Position(places.start().0.max(1)), Position(places.end().0));
        let needed = if direction == Direction::Forwards { first.min(last) } else { last };
        let built = tokio::select! {
            biased;
            () = self.log.closing() => return Err(Error::ShuttingDown),
            error = self.ending() => return Err(error),
            built = self.index.reach(needed, BUILD_WAIT_MAX) => built?.min(last),
        };
        let found = self.find(first..=built, direction, examined.unwrap_or(rows_max)).await?;
        let (store, positions) = (self.index.store.clone(), found.positions);
        let rows = match positions.is_empty() {
            true => Vec::new(),
            false if examined.is_some() => {
                let (log, visible) = (self.log.clone(), VisibleRows { rows_max, now: self.log.now() });
                let fetch =
                    async move { log.store()?.fetch_visible(&positions, direction, visible, payloads).await };
                self.log.load(payloads, fetch).await?
            }
            false => {
                self.log.load(payloads, async move { store.indexed_rows(&positions, payloads).await }).await?
            }
        };
        // Checked after the read: a deleted index is losing its entries, and a partial result must not look complete.
        self.index.check_running(&self.reference)?;
        let is_full = payloads.is_spent(&rows) || (examined.is_some() && rows.len() >= rows_max as usize);
        let spent_at = rows.last().filter(|_| is_full).map(|row| row.event.position);
        Ok((rows, spent_at.or(found.cut_at).or((built < last).then_some(built)).map(Offset::from)))
    }

    pub fn listen(&self, listener: &mut Listener) {
        listener.watch_entries(self.index.id, self.lookup.keys().first());
    }

    /// As [`Listener::take`], for the matching entries from `next` on. `None` if only storage has them.
    pub fn take(&self, listener: &mut Listener, next: Offset) -> Result<Option<Taken>, Error> {
        let recent = self.index.recent();
        let mut is_known = true;
        let mut taken = listener.take(|event| {
            Offset::from(event.position) >= next && {
                let matches = recent.matches(&self.lookup, event.position);
                is_known &= matches.is_some();
                matches == Some(true)
            }
        })?;
        if let Taken::Events { through, .. } = &mut taken {
            *through = recent.watermark.min(*through);
        }
        Ok(is_known.then_some(taken))
    }

    /// The newest match that is built so far. A halted index fails, which puts the halt in its groups' status.
    pub async fn newest(&self) -> Result<Option<Offset>, Error> {
        self.check_not_halted(Offset::MAX)?;
        let limit = if self.lookup.keys().len() > 1 { MEASURED_ENTRIES_MAX } else { 1 };
        let found = self.find(Position::ZERO..=self.watermark(), Direction::Backwards, limit).await?;
        Ok(found.positions.first().map(|&position| position.into()))
    }

    /// Counts the first matches and extrapolates to the rest. Every event that the build has yet to reach is counted
    /// too, so that zero really means that nothing is left.
    pub async fn backlog(&self, from: Offset) -> Result<Backlog, Error> {
        let (from, head) = (Position(from.0.max(1)), self.log.head().await?);
        let built = self.watermark();
        let found = self.find(from..=built, Direction::Forwards, MEASURED_ENTRIES_MAX).await?;
        let mut matches = found.positions.len() as u64;
        if let Some(cut_at) = found.cut_at {
            let examined = self.log.count(from..=cut_at).await?.max(1);
            let all = self.log.count(from..=built).await?;
            let estimate = (u128::from(matches) * u128::from(all)).div_ceil(examined.into());
            matches = u64::try_from(estimate).unwrap_or(u64::MAX).max(1);
        }
        let unbuilt = from.max(built.next());
        let events = matches.saturating_add(self.log.count(unbuilt..=head).await?);
        let first = found.positions.first().copied().or(found.cut_at).unwrap_or(unbuilt);
        let oldest = self.log.peek(&Subset::Log, first.into()..=head.into(), Direction::Forwards).await?;
        Ok(Backlog { events, oldest: oldest.map(|event| event.created) })
    }

    /// Scans the key that is rarest in this range, and checks the other keys only at its positions. So a common value
    /// combined with a rare one costs one page, however many entries have the common one.
    async fn find(
        &self,
        range: RangeInclusive<Position>,
        direction: Direction,
        limit: u32,
    ) -> Result<Found, Error> {
        if range.is_empty() {
            return Ok(Found { positions: Vec::new(), cut_at: None });
        }
        self.log.store()?;
        let walk = async |key: Option<&IndexKey>| -> Result<Found, Error> {
            let scan =
                EntryScan { index: self.index.id, key: key.cloned(), range: range.clone(), direction, limit };
            let positions = self.index.store.scan_entries(&scan).await?;
            Ok(Found {
                cut_at: positions.last().copied().filter(|_| positions.len() >= limit as usize),
                positions,
            })
        };
        let keys = self.lookup.keys();
        let (mut rarest, mut found) = (0, walk(keys.first()).await?);
        for (number, key) in keys.iter().enumerate().skip(1) {
            let Some(reach) = found.cut_at else { break };
            let rival = walk(Some(key)).await?;
            if rival.cut_at.is_none_or(|rival| (rival > reach) == (direction == Direction::Forwards)) {
                (rarest, found) = (number, rival);
            }
        }
        for (number, key) in keys.iter().enumerate() {
            if number != rarest && !found.positions.is_empty() {
                found.positions =
                    self.index.store.probe_entries(self.index.id, key, &found.positions).await?;
            }
        }
        Ok(found)
    }
}
