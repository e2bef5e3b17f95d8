//! Managing user-defined indexes.

use std::collections::BTreeMap;

use crate::error::required;
use crate::retry::Effect;
use crate::{Client, Result, pb};

/// Which events an index holds. It needs a filter or a field. Scripts are JavaScript functions of one
/// parameter, the event's record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct IndexDefinition {
    /// A script that returns whether an event belongs. Without one, an event belongs if a selector returns a value.
    pub filter: Option<String>,
    /// The values by which the index can be narrowed.
    pub fields: Vec<Field>,
}

/// A value by which an index can be narrowed, as in `$idx-user-NAME:FIELD=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// Lowercase letters, digits, underscores and dashes.
    pub name: String,
    /// The type of its values.
    pub field_type: FieldType,
    /// A script that returns the field's value for an event.
    pub selector: String,
}

/// The type of a field's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum FieldType {
    String,
    Double,
    Int32,
    Int64,
    /// One that is newer than this client.
    Unknown,
}

const FIELD_TYPES: [(FieldType, pb::FieldType); 4] = [
    (FieldType::String, pb::FieldType::String),
    (FieldType::Double, pb::FieldType::Double),
    (FieldType::Int32, pb::FieldType::Int32),
    (FieldType::Int64, pb::FieldType::Int64),
];

/// What an index is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IndexState {
    /// It has not yet reached its target. Reads wait for it.
    Building,
    /// It follows the log.
    Live,
    /// It cannot be read until it is started.
    Stopped,
    /// Its scripts exceeded a limit on an event. It can be read up to that event, and waits for [`Index::skip`].
    Halted,
    /// A state that is newer than this client.
    Unknown,
}

/// An index as it stood at most a second ago.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexInfo {
    /// It is read as `$idx-user-NAME`.
    pub name: String,
    /// Which events it holds.
    pub definition: IndexDefinition,
    /// What it is doing.
    pub state: IndexState,
    /// Every event up to this position has been looked at.
    pub position: u64,
    /// The end of the log when the index was last created, started or stopped.
    pub target: u64,
    /// The end of the log now.
    pub head: u64,
    /// How many events the log has had up to `position`. Positions can have gaps, so measure progress with this count.
    pub events_examined: u64,
    /// How many events the log has had up to `head`.
    pub events_total: u64,
    /// How many events were ever included.
    pub entries: u64,
    /// How often a script has failed. Several can fail on one event.
    pub failures: u64,
    /// The newest failure that this user may see.
    pub last_failure: Option<ScriptFailure>,
    /// Those of the latest 100 failures that this user may see, newest first. [`Client::indexes`] leaves them out.
    pub recent_failures: Vec<ScriptFailure>,
    /// The position of the event that halts the index, also while it is stopped.
    pub halted_at: Option<u64>,
}

/// A script's error on one event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScriptFailure {
    /// The event's position.
    pub position: u64,
    /// The event's stream.
    pub stream: String,
    /// The event's revision.
    pub revision: u64,
    /// The field whose selector failed, if it was a selector.
    pub field: Option<String>,
    /// Whether the event is in the index all the same, with that field null.
    pub included: bool,
    /// What went wrong.
    pub message: String,
}

/// What an index would do with one event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TriedEvent {
    /// The event's position.
    pub position: u64,
    /// The event's stream.
    pub stream: String,
    /// The event's revision.
    pub revision: u64,
    /// The event's type.
    pub event_type: String,
    /// Whether the index would hold it.
    pub included: bool,
    /// The values of its fields, as text. Those that are null or in `digested` are absent.
    pub values: BTreeMap<String, String>,
    /// The fields whose values are strings of more than 48 bytes, of which an index keeps only a digest.
    pub digested: Vec<String>,
    /// The errors of its scripts.
    pub failures: Vec<ScriptFailure>,
    /// The scripts exceeded a limit, so an index would halt here. No newer event is tried.
    pub halts: bool,
}

impl TriedEvent {
    fn from_wire(tried: pb::TriedEvent) -> Self {
        Self {
            position: tried.position,
            stream: tried.stream,
            revision: tried.revision,
            event_type: tried.r#type,
            included: tried.included,
            values: tried.values.into_iter().collect(),
            digested: tried.digested,
            failures: tried.failures.into_iter().map(ScriptFailure::from_wire).collect(),
            halts: tried.halts,
        }
    }
}

impl ScriptFailure {
    fn from_wire(failure: pb::ScriptFailure) -> Self {
        let pb::ScriptFailure { position, message, stream, revision, field, included } = failure;
        let field = if field.is_empty() { None } else { Some(field) };
        Self { position, stream, revision, field, included, message }
    }
}

impl IndexDefinition {
    /// No filter and no fields yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the filter, such as `rec => rec.schema.name == "OrderPlaced"`.
    pub fn filter(self, script: impl Into<String>) -> Self {
        Self { filter: Some(script.into()), ..self }
    }

    /// Adds a field, with a selector such as `rec => rec.value.country`.
    pub fn field(
        mut self,
        name: impl Into<String>,
        field_type: FieldType,
        selector: impl Into<String>,
    ) -> Self {
        self.fields.push(Field { name: name.into(), field_type, selector: selector.into() });
        self
    }

