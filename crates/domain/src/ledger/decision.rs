//! Whether a stream's state meets a write's expectation, and whether the write is a retry.

use crate::{Actual, EventId, Expected, NewEvent, Position, Retention, Revision, StreamState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Accept,
    /// The events are stored already; this is where the last of them is.
    Replay(StoredAt),
    Conflict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StoredAt {
    pub revision: Revision,
    pub position: Position,
}

/// A stored event that an append may be repeating.
#[derive(Clone, Copy)]
pub(super) struct Original {
    pub id: EventId,
    pub place: StoredAt,
    /// Hidden by deletion or retention, so that appending it again must store it again.
    pub is_hidden: bool,
}

/// The stored events of one stream that were fetched as evidence.
pub(super) trait Originals {
    fn at(&self, revision: Revision) -> Option<Original>;
    fn newest_with(&self, id: EventId) -> Option<Original>;
    /// Whether an earlier append began with the same event as this one.
    fn has_receipt(&self) -> bool;
}

/// What became of one of an append's events on an earlier try.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Visible(StoredAt),
    /// Hidden, or removed by a scavenge.
    Hidden,
    Absent,
}

impl From<Original> for Found {
    fn from(original: Original) -> Self {
        if original.is_hidden { Self::Hidden } else { Self::Visible(original.place) }
    }
}

pub(super) fn actual(state: &StreamState) -> Actual {
    match state.last {
        _ if state.is_tombstoned() => Actual::Tombstoned,
        last if state.is_soft_deleted() => Actual::SoftDeleted { last },
        Some(last) => Actual::Revision(last),
        None => Actual::NoStream,
    }
}

/// Whether the stream is in the expected state. This is the whole check for a stream that a write does not change.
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

/// The revisions at which an append's first event could be, had an earlier try of it been stored.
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

/// As in KurrentDB, ids are compared after the deleted cases, and before a conflict is declared.
pub(super) fn of_append(
    expected: Expected,
    state: &StreamState,
    events: &[NewEvent],
    originals: &impl Originals,
) -> Decision {
    let is_allowed = allows_change(expected, state);
    let retry = if expected.names_no_revision() && is_allowed {
        repeats(found_by_id(state, events, originals))
    } else {
        retry_revisions(expected, state)
            .find_map(|first| repeats(found_from(first, state, events, originals)))
    };
    retry.unwrap_or(if is_allowed { Decision::Accept } else { Decision::Conflict })
}

fn found_by_id(
    state: &StreamState,
    events: &[NewEvent],
    originals: &impl Originals,
) -> impl Iterator<Item = Found> {
    // A scavenge removes the oldest events of a stream, so it can explain only those before the first that is found.
    let mut may_be_scavenged = originals.has_receipt() && state.retention != Retention::default();
    events.iter().map(move |event| match originals.newest_with(event.id) {
        Some(original) => {
            may_be_scavenged = false;
            original.into()
        }
        None if may_be_scavenged => Found::Hidden,
        None => Found::Absent,
    })
}

fn found_from(
    first: Revision,
    state: &StreamState,
    events: &[NewEvent],
    originals: &impl Originals,
) -> impl Iterator<Item = Found> {
    let end = state.next_revision();
    (first.0..).map(Revision).zip(events).map(move |(revision, event)| match originals.at(revision) {
        Some(original) if original.id == event.id => original.into(),
        None if revision < end => Found::Hidden,
        _ => Found::Absent,
    })
}

/// `None` if the append is no retry. Retention may hide the start of an append as soon as it is stored, as
/// `$maxCount` 1 does with three events, so a retry needs only the rest to be visible. If the rest is stored only
/// in part, it was written by some other append.
fn repeats(found: impl Iterator<Item = Found>) -> Option<Decision> {
    let mut rest = found.skip_while(|&found| found == Found::Hidden);
    let Found::Visible(mut last) = rest.next()? else { return None };
    for found in rest {
        let Found::Visible(place) = found else { return Some(Decision::Conflict) };
        last = place;
    }
    Some(Decision::Replay(last))
}

/// For an append that was not recognised as a retry: whether deletion or retention could be hiding an earlier try.
pub(super) fn may_hide_original(
    expected: Expected,
    state: &StreamState,
    events: &[NewEvent],
    originals: &impl Originals,
) -> bool {
    if state.retention == Retention::default() {
        return false;
    }
    let Expected::Revision(revision) = expected else { return true };
    match originals.at(revision.next()) {
        Some(original) => events.first().is_some_and(|first| first.id == original.id),
        None => revision.next() < state.next_revision(),
    }
}
