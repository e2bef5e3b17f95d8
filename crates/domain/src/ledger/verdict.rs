//! Whether a stream's state meets a write's expectation, and whether the write is a retry.

use super::recent::Place;
use crate::{Actual, EventId, Expected, NewEvent, Revision, StreamState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Accept,
    /// The events are stored already; this is where the last of them is.
    Replay(Place),
    Conflict,
}

/// What is known of the ids in one stream.
pub(super) trait Ids {
    fn at(&self, revision: Revision) -> Option<(EventId, Place)>;
    fn recent(&self, id: EventId) -> Option<Place>;
}

pub(super) fn actual(state: &StreamState) -> Actual {
    match state.last {
        _ if state.is_tombstoned() => Actual::Tombstoned,
        last if state.is_soft_deleted() => Actual::SoftDeleted { last },
        Some(last) => Actual::Revision(last),
        None => Actual::NoStream,
    }
}

/// For a stream that is checked and not changed.
pub(super) fn holds(expected: Expected, state: &StreamState) -> bool {
    match (expected, actual(state)) {
        (Expected::Any, _) => true,
        (Expected::NoStream, actual) => !matches!(actual, Actual::Revision(_)),
        (Expected::Exists, Actual::Revision(_)) => true,
        (Expected::Exists, Actual::NoStream) => state.last_metadata.is_some(),
        (Expected::Revision(revision), actual) => {
            actual != Actual::Tombstoned && state.last == Some(revision)
        }
        (Expected::SoftDeleted, Actual::SoftDeleted { .. }) | (Expected::Tombstoned, Actual::Tombstoned) => {
            true
        }
        _ => false,
    }
}

pub(super) fn allows_change(expected: Expected, state: &StreamState) -> bool {
    !state.is_tombstoned() && holds(expected, state)
}

/// Where the first event of an append would be, had an earlier try of it gone in.
pub(super) fn retry_revisions(expected: Expected, state: &StreamState) -> impl Iterator<Item = Revision> {
    // A stream that was re-created starts where it is truncated.
    let recreated = Some(state.retention.truncate_before).filter(|&first| first > Revision::ZERO);
    let candidates = match expected {
        Expected::Revision(revision) => [Some(revision.next()), None],
        Expected::NoStream => [Some(Revision::ZERO), recreated],
        Expected::SoftDeleted => [recreated, None],
        Expected::Any | Expected::Exists | Expected::Tombstoned => [None, None],
    };
    let last = state.last.filter(|_| !state.is_tombstoned());
    candidates.into_iter().flatten().filter(move |&first| Some(first) <= last)
}

/// KurrentDB's rules: ids are compared after the deleted cases, and before a conflict is declared.
pub(super) fn of_append(
    expected: Expected,
    state: &StreamState,
    events: &[NewEvent],
    ids: &impl Ids,
) -> Verdict {
    let allowed = allows_change(expected, state);
    let retry = match expected {
        Expected::Any | Expected::Exists if allowed => repeats(events, |_, id| ids.recent(id)),
        _ => retry_revisions(expected, state).find_map(|first| {
            repeats(events, |index, id| {
                let (stored, place) = ids.at(Revision(first.0 + index))?;
                (stored == id).then_some(place)
            })
        }),
    };
    retry.unwrap_or(if allowed { Verdict::Accept } else { Verdict::Conflict })
}

/// `None` unless the first event is stored. If only some are, they were not written by this append.
fn repeats(events: &[NewEvent], find: impl Fn(u64, EventId) -> Option<Place>) -> Option<Verdict> {
    let mut places = (0..).zip(events).map(|(index, event)| find(index, event.id));
    let first = places.next()??;
    Some(places.try_fold(first, |_, place| place).map_or(Verdict::Conflict, Verdict::Replay))
}
