//! Finds events by their time, in a log whose times can go back.
//!
//! The store records each step back. Up to the next one that crosses the time sought, all older events come before all
//! newer ones, so that part of the log can be bisected.

use std::ops::{Range, RangeInclusive};

use leat_domain::{Direction, Event, Offset, Timestamp};

use crate::ports::Subset;
use crate::{Error, Log};

impl Log {
    /// Finds the first event created at or after `time`. The result is a place with only older events before it, and
    /// none between it and that event.
    pub(crate) async fn seek_time(
        &self,
        subset: &Subset,
        places: RangeInclusive<Offset>,
        time: Timestamp,
    ) -> Result<Offset, Error> {
        let (mut from, last) = places.into_inner();
        while let Some(first) = self.peek(subset, from..=last, Direction::Forwards).await? {
            if first.created >= time {
                return Ok(subset.offset_of(&first));
            }
            let step = self.store()?.next_step_back(first.position, time).await?;
            let ends_search =
                |event: &Event| event.created >= time || step.is_some_and(|step| event.position >= step);
            from = self.seek(subset, subset.offset_of(&first).next()..=last, ends_search).await?;
            if step.is_none() {
                break;
            }
        }
        Ok(from)
    }

    /// `places` without the leading events, in `direction`, that were created before `time`.
    pub(crate) async fn skip_older(
        &self,
        subset: &Subset,
        places: RangeInclusive<Offset>,
        direction: Direction,
        time: Timestamp,
    ) -> Result<Option<RangeInclusive<Offset>>, Error> {
        let (first, last) = places.into_inner();
        if direction == Direction::Forwards {
            return Ok(Some(self.seek_time(subset, first..=last, time).await?..=last));
        }
        let mut from = first;
        while let Some(older) = self.first_older_range(subset, from..=last, time).await? {
            if self.peek(subset, older.end..=last, Direction::Forwards).await?.is_none() {
                return Ok(older.start.previous().map(|end| first..=end));
            }
            from = older.end;
        }
        Ok(Some(first..=last))
    }

    /// The first unbroken range of places whose events were all created before `time`.
    pub(crate) async fn first_older_range(
        &self,
        subset: &Subset,
        places: RangeInclusive<Offset>,
        time: Timestamp,
    ) -> Result<Option<Range<Offset>>, Error> {
        let (mut from, last) = places.into_inner();
        while let Some(first) = self.peek(subset, from..=last, Direction::Forwards).await? {
            let next = subset.offset_of(&first).next();
            if first.created < time {
                return Ok(Some(subset.offset_of(&first)..self.seek_time(subset, next..=last, time).await?));
            }
            let Some(step) = self.store()?.next_step_back(first.position, time).await? else { break };
            from = self.seek(subset, next..=last, |event| event.position >= step).await?;
        }
        Ok(None)
    }
}
