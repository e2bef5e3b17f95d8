//! Queries: the calls that read stored envelopes without subscribing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use leat_domain::envelope::{
    EnvelopeTopic, MESSAGE_BYTES_MAX, Originator, QUERY_TOPIC_BYTES_MAX, VectorCursor,
};
use leat_domain::session::{Add, Cursor, Topic};

use super::answer_room::AnswerRoom;
use super::history::{History, Scope, TOPICS_PER_QUERY_MAX};
use super::{Envelopes, stream_of};
use crate::{Caller, Error, Replayed};

const QUERY_ITEMS_MAX: usize = 10_000;
const QUERY_CURSOR_ENTRIES_MAX: usize = 100;
const QUERY_ROWS_MAX: u32 = 1_000;
const QUERY_PAGE_BYTES: u32 = 1 << 20;
const NEWEST_TOPICS_MAX: usize = 100_000;
/// More than an answer needs for the tags and lengths around one envelope.
const FRAMING_BYTES: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct EnvelopeQuery {
    pub topics: Vec<EnvelopeTopic>,
    pub originators: Vec<u32>,
    pub last_seen: Option<VectorCursor>,
}

impl EnvelopeQuery {
    pub(super) fn scope(self) -> Result<Scope, Error> {
        let cursor = self.last_seen.map(Arc::new);
        cursor.as_deref().map_or(Ok(()), check_cursor)?;
        match (self.topics.is_empty(), self.originators.is_empty()) {
            (false, false) => {
                Err(Error::InvalidRequest("a query names topics or originators, not both".into()))
            }
            (false, true) => {
                let adds = self.topics.into_iter().map(|topic| Add { topic, cursor: cursor.clone() });
                Ok(Scope::Topics(topic_filters(adds.collect())?.into()))
            }
            (true, _) => {
                let adds = self
                    .originators
                    .into_iter()
                    .map(|id| Add { topic: Originator(id), cursor: cursor.clone() });
                Ok(Scope::Originators(filters(adds.collect())?.into()))
            }
        }
    }
}

pub(super) fn topic_filters(adds: Vec<Add<EnvelopeTopic>>) -> Result<Vec<Add<EnvelopeTopic>>, Error> {
    for (index, add) in adds.iter().enumerate() {
        let refuse = |cause| Error::InvalidRequest(format!("topic {index}: {cause}"));
        add.topic.check_length(1, QUERY_TOPIC_BYTES_MAX).map_err(refuse)?;
        add.cursor.as_deref().map_or(Ok(()), check_cursor)?;
    }
    filters(adds)
}

/// Drops repeats, and invalid topics and originators. A query may name those, and finds nothing for them.
fn filters<T: Topic>(mut adds: Vec<Add<T>>) -> Result<Vec<Add<T>>, Error> {
    at_most(QUERY_ITEMS_MAX, adds.len(), "topics or originators")?;
    let mut named = HashSet::new();
    adds.retain(|add| add.topic.check().is_ok() && named.insert(add.topic.clone()));
    Ok(adds)
}

fn check_cursor(cursor: &VectorCursor) -> Result<(), Error> {
    at_most(QUERY_CURSOR_ENTRIES_MAX, cursor.entries(), "entries in a cursor")?;
    cursor.check().map_err(Error::InvalidRequest)
}

pub(super) fn at_most(limit: usize, count: usize, what: &str) -> Result<(), Error> {
    if count > limit {
        return Err(Error::InvalidRequest(format!(
            "the request has {count} {what}, and the limit is {limit}"
        )));
    }
    Ok(())
}

impl Envelopes {
    /// The first envelopes above the cursor, in the order of the log, that fit in one answer.
    pub async fn query(
        &self,
        _caller: &Caller,
        query: EnvelopeQuery,
        limit: u32,
    ) -> Result<Vec<Bytes>, Error> {
        let limit = if limit == 0 { QUERY_ROWS_MAX } else { limit.min(QUERY_ROWS_MAX) };
        let (scope, mut room) = (query.scope()?, AnswerRoom::new(self.log.memory()).await?);
        loop {
            if let Some(mut answer) = self.query_within(&mut room, scope.clone(), limit).await? {
                room.keep_with(answer.last_mut());
                return Ok(answer);
            }
            room.wait_for_largest().await?;
        }
    }

    /// `None` if the answer outgrows `room`. A shorter one would not do: a client takes that for the end.
    async fn query_within(
        &self,
        room: &mut AnswerRoom,
        scope: Scope,
        limit: u32,
    ) -> Result<Option<Vec<Bytes>>, Error> {
        let mut history = History::new(self.clone(), scope, limit);
        let (mut answer, mut bytes) = (Vec::new(), 0);
        while answer.len() < limit as usize
            && let Replayed::Page(page) = history.step(limit, QUERY_PAGE_BYTES).await?
        {
            for event in page.iter().take(limit as usize - answer.len()) {
                bytes += event.data.len() + FRAMING_BYTES;
                if bytes > MESSAGE_BYTES_MAX {
                    return Ok(Some(answer));
                }
                if !room.holds(bytes) {
                    return Ok(None);
                }
                answer.push(event.data.clone());
            }
        }
        Ok(Some(answer))
    }

    /// The newest sequence of each originator on this node.
    pub async fn sync_cursor(&self, _caller: &Caller) -> Result<VectorCursor, Error> {
        Ok(self.store()?.frontier().await?.newest)
    }

    /// For each topic, the envelope that this node stored last.
    pub async fn newest(
        &self,
        _caller: &Caller,
        topics: &[EnvelopeTopic],
    ) -> Result<Vec<Option<Bytes>>, Error> {
        at_most(NEWEST_TOPICS_MAX, topics.len(), "topics")?;
        let mut room = AnswerRoom::new(self.log.memory()).await?;
        loop {
            let mut answer = self.read_newest(topics).await?;
            if room.holds(answer.iter().flatten().map(Bytes::len).sum()) {
                room.keep_with(answer.iter_mut().flatten().next_back());
                return Ok(answer);
            }
            drop(answer);
            room.wait_for_largest().await?;
        }
    }

    async fn read_newest(&self, topics: &[EnvelopeTopic]) -> Result<Vec<Option<Bytes>>, Error> {
        let mut places: HashMap<&EnvelopeTopic, Vec<usize>> = HashMap::new();
        for (place, topic) in topics.iter().enumerate().filter(|(_, topic)| topic.kind().is_ok()) {
            places.entry(topic).or_default().push(place);
        }
        let places = Vec::from_iter(places);
        let (mut answer, mut room) =
            (vec![None; topics.len()], MESSAGE_BYTES_MAX - FRAMING_BYTES * topics.len());
        for places in places.chunks(TOPICS_PER_QUERY_MAX) {
            let streams = Vec::from_iter(places.iter().map(|(topic, _)| stream_of(topic)));
            let newest = self.store()?.newest(&streams).await?.into_iter().zip(places);
            let by_position: BTreeMap<_, _> =
                newest.filter_map(|(position, (_, of_topic))| Some((position?, of_topic))).collect();
            let positions = Vec::from_iter(by_position.keys().copied());
            for event in self.store()?.envelopes(&positions, room as u32 + 1).await? {
                for &place in by_position[&event.position] {
                    room = room.checked_sub(event.data.len()).ok_or_else(|| {
                        Error::InvalidRequest(
                            "the envelopes do not fit in one answer; name fewer topics".into(),
                        )
                    })?;
                    answer[place] = Some(event.data.clone());
                }
            }
        }
        Ok(answer)
    }
}
