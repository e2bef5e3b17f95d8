//! The body of an answer whose messages are encoded already.
//!
//! tonic's own body keeps a buffer as large as the largest message until the call ends, so a subscription would hold a
//! page's memory long after it had caught up.

use bytes::{BufMut, Bytes};
use futures_util::StreamExt;
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::Status;
use tonic::body::Body;

use crate::Responses;
use crate::status::trailers;

/// A flag and a length come before each gRPC message.
pub const PREFIX_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;

/// The body ends at the first error, which becomes the call's status.
pub fn body(mut messages: Responses<Bytes>) -> Body {
    Body::new(StreamBody::new(async_stream::stream! {
        let status = loop {
            match messages.next().await.map(|message| prefixed(&message?)) {
                Some(Ok(data)) => yield Ok(Frame::data(data)),
                Some(Err(status)) => break status,
                None => break Status::ok(""),
            }
        };
        yield trailers(&status);
    }))
}

fn prefixed(message: &[u8]) -> Result<Bytes, Status> {
    let length = u32::try_from(message.len()).map_err(|_| Status::internal("a response is over 4 GiB"))?;
    let mut data = Vec::with_capacity(PREFIX_BYTES + message.len());
    data.put_u8(UNCOMPRESSED);
    data.put_u32(length);
    data.put_slice(message);
    Ok(data.into())
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http_body_util::BodyExt;

    use super::*;

    fn of(messages: Vec<Result<&'static str, Status>>) -> Body {
        body(stream::iter(messages).map(|message| message.map(Bytes::from)).boxed())
    }

    #[test]
    fn messages_are_followed_by_one_status() {
        for (messages, data, status) in [
            (vec![], &b""[..], "0"),
            (vec![Ok("ab"), Ok("")], b"\0\0\0\0\x02ab\0\0\0\0\0", "0"),
            (vec![Ok("a"), Err(Status::aborted("no")), Ok("late")], b"\0\0\0\0\x01a", "10"),
        ] {
            let sent = of(messages).collect().now_or_never().unwrap().unwrap();
            assert_eq!(sent.trailers().unwrap()["grpc-status"], status);
            assert_eq!(sent.to_bytes(), data);
        }
    }

    #[test]
    fn an_open_call_keeps_nothing_of_a_message_that_has_left() {
        let mut body = of(vec![Ok("first"), Ok("second")]);
        let frame = body.frame().now_or_never().unwrap().unwrap().unwrap();
        assert!(frame.into_data().unwrap().is_unique());
    }
}
