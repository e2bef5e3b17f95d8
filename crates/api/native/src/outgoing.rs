//! An encoded response, which a transport sends a chunk at a time.
//!
//! A large event is not copied into it. Protobuf lets fields come in any order, so everything else is encoded first, and
//! the event's data and metadata follow from the copy that all readers share. So do XMTP's envelopes.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use leat_app::{EnvelopeList, Error, Payload};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use uuid::Uuid;

use crate::envelope_fields::{EnvelopeFields, LaterEnvelopes, Layout};

#[derive(Default)]
pub struct Outgoing {
    head: Vec<u8>,
    rest: Option<Rest>,
}

enum Rest {
    Event(Box<Large>),
    Envelopes(LaterEnvelopes),
}

struct Large {
    payload: Payload,
    /// For each field that is not yet sent, its key and length, and its place in the payload.
    fields: VecDeque<(Vec<u8>, Range<usize>)>,
    /// The lengths of the messages around the event, without the field that holds it, from the inside out.
    outer_bytes: Vec<usize>,
}

/// A response for a transport that decodes it again, with short marks in place of a large event's data and metadata.
pub struct Marked {
    pub message: Bytes,
    /// The payload, and each mark with the range that it stands for.
    pub large: Option<(Payload, Vec<MarkedRange>)>,
}

/// Random, so that nothing else in the response can be taken for it.
pub type Mark = [u8; 16];
type MarkedRange = (Mark, Range<usize>);

impl<T: Message> From<T> for Outgoing {
    fn from(message: T) -> Self {
        Self { head: message.encode_to_vec(), rest: None }
    }
}

impl Outgoing {
    /// `event` lacks its data and its metadata, whose field numbers are given.
    pub fn of_event(event: &impl Message, payload: Payload, data_field: u32, metadata_field: u32) -> Self {
        let fields = [(data_field, payload.data()), (metadata_field, payload.metadata())];
        let fields = fields.into_iter().filter(|(_, range)| !range.is_empty());
        let fields = fields.map(|(field, range)| (field_head(field, range.len()), range)).collect();
        let large = Large { payload, fields, outer_bytes: Vec::new() };
        Self { head: event.encode_to_vec(), rest: Some(Rest::Event(Box::new(large))) }
    }

    /// `message`, with the envelopes added to it as its first field.
    pub fn of_envelopes(message: &impl Message, list: EnvelopeList, layout: Layout) -> Self {
        let mut fields = EnvelopeFields::new(list, layout);
        let mut head = message.encode_to_vec();
        head.extend(fields.at_hand());
        Self { head, rest: (fields.bytes_left > 0).then(|| Rest::Envelopes(LaterEnvelopes::new(fields))) }
    }

    /// The message `outer`, with this one added to it as the field of that number.
    pub fn inside(mut self, outer: &impl Message, field: u32) -> Self {
        let (outer, field_head) = (outer.encode_to_vec(), field_head(field, self.bytes_left()));
        if let Some(Rest::Event(large)) = &mut self.rest {
            large.outer_bytes.push(outer.len());
        }
        Self { head: [outer, field_head, self.head].concat(), rest: self.rest }
    }

    pub fn bytes_left(&self) -> usize {
        let rest = match &self.rest {
            None => 0,
            Some(Rest::Event(large)) => {
                large.fields.iter().map(|(head, range)| head.len() + range.len()).sum()
            }
            Some(Rest::Envelopes(fields)) => fields.bytes_left(),
        };
        self.head.len() + rest
    }

    /// What it keeps in memory that cannot be given back.
    pub fn head_bytes(&self) -> usize {
        self.head.len()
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
        let Large { payload, fields, .. } = match &mut self.rest {
            None => return Ok(None),
            Some(Rest::Event(large)) => large.as_mut(),
            Some(Rest::Envelopes(fields)) => return Ok(fields.next_chunk().await?.map(Bytes::from)),
        };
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

    /// For `leat.v1`, which sends no lists of envelopes. Nothing of it must have been sent.
    pub fn marked(self) -> Marked {
        let Some(Rest::Event(large)) = self.rest else {
            return Marked { message: self.head.into(), large: None };
        };
        let (mut ending, mut marks) = (Vec::new(), Vec::new());
        for (head, range) in large.fields {
            let mark: Mark = Uuid::new_v4().into_bytes();
            ending.extend(field_head(take_field_head(&mut &head[..]), mark.len()));
            ending.extend(mark);
            marks.push((mark, range));
        }
        let message = with_ending(&self.head, &large.outer_bytes, &ending).into();
        Marked { message, large: Some((large.payload, marks)) }
    }
}

/// Completes `head` with another ending than the payload, and corrects the lengths around that.
fn with_ending(head: &[u8], outer_bytes: &[usize], ending: &[u8]) -> Vec<u8> {
    let Some((&outermost, others)) = outer_bytes.split_last() else { return [head, ending].concat() };
    let (outer, mut rest) = head.split_at(outermost);
    let field = take_field_head(&mut rest);
    let inner = with_ending(rest, others, ending);
    [outer, &field_head(field, inner.len()), &inner].concat()
}

/// Returns the field's number.
fn take_field_head(encoded: &mut &[u8]) -> u32 {
    let field = decode_key(encoded).and_then(|(field, _)| decode_varint(encoded).map(|_| field));
    field.expect("`field_head` made it")
}

pub(crate) fn field_head(field: u32, bytes: usize) -> Vec<u8> {
    let mut head = Vec::new();
    encode_key(field, WireType::LengthDelimited, &mut head);
    encode_varint(bytes as u64, &mut head);
    head
}
