//! The v1 Streams service.

mod append;
mod batch_append;
mod read;

use leat_app::Services;
use leat_domain::{Expected, Revision, Write};
use leat_wire::event_store::client::streams::streams_server::{Streams, StreamsServer};
use leat_wire::event_store::client::streams::*;
use tonic::{Request, Response, Status, Streaming};

use super::convert::parse_stream;
use super::errors::status;
use crate::request::{caller, client, parts};
use crate::status::required;
use crate::{Responses, messages};

/// Well above the largest event, so that a somewhat oversized event gets the KurrentDB error that clients know.
pub const MESSAGE_BYTES_MAX: usize = 2 * leat_domain::EVENT_BYTES_MAX;

/// A macro, since each request declares its own type for the expected revision.
macro_rules! expected {
    ($choice:expr, $kind:path, $revision:ident) => {{
        use $kind as Kind;
        required($choice, "expected revision").map(|choice| match choice {
            // .NET writes "no stream" as the revision -1.
            Kind::$revision(u64::MAX) | Kind::NoStream(_) => Expected::NoStream,
            Kind::$revision(revision) => Expected::Revision(Revision(revision)),
            Kind::Any(_) => Expected::Any,
            Kind::StreamExists(_) => Expected::Exists,
        })
    }};
}
use expected;

pub struct Service(Services);

pub fn service(services: &Services) -> StreamsServer<Service> {
    StreamsServer::new(Service(services.clone())).max_decoding_message_size(MESSAGE_BYTES_MAX)
}

#[tonic::async_trait]
impl Streams for Service {
    type ReadStream = Responses<ReadResp>;
    type BatchAppendStream = Responses<BatchAppendResp>;

    async fn read(&self, request: Request<ReadReq>) -> Result<Response<Self::ReadStream>, Status> {
        let replies = read::read(&self.0.feed, caller(&request), request.into_inner()).await?;
        Ok(messages::response(&self.0.memory, replies))
    }

    async fn append(&self, request: Request<Streaming<AppendReq>>) -> Result<Response<AppendResp>, Status> {
        append::append(&self.0.appender, caller(&request), parts(request)).await.map(Response::new)
    }

    async fn batch_append(
        &self,
        request: Request<Streaming<BatchAppendReq>>,
    ) -> Result<Response<Self::BatchAppendStream>, Status> {
        Ok(Response::new(batch_append::batch_append(
            self.0.appender.clone(),
            self.0.log.clone(),
            caller(&request),
            client(&request),
            parts(request),
        )))
    }

    async fn delete(&self, request: Request<DeleteReq>) -> Result<Response<DeleteResp>, Status> {
        let caller = caller(&request);
        let options = required(request.into_inner().options, "options")?;
        let write = Write::Delete {
            stream: parse_stream(options.stream_identifier.as_ref())?,
            expected: expected!(
                options.expected_stream_revision,
                delete_req::options::ExpectedStreamRevision,
                Revision
            )?,
        };
        let at = self.0.appender.write(&caller, write).await.map_err(status)?.position.0;
        let position = delete_resp::Position { commit_position: at, prepare_position: at };
        Ok(Response::new(DeleteResp {
            position_option: Some(delete_resp::PositionOption::Position(position)),
        }))
    }

    async fn tombstone(&self, request: Request<TombstoneReq>) -> Result<Response<TombstoneResp>, Status> {
        let caller = caller(&request);
        let options = required(request.into_inner().options, "options")?;
        let write = Write::Tombstone {
            stream: parse_stream(options.stream_identifier.as_ref())?,
            expected: expected!(
                options.expected_stream_revision,
                tombstone_req::options::ExpectedStreamRevision,
                Revision
            )?,
        };
        let at = self.0.appender.write(&caller, write).await.map_err(status)?.position.0;
        let position = tombstone_resp::Position { commit_position: at, prepare_position: at };
        Ok(Response::new(TombstoneResp {
            position_option: Some(tombstone_resp::PositionOption::Position(position)),
        }))
    }
}
