//! Managing projections, and looking into them.

use std::fmt;
use std::time::Duration;

use crate::error::required;
use crate::retry::Effect;
use crate::{Client, Result, pb};

/// How a new projection runs. By default it follows the log from the beginning, and may not emit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectionOptions {
    /// Allow `emit`, `linkTo` and `linkStreamTo`.
    pub emit: bool,
    /// End where the log ends now. It cannot emit.
    pub one_time: bool,
    /// Do nothing until [`Projection::enable`].
    pub stopped: bool,
}

impl ProjectionOptions {
    /// The default, with `emit` allowed.
    pub fn emitting() -> Self {
        Self { emit: true, ..Self::default() }
    }
}

/// What a projection is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProjectionStatus {
    /// It follows the log.
    Running,
    /// It waits for [`Projection::enable`].
    Stopped,
    /// It waits before the event of its fault, until it is enabled, updated or reset.
    Faulted,
    /// A one-time projection has reached its end.
    Completed,
    /// Its states are being removed.
    Deleting,
    /// A status that is newer than this client.
    Unknown,
}

/// A projection as of its last commit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectionInfo {
    /// That of a system projection starts with `$`.
    pub name: String,
    /// What it is doing.
    pub status: ProjectionStatus,
    /// The user whose rights it has.
    pub author: Option<String>,
    /// Whether it ends where the log ended when it was created or reset.
    pub one_time: bool,
    /// Whether it may emit.
    pub emit: bool,
    /// Every event up to this position is in its states and its output.
    pub position: u64,
    /// The events of the log that it has yet to look at, whether or not it will handle them.
    pub lag_events: u64,
    /// The age of the oldest of those. Zero unless it is running or faulted.
    pub lag: Duration,
    /// The events that its script has handled since it was last created, enabled, updated or reset.
    pub handled: u64,
    /// The events that it has written since it was created or reset.
    pub emitted: u64,
    /// How many partitions have a state.
    pub partitions: u64,
    /// The size of the largest state that it has had, with its result.
    pub largest_state_bytes: u64,
    /// Why it has stopped by itself.
    pub fault: Option<ProjectionFault>,
    /// Its script. This and `log` come only from [`Projection::info`], for a user who may see its states.
    pub query: Option<String>,
    /// The last 100 lines that its script has logged, oldest first.
    pub log: Vec<String>,
}

/// Why a projection has stopped by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectionFault {
    /// What went wrong.
    pub message: String,
    /// In the script, from 1.
    pub line: Option<u32>,
    /// The position of the event that caused it, if one did.
    pub position: Option<u64>,
    /// That event's stream.
    pub stream: String,
    /// That event's revision.
    pub revision: u64,
}

/// The state of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectionState {
    /// Empty for a projection without partitions, and for the state that all partitions share.
    pub partition: String,
    /// JSON.
    pub state: String,
    /// JSON: the state after `transformBy` and `filterBy`, unless they turn it down.
    pub result: Option<String>,
}

/// What a script made of real events in a dry run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProjectionTrial {
    /// How many events it handled.
    pub handled: u64,
    /// It has seen the log up to here.
    pub position: u64,
    /// Whether that is the end of the log.
    pub complete: bool,
    /// In the order of their partitions.
    pub states: Vec<ProjectionState>,
    /// What it would have written.
    pub emitted: Vec<TriedOutput>,
    /// The last 100 lines that it logged.
    pub log: Vec<String>,
    /// What would have stopped it.
    pub fault: Option<ProjectionFault>,
}

/// An event that a projection would write.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TriedOutput {
    /// The position of the event that caused it.
    pub cause: u64,
    /// Where it would go.
    pub stream: String,
    /// Its type.
    pub event_type: String,
    /// JSON, except in a link.
    pub data: String,
    /// JSON.
    pub metadata: String,
}

impl fmt::Display for ProjectionFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(line) = self.line {
            write!(f, " (line {line})")?;
        }
        let Some(position) = self.position else { return Ok(()) };
        write!(f, ", on event {}@{} at position {position}", self.revision, self.stream)
    }
}

impl ProjectionFault {
    fn from_wire(
        pb::ProjectionFault { message, line, position, stream, revision }: pb::ProjectionFault,
    ) -> Self {
        Self { message, line, position, stream, revision }
    }
}

impl ProjectionState {
    fn from_wire(pb::ProjectionState { partition, state, result }: pb::ProjectionState) -> Self {
        Self { partition, state, result }
    }
}

impl ProjectionInfo {
    fn from_wire(info: pb::ProjectionInfo) -> Self {
        let status = match info.status() {
            pb::ProjectionStatus::Running => ProjectionStatus::Running,
            pb::ProjectionStatus::Stopped => ProjectionStatus::Stopped,
            pb::ProjectionStatus::Faulted => ProjectionStatus::Faulted,
            pb::ProjectionStatus::Completed => ProjectionStatus::Completed,
            pb::ProjectionStatus::Deleting => ProjectionStatus::Deleting,
            pb::ProjectionStatus::Unspecified => ProjectionStatus::Unknown,
        };
        Self {
            name: info.name,
            status,
            author: Some(info.author).filter(|author| !author.is_empty()),
            one_time: info.one_time,
            emit: info.emit,
            position: info.position,
            lag_events: info.lag_events,
            lag: info.lag.and_then(|lag| lag.try_into().ok()).unwrap_or_default(),
            handled: info.handled,
            emitted: info.emitted,
            partitions: info.partitions,
            largest_state_bytes: info.largest_state_bytes,
            fault: info.fault.map(ProjectionFault::from_wire),
            query: info.query,
            log: info.log,
        }
    }
}

