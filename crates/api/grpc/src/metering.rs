//! Counts the bytes of requests and answers against their client, for as long as the server holds them.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body::{Frame, SizeHint};
use http_body_util::{BodyStream, StreamBody};
use leat_app::{Claim, Client, Error, Resource};
use tonic::Status;
use tonic::body::Body;

use crate::messages::PREFIX_BYTES;
use crate::status::plain;

/// tonic cuts an answer into frames at this size, so a frame as large has more waiting behind it.
const FULL_FRAME_BYTES: usize = 32 << 10;
/// What the rest of a page that waits behind a full frame can hold.
const WAITING_PAGE_BYTES: usize = 1 << 20;

/// A request counts whole until its answer begins. A call that goes on reading after that is a
/// conversation, of which only the message on its way counts.
#[derive(Clone)]
pub struct Intake(Arc<Mutex<Reading>>);

struct Reading {
    claim: Claim,
    is_grpc: bool,
    is_answered: bool,
    prefix: Vec<u8>,
    /// What is still to come of the current message.
    due: usize,
}

impl Intake {
    pub fn meter(client: &Client, is_grpc: bool, body: Body) -> (Self, Body) {
        let claim = client.nothing(Resource::Bytes);
        let intake = Self(Arc::new(Mutex::new(Reading {
            claim,
            is_grpc,
            is_answered: false,
            prefix: Vec::new(),
            due: 0,
        })));
        let counting = intake.clone();
        let count = move |frame: Frame<Bytes>| {
            let counted = frame.data_ref().map_or(Ok(()), |data| counting.lock().count(data));
            std::future::ready(counted.map(|()| frame).map_err(|error| plain(&error)))
        };
        (intake, Body::new(StreamBody::new(BodyStream::new(body).and_then(count))))
    }

    pub fn answered(self) {
        let mut reading = self.lock();
        reading.is_answered = true;
        reading.release_whole_messages();
    }

    fn lock(&self) -> MutexGuard<'_, Reading> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl Reading {
    /// A message counts from its prefix on, since tonic then sets aside room for all of it.
    fn count(&mut self, mut data: &[u8]) -> Result<(), Error> {
        if !self.is_grpc {
            return self.claim.set(self.claim.amount() + data.len());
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
                    self.claim.set(self.claim.amount() + PREFIX_BYTES + self.due)?;
                }
            }
            self.release_whole_messages();
        }
        Ok(())
    }

    fn release_whole_messages(&mut self) {
        if self.is_answered && self.is_grpc && self.due == 0 {
            _ = self.claim.set(0);
        }
    }
}

/// An answer. It ends early if its client has too much of its answers untaken.
pub struct Metered {
    body: Body,
    client: Client,
    is_grpc: bool,
    has_begun: bool,
    waiting_page: Claim,
    _call: Claim,
}

/// Counts until the connection has written it.
struct Sending {
    data: Bytes,
    _claim: Claim,
}

impl AsRef<[u8]> for Sending {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Metered {
    pub fn new(body: Body, client: Client, call: Claim, is_grpc: bool) -> Self {
        let waiting_page = client.nothing(Resource::Bytes);
        Self { body, client, is_grpc, has_begun: false, waiting_page, _call: call }
    }

    fn count(&mut self, data: Bytes) -> Result<Bytes, Error> {
        let (is_first, is_full) =
            (!std::mem::replace(&mut self.has_begun, true), data.len() >= FULL_FRAME_BYTES);
        self.waiting_page.set(if is_full { WAITING_PAGE_BYTES } else { 0 })?;
        let claim = if is_first && !is_full {
            // It may be all of the answer to a write, which its caller must learn.
            self.client.charge(Resource::Bytes, data.len())
        } else {
            self.client.claim(Resource::Bytes, data.len())?
        };
        Ok(Bytes::from_owner(Sending { data, _claim: claim }))
    }

    fn cut_off(&mut self, cause: &Error) -> Result<Frame<Bytes>, Status> {
        self.body = Body::empty();
        _ = self.waiting_page.set(0);
        let status = Status::resource_exhausted(format!("the rest of the answer is dropped: {cause}"));
        if !self.is_grpc {
            return Err(status);
        }
        let mut trailers = http::HeaderMap::new();
        status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        _ = self.waiting_page.set(0);
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        Poll::Ready(frame.map(|frame| match frame?.into_data() {
            Ok(data) => self.count(data).map(Frame::data).or_else(|cause| self.cut_off(&cause)),
            Err(trailers) => Ok(trailers),
        }))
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
                let (intake, _) = Intake::meter(&client, true, Body::empty());
                let mut reading = intake.lock();
                reading.is_answered = is_answered;
                two_and_a_half.chunks(size).for_each(|frame| reading.count(frame).unwrap());
                assert_eq!(reading.claim.amount(), held, "in frames of {size}");
            }
        }
    }
}
