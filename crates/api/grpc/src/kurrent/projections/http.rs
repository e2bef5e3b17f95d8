//! KurrentDB's HTTP routes for projections. A script is the body of its request.

use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use leat_app::{Caller, Error, NewProjection, ProjectionInfo, Projections};
use leat_domain::projection::{Mode, Partition};
use serde_json::{Value, json};
use tonic::Status;
use uuid::Uuid;

use super::{check_engine, details, list};
use crate::status::{JsonAnswer, JsonFailure, required};

type Answer = Result<Response, JsonFailure>;
type Pairs = Query<Vec<(String, String)>>;

pub fn router(projections: Projections) -> Router {
    Router::new()
        .route("/projections/restart", post(restart))
        .route("/projections/{mode}", get(list_mode).post(create))
        .route("/projection/{name}", get(describe).delete(delete))
        .route("/projection/{name}/statistics", get(statistics))
        .route("/projection/{name}/query", get(query).put(update))
        .route("/projection/{name}/config", get(config))
        .route("/projection/{name}/state", get(state))
        .route("/projection/{name}/result", get(result))
        .route("/projection/{name}/command/{command}", post(command))
        .with_state(projections)
}

/// gRPC's codes for these refusals only suit KurrentDB's clients, and would become 500 here.
fn failure(error: Error) -> JsonFailure {
    crate::status::plain(&error).into()
}

fn done(name: &str, outcome: Result<(), Error>) -> JsonAnswer {
    outcome.map_err(|error| failure(error.of_change()))?;
    Ok(Json(json!({ "name": name })))
}

/// A query string. Its names may be in any case, and an unknown one is refused.
struct Parameters(Vec<(String, String)>);

