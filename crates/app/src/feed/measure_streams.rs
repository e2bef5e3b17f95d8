//! Measures many streams with two queries, where measuring each alone takes four.

use std::collections::{HashMap, HashSet};

use leat_domain::{EventRef, Offset, Revision, StreamName, StreamState, Timestamp};

use super::{Backlog, Feed};
use crate::Error;
use crate::log::stream_states;
use crate::ports::Payloads;

/// What [`Feed::newest`] and [`Feed::backlog`] say of a stream.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StreamFigures {
    pub newest: Option<Offset>,
    pub backlog: Backlog,
}

/// The revisions of a stream that matter for one question. Either is absent if there is no such event.
struct Revisions {
    first: Option<Revision>,
    last: Option<Revision>,
}

impl Feed {
    /// Measures each stream from its offset on. It checks no rights. A stream that needs a search gets `None`, and must
    /// be measured alone.
    pub(crate) async fn measure_streams(
        &self,
        questions: &[(StreamName, Offset)],
    ) -> Result<Vec<Option<StreamFigures>>, Error> {
        let store = self.log.store()?;
        let streams = Vec::from_iter(questions.iter().map(|(stream, _)| stream.clone()));
        let states = stream_states(store, &streams).await?;

        let (mut wanted, mut found) = (HashSet::new(), Vec::new());
        for ((stream, from), state) in questions.iter().zip(&states) {
            let revisions = if stream.is_metadata() { None } else { revisions(state, *from) };
            for revision in revisions.iter().flat_map(|both| [both.first, both.last]).flatten() {
                wanted.insert(EventRef { stream: stream.clone(), revision });
            }
            found.push((stream, revisions));
        }
        let mut times: HashMap<EventRef, Timestamp> = HashMap::new();
        for row in store.fetch(&Vec::from_iter(wanted), Payloads::Omit).await? {
            times.insert(row.event.reference(), row.event.created);
        }

        // An event is missing if a scavenge removed it, and the stream's rules were relaxed later.
        let figures = |(stream, revisions): (&StreamName, Option<Revisions>)| {
            let time_of = |revision| times.get(&EventRef { stream: stream.clone(), revision }).copied();
            let Revisions { first, last } = revisions?;
            let Some(last) = last else { return Some(StreamFigures::default()) };
            time_of(last)?;
            let backlog = match first {
                Some(first) => Backlog { events: last.next().0 - first.0, oldest: Some(time_of(first)?) },
                None => Backlog::default(),
            };
            Some(StreamFigures { newest: Some(last.into()), backlog })
        };
        Ok(found.into_iter().map(figures).collect())
    }
}

/// `None` if the stream's state does not tell.
fn revisions(state: &StreamState, from: Offset) -> Option<Revisions> {
    if state.is_tombstoned() || state.retention.max_age_seconds.is_some() {
        return None;
    }
    let Some(last) = state.last.filter(|&last| state.retention.first_kept(last) <= last) else {
        return Some(Revisions { first: None, last: None });
    };
    let first = state.retention.first_kept(last).max(Revision(from.0));
    Some(Revisions { first: (first <= last).then_some(first), last: Some(last) })
}
