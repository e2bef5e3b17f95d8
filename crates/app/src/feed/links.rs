//! Finds the targets of links, a page at a time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use leat_domain::{Entry, Event, EventRef, Resolution};

use super::Feed;
use crate::ports::Row;
use crate::{Caller, Error};

impl Feed {
    /// The events among `wanted` that are visible to the caller, entry for entry. The answer is cut
    /// short, after one entry at least, where it would outgrow a page: ask again for the rest.
    pub async fn fetch(
        &self,
        caller: &Caller,
        wanted: &[EventRef],
    ) -> Result<Vec<Option<Arc<Event>>>, Error> {
        let mut seen = HashSet::new();
        let distinct: Vec<EventRef> = wanted.iter().filter(|&event| seen.insert(event)).cloned().collect();
        let (log, payloads) = (self.log.clone(), self.log.page_size().payloads);
        let rows =
            self.log.load_targets(async move { log.store()?.fetch(&distinct, payloads).await }).await?;
        let cut = rows.last().filter(|_| payloads.is_spent(&rows)).map(|row| row.event.reference());
        let answered =
            wanted.iter().position(|event| Some(event) == cut.as_ref()).map_or(wanted.len(), |last| last + 1);
        if *caller != Caller::Internal {
            self.gate
                .await_policy(rows.iter().map(|row| row.event.position).max().unwrap_or_default())
                .await?;
        }
        let now = self.log.now();
        let visible = rows.into_iter().filter(|row| row.event.is_shown_through_links(row.is_visible(now)));
        let visible = visible.filter(|Row { event, .. }| self.gate.may_read(caller, &event.stream));
        let found: HashMap<_, _> = visible.map(|Row { event, .. }| (event.reference(), event)).collect();
        Ok(wanted[..answered].iter().map(|event| found.get(event).cloned()).collect())
    }

    /// Resolves the links among the first of `entries`, and says how many entries it has dealt with: at
    /// least one, and fewer than all if their targets are large. If cancelled, it has changed nothing.
    pub(super) async fn resolve_links(&self, caller: &Caller, entries: &mut [Entry]) -> Result<usize, Error> {
        let is_open = |entry: &Entry| entry.resolution == Resolution::Plain && entry.event.is_link();
        let links = entries.iter().enumerate().filter(|(_, entry)| is_open(entry));
        let (indexes, targets): (Vec<usize>, Vec<EventRef>) =
            links.filter_map(|(index, entry)| Some((index, entry.event.link_target()?))).unzip();
        let found = if targets.is_empty() { Vec::new() } else { self.fetch(caller, &targets).await? };
        let done = indexes.get(found.len()).copied().unwrap_or(entries.len());
        for (index, target) in indexes.into_iter().zip(found) {
            entries[index].resolution = target.map_or(Resolution::Dangling, Resolution::Target);
        }
        entries[..done]
            .iter_mut()
            .filter(|entry| is_open(entry))
            .for_each(|bad| bad.resolution = Resolution::Dangling);
        Ok(done)
    }
}
