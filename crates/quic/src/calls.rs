//! For protocols in which a call is a stream.

use leat_framing::{FrameReader, FrameWriter};
use quinn::Connection;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Runs `call` in a task of its own for each stream that the peer opens, and drops it if the peer stops
/// reading. After `closing` it takes no more, and returns once the answers under way have arrived.
pub async fn serve_calls<F: Future<Output = ()> + Send + 'static>(
    connection: Connection,
    closing: CancellationToken,
    call: impl Fn(FrameReader, FrameWriter) -> F,
) {
    let calls = TaskTracker::new();
    while let Some(Ok((send, receive))) = closing.run_until_cancelled(connection.accept_bi()).await {
        let writer = FrameWriter::new(send);
        let closed = writer.closed();
        let answer = call(FrameReader::new(receive), writer);
        calls.spawn(async move {
            let mut closed = std::pin::pin!(closed);
            tokio::select! {
                biased;
                () = answer => closed.await,
                () = &mut closed => {}
            }
        });
    }
    calls.close();
    calls.wait().await;
}
