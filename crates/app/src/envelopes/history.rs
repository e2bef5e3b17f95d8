//! Stored envelopes above vector cursors, one originator after another, for waves and for queries.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use leat_domain::Event;
use leat_domain::envelope::{EnvelopeTopic, Lookup, Originator, VectorCursor, Windows};
use leat_domain::session::{Add, Topic};

use super::{Envelopes, stream_of};
use crate::log::PAGE_ROWS;
use crate::ports::{EnvelopeStore, Frontier, Pick};
use crate::{Error, HistorySource, Replay, Replayed};

pub(super) const PAGE_BYTES: u32 = 1 << 20;
pub(super) const TOPICS_PER_QUERY_MAX: usize = 2_000;

/// Which envelopes to read.
pub(super) enum Scope {
    Topics(Arc<[Add<EnvelopeTopic>]>),
    Originators(Arc<[Add<Originator>]>),
}

pub(super) struct History {
    envelopes: Envelopes,
    scope: Scope,
    page_rows: u32,
    frontier: Option<Frontier>,
    /// The originators still to be read, each with its last sequence at the frontier.
    originators: VecDeque<(u32, u64)>,
    current: Option<(u32, OriginatorRead)>,
}

/// How far the read of one originator's envelopes has come.
enum OriginatorRead {
    All { after: u64, through: u64 },
    Merge(Merge),
}

struct Merge {
    adds: Arc<[Add<EnvelopeTopic>]>,
    windows: Windows,
    /// The end of the open window, and its next lookups. With none, no window is open.
    through: u64,
    lookups: Vec<Lookup>,
    /// What the last window found, and is still to be fetched.
    found: VecDeque<u64>,
}

impl HistorySource<EnvelopeTopic> for Envelopes {
    fn replay(&self, adds: Arc<[Add<EnvelopeTopic>]>) -> Box<dyn Replay<VectorCursor>> {
        Box::new(History::new(self.clone(), Scope::Topics(adds), PAGE_ROWS))
    }
}

impl HistorySource<Originator> for Envelopes {
    fn replay(&self, adds: Arc<[Add<Originator>]>) -> Box<dyn Replay<VectorCursor>> {
        Box::new(History::new(self.clone(), Scope::Originators(adds), PAGE_ROWS))
    }
}

impl History {
    pub fn new(envelopes: Envelopes, scope: Scope, page_rows: u32) -> Self {
        Self { envelopes, scope, page_rows, frontier: None, originators: VecDeque::new(), current: None }
    }

    fn begin(&self, originator: u32, through: u64) -> OriginatorRead {
        match &self.scope {
            Scope::Originators(adds) => {
                let add = adds.iter().find(|add| add.topic.0 == originator);
                OriginatorRead::All { after: add.map_or(through, |add| seen(add, originator)), through }
            }
            Scope::Topics(adds) => {
                let starts = adds
                    .iter()
                    .enumerate()
                    .map(|(topic, add)| Lookup { after: seen(add, originator), topic });
                let (adds, windows) = (adds.clone(), Windows::new(starts, through));
                OriginatorRead::Merge(Merge {
                    adds,
                    windows,
                    through: 0,
                    lookups: Vec::new(),
                    found: VecDeque::new(),
                })
            }
        }
    }
}

#[async_trait]
impl Replay<VectorCursor> for History {
    async fn next(&mut self) -> Result<Replayed<VectorCursor>, Error> {
        let store = self.envelopes.store()?;
        let Some(frontier) = &self.frontier else {
            // The frontier is read anew for each wave, so that an originator first stored a moment ago is not missed.
            let frontier = self.frontier.insert(store.frontier().await?);
            self.originators = frontier.newest.iter().collect();
            return Ok(Replayed::Page(Vec::new()));
        };
        loop {
            let page = match &mut self.current {
                Some((originator, current)) => current.step(store, *originator, self.page_rows).await?,
                None => None,
            };
            if let Some(page) = page {
                return Ok(Replayed::Page(page));
            }
            let Some((originator, through)) = self.originators.pop_front() else {
                let Frontier { head, newest } = frontier.clone();
                let is_passed = Box::new(move |cursor: &VectorCursor| cursor.is_within(&newest));
                return Ok(Replayed::End { ceiling: head, is_passed });
            };
            self.current = Some((originator, self.begin(originator, through)));
        }
    }
}

impl OriginatorRead {
    /// Makes one call to the store, or none if the read is over.
    async fn step(
        &mut self,
        store: &dyn EnvelopeStore,
        originator: u32,
        rows: u32,
    ) -> Result<Option<Vec<Arc<Event>>>, Error> {
        match self {
            Self::All { after, through } if *after >= *through => Ok(None),
            Self::All { after, through } => {
                let pick = Pick::First { count: rows, within: *after + 1..=*through };
                let page = store.envelopes(originator, &pick, PAGE_BYTES).await?;
                *after = last_sequence(&page).unwrap_or(*through);
                Ok(Some(page))
            }
            Self::Merge(merge) if merge.found.is_empty() => {
                Ok(merge.look_up(store, originator).await?.then(Vec::new))
            }
            Self::Merge(Merge { found, .. }) => {
                let asked = found.len().min(rows as usize);
                let pick = Pick::Listed(found.range(..asked).copied().collect());
                let page = store.envelopes(originator, &pick, PAGE_BYTES).await?;
                // An empty page means that all of them have expired since they were found.
                found.drain(
                    ..last_sequence(&page).map_or(asked, |last| found.partition_point(|&s| s <= last)),
                );
                Ok(Some(page))
            }
        }
    }
}

impl Merge {
    /// Makes the next lookups. Returns false if none were left.
    async fn look_up(&mut self, store: &dyn EnvelopeStore, originator: u32) -> Result<bool, Error> {
        if self.lookups.is_empty() {
            let Some(through) = self.windows.open() else { return Ok(false) };
            self.through = through;
            self.lookups = self.windows.next_lookups(TOPICS_PER_QUERY_MAX);
        }
        let streams =
            self.lookups.iter().map(|lookup| (stream_of(&self.adds[lookup.topic].topic), lookup.after));
        for (index, sequence) in store.sequences(originator, &Vec::from_iter(streams), self.through).await? {
            self.windows.found(self.lookups[index].topic, sequence);
        }
        self.lookups = self.windows.next_lookups(TOPICS_PER_QUERY_MAX);
        if self.lookups.is_empty() {
            self.found = self.windows.close().into();
        }
        Ok(true)
    }
}

fn last_sequence(page: &[Arc<Event>]) -> Option<u64> {
    page.last()?.origin.map(|origin| origin.sequence)
}

fn seen<T: Topic<Cursor = VectorCursor>>(add: &Add<T>, originator: u32) -> u64 {
    add.cursor.as_ref().map_or(0, |cursor| cursor.seen(originator))
}
