//! The PersistentSubscriptions service.

mod consume;
mod define;
mod errors;
mod info;
mod strategy;

use leat_app::{Groups, Selection};
use leat_domain::group::{GroupError, GroupId};
use leat_domain::{Offset, check_name};
use leat_wire::event_store::client::Empty;
use leat_wire::event_store::client::persistent_subscriptions::persistent_subscriptions_server::{
    PersistentSubscriptions, PersistentSubscriptionsServer,
};
use leat_wire::event_store::client::persistent_subscriptions::*;
use tonic::{Request, Response, Status, Streaming};

pub use self::errors::refusal;
use super::errors::status;
use crate::Responses;
use crate::request::caller;
use crate::status::required;

/// A macro, since each request declares its own type for the choice between a stream and `$all`.
macro_rules! address {
    ($choice:expr, $kind:path, $stream:ident) => {{
        use $kind as Kind;
        match required($choice.as_ref(), "stream option")? {
            Kind::$stream(stream) => $crate::kurrent::convert::parse_name(Some(stream))?,
            Kind::All(_) => leat_domain::LOG_NAME,
        }
    }};
}

/// The group that a request's options name.
macro_rules! named_group {
    ($options:expr, $kind:path) => {
        group_id(address!($options.stream_option, $kind, StreamIdentifier), &$options.group_name)?
    };
}
use {address, named_group};

fn group_id(address: &str, name: &str) -> Result<GroupId, Status> {
    GroupId::new(address, name).map_err(|error| refusal(address, name, &error))
}

fn selection(id: &GroupId, stop_at: Option<i64>) -> Result<Selection, Status> {
    let negative = |_| errors::failed(id.address(), id.name(), "the revision to stop at is negative");
    stop_at.map_or(Ok(Selection::All), |stop| Offset::try_from(stop).map(Selection::Before).map_err(negative))
}

pub struct Service(Groups);

pub fn service(groups: &Groups) -> PersistentSubscriptionsServer<Service> {
    PersistentSubscriptionsServer::new(Service(groups.clone()))
}

#[tonic::async_trait]
impl PersistentSubscriptions for Service {
    type ReadStream = Responses<ReadResp>;

    async fn read(&self, request: Request<Streaming<ReadReq>>) -> Result<Response<Self::ReadStream>, Status> {
        Ok(crate::messages::response(self.0.log().memory(), consume::consume(&self.0, request).await?))
    }

    async fn create(&self, request: Request<CreateReq>) -> Result<Response<CreateResp>, Status> {
        let caller = caller(&request);
        let mut options = required(request.into_inner().options, "options")?;
        if let Some(start) = define::start_position(&mut options) {
            let commit = leat_domain::Position(start.commit_position);
            start.commit_position =
                self.0.imported_position(commit, start.prepare_position).await.map_err(status)?.0;
        }
        let (id, group) = define::creation(options)?;
        let created = self.0.create(&caller, &id, group).await;
        created.map_err(|error| errors::of_definition(id.address(), id.name(), error))?;
        Ok(Response::new(CreateResp {}))
    }

    async fn update(&self, request: Request<UpdateReq>) -> Result<Response<UpdateResp>, Status> {
        let caller = caller(&request);
        let (id, start, mut patch) = define::update(&required(request.into_inner().options, "options")?)?;
        let current = self.0.definition(&caller, &id).await.map_err(status)?.settings.strategy;
        patch.strategy = strategy::updated(current, patch.strategy.unwrap_or(current))
            .map_err(|reason| errors::failed(id.address(), id.name(), &reason))?;
        let updated = self.0.update(&caller, &id, Some(start), patch).await;
        updated.map_err(|error| errors::of_definition(id.address(), id.name(), error))?;
        Ok(Response::new(UpdateResp {}))
    }

    async fn delete(&self, request: Request<DeleteReq>) -> Result<Response<DeleteResp>, Status> {
        let options = required(request.get_ref().options.as_ref(), "options")?;
        let id = named_group!(options, delete_req::options::StreamOption);
        self.0.delete(&caller(&request), &id).await.map_err(status)?;
        Ok(Response::new(DeleteResp {}))
    }

    async fn get_info(&self, request: Request<GetInfoReq>) -> Result<Response<GetInfoResp>, Status> {
        let options = required(request.get_ref().options.as_ref(), "options")?;
        let id = named_group!(options, get_info_req::options::StreamOption);
        let info = self.0.status(&caller(&request), &id).await.map_err(status)?;
        Ok(Response::new(GetInfoResp { subscription_info: Some(info::describe(&id, &info)) }))
    }

    async fn list(&self, request: Request<ListReq>) -> Result<Response<ListResp>, Status> {
        let options = required(request.get_ref().options.as_ref(), "options")?;
        let address = match required(options.list_option.as_ref(), "list option")? {
            list_req::options::ListOption::ListAllSubscriptions(_) => None,
            list_req::options::ListOption::ListForStream(on) => {
                Some(address!(on.stream_option, list_req::stream_option::StreamOption, Stream))
            }
        };
        address.map_or(Ok(()), |address| check_name("stream name", address)).map_err(status)?;
        let groups = self.0.list(&caller(&request), address).await.map_err(status)?;
        if let Some(stream) = address.filter(|_| groups.is_empty()) {
            return Err(refusal(stream, "", &GroupError::NotFound));
        }
        let subscriptions = groups.iter().map(|(id, info)| match info {
            Ok(info) => info::describe(id, info),
            Err(error) => info::describe_failed(id, error),
        });
        Ok(Response::new(ListResp { subscriptions: subscriptions.collect() }))
    }

    async fn replay_parked(
        &self,
        request: Request<ReplayParkedReq>,
    ) -> Result<Response<ReplayParkedResp>, Status> {
        let options = required(request.get_ref().options.as_ref(), "options")?;
        let id = named_group!(options, replay_parked_req::options::StreamOption);
        let stop_at = match options.stop_at_option {
            Some(replay_parked_req::options::StopAtOption::StopAt(stop)) => Some(stop),
            _ => None,
        };
        self.0.replay_parked(&caller(&request), &id, selection(&id, stop_at)?).await.map_err(status)?;
        Ok(Response::new(ReplayParkedResp {}))
    }

    async fn truncate_parked(
        &self,
        request: Request<TruncateParkedReq>,
    ) -> Result<Response<TruncateParkedResp>, Status> {
        let options = required(request.get_ref().options.as_ref(), "options")?;
        let id = named_group!(options, truncate_parked_req::options::StreamOption);
        let stop_at = match options.stop_at_option {
            Some(truncate_parked_req::options::StopAtOption::StopAt(stop)) => Some(stop),
            _ => None,
        };
        self.0.discard_parked(&caller(&request), &id, selection(&id, stop_at)?).await.map_err(status)?;
        Ok(Response::new(TruncateParkedResp {}))
    }

    async fn restart_subsystem(&self, request: Request<Empty>) -> Result<Response<Empty>, Status> {
        self.0.restart(&caller(&request)).await.map_err(status)?;
        Ok(Response::new(Empty {}))
    }
}
