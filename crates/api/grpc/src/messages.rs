//! The body of an answer that carries events.
//!
//! tonic's own body copies each message into a buffer, and keeps that buffer until the call ends. So a large event would
//! be in memory once for each of its readers, and stay there long after they had it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use futures_util::{StreamExt, poll, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use leat_app::Memory;
use leat_native::Outgoing;
use prost::Message;
use tonic::body::Body;
use tonic::{Response, Status};

use crate::Responses;
use crate::status::{plain, trailers};

/// A flag and a length come before each gRPC message.
pub const PREFIX_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;

pub enum Reply<T> {
    Message(T),
    Encoded(Outgoing),
    /// The replies for one piece of a page. They share a frame, so that a stalled client keeps none of their events in
    /// memory. None of them is a piece itself.
    Piece(Vec<Self>),
}

pub type Replies<T> = Responses<Reply<T>>;

/// The body ends at the first error, which becomes the call's status. Messages that are ready together share a frame.
pub fn body<T: Message + 'static>(memory: Memory, mut replies: Replies<T>) -> Body {
    Body::new(StreamBody::new(async_stream::stream! {
        let mut frame = Vec::new();
        let mut queued = VecDeque::new();
        let status = 'call: loop {
            let next = match queued.pop_front() {
                Some(reply) => Poll::Ready(Some(Ok(reply))),
                None if frame.is_empty() => Poll::Ready(replies.next().await),
                None => poll!(replies.next()),
            };
            let (is_idle, rest) = match next {
                Poll::Pending => (true, None),
                Poll::Ready(None) => break Status::ok(""),
                Poll::Ready(Some(reply)) => match reply.and_then(|reply| begin(&mut frame, reply, &mut queued)) {
                    Ok(rest) => (false, rest),
                    Err(status) => break status,
                },
            };
            if queued.is_empty() {
                queued.shrink_to_fit();
            }
            if is_idle || rest.is_some() || (queued.is_empty() && frame.len() >= memory.piece_bytes()) {
                yield Ok(take(&mut frame));
            }
            let Some(mut rest) = rest else { continue };
            loop {
                match rest.next_chunk().await {
                    Ok(Some(chunk)) => yield Ok(Frame::data(chunk)),
                    Ok(None) => break,
                    Err(error) => break 'call plain(&error),
                }
            }
        };
        drop(replies);
        if !frame.is_empty() {
            yield Ok(take(&mut frame));
        }
        yield trailers(&status);
    }))
}

/// Adds as much of the reply to the frame as is at hand, and returns the rest. A piece is only queued.
fn begin<T: Message>(
    frame: &mut Vec<u8>,
    reply: Reply<T>,
    queued: &mut VecDeque<Reply<T>>,
) -> Result<Option<Outgoing>, Status> {
    match reply {
        Reply::Piece(replies) => {
            *queued = replies.into();
            Ok(None)
        }
        Reply::Message(message) => {
            let bytes = message.encoded_len();
            frame.reserve(PREFIX_BYTES + bytes);
            frame.extend(prefix(bytes)?);
            message.encode(frame).expect("a vector grows as needed");
            Ok(None)
        }
        Reply::Encoded(mut encoded) => {
            frame.extend(prefix(encoded.bytes_left())?);
            frame.extend_from_slice(&encoded.take_head());
            Ok((encoded.bytes_left() > 0).then_some(encoded))
        }
    }
}

fn take(frame: &mut Vec<u8>) -> Frame<bytes::Bytes> {
    Frame::data(std::mem::take(frame).into())
}

pub fn prefix(message_bytes: usize) -> Result<[u8; PREFIX_BYTES], Status> {
    let length = u32::try_from(message_bytes).map_err(|_| Status::internal("a message is over 4 GiB"))?;
    let [a, b, c, d] = length.to_be_bytes();
    Ok([UNCOMPRESSED, a, b, c, d])
}

/// Carries a body past tonic, in the extensions of a response. Those must be `Clone` and `Sync`.
#[derive(Clone)]
struct OwnBody(Arc<Mutex<Body>>);

/// For a generated service, which must return a stream: the stream is empty, and [`swap_in_body`] replaces its body.
pub fn response<T: Message + 'static>(memory: &Memory, replies: Replies<T>) -> Response<Responses<T>> {
    with_body(stream::empty().boxed(), body(memory.clone(), replies))
}

/// The same for a call with a single answer.
pub fn single_response<T: Message + Default + 'static>(memory: &Memory, answer: Outgoing) -> Response<T> {
    with_body(T::default(), body::<T>(memory.clone(), stream::iter([Ok(Reply::Encoded(answer))]).boxed()))
}

fn with_body<T>(placeholder: T, body: Body) -> Response<T> {
    let mut response = Response::new(placeholder);
    response.extensions_mut().insert(OwnBody(Arc::new(Mutex::new(body))));
    response
}

pub fn swap_in_body(mut response: axum::response::Response) -> axum::response::Response {
    let Some(OwnBody(body)) = response.extensions_mut().remove() else { return response };
    let body = std::mem::take(&mut *body.lock().expect("only this function locks it"));
    response.map(|_| axum::body::Body::new(body))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use http_body_util::BodyExt;

    use super::*;

    fn of(replies: Vec<Result<Reply<u32>, Status>>) -> Body {
        body(Memory::default(), stream::iter(replies).boxed())
    }

    #[test]
    fn messages_are_followed_by_one_status() {
        let (message, encoded) = (|n| Ok(Reply::Message(n)), |n: u32| Ok(Reply::Encoded(n.into())));
        for (replies, data, status) in [
            (vec![], &b""[..], "0"),
            (
                vec![message(1), encoded(0), encoded(2)],
                b"\0\0\0\0\x02\x08\x01\0\0\0\0\0\0\0\0\0\x02\x08\x02",
                "0",
            ),
            (vec![message(1), Err(Status::aborted("no")), message(2)], b"\0\0\0\0\x02\x08\x01", "10"),
        ] {
            let sent = of(replies).collect().now_or_never().unwrap().unwrap();
            assert_eq!(sent.trailers().unwrap()["grpc-status"], status);
            assert_eq!(sent.to_bytes(), data);
        }
    }

    #[test]
    fn an_open_call_sends_what_is_ready_and_keeps_nothing_of_it() {
        let replies = stream::iter([1_u32, 2]).map(|n| Ok(Reply::Message(n))).chain(stream::pending());
        let mut body = body(Memory::default(), replies.boxed());
        let data = body.frame().now_or_never().unwrap().unwrap().unwrap().into_data().unwrap();
        assert!(data.len() == 2 * (PREFIX_BYTES + 2) && data.is_unique());
    }
}
