//! Reads the messages of every gRPC call, and passes each on only after the [`Intake`] has checked it.
//!
//! tonic would allocate for a message, inflate it and decode it with no chance to lease the memory first.

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use axum::middleware::Next;
use axum::response::IntoResponse;
use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use http::{Extensions, HeaderValue, Request};
use http_body::Frame;
use http_body_util::{BodyDataStream, BodyExt, StreamBody};
use leat_native::{ConnectionIntake, Intake, IntakeError, Method};
use leat_wire::cost::{CostError, Signature};
use leat_wire::native::PATH_PREFIX;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use crate::messages::{PREFIX_BYTES, prefix, swap_in_body};
use crate::status::plain;
use crate::{kurrent, native};

const ENCODING_HEADER: &str = "grpc-encoding";
/// gRPC's usual limit, for the services that have none of their own.
const MESSAGE_BYTES_MAX: usize = 4 << 20;
/// For health and reflection, whose messages are not under `proto/`, and hold a name or two.
const FOREIGN_MESSAGE_BYTES_MAX: usize = 16 << 10;
/// A larger message is inflated on a thread that may block.
const INFLATED_IN_PLACE_BYTES_MAX: usize = 256 << 10;

pub type Messages = BoxStream<'static, Result<Bytes, IntakeError>>;

/// A call's messages. A handler may take them from the request's extensions, and otherwise tonic does, as the body.
#[derive(Clone)]
struct Unread(Arc<Mutex<Option<Messages>>>);

impl Unread {
    fn take(&self) -> Messages {
        let messages = self.0.lock().expect("nothing panics under this lock").take();
        messages.expect("a call's messages are read in one place")
    }
}

/// For handlers of streamed requests. tonic's own stream keeps a buffer as large as the largest message until the call
/// ends, which may be days later.
pub fn messages(extensions: &Extensions) -> Messages {
    extensions.get::<Unread>().expect("every gRPC service is wrapped in `Checked`").take()
}

/// Wraps a gRPC service, and takes the place of tonic's bodies in both directions. It must be inside any layer that
/// turns another protocol into gRPC.
#[derive(Clone)]
pub struct Checked<S>(pub S);

impl<S: NamedService> NamedService for Checked<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Checked<S>
where
    S: Service<Request<Body>, Error = Infallible> + Clone + Send + 'static,
    S::Response: IntoResponse,
    S::Future: Send,
{
    type Response = axum::response::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let path = head.uri.path();
        let is_gzip = match head.headers.remove(ENCODING_HEADER).as_ref().map(HeaderValue::as_bytes) {
            None | Some(b"identity") => false,
            Some(b"gzip") => true,
            Some(_) => return std::future::ready(Ok(unknown_encoding(path))).boxed(),
        };
        let signature = Signature::of(path);
        let bytes_max = if signature.is_some() { message_bytes_max(path) } else { FOREIGN_MESSAGE_BYTES_MAX };
        let intake = connection(&head.extensions).call(signature, bytes_max);
        let unread = Unread(Arc::new(Mutex::new(Some(read(body, intake.clone(), is_gzip)))));
        head.extensions.insert(unread.clone());
        let answer = self.0.clone().oneshot(Request::from_parts(head, as_body(unread)));
        Box::pin(async move {
            let answer = answer.await.map(|answer| swap_in_body(answer.into_response()));
            drop(intake);
            answer
        })
    }
}

/// Counts the body of a plain HTTP request until its answer begins.
pub async fn count_body(request: axum::extract::Request, next: Next) -> axum::response::Response {
    let intake = connection(request.extensions()).call(None, 0);
    let counting = intake.clone();
    let request = request.map(|body| {
        let counted = body.into_data_stream().then(move |data| {
            let intake = counting.clone();
            async move {
                let data = data.map_err(broken)?;
                intake.extend(data.len()).await.map(|()| data)
            }
        });
        axum::body::Body::from_stream(counted)
    });
    let response = next.run(request).await;
    drop(intake);
    response
}

pub fn connection(extensions: &Extensions) -> &ConnectionIntake {
    extensions.get().expect("the server gives every request its connection's intake")
}

fn message_bytes_max(path: &str) -> usize {
    if let Some(name) = path.strip_prefix(PATH_PREFIX) {
        Method::named(name).map_or(0, Method::request_bytes_max)
    } else if path.starts_with("/xmtp.") {
        leat_domain::envelope::MESSAGE_BYTES_MAX
    } else {
        kurrent::message_bytes_max(path).unwrap_or(MESSAGE_BYTES_MAX)
    }
}

fn unknown_encoding(path: &str) -> axum::response::Response {
    const CAUSE: &str = "the request's grpc-encoding is not supported; use gzip or identity";
    let mut status = match path.starts_with(PATH_PREFIX) {
        true => native::status(leat_native::Failure::new(leat_native::pb::ErrorCode::Unsupported, CAUSE)),
        false => Status::unimplemented(CAUSE),
    };
    status.metadata_mut().insert("grpc-accept-encoding", "gzip,identity".parse().expect("it is ASCII"));
    status.into_http()
}

