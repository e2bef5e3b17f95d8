//! Calls over gRPC.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use leat_wire::native::{ERROR_TRAILER, Encoded, PATH_PREFIX};
use tonic::client::Grpc;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, ConnectError, Request, Status};

use super::{
    Address, Head, RESPONSE_BYTES_MAX, STREAM_WINDOW_BYTES, Settings, causes, lost, root_cause, unreachable,
};
use crate::{Error, ErrorKind, Result, Results};

/// The most that HTTP/2 allows, so that calls which are not being read hold up no other.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

const HEALTH_PATH: &str = "/grpc.health.v1.Health/Check";

pub(super) struct Connection(Channel);

impl Connection {
    pub async fn dial(address: &Address, settings: &Settings) -> Result<Self> {
        let mut endpoint = Endpoint::from_shared(address.to_string())
            .map_err(unreachable)?
            .connect_timeout(settings.keepalive)
            .http2_keep_alive_interval(settings.keepalive)
            .keep_alive_timeout(settings.keepalive)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        if address.is_encrypted() {
            let roots = settings.trust.roots().roots.iter().cloned();
            let tls = ClientTlsConfig::new().domain_name(address.host()).trust_anchors(roots);
            endpoint =
                endpoint.tls_config(tls).map_err(|error| Error::new(ErrorKind::Tls, root_cause(&error)))?;
        }
        let channel = endpoint.connect().await.map_err(|error| {
            let of_tls = causes(&error).find_map(|cause| cause.downcast_ref());
            match of_tls {
                Some(rustls::Error::InvalidMessage(_)) => Error::new(
                    ErrorKind::Tls,
                    "it does not speak TLS; without a certificate it takes http://",
                ),
                Some(cause) => Error::new(ErrorKind::Tls, cause.to_string()),
                None => unreachable(error),
            }
        })?;
        greet(channel.clone(), address).await.map(|()| Self(channel))
    }

    pub fn call(&self, head: Head, requests: BoxStream<'static, Bytes>) -> Results<Bytes> {
        let mut grpc = Grpc::new(self.0.clone()).max_decoding_message_size(RESPONSE_BYTES_MAX);
        let opening = async move {
            let mut request = Request::new(requests);
            for (name, value) in head.headers {
                let value =
                    value.parse().map_err(|_| Error::invalid(format!("the {name} is not plain ASCII")))?;
                request.metadata_mut().insert(name, value);
            }
            head.timeout.inspect(|&timeout| request.set_timeout(timeout));
            let path =
                format!("{PATH_PREFIX}{}", head.method).parse().expect("a method's name is a valid path");
            grpc.ready().await.map_err(unreachable)?;
            let responses = grpc.streaming(request, path, Encoded).await.map_err(failure)?;
            Ok(responses.into_inner().map_err(failure))
        };
        stream::once(opening).try_flatten().boxed()
    }
}

/// Checks that the server answers, with any status. The kernel accepts a connection even for a server that is frozen or
/// expects TLS.
async fn greet(channel: Channel, address: &Address) -> Result<()> {
    let (mut grpc, path) = (Grpc::new(channel), HEALTH_PATH.parse().expect("it is a valid path"));
    grpc.ready().await.map_err(unreachable)?;
    match grpc.unary(Request::new(Bytes::new()), path, Encoded).await {
        Err(status) if std::error::Error::source(&status).is_some() => {
            let tip = if address.is_encrypted() { "" } else { "; with a certificate it takes https://" };
            Err(Error::new(ErrorKind::Unavailable, format!("{}{tip}", root_cause(&status))))
        }
        _ => Ok(()),
    }
}

/// A status without Leat's trailer comes from tonic, or from something between the client and the handler.
fn failure(status: Status) -> Error {
    if let Some(trailer) = status.metadata().get_bin(ERROR_TRAILER) {
        return trailer.to_bytes().map_or_else(Error::malformed, |error| Error::decode(&error));
    }
    let refused = |kind| Error::new(kind, status.message());
    match status.code() {
        _ if causes(&status).any(|cause| cause.is::<ConnectError>()) => unreachable(status),
        Code::Cancelled if causes(&status).any(|cause| cause.is::<tonic::TimeoutExpired>()) => {
            Error::unanswered(ErrorKind::DeadlineExceeded, "no answer came in time")
        }
        Code::DeadlineExceeded => Error::unanswered(ErrorKind::DeadlineExceeded, status.message()),
        Code::Unimplemented => Error::new(ErrorKind::Unsupported, "the server does not speak leat.v1"),
        Code::Unauthenticated => refused(ErrorKind::Unauthenticated),
        Code::PermissionDenied => refused(ErrorKind::PermissionDenied),
        Code::OutOfRange => Error::malformed(status.message()),
        _ if std::error::Error::source(&status).is_some() => lost(status),
        _ => Error::unanswered(ErrorKind::Unavailable, format!("the call was cut off: {}", status.message())),
    }
}
