//! `leat.v1` on gRPC. Messages pass through still encoded.

use std::convert::Infallible;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use leat_app::Services;
use leat_native::{Answer, Call, Failure, Method, Outgoing, Wave};
use leat_wire::leat::v1::leat_service_server::SERVICE_NAME;
use leat_wire::native::{ERROR_TRAILER, Encoded, PATH_PREFIX};
use prost::Message;
use tokio::sync::mpsc;
use tonic::body::Body;
use tonic::metadata::MetadataValue;
use tonic::server::{Grpc, NamedService};
use tonic::{Request, Response, Status, Streaming};
use tower::{Service, service_fn};

use crate::messages::{Replies, Reply};
use crate::routes::Routes;
use crate::status::{abridged, grpc_code};
use crate::{intake, messages, request, web};

pub fn add_routes(routes: &mut Routes, services: &Services) {
    let mut own = Routes::default();
    own.grpc(Native(services.clone()));
    routes.layered(own, |router| web::layers(router, services));
}

#[derive(Clone)]
struct Native(Services);

impl NamedService for Native {
    const NAME: &'static str = SERVICE_NAME;
}

impl Service<http::Request<Body>> for Native {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let respond = respond(self.0.clone(), request);
        async { Ok(respond.await.unwrap_or_else(|failure| status(failure).into_http())) }.boxed()
    }
}

/// tonic checks the call and makes the response headers. A stub handler passes the request out
/// through a channel, so that the response body can be our own: see [`messages`].
async fn respond(services: Services, request: http::Request<Body>) -> Result<http::Response<Body>, Failure> {
    let method = Method::named(request.uri().path().trim_start_matches(PATH_PREFIX))?;
    let (accepted, mut call) = mpsc::unbounded_channel();
    let accept = service_fn(move |request| {
        _ = accepted.send(request);
        std::future::ready(Ok(Response::new(stream::empty())))
    });
    let mut grpc = Grpc::new(Encoded);
    let head = grpc.streaming(accept, request).await;
    let Ok(request) = call.try_recv() else { return Ok(head) };
    let memory = services.memory.clone();
    let body = messages::body(memory, answer(services, method, request).await?);
    Ok(head.map(|_| body))
}

async fn answer(
    services: Services,
    method: &Method,
    request: Request<Streaming<Bytes>>,
) -> Result<Replies<()>, Failure> {
    let call = Call { services, caller: request::caller(&request), client: request::client(&request) };
    let requests = intake::messages(request.extensions()).err_into().boxed();
    let Answer { responses, waves } = method.call(call, requests).await?;
    // gRPC has one stream for a call, so the waves' histories are merged into it. `None` marks the end of the
    // responses.
    let histories = waves.flat_map_unordered(None, history).map(|message| Some(Ok(message)));
    let merged = stream::select(responses.map(Some).chain(stream::iter([None])), histories);
    let merged = merged.scan((), |(), message| std::future::ready(message));
    Ok(merged.map_ok(Reply::Encoded).map_err(status).boxed())
}

fn history(mut wave: Wave) -> stream::BoxStream<'static, Outgoing> {
    Box::pin(async_stream::stream! {
        while let Some(message) = wave.next().await {
            yield message;
        }
        wave.delivered();
    })
}

pub fn status(Failure(mut error): Failure) -> Status {
    error.message = abridged(error.message);
    let mut status = Status::new(grpc_code(error.code()), &error.message);
    status.metadata_mut().insert_bin(ERROR_TRAILER, MetadataValue::from_bytes(&error.encode_to_vec()));
    status
}