/// Manages one projection, which need not exist yet.
#[derive(Clone, Debug)]
pub struct Projection {
    client: Client,
    name: String,
}

impl Client {
    /// The projection of this name.
    pub fn projection(&self, name: impl Into<String>) -> Projection {
        Projection { client: self.clone(), name: name.into() }
    }

    /// The projections that this user may see, in the order of their names.
    pub async fn projections(&self) -> Result<Vec<ProjectionInfo>> {
        let response: pb::ListProjectionsResponse =
            self.unary("ListProjections", Effect::None, pb::ListProjectionsRequest {}).await?;
        Ok(response.projections.into_iter().map(ProjectionInfo::from_wire).collect())
    }

    /// Runs a script on up to `limit` events after the position `after`, from empty states, and stores nothing. The
    /// limit may be 10,000 at most, and zero means 1,000.
    pub async fn try_projection(
        &self,
        query: impl Into<String>,
        after: u64,
        limit: u32,
    ) -> Result<ProjectionTrial> {
        let request = pb::TryProjectionRequest { query: query.into(), after, limit };
        let trial: pb::TryProjectionResponse = self.unary("TryProjection", Effect::None, request).await?;
        let output = |pb::TriedOutput { cause, stream, r#type, data, metadata }| TriedOutput {
            cause,
            stream,
            event_type: r#type,
            data,
            metadata,
        };
        Ok(ProjectionTrial {
            handled: trial.handled,
            position: trial.position,
            complete: trial.complete,
            states: trial.states.into_iter().map(ProjectionState::from_wire).collect(),
            emitted: trial.emitted.into_iter().map(output).collect(),
            log: trial.log,
            fault: trial.fault.map(ProjectionFault::from_wire),
        })
    }
}

impl Projection {
    /// It runs with this user's rights. A script that does not compile makes a faulted projection: see [`Self::info`].
    pub async fn create(&self, query: impl Into<String>, options: ProjectionOptions) -> Result<()> {
        let ProjectionOptions { emit, one_time, stopped } = options;
        let request = pb::CreateProjectionRequest {
            name: self.name.clone(),
            query: query.into(),
            emit,
            one_time,
            stopped,
        };
        self.client.unary("CreateProjection", Effect::Once, request).await
    }

    /// Replaces the script, which goes on from the old position and states, with this user's rights. Without `emit`,
    /// that setting stays as it is.
    pub async fn update(&self, query: impl Into<String>, emit: Option<bool>) -> Result<()> {
        let request = pb::UpdateProjectionRequest { name: self.name.clone(), query: query.into(), emit };
        self.client.unary("UpdateProjection", Effect::Idempotent, request).await
    }

    /// Goes on from its last commit, also after a fault.
    pub async fn enable(&self) -> Result<()> {
        let request = pb::EnableProjectionRequest { name: self.name.clone() };
        self.client.unary("EnableProjection", Effect::Idempotent, request).await
    }

    /// Nothing is written for the projection after this has returned.
    pub async fn disable(&self) -> Result<()> {
        let request = pb::DisableProjectionRequest { name: self.name.clone() };
        self.client.unary("DisableProjection", Effect::Idempotent, request).await
    }

    /// Removes its states, hides its output as far as no other writer's events come first, and starts from the beginning.
    pub async fn reset(&self) -> Result<()> {
        let request = pb::ResetProjectionRequest { name: self.name.clone() };
        self.client.unary("ResetProjection", Effect::Once, request).await
    }

    /// It must not be running. With `emitted_streams`, its output is hidden as in a reset, except for its results.
    pub async fn delete(&self, emitted_streams: bool) -> Result<()> {
        let request = pb::DeleteProjectionRequest { name: self.name.clone(), emitted_streams };
        self.client.unary("DeleteProjection", Effect::Once, request).await
    }

    /// Status, lag, fault, query and log.
    pub async fn info(&self) -> Result<ProjectionInfo> {
        let request = pb::GetProjectionRequest { name: self.name.clone() };
        let response: pb::GetProjectionResponse =
            self.client.unary("GetProjection", Effect::None, request).await?;
        Ok(ProjectionInfo::from_wire(required(response.info, "info")?))
    }

    /// `None` if the partition has had no event. Give `""` for a projection without partitions, or for the shared state.
    pub async fn state(&self, partition: impl Into<String>) -> Result<Option<ProjectionState>> {
        let request = pb::GetProjectionStateRequest { name: self.name.clone(), partition: partition.into() };
        let response: pb::GetProjectionStateResponse =
            self.client.unary("GetProjectionState", Effect::None, request).await?;
        Ok(response.state.map(ProjectionState::from_wire))
    }

    /// The next page of partitions after the one named, in the order of their names' bytes. Empty only at the end.
    pub async fn states(&self, after: Option<&str>) -> Result<Vec<ProjectionState>> {
        let request = pb::ListProjectionStatesRequest {
            name: self.name.clone(),
            after: after.map(Into::into),
            limit: u32::MAX,
        };
        let response: pb::ListProjectionStatesResponse =
            self.client.unary("ListProjectionStates", Effect::None, request).await?;
        Ok(response.states.into_iter().map(ProjectionState::from_wire).collect())
    }
}
