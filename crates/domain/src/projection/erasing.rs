//! What an erasure takes from a projection: all that was made of the erased stream alone, and what may quote it.

use super::{Partitioning, Projection, ROOT, SHARED, Selection, Status, change};
use crate::{Event, StateChange, StreamName};

const ERASED_MESSAGE: &str = "the cause was erased with its event";

impl Projection {
    /// Whether it is running, and its `$deleted` handler has yet to get this tombstone.
    pub fn awaits(&self, tombstone: &Event) -> bool {
        let selection = self.query.declared.as_ref().ok().and_then(|declared| Selection::of(declared).ok());
        self.status() == Status::Running
            && self.progress.position < tombstone.position
            && selection.is_some_and(|selection| selection.wants(tombstone, false))
    }

    /// The partitions that stand for this stream.
    pub fn partitions_of(&self, stream: &StreamName) -> Vec<String> {
        match self.query.declared.as_ref().map(|declared| (declared.partitioning, &declared.sources[..])) {
            // A key may mean something else than the stream of that name.
            Ok((Partitioning::ByKey, _)) => Vec::new(),
            Ok((Partitioning::None, [source])) if source == stream.as_str() => {
                vec![ROOT.to_owned(), SHARED.to_owned()]
            }
            // A script that does not compile still has the states of its predecessor.
            _ => vec![stream.to_string()],
        }
    }

    /// Where the results of those partitions are, unless the script has named other streams.
    pub fn result_streams_of(&self, stream: &StreamName) -> Vec<StreamName> {
        let names = self.partitions_of(stream).into_iter().filter_map(|partition| match partition.as_str() {
            SHARED => None,
            ROOT => Some(self.own_stream("result")),
            _ => Some(self.own_stream(&format!("{partition}-result"))),
        });
        names.filter_map(|name| StreamName::new(&name).ok()).collect()
    }

    /// The changes that erase `stream`. `stored` are those of [its partitions](Self::partitions_of) that exist.
    pub fn erase(&self, stream: &StreamName, stored: &[String], has_log: bool) -> Vec<StateChange> {
        let (keys, mut after) = (self.keys(), self.clone());
        let mut changes = Vec::from_iter(stored.iter().map(|name| change(keys.partition(name), None)));
        changes.extend(has_log.then(|| change(keys.log(), None)));
        let counted = stored.iter().filter(|name| name.as_str() != SHARED).count() as u64;
        // A reset has set the count to zero before it has removed the states.
        after.progress.partitions = self.progress.partitions.saturating_sub(counted);
        if let Some(fault) = &mut after.fault
            && fault.event.as_ref().is_some_and(|event| event.stream.subject() == *stream)
        {
            fault.message = ERASED_MESSAGE.to_owned();
        }
        if after != *self {
            changes.extend(after.stored());
        }
        changes
    }
}
