//! The log as a whole, the nodes, and scavenges.

use std::time::SystemTime;

use uuid::Uuid;

use crate::event::{optional_time, time};
use crate::retry::Effect;
use crate::{Client, Error, Result, pb};

/// The end of the log. Two of these give the append rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogInfo {
    /// It is 0 in an empty store.
    pub position: u64,
    /// How many events the log has ever had.
    pub events: u64,
    /// By the database's clock.
    pub now: SystemTime,
    /// `leat import` is filling the store, which takes no changes until that has finished.
    pub importing: bool,
}

/// One running server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// It is new each time the server starts.
    pub id: Uuid,
    /// `HOST:PORT`.
    pub address: String,
    /// False if its heartbeat is overdue.
    pub alive: bool,
    /// It is cut off from other nodes, so it has freed its roles and is not ready.
    pub withdrawn: bool,
    /// Whether it is the node that answered.
    pub answering: bool,
    /// In the order of their kinds, then of their names.
    pub roles: Vec<NodeRole>,
}

/// A job that one node at a time does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeRole {
    /// Such as `writer`, `scavenger` or `group`.
    pub kind: String,
    /// Which one of its kind. Empty if there is only one, or this user is not in `$ops`.
    pub name: String,
}

/// How a scavenge stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScavengeState {
    /// It is under way.
    Running,
    /// It ran to its end.
    Complete,
    /// It was stopped on request.
    Stopped,
    /// The server's log has the cause.
    Failed,
}

/// One removal of hidden and expired events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScavengeInfo {
    /// As [`Client::start_scavenge`] returned it.
    pub id: Uuid,
    /// Whether and how it has ended.
    pub state: ScavengeState,
    /// How many events it has removed so far.
    pub removed: u64,
    /// Absent while it runs.
    pub ended: Option<SystemTime>,
}

/// The answer to [`Client::start_scavenge`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScavengeStart {
    /// Of the scavenge that is running now.
    pub id: Uuid,
    /// It was running before this call, so no new one was started.
    pub already_running: bool,
}

fn uuid(text: &str) -> Result<Uuid> {
    text.parse().map_err(Error::malformed)
}

impl Client {
    /// The end of the log, and the time.
    pub async fn log_info(&self) -> Result<LogInfo> {
        let log: pb::GetLogResponse = self.unary("GetLog", Effect::None, pb::GetLogRequest {}).await?;
        Ok(LogInfo {
            importing: log.importing,
            position: log.position,
            events: log.events,
            now: time(log.now)?,
        })
    }

    /// The nodes and their roles, in the order of their addresses.
    pub async fn nodes(&self) -> Result<Vec<NodeInfo>> {
        let listed: pb::ListNodesResponse =
            self.unary("ListNodes", Effect::None, pb::ListNodesRequest {}).await?;
        let node = |pb::NodeInfo { id, address, alive, withdrawn, answering, roles }| {
            let roles =
                roles.into_iter().map(|pb::NodeRole { kind, name }| NodeRole { kind, name }).collect();
            Ok(NodeInfo { id: uuid(&id)?, address, alive, withdrawn, answering, roles })
        };
        listed.nodes.into_iter().map(node).collect()
    }

    /// Starts removing hidden and expired events, and returns at once.
    pub async fn start_scavenge(&self) -> Result<ScavengeStart> {
        let started: pb::StartScavengeResponse =
            self.unary("StartScavenge", Effect::Idempotent, pb::StartScavengeRequest {}).await?;
        Ok(ScavengeStart { id: uuid(&started.id)?, already_running: started.already_running })
    }

    /// Returns the id of the scavenge that it stopped, if one was running.
    pub async fn stop_scavenge(&self) -> Result<Option<Uuid>> {
        let stopped: pb::StopScavengeResponse =
            self.unary("StopScavenge", Effect::Idempotent, pb::StopScavengeRequest {}).await?;
        if stopped.id.is_empty() { Ok(None) } else { uuid(&stopped.id).map(Some) }
    }

    /// The newest scavenge, running or not.
    pub async fn scavenge_info(&self) -> Result<Option<ScavengeInfo>> {
        let response: pb::GetScavengeResponse =
            self.unary("GetScavenge", Effect::None, pb::GetScavengeRequest {}).await?;
        let Some(info) = response.info else { return Ok(None) };
        let state = match info.state() {
            pb::ScavengeState::Running => ScavengeState::Running,
            pb::ScavengeState::Complete => ScavengeState::Complete,
            pb::ScavengeState::Stopped => ScavengeState::Stopped,
            pb::ScavengeState::Failed => ScavengeState::Failed,
            pb::ScavengeState::Unspecified => {
                return Err(Error::malformed("a scavenge has an unknown state"));
            }
        };
        let ended = optional_time(info.ended)?;
        Ok(Some(ScavengeInfo { id: uuid(&info.id)?, state, removed: info.removed, ended }))
    }
}
