//! What a search looks for in each entry of a source.

use memchr::memmem::Finder;
use serde::Deserialize;

use crate::{Entry, Event, EventId, Timestamp};

/// The limit for the text and for the correlation id that a search looks for.
pub const SEARCH_TEXT_BYTES_MAX: usize = 4 << 10;

/// An entry must meet every condition that is set.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    /// Inclusive.
    pub from: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
    pub id: Option<EventId>,
    pub correlation_id: Option<String>,
    pub contains: Option<Text>,
}

/// Bytes to find in an event's data or metadata.
#[derive(Clone, Debug)]
pub struct Text(Finder<'static>);

impl Text {
    pub fn new(text: &str) -> Self {
        Self(Finder::new(text).into_owned())
    }

    fn is_in(&self, event: &Event) -> bool {
        self.0.find(&event.data).is_some() || self.0.find(&event.metadata).is_some()
    }
}

impl Conditions {
    /// Times apply to a link itself, since its source is in the order of its links. The rest applies to its target.
    pub fn admit(&self, entry: &Entry) -> bool {
        let (created, event) = (entry.event.created, entry.resolved());
        self.from.is_none_or(|from| created >= from)
            && self.until.is_none_or(|until| created < until)
            && self.id.is_none_or(|id| event.id == id)
            && self.contains.as_ref().is_none_or(|text| text.is_in(event))
            && (self.correlation_id.is_none() || event.correlation_id() == self.correlation_id)
    }
}

impl Event {
    /// The `$correlationId` in its metadata, if that is a JSON object and the id is a string.
    pub fn correlation_id(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Metadata {
            #[serde(rename = "$correlationId")]
            id: String,
        }
        crate::json::parse(&self.metadata).ok().map(|metadata: Metadata| metadata.id)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Offset, Resolution};

    #[test]
    fn every_condition_must_hold_for_the_target_and_the_times_for_the_link() {
        let target = Event {
            data: r#"{"name":"Zoë"}"#.into(),
            metadata: "\u{feff}{\"$correlationId\":\"a\\u0062\"}".into(),
            ..Event::sample("order-1", 0, 1)
        };
        let link = Event { created: Timestamp(5), ..Event::sample("links", 0, 2) };
        let (target_id, link_id) = (target.id, link.id);
        let resolution = Resolution::Target(Arc::new(target));
        let entry = Entry { offset: Offset::ZERO, event: Arc::new(link), resolution };
        let met = Conditions {
            from: Some(Timestamp(5)),
            until: Some(Timestamp(6)),
            id: Some(target_id),
            correlation_id: Some("ab".into()),
            contains: Some(Text::new("Zoë")),
        };
        assert!(met.admit(&entry));
        assert!(Conditions { contains: Some(Text::new("$correlationId")), ..met.clone() }.admit(&entry));
        for unmet in [
            Conditions { from: Some(Timestamp(6)), ..met.clone() },
            Conditions { until: Some(Timestamp(5)), ..met.clone() },
            Conditions { id: Some(link_id), ..met.clone() },
            Conditions { correlation_id: Some("a".into()), ..met.clone() },
            Conditions { contains: Some(Text::new("zoë")), ..met.clone() },
        ] {
            assert!(!unmet.admit(&entry), "{unmet:?}");
        }
    }
}
