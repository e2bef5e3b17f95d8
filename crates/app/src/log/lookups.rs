//! Questions about the log that single-row lookups answer.

use std::ops::RangeInclusive;
use std::sync::Arc;

use leat_domain::{CounterNames, Direction, Event, Offset, StreamName, StreamState};

use super::Log;
use crate::Error;
use crate::ports::{Lane, Payloads, Scan};

impl Log {
    pub(crate) async fn stream_state(&self, stream: &StreamName) -> Result<StreamState, Error> {
        let names = CounterNames { streams: vec![stream.subject()], ..CounterNames::default() };
        let subject = self.store()?.counters(&names).await?.streams.pop().unwrap_or_default();
        Ok(if stream.is_metadata() { subject.of_metadata_stream() } else { subject })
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
    pub(crate) async fn peek(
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
