//! Counts the bytes of answers against the node's memory, for as long as the server holds them.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use leat_app::{Holder, Memory, Reservation};
use tonic::Status;
use tonic::body::Body;

/// A response body whose frames count as memory until the connection has written them.
pub struct MeteredResponse {
    body: Body,
    memory: Memory,
    _call: Reservation,
}

impl MeteredResponse {
    pub fn new(body: Body, memory: Memory, call: Reservation) -> Self {
        Self { body, memory, _call: call }
    }
}

impl http_body::Body for MeteredResponse {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let count = |data: Bytes| self.memory.charge(Holder::Responses, data.len()).attach(data);
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(count))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
