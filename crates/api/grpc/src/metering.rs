//! Counts the bytes of answers against the node's memory, for as long as the server holds them.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use leat_app::{EncodedAnswer, Holder, Memory, MemoryError, Reservation, is_large_answer};
use tonic::Status;
use tonic::body::Body;

use crate::status::{plain, trailers};

/// A response body whose frames count as memory until the connection has written them.
pub struct MeteredResponse {
    /// Empty while a large frame is `unsent`, which has the body meanwhile.
    body: Body,
    unsent: Option<EncodedAnswer<Body>>,
    memory: Memory,
    is_grpc: bool,
    _call: Reservation,
}

impl MeteredResponse {
    pub fn new(body: Body, memory: Memory, is_grpc: bool, call: Reservation) -> Self {
        Self { body, unsent: None, memory, is_grpc, _call: call }
    }

    /// The next piece of a large frame, if one is being sent.
    fn next_piece(&mut self) -> Result<Option<Bytes>, MemoryError> {
        let Some(unsent) = self.unsent.take() else { return Ok(None) };
        let piece = unsent.next_piece()?;
        match piece {
            Some(_) => self.unsent = Some(unsent),
            None => self.body = unsent.into_source()?,
        }
        Ok(piece)
    }
}

impl http_body::Body for MeteredResponse {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let data = match self.next_piece().map_err(|error| plain(&error.into())) {
            Ok(Some(piece)) => piece,
            Ok(None) => match ready!(Pin::new(&mut self.body).poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(data)) if is_large_answer(data.len()) => {
                    let body = std::mem::take(&mut self.body);
                    self.unsent = Some(EncodedAnswer::new(&self.memory, data, body));
                    return self.poll_frame(context);
                }
                Some(Ok(data)) => data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            },
            Err(status) => {
                return Poll::Ready(Some(if self.is_grpc { trailers(&status) } else { Err(status) }));
            }
        };
        Poll::Ready(Some(Ok(Frame::data(self.memory.charge(Holder::Responses, data.len()).attach(data)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.unsent.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }
}
