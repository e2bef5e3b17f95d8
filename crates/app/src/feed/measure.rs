//! Questions about a source that a few single-row lookups answer, however large it is.

use std::ops::RangeInclusive;
use std::sync::Arc;

use leat_domain::access::Action;
use leat_domain::{Direction, Event, Offset, Source, Timestamp};

use super::view::View;
use crate::ports::{Lane, Payloads, Scan};
use crate::{Caller, Error, Log};

/// What a source holds from some offset on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Exact for a stream. Elsewhere it also counts events that are filtered out or hidden, and those
    /// scavenged from among the rest.
    pub events: u64,
    /// When the first of them was written.
    pub oldest: Option<Timestamp>,
}

impl Log {
    /// Where a reader starts who wants only what is written after this call.
    pub async fn end(&self, caller: &Caller, source: &Source) -> Result<Offset, Error> {
        self.authorize(caller, Action::Read(source))?;
        Ok(View::open(self, source.clone()).await?.extent().await?.end)
    }

    /// The offset of the newest event of the source, whether or not a filter admits it.
    pub async fn newest(&self, caller: &Caller, source: &Source) -> Result<Option<Offset>, Error> {
        self.authorize(caller, Action::Read(source))?;
        let view = View::open(self, source.clone()).await?;
        if let Some(entries) = &view.entries {
            return entries.newest().await;
        }
        let newest = self.peek(&view.lane, view.extent().await?.places, Direction::Backwards).await?;
        Ok(newest.map(|event| view.offset_of(&event)))
    }

    pub async fn backlog(&self, caller: &Caller, source: &Source, from: Offset) -> Result<Backlog, Error> {
        self.authorize(caller, Action::Read(source))?;
        let view = View::open(self, source.clone()).await?;
        if let Some(entries) = &view.entries {
            return entries.backlog(from).await;
        }
        let extent = view.extent().await?;
        let places = view.places_from(&extent, from).await?;
        let Some(first) = self.peek(&view.lane, places, Direction::Forwards).await? else {
            return Ok(Backlog::default());
        };
        let (start, end) = match (&view.lane, first.ordinals) {
            (Lane::Category(_), Some(ordinals)) => (ordinals.in_category.into(), view.members_ever().await?),
            (Lane::Type(_), Some(ordinals)) => (ordinals.in_type.into(), view.members_ever().await?),
            _ => (view.offset_of(&first), extent.end),
        };
        Ok(Backlog { events: end.0.saturating_sub(start.0), oldest: Some(first.created) })
    }

    /// Where a reader starts who wants what was written at `time` or later.
    pub async fn offset_at(
        &self,
        caller: &Caller,
        source: &Source,
        time: Timestamp,
    ) -> Result<Offset, Error> {
        self.authorize(caller, Action::Read(source))?;
        let view = View::open(self, source.clone()).await?;
        let extent = view.extent().await?;
        let place = self.seek(&view.lane, extent.places.clone(), |event| event.created >= time).await?;
        let first = self.peek(&view.lane, place..=*extent.places.end(), Direction::Forwards).await?;
        Ok(first.map_or(extent.end, |event| view.offset_of(&event)))
    }

    /// The place that parts the events which are `wanted` from those before them. `wanted` must hold from
    /// some event on. The search strides back from the end, so what lies before that event costs nothing.
    pub(crate) async fn seek(
        &self,
        lane: &Lane,
        places: RangeInclusive<Offset>,
        wanted: impl Fn(&Event) -> bool,
    ) -> Result<Offset, Error> {
        // No event below `low` is wanted, and every one from `high` on is.
        let (mut low, mut high) = (places.start().0, places.end().next().0);
        let (mut probe, mut stride) = (low, 1_u64);
        while low < high {
            match self.peek(lane, Offset(probe)..=Offset(high - 1), Direction::Forwards).await? {
                Some(event) if !wanted(&event) => low = lane.offset_of(&event).next().0,
                _ => high = probe,
            }
            probe = high.saturating_sub(stride).max(low.midpoint(high));
            stride = stride.saturating_mul(4);
        }
        Ok(Offset(low))
    }

    /// The first row in that direction, without its payload.
    pub(super) async fn peek(
        &self,
        lane: &Lane,
        range: RangeInclusive<Offset>,
        direction: Direction,
    ) -> Result<Option<Arc<Event>>, Error> {
        if range.is_empty() {
            return Ok(None);
        }
        let scan = Scan { lane: lane.clone(), range, direction, rows_max: 1, payloads: Payloads::Omit };
        Ok(self.store()?.scan(&scan).await?.pop().map(|row| row.event))
    }
}
