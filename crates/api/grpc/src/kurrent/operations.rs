//! The scavenge calls of the Operations service, and their HTTP routes.

use axum::extract::{Path, Query, State};
use axum::routing::{delete, post};
use axum::{Extension, Json, Router};
use leat_app::{Caller, ScavengeStart, Scavenger};
use leat_wire::event_store::client::operations::operations_server::{Operations, OperationsServer};
use leat_wire::event_store::client::operations::scavenge_resp::ScavengeResult;
use leat_wire::event_store::client::operations::{ScavengeResp, StartScavengeReq, StopScavengeReq};
use serde::Deserialize;
use serde_json::json;
use tonic::{Code, Request, Response, Status};
use uuid::Uuid;

use super::errors::{exception, status};
use crate::request::caller;
use crate::routes::Routes;
use crate::status::{JsonAnswer, required};

struct Service(Scavenger);

pub fn add_routes(routes: &mut Routes, scavenger: &Scavenger) {
    routes.grpc(OperationsServer::new(Service(scavenger.clone())));
    routes.http(
        Router::new()
            .route("/admin/scavenge", post(start_over_http))
            .route("/admin/scavenge/{id}", delete(stop_over_http))
            .with_state(scavenger.clone()),
    );
}

#[tonic::async_trait]
impl Operations for Service {
    /// The options are ignored: they concern chunks and threads, which Leat's scavenge does not have.
    async fn start_scavenge(
        &self,
        request: Request<StartScavengeReq>,
    ) -> Result<Response<ScavengeResp>, Status> {
        Ok(match self.0.begin(&caller(&request)).await.map_err(status)? {
            ScavengeStart::Started(id) => response(id, ScavengeResult::Started),
            ScavengeStart::AlreadyRunning(id) => response(id, ScavengeResult::InProgress),
        })
    }

    async fn stop_scavenge(
        &self,
        request: Request<StopScavengeReq>,
    ) -> Result<Response<ScavengeResp>, Status> {
        let caller = caller(&request);
        let given = required(request.into_inner().options, "options")?.scavenge_id;
        Ok(response(stop(&self.0, &caller, &given).await?, ScavengeResult::Stopped))
    }
}

/// The other options concern chunks and threads.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StartOptions {
    sync_only: Option<String>,
}

async fn start_over_http(
    State(scavenger): State<Scavenger>,
    Extension(caller): Extension<Caller>,
    Query(options): Query<StartOptions>,
) -> JsonAnswer {
    if options.sync_only.is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
        let cause = "Leat's nodes share one database, so syncOnly has nothing to catch up with; leave it out";
        return Err(Status::invalid_argument(cause).into());
    }
    match scavenger.begin(&caller).await.map_err(status)? {
        ScavengeStart::Started(id) => Ok(Json(json!({ "scavengeId": id }))),
        ScavengeStart::AlreadyRunning(id) => {
            Err(Status::already_exists(format!("scavenge {id} is already running")).into())
        }
    }
}

async fn stop_over_http(
    State(scavenger): State<Scavenger>,
    Extension(caller): Extension<Caller>,
    Path(given): Path<String>,
) -> JsonAnswer {
    Ok(Json(json!({ "scavengeId": stop(&scavenger, &caller, &given).await? })))
}

/// `given` is an id, or `current`.
async fn stop(scavenger: &Scavenger, caller: &Caller, given: &str) -> Result<Uuid, Status> {
    let not_found = || {
        exception(
            Code::NotFound,
            "no scavenge with this id is running",
            "scavenge-not-found",
            [("scavenge-id", given.to_owned())],
        )
    };
    let id = match given {
        "current" => None,
        id => Some(Uuid::try_parse(id).map_err(|_| not_found())?),
    };
    scavenger.stop(caller, id).await.map_err(status)?.ok_or_else(not_found)
}

fn response(id: Uuid, result: ScavengeResult) -> Response<ScavengeResp> {
    Response::new(ScavengeResp { scavenge_id: id.to_string(), scavenge_result: result.into() })
}
