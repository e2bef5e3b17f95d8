//! Compares the target with the source, event by event and byte for byte.

use crate::{Event, GivenEvent, GivenOrdinal, GivenOrdinals, Position, Retention, StreamName, StreamState};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the event at position {position}, of stream '{stream}', {how}")]
pub struct Difference {
    pub position: Position,
    pub stream: StreamName,
    pub how: &'static str,
}

impl Difference {
    /// For an event that the source lacks, if no scavenge or erasure explains that.
    pub fn surplus(stored: &Event) -> Self {
        difference(stored, "is in the target and not in the source")
    }
}

fn difference(event: &Event, how: &'static str) -> Difference {
    Difference { position: event.position, stream: event.stream.clone(), how }
}

/// Takes the source's events for a range of positions, and is then shown the target's, in order.
pub struct Comparison<'a> {
    expected: &'a [GivenEvent],
}

impl<'a> Comparison<'a> {
    pub fn new(expected: &'a [GivenEvent]) -> Self {
        Self { expected }
    }

    /// Returns false if the source no longer has the event.
    pub fn check(&mut self, stored: &Event) -> Result<bool, Difference> {
        match self.expected.split_first() {
            Some((next, _)) if next.event.position < stored.position => self.finish().map(|()| true),
            Some((next, rest)) if next.event.position == stored.position => {
                self.expected = rest;
                compare(next, stored).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Fails if the target lacks an event.
    pub fn finish(&self) -> Result<(), Difference> {
        match self.expected.first() {
            Some(missing) => Err(difference(&missing.event, "is in the source and not in the target")),
            None => Ok(()),
        }
    }
}

/// A store keeps the rules of a stream's newest metadata beside its name. `state` is that of the stream that the
/// `metadata` is for, and may come from a later commit.
pub fn check_rules(metadata: &Event, state: &StreamState) -> Result<(), Difference> {
    let is_replaced = state.is_tombstoned() || state.last_metadata > Some(metadata.revision);
    let is_in_force = state.last_metadata == Some(metadata.revision)
        && state.retention == Retention::from_metadata(metadata.content_type, &metadata.data);
    if is_replaced || is_in_force {
        Ok(())
    } else {
        Err(difference(metadata, "sets rules that are not in force in the target"))
    }
}

fn compare(expected: &GivenEvent, stored: &Event) -> Result<(), Difference> {
    if *stored != (Event { ordinals: stored.ordinals, ..expected.event.clone() }) {
        return Err(difference(stored, "has other contents in the source"));
    }
    let Some(GivenOrdinals { in_category, in_type }) = expected.ordinals else { return Ok(()) };
    let holds = |given, found| !matches!(given, GivenOrdinal::Exactly(ordinal) if ordinal != found);
    match stored.ordinals {
        Some(found) if holds(in_category, found.in_category) && holds(in_type, found.in_type) => Ok(()),
        _ => Err(difference(stored, "has another revision in the source's $ce- or $et- stream")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Ordinal, Ordinals, Revision, Timestamp};

    fn verdict(source: &[Event], target: &[Event], may_be_scavenged: bool) -> Result<(), u64> {
        let expected: Vec<GivenEvent> = source.iter().cloned().map(Into::into).collect();
        let mut comparison = Comparison::new(&expected);
        let checked = target.iter().try_for_each(|event| {
            let is_in_source = comparison.check(event)?;
            if is_in_source || may_be_scavenged { Ok(()) } else { Err(Difference::surplus(event)) }
        });
        checked.and_then(|()| comparison.finish()).map_err(|difference| difference.position.0)
    }

    #[test]
    fn metadata_must_be_in_force_unless_something_has_replaced_it() {
        let metadata = Event { data: r#"{"$maxCount":1}"#.into(), ..Event::sample("$$a", 3, 10) };
        for (last, last_metadata, retention, is_sound) in [
            (None, Some(3), Retention::NEWEST_ONLY, true),
            (None, Some(4), Retention::default(), true),
            (Some(Revision::MAX), Some(3), Retention::DELETED, true),
            (None, Some(3), Retention::default(), false),
            (None, Some(2), Retention::NEWEST_ONLY, false),
            (None, None, Retention::NEWEST_ONLY, false),
        ] {
            let state = StreamState { last, last_metadata: last_metadata.map(Revision), retention };
            assert_eq!(check_rules(&metadata, &state).is_ok(), is_sound, "{state:?}");
        }
    }

    #[test]
    fn every_missing_extra_or_changed_event_is_found() {
        let log = [Event::sample("a", 0, 10), Event::sample("a", 1, 20), Event::sample("b", 0, 30)];
        assert_eq!(verdict(&log, &log, false), Ok(()));
        for (index, event) in log.iter().enumerate() {
            let position = event.position.0;
            let mut shorter = log.to_vec();
            shorter.remove(index);
            assert_eq!(verdict(&log, &shorter, true), Err(position));
            assert_eq!(verdict(&shorter, &log, false), Err(position));
            assert_eq!(verdict(&shorter, &log, true), Ok(()));
            for changed in [
                Event { data: "[]".into(), ..event.clone() },
                Event { revision: Revision(7), ..event.clone() },
                Event { created: Timestamp(1), ..event.clone() },
                Event {
                    ordinals: Some(Ordinals { in_category: Ordinal(9), in_type: Ordinal(9) }),
                    ..event.clone()
                },
            ] {
                let mut target = log.clone();
                target[index] = changed;
                assert_eq!(verdict(&log, &target, true), Err(position));
            }
        }
    }
}
