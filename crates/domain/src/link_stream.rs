//! `$ce-` and `$et-` streams. Their links are not stored: each is made from its target when read.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Category, ContentType, Event, EventId, EventType, Ordinal, Revision, StreamName};

pub(crate) const CATEGORY_LINKS_PREFIX: &str = "$ce-";
pub(crate) const TYPE_LINKS_PREFIX: &str = "$et-";

/// `$ce-{category}` or `$et-{type}`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LinkStream {
    Category(Category),
    Type(EventType),
}

/// The keys that KurrentDB's projections put on their links.
#[derive(Serialize)]
struct LinkMetadata<'a> {
    #[serde(rename = "$v")]
    version: &'static str,
    #[serde(rename = "$c")]
    commit: u64,
    #[serde(rename = "$p")]
    prepare: u64,
    #[serde(rename = "$o", skip_serializing_if = "Option::is_none")]
    stream: Option<&'a str>,
    #[serde(rename = "$causedBy")]
    caused_by: String,
    #[serde(flatten)]
    correlation: Correlation,
}

#[derive(Default, Serialize, Deserialize)]
struct Correlation {
    #[serde(rename = "$correlationId", skip_serializing_if = "Option::is_none")]
    id: Option<String>,
}

impl LinkStream {
    /// The revision of the link to `member`, an event of this category or type.
    pub fn ordinal_of(&self, member: &Event) -> Option<Ordinal> {
        member.ordinals.map(|ordinals| match self {
            Self::Category(_) => ordinals.in_category,
            Self::Type(_) => ordinals.in_type,
        })
    }

    /// The same target always gives the same link. It shares its target's position.
    pub fn link_to(&self, target: &Event) -> Option<Event> {
        let revision = Revision(self.ordinal_of(target)?.0);
        let stream = StreamName::new(&self.to_string()).ok()?;
        let metadata = LinkMetadata {
            version: "1:-1:1:4",
            commit: target.position.0,
            prepare: target.position.0,
            stream: matches!(self, Self::Category(_)).then(|| target.stream.as_str()),
            caused_by: target.id.to_string(),
            correlation: crate::json::parse(&target.metadata).unwrap_or_default(),
        };
        Some(Event {
            position: target.position,
            id: EventId(Uuid::new_v5(&target.id.0, format!("{revision}@{stream}").as_bytes())),
            stream,
            revision,
            created: target.created,
            ordinals: None,
            event_type: EventType::link(),
            content_type: ContentType::Binary,
            data: target.reference().to_string().into(),
            metadata: serde_json::to_vec(&metadata).ok()?.into(),
            origin: None,
        })
    }
}

impl fmt::Display for LinkStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Category(category) => write!(f, "{CATEGORY_LINKS_PREFIX}{category}"),
            Self::Type(event_type) => write!(f, "{TYPE_LINKS_PREFIX}{event_type}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_link_is_the_same_in_every_release() {
        let target =
            Event { metadata: r#"{"$correlationId":"c","x":1}"#.into(), ..Event::sample("order-1", 3, 7) };
        let link = LinkStream::Category(Category::new("order").unwrap()).link_to(&target).unwrap();
        assert_eq!((link.stream.as_str(), link.revision), ("$ce-order", Revision(3)));
        assert_eq!(link.link_target(), Some(target.reference()));
        assert_eq!(link.id.to_string(), "21501ed1-ab3e-509d-b8dc-dfe4c9f3166d");
        assert_eq!(
            serde_json::from_slice::<Value>(&link.metadata).unwrap(),
            json!({"$v": "1:-1:1:4", "$c": 7, "$p": 7, "$o": "order-1", "$causedBy": target.id.to_string(), "$correlationId": "c"})
        );
    }

    #[test]
    fn a_byte_order_mark_hides_neither_a_correlation_id_nor_the_target_of_a_link() {
        let orders = LinkStream::Category(Category::new("order").unwrap());
        let target =
            |metadata: &'static str| Event { metadata: metadata.into(), ..Event::sample("order-1", 3, 7) };
        let link = orders.link_to(&target("{\"$correlationId\":\"c\"}")).unwrap();
        assert_eq!(orders.link_to(&target("\u{feff}{\"$correlationId\":\"c\"}")).unwrap(), link);

        let marked = Event { data: "\u{feff}3@order-1".into(), ..link };
        assert_eq!(marked.link_target(), Some(target("").reference()));
    }
}
