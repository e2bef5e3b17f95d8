//! Queries: the calls that read stored envelopes without subscribing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use leat_domain::Position;
use leat_domain::envelope::{
    EnvelopeTopic, MESSAGE_BYTES_MAX, Originator, QUERY_TOPIC_BYTES_MAX, VectorCursor,
};
use leat_domain::session::{Add, Cursor, Topic};

use super::history::{History, Scope, TOPICS_PER_QUERY_MAX};
use super::{EnvelopeList, Envelopes, stream_of};
use crate::{Caller, Error, Replay, Replayed};

const QUERY_ITEMS_MAX: usize = 10_000;
const QUERY_CURSOR_ENTRIES_MAX: usize = 100;
const QUERY_ROWS_MAX: u32 = 1_000;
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
    ) -> Result<EnvelopeList, Error> {
        self.log.memory().admit_reader()?;
        let limit = if limit == 0 { QUERY_ROWS_MAX } else { limit.min(QUERY_ROWS_MAX) };
        let (mut history, fetcher) = (History::new(self.clone(), query.scope()?, limit), self.fetcher());
        let (mut answer, mut bytes) = (EnvelopeList::new(fetcher.clone(), 0), 0);
        while let Replayed::Page(page) = history.next().await? {
            if !page.is_empty() {
                answer.make_room();
            }
            for event in page.into_iter().filter(|event| fetcher.is_readable(event)) {
                bytes += event.data.len() + FRAMING_BYTES;
                if bytes > MESSAGE_BYTES_MAX {
                    return Ok(answer);
                }
                answer.push(event);
                if answer.len() == limit as usize {
                    return Ok(answer);
                }
            }
        }
        Ok(answer)
    }

    /// The newest sequence of each originator on this node.
    pub async fn sync_cursor(&self, _caller: &Caller) -> Result<VectorCursor, Error> {
        Ok(self.store()?.frontier().await?.newest)
    }

    /// For each topic, the envelope that this node stored last.
    pub async fn newest(&self, _caller: &Caller, topics: &[EnvelopeTopic]) -> Result<EnvelopeList, Error> {
        at_most(NEWEST_TOPICS_MAX, topics.len(), "topics")?;
        self.log.memory().admit_reader()?;
        let (mut unread, fetcher) = (self.newest_positions(topics).await?, self.fetcher());
        let mut answer = EnvelopeList::new(fetcher.clone(), topics.len());
        let mut room = MESSAGE_BYTES_MAX - FRAMING_BYTES * topics.len();
        while !unread.is_empty() {
            let (page, through) = fetcher.page(unread.keys().copied()).await?;
            answer.make_room();
            for event in page.iter().filter(|event| fetcher.is_readable(event)) {
                for &index in &unread[&event.position] {
                    room = room.checked_sub(event.data.len()).ok_or_else(|| {
                        Error::InvalidRequest(
                            "the envelopes do not fit in one answer; name fewer topics".into(),
                        )
                    })?;
                    answer.set(index, event.clone());
                }
            }
            unread = unread.split_off(&through.next());
        }
        Ok(answer)
    }

    /// The position of each topic's last envelope, with the indices at which that topic is named.
    async fn newest_positions(
        &self,
        topics: &[EnvelopeTopic],
    ) -> Result<BTreeMap<Position, Vec<usize>>, Error> {
        let mut indices: HashMap<&EnvelopeTopic, Vec<usize>> = HashMap::new();
        for (index, topic) in topics.iter().enumerate().filter(|(_, topic)| topic.kind().is_ok()) {
            indices.entry(topic).or_default().push(index);
        }
        let mut found = BTreeMap::new();
        for named in Vec::from_iter(indices).chunks_mut(TOPICS_PER_QUERY_MAX) {
            let streams = Vec::from_iter(named.iter().map(|(topic, _)| stream_of(topic)));
            let newest = self.store()?.newest(&streams).await?.into_iter().zip(named);
            found.extend(
                newest.filter_map(|(position, (_, indices))| Some((position?, std::mem::take(indices)))),
            );
        }
        Ok(found)
    }
}
