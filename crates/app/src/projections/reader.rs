//! Reads a projection's inputs, resolves their links, and screens them with its author's rights.

use std::collections::VecDeque;
use std::sync::Arc;

use leat_domain::projection::{Input, Selection};
use leat_domain::{Event, Position};

use super::rights::Rights;
use crate::feed::Merge;
use crate::{Caller, Error, Feed};

pub(super) struct Reader {
    feed: Feed,
    rights: Rights,
    selection: Selection,
    merge: Merge,
    /// What is left of the last page, whose links have large targets.
    records: VecDeque<Arc<Event>>,
    through: Position,
    is_live: bool,
}

pub(super) struct Inputs {
    pub inputs: Vec<Input>,
    pub through: Position,
    pub is_live: bool,
}

impl Reader {
    pub fn new(feed: &Feed, rights: Rights, selection: Selection, after: Position) -> Self {
        let merge = feed.merge(selection.streams(), after);
        Self {
            feed: feed.clone(),
            rights,
            selection,
            merge,
            records: VecDeque::new(),
            through: after,
            is_live: false,
        }
    }

    /// As [`Merge::next`].
    pub async fn next(&mut self) -> Result<Inputs, Error> {
        if self.records.is_empty() {
            let page = self.merge.next().await?;
            let wanted = page
                .events
                .into_iter()
                .filter(|(is_visible, event)| self.selection.wants(event, *is_visible));
            self.records = wanted.map(|(_, event)| event).collect();
            (self.through, self.is_live) = (page.through, page.is_live);
        }
        let target_of = |record: &Event| record.link_target().filter(|_| !self.selection.is_all());
        let links = Vec::from_iter(self.records.iter().filter_map(|record| target_of(record)));
        let targets =
            if links.is_empty() { Vec::new() } else { self.feed.fetch(&Caller::Internal, &links).await? };
        let (mut inputs, mut targets) = (Vec::new(), targets.into_iter());
        while let Some(record) = self.records.pop_front() {
            let Some(target) = target_of(&record).map_or(Some(None), |_| targets.next()) else {
                self.records.push_front(record);
                break;
            };
            inputs.extend(self.selection.input(record, target));
        }
        let through =
            self.records.front().and_then(|record| record.position.previous()).unwrap_or(self.through);
        self.rights.screen(&self.selection, &mut inputs, through).await?;
        Ok(Inputs { inputs, through, is_live: self.is_live && self.records.is_empty() })
    }
}
