//! Copies messages between a `PeerStream` and a QUIC stream. Each frame is one message.

use anyhow::Result;
use bytes::Bytes;
use leat_app::ports::PeerStream;
use leat_domain::APPEND_BYTES_MAX;
use leat_wire::framing::{Frame, FrameReader, FrameWriter};

/// Room for the largest append, with its names and the rest of its batch.
const MESSAGE_BYTES_MAX: usize = 4 * APPEND_BYTES_MAX;

/// Reads to the end of the stream even if nobody is receiving. Stopping early would make the other node drop the call,
/// along with any of our messages that it has not yet read.
pub async fn pump(stream: PeerStream, mut reader: FrameReader, mut writer: FrameWriter) {
    let PeerStream { outgoing, mut incoming } = stream;
    let send = async move {
        while let Some(message) = incoming.recv().await {
            writer.send(message).await?;
        }
        anyhow::Ok(writer.end(Bytes::new()).await?)
    };
    let receive = async move {
        while let Ok(Frame::Data(frame)) = reader.next(MESSAGE_BYTES_MAX).await {
            _ = outgoing.send(frame).await;
        }
    };
    let (sent, ()): (Result<()>, ()) = tokio::join!(send, receive);
    if let Err(error) = sent {
        tracing::debug!(%error, "a call between nodes was cut off");
    }
}
