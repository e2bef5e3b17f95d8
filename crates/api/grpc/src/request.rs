//! What every request goes through, and what every handler needs from it.

use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::HeaderMap;
use http::uri::Authority;
use leat_app::{Caller, Client};
use leat_wire::cost::CostError;
use prost::Message;
use tonic::body::Body;
use tonic::{Status, Streaming};

use crate::intake;

const PART_WAIT_MAX: Duration = Duration::from_secs(60);

/// The host and port that the client dialled.
#[derive(Clone)]
pub struct Dialled(pub Authority);

pub fn prepare(mut request: http::Request<Body>) -> http::Request<Body> {
    let host = || Authority::try_from(request.headers().get(http::header::HOST)?.as_bytes()).ok();
    if let Some(authority) = request.uri().authority().cloned().or_else(host) {
        request.extensions_mut().insert(Dialled(authority));
    }
    request
}

/// The user that the guard logged in.
pub fn caller<T>(request: &tonic::Request<T>) -> Caller {
    request.extensions().get().cloned().unwrap_or(Caller::Anonymous)
}

pub fn client<T>(request: &tonic::Request<T>) -> Client {
    request.extensions().get().cloned().expect("every request has passed the guard")
}

/// The messages of a streamed request.
pub type Parts<T> = BoxStream<'static, Result<T, Status>>;

/// Use this in place of `into_inner`: see [`intake::messages`].
pub fn parts<T: Message + Default>(request: tonic::Request<Streaming<T>>) -> Parts<T> {
    parts_as(request.extensions())
}

/// The same, decoded as another type than the generated one.
pub fn parts_as<T: Message + Default>(extensions: &http::Extensions) -> Parts<T> {
    let decode = |message| T::decode(message).map_err(|error| CostError::from(error).into());
    intake::messages(extensions).map(move |message| message.and_then(decode).map_err(intake::status)).boxed()
}

/// The next message of a streamed request. The wait is bounded, since an unfinished request holds memory.
pub async fn next_part<T>(parts: &mut Parts<T>) -> Result<Option<T>, Status> {
    let silence = |_| {
        Status::deadline_exceeded(format!("the request paused for {PART_WAIT_MAX:?}; nothing was written"))
    };
    tokio::time::timeout(PART_WAIT_MAX, parts.try_next()).await.map_err(silence)?
}

/// gRPC-Web is left out, since it has other framing and no trailers.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(http::header::CONTENT_TYPE).map(http::HeaderValue::as_bytes);
    matches!(kind.and_then(|kind| kind.strip_prefix(b"application/grpc")), Some([] | [b'+', ..]))
}

pub fn is_loopback(address: &Authority) -> bool {
    let host = address.host().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}
