//! Encodes a list of stored envelopes as a repeated field, a chunk at a time.

use leat_app::{EnvelopeList, Error, LargeAnswer, is_large_answer};

use crate::outgoing::field_head;

/// The number of every field that holds an envelope, or a message around one.
const FIELD: u32 = 1;

/// How each envelope of a list stands in its message.
#[derive(Clone, Copy)]
pub enum Layout {
    Bare,
    /// In a message of its own, which is empty for a topic that has no envelope.
    Wrapped,
}

pub(crate) struct EnvelopeFields {
    list: EnvelopeList,
    layout: Layout,
    /// The envelope that is being encoded, and how much of it is. `None` before its keys and lengths.
    index: usize,
    offset: Option<usize>,
    pub bytes_left: usize,
}

/// The envelopes that follow the first chunk of a message.
pub(crate) enum LaterEnvelopes {
    Few(Box<EnvelopeFields>),
    /// So many that even their positions must not stay with a stalled client.
    Many {
        fields: LargeAnswer<Box<EnvelopeFields>>,
        bytes_left: usize,
    },
}

impl LaterEnvelopes {
    pub fn new(fields: EnvelopeFields) -> Self {
        if !is_large_answer(fields.list.lasting_bytes()) {
            return Self::Few(Box::new(fields));
        }
        let (memory, bytes_left) = (fields.list.memory().clone(), fields.bytes_left);
        Self::Many { fields: LargeAnswer::new(&memory, Box::new(fields)), bytes_left }
    }

    pub fn bytes_left(&self) -> usize {
        match self {
            Self::Few(fields) => fields.bytes_left,
            Self::Many { bytes_left, .. } => *bytes_left,
        }
    }

    /// `None` once all is encoded.
    pub async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::Few(fields) => fields.next_chunk().await,
            Self::Many { bytes_left: 0, .. } => Ok(None),
            Self::Many { fields, bytes_left } => {
                let mut taken = fields.take()?;
                let chunk = taken.next_chunk().await?;
                *bytes_left = taken.bytes_left;
                fields.put_back(taken, chunk.as_ref().map_or(0, Vec::len));
                Ok(chunk)
            }
        }
    }
}

impl EnvelopeFields {
    pub fn new(list: EnvelopeList, layout: Layout) -> Self {
        let sizes = (0..list.len()).map(|index| list.bytes_of(index));
        let bytes_left = sizes.map(|bytes| layout.head(bytes).len() + bytes.unwrap_or(0)).sum();
        Self { list, layout, index: 0, offset: None, bytes_left }
    }

    /// The next bytes, as far as they are in memory.
    pub fn at_hand(&mut self) -> Vec<u8> {
        let wanted = self.bytes_left.min(self.list.memory().piece_bytes());
        let mut chunk = Vec::with_capacity(wanted);
        while chunk.len() < wanted
            && let Some(envelope) = self.list.get(self.index)
        {
            let offset = self.offset.unwrap_or_else(|| {
                chunk.extend(self.layout.head(self.list.bytes_of(self.index)));
                0
            });
            let end = envelope.len().min(offset + wanted.saturating_sub(chunk.len()));
            chunk.extend_from_slice(&envelope[offset..end]);
            self.offset = (end < envelope.len()).then_some(end);
            self.index += usize::from(self.offset.is_none());
        }
        self.bytes_left -= chunk.len();
        chunk
    }

    async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>, Error> {
        while self.bytes_left > 0 {
            let chunk = self.at_hand();
            if !chunk.is_empty() {
                return Ok(Some(chunk));
            }
            // Boxed, to keep the future of every call that sends events small.
            Box::pin(self.list.reload(self.index)).await?;
        }
        Ok(None)
    }
}

impl Layout {
    /// The keys and lengths before an envelope of this size.
    fn head(self, bytes: Option<usize>) -> Vec<u8> {
        let inner = bytes.map(|bytes| field_head(FIELD, bytes)).unwrap_or_default();
        match self {
            Self::Bare => inner,
            Self::Wrapped => [field_head(FIELD, inner.len() + bytes.unwrap_or(0)), inner].concat(),
        }
    }
}
