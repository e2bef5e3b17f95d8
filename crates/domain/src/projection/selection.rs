//! Which events of the log a projection gets, and in which partition.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Declaration, Fault, Input, Partitioning, ROOT};
use crate::{Category, Event, EventType, LinkStream, Retention, Revision, Source, StreamName};

pub const SOURCES_MAX: usize = 1_000;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    sources: Vec<Source>,
    is_all: bool,
    categories: HashSet<Category>,
    types: HashSet<EventType>,
    streams: HashSet<StreamName>,
    handled: Option<HashSet<String>>,
    declaration: Declaration,
}

impl Selection {
    pub fn of(declaration: &Declaration) -> Result<Self, Fault> {
        let refuse = |cause: &str| Err(Fault::new(cause));
        if declaration.sources.is_empty() {
            return refuse("the script has no source: call fromAll, fromCategory, fromStream or fromStreams");
        } else if declaration.sources.len() > SOURCES_MAX {
            return refuse(&format!("the script has more than {SOURCES_MAX} sources"));
        } else if declaration.handles_deletions && declaration.partitioning != Partitioning::ByStream {
            return refuse("a $deleted handler needs foreachStream()");
        } else if declaration.handles_deletions && declaration.shares_state {
            return refuse("a projection with shared state cannot have a $deleted handler");
        }
        let handled = declaration.types.as_ref().map(|types| types.iter().cloned().collect());
        let mut selection = Self { handled, declaration: declaration.clone(), ..Self::default() };
        for name in &declaration.sources {
            let source = Source::named(name).map_err(Fault::new)?;
            match &source {
                Source::Log(_) => selection.is_all = true,
                Source::Links(LinkStream::Category(name)) => _ = selection.categories.insert(name.clone()),
                Source::Links(LinkStream::Type(name)) => _ = selection.types.insert(name.clone()),
                // The writer adds metadata of its own, through which a loop of projections could not be traced.
                Source::Stream(stream) if !stream.is_metadata() => {
                    _ = selection.streams.insert(stream.clone())
                }
                _ => {
                    return refuse(&format!(
                        "a projection cannot read '{name}', an index or a metadata stream"
                    ));
                }
            }
            selection.sources.push(source);
        }
        Ok(selection)
    }

    /// Its author must be allowed to read each of these.
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// The streams that hold all its events, or `None` if only the whole log does. The store's categories lack links
    /// and deletions.
    pub fn streams(&self) -> Option<Vec<StreamName>> {
        let has_only_streams = !self.is_all && self.categories.is_empty() && self.types.is_empty();
        has_only_streams.then(|| self.streams.iter().cloned().collect())
    }

    /// Whether it gets all that `$all` shows: hidden events too, whatever the ACLs of their streams, and no link's target.
    pub fn is_all(&self) -> bool {
        self.is_all
    }

    /// Whether it may get the record, or the target of this link.
    pub fn wants(&self, record: &Event, is_visible: bool) -> bool {
        if is_deletion(record) {
            let stream = record.stream.subject();
            return self.declaration.handles_deletions
                && !stream.is_system()
                && (self.is_all || self.categories.contains(stream.category()));
        }
        let is_ordinary = !record.stream.is_system();
        if self.is_all {
            return is_ordinary
                && self.handles(record)
                && (self.declaration.includes_links || !record.is_link());
        }
        let is_in_source = self.streams.contains(&record.stream)
            || (is_ordinary && self.categories.contains(record.stream.category()))
            || (record.ordinals.is_some() && self.types.contains(&record.event_type));
        is_visible && is_in_source && (record.is_link() || self.handles(record))
    }

    /// The input for a record that it [wants](Self::wants). `target` is that of a link, if it can be had.
    pub fn input(&self, record: Arc<Event>, target: Option<Arc<Event>>) -> Option<Input> {
        let partition = match self.declaration.partitioning {
            Partitioning::None => Some(ROOT.to_owned()),
            Partitioning::ByStream => Some(record.stream.subject().to_string()),
            Partitioning::ByKey => None,
        };
        if self.is_all || !record.is_link() {
            return Some(Input { is_deletion: is_deletion(&record), event: record, link: None, partition });
        }
        let event = target.filter(|target| self.handles(target))?;
        Some(Input { event, link: Some(record), is_deletion: false, partition })
    }

    fn handles(&self, event: &Event) -> bool {
        self.handled.as_ref().is_none_or(|types| types.contains(event.event_type.as_str()))
    }
}

fn is_deletion(event: &Event) -> bool {
    event.is_tombstone()
        || (event.stream.is_metadata()
            && Retention::from_metadata(event.content_type, &event.data).truncate_before == Revision::MAX)
}
