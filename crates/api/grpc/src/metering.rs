//! Counts the bytes of requests and answers against their client, for as long as the server holds them.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body::{Frame, SizeHint};
use http_body_util::{BodyStream, StreamBody};
use leat_app::{Client, Error, Holder, Memory, Reservation, Resource};
use tonic::Status;
use tonic::body::Body;

use crate::messages::PREFIX_BYTES;
use crate::status::plain;

/// All of a request counts until its answer begins. If the call goes on reading after that, as a
/// bidirectional one does, only the message that is arriving counts.
#[derive(Clone)]
pub struct RequestMeter(Arc<Mutex<Count>>);

struct Count {
    reservation: Reservation,
    is_grpc: bool,
    is_answered: bool,
    prefix: Vec<u8>,
    /// The bytes of the current message that have not arrived yet.
    due: usize,
}

impl RequestMeter {
    pub fn attach(client: &Client, is_grpc: bool, body: Body) -> (Self, Body) {
        let reservation = client.reserve_nothing(Resource::Bytes);
        let meter = Self(Arc::new(Mutex::new(Count {
            reservation,
            is_grpc,
            is_answered: false,
            prefix: Vec::new(),
            due: 0,
        })));
        let counting = meter.clone();
        let count_frame = move |frame: Frame<Bytes>| {
            let counted = frame.data_ref().map_or(Ok(()), |data| counting.lock().add(data));
            std::future::ready(counted.map(|()| frame).map_err(|error| plain(&error)))
        };
        (meter, Body::new(StreamBody::new(BodyStream::new(body).and_then(count_frame))))
    }

    pub fn answered(self) {
        let mut count = self.lock();
        count.is_answered = true;
        count.release_whole_messages();
    }

    fn lock(&self) -> MutexGuard<'_, Count> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl Count {
    /// A message counts in full as soon as its length prefix arrives, since tonic then allocates room for all of it.
    fn add(&mut self, mut data: &[u8]) -> Result<(), Error> {
        if !self.is_grpc {
            return self.reservation.set(self.reservation.amount() + data.len());
        }
        while !data.is_empty() {
            if self.due > 0 {
                let taken = self.due.min(data.len());
                (self.due, data) = (self.due - taken, &data[taken..]);
            } else {
                let (part, rest) = data.split_at(data.len().min(PREFIX_BYTES - self.prefix.len()));
                self.prefix.extend(part);
                data = rest;
                if let [_, a, b, c, d] = self.prefix[..] {
                    self.prefix.clear();
                    self.due = u32::from_be_bytes([a, b, c, d]) as usize;
                    self.reservation.set(self.reservation.amount() + PREFIX_BYTES + self.due)?;
                }
            }
            self.release_whole_messages();
        }
        Ok(())
    }

    fn release_whole_messages(&mut self) {
        if self.is_answered && self.is_grpc && self.due == 0 {
            _ = self.reservation.set(0);
        }
    }
}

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

#[cfg(test)]
mod tests {
    use leat_app::{ClientLimits, Clients};

    use super::*;

    #[test]
    fn messages_count_the_same_wherever_frames_cut_them() {
        let (client, _) = Clients::new(ClientLimits::default()).connect([127, 0, 0, 1].into()).unwrap();
        let two_and_a_half = b"\0\0\0\0\x03abc\0\0\0\0\0\0\0\0\0\x09part";
        for size in 1..two_and_a_half.len() {
            for (is_answered, held) in [(false, 8 + 5 + 14), (true, 14)] {
                let (meter, _) = RequestMeter::attach(&client, true, Body::empty());
                let mut count = meter.lock();
                count.is_answered = is_answered;
                two_and_a_half.chunks(size).for_each(|frame| count.add(frame).unwrap());
                assert_eq!(count.reservation.amount(), held, "in frames of {size}");
            }
        }
    }
}
