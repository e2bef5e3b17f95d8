//! The Projections service.

mod http;

use futures_util::stream::{self, BoxStream, StreamExt};
use leat_app::{Caller, Error, NewProjection, ProjectionInfo, Projections};
use leat_domain::projection::{self, Mode, ProjectionError, Switch};
use leat_wire::event_store::client::Empty;
use leat_wire::event_store::client::projections as wire;
use leat_wire::event_store::client::projections::projections_server::{self, ProjectionsServer};
use leat_wire::event_store::client::projections::statistics_resp::Details;
use prost_types::value::Kind;
use serde_json::Value;
use tonic::{Request, Response, Status};
use uuid::Uuid;

use crate::request::caller;
use crate::routes::Routes;
use crate::status::{abridged, required};

struct Service(Projections);

pub fn add_routes(routes: &mut Routes, projections: &Projections) {
    routes.grpc(ProjectionsServer::new(Service(projections.clone())));
    routes.http(http::router(projections.clone()));
}

/// Clients match on KurrentDB's words, so each message begins with those.
fn status(error: Error) -> Status {
    let Error::Projection(cause) = &error else { return super::errors::status(error) };
    let with = |words: &str| abridged(format!("{words}: {cause}"));
    match cause {
        ProjectionError::NotFound(name) => {
            Status::not_found(abridged(format!("Projection '{name}' not found")))
        }
        ProjectionError::Exists(_) => Status::already_exists(with("Conflict")),
        ProjectionError::TracksWithoutEmit => Status::unknown(with("Exception was thrown by handler.")),
        ProjectionError::Running(_) | ProjectionError::System(_) | ProjectionError::Deleting(_) => {
            Status::unknown(with("Envelope callback expected Updated, received OperationFailed instead"))
        }
        ProjectionError::Invalid(_) | ProjectionError::TooMany => super::errors::status(error),
    }
}

type Answer<T> = Result<Response<T>, Status>;

fn changed<T: Default>(outcome: Result<(), Error>) -> Answer<T> {
    outcome.map(|()| Response::new(T::default())).map_err(|error| status(error.of_change()))
}

fn parts<Q, T>(request: Request<Q>, options: impl FnOnce(Q) -> Option<T>) -> Result<(Caller, T), Status> {
    Ok((caller(&request), required(options(request.into_inner()), "options")?))
}

fn check_engine(version: i32) -> Result<(), Status> {
    if (0..=2).contains(&version) {
        Ok(())
    } else {
        Err(Status::invalid_argument("the engine version must be 1 or 2"))
    }
}

#[tonic::async_trait]
impl projections_server::Projections for Service {
    async fn create(&self, request: Request<wire::CreateReq>) -> Answer<wire::CreateResp> {
        use wire::create_req::options::Mode as Asked;
        let (caller, options) = parts(request, |request| request.options)?;
        check_engine(options.engine_version)?;
        let (name, mode, may_emit, tracks_streams) = match required(options.mode, "mode")? {
            Asked::OneTime(_) => (Uuid::new_v4().to_string(), Mode::OneTime, false, false),
            Asked::Transient(transient) => (transient.name, Mode::Transient, false, false),
            Asked::Continuous(own) => {
                (own.name, Mode::Continuous, own.emit_enabled, own.track_emitted_streams)
            }
        };
        let new =
            NewProjection { name, query: options.query, mode, may_emit, tracks_streams, is_enabled: true };
        changed(self.0.create(&caller, new).await)
    }

    async fn update(&self, request: Request<wire::UpdateReq>) -> Answer<wire::UpdateResp> {
        let (caller, options) = parts(request, |request| request.options)?;
        let may_emit = match options.emit_option {
            Some(wire::update_req::options::EmitOption::EmitEnabled(may_emit)) => Some(may_emit),
            _ => None,
        };
        changed(self.0.update(&caller, &options.name, options.query, may_emit).await)
    }

    async fn delete(&self, request: Request<wire::DeleteReq>) -> Answer<wire::DeleteResp> {
        let (caller, options) = parts(request, |request| request.options)?;
        changed(self.0.delete(&caller, &options.name, options.delete_emitted_streams).await)
    }

    type StatisticsStream = BoxStream<'static, Result<wire::StatisticsResp, Status>>;

    async fn statistics(&self, request: Request<wire::StatisticsReq>) -> Answer<Self::StatisticsStream> {
        use wire::statistics_req::options::Mode as Asked;
        let (caller, options) = parts(request, |request| request.options)?;
        let of_mode = |mode| list(&self.0, &caller, move |own| own == mode);
        let infos = match required(options.mode, "mode")? {
            Asked::Name(name) => self.0.get(&caller, &name).await.map(|info| vec![info]),
            Asked::All(_) => list(&self.0, &caller, |_| true).await,
            Asked::Transient(_) => of_mode(Mode::Transient).await,
            Asked::Continuous(_) => of_mode(Mode::Continuous).await,
            Asked::OneTime(_) => of_mode(Mode::OneTime).await,
        };
        let responses = infos
            .map_err(status)?
            .into_iter()
            .map(|info| wire::StatisticsResp { details: Some(details(&info)) });
        Ok(Response::new(stream::iter(responses).map(Ok).boxed()))
    }