    fn into_wire(self) -> pb::IndexDefinition {
        let fields = self.fields.into_iter().map(|Field { name, field_type, selector }| {
            let known = FIELD_TYPES.into_iter().find(|&(known, _)| known == field_type);
            pb::IndexField { name, selector, r#type: known.map_or(0, |(_, wire)| wire.into()) }
        });
        pb::IndexDefinition { filter: self.filter.unwrap_or_default(), fields: fields.collect() }
    }

    fn from_wire(definition: pb::IndexDefinition) -> Self {
        let fields = definition.fields.into_iter().map(|field| {
            let known = FIELD_TYPES.into_iter().find(|&(_, wire)| wire == field.r#type());
            let field_type = known.map_or(FieldType::Unknown, |(known, _)| known);
            Field { name: field.name, field_type, selector: field.selector }
        });
        Self { filter: Some(definition.filter).filter(|script| !script.is_empty()), fields: fields.collect() }
    }
}

impl IndexInfo {
    fn from_wire(info: pb::IndexInfo) -> Result<Self> {
        let state = match info.state() {
            pb::IndexState::Building => IndexState::Building,
            pb::IndexState::Live => IndexState::Live,
            pb::IndexState::Stopped => IndexState::Stopped,
            pb::IndexState::Halted => IndexState::Halted,
            pb::IndexState::Unspecified => IndexState::Unknown,
        };
        Ok(Self {
            name: info.name,
            definition: IndexDefinition::from_wire(required(info.definition, "definition")?),
            state,
            position: info.position,
            target: info.target,
            head: info.head,
            events_examined: info.events_examined,
            events_total: info.events_total,
            entries: info.entries,
            failures: info.failures,
            last_failure: info.last_failure.map(ScriptFailure::from_wire),
            recent_failures: info.recent_failures.into_iter().map(ScriptFailure::from_wire).collect(),
            halted_at: info.halted_at,
        })
    }
}

/// Manages one user-defined index, which need not exist yet. To read it, see [`Source::index`](crate::Source::index).
#[derive(Clone, Debug)]
pub struct Index {
    client: Client,
    name: String,
}

impl Client {
    /// The index of this name: lowercase letters, digits, underscores and dashes.
    pub fn index(&self, name: impl Into<String>) -> Index {
        Index { client: self.clone(), name: name.into() }
    }

    /// Runs a definition on the newest events of the source of this name, such as `$idx-all`, and stores nothing. The
    /// results are newest first. `limit` is at most 1,000, and 0 stands for 100. Fewer events are tried once their data
    /// passes 4 MiB, or the scripts have taken 10 s. It takes `$ops`, and the right to read the source.
    pub async fn try_index(
        &self,
        definition: IndexDefinition,
        source: impl Into<String>,
        limit: u32,
    ) -> Result<Vec<TriedEvent>> {
        let request =
            pb::TryIndexRequest { definition: Some(definition.into_wire()), source: source.into(), limit };
        let response: pb::TryIndexResponse = self.unary("TryIndex", Effect::None, request).await?;
        Ok(response.events.into_iter().map(TriedEvent::from_wire).collect())
    }

    /// The user-defined indexes, in the order of their names.
    pub async fn indexes(&self) -> Result<Vec<IndexInfo>> {
        let response: pb::ListIndexesResponse =
            self.unary("ListIndexes", Effect::None, pb::ListIndexesRequest {}).await?;
        response.indexes.into_iter().map(IndexInfo::from_wire).collect()
    }
}

impl Index {
    /// Returns before the index is built. Repeating it with the same definition succeeds.
    pub async fn create(&self, definition: IndexDefinition) -> Result<()> {
        self.create_as(definition, false).await
    }

    /// As [`Index::create`], but nothing is built until [`Index::start`].
    pub async fn create_stopped(&self, definition: IndexDefinition) -> Result<()> {
        self.create_as(definition, true).await
    }

    async fn create_as(&self, definition: IndexDefinition, stopped: bool) -> Result<()> {
        let request = pb::CreateIndexRequest {
            name: self.name.clone(),
            definition: Some(definition.into_wire()),
            stopped,
        };
        self.client.unary("CreateIndex", Effect::Idempotent, request).await
    }

    /// Removes the index and the groups on it.
    pub async fn delete(&self) -> Result<()> {
        self.client
            .unary("DeleteIndex", Effect::Once, pb::DeleteIndexRequest { name: self.name.clone() })
            .await
    }

    /// Definition, progress and script errors.
    pub async fn info(&self) -> Result<IndexInfo> {
        let request = pb::GetIndexRequest { name: self.name.clone() };
        let response: pb::GetIndexResponse = self.client.unary("GetIndex", Effect::None, request).await?;
        IndexInfo::from_wire(required(response.info, "info")?)
    }

    /// Goes on from where the index was stopped.
    pub async fn start(&self) -> Result<()> {
        self.client
            .unary("StartIndex", Effect::Idempotent, pb::StartIndexRequest { name: self.name.clone() })
            .await
    }

    /// Leaves out the event that halts the index, and goes on. `position` is [`IndexInfo::halted_at`]. It fails
    /// unless the index is halted there, so a repeat never skips a second event.
    pub async fn skip(&self, position: u64) -> Result<()> {
        let request = pb::SkipIndexEventRequest { name: self.name.clone(), position };
        self.client.unary("SkipIndexEvent", Effect::Once, request).await
    }

    /// Stops building and ends the index's readers. Its entries are kept.
    pub async fn stop(&self) -> Result<()> {
        self.client
            .unary("StopIndex", Effect::Idempotent, pb::StopIndexRequest { name: self.name.clone() })
            .await
    }
}
