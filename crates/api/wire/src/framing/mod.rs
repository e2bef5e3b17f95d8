//! Frames on a QUIC stream, for servers and clients.
//!
//! A frame is a byte for its kind, four for its length (big-endian), and that many bytes, whose meaning
//! this module does not know. A stream's last frame is an explicit end: quinn finishes a stream that is
//! dropped, so a finished stream alone proves nothing.

#[cfg(test)]
mod tests;

use std::net::UdpSocket;
use std::{io, mem};

use bytes::{BufMut, Bytes};
use quinn::{RecvStream, SendStream, WriteError};
use tokio::io::{AsyncRead, AsyncReadExt};

const HEADER_BYTES: usize = 5;
const DATA: u8 = 1;
const END: u8 = 2;
/// The most that a reader allocates on the strength of a header alone. Beyond it, memory grows with the bytes received.
const TRUSTED_BYTES: usize = 512 << 10;

/// Linux's default buffer holds about a hundred packets, so a burst would be dropped while the reader is busy.
/// The system may grant less (`net.core.rmem_max`), which only costs speed.
pub fn deepen_receive_buffer(socket: &UdpSocket) {
    _ = socket2::SockRef::from(socket).set_recv_buffer_size(4 << 20);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Data(Bytes),
    /// The last frame. Its payload is empty if all went well.
    End(Bytes),
}

impl Frame {
    fn into_chunks(self) -> [Bytes; 2] {
        let (kind, payload) = match self {
            Self::Data(payload) => (DATA, payload),
            Self::End(payload) => (END, payload),
        };
        [header(kind, payload.len()), payload]
    }
}

fn header(kind: u8, bytes: usize) -> Bytes {
    // A length over `u32::MAX` is clamped, and still exceeds every reader's limit.
    let [a, b, c, d] = u32::try_from(bytes).unwrap_or(u32::MAX).to_be_bytes();
    Bytes::copy_from_slice(&[kind, a, b, c, d])
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame is {bytes} bytes long, and the limit is {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error("a frame is of the unknown kind {0}")]
    UnknownKind(u8),
    #[error("the stream was cut off before its end frame")]
    Truncated,
    #[error("the stream goes on after its end frame")]
    Overlong,
    /// The stream was reset, or the connection lost.
    #[error(transparent)]
    Broken(#[from] io::Error),
}

pub struct FrameReader<R = RecvStream> {
    stream: R,
    header: [u8; HEADER_BYTES],
    header_filled: usize,
    payload: Vec<u8>,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, header: [0; HEADER_BYTES], header_filled: 0, payload: Vec::new() }
    }

    /// How long the next frame's payload is, before any of it is read. Cancel-safe.
    pub async fn announced(&mut self, limit: usize) -> Result<usize, FrameError> {
        while self.header_filled < HEADER_BYTES {
            self.header_filled += progress(self.stream.read(&mut self.header[self.header_filled..]).await?)?;
        }
        let [kind, length @ ..] = self.header;
        let bytes = u32::from_be_bytes(length) as usize;
        match kind {
            DATA | END if bytes > limit => Err(FrameError::TooLarge { bytes, limit }),
            DATA | END => Ok(bytes),
            _ => Err(FrameError::UnknownKind(kind)),
        }
    }

    /// The next frame, if its payload is at most `limit` bytes. An end or an error is final. Cancel-safe.
    ///
    /// Each payload has its own exactly sized allocation, so keeping a slice of it pins no larger buffer.
    pub async fn next(&mut self, limit: usize) -> Result<Frame, FrameError> {
        let (bytes, kind) = (self.announced(limit).await?, self.header[0]);
        while let missing @ 1.. = bytes - self.payload.len() {
            if self.payload.len() == self.payload.capacity() {
                self.payload.reserve_exact(missing.min(TRUSTED_BYTES.max(self.payload.len())));
            }
            progress(self.stream.read_buf(&mut (&mut self.payload).limit(missing)).await?)?;
        }
        if kind == END && self.stream.read(&mut [0]).await? > 0 {
            return Err(FrameError::Overlong);
        }
        self.header_filled = 0;
        let payload = mem::take(&mut self.payload).into();
        Ok(if kind == END { Frame::End(payload) } else { Frame::Data(payload) })
    }
}

fn progress(bytes_read: usize) -> Result<usize, FrameError> {
    if bytes_read == 0 { Err(FrameError::Truncated) } else { Ok(bytes_read) }
}

/// If it is dropped before [`FrameWriter::end`], the peer reads [`FrameError::Truncated`].
pub struct FrameWriter {
    stream: SendStream,
    unsent: Vec<Bytes>,
    /// What the frame that was last begun still lacks.
    owed_bytes: usize,
}

impl FrameWriter {
    pub fn new(stream: SendStream) -> Self {
        Self { stream, unsent: Vec::new(), owed_bytes: 0 }
    }

    /// The QUIC stream's id, which is the same at both ends.
    pub fn stream_id(&self) -> u64 {
        self.stream.id().into()
    }

    /// Holds a frame for the next write, so that both can share a packet.
    pub fn queue(&mut self, payload: Bytes) {
        self.unsent.extend(Frame::Data(payload).into_chunks());
    }

    /// Waits for the peer's flow control. If it is cancelled, the rest goes with the next write.
    pub async fn send(&mut self, payload: Bytes) -> Result<(), WriteError> {
        self.queue(payload);
        self.flush().await
    }

    /// Begins a frame whose payload, of this size, follows through [`Self::send_part`].
    pub fn begin(&mut self, bytes: usize) {
        self.unsent.push(header(DATA, bytes));
        self.owed_bytes = bytes;
    }

    pub async fn send_part(&mut self, part: Bytes) -> Result<(), WriteError> {
        self.owed_bytes -= part.len();
        self.unsent.push(part);
        self.flush().await
    }

    pub async fn flush(&mut self) -> Result<(), WriteError> {
        while !self.unsent.is_empty() {
            let written = self.stream.write_chunks(&mut self.unsent).await?;
            self.unsent.drain(..written.chunks);
        }
        Ok(())
    }

    /// In the middle of a frame it only cuts the stream off, since the peer would read an end frame as payload.
    pub async fn end(&mut self, last_word: Bytes) -> Result<(), WriteError> {
        if self.owed_bytes == 0 {
            self.unsent.extend(Frame::End(last_word).into_chunks());
        }
        self.unsent.retain(|chunk| !chunk.is_empty());
        self.flush().await?;
        Ok(self.stream.finish()?)
    }

    /// Resolves when the peer has stopped reading or is gone, or has received all up to the end.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        let stopped = self.stream.stopped();
        async move { _ = stopped.await }
    }
}