impl Parameters {
    fn of(Query(pairs): Pairs, known: &[&str]) -> Result<Self, Status> {
        match pairs.iter().find(|(name, _)| !known.iter().any(|known| known.eq_ignore_ascii_case(name))) {
            Some((name, _)) => Err(Status::invalid_argument(format!(
                "'{name:.100}' is not among the parameters {}",
                known.join(", ")
            ))),
            None => Ok(Self(pairs)),
        }
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, Status> {
        match self.text(name).map(str::to_ascii_lowercase).as_deref() {
            None | Some("") => Ok(None),
            Some("yes" | "true" | "1") => Ok(Some(true)),
            Some("no" | "false" | "0") => Ok(Some(false)),
            Some(_) => Err(Status::invalid_argument(format!("{name} must be true or false"))),
        }
    }

    fn check_language(&self) -> Result<(), Status> {
        match self.text("type") {
            Some(language) if !language.eq_ignore_ascii_case("js") => {
                Err(Status::invalid_argument("the type must be JS"))
            }
            _ => Ok(()),
        }
    }
}

fn mode_named(name: &str) -> Result<Mode, Status> {
    match name {
        "continuous" => Ok(Mode::Continuous),
        "onetime" => Ok(Mode::OneTime),
        "transient" => Ok(Mode::Transient),
        _ => Err(Status::not_found("the modes are continuous, onetime and transient")),
    }
}

fn described(info: &ProjectionInfo) -> Value {
    let details = details(info);
    json!({
        "name": details.name,
        "effectiveName": details.effective_name,
        "status": details.status,
        "stateReason": details.state_reason,
        "mode": details.mode,
        "version": details.version,
        "epoch": details.epoch,
        "position": details.position,
        "lastCheckpoint": details.last_checkpoint,
        "progress": details.progress,
        "partitionsCached": details.partitions_cached,
        "eventsProcessedAfterRestart": details.events_processed_after_restart,
        "checkpointStatus": "",
        "coreProcessingTime": 0,
        "writesInProgress": 0,
        "readsInProgress": 0,
        "bufferedEvents": 0,
        "writePendingEventsBeforeCheckpoint": 0,
        "writePendingEventsAfterCheckpoint": 0,
    })
}

async fn list_mode(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(mode): Path<String>,
) -> JsonAnswer {
    let modes = match mode.as_str() {
        "any" => vec![Mode::Continuous, Mode::OneTime, Mode::Transient],
        "all-non-transient" => vec![Mode::Continuous, Mode::OneTime],
        one => vec![mode_named(one)?],
    };
    let infos = list(&all, &caller, |mode| modes.contains(&mode)).await.map_err(failure)?;
    Ok(Json(json!({ "projections": Vec::from_iter(infos.iter().map(described)) })))
}

async fn create(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(mode): Path<String>,
    pairs: Pairs,
    query: String,
) -> Answer {
    // Every projection has checkpoints.
    let known = ["name", "type", "enabled", "emit", "trackEmittedStreams", "checkpoints", "engineVersion"];
    let (mode, given) = (mode_named(&mode)?, Parameters::of(pairs, &known)?);
    given.check_language()?;
    check_engine(given.text("engineVersion").map_or(0, |version| version.parse().unwrap_or(-1)))?;
    let made_up = (mode != Mode::Continuous).then(|| Uuid::new_v4().to_string());
    let name = required(given.text("name").map(str::to_owned).or(made_up), "name")?;
    let new = NewProjection {
        name: name.clone(),
        query,
        mode,
        may_emit: given.flag("emit")?.unwrap_or(false),
        tracks_streams: given.flag("trackEmittedStreams")?.unwrap_or(false),
        is_enabled: given.flag("enabled")?.unwrap_or(true),
    };
    Ok((StatusCode::CREATED, done(&name, all.create(&caller, new).await)?).into_response())
}

async fn describe(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> JsonAnswer {
    Ok(Json(described(&all.get(&caller, &name).await.map_err(failure)?)))
}

async fn statistics(all: State<Projections>, caller: Extension<Caller>, name: Path<String>) -> JsonAnswer {
    Ok(Json(json!({ "projections": [describe(all, caller, name).await?.0] })))
}

async fn delete(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    pairs: Pairs,
) -> JsonAnswer {
    let given =
        Parameters::of(pairs, &["deleteEmittedStreams", "deleteStateStream", "deleteCheckpointStream"])?;
    done(&name, all.delete(&caller, &name, given.flag("deleteEmittedStreams")?.unwrap_or(false)).await)
}

async fn query(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    pairs: Pairs,
) -> Answer {
    let has_config = Parameters::of(pairs, &["config"])?.flag("config")?.unwrap_or(false);
    let projection = all.open(&caller, &name).await.map_err(failure)?;
    if !has_config {
        // As plain text, so that no page can load it as a script.
        return Ok(projection.query.text.into_response());
    }
    let (query, may_emit, tracks_streams) =
        (projection.query.text, projection.may_emit, projection.tracks_streams);
    let all = json!({ "name": name, "query": query, "emitEnabled": may_emit, "trackEmittedStreams": tracks_streams });
    Ok(Json(all).into_response())
}

async fn update(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    pairs: Pairs,
    query: String,
) -> JsonAnswer {
    let given = Parameters::of(pairs, &["type", "emit"])?;
    given.check_language()?;
    done(&name, all.update(&caller, &name, query, given.flag("emit")?).await)
}

async fn config(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> JsonAnswer {
    let projection = all.get(&caller, &name).await.map_err(failure)?.projection;
    Ok(Json(json!({ "emitEnabled": projection.may_emit, "trackEmittedStreams": projection.tracks_streams })))
}

async fn partition(
    all: &Projections,
    caller: &Caller,
    name: &str,
    pairs: Pairs,
) -> Result<Option<Partition>, JsonFailure> {
    let given = Parameters::of(pairs, &["partition"])?;
    all.partition(caller, name, given.text("partition").unwrap_or_default()).await.map_err(failure)
}

/// The body is empty if there is no state.
fn raw_json(json: Option<String>) -> Answer {
    Ok(([(CONTENT_TYPE, "application/json")], json.unwrap_or_default()).into_response())
}

async fn state(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    pairs: Pairs,
) -> Answer {
    raw_json(partition(&all, &caller, &name, pairs).await?.map(|found| found.state))
}

async fn result(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    pairs: Pairs,
) -> Answer {
    raw_json(partition(&all, &caller, &name, pairs).await?.and_then(|found| found.result))
}

async fn command(
    State(all): State<Projections>,
    Extension(caller): Extension<Caller>,
    Path((name, command)): Path<(String, String)>,
    pairs: Pairs,
) -> JsonAnswer {
    if Parameters::of(pairs, &["enableRunAs"])?.flag("enableRunAs")? == Some(true) {
        return Err(Status::invalid_argument(
            "enableRunAs is not supported: update the projection to become its author",
        )
        .into());
    }
    let outcome = match command.as_str() {
        "enable" => all.enable(&caller, &name).await,
        "disable" => all.disable(&caller, &name, false).await,
        "abort" => all.disable(&caller, &name, true).await,
        "reset" => all.reset(&caller, &name).await,
        _ => return Err(Status::not_found("the commands are enable, disable, abort and reset").into()),
    };
    done(&name, outcome)
}

async fn restart(State(all): State<Projections>, Extension(caller): Extension<Caller>) -> JsonAnswer {
    all.restart(&caller).await.map_err(failure)?;
    Ok(Json(json!({})))
}
