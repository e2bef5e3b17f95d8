//! What the servers and the client of `leat.v1` share beside its messages.

use prost::bytes::{Buf, BufMut, Bytes};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

pub const ALPN: &[u8] = b"leat/1";
/// A gRPC path is this and a method's name.
pub const PATH_PREFIX: &str = "/leat.v1.LeatService/";
/// The size limit of a `CallHead` or a `WaveHead`.
pub const HEAD_BYTES_MAX: usize = 16 << 10;
/// The gRPC trailer that holds an encoded [`Error`](crate::leat::v1::Error).
pub const ERROR_TRAILER: &str = "leat-error-bin";

/// A codec that makes tonic pass messages on still encoded, so that the code above it can serve QUIC too.
#[derive(Clone, Copy)]
pub struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    /// A small message is copied out, since an event that is kept would pin tonic's whole buffer.
    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        const COPIED_BYTES_MAX: usize = 8 << 10;
        let message = buffer.copy_to_bytes(buffer.remaining());
        Ok(Some(if message.len() <= COPIED_BYTES_MAX { Bytes::copy_from_slice(&message) } else { message }))
    }
}
