//! Which events a source shows, and in what form.

use std::sync::Arc;

use crate::{Entry, Event, FilterError, IndexName, Offset, Resolution, Source};

/// How a source presents one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shown {
    Entry(Entry),
    /// The source's filter rejected the event.
    FilteredOut,
    /// The event is hidden, or is not part of the source.
    Nothing,
}

impl Source {
    /// The event's offset in this source. The event must belong to the source.
    pub fn offset_of(&self, event: &Event) -> Offset {
        match self {
            Self::Stream(_) => event.revision.into(),
            Self::Links(links) => links.ordinal_of(event).unwrap_or_default().into(),
            Self::Log(_) | Self::Index(_) => event.position.into(),
        }
    }

    /// `is_visible` is whether the retention of the event's stream shows it. Only the links that a link stream
    /// makes up are resolved here, since their targets are at hand.
    pub fn show(
        &self,
        event: Arc<Event>,
        is_visible: bool,
        resolve_links: bool,
    ) -> Result<Shown, FilterError> {
        let offset = self.offset_of(&event);
        let is_shown = match self {
            Self::Stream(_) => is_visible,
            Self::Index(IndexName::Deleted) => event.announces_deletion(),
            Self::Index(_) => is_visible && event.ordinals.is_some(),
            Self::Log(_) if !event.stream.is_shown_in_log() => false,
            Self::Log(Some(filter)) if !filter.admits(&event)? => return Ok(Shown::FilteredOut),
            Self::Log(_) => true,
            Self::Links(links) => {
                let Some(link) = links.link_to(&event) else { return Ok(Shown::Nothing) };
                let resolution = match (resolve_links, is_visible) {
                    (false, _) => Resolution::Plain,
                    (true, true) => Resolution::Target(event),
                    (true, false) => Resolution::Dangling,
                };
                return Ok(Shown::Entry(Entry { offset, event: Arc::new(link), resolution }));
            }
        };
        if !is_shown {
            return Ok(Shown::Nothing);
        }
        Ok(Shown::Entry(Entry { offset, event, resolution: Resolution::Plain }))
    }
}

impl Event {
    /// Whether a stored link to this event resolves. A link into the users' stream never does, even for Leat's own
    /// services: a group would pass the password hash on.
    pub fn is_shown_through_links(&self, is_visible: bool) -> bool {
        is_visible && !self.is_tombstone() && !self.stream.holds_users()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FilterField, Pattern, Revision};

    fn show(source: &Source, stream: &str, is_visible: bool) -> Shown {
        source.show(Arc::new(Event::sample(stream, 3, 7)), is_visible, true).unwrap()
    }

    fn offset(source: &str, stream: &str, is_visible: bool) -> Option<u64> {
        match show(&Source::named(source).unwrap(), stream, is_visible) {
            Shown::Entry(entry) => Some(entry.offset.0),
            Shown::FilteredOut | Shown::Nothing => None,
        }
    }

    #[test]
    fn only_the_log_and_link_streams_have_an_entry_for_a_hidden_event() {
        let sources = ["a-1", "$idx-ce-a", "$all", "$ce-a"];
        assert_eq!(sources.map(|source| offset(source, "a-1", true)), [Some(3), Some(7), Some(7), Some(3)]);
        assert_eq!(sources.map(|source| offset(source, "a-1", false)), [None, None, Some(7), Some(3)]);
        let link = show(&Source::named("$ce-a").unwrap(), "a-1", false);
        assert!(matches!(link, Shown::Entry(Entry { resolution: Resolution::Dangling, .. })));
    }

    #[test]
    fn a_filter_is_not_even_asked_about_users() {
        let orders = Source::filtered(FilterField::Stream, Pattern::Prefixes(vec!["order".into()])).unwrap();
        assert_eq!(show(&orders, "cart-1", true), Shown::FilteredOut);
        assert_eq!(show(&orders, "$leat-users", true), Shown::Nothing);
    }

    #[test]
    fn no_link_leads_to_a_hidden_event_a_tombstone_or_a_user() {
        assert!(Event::sample("a", 0, 1).is_shown_through_links(true));
        assert!(!Event::sample("a", 0, 1).is_shown_through_links(false));
        assert!(!Event::sample("a", Revision::MAX.0, 1).is_shown_through_links(true));
        assert!(!Event::sample("$leat-users", 0, 1).is_shown_through_links(true));
    }
}
