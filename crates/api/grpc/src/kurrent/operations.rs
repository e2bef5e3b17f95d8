//! The scavenge calls of the Operations service.

use leat_app::{ScavengeStart, Scavenger};
use leat_wire::event_store::client::operations::operations_server::{Operations, OperationsServer};
use leat_wire::event_store::client::operations::scavenge_resp::ScavengeResult;
use leat_wire::event_store::client::operations::{ScavengeResp, StartScavengeReq, StopScavengeReq};
use tonic::{Code, Request, Response, Status};
use uuid::Uuid;

use super::errors::{exception, status};
use crate::request::caller;
use crate::status::required;

pub struct Service(Scavenger);

pub fn service(scavenger: &Scavenger) -> OperationsServer<Service> {
    OperationsServer::new(Service(scavenger.clone()))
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
        let not_found = || {
            exception(
                Code::NotFound,
                "no scavenge with this id is running",
                "scavenge-not-found",
                [("scavenge-id", given.clone())],
            )
        };
        let id = match given.as_str() {
            "current" => None,
            id => Some(Uuid::try_parse(id).map_err(|_| not_found())?),
        };
        let stopped = self.0.stop(&caller, id).await.map_err(status)?.ok_or_else(not_found)?;
        Ok(response(stopped, ScavengeResult::Stopped))
    }
}

fn response(id: Uuid, result: ScavengeResult) -> Response<ScavengeResp> {
    Response::new(ScavengeResp { scavenge_id: id.to_string(), scavenge_result: result.into() })
}
