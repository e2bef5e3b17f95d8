//! What every request goes through, and what every handler needs from it.

use std::time::Duration;

use http::HeaderMap;
use http::uri::Authority;
use http_body_util::BodyExt;
use leat_app::{Caller, Client};
use tonic::body::Body;
use tonic::{Status, Streaming};

const PART_WAIT_MAX: Duration = Duration::from_secs(60);

/// The host and port that the client dialled.
#[derive(Clone)]
pub struct Dialled(pub Authority);

/// tonic's decoder treats a cancelled request stream as one that ended normally, so a streamed append would commit its
/// first events. It passes any other status on, so body errors become ABORTED here, before the decoder sees them.
pub fn prepare(mut request: http::Request<Body>) -> http::Request<Body> {
    if let Some(authority) = request.uri().authority().cloned() {
        request.extensions_mut().insert(Dialled(authority));
    }
    request.map(|body| {
        Body::new(body.map_err(|cut| Status::aborted(format!("the request was cut off: {}", cut.message()))))
    })
}

/// The user that the guard logged in.
pub fn caller<T>(request: &tonic::Request<T>) -> Caller {
    request.extensions().get().cloned().unwrap_or(Caller::Anonymous)
}

pub fn client<T>(request: &tonic::Request<T>) -> Client {
    request.extensions().get().cloned().expect("every request has passed the guard")
}

/// The next message of a streamed request. The wait is bounded, since an unfinished request holds memory.
pub async fn next_part<T>(parts: &mut Streaming<T>) -> Result<Option<T>, Status> {
    let silence = |_| {
        Status::deadline_exceeded(format!("the request paused for {PART_WAIT_MAX:?}; nothing was written"))
    };
    tokio::time::timeout(PART_WAIT_MAX, parts.message()).await.map_err(silence)?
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

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::stream;
    use http_body::Frame;
    use http_body_util::StreamBody;
    use tonic::Code;
    use tonic::codec::Codec;
    use tonic_prost::ProstCodec;

    use super::*;

    fn cancelled() -> http::Request<Body> {
        let reset = Err::<Frame<Bytes>, _>(Status::cancelled("reset"));
        http::Request::new(Body::new(StreamBody::new(stream::iter([reset]))))
    }

    async fn first_part(request: http::Request<Body>) -> Result<Option<()>, Code> {
        let decoder = ProstCodec::<(), ()>::default().decoder();
        let mut parts = Streaming::new_request(decoder, request.into_body(), None, None);
        next_part(&mut parts).await.map_err(|status| status.code())
    }

    /// A black-box test rarely hits this case, since cancelling a call also takes its write out of the queue.
    #[tokio::test]
    async fn a_cancelled_request_does_not_read_as_complete() {
        assert_eq!(first_part(cancelled()).await, Ok(None), "tonic no longer needs `prepare` for this");
        assert_eq!(first_part(prepare(cancelled())).await, Err(Code::Aborted));
    }
}
