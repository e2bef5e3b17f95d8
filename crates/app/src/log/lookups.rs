//! Questions about the log that single-row lookups answer.

use std::ops::RangeInclusive;
use std::sync::Arc;

use leat_domain::cluster::Role;
use leat_domain::import::Transaction;
use leat_domain::{CounterNames, Direction, Event, Offset, Position, StreamName, StreamState};

use super::Log;
use crate::Error;
use crate::ports::{LogStore, Payloads, Scan, StoreError, Subset};

/// In the same order. The store keeps a metadata stream's state with its subject.
pub(crate) async fn stream_states(
    store: &dyn LogStore,
    streams: &[StreamName],
) -> Result<Vec<StreamState>, StoreError> {
    let names = CounterNames {
        streams: streams.iter().map(StreamName::subject).collect(),
        ..CounterNames::default()
    };
    let subjects = streams.iter().zip(store.counters(&names).await?.streams);
    Ok(subjects
        .map(|(stream, subject)| if stream.is_metadata() { subject.of_metadata_stream() } else { subject })
        .collect())
}

pub(crate) async fn stream_state(
    store: &dyn LogStore,
    stream: &StreamName,
) -> Result<StreamState, StoreError> {
    Ok(stream_states(store, std::slice::from_ref(stream)).await?.pop().unwrap_or_default())
}

/// See [`Log::imported_position`].
pub(crate) async fn imported_position(
    store: &dyn LogStore,
    commit: Position,
    prepare: u64,
) -> Result<Position, StoreError> {
    if prepare >= commit.0 {
        return Ok(commit);
    }
    let stored = store.role_state(&Role::Importer, &[Transaction::key(commit)]).await?;
    let transaction = stored.into_iter().flatten().next().map(|value| Transaction::decode(commit, &value));
    Ok(transaction.map_or(commit, |transaction| transaction.position_of(prepare)))
}

impl Log {
    pub(crate) async fn stream_state(&self, stream: &StreamName) -> Result<StreamState, Error> {
        Ok(stream_state(self.store()?, stream).await?)
    }

    /// The position for a checkpoint from KurrentDB. Its two numbers differ only within an explicit transaction,
    /// which an import has given other positions.
    pub async fn imported_position(&self, commit: Position, prepare: u64) -> Result<Position, Error> {
        Ok(imported_position(self.0.store.as_ref(), commit, prepare).await?)
    }

    /// For each position up to the head, how many events were ever written at or below it.
    pub async fn count_through(&self, positions: &[Position]) -> Result<Vec<u64>, Error> {
        Ok(self.store()?.count_through(positions).await?)
    }

    /// How many events were ever written in this range, which must not go beyond the head.
    pub(crate) async fn count(&self, range: RangeInclusive<Position>) -> Result<u64, Error> {
        if range.is_empty() {
            return Ok(0);
        }
        let before = range.start().previous().unwrap_or_default();
        match self.count_through(&[before, *range.end()]).await?[..] {
            [before, through] => Ok(through.saturating_sub(before)),
            _ => Err(StoreError::Damaged("a count is missing".into()).into()),
        }
    }

    /// Binary search for the boundary before the first event that is `wanted`. `wanted` must hold for every event from
    /// some point on. The search gallops back from the end, so the events before the boundary add no cost.
    pub(crate) async fn seek(
        &self,
        subset: &Subset,
        places: RangeInclusive<Offset>,
        wanted: impl Fn(&Event) -> bool,
    ) -> Result<Offset, Error> {
        // No event below `low` is wanted, and every one from `high` on is.
        let (mut low, mut high) = (places.start().0, places.end().next().0);
        let (mut probe, mut stride) = (low, 1_u64);
        while low < high {
            match self.peek(subset, Offset(probe)..=Offset(high - 1), Direction::Forwards).await? {
                Some(event) if !wanted(&event) => low = subset.offset_of(&event).next().0,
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
        subset: &Subset,
        range: RangeInclusive<Offset>,
        direction: Direction,
    ) -> Result<Option<Arc<Event>>, Error> {
        if range.is_empty() {
            return Ok(None);
        }
        let scan = Scan { subset: subset.clone(), range, direction, rows_max: 1, payloads: Payloads::Omit };
        Ok(self.store()?.scan(&scan).await?.pop().map(|row| row.event))
    }
}
