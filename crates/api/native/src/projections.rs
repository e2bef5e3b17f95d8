//! Managing projections, and looking into them.

use leat_app::{Error, NewProjection, ProjectionInfo};
use leat_domain::Position;
use leat_domain::projection::{Emitted, Fault, Mode, Partition, ROOT, SHARED, Status};

use crate::{Call, pb};

const DEFAULT_STATES: u32 = 100;
const DEFAULT_TRIED_EVENTS: u32 = 1_000;

pub async fn create(call: Call, request: pb::CreateProjectionRequest) -> Result<(), Error> {
    let new = NewProjection {
        name: request.name,
        query: request.query,
        mode: if request.one_time { Mode::OneTime } else { Mode::Continuous },
        may_emit: request.emit,
        tracks_streams: false,
        is_enabled: !request.stopped,
    };
    call.services.projections.create(&call.caller, new).await
}

pub async fn update(call: Call, request: pb::UpdateProjectionRequest) -> Result<(), Error> {
    call.services.projections.update(&call.caller, &request.name, request.query, request.emit).await
}

pub async fn enable(call: Call, request: pb::EnableProjectionRequest) -> Result<(), Error> {
    call.services.projections.enable(&call.caller, &request.name).await
}

pub async fn disable(call: Call, request: pb::DisableProjectionRequest) -> Result<(), Error> {
    call.services.projections.disable(&call.caller, &request.name, false).await
}

pub async fn reset(call: Call, request: pb::ResetProjectionRequest) -> Result<(), Error> {
    call.services.projections.reset(&call.caller, &request.name).await
}

pub async fn delete(call: Call, request: pb::DeleteProjectionRequest) -> Result<(), Error> {
    call.services.projections.delete(&call.caller, &request.name, request.emitted_streams).await
}

pub async fn get(call: Call, request: pb::GetProjectionRequest) -> Result<pb::GetProjectionResponse, Error> {
    let projections = &call.services.projections;
    let found = projections.get(&call.caller, &request.name).await?;
    let mut info = describe(&found);
    if found.is_open {
        info.log = projections.log_lines(&call.caller, &request.name).await?;
        info.query = Some(found.projection.query.text);
    }
    Ok(pb::GetProjectionResponse { info: Some(info) })
}

pub async fn list(call: Call, _: pb::ListProjectionsRequest) -> Result<pb::ListProjectionsResponse, Error> {
    let projections = call.services.projections.list(&call.caller).await?;
    Ok(pb::ListProjectionsResponse { projections: projections.iter().map(describe).collect() })
}

pub async fn state(
    call: Call,
    request: pb::GetProjectionStateRequest,
) -> Result<pb::GetProjectionStateResponse, Error> {
    let found = call.services.projections.partition(&call.caller, &request.name, &request.partition).await?;
    Ok(pb::GetProjectionStateResponse {
        state: found.map(|found| describe_state((request.partition, found))),
    })
}

pub async fn states(
    call: Call,
    request: pb::ListProjectionStatesRequest,
) -> Result<pb::ListProjectionStatesResponse, Error> {
    let limit = if request.limit == 0 { DEFAULT_STATES } else { request.limit };
    let page = call
        .services
        .projections
        .partitions(&call.caller, &request.name, request.after.as_deref(), limit)
        .await?;
    Ok(pb::ListProjectionStatesResponse { states: page.into_iter().map(describe_state).collect() })
}

pub async fn trial(
    call: Call,
    request: pb::TryProjectionRequest,
) -> Result<pb::TryProjectionResponse, Error> {
    let limit = if request.limit == 0 { DEFAULT_TRIED_EVENTS } else { request.limit };
    let trial = call
        .services
        .projections
        .try_query(&call.caller, request.query, Position(request.after), limit)
        .await?;
    let output = |event: Emitted| pb::TriedOutput {
        cause: event.cause.0,
        stream: event.stream.to_string(),
        r#type: event.event_type.to_string(),
        data: String::from_utf8_lossy(&event.data).into(),
        metadata: String::from_utf8_lossy(&event.metadata).into(),
    };
    Ok(pb::TryProjectionResponse {
        handled: trial.handled,
        position: trial.position.0,
        complete: trial.is_complete,
        states: trial.partitions.into_iter().map(describe_state).collect(),
        emitted: trial.emitted.into_iter().map(output).collect(),
        log: trial.log,
        fault: trial.fault.as_ref().map(describe_fault),
    })
}

fn describe(info: &ProjectionInfo) -> pb::ProjectionInfo {
    let (projection, progress) = (&info.projection, info.projection.progress);
    let status = match projection.status() {
        Status::Running => pb::ProjectionStatus::Running,
        Status::Stopped | Status::Aborted => pb::ProjectionStatus::Stopped,
        Status::Faulted => pb::ProjectionStatus::Faulted,
        Status::Completed => pb::ProjectionStatus::Completed,
        Status::Deleting => pb::ProjectionStatus::Deleting,
    };
    pb::ProjectionInfo {
        name: projection.name.clone(),
        status: status.into(),
        author: projection.query.author.as_ref().map(ToString::to_string).unwrap_or_default(),
        one_time: projection.mode != Mode::Continuous,
        emit: projection.may_emit,
        position: progress.position.0,
        lag_events: info.lag_events,
        lag: info.lag.try_into().ok(),
        handled: progress.handled,
        emitted: progress.emitted,
        partitions: progress.partitions,
        largest_state_bytes: progress.state_bytes_max as u64,
        fault: projection.fault.as_ref().map(describe_fault),
        query: None,
        log: Vec::new(),
    }
}

fn describe_fault(Fault { message, line, event }: &Fault) -> pb::ProjectionFault {
    pb::ProjectionFault {
        message: message.clone(),
        line: *line,
        position: event.as_ref().map(|event| event.position.0),
        stream: event.as_ref().map(|event| event.stream.to_string()).unwrap_or_default(),
        revision: event.as_ref().map_or(0, |event| event.revision.0),
    }
}

fn describe_state((name, Partition { state, result }): (String, Partition)) -> pb::ProjectionState {
    pb::ProjectionState { partition: if name == SHARED { ROOT.into() } else { name }, state, result }
}
