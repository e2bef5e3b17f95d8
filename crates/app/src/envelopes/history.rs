//! Stored envelopes above vector cursors, in the order of the log, for waves and for queries.

use async_trait::async_trait;
use leat_domain::Position;
use leat_domain::envelope::{
    AllEnvelopes, EnvelopeTopic, LogOrder, Lookup, NextInOrder, Originator, VectorCursor, Windows,
};
use leat_domain::session::{Add, Adds, Topic};

use super::{Envelopes, stream_of};
use crate::log::PAGE_ROWS;
use crate::ports::{EnvelopeStore, Frontier};
use crate::{Error, HistorySource, Replay, Replayed};

pub(super) const TOPICS_PER_QUERY_MAX: usize = 2_000;

/// Which envelopes to read.
pub(super) enum Scope {
    Topics(Adds<EnvelopeTopic>),
    Originators(Adds<Originator>),
    All(Adds<AllEnvelopes>),
}

pub(super) struct History {
    envelopes: Envelopes,
    scope: Scope,
    page_rows: u32,
    frontier: Option<Frontier>,
    /// One for each originator at the frontier.
    searches: Vec<Search>,
    order: LogOrder,
}

/// Finds the positions of one originator's envelopes.
struct Search {
    originator: u32,
    /// Its last sequence at the frontier.
    ceiling: u64,
    /// Made at the first step, since it starts out as large as the list of topics.
    progress: Option<Progress>,
}

enum Progress {
    All { after: u64 },
    Topics(TopicSearch),
}

struct TopicSearch {
    adds: Adds<EnvelopeTopic>,
    windows: Windows,
    /// The end of the open window, and its next lookups. With none, no window is open.
    through: u64,
    lookups: Vec<Lookup>,
}

impl HistorySource<EnvelopeTopic> for Envelopes {
    fn replay(&self, adds: Adds<EnvelopeTopic>) -> Box<dyn Replay<VectorCursor>> {
        Box::new(History::new(self.clone(), Scope::Topics(adds), PAGE_ROWS))
    }
}

impl HistorySource<Originator> for Envelopes {
    fn replay(&self, adds: Adds<Originator>) -> Box<dyn Replay<VectorCursor>> {
        Box::new(History::new(self.clone(), Scope::Originators(adds), PAGE_ROWS))
    }
}

impl HistorySource<AllEnvelopes> for Envelopes {
    fn replay(&self, adds: Adds<AllEnvelopes>) -> Box<dyn Replay<VectorCursor>> {
        Box::new(History::new(self.clone(), Scope::All(adds), PAGE_ROWS))
    }
}

impl History {
    pub fn new(envelopes: Envelopes, scope: Scope, page_rows: u32) -> Self {
        Self { envelopes, scope, page_rows, frontier: None, searches: Vec::new(), order: LogOrder::new(0) }
    }
}

#[async_trait]
impl Replay<VectorCursor> for History {
    async fn next(&mut self) -> Result<Replayed<VectorCursor>, Error> {
        let store = self.envelopes.store()?;
        let Some(frontier) = &self.frontier else {
            // The frontier is read anew for each wave, so that an originator first stored a moment ago is not missed.
            let frontier = self.frontier.insert(store.frontier().await?);
            let search = |(originator, ceiling)| Search { originator, ceiling, progress: None };
            self.searches = frontier.newest.iter().map(search).collect();
            self.order = LogOrder::new(self.searches.len());
            return Ok(Replayed::Page(Vec::new()));
        };
        loop {
            match self.order.next(self.page_rows as usize) {
                NextInOrder::Search(index) => {
                    match self.searches[index].step(store, &self.scope, self.page_rows).await? {
                        Some(positions) => {
                            self.order.found(index, positions);
                            return Ok(Replayed::Page(Vec::new()));
                        }
                        None => self.order.exhausted(index),
                    }
                }
                NextInOrder::Load(positions) => {
                    let (page, through) = self.envelopes.fetcher().page(positions).await?;
                    self.order.loaded(through);
                    return Ok(Replayed::Page(page));
                }
                NextInOrder::End => {
                    let Frontier { head, newest } = frontier.clone();
                    let is_passed = Box::new(move |cursor: &VectorCursor| cursor.is_within(&newest));
                    return Ok(Replayed::End { ceiling: head, is_passed });
                }
            }
        }
    }
}

impl Scope {
    fn begin(&self, originator: u32, ceiling: u64) -> Progress {
        match self {
            Self::All(adds) => {
                Progress::All { after: adds.first().map_or(ceiling, |add| seen(add, originator)) }
            }
            Self::Originators(adds) => {
                let add = adds.iter().find(|add| add.topic.0 == originator);
                Progress::All { after: add.map_or(ceiling, |add| seen(add, originator)) }
            }
            Self::Topics(adds) => {
                let starts = adds
                    .iter()
                    .enumerate()
                    .map(|(topic, add)| Lookup { after: seen(add, originator), topic });
                let (adds, windows) = (adds.clone(), Windows::new(starts, ceiling));
                Progress::Topics(TopicSearch { adds, windows, through: 0, lookups: Vec::new() })
            }
        }
    }
}

impl Search {
    /// Makes one call to the store and returns the next positions, if any are known by then. `None`, without a
    /// call, if the search is over.
    async fn step(
        &mut self,
        store: &dyn EnvelopeStore,
        scope: &Scope,
        rows: u32,
    ) -> Result<Option<Vec<Position>>, Error> {
        let (originator, ceiling) = (self.originator, self.ceiling);
        match self.progress.get_or_insert_with(|| scope.begin(originator, ceiling)) {
            Progress::All { after } if *after >= ceiling => Ok(None),
            Progress::All { after } => {
                let places = store.first_of(originator, *after + 1..=ceiling, rows).await?;
                *after = places.last().map_or(ceiling, |last| last.sequence);
                Ok(Some(places.iter().map(|place| place.position).collect()))
            }
            Progress::Topics(search) => search.step(store, originator).await,
        }
    }
}

impl TopicSearch {
    async fn step(
        &mut self,
        store: &dyn EnvelopeStore,
        originator: u32,
    ) -> Result<Option<Vec<Position>>, Error> {
        if self.lookups.is_empty() {
            let Some(through) = self.windows.open() else { return Ok(None) };
            self.through = through;
            self.lookups = self.windows.next_lookups(TOPICS_PER_QUERY_MAX);
        }
        let streams =
            self.lookups.iter().map(|lookup| (stream_of(&self.adds[lookup.topic].topic), lookup.after));
        for (index, place) in store.sequences(originator, &Vec::from_iter(streams), self.through).await? {
            self.windows.found(self.lookups[index].topic, place);
        }
        self.lookups = self.windows.next_lookups(TOPICS_PER_QUERY_MAX);
        Ok(Some(if self.lookups.is_empty() { self.windows.close() } else { Vec::new() }))
    }
}

fn seen<T: Topic<Cursor = VectorCursor>>(add: &Add<T>, originator: u32) -> u64 {
    add.cursor.as_ref().map_or(0, |cursor| cursor.seen(originator))
}