/// The status on every API but `leat.v1`.
pub fn status(error: IntakeError) -> Status {
    let message = error.to_string();
    match error {
        IntakeError::TooLarge { .. } => Status::out_of_range(message),
        IntakeError::Cost(CostError::TooManyItems { .. }) => Status::resource_exhausted(message),
        IntakeError::Malformed(_) | IntakeError::Cost(CostError::Malformed(_)) => {
            Status::invalid_argument(message)
        }
        // Never CANCELLED, which tonic takes for the request's normal end.
        IntakeError::Broken(_) => Status::aborted(message),
        IntakeError::Late(_) => Status::deadline_exceeded(message),
        IntakeError::NoRoom(error) => plain(&error),
    }
}

fn as_body(unread: Unread) -> Body {
    Body::new(StreamBody::new(async_stream::stream! {
        for await message in unread.take() {
            match message.map_err(status).and_then(|message| Ok((prefix(message.len())?, message))) {
                Ok((prefix, message)) => {
                    yield Ok(Frame::data(Bytes::copy_from_slice(&prefix)));
                    yield Ok(Frame::data(message));
                }
                Err(status) => yield Err(status),
            }
        }
    }))
}

/// The stream ends at its first error, and without one only if the client ended the request after a whole message.
fn read(body: Body, intake: Intake, is_gzip: bool) -> Messages {
    let mut reader = BodyReader { body: body.into_data_stream(), rest: Bytes::new() };
    Box::pin(async_stream::try_stream! {
        while reader.has_more().await? {
            let mut prefix = reader.read(PREFIX_BYTES).await?;
            let (flag, bytes) = (prefix.get_u8(), prefix.get_u32() as usize);
            drop(prefix);
            let is_compressed = match flag {
                0 => false,
                1 if is_gzip => true,
                _ => Err(malformed("a message is marked as compressed, and grpc-encoding is not gzip"))?,
            };
            let mut message = intake.receive(bytes, reader.read(bytes)).await??;
            if is_compressed {
                message = inflate(message, &intake).await?;
            }
            intake.check(&message).await?;
            yield message;
            intake.advance().await;
        }
    })
}

struct BodyReader {
    body: BodyDataStream<Body>,
    /// What is left of the last frame.
    rest: Bytes,
}

impl BodyReader {
    async fn has_more(&mut self) -> Result<bool, IntakeError> {
        while self.rest.is_empty() {
            // Even an empty slice keeps its buffer.
            self.rest = Bytes::new();
            match self.body.next().await {
                Some(data) => self.rest = data.map_err(|status| broken(status.message()))?,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    async fn read(&mut self, bytes: usize) -> Result<Bytes, IntakeError> {
        if self.rest.len() >= bytes {
            return Ok(self.rest.split_to(bytes));
        }
        let mut whole = Vec::with_capacity(bytes);
        while whole.len() < bytes {
            if !self.has_more().await? {
                return Err(malformed("the request ends in the middle of a message"));
            }
            whole.extend_from_slice(&self.rest.split_to(self.rest.len().min(bytes - whole.len())));
        }
        Ok(whole.into())
    }
}

/// gzip ends with the full length, so the room is leased first. No more than that is inflated, whatever the data says.
async fn inflate(compressed: Bytes, intake: &Intake) -> Result<Bytes, IntakeError> {
    let length = compressed.last_chunk().ok_or_else(|| malformed("a message is not valid gzip"))?;
    let bytes = u32::from_le_bytes(*length) as usize;
    intake.announce(bytes.max(compressed.len())).await?;
    let is_small = bytes.max(compressed.len()) <= INFLATED_IN_PLACE_BYTES_MAX;
    // The thread goes on if the call is cancelled, so it keeps the lease.
    let intake = intake.clone();
    let work = move || {
        let (mut decoder, mut message) = (GzDecoder::new(&compressed[..]), vec![0; bytes]);
        // The second read makes the decoder check the length and the checksum.
        let further = decoder.read_exact(&mut message).and_then(|()| decoder.read(&mut [0]));
        drop(intake);
        match further {
            Ok(0) if decoder.get_ref().is_empty() => Ok(message.into()),
            Ok(_) => Err(malformed("a message is not one gzip member of the length that it states")),
            Err(error) => Err(malformed(format!("a message is not valid gzip: {error}"))),
        }
    };
    if is_small { work() } else { tokio::task::spawn_blocking(work).await.map_err(broken)? }
}

fn malformed(cause: impl Into<String>) -> IntakeError {
    IntakeError::Malformed(cause.into())
}

fn broken(cause: impl ToString) -> IntakeError {
    IntakeError::Broken(cause.to_string())
}
