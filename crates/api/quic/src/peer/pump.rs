//! Joins a link to a QUIC stream. Each frame is one message, in MessagePack.

use anyhow::Result;
use bytes::Bytes;
use leat_app::ports::Link;
use leat_domain::APPEND_BYTES_MAX;
use leat_wire::framing::{Frame, FrameReader, FrameWriter};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest append, with its names and the rest of its batch.
const MESSAGE_BYTES_MAX: usize = 4 * APPEND_BYTES_MAX;

/// Reads to the stream's end even if nobody listens, since to stop would make the other node drop what it
/// has not yet read of this one's.
pub async fn pump<Received: DeserializeOwned, Sent: Serialize>(
    link: Link<Received, Sent>,
    mut reader: FrameReader,
    mut writer: FrameWriter,
) {
    let Link { outgoing, mut incoming } = link;
    let send = async move {
        while let Some(message) = incoming.recv().await {
            writer.send(rmp_serde::to_vec_named(&message)?.into()).await?;
        }
        anyhow::Ok(writer.end(Bytes::new()).await?)
    };
    let receive = async move {
        while let Ok(Frame::Data(frame)) = reader.next(MESSAGE_BYTES_MAX).await {
            match rmp_serde::from_slice(&frame) {
                Ok(message) => _ = outgoing.send(message).await,
                Err(error) => {
                    return tracing::error!(%error, "another node sent what this release cannot read");
                }
            }
        }
    };
    let (sent, ()): (Result<()>, ()) = tokio::join!(send, receive);
    if let Err(error) = sent {
        tracing::debug!(%error, "a call between nodes was cut off");
    }
}
