//! Questions about a source that a few single-row lookups answer, however large it is.

use leat_domain::access::Action;
use leat_domain::{Direction, Offset, Position, Source, Timestamp};

use super::Feed;
use super::view::View;
use crate::ports::Subset;
use crate::{Caller, Error};

/// What a source holds from some offset on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Exact for a stream. Elsewhere it also counts events that are filtered out or hidden, and those
    /// scavenged from among the rest.
    pub events: u64,
    /// When the first of them was written.
    pub oldest: Option<Timestamp>,
}

impl Feed {
    /// Where a reader starts who wants only what is written after this call.
    pub async fn end(&self, caller: &Caller, source: &Source) -> Result<Offset, Error> {
        self.gate.authorize(caller, Action::Read(source))?;
        Ok(View::open(self, source.clone()).await?.extent().await?.end)
    }

    /// The offset of the newest event of the source, whether or not a filter admits it.
    pub async fn newest(&self, caller: &Caller, source: &Source) -> Result<Option<Offset>, Error> {
        self.gate.authorize(caller, Action::Read(source))?;
        let view = View::open(self, source.clone()).await?;
        if let Some(entries) = &view.entries {
            return entries.newest().await;
        }
        let newest = self.log.peek(&view.subset, view.extent().await?.places, Direction::Backwards).await?;
        Ok(newest.map(|event| view.offset_of(&event)))
    }

    pub async fn backlog(&self, caller: &Caller, source: &Source, from: Offset) -> Result<Backlog, Error> {
        self.gate.authorize(caller, Action::Read(source))?;
        let view = View::open(self, source.clone()).await?;
        if let Some(entries) = &view.entries {
            return entries.backlog(from).await;
        }
        let extent = view.extent().await?;
        let places = view.places_from(&extent, from).await?;
        let Some(first) = self.log.peek(&view.subset, places, Direction::Forwards).await? else {
            return Ok(Backlog::default());
        };
        let events = match (&view.subset, first.ordinals) {
            (Subset::Log, _) => self.log.count(first.position..=Position(extent.places.end().0)).await?,
            (Subset::Category(_), Some(ordinals)) => {
                view.members_ever().await?.0.saturating_sub(ordinals.in_category.0)
            }
            (Subset::Type(_), Some(ordinals)) => {
                view.members_ever().await?.0.saturating_sub(ordinals.in_type.0)
            }
            _ => extent.end.0.saturating_sub(first.revision.0),
        };
        Ok(Backlog { events, oldest: Some(first.created) })
    }

    /// Where a reader starts who wants what was written at `time` or later.
    pub async fn offset_at(
        &self,
        caller: &Caller,
        source: &Source,
        time: Timestamp,
    ) -> Result<Offset, Error> {
        self.gate.authorize(caller, Action::Read(source))?;
        let view = View::open(self, source.clone()).await?;
        let extent = view.extent().await?;
        let place = self.log.seek_time(&view.subset, extent.places.clone(), time).await?;
        let first = self.log.peek(&view.subset, place..=*extent.places.end(), Direction::Forwards).await?;
        Ok(first.map_or(extent.end, |event| view.offset_of(&event)))
    }
}
