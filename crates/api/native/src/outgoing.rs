//! An encoded response, which a transport sends a chunk at a time.
//!
//! A large event is not copied into it. Protobuf lets fields come in any order, so everything else is encoded first, and
//! the event's data and metadata follow from the copy that all readers share.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use leat_app::{Error, Payload};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

#[derive(Default)]
pub struct Outgoing {
    head: Vec<u8>,
    large: Option<Box<Large>>,
}

struct Large {
    payload: Payload,
    /// For each field that is not yet sent, its key and length, and its place in the payload.
    fields: VecDeque<(Vec<u8>, Range<usize>)>,
}

impl<T: Message> From<T> for Outgoing {
    fn from(message: T) -> Self {
        Self { head: message.encode_to_vec(), large: None }
    }
}

impl Outgoing {
    /// `event` lacks its data and its metadata, whose field numbers are given.
    pub fn of_event(event: &impl Message, payload: Payload, data_field: u32, metadata_field: u32) -> Self {
        let fields = [(data_field, payload.data()), (metadata_field, payload.metadata())];
        let fields = fields.into_iter().filter(|(_, range)| !range.is_empty());
        let fields = fields.map(|(field, range)| (field_head(field, range.len()), range)).collect();
        Self { head: event.encode_to_vec(), large: Some(Box::new(Large { payload, fields })) }
    }

    /// The message `outer`, with this one added to it as the field of that number.
    pub fn inside(self, outer: &impl Message, field: u32) -> Self {
        let field_head = field_head(field, self.bytes_left());
        Self { head: [outer.encode_to_vec(), field_head, self.head].concat(), large: self.large }
    }

    pub fn bytes_left(&self) -> usize {
        let fields = self.large.iter().flat_map(|large| &large.fields);
        self.head.len() + fields.map(|(head, range)| head.len() + range.len()).sum::<usize>()
    }

    /// The first bytes, which need no waiting. They are the whole of a message without a large event.
    pub fn take_head(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.head)
    }

    /// `None` once all is sent. After an error the message cannot be completed, so the call must end.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        if !self.head.is_empty() {
            return Ok(Some(self.take_head().into()));
        }
        let Some(Large { payload, fields }) = self.large.as_deref_mut() else { return Ok(None) };
        let Some((head, range)) = fields.front_mut() else { return Ok(None) };
        if !head.is_empty() {
            return Ok(Some(std::mem::take(head).into()));
        }
        let chunk = payload.chunk(range.clone()).await?;
        range.start += chunk.len();
        if range.start == range.end {
            fields.pop_front();
        }
        Ok(Some(chunk))
    }

    /// For a transport that has to decode the message again.
    pub async fn whole(mut self) -> Result<Bytes, Error> {
        let mut whole = self.take_head();
        whole.reserve_exact(self.bytes_left());
        while let Some(chunk) = self.next_chunk().await? {
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }
}

fn field_head(field: u32, bytes: usize) -> Vec<u8> {
    let mut head = Vec::new();
    encode_key(field, WireType::LengthDelimited, &mut head);
    encode_varint(bytes as u64, &mut head);
    head
}