    async fn disable(&self, request: Request<wire::DisableReq>) -> Answer<wire::DisableResp> {
        let (caller, options) = parts(request, |request| request.options)?;
        changed(self.0.disable(&caller, &options.name, !options.write_checkpoint).await)
    }

    async fn enable(&self, request: Request<wire::EnableReq>) -> Answer<wire::EnableResp> {
        let (caller, options) = parts(request, |request| request.options)?;
        changed(self.0.enable(&caller, &options.name).await)
    }

    async fn reset(&self, request: Request<wire::ResetReq>) -> Answer<wire::ResetResp> {
        let (caller, options) = parts(request, |request| request.options)?;
        changed(self.0.reset(&caller, &options.name).await)
    }

    async fn state(&self, request: Request<wire::StateReq>) -> Answer<wire::StateResp> {
        let (caller, options) = parts(request, |request| request.options)?;
        let found = self.0.partition(&caller, &options.name, &options.partition).await.map_err(status)?;
        Ok(Response::new(wire::StateResp { state: Some(value_of(found.map(|found| found.state))?) }))
    }

    async fn result(&self, request: Request<wire::ResultReq>) -> Answer<wire::ResultResp> {
        let (caller, options) = parts(request, |request| request.options)?;
        let found = self.0.partition(&caller, &options.name, &options.partition).await.map_err(status)?;
        Ok(Response::new(wire::ResultResp { result: Some(value_of(found.and_then(|found| found.result))?) }))
    }

    async fn restart_subsystem(&self, request: Request<Empty>) -> Answer<Empty> {
        changed(self.0.restart(&caller(&request)).await)
    }
}

async fn list(
    projections: &Projections,
    caller: &Caller,
    is_wanted: impl Fn(Mode) -> bool,
) -> Result<Vec<ProjectionInfo>, Error> {
    let mut infos = projections.list(caller).await?;
    infos.retain(|info| is_wanted(info.projection.mode));
    Ok(infos)
}

/// What concerns KurrentDB's queues is zero.
fn details(info: &ProjectionInfo) -> Details {
    let ProjectionInfo { projection, lag_events, events_total, .. } = info;
    let status = match projection.status() {
        projection::Status::Running => "Running",
        projection::Status::Stopped => "Stopped",
        projection::Status::Aborted => "Aborted/Stopped",
        projection::Status::Faulted if projection.switch == Switch::Enabled => "Faulted (Enabled)",
        projection::Status::Faulted => "Faulted",
        projection::Status::Completed => "Completed",
        projection::Status::Deleting => "Deleting/Stopped",
    };
    let position = format!("C:{0}/P:{0}", projection.progress.position);
    let seen = (events_total - lag_events) as f32 / *events_total as f32;
    Details {
        name: projection.name.clone(),
        effective_name: projection.name.clone(),
        version: projection.version.cast_signed(),
        epoch: projection.epoch.map_or(-1, u64::cast_signed),
        status: status.into(),
        state_reason: projection.fault.as_ref().map(ToString::to_string).unwrap_or_default(),
        mode: format!("{:?}", projection.mode),
        last_checkpoint: position.clone(),
        position,
        // Only a projection that has seen everything is at 100.
        progress: if *lag_events == 0 { 100.0 } else { (100.0 * seen).min(99.9) },
        partitions_cached: projection.progress.partitions.try_into().unwrap_or(i32::MAX),
        events_processed_after_restart: projection.progress.handled.cast_signed(),
        ..Details::default()
    }
}

/// No state is an empty object.
fn value_of(json: Option<String>) -> Result<prost_types::Value, Status> {
    let unfit = |error| {
        Status::failed_precondition(format!("the state fits no protobuf value ({error}): use the HTTP route"))
    };
    serde_json::from_str(json.as_deref().unwrap_or("{}")).map(protobuf_value).map_err(unfit)
}

fn protobuf_value(json: Value) -> prost_types::Value {
    let kind = match json {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ListValue(prost_types::ListValue {
            values: items.into_iter().map(protobuf_value).collect(),
        }),
        Value::Object(members) => {
            let fields = members.into_iter().map(|(key, member)| (key, protobuf_value(member)));
            Kind::StructValue(prost_types::Struct { fields: fields.collect() })
        }
    };
    prost_types::Value { kind: Some(kind) }
}
