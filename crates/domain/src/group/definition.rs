//! A group's id and its definition.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Damage, GroupError, Settings, stored};
use crate::{Filter, FilterField, Offset, Pattern, Source, SourceError, Start, StreamName, check_name};

/// An address (`$all`, a stream name or an index name) and a group name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "(String, String)", try_from = "(String, String)")]
pub struct GroupId {
    address: Arc<str>,
    name: Arc<str>,
    parked_stream: StreamName,
}

impl GroupId {
    pub fn new(address: &str, name: &str) -> Result<Self, GroupError> {
        check_name("stream name", address)?;
        check_name("group name", name)?;
        let parked_stream = StreamName::new(&format!("$persistentsubscription-{address}::{name}-parked"))
            .map_err(|_| GroupError::NamesTooLong)?;
        Ok(Self { address: address.into(), name: name.into(), parked_stream })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn parked_stream(&self) -> &StreamName {
        &self.parked_stream
    }
}

impl From<GroupId> for (String, String) {
    fn from(id: GroupId) -> Self {
        (id.address().into(), id.name().into())
    }
}

impl TryFrom<(String, String)> for GroupId {
    type Error = GroupError;

    fn try_from((address, name): (String, String)) -> Result<Self, GroupError> {
        Self::new(&address, &name)
    }
}

/// The same format as KurrentDB's subscription ids.
impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}::{}", self.address, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Definition {
    /// Tells this group from an earlier one of the same name.
    pub incarnation: Uuid,
    pub source: Source,
    /// The start as it was requested. For `End`, the offset that it resolved to is in the group's progress.
    pub start: Start,
    pub settings: Settings,
    pub paused: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    incarnation: String,
    source: StoredSource,
    /// `None` means `Start::End`.
    start: Option<Offset>,
    settings: Settings,
    paused: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredSource {
    Named(String),
    Filtered(FilterField, Pattern),
}

impl From<Definition> for String {
    fn from(definition: Definition) -> Self {
        definition.encode()
    }
}

impl TryFrom<String> for Definition {
    type Error = GroupError;

    fn try_from(text: String) -> Result<Self, GroupError> {
        Self::decode(&text)
    }
}

impl Definition {
    pub fn encode(&self) -> String {
        stored::encode(&Stored {
            incarnation: self.incarnation.to_string(),
            source: match &self.source {
                Source::Log(Some(filter)) => StoredSource::Filtered(filter.field(), filter.pattern().clone()),
                named => StoredSource::Named(named.to_string()),
            },
            start: match self.start {
                Start::At(offset) => Some(offset),
                Start::End => None,
            },
            settings: self.settings,
            paused: self.paused,
        })
    }

    pub fn decode(text: &str) -> Result<Self, GroupError> {
        Self::open(text).map_err(|damage| GroupError::Damaged { what: "definition".into(), damage })
    }

    fn open(text: &str) -> Result<Self, Damage> {
        let content = |error: &dyn fmt::Display| Damage::Content(error.to_string());
        let Stored { incarnation, source, start, settings, paused } = stored::decode(text)?;
        let source = match source {
            StoredSource::Named(name) => Source::named(&name),
            StoredSource::Filtered(field, pattern) => {
                Filter::new(field, pattern).map(|filter| Source::Log(Some(filter))).map_err(SourceError::from)
            }
        };
        Ok(Self {
            incarnation: incarnation.parse().map_err(|error| content(&error))?,
            source: source.map_err(|error| content(&error))?,
            start: start.map_or(Start::End, Start::At),
            settings,
            paused,
        })
    }
}
