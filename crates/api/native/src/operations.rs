//! The log, the nodes, scavenges and erasures.

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use leat_app::ports::{Interruption, Scavenge};
use leat_app::{Error, NodeInfo, ScavengeStart};
use leat_domain::StreamName;

use crate::wire::wire_timestamp;
use crate::{Call, pb};

pub async fn log(call: Call, _: pb::GetLogRequest) -> Result<pb::GetLogResponse, Error> {
    let log = call.services.browser.log(&call.caller).await?;
    Ok(pb::GetLogResponse {
        position: log.head.0,
        events: log.events,
        now: wire_timestamp(log.now),
        importing: log.is_importing,
    })
}

pub async fn nodes(call: Call, _: pb::ListNodesRequest) -> Result<pb::ListNodesResponse, Error> {
    let describe = |node: NodeInfo| pb::NodeInfo {
        id: node.id.0.to_string(),
        address: node.address,
        alive: node.is_alive,
        withdrawn: node.is_withdrawn,
        answering: node.is_this_node,
        roles: node.roles.into_iter().map(|(kind, name)| pb::NodeRole { kind, name }).collect(),
    };
    let nodes = call.services.browser.nodes(&call.caller).await?;
    Ok(pb::ListNodesResponse { nodes: nodes.into_iter().map(describe).collect() })
}

pub async fn start_scavenge(
    call: Call,
    _: pb::StartScavengeRequest,
) -> Result<pb::StartScavengeResponse, Error> {
    let (id, already_running) =
        match call.services.scavenger.begin(&call.caller).await.map_err(Error::of_change)? {
            ScavengeStart::Started(id) => (id, false),
            ScavengeStart::AlreadyRunning(id) => (id, true),
        };
    Ok(pb::StartScavengeResponse { id: id.to_string(), already_running })
}

pub async fn stop_scavenge(
    call: Call,
    _: pb::StopScavengeRequest,
) -> Result<pb::StopScavengeResponse, Error> {
    let stopped = call.services.scavenger.stop(&call.caller, None).await.map_err(Error::of_change)?;
    Ok(pb::StopScavengeResponse { id: stopped.map(|id| id.to_string()).unwrap_or_default() })
}

pub async fn scavenge(call: Call, _: pb::GetScavengeRequest) -> Result<pb::GetScavengeResponse, Error> {
    let describe = |scavenge: Scavenge| {
        let state = match (scavenge.ended, scavenge.interruption) {
            (None, _) => pb::ScavengeState::Running,
            (Some(_), None) => pb::ScavengeState::Complete,
            (Some(_), Some(Interruption::Stopped)) => pb::ScavengeState::Stopped,
            (Some(_), Some(Interruption::Failed)) => pb::ScavengeState::Failed,
        };
        pb::ScavengeInfo {
            id: scavenge.id.to_string(),
            state: state.into(),
            removed: scavenge.removed,
            ended: scavenge.ended.and_then(wire_timestamp),
        }
    };
    Ok(pb::GetScavengeResponse { info: call.services.scavenger.latest(&call.caller).await?.map(describe) })
}

/// The responses before the last are the heartbeats that every paged call gets.
pub async fn erase(
    call: Call,
    request: pb::EraseStreamRequest,
) -> Result<BoxStream<'static, Result<pb::EraseStreamResponse, Error>>, Error> {
    let removed = call.services.eraser.erase(&call.caller, &StreamName::new(&request.stream)?).await?;
    Ok(stream::iter([Ok(pb::EraseStreamResponse { done: true, removed })]).boxed())
}
